"""From stored averages to an answer's numbers, in the user's units."""

import math
from typing import NamedTuple

import numpy as np

from orthogen.inference import intervals
from orthogen.inference.averages import Averages
from orthogen.inference.estimate import RATIO
from orthogen.inference.intervals import Numbers, Side, Skew
from orthogen.inference.questions import Asked, Statistic
from orthogen.inference.standing import Cell
from orthogen.scales.outcomes import Outcome

SKEWED = ("skewed", "count")
LONG_TAIL = 3.0
LEAST_RISK = 1e-9  # less is the rounding of none


class Found(NamedTuple):
    """Averages that hold a statistic, and its place in them."""

    averages: Averages
    place: int


class Reported(NamedTuple):
    """An answer's numbers, with each plan's own average if it is an effect, or the reason why it has none."""

    numbers: Numbers = Numbers()
    averages: tuple[float, ...] = ()
    reason: str = ""


def of_same_plans(asked: Asked) -> Reported:
    no_effect = float(asked.scale == RATIO)
    return Reported(Numbers(no_effect, no_effect, no_effect, 0.0))


def skew_of(y: Outcome) -> Skew | None:
    """A mass at the floor can hide a long tail from the choice of a shape, so its range counts too."""
    if not y.grid or math.isinf(y.lowest):
        return None
    has_long_tail = y.grid[-1] - y.mean > LONG_TAIL * (y.mean - y.lowest)
    return Skew(y.lowest, y.grid[-1]) if y.shape in SKEWED or has_long_tail else None


def side_of(found: Found, cell: Cell, column: int, statistic: Statistic) -> Side:
    averages, place = found
    value = statistic.offset + statistic.factor * averages.estimate[cell.slot, place, column]
    if statistic.is_risk and min(value, 1 - value) < LEAST_RISK:
        value = np.round(value)
    se = abs(statistic.factor) * np.sqrt(averages.covariance[cell.slot, place, column, column].clip(min=0))
    return Side(
        value=float(np.clip(value, *statistic.bounds)),
        se=math.nan if math.isnan(cell.freedom(column)) else float(se),
        effective=float(cell.followers.effective[cell.slot, column]),
        clusters=cell.clusters(column),
        jump=abs(statistic.factor) * statistic.jump,
        is_risk=statistic.is_risk,
        skew=skew_of(statistic.measure.outcome),
    )


def read(found: Found, cell: Cell, asked: Asked, statistic: Statistic) -> Reported:
    """Of one plan, or of two that differ."""
    columns = [cell.columns[name] for name in asked.plans]
    sides = [side_of(found, cell, column, statistic) for column in columns]
    low, high = statistic.bounds
    if len(sides) == 1:
        return Reported(intervals.average(sides[0], asked.critical).within(low, high))
    first, second = sides
    covariance = found.averages.covariance[cell.slot, found.place][np.ix_(columns, columns)]
    spread = math.sqrt(max(covariance[0, 0] * covariance[1, 1], 0))
    correlation = float(covariance[0, 1] / spread) if spread > 0 else 0.0
    averages = first.value, second.value
    if asked.scale != RATIO:
        numbers = intervals.difference(first, second, correlation, asked.critical)
        return Reported(numbers.within(low - high, high - low), averages)
    if reason := why_no_ratio(sides, asked):
        return Reported(reason=f"{reason} Ask for the difference.")
    return Reported(intervals.ratio(first, second, correlation, asked.critical), averages)


def why_no_ratio(sides: list[Side], asked: Asked) -> str:
    if sides[1].is_risk:
        is_zero = sides[1].value == 0
        return (
            f"The risk under plan '{asked.plans[1]}' is estimated as 0, so there is no ratio."
            if is_zero
            else ""
        )
    for name, side in zip(asked.plans, sides, strict=True):
        if side.value <= 0 or side.value <= side.margins(asked.critical)[0]:
            return f"The mean under plan '{name}' is not clearly above 0, so a ratio would mean nothing."
    return ""
