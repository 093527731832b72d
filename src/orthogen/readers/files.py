"""Reads a user's CSV or Parquet file. Cells stay text, so that "None" and "007" survive."""

import csv
import io
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import pandas as pd

from orthogen.errors import InputError
from orthogen.readers.cells import fold, unknown_column

SEPARATORS = ",;\t|"
HEADER_SEARCH_LINES = 50
MAX_FILE_BYTES = 4 * 2**30


def read_table(path: Path, columns: Sequence[str]) -> pd.DataFrame:
    """The table that holds `columns`. For CSV, the index is each row's line in the file."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is over {MAX_FILE_BYTES >> 30} GiB. Keep only the study's columns.")
        if path.suffix.lower() in (".parquet", ".pq"):
            return pd.read_parquet(path)
        if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
            raise InputError(f"{path} is a workbook. Save the sheet as CSV UTF-8.")
        return read_csv(path, path.read_text(encoding="utf-8-sig"), columns)
    except InputError:
        raise
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    except (ValueError, csv.Error) as error:
        raise InputError(f"Cannot read {path}: {str(error).strip()}") from error


def find_header(lines: Sequence[str], columns: Sequence[str]) -> tuple[int, str, list[str]]:
    """The line and separator that give the most of the wanted names, and that line's cells."""
    wanted = {fold(name) for name in columns}
    readings = [
        (number, separator, next(csv.reader([line], delimiter=separator, skipinitialspace=True), []))
        for number, line in enumerate(lines)
        for separator in SEPARATORS
    ]
    return max(readings, key=lambda r: (len(wanted & set(map(fold, r[2]))), -r[0], len(r[2])))


def read_csv(path: Path, text: str, columns: Sequence[str]) -> pd.DataFrame:
    if not text.strip():
        raise InputError(f"{path} is empty.")
    file = io.StringIO(text)
    start, separator, header = find_header(list(islice(file, HEADER_SEARCH_LINES)), columns)
    wanted = {fold(name) for name in columns}
    kept = [i for i, name in enumerate(header) if fold(name) in wanted]
    if not kept:
        raise unknown_column(columns[0], header)
    file.seek(0)
    reader = csv.reader(
        islice(file, start + 1, None), delimiter=separator, skipinitialspace=True, strict=True
    )
    width = max(i for i, name in enumerate(header) if name.strip()) + 1
    rows = []
    lines = []
    names = [header[i] for i in kept]
    for row in reader:
        line = start + 1 + reader.line_num
        if not "".join(row).strip() or row == header:
            continue
        if len(row) < width or "".join(row[len(header) :]).strip():
            raise InputError(
                f"Line {line} of {path} has {len(row)} cells, and its header has {len(header)}. "
                f"Delete notes among the data, and quote cells that contain {separator!r}."
            )
        rows.append([row[i] for i in kept])
        lines.append(line)
    table = pd.DataFrame(rows, pd.Index(lines, name="line"), names, dtype=object)
    table.attrs = {"header": header, "separator": separator}
    return table
