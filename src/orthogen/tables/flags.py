"""Reads one column of 0s and 1s that ends patients' rows, in each of the ways that people write it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from orthogen.data.layout import STRIDE
from orthogen.data.limits import MIN_DISCLOSED
from orthogen.data.scaling import Array
from orthogen.errors import InputError
from orthogen.readers.cells import place
from orthogen.readers.numbers import read_numbers
from orthogen.tables.placement import Placement
from orthogen.tables.roles import Roles

NEVER = STRIDE - 1
SLIPS = 0.05  # real tables have errors, so "never" means less than this share


def flag_values(cells: pd.Series, decimal: str | None) -> Array:
    """0, 1 or NaN."""
    numbers = read_numbers(cells, decimal)
    values = numbers.values
    wrong = numbers.text | ~(np.isin(values, [0, 1]) | np.isnan(values))
    if wrong.any():
        first = int(wrong.argmax())
        raise InputError(
            f"Column '{cells.name}' must hold 1 where it has happened and otherwise 0, but "
            f"{place(cells, first)} has '{cells.iloc[first]}' ({wrong.sum()} such cells in all). "
            "If it codes several endings, give each a column of its own. A mark that means a blank can be "
            "listed under blanks."
        )
    return values


def first_tick(placement: Placement, rows: np.ndarray) -> np.ndarray:
    """Each patient's among the rows of a mask, or NEVER."""
    ticks = np.full(len(placement.ids), NEVER)
    np.minimum.at(ticks, placement.patient[rows], placement.tick[rows])
    return ticks


def last_tick(placement: Placement, rows: np.ndarray) -> np.ndarray:
    """Each patient's among the rows of a mask, or -1."""
    ticks = np.full(len(placement.ids), -1)
    np.maximum.at(ticks, placement.patient[rows], placement.tick[rows])
    return ticks


@dataclass(frozen=True)
class Flag:
    """One column that ends rows. Its arrays have a tick for each patient: that at whose decision it is known.

    Attributes:
        raised: When it has happened, or NEVER.
        clear: The last at which it has not.
        repeated: Whether it is constant within each patient, and so belongs to their last step.
    """

    raised: np.ndarray
    clear: np.ndarray
    repeated: bool

    @classmethod
    def of(cls, cells: pd.Series, roles: Roles, placement: Placement, treated: np.ndarray) -> "Flag":
        """`treated` is a mask of the rows that have a treatment."""
        values = flag_values(cells, roles.decimal)
        after = roles.is_after(str(cells.name))
        everywhere = np.ones(len(values), bool)
        raised = first_tick(placement, values == 1)
        clear = last_tick(placement, values == 0)
        require_no_revert(str(cells.name), placement, raised, clear)
        last = last_tick(placement, everywhere)
        if after:  # rows may be padded
            last_treated = last_tick(placement, treated)
            last = np.where(last_treated >= 0, last_treated, last)
        from_start = raised == first_tick(placement, everywhere)
        changing = (raised < NEVER) & ~from_start
        going_on = from_start & (last > raised)
        repeated = bool(going_on.any() and not changing.any())
        if 0 < changing.sum() < SLIPS * going_on.sum():
            raise InputError(
                f"Column '{cells.name}' is 1 from the first row of {going_on.sum()} patients whose rows go "
                f"on, as if it were repeated on all of them, but it changes within patient "
                f"'{placement.ids[changing.argmax()]}' ({changing.sum()} in all). Write it one way for all."
            )
        if repeated:
            raised = np.where(raised < NEVER, last, NEVER)
        untreatable = (raised == first_tick(placement, everywhere)) & (
            raised == first_tick(placement, treated)
        )
        if not after and untreatable.sum() >= MIN_DISCLOSED:
            raise InputError(
                f"Column '{cells.name}' is 1 in the first row of {untreatable.sum()} patients, beside a "
                "treatment. If it happens after its row's treatment, list it under after_treatment. If "
                "they had it before they entered, leave them out."
            )
        if repeated or not (values == 0).any():  # a blank then means no
            clear = np.where(repeated & (clear < 0) & (values == 0).any(), clear, last)
        clear = np.where(raised < NEVER, raised - 1, clear)
        return cls(np.minimum(raised + after, NEVER), clear + after, repeated)


def require_no_revert(name: str, placement: Placement, raised: np.ndarray, clear: np.ndarray) -> None:
    reverts = clear > raised
    if not reverts.any():
        return
    first = int(reverts.argmax())
    time = placement.clock.time
    raise InputError(
        f"Column '{name}' reverts for patient '{placement.ids[first]}': it is 1 at time "
        f"{time(raised[first])} and 0 at {time(clear[first])} ({reverts.sum()} patients in all). A 1 says "
        "that it has happened, so later rows must have 1 or a blank, or be left out. If 1 means alive or "
        "still observed, swap the codes."
    )
