"""The bias of each learner's risk on the synthetic process, under nuisance errors of known size."""

from collections.abc import Sequence

import numpy as np
import torch

from orthogen.benchmarks.synthetic import alternating, intervene, propensity, simulate
from orthogen.data.scaling import Array
from orthogen.learning.weights import Learner
from orthogen.plans.ratios import cumulative_ratios

FACTORS = (0.125, 0.25, 0.5, 1.0)
PROPENSITY_ERROR = 0.1  # at factor 1, the propensity is too small by this share
OUTCOME_ERROR = 0.4  # and each continuation law lies too high by this much, on the raw scale
ORIGIN = 2
BLOCKS = 20
PATIENTS_PER_BLOCK = 50_000


def block_biases(learners: Sequence[Learner], tau: int, patients: int, rng: np.random.Generator) -> Array:
    """Each risk with wrong nuisances minus the same with the true ones, (learners, factors).

    The true nuisances make every risk exact, and the difference cancels most sampling noise.
    The fixed model g is a unit normal centred at -2.
    """
    plan = alternating(tau)
    x, y, a = simulate(patients, ORIGIN + tau + 1, rng)
    window = slice(ORIGIN, ORIGIN + tau)
    before = slice(ORIGIN - 1, ORIGIN + tau - 1)
    treated = propensity(x[:, window], y[:, window], a[:, before])
    chance = torch.as_tensor(np.where(np.array(plan) == 1, treated, 1 - treated))
    followed = torch.as_tensor(a[:, window] == plan).cumprod(1).bool()
    continued = [intervene(x[:, ORIGIN + d], y[:, ORIGIN + d], plan[d:], 1, rng) for d in range(tau)]
    outcomes = np.concatenate([*continued, y[:, -1:]], 1)
    is_stage = np.arange(tau + 1)[:, None] < tau

    def risks(factor: float) -> Array:
        ratios = cumulative_ratios(followed, chance / (1 + PROPENSITY_ERROR * factor))
        score = -0.5 * np.square(outcomes + OUTCOME_ERROR * factor * is_stage + 2).sum(-1)
        return np.array([(learner.weights(ratios).numpy() * score).sum(1).mean() for learner in learners])

    return np.stack([risks(factor) for factor in FACTORS], 1) - risks(0.0)[:, None]


def risk_biases(learners: Sequence[Learner], tau: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """The biases and their standard errors, each (learners, factors)."""
    blocks = np.stack([block_biases(learners, tau, PATIENTS_PER_BLOCK, rng) for _ in range(BLOCKS)])
    return blocks.mean(0), blocks.std(0, ddof=1) / np.sqrt(BLOCKS)


def log_slope(biases: Array) -> float:
    return float(np.polyfit(np.log(FACTORS), np.log(np.abs(biases)), 1)[0])
