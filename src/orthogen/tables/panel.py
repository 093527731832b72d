"""A user's table of patients over time, checked and laid out."""

from collections.abc import Mapping, Sequence
from numbers import Real

import pandas as pd

from orthogen.errors import InputError, Problems
from orthogen.readers.cells import find_column, fold
from orthogen.tables.parsing import Selection, read_records
from orthogen.tables.placement import Placement, Source, load
from orthogen.tables.records import Records
from orthogen.tables.roles import Roles
from orthogen.tables.spellings import inferred_spellings
from orthogen.tables.timing import Timing

Names = str | Sequence[str]
Kind = str | float


def listed(names: Names | None) -> list[str]:
    return [names] if isinstance(names, str) else [] if names is None else [str(name) for name in names]


def kinds_by_outcome(stated: Kind | Mapping[str, Kind] | None, outcomes: list[str]) -> dict[str, str]:
    if stated is None:
        return {}
    by_name = stated if isinstance(stated, Mapping) else dict.fromkeys(outcomes, stated)
    return {str(name): fold(kind) for name, kind in by_name.items()}


def final_outcomes(stated: bool | Names | None, outcomes: list[str]) -> list[str] | None:
    if isinstance(stated, bool):
        return outcomes if stated else []
    return None if stated is None else listed(stated)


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
        numeric: Columns to read as numbers whatever they look like, such as a time of 20200101.
        step: The spacing of the rows. Dates need it, as "1h", "1D" or "1 month".
        follow_up: The study's last time; by default the latest in the table.
        decimal: "." or ",", for text such as 1.234 that leaves it open.
        date_order: "dmy" or "mdy", for dates such as 01/02/2020 that leave it open.
        entry: With dates, the column that says when each patient entered. Steps count from there,
            and otherwise from the patient's first row.
        outcome_kind: "binary", "whole", "continuous", or the unit that values are rounded to, such
            as 0.1; by outcome if a mapping. By default it is read off the values.
        final: Whether the outcome is one value per patient, or which outcomes are. By default, those
            that never vary within a patient.
        absorbing: Outcomes that never revert, such as a diagnosis, and are not to be refused for it.

    Raises:
        InputError: Listing every problem that was found.

    Example:
        >>> og.Panel(table, id="patient", time="hour", treatment="drug", outcome="y", after_treatment=[])
        Panel(1500 patients, 7500 rows)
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
        numeric: Names = (),
        entry: str | None = None,
        outcome_kind: Kind | Mapping[str, Kind] | None = None,
        final: bool | Names | None = None,
        absorbing: Names = (),
    ) -> None:
        if after_treatment is None:
            raise InputError("after_treatment is required. Give [] if all is measured before the treatment.")
        outcomes = listed(outcome)
        self.roles = Roles(
            id=id,
            time=time,
            treatment=treatment,
            outcomes=outcomes,
            covariates=listed(covariates),
            static=listed(static),
            after_treatment=listed(after_treatment),
            categorical=listed(categorical),
            step=None if step is None else float(step) if isinstance(step, Real) else str(step),
            decimal=decimal,
            date_order=date_order,
            entry=entry,
            numeric=listed(numeric),
            outcome_kind=kinds_by_outcome(outcome_kind, outcomes),
            final=final_outcomes(final, outcomes),
            absorbing=listed(absorbing),
        )
        table = load(data, self.roles)
        self.all_records = self.records = read_study(table, self.roles, follow_up)
        followed_up = self.all_records.layout.lengths > 0
        if not followed_up.all():  # the others' rows all lie past the follow-up
            self.records = self.all_records.select(followed_up)
        self.rows_past_follow_up = len(table) - len(self.records.layout)
        self.spellings = inferred_spellings(table, self.records, self.roles)
        self.timing = Timing.of(self.records, self.roles)

    def __len__(self) -> int:
        return len(self.records.ids)

    def __repr__(self) -> str:
        return f"Panel({len(self)} patients, {len(self.records.layout)} rows)"


def read_study(table: pd.DataFrame, roles: Roles, follow_up: float | None) -> Records:
    problems = Problems()
    with problems.noted():
        roles.validate()
    found: dict[str, str] = {}
    for name in roles.columns:
        with problems.noted():
            spelt = find_column(table, name)
            if found.setdefault(spelt, name) != name:
                raise InputError(f"Column '{spelt}' is given two roles, as '{found[spelt]}' and '{name}'.")
    selection = None
    with problems.noted():
        placement = Placement.of(table, roles)
        last = placement.tick.max() if follow_up is None else placement.clock.tick(follow_up, "follow_up")
        if last < placement.tick.min():
            raise InputError(f"follow_up={follow_up} comes before every row.")
        selection = Selection(placement, kept=placement.tick <= last)
    return read_records(table, roles, selection, problems)
