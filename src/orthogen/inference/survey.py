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
from orthogen.diagnostics.barriers import find_barriers
from orthogen.diagnostics.shortfall import Shortfall, fit_support
from orthogen.diagnostics.support import Support
from orthogen.inference.averages import Averages, population_averages
from orthogen.inference.groups import Followers, Group
from orthogen.inference.measures import Measure, measures_of
from orthogen.inference.request import Request
from orthogen.inference.targeting import Targeting
from orthogen.learning.dose_ratios import dose_factors
from orthogen.learning.expectations import Expectations
from orthogen.learning.nuisances import Nuisances
from orthogen.learning.regressed_chances import regressed_chances
from orthogen.learning.windows import Windows
from orthogen.plans.plan import Plan
from orthogen.plans.ratios import Chances
from orthogen.plans.rules import rules_of
from orthogen.regression.crossfit import Regressor
from orthogen.tables.design import TRAIN, Design
from orthogen.tables.starts import FIRST, POOLED
from orthogen.training.runtime import Runtime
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
    """The training patients under every plan. It holds their rows, so it is never saved.

    Attributes:
        members: A mask of the rows that it is about, if they are a subgroup.
        guarded: Other sets of rows, which its averages must not give away together with other saved ones.
        from_first: Whether the members are patients' first origins, which have one slot.
    """

    design: Design
    targetings: list[Targeting]
    measures: Sequence[Measure]
    supports: Mapping[str, Support]
    shortfalls: list[Shortfall]
    members: Tensor
    guarded: Sequence[Tensor]
    from_first: bool

    @classmethod
    def of(cls, design: Design, request: Request, supports: Mapping[str, Support] | None = None) -> "Survey":
        """Fits the regressions of treatment and loss, and the `supports` unless a model has them."""
        encoding = design.encoding
        regressor = Regressor(design.cohort, derive_seed(request.seed, "regressions"))
        chances = regressed_chances(regressor)
        expectations = Expectations(regressor, chances, [y.reach for y in encoding.outcomes])
        any_plan = study_windows(design, Nuisances(request.problem(design, Runtime())), chances)
        if design.cohort.doses is not None:
            steps = {
                rule for plan in design.plans.values() for _, rule in rules_of(plan) if rule.changes_doses
            }
            any_plan.memo["factors"] = {step: dose_factors(step, regressor, chances) for step in steps}
        windows = [any_plan.under(plan) for plan in design.plans.values()]
        supports = supports or {
            w.plan.name: fit_support(w, regressor, find_barriers(w.plan, design.cohort, encoding))
            for w in windows
        }
        return cls(
            design=design,
            targetings=[Targeting(w, expectations) for w in windows],
            measures=measures_of(encoding.outcomes, encoding.roles.events),
            supports=supports,
            shortfalls=[Shortfall.of(w, supports[w.plan.name]) for w in windows],
            members=torch.ones_like(design.cohort.at_risk),
            guarded=(),
            from_first=False,
        ).starting(request.at)

    def starting(self, at: object) -> "Survey":
        """Of all patients: from each one's first eligible time if `at` says so, and otherwise from any."""
        members = self.design.first_origins if at == FIRST else torch.ones_like(self.members)
        return replace(self, members=members, from_first=at == FIRST)

    @property
    def cohort(self) -> Cohort:
        return self.design.cohort

    @property
    def regressor(self) -> Regressor:
        return self.targetings[0].expectations.regressor

    @property
    def windows(self) -> list[Windows]:
        return [targeting.windows for targeting in self.targetings]

    @cached_property
    def lacking(self) -> list[Tensor]:
        return [x.lacking(w, self.members) for x, w in zip(self.shortfalls, self.windows, strict=True)]

    @cached_property
    def everyone(self) -> Group:
        return Group.of(self.windows, list(range(len(self.targetings))), self.members, not self.from_first)

    @cached_property
    def excluded(self) -> list[Tensor]:
        pairs = zip(self.shortfalls, self.windows, strict=True)
        return [short.excluded(w, self.members) for short, w in pairs]

    @cached_property
    def follows(self) -> list[Tensor]:
        return [w.final_ratios > 0 for w in self.windows]

    @property
    def pairs(self) -> list[tuple[int, int]]:
        """Of the plans that can be compared."""
        taus = [w.plan.tau for w in self.windows]
        return [(p, q) for p, q in combinations(range(len(taus)), 2) if taus[p] == taus[q]]

    @cached_property
    def narrowed(self) -> list[Group]:
        """A group for each plan and each comparable pair that leaves someone out."""
        choices = [*((p,) for p in range(len(self.targetings))), *self.pairs]
        return [self.supported(plans) for plans in choices if any(self.excluded[p].any() for p in plans)]

    def within(self, members: Tensor, guarded: Sequence[Tensor] = ()) -> "Survey":
        return replace(self, members=members & self.members, guarded=guarded)

    def supported(self, plans: Sequence[int]) -> Group:
        members = self.members & ~torch.stack([self.excluded[p] for p in plans]).any(0)
        return replace(
            Group.of(self.windows, list(plans), members, not self.from_first), bands=len(plans) == 1
        )

    def unsupported(self, plan: int) -> dict[str, Array]:
        """For each kind of patient that lacks support for a plan, in words, how many do in each slot."""
        windows = self.windows[plan]
        kinds = self.shortfalls[plan].kinds(windows, self.supports[windows.plan.name], self.design.encoding)
        counts = {}
        for text, everywhere in kinds.items():
            rows = everywhere & self.members
            in_pool = self.cohort.patients_in(rows & self.everyone.pooled[self.cohort.step, plan])
            counts[text] = np.append(self.cohort.by_step(rows).double().numpy(), in_pool)
        return counts

    def averages(self, cuts: Cuts, groups: Sequence[Group]) -> list[dict[int, Averages]]:
        return population_averages(self.targetings, self.measures, cuts, groups)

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
                if self.from_first:
                    few[:, column] |= (
                        0 < self.cohort.patients_in(rows & self.design.first_origins) < MIN_DISCLOSED
                    )
                else:
                    few[:, column] |= revealing(self.cohort, rows, group.pooled[:, column])[
                        -group.slot_count :
                    ]
        return few

    def _singled_out(self, group: Group, plan: int, follows: list[Tensor]) -> Iterator[Tensor]:
        """The origins whose outcomes alone are in a plan's average, or in its difference from another."""
        origins = self.windows[plan].origins
        yield follows[plan] & group.members
        for earlier in range(plan):
            if self.windows[earlier].plan.tau == self.windows[plan].plan.tau:
                differs = follows[plan] ^ follows[earlier]
                if self.windows[plan].plan.is_open or self.windows[earlier].plan.is_open:
                    differs |= ~self.windows[plan].final_ratios.isclose(self.windows[earlier].final_ratios)
                yield differs & group.members
        if not group.members.all():
            yield origins & ~group.members
            yield origins & self.members & ~group.members
            for p in group.plans:
                yield origins & self.members & ~self.excluded[p] & ~group.members
        for rows in [~self.members, *self.guarded] if not self.members.all() else []:
            yield origins & rows
            yield follows[plan] & rows

    def _dominated(self, group: Group, measure: Measure, averages: Averages) -> np.ndarray:
        """Outcomes past the reach belong to fewer than five patients, by its definition."""
        variance = np.einsum("tpp->tp", averages.covariance[:, 0])
        if measure.column is None or not measure.is_plain:
            return np.zeros(variance.shape, bool)
        mine = {p: self.windows[p] for p in group.plans}
        extremes = {}
        for p, w in mine.items():
            y = self.targetings[p].expectations.outcomes[w.last_rows, measure.column]
            extremes[p] = w.final_ratios * y * (y.abs() > measure.outcome.reach)
        count = group.totals(group.entries({p: w.origins for p, w in mine.items()}))
        theirs = group.totals(group.entries(extremes).square())
        dominated = (theirs > 0) & (theirs > DOMINANT * variance * count**2)
        if group.by_step:
            dominated[POOLED] |= (dominated[:POOLED] & group.pooled.numpy()).any(0)
        return dominated


def study_windows(design: Design, nuisances: Nuisances, chances: Chances) -> Windows:
    """Of no plan yet. Each patient has networks that were not fitted to them, should any be needed."""
    cohort = design.cohort
    fold_of = nuisances.spread(cohort)
    fold_of[design.part == TRAIN] = nuisances.problem.fold_of
    return Windows(nuisances, Plan("", ()), cohort, fold_of, {"chances": chances})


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
