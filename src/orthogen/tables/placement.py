"""Finds the patient and the tick of each of a table's rows."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from orthogen.data.limits import MAX_STEPS, require_size
from orthogen.errors import InputError
from orthogen.readers.cells import column, place
from orthogen.readers.ids import read_ids
from orthogen.tables.clock import Clock, read_times
from orthogen.tables.entry import Entry, first_rows, written_entry
from orthogen.tables.roles import Roles


@dataclass(frozen=True)
class Placement:
    """Where each of a table's rows belongs. Patients are sorted, so the rows' order never matters.

    Attributes:
        ids: The patients.
        patient: For each row, its place among the `ids`.
        tick: For each row, its place on the `clock`.
    """

    ids: pd.Index
    patient: np.ndarray
    tick: np.ndarray
    clock: Clock

    @classmethod
    def of(
        cls, table: pd.DataFrame, roles: Roles, clock: Clock | None = None, entry: Entry = first_rows
    ) -> "Placement":
        """`entry` says when dated patients entered, unless `roles` names a column for that."""
        ids, patient = read_ids(column(table, roles.id))
        if roles.entry is not None:
            entry = partial(written_entry, column(table, roles.entry), ids, roles)
        tick, clock = read_times(column(table, roles.time), patient, roles, clock, entry)
        return cls(ids, patient, tick, clock)

    def select(self, rows: np.ndarray) -> "Placement":
        return replace(self, patient=self.patient[rows], tick=self.tick[rows])

    def require_within_limits(self, table: pd.DataFrame, roles: Roles) -> None:
        if self.tick.max() >= MAX_STEPS:
            latest = column(table, roles.time).iloc[self.tick.argmax()]
            raise InputError(
                f"Time '{latest}' in column '{roles.time}' lies past the limit of {MAX_STEPS} steps. "
                "Count time from each patient's entry, use a coarser step, or set follow_up."
            )
        require_size(len(self.tick), len(roles.columns))

    def require_no_repeats(self, table: pd.DataFrame, roles: Roles) -> None:
        cell = self.patient * MAX_STEPS + self.tick
        if (np.diff(np.sort(cell)) == 0).any():
            repeated = pd.Series(cell).duplicated().to_numpy()
            first, second = np.flatnonzero(cell == cell[repeated.argmax()])[:2]
            time = column(table, roles.time).iloc[first]
            raise InputError(
                f"Patient '{self.ids[self.patient[first]]}' is repeated at {roles.time} {time} "
                f"({place(table, first)} and {place(table, second)}; {repeated.sum()} repeats in all). "
                "Keep one row per patient and time, or let resample combine them."
            )
