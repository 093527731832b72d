"""Deals the rows of an objective into batches."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from orthogen.data.histories import Histories
from orthogen.data.layout import ranges
from orthogen.training.settings import TrainerSettings

MOST_PASSES = 4  # in one epoch; more would overfit small data before it is first validated


class Objective(ABC):
    """The data of a loss that is a sum over rows.

    Attributes:
        histories: Of the cohort.
        rows: The cohort's rows that are dealt into batches, in order.
        size: The rows that count toward the batch size, which may include some that add nothing.
        total: The sum's divisor.
    """

    histories: Histories
    rows: np.ndarray
    size: int
    total: float

    @abstractmethod
    def batch(self, picked: np.ndarray, turn: int) -> Any:
        """What a module needs of `rows[picked]`, or () if they add nothing. `turn` counts passes."""

    def refresh(self) -> None:  # noqa: B027
        """Called before each epoch but the first."""

    def patient_starts(self) -> np.ndarray:
        """Where each patient begins in `rows`."""
        return np.flatnonzero(np.diff(self.histories.first[self.rows], prepend=-1))

    def some_patients(self, rows: int) -> np.ndarray:
        """Picks random patients, as many as have about this many rows."""
        starts = self.patient_starts()
        lengths = np.diff(starts, append=len(self.rows))
        chosen = torch.randperm(len(starts)).numpy()[: 1 + len(starts) * rows // len(self.rows)]
        return ranges(starts[chosen], lengths[chosen])


class TrainingBatches:
    """An epoch's batches, shuffled by torch's own random stream.

    Args:
        objective: Their rows.
        settings: Their size.
        epoch: Tells the number of the epoch under way.
    """

    def __init__(self, objective: Objective, settings: TrainerSettings, epoch: Callable[[], int]) -> None:
        self.objective = objective
        self.epoch = epoch
        rows = len(objective.rows)
        self.starts = np.arange(rows) if settings.single_rows else objective.patient_starts()
        self.lengths = np.diff(self.starts, append=rows)
        self.per_pass = min(math.ceil(objective.size / settings.batch_size), len(self.starts))
        wanted = round(settings.min_steps / settings.epochs / self.per_pass)
        self.passes = min(max(1, wanted), MOST_PASSES)

    def __len__(self) -> int:
        return self.per_pass * self.passes

    def __iter__(self) -> Iterator[Any]:
        first = self.epoch() * self.passes
        for turn in range(first, first + self.passes):
            shuffled = torch.randperm(len(self.starts)).numpy()
            for chosen in np.array_split(shuffled, self.per_pass):
                chosen.sort()  # which brings each patient's single rows together
                yield self.objective.batch(ranges(self.starts[chosen], self.lengths[chosen]), turn)


class ValidationBatches:
    """All of an objective's rows, in the same batches every time. There are about `least`, or more."""

    def __init__(self, objective: Objective, least: int = 1) -> None:
        self.objective = objective
        self.chunks = list(objective.histories.chunks(objective.rows, least))

    def __len__(self) -> int:
        return len(self.chunks)

    def __iter__(self) -> Iterator[Any]:
        for chunk in self.chunks:
            yield self.objective.batch(np.arange(chunk.start, chunk.stop), 0)
