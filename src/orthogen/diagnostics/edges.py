"""Finds where, along one quantity, the patients who take a step stop abruptly."""

from dataclasses import dataclass

import numpy as np

from orthogen.data.limits import MIN_DISCLOSED
from orthogen.data.scaling import Array
from orthogen.scales.disclosure import roundest

LEAST_EXPECTED = 8.0  # takers, where there are none; each doubling of the places searched adds one
MOST_EXCEPTIONS = 4  # takers beyond an edge, who may be errors in the table
EXCEPTION_SHARE = 0.005
EXCEPTION_COST = 5.0
THINNING = 2.0  # a tail's rows lie further apart, so a trend goes on faster there


@dataclass(frozen=True)
class Takers:
    """Some rows: whether each takes the step, and whose it is. Both are (rows,)."""

    takes: np.ndarray
    patient: np.ndarray

    def select(self, rows: np.ndarray | slice) -> "Takers":
        return Takers(self.takes[rows], self.patient[rows])


def upper_edge(values: Array, takers: Takers, needed: float) -> float | None:
    """A round number above which nobody takes the step, or None if takers only thin out.

    Args:
        values: Of each row. Those that are NaN play no part.
        takers: The same rows.
        needed: How many patients beyond the edge would have taken it, by the trend just inside.
    """
    if (blank := np.isnan(values)).any():
        takers = takers.select(~blank)
        values = values[~blank]
    highest = np.sort(values[takers.takes])[-MOST_EXCEPTIONS - 1 :]
    # An exception must buy more rows than lie between two takers anyway.
    share = np.count_nonzero(takers.takes) / max(len(values), 1)
    top = values[values > highest.min(initial=np.inf)]
    worth = {edge: np.sum(top > edge) * share - EXCEPTION_COST * np.sum(highest > edge) for edge in highest}
    for edge in sorted(worth, key=worth.__getitem__, reverse=True):
        rows_beyond = int(np.sum(top > edge))
        exceptions = int(np.sum(highest > edge))
        expected = needed * (1 + 2 * exceptions)
        if rows_beyond < expected or exceptions > EXCEPTION_SHARE * rows_beyond:
            continue
        beyond = values > edge
        inside = np.flatnonzero(~beyond)
        rate = rate_beyond(values[inside], takers.takes[inside], rows_beyond)
        # A patient's rows are alike, so each patient counts once.
        if len(np.unique(takers.patient[beyond])) * rate < expected:
            continue
        # The edge itself is one patient's value, so it may not be kept.
        nearest = inside[np.argsort(-values[inside], kind="stable")]
        newcomers = np.sort(np.unique(takers.patient[nearest], return_index=True)[1])
        if len(newcomers) >= MIN_DISCLOSED:
            return roundest(values[nearest[newcomers[MIN_DISCLOSED - 1]]], values[beyond].min())
    return None


def rate_beyond(values: Array, takes: np.ndarray, rows: int) -> float:
    """The share of takers to expect in so many `rows` past an edge, from those inside it.

    It is that of as many rows just inside, and less if takers are already thinning out there.
    """
    descending = np.sort(values)[::-1]
    near, farther = (values >= descending[: bands * rows][-1] for bands in (1, 3))
    rate = takes[near].mean()
    return float(rate * min(1.0, rate / takes[farther].mean()) ** THINNING) if rate else 0.0
