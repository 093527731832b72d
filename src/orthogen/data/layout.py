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
    if len(values) == 0:
        return np.full(np.shape(rows), np.nan)
    picked = values.take(rows).astype(float, copy=False)
    picked[rows == ABSENT] = np.nan
    return picked


def sample_of(patient: np.ndarray, most: int) -> np.ndarray | slice:
    """All rows, or if they are over `most`, a mask of about that many, by whole patients."""
    if len(patient) <= most:
        return slice(None)
    return (np.random.default_rng(0).random(patient.max() + 1) < most / len(patient))[patient]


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
        if len(self) == 0:
            return np.full_like(wanted, ABSENT)
        rows = np.searchsorted(self.keys, wanted)
        return np.where(self.keys.take(rows, mode="clip") == wanted, rows, ABSENT)

    def ahead(self, steps: int) -> np.ndarray:
        """For each row, its patient's row so many steps on, or ABSENT. Negative looks back."""
        if steps not in self._shifts:
            self._shifts[steps] = self._shifted(steps)
        return self._shifts[steps]

    def _shifted(self, steps: int) -> np.ndarray:
        """Without a gap the row lies just so many on, which saves the search."""
        rows = np.arange(steps, len(self) + steps)
        moved = (rows < 0) | (rows >= len(self)) | (self.keys.take(rows, mode="clip") - self.keys != steps)
        rows[moved] = self.find(self.patient[moved], self.step[moved] + steps)
        return rows

    def select(self, patients: np.ndarray | slice) -> tuple["Layout", np.ndarray]:
        """The layout of the patients that an index, a mask or a slice picks, and their rows in this one."""
        lengths = self.lengths[patients]
        rows = ranges(self.offsets[:-1][patients], lengths)
        return Layout(np.append(0, lengths.cumsum()), self.step[rows]), rows

    def only(self, rows: np.ndarray) -> "Layout":
        """The same patients with just the rows of a mask."""
        return Layout(np.append(0, rows.cumsum())[self.offsets], self.step[rows])

    def count(self, rows: np.ndarray | slice) -> np.ndarray:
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
        anchors = ~np.isnan(values)
        anchors[self.offsets[:-1][self.lengths > 0]] = True  # a first row stays as it is
        return values[anchors].take(anchors.cumsum() - 1) if not anchors.all() else values.copy()

    def before_first(self, rows: np.ndarray) -> np.ndarray:
        """A mask of the rows that come before their patient's first in a mask."""
        marked = np.append(np.flatnonzero(rows), len(self))
        first = np.minimum(marked[np.searchsorted(marked, self.offsets[:-1])], self.offsets[1:])
        before = np.zeros(len(self), bool)
        before[ranges(self.offsets[:-1], first - self.offsets[:-1])] = True
        return before

    def grid(self, values: np.ndarray, steps: int, blank: float) -> np.ndarray:
        """The rows spread over (patients, steps, ...). Only for a few patients, or for equal stays."""
        grid = np.full((self.patients, steps, *values.shape[1:]), blank, values.dtype)
        grid[self.patient, self.step] = values
        return grid
