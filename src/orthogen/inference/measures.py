"""The quantities that population answers average, and each origin's influence on them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from orthogen.inference.targeting import UNCOUNTED, Chain, Targeting
from orthogen.scales.outcomes import Outcome

LEAST_SURVIVAL = 0.05


@dataclass(frozen=True)
class Measure:
    """A measured outcome, the risk of some events, or a composite of the two.

    Attributes:
        outcome: Its name and units.
        column: Its place among the measured outcomes, or None for a risk of events.
        events: Those whose risk it is, from 1.
        event_at: For a composite, the value that stands for the event: an infinity. A competing event has
            the other one. Otherwise None, and a measured outcome is taken among those without an event.
    """

    outcome: Outcome
    column: int | None
    events: tuple[int, ...] = ()
    event_at: float | None = None

    @property
    def is_plain(self) -> bool:
        return self.column is not None and self.event_at is None


def measures_of(outcomes: Sequence[Outcome], events: Sequence[str] = ()) -> list[Measure]:
    """First an encoding's `answers`. Saved averages are in this order."""
    measures = [Measure(outcome, j) for j, outcome in enumerate(outcomes)]
    measures += [Measure(Outcome.binary(name), None, (kind,)) for kind, name in enumerate(events, 1)]
    if len(events) > 1:
        measures.append(Measure(Outcome.binary(" or ".join(events)), None, (1, 2)))
    for side in (-math.inf, math.inf) if events else ():
        measures += [Measure(outcome, j, event_at=side) for j, outcome in enumerate(outcomes)]
    return measures


class Influence(NamedTuple):
    """An average is the sum of `values` over that of `counts`. Both are 0 at an origin that is not counted.

    Attributes:
        values: (origins, statistics).
        counts: 1; or, among survivors, the origin's influence on their share, (origins,).
    """

    values: Tensor
    counts: Tensor


@dataclass(frozen=True)
class Statistics:
    """Some of a measure's under one plan: the chance of lying below each of the `cuts`, or else its mean.

    Attributes:
        reach: How far from 0 a standardised outcome counts in a mean.
    """

    targeting: Targeting
    measure: Measure
    cuts: tuple[float, ...] = ()
    reach: float = math.inf

    def influence(self, slot: Tensor) -> Influence:
        """`slot` is as for `Targeting.influence`."""
        targeting = self.targeting
        measure = self.measure
        if measure.column is None:
            risks = targeting.influence(targeting.risks, slot)[:, [kind - 1 for kind in measure.events]]
            return Influence(risks.sum(1, keepdim=True), (slot != UNCOUNTED).double())
        slot = slot.masked_fill(~targeting.measured, UNCOUNTED)
        counts = (slot != UNCOUNTED).double()
        if not counts.any() or not (measure.is_plain or self.cuts):  # a composite has no mean
            return Influence(counts.new_zeros(len(counts), len(self.cuts) or 1), counts)
        values = targeting.influence(self._chain, slot)
        if not targeting.cohort.events:
            return Influence(values, counts)
        risks = targeting.influence(targeting.risks, slot)
        if measure.event_at is None:
            return Influence(values, counts - risks.sum(1))
        lowest = risks[:, :1] if measure.event_at < 0 else risks[:, 1:]
        return Influence(values + lowest.sum(1, keepdim=True), counts)

    def pseudo_outcomes(self, counted: Tensor) -> Tensor:
        """For each `counted` origin, a noisy value whose mean given the history is the first statistic's."""
        targeting = self.targeting
        values, counts = self.influence(torch.where(counted, 0, UNCOUNTED))
        if not (self.measure.is_plain and targeting.cohort.events):
            return values[:, 0]
        first = targeting.stages[0]
        later = (1 - first.later_risks.sum(1)).clamp(min=LEAST_SURVIVAL)
        spared = 1 - first.hazards.sum(1)
        both = torch.stack([self._chain.onward[0][:, 0], later], 1) * spared.clamp(min=1e-6)[:, None]
        weighted, survival = first.options.total(both, len(counts)).T
        expected = weighted / survival
        survival = survival.clamp(min=LEAST_SURVIVAL)
        return expected + (values[:, 0] - expected * counts) / survival

    @cached_property
    def _chain(self) -> Chain:
        column = self.measure.column
        assert column is not None
        return (
            self.targeting.below(column, self.cuts) if self.cuts else self.targeting.mean(column, self.reach)
        )
