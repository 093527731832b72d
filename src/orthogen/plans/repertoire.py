"""The plans that one network answers for, as numbers: drawing them, and settling their rules."""

from dataclasses import dataclass, field
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np
import torch

from orthogen.data.cohort import UNKNOWN, Cohort
from orthogen.data.histories import Courses
from orthogen.errors import InputError
from orthogen.plans.plan import Plan, Policy
from orthogen.plans.rules import Rule

LEAST_LAGS = 3
MOST_LAGS = 12
NO_STEP = -1


@dataclass(frozen=True, eq=False)
class Repertoire:
    """Every list of levels up to a horizon, and the named plans. A step is a level, or a rule after them.

    Attributes:
        levels: How many the treatment has.
        horizon: The most steps.
        plans: Those that were named. They get more of the training, and only they may have rules.
        memory: A horizon whose lags to keep, if it is longer.
    """

    levels: int
    horizon: int
    plans: tuple[Plan, ...] = ()
    memory: int = 0
    _charts: WeakKeyDictionary[Cohort, "Chart"] = field(default_factory=WeakKeyDictionary, repr=False)

    @classmethod
    def of(cls, levels: int, plans: tuple[Plan, ...], horizon: int, memory: int = 0) -> "Repertoire":
        """As far as the `horizon`, or the longest of the plans if that is further."""
        return cls(levels, max([horizon, *(plan.tau for plan in plans)]), plans, memory)

    def __deepcopy__(self, memo: dict[int, object]) -> "Repertoire":
        """It never changes, so copies of a network share it and its charts."""
        return self

    @cached_property
    def rules(self) -> list[Policy]:
        stages = (stage for plan in self.plans for stage in plan.stages)
        return list(dict.fromkeys(stage for stage in stages if not isinstance(stage, int)))

    @property
    def choices(self) -> list[int | Policy]:
        """All that a step can be, by number."""
        return [*range(self.levels), *self.rules]

    @cached_property
    def open_steps(self) -> dict[int, Rule]:
        """By number, those that are random or read `natural`."""
        return {k: x for k, x in enumerate(self.choices) if isinstance(x, Rule) and x.is_open}

    @property
    def lags(self) -> int:
        """How many earlier treatments a network is told, so that an effect may take a whole plan to show."""
        return min(max(self.horizon - 1, self.memory - 1, LEAST_LAGS), MOST_LAGS)

    def steps_of(self, plan: Plan) -> np.ndarray:
        choices = self.choices
        if plan.tau > self.horizon or not all(stage in choices for stage in plan.stages):
            raise InputError(
                f"Plan '{plan.name}' is not one that the networks were fitted for. They take up to "
                f"{self.horizon} steps, each a level or a rule of a named plan."
            )
        return np.array([choices.index(stage) for stage in plan.stages])

    @cached_property
    def named_steps(self) -> np.ndarray:
        """(plans, 2 * horizon), padded with NO_STEP."""
        table = np.full((len(self.plans), 2 * self.horizon), NO_STEP)
        for row, plan in zip(table, self.plans, strict=True):
            row[: plan.tau] = self.steps_of(plan)
        return table

    def random_levels(self, rows: int) -> np.ndarray:
        """(rows, horizon). Some rows tend to repeat a level, as the long plans that users ask about do."""
        levels = torch.randint(self.levels, (rows, self.horizon)).numpy()
        persistence = (2 * torch.rand(rows, 1) - 1).clamp(min=0)
        repeats = (torch.rand(rows, self.horizon) < persistence).numpy()
        source = np.maximum.accumulate(np.where(repeats, 0, np.arange(self.horizon)), axis=1)
        return np.take_along_axis(levels, source, 1)

    def drawn(self, rows: int, named_share: float, midway: bool = False) -> np.ndarray:
        """Steps of named plans, and random levels for the other rows and past a plan's end, (rows, horizon).

        With `midway`, a named plan is taken up at any of its steps.
        """
        steps = self.random_levels(rows)
        if not self.plans:
            return steps
        plan = torch.randint(len(self.plans), (rows, 1)).numpy()
        lengths = np.array([named.tau for named in self.plans])[plan]
        first = (torch.rand(rows, 1).numpy() * (lengths - 1) * midway).astype(int)
        named = self.named_steps[plan, first + np.arange(self.horizon)]
        is_named = torch.rand(rows, 1).numpy() < named_share
        return np.where(is_named & (named != NO_STEP), named, steps)

    def chart(self, cohort: Cohort) -> "Chart":
        if cohort not in self._charts:
            self._charts[cohort] = Chart(self, cohort)
        return self._charts[cohort]

    def courses(self, cohort: Cohort, rows: np.ndarray, plan: Plan) -> Courses:
        """One plan's outcome, from each of these rows."""
        return self.own_courses(cohort, rows, np.tile(self.steps_of(plan), (len(rows), 1)))

    def own_courses(self, cohort: Cohort, rows: np.ndarray, steps: np.ndarray) -> Courses:
        """The outcome after each row's own steps, (R, tau)."""
        return self.chart(cohort).courses(rows, steps, np.full((len(rows), 1), steps.shape[1]))


