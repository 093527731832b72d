"""A plan's windows in a cohort, with the ratios that inference uses."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from orthogen.data.cohort import ahead
from orthogen.learning.generators import draw
from orthogen.learning.nuisances import Nuisances, paired_noise, step_chances
from orthogen.learning.problem import Cohort
from orthogen.learning.propensity import Chances
from orthogen.learning.weights import Orthogonal, cumulative_ratios
from orthogen.plans.plan import Plan
from orthogen.tables.outcomes import Outcome

SMALLEST_CHANCE = 1e-3  # keeps a ratio finite; the training floor and cap would bias an interval
LEAST_EFFECTIVE_PATIENTS = 20
ROWS_PER_BLOCK = 40_000


def effective_size(weights: Tensor) -> Tensor:
    """Kish's effective sample size, along the first axis."""
    return (weights.sum(0).square() / weights.square().sum(0)).nan_to_num(0)


def patient_blocks(cohort: Cohort) -> Iterator[slice]:
    size = max(1, ROWS_PER_BLOCK // cohort.data.steps)
    return (slice(start, start + size) for start in range(0, len(cohort), size))


@dataclass(frozen=True)
class Windows:
    """Attributes:
    folds: For each patient, a nuisance set that was not fitted to them, (N,).
        outcomes: How a user's outcomes are recorded; none for a benchmark's.
    """

    nuisances: Nuisances
    plan: Plan
    cohort: Cohort
    folds: Tensor
    chances: Chances
    outcomes: Sequence[Outcome] = ()

    @classmethod
    def of(
        cls,
        nuisances: Nuisances,
        plans: list[Plan],
        cohort: Cohort,
        folds: Tensor,
        outcomes: Sequence[Outcome] = (),
    ) -> list["Windows"]:
        chances = nuisances.chances(cohort, folds)
        return [cls(nuisances, plan, cohort, folds, chances, outcomes) for plan in plans]

    def select(self, patients: Tensor | slice) -> "Windows":
        chances = Chances(*(table[patients] for table in self.chances))
        return replace(self, cohort=self.cohort.select(patients), folds=self.folds[patients], chances=chances)

    @cached_property
    def origins(self) -> Tensor:
        return self.plan.origins(self.cohort.data)

    @cached_property
    def ratios(self) -> Tensor:
        """Uncapped, (N, T, tau)."""
        return self.clipped(SMALLEST_CHANCE, None)

    def clipped(self, floor: float, cap: float | None) -> Tensor:
        chance = step_chances(self.plan, self.cohort, self.chances, floor)
        return cumulative_ratios(self.plan.followed(self.cohort.data), chance, cap)

    def restored(self, draws: Tensor, outcome: int) -> Tensor:
        """One outcome of the networks' `draws`, (..., D), as standardised values with their ties."""
        values = draws[..., outcome].double()
        if not self.outcomes:
            return values
        recording = self.outcomes[outcome]
        return torch.as_tensor(np.asarray(recording.standardise(recording.restore(values.numpy()))))

    def recorded(self, outcome: int) -> Tensor:
        """The standardised outcome at the end of each window, exactly as it was written, (N, T)."""
        data = self.cohort.data
        values = data.labels if data.recorded is None else data.recorded
        return ahead(values[..., outcome], self.plan.tau).double()

    def terms(self, draws: int, generator: torch.Generator) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """The terms of Eq. 71. Summing weight * mean f(y) over them estimates E f(Y) doubly robustly.

        Yields:
            The origins that have the term, (N, T); its weights, (rows,); and y, (rows, draws or 1, D).
        """
        data, tau = self.cohort.data, self.plan.tau
        weights = Orthogonal().weights(self.ratios.double()) * self.origins[..., None]
        noise = paired_noise(int(self.origins.sum()), draws, data.outcomes, generator)
        for stage, weight in enumerate(weights.unbind(-1)):
            rows = weight != 0
            if stage == tau:
                y = ahead(data.labels, tau)[rows][:, None]
            else:
                y = noise[rows[self.origins]]
                for law, mine, encoded in self.nuisances.continuations(
                    self.plan, stage, self.cohort, self.folds, rows
                ):
                    y[mine] = draw(law.pseudo_outcomes, encoded, y[mine], generator)
            yield rows, weight[rows], y
