"""Where records lie on the grid, and where each patient's follow-up begins and ends."""

from functools import cached_property

import numpy as np
import pandas as pd

from orthogen.data.layout import Layout, ranges
from orthogen.data.limits import MAX_STEPS, require_size
from orthogen.data.scaling import Array
from orthogen.errors import InputError
from orthogen.readers.cells import among, column, is_written, place
from orthogen.tables.resampling.axis import Axis, Visits
from orthogen.tables.resampling.filling import Spans
from orthogen.tables.resampling.recipe import VISIT, Aggregate
from orthogen.tables.resampling.sources import Sources, Values

FAR = 2.0**40  # steps; further positions would not fit an integer


class RecordTimes:
    """The records' positions, in steps.

    Args:
        sources: The records.
        used: A mask of those that count.
        follow_up: The grid's last time.

    Attributes:
        start: Each record's position; NaN if it is unused or has no time.
        end: Each patient's.
    """

    def __init__(self, sources: Sources, used: np.ndarray, follow_up: float | None) -> None:
        self.sources = sources
        self.recipe = recipe = sources.recipe
        self.patient = patient = sources.patient
        self.limit = np.inf if follow_up is None else np.floor(round(follow_up / recipe.spacing, 9))
        cells = column(sources.table, sources.time)
        timed = used & is_written(cells)
        if not timed.any() or (recipe.name is None and not timed.all()):
            raise InputError(
                f"Column '{cells.name}' is blank in {place(cells, int((used & ~timed).argmax()))}."
            )
        self.axis = Axis(cells[timed], recipe.step, sources.spelling)
        times = self._read(cells, timed)
        self.axis.require_elapsed(cells, times, patient)
        self.visits = Visits(times, patient) if recipe.step == VISIT else None
        self.from_first_records = recipe.entry is None and (self.axis.is_dated or self.visits is not None)
        self.origin = self._origins(times)
        self.start = self._positions(times, patient)
        self.stop = np.full(len(times), np.nan)
        if recipe.stop is not None:
            stops = column(sources.table, recipe.stop)
            ends = self._read(stops, timed)
            if (backward := ends < times).any():
                raise InputError(
                    f"In {place(stops, int(backward.argmax()))}, '{stops.name}' comes before '{cells.name}'."
                )
            self.stop = self._positions(ends, patient)
        self.end = np.full(len(sources.ids), np.nan)
        if recipe.end is not None:
            self.end = self._positions(self._by_patient(recipe.end), np.arange(len(sources.ids)))
        self.early = int((self.start < 0).sum()) if recipe.entry else 0

    @cached_property
    def first_seen(self) -> Array:
        """Each patient's first step: that of their entry, or else of their first record."""
        return np.zeros(len(self.end)) if self.recipe.entry else self._each(np.fmin, np.floor(self.start))

    @cached_property
    def last_seen(self) -> Array:
        """Each patient's last step: that of their `end`, or else of their last record, or NaN."""
        steps = np.fmax(np.floor(self.start), np.ceil(self.stop) - 1)
        last = np.where(np.isnan(self.end), self._each(np.fmax, steps), np.floor(self.end))
        return np.minimum(last, self.limit)

    @property
    def late(self) -> int:
        return int(((self.start > self.end[self.patient]) | (self.start >= self.limit + 1)).sum())

    def moment(self, aggregate: Aggregate, rows: np.ndarray) -> str:
        """A column lasts if any of its records has a stop."""
        return aggregate.at or ("start" if np.isnan(self.stop[rows]).all() else "throughout")

    def spans(self, name: str, aggregate: Aggregate, found: Values | None) -> Spans:
        """`found` is None for a column that is made from a time."""
        if found is None:
            patient = np.tile(np.arange(len(self.end)), len(aggregate.sources))
            start = self._positions(np.concatenate([self._by_patient(x) for x in aggregate.sources]), patient)
            values = np.ones(len(start))
            stop = start
            closing = np.zeros(len(start), bool)
        else:
            patient = self.patient[found.rows]
            values = found.values
            start = self._starts(name, found.rows)
            stop = self.stop[found.rows]
            # Unless it is still going on, a record without a stop has no length.
            stop = np.where(
                np.isnan(stop), self.last_seen[patient] + 1 if aggregate.at == "throughout" else start, stop
            )
            closing = (stop > start) & (aggregate.at == "stop")
            start = stop if aggregate.at == "stop" else start
            stop = np.maximum(stop, start) if aggregate.at == "throughout" else start
        end = self.end[patient]
        kept = ~np.isnan(start) & ~(start > end) & ~np.isnan(self.last_seen[patient])
        return Spans.of(
            patient[kept],
            values[kept],
            start[kept],
            np.fmin(stop, end)[kept],
            closing[kept],
            among(name, self.recipe.before_treatment),
        )

    def layout(self, spans: dict[str, Spans]) -> tuple[Layout, np.ndarray]:
        """The grid's rows, and a mask of those in which a missing record means that nothing happened."""
        last = self.last_seen.copy()
        first = self.first_seen.copy()
        for name, span in spans.items():
            if among(name, self.recipe.before_treatment):
                np.fmax.at(last, span.patient, np.minimum(span.first, self.limit))
            elif self.recipe.entry is not None:
                first[span.patient[span.first < 0]] = -1
        present = (self.last_seen >= first) & ((self.last_seen >= 0) | (self.recipe.entry is None))
        lengths = np.where(present, last - first + 1, 0)
        if not present.any():
            raise InputError("No patient has a step of follow-up. Check entry, end and follow_up.")
        if lengths.max() > MAX_STEPS:
            raise InputError(
                f"The records of patient '{self.sources.ids[lengths.argmax()]}' span {lengths.max():.0f} "
                f"steps, past the limit of {MAX_STEPS}. Use a coarser step, or set entry or follow_up."
            )
        lengths = lengths.astype(np.int64)
        require_size(int(lengths.sum()), len(spans) + 2)
        layout = Layout(
            np.append(0, lengths.cumsum()), ranges(np.nan_to_num(first).astype(np.int64), lengths)
        )
        return layout, layout.step <= self.last_seen[layout.patient]

    def lowest(self, layout: Layout, before: bool) -> np.ndarray:
        """Each patient's step that takes all earlier records."""
        first = np.append(layout.step, 0)[layout.offsets[:-1]]
        return first.clip(min=0) if before and self.recipe.entry else first

    def highest(self, layout: Layout) -> np.ndarray:
        return np.where(layout.lengths > 0, layout.step[layout.offsets[1:] - 1], -int(2 * FAR))

    def _starts(self, name: str, rows: np.ndarray) -> Array:
        """A name that never has a time, as a static one in MEDS, is known from the patient's first record."""
        start = self.start[rows]
        untimed = np.isnan(start)
        if untimed.any() and not untimed.all():
            where = place(self.sources.table, rows[untimed.argmax()])
            raise InputError(
                f"Column '{self.sources.time}' is blank in {where}, and other records of '{name}' have one."
            )
        return self.first_seen[self.patient[rows]] if untimed.any() else start

    def _read(self, cells: pd.Series, rows: np.ndarray) -> Array:
        times = np.full(len(cells), np.nan)
        times[rows] = self.axis.read(cells[rows])
        return times

    def _each(self, reduce: np.ufunc, values: Array) -> Array:
        """From a value for each record to one for each patient."""
        found = np.full(len(self.sources.ids), np.nan)
        reduce.at(found, self.patient, values)
        return found

    def _by_patient(self, name: str) -> Array:
        """A time that is written on any of a patient's rows, or NaN."""
        cells, patient = self.sources.cells_by_patient(name)
        times = pd.Series(self.axis.read(cells)).groupby(patient).agg(["min", "max"])
        if (several := times["min"] < times["max"]).any():
            raise InputError(
                f"Column '{name}' gives patient '{self.sources.ids[several.argmax()]}' several times "
                f"({several.sum()} patients in all). Give each stay an id of its own."
            )
        return times["min"].to_numpy()

    def _origins(self, times: Array) -> Array:
        if self.recipe.entry is None:
            return self._each(np.fmin, times) if self.from_first_records else np.zeros(len(self.sources.ids))
        entries = self._by_patient(self.recipe.entry)
        if (lacking := np.isnan(entries)).any():
            first = self.sources.ids[lacking.argmax()]
            raise InputError(
                f"Column '{self.recipe.entry}' gives no entry for patient '{first}' "
                f"({lacking.sum()} patients in all). Write it on at least one of each patient's rows."
            )
        return entries

    def _positions(self, times: Array, patient: np.ndarray) -> Array:
        if self.visits is not None:
            return self.visits.positions(times, self.origin[patient], patient)
        return self.axis.positions(times, self.origin[patient]).clip(-FAR, FAR)
