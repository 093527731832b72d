"""How many of the latest steps a model needs, to predict as it would from a whole history."""

from dataclasses import replace

import numpy as np
import torch

from orthogen.data.histories import Histories
from orthogen.learning.predictor import Predictor, at_step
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
        encoding = design.encoding
        data = design.data
        last = (data.valid * torch.arange(data.steps)).amax(1).numpy()
        chosen = np.flatnonzero((design.part != TRAIN).numpy() & (last > 0))[:PATIENTS]
        self.step = last[chosen]
        self.whole = Histories.of(data.select(torch.as_tensor(chosen)))
        values = {name: grid[chosen] for name, grid in records.values.items()}
        few = replace(records, ids=records.ids[chosen], exists=records.exists[chosen], values=values)
        lengths = [2**k for k in range(data.steps.bit_length()) if (self.step > 2**k).sum() >= LEAST_PATIENTS]
        self.cut = {length: self._cut(few, encoding, length) for length in lengths}

    def steps_needed(self, predictor: Predictor) -> int | None:
        """The fewest known steps before a decision that will do, or None if only all of them will."""
        needed = None
        for length in sorted(self.cut, reverse=True):
            if self._shift(predictor, length) > MOST_SHIFT:
                break
            needed = length
        return needed

    def _cut(self, records: Records, encoding: Encoding, length: int) -> Histories:
        roles = encoding.roles
        timing = encoding.timing
        known_from = (self.step - length).clip(min=0)
        kept = np.arange(records.exists.shape[1]) >= timing.first_row + known_from[:, None]
        values = {
            name: grid if name in roles.static else np.where(kept, grid, np.nan)
            for name, grid in records.values.items()
        }
        short = replace(records, exists=records.exists & kept, values=values)
        padded = encoding.completeness.padded(short, roles, timing, known_from)
        return Histories.of(encoding.encode(padded, timing.steps))

    def _shift(self, predictor: Predictor, length: int) -> float:
        """How far the means and SDs move, for the outcome that moves most."""
        mask = at_step(self.whole, torch.as_tensor(self.step)) & torch.as_tensor(self.step > length)[:, None]
        mean, variance = predictor.moments(self.whole, mask, DRAWS)
        short_mean, short_variance = predictor.moments(self.cut[length], mask, DRAWS)
        moved = (mean - short_mean).square() + (variance.sqrt() - short_variance.sqrt()).square()
        return float((moved.mean(0) / variance.mean(0).clamp(min=1e-12)).sqrt().max())
