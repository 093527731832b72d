"""From what a user hands over to a table with a row for each patient and time."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from orthogen.errors import InputError
from orthogen.readers.cells import Wanted, among, column, find_column, fold, hint
from orthogen.readers.files import Source, read_table
from orthogen.tables.resampling.grid import Grid
from orthogen.tables.resampling.recipe import Aggregate, Resampling, aggregates_of, step_of
from orthogen.tables.resampling.sources import Sources
from orthogen.tables.roles import Roles

SECTION = ("step", "aggregate", "name", "value", "stop", "entry", "end", "join")
NO_TIMING = "after_treatment is required. Give [] if all is measured before the treatment."
NO_TIMING_OF_VISITS = (
    "With a step for each visit, state after_treatment: the columns that are measured after the visit's "
    "treatment, or []. The times cannot tell which came first."
)


def load(source: Source, roles: Roles, others: Sequence[str] = (), text: Sequence[str] = ()) -> pd.DataFrame:
    """With the columns that have `roles`, and some `others`. Those in `text` hold levels."""
    names = list(dict.fromkeys([*roles.columns, *others]))
    numbers = [name for name in roles.measured + roles.flags if not among(name, [*roles.categorical, *text])]
    wanted = Wanted(names, numbers if roles.decimal != "," else [], coded_columns(roles))
    table = read_table(source, wanted)
    spelling = roles.spelling
    for name in filter(lambda name: fold(name) in spelling.blanks, list(table.columns)):
        table[name] = spelling.blanked(column(table, name), name)
    return without_baseline_treatment(table, roles)


def coded_columns(roles: Roles) -> list[str]:
    """Those that need a file's codes, and not their labels."""
    return [roles.id, roles.time, *roles.outcomes, *roles.flags, *roles.numeric, *roles.doses]


def without_baseline_treatment(table: pd.DataFrame, roles: Roles) -> pd.DataFrame:
    """The row of the records from before entry is no decision."""
    if table.attrs.get("resampled", {}).get("baseline"):
        treatment = find_column(table, roles.treatment)
        table[treatment] = table[treatment].where(column(table, roles.time) >= 0)
    return table


def with_timing(roles: Roles, source: Source, stated: bool) -> Roles:
    """Takes `after_treatment` from a table that `resample` made, and refuses one that contradicts it."""
    if not isinstance(source, pd.DataFrame) or "resampled" not in source.attrs:
        if not stated:
            raise InputError(NO_TIMING)
        return roles
    attrs = source.attrs
    made = attrs["resampled"]
    if made["by_visit"] and not stated and not made["before_treatment"]:
        raise InputError(NO_TIMING_OF_VISITS)
    if not stated and not made["before_treatment"]:
        require_no_ties(source, roles)
    varying = [*roles.outcomes, *roles.covariates, *roles.flags]
    after = [name for name in varying if among(name, attrs["after_treatment"])]
    known = [*attrs["after_treatment"], *made["before_treatment"], *made["static"]]
    problems = [
        f"'{name}' holds records from after its row's decision, so it must be in after_treatment. Leave that "
        "argument out, or list the column under resample's before_treatment."
        for name in after
        if stated and not made["by_visit"] and not roles.is_after(name)
    ]
    problems += [
        f"Column '{name}' is not from resample, so its timing is unknown. State after_treatment."
        for name in varying
        if not stated and not among(name, known) and among(name, source.columns)
    ]
    problems += [
        f"'{name}' was spread over each start-stop row, so it would begin too early. Resample it with "
        '{"how": "ever", "at": "stop"}.'
        for name in roles.flags
        if among(name, made["throughout"])
    ]
    problems += [
        f"The treatment '{name}' cannot be in resample's before_treatment."
        for name in roles.treatments
        if among(name, made["before_treatment"]) and not made["by_visit"]
    ]
    if problems:
        raise InputError(*problems)
    if stated:  # the table's own list may be passed on whole
        after = [name for name in roles.after_treatment if among(name, varying) or not among(name, known)]
    return replace(roles, after_treatment=after, step=roles.step or made["spacing"])


