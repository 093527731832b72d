"""Histories that lack rows. A model knows only as much of that as its training patients had."""

from dataclasses import dataclass, replace

import numpy as np

from orthogen.data.layout import ABSENT, STRIDE, Layout, pick, ranges
from orthogen.data.limits import MAX_STEPS, MIN_DISCLOSED
from orthogen.scales.features import Feature
from orthogen.tables.records import Records
from orthogen.tables.roles import Roles
from orthogen.tables.timeline import Timeline
from orthogen.tables.timing import Timing

LEAST_EXAMPLES = 20  # patients; from fewer, a model has not learned what a blank means


@dataclass(frozen=True)
class Holes:
    """What some histories lack.

    Attributes:
        count: The earlier steps whose treatment is unknown, for want of a row or of a cell.
        since: The steps that are known since the last of those; 0 if it is the previous one.
    """

    count: np.ndarray
    since: np.ndarray

    @classmethod
    def of(cls, timeline: Timeline, untreated_steps: list[int], rows: np.ndarray) -> "Holes":
        """Before each of the timeline's `rows`. No treatment is expected at the `untreated_steps`."""
        layout = timeline.layout
        expected = ~np.isin(np.arange(timeline.steps), untreated_steps)
        known = expected[layout.step] & ~np.isnan(timeline.known(timeline.roles.treatment))
        expected_before = (expected.cumsum() - expected)[layout.step]
        known_in_all = known.cumsum() - known
        count = expected_before - (known_in_all - known_in_all[layout.offsets[layout.patient]])
        if not count.any():
            return cls(count[rows], layout.step[rows])
        # A patient's known treatments since their last hole all have the same count of holes before them.
        run = layout.patient * STRIDE + count
        known_since = known_in_all - np.searchsorted(run[known], run)
        last_hole = np.append(np.flatnonzero(expected), -1)[expected_before - known_since - 1]
        return cls(count[rows], (layout.step - last_hole - 1)[rows])

    @property
    def previous(self) -> np.ndarray:
        return (self.count > 0) & (self.since == 0)


@dataclass(frozen=True)
class Completeness:
    """What the training histories lacked.

    Attributes:
        untreated_steps: Steps at which the study records no treatment, such as a baseline visit.
        unknown_previous: Whether enough patients had a decision whose previous treatment is unknown.
        most_holes: The most unknown steps that enough patients had before a decision.
        known_from: By column, the step from which hardly any patient was still without a value of it.
    """

    untreated_steps: list[int]
    unknown_previous: bool
    most_holes: int
    known_from: dict[str, int]

    @classmethod
    def of(cls, timeline: Timeline) -> "Completeness":
        layout = timeline.layout
        roles = timeline.roles
        decisions = ~np.isnan(timeline.known(roles.treatment)) & (layout.step < timeline.steps - 1)
        untreated = np.flatnonzero(timeline.by_step(decisions)[:-1] < MIN_DISCLOSED).tolist()
        holes = Holes.of(timeline, untreated, decisions)
        patient = layout.patient[decisions]
        most_by_patient = np.zeros(layout.patients, int)
        np.maximum.at(most_by_patient, patient, holes.count)
        known_from = {}
        for name in roles.measured:
            blank = layout.before_first(~np.isnan(timeline.known(name)))
            familiar = np.flatnonzero(timeline.by_step(blank & decisions) >= LEAST_EXAMPLES)
            # Late times have few patients, so a column that was often never measured stays familiar.
            never = np.sum(layout.count(blank) == layout.lengths) >= LEAST_EXAMPLES
            known_from[name] = MAX_STEPS if never else int(familiar.max(initial=-1)) + 1
        return cls(
            untreated_steps=untreated,
            unknown_previous=len(np.unique(patient[holes.previous])) >= LEAST_EXAMPLES,
            most_holes=int(np.sort(most_by_patient)[-LEAST_EXAMPLES:][0]),
            known_from=known_from,
        )

    def padded(self, records: Records, roles: Roles, timing: Timing, known_from: np.ndarray) -> Records:
        """Fills each patient's holes before their step in `known_from` with copies of that step's row.

        Left empty, they would make that row look like the patient's first. Whether predictions
        depend on the true rows is measured when a model is fitted.
        """
        old = records.layout
        patients = np.arange(old.patients)
        last = old.last_step(np.ones(len(old), bool)).clip(min=0)
        source = np.where(known_from > 0, np.minimum(timing.first_row + known_from, last), 0)
        patient = np.append(old.patient, patients.repeat(source))
        tick = np.append(old.step, ranges(np.zeros_like(source), source))
        layout = Layout.covering(patient, tick, old.patients)
        own = old.find(layout.patient, layout.step)
        copied = old.find(patients, source)[layout.patient]
        taken = np.where(own == ABSENT, copied, own)
        values = {name: pick(column, taken) for name, column in records.values.items()}
        step = layout.step - timing.first_row
        expected = (layout.step < source[layout.patient]) & (step >= 0) & ~np.isin(step, self.untreated_steps)
        for name in roles.treatments:
            given = pick(records.values[name], own)
            values[name] = np.where(expected & np.isnan(given), pick(records.values[name], copied), given)
        return replace(records, layout=layout, values=values)


def without_rare_levels(timeline: Timeline, features: list[Feature], decisions: np.ndarray) -> list[str]:
    """The text columns in which too few patients had a level that is not named, at the `decisions`."""
    layout = timeline.layout
    names = []
    for feature in features:
        if feature.levels is None:
            continue
        codes = feature.latest(timeline.known(feature.name), layout, timeline.records.labels[feature.name])
        if np.count_nonzero(layout.count(decisions & (codes == -1))) < LEAST_EXAMPLES:
            names.append(feature.name)
    return names
