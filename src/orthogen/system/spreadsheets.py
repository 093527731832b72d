"""Keeps users' text as text in the CSV files that OrthoGen writes."""

import re

import pandas as pd

FORMULA_START = re.compile(r"\s*[=+\-@]|[\t\r]")


def as_text(cell: object) -> object:
    """Stops a spreadsheet from running a user's text as a formula."""
    risky = isinstance(cell, str) and FORMULA_START.match(cell) and not re.fullmatch(r"-[\d.]+", cell)
    return f"'{cell}" if risky else cell


def as_csv(table: pd.DataFrame, digits: int) -> str:
    safe = table.map(as_text).rename(columns=as_text)
    return safe.to_csv(index=False, float_format=f"%.{digits}g", lineterminator="\n")
