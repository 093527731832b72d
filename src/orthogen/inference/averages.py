"""Cross-fitted doubly robust population averages, with covariances clustered by patient."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from orthogen.data.limits import MIN_DISCLOSED
from orthogen.data.scaling import Array
from orthogen.learning.windows import Windows, effective_size, patient_blocks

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
        matches = np.flatnonzero(self.cuts == cut)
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
    def of(cls, windows: Sequence[Windows], lacking: Sequence[Tensor], group: "Group") -> "Followers":
        """`lacking` has, per plan, how far each origin counts as unsupported."""
        origins = group.slots([w.origins for w in windows])
        ratios = group.slots([w.ratios[..., -1] for w in windows])
        count = origins.sum(0).clamp(min=1)
        return cls(
            patients=(origins > 0).sum(0).double().numpy(),
            followers=(ratios > 0).sum(0).double().numpy(),
            effective=effective_size(ratios).numpy(),
            mean_ratio=(ratios.sum(0) / count).numpy(),
            unsupported=(group.slots(lacking).sum(0) / count).clamp(max=1).numpy(),
        )


@dataclass(frozen=True)
class Group:
    """Some plans, and the patients over whom their averages are taken.

    Attributes:
        plans: Places among the study's plans.
        members: The origins that count, (N, T).
        pooled: For each of the plans, the steps that the last slot pools, (T, plans).
        bands: Whether to find the critical values of bands, which cost most and no contrast needs.
    """

    plans: list[int]
    members: Tensor
    pooled: Tensor
    bands: bool = True

    @classmethod
    def everyone(cls, windows: Sequence[Windows]) -> "Group":
        return cls.of(windows, list(range(len(windows))), torch.ones_like(windows[0].origins))

    @classmethod
    def of(cls, windows: Sequence[Windows], plans: list[int], members: Tensor) -> "Group":
        """Plans of one length pool the same steps, so that they can be compared.

        A step with very few patients is left out, since the pool less the other steps would reveal them.
        """
        enough = torch.stack([(w.origins & members).sum(0) >= MIN_DISCLOSED for w in windows], -1)
        taus = torch.tensor([w.plan.tau for w in windows])
        return cls(plans, members, torch.stack([enough[:, taus == taus[p]].all(1) for p in plans], -1))

    def select(self, patients: slice) -> "Group":
        return replace(self, members=self.members[patients])

    def slots(self, by_plan: Sequence[Tensor]) -> Tensor:
        """From every plan's (N, T, ...) to the group's (N, T + 1, ..., plans). The last slot is the pool."""
        values = torch.stack([by_plan[p] for p in self.plans], -1).double()
        values[~self.members] = 0
        pool = torch.einsum("it...p,tp->i...p", values, self.pooled.double())
        return torch.cat([values, pool[:, None]], 1)


def influence_values(windows: Windows, outcome: int, cuts: Tensor, seed: int) -> Tensor:
    """Eq. 71's weights applied to y and to each 1{y < cut}, (N, T, statistics)."""
    values = torch.zeros(*windows.origins.shape, 1 + len(cuts), dtype=torch.float64)
    order = cuts.argsort()
    for stage, (rows, weight, draws) in enumerate(windows.terms(DRAWS, torch.Generator().manual_seed(seed))):
        observed = stage == windows.plan.tau
        y = windows.recorded(outcome)[rows][:, None] if observed else windows.restored(draws, outcome)
        y = y.contiguous()
        counts = y.new_zeros(len(y), len(cuts) + 1)
        counts.scatter_add_(1, torch.bucketize(y, cuts[order], right=True), torch.ones_like(y))
        below = counts.cumsum(1)[:, order.argsort()] / y.shape[1]
        values[rows] += weight[:, None] * torch.cat([y.mean(1, keepdim=True), below], 1)
    return values


def population_averages(
    windows: Sequence[Windows], outcome: int, cuts: Sequence[float], seed: int, groups: Sequence[Group]
) -> list[Averages]:
    """One per group. Sums are taken block by block, so memory does not grow with the cohort."""
    points = torch.tensor(list(cuts), dtype=torch.float64)
    totals: list[list[Tensor]] = [[] for _ in groups]
    for number, block in enumerate(patient_blocks(windows[0].cohort)):
        parts = [w.select(block) for w in windows]
        values = [influence_values(w, outcome, points, seed + number) for w in parts]
        for g, group in enumerate(group.select(block) for group in groups):
            new = sums_of(group.slots(values), group.slots([w.origins for w in parts]), group.bands)
            totals[g] = [old + part for old, part in zip(totals[g], new, strict=True)] if number else new
    return [averages_from(sums, points.numpy(), seed) for sums in totals]


def sums_of(s: Tensor, n: Tensor, bands: bool) -> list[Tensor]:
    banded = s if bands else s[:, :, :1]
    return [
        n.sum(0),
        s.sum(0),
        torch.einsum("itp,itq->tpq", n, n),
        torch.einsum("itkp,itq->tkpq", s, n),
        torch.einsum("itkp,itkq->tkpq", s, s),
        torch.einsum("itkp,itlp->tpkl", banded, banded),
    ]


def averages_from(sums: list[Tensor], cuts: Array, seed: int) -> Averages:
    """With S_i the sum of a patient's influence values over n_i origins, the estimate is sum S / sum n.

    Its variance is sum (S_i - n_i estimate)^2 / (sum n)^2.
    """
    count, total, nn, sn, across_plans, across_cuts = (part.numpy() for part in sums)
    count = np.where(count > 0, count, np.nan)
    estimate = total / count[:, None]

    def centred(ss: Array, sn: Array, nn: Array, mean: Array) -> Array:
        cross = sn * mean[..., None, :]
        return ss - (cross + cross.swapaxes(-1, -2)) + nn * (mean[..., None] * mean[..., None, :])

    covariance = centred(across_plans, sn, nn[:, None], estimate) / (
        count[:, None, :, None] * count[:, None, None]
    )
    banded = across_cuts.shape[-1]
    own = np.einsum("tkpp->tpk", sn[:, :banded])[..., None], np.einsum("tpp->tp", nn)[..., None, None]
    joint = centred(across_cuts, *own, estimate[:, :banded].swapaxes(1, 2))[..., 1:, 1:]
    return Averages(cuts, estimate, covariance, critical_values(np.nan_to_num(joint), seed))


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
