"""Notices local times without a zone that run across a change of the clocks."""

import numpy as np
import pandas as pd

from orthogen.errors import InputError
from orthogen.readers.cells import place
from orthogen.readers.dates import Period

# Between them, they change when nearly all clocks do.
ZONES = (
    "Europe/London",
    "Europe/Berlin",
    "Europe/Helsinki",
    "America/New_York",
    "Australia/Sydney",
    "Pacific/Auckland",
    "America/Santiago",
    "Asia/Jerusalem",
)
MONTHS_OF_CHANGE = (3, 4, 9, 10, 11)


def require_steady_clocks(cells: pd.Series, dates: pd.Series, patient: np.ndarray, period: Period) -> None:
    """Refuses rows that would be more evenly spaced as the local times of some zone."""
    times = dates.dt.tz_localize(None).to_numpy()
    order = np.lexsort((times, patient))
    within = np.flatnonzero(np.diff(patient[order]) == 0)
    earlier = order[within]
    later = order[within + 1]
    step = period.length.to_timedelta64()
    gaps = times[later] - times[earlier]
    uneven = gaps != step
    if not pd.DatetimeIndex(times[later[uneven]]).month.isin(MONTHS_OF_CHANGE).any():
        return
    codes, distinct = pd.factorize(times)
    again = np.zeros(len(times), bool)
    again[later[gaps == np.timedelta64(0)]] = True
    for zone in ZONES:
        passes = [
            pd.DatetimeIndex(distinct)
            .tz_localize(zone, np.full(len(distinct), first), "NaT")
            .tz_convert(None)
            for first in (True, False)
        ]
        instants = np.where(again, passes[1].to_numpy()[codes], passes[0].to_numpy()[codes])
        even = instants[later] - instants[earlier] == step
        mended = uneven & even
        if mended.sum() > (~uneven & ~even).sum() and not np.isnat(instants).any():
            row = later[mended.argmax()]
            raise InputError(
                f"Time '{cells.iloc[row]}' in column '{cells.name}', {place(cells, row)}, follows an hour "
                f"that is skipped or repeated just when the clocks changed ({mended.sum()} such rows). If "
                f'these are local times, state their zone, as in time_zone="{zone}". If not, state '
                'time_zone="UTC".'
            )
