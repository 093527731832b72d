"""What a benchmark data set must offer."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from orthogen.data.cohort import UNKNOWN, Trajectories
from orthogen.data.scaling import Array
from orthogen.errors import InputError
from orthogen.plans.plan import Plan
from orthogen.training.seeds import derive_seed
from orthogen.validation import require_at_least

Oracle = Callable[[int, np.random.Generator], Array]
"""Draws true outcomes under the plan for each test patient, (patients, draws, D), standardised."""


@dataclass(frozen=True)
class Benchmark:
    """One replicate. With an oracle it is scored by Wasserstein cost, and otherwise by CRPS."""

    train: Trajectories
    validation: Trajectories
    test: Trajectories
    plan: Plan
    origin: int
    draws: int
    oracle: Oracle | None = None


@dataclass
class Dataset(ABC):
    """Subclass this to add a data set. Its fields are its settings.

    Attributes:
        train: Training patients.
        validation: Patients for stopping.
        test: Patients for scoring.
    """

    train: int = 3000
    validation: int = 1000
    test: int = 1000

    def __post_init__(self) -> None:
        require_at_least(4, self, "train")
        require_at_least(1, self, "validation", "test")

    @abstractmethod
    def build(self, tau: int, seed: int) -> Benchmark:
        """The replicate `seed` for a plan of `tau` steps."""

    def fingerprint(self) -> str:
        """Changes when the files that the data set reads change."""
        return "simulated"

    @property
    def patients(self) -> int:
        return self.train + self.validation + self.test

    def split(self, data: Trajectories) -> tuple[Trajectories, Trajectories, Trajectories]:
        """Training patients come first, and test patients last."""
        train, test = slice(self.train), slice(self.train + self.validation, None)
        return data.select(train), data.select(slice(train.stop, test.start)), data.select(test)


def stream(seed: int, purpose: str) -> np.random.Generator:
    return np.random.default_rng(derive_seed(seed, purpose))


def origin_for(tau: int, outcome_step: int) -> int:
    if not 1 <= tau <= outcome_step:
        raise InputError(
            f"tau={tau} leaves no origin: this data set scores the outcome at step {outcome_step}. "
            f"Choose a whole number from 1 to {outcome_step}."
        )
    return outcome_step - tau


def complete_trajectories(
    covariates: Array, outcomes: Array, treatments: np.ndarray, observed: np.ndarray | None = None
) -> Trajectories:
    """Patients who are all seen at T steps, with their T - 1 binary treatments."""
    patients, steps, _ = outcomes.shape
    valid = torch.ones(patients, steps, dtype=torch.bool)
    seen = valid if observed is None else torch.as_tensor(observed)
    past = torch.as_tensor(outcomes, dtype=torch.float32)
    given = torch.nn.functional.pad(torch.as_tensor(treatments).long(), (0, 1), value=UNKNOWN)
    return Trajectories(
        covariates=torch.as_tensor(covariates, dtype=torch.float32),
        past_outcomes=past,
        treatments=given,
        labels=past * seen[..., None],
        valid=valid,
        observed=seen,
        label_steps=torch.arange(steps) > 0,
    )
