"""The chances of lying below many thresholds, from the predicted mean.

They start as a normal distribution's around it, which holds up where rows are few. One regression, on a curve
of that mean, then corrects them all.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from orthogen.regression import basis
from orthogen.regression.candidates import Tier, curve_knots
from orthogen.regression.crossfit import CrossFit, Regressor, blocks, members_of
from orthogen.regression.penalised import Target, ridge_by_fold
from orthogen.regression.search import as_terms

KNOTS = 7
CURVE_PENALTY = 3.0
LEVEL_PENALTY = 15.0  # on each level's own curve, since a treatment may change the spread alone
OTHER_PENALTY = 200.0  # on the mean's own terms, for a spread or a shape that depends on them
BOUNDS = (0.003, 0.997)
LEAST_SPREAD = 0.02


@dataclass(frozen=True)
class Index:
    """A regression's prediction, standardised, as one more column."""

    mean: CrossFit
    centre: float = 0.0
    scale: float = 1.0

    def appended(self, x: Tensor, predicted: Tensor) -> Tensor:
        return torch.cat([x, (predicted - self.centre) / self.scale], 1)


@dataclass(frozen=True)
class ThresholdFit:
    """Its penalties are fixed, so no threshold's chances depend on which others there are.

    Attributes:
        spread: The outcome's SD around its predicted mean.
    """

    ROWS: ClassVar[int] = 40_000

    index: Index
    cuts: Tensor
    spread: float
    correction: CrossFit

    @classmethod
    def of(
        cls,
        regressor: Regressor,
        mean: CrossFit,
        spread: float,
        cuts: Tensor,
        rows: np.ndarray,
        y: Tensor,
        weight: Tensor,
    ) -> "ThresholdFit":
        """`y` is (rows, cuts), and `mean` is the regression of the outcome at the same rows."""
        x = regressor.columns.at(rows, regressor.cohort.given[rows])
        fold = regressor.fold[rows]
        predicted = mean(x, fold)
        index = Index(mean, float(predicted.mean()), float(predicted.std(correction=0).clamp(min=0.05)))
        x = index.appended(x, predicted)
        y = y - normal_chances(cuts, predicted, spread)
        last = torch.tensor([x.shape[1] - 1])
        curve = basis.joined(
            basis.constant(), basis.lines(last), basis.hinges(last, curve_knots(x[:, last], KNOTS))
        )
        levels = basis.lines((regressor.columns.tiers(True) == Tier.TREATMENT).nonzero()[:, 0])
        of_curve = torch.arange(len(curve))
        of_levels = len(curve) + torch.arange(len(levels))
        terms = torch.cat([as_terms(of_curve), as_terms(of_curve, of_levels)])
        whole = basis.joined(basis.joined(curve, levels).products(terms), mean.basis)
        sizes = torch.tensor([len(curve), len(terms) - len(curve), len(mean.basis)])
        penalty = torch.tensor([CURVE_PENALTY, LEVEL_PENALTY, OTHER_PENALTY]).repeat_interleave(sizes)
        penalty[0] = 1e-6
        weight = Target.of(weight, weight, False).weight
        coefficients = ridge_by_fold(
            whole(x).contiguous().double(), y.double(), weight, members_of(fold), penalty.double()
        )
        return cls(index, cuts, spread, CrossFit(whole, coefficients, False, (-1.0, 1.0)))

    def __call__(self, regressor: Regressor, rows: np.ndarray, levels: Tensor) -> Tensor:
        """Out of fold, (rows, cuts)."""
        parts = []
        for block in blocks(len(rows)):
            fold = regressor.fold[rows[block]]
            x = regressor.columns.at(rows[block], levels[block])
            predicted = self.index.mean(x, fold)
            correction = self.correction(self.index.appended(x, predicted), fold)
            parts.append(correction.add_(normal_chances(self.cuts, predicted, self.spread)).clamp_(*BOUNDS))
        return torch.cat(parts)


def normal_chances(cuts: Tensor, mean: Tensor, spread: float) -> Tensor:
    return torch.special.ndtr((cuts.float() - mean) / max(spread, LEAST_SPREAD))
