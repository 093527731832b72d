"""Digests of source code that change with what it computes, and not with where it stands."""

import ast
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib.machinery import PathFinder
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path

from orthogen.system.files import digest, file_digest

PACKAGE = "orthogen"
STANDARD_LIBRARY = sysconfig.get_path("stdlib")
LIBRARY_FOLDERS = {"site-packages", "dist-packages"}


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
        path = source_file(name)
        if path and (name.partition(".")[0] in packages or not is_library(name, path)):
            package = name if path.stem == "__init__" else name.rpartition(".")[0]
            code, imported = read_module(path, package, file_digest(path))
            statements.update(code)
            pending += imported
    return digest(sorted(statements))


def source_file(module: str) -> Path | None:
    """Found without running it, since a function may import it only when it is called."""
    package, *inner = module.split(".")
    spec = None
    with suppress(ValueError):  # a script has no spec
        spec = find_spec(package)
    if spec is None:
        return None
    for name in inner:
        spec = PathFinder.find_spec(name, list(spec.submodule_search_locations or []))
        if spec is None:
            return None
    return Path(spec.origin) if spec.origin and spec.origin.endswith(".py") else None


def is_library(module: str, path: Path) -> bool:
    """Libraries may lie outside this environment, as a cluster's modules and `pip --user` put them."""
    if module.partition(".")[0] == PACKAGE or path.is_relative_to(STANDARD_LIBRARY):
        return True
    depth = module.count(".") + (path.stem == "__init__")
    folder = path.parents[depth]
    return folder.name in LIBRARY_FOLDERS or path.relative_to(folder).as_posix() in installed_files(folder)


@cache
def installed_files(folder: Path) -> set[str]:
    """What `pip --target` put there. An editable project has no such record beside its source."""
    records = [found.read_text("RECORD") or "" for found in distributions(path=[str(folder)])]
    return {line.partition(",")[0] for record in records for line in record.splitlines()}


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
