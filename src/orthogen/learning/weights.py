"""A learner is a pure function from cumulative ratios to the weights of one score."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor
from torch.nn.functional import pad


def cumulative_ratios(followed: Tensor, chance: Tensor, cap: float | None = None) -> Tensor:
    """R_d of Eq. 25, capped after each factor.

    Args:
        followed: Whether the plan was followed through each step, (..., tau).
        chance: The probability of following each step and staying observed, (..., tau).
        cap: The largest ratio, or None.
    """
    ratio, ratios = torch.ones_like(chance[..., 0]), []
    for step in range(chance.shape[-1]):
        ratio = torch.where(followed[..., step], ratio / chance[..., step], 0.0)
        ratio = ratio if cap is None else ratio.clamp(max=cap)
        ratios.append(ratio)
    return torch.stack(ratios, -1)


class Learner(ABC):
    """Subclass this to add a learner.

    Attributes:
        name: Its key in results.
        uses_propensity: Otherwise its ratios are just 1 while the plan is followed, and then 0.
        uses_continuation: Whether it may weight continuation stages, and start from them.
        plug_in: Whether it returns stage 0 and fits no target.
    """

    name: str
    uses_propensity = True
    uses_continuation = True
    plug_in = False

    @abstractmethod
    def weights(self, ratios: Tensor) -> Tensor:
        """Maps (..., tau) to a weight per stage, then the observed outcome's, (..., tau + 1)."""


class RegressionAdjusted(Learner):
    """Eq. 9: stage 0 alone."""

    name, uses_propensity = "ra", False

    def weights(self, ratios: Tensor) -> Tensor:
        return pad(torch.zeros_like(ratios), (1, 0), value=1.0)


class PlugIn(RegressionAdjusted):
    """Eq. 7."""

    name, plug_in = "pi", True


class InverseWeighted(Learner):
    """Eq. 26: the observed outcome alone."""

    name, uses_continuation = "iptw", False

    def weights(self, ratios: Tensor) -> Tensor:
        return pad(ratios[..., -1:], (ratios.shape[-1], 0))


class Naive(InverseWeighted):
    """Eq. 2: the plan's followers, unweighted. It is biased under time-varying confounding."""

    name, uses_propensity = "naive", False


class Orthogonal(Learner):
    """Eq. 71, the doubly robust risk. Each row's weights sum to one."""

    name = "orthogen"

    def weights(self, ratios: Tensor) -> Tensor:
        return pad(ratios, (1, 0), value=1.0) - pad(ratios, (0, 1), value=0.0)


LEARNERS: dict[str, Learner] = {
    learner.name: learner
    for learner in (PlugIn(), RegressionAdjusted(), InverseWeighted(), Orthogonal(), Naive())
}
