"""Cross-fitted doubly robust population averages, with covariances clustered by patient.

Averages are kept by slot: one for each step as the decision, and a last one that pools them all.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from orthogen.data.cohort import Cohort
from orthogen.data.limits import MIN_DISCLOSED
from orthogen.data.scaling import Array
from orthogen.diagnostics.calibration import LEAST_EFFECTIVE_PATIENTS
from orthogen.learning.windows import Windows
from orthogen.tables.outcomes import Outcome

DRAWS = 32
BAND_SIMULATIONS = 4000
ROWS_PER_BLOCK = 40_000
POOLED = -1


@dataclass(frozen=True)
class Averages:
    """Of one outcome, on its standardised scale.

    Statistic 0 is the mean, and statistic k is the probability of lying below cut k - 1.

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
        origins = group.entries([w.origins for w in windows])
        ratios = group.entries([w.uncapped_ratios[:, -1] for w in windows])
        count = group.totals(origins).clip(min=1)
        squares = group.totals(ratios.square())
        return cls(
            patients=group.totals(origins > 0),
            followers=group.totals(ratios > 0),
            effective=group.totals(ratios) ** 2 / np.where(squares > 0, squares, np.inf),
            mean_ratio=group.totals(ratios) / count,
            unsupported=(group.totals(group.entries(lacking)) / count).clip(max=1),
        )


@dataclass(frozen=True)
class Group:
    """Some plans, and the patients over whom their averages are taken.

    Its entries are one for each member row, and then one for each patient, which belongs to the pool.

    Attributes:
        cohort: All the patients.
        plans: Places among the study's plans.
        members: A mask of the rows that count.
        pooled: For each of the plans, the steps that the last slot pools, (steps, plans).
        bands: Whether to find the critical values of bands, which cost most and no contrast needs.
    """

    cohort: Cohort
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
        cohort = windows[0].cohort
        enough = torch.stack([cohort.by_step(w.origins & members) >= MIN_DISCLOSED for w in windows], -1)
        taus = torch.tensor([w.plan.tau for w in windows])
        pooled = torch.stack([enough[:, taus == taus[p]].all(1) for p in plans], -1)
        return cls(cohort, plans, members, pooled)

    @property
    def slots(self) -> Tensor:
        """Of each entry."""
        return torch.cat([self.cohort.step[self.members], torch.full((len(self.cohort),), self.cohort.steps)])

    def entries(self, by_plan: Sequence[Tensor]) -> Tensor:
        """From every plan's (rows, ...) to the group's (entries, ..., plans)."""
        values = torch.stack([by_plan[p] for p in self.plans], -1).double()
        in_pool = self.pooled[self.cohort.step] & self.members[:, None]
        pool = self.cohort.by_patient(torch.einsum("r...p,rp->r...p", values, in_pool.double()))
        return torch.cat([values[self.members], pool])

    def totals(self, entries: Tensor) -> Array:
        """Sums by slot, (slots, ..., plans)."""
        totals = torch.zeros(self.cohort.steps + 1, *entries.shape[1:], dtype=torch.float64)
        return totals.index_add_(0, self.slots, entries.double()).numpy()


class Sums(NamedTuple):
    """By slot, sums over patients. S is the sum of a patient's influence values, over n origins.

    Attributes:
        n: (slots, plans).
        s: (slots, statistics, plans).
        nn: (slots, plans, plans).
        sn: (slots, statistics, plans, plans).
        across_plans: Products of S, (slots, statistics, plans, plans).
        across_cuts: Products of S, (slots, plans, statistics, statistics); of the mean alone without bands.
    """

    n: Array
    s: Array
    nn: Array
    sn: Array
    across_plans: Array
    across_cuts: Array

    @classmethod
    def zeros(cls, group: Group, statistics: int) -> "Sums":
        slots = group.cohort.steps + 1
        plans = len(group.plans)
        banded = statistics if group.bands else 1
        return cls(
            n=np.zeros((slots, plans)),
            s=np.zeros((slots, statistics, plans)),
            nn=np.zeros((slots, plans, plans)),
            sn=np.zeros((slots, statistics, plans, plans)),
            across_plans=np.zeros((slots, statistics, plans, plans)),
            across_cuts=np.zeros((slots, plans, banded, banded)),
        )

    def add(self, slot: int, s: Tensor, n: Tensor) -> None:
        """Takes in some patients' S, (patients, statistics, plans), and n, (patients, plans)."""
        banded = s[:, : self.across_cuts.shape[-1]]
        self.n[slot] += n.sum(0).numpy()
        self.s[slot] += s.sum(0).numpy()
        self.nn[slot] += (n.T @ n).numpy()
        self.sn[slot] += torch.einsum("ikp,iq->kpq", s, n).numpy()
        self.across_plans[slot] += torch.einsum("ikp,ikq->kpq", s, s).numpy()
        self.across_cuts[slot] += torch.einsum("ikp,ilp->pkl", banded, banded).numpy()


