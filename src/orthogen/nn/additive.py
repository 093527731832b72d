"""A linear model for each horizon, in which each step of the plan adds its own effect."""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from orthogen.nn.grown import UNSEARCHED, Grown
from orthogen.nn.linear import Examples, FixedLinear
from orthogen.regression.candidates import Tier

STEP_DOUBT = 0.25  # a step's own effect is what is asked for, so it is hardly shrunk
INTERACTION_DOUBT = 4.0


class Additive(nn.Module):
    """Gradient descent leaves it alone. A step is given as a share for each level, its mix.

    A step's effect may depend on the latest values, and on whether it repeats the step before.
    A fit that is told the `tiers` of a history's features first grows curves and interactions in them.

    Args:
        inputs: The width of a history's features.
        modifiers: How many of the first of them may change a step's effect.
        levels: Of the treatment.
        horizon: The most steps.
        outputs: At each horizon.
    """

    weight: Tensor
    bias: Tensor

    def __init__(self, inputs: int, modifiers: int, levels: int, horizon: int, outputs: int) -> None:
        super().__init__()
        self.inputs = inputs
        self.modifiers = modifiers
        self.levels = levels
        self.per_step = 2 * levels + (levels - 1) * modifiers
        self.register_buffer("weight", torch.zeros(inputs + horizon * self.per_step, horizon, outputs))
        self.register_buffer("bias", torch.zeros(horizon, outputs))
        self.grown = Grown(horizon * outputs)

    def forward(self, x: Tensor, mix: Tensor) -> Tensor:
        """From features, (R, inputs), and steps, (R, k, levels), to the first k horizons, (R, k, outputs)."""
        length = mix.shape[1]
        features = self.features(x, mix)
        weight = self.weight[: features.shape[1], :length].flatten(1)
        linear = (features @ weight).view(len(x), length, self.bias.shape[1]) + self.bias[:length]
        return linear + self._grown(features)[:, :length] if len(self.grown) else linear

    def features(self, x: Tensor, mix: Tensor) -> Tensor:
        contrasts = mix[..., 1:, None] - 1 / self.levels
        repeats = pad(mix[:, 1:] * mix[:, :-1], (0, 0, 1, 0))
        interactions = (contrasts * x[:, None, None, : self.modifiers]).flatten(2)
        return torch.cat([x, torch.cat([mix, repeats, interactions], -1).flatten(1)], -1)

    def fit_ridge(
        self, horizon: int, train: Examples, validation: Examples, tiers: Tensor | None = None
    ) -> Tensor:
        """On the `features` of so many steps. Returns the residuals' covariance."""
        if tiers is not None:
            self._grow(horizon, train.x, tiers, train.y.mean(1), train.weight[:, None], logistic=False)
            train, validation = (
                x._replace(y=x.y - self._grown(x.x)[:, horizon - 1, None]) for x in (train, validation)
            )
        linear = FixedLinear(train.x.shape[1], self.bias.shape[1])
        covariance = linear.fit_ridge(train, validation, self._doubt(horizon))
        self._install(horizon, linear)
        return covariance

    def fit_logistic(self, horizon: int, train: Examples, tiers: Tensor | None = None) -> None:
        if tiers is not None:
            self._grow(horizon, train.x, tiers, train.y.mean(1), train.weight[:, None], logistic=True)
        linear = FixedLinear(train.x.shape[1], self.bias.shape[1])
        linear.fit_logistic(train, self._doubt(horizon), self._grown(train.x)[:, horizon - 1])
        self._install(horizon, linear)

    def fit_hazards(
        self, horizon: int, x: Tensor, counts: Tensor, smooth: bool, tiers: Tensor | None
    ) -> None:
        if tiers is not None:
            either = counts[:, :1] + counts[:, 1:]
            self._grow(horizon, x, tiers, counts[:, 1:] / either, either, logistic=True)
        linear = FixedLinear(x.shape[1], self.bias.shape[1])
        linear.fit_hazards(x, counts, self._doubt(horizon), smooth, self._grown(x)[:, horizon - 1])
        self._install(horizon, linear)

    def _grow(
        self, horizon: int, x: Tensor, tiers: Tensor, y: Tensor, weight: Tensor, logistic: bool
    ) -> None:
        step = torch.full((self.per_step,), UNSEARCHED)
        step[1 : self.levels] = Tier.TREATMENT
        tiers = torch.cat([tiers, step.repeat(horizon)])
        for output, (target, own) in enumerate(zip(y.T, weight.expand_as(y).T, strict=True)):
            self.grown.grow((horizon - 1) * y.shape[1] + output, x, tiers, target, own, logistic)

    def _grown(self, features: Tensor) -> Tensor:
        """(R, horizon, outputs), of which those past the features' steps mean nothing."""
        whole = pad(features, (0, len(self.weight) - features.shape[1])) if len(self.grown) else features
        return self.grown(whole).view(len(features), *self.bias.shape)

    def _doubt(self, horizon: int) -> Tensor:
        step = torch.full((self.per_step,), INTERACTION_DOUBT)
        step[: self.levels] = STEP_DOUBT
        return torch.cat([torch.ones(self.inputs), step.repeat(horizon)])

    def _install(self, horizon: int, linear: FixedLinear) -> None:
        self.weight[: len(linear.weight), horizon - 1] = linear.weight
        self.bias[horizon - 1] = linear.bias