class Chart:
    """What a repertoire's steps mean for the rows of one cohort.

    Attributes:
        now: The level that each kind of step assigns at each row, or UNKNOWN, (rows, choices).
        foreseen: For each rule, the level that it is bound to assign, or UNKNOWN, by steps ahead less one
            and by the level before it, of which the last is an unknown one, (rows, ahead, levels + 1).
        earlier: As in `Courses`, (rows, lags).
    """

    def __init__(self, repertoire: Repertoire, cohort: Cohort) -> None:
        self.levels = repertoire.levels
        any_step = Plan("", tuple(repertoire.choices))
        now = [any_step.assigned(cohort, choice).to(torch.int8) for choice in range(any_step.tau)]
        self.now = torch.stack(now, 1).numpy()
        self.foreseen = [foresight(rule, cohort, repertoire.horizon) for rule in repertoire.rules]
        given = (cohort.treatments - UNKNOWN).to(torch.int8)
        earlier = [cohort.ahead(given, -lag) for lag in range(2, 2 + repertoire.lags)]
        self.earlier = torch.stack(earlier, 1) + UNKNOWN

    def courses(self, rows: np.ndarray, steps: np.ndarray, horizons: np.ndarray) -> Courses:
        """Each rule whose choice is already certain becomes that level.

        So plans that are the same for a patient are the same input, and get the same answer.
        """
        steps = steps.copy()
        level = self.now[rows, steps[:, 0]]
        steps[:, 0] = np.where(level == UNKNOWN, steps[:, 0], level)
        for ahead in range(1, steps.shape[1] if self.foreseen else 0):
            previous = steps[:, ahead - 1].clip(max=self.levels)
            for rule, foreseen in enumerate(self.foreseen, self.levels):
                mine = np.flatnonzero(steps[:, ahead] == rule)
                level = foreseen[rows[mine], min(ahead, foreseen.shape[1]) - 1, previous[mine]]
                steps[mine, ahead] = np.where(level == UNKNOWN, rule, level)
        earlier = self.earlier.index_select(0, torch.from_numpy(rows)).long()
        return Courses(torch.from_numpy(steps), torch.from_numpy(horizons), earlier)


def foresight(rule: Policy, cohort: Cohort, horizon: int) -> np.ndarray:
    """One entry of `Chart.foreseen`. Unless the rule reads the time, one step ahead stands for all."""
    reach = max(horizon - 1, 1) if isinstance(rule, Rule) and rule.reads_clock else 1
    table = np.full((cohort.rows, reach, cohort.levels + 1), UNKNOWN, np.int8)
    if isinstance(rule, Rule):
        for ahead, level in np.ndindex(table.shape[1:]):
            table[:, ahead, level] = rule.foreseen(
                cohort, ahead + 1, level if level < cohort.levels else None
            )
    return table
