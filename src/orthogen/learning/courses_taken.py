"""What stops a shared continuation: real outcomes, after the treatments that patients really had.

Its own loss cannot serve. The successor's draws change as it learns, and a narrow law that agrees with
itself would score well on them.
"""

import numpy as np
import torch
from torch import Tensor

from orthogen.data.cohort import UNKNOWN, Cohort
from orthogen.learning.problem import Problem
from orthogen.learning.score import ScoreBatch
from orthogen.learning.transitions import some_of
from orthogen.plans.ratios import Chances
from orthogen.training.batches import Objective

HORIZONS_ASKED = 3
LARGEST_WEIGHT = 10.0


def usual_chance(cohort: Cohort) -> Tensor:
    """For each row, the share of those with its previous treatment who get its treatment."""
    kinds = cohort.levels + 1
    given = cohort.treatments - UNKNOWN
    previous = cohort.ahead(given, -1)
    pairs = torch.bincount((previous * kinds + given)[given > 0], minlength=kinds**2).view(kinds, kinds)
    return (pairs / pairs.sum(1, keepdim=True).clamp(min=1))[previous, given]


def stabilised_weights(cohort: Cohort, chances: Chances, horizon: int, floor: float) -> Tensor:
    """For each row and horizon, what undoes the confounding of later treatments and of dropout.

    It is 0 where the outcome is not reached, (rows, horizon).
    """
    level = cohort.treatments.clamp(min=0)[:, None]
    taken, stays, labelled = (table.gather(1, level)[:, 0].clamp(min=floor) for table in chances)
    treated = cohort.at_risk & (cohort.treatments != UNKNOWN)
    ends = cohort.ahead(cohort.observed, 1) / labelled
    goes_on = cohort.ahead(treated * usual_chance(cohort) / taken, 1) / stays
    reached = treated.float()
    weights = []
    for stage in range(horizon):
        weights.append(reached * cohort.ahead(ends, stage))
        reached = (reached * cohort.ahead(goes_on, stage)).clamp(max=LARGEST_WEIGHT)
    return torch.stack(weights, 1)


class CoursesTaken(Objective):
    """Each decision, asked about its real later treatments at a few horizons."""

    def __init__(self, problem: Problem, cohort: Cohort, chances: Chances) -> None:
        repertoire = problem.blueprint.repertoire
        floor = problem.settings.method.propensity_floor
        weights = stabilised_weights(cohort, chances, repertoire.horizon, floor)
        self.histories = cohort.histories
        self.rows = weights.any(1).numpy().nonzero()[0]
        self.size = len(self.rows)
        stages = some_of(weights[self.rows] > 0, HORIZONS_ASKED)[0]
        self.weight = weights[self.rows].gather(1, stages)
        self.total = float(self.weight.sum())
        ahead = np.stack(
            [cohort.layout.ahead(steps)[self.rows] for steps in range(repertoire.horizon + 1)], 1
        )
        steps = cohort.treatments.numpy()[ahead[:, :-1]].clip(min=0)
        self.courses = repertoire.chart(cohort).courses(self.rows, steps, stages.numpy() + 1)
        self.labels = (
            cohort.labels[torch.from_numpy(ahead).gather(1, stages + 1)] + problem.corruption.label_shift
        )

    def batch(self, picked: np.ndarray, turn: int) -> ScoreBatch:
        return ScoreBatch(
            histories=self.histories.batch(self.rows[picked], self.courses.select(picked)),
            history=None,
            outcomes=self.labels[picked].flatten(0, 1)[:, None],
            weight=self.weight[picked].flatten(),
            floor=None,
        )
