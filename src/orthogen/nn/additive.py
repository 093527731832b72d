"""A linear model for each horizon, in which each step of the plan adds its own effect."""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from orthogen.nn.linear import Examples, FixedLinear

STEP_DOUBT = 0.25  # a step's own effect is what is asked for, so it is hardly shrunk
INTERACTION_DOUBT = 4.0


class Additive(nn.Module):
    """Gradient descent leaves it alone. A step is given as a share for each level, its mix.

    A step's effect may depend on the latest values, and on whether it repeats the step before.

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

    def forward(self, x: Tensor, mix: Tensor) -> Tensor:
        """From features, (R, inputs), and steps, (R, k, levels), to the first k horizons, (R, k, outputs)."""
        length = mix.shape[1]
        features = self.features(x, mix)
        weight = self.weight[: features.shape[1], :length].flatten(1)
        return (features @ weight).view(len(x), length, self.bias.shape[1]) + self.bias[:length]

    def features(self, x: Tensor, mix: Tensor) -> Tensor:
        contrasts = mix[..., 1:, None] - 1 / self.levels
        repeats = pad(mix[:, 1:] * mix[:, :-1], (0, 0, 1, 0))
        interactions = (contrasts * x[:, None, None, : self.modifiers]).flatten(2)
        return torch.cat([x, torch.cat([mix, repeats, interactions], -1).flatten(1)], -1)

    def fit_ridge(self, horizon: int, train: Examples, validation: Examples) -> Tensor:
        """On the `features` of so many steps. Returns the residuals' covariance."""
        linear = FixedLinear(train.x.shape[1], self.bias.shape[1])
        covariance = linear.fit_ridge(train, validation, self._doubt(horizon))
        self._install(horizon, linear)
        return covariance

    def fit_logistic(self, horizon: int, train: Examples) -> None:
        linear = FixedLinear(train.x.shape[1], self.bias.shape[1])
        linear.fit_logistic(train, self._doubt(horizon))
        self._install(horizon, linear)

    def fit_hazards(self, horizon: int, x: Tensor, counts: Tensor, smooth: bool) -> None:
        linear = FixedLinear(x.shape[1], self.bias.shape[1])
        linear.fit_hazards(x, counts, self._doubt(horizon), smooth)
        self._install(horizon, linear)

    def _doubt(self, horizon: int) -> Tensor:
        step = torch.full((self.per_step,), INTERACTION_DOUBT)
        step[: self.levels] = STEP_DOUBT
        return torch.cat([torch.ones(self.inputs), step.repeat(horizon)])

    def _install(self, horizon: int, linear: FixedLinear) -> None:
        self.weight[: len(linear.weight), horizon - 1] = linear.weight
        self.bias[horizon - 1] = linear.bias
