"""Population estimates with their intervals, and the rules for withholding them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from orthogen.evaluation.audit import DROPOUT_NOTE
from orthogen.evaluation.population import Averages, Followers
from orthogen.evaluation.windows import LEAST_EFFECTIVE_PATIENTS

Z = NormalDist().inv_cdf(0.975)
MOST_UNSUPPORTED = 0.15
UNSEEN_EVENTS = 3.0  # the rule of three: no event in n patients still allows a risk of 3 / n


@dataclass(frozen=True)
class Estimate:
    """A population answer with its 95% interval, which shows estimation error. Withheld numbers are NaN.

    Attributes:
        question: What was estimated, in words.
        patients: The population: those observed at the decision.
        effective: The effective number of followers, of the plan that has fewest.
        reason: Why the data do not support the answer, or "" if they do.
    """

    question: str
    estimate: float
    lower: float
    upper: float
    se: float
    decision_time: float | None
    outcome_time: float | None
    patients: int
    effective: float
    reason: str
    note: str = DROPOUT_NOTE

    @property
    def supported(self) -> bool:
        return not self.reason

    @property
    def text(self) -> str:
        if math.isnan(self.estimate):
            return "withheld"
        digits = max(0, 1 - math.floor(math.log10(self.se))) if self.se > 0 else 3
        interval = f"{self.lower:.{digits}f} to {self.upper:.{digits}f}" if self.se >= 0 else "withheld"
        return f"{self.estimate:.{digits}f} (95% interval {interval})"

    def __repr__(self) -> str:
        return f"{self.question}: {self.text}. {self.reason + ' ' if self.reason else ''}{self.note}"


def doubts(followers: Followers, slot: int, plans: Mapping[str, int]) -> str:
    """Why the data cannot support these plans from this origin, or ""."""
    found = []
    for name, p in plans.items():
        effective, unsupported = followers.effective[slot, p], followers.unsupported[slot, p]
        if effective < LEAST_EFFECTIVE_PATIENTS:
            found.append(
                f"Plan '{name}' has {followers.followers[slot, p]:.0f} followers and an effective sample "
                f"size of {effective:.0f}; {LEAST_EFFECTIVE_PATIENTS} are needed."
            )
        elif unsupported > MOST_UNSUPPORTED:
            found.append(
                f"For {unsupported:.0%} of these patients, hardly anyone like them follows plan '{name}'."
            )
    return " ".join(found)


def contrast(
    averages: Averages, followers: Followers, slot: int, statistic: int, signs: np.ndarray, risk: bool
) -> tuple[float, float]:
    """The signed sum of the plans' estimates, and its standard error."""
    used = np.flatnonzero(signs)
    covariance = averages.covariance[slot, statistic][np.ix_(used, used)]
    estimate = float(signs[used] @ averages.estimate[slot, statistic, used])
    se = float(np.sqrt(np.maximum(signs[used] @ covariance @ signs[used], 0)))
    identical = signs.sum() == 0 and estimate == 0
    if identical:
        return 0.0, 0.0
    effective = followers.effective[slot, used].min()
    if effective < LEAST_EFFECTIVE_PATIENTS:
        return estimate, math.nan
    return estimate, max(se, UNSEEN_EVENTS / Z / effective) if risk else se
