"""Finds each column's records, and reads their values."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from orthogen.data.scaling import Array
from orthogen.errors import InputError
from orthogen.readers.cells import (
    Wanted,
    among,
    as_text,
    column,
    factorize,
    find_column,
    fold,
    is_written,
    place,
)
from orthogen.readers.files import Source, read_table
from orthogen.readers.ids import read_ids
from orthogen.readers.levels import as_labels, code_key
from orthogen.readers.numbers import read_numbers, require_unit
from orthogen.readers.spelling import Spelling
from orthogen.tables.resampling.filling import HAPPENINGS, LASTING, UNREAD
from orthogen.tables.resampling.recipe import Aggregate, Resampling


def read_records(source: Source | Sequence[Source], wanted: Wanted) -> pd.DataFrame:
    """Several tables become one, in which each lacks the others' columns."""
    if not isinstance(source, list | tuple):
        return read_table(source, wanted)
    if not source:
        raise InputError("The list of tables is empty.")
    tables = {}
    spellings: dict[str, str] = {}
    every_id: set[str] = set()
    padded_within = 0
    for number, part in enumerate(source, 1):
        name = f"table {number}"
        try:
            table = read_table(part, replace(wanted, numbers=()), may_be_empty=True)
            if table.columns.map(fold).has_duplicates:
                raise InputError("Two of its columns have the same name. Rename one.")
            ids, patient = read_ids(column(table, wanted.names[0]))
            column(table, wanted.names[1])
        except InputError as error:
            raise InputError(f"In {name} of the records: {error}") from None
        table = table.rename(columns=lambda heading: spellings.setdefault(fold(heading), heading))
        table[spellings[fold(wanted.names[0])]] = ids.astype(str)[
            patient.astype(int)
        ]  # a file's "7" is a frame's 7
        every_id.update(ids.astype(str))
        padded_within += ids.astype(str).str.lstrip("0").duplicated().sum()
        tables[name] = table.set_axis(table.index.get_level_values(-1))
    unpadded = pd.Series(list(every_id)).str.lstrip("0")
    if unpadded.duplicated().sum() > padded_within:
        raise InputError('The tables spell an id in two ways, as with "007" and "7". Spell them alike.')
    if not every_id:
        raise InputError("The tables have no rows.")
    return pd.concat(tables, names=["part", "line"])


def read_joined(source: Source, wanted: Wanted, ids: pd.Index) -> pd.DataFrame:
    """With one row for each of the `ids`, in their order."""
    table = read_table(source, wanted)
    own, row = read_ids(column(table, wanted.names[0]))
    if len(own) < len(table):
        second = int(pd.Series(row).duplicated().argmax())
        raise InputError(
            f"The joined table has patient '{own[row[second]]}' again in {place(table, second)}. "
            "It needs one row for each; values that change belong in the records."
        )
    found = pd.Index(as_text(own)).get_indexer(pd.Index(as_text(ids)))
    if (found < 0).any():
        raise InputError(
            f"The joined table has no row for patient '{ids[found.argmin()]}' ({(found < 0).sum()} patients "
            f"in all); its ids look like '{own[0]}'. Spell them alike, or add rows with blanks."
        )
    joined = table.iloc[np.argsort(row)[found]].drop(columns=find_column(table, wanted.names[0]))
    joined.attrs["others"] = len(own) - len(ids)
    return joined


@dataclass(frozen=True)
class Values:
    """One column's records.

    Attributes:
        rows: Their places in the table that has them.
        values: Numbers, or codes into `labels`.
        implausible: How many others lay outside its range.
    """

    rows: np.ndarray
    values: Array
    labels: list[str] | None = None
    unit: str = ""
    implausible: int = 0


