"""Cross-fitted doubly robust population averages, with covariances clustered by patient.

Averages are kept by slot: one for each step as the decision, and a last one that pools them all.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from orthogen.data.cohort import Cohort
from orthogen.data.cohort import sums as summed
from orthogen.data.limits import MIN_DISCLOSED
from orthogen.data.scaling import Array
from orthogen.diagnostics.calibration import LEAST_EFFECTIVE_PATIENTS
from orthogen.inference.measures import Measure, influence_values
from orthogen.learning.windows import Windows

BAND_SIMULATIONS = 4000
ROWS_PER_BLOCK = 40_000
VALUES_PER_BLOCK = 20_000_000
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
    def of(
        cls, windows: Sequence[Windows], lacking: Sequence[Tensor], group: "Group", survivors: bool = False
    ) -> "Followers":
        """`lacking` has, per plan, how far each origin counts as unsupported.

        With `survivors`, only those count as followers who have no event and are measured.
        """
        mine = {p: windows[p] for p in group.plans}
        origins = group.entries({p: w.origins for p, w in mine.items()})
        ratios = group.entries(
            {p: w.final_ratios * (w.described if survivors else 1) for p, w in mine.items()}
        )
        count = group.totals(origins).clip(min=1)
        effective = group.effective(ratios)
        if group.cohort.shape.ends:
            # Followers whose course ends early say nothing of the share of patients who would go on.
            early = group.entries(
                {p: w.final_ratios * w.cohort.ended_within(w.plan.tau - 1) for p, w in mine.items()}
            )
            late = group.entries({p: w.final_ratios for p, w in mine.items()}) - early
            going_on = (1 - group.totals(early) / count).clip(min=1e-3)
            effective = np.minimum(effective, group.effective(late).clip(min=1) / going_on**2)
        return cls(
            patients=group.totals(origins > 0),
            followers=group.totals(ratios > 0),
            effective=effective,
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
        by_step: Whether each step has a slot. Otherwise there is only the pool.
    """

    cohort: Cohort
    plans: list[int]
    members: Tensor
    pooled: Tensor
    bands: bool = True
    by_step: bool = True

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
    def slot_count(self) -> int:
        return self.cohort.steps * self.by_step + 1

    @cached_property
    def slots(self) -> Tensor:
        """Of each entry."""
        pool = torch.full((len(self.cohort),), self.slot_count - 1)
        return torch.cat([self.cohort.step[self.members], pool]) if self.by_step else pool

    @cached_property
    def _pooled_rows(self) -> list[Tensor]:
        return [(steps[self.cohort.step] & self.members).nonzero()[:, 0] for steps in self.pooled.T]

    def entries(self, by_plan: Sequence[Tensor] | Mapping[int, Tensor]) -> Tensor:
        """From every plan's (rows, ...) to the group's (entries, ..., plans)."""
        columns = []
        for plan, rows in zip(self.plans, self._pooled_rows, strict=True):
            values = by_plan[plan]
            pool = summed(values[rows].double(), self.cohort.patient[rows], len(self.cohort))
            columns.append(torch.cat([values[self.members].double(), pool]) if self.by_step else pool)
        return torch.stack(columns, -1)

    def totals(self, entries: Tensor) -> Array:
        """Sums by slot, (slots, ..., plans)."""
        return summed(entries.double(), self.slots, self.slot_count).numpy()

    def effective(self, ratios: Tensor) -> Array:
        """Kish's size of some entries, by slot."""
        squares = self.totals(ratios.square())
        return self.totals(ratios) ** 2 / np.where(squares > 0, squares, np.inf)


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
        slots = group.slot_count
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


def patient_blocks(cohort: Cohort, rows: int) -> Iterator[slice]:
    starts = np.flatnonzero(np.diff(cohort.layout.offsets[:-1] // rows, prepend=-1))
    return (slice(start, stop) for start, stop in pairwise([*starts.tolist(), len(cohort)]))


def population_averages(
    windows: Sequence[Windows],
    measures: Sequence[Measure],
    cuts: Mapping[int, Sequence[float]],
    seed: int,
    groups: Sequence[Group],
) -> list[dict[int, Averages]]:
    """By group, those of the measures that have `cuts`.

    Sums are taken block by block, so memory does not grow with the cohort.
    """
    offsets = windows[0].cohort.layout.offsets
    totals = [{j: Sums.zeros(group, 1 + len(points)) for j, points in cuts.items()} for group in groups]
    width = len(windows) * sum(1 + len(points) for points in cuts.values())
    for number, block in enumerate(
        patient_blocks(windows[0].cohort, min(ROWS_PER_BLOCK, VALUES_PER_BLOCK // width))
    ):
        first = windows[0].select(block)
        found = [influence_values(first.under(w.plan), measures, cuts, seed + number) for w in windows]
        rows = slice(offsets[block.start], offsets[block.stop])
        for whole, by_measure in zip(groups, totals, strict=True):
            group = replace(whole, cohort=first.cohort, members=whole.members[rows])
            slots, order = group.slots.sort(stable=True)
            for j, running in by_measure.items():
                s = group.entries([influence[j].values for influence in found])
                n = group.entries([influence[j].counts for influence in found])
                for slot, entries in enumerate(order.split(slots.bincount().tolist())):
                    running.add(slot, s[entries], n[entries])
    return [
        {j: averages_from(running, np.array(cuts[j], float), seed) for j, running in by_measure.items()}
        for by_measure in totals
    ]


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
            errors = vectors * np.sqrt(values.clip(min=0)) @ noise.T
            critical[index] = max(1.96, np.quantile(np.abs(errors).max(0), 0.95))
    return critical
