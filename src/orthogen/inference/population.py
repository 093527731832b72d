"""Answers population questions from a model's stored averages, or from its panel when they fall short."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from orthogen.errors import InputError
from orthogen.inference.averages import POOLED, Averages
from orthogen.inference.estimate import Estimate, Z, contrast
from orthogen.inference.fitted import FittedModel
from orthogen.inference.standing import Standing
from orthogen.inference.survey import Survey
from orthogen.plans.rules import same_steps
from orthogen.tables.outcomes import Outcome, choose_outcome
from orthogen.tables.starts import require_start
from orthogen.training.devices import torch_threads

At = float | str | None
Threshold = tuple[float, bool] | None
"""The value and whether the question is `above`; None for the mean."""

NEEDS_PANEL = "Pass the training data as panel=, or the study file as --study."
NOT_STORED = f"A saved model does not keep this answer, which could reveal a few patients. {NEEDS_PANEL}"
DOMINATED = (
    "This mean is made up of a few patients' extreme outcomes, so it would reveal them and no interval "
    "holds. Look for errors in those values, or ask for a risk."
)


@dataclass(frozen=True)
class Statistic:
    """What to average, and how that becomes the user's answer: offset + factor * average.

    Attributes:
        cut: The standardised value to lie below; None for the mean.
        jump: See `contrast`.
    """

    cut: float | None
    offset: float
    factor: float
    is_risk: bool
    jump: float = 1.0

    @classmethod
    def of(cls, outcome: Outcome, threshold: Threshold) -> "Statistic":
        binary = outcome.kind == "binary"
        if threshold is None:
            jump = 1.0 if binary or outcome.spikes else outcome.resolution / outcome.scale
            return cls(None, outcome.mean, outcome.scale, binary, jump)
        above = threshold[1]
        cut = outcome.cut(*threshold)
        if binary:
            at_zero, at_one = (float((y < cut) != above) for y in (0, 1))
            return cls(None, at_zero, at_one - at_zero, True)
        return cls(cut, float(above), -1.0 if above else 1.0, True)


@dataclass(frozen=True)
class Population:
    """A model's population answers.

    Attributes:
        among: Whether they are about everyone, or about supported patients.
        survey: Gives the training patients, where they are at hand.
    """

    model: FittedModel
    among: str
    survey: Callable[[], Survey] | None

    def estimate(
        self, plans: list[str], at: At, threshold: Threshold, outcome: str | None, force: bool
    ) -> Estimate:
        """One plan's average, or the first plan's minus the second's."""
        j = choose_outcome(self.model.encoding.outcomes, outcome)
        standing = self._standing(plans, at)
        statistic = Statistic.of(self.model.encoding.outcomes[j], threshold)
        signs = self._signs(plans, standing)
        doubts = standing.doubts() if signs.any() else []
        if statistic.cut is None and standing.tally.dominated[j, standing.slot, signs != 0].any():
            doubts.append(DOMINATED)
        found = None
        if force or not doubts:
            found = self._averages(standing, j, statistic, signs)
            if found is None:
                doubts.append(NOT_STORED)

        def read(signs: np.ndarray) -> tuple[float, float]:
            if found is None:
                return math.nan, math.nan
            value, se = contrast(
                found[0], standing.tally.followers, standing.slot, found[1], signs, statistic.jump
            )
            return statistic.offset * signs.sum() + statistic.factor * value, abs(statistic.factor) * se

        value, se = read(signs)
        is_difference = found is not None and signs.min() < 0
        sides = np.array([read(1.0 * (signs == sign))[0] for sign in (1, -1) if is_difference])
        low, high = (1 - len(plans), 1) if statistic.is_risk else (-math.inf, math.inf)
        # The interval goes around the clipped estimate, or one that lay out of range would be a point.
        value = float(np.clip(value, low, high)) + 0.0
        lower, upper = np.clip([value - Z * se, value + Z * se], low, high).tolist()
        decision_time, outcome_time = self._times(standing.slot, plans[0])
        followers = standing.tally.followers
        return Estimate(
            question=self._question(plans, j, threshold, standing.slot),
            estimate=value,
            lower=lower,
            upper=upper,
            se=se,
            decision_time=decision_time,
            outcome_time=outcome_time,
            patients=standing.patients,
            population=standing.population,
            followers=int(standing.least(followers.followers)),
            effective=standing.least(followers.effective),
            basis=standing.basis,
            averages=tuple((sides.clip(0, 1) if statistic.is_risk else sides).tolist()),
            reason=" ".join(doubts),
        )

    def cdf(self, plan: str, at: At, outcome: str | None, force: bool) -> pd.DataFrame:
        j = choose_outcome(self.model.encoding.outcomes, outcome)
        standing = self._standing([plan], at)
        y = self.model.encoding.outcomes[j]
        grid = [1.0] if y.kind == "binary" else y.grid
        points = [self.estimate([plan], at, (threshold, False), outcome, force) for threshold in grid]
        value, se = np.array([[point.estimate, point.se] for point in points]).T
        margin = standing.tally.averages[j].critical[standing.slot, standing.columns[plan]] * se
        # Sorting makes a curve monotone and never takes it further from a true CDF.
        curves = np.sort([value, value - margin, value + margin], axis=1).clip(0, 1)
        table = pd.DataFrame(curves.T, pd.Index(grid, name=f"{y.name} below"), ["estimate", "lower", "upper"])
        described = (
            "decision_time",
            "outcome_time",
            "patients",
            "population",
            "followers",
            "effective",
            "reason",
            "note",
        )
        table.attrs = {key: getattr(points[0], key) for key in described}
        basis = standing.basis if table["estimate"].notna().any() else "withheld: see .attrs['reason']"
        return table.rename_axis(columns=basis)  # so that it is printed

    def _standing(self, plans: list[str], at: At) -> Standing:
        fitted = [self.model.plans[name] for name in plans]
        if fitted[0].tau != fitted[-1].tau:
            raise InputError(
                f"Plans '{plans[0]}' and '{plans[1]}' differ in length, so they end at different times."
            )
        if isinstance(at, str) and at == "all":
            return Standing.of(self.model.evidence, plans, POOLED, self.among)
        encoding = self.model.encoding
        step = fitted[0].decision if at is None else encoding.timing.step_of(at)
        for name, plan in zip(plans, fitted, strict=True):
            starts = np.flatnonzero(plan.support.counts[0].any(1)).tolist()
            require_start(encoding, name, plan.tau, step, starts)
        return Standing.of(self.model.evidence, plans, step, self.among)

    def _signs(self, plans: list[str], standing: Standing) -> np.ndarray:
        signs = np.zeros(len(standing.tally.plans))
        steps = [self.model.plans[name].stages for name in plans]
        if len(plans) == 1 or not same_steps(*steps):
            signs[[standing.columns[name] for name in plans]] = [1, -1][: len(plans)]
        return signs

    def _averages(
        self, standing: Standing, j: int, statistic: Statistic, signs: np.ndarray
    ) -> tuple[Averages, int] | None:
        """Averages that hold the statistic, and its place in them. None if they were too private to keep."""
        stored = standing.tally.averages[j]
        place = 0 if statistic.cut is None else stored.statistic(statistic.cut)
        if not signs.any():
            return stored, 0
        if place is not None and not np.isnan(stored.estimate[standing.slot, place, signs != 0]).any():
            return stored, place
        if self.survey is None:
            if place is not None:
                return None
            raise InputError(
                "A saved model keeps risks only at its grid and at the thresholds named when it was fitted. "
                + NEEDS_PANEL
            )
        cuts = [] if statistic.cut is None else [statistic.cut]
        with torch_threads(1):
            survey = self.survey()
            group = survey.supported(standing.tally.plans) if standing.restricted else survey.everyone
            return survey.averages(j, cuts, [group])[0], len(cuts)

    def _times(self, slot: int, plan: str) -> tuple[float | None, float | None]:
        if slot == POOLED:
            return None, None
        timing = self.model.encoding.timing
        return timing.decision_time(slot), timing.outcome_time(slot, self.model.plans[plan].tau)

    def _question(self, plans: list[str], j: int, threshold: Threshold, slot: int) -> str:
        encoding = self.model.encoding
        name = encoding.outcomes[j].name
        clock = encoding.roles.time
        subject = f"Risk of {name}" if encoding.binary else f"Mean {name}"
        if threshold is not None:
            subject = f"Risk of {name} {'>' if threshold[1] else '<'} {threshold[0]:g}"
        under = " minus ".join(f"'{plan}'" for plan in plans)
        start, end = self._times(slot, plans[0])
        if start is None:
            return f"{subject} under {under}, over all decision times"
        return f"{subject} at {clock} {end} under {under} from {clock} {start}"
