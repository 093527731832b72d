"""How far some patients' predictions move when one column of their inputs is changed."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from orthogen.data.cohort import Cohort
from orthogen.data.scaling import Array
from orthogen.learning.method import Predictor
from orthogen.tables.places import Place
from orthogen.tables.query import Query

DRAWS = 64
MOST_SHIFT = 0.5  # of the predicted SD; a normal 90% range then still covers 86%
MOST_ODDS_RATIO = 2.0  # for a risk, whose SD would let 4% pass for 14%
SMALL_RISK = 0.01  # added to a risk and its complement, so that odds below it hardly count


@dataclass(frozen=True)
class Probe:
    """Some patients at their decisions. Shifts are squared, and 1 is the most that is tolerated."""

    cohort: Cohort
    step: np.ndarray
    predictor: Predictor

    @classmethod
    def of(cls, query: Query, patients: np.ndarray, predictor: Predictor) -> "Probe":
        return cls(query.cohort.select(torch.as_tensor(patients)), query.step[patients], predictor)

    def values(self, place: Place) -> Tensor:
        return self.cohort.features()[:, place.values]

    def filled(self, place: Place, values: Tensor, measured: Tensor | None = None) -> Tensor:
        """Their inputs with other values in one column, and no flag on its `measured` rows."""
        inputs = self.cohort.features()
        inputs[:, place.values] = values
        if measured is not None:
            inputs[measured, place.flag] = 0.0
        return inputs

    def shift_among(self, alternatives: Iterable[Tensor]) -> Array:
        """From the alternatives' own average, for the worst outcome."""
        centres, tolerated = self._predict(alternatives)
        return worst_share(centres.var(0, correction=0), tolerated.mean(0))

    def shift_to(self, alternatives: Iterable[Tensor]) -> Array:
        """From the patient's own prediction, for the worst outcome."""
        # Drawn for just these patients, so that a diffusion gives each the same noise both times.
        own, tolerated = self._predict([self.cohort.features()])
        centres, _ = self._predict(alternatives)
        return worst_share((centres - own).square().mean(0), tolerated[0])

    def _predict(self, alternatives: Iterable[Tensor]) -> tuple[Tensor, Tensor]:
        """Means or log odds, and the squared shifts that they bear, (alternatives, patients, outcomes)."""
        shape = self.cohort.shape
        risks = slice(0 if shape.binary else shape.outcomes, None)
        centres = []
        tolerated = []
        for inputs in alternatives:
            past_outcomes, covariates = inputs.split([shape.past_outcomes, shape.covariates], -1)
            filled = replace(self.cohort, past_outcomes=past_outcomes, covariates=covariates)
            centre, variance = self.predictor.moments(filled, filled.at(self.step), DRAWS)
            centre[:, risks] = log_odds(centre[:, risks])
            borne = MOST_SHIFT**2 * variance
            borne[:, risks] = math.log(MOST_ODDS_RATIO) ** 2
            centres.append(centre)
            tolerated.append(borne)
        return torch.stack(centres), torch.stack(tolerated)


def log_odds(risk: Tensor) -> Tensor:
    return torch.log((risk + SMALL_RISK) / (1 - risk + SMALL_RISK))


def worst_share(squared_shift: Tensor, tolerated: Tensor) -> Array:
    return (squared_shift / tolerated.clamp(min=1e-12)).amax(-1).numpy()
