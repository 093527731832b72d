"""Histories that lack rows. A model knows only as much of that as its training patients had."""

from dataclasses import dataclass, replace

import numpy as np

from orthogen.data.limits import MAX_STEPS, MIN_DISCLOSED
from orthogen.data.scaling import fill_forward
from orthogen.tables.records import Records
from orthogen.tables.roles import Roles
from orthogen.tables.timing import Timing, aligned

LEAST_EXAMPLES = 20  # patients; from fewer, a model has not learned what a blank means


@dataclass(frozen=True)
class Holes:
    """What each patient's history lacks before each decision. Arrays are (N, T).

    Attributes:
        count: The earlier steps whose treatment is unknown, for want of a row or of a cell.
        since: The steps that are known since the last of those; 0 if it is the previous one.
    """

    count: np.ndarray
    since: np.ndarray

    @property
    def previous(self) -> np.ndarray:
        return (self.count > 0) & (self.since == 0)


@dataclass(frozen=True)
class Completeness:
    """What the training histories lacked.

    Attributes:
        untreated_steps: Steps at which the study records no treatment, such as a baseline visit.
        unknown_previous: Whether enough patients had a decision whose previous treatment is unknown.
        most_holes: The most unknown steps that enough patients had before a decision.
        known_from: By column, the step from which hardly any patient was still without a value of it.
    """

    untreated_steps: list[int]
    unknown_previous: bool
    most_holes: int
    known_from: dict[str, int]

    @classmethod
    def of(cls, records: Records, roles: Roles, timing: Timing) -> "Completeness":
        treated = ~np.isnan(timing.align(records.values[roles.treatment], False, timing.steps))
        untreated = np.flatnonzero(treated[:, :-1].sum(0) < MIN_DISCLOSED).tolist()
        holes = cls(untreated, False, 0, {}).holes(records, roles, timing, timing.steps)
        decisions = treated & (np.arange(timing.steps) < timing.steps - 1)
        most = np.sort((holes.count * decisions).max(1))[-LEAST_EXAMPLES:][0]
        unknown_previous = bool((holes.previous & decisions).any(1).sum() >= LEAST_EXAMPLES)
        known_from = {}
        for name in roles.measured:
            latest = fill_forward(aligned(records, roles, timing, name, timing.steps))
            without = (np.isnan(latest) & decisions).sum(0)
            familiar = np.flatnonzero(without >= LEAST_EXAMPLES)
            # Late times have few patients, so a column that was often never measured stays familiar.
            never = np.isnan(latest[:, -1]).sum() >= LEAST_EXAMPLES
            known_from[name] = MAX_STEPS if never else int(familiar.max(initial=-1)) + 1
        return cls(untreated, unknown_previous, int(most), known_from)

    def holes(self, records: Records, roles: Roles, timing: Timing, steps: int) -> Holes:
        step = np.arange(steps)
        unknown = np.isnan(timing.align(records.values[roles.treatment], False, steps))
        unknown &= ~np.isin(step, self.untreated_steps)
        after_one = np.pad(unknown, ((0, 0), (1, 0)))[:, :-1]
        return Holes(after_one.cumsum(1), step - np.maximum.accumulate(after_one * step, axis=1))

    def padded(self, records: Records, roles: Roles, timing: Timing, known_from: np.ndarray) -> Records:
        """Fills the holes before step `known_from`, (N,), with copies of that step's row.

        Left empty, they would make that row look like the patient's first. Whether predictions
        depend on the true rows is measured when a model is fitted.
        """
        row = np.arange(records.exists.shape[1])
        source = (timing.first_row + known_from).clip(max=row[-1])[:, None]
        earlier = (row < source) & (known_from > 0)[:, None]
        values = {}
        for name, grid in records.values.items():
            hole = ~records.exists
            if name == roles.treatment:
                step = row - timing.first_row
                hole = np.isnan(grid) & (step >= 0) & ~np.isin(step, self.untreated_steps)
            values[name] = np.where(earlier & hole, np.take_along_axis(grid, source, 1), grid)
        return replace(records, exists=records.exists | earlier, values=values)
