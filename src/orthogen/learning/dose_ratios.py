"""The ratio of a step that changes a dose, from a classifier that tells changed doses from those given."""

import numpy as np
import torch
from torch import Tensor

from orthogen.data.cohort import UNKNOWN
from orthogen.learning.options import Options
from orthogen.plans.ratios import Chances
from orthogen.plans.rules import Rule
from orthogen.regression.crossfit import Regressor

SUREST = 0.999


def dose_factors(step: Rule, regressor: Regressor, chances: Chances) -> Tensor:
    """q(A | H) / pi(A | H) at each row, out of fold. Both copies of a row are in its patient's fold."""
    cohort = regressor.cohort
    treated = cohort.at_risk & (cohort.treatments != UNKNOWN) & (step(cohort) != UNKNOWN)
    planned = Options.of(step, cohort, np.flatnonzero(treated.numpy()), chances.treatment)
    rows = np.flatnonzero((treated & step.reach(cohort).possible).numpy())
    both = Options.certain(rows, cohort.given[rows]).joined(planned)
    is_planned = torch.arange(len(both.row)) >= len(rows)
    fit = regressor.fit(both.row, is_planned, logistic=True, weight=both.share, treated=both.given)
    chance = regressor.predict(fit, rows, cohort.given[rows]).clamp(max=SUREST)
    factors = torch.zeros(cohort.rows)
    factors[rows] = chance / (1 - chance)
    return factors
