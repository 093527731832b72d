"""New patients' risks of events under one plan."""

from dataclasses import dataclass, field

import numpy as np
from torch import Tensor

from orthogen.data.cohort import Cohort
from orthogen.data.scaling import Array
from orthogen.errors import InputError
from orthogen.learning.method import Predictor
from orthogen.training.devices import torch_threads


@dataclass(frozen=True, eq=False)
class Risks:
    """Each horizon is found when it is first asked for.

    Attributes:
        events: Their names.
        rows: A mask of the cohort with each patient's decision.
        given: The patients who are not withheld.
    """

    events: list[str]
    predictor: Predictor
    cohort: Cohort
    rows: Tensor
    given: np.ndarray
    _known: dict[int, Array] = field(default_factory=dict)

    @property
    def steps(self) -> int:
        return self.predictor.plan.tau

    def place(self, event: str | None) -> int:
        if event is not None and event not in self.events:
            raise InputError(f"outcome= must be one of the events {', '.join(self.events)}, not {event!r}.")
        return 0 if event is None else self.events.index(event)

    def by(self, horizon: int) -> Array:
        """(patients, events)."""
        if horizon not in self._known:
            predictor = self.predictor
            if horizon < self.steps:
                predictor = predictor.under(predictor.plan.first(horizon))
            risks = np.full((len(self.given), len(self.events)), np.nan)
            with torch_threads(1):
                risks[self.given] = predictor.risks(
                    predictor.view(self.cohort, self.rows)[self.given]
                ).numpy()
            self._known[horizon] = risks
        return self._known[horizon]
