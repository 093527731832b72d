"""A user's table of patients over time, checked and laid out."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from orthogen.errors import InputError, Problems
from orthogen.readers.cells import column, find_column, fold
from orthogen.readers.dates import inferred_order
from orthogen.readers.files import Source
from orthogen.readers.spelling import Marks, blanks_by_column
from orthogen.tables.clusters import read_clusters
from orthogen.tables.endings import Endings
from orthogen.tables.loading import load, load_records, recipe_of, require_no_ties, with_timing
from orthogen.tables.parsing import Selection, read_records
from orthogen.tables.placement import Placement
from orthogen.tables.propensities import read_propensities, stated_propensity
from orthogen.tables.records import Records
from orthogen.tables.roles import Roles, Statement
from orthogen.tables.timing import Timing

Names = str | Sequence[str]
Kind = str | float
Values = Sequence[float | None]


def listed(names: Names | None) -> list[str]:
    if names is None:
        return []
    return (
        [str(name) for name in names] if np.iterable(names) and not isinstance(names, str) else [str(names)]
    )


def by_outcome(stated: Any, outcomes: list[str], read: Callable[[Any], Statement]) -> dict[str, Statement]:
    """From one statement for all outcomes, or a mapping."""
    if stated is None:
        return {}
    by_name = stated if isinstance(stated, Mapping) else dict.fromkeys(outcomes, stated)
    return {str(name): read(value) for name, value in by_name.items()}


def numbers(argument: str, stated: Any) -> list[float]:
    """None is an open end."""
    values = np.atleast_1d(np.array(stated, object)).tolist()
    try:
        return [math.copysign(math.inf, k - 0.5) if x is None else float(x) for k, x in enumerate(values)]
    except (TypeError, ValueError):
        raise InputError(f"{argument} must be a list of numbers, not {stated!r}.") from None


def one_column(argument: str, name: object) -> str | None:
    if name is not None and not isinstance(name, str):
        raise InputError(f"{argument} must be the name of one column of 0s and 1s, not {name!r}.")
    return name


def final_outcomes(stated: bool | Names | None, outcomes: list[str]) -> list[str] | None:
    if isinstance(stated, bool):
        return outcomes if stated else []
    return None if stated is None else listed(stated)


class Panel:
    """A long table with one row per patient and time, in any order.

    Args:
        data: A DataFrame, which is left untouched, or a polars or Arrow frame; or the path of a file,
            a folder or an archive, in any of the formats in docs/files.md.
        id: The patient's column.
        time: Integers, evenly spaced numbers, or dates.
        treatment: Two or more levels, or a dose. Or several such columns.
        doses: The treatments that are continuous.
        outcome: One or several numeric or binary columns. It may be left out if there is an `event`.
        after_treatment: The columns that are measured after their own row's treatment. A wrong
            guess reverses cause and effect, so there is no default; `[]` is the paper's timing.
            Resampled records say it themselves.
        event: A column with 1 where an event such as death has happened. Answers are then its risk.
        competing: The same for another event, after which the first cannot happen.
        censored: The same for being lost to follow-up. Within a step it comes first, then `competing`.
        discharge: Whether rows that end early end at discharge. The outcome is then one value per patient,
            and a plan applies for as long as they are in care.
        covariates: Columns that vary over time.
        static: Columns that are constant within a patient.
        categorical: Covariates whose numbers are codes.
        numeric: Columns to read as numbers whatever they look like, such as a time of 20200101.
        step: The spacing of the rows. Dates need it, as "1h", "1D" or "1 month".
        follow_up: The study's last time; by default the latest in the table.
        decimal: "." or ",", for text such as 1.234 that leaves it open.
        date_order: "dmy" or "mdy", for dates such as 01/02/2020 that leave it open.
        time_zone: Of local times that are written without one, as in "Europe/London".
        blanks: Further marks of a missing cell, such as "-" or 999; by column if a mapping.
        limits: How to read "<5" and ">90": as the "limit", or with "half" as 2.5 and 90.
        resample: Makes the table from irregular records, with these arguments of `og.resample`: `step`,
            `aggregate`, `name`, `value`, `stop`, `entry`, `end` and `join`. `predict` then takes records too.
        entry: With dates, the column that says when each patient entered. Steps count from there,
            and otherwise from the patient's first row.
        outcome_kind: "binary", "whole", "continuous", or the unit that values are rounded to, such
            as 0.1; by outcome if a mapping. By default it is read off the values.
        outcome_shape: "plain", "skewed", "bounded", "count" or "ordinal"; likewise.
        outcome_range: The least and the greatest possible value, with None for an open end; likewise.
        point_masses: The values that have a mass of their own, such as [0]; likewise.
        final: Whether the outcome is one value per patient, or which outcomes are. By default, those
            that never vary within a patient.
        absorbing: Outcomes that never revert, such as a diagnosis, and are not to be refused for it.
        cluster: A column that patients share if they are not independent, such as their hospital.
        propensity: The known chance of each treatment level, or of all but one: a mapping from the level to
            a column or a number. One alone is for the level 1. Where it is blank, it is estimated.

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
        treatment: Names,
        outcome: Names = (),
        after_treatment: Names | None = None,
        event: str | None = None,
        competing: str | None = None,
        censored: str | None = None,
        discharge: bool = False,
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
        outcome_shape: str | Mapping[str, str] | None = None,
        outcome_range: Values | Mapping[str, Values] | None = None,
        point_masses: Values | Mapping[str, Values] | None = None,
        final: bool | Names | None = None,
        absorbing: Names = (),
        cluster: str | None = None,
        propensity: str | float | Mapping[Any, str | float] | None = None,
        time_zone: str | None = None,
        blanks: Marks | Mapping[str, Marks] | None = None,
        limits: str | None = None,
        resample: Mapping[str, Any] | None = None,
        doses: Names = (),
    ) -> None:
        treatments: list[Any] = [treatment] if isinstance(treatment, int) else listed(treatment) or [None]
        for argument, name in (("id", id), ("time", time), ("treatment", treatments[0])):
            if not isinstance(name, str | int):
                raise InputError(f"{argument} must be the name of one column, not {name!r}.")
        if not isinstance(discharge, bool | np.bool_):
            raise InputError(f"discharge must be True or False, not {discharge!r}. Rows end at discharge.")
        if cluster is not None and not isinstance(cluster, str):
            raise InputError(f"cluster must be the name of one column, not {cluster!r}.")
        outcomes = [name for name in listed(outcome) if event is None or fold(name) != fold(event)]
        roles = Roles(
            id=id,
            time=time,
            treatment=treatments[0],
            further_treatments=treatments[1:],
            doses=listed(doses),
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
            outcome_kind=by_outcome(outcome_kind, outcomes, fold),
            final=final_outcomes(final, outcomes),
            absorbing=listed(absorbing),
            event=one_column("event", event),
            competing=one_column("competing", competing),
            censored=one_column("censored", censored),
            discharge=bool(discharge),
            outcome_shape=by_outcome(outcome_shape, outcomes, fold),
            outcome_range=by_outcome(outcome_range, outcomes, partial(numbers, "outcome_range")),
            point_masses=by_outcome(point_masses, outcomes, partial(numbers, "point_masses")),
            cluster=cluster,
            propensity=stated_propensity(propensity),
            time_zone=time_zone,
            limits=limits,
        )
        roles = replace(roles, blanks=blanks_by_column(blanks, roles.valued))
        table, self.roles = study_table(data, roles, resample, after_treatment is not None, follow_up)
        self.record_counts: dict[str, int] = table.attrs.get("resampled", {}).get("counts", {})
        self.all_records = self.records = read_study(table, self.roles, follow_up)
        followed_up = self.all_records.layout.lengths > 0
        if not followed_up.all():  # the others' rows all lie past the follow-up, or their ending
            self.records = self.all_records.select(followed_up)
        endings = self.records.endings
        self.rows_after_endings = 0 if endings is None else endings.rows_after
        self.rows_past_follow_up = len(table) - len(self.records.layout) - self.rows_after_endings
        guessed = self.records.clock.dated and date_order is None
        self.guessed_order = inferred_order(column(table, time)) if guessed else None
        self.timing = Timing.of(self.records, self.roles)

    def __len__(self) -> int:
        return len(self.records.ids)

    def __repr__(self) -> str:
        return f"Panel({len(self)} patients, {len(self.records.layout)} rows)"


