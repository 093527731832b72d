"""The spread of a sample, as the CRPS needs it."""

import numpy as np

from orthogen.data.scaling import Array


def mean_gap(samples: Array) -> Array:
    """The unbiased estimate of E|X - X'| from the draws along the last axis."""
    draws = samples.shape[-1]
    return np.sort(samples, -1) @ (2 * np.arange(draws) - draws + 1) * (2 / (draws * (draws - 1)))
