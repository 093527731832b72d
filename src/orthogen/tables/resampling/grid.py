"""Lays records out on the grid."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from orthogen.data.layout import Layout
from orthogen.data.scaling import Array
from orthogen.errors import InputError, Problems
from orthogen.readers.cells import among, hint, unknown_column
from orthogen.tables.resampling.filling import aggregated, carried, completed
from orthogen.tables.resampling.follow_up import FollowUp
from orthogen.tables.resampling.recipe import Aggregate, Resampling
from orthogen.tables.resampling.sources import Sources, Values
from orthogen.tables.resampling.times import Placed, RecordTimes

LEAST_TIES = 20


@dataclass(frozen=True)
class Grid:
    """Records on an even grid.

    Attributes:
        table: Its `attrs` say how its columns are placed in time.
        recipe: With all that the records settled.
        absent: A message for each name that no record has.
        from_first_records: Whether steps count from each patient's first record.
    """

    table: pd.DataFrame
    recipe: Resampling
    absent: list[str]
    from_first_records: bool

    @classmethod
    def of(cls, sources: Sources, follow_up: float | None = None, optional: Sequence[str] = ()) -> "Grid":
        """Up to the time `follow_up`. An `optional` column is left out if the tables lack its source."""
        recipe = sources.recipe
        problems = Problems()
        columns: dict[str, Aggregate] = {}
        found: dict[str, Values] = {}
        for name, aggregate in recipe.columns.items():
            if name not in optional or aggregate.named or all(map(sources.has_column, aggregate.sources)):
                with problems.noted():
                    columns[name] = settled(sources, name, aggregate)
                    if aggregate.how != "when":
                        found[name] = sources.values(name, columns[name])
                        columns[name] = replace(columns[name], unit=found[name].unit)
        if recipe.end is not None and recipe.end not in optional:
            with problems.noted():
                sources.cells_by_patient(recipe.end)
        problems.raise_any()
        named = [source for aggregate in columns.values() if aggregate.named for source in aggregate.sources]
        absent = [
            f"No record is named '{source}'. {hint(source, sources.names, 'names')}"
            for source in named
            if not sources.has_name(source)
        ]
        used = sources.rows_in_use(named)
        if not used.any():
            raise InputError(*absent or ["aggregate lists no name of the records."])
        static = [name for name in found if sources.is_joined(columns[name])]
        times = RecordTimes(sources, used)
        placed = {}
        for name in [name for name in columns if name not in static]:
            with problems.noted():
                columns[name] = replace(columns[name], at=times.moment(name, columns[name], found.get(name)))
                placed[name] = times.placed(name, columns[name], found.get(name))
        problems.raise_any()
        follow = FollowUp(times, placed, follow_up)
        layout = follow.layout
        table = {
            sources.ids.name: sources.ids[layout.patient],
            sources.time: grid_times(layout, recipe.spacing),
        }
        for name, aggregate in columns.items():
            with problems.noted():
                table[name] = filled(name, aggregate, found.get(name), follow)
        problems.raise_any()
        counts = {
            "records": len(sources.table),
            "records left out: of other names": int((~used).sum()),
            "records left out: outside their range": sum(values.implausible for values in found.values()),
            **follow.counts,
            "patients left out: only in the joined table": sources.joined.attrs.get("others", 0),
        }
        recipe = replace(recipe, columns=columns)
        grid = described(pd.DataFrame(table), recipe, static, counts)
        grid.attrs["resampled"]["on_starts"] = [
            name for name, x in placed.items() if is_on_starts(x, times.first)
        ]
        return cls(grid, recipe, absent, times.from_first_records)


def filled(name: str, aggregate: Aggregate, found: Values | None, follow: FollowUp) -> Array | pd.Categorical:
    layout = follow.layout
    before = among(name, follow.recipe.before_treatment)
    if name in follow.spans:
        records = follow.spans[name].by_row(layout, follow.lowest(before), follow.highest)
        watched = follow.watched if aggregate.at == "throughout" and not before else None
        values = carried(aggregated(records, aggregate.how, len(layout), watched), records, aggregate, layout)
    else:
        assert found is not None
        values = np.full(layout.patients, np.nan)
        values[found.rows] = found.values
        values = values[layout.patient]
    seen = follow.seen | before | (name not in follow.spans)
    values, labels = completed(name, values, found.labels if found else None, aggregate, seen)
    if labels is None:
        return values
    return pd.Categorical.from_codes(np.nan_to_num(values, nan=-1).astype(int), labels)


def is_on_starts(placed: Placed, first: Array) -> bool:
    """Whether most records after a patient's first step lie just at the start of one."""
    later = placed.start[(placed.start >= first[placed.patient] + 1) & ~placed.closing]
    return bool(len(later) >= LEAST_TIES and np.mean(later % 1 == 0) > 0.5)


def settled(sources: Sources, name: str, aggregate: Aggregate) -> Aggregate:
    """With the kind of its sources, which must exist if they are columns."""
    if among(name, [sources.ids.name, sources.time]):
        raise InputError(f"aggregate lists '{name}', which is the id or the time. Give it another name.")
    named = aggregate.named
    if named is None:
        named = (
            bool(sources.names) and aggregate.how != "when" and not sources.has_column(aggregate.sources[0])
        )
    for source in () if named else aggregate.sources:
        holders = [table for table in (sources.table, sources.joined) if among(source, table.columns)]
        if not holders:
            headers = [table.attrs.get("header", table.columns) for table in (sources.table, sources.joined)]
            raise unknown_column(source, [*headers[0], *headers[1]])
        if len(holders) > 1:
            raise InputError(f"Both the records and the joined table have a column '{source}'. Keep one.")
        if holders[0] is sources.joined and aggregate.how != "when" and len(aggregate.sources) > 1:
            raise InputError(
                f"'{name}' takes '{source}' from the joined table, so it can have no other source."
            )
    return replace(aggregate, named=named)


def grid_times(layout: Layout, spacing: float) -> np.ndarray:
    return layout.step * int(spacing) if spacing % 1 == 0 else np.round(layout.step * spacing, 9)


def described(
    table: pd.DataFrame, recipe: Resampling, static: list[str], counts: dict[str, int]
) -> pd.DataFrame:
    """With what `Panel` needs to know of it, as plain values that pandas can store."""
    table.attrs["after_treatment"] = [name for name in recipe.after_treatment if name not in static]
    table.attrs["resampled"] = {
        "before_treatment": recipe.before_treatment,
        "static": static,
        "throughout": [name for name, aggregate in recipe.columns.items() if aggregate.at == "throughout"],
        "spacing": recipe.spacing,
        "baseline": recipe.entry is not None,
        "by_visit": recipe.by_visit,
        "counts": counts,
    }
    return table
