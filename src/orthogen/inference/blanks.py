"""Whether a prediction hangs on a value that the patient lacks, where training patients did not.

The networks then see the column's centre, an old value or no level at all, and take it for a measurement.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from orthogen.data.scaling import Array
from orthogen.inference.probe import Probe
from orthogen.learning.method import Predictor
from orthogen.tables.ageing import Ageing, ages
from orthogen.tables.encoding import Encoding
from orthogen.tables.places import Place, places_of
from orthogen.tables.query import Query


@dataclass(frozen=True)
class Lack:
    """What some patients lack of one column.

    Attributes:
        patients: A mask of those who do.
        shift: How far it may move each of their predictions, as a `Probe` measures it.
        text: The column and what is wrong with it, for all of them or for each.
    """

    patients: np.ndarray
    shift: Array
    text: str | list[str]


def hangs_on_blanks(query: Query, encoding: Encoding, predictor: Predictor) -> np.ndarray:
    """Each patient's reason, or "". It names the fewest lacks that must be mended, the worst first."""
    lacks = list(lacks_of(query, encoding, predictor))
    shifts = np.zeros((len(query.step), len(lacks)))
    texts = np.full(shifts.shape, "", dtype=object)
    for k, lack in enumerate(lacks):
        shifts[lack.patients, k] = lack.shift
        texts[lack.patients, k] = lack.text
    reasons = np.full(len(shifts), "", dtype=object)
    for patient in np.flatnonzero(shifts.sum(1) > 1):
        least_first = shifts[patient].argsort()
        needed = least_first[shifts[patient, least_first].cumsum() > 1]
        reasons[patient] = "the prediction depends on " + "; and on ".join(texts[patient, needed[::-1]])
    return reasons


def lacks_of(query: Query, encoding: Encoding, predictor: Predictor) -> Iterator[Lack]:
    for place in places_of(encoding.features):
        if place.feature.scale and place.feature.names:  # otherwise the networks see a constant
            for find in (never_measured, of_new_level, gone_stale):
                if lack := find(place, query, encoding, predictor):
                    yield lack


def never_measured(place: Place, query: Query, encoding: Encoding, predictor: Predictor) -> Lack | None:
    """Tries plausible values: an SD to either side of the centre, or every level."""
    name = place.feature.name
    blank = np.isnan(query.at_decision(query.cohort.state[name]))
    patients = query.present & blank & (query.step >= encoding.completeness.known_from[name])
    if not patients.any():
        return None
    probe = Probe.of(query, patients, predictor)
    levels = place.feature.levels
    plausible = torch.tensor([[-1.0], [1.0]]) if levels is None else torch.eye(len(levels))
    shift = probe.shift_among(probe.filled(place, values) for values in plausible)
    return Lack(patients, shift, f"{name}, which training patients had and this one lacks")


def of_new_level(place: Place, query: Query, encoding: Encoding, predictor: Predictor) -> Lack | None:
    """Tries every known level in its stead. Such a level is often a word for a blank."""
    name = place.feature.name
    if name not in encoding.without_rare_levels:
        return None
    layout = query.cohort.layout
    is_new = query.read_rows & (query.cohort.state[name].numpy() == -1)
    patients = query.present & (layout.count(is_new) > 0)
    if not patients.any():
        return None
    probe = Probe.of(query, patients, predictor)
    rows = torch.as_tensor(is_new[patients[layout.patient]])[:, None]
    own = probe.values(place)
    known = (torch.where(rows, level, own) for level in torch.eye(own.shape[1]))
    shift = probe.shift_to(probe.filled(place, values) for values in known)
    return Lack(patients, shift, f"{name}, which has a level that the model does not know")


def gone_stale(place: Place, query: Query, encoding: Encoding, predictor: Predictor) -> Lack | None:
    """Where a carried value is older than is familiar."""
    cohort = query.cohort
    layout = cohort.layout
    name = place.feature.name
    if name not in cohort.carried or name not in encoding.ageing:
        return None
    ageing = encoding.ageing[name]
    measured = ~(cohort.carried[name] | cohort.state[name].isnan())
    age = ages(layout, measured.numpy())
    is_stale = query.read_rows & (age > ageing.familiar_at(layout.step))
    patients = query.present & (layout.count(is_stale) > 0)
    if not patients.any():
        return None
    stale_age = (age * is_stale)[patients[layout.patient]]
    shift = shift_if_measured(place, ageing, stale_age, Probe.of(query, patients, predictor))
    steps = layout.last_step(is_stale)[patients].tolist()
    texts = {
        step: f"{name}, which is blank at time {encoding.time_of(name, step)}, where training patients had it"
        for step in set(steps)
    }
    return Lack(patients, shift, [texts[step] for step in steps])


def shift_if_measured(place: Place, ageing: Ageing, age: Array, probe: Probe) -> Array:
    """Had the column moved on as far as it usually does, in the rows whose `age` is not 0."""
    levels = place.feature.levels
    stale = torch.as_tensor(age > 0)
    old = probe.values(place)
    if levels is None:
        kept = torch.as_tensor(ageing.persistence(age)).float()[:, None]
        spread = (1 - kept.square()).sqrt()
        moved = [kept * old - spread, kept * old + spread]
        chance = np.ones(len(probe.step))
    else:
        moved = [torch.where(stale[:, None], old.roll(k, 1), old) for k in range(1, max(2, len(levels)))]
        oldest = np.maximum.reduceat(age, probe.cohort.layout.offsets[:-1])
        chance = 1 - ageing.persistence(oldest)
    return chance * probe.shift_to(probe.filled(place, values, stale) for values in moved)
