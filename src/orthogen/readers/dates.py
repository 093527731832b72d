"""Reads dates, and counts the steps between them."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from orthogen.data.scaling import Array
from orthogen.errors import InputError
from orthogen.readers.cells import factorize, place
from orthogen.readers.numbers import read_numbers
from orthogen.readers.spelling import Spelling

YEAR_LAST = r"^(\d{1,2})[./-] ?(\d{1,2})[./-] ?(\d{4}|\d{2})($|[^\d./-])"
REWRITTEN = {
    r"^(\d{4})(\d\d)$": r"\1-\2",
    r"^(\d{4})m(\d\d?)$": r"\1-\2",  # Stata's months
    r"^(\d\d?)([A-Za-z]{3})(\d{4}|\d\d):": r"\1 \2 \3 ",  # SAS's 27MAR2021:22:00:00
    r"^(\d\d)/(\d\d)/(\d{4})": r"\3-\1-\2",  # which pandas reads a hundred times as fast
}
HAS_YEAR = r"\d{4}|\d[/-]\w+[/-]\d|\d ?[A-Za-z]+ ?\d"
OFFSET = r"(:\d\d(?:\.\d+)?) ?(?:Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)$"
DAY = pd.Timedelta("1D")
STEP_HINT = 'State the spacing of the rows as step="1h", "1D", "1W" or "1 month".'


@dataclass(frozen=True)
class Period:
    """A step between dates: so many `months`, or else a `length`."""

    months: int = 0
    length: pd.Timedelta = DAY

    @classmethod
    def of(cls, step: object, column: object) -> "Period":
        if not isinstance(step, str):
            raise InputError(f"Column '{column}' holds dates. {STEP_HINT}")
        spelt = re.sub(r"^(?=[a-z])", "1", step.strip().lower())
        if calendar := re.fullmatch(r"([1-9]\d{0,3})\s*(month|year)s?", spelt):
            return cls(months=int(calendar[1]) * (12 if calendar[2] == "year" else 1))
        spelt = re.sub(r"(?<![a-z])(w|weeks?)$", "W", re.sub(r"(?<![a-z])d$", "D", spelt))
        length = pd.NaT if re.fullmatch(r"[\d.]+\s*m?", spelt) else pd.to_timedelta(spelt, errors="coerce")
        if pd.isna(length) or length <= pd.Timedelta(0):
            raise InputError(f"step={step!r} is not a length of time. {STEP_HINT}")
        return cls(length=length)

    @property
    def on_calendar(self) -> bool:
        """Days and months are counted by the dates as they are written, and hours by the time that passes."""
        return self.length % DAY == pd.Timedelta(0)

    @property
    def slack(self) -> float:
        """How far from whole a count may be. Local midnights that are kept in UTC move by an hour."""
        return pd.Timedelta("61min") / self.length if self.length >= DAY and not self.months else 1e-6

    def count(self, dates: pd.Series, starts: pd.Series) -> Array:
        """The steps from each start to its date. All days of a month count alike."""
        if not self.months:
            return ((dates - starts) / self.length).to_numpy(float)
        months = 12 * (dates.dt.year - starts.dt.year) + dates.dt.month - starts.dt.month
        return months.to_numpy(float) / self.months

    def elapsed(self, dates: pd.Series, starts: pd.Series) -> Array:
        """Like `count`, but a month ends on the day of the month on which it began, or on the last one."""
        if not self.months:
            return self.count(dates, starts)
        days = dates.dt.day - np.minimum(starts.dt.day, dates.dt.days_in_month)
        hours = (dates - dates.dt.normalize()) - (starts - starts.dt.normalize())
        return self.count(dates, starts) + (days + hours / DAY).to_numpy(float) / 31 / self.months


def holds_dates(cells: pd.Series, decimal: str | None) -> bool:
    """Also numbers such as 20200131."""
    if cells.dtype.kind in "mM":
        return True
    numbers = read_numbers(cells, decimal)
    values = numbers.values
    compact = (values >= 19000101) & (values <= 22001231)
    return bool(numbers.text.mean() > 0.5 or (compact.all() and (values % 10000 <= 1231).all()))


def possible_orders(text: pd.Series) -> tuple[pd.DataFrame, list[str]]:
    """The first two numbers of dates such as 01/02/2020, and the orders that no date rules out."""
    matching = text[text.str.match(YEAR_LAST)]
    parts = matching.str.extract(YEAR_LAST).iloc[:, :2].astype(float).reindex(text.index)
    months = {"mdy": parts[0], "dmy": parts[1]}
    return parts, [order for order, month in months.items() if not (month > 12).any()]


def require_dates(cells: pd.Series) -> None:
    """By the first, so that words are not taken for dates that lack a step."""
    first = cells.iloc[:1]
    written_dates(first, inferred_order(first) or "mdy")


def has_zone(cells: pd.Series) -> bool:
    """By the first."""
    return bool(re.search(OFFSET, str(cells.iloc[0]).strip()))


def mixed_zones(name: object) -> InputError:
    return InputError(
        f"Some times have a zone or an offset and others do not, as in column '{name}'. "
        'State the zone of those without, as in time_zone="Europe/London".'
    )


def inferred_order(cells: pd.Series) -> str | None:
    """That of day and month, if a column's own dates show it."""
    possible = [] if cells.dtype.kind in "mM" else possible_orders(distinct_texts(cells)[1])[1]
    return possible[0] if len(possible) == 1 else None


