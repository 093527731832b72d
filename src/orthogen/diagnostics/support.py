"""Whether patients like this one, at this time, ever follow the whole plan."""

from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from orthogen.data.cohort import Cohort, sums
from orthogen.data.scaling import Array
from orthogen.diagnostics.barriers import Barrier, behind
from orthogen.diagnostics.edges import Takers, upper_edge
from orthogen.diagnostics.following import SharedChance
from orthogen.learning.drawing import views
from orthogen.learning.problem import Blueprint, Problem, require_rows
from orthogen.learning.score import ScoreModule, Terms, WeightedScore
from orthogen.nn.laws import BernoulliLaw
from orthogen.plans.plan import Plan
from orthogen.training.loop import train
from orthogen.training.runtime import Task

LEAST_FOLLOWERS = 10
LEAST_CHANCE = 0.005
LEAST_SHARE_OF_USUAL = 0.05  # a long plan is rare for everyone, which is no fault of one patient's
EXPECTED_AT_EDGE = 20.0  # high, since the model has been fitted to put takers last
MOST_UNSUPPORTED = 0.02
EXPECTED_IN_CELL = 7.0  # where so many are expected, chance leaves one cell in a thousand empty

SUPPORTED, FEW_FOLLOWERS, NOBODY_THEN, BARRED, UNLIKELY, BARRED_LATER = range(6)


Chance = BernoulliLaw | SharedChance
Events = tuple[Tensor, Tensor]
"""For each row of a cohort, its weight and whether an event happened in its window."""


def blank_chance(blueprint: Blueprint) -> BernoulliLaw:
    return BernoulliLaw(replace(blueprint.shape, outcomes=1, binary=True), blueprint.settings.encoder)


def fit_chance(problem: Problem, plan: Plan, name: str, training: Events, stopping: Events) -> BernoulliLaw:
    """The chance of an event in the plan's window, given the history at its origin."""
    task = Task(name, "support", plan=plan.name)
    settings = problem.settings

    def objective(cohort: Cohort, weights: Tensor, events: Tensor, validating: bool) -> WeightedScore:
        rows = weights != 0
        labels = events[rows].float()[:, None, None]
        terms = Terms.of(weights[:, None])
        return WeightedScore(cohort, rows, terms, lambda draws: labels, settings.method, validating)

    def fit() -> BernoulliLaw:
        fitting = objective(problem.train, *training, validating=False)
        validation = objective(problem.validation, *stopping, validating=True)
        require_rows(task, fitting, validation)
        law = blank_chance(problem.blueprint)
        trainer = settings.trainer.scaled(2 * settings.trainer.propensity_effort)
        module = ScoreModule(law, fitting, validation, trainer)
        module.start_linear()
        train(module, task, problem.runtime)
        return law

    return problem.fitted(task, (name,), fit, lambda: blank_chance(problem.blueprint))


def fit_follow_chance(problem: Problem, plan: Plan) -> BernoulliLaw:
    """P(the whole plan is followed and its outcome seen | H_t). It looks ahead, as no propensity does."""
    training = plan.origins(problem.train), plan.completed(problem.train)
    stopping = plan.origins(problem.validation), plan.completed(problem.validation)
    return fit_chance(problem, plan, "support", training, stopping)


def chances(network: Chance, cohort: Cohort, rows: Tensor) -> Array:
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
    """

    network: Chance
    counts: Array
    followers: int
    least_chance: float = LEAST_CHANCE
    barriers: list[Barrier] = field(default_factory=list)
    barred_later: Chance | None = None
    first_step: tuple[Chance, float] | None = None

    def judge(self, cohort: Cohort, rows: Tensor) -> tuple[np.ndarray, Array]:
        """A verdict, and the chance of following, for the rows in a mask."""
        chance = chances(self.network, cohort, rows)
        later = np.zeros_like(chance)
        if self.barred_later is not None:
            later = chances(self.barred_later, cohort, rows)
        unlikely = chance < self.least_chance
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
