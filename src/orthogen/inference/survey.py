"""A study's population averages, over everyone and over supported patients, in a form that may be saved."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np
import torch
from torch import Tensor

from orthogen.data.cohort import Cohort
from orthogen.data.limits import MIN_DISCLOSED
from orthogen.data.scaling import Array
from orthogen.diagnostics.shortfall import Shortfall
from orthogen.diagnostics.support import Support
from orthogen.inference.averages import POOLED, Averages, Followers, Group, population_averages, recorded
from orthogen.learning.windows import Windows
from orthogen.tables.outcomes import Outcome
from orthogen.training.seeds import derive_seed

DOMINANT = 0.9  # of a mean's variance


@dataclass(frozen=True)
class Tally:
    """The averages of one `Group`. Those that could reveal a patient are NaN.

    Attributes:
        plans: Places among the study's plans.
        averages: One per outcome.
        dominated: Whether a few patients' extreme outcomes make up the mean, (outcomes, slots, plans).
    """

    plans: list[int]
    followers: Followers
    averages: list[Averages]
    dominated: Array


@dataclass(frozen=True)
class Survey:
    """The training patients under every plan. It holds their rows, so it is never saved."""

    windows: list[Windows]
    outcomes: Sequence[Outcome]
    supports: Mapping[str, Support]

    @property
    def cohort(self) -> Cohort:
        return self.windows[0].cohort

    @cached_property
    def shortfalls(self) -> list[Shortfall]:
        return [Shortfall.of(w, self.supports[w.plan.name]) for w in self.windows]

    @cached_property
    def everyone(self) -> Group:
        return Group.everyone(self.windows)

    @cached_property
    def excluded(self) -> list[Tensor]:
        return [short.excluded(w) for short, w in zip(self.shortfalls, self.windows, strict=True)]

    @cached_property
    def follows(self) -> list[Tensor]:
        return [w.followed[:, -1] for w in self.windows]

    def supported(self, plans: Sequence[int]) -> Group:
        members = ~torch.stack([self.excluded[p] for p in plans]).any(0)
        return replace(Group.of(self.windows, list(plans), members), bands=len(plans) == 1)

    def count(self, plan: int, rows: Tensor) -> Array:
        """The patients that a mask of rows has in each of a plan's slots."""
        in_pool = self.cohort.patients_in(rows & self.everyone.pooled[self.cohort.step, plan])
        return np.append(self.cohort.by_step(rows).double().numpy(), in_pool)

    def averages(self, outcome: int, cuts: Sequence[float], groups: Sequence[Group]) -> list[Averages]:
        seed = derive_seed(self.windows[0].nuisances.problem.seed, "population") >> 1
        return population_averages(self.windows, self.outcomes, outcome, cuts, seed, groups)

    def tallies(self, cuts: Sequence[Sequence[float]]) -> list[Tally]:
        """That of everyone, and then one for each plan and each comparable pair that leaves someone out."""
        places = range(len(self.windows))
        pairs = [
            (p, q) for p, q in combinations(places, 2) if self.windows[p].plan.tau == self.windows[q].plan.tau
        ]
        choices = [*((p,) for p in places), *pairs]
        groups = [self.everyone]
        groups += [self.supported(plans) for plans in choices if any(self.excluded[p].any() for p in plans)]
        by_outcome = [self.averages(j, points, groups) for j, points in enumerate(cuts)]
        return [
            self._tally(group, [averages[g] for averages in by_outcome]) for g, group in enumerate(groups)
        ]

    def _tally(self, group: Group, averages: list[Averages]) -> Tally:
        followers = Followers.of(self.windows, [short.lacking for short in self.shortfalls], group)
        few = (followers.patients < MIN_DISCLOSED) | (
            (followers.followers > 0) & (followers.effective < MIN_DISCLOSED)
        )
        for column, plan in enumerate(group.plans):
            for rows in self._singled_out(group, plan):
                few[:, column] |= revealing(self.cohort, rows, group.pooled[:, column])
        dominated = np.stack([self._dominated(group, j, found) for j, found in enumerate(averages)])
        kept = [without(found, few, extreme) for found, extreme in zip(averages, dominated, strict=True)]
        return Tally(group.plans, followers, kept, dominated)

    def _singled_out(self, group: Group, plan: int) -> Iterator[Tensor]:
        """The origins whose outcomes alone are in a plan's average, or in its difference from another."""
        origins = self.windows[plan].origins
        follows = self.follows[plan]
        yield follows & group.members
        for earlier in range(plan):
            if self.windows[earlier].plan.tau == self.windows[plan].plan.tau:
                yield (follows ^ self.follows[earlier]) & group.members
        if group is not self.everyone:
            for wider in (self.everyone.members, *(~self.excluded[p] for p in group.plans)):
                yield origins & wider & ~group.members

    def _dominated(self, group: Group, outcome: int, averages: Averages) -> np.ndarray:
        """Outcomes past the reach belong to fewer than five patients, by its definition."""
        extremes = []
        for w in self.windows:
            y = recorded(w, outcome)
            extremes.append(w.uncapped_ratios[:, -1] * y * (y.abs() > self.outcomes[outcome].reach))
        count = group.totals(group.entries([w.origins for w in self.windows]))
        theirs = group.totals(group.entries(extremes).square())
        variance = np.einsum("tpp->tp", averages.covariance[:, 0])
        dominated = (theirs > 0) & (theirs > DOMINANT * variance * count**2)
        dominated[POOLED] |= (dominated[:POOLED] & group.pooled.numpy()).any(0)
        return dominated


def revealing(cohort: Cohort, rows: Tensor, pooled: Tensor) -> np.ndarray:
    """The slots in which a mask of rows has very few patients. The pool can give them away too."""
    patients = cohort.by_step(rows)
    few = (patients > 0) & (patients < MIN_DISCLOSED)
    in_pool = cohort.patients_in(rows & (few & pooled)[cohort.step])
    return np.append(few.numpy(), 0 < in_pool < MIN_DISCLOSED)


def without(averages: Averages, slots: np.ndarray, means: np.ndarray) -> Averages:
    """Blanks every statistic in the `slots`, and the mean alone in the `means`. Both are (slots, plans)."""
    hidden = np.where(slots, np.nan, 1.0)[:, None].repeat(averages.estimate.shape[1], axis=1)
    hidden[:, 0][means] = np.nan
    covariance = averages.covariance * hidden[..., None] * hidden[..., None, :]
    return replace(averages, estimate=averages.estimate * hidden, covariance=covariance)
