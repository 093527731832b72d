"""Whether a prediction hangs on a value that the patient lacks, where training patients did not.

The networks then see the column's centre, or an old value, and take it for a measurement.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from orthogen.data.cohort import Cohort
from orthogen.data.scaling import Array
from orthogen.learning.method import Predictor
from orthogen.tables.ageing import Ageing, ages
from orthogen.tables.encoding import Encoding
from orthogen.tables.places import Place, places_of
from orthogen.tables.query import Query

DRAWS = 64
MOST_SHIFT = 0.5  # of the predicted SD; a normal 90% range then still covers 86%


@dataclass(frozen=True)
class Probe:
    """Some patients at their decisions, to be predicted from other inputs than their own."""

    cohort: Cohort
    step: np.ndarray
    predictor: Predictor

    @classmethod
    def of(cls, query: Query, patients: np.ndarray, predictor: Predictor) -> "Probe":
        return cls(query.cohort.select(torch.as_tensor(patients)), query.step[patients], predictor)

    def moments(self, alternatives: Iterable[Tensor]) -> tuple[Tensor, Tensor]:
        """The means and variances under each, (alternatives, patients, outcomes)."""
        shape = self.cohort.shape
        means = []
        variances = []
        for inputs in alternatives:
            past_outcomes, covariates = inputs.split([shape.past_outcomes, shape.covariates], -1)
            filled = replace(self.cohort, past_outcomes=past_outcomes, covariates=covariates)
            mean, variance = self.predictor.moments(filled, filled.at(self.step), DRAWS)
            means.append(mean)
            variances.append(variance)
        return torch.stack(means), torch.stack(variances)

    def filled(self, place: Place, values: Tensor, measured: Tensor | None = None) -> Tensor:
        """Their inputs with other values in one column, and no flag on its `measured` rows."""
        inputs = self.cohort.features()
        inputs[:, place.values] = values
        if measured is not None:
            inputs[measured, place.flag] = 0.0
        return inputs


def hangs_on_blanks(query: Query, encoding: Encoding, predictor: Predictor) -> dict[str, np.ndarray]:
    """By reason, the patients for whom it matters most, of those whose blanks matter too much together."""
    shifts = dict(squared_shifts(query, encoding, predictor))
    if not shifts:
        return {}
    table = np.array(list(shifts.values()))
    too_much = table.sum(0) > MOST_SHIFT**2
    return {reason: too_much & (table.argmax(0) == k) for k, reason in enumerate(shifts)}


def squared_shifts(query: Query, encoding: Encoding, predictor: Predictor) -> Iterator[tuple[str, Array]]:
    """For each unfamiliar lack, its reason, and how far it may move each patient's mean, in predicted SDs."""
    cohort = query.cohort
    for place in places_of(encoding.features):
        if not (place.feature.scale and place.feature.names):  # the networks see a constant
            continue
        name = place.feature.name
        blank = np.isnan(query.at_decision(cohort.state[name]))
        never = query.present & blank & (query.step >= encoding.completeness.known_from[name])
        if never.any():
            shift = np.zeros(len(never))
            shift[never] = shift_if_unknown(place, Probe.of(query, never, predictor))
            yield f"the prediction depends on {name}, which training patients had and this one lacks", shift
        if name not in cohort.carried or name not in encoding.ageing:
            continue
        ageing = encoding.ageing[name]
        age = stale_ages(cohort, query.step, name, ageing)
        stale = query.present & (cohort.layout.count(age > 0) > 0)
        if stale.any():
            shift = np.zeros(len(stale))
            probe = Probe.of(query, stale, predictor)
            shift[stale] = shift_if_stale(place, ageing, age[stale[cohort.layout.patient]], probe)
            yield f"the prediction depends on {name}, which is blank where training patients had it", shift


def stale_ages(cohort: Cohort, step: np.ndarray, name: str, ageing: Ageing) -> Array:
    """A column's age in each row up to the decision, if that is more than is familiar, and otherwise 0."""
    layout = cohort.layout
    measured = ~(cohort.carried[name] | cohort.state[name].isnan())
    age = ages(layout, measured.numpy())
    is_read = cohort.at_risk.numpy() & (layout.step <= step[layout.patient])
    return age * (is_read & (age > ageing.familiar_at(layout.step)))


def shift_if_unknown(place: Place, probe: Probe) -> Array:
    """Over plausible values: an SD to either side of the centre, or every level."""
    levels = place.feature.levels
    plausible = torch.tensor([[-1.0], [1.0]]) if levels is None else torch.eye(len(levels))
    means, variances = probe.moments(probe.filled(place, values) for values in plausible)
    return worst_share(means.var(0, correction=0), variances.mean(0))


def shift_if_stale(place: Place, ageing: Ageing, age: Array, probe: Probe) -> Array:
    """Had the column been measured, and moved on as far as it usually does in that time."""
    levels = place.feature.levels
    stale = torch.as_tensor(age > 0)
    own = probe.cohort.features()
    old = own[:, place.values]
    if levels is None:
        kept = torch.as_tensor(ageing.persistence(age)).float()[:, None]
        spread = (1 - kept.square()).sqrt()
        moved = [kept * old - spread, kept * old + spread]
        chance = np.ones(len(probe.step))
    else:
        moved = [torch.where(stale[:, None], old.roll(k, 1), old) for k in range(1, max(2, len(levels)))]
        oldest = np.maximum.reduceat(age, probe.cohort.layout.offsets[:-1])
        chance = 1 - ageing.persistence(oldest)
    # Drawn for just these patients, so that a diffusion gives each the same noise both times.
    own_mean, own_variance = probe.moments([own])
    means, _ = probe.moments(probe.filled(place, values, stale) for values in moved)
    return chance * worst_share((means - own_mean).square().mean(0), own_variance[0])


def worst_share(squared_shift: Tensor, variance: Tensor) -> Array:
    """Over the outcomes."""
    return (squared_shift / variance.clamp(min=1e-12)).amax(-1).numpy()
