"""`og.resample`."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from orthogen.errors import InputError
from orthogen.readers.cells import Wanted, among
from orthogen.readers.files import Source
from orthogen.readers.spelling import Marks, Spelling, blanks_by_column
from orthogen.tables.resampling.grid import Grid
from orthogen.tables.resampling.recipe import Resampling, aggregates_of, names_of, number_of, step_of
from orthogen.tables.resampling.sources import Sources


def resample(
    records: Source | Sequence[Source],
    *,
    id: str,
    time: str,
    step: float | str | Sequence[float],
    aggregate: str | Mapping[str, str | Mapping[str, Any]] = "last",
    name: str | None = None,
    value: str | None = None,
    stop: str | None = None,
    entry: str | None = None,
    end: str | None = None,
    join: Source | None = None,
    before_treatment: str | Sequence[str] = (),
    follow_up: float | None = None,
    categorical: str | Sequence[str] = (),
    decimal: str | None = None,
    date_order: str | None = None,
    time_zone: str | None = None,
    blanks: Marks | Mapping[str, Marks] | None = None,
    limits: str | None = None,
) -> pd.DataFrame:
    """Puts irregular records on an even grid, so that none informs a decision that came before it.

    A row holds the records from its step's start until the next one's. So its measurements count as taken
    after its treatment, and inform only later decisions. `Panel` reads that off the table.

    Args:
        records: Anything that `Panel` reads, or a list of such tables with the same id and time columns.
        id: The patient's column.
        time: Numbers, dates, or hours and minutes such as 36:15.
        step: A number; a length such as "1h" or "1 month"; "visit", for each of a patient's own times;
            or a schedule of visits such as [0, 2, 6, 12].
        aggregate: For each column of the grid, how a step's records become one value: `first`, `last`,
            `mean`, `median`, `min`, `max`, `sum`, `count`, `any`, `ever` or `when`. Or a mapping with that as
            `how`, and any of `from`, `value`, `range`, `carry`, `fill`, `levels` and `at`; see
            docs/records.md. One word alone is for every column or name.
        name: With one measurement a row, the column that says what was measured.
        value: And the column of its value.
        stop: With start-stop rows, the column of the stop. `time` is then the start.
        entry: The column of each patient's time zero. Earlier records make a baseline row.
        end: The column of the time at which their follow-up ends; by default their last record.
        join: A table with one row for each patient, whose columns are added.
        before_treatment: Columns whose row holds instead the records up to and at its step's start.
        follow_up: The grid's last time.
        categorical: Columns whose cells stay as they are written.
        decimal: As for `Panel`, like all that follow.

    Returns:
        A row for each patient and step. Its time counts steps, unless `step` is a number.

    Example:
        >>> import pandas as pd
        >>> charted = pd.DataFrame({"id": 1, "at": ["0:10", "0:50", "2:30"], "pulse": [80, 90, 70]})
        >>> grid = og.resample(charted, id="id", time="at", step="1h", aggregate={"pulse": "mean"})
        >>> grid["pulse"].tolist(), grid.attrs["after_treatment"]
        ([85.0, nan, 70.0], ['pulse'])
    """
    if not isinstance(id, str) or not isinstance(time, str):
        raise InputError(f"id and time must each name one column, not {id!r} and {time!r}.")
    stated = aggregate if isinstance(aggregate, Mapping) else {}
    spelling = Spelling(decimal, date_order, time_zone, limits)
    columns = aggregates_of(stated) if isinstance(aggregate, Mapping) else {}
    recipe = Resampling(step_of(step), columns, name, value, stop, entry, end)
    wanted = Wanted([id, time, *recipe.inputs], codes=[id, time], others=not stated and name is None)
    sources = Sources.read(records, join, wanted, recipe, spelling, names_of(categorical), whole_join=True)
    if not stated:
        every = sources.names or [c for c in sources.table.columns if not among(c, wanted.names)]
        columns = aggregates_of(dict.fromkeys(every, aggregate))
    static = [c for c in sources.joined.columns if not among(c, [*wanted.names, *columns])]
    columns |= aggregates_of(dict.fromkeys(static, "last")) if static else {}
    grid = Grid.of(
        replace(
            sources,
            recipe=replace(recipe, columns=columns, before_treatment=names_of(before_treatment)),
            spelling=replace(spelling, blanks=blanks_by_column(blanks, list(columns))),
        ),
        None if follow_up is None else number_of("follow_up", follow_up),
    )
    for message in grid.absent:  # a few new patients may well lack one
        warnings.warn(message, stacklevel=2)
    return grid.table
