"""Reads a user's table, whatever holds it: a frame, a file, or a folder or an archive of files."""

import bz2
import csv
import gzip
import io
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path, PurePath
from typing import IO, Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from orthogen.data.limits import require_bytes
from orthogen.errors import InputError
from orthogen.readers import formats
from orthogen.readers.cells import Wanted, among, fold
from orthogen.readers.delimited import read_delimited
from orthogen.readers.parts import FILE_COLUMN, read_as_one, stacked, with_file_column
from orthogen.readers.text import NO_TEXT, Opener

Source: TypeAlias = pd.DataFrame | str | PathLike[str] | Any
"""Also any frame that speaks Arrow."""

UNPACKERS: dict[str, Callable[[Any], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda file: io.BufferedReader(pa.input_stream(file, "zstd")),
}
TYPED = (*formats.WORKBOOKS, *formats.PARQUET, *formats.FEATHER, *formats.STATISTICAL)
TEXTS = (".csv", ".tsv", ".psv", ".tab", ".txt")
TABLES = (*TEXTS, *TYPED)
NOTES = ("readme", "license", "licence", "sha256sums")
DAMAGE = (ValueError, EOFError, csv.Error, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError)


def read_table(source: Source, wanted: Wanted, may_be_empty: bool = False) -> pd.DataFrame:
    """The wanted columns, without the rows that have nothing in them. The source is left untouched."""
    if isinstance(source, str | PathLike):
        table = reading(str(source), partial(read_path, Path(source), wanted))
    elif isinstance(source, pd.DataFrame):
        table = source
    elif hasattr(source, "__arrow_c_stream__"):
        table = reading("the frame", partial(formats.read_frame, source, wanted))
    else:
        advice = " Call its collect() first." if hasattr(source, "collect") else ""
        advice = (
            " Several tables are for resample; or put them in one folder." if type(source) is list else advice
        )
        raise InputError(
            f"The data must be a DataFrame or a file's path, not {type(source).__name__}.{advice}"
        )
    header = table.attrs.get("header", [*filter(None, table.index.names), *table.columns])
    if table.index.names[-1] != "line" or table is source:
        indexed = [name for name in table.index.names if name is not None and among(name, wanted.names)]
        table = table.reset_index([name for name in indexed if name not in table.columns])
    table = table.iloc[:, [k for k, c in enumerate(table.columns) if wanted.others or among(c, wanted.names)]]
    table.attrs = table.attrs | {"header": [str(name) for name in header]}
    if len(table.columns):
        table = without_empty_rows(table)
    if len(table) == 0 and not may_be_empty:
        raise InputError("The table has no rows.")
    return table


def without_empty_rows(table: pd.DataFrame) -> pd.DataFrame:
    """Also without the header, where pasted extracts repeat it."""
    idle = np.arange(len(table))
    for name, cells in table.items():
        if name == FILE_COLUMN and len(table.columns) > 1:
            continue
        cells = cells.iloc[idle] if len(idle) < len(table) else cells
        empty = cells.isna().to_numpy()
        if pd.api.types.is_string_dtype(cells.dtype):
            empty = (
                empty | cells.astype("string[pyarrow]").str.strip().isin(["", str(name).strip()]).to_numpy()
            )
        idle = idle[empty]
    return table.iloc[np.delete(np.arange(len(table)), idle)] if len(idle) else table


def reading(name: str, read: Callable[[], pd.DataFrame]) -> pd.DataFrame:
    """Turns what a library raises into a message that names the file."""
    try:
        return read()
    except InputError:
        raise
    except (OSError, pa.ArrowException, NotImplementedError, RuntimeError, *DAMAGE) as error:
        reason = getattr(error, "strerror", None) or str(error).strip().rstrip(".")
        if isinstance(error, UnicodeError) or "invalid UTF8" in reason:
            reason = NO_TEXT
        raise InputError(f"Cannot read {name}: {reason[:300]}.") from error


def file_and_sheet(path: Path) -> tuple[Path, str | None]:
    """A workbook's sheet may be named after it, as in book.xlsx#labs."""
    book, _, sheet = str(path).rpartition("#")
    return (Path(book), sheet) if book.lower().endswith(formats.WORKBOOKS) else (path, None)


def read_path(path: Path, wanted: Wanted) -> pd.DataFrame:
    path, sheet = file_and_sheet(path.expanduser())
    suffixes = [suffix.lower() for suffix in path.suffixes]
    if path.is_dir():
        files = sorted(
            file for file in path.rglob("*") if is_table(file.relative_to(path)) and file.is_file()
        )
        if files and all(file.suffix.lower() in formats.PARQUET for file in files):
            return formats.read_arrow(path, "parquet", wanted)
        require_bytes(sum(file.stat().st_size for file in files))
        return read_parts({str(file.relative_to(path)): partial(open_bytes, file) for file in files}, wanted)
    if suffixes[-1:] == [".zip"]:
        with zipfile.ZipFile(path) as archive:
            members = [member for member in archive.infolist() if is_table(PurePath(member.filename))]
            require_bytes(sum(member.file_size for member in members))
            return read_parts({member.filename: partial(archive.open, member) for member in members}, wanted)
    if ".tar" in suffixes[-2:] or suffixes[-1:] == [".tgz"]:
        return read_parts(dict(tar_members(path)), wanted)
    if not among(path.suffix, formats.PARQUET + formats.FEATHER):  # of those, only some columns are read
        require_bytes(path.stat().st_size)
    return read_file(path, partial(open_bytes, path), wanted, sheet)


def open_bytes(path: Path) -> IO[bytes]:
    return path.open("rb")


def is_table(name: PurePath) -> bool:
    """Among the files of a folder or an archive."""
    hidden = any(part.startswith((".", "_", "~$")) and part != ".." for part in name.parts)
    return not hidden and unpacked(name).suffix.lower() in TABLES and fold(name.stem) not in NOTES


def unpacked(name: PurePath) -> PurePath:
    return name.with_suffix("") if name.suffix.lower() in UNPACKERS else name


def tar_members(path: Path) -> Iterator[tuple[str, Opener]]:
    size = 0
    with tarfile.open(path, "r|*") as archive:
        for member in archive:
            size += member.size
            require_bytes(size)
            if member.isfile() and is_table(PurePath(member.name)) and (file := archive.extractfile(member)):
                yield member.name, partial(io.BytesIO, file.read())


@contextmanager
def unpacking(suffix: str, opener: Opener) -> Iterator[IO[bytes]]:
    with opener() as packed, UNPACKERS[suffix](packed) as file:
        yield file


def read_file(name: PurePath, opener: Opener, wanted: Wanted, sheet: str | None = None) -> pd.DataFrame:
    if name != unpacked(name):
        opener = partial(unpacking, name.suffix.lower(), opener)
        name = unpacked(name)
    suffix = name.suffix.lower()
    if suffix not in TYPED:
        return read_delimited(opener, wanted)
    with opener() as file:
        if suffix in formats.WORKBOOKS:
            return formats.read_workbook(file, wanted, sheet)
        if suffix in formats.STATISTICAL:
            return formats.read_statistical(file, suffix, wanted)
        return formats.read_arrow(file, "parquet" if suffix in formats.PARQUET else "feather", wanted)


def read_parts(parts: Mapping[str, Opener], wanted: Wanted) -> pd.DataFrame:
    if not parts:
        raise ValueError(f"it holds no file that ends in {', '.join(TABLES[:-1])} or {TABLES[-1]}")
    if len(parts) > 1:  # a column may have text in only some
        wanted = replace(wanted, numbers=())
    parts = dict(sorted(parts.items()))
    are_text = all(PurePath(name).suffix.lower() in TEXTS for name in parts)
    table = read_as_one(parts, wanted) if are_text else None
    if table is None:
        table = stacked(
            (name, reading(name, partial(read_file, PurePath(name), opener, wanted)))
            for name, opener in parts.items()
        )
    return with_file_column(table, {name: unpacked(PurePath(name)).stem for name in parts})
