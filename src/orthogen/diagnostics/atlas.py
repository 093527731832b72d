"""What a saved model keeps of its study, to judge support for a plan that was never named."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from orthogen.data.cohort import Cohort
from orthogen.data.limits import MIN_DISCLOSED
from orthogen.data.scaling import Array
from orthogen.diagnostics.barriers import MOST_UNSUPPORTED, Barrier, behind, find_barriers
from orthogen.diagnostics.following import (
    ENDS,
    STAYS,
    FollowNetwork,
    SharedChance,
    fit_following,
    step_events,
)
from orthogen.diagnostics.support import (
    LEAST_FOLLOWERS,
    Support,
    by_step_and_previous,
    least_chance,
    usual_least_chance,
)
from orthogen.learning.windows import Windows
from orthogen.plans.plan import Plan
from orthogen.plans.repertoire import Repertoire
from orthogen.tables.design import STOP, TRAIN, Design


@dataclass(frozen=True)
class Choice:
    """Who can take one level or rule, as a first step.

    Attributes:
        barriers: Kinds of patient who never do.
        least_chance: Of taking it, for a patient to be supported.
        bars_after: For each level, and then for any, whether it is barred to more than a few who had that.
    """

    barriers: list[Barrier]
    least_chance: float
    bars_after: list[bool]


@dataclass(frozen=True)
class Atlas:
    """Counts of patients, and none of their rows. A previous treatment has one more level, for none.

    Attributes:
        choices: In the repertoire's order.
        patients: By step and previous treatment, (steps, levels + 1).
        takers: Those of them who take each choice and have a next row, or a label, (..., choices, 2).
        followers: By `course_key`, the patients who follow a course to its outcome, and their windows.
            A course that too few follow for it to be supported is left out.
    """

    choices: list[Choice]
    patients: Array
    takers: Array
    followers: dict[str, list[int]]

    def support(self, network: FollowNetwork, plan: Plan, origins: list[int]) -> Support:
        """`origins` are the steps from which the plan would end at an outcome."""
        steps = network.repertoire.steps_of(plan)
        counts = np.zeros((2, *self.patients.shape))
        counts[0, origins] = self.patients[origins]
        counts[1, origins] = self._most_followers(steps, np.array(origins), network.repertoire.levels)
        followers, windows = self.followers.get(course_key(steps), (0, 0))
        chosen = [self.choices[step] for step in steps]
        previous = steps.clip(max=network.repertoire.levels)
        barred = tuple(stage for stage in range(1, plan.tau) if chosen[stage].bars_after[previous[stage - 1]])
        return Support(
            network=SharedChance(network, plan),
            counts=counts,
            followers=followers,
            least_chance=usual_least_chance(windows / max(counts[0].sum(), 1)),
            barriers=[replace(x, stage=stage) for stage in (0, *barred) for x in chosen[stage].barriers],
            barred_later=SharedChance(network, plan, "barrier", barred) if barred else None,
            first_step=(SharedChance(network, plan.first(1), "start"), chosen[0].least_chance),
        )

    def _most_followers(self, steps: np.ndarray, origins: np.ndarray, levels: int) -> Array:
        """No more follow from an origin than take any one step at its time, after the step before it."""
        events = [*[STAYS] * (len(steps) - 1), ENDS]
        most = self.takers[origins, :, steps[0], events[0]]
        for stage in range(1, len(steps)):
            takers = self.takers[origins + stage, :, steps[stage], events[stage]]
            after = takers[:, steps[stage - 1]] if steps[stage - 1] < levels else takers.sum(1)
            most = np.minimum(most, after[:, None])
        return most


def course_key(steps: np.ndarray | list[int]) -> str:
    return " ".join(map(str, steps))


def fit_atlas(design: Design, windows: Windows) -> tuple[Atlas, FollowNetwork]:
    """`windows` are of any plan, over the whole study."""
    cohort = design.cohort
    problem = windows.nuisances.problem
    repertoire = problem.blueprint.repertoire
    events = step_events(repertoire, cohort)
    takes = events.any(-1)
    deciding = cohort.at_risk & (cohort.by_step(takes.any(1)) > 0)[cohort.step]
    any_step = replace(
        cohort, label_steps=torch.arange(cohort.steps) > 0, observed=cohort.observed | cohort.at_risk
    )
    plans = [Plan("", (choice,)) for choice in repertoire.choices]
    barriers = [find_barriers(plan, any_step, design.encoding) for plan in plans]
    covered = torch.stack([behind(found, 0, cohort) for found in barriers], 1)

    def edge(chance: Array, choice: int) -> float:
        """As `least_chance`, among those who face the choice and are not known to be barred."""
        rows = deciding & ~covered[:, choice] & (cohort.by_step(takes[:, choice]) > 0)[cohort.step]
        return least_chance(chance[rows.numpy()], takes[rows, choice], cohort.patient[rows])

    level = torch.from_numpy(repertoire.chart(cohort).now).long().clamp(min=0)
    propensity = windows.chances.treatment.gather(1, level).double()
    edges = torch.tensor([edge(column.numpy(), choice) for choice, column in enumerate(propensity.T)])
    barred = (covered | (propensity < edges)) & deciding[:, None]
    network = fit_following(problem, barred[design.rows_of(TRAIN)], barred[design.rows_of(STOP)])
    choices = []
    for choice, plan in enumerate(plans):
        chance = np.zeros(cohort.rows)
        chance[deciding.numpy()] = SharedChance(network, plan, "start")(cohort, deciding)
        choices.append(
            Choice(barriers[choice], edge(chance, choice), bars_after(cohort, deciding, barred[:, choice]))
        )
    patients = by_step_and_previous(cohort, cohort.at_risk)
    takers = by_step_and_previous(cohort, events)
    followers = level_followers(cohort, repertoire.horizon) | named_followers(cohort, repertoire)
    return Atlas(choices, patients, takers, followers), network


def bars_after(cohort: Cohort, deciding: Tensor, barred: Tensor) -> list[bool]:
    """By a barrier or by their propensity. The thresholds are those that a named plan has."""
    facing, count = (by_step_and_previous(cohort, rows)[:, :-1] for rows in (deciding, barred))
    found = ((count >= MIN_DISCLOSED) & (count > MOST_UNSUPPORTED / 2 * facing)).any(0)
    return np.append(found, found.any()).tolist()


def level_followers(cohort: Cohort, horizon: int) -> dict[str, list[int]]:
    """`Atlas.followers` for lists of levels. They grow by a step while enough patients are left."""
    found = {}
    given = cohort.treatments.numpy()
    rows = np.flatnonzero(cohort.at_risk.numpy())
    course = np.zeros(len(rows), int)
    courses: list[list[int]] = [[]]
    has_label, has_row = (cohort.ahead(seen, 1).numpy() for seen in (cohort.observed, cohort.at_risk))

    def patients(chosen: np.ndarray) -> np.ndarray:
        pairs = np.unique(course[chosen] * len(cohort) + cohort.layout.patient[rows[chosen]])
        return np.bincount(pairs // len(cohort), minlength=len(courses))

    for _ in range(horizon):
        treated = given[rows] >= 0
        rows = rows[treated]
        codes, course = np.unique(course[treated] * cohort.levels + given[rows], return_inverse=True)
        courses = [[*courses[code // cohort.levels], code % cohort.levels] for code in codes.tolist()]
        followers = patients(has_label[rows])
        windows = np.bincount(course[has_label[rows]], minlength=len(courses))
        for k in np.flatnonzero(followers >= LEAST_FOLLOWERS):
            found[course_key(courses[k])] = [int(followers[k]), int(windows[k])]
        goes_on = has_row[rows] & (patients(has_row[rows]) >= LEAST_FOLLOWERS)[course]
        rows = cohort.layout.ahead(1)[rows[goes_on]]
        course = course[goes_on]
    return found


def named_followers(cohort: Cohort, repertoire: Repertoire) -> dict[str, list[int]]:
    """`Atlas.followers` for the first steps of the named plans that have rules."""
    found = {}
    for whole in repertoire.plans:
        for plan in (whole.first(stages) for stages in range(1, whole.tau + 1)):
            if len(plan.levels) == plan.tau:
                continue
            follows = plan.outlasted(cohort)
            followers = cohort.patients_in(follows)
            if followers >= LEAST_FOLLOWERS:
                found[course_key(repertoire.steps_of(plan))] = [followers, int(follows.sum())]
    return found
