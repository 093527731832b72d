"""A long table laid out as patients by rows, still in the user's units and timing."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from orthogen.data.limits import MAX_CATEGORY_LEVELS, MAX_STEPS, MAX_TREATMENT_LEVELS, MAX_VALUES
from orthogen.data.scaling import Array
from orthogen.errors import InputError, Problems
from orthogen.readers.cells import as_labels, as_numbers, distinct, find_column, place, read_numbers
from orthogen.readers.files import read_table
from orthogen.tables.clock import Clock, read_times
from orthogen.tables.entry import Entry, first_rows, written_entry
from orthogen.tables.roles import Roles, among

WORDS_SAMPLED = 1000
Source: TypeAlias = pd.DataFrame | str | PathLike[str]


def load(source: Source, roles: Roles) -> pd.DataFrame:
    table = read_table(Path(source), roles.columns) if isinstance(source, str | PathLike) else source
    if not isinstance(table, pd.DataFrame):
        raise InputError(f"The data must be a DataFrame or a file's path, not {type(source).__name__}.")
    indexed = [name for name in table.index.names if name in roles.columns and name not in table.columns]
    table = (table.reset_index(indexed) if indexed else table).dropna(how="all")
    if table.empty:
        raise InputError("The table has no rows.")
    return table


def column(table: pd.DataFrame, name: str) -> pd.Series:
    return table[find_column(table, name)].rename(name)


@dataclass(frozen=True)
class Layout:
    """Where each of a table's rows belongs. Patients are sorted, so the rows' order never matters."""

    ids: pd.Index
    patient: np.ndarray
    row: np.ndarray
    clock: Clock

    @classmethod
    def of(
        cls, table: pd.DataFrame, roles: Roles, clock: Clock | None = None, entry: Entry = first_rows
    ) -> "Layout":
        """`entry` says when dated patients entered, unless `roles` names a column for that."""
        ids, patient = read_ids(column(table, roles.id))
        if roles.entry is not None:
            entry = partial(written_entry, column(table, roles.entry), ids, roles.date_order)
        row, clock = read_times(column(table, roles.time), patient, roles, clock, entry)
        return cls(ids, patient, row, clock)

    def select(self, rows: np.ndarray) -> "Layout":
        return replace(self, patient=self.patient[rows], row=self.row[rows])

    def require_within_limits(self, table: pd.DataFrame, roles: Roles) -> None:
        times, length = column(table, roles.time), self.row.max() + 1
        if length > MAX_STEPS:
            raise InputError(
                f"Time '{times.iloc[self.row.argmax()]}' in column '{roles.time}' lies past the limit of "
                f"{MAX_STEPS} steps. Count time from each patient's entry, "
                "use a coarser step, or set follow_up."
            )
        require_size(len(self.ids), length, len(roles.columns))

    def require_no_repeats(self, table: pd.DataFrame, roles: Roles) -> None:
        times, cell = column(table, roles.time), self.patient * MAX_STEPS + self.row
        repeated = pd.Series(cell).duplicated().to_numpy()
        if repeated.any():
            first, second = np.flatnonzero(cell == cell[repeated.argmax()])[:2]
            raise InputError(
                f"Patient '{self.ids[self.patient[first]]}' is repeated at {roles.time} {times.iloc[first]} "
                f"({place(table, first)} and {place(table, second)}; {repeated.sum()} repeats in all). "
                "Keep one row per patient and time."
            )

    def grid(self, values: np.ndarray) -> Array:
        grid = np.full((len(self.ids), self.row.max() + 1), np.nan)
        grid[self.patient, self.row] = values
        return grid


def require_size(patients: int, steps: int, width: int) -> None:
    if int(patients) * int(steps) * width > MAX_VALUES:
        raise InputError(
            f"{patients} patients x {steps} steps x {width} columns is past the limit of {MAX_VALUES:,} "
            "values. Use fewer columns or a coarser step, or set follow_up."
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


@dataclass(frozen=True)
class Records:
    """Attributes:
    exists: Whether the patient has the row, (N, rows).
    values: Each column's numbers or level codes, NaN where blank, (N, rows).
        A static value stands in every row of its patient.
    labels: The names of the codes, for the treatment and for text columns.
    """

    ids: pd.Index
    clock: Clock
    exists: np.ndarray
    values: dict[str, Array]
    labels: dict[str, list[str]]


def is_text(cells: pd.Series, roles: Roles) -> bool:
    """A column of mostly numbers is numeric, so that a stray word in it is an error and not a level."""
    if cells.name in roles.outcomes or among(cells.name, roles.numeric):
        return False
    if among(cells.name, roles.categorical) or isinstance(cells.dtype, pd.CategoricalDtype):
        return True
    values, text = read_numbers(cells, roles.decimal)
    return bool(text.sum() > (~np.isnan(values)).sum())


def require_no_words(cells: pd.Series, roles: Roles) -> None:
    words = cells.iloc[:WORDS_SAMPLED]
    values, text = read_numbers(words, roles.decimal or ".")
    if text.any() and np.isnan(values).all() and not any(map(str.isdigit, str(words[text].iloc[0]))):
        raise InputError(
            f"Outcome '{cells.name}' holds words, such as '{words[text].iloc[0]}'. "
            "Code it as numbers, or as 0 and 1 or yes and no."
        )


def read_levels(cells: pd.Series, roles: Roles) -> tuple[Array, list[str]]:
    treatment = cells.name == roles.treatment
    codes, labels = as_labels(cells)
    limit = MAX_TREATMENT_LEVELS if treatment else MAX_CATEGORY_LEVELS
    if len(labels) > limit:
        dose = treatment and not read_numbers(cells, ".")[1].all()
        cause = ", so it looks like a continuous dose, which OrthoGen does not model" * dose
        raise InputError(
            f"Column '{cells.name}' has {len(labels)} different values, such as '{labels[0]}'{cause}. "
            f"Group them into at most {limit} levels."
        )
    return np.where(codes < 0, np.nan, codes), labels


def static_cells(cells: pd.Series, layout: Layout, kept: np.ndarray) -> tuple[pd.Series, np.ndarray]:
    """A static column's cells and their patients: from the `kept` rows, or any if those are blank."""
    written = distinct(cells)[0] >= 0
    known = np.isin(layout.patient, layout.patient[kept & written])
    rows = kept | (written & ~known)
    return cells[rows], layout.patient[rows]


