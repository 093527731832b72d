"""What stops a shared continuation: real outcomes, after the treatments that patients really had.

Its own loss cannot serve. The successor's draws change as it learns, and a narrow law that agrees with
itself would score well on them.
"""

import numpy as np
import torch
from torch import Tensor

from orthogen.data.cohort import UNKNOWN, Cohort
from orthogen.data.marks import observed_outcomes
from orthogen.learning.problem import Problem
from orthogen.learning.score import ScoreBatch
from orthogen.learning.transitions import some_of
from orthogen.plans.ratios import Chances, onward_chance
from orthogen.training.batches import Objective

HORIZONS_ASKED = 3
LARGEST_WEIGHT = 10.0


def usual_chances(cohort: Cohort) -> Tensor:
    """By previous treatment, the share who get each. Both count from an unknown one, (levels + 1,) twice."""
    kinds = cohort.levels + 1
    given = cohort.treatments - UNKNOWN
    previous = cohort.ahead(given, -1)
    pairs = torch.bincount((previous * kinds + given)[given > 0], minlength=kinds**2).view(kinds, kinds)
    return pairs / pairs.sum(1, keepdim=True).clamp(min=1)


def usual_chance(cohort: Cohort) -> Tensor:
    """For each row, the share of those with its previous treatment who get its treatment."""
    given = cohort.treatments - UNKNOWN
    return usual_chances(cohort)[cohort.ahead(given, -1), given]


def stabilised_weights(cohort: Cohort, chances: Chances, horizon: int, floor: float) -> Tensor:
    """For each row and horizon, what undoes the confounding of later treatments and of dropout.

    It is 0 where the outcome is not reached, (rows, horizon).
    """
    mine = chances.of_levels(cohort.treatments)
    taken = mine.treatment.clamp(min=floor)
    stays, labelled = (
        (mine.known * onward_chance(cohort, mine, last)).clamp(min=floor) for last in (False, True)
    )
    treated = cohort.at_risk & (cohort.treatments != UNKNOWN)
    ends = cohort.ahead(cohort.observed, 1) / labelled
    ends_for_good = ends * cohort.ahead(cohort.ended, 1)
    goes_on = cohort.ahead(treated * usual_chance(cohort) / taken, 1) / stays
    reached = treated.float()
    ended = torch.zeros_like(reached)
    weights = []
    for stage in range(horizon):
        weights.append(reached * cohort.ahead(ends, stage) + ended * cohort.origins(stage + 1))
        ended = ended + reached * cohort.ahead(ends_for_good, stage)
        reached = (reached * cohort.ahead(goes_on, stage)).clamp(max=LARGEST_WEIGHT)
    return torch.stack(weights, 1)


def levels_taken(cohort: Cohort, rows: np.ndarray, horizon: int) -> np.ndarray:
    """(R, horizon). After an ending they go on as is usual, so that they do not give it away."""
    ahead = np.stack([cohort.layout.ahead(steps)[rows] for steps in range(horizon)], 1)
    levels = cohort.treatments[ahead].clamp(min=0)
    usual = usual_chances(cohort)[1:, 1:] + 1e-9
    for stage in range(1, horizon if cohort.shape.ends else 0):
        drawn = torch.multinomial(usual[levels[:, stage - 1]], 1)[:, 0]
        levels[:, stage] = torch.where(cohort.ended_within(stage)[rows], drawn, levels[:, stage])
    return levels.numpy()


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
        horizons = stages.numpy() + 1
        steps = levels_taken(cohort, self.rows, repertoire.horizon)
        self.courses = repertoire.chart(cohort).courses(self.rows, steps, horizons)
        self.labels = observed_outcomes(cohort, self.rows[:, None], horizons, problem.corruption.label_shift)

    def batch(self, picked: np.ndarray, turn: int) -> ScoreBatch:
        return ScoreBatch(
            histories=self.histories.batch(self.rows[picked], self.courses.select(picked)),
            history=None,
            outcomes=self.labels[picked].flatten(0, 1)[:, None],
            weight=self.weight[picked].flatten(),
            floor=None,
        )
