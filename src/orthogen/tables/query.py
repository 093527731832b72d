"""New patients' rows, cut at the decision: its treatment and all that follows is never read."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd
from torch import Tensor

from orthogen.data.cohort import Cohort
from orthogen.errors import InputError, Problems
from orthogen.readers.cells import among, column
from orthogen.readers.files import Source
from orthogen.readers.numbers import require_unit
from orthogen.readers.spelling import Marks, blanks_by_column
from orthogen.tables.completeness import Holes
from orthogen.tables.encoding import Encoding
from orthogen.tables.entry import first_rows, study_entry, unknown_entry
from orthogen.tables.flags import NEVER, first_tick, flag_values
from orthogen.tables.loading import load, load_records
from orthogen.tables.panel import Panel
from orthogen.tables.parsing import Selection, read_records
from orthogen.tables.placement import Placement
from orthogen.tables.records import Records
from orthogen.tables.roles import Roles
from orthogen.tables.timing import Timing
from orthogen.tables.treatments import RARE


@dataclass(frozen=True)
class Reading:
    """How a table of new patients differs from the training one. See `Estimator.read`."""

    decimal: str | None = None
    date_order: str | None = None
    entry: str | None = None
    whole_history: bool = False
    time_zone: str | None = None
    blanks: Marks | Mapping[str, Marks] | None = None
    limits: str | None = None
    join: Source | None = None

    def roles(self, training: Roles) -> Roles:
        if self.entry and self.whole_history:
            raise InputError("Give entry= or whole_history=True, not both.")
        recipe = training.resampling
        entry = None if self.whole_history else self.entry or (recipe or training).entry
        if self.join is not None and recipe is None:
            raise InputError("join is for a model that was fitted to records with resample. Add its columns.")
        marks = blanks_by_column(self.blanks, training.valued)
        roles = replace(
            training,
            decimal=self.decimal or training.decimal,
            date_order=self.date_order or training.date_order,
            time_zone=self.time_zone or training.time_zone,
            limits=self.limits or training.limits,
            blanks=training.blanks | {name: training.blanks.get(name, []) + marks[name] for name in marks},
            entry=None if recipe else entry,
            resampling=recipe and replace(recipe, entry=entry),
        )
        roles.validate()
        return roles

    def table(self, source: Source, encoding: Encoding) -> pd.DataFrame:
        """With a row for each patient and time. Records are resampled as the training ones were."""
        if isinstance(source, Panel):
            raise InputError("predict takes the new patients' DataFrame or file itself, not a Panel.")
        roles = self.roles(encoding.roles)
        text = list(encoding.text_columns)
        if roles.resampling is None:
            return load(source, roles, text=text)
        if isinstance(source, pd.DataFrame) and "resampled" in source.attrs:
            raise InputError("This model resamples records itself. Pass them as they are.")
        optional = [*roles.flags, *encoding.timing.final, *roles.study_columns, str(roles.resampling.end)]
        grid = load_records(source, self.join, roles, text=text, optional=optional)
        if grid.from_first_records and not self.whole_history:
            raise unknown_entry(roles.time)
        return grid.table


@dataclass(frozen=True)
class Query:
    """New patients, each at one decision.

    Attributes:
        records: Their rows as given.
        cohort: Those rows encoded, with short histories padded.
        step: Each patient's decision.
        present: Whether the patient is observed at it.
        ended: Whether they have had an event by then.
        holes: What their history lacks before it.
        encoding: That of the model which they were read for.
    """

    records: Records
    cohort: Cohort
    step: np.ndarray
    present: np.ndarray
    ended: np.ndarray
    holes: Holes
    encoding: Encoding

    @classmethod
    def of(cls, table: pd.DataFrame, encoding: Encoding, at: float | None, reading: Reading) -> "Query":
        """From what `reading.table` gave."""
        timing = encoding.timing
        roles = reading.roles(encoding.roles)
        entry = partial(study_entry, timing.clock.shared_entry, roles.step, timing.first_row + timing.steps)
        placement = Placement.of(table, roles, timing.clock, first_rows if reading.whole_history else entry)
        step = decision_steps(placement, timing, at)
        since = placement.tick - timing.first_row - step[placement.patient]
        present = np.isin(
            np.arange(len(step)), placement.patient[(since == 0) | (since == -timing.all_after)]
        )
        if not present.any():
            raise InputError(f"No patient has a row at {roles.time} {at}, where the plan would start.")
        ending = ending_ticks(table, roles, placement, since, encoding.repeated)
        known = known_part(placement, since, encoding, ending[placement.patient] - placement.tick)
        records = read_records(table, roles, known, Problems())
        for name, unit in records.units.items():
            require_unit(name, unit, encoding.units.get(name, ""))
        ended = ending < NEVER
        completeness = encoding.completeness
        timeline = encoding.timeline(records, step)
        at_decision = timeline.layout.step == step[timeline.layout.patient]
        holes = Holes.of(timeline, completeness.untreated_steps, at_decision)
        known_from = np.where(holes.count > completeness.most_holes, step - holes.since, 0)
        if known_from.any():
            timeline = encoding.timeline(completeness.padded(records, roles, timing, known_from), step)
        return cls(records, encoding.encode(timeline), step, present & ~ended, ended, holes, encoding)

    def __repr__(self) -> str:
        """Without the patients' values, which a notebook would print."""
        return f"Query({len(self.step)} patients)"

    @cached_property
    def rows(self) -> Tensor:
        """A mask of the cohort with each patient's decision."""
        return self.cohort.at(self.step)

    @cached_property
    def read_rows(self) -> np.ndarray:
        """A mask of the cohort with all that the networks read for those decisions."""
        layout = self.cohort.layout
        return self.cohort.at_risk.numpy() & (layout.step <= self.step[layout.patient])

    def at_decision(self, values: Tensor) -> np.ndarray:
        """From a value for each row to one for each patient."""
        return values[self.rows].numpy()


def decision_steps(placement: Placement, timing: Timing, at: float | None) -> np.ndarray:
    if at is not None:
        return np.full(len(placement.ids), timing.step_of(at))
    last = np.zeros(len(placement.ids), int)
    np.maximum.at(last, placement.patient, placement.tick)
    return (last + timing.all_after - timing.first_row).clip(min=0)


def ending_ticks(
    table: pd.DataFrame, roles: Roles, placement: Placement, since: np.ndarray, repeated: list[str]
) -> np.ndarray:
    """When each patient's event is known, if by the decision. A `repeated` flag tells of the future."""
    ticks = np.full(len(placement.ids), NEVER)
    for name in roles.events:
        if name not in repeated and among(name, list(table.columns)):
            known = since + roles.is_after(name) <= 0
            values = flag_values(column(table, name)[known], roles.decimal)
            ticks = np.minimum(ticks, first_tick(placement.select(known), values == 1) + roles.is_after(name))
    return ticks


def known_part(placement: Placement, since: np.ndarray, encoding: Encoding, left: np.ndarray) -> Selection:
    """What is known at the decision. Rows are `since` steps after it, with some `left` to an event."""
    roles = encoding.roles
    readable = {
        name: (since < 0) & (left > 1) if roles.is_after(name) else left > 0 for name in roles.measured
    }
    readable |= dict.fromkeys(roles.treatments, (since < 0) & (left > 0))
    readable |= dict.fromkeys(encoding.timing.final, np.zeros(len(since), bool))
    # With rare levels, the model cannot tell one of those from an unknown one.
    levels = {x.name: x.levels for x in encoding.treatments if not x.is_dose and RARE not in x.levels}
    return Selection(placement, since <= 0, readable, encoding.text_columns, levels)
