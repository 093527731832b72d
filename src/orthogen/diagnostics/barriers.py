"""Kinds of patient who never take a plan's step, such as everyone past a clinical threshold.

A smooth model blurs such an edge, and would answer for the patients just beyond it. So it is sought in the
data, in one column or in two together.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from orthogen.data.cohort import Cohort
from orthogen.data.layout import sample_of
from orthogen.data.scaling import Array
from orthogen.diagnostics.edges import LEAST_EXPECTED, Takers, upper_edge
from orthogen.plans.expressions import as_written
from orthogen.plans.plan import Plan
from orthogen.tables.encoding import Encoding

MOST_UNSUPPORTED = 0.02  # of a population, for an answer about all of it
MOST_PER_STEP = 5
PAIRED_COLUMNS = 6
PAIRS_TRIED = 8
PAIR_ROWS = 10_000
MOST_ROWS = 250_000
MARGIN = 0.15
DECILES = np.arange(0.1, 1, 0.1)


@dataclass(frozen=True)
class Condition:
    """That a quantity lies beyond an edge.

    Attributes:
        side: `above` or `below` for a number; `level` for the one with this `code`; or `missing`.
        edge: Of the `quantity`.
    """

    column: str
    side: str
    edge: float = 0.0
    code: int = 0
    level: str = ""

    def quantity(self, values: Array) -> Array:
        """From the column's values, one that is greater on this side."""
        if self.side == "missing":
            return np.isnan(values).astype(float)
        if self.side == "level":
            return (values == self.code).astype(float)
        return values if self.side == "above" else -values

    def holds(self, values: Array) -> np.ndarray:
        return self.quantity(values) > self.edge

    @property
    def text(self) -> str:
        """As a rule would write it."""
        name = as_written(self.column)
        if self.side == "missing":
            return f"missing({name})"
        if self.side == "level":
            return f"{name} == {self.level if self.level.isalnum() else repr(self.level)}"
        return f"{name} > {self.edge + 0:.12g}" if self.side == "above" else f"{name} < {0 - self.edge:.12g}"


@dataclass(frozen=True)
class Barrier:
    """Hardly anyone who meets all the `conditions` takes step `stage` and stays observed."""

    stage: int
    conditions: list[Condition]

    @property
    def text(self) -> str:
        return " and ".join(condition.text for condition in self.conditions)

    def covers(self, cohort: Cohort) -> Tensor:
        """A mask of rows."""
        met = [condition.holds(cohort.state[condition.column].numpy()) for condition in self.conditions]
        return torch.as_tensor(np.all(met, axis=0))


_SEARCHED: WeakKeyDictionary[Cohort, tuple[dict[object, list[Barrier]], Cohort | None]] = WeakKeyDictionary()


def behind(barriers: list[Barrier], stage: int, cohort: Cohort) -> Tensor:
    """The rows that any barrier of this step covers."""
    covered = torch.zeros_like(cohort.at_risk)
    for barrier in barriers:
        if barrier.stage == stage:
            covered |= barrier.covers(cohort)
    return covered


def find_barriers(plan: Plan, cohort: Cohort, encoding: Encoding) -> list[Barrier]:
    """Plans often share a step and the one before it, so each such pair is searched once."""
    if cohort not in _SEARCHED:
        _SEARCHED[cohort] = {}, sampled(cohort)
    searched, sample = _SEARCHED[cohort]
    found: list[Barrier] = []
    for stage in range(plan.tau):
        key = (stage, plan.stages[max(stage - 1, 0) : stage + 1], plan.tau, plan.starts, plan.eligible)
        if key not in searched:
            searched[key] = barriers_of_step(plan, stage, sample or cohort, encoding)
        found += searched[key]
    return found


def sampled(cohort: Cohort) -> Cohort | None:
    """Some patients of a large study, among whom a barrier to one in a thousand still shows."""
    if cohort.rows <= MOST_ROWS:
        return None
    layout = cohort.layout
    return cohort.select(torch.as_tensor(layout.count(sample_of(layout.patient, MOST_ROWS)) > 0))


def barriers_of_step(plan: Plan, stage: int, cohort: Cohort, encoding: Encoding) -> list[Barrier]:
    """The widest first, and then any that the remaining patients have."""
    found: list[Barrier] = []
    sides = sides_of(encoding, cohort)
    takes = plan.complies(cohort, stage)
    rows = comparable(cohort, plan.faces(cohort, stage), takes, cohort.ahead(cohort.treatments + 1, -1))
    for _ in range(MOST_PER_STEP if rows.any() else 0):
        search = Search(
            columns={name: values[rows].numpy() for name, values in cohort.state.items()},
            takers=Takers(takes[rows].numpy(), cohort.patient[rows].numpy()),
            sides=sides,
        )
        candidates = list(search.singles()) or list(search.pairs())
        if not candidates:
            break
        found.append(Barrier(stage, max(candidates, key=search.size)))
        rows &= ~found[-1].covers(cohort)
    return found


def comparable(cohort: Cohort, rows: Tensor, takes: Tensor, previous: Tensor) -> Tensor:
    """Without the times and previous treatments at which nobody takes the step, whatever their columns."""
    taken_then = (cohort.by_step(rows & takes) > 0)[cohort.step]
    return rows & taken_then & torch.isin(previous, previous[rows & takes].unique())


