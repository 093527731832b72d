"""Population estimates with their intervals."""

import math
from dataclasses import dataclass

DIFFERENCE = "difference"
RATIO = "ratio"
JOINS = {DIFFERENCE: " minus ", RATIO: " over "}


@dataclass(frozen=True)
class Estimate:
    """A population answer with its 95% interval, which shows estimation error. Withheld numbers are NaN.

    Attributes:
        question: What was estimated, in words.
        se: The standard error; of a ratio, that of its logarithm.
        patients: How many it is about: those observed at the decision, or the supported among them.
        population: Who they are, in words.
        followers: Those who follow the plan from that decision; of two plans, the fewer.
        effective: What the weights leave of the followers; of two plans, the smaller.
        basis: The followers and effective size of each plan, in words.
        averages: Of an effect, each plan's own average over these same patients.
        reason: Why the data do not support the answer, or "" if they do.
        note: What it means for patients whose rows end early, or "".
        scale: Of an effect: `difference` or `ratio`.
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
    scale: str = DIFFERENCE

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
        """The two averages of an effect, or ""."""
        form = ".3g" if self.scale == RATIO else f".{self._digits}f"
        return JOINS[self.scale].join(f"{average:{form}}" for average in self.averages)

    @property
    def _digits(self) -> int:
        digits = max(0, 1 - math.floor(math.log10(self.se))) if 0 < self.se < math.inf else 3
        return max(digits, 2) if self.scale == RATIO else digits

    @property
    def summary(self) -> str:
        """The question, the numbers, and what they rest on."""
        sides = f", that is {self.sides}" if self.averages else ""
        grounds = f"For {self.population}; {self.basis}. {self.reason}".rstrip()
        return f"{self.question}: {self.text}{sides}. {grounds}"

    def __repr__(self) -> str:
        return f"{self.summary} {self.note}".rstrip()