def distinct_texts(cells: pd.Series) -> tuple[np.ndarray, pd.Series]:
    codes, values = factorize(cells)
    return codes, pd.Series(values).astype(str).str.strip().str.removesuffix(".0")


def written_dates(cells: pd.Series, order: str | None) -> tuple[pd.Series, pd.Series]:
    """Each cell's date and time as written, and as an instant, which is NaT if it has no zone.

    Day-first or month-first is taken only where the column rules the other out.
    """
    if cells.dtype.kind in "mM":
        dates = pd.Series(pd.Timestamp(0) + cells if cells.dtype.kind == "m" else pd.to_datetime(cells))
        zoned = dates.dt.tz is not None
        return dates.dt.tz_localize(None), pd.to_datetime(dates.where(np.full(len(dates), zoned)), utc=True)
    codes, text = distinct_texts(cells)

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
    for old, new in ({YEAR_LAST: r"\2/\1/\3\4" if order == "dmy" else r"\1/\2/\3\4"} | REWRITTEN).items():
        text = text.str.replace(old, new, regex=True)
    text = text.where(text.str.contains(HAS_YEAR))
    local = text.str.replace(OFFSET, r"\1", regex=True)
    written, instants = (
        pd.to_datetime(part, format="mixed", errors="coerce", utc=True)
        for part in (local, text.where(text != local))
    )
    refuse(written.isna(), "is neither a number nor a date with a year.")
    return written.dt.tz_localize(None).iloc[codes].set_axis(cells.index), instants.iloc[codes].set_axis(
        cells.index
    )


def as_dates(
    cells: pd.Series, spelling: Spelling, period: Period, again: np.ndarray | None = None
) -> pd.Series:
    """Timestamps to count steps between, marked as UTC whether or not they are.

    Args:
        cells: None is blank.
        spelling: Its order of day and month, and its zone.
        period: The step.
        again: The cells that, in an hour which the clocks repeat, belong to its second pass.
    """
    written, instants = written_dates(cells, spelling.date_order)
    zone = spelling.time_zone
    if (
        zone is None
        and instants.notna().any()
        and (instants.isna() & (written != written.dt.normalize())).any()
    ):
        raise mixed_zones(cells.name)
    if period.on_calendar:
        local = written if zone is None else instants.dt.tz_convert(zone).dt.tz_localize(None).fillna(written)
        return local.dt.tz_localize("UTC")
    first_pass = np.ones(len(cells), bool) if again is None else ~again
    local = written.dt.tz_localize(zone or "UTC", ambiguous=first_pass, nonexistent="NaT").dt.tz_convert(
        "UTC"
    )
    dates = local.where(instants.isna(), instants)
    if dates.isna().any():
        first = int(dates.isna().argmax())
        raise InputError(
            f"'{cells.iloc[first]}' in column '{cells.name}', {place(cells, first)}, is in the hour that the "
            f"clocks of {zone} skipped. Correct it, or check time_zone."
        )
    return dates
