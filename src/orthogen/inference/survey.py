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
from orthogen.inference.averages import POOLED, Averages, Followers, Group, population_averages
from orthogen.inference.measures import Measure, recorded
from orthogen.learning.windows import Windows
from orthogen.training.seeds import derive_seed

DOMINANT = 0.9  # of a mean's variance
Cuts = Mapping[int, Sequence[float]]
"""By the measure's place."""


@dataclass(frozen=True)
class Tally:
    """The averages of one `Group`. Those that could reveal a patient are NaN.

    Attributes:
        plans: Places among the survey's plans.
        averages: One per measure.
        dominated: Whether a few patients' extreme outcomes make up the mean, (measures, slots, plans).
        survivors: With events and measured outcomes, the followers who have those and no event.
    """

    plans: list[int]
    followers: Followers
    averages: list[Averages]
    dominated: Array
    survivors: Followers | None = None


@dataclass(frozen=True)
class Survey:
    """The training patients under every plan. It holds their rows, so it is never saved."""

    windows: list[Windows]
    measures: Sequence[Measure]
    supports: Mapping[str, Support]

    @property
    def cohort(self) -> Cohort:
        return self.windows[0].cohort

    @cached_property
    def shortfalls(self) -> list[Shortfall]:
        return [Shortfall.of(w, self.supports[w.plan.name]) for w in self.windows]

    @cached_property
    def lacking(self) -> list[Tensor]:
        return [short.lacking for short in self.shortfalls]

    @cached_property
    def everyone(self) -> Group:
        return Group.everyone(self.windows)

    @cached_property
    def excluded(self) -> list[Tensor]:
        return [short.excluded(w) for short, w in zip(self.shortfalls, self.windows, strict=True)]

    @cached_property
    def follows(self) -> list[Tensor]:
        return [w.final_ratios > 0 for w in self.windows]

    @cached_property
    def narrowed(self) -> list[Group]:
        """A group for each plan and each comparable pair that leaves someone out."""
        places = range(len(self.windows))
        pairs = [
            (p, q) for p, q in combinations(places, 2) if self.windows[p].plan.tau == self.windows[q].plan.tau
        ]
        choices = [*((p,) for p in places), *pairs]
        return [self.supported(plans) for plans in choices if any(self.excluded[p].any() for p in plans)]

    def supported(self, plans: Sequence[int]) -> Group:
        members = ~torch.stack([self.excluded[p] for p in plans]).any(0)
        return replace(Group.of(self.windows, list(plans), members), bands=len(plans) == 1)

    def count(self, plan: int, rows: Tensor) -> Array:
        """The patients that a mask of rows has in each of a plan's slots."""
        in_pool = self.cohort.patients_in(rows & self.everyone.pooled[self.cohort.step, plan])
        return np.append(self.cohort.by_step(rows).double().numpy(), in_pool)

    def averages(self, cuts: Cuts, groups: Sequence[Group]) -> list[dict[int, Averages]]:
        seed = derive_seed(self.windows[0].nuisances.problem.seed, "population") >> 1
        return population_averages(self.windows, self.measures, cuts, seed, groups)

    def tallies(self, cuts: Cuts, groups: Sequence[Group], private: bool = True) -> list[Tally]:
        """`cuts` has every measure. Tallies that are not `private` must never be saved."""
        tallies = [self._tally(*pair) for pair in zip(groups, self.averages(cuts, groups), strict=True)]
        return [self._private(*pair) for pair in zip(groups, tallies, strict=True)] if private else tallies

    def _tally(self, group: Group, averages: dict[int, Averages]) -> Tally:
        has_survivors = self.cohort.events and self.cohort.outcomes
        return Tally(
            plans=group.plans,
            followers=Followers.of(self.windows, self.lacking, group),
            averages=list(averages.values()),
            dominated=np.stack([self._dominated(group, self.measures[j], x) for j, x in averages.items()]),
            survivors=Followers.of(self.windows, self.lacking, group, True) if has_survivors else None,
        )

    def _private(self, group: Group, tally: Tally) -> Tally:
        few = self._few(group, tally.followers, self.follows)
        few_measured = few
        if tally.survivors is not None:
            measured = [follows & w.described for follows, w in zip(self.follows, self.windows, strict=True)]
            few_measured = few | self._few(group, tally.survivors, measured)
        kept = [
            without(found, few if measure.column is None else few_measured, extreme)
            for measure, found, extreme in zip(self.measures, tally.averages, tally.dominated, strict=True)
        ]
        return replace(tally, averages=kept)

    def _few(self, group: Group, followers: Followers, follows: list[Tensor]) -> np.ndarray:
        """Where an average rests on so few that it could reveal them, (slots, plans)."""
        few = (followers.patients < MIN_DISCLOSED) | (
            (followers.followers > 0) & (followers.effective < MIN_DISCLOSED)
        )
        for column, plan in enumerate(group.plans):
            for rows in self._singled_out(group, plan, follows):
                few[:, column] |= revealing(self.cohort, rows, group.pooled[:, column])[-group.slot_count :]
        return few

    def _singled_out(self, group: Group, plan: int, follows: list[Tensor]) -> Iterator[Tensor]:
        """The origins whose outcomes alone are in a plan's average, or in its difference from another."""
        origins = self.windows[plan].origins
        yield follows[plan] & group.members
        for earlier in range(plan):
            if self.windows[earlier].plan.tau == self.windows[plan].plan.tau:
                yield (follows[plan] ^ follows[earlier]) & group.members
        if not group.members.all():
            yield origins & ~group.members
            for p in group.plans:
                yield origins & ~self.excluded[p] & ~group.members

    def _dominated(self, group: Group, measure: Measure, averages: Averages) -> np.ndarray:
        """Outcomes past the reach belong to fewer than five patients, by its definition."""
        variance = np.einsum("tpp->tp", averages.covariance[:, 0])
        if measure.column is None or not measure.is_plain:
            return np.zeros(variance.shape, bool)
        mine = {p: self.windows[p] for p in group.plans}
        extremes = {}
        for p, w in mine.items():
            y = recorded(w, measure.column)
            extremes[p] = w.final_ratios * y * (y.abs() > measure.outcome.reach)
        count = group.totals(group.entries({p: w.origins for p, w in mine.items()}))
        theirs = group.totals(group.entries(extremes).square())
        dominated = (theirs > 0) & (theirs > DOMINANT * variance * count**2)
        if group.by_step:
            dominated[POOLED] |= (dominated[:POOLED] & group.pooled.numpy()).any(0)
        return dominated


def revealing(cohort: Cohort, rows: Tensor, pooled: Tensor) -> np.ndarray:
    """The slots in which a mask of rows has very few patients. The pool can give them away too."""
    index = np.flatnonzero(rows.numpy())
    step = cohort.layout.step[index]
    patients = np.bincount(step, minlength=cohort.steps)
    few = (patients > 0) & (patients < MIN_DISCLOSED)
    in_pool = len(np.unique(cohort.layout.patient[index[(few & pooled.numpy())[step]]]))
    return np.append(few, 0 < in_pool < MIN_DISCLOSED)


def without(averages: Averages, slots: np.ndarray, means: np.ndarray) -> Averages:
    """Blanks every statistic in the `slots`, and the mean alone in the `means`. Both are (slots, plans)."""
    hidden = np.where(slots, np.nan, 1.0)[:, None].repeat(averages.estimate.shape[1], axis=1)
    hidden[:, 0][means] = np.nan
    covariance = averages.covariance * hidden[..., None] * hidden[..., None, :]
    return replace(averages, estimate=averages.estimate * hidden, covariance=covariance)
