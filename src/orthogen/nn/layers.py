"""Small layers that several networks share, and that tell the optimiser how to treat them."""

import math

import torch
from torch import Tensor, nn

from orthogen.data.histories import Shape

WAVE_SPACING = 0.5  # radians per SD
COVARIATE_WAVES = 3


class ZeroLinear(nn.Linear):
    """A layer that starts at zero, so that its network starts as the simple model beneath it."""

    def reset_parameters(self) -> None:
        for weight in self.parameters():
            nn.init.zeros_(weight)


def sinusoid_waves(width: int) -> tuple[Tensor, Tensor]:
    """The rate and the phase of each column of the fixed sinusoidal embedding."""
    column = torch.arange(width)
    return 10000.0 ** (-(column - column % 2) / width), (column % 2) * (math.pi / 2)


def sinusoids(positions: Tensor, width: int) -> Tensor:
    """That embedding of each position, (..., width)."""
    rates, phases = sinusoid_waves(width)
    return torch.sin(positions[..., None] * rates + phases)


class SmallLinear(nn.Linear):
    """A linear layer too small to repay preconditioning, which SOAP leaves to Adam."""


class Gate(nn.Module):
    """Scales each input. Under weight decay, inputs that do not help fade out."""

    def __init__(self, start: Tensor) -> None:
        super().__init__()
        self.weight = nn.Parameter(start)

    def forward(self, x: Tensor) -> Tensor:
        return x * self.weight


class Waves(nn.Module):
    """Sines and cosines of the first columns of its input: a basis for smooth curves in each of them.

    Args:
        frequencies: How many pairs each of those columns gets.
    """

    rates: Tensor
    offsets: Tensor

    def __init__(self, frequencies: list[int]) -> None:
        super().__init__()
        columns = [WAVE_SPACING * torch.arange(1, count + 1)[None] for count in frequencies]
        spread = torch.block_diag(torch.empty(0, 0), *columns)
        offsets = torch.tensor([0, math.pi / 2]).repeat_interleave(spread.shape[1])
        self.width = len(offsets)
        self.register_buffer("rates", spread.repeat(1, 2), persistent=False)
        self.register_buffer("offsets", offsets, persistent=False)

    @classmethod
    def of_summary(cls, shape: Shape, frequencies: int) -> "Waves":
        """For the latest outcomes and covariates."""
        covariates = [min(frequencies, COVARIATE_WAVES)] * shape.covariates
        return cls([frequencies] * shape.past_outcomes + covariates)

    def forward(self, x: Tensor) -> Tensor:
        return torch.addmm(self.offsets, x[:, : len(self.rates)], self.rates).sin_()