def require_no_ties(grid: pd.DataFrame, roles: Roles) -> None:
    """A confounder could otherwise be hidden from the decision that it drove."""
    tied = [x for x in roles.outcomes + roles.covariates if among(x, grid.attrs["resampled"]["on_starts"])]
    if tied:
        raise InputError(
            f"Most records of {', '.join(tied)} lie just at the start of a step, so their times cannot tell "
            "whether they came before its treatment. State after_treatment: the columns that came after it, "
            "or []. With og.resample, also list the others under before_treatment."
        )


def recipe_of(section: Any, roles: Roles, stated_timing: bool) -> tuple[Roles, Source | None]:
    """The roles of the grid that a `resample` section describes, and the table that it joins."""
    if not isinstance(section, Mapping):
        raise InputError(f"resample must map keys to values, as in {{step: 1h}}, not {section!r}.")
    options: dict[str, Any] = {"step": roles.step, "entry": roles.entry}
    options |= {fold(key): x for key, x in section.items()}
    if strays := [key for key in options if key not in SECTION]:
        raise InputError(f"resample has the unknown key '{strays[0]}'. {hint(strays[0], SECTION, 'keys')}")
    step = step_of(options.pop("step"))
    join = options.pop("join", None)
    columns = aggregates_for(roles, options.pop("aggregate", "last"), "stop" in options)
    varying = [*roles.outcomes, *roles.covariates, *roles.flags]
    after = roles.after_treatment if stated_timing else varying
    before = [name for name in varying if not among(name, after)]
    recipe = Resampling(step, columns, before_treatment=before, endings=roles.flags, **options)
    if recipe.by_visit and not stated_timing:
        raise InputError(NO_TIMING_OF_VISITS)
    return replace(roles, after_treatment=after, step=recipe.spacing, entry=None, resampling=recipe), join


def aggregates_for(roles: Roles, stated: Any, has_stop: bool) -> dict[str, Aggregate]:
    """For every column of the study. An ending lasts, and ends the start-stop row that has it."""
    names = roles.valued
    by_name = {fold(name): how for name, how in stated.items()} if isinstance(stated, Mapping) else {}
    if strays := [name for name in by_name if not among(name, names)]:
        raise InputError(
            f"aggregate lists '{strays[0]}', which has no role. {hint(strays[0], names, 'columns')}"
        )
    usual = dict.fromkeys(names, "last") | dict.fromkeys(roles.flags, "ever")
    if not isinstance(stated, Mapping):
        usual |= dict.fromkeys(
            [name for name in roles.outcomes + roles.covariates if not among(name, roles.categorical)], stated
        )
    columns = aggregates_of({name: by_name.get(fold(name), usual[name]) for name in names})
    for name in roles.flags:
        flag = columns[name]
        how = flag.how if flag.how == "when" else "ever"
        columns[name] = replace(flag, how=how, at=flag.at or ("stop" if has_stop and how != "when" else None))
    return columns


def load_records(
    source: Source,
    join: Source | None,
    roles: Roles,
    follow_up: float | None = None,
    text: Sequence[str] = (),
    optional: Sequence[str] = (),
) -> Grid:
    """By the `roles`' own recipe. The columns in `text` hold levels, and `optional` ones may be lacking."""
    recipe = roles.resampling
    assert recipe is not None
    wanted = Wanted([roles.id, roles.time, *recipe.inputs], codes=coded_columns(roles))
    categorical = [*roles.treatments_with_levels, *roles.categorical, *text]
    sources = Sources.read(source, join, wanted, recipe, roles.spelling, categorical)
    grid = Grid.of(sources, follow_up, optional)
    table = grid.table
    table.index = pd.MultiIndex.from_frame(table[[roles.id, roles.time]], names=["of patient", "at step"])
    return replace(grid, table=without_baseline_treatment(table, roles))
