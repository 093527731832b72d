"""The weighted score that trains every law of the outcome, and its Lightning module."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from orthogen.data.cohort import Cohort
from orthogen.data.histories import HistoryBatch
from orthogen.data.layout import ranges
from orthogen.learning.settings import MethodSettings
from orthogen.nn.families import Family
from orthogen.nn.laws import Law, StageLaw
from orthogen.nn.linear import Examples
from orthogen.training.batches import Objective
from orthogen.training.module import NetworkModule

LINEAR_ROWS = 100_000


class Terms(NamedTuple):
    """The weights of a risk that are not zero, by row and then by column. Each tensor is (terms,).

    Attributes:
        row: The cohort's row whose history the term is scored at.
        column: The stage whose law gives its outcomes, or the last for the observed outcome.
        weight: Its weight.
        survival_share: See `Sought`.
        level: That its law is asked about in place of the stage's own, or UNKNOWN.
    """

    row: Tensor
    column: Tensor
    weight: Tensor
    survival_share: Tensor | None = None
    level: Tensor | None = None

    @classmethod
    def of(cls, weights: Tensor) -> "Terms":
        """From weights of (rows, columns)."""
        row, column = weights.nonzero(as_tuple=True)
        return cls(row, column, weights[row, column])


class ScoreBatch(NamedTuple):
    """Some terms, and the histories that they are scored at.

    Attributes:
        history: For each term, its place among the network's views; None if they match one to one.
        outcomes: (terms, draws, D).
        floor: The least that each term's score counts as, (terms, 1), or None.
    """

    histories: HistoryBatch
    history: Tensor | None
    outcomes: Tensor
    weight: Tensor
    floor: Tensor | None

    def loss(self, family: Family, view: Tensor) -> Tensor:
        if self.history is not None:
            view = view.index_select(0, self.history)
        return -(family.score(view, self.outcomes, self.floor).mean(1) @ self.weight)


def score_floors(weight: Tensor, method: MethodSettings, outcomes: int) -> Tensor | None:
    """The least that each term's score counts as, (terms, 1). None if no term needs a floor."""
    if method.score_floor is None or not (weight < 0).any():
        return None
    return torch.where(weight < 0, method.score_floor * max(outcomes, 1) ** 0.5, -torch.inf)[:, None]


class Score(Objective):
    """An objective whose batches are weighted scores.

    Attributes:
        signed: Whether any weight is negative.
    """

    signed: bool

    @abstractmethod
    def start(self, law: Any, validation: Self) -> None:
        """Fits the linear part of a law to the positively weighted terms."""


class WeightedScore(Score):
    """Minus the sum over terms of the weight times the mean score of the term's outcomes.

    Args:
        cohort: The patients.
        rows: A mask of the rows that the risk averages over.
        terms: Of those rows.
        outcomes: Draws so many outcomes for each term, as (terms, draws, D), or (terms, 1, D) if all
            are observed.
        method: The settings.
        validating: Whether it chooses when to stop.
    """

    def __init__(
        self,
        cohort: Cohort,
        rows: Tensor,
        terms: Terms,
        outcomes: Callable[[int], Tensor],
        method: MethodSettings,
        validating: bool,
    ) -> None:
        self.histories = cohort.histories
        self.outcomes = outcomes
        self.redraw = method.redraw
        self.weight = terms.weight.float()
        counts = np.bincount(terms.row.numpy(), minlength=cohort.rows)
        self.rows = np.flatnonzero(counts if method.skip_unweighted or validating else rows.numpy())
        self.term_counts = counts[self.rows]
        self.first_terms = self.term_counts.cumsum() - self.term_counts
        self.size = int(rows.sum())
        self.total = float(self.weight.sum()) if method.self_normalise or not counts.any() else self.size
        self.draws = method.validation_draws if validating else method.draws
        self.pool = outcomes(self.draws if validating or self.redraw else method.pool)
        self.signed = bool((self.weight < 0).any())
        self.floor = score_floors(self.weight, method, cohort.outcomes)

    def refresh(self) -> None:
        if self.redraw:
            self.pool = self.outcomes(self.draws)

    def batch(self, picked: np.ndarray, turn: int) -> ScoreBatch | tuple[()]:
        picked = picked[self.term_counts[picked] > 0]
        if not len(picked):
            return ()
        history, terms = self._terms(picked)
        first = turn * self.draws % self.pool.shape[1]
        return ScoreBatch(
            histories=self.histories.batch(self.rows[picked]),
            history=None if len(terms) == len(picked) else history,
            outcomes=self.pool[:, first : first + self.draws].index_select(0, terms),
            weight=self.weight.index_select(0, terms),
            floor=None if self.floor is None else self.floor.index_select(0, terms),
        )

    def start(self, law: StageLaw, validation: "WeightedScore") -> None:
        law.start(self._examples(), validation._examples())

    def _examples(self) -> Examples:
        picked = self.some_patients(LINEAR_ROWS * len(self.rows) // len(self.weight))
        history, terms = self._terms(picked)
        positive = self.weight[terms] > 0
        rows = torch.from_numpy(self.rows[picked])[history[positive]]
        return Examples(
            self.histories.summary[rows], self.pool[terms[positive]], self.weight[terms[positive]]
        )

    def _terms(self, picked: np.ndarray) -> tuple[Tensor, Tensor]:
        """For each term of these rows: its row among them, and its place in the pool."""
        counts = self.term_counts[picked]
        history = np.repeat(np.arange(len(picked)), counts)
        return torch.from_numpy(history), torch.from_numpy(ranges(self.first_terms[picked], counts))


class ScoreModule(NetworkModule):
    """Trains a law on a `Score`."""

    network: Law
    objective: Score
    validation: Score

    def loss(self, view: Tensor, batch: ScoreBatch) -> Tensor:
        return batch.loss(self.network.family, view)

    def start_linear(self) -> None:
        self.objective.start(self.network, self.validation)
