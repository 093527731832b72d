"""The fully synthetic process: one state, and three correlated mixture outcomes (Appendix F.1)."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, log_ndtr, ndtr

from orthogen.benchmarks.base import (
    Benchmark,
    Simulator,
    complete_trajectories,
    fitted_horizon,
    origin_for,
    stream,
)
from orthogen.data.scaling import Array, Scaler
from orthogen.plans.plan import Plan
from orthogen.validation import require_at_least

START_SD = np.array([0.60, 0.66, 0.57])
START_CORRELATION = np.array([[1, 0.32, 0.20], [0.32, 1, 0.28], [0.20, 0.28, 1]])
NOISE_FACTOR = np.linalg.cholesky([[1, 0.45, 0.30], [0.45, 1, 0.40], [0.30, 0.40, 1]])
AUTOREGRESSION = np.array([[0.45, 0.05, 0.03], [0.04, 0.40, 0.05], [0.04, 0.03, 0.45]])
DRAWS = 300


def squash(values: Array) -> Array:
    return np.clip(values, -2, 2) / 2


def propensity(x: Array, y: Array, previous: Array | float, confounding: float = 1.0) -> Array:
    """P(A = 1) for states (..., 1), outcomes (..., 3) and previous treatments (...)."""
    state = 2.0 * squash(x[..., 0]) + squash(y) @ [0.45, 0.35, 0.20]
    return expit(confounding * state + 0.4 * (previous - 0.5))


def step(x: Array, y: Array, a: Array | int, rng: np.random.Generator) -> tuple[Array, Array]:
    """The next state and outcome, for factual data and oracle alike."""
    c = np.asarray(a)[..., None] - 0.5
    gx = squash(x)
    gy = squash(y)
    wave = np.sin(x * [0.9, 1.1, 0.8] + [0, 0.3, -0.3]) * [0.70, 0.75, 0.65]
    gaussian_mean = y @ AUTOREGRESSION.T + wave + c * [-0.90, -0.75, 0.60]
    laplace_mode = gaussian_mean + np.tanh(x) * [0.50, -0.40, 0.45]
    sigma = np.exp(0.20 * gx + 0.15 * gy + 0.20 * c) * [0.45, 0.50, 0.42]
    b = np.exp(-0.15 * gx + 0.20 * gy - 0.20 * c) * [0.14, 0.16, 0.13]
    w = expit(0.2 + 0.6 * gx - 0.4 * gy + 0.5 * c)
    q = 0.2 + 0.6 * expit(0.8 * gx + 0.5 * gy - 0.8 * c)
    z1, z2, z3, z4 = rng.standard_normal((4, *y.shape)) @ NOISE_FACTOR.T
    laplace = laplace_mode + b * (log_ndtr(z3) / (1 - q) - log_ndtr(z2) / q)
    drift = 0.50 * x + 0.15 * (y @ [0.40, 0.35, 0.25])[..., None] - 0.60 * c
    next_y = np.where(ndtr(z4) < w, gaussian_mean + sigma * z1, laplace)
    return drift + 0.80 * rng.standard_normal(x.shape), next_y


def simulate(
    patients: int, steps: int, rng: np.random.Generator, confounding: float = 1.0
) -> tuple[Array, Array, Array]:
    """States (N, T, 1), outcomes (N, T, 3) and treatments (N, T - 1), on the raw scale."""
    x = np.empty((patients, steps, 1))
    y = np.empty((patients, steps, 3))
    a = np.empty((patients, steps - 1))
    x[:, 0] = 0.8 * rng.standard_normal((patients, 1))
    y[:, 0] = rng.standard_normal((patients, 3)) @ np.linalg.cholesky(START_CORRELATION).T * START_SD
    for t in range(steps - 1):
        a[:, t] = rng.random(patients) < propensity(x[:, t], y[:, t], a[:, t - 1] if t else 0.5, confounding)
        x[:, t + 1], y[:, t + 1] = step(x[:, t], y[:, t], a[:, t], rng)
    return x, y, a


def intervene(x: Array, y: Array, plan: tuple[int, ...], draws: int, rng: np.random.Generator) -> Array:
    """Raw outcomes after `plan` from states (N, 1) and outcomes (N, 3), (N, draws, 3)."""
    x = x[:, None].repeat(draws, 1)
    y = y[:, None].repeat(draws, 1)
    for level in plan:
        x, y = step(x, y, level, rng)
    return y


def alternating(tau: int) -> tuple[int, ...]:
    return tuple(1 - d % 2 for d in range(tau))


@dataclass
class Synthetic(Simulator):
    """The synthetic process. `steps` is the length of a trajectory."""

    steps: int = 20

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(2, self, "steps")

    def build(self, tau: int, seed: int) -> Benchmark:
        tau = len(self.plan) if self.plan else tau
        origin = origin_for(tau, self.steps - 1)
        whole = Plan("alternating", alternating(fitted_horizon(tau, self.steps - 1)))
        plan, named = self.chosen_plans(whole, tau)
        x, y, a = simulate(self.patients, self.steps, stream(seed, "data"), self.confounding)
        scale_x = Scaler.fit(x[: self.train])
        scale_y = Scaler.fit(y[: self.train])
        start = x[-self.test :, origin].copy(), y[-self.test :, origin].copy()

        def oracle(draws: int, rng: np.random.Generator) -> Array:
            return scale_y(intervene(*start, plan.levels, draws, rng))

        data = complete_trajectories(scale_x(x), scale_y(y), a)
        return Benchmark(*self.split(data), plan, origin, DRAWS, oracle, named)
