"""The further terms of Eq. 71 under a step that is random or reads `natural`.

With a fixed level, a follower's own treatment is the plan's, so a stage has one term. Under an open step they
differ. The stage's law then counts at the plan's level with the ratio before it, and at the patient's own
with minus the ratio after it.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from orthogen.data.cohort import UNKNOWN, Cohort
from orthogen.plans.plan import Plan


class Weighted(NamedTuple):
    """A risk's terms for every row, each (rows, columns).

    Attributes:
        stage: Whose law each column is of, or tau for the observed outcome, (columns,).
        level: That it is asked about in place of the stage's own, or UNKNOWN.
    """

    weight: Tensor
    survival_share: Tensor
    stage: Tensor
    level: Tensor

    @classmethod
    def of(cls, weights: Tensor, shares: Tensor | None) -> "Weighted":
        """From a weight for each stage and one for the observed outcome, (rows, tau + 1)."""
        shares = torch.zeros_like(weights) if shares is None else shares
        return cls(
            weights, shares, torch.arange(weights.shape[1]), torch.tensor(UNKNOWN).expand(weights.shape)
        )

    def with_detours(self, plan: Plan, cohort: Cohort, ratios: Tensor) -> "Weighted":
        """For the doubly robust risk with these `ratios`.

        A stage's term moves to the patient's own level, and a pair of terms makes up the difference.
        """
        stages = [stage for stage in range(plan.tau) if plan.open_step(stage) is not None]
        if not stages:
            return self
        level = self.level.clone()
        before = pad(ratios, (1, 0), value=1.0)
        weights = []
        levels = []
        for stage in stages:
            strays = plan.takes(cohort, stage) & (cohort.treatments != plan.assigned(cohort, stage))
            level[:, stage] = own = cohort.ahead((cohort.treatments - UNKNOWN) * strays, stage) + UNKNOWN
            weight = before[:, stage] * (own != UNKNOWN)
            weights += [weight, -weight]
            levels += [torch.full_like(own, UNKNOWN), own]
        return Weighted(
            weight=torch.cat([self.weight, torch.stack(weights, 1).to(self.weight)], 1),
            survival_share=pad(self.survival_share, (0, len(weights))),
            stage=torch.cat([self.stage, torch.tensor(stages).repeat_interleave(2)]),
            level=torch.cat([level, torch.stack(levels, 1)], 1),
        )
