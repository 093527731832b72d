"""The scale on which the networks see an outcome: its own, or one that takes out a skew or a bound."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from orthogen.data.scaling import Array

TINY = 1e-30


@dataclass(frozen=True)
class Warp:
    """A rising map of an outcome's values, standardised.

    Attributes:
        kind: `plain`; the `root` or the `log` of the distance from `low`; or the `logit` up to `high`.
    """

    kind: str = "plain"
    low: float = -math.inf
    high: float = math.inf
    centre: float = 0.0
    scale: float = 1.0

    def __call__(self, values: Array) -> Array:
        if self.kind == "root":
            values = np.sqrt(self._above(values))
        elif self.kind == "log":
            values = np.log(self._above(values))
        elif self.kind == "logit":
            values = np.log(self._above(values) / self._below(values))
        return (values - self.centre) / self.scale

    def inverse(self, positions: Array) -> Array:
        values = positions * self.scale + self.centre
        if self.kind == "root":
            return self.low + values.clip(min=0) ** 2
        if self.kind == "log":
            return self.low + np.exp(values.clip(max=700))
        if self.kind == "logit":
            return self.low + (self.high - self.low) * expit(values)
        return values

    def slope(self, values: Array) -> Array:
        if self.kind == "root":
            return 0.5 / np.sqrt(self._above(values)) / self.scale
        if self.kind == "plain":
            return np.full_like(values, 1 / self.scale)
        return (1 / self._above(values) + 1 / self._below(values)) / self.scale

    def standardised(self, values: Array) -> "Warp":
        """So that these values have a mean of 0 and an SD of 1."""
        positions = replace(self, centre=0.0, scale=1.0)(values)
        return replace(self, centre=float(positions.mean()), scale=float(positions.std()) or 1.0)

    def _above(self, values: Array) -> Array:
        return np.maximum(values - self.low, TINY)

    def _below(self, values: Array) -> Array:
        return np.maximum(self.high - values, TINY)
