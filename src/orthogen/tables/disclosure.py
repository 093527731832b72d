"""Statistics that a saved model may keep: none gives away a value that only a few patients have.

Each function takes a column as a grid of patients by steps, with NaN where it is blank.
"""

import math

import numpy as np

from orthogen.data.limits import MIN_DISCLOSED
from orthogen.data.scaling import Array

LEAST_REACH = 10.0


def recorded(grid: Array) -> Array:
    return grid[~np.isnan(grid)]


def common_values(grid: Array) -> Array:
    """The values that enough patients have, in order."""
    ordered = np.sort(grid, axis=1)
    ordered[:, 1:][ordered[:, 1:] == ordered[:, :-1]] = np.nan
    values, patients = np.unique(recorded(ordered), return_counts=True)
    return values[patients >= MIN_DISCLOSED]


def shared_range(grid: Array) -> tuple[float, float]:
    """The least and the greatest value that enough patients reach. Not itself fit to be stored."""
    lowest = np.sort(recorded(np.fmin.reduce(grid, axis=1)))
    highest = np.sort(recorded(np.fmax.reduce(grid, axis=1)))
    if len(lowest) < MIN_DISCLOSED:
        return math.inf, -math.inf
    return float(lowest[MIN_DISCLOSED - 1]), float(highest[-MIN_DISCLOSED])


def shared_values(grid: Array, trim: float = 0.0) -> Array:
    """Values from whose mean and SD no patient's own can be worked out. There may be none.

    The extremes are pulled in to the shared range, and to the `trim` quantiles if some spread remains.
    """
    values = recorded(grid)
    if len(values) == 0:
        return values
    rare = ~np.isin(grid, common_values(grid))
    low, high = shared_range(grid)
    first, last = np.quantile(values, [trim, 1 - trim], method="inverted_cdf")
    for lower, upper in ((max(low, first), min(high, last)), (low, high)):
        # Among common values, one or two rare ones could be solved for.
        unusual = (rare & (grid >= lower) & (grid <= upper)).any(1).sum()
        if lower < upper and not 0 < unusual < MIN_DISCLOSED:
            return values.clip(lower, upper)
    return grid[~rare]


def reach_of(grid: Array, centre: float, scale: float) -> float:
    """In scales from the centre, at least twice as far as the shared range. It is 10, 20, 40 and so on."""
    low, high = shared_range(grid)
    needed = max(2 * max(centre - low, high - centre) / scale, LEAST_REACH)
    return LEAST_REACH * 2.0 ** math.ceil(math.log2(needed / LEAST_REACH))


def roundest(low: float, high: float) -> float:
    """The greatest of the numbers with fewest digits from `low` up to, but without, `high`."""
    coarsest = math.ceil(math.log10(max(abs(low), abs(high))))
    for power in range(coarsest, coarsest - 15, -1):
        number = float(f"{math.ceil(round(high / 10.0**power, 9)) - 1}e{power}")
        if low <= number < high:
            return number
    return low