@dataclass(frozen=True)
class Sources:
    """A table of records, and the table of static columns that is joined to it.

    Attributes:
        time: The records' column.
        ids: The patients.
        patient: For each record, its place among the `ids`.
        joined: A row for each of the `ids`.
        categorical: The grid's columns whose cells stay as they are written.
    """

    table: pd.DataFrame
    time: str
    ids: pd.Index
    patient: np.ndarray
    joined: pd.DataFrame
    recipe: Resampling
    spelling: Spelling
    categorical: Sequence[str]

    @classmethod
    def read(
        cls,
        records: Source,
        join: Source | None,
        wanted: Wanted,
        recipe: Resampling,
        spelling: Spelling,
        categorical: Sequence[str],
        whole_join: bool = False,
    ) -> "Sources":
        """The first two of the `wanted` names are the id and the time."""
        id, time, *others = wanted.names
        table = read_records(records, wanted)
        ids, patient = read_ids(column(table, id))
        joined = pd.DataFrame()
        if join is not None:
            joined = read_joined(join, replace(wanted, names=[id, *others], others=whole_join), ids)
        return cls(table, time, ids, patient, joined, recipe, spelling, categorical)

    @cached_property
    def names(self) -> dict[str, np.ndarray]:
        """The rows of each name, as it was first written. None is a blank, since "Na" is sodium."""
        if self.recipe.name is None:
            return {}
        codes, values = factorize(column(self.table, self.recipe.name))
        spellings: dict[str, str] = {}
        merged = [spellings.setdefault(code_key(value), str(value).strip()) for value in values]
        recoded, names = pd.factorize(pd.Index(merged))
        groups = pd.Series(codes).groupby(np.append(recoded, -1)[codes]).indices
        return {names[code]: rows for code, rows in groups.items() if code >= 0}

    @cached_property
    def _by_key(self) -> dict[str, np.ndarray]:
        return {code_key(name): rows for name, rows in self.names.items()}

    def has_name(self, name: str) -> bool:
        return code_key(name) in self._by_key

    def has_column(self, name: str) -> bool:
        return among(name, self.joined.columns) or among(name, self.table.columns)

    def is_joined(self, aggregate: Aggregate) -> bool:
        return not aggregate.named and among(aggregate.sources[0], self.joined.columns)

    def cells_by_patient(self, name: str) -> tuple[pd.Series, np.ndarray]:
        """A column of either table, and whose each cell is."""
        if among(name, self.joined.columns):
            return column(self.joined, name), np.arange(len(self.ids))
        return column(self.table, name), self.patient

    def rows(self, source: str, named: bool | None) -> np.ndarray:
        if named:
            return self._by_key.get(code_key(source), np.zeros(0, int))
        return np.flatnonzero(is_written(self.cells_by_patient(source)[0]))

    def rows_in_use(self, names: list[str]) -> np.ndarray:
        """A mask. Records of other names show neither when a patient came, nor when they left."""
        used = np.ones(len(self.table), bool)
        for rows in self.names.values():
            used[rows] = False
        for name in names:
            used[self.rows(name, named=True)] = True
        return used

    def values(self, name: str, aggregate: Aggregate) -> Values:
        """A value that is blank, or outside the range, is UNREAD."""
        rows, cells = self._cells(name, aggregate)
        if aggregate.how == "count" and aggregate.range is None:
            return Values(rows, np.ones(len(rows)))
        stated = aggregate.takes_text and among(name, self.categorical)
        numbers = None if stated else read_numbers(cells, self.spelling.decimal, self.spelling.limits)
        if numbers is None or (aggregate.takes_text and not numbers.meant):
            codes, labels = as_labels(cells)
            return Values(rows, np.where(codes >= 0, codes, UNREAD), labels)
        values = numbers.checked(cells)
        require_unit(name, numbers.unit, aggregate.unit)
        if aggregate.named and aggregate.how in HAPPENINGS and not (values == 0).any():
            values = np.nan_to_num(values, nan=1)  # where none says no, a record itself says yes
        low, high = aggregate.range or (-np.inf, np.inf)
        kept = (values >= low) & (values <= high)
        implausible = int((~kept & ~np.isnan(values)).sum())
        if aggregate.how in (*LASTING, "count"):
            return Values(rows[kept], values[kept], None, numbers.unit, implausible)
        return Values(rows, np.where(kept, values, UNREAD), None, numbers.unit, implausible)

    def _cells(self, name: str, aggregate: Aggregate) -> tuple[np.ndarray, pd.Series]:
        places = [self.rows(source, aggregate.named) for source in aggregate.sources]
        parts = []
        for source, rows in zip(aggregate.sources, places, strict=True):
            holder = (aggregate.value or self.recipe.value) if aggregate.named else source
            if holder is None and aggregate.how not in ("count", *HAPPENINGS):
                raise InputError(
                    f"'{name}' is a {aggregate.how}, which needs the column of the records' value=."
                )
            cells = pd.Series(1, self.table.index) if holder is None else self.cells_by_patient(holder)[0]
            cells = cells.iloc[rows]
            parts.append(cells.astype(object) if isinstance(cells.dtype, pd.CategoricalDtype) else cells)
        cells = self.spelling.blanked(pd.concat(parts).rename(name), name)
        cells.attrs = (self.joined if self.is_joined(aggregate) else self.table).attrs
        return np.concatenate(places), cells
