"""A user's table of patients over time, checked and laid out."""

from collections.abc import Sequence
from numbers import Real

import numpy as np

from orthogen.data.cells import find_column
from orthogen.data.records import Layout, Records, Source, column, load, read_records
from orthogen.data.roles import Roles
from orthogen.data.timing import Timing
from orthogen.errors import InputError, Problems

Names = str | Sequence[str]


def listed(names: Names | None) -> list[str]:
    return [names] if isinstance(names, str) else [] if names is None else [str(name) for name in names]


class Panel:
    """A long table with one row per patient and time, in any order.

    Args:
        data: A DataFrame, which is left untouched, or the path of a CSV or Parquet file.
        id: The patient's column.
        time: Integers, evenly spaced numbers, or dates.
        treatment: Two or more levels.
        outcome: One or several numeric columns, or one binary column.
        after_treatment: The columns that are measured after their own row's treatment. A wrong
            guess reverses cause and effect, so there is no default; `[]` is the paper's timing.
        covariates: Columns that vary over time.
        static: Columns that are constant within a patient.
        categorical: Covariates whose numbers are codes.
        step: The spacing of the rows. Dates need it, as "1h", "1D" or "1 month".
        follow_up: The study's last time; by default the latest in the table.
        decimal: "." or ",", for text such as 1.234 that leaves it open.
        date_order: "dmy" or "mdy", for dates such as 01/02/2020 that leave it open.

    Raises:
        InputError: Listing every problem that was found.
    """

    def __init__(
        self,
        data: Source,
        *,
        id: str,
        time: str,
        treatment: str,
        outcome: Names,
        after_treatment: Names,
        covariates: Names = (),
        static: Names = (),
        categorical: Names = (),
        step: float | str | None = None,
        follow_up: float | None = None,
        decimal: str | None = None,
        date_order: str | None = None,
    ) -> None:
        if after_treatment is None:
            raise InputError("after_treatment is required. Give [] if all is measured before the treatment.")
        groups = map(listed, (outcome, covariates, static, after_treatment, categorical))
        spacing = None if step is None else float(step) if isinstance(step, Real) else str(step)
        self.roles = Roles(id, time, treatment, *groups, spacing, decimal, date_order)  # type: ignore[call-arg, arg-type]
        self.records, self.rows_past_follow_up = read_study(data, self.roles, follow_up)
        self.timing = Timing.of(self.records, self.roles)

    def __len__(self) -> int:
        return len(self.records.ids)

    def __repr__(self) -> str:
        return f"Panel({len(self)} patients, {int(self.records.exists.sum())} rows)"


def read_study(source: Source, roles: Roles, follow_up: float | None) -> tuple[Records, int]:
    """The records, and how many rows lay past the follow-up."""
    problems, layout, late = Problems(), None, 0
    with problems.noted():
        roles.validate()
    table = load(source, roles)
    found: dict[str, str] = {}
    for name in roles.columns:
        with problems.noted():
            spelt = find_column(table, name)
            if found.setdefault(spelt, name) != name:
                raise InputError(f"Column '{spelt}' is given two roles, as '{found[spelt]}' and '{name}'.")
    names = set(found.values())
    if {roles.id, roles.time} <= names:
        with problems.noted():
            whole = Layout.of(table, roles)
            last = whole.row.max() if follow_up is None else whole.clock.row(follow_up, "follow_up")
            kept = whole.row <= last
            table, late = table[kept], int(np.sum(~kept))
            whole.select(kept).require_within_limits(table, roles)
            layout = whole.select(kept)
            layout.require_no_repeats(table, roles)
    columns = {name: column(table, name) for name in (roles.treatment, *roles.measured) if name in names}
    return read_records(columns, layout, roles, problems), late
