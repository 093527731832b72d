"""The chance of following a plan, and the ratios that undo it."""

from typing import NamedTuple

import torch
from torch import Tensor

from orthogen.data.cohort import Cohort
from orthogen.plans.plan import Plan


class Chances(NamedTuple):
    """What the propensity model says of each row and treatment level, (rows, levels).

    Attributes:
        treatment: The chance of getting the level.
        next_row: Given the level, that of being at risk at the next step.
        label: Given the level, that of having the next outcome measured.
    """

    treatment: Tensor
    next_row: Tensor
    label: Tensor


def stage_chances(plan: Plan, cohort: Cohort, chances: Chances, floor: float) -> Tensor:
    """The chance of taking each stage of each row's window and staying observed, (rows, tau)."""
    columns = []
    for stage in range(plan.tau):
        level = plan.assigned(cohort, stage).clamp(min=0)[:, None]  # nobody follows an undecided rule
        staying = chances.label if stage == plan.tau - 1 else chances.next_row
        taken = chances.treatment.gather(1, level)[:, 0].clamp(min=floor)
        seen = staying.gather(1, level)[:, 0].clamp(min=floor)
        columns.append(cohort.ahead(taken * seen, stage))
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


def effective_size(weights: Tensor) -> Tensor:
    """Kish's effective sample size, along the first axis."""
    return (weights.sum(0).square() / weights.square().sum(0)).nan_to_num(0)
