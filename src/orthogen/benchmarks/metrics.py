"""Distances between distributions, and proper scores."""

import numpy as np
import ot
from scipy.optimize import linear_sum_assignment
from scipy.special import ndtr

from orthogen.data.scaling import Array
from orthogen.errors import TrainingError
from orthogen.learning.spread import mean_gap

TRANSPORT_ITERATIONS = 10_000_000


def require_finite(*arrays: Array) -> None:
    """POT scores a NaN as a perfect 0, so no metric may see one."""
    if not all(np.isfinite(array).all() for array in arrays):
        raise TrainingError("A sample is not finite, so it cannot be scored.")


def wasserstein(first: Array, second: Array) -> Array:
    """The exact squared 2-Wasserstein cost between samples, each (N, draws, D), as (N,)."""
    first = np.asarray(first, dtype=float)
    second = np.asarray(second, dtype=float)
    require_finite(first, second)
    equal = first.shape == second.shape
    if equal and first.shape[2] == 1:
        return np.square(np.sort(first, 1) - np.sort(second, 1)).mean((1, 2))
    cost = assignment_cost if equal else transport_cost
    return np.array([cost(a, b) for a, b in zip(first, second, strict=True)])


def transport_cost(first: Array, second: Array) -> float:
    """POT's network simplex, for samples of any sizes."""
    cost, log = ot.emd2([], [], ot.dist(first, second), numItermax=TRANSPORT_ITERATIONS, log=True)
    if log["warning"]:
        raise TrainingError(f"The transport problem was not solved: {log['warning']}")
    return float(cost)


def assignment_cost(first: Array, second: Array) -> float:
    """`transport_cost` for samples of one size, in about half the time.

    Centring a sample, or subtracting a constant from a column of costs, changes no optimal matching.
    Sinkhorn's potentials are constants that leave the exact solver little to do.
    """
    costs = ot.dist(first - first.mean(0), second - second.mean(0))
    blur = 0.02 * costs.mean() + 1e-30
    kernel = np.exp(np.maximum(costs * (-1 / blur), -30, dtype=np.float32))
    scaling = np.ones(len(second), dtype=np.float32)
    for _ in range(40):
        scaling = 1 / ((1 / (kernel @ scaling)) @ kernel)
    rows, columns = linear_sum_assignment(costs - blur * np.log(scaling, dtype=float))
    return float(np.square(first[rows] - second[columns]).sum(1).mean())


def crps(samples: Array, y: Array) -> Array:
    """The CRPS of draws (N, draws) against outcomes (N,), unbiased in the number of draws."""
    require_finite(samples, y)
    return np.abs(samples - y[:, None]).mean(1) - mean_gap(samples) / 2


def gaussian_crps(mean: Array, sd: Array | float, y: Array) -> Array:
    z = (y - mean) / sd
    density = np.exp(-z * z / 2) / np.sqrt(2 * np.pi)
    return sd * (z * (2 * ndtr(z) - 1) + 2 * density - 1 / np.sqrt(np.pi))