def static_grid(name: str, values: Array, patient: np.ndarray, layout: Layout) -> Array:
    by_patient = pd.Series(values).groupby(patient).agg(["min", "max"]).reindex(range(len(layout.ids)))
    varying = (by_patient["min"] < by_patient["max"]).to_numpy()
    if varying.any():
        raise InputError(
            f"Static column '{name}' varies within patient '{layout.ids[varying.argmax()]}' "
            f"({varying.sum()} patients in all). List it under covariates instead."
        )
    return by_patient[["min"]].to_numpy().repeat(layout.row.max() + 1, axis=1)


def read_records(
    columns: Mapping[str, pd.Series],
    layout: Layout | None,
    static_patients: Mapping[str, np.ndarray],
    roles: Roles,
    problems: Problems,
    text: set[str] | None = None,
) -> Records:
    """Parses every column, then raises all `problems` at once.

    Args:
        columns: The cells of the layout's rows, or for a static column those from `static_cells`.
        layout: None if it could not be read, which is then among the problems.
        static_patients: For each static column, the patient of each cell.
        roles: The columns' parts.
        problems: Those found so far.
        text: Fixes which columns hold levels.
    """
    values = {}
    labels = {}
    for name, cells in columns.items():
        with problems.noted():
            if name == roles.treatment or (is_text(cells, roles) if text is None else name in text):
                parsed, labels[name] = read_levels(cells, roles)
            else:
                if name in roles.outcomes:
                    require_no_words(cells, roles)
                parsed = as_numbers(cells, roles.decimal)
            if layout is not None and name in static_patients:
                values[name] = static_grid(name, parsed, static_patients[name], layout)
            elif layout is not None:
                values[name] = layout.grid(parsed)
    problems.raise_any()
    assert layout is not None
    exists = layout.grid(np.ones(len(layout.row))) == 1
    return Records(layout.ids, layout.clock, exists, values, labels)


def varies(grid: Array) -> np.ndarray:
    """Whether each patient has two different values, (N,)."""
    return np.fmax.reduce(grid, axis=1) > np.fmin.reduce(grid, axis=1)
