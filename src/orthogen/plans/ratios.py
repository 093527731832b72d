"""The chance of following a plan, and the ratios that undo it."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

import torch
from torch import Tensor

from orthogen.data.cohort import Cohort
from orthogen.plans.plan import Plan, Policy

CAP_PER_ROOT = 0.5
LEAST_CAP = 3.0
LEAST_FACTOR = 1e-6
Factors = Mapping[Policy, Tensor]
"""For some open steps, the ratio's factor for each row's treatment."""
NONE: Factors = MappingProxyType({})


class Chances(NamedTuple):
    """What the propensity model says of each row and treatment level, (rows, levels).

    Attributes:
        treatment: The chance of getting the level.
        next_row: Given the level, that of being at risk at the next step.
        label: Given the level, that of having the next outcome measured.
        known: Where courses can end, the chance that the next status is known, and otherwise 1. The two
            before it are then among those whose status is known, and who could have a row or a label.
    """

    treatment: Tensor
    next_row: Tensor
    label: Tensor
    known: Tensor

    @classmethod
    def certain(cls, cohort: Cohort) -> "Chances":
        return cls(*torch.ones(len(cls._fields), cohort.rows, cohort.levels))

    def of_levels(self, level: Tensor) -> "Chances":
        """Those of one level for each row, (rows,)."""
        index = level.clamp(min=0)[:, None]  # nobody follows an undecided rule
        return Chances(*(table.gather(1, index)[:, 0] for table in self))


def label_due(cohort: Cohort) -> Tensor:
    """Where courses can end, the rows after which a measured outcome is needed, and might be blank."""
    recorded = cohort.outcome_steps[cohort.step] | cohort.discharged
    return cohort.ahead(cohort.known & ~cohort.has_event & recorded, 1)


def onward_chance(cohort: Cohort, chances: Chances, last: bool) -> Tensor:
    """Given the next status, the chance of having all else that a window needs then, (rows,).

    Args:
        cohort: The patients.
        chances: Of one level for each row.
        last: Whether the window ends there.
    """
    if not cohort.shape.ends:
        return chances.label if last else chances.next_row
    label = torch.where(label_due(cohort), chances.label, 1.0)
    return label if last else torch.where(cohort.ahead(cohort.ended, 1), label, chances.next_row)


def taking(
    plan: Plan, stage: int, cohort: Cohort, chances: Chances, floor: float, exact: Factors = NONE
) -> Chances:
    """Those of each row, if the stage fell there. One over `treatment` is the ratio's factor for it.

    An open step has the factor q(A) / pi(A), where q sums pi over the natural levels that it sends to A.
    A dose's bands make that rough, so it may have an `exact` one.
    """
    step = plan.open_step(stage)
    if step is None:
        mine = chances.of_levels(plan.assigned(cohort, stage))
        return mine._replace(treatment=mine.treatment.clamp(min=floor))
    mine = chances.of_levels(cohort.treatments)
    factor = exact.get(step) if exact else None
    if factor is None:
        leads = step.reach(cohort).leads
        own = torch.arange(cohort.levels) == cohort.treatments[:, None]
        from_others = (leads * chances.treatment * ~own).sum(1)
        factor = (leads * own).sum(1) + from_others / mine.treatment.clamp(min=max(floor, LEAST_FACTOR))
    recorded = chances.treatment.sum(1).clamp(floor, 1)
    recorded = recorded.masked_fill(
        recorded > 1 - LEAST_FACTOR, 1.0
    )  # so that usual care has ratios of just 1
    return mine._replace(treatment=recorded / factor.clamp(min=LEAST_FACTOR))


def stage_chances(
    plan: Plan, cohort: Cohort, chances: Chances, floor: float, exact: Factors = NONE
) -> Tensor:
    """The chance of taking each stage of each row's window and staying observed, (rows, tau)."""
    columns = []
    for stage in range(plan.tau):
        mine = taking(plan, stage, cohort, chances, floor, exact)
        seen = mine.known * onward_chance(cohort, mine, last=stage == plan.tau - 1)
        chance = cohort.ahead(mine.treatment * seen.clamp(min=floor), stage)
        columns.append(chance.masked_fill(cohort.ended_within(stage), 1.0) if cohort.shape.ends else chance)
    return torch.stack(columns, -1)


def survival_shares(plan: Plan, cohort: Cohort, chances: Chances, floor: float) -> Tensor:
    """How far each stage's term of Eq. 71 moves toward its law among the step's survivors, (rows, tau).

    A patient can be lost after surviving a step. That is a second loss within it, with a ratio and a term
    of its own. With r the step's ratio before it and r' after it, the stage's law has the weight 1 - r and
    the survivors' law r - r'. They share their draws, so they make one term.
    """
    survives = cohort.ahead(cohort.known & ~cohort.has_event, 1)
    columns = []
    for stage in range(plan.tau):
        mine = taking(plan, stage, cohort, chances, floor)
        before = 1 / (mine.treatment * mine.known.clamp(min=floor))
        onward = onward_chance(cohort, mine, last=stage == plan.tau - 1).clamp(min=floor)
        after = before * plan.complies(cohort, stage) / onward
        share = torch.where((after == before) | (after == 1), 0.0, (before - after) / (1 - after))
        columns.append(cohort.ahead(share * (plan.takes(cohort, stage) & survives), stage))
    return torch.stack(columns, -1)


def cumulative_ratios(followed: Tensor, chance: Tensor, cap: float | None = None) -> Tensor:
    """R_d of Eq. 25, capped after each factor.

    Args:
        followed: Whether the plan was followed through each stage, (..., tau).
        chance: The probability of following each stage and staying observed, (..., tau).
        cap: The largest ratio, or None.

    Returns:
        One ratio per stage, (..., tau).
    """
    ratio = torch.ones_like(chance[..., 0])
    ratios = []
    for stage in range(chance.shape[-1]):
        ratio = torch.where(followed[..., stage], ratio / chance[..., stage], 0.0)
        ratio = ratio if cap is None else ratio.clamp(max=cap)
        ratios.append(ratio)
    return torch.stack(ratios, -1)


def ratio_caps(origins: Tensor, followers: Tensor) -> Tensor:
    """A multiple of the followers' mean ratio that grows as the root of their number, so its bias vanishes.

    Args:
        origins: How many there are at each step, (steps,).
        followers: How many of them follow each stage, (steps, tau).
    """
    followers = followers.clamp(min=1)
    multiple = (CAP_PER_ROOT * followers.sqrt()).clamp(min=LEAST_CAP)
    return (multiple * origins[:, None] / followers).cummax(1).values


def effective_size(weights: Tensor) -> Tensor:
    """Kish's effective sample size, along the first axis."""
    return (weights.sum(0).square() / weights.square().sum(0)).nan_to_num(0)
