"""How each patient has responded so far: their outcomes' changes, beyond what anyone's would have been."""

from collections.abc import Iterator
from dataclasses import dataclass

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


@dataclass(frozen=True)
class Spans:
    """The steps from one measured value of an outcome to the next. By default each token ends its own.

    Attributes:
        start: For each token and outcome, the latest earlier token with a measured value, (B, T, 1, D).
        complete: Whether the token ends a span whose levels are all known, likewise.
    """

    start: Tensor | None = None
    complete: Tensor | None = None

    @classmethod
    def between(cls, measured: Tensor, level_known: Tensor) -> "Spans":
        """From masks of (B, T, D) and (B, T)."""
        place = torch.arange(1, measured.shape[1] + 1, device=measured.device)
        after_measured = lagged((measured * place[:, None]).cummax(1).values, 1)
        after_unknown = (~level_known * place).cummax(1).values
        complete = measured & (after_measured >= after_unknown[..., None])
        return cls((after_measured - 1).clamp(min=0)[:, :, None], complete[:, :, None])

    def of_outcome(self, j: int) -> "Spans":
        if self.start is None or self.complete is None:
            return self
        return Spans(self.start[..., j, None], self.complete[..., j, None])

    def total(self, values: Tensor) -> Tensor:
        """Sums (B, T, width, D or 1) over the span that each token ends, and is 0 where it ends none."""
        if self.start is None or self.complete is None:
            return values
        running, start = torch.broadcast_tensors(values.cumsum(1), self.start)
        return (running - running.gather(1, start)) * self.complete


class Responses(nn.Module):
    """A surprise is a step's change less a regression's forecast of it. Gradient descent leaves that alone.

    A history gets, for each level, whether it has been tried and the mean surprise after it; and the mean
    over all levels. Surprises are in units of their level's noise, since a slow outcome's changes are far too
    small for a network to see. They are centred, so that 0 can stand for a level that was never tried.

    A blank outcome is no sign that nothing changed. The steps since the last measured value form a span,
    whose surprises are known only as a sum, and only at its end.
    """

    weight: Tensor
    noise: Tensor

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.outcomes = shape.past_outcomes
        self.levels = shape.levels
        self.blank_flags = shape.blank_flags
        self.width = shape.levels + (shape.levels + 1) * shape.past_outcomes
        inputs = shape.token + (1 + len(LEVEL_LAGS)) * shape.levels
        self.register_buffer("weight", torch.zeros(inputs, self.outcomes))
        self.register_buffer("noise", torch.ones(self.levels, self.outcomes))

    @torch.no_grad()
    def forward(self, sequences: Sequences) -> Tensor:
        x, change, given = self._steps(sequences)
        spans = self._spans(sequences, given)
        surprise = spans.total((change - x @ self.weight)[:, :, None])
        had = spans.total(given[..., None])
        # Least squares for each level on its own: a span's noise grows with its length.
        share = had / had.sum(2, keepdim=True).clamp(min=1)
        counts = sequences.pick((share * had).cumsum(1))
        totals = sequences.pick((share * surprise).cumsum(1))
        by_level = totals / counts.clamp(min=1) / self.noise
        least = self.noise.amin(0)
        precision = (least / self.noise).square()
        # As a random effect's estimate, it stays near 0 until a quiet level has been seen.
        overall = (precision * totals).sum(1) / (1 + (precision * counts).sum(1)) / least
        means = torch.cat([by_level.flatten(1), overall], -1)
        return torch.cat([counts.amax(-1).clamp(max=1), (GAIN * means).asinh()], -1)

    def start(self, histories: Histories, rows: np.ndarray) -> None:
        """Weighted least squares on the histories of these rows, unless it came with a fitted network."""
        if self.weight.any() or not len(rows):
            return
        groups = histories.batch(rows[sample_of(histories.first[rows], START_ROWS)]).groups
        examples = zip(*map(self._examples, groups), strict=True)
        for j, parts in enumerate(examples):
            x, change, shares = map(torch.cat, zip(*parts, strict=True))
            if len(x):
                self.weight[:, j], self.noise[:, j] = regress(x, change, shares)

    def _examples(self, sequences: Sequences) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """For each outcome, its spans as the arguments of `regress`, scaled to the noise of one step."""
        x, change, given = (part.double() for part in self._steps(sequences))
        spans = self._spans(sequences, given)
        for j in range(self.outcomes):
            own = spans.of_outcome(j)
            had = own.total(given[..., None])[..., 0]
            counted = had.any(-1)
            length = had[counted].sum(-1, keepdim=True)
            inputs = own.total(x[..., None])[counted][..., 0]
            yield inputs / length.sqrt(), change[counted][:, j] / length[:, 0].sqrt(), had[counted] / length

    def _spans(self, sequences: Sequences, given: Tensor) -> Spans:
        if not self.blank_flags:
            return Spans()
        covariates = sequences.tokens[..., self.outcomes :]
        always = torch.ones_like(sequences.steps, dtype=torch.bool)
        measured = [always if flag is None else covariates[..., flag] < 0.5 for flag in self.blank_flags]
        return Spans.between(torch.stack(measured, -1), given.any(-1))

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
