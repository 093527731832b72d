"""Fits a table's outcomes, and turns them into the networks' labels, given what was known before each."""

import numpy as np

from orthogen.data.layout import pick, sample_of
from orthogen.data.scaling import Array, Scaler
from orthogen.errors import Problems
from orthogen.tables.disclosure import Readings
from orthogen.tables.outcomes import Outcome
from orthogen.tables.shapes import Predictors
from orthogen.tables.timeline import Timeline

SHAPING_COLUMNS = 30
SHAPING_ROWS = 100_000
PLACING_SWEEPS = 3
FARTHEST_PREDICTOR = 4.0  # SDs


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
    others = np.nan_to_num(Scaler.fit(1.0 * others)(others)).clip(-FARTHEST_PREDICTOR, FARTHEST_PREDICTOR)
    problems = Problems()
    outcomes = []
    for j, name in enumerate(roles.outcomes):
        previous = known_before(timeline, sampled, name)
        if name in timeline.timing.final:
            previous[:] = np.nan
        with problems.noted():
            readings = Readings(labels[rows, j], layout.patient[rows])
            known = Predictors(shaping, others, previous)
            outcomes.append(Outcome.fit(name, readings, roles.stated(name), known, len(roles.outcomes) == 1))
    problems.raise_any()
    return outcomes


def network_labels(outcomes: list[Outcome], written: Array, known: Array) -> np.ndarray:
    """Outcomes, (rows, D), on the networks' scale, and 0 where any of them is blank.

    `known` has columns from the step before each row.
    """
    rng = np.random.default_rng(0)
    labels = written.copy()
    for j, outcome in enumerate(outcomes):
        labels[:, j] = outcome.encode(written[:, j], rng)
    heaped = [j for j, outcome in enumerate(outcomes) if outcome.spikes]
    # A place within a mass heeds the other outcomes too, so that the two stay as related as they are.
    for j in heaped * (PLACING_SWEEPS if len(heaped) > 1 else 1):
        others = np.nan_to_num(np.delete(labels, j, 1))
        labels[:, j] = outcomes[j].encode(written[:, j], rng, np.column_stack([others, known]))
    return np.where(np.isnan(labels).any(-1, keepdims=True), 0.0, labels).astype(np.float32)
