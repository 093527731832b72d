"""Standardising and filling, from training statistics and a patient's own past alone."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]


@dataclass(frozen=True)
class Scaler:
    """The mean and SD of each column. A constant or never observed column becomes 0."""

    mean: Array
    scale: Array

    @classmethod
    def fit(cls, values: Array) -> "Scaler":
        """From the values that are not NaN in (..., columns)."""
        masked = np.ma.masked_invalid(values.reshape(-1, values.shape[-1]))
        mean = masked.mean(0).filled(0.0)
        scale = masked.std(0).filled(0.0)
        return cls(mean, np.where(scale > 1e-12 * np.abs(mean), scale, np.inf))

    def __call__(self, values: Array) -> Array:
        return (values - self.mean) / self.scale


def fill_forward(values: Array) -> Array:
    """Replaces each NaN in (N, T, ...) by the patient's latest earlier value, if there is one."""
    steps = np.arange(values.shape[1]).reshape(1, -1, *[1] * (values.ndim - 2))
    latest = np.maximum.accumulate(np.where(np.isnan(values), 0, steps), axis=1)
    return np.take_along_axis(values, latest, axis=1)
