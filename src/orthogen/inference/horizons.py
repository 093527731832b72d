"""Population averages after each of a plan's steps, from one decision."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from orthogen.diagnostics.barriers import MOST_UNSUPPORTED
from orthogen.diagnostics.shortfall import Shortfall, fit_support
from orthogen.inference.groups import Group
from orthogen.inference.survey import Cuts, Survey, Tally
from orthogen.tables.starts import POOLED


@dataclass(frozen=True)
class Horizons:
    """Tallies with one slot. Their plans are beginnings of the study's, and their covariances span those.

    Attributes:
        slots: For each of the study's plans, the decision, or None if it was left out.
        owners: For each beginning, the place of its plan.
        lengths: And its horizon.
        everyone: Over all patients.
        supported: Over those who have support for the whole of one plan or a pair.
    """

    slots: list[int | None]
    owners: list[int]
    lengths: list[int]
    everyone: Tally
    supported: list[Tally]

    def tally(self, plans: Sequence[int] | None) -> Tally:
        """Among those with support for these plans, or among everyone."""
        if plans is None:
            return self.everyone
        return next(t for t in self.supported if {self.owners[k] for k in t.plans} == set(plans))

    def columns(self, tally: Tally, plan: int) -> dict[int, int]:
        """A plan's, by horizon."""
        return {self.lengths[k]: column for column, k in enumerate(tally.plans) if self.owners[k] == plan}


@dataclass(frozen=True)
class HorizonSurvey(Survey):
    """Its plans are the beginnings of some in the `whole` survey.

    Attributes:
        owners: As in `Horizons`, like `slots`.
    """

    whole: Survey
    owners: list[int]
    slots: Mapping[int, int]

    @classmethod
    def beginning(cls, whole: Survey, slots: Mapping[int, int]) -> "HorizonSurvey":
        """`slots` has a decision for each plan that is wanted."""
        targetings = []
        owners = []
        for owner, slot in slots.items():
            windows = whole.windows[owner]
            plan = windows.plan
            starts = whole.everyone.pooled[:, owner].nonzero()[:, 0].tolist() if slot == POOLED else [slot]
            for horizon in range(1, plan.tau + 1):
                if whole.cohort.origin_steps(horizon)[starts].all():
                    first = windows.under(replace(plan, stages=plan.stages[:horizon], starts=tuple(starts)))
                    targetings.append(replace(whole.targetings[owner], windows=first))
                    owners.append(owner)
        common: dict[str, Any] = {part.name: getattr(whole, part.name) for part in fields(Survey)}
        common["targetings"] = targetings
        return cls(**common, whole=whole, owners=owners, slots=slots)

    @cached_property
    def lacking(self) -> list[Tensor]:
        """A plan's first steps may have support where its later ones do not."""
        found = []
        for windows, owner in zip(self.windows, self.owners, strict=True):
            lacking = self.whole.lacking[owner] * windows.origins
            is_whole = windows.plan.tau == self.whole.windows[owner].plan.tau
            if (
                not is_whole
                and lacking[self.members].sum() > MOST_UNSUPPORTED * windows.origins[self.members].sum()
            ):
                barriers = [
                    x for x in self.supports[windows.plan.name].barriers if x.stage < windows.plan.tau
                ]
                support = fit_support(windows, self.regressor, barriers)
                lacking = Shortfall.of(windows, support).lacking(windows, self.members)
            found.append(lacking)
        return found

    @cached_property
    def excluded(self) -> list[Tensor]:
        return [self.whole.excluded[owner] for owner in self.owners]

    def horizons(self, cuts: Cuts, narrowed: Sequence[Group], private: bool = True) -> Horizons:
        """`narrowed` has groups of the whole survey. Those that leave nobody out here are passed over."""
        groups = [self._within(self.whole.everyone), *map(self._within, narrowed)]
        groups[1:] = [
            g
            for g in groups[1:]
            if any((self.windows[k].origins & self.members & ~g.members).any() for k in g.plans)
        ]
        everyone, *supported = self.tallies(cuts, groups, private)
        return Horizons(
            slots=[self.slots.get(p) for p in range(len(self.whole.windows))],
            owners=self.owners,
            lengths=[windows.plan.tau for windows in self.windows],
            everyone=everyone,
            supported=supported,
        )

    def _within(self, group: Group) -> Group:
        plans = [k for k, owner in enumerate(self.owners) if owner in group.plans]
        pooled = torch.stack([self.windows[k].plan.origin_steps(self.cohort) for k in plans], 1)
        return replace(group, plans=plans, pooled=pooled, bands=False, by_step=False)
