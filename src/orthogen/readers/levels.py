"""Reads a column of levels, and matches levels that are spelt in two ways."""

import re
from collections.abc import Callable, Sequence
from decimal import Decimal

import numpy as np
import pandas as pd

from orthogen.readers.cells import BLANKS, factorize, fold

TRUTH = {"true": "1", "false": "0"}


def code_key(label: object) -> str:
    """The same for "On" and " on.", and for 1 and True. Digits stay as written: 250.1 is not 250.10."""
    text = fold(label).replace("\N{MINUS SIGN}", "-").removesuffix(".")
    return TRUTH.get(text, text)


def label_key(label: object) -> str:
    """The same for every spelling of one number too, such as 1, 1.0 and 01."""
    text = code_key(label)
    if not re.fullmatch(r"[+-]?\d+([.,]\d*)?", text):
        return text
    digits = format(Decimal(text.replace(",", ".")), "f")
    return digits.rstrip("0").removesuffix(".") if "." in digits else digits


def dose_key(label: object) -> str:
    """For a treatment, whose 2.5 and 2.50 are one dose. A leading zero marks a code."""
    return code_key(label) if re.match(r"0\d", fold(label)) else label_key(label)


def as_labels(cells: pd.Series, key: Callable[[object], str] = code_key) -> tuple[np.ndarray, list[str]]:
    """Each cell's code, -1 for a blank, and each code's label as it was first written."""
    codes, values = factorize(cells)
    numbers: dict[str, int] = {}
    labels: list[str] = []
    recoded = np.full(len(values) + 1, -1)
    for code, value in enumerate(values.to_numpy()):
        if fold(value) not in BLANKS:
            label = label_key(str(value)) if isinstance(value, float | np.floating) else str(value).strip()
            recoded[code] = numbers.setdefault(key(label), len(labels))
            if recoded[code] == len(labels):
                labels.append(label)
    return recoded[codes], labels


def match_levels(labels: Sequence[object], levels: Sequence[str]) -> list[int | None]:
    """Each label's place among the `levels`.

    A label that is no level as written, such as 1.0, is the one of its value, unless there are several or
    another label is spelt like it.
    """
    exact = {code_key(level): code for code, level in enumerate(levels)}
    spelt = set(map(code_key, labels))
    by_value: dict[str, int | None] = {}
    for key, code in exact.items():
        by_value[label_key(key)] = None if key in spelt or label_key(key) in by_value else code
    return [exact.get(code_key(label), by_value.get(label_key(label))) for label in labels]
