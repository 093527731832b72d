"""Whom a population answer is about, what it rests on, and whether that is enough."""

import math
from dataclasses import dataclass

import numpy as np

from orthogen.data.limits import MIN_DISCLOSED
from orthogen.diagnostics.barriers import MOST_UNSUPPORTED
from orthogen.inference.brief import SUPPORTED
from orthogen.inference.evidence import Tallies
from orthogen.inference.groups import Followers
from orthogen.inference.intervals import LEAST_CLUSTERS, LEAST_EFFECTIVE
from orthogen.inference.survey import Tally
from orthogen.tables.starts import POOLED


@dataclass(frozen=True)
class Cell:
    """Where the numbers of one answer stand.

    Attributes:
        columns: Each plan's place in the tally.
        of_survivors: Whether they rest on the followers who have no event.
    """

    tally: Tally
    slot: int
    columns: dict[str, int]
    of_survivors: bool = False

    @property
    def followers(self) -> Followers:
        return (self.of_survivors and self.tally.survivors) or self.tally.followers

    def least(self, counts: np.ndarray) -> float:
        """Over the plans, of an array of `Followers`."""
        return float(counts[self.slot, list(self.columns.values())].min())

    def clusters(self, column: int) -> float:
        """The effective number that one plan's followers come from; infinite if patients are independent."""
        clusters = self.followers.clusters
        return math.inf if clusters is None else float(clusters[self.slot, column])

    def freedom(self, column: int) -> float:
        """The degrees of it that one plan's standard error has, or NaN if too few follow it."""
        effective = float(self.followers.effective[self.slot, column])
        has_enough = effective >= LEAST_EFFECTIVE and self.clusters(column) >= LEAST_CLUSTERS
        return min(effective, self.clusters(column)) - 1 if has_enough else math.nan

    @property
    def basis(self) -> str:
        followers = self.followers
        clusters = followers.clusters
        return "; ".join(
            f"'{name}' has {followers.followers[self.slot, p]:.0f} {self.noun}, "
            f"effective size {followers.effective[self.slot, p]:.0f}"
            + ("" if clusters is None else f", in effect from {clusters[self.slot, p]:.0f} clusters")
            for name, p in self.columns.items()
        )

    @property
    def noun(self) -> str:
        return "followers still at risk" if self.of_survivors and self.tally.survivors else "followers"


@dataclass(frozen=True)
class Standing:
    """One or two whole plans at one decision.

    Attributes:
        tally: Of the patients that the answer is about.
        columns: Each plan's place in it.
    """

    tallies: Tallies
    tally: Tally
    slot: int
    columns: dict[str, int]

    @classmethod
    def of(cls, tallies: Tallies, plans: list[str], slot: int, among: str) -> "Standing":
        places = {name: list(tallies.unsupported).index(name) for name in plans}
        tally = tallies.everyone
        if (
            among == SUPPORTED
            and (tally.followers.unsupported[slot, list(places.values())] > MOST_UNSUPPORTED).any()
        ):
            tally = next((t for t in tallies.supported if set(t.plans) == set(places.values())), tally)
        return cls(tallies, tally, slot, {name: tally.plans.index(p) for name, p in places.items()})

    @property
    def restricted(self) -> bool:
        return self.tally is not self.tallies.everyone

    @property
    def pooled(self) -> bool:
        """Whether it is about all decisions, so that one patient may have support at only some."""
        return self.slot == POOLED

    @property
    def cell(self) -> Cell:
        """At the plans' end."""
        return Cell(self.tally, self.slot, self.columns)

    @property
    def patients(self) -> int:
        return int(self.cell.least(self.tally.followers.patients))

    @property
    def population(self) -> str:
        if self.tallies.described and self.patients < MIN_DISCLOSED:
            return f"the few patients{self.tallies.described}"
        if not self.restricted:
            return f"all {self.patients} patients{self.tallies.described}"
        everyone = self.tallies.everyone.followers
        lacking = [
            name
            for name, p in zip(self.columns, self.places, strict=True)
            if everyone.unsupported[self.slot, p] > MOST_UNSUPPORTED
        ]
        left_out = "; ".join(f"under '{name}', {self._kinds(name)}" for name in lacking)
        total = everyone.patients[self.slot, self.places[0]]
        whole = f"{total:.0f}{self.tallies.described}"
        kept = f"{self.patients} supported patients"
        if self.pooled:
            kept = f"supported decisions of {self.patients} patients"
        return f"the {kept} of {whole} (left out: {left_out})"

    def doubts(self, cell: Cell) -> list[str]:
        """Why the data cannot support the answer in this cell; none if they can."""
        followers = cell.followers
        found = []
        for name, p in cell.columns.items():
            effective = followers.effective[cell.slot, p]
            unsupported = followers.unsupported[cell.slot, p]
            if effective < LEAST_EFFECTIVE:
                found.append(
                    f"Plan '{name}' has {followers.followers[cell.slot, p]:.0f} {cell.noun} and an effective "
                    f"sample size of {effective:.1f}; {LEAST_EFFECTIVE} are needed."
                )
            elif math.isnan(cell.freedom(p)):
                found.append(
                    f"The followers of plan '{name}' are in effect from under {LEAST_CLUSTERS} clusters."
                )
            if unsupported > MOST_UNSUPPORTED and followers.followers[cell.slot, p] > 0:
                whom = "these patients' decisions" if self.pooled else "these patients"
                found.append(
                    f"For {unsupported:.1%} of {whom}, hardly anyone like them follows plan "
                    f"'{name}'. They are among {self._kinds(name)}. {self._way_out(name)}"
                )
        return found

    @property
    def places(self) -> list[int]:
        """Of the plans, among the study's."""
        return [self.tally.plans[p] for p in self.columns.values()]

    def _kinds(self, plan: str) -> str:
        counts = {text: by_slot[self.slot] for text, by_slot in self.tallies.unsupported[plan].items()}
        when = ", at some time" if self.pooled else ""
        kinds = [
            f"{text} ({count:.0f} patients{when})" if count >= MIN_DISCLOSED else f"{text} (a few)"
            for text, count in sorted(counts.items(), key=lambda kind: -kind[1])
            if count > 0
        ]
        return ", and ".join(kinds) or "those whom `predict` withholds"

    def _way_out(self, plan: str) -> str:
        if not self.tallies.unsupported[plan]:
            return "This model is of an older format; fit it again to ask about the others."
        narrower = Standing.of(self.tallies, list(self.columns), self.slot, SUPPORTED)
        enough = narrower.cell.least(narrower.tally.followers.effective) >= LEAST_EFFECTIVE
        if narrower.restricted and not self.restricted and enough:
            others = "other decisions" if self.pooled else f"{narrower.patients} others"
            return f'Ask about the {others} with among="supported", or use a rule that makes an exception.'
        return "Use a rule that makes an exception for them, or a shorter plan."
