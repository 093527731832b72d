"""The semi-synthetic and real experiments (Appendices F.2 and F.3), on any cohort of ICU stays."""

import hashlib
from abc import abstractmethod
from dataclasses import dataclass, fields

import numpy as np
from scipy.special import expit

from orthogen.benchmarks.base import (
    Benchmark,
    Dataset,
    Simulator,
    complete_trajectories,
    fitted_horizon,
    origin_for,
    stream,
)
from orthogen.data.scaling import Array, Scaler, fill_forward
from orthogen.errors import InputError
from orthogen.plans.plan import Plan
from orthogen.readers.stays import HOURS, Stays
from orthogen.system.files import digest

SEMI_DRAWS = 100
REAL_DRAWS = 500
REAL_OUTCOME_HOUR = 9


def fill_and_scale(values: Array, train: int) -> Array:
    """Fills forward, then with the training mean of observed values, and standardises."""
    filled = fill_forward(values)
    filled = np.where(np.isnan(filled), Scaler.fit(values[:train]).mean, filled)
    return Scaler.fit(filled[:train])(filled)


@dataclass
class IcuDataset(Dataset):
    """A cohort of stays, of which each replicate samples some."""

    @abstractmethod
    def stays(self) -> Stays: ...

    def fingerprint(self) -> str:
        """Of the parsed cohort, so that repacked files count as the same data."""
        stays = self.stays()
        parts = (np.nan_to_num(getattr(stays, part.name), nan=-1) for part in fields(stays))
        return digest([hashlib.sha256(part.astype("<f4").tobytes()).hexdigest() for part in parts])

    def sample(self, seed: int) -> tuple[Stays, Array]:
        """The sampled stays, and their 11 measurements, age and 2 gender indicators, (N, 20, 14)."""
        stays = self.stays()
        if len(stays.age) < self.patients:
            raise InputError(
                f"The cohort has {len(stays.age)} eligible stays, and {self.patients} are needed. "
                "Lower dataset.train, dataset.validation and dataset.test."
            )
        stays = stays.select(stream(seed, "split").permutation(len(stays.age))[: self.patients])
        statics = np.stack([stays.age, 1 - stays.male, stays.male], -1)[:, None].repeat(HOURS, 1)
        measured = np.concatenate([stays.covariates, statics[..., :1]], -1)
        return stays, np.concatenate([fill_and_scale(measured, self.train), statics[..., 1:]], -1)


def outcome_step(y: Array, b: Array | int, c: Array, hour: int, rng: np.random.Generator) -> Array:
    """Eq. 140, for factual data and oracle alike."""
    sign = 2 * b - 1
    return y + sign * np.exp(sign * c / hour * np.sin(y)) + 0.1 * rng.standard_normal(y.shape)


def simulate_semi(x: Array, rng: np.random.Generator, confounding: float = 1.0) -> tuple[Array, Array, Array]:
    """Outcomes, treatments B and the covariate index c, each (N, 20), by Eqs. 137-140."""
    q = np.sin(x).mean(-1)
    c = np.cos(x).mean(-1)
    y = np.empty_like(q)
    b = np.empty_like(q)
    patients = len(x)
    b[:, 0] = rng.random(patients) < expit(confounding * q[:, 0])
    y[:, 0] = 2 * b[:, 0] - 1 + 0.1 * rng.standard_normal(patients)
    for t in range(1, HOURS):
        logit = (
            confounding * (np.sin(y[:, t - 1]) + q[:, t - 1])
            - b[:, t - 1]
            + 0.2 * rng.standard_normal(patients)
        )
        b[:, t] = rng.random(patients) < expit(logit)
        y[:, t] = outcome_step(y[:, t - 1], b[:, t], c[:, t], t, rng)
    return y, b, c


def with_current_treatment(x: Array, treated: Array) -> Array:
    """A_t is the treatment of hour t + 1, so that of hour t, and of hour 0, is history."""
    return np.concatenate([x, treated[..., None]], -1)


@dataclass
class SemiSynthetic(IcuDataset, Simulator):
    """Real covariates, with simulated treatments and outcomes."""

    def build(self, tau: int, seed: int) -> Benchmark:
        tau = len(self.plan) if self.plan else tau
        origin = origin_for(tau, HOURS - 1)
        plan, named = self.chosen_plans(Plan("treated", (1,) * fitted_horizon(tau, HOURS - 1)), tau)
        _, x = self.sample(seed)
        y, b, c = simulate_semi(x, stream(seed, "data"), self.confounding)
        scale = Scaler.fit(y[: self.train, :, None])

        def oracle(draws: int, rng: np.random.Generator) -> Array:
            outcome = y[-self.test :, origin, None].repeat(draws, 1)
            for hour, level in enumerate(plan.levels, origin + 1):
                outcome = outcome_step(outcome, level, c[-self.test :, hour, None], hour, rng)
            return scale(outcome[..., None])

        data = complete_trajectories(with_current_treatment(x, b), scale(y[..., None]), b[:, 1:])
        return Benchmark(*self.split(data), plan, origin, SEMI_DRAWS, oracle, named)


@dataclass
class RealWorld(IcuDataset):
    """Diastolic blood pressure under ventilation, as recorded."""

    def build(self, tau: int, seed: int) -> Benchmark:
        origin = origin_for(tau, REAL_OUTCOME_HOUR)
        stays, x = self.sample(seed)
        data = complete_trajectories(
            with_current_treatment(x, stays.ventilated),
            fill_and_scale(stays.pressure[..., None], self.train),
            stays.ventilated[:, 1:],
            observed=~np.isnan(stays.pressure),
        )
        named = Plan("ventilated", (1,) * fitted_horizon(tau, REAL_OUTCOME_HOUR))
        return Benchmark(*self.split(data), named.first(tau), origin, REAL_DRAWS, named=named)
