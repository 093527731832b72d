"""Population estimates with their intervals."""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from orthogen.diagnostics.calibration import LEAST_EFFECTIVE_PATIENTS
from orthogen.inference.averages import Averages, Followers

Z = NormalDist().inv_cdf(0.975)
UNSEEN_EVENTS = 3.0  # the rule of three: none among n patients still allows a rate of 3 / n


@dataclass(frozen=True)
class Estimate:
    """A population answer with its 95% interval, which shows estimation error. Withheld numbers are NaN.

    Attributes:
        question: What was estimated, in words.
        patients: How many it is about: those observed at the decision, or the supported among them.
        population: Who they are, in words.
        followers: Those who follow the plan from that decision; of two plans, the fewer.
        effective: What the weights leave of the followers; of two plans, the smaller.
        basis: The followers and effective size of each plan, in words.
        averages: Of a difference, each plan's own average over these same patients.
        reason: Why the data do not support the answer, or "" if they do.
        note: What it means for patients whose rows end early, or "".
    """

    question: str
    estimate: float
    lower: float
    upper: float
    se: float
    decision_time: float | None
    outcome_time: float | None
    patients: int
    population: str
    followers: int
    effective: float
    basis: str
    averages: tuple[float, ...]
    reason: str
    note: str = ""

    @property
    def supported(self) -> bool:
        return not self.reason

    @property
    def text(self) -> str:
        """The numbers alone."""
        if math.isnan(self.estimate):
            return "withheld"
        digits = self._digits
        interval = f"{self.lower:.{digits}f} to {self.upper:.{digits}f}" if self.se >= 0 else "withheld"
        return f"{self.estimate:.{digits}f} (95% interval {interval})"

    @property
    def sides(self) -> str:
        """The two averages of a difference, or ""."""
        return " minus ".join(f"{average:.{self._digits}f}" for average in self.averages)

    @property
    def _digits(self) -> int:
        return max(0, 1 - math.floor(math.log10(self.se))) if self.se > 0 else 3

    @property
    def summary(self) -> str:
        """The question, the numbers, and what they rest on."""
        sides = f", that is {self.sides}" if self.averages else ""
        grounds = f"For {self.population}; {self.basis}. {self.reason}".rstrip()
        return f"{self.question}: {self.text}{sides}. {grounds}"

    def __repr__(self) -> str:
        return f"{self.summary} {self.note}".rstrip()


def contrast(
    averages: Averages, followers: Followers, slot: int, statistic: int, signs: np.ndarray, jump: float
) -> tuple[float, float]:
    """The signed sum of the plans' estimates, and its standard error.

    Args:
        averages: Of some plans.
        followers: Of the same plans.
        slot: The decision.
        statistic: The mean, or a cut.
        signs: One per plan. They are all 0 only for a plan against itself.
        jump: How far one patient's value could lie from a value that all followers happen to share:
            1 for a risk. It keeps an event that none of them had from looking impossible.
    """
    used = np.flatnonzero(signs)
    if len(used) == 0:
        return 0.0, 0.0
    covariance = averages.covariance[slot, statistic][np.ix_(used, used)]
    estimate = float(signs[used] @ averages.estimate[slot, statistic, used])
    se = float(np.sqrt(np.maximum(signs[used] @ covariance @ signs[used], 0)))
    effective = followers.effective[slot, used].min()
    if effective < LEAST_EFFECTIVE_PATIENTS:
        return estimate, math.nan
    return estimate, max(se, jump * UNSEEN_EVENTS / Z / effective)
