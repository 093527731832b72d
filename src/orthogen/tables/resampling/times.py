"""Where records lie on the grid."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from orthogen.data.scaling import Array
from orthogen.errors import InputError
from orthogen.readers.cells import column, is_written, place
from orthogen.tables.resampling.axis import DAY_SECONDS, Axis
from orthogen.tables.resampling.recipe import END_OF_DAY, Aggregate
from orthogen.tables.resampling.sources import Sources, Values
from orthogen.tables.resampling.visits import Visits, scheduled

FAR = 2.0**40  # steps; further positions would not fit an integer
UNTIL_MIDNIGHT = DAY_SECONDS - 1
LEAST_MIDNIGHTS = 20  # so many cannot all be true times of day


class Placed(NamedTuple):
    """One column's records, with their positions in steps.

    Attributes:
        stop: The `start` for one that does not last, and infinite for one that is still going on.
        closing: Whether each belongs to the step that ends at its position, if one does.
    """

    patient: np.ndarray
    values: Array
    start: Array
    stop: Array
    closing: np.ndarray


class RecordTimes:
    """The positions of the records in the mask `used`: 2.5 is half way through step 2.

    Attributes:
        start: Each record's; NaN if it is unused or has no time.
        stop: The same, and NaN without one.
        end: That of each patient's follow-up, or NaN.
        first: Each patient's first step: that of their entry, or else of their first record.
        from_first_records: Whether steps count from each patient's own.
    """

    def __init__(self, sources: Sources, used: np.ndarray) -> None:
        self.sources = sources
        self.recipe = recipe = sources.recipe
        self.patient = patient = sources.patient
        self.everyone = np.arange(len(sources.ids))
        self.cells = cells = column(sources.table, sources.time)
        timed = used & is_written(cells)
        if not timed.any() or (recipe.name is None and not timed.all()):
            raise InputError(
                f"Column '{cells.name}' is blank in {place(cells, int((used & ~timed).argmax()))}."
            )
        self.axis = Axis(cells[timed], recipe.step, sources.spelling)
        self.times = times = self._read(cells, timed)
        self.axis.require_elapsed(cells, times, patient)
        self.from_first_records = recipe.entry is None and (self.axis.is_dated or recipe.step == "visit")
        self.origin = self._origins()
        self.visits = self._visits()
        self.start = self._positions(times, patient)
        self.stop = np.full(len(times), np.nan) if recipe.stop is None else self._stops(recipe.stop, timed)
        self.end = np.full(len(sources.ids), np.nan)
        if recipe.end is not None and sources.has_column(recipe.end):
            through_day = self._are_days(sources.cells_by_patient(recipe.end)[0])
            self.end = self._positions(
                self._by_patient(recipe.end) + UNTIL_MIDNIGHT * through_day, self.everyone
            )
        self.first = np.zeros(len(self.end)) if recipe.entry else self.each(np.fmin, np.floor(self.start))

    def each(self, reduce: np.ufunc, values: Array, patient: np.ndarray | None = None) -> Array:
        """From a value for each record to one for each patient, or NaN."""
        found = np.full(len(self.everyone), np.nan)
        reduce.at(found, self.patient if patient is None else patient, values)
        return found

    def moment(self, name: str, aggregate: Aggregate, found: Values | None) -> str:
        """A column lasts if any of its records has a stop. `found` is None if it is made from a time."""
        if aggregate.at is not None:
            return aggregate.at
        cells = (
            self.sources.cells_by_patient(aggregate.sources[0])[0]
            if found is None
            else self.cells.iloc[found.rows]
        )
        are_days = self._are_days(cells)
        if are_days and not self._steps_are_days:
            raise InputError(
                f"'{name}' has dates without a time of day, and the steps do not begin at midnight, so it "
                "could be placed before a decision that it followed. Add the times; or use whole days, from "
                f'an entry that is a date; or give its aggregate at: "{END_OF_DAY}", or at: start for true '
                "midnights."
            )
        if found is None:
            return END_OF_DAY if are_days else "start"
        return "start" if np.isnan(self.stop[found.rows]).all() else "throughout"

    def placed(self, name: str, aggregate: Aggregate, found: Values | None) -> Placed:
        later = UNTIL_MIDNIGHT * (aggregate.at == END_OF_DAY and self.axis.is_dated)
        if found is None:
            patient = np.tile(self.everyone, len(aggregate.sources))
            times = np.concatenate([self._by_patient(source) for source in aggregate.sources])
            start = self._positions(times + later, patient)
            return Placed(patient, np.ones(len(start)), start, start, start > 0)
        rows = found.rows
        patient = self.patient[rows]
        start = self._positions(self.times[rows] + later, patient) if later else self._starts(name, rows)
        stop = self.stop[rows]
        closing = (stop > start) & (aggregate.at == "stop")
        if aggregate.at == "throughout":
            return Placed(patient, found.values, start, np.where(np.isnan(stop), np.inf, stop), closing)
        start = np.where(closing, stop, start)
        return Placed(patient, found.values, start, start, closing)

    @property
    def _steps_are_days(self) -> bool:
        """Or else visits, for which a day is as good as a moment."""
        period = self.axis.period
        from_midnight = not np.nan_to_num(self.origin % DAY_SECONDS).any()
        return self.recipe.by_visit or (period is not None and period.on_calendar and from_midnight)

    def _are_days(self, cells: pd.Series) -> bool:
        return self.axis.midnights(cells) >= (1 if self._steps_are_days else LEAST_MIDNIGHTS)

    def _stops(self, name: str, timed: np.ndarray) -> Array:
        cells = column(self.sources.table, name)
        stops = self._read(cells, timed)
        if (backward := stops < self.times).any():
            raise InputError(
                f"In {place(cells, int(backward.argmax()))}, '{name}' comes before '{self.cells.name}'."
            )
        # What stops on the day of a patient's death went on until then.
        happenings = [
            x for column in self.recipe.columns.values() if column.how == "when" for x in column.sources
        ]
        for last_day in filter(self.sources.has_column, [*happenings, *filter(None, [self.recipe.end])]):
            if self._are_days(self.sources.cells_by_patient(last_day)[0]):
                stops[stops == self._by_patient(last_day)[self.patient]] += UNTIL_MIDNIGHT
        return self._positions(stops, self.patient)

    def _starts(self, name: str, rows: np.ndarray) -> Array:
        """A name that never has a time, as a static one in MEDS, is known from the patient's first step."""
        start = self.start[rows]
        untimed = np.isnan(start)
        if untimed.any() and not untimed.all():
            where = place(self.cells, rows[untimed.argmax()])
            raise InputError(
                f"Column '{self.cells.name}' is blank in {where}, and other records of '{name}' have one."
            )
        return self.first[self.patient[rows]] if untimed.any() else start

    def _read(self, cells: pd.Series, rows: np.ndarray) -> Array:
        times = np.full(len(cells), np.nan)
        times[rows] = self.axis.read(cells[rows])
        return times

    def _by_patient(self, name: str) -> Array:
        """A time that is written on any of a patient's rows, or NaN."""
        cells, patient = self.sources.cells_by_patient(name)
        times = self.axis.read(cells)
        earliest = self.each(np.fmin, times, patient)
        if (several := earliest < self.each(np.fmax, times, patient)).any():
            raise InputError(
                f"Column '{name}' gives patient '{self.sources.ids[several.argmax()]}' several times "
                f"({several.sum()} patients in all). Give each stay an id of its own."
            )
        return earliest

    def _origins(self) -> Array:
        if self.recipe.entry is None:
            return self.each(np.fmin, self.times) if self.from_first_records else np.zeros(len(self.everyone))
        entries = self._by_patient(self.recipe.entry)
        if (lacking := np.isnan(entries)).any():
            first = self.sources.ids[lacking.argmax()]
            raise InputError(
                f"Column '{self.recipe.entry}' gives no entry for patient '{first}'"
                f" ({lacking.sum()} patients in all). Write it on at least one of each patient's rows."
            )
        return entries

    def _visits(self) -> Visits | None:
        if not self.recipe.by_visit:
            return None
        times = self._since_origin(self.times, self.patient)
        if isinstance(self.recipe.step, list):
            return scheduled(
                self.recipe.step, times, self.patient, len(self.everyone), self.recipe.entry is not None
            )
        return Visits(times, self.patient, 0.0)

    def _since_origin(self, times: Array, patient: np.ndarray) -> Array:
        return self.axis.positions(times, self.origin[patient]).clip(-FAR, FAR)

    def _positions(self, times: Array, patient: np.ndarray) -> Array:
        since = self._since_origin(times, patient)
        return since if self.visits is None else self.visits.positions(since, patient)
