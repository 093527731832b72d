"""Digests of source code that change with what it computes, and not with where it stands."""

import ast
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from functools import cache
from importlib import import_module
from pathlib import Path

from orthogen.system.files import digest, file_digest

PACKAGE = "orthogen"
LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def code_digest(modules: Iterable[str]) -> str:
    """Of these modules, and of all that they import from their own package or from uninstalled files.

    Comments, docstrings, the order of definitions and the files that hold them play no part.
    """
    pending = list(modules)
    packages = {name.partition(".")[0] for name in pending}
    statements: set[str] = set()
    seen: set[str] = set()
    for name in pending:
        import_module(name)
    while pending:
        name = pending.pop()
        if name in seen:
            continue
        seen.add(name)
        if path := source_file(name, packages):
            code, imported = read_module(path, sys.modules[name].__package__ or "", file_digest(path))
            statements.update(code)
            pending += imported
    return digest(sorted(statements))


def source_file(module: str, packages: set[str]) -> Path | None:
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    package = module.partition(".")[0]
    followed = package in packages or (package != PACKAGE and not file.startswith(LIBRARIES))
    return Path(file) if followed and file.endswith(".py") else None


@cache
def read_module(path: Path, package: str, content: str) -> tuple[list[str], list[str]]:
    """Its statements, and the modules that it may import. `content` only keeps the memo fresh."""
    tree = ast.parse(path.read_bytes())
    imported = list(imports_of(tree, package))
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            node.body = [part for part in node.body if not is_text(part)] or [ast.Pass()]
    skipped = ast.Import | ast.ImportFrom | ast.Pass
    return [ast.unparse(node) for node in tree.body if not isinstance(node, skipped)], imported


def is_text(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def imports_of(tree: ast.Module, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parent = package.rsplit(".", node.level - 1)[0] if node.level else None
            module = ".".join(filter(None, [parent, node.module]))
            yield module
            yield from (f"{module}.{alias.name}" for alias in node.names)
