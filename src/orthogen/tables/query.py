"""New patients' rows, cut at the decision: its treatment and all that follows is never read."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
import torch

from orthogen.data.cohort import Trajectories
from orthogen.errors import InputError, Problems
from orthogen.readers.cells import as_labels, label_key, place
from orthogen.tables.completeness import Holes
from orthogen.tables.encoding import RARE, Encoding
from orthogen.tables.entry import first_rows, study_entry
from orthogen.tables.panel import Panel
from orthogen.tables.records import Layout, Records, Source, column, load, read_records, static_cells
from orthogen.tables.roles import Roles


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
        data: Those rows encoded, with short histories padded.
        step: Each patient's decision, (N,).
        present: Whether the patient is observed at it, (N,).
        holes: What the history lacks before it, (N,).
    """

    records: Records
    data: Trajectories
    step: np.ndarray
    present: np.ndarray
    holes: Holes

    @classmethod
    def of(cls, source: Source, encoding: Encoding, at: float | None, reading: Reading) -> "Query":
        if isinstance(source, Panel):
            raise InputError("predict takes the new patients' DataFrame or file itself, not a Panel.")
        timing = encoding.timing
        roles = reading.roles(encoding.roles)
        table = load(source, roles)
        entry = partial(study_entry, timing.clock.shared_entry, roles.step, timing.first_row + timing.steps)
        layout = Layout.of(table, roles, timing.clock, first_rows if reading.whole_history else entry)
        if at is None:
            decision = pd.Series(layout.row).groupby(layout.patient).max().to_numpy() + timing.all_after
            decision = decision.clip(min=timing.first_row)
        else:
            decision = np.full(len(layout.ids), timing.step_of(at) + timing.first_row)
        since = layout.row - decision[layout.patient]
        present = np.isin(
            np.arange(len(decision)), layout.patient[(since == 0) | (since == -timing.all_after)]
        )
        if not present.any():
            raise InputError(f"No patient has a row at {roles.time} {at}, where the plan would start.")
        records = read_history(table, layout, since, roles, encoding)
        step = decision - timing.first_row
        steps = int(step.max()) + 1
        completeness = encoding.completeness
        everywhere = completeness.holes(records, roles, timing, steps)
        patient = np.arange(len(step))
        holes = Holes(everywhere.count[patient, step], everywhere.since[patient, step])
        known_from = np.where(holes.count > completeness.most_holes, step - holes.since, 0)
        data = encoding.encode(completeness.padded(records, roles, timing, known_from), steps, decisions=step)
        return cls(records, data, step, present, holes)

    def at_decision(self, values: torch.Tensor) -> np.ndarray:
        """(N, T) to (N,)."""
        return values.numpy()[np.arange(len(self.step)), self.step]


def read_history(
    table: pd.DataFrame, layout: Layout, since: np.ndarray, roles: Roles, encoding: Encoding
) -> Records:
    """What is known at the decision. `since` has each row's steps after it."""
    problems = Problems()
    kept = since <= 0
    history = table[kept]
    earlier = since[kept] < 0
    history_layout = layout.select(kept)
    history_layout.require_within_limits(history, roles)
    with problems.noted():
        history_layout.require_no_repeats(history, roles)
    columns = {}
    static_patients = {}
    for name in (roles.treatment, *roles.measured):
        read = earlier if name == roles.treatment or roles.is_after(name) else np.ones_like(earlier)
        columns[name] = pd.Series(np.nan, history.index, name=name)
        with problems.noted():
            if name in roles.static:
                columns[name], static_patients[name] = static_cells(column(table, name), layout, kept)
            elif read.any() and name not in encoding.timing.final:
                cells = column(history, name)
                columns[name] = cells if read.all() else cells.astype(object).where(read)
    if RARE not in encoding.levels:  # otherwise the model cannot tell a rare level from an unknown one
        with problems.noted():
            require_known_levels(columns[roles.treatment], encoding)
    return read_records(columns, history_layout, static_patients, roles, problems, encoding.text_columns)


def require_known_levels(cells: pd.Series, encoding: Encoding) -> None:
    codes, labels = as_labels(cells)
    known = set(map(label_key, encoding.levels))
    for code, label in enumerate(labels):
        if label_key(label) not in known:
            where = place(cells, int(np.argmax(codes == code)))
            raise InputError(
                f"Column '{cells.name}' has the unknown level '{label}' in {where}. "
                f"The model knows {', '.join(sorted(encoding.levels))}."
            )
