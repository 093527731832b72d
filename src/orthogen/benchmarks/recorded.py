"""Prepares a simulator's raw outcome for the networks just as the outcome of a user's table is."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from orthogen.data.cohort import UNKNOWN, Cohort
from orthogen.data.layout import sample_of
from orthogen.data.scaling import Array
from orthogen.scales.disclosure import Readings
from orthogen.scales.features import OUTCOMES_LINEAR_TO, Feature
from orthogen.scales.labels import network_labels
from orthogen.scales.outcomes import Outcome
from orthogen.scales.shapes import SHAPING_ROWS, Predictors


@dataclass(frozen=True)
class Recorded:
    """N patients over T steps, with one outcome in its own units.

    Attributes:
        values: (N, T).
        covariates: As the networks see them, (N, T, C).
        treatments: (N, T).
        levels: Of the treatment.
        end: The step of each patient's last value, at which they are no longer at risk; or T, (N,).
    """

    values: Array
    covariates: Array
    treatments: np.ndarray
    levels: int
    end: np.ndarray

    @property
    def steps(self) -> np.ndarray:
        return np.arange(self.values.shape[1])

    @property
    def at_risk(self) -> np.ndarray:
        return self.steps < self.end[:, None]

    @property
    def measured(self) -> np.ndarray:
        return (self.steps > 0) & (self.steps <= self.end[:, None])

    @property
    def decisions(self) -> np.ndarray:
        return self.at_risk & (self.steps < self.steps[-1])

    def scales(self, name: str, training: int) -> tuple[Outcome, Feature]:
        """Those of the labels and of the history, read off the first so many patients."""
        patient, step = self.measured[:training].nonzero()
        shaping = sample_of(patient, SHAPING_ROWS)
        before = patient[shaping], step[shaping] - 1
        known = Predictors.of(shaping, self._given(*before), self.values[before])
        outcome = Outcome.fit(name, Readings(self.values[patient, step], patient), predictors=known)
        patient, step = self.decisions[:training].nonzero()
        history = Feature.fit(name, self.values[patient, step], patient, None)
        return outcome, replace(history, warp=outcome.warp)

    def cohort(self, outcome: Outcome, history: Feature) -> Cohort:
        past = history.encode(self.values, OUTCOMES_LINEAR_TO)
        patient, step = self.measured.nonzero()
        before = patient, step - 1
        known = np.column_stack([self._given(*before), past[before], self.covariates[before]])
        labels = np.zeros(past.shape, np.float32)
        labels[patient, step] = network_labels([outcome], self.values[patient, step, None], known)
        at_risk = self.at_risk[..., None]
        return Cohort.from_grids(
            covariates=torch.as_tensor(self.covariates * at_risk, dtype=torch.float32),
            past_outcomes=torch.as_tensor(past * at_risk),
            treatments=torch.as_tensor(np.where(self.decisions, self.treatments, UNKNOWN)),
            labels=torch.as_tensor(labels),
            valid=torch.as_tensor(self.at_risk),
            observed=torch.as_tensor(self.measured),
            label_steps=torch.as_tensor(self.steps > 0),
            levels=self.levels,
        )

    def _given(self, patient: np.ndarray, step: np.ndarray) -> np.ndarray:
        return self.treatments[patient, step, None] == np.arange(self.levels)
