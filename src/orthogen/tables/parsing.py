"""Parses a table into `Records`. A study and a table of new patients differ only in their `Selection`."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from orthogen.data.layout import Layout
from orthogen.data.limits import MAX_CATEGORY_LEVELS, MAX_TREATMENT_LEVELS
from orthogen.data.scaling import Array
from orthogen.errors import InputError, Problems
from orthogen.readers.cells import among, column, is_written, place
from orthogen.readers.levels import as_labels, code_key, dose_key, match_levels
from orthogen.readers.numbers import Numbers, read_numbers
from orthogen.tables.endings import Endings
from orthogen.tables.placement import Placement
from orthogen.tables.records import Records
from orthogen.tables.roles import Roles

LEVELS_SAMPLED = 100_000


@dataclass(frozen=True)
class Selection:
    """The part of a table that is read, and what is known of it beforehand.

    Attributes:
        placement: Of all the table's rows.
        kept: The rows that count.
        readable: For some columns, the only rows whose cells may be read. One with none need not exist.
        text: The columns that hold levels; None to judge by their cells.
        levels: For some treatments, the only levels that are allowed.
        endings: Of a study that names any.
    """

    placement: Placement
    kept: np.ndarray
    readable: Mapping[str, np.ndarray] = field(default_factory=dict)
    text: set[str] | None = None
    levels: Mapping[str, list[str]] = field(default_factory=dict)
    endings: Endings | None = None

    @classmethod
    def until(cls, endings: Endings, placement: Placement, kept: np.ndarray, roles: Roles) -> "Selection":
        """Of a study. No cell is read that would be known only once its patient's rows have ended."""
        left = endings.tick[placement.patient] - placement.tick
        readable = {name: left > 1 for name in roles.measured if roles.is_after(name)}
        if roles.discharge:
            readable |= dict.fromkeys(roles.outcomes, ~endings.flagged[placement.patient])
        if not (kept & (left > 0)).any():
            raise InputError("No patient has a row before their ending. Check after_treatment.")
        return cls(placement, kept & (left > 0), readable, endings=endings)

    def is_per_patient(self, name: str, roles: Roles) -> bool:
        """The outcome of a patient who can be discharged may stand on any row, like a static value."""
        return name in roles.static or (
            self.endings is not None and roles.discharge and name in roles.outcomes
        )

    def rows_of(self, table: pd.DataFrame, name: str, roles: Roles) -> np.ndarray:
        """The rows to read of a column. A static value may come from any row, if the kept ones lack it."""
        if not self.is_per_patient(name, roles):
            return self.kept & self.readable.get(name, self.kept)
        if name in roles.outcomes:
            return self.readable[name]
        patient = self.placement.patient
        written = is_written(column(table, name))
        known = (np.bincount(patient, self.kept & written) > 0)[patient]
        return self.kept | (written & ~known)


def read_records(
    table: pd.DataFrame, roles: Roles, selection: Selection | None, problems: Problems
) -> Records:
    """Parses every column, then raises all `problems` at once.

    Args:
        table: The cells.
        roles: The columns' parts.
        selection: None if the rows could not be placed, which is then among the problems.
        problems: Those found so far.
    """
    if selection is None:
        for name in (*roles.treatments, *roles.measured):
            with problems.noted():
                parse(column(table, name), roles, text=None)
        raise InputError(*problems.messages)
    placement = selection.placement
    kept = placement.select(selection.kept)
    times = rows_in(column(table, roles.time), selection.kept).to_frame()
    with problems.noted():
        kept.require_within_limits(times, roles)
        kept.require_no_repeats(times, roles)
    layout = Layout.covering(kept.patient, kept.tick, len(placement.ids))
    packed_row = layout.find(placement.patient, placement.tick)
    records = Records(
        placement.ids,
        placement.clock,
        layout,
        values={},
        static={},
        labels={},
        static_since={},
        endings=selection.endings,
    )
    for name in (*roles.treatments, *roles.measured):
        with problems.noted():
            rows = selection.rows_of(table, name, roles)
            cells = rows_in(column(table, name), rows) if rows.any() else pd.Series(name=name, dtype=float)
            if name in selection.levels:
                require_known_levels(cells, selection.levels[name])
            numbers, labels = parse(cells, roles, selection.text)
            parsed = numbers.values
            if labels is not None:
                records.labels[name] = labels
            if numbers.unit:
                records.units[name] = numbers.unit
            if numbers.decimal_comma and roles.decimal is None:
                records.decimal_commas.append(name)
            if selection.is_per_patient(name, roles):
                records.static[name] = static_values(name, parsed, placement.select(rows), roles)
                written = placement.select(rows).select(~np.isnan(parsed))
                records.static_since[name] = np.full(layout.patients, np.inf)
                np.minimum.at(records.static_since[name], written.patient, written.tick.astype(float))
            else:
                records.values[name] = np.full(len(layout), np.nan)
                records.values[name][packed_row if rows.all() else packed_row[rows]] = parsed
    problems.raise_any()
    if roles.further_treatments:
        blank = np.any([np.isnan(records.values[name]) for name in roles.treatments], axis=0)
        for name in roles.treatments:
            records.values[name][blank] = np.nan
    return records


