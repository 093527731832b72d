"""Where data and caches live, and writing files so that none is ever seen half-written."""

import hashlib
import json
import os
import shutil
import stat
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from orthogen.errors import InputError

PRIVATE = 0o600


def data_folder() -> Path:
    """Raw data. It may be read-only."""
    return Path(os.environ.get("ORTHOGEN_DATA", "data"))


def cache_folder() -> Path:
    """Parsed data and finished work."""
    return Path(os.environ.get("ORTHOGEN_CACHE", "outputs/cache"))


@contextmanager
def atomic(path: Path, like: Path | None = None) -> Iterator[Path]:
    """Yields a temporary path, which becomes `path` if the block ends well.

    It has the permissions of the file that it replaces, or else those of `like`.
    """
    if path.exists() and not path.is_file():  # a device or a pipe is written to, never replaced
        yield path
        return
    path = path.resolve()  # so that a link stays a link
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}.partial")
    earlier = path if path.exists() or like is None else like
    status = earlier.stat() if earlier.exists() else None
    try:
        if status is not None:
            temporary.touch(PRIVATE)
        yield temporary
        if status is not None:
            copy_access(status, temporary)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def copy_access(status: os.stat_result, path: Path) -> None:
    mode = stat.S_IMODE(status.st_mode)
    if path.stat().st_gid != status.st_gid:
        try:
            shutil.chown(path, group=status.st_gid)
        except PermissionError:  # the old group's rights must not pass to another
            mode &= ~stat.S_IRWXG
    path.chmod(mode)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def require_writable(path: Path) -> None:
    """Rehearses writing a file, with the folders that lead to it, and leaves nothing behind."""
    try:
        if path.is_dir():
            raise InputError(f"Cannot write {path}: it is a folder. Name a file.")
        if path.exists() and not path.is_file():
            return
        folder = path.resolve().parent
        existing = next(parent for parent in (folder, *folder.parents) if parent.exists())
        with tempfile.TemporaryDirectory(dir=existing, prefix=".") as trial:
            rehearsed = trial / path.resolve().relative_to(existing)
            rehearsed.parent.mkdir(parents=True, exist_ok=True)
            rehearsed.touch()
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another place.") from error


def require_no_input(output: Path, inputs: Iterable[Path]) -> None:
    for source in inputs:
        if source.is_dir() and output.is_file() and output.resolve().is_relative_to(source.resolve()):
            raise InputError(f"{output} is in this command's own input, {source}. Choose another place.")
        if output.is_file() and source.is_file() and output.samefile(source):
            raise InputError(f"Writing {output} would destroy this command's own input. Choose another name.")


def digest(description: object) -> str:
    """A short name for anything that JSON can hold."""
    return hashlib.sha256(json.dumps(description, sort_keys=True).encode()).hexdigest()[:16]


def file_digest(path: Path) -> str:
    status = path.stat()
    return _digest(path.resolve(), status.st_size, status.st_mtime_ns)


@cache
def _digest(path: Path, size: int, modified: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
