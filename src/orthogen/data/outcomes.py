"""An outcome's scale, and the way back from it to the user's units."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from orthogen.data.scaling import Array
from orthogen.errors import InputError

GRID_POINTS = 30


@dataclass(frozen=True)
class Outcome:
    """Attributes:
    kind: `continuous`, `binary`, or `whole` for whole numbers. Those are spread evenly over their
        unit interval for the networks, and rounded on the way back, so that `below` stays strict.
    grid: Round thresholds across the bulk of the outcome.
    """

    name: str
    kind: str
    mean: float
    scale: float
    grid: list[float]

    @classmethod
    def fit(cls, name: str, values: Array) -> "Outcome":
        if len(values) == 0 or values.min() == values.max():
            raise InputError(f"Outcome '{name}' does not vary where it follows a treatment.")
        if np.isin(values, [0, 1]).all():
            return cls(name, "binary", 0.0, 1.0, [])
        whole = bool((values == values.round()).all())
        low, high = np.quantile(values, [0.01, 0.99])
        span = max((high - low) / GRID_POINTS or values.std() / 10, whole)
        power = 10.0 ** np.floor(np.log10(span))
        size = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= span)
        grid = [float(f"{k * size:.12g}") for k in range(int(low // size) + 1, int(high // size) + 2)]
        return cls(name, "whole" if whole else "continuous", float(values.mean()), float(values.std()), grid)

    def standardise(self, values: Array, rng: np.random.Generator) -> Array:
        spread = rng.uniform(-0.49, 0.49, values.shape) if self.kind == "whole" else 0.0
        return (values + spread - self.mean) / self.scale

    def restore(self, values: Any) -> Array:
        restored = np.asarray(values, dtype=float) * self.scale + self.mean
        return restored.round() if self.kind == "whole" else restored

    def cut(self, threshold: float, above: bool = False) -> float:
        """The standardised point that parts Y < threshold from the rest; or the rest from Y > threshold."""
        if self.kind != "continuous":
            threshold = np.floor(threshold) + 0.5 if above else np.ceil(threshold) - 0.5
        return float((threshold - self.mean) / self.scale)


def choose_outcome(outcomes: list[Outcome], name: str | None) -> int:
    names = [outcome.name for outcome in outcomes]
    if name is None and len(names) == 1:
        return 0
    if name not in names:
        raise InputError(f"outcome= must be one of {', '.join(names)}, not {name!r}.")
    return names.index(name)


def choose_threshold(below: float | None, above: float | None) -> tuple[float, bool] | None:
    """The threshold and whether it is `above`, or None for neither."""
    if below is not None and above is not None:
        raise InputError("Give below= or above=, not both.")
    value = above if below is None else below
    if value is None:
        return None
    if not isinstance(value, int | float | np.number) or not np.isfinite(value):
        raise InputError(f"A threshold must be a finite number, not {value!r}.")
    return float(value), below is None