def rows_in(cells: pd.Series, rows: np.ndarray) -> pd.Series:
    return cells if rows.all() else cells[rows]


def parse(cells: pd.Series, roles: Roles, text: set[str] | None) -> tuple[Numbers, list[str] | None]:
    """Numbers and None, or codes and their labels.

    A column of mostly numbers is numeric, so that a stray word in it is an error and not a level.
    """
    name = cells.name
    is_numeric = name in roles.outcomes or among(name, roles.numeric + roles.doses) or text is not None
    is_coded = among(name, roles.categorical) or isinstance(cells.dtype, pd.CategoricalDtype)
    if name in roles.treatments_with_levels or name in (text or ()) or (is_coded and not is_numeric):
        return read_levels(cells, roles)
    numbers = read_numbers(cells, roles.decimal, roles.limits)
    if not numbers.meant and not is_numeric:
        return read_levels(cells, roles)
    if not numbers.meant and name in roles.outcomes and np.isnan(numbers.values).all():
        raise InputError(
            f"Outcome '{name}' holds words, such as '{cells.iloc[numbers.text.argmax()]}'. "
            "Code it as numbers, or as 0 and 1 or yes and no."
        )
    numbers.checked(cells)
    return numbers, None


def read_levels(cells: pd.Series, roles: Roles) -> tuple[Numbers, list[str]]:
    treatment = cells.name in roles.treatments
    limit = MAX_TREATMENT_LEVELS if treatment else MAX_CATEGORY_LEVELS
    parts = [cells.iloc[:LEVELS_SAMPLED], cells] if len(cells) > LEVELS_SAMPLED else [cells]
    for part in parts:  # millions of different values are refused by their first
        codes, labels = as_labels(part, dose_key if treatment else code_key)
        if len(labels) > limit:
            dose = treatment and read_numbers(part, ".").meant
            cause = ", so it looks like a continuous dose, which belongs under doses" if dose else ""
            count = len(labels) if len(part) == len(cells) else f"at least {len(labels)}"
            raise InputError(
                f"Column '{cells.name}' has {count} different values, such as '{labels[0]}'{cause}. "
                f"Group them into at most {limit} levels."
            )
    return Numbers(np.where(codes < 0, np.nan, codes), np.zeros(len(codes), bool)), labels


def require_known_levels(cells: pd.Series, levels: list[str]) -> None:
    codes, labels = as_labels(cells, dose_key)
    matched = match_levels(labels, levels)
    if None in matched:
        code = matched.index(None)
        raise InputError(
            f"Column '{cells.name}' has the unknown level '{labels[code]}' in "
            f"{place(cells, int(np.argmax(codes == code)))}. The model knows {', '.join(sorted(levels))}."
        )


def static_values(name: str, values: Array, placement: Placement, roles: Roles) -> Array:
    ids = placement.ids
    by_patient = pd.Series(values).groupby(placement.patient).agg(["min", "max"]).reindex(range(len(ids)))
    varying = (by_patient["min"] < by_patient["max"]).to_numpy()
    if not varying.any():
        return by_patient["min"].to_numpy()
    where = f"varies within patient '{ids[varying.argmax()]}' ({varying.sum()} patients in all)"
    if name in roles.static:
        raise InputError(f"Static column '{name}' {where}. List it under covariates instead.")
    raise InputError(
        f"With discharge, outcome '{name}' must be one value per patient, but it {where}. "
        "Write it on one of their rows, or the same on all. If it is an event, name it as event."
    )
