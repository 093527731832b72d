"""New patients' rows, cut at the decision: its treatment and all that follows is never read."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch

from orthogen.data.cells import as_labels, label_key, place
from orthogen.data.encoding import Encoding
from orthogen.data.panel import Panel
from orthogen.data.records import Layout, Records, Source, column, load, read_records
from orthogen.data.trajectories import Trajectories
from orthogen.errors import InputError, Problems


@dataclass(frozen=True)
class Query:
    """Attributes:
    step: Each patient's decision, (N,).
    present: Whether the patient is observed at it, (N,).
    """

    records: Records
    data: Trajectories
    step: np.ndarray
    present: np.ndarray

    @classmethod
    def of(cls, source: Source, encoding: Encoding, at: float | None, **spelling: str | None) -> "Query":
        if isinstance(source, Panel):
            raise InputError("predict takes the new patients' DataFrame or file itself, not a Panel.")
        timing, problems = encoding.timing, Problems()
        roles = replace(encoding.roles, **{k: v for k, v in spelling.items() if v})  # type: ignore[arg-type]
        roles.validate()
        table = load(source, roles)
        layout = Layout.of(table, roles, timing.clock)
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
        table, layout, earlier = table[since <= 0], layout.select(since <= 0), since[since <= 0] < 0
        layout.require_within_limits(table, roles)
        with problems.noted():
            layout.require_no_repeats(table, roles)
        columns = {}
        for name in (roles.treatment, *roles.measured):
            read = earlier if name == roles.treatment or roles.is_after(name) else np.ones_like(earlier)
            columns[name] = pd.Series(np.nan, table.index, name=name)
            if read.any() and name not in timing.final:
                with problems.noted():
                    cells = column(table, name)
                    columns[name] = cells if read.all() else cells.astype(object).where(read)
        with problems.noted():
            require_known_levels(columns[roles.treatment], encoding)
        text = {feature.name for feature in encoding.features if feature.levels is not None}
        records = read_records(columns, layout, roles, problems, text)
        step = decision - timing.first_row
        data = encoding.encode(records, int(step.max()) + 1, decisions=step)
        return cls(records, data, step, present)

    def at_decision(self, values: torch.Tensor) -> np.ndarray:
        """(N, T) to (N,)."""
        return values.numpy()[np.arange(len(self.step)), self.step]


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
