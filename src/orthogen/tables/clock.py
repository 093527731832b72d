"""Turns a time column into whole ticks. A skipped time is a gap, never the next tick."""

import math
from dataclasses import dataclass
from numbers import Real

import numpy as np
import pandas as pd

from orthogen.data.limits import MAX_STEPS
from orthogen.data.scaling import Array
from orthogen.errors import InputError
from orthogen.readers.cells import among, is_written, place
from orthogen.readers.dates import Period, as_dates, has_zone, holds_dates, require_dates
from orthogen.readers.numbers import as_numbers, parse_number, read_numbers
from orthogen.tables.clock_changes import require_steady_clocks
from orthogen.tables.entry import Entry, first_rows, shared_entry
from orthogen.tables.roles import Roles

SLACK = 0.011  # of a step, for thirds of an hour written to two or more decimals
LEAST_SHARE_OF_STEP = 0.1


@dataclass(frozen=True)
class Clock:
    """Numbers share one clock from the study's first time. Dates count from each patient's entry.

    Attributes:
        shared_entry: The date on which every patient of the study entered, if there is one.
    """

    start: float = 0.0
    step: float = 1.0
    dated: bool = False
    shared_entry: str | None = None

    def time(self, tick: int) -> float:
        time = float(f"{self.start + self.step * tick:.12g}")
        return int(time) if time.is_integer() else time

    def tick(self, time: object, argument: str = "at") -> int:
        number = isinstance(time, Real) and not isinstance(time, bool) and math.isfinite(time)
        tick = (float(time) - self.start) / self.step if number else math.nan  # type: ignore[arg-type]
        if not number or abs(tick - round(tick)) > SLACK or tick < -SLACK:
            counted = ", counted from each patient's entry" if self.dated else ""
            raise InputError(
                f"{argument}={time!r} is not one of the study's times "
                f"({self.time(0)}, {self.time(1)}, {self.time(2)}, ...{counted})."
            )
        return round(tick)


def is_dated(cells: pd.Series, roles: Roles, clock: Clock | None) -> bool:
    """Numbers such as 202112 are months if the step says so, and are refused where they pass a year's end."""
    if cells.dtype.kind not in "mM" and (among(roles.time, roles.numeric) or roles.resampling):
        return False
    distinct = cells.drop_duplicates()
    if holds_dates(distinct, roles.decimal):
        return True
    year, part = np.divmod(read_numbers(distinct, roles.decimal).values, 100)
    if not ((year >= 1900) & (year <= 2200) & np.isin(part, range(1, 54))).all():
        return False
    if part.max() <= 12 and isinstance(roles.step, str) and parse_number(roles.step) is None:
        return True
    if year.min() < year.max() and clock is None:
        raise InputError(
            f"Column '{cells.name}' looks like years with a month or a week, such as {cells.iloc[0]}, so "
            'each new year would be a gap. For months, state step="1 month"; write weeks as dates. If they '
            "are plain numbers, list the column under numeric."
        )
    return False


def read_dates(cells: pd.Series, patient: np.ndarray, roles: Roles, period: Period) -> pd.Series:
    """Of two rows at one local time, the later in the table is from the second pass of a repeated hour."""
    if period.on_calendar:
        return as_dates(cells, roles.spelling, period)
    if roles.time_zone is not None:
        again = pd.DataFrame({"patient": patient, "time": cells.array}).duplicated().to_numpy()
        return as_dates(cells, roles.spelling, period, again)
    dates = as_dates(cells, roles.spelling, period)
    if cells.dtype.kind != "m" and not has_zone(cells):
        require_steady_clocks(cells, dates, patient, period)
    return dates


