"""Makes one table of several files. Its index says which file and line each row is from."""

import io
from collections.abc import Iterable, Mapping
from functools import partial

import numpy as np
import pandas as pd

from orthogen.data.layout import ranges
from orthogen.data.limits import require_size
from orthogen.readers.cells import Wanted, among, fold
from orthogen.readers.delimited import read_delimited
from orthogen.readers.text import BLOCK, Opener

FILE_COLUMN = "file"
LEVELS = ["part", "line"]


def stacked(parts: Iterable[tuple[str, pd.DataFrame]]) -> pd.DataFrame:
    tables: dict[str, pd.DataFrame] = {}
    rows = 0
    for name, table in parts:
        tables[name] = table
        first_name, first = next(iter(tables.items()))
        spelling = {fold(heading): heading for heading in first.columns}
        if sorted(map(fold, table.columns)) != sorted(map(fold, first.columns)):
            raise ValueError(
                f"{first_name} and {name} have different columns. Keep only the table's files there"
            )
        table.columns = [spelling[fold(heading)] for heading in table.columns]
        rows += len(table)
        require_size(rows, len(table.columns))
    table = pd.concat(tables, names=LEVELS)
    table.attrs = first.attrs
    return table


def read_as_one(parts: Mapping[str, Opener], wanted: Wanted) -> pd.DataFrame | None:
    """Small ASCII files that begin with one header, parsed together, which is twenty times as fast.

    None if they must be read one by one, as they are to say which has a fault.
    """
    joined = io.BytesIO()
    lengths: list[int] = []
    headers = set()
    for opener in parts.values():
        with opener() as file:
            content = file.read(BLOCK)
        header, _, rows = content.partition(b"\n")
        headers.add(header)
        if len(content) == BLOCK or len(headers) > 1 or not content.isascii():
            return None
        rows += b"\n" if rows and not rows.endswith(b"\n") else b""
        joined.write(rows if lengths else header + b"\n" + rows)
        lengths.append(rows.count(b"\n"))
    try:
        table = read_delimited(partial(io.BytesIO, joined.getvalue()), wanted)
    except ValueError:
        return None
    if len(table) != sum(lengths):  # there are titles, or cells with line breaks
        return None
    part = np.arange(len(parts)).repeat(lengths)
    line = ranges(np.zeros(len(parts), int), np.array(lengths))
    return table.set_axis(
        pd.MultiIndex([list(parts), range(2, max(lengths) + 2)], [part, line], names=LEVELS)
    )


def with_file_column(table: pd.DataFrame, stems: Mapping[str, str]) -> pd.DataFrame:
    """It has each file's name without the ending, or with its folders if that would merge two."""
    header = table.attrs["header"]
    if not among(FILE_COLUMN, header):
        names = table.index.levels[0]
        names = names.map(stems) if len(set(stems.values())) == len(stems) else names
        table[FILE_COLUMN] = pd.Categorical.from_codes(table.index.codes[0], names)
        table.attrs["header"] = [*header, FILE_COLUMN]
    return table
