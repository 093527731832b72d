"""Whether patients like this one, at this time, ever follow the whole plan."""

from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from orthogen.data.cohort import Cohort, sums
from orthogen.data.scaling import Array
from orthogen.diagnostics.barriers import MOST_UNSUPPORTED, Barrier, behind
from orthogen.diagnostics.edges import Takers, upper_edge
from orthogen.diagnostics.following import SharedChance
from orthogen.learning.drawing import views
from orthogen.learning.problem import Blueprint
from orthogen.nn.laws import BernoulliLaw
from orthogen.plans.plan import Plan
from orthogen.regression.crossfit import CrossFit, Regression, Regressor

LEAST_FOLLOWERS = 10
LEAST_CHANCE = 0.005
LEAST_SHARE_OF_USUAL = 0.05  # a long plan is rare for everyone, which is no fault of one patient's
EXPECTED_AT_EDGE = 20.0  # high, since the model has been fitted to put takers last
EXPECTED_IN_CELL = 7.0  # where so many are expected, chance leaves one cell in a thousand empty

SUPPORTED, FEW_FOLLOWERS, NOBODY_THEN, BARRED, UNLIKELY, BARRED_LATER = range(6)


Chance = Regression | SharedChance | BernoulliLaw
"""Of a named plan, of any other, and in a model of format 1."""


def blank_chance(blueprint: Blueprint) -> BernoulliLaw:
    return BernoulliLaw(replace(blueprint.shape, outcomes=1, binary=True), blueprint.settings.encoder)


def fit_chance(regressor: Regressor, weights: Tensor, events: Tensor) -> tuple[Regression, CrossFit]:
    """The chance of an event in a window, given the history at its origin. Both are for every row."""
    rows = np.flatnonzero(weights.numpy())
    whole = regressor.find(rows, events[rows], logistic=True, weight=weights[rows])
    regression = Regression(regressor.columns.choice, whole.found.basis, whole.found.posterior.mean)
    return regression, regressor.by_fold(whole)


def fit_follow_chance(plan: Plan, regressor: Regressor) -> tuple[Regression, Array]:
    """P(the whole plan is followed and its outcome seen | H_t); and the same out of fold, by row."""
    cohort = regressor.cohort
    regression, by_fold = fit_chance(regressor, plan.origins(cohort), plan.completed(cohort))
    out_of_fold = np.zeros(cohort.rows)
    origins = np.flatnonzero(plan.origins(cohort).numpy())
    out_of_fold[origins] = regressor.predict(by_fold, origins)
    return regression, out_of_fold


def chances(network: Chance, cohort: Cohort, rows: Tensor) -> Array:
    if isinstance(network, Regression):
        return network(cohort, np.flatnonzero(rows.numpy())).sigmoid().numpy()
    if isinstance(network, SharedChance):
        return network(cohort, rows)
    return views(network, cohort, rows).flatten().sigmoid().cpu().double().numpy()


def usual_least_chance(share_following: float) -> float:
    return min(LEAST_CHANCE, LEAST_SHARE_OF_USUAL * share_following)


def least_chance(chance: Array, takes: Tensor, patient: Tensor) -> float:
    """The modelled `chance` below which one lacks support. Each argument has an entry for the same rows.

    A model ranks patients better than it scales them. So where takers stop abruptly along its ranking, as
    at a barrier that several columns make together, that point counts.
    """
    takers = takes.numpy()
    if not takers.any():
        return 0.0
    edge = upper_edge(-chance, Takers(takers, patient.numpy()), EXPECTED_AT_EDGE)
    usual = usual_least_chance(float(takers.mean()))
    return usual if edge is None else max(usual, -edge)


def previous_level(cohort: Cohort) -> Tensor:
    """The previous treatment, with one more level for none or unknown."""
    return (cohort.ahead(cohort.treatments + 1, -1) - 1) % (cohort.levels + 1)


