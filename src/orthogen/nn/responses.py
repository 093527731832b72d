"""How each patient has responded so far: their outcomes' changes, beyond what anyone's would have been."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from orthogen.data.histories import Histories, Sequences, Shape
from orthogen.data.layout import sample_of

LEVEL_LAGS = (2, 3)
START_ROWS = 30_000
ROUNDS = 3
BORROWED_ROWS = 10  # a rare level's noise leans on that of all levels
LEAST_NOISE = 1e-4
GAIN = 2.0


def lagged(values: Tensor, lag: int) -> Tensor:
    """From (B, T, width), with zeros before the first token."""
    return pad(values, (0, 0, lag, 0))[:, : values.shape[1]]


class Responses(nn.Module):
    """A surprise is a step's change less a regression's forecast of it. Gradient descent leaves that alone.

    A history gets, for each level, whether it has been tried and the mean surprise after it; and the mean
    over all levels. Surprises are in units of their level's noise, since a slow outcome's changes are far too
    small for a network to see. They are centred, so that 0 can stand for a level that was never tried.
    """

    weight: Tensor
    noise: Tensor

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.outcomes = shape.past_outcomes
        self.levels = shape.levels
        self.width = shape.levels + (shape.levels + 1) * shape.past_outcomes
        inputs = shape.token + (1 + len(LEVEL_LAGS)) * shape.levels
        self.register_buffer("weight", torch.zeros(inputs, self.outcomes))
        self.register_buffer("noise", torch.ones(self.levels, self.outcomes))

    @torch.no_grad()
    def forward(self, sequences: Sequences) -> Tensor:
        x, change, given = self._steps(sequences)
        surprise = change - x @ self.weight
        counts = sequences.pick(given.cumsum(1))[..., None]
        totals = sequences.pick((given[..., None] * surprise[:, :, None]).cumsum(1))
        by_level = totals / counts.clamp(min=1) / self.noise
        least = self.noise.amin(0)
        precision = (least / self.noise).square()
        # As a random effect's estimate, it stays near 0 until a quiet level has been seen.
        overall = (precision * totals).sum(1) / (1 + (precision * counts).sum(1)) / least
        means = torch.cat([by_level.flatten(1), overall], -1)
        return torch.cat([counts[..., 0].clamp(max=1), (GAIN * means).asinh()], -1)

    def start(self, histories: Histories, rows: np.ndarray) -> None:
        """Weighted least squares on the histories of these rows, unless it came with a fitted network."""
        if self.weight.any() or not len(rows):
            return
        groups = histories.batch(rows[sample_of(histories.first[rows], START_ROWS)]).groups
        parts = [[part.flatten(0, 1).double() for part in self._steps(group)] for group in groups]
        x, change, given = map(torch.cat, zip(*parts, strict=True))
        counted = given.any(1)
        for j in range(self.outcomes if counted.any() else 0):
            self.weight[:, j], self.noise[:, j] = regress(x[counted], change[counted, j], given[counted])

    def _steps(self, sequences: Sequences) -> tuple[Tensor, Tensor, Tensor]:
        """For each token: what forecasts its change, that change, and the level that led to it, if known."""
        tokens = sequences.tokens
        before = lagged(tokens, 1)
        level = tokens[..., -self.levels :]
        follows = sequences.steps.diff(prepend=sequences.steps[:, :1]) == 1
        x = torch.cat([before, level, *(lagged(level, lag) for lag in LEVEL_LAGS)], -1)
        change = tokens[..., : self.outcomes] - before[..., : self.outcomes]
        return x, change, level * follows[..., None]


def regress(x: Tensor, change: Tensor, given: Tensor) -> tuple[Tensor, Tensor]:
    """Ridge coefficients, and each level's mean absolute residual, by which its rows are weighted."""
    noise = given.new_ones(given.shape[1])
    for _ in range(ROUNDS):
        precision = (given @ noise) ** -2
        weighted = x.T * (precision / precision.mean())
        weight = torch.linalg.solve(weighted @ x + torch.eye(x.shape[1]), weighted @ change)
        sizes = (change - x @ weight).abs()
        noise = (sizes @ given + BORROWED_ROWS * sizes.mean()) / (given.sum(0) + BORROWED_ROWS)
        noise = noise.clamp(min=LEAST_NOISE)
    return weight, noise
