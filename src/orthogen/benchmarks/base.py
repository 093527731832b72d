"""What a benchmark data set must offer."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch

from orthogen.benchmarks.exams import Exam
from orthogen.data.cohort import UNKNOWN, Cohort
from orthogen.data.scaling import Array
from orthogen.errors import InputError
from orthogen.plans.plan import Plan
from orthogen.training.seeds import derive_seed
from orthogen.validation import require_at_least

PAPERS_HORIZON = 5

Oracle = Callable[[int, np.random.Generator], Array]
"""Draws true outcomes under the plan for each test patient, (patients, draws, D), standardised."""


@dataclass(frozen=True)
class Benchmark:
    """One replicate. Unless it has an `exam`, it is scored by Wasserstein cost, or without an oracle by CRPS.

    Attributes:
        train: The patients to fit.
        validation: Those to stop on.
        test: Those to score.
        plan: The plan whose outcome is wanted.
        origin: The step at which it starts for the test patients.
        draws: Samples per test patient.
        oracle: The truth, if it is known.
        named: The plan or plans that shared networks are fitted for, if that is not `plan`. One fit serves
            every replicate that has the same patients, `named` and `horizon`.
        horizon: The most steps that they answer for, if that is more than any of those plans has.
        exam: Its own questions and score, which take the place of `origin`, `draws` and `oracle`.
    """

    train: Cohort
    validation: Cohort
    test: Cohort
    plan: Plan
    origin: int
    draws: int
    oracle: Oracle | None = None
    named: Plan | tuple[Plan, ...] | None = None
    horizon: int = 1
    exam: Exam | None = None

    @property
    def named_plans(self) -> tuple[Plan, ...]:
        if isinstance(self.named, tuple):
            return self.named
        return (self.named or self.plan,)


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
        """The replicate `seed` for a plan of `tau` stages. A data set with a fixed plan may ignore `tau`."""

    def fingerprint(self) -> str:
        """Changes when the files that the data set reads change."""
        return "simulated"

    @property
    def patients(self) -> int:
        return self.train + self.validation + self.test

    def split(self, data: Cohort) -> tuple[Cohort, Cohort, Cohort]:
        """Training patients come first, and test patients last."""
        train = data.select(slice(self.train))
        validation = data.select(slice(self.train, self.train + self.validation))
        test = data.select(slice(self.train + self.validation, None))
        return train, validation, test


@dataclass
class Simulator(Dataset):
    """A data set whose treatments and outcomes are simulated, so that any plan has an oracle.

    Attributes:
        plan: A level, 0 or 1, for each stage; None for the paper's plan.
        unnamed: Whether shared networks are still fitted for the paper's plan, and never told of `plan`.
        confounding: Multiplies the effect of the patient's state on the treatment's log-odds.
    """

    plan: list[int] | None = field(default=None, kw_only=True)
    unnamed: bool = field(default=False, kw_only=True)
    confounding: float = field(default=1.0, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(0, self, "confounding")
        if self.plan is not None and (not self.plan or not set(self.plan) <= {0, 1}):
            raise InputError(f"plan must list a level, 0 or 1, for each step, not {self.plan}.")

    def chosen_plans(self, whole: Plan, tau: int) -> tuple[Plan, Plan]:
        """The plan to score, and the one to fit for: the user's, or else the start of `whole` and `whole`."""
        if self.plan is None:
            return whole.first(tau), whole
        own = Plan("".join(map(str, self.plan)), tuple(self.plan))
        return own, whole if self.unnamed else own


def fitted_horizon(tau: int, outcome_step: int) -> int:
    """The same for all the paper's horizons, so that they share one fit."""
    return max(tau, min(PAPERS_HORIZON, outcome_step))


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
) -> Cohort:
    """Patients who are all seen at T steps, with binary treatments. `Cohort.from_grids` takes any others.

    Args:
        covariates: Standardised, (N, T, C).
        outcomes: Standardised, (N, T, D).
        treatments: The one that follows each step but the last, (N, T - 1).
        observed: Whether each outcome was measured and not filled, (N, T); by default all were.
    """
    patients, steps, _ = outcomes.shape
    valid = torch.ones(patients, steps, dtype=torch.bool)
    seen = valid if observed is None else torch.as_tensor(observed)
    past = torch.as_tensor(outcomes, dtype=torch.float32)
    given = torch.nn.functional.pad(torch.as_tensor(treatments).long(), (0, 1), value=UNKNOWN)
    return Cohort.from_grids(
        covariates=torch.as_tensor(covariates, dtype=torch.float32),
        past_outcomes=past,
        treatments=given,
        labels=past * seen[..., None],
        valid=valid,
        observed=seen,
        label_steps=torch.arange(steps) > 0,
    )
