"""The conditional spline flow, autoregressive over several outcomes (Appendix G.2.1)."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import elu

from orthogen.nn.backbone import Backbone
from orthogen.nn.layers import ZeroLinear
from orthogen.nn.spline import Spline
from orthogen.validation import require_at_least

LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


@dataclass
class FlowSettings:
    """The spline flow. Calling the settings builds one.

    Attributes:
        width: Hidden width of the conditioner.
        bins: Spline bins.
        bound: The spline acts on [-bound, bound].
        shift: Whether each outcome is first shifted by a function of those before it.
        outcome_noise: SD of noise added to the outcome in training.
    """

    width: int = 32
    bins: int = 6
    bound: float = 4.0
    shift: bool = True
    outcome_noise: float = 0.0

    def __post_init__(self) -> None:
        require_at_least(1, self, "width", "bound")
        require_at_least(2, self, "bins")
        require_at_least(0, self, "outcome_noise")

    def __call__(self, context: int, outcomes: int) -> Backbone:
        return SplineFlow(context, outcomes, self)


class SplineFlow(Backbone):
    """A Gaussian base, a coordinate-wise affine map, and one conditional spline."""

    likelihood = True
    input_mask: Tensor
    output_mask: Tensor

    def __init__(self, context: int, outcomes: int, settings: FlowSettings) -> None:
        super().__init__()
        self.settings = settings
        self.outcomes = outcomes
        self.shifts = settings.shift and outcomes > 1
        count = 3 * settings.bins - 1 + self.shifts
        width = max(settings.width, outcomes)
        self.from_context = nn.Linear(context, width)
        self.to_spline = ZeroLinear(width, outcomes * count)
        self.base_location = nn.Parameter(torch.zeros(outcomes, 1, 1))
        self.base_log_scale = nn.Parameter(torch.zeros(outcomes, 1, 1))
        if outcomes > 1:
            # A hidden unit of degree k sees the first k outcomes and serves outcome k onward.
            degree = torch.arange(width) % outcomes
            order = torch.arange(outcomes)
            serves = order.repeat_interleave(count)[:, None] >= degree
            self.register_buffer("input_mask", (order < degree[:, None]).float(), persistent=False)
            self.register_buffer("output_mask", serves.float(), persistent=False)
            self.from_outcomes = nn.Parameter(0.5 * torch.randn(width, outcomes))

    def score(self, context: Tensor, y: Tensor) -> Tensor:
        if self.training and self.settings.outcome_noise:
            y = y + self.settings.outcome_noise * torch.randn_like(y)
        base, log_derivative = self._to_base(context, y)
        density = log_derivative - 0.5 * base.square() - (self.base_log_scale + LOG_ROOT_TWO_PI)
        return density.sum(0).view(y.shape[1], y.shape[0]).T

    def cdf(self, context: Tensor, y: Tensor) -> Tensor | None:
        return torch.special.ndtr(self._to_base(context, y)[0][0].T) if self.outcomes == 1 else None

    def sample(self, context: Tensor, noise: Tensor, generator: torch.Generator) -> Tensor:
        rows, draws, _ = noise.shape
        x = noise.permute(2, 1, 0).contiguous() * self.base_log_scale.exp() + self.base_location
        hidden = self._hidden(context)
        y = torch.zeros_like(x)
        spline, shift = self._spline(elu(hidden), only=0)
        y[0] = (spline.inverse(x[:1]) + shift)[0]
        for j in range(1, self.outcomes):
            spline, shift = self._spline(self._joint_hidden(hidden, y), only=j)
            y[j] = (spline.inverse(x[j].view(1, 1, -1)) + shift).view(draws, rows)
        return y.permute(2, 1, 0)

    def _to_base(self, context: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        y = y.permute(2, 1, 0).contiguous()
        hidden = self._hidden(context)
        if self.outcomes == 1:  # one spline serves all of a row's draws
            x, log_derivative = self._spline(elu(hidden))[0].forward(y)
        else:
            spline, shift = self._spline(self._joint_hidden(hidden, y))
            x, log_derivative = spline.forward(y.flatten(1)[:, None] - shift)
        return (x - self.base_location) * (-self.base_log_scale).exp(), log_derivative

    def _hidden(self, context: Tensor) -> Tensor:
        return torch.addmm(self.from_context.bias[:, None], self.from_context.weight, context.T)

    def _joint_hidden(self, hidden: Tensor, y: Tensor) -> Tensor:
        earlier = (self.from_outcomes * self.input_mask) @ y.flatten(1)
        return elu(earlier.view(-1, *y.shape[1:]) + hidden[:, None]).flatten(1)

    def _spline(self, hidden: Tensor, only: int | None = None) -> tuple[Spline, Tensor | float]:
        weight = self.to_spline.weight
        bias = self.to_spline.bias[:, None]
        if self.outcomes > 1:
            weight = weight * self.output_mask
        if only is not None:
            weight = weight.chunk(self.outcomes)[only]
            bias = bias.chunk(self.outcomes)[only]
        count = 3 * self.settings.bins - 1
        parameters = torch.addmm(bias, weight, hidden).view(-1, count + self.shifts, hidden.shape[1])
        if not self.shifts:
            return Spline(parameters, self.settings.bound), 0.0
        knots, shift = parameters.split([count, 1], 1)
        return Spline(knots, self.settings.bound), shift
