"""Padded patient histories: the one form in which all data reach the models."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

UNKNOWN = -1


@dataclass(frozen=True)
class Trajectories:
    """N patients over T steps, in the paper's timing: history at t, treatment at t, then step t + 1.

    Float tensors are float32, scaled and finite everywhere; padding is zero.

    Attributes:
        covariates: What is known before step t's treatment, statics and flags included, (N, T, C).
        past_outcomes: The latest outcome known before that treatment, filled, (N, T, D).
            It is (N, T, 0) when the outcome is never history.
        treatments: The level given at step t, or UNKNOWN, (N, T), int64.
        labels: The outcome that follows the treatment of step t - 1, (N, T, D).
        valid: Whether the patient is observed at step t, (N, T). Gaps are allowed.
        observed: Whether `labels` holds a measured value, (N, T). It may be true where `valid` is
            not, as for an outcome measured after the treatment of a patient's last row.
        label_steps: The steps at which the study records the outcome at all, (T,).
        levels: The number of treatment levels.
        binary: Whether the outcome is one 0/1 column, left unscaled.
        state: Columns in the user's units for rules to read, each (N, T), and NaN until they are
            first measured. Models never see them.
        recorded: A user's outcomes as they were written, standardised, (N, T, D), float64. Their
            `labels` have ties spread out and outliers pulled in.
    """

    covariates: Tensor
    past_outcomes: Tensor
    treatments: Tensor
    labels: Tensor
    valid: Tensor
    observed: Tensor
    label_steps: Tensor
    levels: int = 2
    binary: bool = False
    state: Mapping[str, Tensor] = field(default_factory=dict)
    recorded: Tensor | None = None

    def __len__(self) -> int:
        return len(self.valid)

    @property
    def steps(self) -> int:
        return self.valid.shape[1]

    @property
    def outcomes(self) -> int:
        return self.labels.shape[2]

    def features(self) -> Tensor:
        """A new tensor of the past outcomes and then the covariates, (N, T, D + C)."""
        return torch.cat([self.past_outcomes, self.covariates], -1)

    def select(self, patients: Tensor | slice) -> "Trajectories":
        """The patients picked by an index, a mask or a slice."""
        return replace(
            self,
            covariates=self.covariates[patients],
            past_outcomes=self.past_outcomes[patients],
            treatments=self.treatments[patients],
            labels=self.labels[patients],
            valid=self.valid[patients],
            observed=self.observed[patients],
            state={name: column[patients] for name, column in self.state.items()},
            recorded=None if self.recorded is None else self.recorded[patients],
        )

    def origin_steps(self, tau: int) -> Tensor:
        """The steps from which the study's follow-up reaches an outcome `tau` steps on, (T,)."""
        return ahead(self.label_steps[None], tau)[0]

    def origins(self, tau: int) -> Tensor:
        """Eligible origins, (N, T). A patient's later rows play no part."""
        return self.valid & self.origin_steps(tau)


def ahead(values: Tensor, steps: int) -> Tensor:
    """`values[:, t + steps]` at position t, and zero outside the trajectory. Negative looks back."""
    length = values.shape[1]
    kept = max(length - abs(steps), 0)
    shifted = torch.zeros_like(values)
    if steps >= 0:
        shifted[:, :kept] = values[:, length - kept :]
    else:
        shifted[:, length - kept :] = values[:, :kept]
    return shifted
