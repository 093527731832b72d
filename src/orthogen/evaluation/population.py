"""Cross-fitted doubly robust population averages, with covariances clustered by patient."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from orthogen.data.limits import MIN_DISCLOSED
from orthogen.data.scaling import Array
from orthogen.evaluation.windows import Windows, effective_size, patient_blocks

DRAWS = 32
BAND_SIMULATIONS = 4000
POOLED = -1  # the slot that pools all origins


@dataclass(frozen=True)
class Averages:
    """Of one outcome, on its standardised scale. Statistic 0 is the mean, and statistic k is the
    probability of lying below cut k - 1. Slots are the T steps, then all origins pooled.

    Attributes:
        cuts: (statistics - 1,).
        estimate: (slots, statistics, plans), and NaN where the plan has no origin.
        covariance: Of the estimates across plans, (slots, statistics, plans, plans).
        critical: The multiple of the standard error that covers all cuts at once, (slots, plans).
    """

    cuts: Array
    estimate: Array
    covariance: Array
    critical: Array

    def statistic(self, cut: float) -> int | None:
        matches = np.flatnonzero(np.isclose(self.cuts, cut, rtol=0, atol=1e-9))
        return int(matches[0]) + 1 if len(matches) else None


@dataclass(frozen=True)
class Followers:
    """How much data stands behind each average. Every array is (slots, plans)."""

    patients: Array
    followers: Array
    effective: Array
    mean_ratio: Array
    unsupported: Array

    @classmethod
    def of(cls, windows: Sequence[Windows], unsupported: Sequence[Tensor]) -> "Followers":
        """`unsupported` marks, per plan, the origins whose patient would get no prediction."""
        origins = with_pool(torch.stack([w.origins for w in windows], -1).double())
        ratios = with_pool(torch.stack([w.ratios[..., -1] for w in windows], -1).double())
        lacking = with_pool(
            torch.stack([w.origins & u for w, u in zip(windows, unsupported, strict=True)], -1).double()
        )
        count = origins.sum(0).clamp(min=1)
        parts = (origins > 0).sum(0), (ratios > 0).sum(0), effective_size(ratios)
        return cls(*(p.double().numpy() for p in (*parts, ratios.sum(0) / count, lacking.sum(0) / count)))


def with_pool(values: Tensor) -> Tensor:
    """Appends each patient's sum over origins as one more slot, (N, T + 1, ...)."""
    return torch.cat([values, values.sum(1, keepdim=True)], 1)


def influence_values(windows: Windows, outcome: int, cuts: Tensor, seed: int) -> Tensor:
    """Eq. 71's weights applied to y and to each 1{y < cut}, (N, T, statistics)."""
    values = torch.zeros(*windows.origins.shape, 1 + len(cuts), dtype=torch.float64)
    order = cuts.argsort()
    for rows, weight, draws in windows.terms(DRAWS, torch.Generator().manual_seed(seed)):
        y = draws[..., outcome].double().contiguous()
        counts = y.new_zeros(len(y), len(cuts) + 1)
        counts.scatter_add_(1, torch.bucketize(y, cuts[order], right=True), torch.ones_like(y))
        below = counts.cumsum(1)[:, order.argsort()] / y.shape[1]
        values[rows] += weight[:, None] * torch.cat([y.mean(1, keepdim=True), below], 1)
    return values


def population_averages(
    windows: Sequence[Windows], outcome: int, cuts: Sequence[float], seed: int
) -> Averages:
    """Sums are taken block by block, so memory does not grow with the cohort.

    With S_i the sum of a patient's influence values over n_i origins, the estimate is sum S / sum n,
    and its variance is sum (S_i - n_i estimate)^2 / (sum n)^2.
    """
    points = torch.tensor(list(cuts), dtype=torch.float64)
    sums: list[Tensor] = []
    for number, block in enumerate(patient_blocks(windows[0].cohort)):
        parts = [w.select(block) for w in windows]
        s = with_pool(torch.stack([influence_values(w, outcome, points, seed + number) for w in parts], -1))
        n = with_pool(torch.stack([w.origins for w in parts], -1).double())
        new = [
            n.sum(0),
            s.sum(0),
            torch.einsum("itp,itq->tpq", n, n),
            torch.einsum("itkp,itq->tkpq", s, n),
            torch.einsum("itkp,itkq->tkpq", s, s),
            torch.einsum("itkp,itlp->tpkl", s, s),
        ]
        sums = [old + part for old, part in zip(sums, new, strict=True)] if sums else new
    count, total, nn, sn, across_plans, across_cuts = (part.numpy() for part in sums)
    count = np.where(count > 0, count, np.nan)
    estimate = total / count[:, None]

    def centred(ss: Array, sn: Array, nn: Array, mean: Array) -> Array:
        cross = sn * mean[..., None, :]
        return ss - (cross + cross.swapaxes(-1, -2)) + nn * (mean[..., None] * mean[..., None, :])

    covariance = centred(across_plans, sn, nn[:, None], estimate) / (
        count[:, None, :, None] * count[:, None, None]
    )
    own = np.einsum("tkpp->tpk", sn)[..., None], np.einsum("tpp->tp", nn)[..., None, None]
    joint = centred(across_cuts, *own, estimate.swapaxes(1, 2))[..., 1:, 1:]
    return Averages(points.numpy(), estimate, covariance, critical_values(np.nan_to_num(joint), seed))


def critical_values(covariances: Array, seed: int) -> Array:
    """The 95% quantile of the largest standardised error, for covariances (..., k, k)."""
    noise = np.random.default_rng(seed).standard_normal((BAND_SIMULATIONS, covariances.shape[-1]))
    critical = np.full(covariances.shape[:-2], 1.96)
    for index in np.ndindex(critical.shape):
        sd = np.sqrt(covariances[index].diagonal().clip(min=0))
        if sd.any():
            sd = np.where(sd > 1e-9 * sd.max(), sd, np.inf)
            values, vectors = np.linalg.eigh(covariances[index] / np.outer(sd, sd))
            errors = noise * np.sqrt(values.clip(min=0)) @ vectors.T
            critical[index] = max(1.96, np.quantile(np.abs(errors).max(1), 0.95))
    return critical


def disclosable(averages: Averages, followers: Followers) -> Averages:
    """Blanks the estimates that rest on so few patients that they could reveal one."""
    few = (followers.patients < MIN_DISCLOSED) | (
        (followers.followers > 0) & (followers.effective < MIN_DISCLOSED)
    )
    hidden = np.where(few, np.nan, 1.0)[:, None]
    covariance = averages.covariance * hidden[..., None] * hidden[..., None, :]
    return replace(averages, estimate=averages.estimate * hidden, covariance=covariance)