def infer_step(cells: pd.Series, times: Array, patient: np.ndarray) -> float:
    """The smallest spacing within a patient, provided that it is a common one."""
    in_order = (np.diff(patient) != 0) | (np.diff(times) > 0)
    is_sorted = in_order.all() and np.count_nonzero(np.diff(patient)) == patient.max()
    order = np.arange(len(times)) if is_sorted else np.lexsort((times, patient))
    gaps = np.diff(times[order])
    within = (np.diff(patient[order]) == 0) & (gaps > 0)
    if not within.any():
        return 1.0
    least = gaps[within].min()
    typical = gaps[within & (gaps < least * 1.05)]
    if len(typical) < LEAST_SHARE_OF_STEP * within.sum() and least != 1:
        first = order[1:][within & (gaps == least)][0]
        raise InputError(
            f"The times in column '{cells.name}' are not evenly spaced: {place(cells, first)} comes "
            f"{least:g} after the one before. Use resample, or state the grid's spacing as step=."
        )
    return float(f"{typical.mean():.10g}")


def stated_step(cells: pd.Series, step: float | str) -> float:
    number = step if isinstance(step, Real) else parse_number(str(step).strip())
    if number is None or not 0 < float(number) < math.inf:
        raise InputError(
            f"Column '{cells.name}' holds numbers, so step must be a positive one, not {step!r}. "
            "A spreadsheet's day numbers, such as 44283, need step=1, or saving as dates."
        )
    return float(number)


def time_error(cells: pd.Series, faulty: np.ndarray, fault: str) -> InputError:
    """Names the first faulty time and its place."""
    first = int(faulty.argmax())
    return InputError(f"Time '{cells.iloc[first]}' in column '{cells.name}', {place(cells, first)}, {fault}")


def read_times(
    cells: pd.Series, patient: np.ndarray, roles: Roles, clock: Clock | None, entry: Entry = first_rows
) -> tuple[np.ndarray, Clock]:
    """Each row's tick on the given clock, or on one inferred from the column."""
    blank = ~is_written(cells)
    if blank.any():
        raise InputError(f"Column '{cells.name}' is blank in {place(cells, int(blank.argmax()))}.")
    dated = is_dated(cells, roles, clock)
    if clock is not None and dated != clock.dated:
        kind = "dates" if clock.dated else "numbers"
        raise InputError(f"Column '{cells.name}' must hold {kind}, as it did when the model was fitted.")
    if dated:
        require_dates(cells)
        period = Period.of(roles.step, cells.name)
        dates = read_dates(cells, patient, roles, period).reset_index(drop=True).rename(cells.name)
        entered = entry(dates, patient)
        position = period.count(dates, entered)
        slack = period.slack
        clock = Clock(dated=True, shared_entry=shared_entry(entered))
        start = "first row" if roles.entry is None else f"entry in '{roles.entry}'"
        grid = f"steps of {roles.step} from the patient's {start}"
        if (early := position < -slack).any():
            raise time_error(
                cells,
                early,
                f"comes before the patient's {start} ({early.sum()} such rows). "
                "Drop those rows, or correct the entry.",
            )
    elif roles.entry is not None:
        raise InputError(
            f"entry is for dates, and column '{cells.name}' holds numbers. "
            "Count those from each patient's entry yourself, and leave entry out."
        )
    else:
        times = as_numbers(cells, roles.decimal)
        slack = SLACK
        if clock is None:
            step = infer_step(cells, times, patient) if roles.step is None else stated_step(cells, roles.step)
            clock = Clock(float(np.nanmin(times)), step)
        position = (times - clock.start) / clock.step
        grid = f"{clock.time(0)}, {clock.time(1)}, {clock.time(2)}, ..."
        if (early := position < -slack).any():
            raise time_error(
                cells,
                early,
                f"comes before the study's first, {clock.time(0)}. "
                "Drop such rows, or count time as the study did.",
            )
    off = ~(np.abs(position - position.round()) <= slack)
    if off.any():
        raise time_error(
            cells,
            off,
            f"is off the study's grid ({grid}). Use resample, or count the times from each patient's entry.",
        )
    return position.round().clip(max=MAX_STEPS).astype(np.int64), clock