def by_step_and_previous(cohort: Cohort, marks: Tensor) -> Array:
    """Counts marks, (rows, ...), by step and previous treatment, (steps, levels + 1, ...)."""
    kinds = cohort.levels + 1
    counts = sums(marks, cohort.step * kinds + previous_level(cohort), cohort.steps * kinds)
    return counts.unflatten(0, (cohort.steps, kinds)).double().numpy()


def count_followers(plan: Plan, cohort: Cohort) -> Array:
    """Patients at each origin by previous treatment, and those who follow from it, (2, steps, levels + 1)."""
    groups = plan.origins(cohort), plan.outlasted(cohort)
    return np.stack([by_step_and_previous(cohort, rows) for rows in groups])


@dataclass(frozen=True)
class Support:
    """Judges patients for one plan.

    Attributes:
        network: The chance of following: from `fit_follow_chance`, or the shared network's.
        counts: From `count_followers`.
        followers: Patients who follow the plan from any origin.
        least_chance: Of following, for a patient to be supported.
        barriers: Kinds of patient who never take one of its steps.
        barred_later: The chance of coming, under the plan, to a later step that nobody so placed takes.
            None where hardly anyone does.
        first_step: For a plan that was not named, the chance of starting it and the least that will do.
        gate: A score of several columns, below 0 on which nobody follows the plan.
    """

    network: Chance
    counts: Array
    followers: int
    least_chance: float = LEAST_CHANCE
    barriers: list[Barrier] = field(default_factory=list)
    barred_later: Chance | None = None
    first_step: tuple[Chance, float] | None = None
    gate: Regression | None = None

    @property
    def has_edge(self) -> bool:
        """Whether followers stop abruptly along some ranking, and do not just thin out."""
        return self.gate is not None or self.least_chance > LEAST_CHANCE

    def judge(self, cohort: Cohort, rows: Tensor) -> tuple[np.ndarray, Array]:
        """A verdict, and the chance of following, for the rows in a mask."""
        chance = chances(self.network, cohort, rows)
        later = np.zeros_like(chance)
        if self.barred_later is not None:
            later = chances(self.barred_later, cohort, rows)
        unlikely = (chance < self.least_chance) | self.gated(cohort, rows)
        if self.first_step is not None:
            unlikely |= chances(self.first_step[0], cohort, rows) < self.first_step[1]
        reasons = {
            FEW_FOLLOWERS: np.full(len(chance), self.followers < LEAST_FOLLOWERS),
            NOBODY_THEN: self._nobody_then(cohort, rows),
            BARRED: behind(self.barriers, 0, cohort)[rows].numpy(),
            UNLIKELY: unlikely,
            BARRED_LATER: later > MOST_UNSUPPORTED,
        }
        return np.select(list(reasons.values()), list(reasons), SUPPORTED), chance

    def gated(self, cohort: Cohort, rows: Tensor) -> np.ndarray:
        """For the rows in a mask."""
        return (
            np.zeros(int(rows.sum()), bool) if self.gate is None else chances(self.gate, cohort, rows) < 0.5
        )

    def verdicts(self, cohort: Cohort, origins: Tensor) -> Tensor:
        """For every row, and SUPPORTED outside the `origins`."""
        verdicts = torch.full(origins.shape, SUPPORTED)
        verdicts[origins] = torch.as_tensor(self.judge(cohort, origins)[0])
        return verdicts

    def _nobody_then(self, cohort: Cohort, rows: Tensor) -> np.ndarray:
        """Whether nobody follows from this time after this previous treatment, and not just by chance."""
        last_origin = np.flatnonzero(self.counts[0].any(1))[-1]
        step = cohort.step[rows].numpy().clip(max=last_origin)
        previous = previous_level(cohort)[rows].numpy()
        alike, following = self.counts[:, step, previous]
        ever_alike, ever_following = self.counts.sum(1)[:, previous]
        too_few_to_tell = (ever_following >= LEAST_FOLLOWERS) & (
            alike * ever_following < EXPECTED_IN_CELL * ever_alike
        )
        # Where the like patients of that time cannot speak, all the patients of that time do.
        anyone = self.counts[1].sum(1)[step]
        return np.where((alike == 0) | too_few_to_tell, anyone, following) == 0
