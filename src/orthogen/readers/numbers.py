"""Reads numbers as people write them: with either decimal mark, a unit, or a limit of detection."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from orthogen.data.scaling import Array
from orthogen.errors import InputError
from orthogen.readers.cells import BLANKS, distinct, is_in, place

NO_NUMBER = (*BLANKS, "missing", "unknown")
DOUBTFUL = ("none", "nil", "-", "--", "\N{EN DASH}", "\N{EM DASH}")  # each may mean 0
TRUE = ("true", "yes", "y", "t", "1")
FALSE = ("false", "no", "n", "f", "0")
PLAIN = r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf(inity)?)"
GROUPED = r"[+-]?[1-9]\d{0,2}([, '’]\d{3})+(\.\d*)?"  # noqa: RUF001
PARTS = (
    r"^(?P<limit>[<>]=?|[≤≥])? *(?P<currency>[$€£])? *"
    r"(?P<number>[+-]?[.,]?\d(?:[\d.,'’ ]*\d)?[.,]?(?:e[+-]?\d+)?|[+-]?inf(?:inity)?)"  # noqa: RUF001
    r" *(?P<unit>(?:x ?10\S* ?)?/ ?[\pL]\S*|x ?10\S*|[\pL%°$€£][^\d]*\d?|\pL+/.*)?$"
)
KNOWN_UNIT = re.compile(
    r".*[/%°$€£].*|[mμunkcd]?(g|l|m|mol)|mcg|meq|i?u|unit|mmhg|cmh2o|kpa|bpm|lb|h|hr|hour|min|day|week|month|year|yr"
)
LEDGER_NEGATIVE = r"\(\d[\d.,]*\)|\d[\d.,]*-"  # as a spreadsheet may write -0.5: (0.5) or 0.5-
BAND = r"\d[\d.,]* ?(-|\x{2013}|to) ?\d.*"
LIMITS = ("limit", "half")


@dataclass(frozen=True)
class Numbers:
    """A column, read as numbers.

    Attributes:
        values: NaN where a cell is blank or `text`.
        text: A mask of the cells that hold something else.
        meant: Whether most cells are meant as numbers, so that any `text` is an error and not a level.
        unit: The one that every number is written with, or "".
        decimal_comma: Whether it took that to read them.
    """

    values: Array
    text: np.ndarray
    meant: bool = True
    unit: str = ""
    decimal_comma: bool = False

    def checked(self, cells: pd.Series) -> Array:
        """Refuses text and infinity, naming the first such cell."""
        wrong = self.text | np.isinf(self.values)
        if not wrong.any():
            return self.values
        first = int(wrong.argmax())
        advice = way_out(cells.iloc[first : first + 1])
        raise InputError(
            f"Column '{str(cells.name).strip()}' holds numbers, but {place(cells, first)} has "
            f"'{cells.iloc[first]}' ({wrong.sum()} such cells in all). {advice}"
        )


def way_out(cell: pd.Series) -> str:
    text = distinct(cell)[1]
    parts = pc.extract_regex(text, PARTS)[0].as_py() or {}
    if is_in(text, DOUBTFUL).any():
        return f'If it means "not known", state blanks=["{text[0]}"]. If it means zero, write 0.'
    if matches(text, LEDGER_NEGATIVE).any():
        return "Write a negative number as -0.5."
    if parts.get("limit"):
        return (
            'State limits="limit" to read it as the limit, or "half" for half of a lower one. '
            "If the cells are groups, list the column under categorical."
        )
    if parts.get("unit") or parts.get("currency"):
        return (
            "Write all with one unit, or all without. If they are codes, list the column under categorical."
        )
    return "Correct them, or leave them blank. A mark that means a blank can be listed under blanks."


def parse_number(text: str) -> float | None:
    """Of a setting, which has a decimal point and nothing else."""
    return float(text) if re.fullmatch(PLAIN, text) else None


def matches(texts: pa.Array, pattern: str) -> np.ndarray:
    return np.array(pc.match_substring_regex(texts, f"^({pattern})$"))


def values_of(texts: pa.Array, mark: str) -> Array:
    """With this decimal mark, and NaN for what is then no number."""
    if mark == ",":
        for old, new in (".\0", ",.", "\0,"):
            texts = pc.replace_substring(texts, old, new)
    valid = matches(texts, f"{PLAIN}|{GROUPED}")
    digits = pc.replace_substring_regex(pc.if_else(valid, texts, None), "[, '’]", "")  # noqa: RUF001
    return np.array(digits.cast(pa.float64()))


def choose_mark(cells: pd.Series, texts: pa.Array) -> tuple[Array, str]:
    """The decimal mark that makes sense of more cells, and their values. A tie that matters is refused."""
    point = values_of(texts, ".")
    if cells.attrs.get("separator") != ";" and not pc.any(pc.match_substring(texts, ",")).as_py():
        return point, "."
    comma = values_of(texts, ",")
    lead = np.isnan(point).sum() - np.isnan(comma).sum()
    if lead == 0 and (differ := np.abs(point - comma) > 0).any():
        first = int(differ.argmax())
        raise InputError(
            f"'{texts[first]}' in column '{str(cells.name).strip()}' could be {point[first]:g} or "
            f'{comma[first]:g}. State the decimal mark: decimal="." or decimal=",".'
        )
    return (comma, ",") if lead > 0 else (point, ".")


def read_numbers(cells: pd.Series, decimal: str | None = None, limits: str | None = None) -> Numbers:
    """See `Panel` for `decimal` and `limits`."""
    if pd.api.types.is_numeric_dtype(cells) and not pd.api.types.is_complex_dtype(cells):
        return Numbers(cells.to_numpy(float, na_value=np.nan), np.zeros(len(cells), bool))
    codes, texts = distinct(cells)
    blank = is_in(texts, NO_NUMBER)
    doubtful = is_in(texts, DOUBTFUL)
    true = is_in(texts, TRUE)
    truth = true | is_in(texts, FALSE)
    if (truth | blank).all():
        return Numbers(np.append(np.where(truth, true, np.nan), np.nan)[codes], np.zeros(len(cells), bool))
    limit, currency, number, unit = (part.fill_null("") for part in pc.extract_regex(texts, PARTS).flatten())
    values, mark = (values_of(number, decimal), decimal) if decimal else choose_mark(cells, number)
    count = np.bincount(codes + 1, minlength=len(texts) + 1)[1:]
    plausible, fitting, shared_unit = judge_units(currency, unit, values, count)
    limited = ~is_in(limit, [""])
    numeric = plausible | matches(texts, LEDGER_NEGATIVE)
    if matches(texts, BAND).any():  # as in <18, 18-64, >=65
        numeric &= ~limited
    others = count[~numeric & ~blank & ~doubtful].sum()
    if limits == "half":
        values[matches(limit, "<=?|≤")] /= 2
    values[~fitting | (limited & (limits is None))] = np.nan
    return Numbers(
        values=np.append(values, np.nan)[codes],
        text=np.append(np.isnan(values) & ~blank, False)[codes],
        meant=bool(count[numeric].sum() >= max(others, 1)),
        unit=shared_unit,
        decimal_comma=mark == ",",
    )


def judge_units(
    currency: pa.Array, unit: pa.Array, values: Array, count: np.ndarray
) -> tuple[np.ndarray, np.ndarray, str]:
    """The numbers that have a plausible unit or none, those that have the column's, and that unit.

    A word that is no known unit counts as one only if every number has it, since "2b" is a stage.
    """
    unit = pc.replace_substring_regex(unit, r"^(u|mc)(g|mol|l)\b", r"μ\2")
    written = pc.binary_join_element_wise(currency, unit, pa.scalar("", unit.type))
    kinds = pc.replace_substring_regex(written, r"^(\pL{2,})s$", r"\1").dictionary_encode()
    names = kinds.dictionary.to_pylist()
    kind = np.array(kinds.indices)
    numbers = ~np.isnan(values)
    uses = np.bincount(kind, count * (numbers & (values != 0)), len(names))  # zero needs no unit
    commonest = int(uses.argmax())
    known = np.array([not name or bool(KNOWN_UNIT.fullmatch(name)) for name in names])
    known[commonest] |= np.count_nonzero(uses) == 1
    plausible = numbers & known[kind]
    return plausible, plausible & ((kind == commonest) | (values == 0)), names[commonest]


def as_numbers(cells: pd.Series, decimal: str | None = None, limits: str | None = None) -> Array:
    return read_numbers(cells, decimal, limits).checked(cells)


def require_unit(name: object, unit: str, fitted: str) -> None:
    if unit and fitted and unit != fitted:
        raise InputError(
            f"Column '{name}' is in '{unit}', and was in '{fitted}' when the model was fitted. Convert it."
        )
