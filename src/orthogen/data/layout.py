"""Where packed rows belong: which patient each is of, and at which step."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from orthogen.data.scaling import Array

ABSENT = -1
STRIDE = 2**20  # more than any step, so that a patient and a step make one sortable key


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The numbers from each start on, for its length, end to end."""
    before = lengths.cumsum() - lengths
    return np.arange(lengths.sum()) + np.repeat(starts - before, lengths)


def pick(values: Array, rows: np.ndarray) -> Array:
    """The values of these rows, and NaN for one that is ABSENT."""
    return np.append(values, np.nan)[rows]


@dataclass(frozen=True, eq=False)
class Layout:
    """Rows sorted by patient and then by step. Steps may be skipped, and a patient may have no row.

    Attributes:
        offsets: Patient i has the rows from `offsets[i]` up to `offsets[i + 1]`, (patients + 1,).
        step: Of each row, (rows,).
    """

    offsets: np.ndarray
    step: np.ndarray
    _shifts: dict[int, np.ndarray] = field(default_factory=dict, repr=False)

    @classmethod
    def covering(cls, patient: np.ndarray, step: np.ndarray, patients: int) -> "Layout":
        """One row for each distinct pair of a patient and a step, which may come in any order."""
        keys = np.sort(patient.astype(np.int64) * STRIDE + step, kind="stable")
        keys = keys[np.diff(keys, prepend=-1) > 0]
        return cls(np.searchsorted(keys, np.arange(patients + 1) * STRIDE), keys % STRIDE)

    def __len__(self) -> int:
        return len(self.step)

    @property
    def patients(self) -> int:
        return len(self.offsets) - 1

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    @cached_property
    def patient(self) -> np.ndarray:
        """Of each row."""
        return np.repeat(np.arange(self.patients), self.lengths)

    @cached_property
    def keys(self) -> np.ndarray:
        return self.patient * STRIDE + self.step

    def find(self, patient: np.ndarray, step: np.ndarray) -> np.ndarray:
        """The row of each patient at each step, or ABSENT."""
        wanted = patient * STRIDE + step
        rows = np.searchsorted(self.keys, wanted)
        return np.where(np.append(self.keys, -STRIDE)[rows] == wanted, rows, ABSENT)

    def ahead(self, steps: int) -> np.ndarray:
        """For each row, its patient's row so many steps on, or ABSENT. Negative looks back."""
        if steps not in self._shifts:
            self._shifts[steps] = self.find(self.patient, self.step + steps)
        return self._shifts[steps]

    def select(self, patients: np.ndarray | slice) -> tuple["Layout", np.ndarray]:
        """The layout of the patients that an index, a mask or a slice picks, and their rows in this one."""
        lengths = self.lengths[patients]
        rows = ranges(self.offsets[:-1][patients], lengths)
        return Layout(np.append(0, lengths.cumsum()), self.step[rows]), rows

    def only(self, rows: np.ndarray) -> "Layout":
        """The same patients with just the rows of a mask."""
        return Layout(np.append(0, rows.cumsum())[self.offsets], self.step[rows])

    def count(self, rows: np.ndarray) -> np.ndarray:
        """How many rows of a mask each patient has, (patients,)."""
        return np.bincount(self.patient[rows], minlength=self.patients)

    def count_before(self, rows: np.ndarray) -> np.ndarray:
        """For each row, how many of its patient's earlier ones are in a mask."""
        before = np.append(0, rows.cumsum())
        return before[:-1] - before[self.offsets[self.patient]]

    def last_step(self, rows: np.ndarray) -> np.ndarray:
        """Each patient's last step among the rows of a mask, or ABSENT."""
        last = np.full(self.patients, ABSENT)
        np.maximum.at(last, self.patient[rows], self.step[rows])
        return last

    def fill_forward(self, values: Array) -> Array:
        """Replaces each NaN by the patient's latest earlier value, if there is one."""
        latest = np.maximum.accumulate(np.where(np.isnan(values), ABSENT, np.arange(len(self))))
        return pick(values, np.where(latest >= self.offsets[self.patient], latest, ABSENT))

    def grid(self, values: np.ndarray, steps: int, blank: float) -> np.ndarray:
        """The rows spread over (patients, steps, ...). Only for a few patients, or for equal stays."""
        grid = np.full((self.patients, steps, *values.shape[1:]), blank, values.dtype)
        grid[self.patient, self.step] = values
        return grid
