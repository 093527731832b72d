"""Finds a table's columns and blank cells, however people have typed them."""

import difflib
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from orthogen.errors import InputError

BLANKS = ("", "na", "n/a", "#n/a", "nan", "null", "<na>", "nat", ".", "?", "\\n")
"""Folded spellings of a missing cell. "None" and "-" are not among them, since they are often values."""


@dataclass(frozen=True)
class Wanted:
    """The columns to read from a file. Those that it lacks are left out, for `find_column` to report.

    Attributes:
        names: They also show which row is the header.
        numbers: Those whose cells need not stay text if all are plain numbers.
        codes: Those that give their numbers where a file has labels for them too.
        others: Whether to read all other columns as well.
    """

    names: Sequence[str]
    numbers: Sequence[str] = ()
    codes: Sequence[str] = ()
    others: bool = False

    @cached_property
    def folded(self) -> set[str]:
        return set(map(fold, self.names))

    def count_in(self, header: Iterable[object]) -> int:
        return len(self.folded.intersection(map(fold, header)))

    def places_in(self, header: Sequence[str]) -> list[int]:
        if not self.count_in(header):
            raise unknown_column(self.names[0], header)
        wanted = set(map(fold, header if self.others else self.names)) - {""}
        return [k for k, name in enumerate(header) if fold(name) in wanted]


def fold(name: object) -> str:
    """A spelling that ignores letter case, padding and Unicode composition."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).replace("\0", " ").casefold().split())


def among(name: object, names: Iterable[object]) -> bool:
    return fold(name) in map(fold, names)


def hint(name: str, available: Iterable[object], kind: str) -> str:
    names = list(dict.fromkeys(str(other).strip() for other in available))
    close = difflib.get_close_matches(name, names, 1)
    return f"Did you mean '{close[0]}'?" if close else f"Its {kind} are: {', '.join(names[:30])[:600]}."


def unknown_column(name: str, available: Iterable[object]) -> InputError:
    return InputError(f"The table has no column '{name}'. {hint(name, available, 'columns')}")


def find_column(table: pd.DataFrame, name: str) -> str:
    """The table's own spelling of `name`."""
    matches = [c for c in table.columns if c == name] or [c for c in table.columns if fold(c) == fold(name)]
    if not matches:
        raise unknown_column(name, table.attrs.get("header", table.columns))
    if len(matches) > 1:
        raise InputError(f"The table has {len(matches)} columns named '{name}'. Rename all but one.")
    return matches[0]


def column(table: pd.DataFrame, name: str) -> pd.Series:
    return table[find_column(table, name)].rename(name)


def place(cells: pd.Series | pd.DataFrame, position: int) -> str:
    """Where a cell is: its line in a file, or its row label in a DataFrame."""
    label = cells.index[position]
    if cells.index.names == ["part", "line"]:
        return f"line {label[1]} of {label[0]}"
    if cells.index.names == ["of patient", "at step"]:
        return f"step {label[1]} of patient '{label[0]}'"
    return f"{'line' if cells.index.name == 'line' else 'row'} {label}"


def factorize(cells: pd.Series) -> tuple[np.ndarray, pd.Index]:
    """Each cell's code, -1 where it holds nothing, and the value of each code."""
    try:
        return pd.factorize(cells)
    except (TypeError, NotImplementedError):
        raise InputError(
            f"Column '{cells.name}' holds lists or other nested values. Give each cell a single one."
        ) from None


def as_text(values: pd.Index) -> pa.Array:
    return pa.array(values.astype("string[pyarrow]").array).cast(pa.large_string())


def folded(texts: pa.Array) -> pa.Array:
    """Like `fold`, for many texts. A power such as 10⁵ stays one."""
    if not pc.all(pc.string_is_ascii(texts)).as_py():
        texts = pc.replace_substring_regex(texts, r"(\d)([¹²³⁰⁴-⁹])", r"\1^\2")
        texts = pc.replace_substring(pc.utf8_normalize(texts, "NFKC"), "\N{MINUS SIGN}", "-")
    return pc.utf8_trim_whitespace(pc.utf8_lower(texts))


def is_in(texts: pa.Array, spellings: Iterable[str]) -> np.ndarray:
    return np.array(pc.is_in(texts, pa.array(list(spellings), pa.large_string())))


def distinct(cells: pd.Series) -> tuple[np.ndarray, pa.Array]:
    """Each cell's code, -1 for a blank, and the folded text of each code."""
    codes, values = factorize(cells)
    texts = folded(as_text(values))
    codes[np.append(is_in(texts, BLANKS), True)[codes]] = -1
    return codes, texts


def is_written(cells: pd.Series) -> np.ndarray:
    """A mask of the cells that are not blank."""
    return cells.notna().to_numpy() if cells.dtype.kind in "biufmM" else distinct(cells)[0] >= 0