def study_table(
    data: Source,
    roles: Roles,
    resample: Mapping[str, Any] | None,
    stated_timing: bool,
    follow_up: float | None,
) -> tuple[pd.DataFrame, Roles]:
    """A row for each patient and time, and the roles with all that resampling settles."""
    if resample is None:
        roles = with_timing(roles, data, stated_timing)
        return load(data, roles, roles.study_columns), roles
    roles, join = recipe_of(resample, roles, stated_timing)
    roles.validate()
    grid = load_records(data, join, roles, follow_up)
    if grid.absent:
        raise InputError(*grid.absent)
    if not stated_timing:
        require_no_ties(grid.table, roles)
    return grid.table, replace(roles, resampling=grid.recipe)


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
        kept = placement.tick <= last
        if roles.flags or roles.discharge:
            selection = Selection.until(Endings.of(table, roles, placement), placement, kept, roles)
        else:
            selection = Selection(placement, kept)
    for name in roles.study_columns:
        with problems.noted():
            find_column(table, name)
    records = read_records(table, roles, selection, problems)
    assert selection is not None
    if roles.cluster is not None:
        with problems.noted():
            records = replace(records, clusters=read_clusters(column(table, roles.cluster), placement))
    if roles.propensity:
        with problems.noted():
            packed_row = records.layout.find(placement.patient, placement.tick)[selection.kept]
            known = read_propensities(table[selection.kept], packed_row, records, roles)
            records = replace(records, propensities=known)
    problems.raise_any()
    return records
