"""Turns records' times into positions on the grid: 2.5 is half way through step 2."""

import numpy as np
import pandas as pd

from orthogen.data.scaling import Array
from orthogen.errors import InputError
from orthogen.readers.cells import factorize, is_written, place
from orthogen.readers.dates import Period, as_dates, holds_dates
from orthogen.readers.numbers import as_numbers
from orthogen.readers.spelling import Spelling
from orthogen.tables.resampling.recipe import VISIT

HOURS_AND_MINUTES = r"^\s*(-?)(?:(\d+) days?,? )?(\d+):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?\s*$"
DAY_SECONDS = 86_400.0
EPOCH = pd.Timestamp(0, tz="UTC")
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
            dates = as_dates(cells, self.spelling, self.period or Period(length=pd.Timedelta("1h")))
            times[written] = (dates - EPOCH).dt.total_seconds()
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
        """Of times that were `read`, each from its origin. Not for visits."""
        if self.period is None:
            elapsed = times - origins
        elif self.period.months:
            dates, starts = (
                pd.Series(pd.to_datetime((x * 1e6).round(), unit="us")) for x in (times, origins)
            )
            elapsed = self.period.elapsed(dates, starts)
        else:
            elapsed = (times - origins).round(6) / self.period.length.total_seconds()
        if isinstance(self.step, list):
            places = np.interp(elapsed, self.step, range(len(self.step)), -0.5, len(self.step) - 0.5)
            return places.round(DECIMALS)
        return (elapsed / (self.step if isinstance(self.step, int | float) else 1)).round(DECIMALS)


class Visits:
    """Counts each patient's distinct times as steps. Any other time lies half way between two."""

    def __init__(self, times: Array, patient: np.ndarray) -> None:
        self.times = np.unique(times[~np.isnan(times)])
        self.keys = np.unique(self._keys(times, patient)[~np.isnan(times)])

    def positions(self, times: Array, origins: Array, patient: np.ndarray) -> Array:
        keys = self._keys(times, patient)
        places = (
            np.searchsorted(self.keys, keys, "left") + np.searchsorted(self.keys, keys, "right") - 1
        ) / 2
        return np.where(
            np.isnan(times), np.nan, places - np.searchsorted(self.keys, self._keys(origins, patient))
        )

    def _keys(self, times: Array, patient: np.ndarray) -> np.ndarray:
        rank = np.searchsorted(self.times, times, "left") + np.searchsorted(self.times, times, "right")
        return patient * (2 * len(self.times) + 1) + rank
