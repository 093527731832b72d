"""The linear-Gaussian baseline: least squares with constant variance, on the plan's followers."""

import numpy as np

from orthogen.data.cohort import Cohort
from orthogen.data.scaling import Array
from orthogen.errors import InputError
from orthogen.plans.plan import Plan


def regressors(cohort: Cohort, origin: int) -> Array:
    """A constant, the origin's covariates, and all outcomes so far, for each patient at risk then."""
    rows = cohort.at(origin)
    past = [cohort.ahead(cohort.past_outcomes, -lag)[rows].numpy() for lag in range(origin, -1, -1)]
    return np.hstack([np.ones((int(rows.sum()), 1)), cohort.covariates[rows].numpy(), *past])


def followers(cohort: Cohort, plan: Plan, origin: int) -> Cohort:
    """The patients who follow the plan from this step to its outcome."""
    return cohort.select(cohort.patient[plan.completed(cohort) & cohort.at(origin)])


def outcomes_after(cohort: Cohort, plan: Plan, origin: int) -> Array:
    return cohort.ahead(cohort.labels, plan.tau)[cohort.at(origin)].double().numpy()


def linear_gaussian(train: Cohort, plan: Plan, origin: int, new: Cohort) -> tuple[Array, Array]:
    """The means for the `new` patients, (N, D), and the SDs, (D,)."""
    following = followers(train, plan, origin)
    x = regressors(following, origin)
    y = outcomes_after(following, plan, origin)
    coefficients, _, rank, _ = np.linalg.lstsq(x, y, rcond=1e-6)
    if len(x) <= rank:
        raise InputError(
            f"Only {len(x)} training patients follow plan '{plan.name}' from step {origin}, "
            "too few for the linear baseline. Use more patients or a shorter plan."
        )
    variance = np.square(y - x @ coefficients).sum(0) / (len(x) - rank)
    return regressors(new, origin) @ coefficients, np.sqrt(variance)
