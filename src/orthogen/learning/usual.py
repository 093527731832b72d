"""The chance of each treatment under usual care, for patients whose natural treatment is not yet known."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from orthogen.data.cohort import UNKNOWN, Cohort
from orthogen.learning.regressed_chances import by_level, splits
from orthogen.regression.crossfit import Regression, Regressor


@dataclass(frozen=True)
class Usual:
    """A regression for each of the `splits`."""

    regressions: list[Regression]

    @classmethod
    def of(cls, regressor: Regressor) -> "Usual":
        cohort = regressor.cohort
        rows = np.flatnonzero((cohort.at_risk & (cohort.treatments != UNKNOWN)).numpy())
        fits = [
            regressor.find(rows, took, logistic=True).found
            for took in splits(cohort.treatments[rows], cohort)
        ]
        return cls([Regression(regressor.columns.choice, x.basis, x.posterior.mean) for x in fits])

    def __call__(self, cohort: Cohort, rows: Tensor) -> Tensor:
        """For the rows in a mask, (R, levels)."""
        index = np.flatnonzero(rows.numpy())
        return by_level([x(cohort, index).sigmoid().float() for x in self.regressions], cohort)
