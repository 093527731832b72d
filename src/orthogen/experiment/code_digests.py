"""Digests of source code that change with what it computes, and not with where it stands."""

import ast
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec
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
    while pending:
        name = pending.pop()
        if name in seen:
            continue
        seen.add(name)
        if path := source_file(name, packages):
            package = name if path.stem == "__init__" else name.rpartition(".")[0]
            code, imported = read_module(path, package, file_digest(path))
            statements.update(code)
            pending += imported
    return digest(sorted(statements))


def source_file(module: str, packages: set[str]) -> Path | None:
    """Found without running it, since a function may import it only when it is called."""
    package, *inner = module.split(".")
    spec = None
    with suppress(ValueError):  # a script has no spec
        spec = find_spec(package)
    if spec is None:
        return None
    if package not in packages and (package == PACKAGE or (spec.origin or "").startswith(LIBRARIES)):
        return None
    for name in inner:
        spec = PathFinder.find_spec(name, list(spec.submodule_search_locations or []))
        if spec is None:
            return None
    return Path(spec.origin) if spec.origin and spec.origin.endswith(".py") else None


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
