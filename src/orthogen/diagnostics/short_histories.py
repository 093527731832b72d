"""How many of the latest steps a model needs, to predict as it would from a whole history."""

import numpy as np
import torch

from orthogen.data.cohort import Cohort
from orthogen.learning.method import Predictor
from orthogen.tables.design import TRAIN, Design
from orthogen.tables.encoding import Encoding
from orthogen.tables.records import Records

PATIENTS = 200
LEAST_PATIENTS = 10
DRAWS = 64
MOST_SHIFT = 0.1  # of the predicted SD


class ShortHistories:
    """Patients whom no model was fitted to, each at their last step, with their histories cut short."""

    def __init__(self, design: Design, records: Records) -> None:
        cohort = design.cohort
        last = cohort.layout.last_step(cohort.at_risk.numpy())
        chosen = np.flatnonzero((design.part != TRAIN).numpy() & (last > 0))[:PATIENTS]
        self.step = last[chosen]
        self.whole = cohort.select(torch.as_tensor(chosen))
        few = records.select(chosen)
        lengths = (2**k for k in range(cohort.steps.bit_length()))
        self.cut = {
            length: self._cut(few, design.encoding, length)
            for length in lengths
            if (self.step > length).sum() >= LEAST_PATIENTS
        }

    def steps_needed(self, predictor: Predictor) -> int | None:
        """The fewest known steps before a decision that will do, or None if only all of them will."""
        needed = None
        for length in sorted(self.cut, reverse=True):
            if self._shift(predictor, length) > MOST_SHIFT:
                break
            needed = length
        return needed

    def _cut(self, records: Records, encoding: Encoding, length: int) -> Cohort:
        known_from = (self.step - length).clip(min=0)
        short = records.only(records.tick >= encoding.timing.first_row + known_from[records.layout.patient])
        padded = encoding.completeness.padded(short, encoding.roles, encoding.timing, known_from)
        return encoding.encode(encoding.timeline(padded, self.step))

    def _shift(self, predictor: Predictor, length: int) -> float:
        """How far the means and SDs move, for the outcome that moves most."""
        step = np.where(self.step > length, self.step, -1)
        cut = self.cut[length]
        mean, variance = predictor.moments(self.whole, self.whole.at(step), DRAWS)
        short_mean, short_variance = predictor.moments(cut, cut.at(step), DRAWS)
        moved = (mean - short_mean).square() + (variance.sqrt() - short_variance.sqrt()).square()
        return float((moved.mean(0) / variance.mean(0).clamp(min=1e-12)).sqrt().max())
