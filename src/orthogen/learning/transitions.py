"""What trains a shared continuation: each decision, with the label and the history that followed it."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from orthogen.data.cohort import UNKNOWN, Cohort
from orthogen.data.histories import HistoryBatch
from orthogen.data.marks import is_measured_after, observed_outcomes
from orthogen.learning.problem import Problem
from orthogen.plans.ratios import Chances, onward_chance
from orthogen.training.batches import Objective


class TransitionBatch(NamedTuple):
    """Some decisions. Each is asked about its real treatment, and then about drawn steps.

    Attributes:
        histories: Their first horizon is 1, and the others are later ones.
        labels: The next outcome, (R, 1, width).
        label_weight: Whether it was observed, (R,).
        successors: The next rows, asked about the remaining steps. None if there is only one horizon.
        later_weight: Of each later horizon, (R, asked - 1).
        leaves: Whether the patient is discharged, so that the label holds at those too, (R,).
        measured: Whether the study records the measured outcomes at each of them, (R, asked - 1).
    """

    histories: HistoryBatch
    labels: Tensor
    label_weight: Tensor
    successors: HistoryBatch | None
    later_weight: Tensor
    leaves: Tensor
    measured: Tensor


def labelled_horizons(cohort: Cohort, horizon: int) -> Tensor:
    """Whether the study records the outcome 1 to `horizon` steps after each step, (steps, horizon)."""
    return torch.stack([cohort.origin_steps(tau) for tau in range(1, horizon + 1)], 1)


def some_of(allowed: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Random columns for each row of a mask, without repeats, and whether each is allowed."""
    columns = (torch.rand(allowed.shape) + allowed).topk(min(count, allowed.shape[1])).indices
    return columns, allowed.gather(1, columns)


class Transitions(Objective):
    """The decisions of a cohort that some horizon can learn from.

    With events, later horizons learn from the survivors of the first step, as the law among those.

    Args:
        problem: Has the repertoire.
        cohort: The patients.
        chances: Weight those who stay in care against those who leave it, whose losses differ.

    Attributes:
        reach: The last horizon that batches ask about.
    """

    def __init__(self, problem: Problem, cohort: Cohort, chances: Chances | None = None) -> None:
        self.cohort = cohort
        self.repertoire = problem.blueprint.repertoire
        self.method = problem.settings.method
        self.grows = problem.grows_terms
        self.reach = self.repertoire.horizon
        self.chart = self.repertoire.chart(cohort)
        self.histories = cohort.histories
        self.horizons = labelled_horizons(cohort, self.reach)
        observed = cohort.ahead(cohort.known if cohort.events else cohort.observed, 1)
        stays = (
            cohort.ahead(cohort.accounted & ~cohort.has_event, 1) & self.horizons[:, 1:].any(1)[cohort.step]
        )
        useful = cohort.at_risk & (cohort.treatments != UNKNOWN) & (observed | stays)
        self.rows = useful.numpy().nonzero()[0]
        self.size = len(self.rows)
        self.total = float(self.size)
        self.step = cohort.step[useful]
        self.given = cohort.treatments[useful].numpy()
        self.observed = observed[useful]
        self.stays = stays[useful]
        self.leaves = cohort.ahead(cohort.discharged, 1)[useful]
        self.labels = observed_outcomes(cohort, self.rows, 1, problem.corruption.label_shift)[:, None]
        self.onward_weight = torch.ones(self.size)
        if cohort.discharges and chances is not None:
            onward = onward_chance(cohort, chances.of_levels(cohort.treatments), last=False)
            self.onward_weight = 1 / onward[useful].clamp(min=self.method.propensity_floor)
        # A row with no next one stands in for it, without weight, so that shapes do not depend on the data.
        self.next_rows = np.where(
            (self.stays & ~self.leaves).numpy(), cohort.layout.ahead(1)[self.rows], self.rows
        )

    def batch(self, picked: np.ndarray, turn: int) -> TransitionBatch:
        rows = self.rows[picked]
        steps = self.steps(picked, self.reach, self.method.named_share)
        allowed = self.counted(picked, steps)[:, 1:]
        later, counts = some_of(allowed, self.method.horizons)
        horizons = np.pad(later.numpy() + 2, ((0, 0), (1, 0)), constant_values=1)
        successors = None
        if self.reach > 1:
            next_rows = self.next_rows[picked]
            rest = self.chart.courses(next_rows, steps[:, 1:], later.numpy() + 1)
            successors = self.histories.batch(next_rows, rest)
        # The later horizons together weigh the root of their number, since their labels are smoother.
        share = allowed.sum(1, keepdim=True) ** 0.5 / counts.sum(1, keepdim=True).clamp(min=1)
        return TransitionBatch(
            histories=self.histories.batch(rows, self.chart.courses(rows, steps, horizons)),
            labels=self.labels[picked],
            label_weight=self.observed[picked].float(),
            successors=successors,
            later_weight=counts * share * self.onward_weight[picked, None],
            leaves=self.leaves[picked],
            measured=is_measured_after(self.cohort, rows[:, None], horizons[:, 1:]),
        )

    def steps(self, picked: np.ndarray, length: int, named_share: float) -> np.ndarray:
        """The real treatment and then drawn steps, (R, length)."""
        steps = self.repertoire.drawn(len(picked), named_share, midway=True)[:, :length]
        steps[:, 0] = self.given[picked]
        return steps

    def counted(self, picked: np.ndarray, steps: np.ndarray) -> Tensor:
        """Whether each horizon of these steps has something to learn from, (R, length)."""
        length = steps.shape[1]
        decided = self.chart.now[self.next_rows[picked], steps[:, min(1, length - 1)]] != UNKNOWN
        goes_on = self.stays[picked] & (torch.from_numpy(decided) | self.leaves[picked])
        later = self.horizons[self.step[picked], 1:length] & goes_on[:, None]
        return torch.cat([self.observed[picked, None], later], 1)
