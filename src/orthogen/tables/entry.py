"""When each patient entered a study that is kept in dates. Steps count from there."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from orthogen.errors import InputError
from orthogen.readers.cells import is_written
from orthogen.readers.dates import Period, as_dates
from orthogen.tables.roles import Roles

Entry = Callable[[pd.Series, np.ndarray], pd.Series]
"""Maps each row's date and patient to the date of that patient's entry."""


def first_rows(dates: pd.Series, patient: np.ndarray) -> pd.Series:
    return dates.groupby(patient).transform("min")


def written_entry(
    cells: pd.Series, ids: pd.Index, roles: Roles, dates: pd.Series, patient: np.ndarray
) -> pd.Series:
    """From a column that has it on at least one of each patient's rows."""
    written = is_written(cells)
    lacking = np.setdiff1d(patient, patient[written])
    if len(lacking):
        raise InputError(
            f"Column '{cells.name}' gives no entry for patient '{ids[lacking[0]]}' "
            f"({len(lacking)} patients in all). Write it on at least one of each patient's rows."
        )
    entries = as_dates(cells[written], roles.spelling, Period.of(roles.step, cells.name)).groupby(
        patient[written]
    )
    varying = entries.nunique().to_numpy() > 1
    if varying.any():
        raise InputError(
            f"Column '{cells.name}' gives patient '{ids[varying.argmax()]}' several entries "
            f"({varying.sum()} patients in all). Give each stay an id of its own."
        )
    return entries.first().iloc[patient].set_axis(dates.index)


def shared_entry(entered: pd.Series) -> str | None:
    return entered.iloc[0].isoformat() if entered.min() == entered.max() else None


def study_entry(
    shared: str | None, step: float | str | None, rows: int, dates: pd.Series, patient: np.ndarray
) -> pd.Series:
    """For new patients who come without an entry: that of the study, if all its patients had the same.

    Their first row will not do, since it may be just the first of those that were exported.
    """
    if shared is not None:
        entered = pd.Series(pd.Timestamp(shared), dates.index)
        first = Period.of(step, dates.name).count(first_rows(dates, patient), entered)
        if ((first >= 0) & (first < rows)).all():
            return entered
    raise unknown_entry(dates.name)


def unknown_entry(time: object) -> InputError:
    return InputError(
        f"Column '{time}' holds dates or visits, and the model counts steps from each patient's entry, "
        "which this table does not give: a few recent rows would pass for a patient's first. Name the column "
        "that holds it as entry= (--entry). Or, if every patient's rows begin at their entry, "
        "say whole_history=True (--whole-history)."
    )
