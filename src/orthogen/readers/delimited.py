"""Reads CSV and its kin. Cells stay text unless they are wanted as numbers, so "None" and "007" survive."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import islice

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from orthogen.data.limits import require_size
from orthogen.readers.cells import BLANKS, Wanted, among, fold
from orthogen.readers.numbers import parse_number
from orthogen.readers.text import BLOCK, Opener, Text

SEPARATORS = ",;\t| "
HEADER_SEARCH_LINES = 50
LINES_SAMPLED = 200
USUAL_BLANKS = [*BLANKS, *map(str.upper, BLANKS)]


def split(lines: Sequence[str], separator: str) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


@dataclass(frozen=True)
class Header:
    """How a file's rows are laid out.

    Attributes:
        names: One for each cell of a row, and "" where the header has none.
        lines: How many come before the first row.
        padded: Whether quoted cells follow a space.
    """

    names: list[str]
    lines: int
    separator: str
    padded: bool

    @classmethod
    def of(cls, head: list[str], wanted: Wanted) -> "Header":
        """The line and the separator that give the most of the wanted names."""
        text = "".join(head)
        if not text.strip():
            raise ValueError("it is empty")
        mention = re.compile("|".join(re.escape(fold(name)) for name in wanted.names))
        readings = [
            (wanted.count_in(cells), -number, separator != " ", len(cells), separator)
            for number, line in enumerate(head[:HEADER_SEARCH_LINES])
            if number == 0 or mention.search(fold(line))
            for separator in SEPARATORS
            for cells in split([line], separator)
        ]
        _, before, _, _, separator = max(readings)
        reader = csv.reader(head[-before:], delimiter=separator, skipinitialspace=True)
        names = next(reader)
        lines = reader.line_num - before
        rows = [row for row in reader if "".join(row).strip()]
        if rows and all(len(row) == len(names) + 1 for row in rows[:-1] or rows):
            # R writes each row's name under no heading.
            named = len({row[0] for row in rows}) == len(rows) and any(row[-1].strip() for row in rows)
            names = ["", *names] if named else [*names, ""]
        return cls(names, lines, separator, f'{separator} "' in text)


@dataclass
class Rows:
    """One reading of a file's rows.

    Attributes:
        kept: The places of the columns to keep.
        ragged: By line, the rows that differ from the header only in empty cells at their end.
    """

    opener: Opener
    text: Text
    header: Header
    kept: list[int]
    ragged: dict[int, list[str]] = field(default_factory=dict)
    fault: str = ""

    def read(self, places: list[int], numbers: list[int]) -> dict[int, list[pa.Array]]:
        """Each column in pieces. One of `numbers` turns to text from the first piece that has any."""
        pieces: dict[int, list[pa.Array]] = {k: [] for k in places}
        rows = 0
        for batch in self._batches(places):
            if self.text.quoted:
                self._require_no_swallowed_rows(batch, rows)
            rows += len(batch)
            for k, earlier in pieces.items():
                cells = batch[str(k)]
                if self.header.padded:
                    cells = pc.replace_substring_regex(cells, r'^ +"(.*)" *$', r"\1")
                plain = k in numbers and not (earlier and earlier[-1].type == pa.string())
                earlier.append(plain_numbers(cells) if plain else cells)
        return pieces

    def _batches(self, places: list[int]) -> Iterator[pa.RecordBatch]:
        header = self.header
        names = [str(k) for k in range(len(header.names))]
        options = (
            arrow_csv.ReadOptions(
                use_threads=False,  # or rows would lose their numbers
                block_size=4 * BLOCK,
                skip_rows=header.lines,
                column_names=names,
                encoding=self.text.encoding.removesuffix("-sig"),
            ),
            arrow_csv.ParseOptions(
                delimiter=header.separator,
                newlines_in_values=self.text.quoted,
                ignore_empty_lines=False,
                invalid_row_handler=self._set_aside,
            ),
            arrow_csv.ConvertOptions(
                column_types={name: pa.string() if int(name) in places else pa.binary() for name in names},
                null_values=[""],
                strings_can_be_null=True,
                include_columns=names if self.text.quoted else [names[k] for k in places],
            ),
        )
        try:
            with self.opener() as file, ThreadPoolExecutor(1) as ahead:  # parses while the last batch is cast
                batches = iter(arrow_csv.open_csv(file, *options))
                coming = ahead.submit(next, batches, None)
                while (batch := coming.result()) is not None:
                    coming = ahead.submit(next, batches, None)
                    yield batch
        except pa.ArrowInvalid as error:
            if "straddl" in str(error):
                raise ValueError("a quote is opened and never closed. Remove it, or write it twice") from None
            raise ValueError(self.fault or str(error)) from None

    def _set_aside(self, row: arrow_csv.InvalidRow) -> str:
        names = self.header.names
        cells = next(split([row.text], self.header.separator), []) if len(row.text) < 10**5 else [row.text]
        named = max(k for k, name in enumerate(names) if name.strip()) + 1
        empty = not "".join(cells).strip(" \t\0\x1a")
        if empty or (len(cells) >= named and not "".join(cells[len(names) :]).strip()):
            self.ragged[row.number] = ([] if empty else cells) + [""] * len(names)
            return "skip"
        self.fault = (
            lone_quote(row.number)
            if "\n" in row.text.strip()
            else f"line {row.number} has {len(cells)} cells, and its header has {len(names)}. "
            f"Delete notes among the data, and quote cells that contain {self.header.separator!r}"
        )
        return "error"

    def _require_no_swallowed_rows(self, batch: pa.RecordBatch, rows_before: int) -> None:
        """A cell may have line breaks, but not lines that are rows."""
        for place, cells in enumerate(batch.columns):
            for row in pc.indices_nonzero(pc.match_substring(cells, "\n")).to_pylist():
                lines = cells[row].as_buffer().to_pybytes().decode(errors="replace").splitlines()[1:]
                for line in lines:
                    parts = line.split(self.header.separator)
                    kept = [parts[k].strip() for k in self.kept if k < len(parts)]
                    if len(parts) > max(place, 1) and any(parse_number(part) is not None for part in kept):
                        raise ValueError(lone_quote(int(self.lines(rows_before + row + 1)[-1])))

    def lines(self, rows: int) -> pd.Index:
        """Those of the first so many rows that are not `ragged`."""
        first = self.header.lines + 1
        ragged = list(self.ragged)
        lines = pd.RangeIndex(first, first + rows + len(ragged), name="line")
        return lines.drop(ragged, errors="ignore")[:rows] if ragged else lines


def lone_quote(line: int) -> str:
    return f"a lone quote in line {line} joins the next rows into one cell. Remove it, or write it twice"


def plain_numbers(cells: pa.Array) -> pa.Array:
    """The cells as numbers, or as they are if any is neither a number nor blank."""
    for blanks in ([], USUAL_BLANKS):
        try:
            written = pc.if_else(pc.is_in(cells, pa.array(blanks)), None, cells) if blanks else cells
            written[:LINES_SAMPLED].cast(pa.float64())  # a cast that fails is slow
            return written.cast(pa.float64())
        except pa.ArrowInvalid:
            continue
    return cells


def read_delimited(opener: Opener, wanted: Wanted) -> pd.DataFrame:
    """The index is each row's line, as a spreadsheet would count it."""
    text = Text.of(opener)
    with opener() as file, io.TextIOWrapper(file, text.encoding, errors="replace") as lines:
        head = list(islice(lines, LINES_SAMPLED))
    header = Header.of(head, wanted)
    kept = wanted.places_in(header.names)
    require_size(text.lines - header.lines, len(kept))
    rows = Rows(opener, text, header, kept)
    # Beside semicolons, 1.234 may be a thousand.
    numbers = [k for k in kept if among(header.names[k], wanted.numbers) and header.separator != ";"]
    pieces = rows.read(kept, numbers) if len(head) > header.lines else {k: [] for k in kept}
    mixed = [k for k in numbers if pieces[k] and (rows.ragged or pieces[k][0].type != pieces[k][-1].type)]
    if mixed:
        pieces |= {k: [] for k in mixed}  # frees them first
        pieces |= rows.read(mixed, [])
    table = pd.DataFrame({k: joined(pieces.pop(k)) for k in kept}, copy=False)
    table.index = rows.lines(len(table))
    if rows.ragged:
        cells = [[row[k] or None for k in kept] for row in rows.ragged.values()]
        ragged = pd.DataFrame(cells, pd.Index(rows.ragged, name="line"), kept, pd.ArrowDtype(pa.string()))
        table = pd.concat([table, ragged]).sort_index()
    table.columns = [header.names[k] for k in kept]
    table.attrs = {"header": [name for name in header.names if name], "separator": header.separator}
    return table


def joined(pieces: list[pa.Array]) -> np.ndarray | pd.api.extensions.ExtensionArray:
    if pieces and pieces[0].type == pa.float64():
        values = np.concatenate([piece.to_numpy(zero_copy_only=False) for piece in pieces])
        pieces.clear()
        pa.default_memory_pool().release_unused()
        return values
    return pd.arrays.ArrowExtensionArray(pa.chunked_array(pieces, pa.string()))
