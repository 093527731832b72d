"""New patients' rows, cut at the decision: its treatment and all that follows is never read."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd
from torch import Tensor

from orthogen.data.cohort import Cohort
from orthogen.errors import InputError, Problems
from orthogen.tables.completeness import Holes
from orthogen.tables.encoding import RARE, Encoding
from orthogen.tables.entry import first_rows, study_entry
from orthogen.tables.flags import NEVER, first_tick, flag_values
from orthogen.tables.panel import Panel
from orthogen.tables.parsing import Selection, read_records
from orthogen.tables.placement import Placement, Source, column, load
from orthogen.tables.records import Records
from orthogen.tables.roles import Roles, among
from orthogen.tables.timing import Timing


@dataclass(frozen=True)
class Reading:
    """How a table of new patients differs from the training one. See `Estimator.predict`."""

    decimal: str | None = None
    date_order: str | None = None
    entry: str | None = None
    whole_history: bool = False

    def roles(self, training: Roles) -> Roles:
        if self.entry and self.whole_history:
            raise InputError("Give entry= or whole_history=True, not both.")
        roles = replace(
            training,
            decimal=self.decimal or training.decimal,
            date_order=self.date_order or training.date_order,
            entry=None if self.whole_history else self.entry or training.entry,
        )
        roles.validate()
        return roles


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
    """

    records: Records
    cohort: Cohort
    step: np.ndarray
    present: np.ndarray
    ended: np.ndarray
    holes: Holes

    @classmethod
    def of(cls, source: Source, encoding: Encoding, at: float | None, reading: Reading) -> "Query":
        if isinstance(source, Panel):
            raise InputError("predict takes the new patients' DataFrame or file itself, not a Panel.")
        timing = encoding.timing
        roles = reading.roles(encoding.roles)
        table = load(source, roles)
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
        ended = ending < NEVER
        completeness = encoding.completeness
        timeline = encoding.timeline(records, step)
        at_decision = timeline.layout.step == step[timeline.layout.patient]
        holes = Holes.of(timeline, completeness.untreated_steps, at_decision)
        known_from = np.where(holes.count > completeness.most_holes, step - holes.since, 0)
        if known_from.any():
            timeline = encoding.timeline(completeness.padded(records, roles, timing, known_from), step)
        return cls(records, encoding.encode(timeline), step, present & ~ended, ended, holes)

    @cached_property
    def rows(self) -> Tensor:
        """A mask of the cohort with each patient's decision."""
        return self.cohort.at(self.step)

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
    readable[roles.treatment] = (since < 0) & (left > 0)
    readable |= dict.fromkeys(encoding.timing.final, np.zeros(len(since), bool))
    # With rare levels, the model cannot tell one of those from an unknown one.
    levels = None if RARE in encoding.levels else encoding.levels
    return Selection(placement, since <= 0, readable, encoding.text_columns, levels)
