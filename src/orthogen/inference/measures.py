"""The quantities that population answers average, and each origin's influence on them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from orthogen.data.marks import Marked
from orthogen.learning.windows import Windows
from orthogen.tables.outcomes import Outcome

DRAWS = 8
DRAWS_OF_SEVERAL = 16  # later outcomes' draws are less evenly spread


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
    """An average is the sum of `values` over that of `counts`.

    Attributes:
        values: Of the mean and of each 1{y < cut}, (rows, statistics).
        counts: 1 at each origin; or, among survivors, its influence on their share, (rows,).
    """

    values: Tensor
    counts: Tensor


def influence_values(
    windows: Windows, measures: Sequence[Measure], cuts: Mapping[int, Sequence[float]], seed: int
) -> dict[int, Influence]:
    """Eq. 71's weights applied to the measures that have `cuts`, all from the same draws."""
    cohort = windows.cohort
    terms = windows.doubly_robust_terms()
    count = DRAWS_OF_SEVERAL if cohort.outcomes > 1 else DRAWS
    draws = windows.outcomes(terms, count, torch.Generator().manual_seed(seed), "even")
    marked = Marked.of(draws[:, 0].double(), cohort.events) if cohort.events else None
    observed = (terms.column == windows.plan.tau) | cohort.ended[
        cohort.reached(terms.row.numpy(), terms.column.numpy())
    ]

    def by_origin(statistics: Tensor) -> Tensor:
        values = statistics.new_zeros(cohort.rows, statistics.shape[1])
        return values.index_add_(0, terms.row, terms.weight[:, None] * statistics)

    def influence(measure: Measure, points: Tensor) -> Influence:
        origins = windows.origins.double()
        if measure.column is None:
            assert marked is not None
            return Influence(by_origin(marked.final[:, measure.events].sum(1, keepdim=True)), origins)
        y = torch.as_tensor(measure.outcome.standardised_draws(draws[..., measure.column].numpy()))
        y[observed] = recorded(windows, measure.column)[terms.row[observed], None]
        statistics = mean_and_shares_below(y, points)
        if marked is None:
            return Influence(by_origin(statistics), origins)
        statistics *= marked.described
        if measure.event_at is None:
            return Influence(by_origin(statistics), by_origin(marked.described)[:, 0])
        lowest = marked.final[:, 1:2] if measure.event_at < 0 else marked.final[:, 2:]
        statistics += lowest.sum(1, keepdim=True)
        statistics[:, 0] = 0.0  # a composite has no mean
        return Influence(by_origin(statistics), origins)

    return {
        j: influence(measures[j], torch.tensor(points, dtype=torch.float64)) for j, points in cuts.items()
    }


def mean_and_shares_below(y: Tensor, cuts: Tensor) -> Tensor:
    """From (terms, draws) to (terms, 1 + cuts)."""
    order = cuts.argsort()
    counts = y.new_zeros(len(y), len(cuts) + 1)
    counts.scatter_add_(1, torch.bucketize(y.contiguous(), cuts[order], right=True), torch.ones_like(y))
    below = counts.cumsum(1)[:, order.argsort()] / y.shape[1]
    return torch.cat([y.mean(1, keepdim=True), below], 1)


def recorded(windows: Windows, j: int) -> Tensor:
    """The standardised outcome at the end of each row's window, exactly as it was written."""
    cohort = windows.cohort
    values = cohort.labels if cohort.recorded is None else cohort.recorded
    return values[windows.last_rows, j].double()
