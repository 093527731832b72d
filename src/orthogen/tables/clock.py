"""Turns a time column into whole ticks. A skipped time is a gap, never the next tick."""

import math
from dataclasses import dataclass
from numbers import Real

import numpy as np
import pandas as pd

from orthogen.data.limits import MAX_STEPS
from orthogen.data.scaling import Array
from orthogen.errors import InputError
from orthogen.readers.cells import as_numbers, distinct, parse_number, place, read_numbers
from orthogen.tables.dates import as_dates, steps_since
from orthogen.tables.entry import Entry, first_rows, shared_entry
from orthogen.tables.roles import Roles, among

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


def holds_dates(cells: pd.Series, roles: Roles) -> bool:
    if cells.dtype.kind in "mM":
        return True
    if among(roles.time, roles.numeric):
        return False
    values, text = read_numbers(cells, roles.decimal)
    compact = (values >= 19000101) & (values <= 22001231) & (values % 100 <= 31) & (values % 10000 <= 1231)
    return bool(text.mean() > 0.5 or compact.all())


def infer_step(cells: pd.Series, times: Array, patient: np.ndarray) -> float:
    """The smallest spacing within a patient, provided that it is a common one."""
    order = np.lexsort((times, patient))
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
            f"{least:g} after the one before. Round them to a grid, or state its spacing as step=."
        )
    return float(f"{typical.mean():.10g}")


def stated_step(cells: pd.Series, step: float | str) -> float:
    number = step if isinstance(step, Real) else parse_number(str(step).strip(), False)
    if number is None or not 0 < float(number) < math.inf:
        raise InputError(
            f"Column '{cells.name}' holds numbers, so step must be a positive one, not {step!r}."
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
    blank = distinct(cells)[0] < 0
    if blank.any():
        raise InputError(f"Column '{cells.name}' is blank in {place(cells, int(blank.argmax()))}.")
    dated = holds_dates(cells, roles)
    if clock is not None and dated != clock.dated:
        kind = "dates" if clock.dated else "numbers"
        raise InputError(f"Column '{cells.name}' must hold {kind}, as it did when the model was fitted.")
    if dated:
        dates = as_dates(cells, roles.date_order).reset_index(drop=True).rename(cells.name)
        entered = entry(dates, patient)
        position, slack = steps_since(dates, entered, roles.step)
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
            f"is off the study's grid ({grid}). Round the times, or count them from each patient's entry.",
        )
    return position.round().clip(max=MAX_STEPS).astype(np.int64), clock
