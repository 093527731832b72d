"""Intervals that hold with few followers and rare events: of an average, a difference and a ratio.

Each plan's average gets limits of its own, and those of two are combined with their correlation. That is the
method of variance estimates recovery, so an interval keeps the skew of its parts.
"""

import math
from statistics import NormalDist
from typing import NamedTuple

from scipy.special import betaincinv, ndtr, stdtrit

Z = NormalDist().inv_cdf(0.975)
UNSEEN_EVENTS = 3.0  # the rule of three: none among n patients still allows a rate of 3 / n
LEAST_EFFECTIVE = 5
LEAST_CLUSTERS = 4
MOST_LOG_MARGIN = 1.5
EVENTS_TO_DOUBLE = 25.0


def widened(critical: float, freedom: float) -> float:
    """From a quantile of the normal distribution to Student's."""
    return float(stdtrit(freedom, ndtr(critical))) if freedom != math.inf else critical


class Skew(NamedTuple):
    """Followers who happen to lack an outcome's high values understate both its mean and its error.

    Attributes:
        floor: The least possible value.
        top: One that few patients pass.
    """

    floor: float
    top: float

    def upper_margin(self, value: float, margin: float, effective: float) -> float:
        """That of an interval on the log scale, or what a few unseen high values would add."""
        share = min(margin / max(value - self.floor, 1e-300), MOST_LOG_MARGIN)
        stretched = margin * math.expm1(share) / share if share else margin
        return max(stretched, (self.top - value) * UNSEEN_EVENTS / effective)


class Side(NamedTuple):
    """One plan's average, in the user's units.

    Attributes:
        se: NaN if too few follow the plan for there to be one.
        effective: The followers' effective number.
        clusters: That of their clusters, which is infinite if patients are independent.
        jump: As in a `Statistic`.
        skew: Of an outcome with a floor and no ceiling.
    """

    value: float
    se: float
    effective: float
    clusters: float
    jump: float
    is_risk: bool
    skew: Skew | None = None

    @property
    def unseen(self) -> float:
        """How far off it could be if the followers just happened to lack some kind of patient."""
        return self.jump * UNSEEN_EVENTS / max(self.effective, 1)

    def margins(self, critical: float) -> tuple[float, float]:
        """How far its interval reaches down, and up."""
        if math.isnan(self.se):
            return math.nan, math.nan
        unseen = self.unseen * (critical / Z) ** 2
        if not self.is_risk:
            margin = widened(critical, min(self.effective, self.clusters) - 1) * self.se
            up = margin if self.skew is None else self.skew.upper_margin(self.value, margin, self.effective)
            return max(margin, unseen), max(up, unseen)
        risk = self.value
        tail = ndtr(-widened(critical, self.clusters - 1))
        size = self._binomial_size
        lower, upper = betaincinv(size * risk + 0.5, size * (1 - risk) + 0.5, [tail, 1 - tail]).tolist()
        down = max(risk - lower, unseen * (risk > 0.5))
        up = max(upper - risk, unseen * (risk <= 0.5))
        return min(down, risk), min(up, 1 - risk)

    @property
    def _binomial_size(self) -> float:
        """That of a sample with this risk's standard error, for Jeffreys' interval.

        It may pass the followers' number only as far as they have events enough to show that.
        """
        variance = self.value * (1 - self.value)
        most = self.effective * (1 + self.effective * variance / EVENTS_TO_DOUBLE)
        return min(max(variance / self.se**2, 1.0), most) if self.se and variance else most


def together(first: float, second: float, correlation: float) -> float:
    """The spread of a difference."""
    return math.sqrt(abs(first**2 + second**2 - 2 * correlation * first * second))


class Numbers(NamedTuple):
    """An estimate with its interval. The `se` of a ratio is that of its logarithm."""

    value: float = math.nan
    lower: float = math.nan
    upper: float = math.nan
    se: float = math.nan

    def within(self, low: float, high: float) -> "Numbers":
        return self._replace(lower=max(self.lower, low), upper=min(self.upper, high))


def average(side: Side, critical: float) -> Numbers:
    down, up = side.margins(critical)
    return Numbers(side.value, side.value - down, side.value + up, max(side.se, side.unseen / Z))


def difference(first: Side, second: Side, correlation: float, critical: float) -> Numbers:
    first_down, first_up = first.margins(critical)
    second_down, second_up = second.margins(critical)
    value = first.value - second.value
    unseen = max(first.unseen, second.unseen)  # it comes second in each maximum, so that a NaN stays
    down = max(together(first_down, second_up, correlation), unseen)
    up = max(together(first_up, second_down, correlation), unseen)
    return Numbers(
        value, value - down, value + up, max(together(first.se, second.se, correlation), unseen / Z)
    )


def ratio(first: Side, second: Side, correlation: float, critical: float) -> Numbers:
    """Of averages that cannot be negative. The second is not 0."""

    def least(top: Side, bottom: Side) -> float:
        """The r at which the interval of top - r * bottom begins at 0."""
        down = top.margins(critical)[0]
        up = bottom.margins(critical)[1]
        constant = top.value**2 - down**2
        if constant <= 0:
            return 0.0
        middle = top.value * bottom.value - correlation * down * up
        return constant / (middle + math.sqrt(abs(middle**2 - constant * (bottom.value**2 - up**2))))

    value = first.value / second.value
    if math.isnan(first.se + second.se):
        return Numbers(value)
    inverse = least(second, first)
    se = together(first.se / first.value, second.se / second.value, correlation) if value else math.inf
    return Numbers(value, least(first, second), 1 / inverse if inverse else math.inf, se)
