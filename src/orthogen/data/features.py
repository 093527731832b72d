"""How one column becomes numbers for the networks, from training statistics and the patient's past."""

import math
from dataclasses import dataclass

import numpy as np

from orthogen.data.cells import label_key
from orthogen.data.limits import MIN_DISCLOSED
from orthogen.data.scaling import Array, fill_forward

LEAST_REACH = 10


def by_first_appearance(codes: Array) -> list[int]:
    """An order of levels that does not depend on their names."""
    present, first = np.unique(codes[~np.isnan(codes)], return_index=True)
    return present[np.argsort(first)].astype(int).tolist()


def recode(codes: Array, labels: list[str], levels: list[str], otherwise: float) -> Array:
    """Codes into `labels` as codes into `levels`. Blanks stay NaN."""
    known = {label_key(level): code for code, level in enumerate(levels)}
    table = np.array([known.get(label_key(label), otherwise) for label in labels] + [np.nan])
    return table[np.nan_to_num(codes, nan=-1).astype(int)]


@dataclass(frozen=True)
class Feature:
    """Attributes:
    levels: A text column's levels, without the rare ones, which share the all-zero code.
    centre: What fills a number that the patient has never had.
    scale: A robust SD; 0 for a constant column, which then becomes 0.
    reach: In scales from the centre, twice as far as any training value lies.
    flagged: Whether training had blanks, so that the networks can learn what one means.
    """

    name: str
    levels: list[str] | None
    centre: float
    scale: float
    reach: float
    flagged: bool

    @classmethod
    def fit(cls, name: str, grid: Array, labels: list[str] | None, decisions: np.ndarray) -> "Feature":
        """From the values in `grid`, (N, T), at the training `decisions`."""
        seen = np.where(decisions, grid, np.nan)
        values, flagged = seen[~np.isnan(seen)], bool(np.isnan(grid[decisions]).any())
        if labels is not None:
            common = [c for c in by_first_appearance(seen) if (seen == c).any(1).sum() >= MIN_DISCLOSED]
            return cls(name, [labels[code] for code in common], 0.0, 1.0, math.inf, flagged)
        if (~np.isnan(seen)).any(1).sum() < MIN_DISCLOSED:
            return cls(name, None, 0.0, 0.0, math.inf, flagged)
        if values.min() == values.max():
            return cls(name, None, float(values[0]), 0.0, math.inf, flagged)
        inner = values.clip(*np.quantile(values, [0.01, 0.99]))
        inner = inner if inner.min() < inner.max() else values
        centre, scale = float(inner.mean()), float(inner.std())
        reach = max(LEAST_REACH, 2 * math.ceil(np.abs(values - centre).max() / scale))
        return cls(name, None, centre, scale, reach, flagged)

    @property
    def names(self) -> list[str]:
        return [self.name] if self.levels is None else [f"{self.name} = {level}" for level in self.levels]

    def fill(self, grid: Array, labels: list[str] | None) -> Array:
        """Numbers in the user's units, or level codes with -1 for a rare, new or never seen level."""
        if self.levels is None:
            return np.nan_to_num(fill_forward(grid), nan=self.centre)
        return np.nan_to_num(fill_forward(recode(grid, labels or [], self.levels, -1)), nan=-1)

    def encode(self, filled: Array, linear_to: float) -> Array:
        """(N, T, len(names)). Past `linear_to` scales a number grows only by its logarithm."""
        if self.levels is not None:
            return (filled[..., None] == np.arange(len(self.levels))).astype(np.float32)
        z = (filled[..., None] - self.centre) / (self.scale or math.inf)
        inner = z.clip(-linear_to, linear_to)
        return (inner + np.sign(z) * np.log1p(np.abs(z - inner))).astype(np.float32)

    def out_of_reach(self, filled: Array) -> np.ndarray:
        return np.abs(filled - self.centre) > self.reach * (self.scale or math.inf)
