"""Reads an outcome's range, and the scale that suits it, off its values."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from orthogen.data.scaling import Array, Scaler
from orthogen.errors import InputError
from orthogen.scales.disclosure import Readings, common_values, roundest
from orthogen.scales.warps import Warp

EDGE_WIDTH = 0.5  # SDs
EDGE_PATIENTS = 20
EDGE_SHARE = 0.005
MOST_ORDINAL_LEVELS = 30
LEAST_GAIN = 0.02  # in log-likelihood for each value
TRIM = 0.002
MOST_ROWS = 20_000
SHAPING_COLUMNS = 30
SHAPING_ROWS = 100_000
FARTHEST_PREDICTOR = 4.0  # SDs
KINDS = {"plain": [], "ordinal": [], "skewed": ["log"], "bounded": ["logit"], "count": ["root", "log"]}


class Stated(NamedTuple):
    """What the user has said of one outcome. None leaves a thing to be read off its values."""

    kind: str | None = None
    shape: str | None = None
    range: list[float] | None = None
    masses: list[float] | None = None


class Predictors(NamedTuple):
    """What was known a step before some labels.

    Attributes:
        labels: Which of all the labels those are.
        others: Standardised covariates and the treatment, (labels, k).
        previous: The outcome's latest value, or NaN, (labels,).
    """

    labels: np.ndarray | slice
    others: Array
    previous: Array

    @classmethod
    def of(cls, labels: np.ndarray | slice, columns: Array, previous: Array) -> "Predictors":
        """From `columns` in their own units, which may have blanks."""
        standardised = np.nan_to_num(Scaler.fit(1.0 * columns)(columns))
        return cls(labels, standardised.clip(-FARTHEST_PREDICTOR, FARTHEST_PREDICTOR), previous)


def upper_bound(labels: Readings, scale: float) -> float:
    """Where the values stop abruptly, as a tail does not; or infinity. It is no one patient's value."""
    top = float(labels.values.max())
    near = top - EDGE_WIDTH * scale
    if labels.patients_between(near, top) < EDGE_PATIENTS or np.mean(labels.values >= near) < EDGE_SHARE:
        return math.inf
    return top if top in common_values(labels) else roundest(top, top + EDGE_WIDTH * scale / 2)


def choose_range(name: str, labels: Readings, scale: float, stated: Stated) -> tuple[float, float]:
    """An outcome that is never negative is taken to be unable to be."""
    values = labels.values
    if stated.range is not None:
        low, high = stated.range
        if strays := int(np.sum((values < low) | (values > high))):
            raise InputError(
                f"outcome_range says that '{name}' lies from {low:g} to {high:g}, but {strays} of its values "
                "do not. Correct them, or leave them blank."
            )
        return low, high
    low = 0.0 - upper_bound(replace(labels, values=-values), scale)
    high = math.inf if stated.shape in ("skewed", "count") else upper_bound(labels, scale)
    common = common_values(labels)
    if stated.shape == "ordinal" and values.min() in common and values.max() in common:
        return float(values.min()), float(values.max())
    low = max(low, 0.0) if values.min() >= 0 else low
    needed = {"skewed": [low], "count": [low], "bounded": [low, high], "ordinal": [low, high]}
    if not np.isfinite(needed.get(stated.shape or "", [])).all():
        raise InputError(
            f"outcome_shape says that '{name}' is {stated.shape}, and its values do not show where its range "
            "ends. State that as outcome_range."
        )
    return low, high


def is_ordinal(low: float, high: float, resolution: float) -> bool:
    return high - low < MOST_ORDINAL_LEVELS * resolution


def margin(gaps: Array, resolution: float) -> float:
    """How far beyond a bound a scale must begin, given the values' distances from that bound."""
    if gaps.min() > resolution / 2:
        return 0.0
    return max(resolution, 10.0 ** math.floor(math.log10(np.quantile(gaps[gaps > 0], 0.1))))


def candidates(values: Array, low: float, high: float, resolution: float) -> dict[str, Warp]:
    found = {}
    if math.isfinite(low):
        start = min(low, 0.0)
        found = {kind: Warp(kind, start - margin(values - start, resolution)) for kind in ("root", "log")}
    if math.isfinite(high - low):
        ends = low - margin(values - low, resolution), high + margin(high - values, resolution)
        found["logit"] = Warp("logit", *ends)
    return found


def fit_of(warp: Warp, values: Array, predictors: Predictors) -> float:
    """The mean log-likelihood of a normal linear model on this scale, in the outcome's own units."""
    warp = warp.standardised(values)
    previous = np.nan_to_num(warp(predictors.previous)).clip(-8, 8)
    x = np.column_stack([np.ones(len(values)), predictors.others, previous])
    y = warp(values)
    residuals = y - x @ np.linalg.lstsq(x, y, rcond=None)[0]
    return float(np.log(warp.slope(values)).mean() - np.log(residuals.std() + 1e-9))


def choose_warp(
    values: Array,
    low: float,
    high: float,
    resolution: float,
    shape: str | None,
    predictors: Predictors | None,
) -> Warp | None:
    """None is the outcome's own scale, which stands unless another is clearly better.

    A skew that the covariates explain needs no other scale, so each is judged given those.
    """
    if shape is None and is_ordinal(low, high, resolution):
        return None
    warps = candidates(values, low, high, resolution)
    choices = list(warps.values()) if shape is None else [warps[kind] for kind in KINDS[shape]]
    if not choices:
        return None
    labels, others, previous = predictors or Predictors(
        slice(None), np.zeros((len(values), 0)), np.full(len(values), np.nan)
    )
    values = values[labels]
    rng = np.random.default_rng(0)
    is_count = resolution == 1 and low == 0 and math.isinf(high)
    least, greatest = np.quantile(values, [TRIM, 1 - TRIM])
    # A mass at a bound has a place of its own on any scale.
    usual = (values >= least) & (values <= greatest) & (((values > low) & (values < high)) | is_count)
    rows = rng.permutation(np.flatnonzero(usual))[:MOST_ROWS]
    if len(np.unique(values[rows])) < 2:
        return None if shape is None else choices[0]
    sample = values[rows] + resolution * rng.uniform(-0.49, 0.49, len(rows))
    known = Predictors(rows, others[rows, : len(rows) // 10], previous[rows])
    fits = [fit_of(warp, sample, known) for warp in choices]
    if shape is None and max(fits) < fit_of(Warp(), sample, known) + max(LEAST_GAIN, 4 / len(rows)):
        return None
    return choices[int(np.argmax(fits))]