def sides_of(encoding: Encoding, cohort: Cohort) -> list[Condition]:
    """Every direction in which an edge may lie, in all that a rule can read and in the doses so far."""
    sides = []
    for name, levels in encoding.vocabulary.columns.items():
        if levels is None:
            sides += [Condition(name, "above"), Condition(name, "below")]
        else:
            sides += [Condition(name, "level", code=code, level=level) for code, level in enumerate(levels)]
    for feature in encoding.features:
        blank = cohort.state[feature.name].isnan()
        mixed = cohort.by_step(blank & cohort.at_risk) * cohort.by_step(~blank & cohort.at_risk)
        if mixed.any():  # otherwise it is the time
            sides.append(Condition(feature.name, "missing"))
    return sides + [Condition(name, "above") for name in encoding.tallies]


@dataclass(frozen=True)
class Search:
    """The rows at which one step falls. `columns` has their values, each (rows,)."""

    columns: dict[str, Array]
    takers: Takers
    sides: list[Condition]

    def size(self, conditions: list[Condition]) -> int:
        return int(np.all([c.holds(self.columns[c.column]) for c in conditions], axis=0).sum())

    def singles(self) -> Iterator[list[Condition]]:
        needed = LEAST_EXPECTED + math.log2(len(self.sides))
        for side in self.sides:
            if (condition := self._edge(side, None, needed)) is not None:
                yield [condition]

    def pairs(self) -> Iterator[list[Condition]]:
        """Two conditions that bar patients together, or the two ends of a range in one column."""
        needed = LEAST_EXPECTED + 2 * math.log2(len(self.sides))
        for rough, side in self._rough_pairs(needed / 2):
            # Each edge is placed among the rows that the other picks, and both must be abrupt.
            second = self._edge(side, rough, needed / 2)
            if second is None:
                continue
            first = self._edge(rough, self._core(second, rough), needed)
            if first is None:
                continue
            second = self._edge(side, self._core(first, second), needed)
            if second is not None:
                yield [first, second]

    def _core(self, condition: Condition, given: Condition) -> Condition:
        """Drawn in a little. An edge is not exact, and the takers just past it would hide the other one."""
        values = condition.quantity(self.columns[condition.column])
        beyond = values[(values > condition.edge) & given.holds(self.columns[given.column])]
        if len(beyond) == 0:
            return condition
        inner = float(np.quantile(beyond, MARGIN, method="lower"))
        return replace(condition, edge=inner) if np.mean(beyond > inner) > 0.5 else condition

    def _edge(self, side: Condition, given: Condition | None, needed: float) -> Condition | None:
        rows = slice(None) if given is None else given.holds(self.columns[given.column])
        edge = upper_edge(side.quantity(self.columns[side.column][rows]), self.takers.select(rows), needed)
        return None if edge is None else replace(side, edge=edge)

    def _rough_pairs(self, needed: float) -> list[tuple[Condition, Condition]]:
        """Conditions cut at a decile, each with a side on which its rows then have many without a taker."""
        sample = np.random.default_rng(0).permutation(len(self.takers.takes))[:PAIR_ROWS]
        takes = self.takers.takes[sample]
        quantities = {side: side.quantity(self.columns[side.column][sample]) for side in self.sides}
        ranked = sorted(self.sides, key=lambda side: -association(quantities[side], takes))
        columns = list(dict.fromkeys(side.column for side in ranked))[:PAIRED_COLUMNS]
        sides = [side for side in ranked if side.column in columns][: 3 * PAIRED_COLUMNS]
        table = np.nan_to_num([quantities[side] for side in sides], nan=-np.inf, neginf=-np.inf)
        best: dict[tuple[Condition, Condition], tuple[float, float]] = {}
        for side, values in zip(sides, table, strict=True):
            order = values.argsort()
            ranked_values = values[order]
            ranked_takes = takes[order]
            ranked_table = table.take(order, 1)
            of_takers = ranked_table.compress(ranked_takes, 1)
            for edge in np.unique(deciles(ranked_values)):
                first = np.searchsorted(ranked_values, edge, "right")
                takers = np.count_nonzero(ranked_takes[first:])
                if not takers:
                    continue
                beyond = ranked_table[:, first:] > of_takers[:, -takers:].max(1, keepdims=True)
                counts = np.array([np.count_nonzero(row) for row in beyond])
                for other, expected in zip(sides, counts * (takers / (len(order) - first)), strict=True):
                    if expected > needed and expected > best.get((side, other), (0, 0))[0]:
                        best[side, other] = expected, float(edge)
        widest = sorted(best, key=best.__getitem__, reverse=True)[:PAIRS_TRIED]
        return [(replace(side, edge=best[side, other][1]), other) for side, other in widest]


def deciles(ranked: Array) -> Array:
    return ranked[(DECILES * (len(ranked) - 1)).astype(int)]


def association(values: Array, takes: np.ndarray) -> float:
    """How much the share of takers differs between tenths of the values, beyond chance."""
    values = np.nan_to_num(values, nan=-np.inf, neginf=-np.inf)
    tenth = sum(values > edge for edge in deciles(np.sort(values)))
    rows = np.bincount(tenth)
    excess = np.bincount(tenth, takes - takes.mean())[rows > 0]
    return float((excess**2 / rows[rows > 0] - takes.var()).sum())