def influence_values(
    windows: Windows, outcomes: Sequence[Outcome], j: int, cuts: Tensor, seed: int
) -> Tensor:
    """Eq. 71's weights applied to outcome j and to each 1{y < cut}, (rows, statistics)."""
    cohort = windows.cohort
    terms = windows.doubly_robust_terms()
    draws = windows.outcomes(terms, DRAWS, torch.Generator().manual_seed(seed))
    y = torch.as_tensor(outcomes[j].standardised_draws(draws[..., j].numpy()))
    observed = terms.column == windows.plan.tau
    y[observed] = recorded(windows, j)[terms.row[observed], None]
    order = cuts.argsort()
    counts = y.new_zeros(len(y), len(cuts) + 1)
    counts.scatter_add_(1, torch.bucketize(y.contiguous(), cuts[order], right=True), torch.ones_like(y))
    below = counts.cumsum(1)[:, order.argsort()] / y.shape[1]
    statistics = torch.cat([y.mean(1, keepdim=True), below], 1)
    values = statistics.new_zeros(cohort.rows, 1 + len(cuts))
    return values.index_add_(0, terms.row, terms.weight[:, None] * statistics)


def recorded(windows: Windows, j: int) -> Tensor:
    """The standardised outcome at the end of each row's window, exactly as it was written."""
    cohort = windows.cohort
    values = cohort.labels if cohort.recorded is None else cohort.recorded
    return cohort.ahead(values[:, j], windows.plan.tau).double()


def patient_blocks(cohort: Cohort) -> Iterator[slice]:
    starts = np.flatnonzero(np.diff(cohort.layout.offsets[:-1] // ROWS_PER_BLOCK, prepend=-1))
    return (slice(start, stop) for start, stop in pairwise([*starts.tolist(), len(cohort)]))


def population_averages(
    windows: Sequence[Windows],
    outcomes: Sequence[Outcome],
    j: int,
    cuts: Sequence[float],
    seed: int,
    groups: Sequence[Group],
) -> list[Averages]:
    """Of outcome j, by group. Sums are taken block by block, so memory does not grow with the cohort."""
    points = torch.tensor(list(cuts), dtype=torch.float64)
    offsets = windows[0].cohort.layout.offsets
    totals = [Sums.zeros(group, 1 + len(cuts)) for group in groups]
    for number, block in enumerate(patient_blocks(windows[0].cohort)):
        first = windows[0].select(block)
        parts = [replace(first, plan=w.plan) for w in windows]
        values = [influence_values(w, outcomes, j, points, seed + number) for w in parts]
        rows = slice(offsets[block.start], offsets[block.stop])
        for whole, sums in zip(groups, totals, strict=True):
            group = replace(whole, cohort=first.cohort, members=whole.members[rows])
            s = group.entries(values)
            n = group.entries([w.origins for w in parts])
            slots, order = group.slots.sort(stable=True)
            for slot, entries in enumerate(order.split(slots.bincount().tolist())):
                sums.add(slot, s[entries], n[entries])
    return [averages_from(sums, points.numpy(), seed) for sums in totals]


def averages_from(sums: Sums, cuts: Array, seed: int) -> Averages:
    """The estimate is sum S / sum n, and its variance is sum (S - n estimate)^2 / (sum n)^2."""
    count = np.where(sums.n > 0, sums.n, np.nan)
    estimate = sums.s / count[:, None]

    def centred(ss: Array, sn: Array, nn: Array, mean: Array) -> Array:
        cross = sn * mean[..., None, :]
        return ss - (cross + cross.swapaxes(-1, -2)) + nn * (mean[..., None] * mean[..., None, :])

    covariance = centred(sums.across_plans, sums.sn, sums.nn[:, None], estimate)
    covariance /= count[:, None, :, None] * count[:, None, None]
    busy = sums.n.max(1) >= LEAST_EFFECTIVE_PATIENTS  # other slots get no interval, so no band either
    banded = sums.across_cuts.shape[-1]
    joint = centred(
        sums.across_cuts[busy],
        np.einsum("tkpp->tpk", sums.sn[busy, :banded])[..., None],
        np.einsum("tpp->tp", sums.nn[busy])[..., None, None],
        estimate[busy, :banded].swapaxes(1, 2),
    )
    critical = np.full(count.shape, 1.96)
    critical[busy] = critical_values(np.nan_to_num(joint[..., 1:, 1:]), seed)
    return Averages(cuts, estimate, covariance, critical)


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
