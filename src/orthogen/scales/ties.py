"""Where an outcome's values tie: the unit it was rounded to, and values that many patients share.

A smooth model cannot put mass on a point. So each tied value gets an interval of the networks' scale,
as wide as its share of the patients needs, and every draw in that interval becomes the value again.
"""

import math

import numpy as np
from scipy.special import pdtrc

from orthogen.data.layout import sample_of
from orthogen.data.limits import MIN_DISCLOSED
from orthogen.data.scaling import Array
from orthogen.scales.disclosure import Readings, common_values, roundest, shared_range
from orthogen.scales.warps import Warp

FLOAT32_ERROR = 2e-7
MOST_DIGITS = 6  # below the outcome's spread; finer rounding makes no tie that matters
FIRST_TRIED = 100
MOST_SEARCHED = 1_000_000
LEAST_SHARE = 0.002
LEAST_EXCESS = 1.5
CHANCE = 1e-5
LARGE_SHARE = 0.02
WITHIN_LARGE = np.array([0, 0.01, 0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95, 0.99, 1]) - 0.5
WITHIN_SMALL = np.array([-0.5, 0.5])
KNOT_LEVELS = (0.003, 0.01, 0.03, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.97, 0.99, 0.997)
KNOT_SLACK = 0.02
SMOOTHING = 0.4  # SDs
SMOOTHING_PER_SHARE = 2.5
SMOOTH_SAMPLE = 200_000
LEAST_TAIL = 5e-4
SLIGHT_SHARE = 0.05
END_WIDTH = 0.3  # SDs


def is_multiple(values: Array | float, unit: float) -> np.ndarray:
    """Up to what arithmetic, or storage in 32 bits, does to a decimal number."""
    units = np.asarray(values) / unit
    return np.abs(units - units.round()) <= (1e-4 + FLOAT32_ERROR * np.abs(units)).clip(max=0.01)


def find_resolution(values: Array, scale: float) -> float:
    """The largest decimal unit, such as 5 or 0.25, of which every value is a multiple; or 0."""
    distinct = np.unique(values)
    coarsest = math.floor(math.log10(scale))
    for power in range(coarsest, min(coarsest - MOST_DIGITS, 0) - 1, -1):
        if not is_multiple(distinct[:FIRST_TRIED], 10.0**power).all():
            continue
        multiples = (distinct / 10.0**power).round()
        if np.abs(multiples).max() < 2**53 and is_multiple(distinct, 10.0**power).all():
            return float(f"{np.gcd.reduce(multiples.astype(np.int64))}e{power}")
    return 0.0


def find_spikes(readings: Readings, resolution: float) -> Array:
    """Values that occur far more often than those next to them, such as no cost or a detection limit."""
    readings = readings.only(sample_of(readings.patient, MOST_SEARCHED))
    values = np.sort(readings.values)
    candidates = common_values(readings)

    def within(distance: float) -> np.ndarray:
        above = np.searchsorted(values, candidates + distance, "right")
        return above - np.searchsorted(values, candidates - distance, "left")

    count = within(0.0)
    # The nearest values follow a curve best, and the wider ones are steadier where values are sparse.
    beside = np.max([(within((side + 0.5) * resolution) - count) / (2 * side) for side in (2, 20)], axis=0)
    beyond_chance = pdtrc(count - 1, beside + 0.25) < CHANCE
    return candidates[beyond_chance & (count > LEAST_EXCESS * beside) & (count >= LEAST_SHARE * len(values))]


def are_slight_ends(values: Array, spikes: Array) -> bool:
    """Whether all are small, and at an end of the values. The scale between them then needs no bend."""
    at_ends = np.isin(spikes, [values.min(), values.max()]).all()
    return bool(at_ends) and all(np.mean(values == spike) <= SLIGHT_SHARE for spike in spikes)


def end_intervals(spikes: Array, widths: Array, least: float, warp: Warp) -> tuple[Array, Array]:
    """Knots and positions that give each such spike an interval just beyond the other values."""
    knots = spikes[:, None] + widths[:, None] * WITHIN_SMALL
    is_low = spikes == least
    inner = warp(np.where(is_low, knots[:, 1], knots[:, 0]))
    start = inner - END_WIDTH * is_low
    return knots.ravel(), np.column_stack([start, start + END_WIDTH]).ravel()


def knots_between(readings: Readings, spikes: Array) -> list[float]:
    """Round numbers that part the other values into groups. None is taken from one patient."""
    others = readings.only(~np.isin(readings.values, spikes))
    least, greatest = shared_range(others)
    knots = []
    for level in KNOT_LEVELS if least < greatest else ():
        slack = min(KNOT_SLACK, level / 2, (1 - level) / 2)
        low, high = np.quantile(others.values, [level - slack, level + slack]).clip(least, greatest)
        if low < high and others.patients_between(low, high) >= MIN_DISCLOSED:
            knots.append(roundest(low, high))
    return knots


def knots_within(values: Array, spikes: Array, widths: Array) -> list[float]:
    """Each spike's edges, and for a large one some points between, so that its interval has tails."""
    values = np.sort(values)
    counts = np.searchsorted(values, spikes, "right") - np.searchsorted(values, spikes, "left")
    knots = []
    for spike, width, count in zip(spikes, widths, counts, strict=True):
        offsets = WITHIN_LARGE if count > LARGE_SHARE * len(values) else WITHIN_SMALL
        knots += (spike + width * offsets).tolist()
    return knots


def smooth_positions(knots: Array, spread: Array, standardised: Array, largest_share: float) -> Array:
    """Where each knot must lie for the `spread` values to look like a blurred `standardised` outcome.

    Small spikes leave that close to the outcome's own scale, so a straight line stays one. The larger
    the largest spike, the closer it is to a normal scale, on which a model's first guess gets its mass right.
    """
    rng = np.random.default_rng(0)
    blur = SMOOTHING + SMOOTHING_PER_SHARE * largest_share
    blurred = rng.choice(standardised, SMOOTH_SAMPLE) + blur * rng.standard_normal(SMOOTH_SAMPLE)
    blurred /= math.hypot(1, blur)
    shares = np.searchsorted(np.sort(spread), knots) / len(spread)
    return np.quantile(blurred, shares.clip(LEAST_TAIL, 1 - LEAST_TAIL)).round(4)


def along(points: Array, start: Array | list[float], end: Array | list[float]) -> Array:
    """The broken line from the knots `start` to the knots `end`, with a slope of 1 outside them."""
    return np.interp(points, start, end) + (points - np.clip(points, start[0], start[-1]))
