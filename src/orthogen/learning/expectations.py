"""Eq. 6 for expectations: cross-fitted regressions, each on the predictions of the one after it.

A regression belongs to the `rest` of a plan. It is fitted to every row, whatever its treatment, and read at
the plan's. So plans and horizons that end alike share it. With events it is among the step's survivors.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from orthogen.data.cohort import UNKNOWN, Cohort
from orthogen.data.marks import is_measured_after
from orthogen.learning.options import Options
from orthogen.plans.plan import Plan, Policy
from orthogen.plans.ratios import Chances, onward_chance
from orthogen.plans.rules import Rule
from orthogen.regression.crossfit import CrossFit, Regressor
from orthogen.regression.thresholds import ThresholdFit

Stages = tuple[int | Policy, ...]
Value = TypeVar("Value")
LEAST_ONWARD = 0.03
LEAST_WEIGHT = 1e-6


class Sample(NamedTuple):
    """The rows that a regression learns from.

    Attributes:
        following: The row after each.
        goes_on: Whether the rest of the plan is still to come there. Otherwise that row has the outcome.
    """

    rows: np.ndarray
    following: np.ndarray
    goes_on: np.ndarray
    weight: Tensor

    def select(self, places: np.ndarray) -> "Sample":
        return Sample(*(part[places] for part in self))  # type: ignore[arg-type]


@dataclass(frozen=True, eq=False)
class Expectations:
    """Of a cohort's outcomes, at rows from which some stages are then followed. Each is fitted once.

    Attributes:
        chances: Weight those who stay in care against those who leave it, whose losses differ.
        reaches: For each outcome, how far from 0 a standardised value may pull a regression.
    """

    regressor: Regressor
    chances: Chances
    reaches: Sequence[float]
    _memo: dict[object, Any] = field(default_factory=dict, repr=False)

    @property
    def cohort(self) -> Cohort:
        return self.regressor.cohort

    @cached_property
    def outcomes(self) -> Tensor:
        """As they were written, (rows, D)."""
        return self.cohort.labels.double() if self.cohort.recorded is None else self.cohort.recorded

    def is_binary(self, column: int) -> bool:
        def check() -> bool:
            y = self.outcomes[:, column]
            return bool(((y == 0) | (y == 1)).all())

        return self._once(("binary", column), check)

    def options(self, stages: Stages, rows: np.ndarray) -> Options:
        """Of the first stage."""
        return Options.of(stages[0], self.cohort, rows, self.chances.treatment)

    def hazards(self, options: Options) -> Tensor:
        """The chance of each event within a step, (options, events)."""
        return self._shares(self._hazard_fits, options)

    def later_risks(self, rest: Stages, options: Options) -> Tensor:
        """That of each within the stages after it, for one who survives it."""
        if not rest or not self.cohort.events:
            return torch.zeros(len(options.row), self.cohort.events)
        return self._shares(self._once(("risks", rest), lambda: self._fit_risks(rest)), options)

    def mean_after(self, rest: Stages, options: Options, column: int) -> Tensor:
        """Of one outcome after the step and those stages, among those without an event, (options, 1)."""
        return self.regressor.predict(self._mean_fit(rest, column), options.row, options.given)[:, None]

    def below_after(self, rest: Stages, options: Options, column: int, cuts: tuple[float, ...]) -> Tensor:
        """The chance that it then lies below each cut, (options, cuts). No cut's depends on the others."""
        fit = self._once(("below", rest, column, cuts), lambda: self._fit_below(rest, column, cuts))
        low, high = self._once(("range", column), lambda: self._range(column))
        chances = fit(self.regressor, options.row, options.given)
        return chances.masked_fill_(fit.cuts <= low, 0.0).masked_fill_(fit.cuts > high, 1.0)

    def risks(self, stages: Stages, rows: np.ndarray) -> Tensor:
        """By the stages' end, (rows, events)."""
        options = self.options(stages, rows)
        return options.total(self._risks_after(stages[1:], options), len(rows))

    def mean(self, stages: Stages, rows: np.ndarray, column: int) -> Tensor:
        """Likewise, among those without an event, (rows,)."""
        options = self._of_survivors(stages, rows)
        return options.total(self.mean_after(stages[1:], options, column), len(rows))[:, 0]

    def below(self, stages: Stages, rows: np.ndarray, column: int, cuts: tuple[float, ...]) -> Tensor:
        options = self._of_survivors(stages, rows)
        return options.total(self.below_after(stages[1:], options, column, cuts), len(rows))

    def _risks_after(self, rest: Stages, options: Options) -> Tensor:
        hazards = self.hazards(options)
        return hazards + (1 - hazards.sum(1, keepdim=True)) * self.later_risks(rest, options)

    def _of_survivors(self, stages: Stages, rows: np.ndarray) -> Options:
        """The first stage's options, with their shares among those who have no event."""
        options = self.options(stages, rows)
        if not self.cohort.events or len(options.row) == len(rows):
            return options
        survival = (1 - self._risks_after(stages[1:], options).sum(1, keepdim=True)).clamp(min=LEAST_WEIGHT)
        return options._replace(
            share=options.share * (survival / options.total(survival, len(rows))[options.place])[:, 0]
        )

    def _once(self, key: object, find: Callable[[], Value]) -> Value:
        if key not in self._memo:
            self._memo[key] = find()
        return self._memo[key]

    def _range(self, column: int) -> tuple[float, float]:
        cohort = self.cohort
        is_measured = (
            cohort.observed & ~cohort.has_event & (cohort.outcome_steps[cohort.step] | cohort.discharged)
        )
        y = self.outcomes[is_measured, column]
        return (float(y.min()), float(y.max())) if len(y) else (0.0, 0.0)

    def _decided(self, step: int | Policy) -> Tensor:
        if isinstance(step, Rule):
            return self._once(("decided", step), lambda: ~step.undecided(self.cohort))
        return Plan("", (step,)).assigned(self.cohort, 0) != UNKNOWN

    def _shares(self, fits: list[CrossFit], options: Options) -> Tensor:
        shares = torch.zeros(len(options.row), len(fits))
        for kind, fit in enumerate(fits):
            shares[:, kind] = self.regressor.predict(fit, options.row, options.given)
        return shares / shares.sum(1, keepdim=True).clamp(min=1)

    @cached_property
    def _treated(self) -> Tensor:
        return self.cohort.at_risk & (self.cohort.treatments != UNKNOWN)

    @cached_property
    def _hazard_fits(self) -> list[CrossFit]:
        cohort = self.cohort
        rows = np.flatnonzero((self._treated & cohort.ahead(cohort.known, 1)).numpy())
        status = cohort.status[cohort.layout.ahead(1)[rows]]
        return [
            self.regressor.fit(rows, status == kind, logistic=True, treated=True)
            for kind in range(1, cohort.events + 1)
        ]

    def _sample(self, rest: Stages) -> Sample:
        cohort = self.cohort
        usable = cohort.observed
        if rest:
            usable = cohort.accounted & (cohort.ended | self._decided(rest[0]))
        kept = self._treated & cohort.origins(len(rest) + 1) & cohort.ahead(usable & ~cohort.has_event, 1)
        rows = np.flatnonzero(kept.numpy())
        following = cohort.layout.ahead(1)[rows]
        weight = torch.ones(len(rows))
        if cohort.discharges and rest:
            onward = onward_chance(cohort, self.chances.of_levels(cohort.treatments), last=False)
            weight = 1 / onward[rows].clamp(min=LEAST_ONWARD)
        return Sample(rows, following, ~cohort.ended.numpy()[following] & bool(rest), weight)

    def _survivors(self, rest: Stages) -> Sample:
        """Weighted by their chance of reaching the measured outcomes."""
        sample = self._sample(rest)
        sample = sample.select(is_measured_after(self.cohort, sample.rows, len(rest) + 1).numpy())
        if self.cohort.events and sample.goes_on.any():
            survival = 1 - self.risks(rest, sample.following[sample.goes_on]).sum(1)
            sample.weight[sample.goes_on] *= survival.clamp(min=LEAST_WEIGHT)
        return sample

    def _fit_risks(self, rest: Stages) -> list[CrossFit]:
        rows, following, goes_on, weight = self._sample(rest)
        risks = torch.zeros(len(rows), self.cohort.events)
        risks[goes_on] = self.risks(rest, following[goes_on])
        return [self.regressor.fit(rows, risk, True, weight, treated=True) for risk in risks.T]

    def _mean_fit(self, rest: Stages, column: int) -> CrossFit:
        def fit() -> CrossFit:
            rows, following, goes_on, weight = self._survivors(rest)
            y = self.outcomes[following, column].float().clamp(-self.reaches[column], self.reaches[column])
            if goes_on.any():
                y[goes_on] = self.mean(rest, following[goes_on], column)
            return self.regressor.fit(rows, y, self.is_binary(column), weight, treated=True)

        return self._once(("mean", rest, column), fit)

    def _fit_below(self, rest: Stages, column: int, cuts: tuple[float, ...]) -> ThresholdFit:
        sample = self._survivors(rest)
        rows, following, goes_on, weight = sample.select(self.regressor.some(sample.rows, ThresholdFit.ROWS))
        thresholds = torch.tensor(cuts, dtype=torch.float64)
        y = (self.outcomes[following, column, None] < thresholds).float()
        if goes_on.any():
            y[goes_on] = self.below(rest, following[goes_on], column, cuts)
        spread = sum(self._mean_fit(rest[stage:], column).noise for stage in range(len(rest) + 1)) ** 0.5
        return ThresholdFit.of(
            self.regressor, self._mean_fit(rest, column), spread, thresholds, rows, y, weight
        )
