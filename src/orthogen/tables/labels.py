"""Fits a table's outcomes, given what was known before each of their values."""

from collections.abc import Mapping

import numpy as np

from orthogen.data.layout import ABSENT, Layout, pick, sample_of
from orthogen.data.scaling import Array
from orthogen.errors import Problems
from orthogen.scales.disclosure import Readings
from orthogen.scales.outcomes import Outcome
from orthogen.scales.shapes import SHAPING_COLUMNS, SHAPING_ROWS, Predictors
from orthogen.tables.timeline import Timeline


def known_before(timeline: Timeline, rows: np.ndarray, name: str) -> Array:
    """A column's latest value at the step before each of these rows."""
    layout = timeline.layout
    theirs = (layout.count(rows) > 0)[layout.patient]
    own = layout.only(theirs)
    return pick(own.fill_forward(timeline.known(name, theirs)), own.ahead(-1)[rows[theirs]])


def fit_outcomes(timeline: Timeline) -> list[Outcome]:
    roles = timeline.roles
    layout = timeline.layout
    labels = timeline.labels()
    rows = timeline.measured()
    if timeline.timing.final:  # once for each patient
        rows &= layout.step == layout.last_step(rows)[layout.patient]
    shaping = sample_of(layout.patient[rows], SHAPING_ROWS)
    sampled = np.zeros_like(rows)
    sampled[np.flatnonzero(rows)[shaping]] = True
    given = []
    for name in roles.treatments:
        values = known_before(timeline, sampled, name)
        levels = timeline.records.labels.get(name)
        given.append(values if levels is None else values[:, None] == np.arange(len(levels)))
    numeric = [name for name in roles.covariates + roles.static if name not in timeline.records.labels]
    columns = [known_before(timeline, sampled, name) for name in numeric[:SHAPING_COLUMNS]]
    others = np.column_stack([*given, *columns])
    problems = Problems()
    outcomes = []
    for j, name in enumerate(roles.outcomes):
        previous = known_before(timeline, sampled, name)
        if name in timeline.timing.final:
            previous[:] = np.nan
        with problems.noted():
            readings = Readings(labels[rows, j], layout.patient[rows])
            known = Predictors.of(shaping, others, previous)
            outcomes.append(Outcome.fit(name, readings, roles.stated(name), known, len(roles.outcomes) == 1))
    problems.raise_any()
    return outcomes


def resting_at_bounds(
    outcomes: list[Outcome], latest: Mapping[str, Array], layout: Layout
) -> list[np.ndarray]:
    """Columns that say if a row's latest outcome lies at a floor or ceiling, and if the one before did too.

    Such a patient may be far beyond it, so their next label belongs deeper in the mass than others' do.
    """
    earlier = layout.ahead(-1)
    now = [outcome.at_bounds(latest[outcome.name]) for outcome in outcomes if outcome.name in latest]
    return now + [rests & rests[earlier] & (earlier != ABSENT)[:, None] for rests in now]
