"""The chances of each treatment and of staying observed, from cross-fitted regressions."""

import numpy as np
import torch
from scipy.optimize import isotonic_regression
from torch import Tensor

from orthogen.learning.propensity import Decisions
from orthogen.plans.ratios import Chances
from orthogen.regression.crossfit import Regressor

MOST_SURPRISE = 2.0


def regressed_chances(regressor: Regressor) -> Chances:
    """For every row at which a treatment is chosen. Propensities that the cohort knows are kept."""
    cohort = regressor.cohort
    decisions = Decisions(cohort, cohort.at_risk)
    rows = decisions.rows
    tables = Chances.certain(cohort)
    is_recorded = decisions.given < cohort.levels
    treatment = torch.full((len(rows), cohort.levels), torch.nan)
    if cohort.propensities is not None:
        treatment = cohort.propensities[rows].float()
    unknown = treatment[:, 0].isnan()
    treatment[unknown] = level_chances(regressor, rows[unknown.numpy()], decisions.given[unknown])
    if decisions.has_blanks:
        treatment *= regressor.predict(regressor.fit(rows, is_recorded, logistic=True), rows)[:, None]
    tables.treatment[rows] = treatment
    for table, seen, asked in zip(tables[1:], decisions.seen.T, decisions.asked.T > 0, strict=False):
        if asked.any():
            fit = regressor.fit(rows[asked.numpy()], seen[asked], logistic=True, treated=True)
            for level in range(cohort.levels):
                table[rows, level] = regressor.predict(fit, rows, torch.full((len(rows),), level))
            own = table[rows[asked.numpy()], decisions.given[asked]]
            table[rows] = tempered(table[rows], own, seen[asked])
    return tables


def level_chances(regressor: Regressor, rows: np.ndarray, given: Tensor) -> Tensor:
    """Each level against the rest, among the rows whose treatment is recorded, (rows, levels)."""
    levels = regressor.cohort.levels
    is_recorded = given < levels
    if not is_recorded.any():
        return torch.full((len(rows), levels), 1 / levels)

    def chance(level: int) -> Tensor:
        took = given[is_recorded] == level
        fit = regressor.fit(rows[is_recorded.numpy()], took, logistic=True)
        predicted = regressor.predict(fit, rows)
        return tempered(predicted, predicted[is_recorded], took)

    if levels == 2:
        second = chance(1)
        return torch.stack([1 - second, second], 1)
    chances = torch.stack([chance(level) for level in range(levels)], 1)
    return chances / chances.sum(1, keepdim=True)


def tempered(chances: Tensor, predicted: Tensor, happened: Tensor) -> Tensor:
    """Keeps chances from lying much nearer 0 or 1 than what `happened` at such `predicted` ones bears out.

    A regression that is sure and wrong in a thin tail would give a few patients huge weights.
    """
    values, place, counts = np.unique(predicted.numpy(), return_inverse=True, return_counts=True)
    shares = isotonic_regression(np.bincount(place, happened.numpy()) / counts, weights=counts).x
    seen = torch.from_numpy(np.interp(chances.numpy(), values, shares)).to(chances)
    return chances.clamp(seen / MOST_SURPRISE, 1 - (1 - seen) / MOST_SURPRISE)
