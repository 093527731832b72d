"""What the networks read of a patient: one token per step, and a fixed summary of the past."""

from dataclasses import dataclass

import torch
from torch import Tensor

from orthogen.data.cohort import Trajectories, ahead

OUTCOME_LAGS = (2, 3)


@dataclass(frozen=True)
class Shape:
    """The sizes that fix a network's parameters."""

    covariates: int
    past_outcomes: int
    outcomes: int
    levels: int
    binary: bool

    @classmethod
    def of(cls, data: Trajectories) -> "Shape":
        widths = data.covariates.shape[2], data.past_outcomes.shape[2]
        return cls(*widths, data.outcomes, data.levels, data.binary)

    @property
    def token(self) -> int:
        return self.past_outcomes + self.covariates + self.levels

    @property
    def summary(self) -> int:
        return 3 * self.token + len(OUTCOME_LAGS) * self.past_outcomes + 2


@dataclass(frozen=True)
class Histories:
    """Network inputs. Position t depends on steps up to t and treatments up to t - 1 alone.

    Attributes:
        tokens: Past outcomes, covariates and the previous treatment, (N, T, token).
        summary: The token, its recent changes, its running mean and the time, (N, T, summary).
        valid: (N, T).
    """

    tokens: Tensor
    summary: Tensor
    valid: Tensor

    @classmethod
    def of(cls, data: Trajectories) -> "Histories":
        seen = data.valid[..., None]
        given = data.treatments[..., None] == torch.arange(data.levels)
        parts = [data.past_outcomes, data.covariates, ahead(given, -1).float()]
        # `where`, not a product: a NaN in a masked step would reach every position by attention.
        tokens = torch.where(seen, torch.cat(parts, -1), 0.0)
        outcomes = tokens[..., : data.past_outcomes.shape[2]]

        def change(values: Tensor, lag: int) -> Tensor:
            return (ahead(values, -lag) - values) * ahead(seen, -lag)

        time = torch.arange(data.steps).float()
        clock = torch.stack([time.log1p() - 2, 2 / (1 + time) - 0.4], -1)
        summary = [
            tokens,
            change(tokens, 1),
            *(change(outcomes, lag) for lag in OUTCOME_LAGS),
            tokens.cumsum(1) / seen.cumsum(1).clamp(min=1) - tokens,
            clock.expand(len(data), -1, -1),
        ]
        return cls(tokens, torch.cat(summary, -1), data.valid)

    def __len__(self) -> int:
        return len(self.valid)

    def to(self, device: torch.device) -> "Histories":
        return Histories(self.tokens.to(device), self.summary.to(device), self.valid.to(device))

    def select(self, patients: Tensor | slice) -> "Histories":
        return Histories(self.tokens[patients], self.summary[patients], self.valid[patients])

    def rows(self, patients: Tensor, mask: Tensor) -> "Rows":
        """The (patient, time) pairs that `mask`, (len(patients), T), picks, in row-major order."""
        patient, time = mask.nonzero(as_tuple=True)
        steps = mask.shape[1]
        summary = self.summary.flatten(0, 1).index_select(0, patients[patient] * steps + time)
        tokens, valid = self.tokens.index_select(0, patients), self.valid.index_select(0, patients)
        return Rows(tokens, valid, patient * steps + time, summary)


@dataclass(frozen=True)
class Rows:
    """R histories to encode, as positions within B whole trajectories.

    Attributes:
        tokens: (B, T, token).
        valid: (B, T).
        index: Positions in the flattened (B * T) grid, (R,).
        summary: (R, summary).
    """

    tokens: Tensor
    valid: Tensor
    index: Tensor
    summary: Tensor
