"""Answers population questions from a model's stored averages, or from its panel when they fall short."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from orthogen.answers.estimate import Estimate, Z, contrast, doubts
from orthogen.answers.verdicts import origins_of, require_possible
from orthogen.data.encoding import Encoding
from orthogen.data.outcomes import choose_outcome
from orthogen.errors import InputError
from orthogen.evaluation.population import POOLED, Averages, Followers

At = float | str | None


@dataclass(frozen=True)
class Population:
    """Attributes:
    taus: Each plan's length, in the order of the averages.
    recompute: Given an outcome and cuts, computes their averages from the panel.
    """

    encoding: Encoding
    taus: dict[str, int]
    followers: Followers
    averages: list[Averages]
    recompute: Callable[[int, list[float]], Averages]

    def estimate(
        self,
        plans: Sequence[str],
        at: At,
        threshold: tuple[float, bool] | None,
        outcome: str | None,
        force: bool,
    ) -> Estimate:
        """One plan's average, or the first plan's minus the second's."""
        j, slot = choose_outcome(self.encoding.outcomes, outcome), self._slot(plans, at)
        index = {name: list(self.taus).index(name) for name in plans}
        signs = np.zeros(len(self.taus))
        np.add.at(signs, [index[name] for name in plans], [1, -1][: len(plans)])
        averages, statistic, offset, factor = self._statistic(j, threshold)
        risk = threshold is not None or self.encoding.binary
        value, se = contrast(averages, self.followers, slot, statistic, signs, risk)
        if math.isnan(value) and force:  # too few patients for it to have been stored
            fresh = self.recompute(j, averages.cuts.tolist())
            value, se = contrast(fresh, self.followers, slot, statistic, signs, risk)
        value, se = offset * signs.sum() + factor * value, abs(factor) * se
        reason = doubts(self.followers, slot, index) if signs.any() else ""
        if reason and not force:
            value = se = math.nan
        numbers = np.array([value, value - Z * se, value + Z * se]) + 0.0
        value, lower, upper = (numbers.clip(1 - len(plans), 1) if risk else numbers).tolist()
        times = self._times(slot, self.taus[plans[0]])
        question = self._question(plans, j, threshold, times)
        patients = int(self.followers.patients[slot, index[plans[0]]])
        effective = float(self.followers.effective[slot, list(index.values())].min())
        return Estimate(question, value, lower, upper, se, *times, patients, effective, reason)

    def cdf(self, plan: str, at: At, outcome: str | None, force: bool) -> pd.DataFrame:
        j, slot = choose_outcome(self.encoding.outcomes, outcome), self._slot([plan], at)
        y = self.encoding.outcomes[j]
        grid = [1.0] if y.kind == "binary" else y.grid
        points = [self.estimate([plan], at, (threshold, False), outcome, force) for threshold in grid]
        value, se = np.array([[point.estimate, point.se] for point in points]).T
        margin = self.averages[j].critical[slot, list(self.taus).index(plan)] * se
        # Sorting makes a curve monotone and never takes it further from a true CDF.
        curves = np.sort([value, value - margin, value + margin], axis=1).clip(0, 1)
        table = pd.DataFrame(curves.T, pd.Index(grid, name=f"{y.name} below"), ["estimate", "lower", "upper"])
        first = points[0]
        table.attrs = {
            key: getattr(first, key) for key in ("decision_time", "outcome_time", "reason", "note")
        }
        return table

    def _slot(self, plans: Sequence[str], at: At) -> int:
        tau = self.taus[plans[0]]
        if any(self.taus[plan] != tau for plan in plans):
            raise InputError(
                f"Plans '{plans[0]}' and '{plans[1]}' differ in length, so they end at different times."
            )
        if isinstance(at, str) and at == "all":
            return POOLED
        step = origins_of(self.encoding, tau)[0] if at is None else self.encoding.timing.step_of(at)
        require_possible(self.encoding, plans[0], tau, np.array([step]), past_follow_up=False)
        return step

    def _statistic(self, j: int, threshold: tuple[float, bool] | None) -> tuple[Averages, int, float, float]:
        """Where the answer is found, and the offset and factor that turn it into the user's terms."""
        outcome, averages = self.encoding.outcomes[j], self.averages[j]
        if threshold is None:
            return averages, 0, outcome.mean, outcome.scale
        cut, above = outcome.cut(*threshold), threshold[1]
        if outcome.kind == "binary":
            at_zero, at_one = (float((y < cut) != above) for y in (0, 1))
            return averages, 0, at_zero, at_one - at_zero
        statistic = averages.statistic(cut)
        if statistic is None:
            averages, statistic = self.recompute(j, [cut]), 1
        return averages, statistic, float(above), -1.0 if above else 1.0

    def _times(self, slot: int, tau: int) -> tuple[float | None, float | None]:
        timing = self.encoding.timing
        return (
            (None, None) if slot == POOLED else (timing.decision_time(slot), timing.outcome_time(slot, tau))
        )

    def _question(
        self,
        plans: Sequence[str],
        j: int,
        threshold: tuple[float, bool] | None,
        times: tuple[float | None, ...],
    ) -> str:
        name, clock = self.encoding.outcomes[j].name, self.encoding.roles.time
        subject = f"Risk of {name}" if self.encoding.binary else f"Mean {name}"
        if threshold is not None:
            subject = f"Risk of {name} {'>' if threshold[1] else '<'} {threshold[0]:g}"
        under = " minus ".join(f"'{plan}'" for plan in plans)
        if times[0] is None:
            return f"{subject} under {under}, over all decision times"
        return f"{subject} at {clock} {times[1]} under {under} from {clock} {times[0]}"
