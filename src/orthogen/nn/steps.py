"""Describes a plan's steps to a network. A rule is a mix of the levels that it is likely to assign."""

import torch
from torch import Tensor, nn

from orthogen.data.histories import Courses, Shape
from orthogen.nn.additive import Additive
from orthogen.nn.grown import UNSEARCHED, summary_tiers
from orthogen.nn.laws import WAVE_PRIOR
from orthogen.nn.layers import Waves
from orthogen.plans.repertoire import Repertoire
from orthogen.regression.candidates import Tier

LEAST_SHARE = 1e-3


def one_hot(codes: Tensor, classes: int, like: Tensor) -> Tensor:
    """Torch's own reads its input on the host to check it, and has no zeros for -1."""
    return (codes[..., None] == torch.arange(classes, device=codes.device)).to(like.dtype)


class StepReader(nn.Module):
    """Gives the linear features of a history, and each step's mix of levels. Nothing in it is trained.

    Attributes:
        width: Of the features, which end with the earlier treatments.
        tiers: What each of them is to a regression.
        forecast: At horizon k, each rule's mix at the step after the first k.
    """

    def __init__(self, shape: Shape, repertoire: Repertoire, frequencies: int) -> None:
        super().__init__()
        self.levels = shape.levels
        self.rules = len(repertoire.rules)
        self.waves = Waves.of_summary(shape, frequencies)
        self.remembered = repertoire.lags * shape.levels
        self.width = shape.summary + self.waves.width + self.remembered
        unsearched = torch.full((self.waves.width,), UNSEARCHED)
        self.tiers = torch.cat(
            [summary_tiers(shape), unsearched, torch.full((self.remembered,), Tier.REMOTE)]
        )
        self.forecast = Additive(
            self.width, 0, shape.levels, repertoire.horizon - 1, self.rules * shape.levels
        )

    def features(self, summary: Tensor, courses: Courses) -> Tensor:
        earlier = one_hot(courses.earlier, self.levels, summary).flatten(1)
        return torch.cat([summary, WAVE_PRIOR * self.waves(summary), earlier], -1)

    def forward(self, features: Tensor, steps: Tensor) -> Tensor:
        """Each step's mix, and then for each rule how unsure that mix is, (R, k, levels + rules)."""
        chosen = one_hot(steps, self.levels + self.rules, features)
        if not self.rules:
            return chosen
        mix, rule = chosen.split([self.levels, self.rules], -1)
        mix[:, 0] += rule[:, 0].sum(-1, keepdim=True) / self.levels  # it reads a blank
        for ahead in range(1, steps.shape[1]):
            shares = self.forecast(features, mix[:, :ahead])[:, -1].view(-1, self.rules, self.levels)
            shares = shares.clamp(LEAST_SHARE, 1)
            mix[:, ahead] += (rule[:, ahead, :, None] * shares / shares.sum(-1, keepdim=True)).sum(1)
        rule *= 2 * (1 - mix.square().sum(-1, keepdim=True))
        return chosen
