"""The terms that a regression might take on, and a quick first look at which of them would help."""

import math
from enum import IntEnum
from typing import NamedTuple

import torch
from torch import Tensor
from torch.special import ndtr, ndtri

from orthogen.regression import basis
from orthogen.regression.basis import ORDER

MOST_CURVED = 24  # columns
KNOT_UNIT = 0.05  # knots are saved, so none may be a patient's own value
KNOT_ROWS = 4000
ROWS_PAST_KNOTS = 30
SHARES_PAST_KNOTS = (0.003, 0.125)
SOME_ROWS = 1000
MANY_ROWS = 8000
SHORTLISTED_TERMS = 30
SHORTLISTED_CURVES = 5


class Tier(IntEnum):
    """What a column is, which says how likely it is to matter."""

    TREATMENT = 0
    PRESENT = 1
    RECENT = 2
    REMOTE = 3


class Shortlist(NamedTuple):
    """Groups of terms, each of which enters as one. All have as many terms.

    Attributes:
        terms: As places among a dictionary's factors, (groups, size, ORDER).
        cost: The log of the number of candidates like it, which its evidence has to make up for, (groups,).
    """

    terms: Tensor
    cost: Tensor


def quantile_knots(x: Tensor, shares: Tensor) -> Tensor:
    """(columns, shares). They lie between round numbers, so that no step falls on a tie."""
    ordered = x[:: 1 + len(x) // KNOT_ROWS].sort(0).values
    return ((ordered[(shares * len(ordered)).long()].T / KNOT_UNIT).floor() + 0.5) * KNOT_UNIT


def curve_knots(x: Tensor, count: int) -> Tensor:
    """They reach as far into the tails as there are rows, since a curve goes on straight past the last."""
    outermost = ndtri(torch.tensor(ROWS_PAST_KNOTS / len(x)).clamp(*SHARES_PAST_KNOTS))
    return quantile_knots(x, ndtr(outermost * torch.linspace(1, -1, count)))


class Dictionary:
    """Every factor of some rows: the constant, each column's line, and then hinges and steps.

    Args:
        x: Standardised columns, (rows, columns).
        tiers: Of each.
        relevance: Of each, to choose among too many.
    """

    def __init__(self, x: Tensor, tiers: Tensor, relevance: Tensor) -> None:
        low, high = x.aminmax(dim=0)
        self.varies = high > low
        is_graded = ((x > low) & (x < high)).any(0)
        preferred = (relevance - tiers).argsort(descending=True, stable=True)
        curved = preferred[is_graded[preferred]][:MOST_CURVED]
        self.knots = 7 if len(x) < SOME_ROWS else 9 if len(x) < MANY_ROWS else 17
        jumps = 15 if len(x) < MANY_ROWS else 23
        self.factors = basis.joined(
            basis.constant(),
            basis.lines(torch.arange(x.shape[1])),
            basis.steps(curved, quantile_knots(x[:, curved], torch.arange(1, jumps + 1) / (jumps + 1))),
            basis.hinges(curved, curve_knots(x[:, curved], self.knots)),
        )
        self.values = self.factors(x)
        self._squares = self.values.square()
        self._first_hinge = 1 + x.shape[1] + len(curved) * jumps
        peers = tiers[self.varies].bincount(minlength=len(Tier)).clamp(min=1)
        column_cost = peers.log()[tiers] + (tiers > Tier.PRESENT)
        self._cost = column_cost[self.factors.column[:, 0]]
        self._cost[0] = 0.0
        self._cost[1 + x.shape[1] : self._first_hinge] += math.log(jumps)

    def evaluate(self, terms: Tensor) -> Tensor:
        """From (terms, ORDER) to (rows, terms)."""
        by_factor = self.values.T  # as they lie in memory
        values = by_factor.index_select(0, terms[:, 0])
        for term, factors in zip(values, terms[:, 1:].tolist(), strict=True):
            for factor in filter(None, factors):  # factor 0 is the constant
                term *= by_factor[factor]
        return values.T

    def shortlists(
        self, parents: Tensor, parent_cost: Tensor, residual: Tensor, curvature: Tensor
    ) -> list[Shortlist]:
        """The single terms and the curves whose products with some parents best match the residuals.

        Args:
            parents: Terms whose last factor is the constant, (parents, ORDER).
            parent_cost: Of each.
            residual: Weighted, and over the noise's SD.
            curvature: Of the loss, at each row.
        """
        parent = self.evaluate(parents).T
        residual = residual.float()
        curvature = curvature.float()
        score, mean = (torch.cat([parent * residual, parent * curvature]) @ self.values).chunk(2)
        squares = (parent.square() * curvature) @ self._squares
        spread = squares - mean.square() / curvature.sum()
        cost = parent_cost[:, None] + self._cost
        promise = score.square() / (spread + 1e-3 * squares + 1e-12) / 2 - cost
        places = torch.arange(len(self.factors))
        singles = places[: self._first_hinge, None]
        curves = places[self._first_hinge :].view(-1, self.knots)
        found = []
        for groups, count in ((singles, SHORTLISTED_TERMS), (curves, SHORTLISTED_CURVES)):
            if not len(groups):
                continue
            best = promise[:, groups].amax(-1).flatten().topk(min(count, len(parents) * len(groups))).indices
            row = best // len(groups)
            factors = groups[best % len(groups)]
            inherited = parents[row, None, : ORDER - 1].expand(-1, groups.shape[1], -1)
            found.append(Shortlist(torch.cat([factors[..., None], inherited], -1), cost[row, factors[:, 0]]))
        return found
