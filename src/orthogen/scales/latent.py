"""Places a label within its point mass, by what was known before it.

Any place in the mass's interval stands for the same value, so the choice changes no distribution of the
outcome. Spread evenly, labels would have a jump in their density that a smooth law blurs, and the mass
would come out wrong. Drawn as in a censored regression, they continue the law of the values beside them.
"""

import numpy as np
from scipy.special import ndtr, ndtri

from orthogen.data.scaling import Array

ROUNDS = 40
MOST_ROWS = 20_000
ROWS_PER_COLUMN = 20
LEAST_SD = 0.1


def within(mean: Array, sd: float, low: Array, high: Array, share: Array) -> Array:
    """The quantile at `share` of a normal law between two ends, which may be equal."""
    below = ndtr((low - mean) / sd)
    level = below + share * (ndtr((high - mean) / sd) - below)
    return np.asarray(mean + sd * ndtri(level.clip(1e-9, 1 - 1e-9))).clip(low, high)


def placed(positions: Array, low: Array, high: Array, known: Array, rng: np.random.Generator) -> Array:
    """New `positions` between their ends, by stochastic EM on the columns that were `known`, (labels, k)."""
    columns = min(len(positions), MOST_ROWS) // ROWS_PER_COLUMN
    if not columns:
        return positions
    x = np.column_stack([np.ones(len(known)), known])[:, :columns]
    share = rng.random(len(x))
    some = slice(None, None, 1 + len(x) // MOST_ROWS)
    solver = np.linalg.pinv(x[some], rcond=1e-6)
    z = positions[some]
    for _ in range(ROUNDS):
        slopes = solver @ z
        mean = x[some] @ slopes
        sd = max(float((z - mean).std()), LEAST_SD)
        z = within(mean, sd, low[some], high[some], share[some])
    return within(x @ slopes, sd, low, high, share)
