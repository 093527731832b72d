"""Fills one column of the grid from its records."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from orthogen.data.layout import Layout, ranges
from orthogen.data.limits import MAX_ROWS
from orthogen.data.scaling import Array
from orthogen.errors import InputError
from orthogen.readers.levels import match_levels
from orthogen.tables.resampling.recipe import PICKS, ZERO_IF_NONE, Aggregate, number_of

LASTING = ("ever", "when")
HAPPENINGS = ("any", *LASTING)
UNREAD = np.inf  # a record whose value is not known, which is not the same as no record
MOST_COVERED = 4 * MAX_ROWS
ROUNDING = 1e-9  # a sum of 0.1 and 0.2 is no more than 0.3


@dataclass(frozen=True)
class Spans:
    """Some records on the grid's axis. One that does not last has its `stop` at its `start`.

    Attributes:
        first: The first step to which each counts.
        last: The last.
    """

    patient: np.ndarray
    values: Array
    start: Array
    stop: Array
    first: np.ndarray
    last: np.ndarray

    @classmethod
    def of(
        cls,
        patient: np.ndarray,
        values: Array,
        start: Array,
        stop: Array,
        *,
        closing: np.ndarray,
        before: bool,
    ) -> "Spans":
        """This is where no record reaches a row whose decision came before it.

        A decision reads its own row of a column that is `before` the treatment, so that row takes records up
        to the step's start. Of any other it reads the previous row. A `closing` record ends its step.
        """
        first = np.ceil(start) if before else np.where(closing, np.ceil(start) - 1, np.floor(start))
        last = np.maximum(first, np.ceil(stop) - 1)
        return cls(patient, values, start, stop, first.astype(np.int64), last.astype(np.int64))

    def by_row(self, layout: Layout, lowest: np.ndarray, highest: np.ndarray) -> pd.DataFrame:
        """A record for each step that it covers, within each patient's steps, in the order of time."""
        first = np.maximum(self.first, lowest[self.patient])
        last = np.minimum(np.maximum(self.last, first), highest[self.patient])
        counts = (last - first + 1).clip(min=0)
        if counts.sum() > MOST_COVERED:
            raise InputError(f"The rows cover over {MOST_COVERED:,} steps in all. Use a coarser step.")
        order = np.argsort(self.start, kind="stable")
        record = order.repeat(counts[order])
        step = ranges(first[order], counts[order])
        patient = self.patient[record]
        share = (np.minimum(self.stop[record], step + 1) - np.maximum(self.start[record], step)).clip(0, 1)
        return pd.DataFrame(
            {
                "row": layout.offsets[patient] + step - layout.step[layout.offsets[patient]],
                "value": self.values[record],
                "share": np.where(self.stop[record] > self.start[record], share, 1.0),
            }
        )


def aggregated(records: pd.DataFrame, how: str, rows: int, watched: Array | None = None) -> Array:
    """NaN for a row without records, and UNREAD for one whose value hangs on such a record.

    Records that last come with the share of each row's step that was `watched`. A sum is then for a whole
    step, or those who die early in one would seem to have had less.
    """
    unread = records.loc[records["value"] == UNREAD, "row"].to_numpy()
    records = records[records["value"] != UNREAD] if len(unread) else records
    values = records["value"]
    if how in HAPPENINGS:
        found = (values != 0).groupby(records["row"]).max()
    elif watched is not None and how in ("sum", "mean"):
        found = (values * records["share"]).groupby(records["row"]).sum()
        found /= watched[found.index] if how == "sum" else records["share"].groupby(records["row"]).sum()
    else:
        found = values.groupby(records["row"], sort=how not in PICKS).agg(how)
    column = np.full(rows, np.nan)
    column[found.index] = found
    column[unread if how == "sum" else unread[np.isnan(column[unread])]] = UNREAD
    return column


def carried(values: Array, records: pd.DataFrame, aggregate: Aggregate, layout: Layout) -> Array:
    """Into the steps without a record. What goes on is the last record, unless it is a step's total."""
    if aggregate.how in LASTING:
        return np.fmax(values, layout.fill_forward(np.where(values == 1, 1.0, np.nan)))
    if not aggregate.carry:
        return values
    last = values if aggregate.how in ("sum", "count") else aggregated(records, "last", len(values))
    last = np.sign(np.abs(last)) if aggregate.how == "any" else last
    rows = np.arange(len(values))
    age = rows - layout.fill_forward(np.where(np.isnan(values), np.nan, rows))
    return np.where((age > 0) & (age <= aggregate.carry), layout.fill_forward(last), values)


def completed(
    name: str, values: Array, labels: list[str] | None, aggregate: Aggregate, seen: np.ndarray
) -> tuple[Array, list[str] | None]:
    """Fills the rows without a value that are `seen`, and cuts doses into levels."""
    fill = "0" if aggregate.fill is None and aggregate.how in ZERO_IF_NONE else aggregate.fill
    empty = np.isnan(values) & seen
    values = np.where(seen & (values != UNREAD), values, np.nan)
    if aggregate.levels:
        values = cut(name, values, aggregate.levels)
        labels = list(aggregate.levels)
    if fill is not None:
        code = None if labels is None else match_levels([fill], labels)[0]
        if code is not None:
            values[empty] = code
        elif labels is None or aggregate.levels:
            dose = np.array([number_of(f"The fill of '{name}'", fill)])
            values[empty] = cut(name, dose, aggregate.levels) if aggregate.levels else dose
        else:
            values[empty] = len(labels)
            labels = [*labels, fill]
    return values, labels


def cut(name: str, doses: Array, levels: dict[str, float]) -> Array:
    """Each dose's level: the first whose greatest dose it does not pass."""
    tops = np.array(list(levels.values()))
    codes = np.searchsorted(tops + ROUNDING * np.abs(tops), doses)
    if ((codes == len(tops)) & ~np.isnan(doses)).any():
        raise InputError(
            f"'{name}' reaches {np.nanmax(doses):g}, past its last level. Let that level end at inf, "
            "or leave such values out with range."
        )
    return np.where(np.isnan(doses), np.nan, codes)
