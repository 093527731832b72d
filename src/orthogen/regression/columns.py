"""A history as columns for a regression: the latest values, earlier ones, running summaries and the time."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from orthogen.data.cohort import Cohort
from orthogen.data.histories import accumulated
from orthogen.data.treatments import taken_apart
from orthogen.regression.candidates import Tier

VALUE_LAGS = 3
TREATMENT_LAGS = 12
MARKED_STEPS = 48
MOST_FOLLOWED = 60  # columns; the past of any further ones is left out
FADING = 0.25


@dataclass(frozen=True)
class ColumnChoice:
    """Which columns a study has use for.

    Attributes:
        changing: The places in a token that vary within a patient.
        decisions: The number of steps at which a treatment is given.
    """

    changing: list[int]
    decisions: int

    @classmethod
    def of(cls, cohort: Cohort) -> "ColumnChoice":
        histories = cohort.histories
        later = np.flatnonzero(histories.length[histories.chain] > 1)
        features = histories.tokens[:, : -cohort.levels]
        changes = (features[histories.chain[later]] != features[histories.chain[later - 1]]).any(0)
        treatments = range(features.shape[1], cohort.shape.token)
        return cls([*changes.nonzero()[:MOST_FOLLOWED, 0].tolist(), *treatments], cohort.steps - 1)


@dataclass(frozen=True, eq=False)
class Columns:
    """Those of a cohort's rows at risk. A row's depend on it and on its patient's earlier rows alone."""

    cohort: Cohort
    choice: ColumnChoice

    def at(self, rows: np.ndarray, levels: Tensor | None = None) -> Tensor:
        """With the treatment at each row, if there are `levels` like a cohort's `given`, (rows, columns)."""
        return torch.cat([part for _, part in self._parts(rows, levels)], 1)

    def tiers(self, treated: bool) -> Tensor:
        parts = self._parts(np.zeros(0, int), self.cohort.given[:0] if treated else None)
        return torch.cat([torch.full((part.shape[1],), tier) for tier, part in parts])

    def _parts(self, rows: np.ndarray, levels: Tensor | None) -> list[tuple[Tier, Tensor]]:
        histories = self.cohort.histories
        decisions = self.choice.decisions
        count = self.cohort.levels
        length = histories.length[rows]
        first = histories.first[rows]
        step = torch.from_numpy(histories.steps[rows])[:, None]

        def earlier(lag: int | np.ndarray) -> Tensor:
            return self._changing[histories.chain[first + (length - 1 - lag).clip(min=0)]]

        parts = [
            (Tier.PRESENT, histories.tokens[rows]),
            (Tier.PRESENT, torch.cat([3 * step / decisions - 1.5, 1.0 * (step == 0)], 1)),
            (Tier.REMOTE, 1.0 * (step == torch.arange(1, min(decisions, MARKED_STEPS) + 1))),
        ]
        for lag in range(1, min(decisions, TREATMENT_LAGS)):
            values = earlier(lag) if lag <= VALUE_LAGS else earlier(lag)[:, -count:]
            parts.append((Tier.RECENT if lag < VALUE_LAGS else Tier.REMOTE, values))
        if decisions > 2:
            total, *others = (values[rows] for values in self._running)
            parts.append((Tier.RECENT, total / torch.from_numpy(length)[:, None]))
            parts += [(Tier.REMOTE, values) for values in (earlier(length), *others)]
        if levels is not None:
            parts.append(
                (Tier.TREATMENT, self._with_doses(levels) if levels.dim() == 2 else contrasts(levels, count))
            )
        return parts

    def _with_doses(self, given: Tensor) -> Tensor:
        """Each dose as a number, in place of its band."""
        doses = iter(given.T[1:])
        codes = taken_apart(self.cohort.parts, given[:, 0].long().numpy())
        columns = [
            ((next(doses) - part.centre) / part.scale).nan_to_num(0).float()[:, None]
            if part.is_dose
            else contrasts(torch.from_numpy(code), len(part.levels))
            for part, code in zip(self.cohort.parts, codes, strict=True)
        ]
        return torch.cat(columns, 1)

    @cached_property
    def _changing(self) -> Tensor:
        return self.cohort.histories.tokens[:, self.choice.changing]

    @cached_property
    def _running(self) -> list[Tensor]:
        """The total so far, a fading mean, the lowest value and the highest."""
        histories = self.cohort.histories
        joins: list[Callable[[np.ndarray, np.ndarray], np.ndarray]] = [
            np.add,
            lambda before, now: before + FADING * (now - before),
            np.minimum,
            np.maximum,
        ]
        return [accumulated(self._changing, histories.chain, histories.length, join) for join in joins]


def contrasts(levels: Tensor, count: int) -> Tensor:
    every = (levels[:, None] == torch.arange(count)).float() - 1 / count
    return every[:, 1:] if count == 2 else every
