"""The chances of each treatment and of staying observed, from cross-fitted regressions."""

import numpy as np
import torch
from torch import Tensor

from orthogen.learning.propensity import Decisions
from orthogen.plans.ratios import Chances
from orthogen.regression.crossfit import Regressor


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
    return tables


def level_chances(regressor: Regressor, rows: np.ndarray, given: Tensor) -> Tensor:
    """Each level against the rest, among the rows whose treatment is recorded, (rows, levels)."""
    levels = regressor.cohort.levels
    is_recorded = given < levels
    if not is_recorded.any():
        return torch.full((len(rows), levels), 1 / levels)

    def chance(level: int) -> Tensor:
        fit = regressor.fit(rows[is_recorded.numpy()], given[is_recorded] == level, logistic=True)
        return regressor.predict(fit, rows)

    if levels == 2:
        second = chance(1)
        return torch.stack([1 - second, second], 1)
    chances = torch.stack([chance(level) for level in range(levels)], 1)
    return chances / chances.sum(1, keepdim=True)
