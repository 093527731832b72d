"""Reads dates, and counts the steps between them."""

import re

import numpy as np
import pandas as pd

from orthogen.data.scaling import Array
from orthogen.errors import InputError
from orthogen.readers.cells import place

YEAR_LAST = r"^(\d{1,2})[./-] ?(\d{1,2})[./-] ?(\d{4}|\d{2})(?![\d./-])"
CALENDAR_STEP = re.compile(r"(\d*)\s*(month|year)s?")


def possible_orders(text: pd.Series) -> tuple[pd.DataFrame, list[str]]:
    """The first two numbers of dates such as 01/02/2020, and the orders that no date rules out."""
    parts = text.str.extract(YEAR_LAST).iloc[:, :2].astype(float)
    months = {"mdy": parts[0], "dmy": parts[1]}
    return parts, [order for order, month in months.items() if not (month > 12).any()]


def as_dates(cells: pd.Series, order: str | None) -> pd.Series:
    """Timestamps in UTC. Day-first or month-first is taken only where the column rules the other out."""
    if pd.api.types.is_timedelta64_dtype(cells):
        return pd.Timestamp(0, tz="UTC") + cells
    if pd.api.types.is_datetime64_any_dtype(cells):
        return pd.to_datetime(cells, utc=True)
    codes, values = pd.factorize(cells)
    text = pd.Series(values).astype(str).str.strip().str.removesuffix(".0")

    def refuse(wrong: pd.Series, reason: str) -> None:
        if wrong.any():
            first = int(np.argmax(codes == wrong.argmax()))
            raise InputError(
                f"'{cells.iloc[first]}' in column '{cells.name}', {place(cells, first)}, {reason}"
            )

    parts, possible = possible_orders(text)
    if order is None and parts.notna().any(axis=None):
        if len(possible) != 1:
            refuse(
                parts[0].notna() & (parts[0] != parts[1]),
                "is an ambiguous date: the day or the month may come first. "
                'State date_order="dmy" or "mdy", or write dates as 2020-12-31.',
            )
        order = "mdy" if "mdy" in possible else "dmy"
    refuse(parts[1 if order == "dmy" else 0] > 12, f"is not a date in the order {order}.")
    text = text.str.replace(YEAR_LAST, r"\2/\1/\3" if order == "dmy" else r"\1/\2/\3", regex=True)
    has_year = text.str.contains(r"\d{4}|\d[/-]\w+[/-]\d|\d [A-Za-z]+ \d")
    dates = pd.to_datetime(text.where(has_year), format="mixed", errors="coerce", utc=True)
    refuse(dates.isna(), "is neither a number nor a date with a year.")
    return dates.iloc[codes].set_axis(cells.index)


def steps_since(dates: pd.Series, starts: pd.Series, step: float | str | None) -> tuple[Array, float]:
    """How many steps each date lies after its start, and how far from whole that may be."""
    hint = 'State the spacing of the rows as step="1h", "1D", "1W" or "1 month".'
    if step is None or isinstance(step, int | float):
        raise InputError(f"Column '{dates.name}' holds dates. {hint}")
    if calendar := CALENDAR_STEP.fullmatch(str(step).strip().lower()):
        months = 12 * (dates.dt.year - starts.dt.year) + dates.dt.month - starts.dt.month
        size = int(calendar[1] or 1) * (12 if calendar[2] == "year" else 1)
        if size:
            return months.to_numpy(float) / size, 1e-9
    try:
        spelt = re.sub(r"^(?=[a-z])", "1", str(step).strip().lower())
        spelt = re.sub(r"(?<![a-z])(w|weeks?)$", "W", re.sub(r"(?<![a-z])d$", "D", spelt))
        length = pd.Timedelta(spelt) if not re.fullmatch(r"[\d.]+\s*m?", spelt) else pd.NaT
    except ValueError:
        length = pd.NaT
    if pd.isna(length) or length <= pd.Timedelta(0):
        raise InputError(f"step={step!r} is not a length of time. {hint}")
    # A day across a change of the clocks is an hour longer or shorter.
    slack = pd.Timedelta("61min") / length if length >= pd.Timedelta("1D") else 1e-6
    return ((dates - starts) / length).to_numpy(float), slack
