"""Reads columns as people type them: names, blanks, numbers and labels."""

import difflib
import re
import unicodedata
from collections.abc import Iterable

import numpy as np
import pandas as pd

from orthogen.data.scaling import Array
from orthogen.errors import InputError

BLANKS = {"", "na", "n/a", "#n/a", "nan", "null", "<na>", "nat", ".", "-", "?", "\\n"}
"""Folded spellings of a missing cell. "None" is not one: it is a common treatment level."""
BLANK_NUMBERS = {"none", "missing", "unknown", "--", "–", "—"}  # noqa: RUF001
TRUTH = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0, "y": 1.0, "n": 0.0, "t": 1.0, "f": 0.0}
PLAIN = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?|[+-]?inf(inity)?")
GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([, ']\d{3})+(\.\d*)?")
SWAP_MARKS = str.maketrans(",.", ".,")


def fold(name: object) -> str:
    """A spelling that ignores letter case, padding and Unicode composition."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).replace("\0", " ").casefold().split())


def unknown_column(name: str, available: Iterable[object]) -> InputError:
    names = [str(column).strip() for column in available]
    close = difflib.get_close_matches(name, names, 1)
    hint = f"Did you mean '{close[0]}'?" if close else f"Its columns are: {', '.join(names[:30])}."
    return InputError(f"The table has no column '{name}'. {hint}")


def find_column(table: pd.DataFrame, name: str) -> str:
    """The table's own spelling of `name`."""
    matches = [c for c in table.columns if c == name] or [c for c in table.columns if fold(c) == fold(name)]
    if not matches:
        raise unknown_column(name, table.attrs.get("header", table.columns))
    if len(matches) > 1:
        raise InputError(f"The table has {len(matches)} columns named '{name}'. Rename all but one.")
    return matches[0]


def place(cells: pd.Series | pd.DataFrame, position: int) -> str:
    """Where a cell is: its line in a file, or its row label in a DataFrame."""
    return f"{'line' if cells.index.name == 'line' else 'row'} {cells.index[position]}"


def distinct(cells: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Each cell's code, -1 for a blank, and the folded text of each code."""
    codes, values = pd.factorize(cells.astype(object))
    texts = [fold(value).replace("\N{MINUS SIGN}", "-") for value in values]
    blank = np.array([text in BLANKS for text in texts] + [True])
    return np.where(blank[codes], -1, codes), texts


def parse_number(text: str, decimal_comma: bool) -> float | None:
    text = text.translate(SWAP_MARKS) if decimal_comma else text
    if PLAIN.fullmatch(text):
        return float(text)
    return float(re.sub("[, ']", "", text)) if GROUPED.fullmatch(text) else None


def read_numbers(cells: pd.Series, decimal: str | None = None) -> tuple[Array, np.ndarray]:
    """The cells' values, NaN where blank or text, and a mask of those that are text."""
    if pd.api.types.is_numeric_dtype(cells) and not pd.api.types.is_complex_dtype(cells):
        return cells.to_numpy(float, na_value=np.nan), np.zeros(len(cells), bool)
    codes, texts = distinct(cells)
    real = [text for text in texts if text not in BLANKS | BLANK_NUMBERS]
    if real and all(text in TRUTH or text in ("0", "1") for text in real):
        parsed = [TRUTH.get(text, parse_number(text, False)) for text in texts]
    else:
        parsed = choose_reading(cells, texts, decimal)
    values = np.array([np.nan if x is None else x for x in parsed] + [np.nan])
    text = np.array(
        [x is None and t not in BLANK_NUMBERS for x, t in zip(parsed, texts, strict=True)] + [False]
    )
    return values[codes], text[codes]


def choose_reading(cells: pd.Series, texts: list[str], decimal: str | None) -> list[float | None]:
    """With the decimal mark that makes sense of more cells. A tie that matters is refused."""
    if decimal:
        return [parse_number(text, decimal == ",") for text in texts]
    point = [parse_number(text, False) for text in texts]
    separator = cells.attrs.get("separator")
    if separator != ";" and not any("," in text for text in texts):
        return point
    comma = [parse_number(text, True) for text in texts]
    if point.count(None) != comma.count(None):
        return min(point, comma, key=lambda reading: reading.count(None))
    for text, first, second in zip(texts, point, comma, strict=True):
        if first is not None and second is not None and first != second:
            raise InputError(
                f"'{text}' in column '{str(cells.name).strip()}' could be {first:g} or {second:g}. "
                'State the decimal mark: decimal="." or decimal=",".'
            )
    return point


def as_numbers(cells: pd.Series, decimal: str | None = None) -> Array:
    """Refuses text and infinity, naming the first such cell."""
    values, text = read_numbers(cells, decimal)
    wrong = text | np.isinf(values)
    if wrong.any():
        first = int(wrong.argmax())
        raise InputError(
            f"Column '{str(cells.name).strip()}' holds numbers, but {place(cells, first)} has "
            f"'{cells.iloc[first]}' ({wrong.sum()} such cells in all). Correct them or leave them blank."
        )
    return values


def label_key(value: object) -> str:
    """One spelling for a label, so that 1, 1.0, "1" and True match, as do "On" and " on."."""
    text = fold(value).removesuffix(".")
    if text in ("true", "false"):
        return str(int(TRUTH[text]))
    number = (
        parse_number(text.replace(",", "."), False) if re.fullmatch(r"[+-]?\d+([.,]\d*)?", text) else None
    )
    return text if number is None else f"{number:.15g}"


def as_labels(cells: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Each cell's code, -1 for a blank, and each code's label as it was first written."""
    codes, _ = distinct(cells)
    present, first = np.unique(codes, return_index=True)
    numbers: dict[str, int] = {}
    labels: list[str] = []
    recoded = np.full(codes.max(initial=0) + 2, -1)
    for code, value in zip(present, cells.iloc[first], strict=True):
        if code >= 0:
            key = label_key(value)
            if key not in numbers:
                numbers[key] = len(labels)
                labels.append(key if isinstance(value, float) else str(value).strip())
            recoded[code] = numbers[key]
    return recoded[codes], labels
