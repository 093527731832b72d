"""Reads the chances of treatment that a user knows, as in a trial, and checks them against what was given."""

from collections.abc import Mapping
from numbers import Real

import numpy as np
import pandas as pd
import torch

from orthogen.data.cohort import UNKNOWN, Cohort
from orthogen.data.scaling import Array
from orthogen.errors import InputError
from orthogen.plans.expressions import level_of
from orthogen.readers.cells import column, place
from orthogen.readers.numbers import as_numbers, parse_number
from orthogen.tables.records import Records
from orthogen.tables.roles import Roles

ROUNDING = 0.011  # for each level, as when a third is written 0.33
MISFIT_ERRORS = 5.0
MISFIT = 0.05
PREDICTING_ERRORS = 4.2
PREDICTING = 0.1  # a correlation
MOST_ROWS = 100_000


def stated_propensity(stated: object) -> dict[str, str | float]:
    """By level, a column or one chance for all rows. One alone is for the level 1."""
    if stated is None:
        return {}
    by_level: dict[str, str | float] = {}
    for level, source in (stated if isinstance(stated, Mapping) else {"1": stated}).items():
        if not isinstance(source, str | Real) or isinstance(source, bool):
            raise InputError(
                f'propensity must map levels to a column or a chance, as in {{1: "p"}}, not {stated!r}.'
            )
        number = parse_number(source.strip()) if isinstance(source, str) else float(source)
        by_level[str(level)] = str(source) if number is None else number
    return by_level


def read_propensities(table: pd.DataFrame, packed_row: np.ndarray, records: Records, roles: Roles) -> Array:
    """As in `Records`. `packed_row` has the place of each of the table's rows among the records'."""
    labels = records.labels[roles.treatment]
    stated = {}
    for level, source in roles.propensity.items():
        try:
            code = level_of(level, labels, roles.treatment)
        except InputError as error:
            raise InputError(
                f'In propensity, {error} Name the level, as in {{"{labels[0]}": "p"}}.'
            ) from None
        values = as_numbers(column(table, source), roles.decimal) if isinstance(source, str) else source
        stated[code] = np.broadcast_to(values, len(table))
        outside = (stated[code] < 0) | (stated[code] > 1)
        require_none(outside, table, f"propensity '{source}' is not a chance between 0 and 1")
    if len(stated) < len(labels) - 1:
        raise InputError(
            f"propensity must cover all levels of '{roles.treatment}' but one: {', '.join(labels)}."
        )
    total = np.sum(list(stated.values()), 0)
    slack = ROUNDING * len(stated)
    is_off = (total > 1 + slack) | ((total < 1 - slack) & (len(stated) == len(labels)))
    require_none(is_off, table, "the propensities of the levels do not add up to 1")
    chances = np.column_stack([stated.get(code, (1 - total).clip(min=0)) for code in range(len(labels))])
    chances /= chances.sum(1, keepdims=True)
    given = records.values[roles.treatment][packed_row, None] == np.arange(len(labels))
    require_none((given & (chances == 0)).any(1), table, "the treatment that was given has a propensity of 0")
    known = given.any(1) & ~np.isnan(total)
    if not known.any():
        raise InputError("The propensity is blank in every row that has a treatment.")
    for label, took, chance in zip(labels, given[known].T, chances[known].T, strict=True):
        require_fitting(took, chance, f"{roles.treatment} {label}")
    packed = np.full((len(records.layout), len(labels)), np.nan)
    packed[packed_row] = chances
    return packed


def require_none(wrong: np.ndarray, table: pd.DataFrame, fault: str) -> None:
    if wrong.any():
        raise InputError(f"In {place(table, int(wrong.argmax()))}, {fault} ({wrong.sum()} rows in all).")


def require_fitting(took: np.ndarray, chance: Array, level: str) -> None:
    """The chances of another level, or of whichever was given, would bias every answer without a sign."""
    for rows in np.split(chance.argsort(kind="stable"), [np.sum(chance <= chance.mean())]):
        gap = abs(took[rows].sum() - chance[rows].sum())
        if gap > max(MISFIT * len(rows), MISFIT_ERRORS * np.sqrt(chance[rows] @ (1 - chance[rows])) + 1):
            raise InputError(
                f"The propensity does not fit the table: in {len(rows)} rows where the chance of {level} "
                f"averages {chance[rows].mean():.2f}, a share of {took[rows].mean():.2f} had it. It must be "
                "the chance of the level that it is listed under, whichever the row got."
            )


def require_whole_story(cohort: Cohort, names: list[str]) -> None:
    """No column predicts who is treated beyond the true chances. `names` are those of a token."""
    if cohort.propensities is None:
        return
    known = cohort.at_risk & (cohort.treatments != UNKNOWN) & ~cohort.propensities[:, 0].isnan()
    rows = known.nonzero()[:MOST_ROWS, 0]
    x = cohort.histories.tokens[rows].double()
    x = x - x.mean(0)
    surprise = (cohort.treatments[rows, None] == torch.arange(cohort.levels)).double() - cohort.propensities[
        rows
    ]
    score = (x.T @ surprise).abs()
    is_clear = score > PREDICTING_ERRORS * (x.square().T @ surprise.square()).sqrt()
    correlation = is_clear * score / torch.outer(x.norm(dim=0), surprise.norm(dim=0)).clamp(min=1e-9)
    if correlation.max() > PREDICTING:
        raise InputError(
            f"The propensity does not fit the table: '{names[int(correlation.amax(1).argmax())]}' predicts "
            "the treatment beyond it. Leave propensity out, unless treatments were drawn with these chances."
        )
