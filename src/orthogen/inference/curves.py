"""Population answers over a plan's whole course: curves with a band, and the time free of events."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.optimize import isotonic_regression

from orthogen.data.scaling import Array
from orthogen.errors import InputError
from orthogen.inference.averages import critical_values
from orthogen.inference.estimate import Estimate
from orthogen.inference.intervals import Z, widened
from orthogen.inference.population import Course, Population
from orthogen.inference.questions import Asked, Statistic
from orthogen.tables.starts import FIRST, POOLED

NEGLIGIBLE = 1e-6  # where two plans begin alike, their difference's variance is rounding error


def covariance_of(population: Population, asked: Asked, course: Course, horizons: list[int]) -> Array:
    """Of the answers at these horizons, on the stored scale."""
    signs = np.array([population.signs(asked.plans, course.cells[h], h) for h in horizons])
    signs = signs.reshape(len(horizons), course.found.averages.estimate.shape[-1])
    return signs @ np.nan_to_num(course.found.averages.covariance[POOLED, course.found.place]) @ signs.T


def rising(values: Array) -> Array:
    """The nearest values that never fall. Blanks stay."""
    given = ~np.isnan(values)
    values = values.copy()
    if given.any():
        values[given] = isotonic_regression(values[given]).x
    return values


def rising_risks(points: list[Estimate]) -> Array:
    """Each plan's own risk is made to rise, and a difference is that of the two."""
    values = np.array([point.estimate for point in points])
    differs = np.array([len(point.averages) == 2 for point in points])
    if not differs.any():
        return rising(values)
    first, second = np.array([point.averages for point in points if point.averages]).T
    values[differs] = rising(first) - rising(second)
    return values


def curve(population: Population, asked: Asked) -> pd.DataFrame:
    statistic = Statistic.of(population.model, asked)
    course = population.course(asked, statistic)
    if not course.cells:
        raise InputError(f"The study does not record '{statistic.measure.outcome.name}' during this plan.")
    points = [population.point(asked, course, horizon) for horizon in course.cells]
    banded = [horizon for horizon, point in zip(course.cells, points, strict=True) if point.se > 0]
    critical = float(critical_values(covariance_of(population, asked, course, banded), 0)) if banded else Z
    band = [population.point(asked._replace(critical=critical), course, horizon) for horizon in course.cells]
    accumulates = statistic.measure.column is None and asked.threshold is None
    own = np.array([point.estimate for point in points])
    value = rising_risks(points) if accumulates else own
    limits = {
        prefix + end: np.array([getattr(point, end) for point in found]) + value - own
        for prefix, found in (("", points), ("band_", band))
        for end in ("lower", "upper")
    }
    if accumulates and len(asked.plans) == 1:
        limits = {name: rising(values) for name, values in limits.items()}
    table = pd.DataFrame({"estimate": value, **limits}, pd.Index(list(course.cells), name="horizon"))
    if statistic.is_risk:
        table = table.clip(1 - len(asked.plans), 1)
    last = points[-1]
    table.attrs = {
        "question": last.question,
        "decision_time": last.decision_time,
        "outcome_times": [point.outcome_time for point in points],
        "patients": last.patients,
        "population": last.population,
        "followers": [point.followers for point in points],
        "effective": [point.effective for point in points],
        "reason": next(
            (f"At horizon {h}: {x.reason}" for h, x in zip(course.cells, points, strict=True) if x.reason), ""
        ),
        "note": last.note,
    }
    withheld = "; withheld: see .attrs['reason']" if table["estimate"].isna().any() else ""
    return table.rename_axis(columns=f"{statistic.subject}{withheld}")  # so that it is printed


def restricted_mean(population: Population, asked: Asked, horizon: int | None) -> Estimate:
    """The area over the curve of any event, which is taken to fall in the middle of its step."""
    model = population.model
    course = population.course(asked, Statistic.of_any_event(model))
    horizons = list(range(1, population.horizon_of(asked, horizon) + 1))
    if not set(horizons) <= set(course.cells):
        raise InputError(
            "This needs the events of every step, and at one of them the study has none recorded."
        )
    points = [population.point(asked, course, h) for h in horizons]
    timing = model.encoding.timing
    step = timing.decision_time(1) - timing.decision_time(0)
    weights = step * np.append(np.ones(len(horizons) - 1), 0.5)
    span = step * len(horizons)
    is_difference = len(asked.plans) > 1
    value = span * (not is_difference) - weights @ [point.estimate for point in points] + 0.0
    covariance = covariance_of(population, asked, course, horizons)
    # A point's standard error has a floor, so only the correlations come from the covariance.
    sd = np.sqrt(covariance.diagonal().clip(min=0))
    sd[sd <= NEGLIGIBLE * sd.max()] = np.inf
    correlation = covariance / np.outer(sd, sd)
    np.fill_diagonal(correlation, 1.0)
    errors = weights * [point.se for point in points]
    se = math.sqrt(np.maximum(errors @ correlation @ errors, 0))
    cell = course.cells[horizons[-1]]
    margin = se and se * widened(Z, min(map(cell.freedom, cell.columns.values())))
    lower, upper = np.clip([value - margin, value + margin], -span * is_difference, span).tolist()
    sides = [point.averages for point in points]
    last = points[-1]
    clock = model.encoding.roles.time
    under = " minus ".join(f"'{plan}'" for plan in asked.plans)
    pooled = "the first eligible time" if asked.at == FIRST else "any decision time"
    start = pooled if last.decision_time is None else f"{clock} {last.decision_time}"
    events = course.statistic.measure.outcome.name
    return replace(
        last,
        question=f"Mean time without {events}, of the {span:g} from {start}, under {under}",
        estimate=float(value),
        lower=lower,
        upper=upper,
        se=se,
        averages=tuple((span - weights @ np.array(sides)).tolist()) if all(sides) else (),
        reason=next((point.reason for point in reversed(points) if point.reason), ""),
    )
