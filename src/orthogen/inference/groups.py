"""The patients over whom averages are taken, and how many of them follow each plan.

Averages are kept by slot: one for each step as the decision, and a last one that pools them all.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from orthogen.data.cohort import Cohort
from orthogen.data.cohort import sums as summed
from orthogen.data.limits import MIN_DISCLOSED
from orthogen.data.scaling import Array
from orthogen.inference.targeting import UNCOUNTED
from orthogen.learning.windows import Windows


@dataclass(frozen=True)
class Followers:
    """How much data stands behind each average. Every array is (slots, plans).

    Attributes:
        clusters: Where patients are not independent, the effective number of clusters.
    """

    patients: Array
    followers: Array
    effective: Array
    mean_ratio: Array
    unsupported: Array
    clusters: Array | None = None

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
            clusters=None if group.cohort.clusters is None else group.effective_clusters(ratios),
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
    def of(
        cls, windows: Sequence[Windows], plans: list[int], members: Tensor, by_step: bool = True
    ) -> "Group":
        """Plans of one length pool the same steps, so that they can be compared.

        A step with very few patients is left out, since the pool less the other steps would reveal them.
        """
        cohort = windows[0].cohort
        least = MIN_DISCLOSED if by_step else 1
        enough = torch.stack([cohort.by_step(w.origins & members) >= least for w in windows], -1)
        taus = torch.tensor([w.plan.tau for w in windows])
        pooled = torch.stack([enough[:, taus == taus[p]].all(1) for p in plans], -1)
        return cls(cohort, plans, members, pooled, by_step=by_step)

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

    def slots_at(self, rows: np.ndarray, column: int, pooling: bool) -> Tensor:
        """For a plan's origins: each one's step, or else 0 if it is in the pool; or UNCOUNTED."""
        step = self.cohort.step[rows]
        if pooling:
            return torch.where(self.members[rows] & self.pooled[step, column], 0, UNCOUNTED)
        return step.masked_fill(~self.members[rows], UNCOUNTED)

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
        return kish(ratios, self.slots, self.slot_count)

    def effective_clusters(self, ratios: Tensor) -> Array:
        """The same, with each cluster as one."""
        cohort = self.cohort
        cluster = torch.cat([cohort.unit[self.members & self.by_step], cohort.cluster_of])
        slot, cell = cells_of(self.slots, cluster)
        return kish(summed(ratios, cell, len(slot)), slot, self.slot_count)


def cells_of(slot: Tensor, unit: Tensor) -> tuple[Tensor, Tensor]:
    """For the distinct pairs of a slot and a unit: each one's slot, in order; and each given pair's place."""
    units = int(unit.max()) + 1 if len(unit) else 1
    keys, cell = np.unique((slot * units + unit).numpy(), return_inverse=True)
    return torch.from_numpy(keys // units), torch.from_numpy(cell)


def kish(weights: Tensor, slot: Tensor, slots: int) -> Array:
    squares = summed(weights.square(), slot, slots).numpy()
    return summed(weights, slot, slots).numpy() ** 2 / np.where(squares > 0, squares, np.inf)
