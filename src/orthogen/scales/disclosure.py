"""Statistics that a saved model may keep: none gives away a value that only a few patients have."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from orthogen.data.layout import sample_of
from orthogen.data.limits import MIN_DISCLOSED
from orthogen.data.scaling import Array

LEAST_REACH = 10.0
MOST_SUMMARISED = 250_000  # values; a centre and a scale gain nothing from more


@dataclass(frozen=True)
class Readings:
    """A column's values without its blanks, and whose each one is. They are sorted by patient."""

    values: Array
    patient: np.ndarray

    @classmethod
    def of(cls, values: Array, patient: np.ndarray) -> "Readings":
        blank = np.isnan(values)
        return cls(values, patient).only(~blank) if blank.any() else cls(values, patient)

    def only(self, kept: np.ndarray | slice) -> "Readings":
        return Readings(self.values[kept], self.patient[kept])

    def patients_between(self, low: float, high: float) -> int:
        return int(
            np.count_nonzero(np.diff(self.patient[(self.values >= low) & (self.values <= high)], prepend=-1))
        )

    def extremes(self) -> tuple[Array, Array]:
        """The least and the greatest value of each patient who has any, in order."""
        starts = np.flatnonzero(np.append(len(self.patient) > 0, self.patient[1:] != self.patient[:-1]))
        return np.minimum.reduceat(self.values, starts), np.maximum.reduceat(self.values, starts)


def common_values(readings: Readings) -> Array:
    """The values that enough patients have, in order."""
    distinct, rows = np.unique(readings.values, return_counts=True)
    most_each = np.bincount(readings.patient).max(initial=1)
    # Only the patients of a middling number of rows need counting.
    sure = rows > (MIN_DISCLOSED - 1) * most_each
    doubtful = readings.only(pd.Index(readings.values).isin(distinct[~sure & (rows >= MIN_DISCLOSED)]))
    order = doubtful.values.argsort(kind="stable")
    values = doubtful.values[order]
    is_new = (np.diff(values, prepend=np.nan) != 0) | (np.diff(doubtful.patient[order], prepend=-1) != 0)
    counted, patients = np.unique(values[is_new], return_counts=True)
    return np.union1d(distinct[sure], counted[patients >= MIN_DISCLOSED])


def shared_range(readings: Readings) -> tuple[float, float]:
    """The least and the greatest value that enough patients reach. Not itself fit to be stored."""
    lowest, highest = readings.extremes()
    if len(lowest) < MIN_DISCLOSED:
        return math.inf, -math.inf
    return float(np.sort(lowest)[MIN_DISCLOSED - 1]), float(np.sort(highest)[-MIN_DISCLOSED])


def shared_values(readings: Readings, trim: float = 0.0) -> Array:
    """Values from whose mean and SD no patient's own can be worked out. There may be none.

    The extremes are pulled in to the shared range, and to the `trim` quantiles if some spread remains.
    """
    if len(readings.values) > MOST_SUMMARISED:
        some = pulled_in(readings.only(sample_of(readings.patient, MOST_SUMMARISED)), trim)
        if len(some) and (some.min() < some.max() or np.ptp(readings.values) == 0):
            return some
    return pulled_in(readings, trim)


def pulled_in(readings: Readings, trim: float) -> Array:
    values = readings.values
    if len(values) == 0:
        return values
    rare = ~np.isin(values, common_values(readings))
    low, high = shared_range(readings)
    first, last = np.quantile(values, [trim, 1 - trim], method="inverted_cdf")
    for lower, upper in ((max(low, first), min(high, last)), (low, high)):
        # Among common values, one or two rare ones could be solved for.
        unusual = readings.only(rare).patients_between(lower, upper)
        if lower < upper and not 0 < unusual < MIN_DISCLOSED:
            return values.clip(lower, upper)
    return values[~rare]


def reach_of(readings: Readings, centre: float, scale: float) -> float:
    """In scales from the centre, at least twice as far as the shared range. It is 10, 20, 40 and so on."""
    low, high = shared_range(readings)
    needed = max(2 * max(centre - low, high - centre) / scale, LEAST_REACH)
    return LEAST_REACH * 2.0 ** math.ceil(math.log2(needed / LEAST_REACH))


def roundest(low: float, high: float) -> float:
    """The greatest of the numbers with fewest digits from `low` up to, but without, `high`."""
    coarsest = math.ceil(math.log10(max(abs(low), abs(high))))
    for power in range(coarsest, coarsest - 15, -1):
        number = float(f"{math.ceil(round(high / 10.0**power, 9)) - 1}e{power}")
        if low <= number < high:
            return number
    return low
