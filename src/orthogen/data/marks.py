"""Outcomes in a cohort with events: values among survivors, beside the shares in which events fall."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from orthogen.data.cohort import Cohort
from orthogen.data.histories import look_up

LEAST_SURVIVAL = 1e-6


class Marked(NamedTuple):
    """Each part is (..., width). A share has a column for no event, and then one for each kind of event.

    A score is linear in all but `y`, so a law's own chances can stand in for draws of its events. The first
    step is kept apart, since a patient who survives it may then be lost.

    Attributes:
        y: The measured outcomes.
        described: How much they count: the share who have no event and are measured, (..., 1).
        first: The shares after the window's first step.
        rest: What becomes by the window's end of those who survive that step. They sum to that share.
    """

    y: Tensor
    described: Tensor
    first: Tensor
    rest: Tensor

    @classmethod
    def of(cls, outcomes: Tensor, events: int) -> "Marked":
        marks = [1, events + 1, events + 1]
        return cls(*outcomes.split([outcomes.shape[-1] - sum(marks), *marks], -1))

    def joined(self) -> Tensor:
        return torch.cat([part.expand(*self.y.shape[:-1], part.shape[-1]) for part in self], -1)

    @property
    def final(self) -> Tensor:
        """The shares at the window's end."""
        return self.rest + self.first * ~self._is_survival

    def from_before(self) -> "Marked":
        """As part of a window that began earlier, whose first step the patient survived."""
        return self._replace(first=self._is_survival.to(self.first).expand_as(self.first), rest=self.final)

    def given_survival(self) -> "Marked":
        """Among those who survive the first step."""
        share = self.first[..., :1].clamp(min=LEAST_SURVIVAL)
        return Marked(self.y, self.described / share, self.from_before().first, self.rest / share)

    def toward(self, other: "Marked", share: Tensor) -> "Marked":
        """With marks that lie a `share` of the way to the other's."""
        marks = (torch.lerp(own, far, share) for own, far in zip(self[1:], other[1:], strict=True))
        return Marked(self.y, *marks)

    @property
    def _is_survival(self) -> Tensor:
        return torch.arange(self.first.shape[-1], device=self.first.device) == 0


def is_measured_after(cohort: Cohort, rows: np.ndarray, steps: np.ndarray | int) -> Tensor:
    """Whether the study records the measured outcomes so many steps after these rows."""
    step = cohort.layout.step[rows] + steps
    return look_up(cohort.outcome_steps, np.where(step < cohort.steps, step, -1))


def ends_described(cohort: Cohort, origins: np.ndarray, horizon: int) -> Tensor:
    """Whether these windows, if they are followed, end with measured outcomes and no event."""
    return is_measured_after(cohort, origins, horizon) & ~cohort.has_event[cohort.reached(origins, horizon)]


def observed_outcomes(
    cohort: Cohort, origins: np.ndarray, horizons: np.ndarray | int, shift: float = 0.0
) -> Tensor:
    """What became of windows by these horizons, (..., width). `shift` is added to the measured outcomes."""
    rows = cohort.reached(origins, horizons)
    y = cohort.labels[rows] + shift
    if not cohort.events:
        return y
    kind = torch.where(cohort.has_event, cohort.status, 0)[rows, None]
    final = (kind == torch.arange(cohort.events + 1)).float()
    described = (cohort.observed & ~cohort.has_event)[rows] & is_measured_after(cohort, origins, horizons)
    at_once = (kind > 0) & torch.from_numpy(rows == cohort.layout.ahead(1)[origins])[..., None]
    first = (kind * at_once == torch.arange(cohort.events + 1)).float()
    return Marked(y, described[..., None].float(), first, final * ~at_once).joined()
