"""The linear-Gaussian baseline: least squares with constant variance, on the plan's followers."""

import numpy as np

from orthogen.data.cohort import Trajectories
from orthogen.data.scaling import Array
from orthogen.errors import InputError
from orthogen.plans.plan import Plan


def regressors(data: Trajectories, origin: int) -> Array:
    """A constant, the origin's covariates, and all outcomes so far."""
    past = data.past_outcomes[:, : origin + 1].flatten(1).numpy()
    return np.hstack([np.ones((len(data), 1)), data.covariates[:, origin].numpy(), past])


def linear_gaussian(train: Trajectories, plan: Plan, origin: int, new: Trajectories) -> tuple[Array, Array]:
    """The means for the `new` patients, (N, D), and the SDs, (D,)."""
    followers = train.select(plan.followed(train)[:, origin, -1])
    x, y = regressors(followers, origin), followers.labels[:, origin + plan.tau].double().numpy()
    coefficients, _, rank, _ = np.linalg.lstsq(x, y, rcond=1e-6)
    if len(x) <= rank:
        raise InputError(
            f"Only {len(x)} training patients follow plan '{plan.name}' from step {origin}, "
            "too few for the linear baseline. Use more patients or a shorter plan."
        )
    variance = np.square(y - x @ coefficients).sum(0) / (len(x) - rank)
    return regressors(new, origin) @ coefficients, np.sqrt(variance)
