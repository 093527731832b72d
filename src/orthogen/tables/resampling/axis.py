"""Turns records' times into positions on the grid: 2.5 is half way through step 2."""

import numpy as np
import pandas as pd

from orthogen.data.scaling import Array
from orthogen.errors import InputError
from orthogen.readers.cells import factorize, is_written, place
from orthogen.readers.dates import (
    Period,
    as_dates,
    has_zone,
    holds_dates,
    inferred_order,
    mixed_zones,
    require_dates,
    written_dates,
)
from orthogen.readers.numbers import as_numbers
from orthogen.readers.spelling import Spelling
from orthogen.tables.resampling.recipe import VISIT

HOURS_AND_MINUTES = r"^\s*(-?)(?:(\d+) days?,? )?(\d+):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?\s*$"
DAY_SECONDS = 86_400.0
EPOCH = pd.Timestamp(0, tz="UTC").as_unit("s")
OPEN_END = (pd.Timestamp("9000-01-01", tz="UTC") - EPOCH).total_seconds()  # as in 9999-12-31
CELLS_SAMPLED = 1000
DECIMALS = 9  # or 0.3 / 0.1 would fall in step 2


def durations(cells: pd.Series) -> Array:
    """In seconds, and NaN where a cell is not one such as 36:15."""
    if cells.dtype.kind == "m":
        return cells.dt.total_seconds().to_numpy(float)
    codes, values = factorize(cells)
    parts = pd.Series(values).astype(str).str.extract(HOURS_AND_MINUTES)
    seconds = parts[[1, 2, 3, 4]].replace("", None).astype(float).fillna(0).to_numpy() @ [
        DAY_SECONDS,
        3600,
        60,
        1,
    ]
    return np.where(parts[2].isna(), np.nan, np.where(parts[0] == "-", -seconds, seconds))[codes]


class Axis:
    """Reads every column of times as the records' own is written: as numbers, durations or dates.

    Args:
        times: The records' own, without blanks.
        step: As in `Resampling`.
        spelling: Of the cells.
    """

    def __init__(self, times: pd.Series, step: float | str | list[float], spelling: Spelling) -> None:
        self.step = step
        self.spelling = spelling
        self.is_duration = not np.isnan(durations(times.iloc[:1])).any()
        self.is_dated = not self.is_duration and holds_dates(times, spelling.decimal)
        self.period = None
        self.zoned: set[bool] = set()
        if self.is_dated:
            require_dates(times)
        if (self.is_dated or self.is_duration) and step != VISIT:
            self.period = Period() if isinstance(step, list) else Period.of(step, times.name)
        if self.period is None and isinstance(step, str) and step != VISIT:
            raise InputError(f"Column '{times.name}' holds numbers, so step must be one too, not {step!r}.")

    def read(self, cells: pd.Series) -> Array:
        """Numbers, or else seconds; NaN where blank."""
        written = is_written(cells)
        times = np.full(len(cells), np.nan)
        cells = cells[written]
        if not written.any():
            return times
        if self.is_dated:
            period = self.period or Period(length=pd.Timedelta("1h"))
            times[written] = (as_dates(cells, self.spelling, period) - EPOCH).dt.total_seconds()
            times[times > OPEN_END] = np.nan
            self.zoned.add(has_zone(cells))
            if len(self.zoned) > 1 and self.spelling.time_zone is None and not self.midnights(cells):
                raise mixed_zones(cells.name)
        elif self.is_duration:
            times[written] = durations(cells)
            if (wrong := np.isnan(times[written])).any():
                first = int(wrong.argmax())
                raise InputError(
                    f"'{cells.iloc[first]}' in column '{cells.name}', {place(cells, first)}, is not hours "
                    "and minutes like the other times, such as 36:15."
                )
        else:
            times[written] = as_numbers(cells, self.spelling.decimal)
        return times

    def midnights(self, cells: pd.Series) -> int:
        """How many of some of the cells are dates without a time of day; 0 unless all are."""
        cells = cells[is_written(cells)] if self.is_dated else cells.iloc[:0]
        if cells.empty:
            return 0
        sample = cells.iloc[:: 1 + len(cells) // CELLS_SAMPLED]
        order = self.spelling.date_order or inferred_order(sample) or "mdy"
        dates = written_dates(sample, order)[0]
        return len(dates) if (dates == dates.dt.normalize()).all() else 0

    def require_elapsed(self, cells: pd.Series, times: Array, patient: np.ndarray) -> None:
        """Times of day would put the next morning's records before the evening's decisions."""
        if not self.is_duration or cells.dtype.kind == "m" or np.nanmax(times) >= DAY_SECONDS:
            return
        back = pd.Series(times).groupby(patient).diff().to_numpy() < -DAY_SECONDS / 2
        if back.any():
            first = int(back.argmax())
            raise InputError(
                f"Time '{cells.iloc[first]}' in column '{cells.name}', {place(cells, first)}, goes back by "
                "over 12 hours, as a time of day does at midnight. Add the date. If the times are counted "
                "from each patient's entry, sort the records by time."
            )

    def positions(self, times: Array, origins: Array) -> Array:
        """Of times that were `read`, each from its origin. For visits they are not yet steps."""
        if self.period is None:
            elapsed = (times - origins) / (DAY_SECONDS if self.is_dated else 1)
        elif self.period.months:
            dates, starts = (
                pd.Series(pd.to_datetime((x * 1e6).round(), unit="us")) for x in (times, origins)
            )
            elapsed = self.period.elapsed(dates, starts)
        else:
            elapsed = (times - origins).round(6) / self.period.length.total_seconds()
        return (elapsed / (self.step if isinstance(self.step, int | float) else 1)).round(DECIMALS)
