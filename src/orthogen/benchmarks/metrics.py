"""Distances between distributions, and proper scores."""

import numpy as np
import ot
import torch
from scipy.optimize import linear_sum_assignment
from scipy.special import ndtr
from torch import Tensor

from orthogen.data.scaling import Array
from orthogen.errors import TrainingError
from orthogen.learning.spread import mean_gap

TRANSPORT_ITERATIONS = 10_000_000
BLUR = 0.02  # of the mean cost
SINKHORN_ROUNDS = 12
OVERSHOOT = 1.7  # which does in 12 rounds what plain ones do in 40
COSTS_AT_ONCE = {"cpu": 400_000, "cuda": 20_000_000}  # a processor wants them in its cache
Samples = Array | Tensor


def finite_tensors(*samples: Samples) -> list[Tensor]:
    """On the first one's device. POT scores a NaN as a perfect 0, so no metric may see one."""
    tensors = [torch.as_tensor(part).double() for part in samples]
    if not all(tensor.isfinite().all() for tensor in tensors):
        raise TrainingError("A sample is not finite, so it cannot be scored.")
    return [tensor.to(tensors[0].device) for tensor in tensors]


def wasserstein(first: Samples, second: Samples) -> Array:
    """The exact squared 2-Wasserstein cost between samples, each (N, draws, D), as (N,)."""
    first, second = finite_tensors(first, second)
    if first.shape != second.shape:
        return np.array([*map(transport_cost, first.cpu().numpy(), second.cpu().numpy())])
    if first.shape[2] == 1:
        return (first.sort(1).values - second.sort(1).values).square().mean((1, 2)).cpu().numpy()
    size = max(1, COSTS_AT_ONCE[first.device.type] // first.shape[1] ** 2)
    return torch.cat([*map(assignment_costs, first.split(size), second.split(size))]).cpu().numpy()


def transport_cost(first: Array, second: Array) -> float:
    """POT's network simplex, for samples of any sizes."""
    cost, log = ot.emd2([], [], ot.dist(first, second), numItermax=TRANSPORT_ITERATIONS, log=True)
    if log["warning"]:
        raise TrainingError(f"The transport problem was not solved: {log['warning']}")
    return float(cost)


def assignment_costs(first: Tensor, second: Tensor) -> Tensor:
    """`transport_cost` for several pairs of samples of one size, in about half the time.

    Centring a sample, or subtracting a constant from a column of costs, changes no optimal matching.
    Sinkhorn's potentials, found on the device, are constants that leave the exact solver little to do.
    """
    x = first - first.mean(1, keepdim=True)
    y = second - second.mean(1, keepdim=True)
    row_costs = x.square().sum(-1, keepdim=True)
    column_costs = y.square().sum(-1)[:, None]
    blur = BLUR * (row_costs.mean(1, keepdim=True) + column_costs.mean(2, keepdim=True)) + 1e-30
    exponent = torch.baddbmm((-column_costs / blur).float(), (2 * x / blur).float(), y.mT.float())
    kernel = exponent.sub_((row_costs / blur).float()).clamp_(-30, 0).exp_()
    potentials = blur * column_scaling(kernel).log().nan_to_num(0, 0, 0)
    costs = torch.baddbmm(column_costs - potentials, x, y.mT, alpha=-2).cpu().numpy()
    matches = torch.from_numpy(np.stack([linear_sum_assignment(table)[1] for table in costs]))
    return (first - second.take_along_dim(matches.to(first.device)[..., None], 1)).square().sum(2).mean(1)


def column_scaling(kernel: Tensor) -> Tensor:
    """Sinkhorn's, for kernels (pairs, n, n), as (pairs, 1, n)."""
    rows = torch.ones_like(kernel[:, :1])
    columns = torch.ones_like(rows)
    for turn in range(SINKHORN_ROUNDS):
        power = -1 if turn < 2 else -OVERSHOOT
        rows = rows * (rows * (columns @ kernel.mT)).pow_(power)
        columns = columns * (columns * (rows @ kernel)).pow_(power)
    return columns


def crps(samples: Samples, y: Samples) -> Array:
    """The CRPS of draws (N, draws) against outcomes (N,), unbiased in the number of draws."""
    samples, y = finite_tensors(samples, y)
    return ((samples - y[:, None]).abs().mean(1) - mean_gap(samples.sort(1).values) / 2).cpu().numpy()


def gaussian_crps(mean: Array, sd: Array | float, y: Array) -> Array:
    z = (y - mean) / sd
    density = np.exp(-z * z / 2) / np.sqrt(2 * np.pi)
    return sd * (z * (2 * ndtr(z) - 1) + 2 * density - 1 / np.sqrt(np.pi))
