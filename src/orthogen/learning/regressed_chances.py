"""The chances of each treatment and of staying observed, from cross-fitted regressions."""

import numpy as np
import torch
from scipy.optimize import isotonic_regression
from torch import Tensor
from torch.nn.functional import pad

from orthogen.data.cohort import Cohort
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
            if cohort.doses is not None:  # every step then starts from the row's own treatment
                table[rows] = regressor.predict(fit, rows, cohort.given[rows])[:, None]
            for level in range(cohort.levels if cohort.doses is None else 0):
                table[rows, level] = regressor.predict(fit, rows, torch.full((len(rows),), level))
            own = table[rows[asked.numpy()], decisions.given[asked]]
            table[rows] = tempered(table[rows], own, seen[asked])
    return tables


def level_chances(regressor: Regressor, rows: np.ndarray, given: Tensor) -> Tensor:
    """Among the rows whose treatment is recorded, (rows, levels)."""
    levels = regressor.cohort.levels
    is_recorded = given < levels
    if not is_recorded.any():
        return torch.full((len(rows), levels), 1 / levels)

    def chance(took: Tensor) -> Tensor:
        fit = regressor.fit(rows[is_recorded.numpy()], took, logistic=True)
        predicted = regressor.predict(fit, rows)
        return tempered(predicted, predicted[is_recorded], took)

    cohort = regressor.cohort
    return by_level([chance(took) for took in splits(given[is_recorded], cohort)], cohort)


def is_ordered(cohort: Cohort) -> bool:
    return cohort.levels == 2 or len(cohort.parts) == 1


def splits(given: Tensor, cohort: Cohort) -> list[Tensor]:
    """What to regress: each level against the rest, or for a lone dose, each band and those above it."""
    if is_ordered(cohort):
        return [given >= level for level in range(1, cohort.levels)]
    return [given == level for level in range(cohort.levels)]


def by_level(chances: list[Tensor], cohort: Cohort) -> Tensor:
    """From those of the `splits`, (rows, levels)."""
    table = torch.stack(chances, 1)
    if is_ordered(cohort):
        above = table.sort(1, descending=True).values
        return pad(above, (1, 0), value=1.0) - pad(above, (0, 1))
    return table / table.sum(1, keepdim=True)


def tempered(chances: Tensor, predicted: Tensor, happened: Tensor) -> Tensor:
    """Keeps chances from lying much nearer 0 or 1 than what `happened` at such `predicted` ones bears out.

    A regression that is sure and wrong in a thin tail would give a few patients huge weights.
    """
    values, place, counts = np.unique(predicted.numpy(), return_inverse=True, return_counts=True)
    shares = isotonic_regression(np.bincount(place, happened.numpy()) / counts, weights=counts).x
    seen = torch.from_numpy(np.interp(chances.numpy(), values, shares)).to(chances)
    return chances.clamp(seen / MOST_SURPRISE, 1 - (1 - seen) / MOST_SURPRISE)
