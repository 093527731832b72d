"""Values that are carried forward over blanks: how old they were in training, and how fast they go stale."""

from dataclasses import dataclass, field

import numpy as np

from orthogen.data.layout import Layout, sample_of
from orthogen.data.limits import MIN_DISCLOSED
from orthogen.data.scaling import Array
from orthogen.scales.features import OUTCOMES_LINEAR_TO, Feature
from orthogen.tables.completeness import LEAST_EXAMPLES
from orthogen.tables.timeline import Timeline

MOST_ROWS = 200_000
LEAST_SHARE = 0.05  # of the patients; the networks hardly learn from what fewer have
LEAST_OF_EXPECTED = 0.1  # at one step; with fewer such blanks, the study's schedule has none there
UNRELATED = 2.0  # the squared distance between two independent values, or between two levels
MOST_CHANGE = 9.0  # squared, so that no outlier shows in the mean


@dataclass(frozen=True)
class Ageing:
    """Of one column. The defaults are the cautious ones.

    Attributes:
        familiar: The oldest, in steps, that its latest value was at a decision of enough patients.
        drift: Its mean squared change in a step, on the networks' scale.
        scheduled: By step, a lower age that stands for `familiar` where the study always measures it.
    """

    familiar: int = 0
    drift: float = UNRELATED
    scheduled: dict[str, int] = field(default_factory=dict)

    def familiar_at(self, step: np.ndarray) -> np.ndarray:
        by_step = [self.scheduled.get(str(k), self.familiar) for k in range(step.max() + 1)]
        return np.array(by_step)[step]

    def persistence(self, age: Array) -> Array:
        """The correlation between a value so old and the present one, or the chance of the same level."""
        return np.maximum(1 - self.drift * age / UNRELATED, 0.0)


def ages(layout: Layout, measured: np.ndarray) -> Array:
    """For each row, the steps since its patient's latest `measured` one; 0 before the first."""
    return np.nan_to_num(layout.step - layout.fill_forward(np.where(measured, layout.step, np.nan)))


def fit_ageing(timeline: Timeline, features: list[Feature]) -> dict[str, Ageing]:
    """By name, for the features that change over time."""
    sampled = np.zeros(len(timeline.layout), bool)
    sampled[sample_of(timeline.layout.patient, MOST_ROWS)] = True
    layout = timeline.layout.only(sampled)
    at_risk = timeline.at_risk[sampled]
    decisions = at_risk & (layout.step < timeline.steps - 1)
    found = {}
    for feature in features:
        if feature.name in timeline.roles.static:
            continue
        values = timeline.known(feature.name, sampled)
        measured = ~np.isnan(values)
        latest = feature.latest(values, layout, timeline.records.labels.get(feature.name))
        age = ages(layout, measured)
        familiar = familiar_age(age[decisions], layout.patient[decisions])
        found[feature.name] = Ageing(
            familiar=familiar,
            drift=drift_of(feature, latest[measured], layout.only(measured)),
            scheduled=scheduled_ages(age[at_risk], layout.step[at_risk], familiar),
        )
    return found


def familiar_age(age: Array, patient: np.ndarray) -> int:
    """Each argument has an entry for every decision."""
    oldest = np.maximum.reduceat(age, np.flatnonzero(np.diff(patient, prepend=-1)))
    enough = max(LEAST_EXAMPLES, round(LEAST_SHARE * len(oldest)))
    return int(np.sort(oldest)[-enough]) if len(oldest) >= enough else 0


def scheduled_ages(age: Array, step: np.ndarray, familiar: int) -> dict[str, int]:
    """The steps at which hardly anyone's value is as old as the other steps would lead one to expect."""
    counts = np.zeros((step.max() + 1, familiar + 1))
    np.add.at(counts, (step, np.minimum(age, familiar).astype(int)), 1)
    as_old = counts[:, ::-1].cumsum(1)[:, ::-1]
    expected = as_old[:, :1] * as_old.sum(0) / len(step)
    lacking = (expected >= LEAST_EXAMPLES) & (as_old < LEAST_OF_EXPECTED * expected)
    oldest = np.where(lacking.any(1), lacking.argmax(1) - 1, familiar)
    possible = np.minimum(familiar, np.arange(len(counts)))
    return {str(k): int(oldest[k]) for k in np.flatnonzero(oldest < possible)}


def drift_of(feature: Feature, values: Array, layout: Layout) -> float:
    """From each of the measured `values` to the patient's next."""
    if np.sum(layout.lengths > 1) < MIN_DISCLOSED:
        return UNRELATED
    same_patient = np.diff(layout.patient) == 0
    if feature.levels is None:
        seen = feature.encode(values, OUTCOMES_LINEAR_TO)[:, 0]
        changes = np.square(np.diff(seen)).clip(max=MOST_CHANGE)
    else:
        changes = UNRELATED * (np.diff(values) != 0)
    drift = changes[same_patient].sum() / np.diff(layout.step)[same_patient].sum()
    return float(f"{drift:.2g}")
