"""Steps that begin at each patient's own visits."""

import numpy as np

from orthogen.data.limits import require_size
from orthogen.data.scaling import Array


class Visits:
    """Counts each patient's distinct times as steps, from the first at or after `zero`.

    Any other time lies half way between two.
    """

    def __init__(self, times: Array, patient: np.ndarray, zero: float) -> None:
        timed = ~np.isnan(times)
        self.zero = zero
        self.times = np.unique(times[timed])
        self.keys = np.unique(self._keys(times[timed], patient[timed]))

    def positions(self, times: Array, patient: np.ndarray) -> Array:
        places = twice_the_rank(self.keys, self._keys(times, patient)) / 2 - 0.5
        first = np.searchsorted(self.keys, self._keys(np.full(len(times), self.zero), patient))
        return np.where(np.isnan(times), np.nan, places - first)

    def _keys(self, times: Array, patient: np.ndarray) -> np.ndarray:
        return patient * (2 * len(self.times) + 1) + twice_the_rank(self.times, times)


def twice_the_rank(known: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Odd for a value that is among the `known`, and even for one between two."""
    return np.searchsorted(known, values, "left") + np.searchsorted(known, values, "right")


def scheduled(
    schedule: list[float], times: Array, patient: np.ndarray, patients: int, from_entry: bool
) -> Visits:
    """Each visit is at the first record that is nearest to its time, and a missed one at that time itself."""
    require_size(patients * len(schedule), 1)
    due = np.array(schedule)
    counted = times >= (0 if from_entry else -np.inf)
    nearest = np.searchsorted((due[1:] + due[:-1]) / 2, times[counted], "right")
    visits = np.full((patients, len(due)), np.nan)
    np.fmin.at(visits, (patient[counted], nearest), times[counted])
    visits = np.where(np.isnan(visits), due, visits)
    return Visits(visits.ravel(), np.arange(patients).repeat(len(due)), -np.inf)
