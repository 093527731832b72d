"""Finds a table's columns, and the patient and tick of each of its rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from orthogen.data.limits import MAX_STEPS, MAX_VALUES
from orthogen.errors import InputError
from orthogen.readers.cells import find_column, place
from orthogen.readers.files import read_table
from orthogen.tables.clock import Clock, read_times
from orthogen.tables.entry import Entry, first_rows, written_entry
from orthogen.tables.roles import Roles

Source: TypeAlias = pd.DataFrame | str | PathLike[str]


def load(source: Source, roles: Roles, others: Sequence[str] = ()) -> pd.DataFrame:
    """With the columns that have `roles`, and some `others`."""
    names = list(dict.fromkeys([*roles.columns, *others]))
    table = read_table(Path(source), names) if isinstance(source, str | PathLike) else source
    if not isinstance(table, pd.DataFrame):
        raise InputError(f"The data must be a DataFrame or a file's path, not {type(source).__name__}.")
    indexed = [name for name in table.index.names if name in names and name not in table.columns]
    table = (table.reset_index(indexed) if indexed else table).dropna(how="all")
    if table.empty:
        raise InputError("The table has no rows.")
    return table


def column(table: pd.DataFrame, name: str) -> pd.Series:
    return table[find_column(table, name)].rename(name)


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
            entry = partial(written_entry, column(table, roles.entry), ids, roles.date_order)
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
        repeated = pd.Series(cell).duplicated().to_numpy()
        if repeated.any():
            first, second = np.flatnonzero(cell == cell[repeated.argmax()])[:2]
            time = column(table, roles.time).iloc[first]
            raise InputError(
                f"Patient '{self.ids[self.patient[first]]}' is repeated at {roles.time} {time} "
                f"({place(table, first)} and {place(table, second)}; {repeated.sum()} repeats in all). "
                "Keep one row per patient and time."
            )


def require_size(rows: int, width: int) -> None:
    if rows * width > MAX_VALUES:
        raise InputError(
            f"{rows} rows x {width} columns is past the limit of {MAX_VALUES:,} values. "
            "Use fewer columns or a coarser step, or set follow_up."
        )


def read_ids(cells: pd.Series) -> tuple[pd.Index, np.ndarray]:
    """The distinct ids in natural order, and each row's place among them. "007" is not "7"."""
    codes, values = pd.factorize(cells)
    merged, values = pd.factorize(pd.Series([v.strip() if isinstance(v, str) else v for v in values]))
    blank = np.append([isinstance(v, str) and not v for v in values[merged]], True)[codes].astype(bool)
    if blank.any():
        raise InputError(f"Column '{cells.name}' is blank in {place(cells, int(blank.argmax()))}.")
    keys = [(len(str(value)), str(value), type(value).__name__) for value in values]
    order = np.array(sorted(range(len(keys)), key=keys.__getitem__))
    return values[order].rename(cells.name), np.argsort(order)[merged[codes]]
