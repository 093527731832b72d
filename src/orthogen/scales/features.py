"""How one column becomes numbers for the networks, from training statistics and the patient's past."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from orthogen.data.layout import Layout
from orthogen.data.scaling import Array
from orthogen.readers.levels import match_levels
from orthogen.scales.disclosure import Readings, common_values, reach_of, shared_values
from orthogen.scales.warps import Warp

TRIM = 0.01
COVARIATES_LINEAR_TO = 4.0
OUTCOMES_LINEAR_TO = 8.0


def common_levels(codes: Readings, labels: list[str]) -> list[str]:
    """The levels that enough patients have for a model to name them. Their order ignores their names."""
    common = common_values(codes)
    return [labels[int(code)] for code in pd.unique(codes.values) if code in common]


def recode(codes: Array, labels: list[str], levels: list[str], otherwise: float) -> Array:
    """Codes into `labels` as codes into `levels`. Blanks stay NaN."""
    table = np.array(
        [otherwise if code is None else code for code in match_levels(labels, levels)] + [np.nan]
    )
    return table[np.nan_to_num(codes, nan=-1).astype(int)]


@dataclass(frozen=True)
class Feature:
    """One column of the history.

    Attributes:
        levels: A text column's levels, without the rare ones, which share the all-zero code.
        centre: What the networks see for a number that the patient has never had.
        scale: A robust SD; 0 for a constant column, which then becomes 0.
        reach: In scales from the centre, over twice as far as five training patients lie.
        flagged: Whether training had blanks, so that the networks can learn what one means.
        warp: Of an outcome that the networks see on another scale, which then takes the place of those.
    """

    name: str
    levels: list[str] | None
    centre: float
    scale: float
    reach: float
    flagged: bool
    warp: Warp | None = None

    @classmethod
    def fit(cls, name: str, values: Array, patient: np.ndarray, labels: list[str] | None) -> "Feature":
        """From the column's values at the training decisions, blanks included, and whose they are."""
        seen = Readings.of(values, patient)
        flagged = bool(np.isnan(values).any())
        if labels is not None:
            return cls(name, common_levels(seen, labels), 0.0, 1.0, math.inf, flagged)
        shared = shared_values(seen, TRIM)
        if len(shared) == 0 or shared.min() == shared.max():
            return cls(name, None, float(shared[0]) if len(shared) else 0.0, 0.0, math.inf, flagged)
        centre = float(shared.mean())
        scale = float(shared.std())
        return cls(name, None, centre, scale, reach_of(seen, centre, scale), flagged)

    @property
    def names(self) -> list[str]:
        return [self.name] if self.levels is None else [f"{self.name} = {level}" for level in self.levels]

    def latest(self, values: Array, layout: Layout, labels: list[str] | None) -> Array:
        """Each patient's latest measured value at every step, and NaN until there is one.

        Numbers are in the user's units. Levels are codes, with -1 for a rare or new one.
        """
        if self.levels is not None:
            values = recode(values, labels or [], self.levels, -1)
        return layout.fill_forward(values)

    def encode(self, latest: Array, linear_to: float) -> Array:
        """(rows, len(names)). Past `linear_to` scales a number grows only by its logarithm."""
        if self.levels is not None:
            return (latest[..., None] == np.arange(len(self.levels))).astype(np.float32)
        warp = self.warp or Warp(centre=self.centre, scale=self.scale or math.inf)
        z = np.nan_to_num(warp(latest[..., None]))
        inner = z.clip(-linear_to, linear_to)
        return (inner + np.sign(z) * np.log1p(np.abs(z - inner))).astype(np.float32)

    def out_of_reach(self, latest: Array) -> np.ndarray:
        far = np.abs(latest - self.centre) > self.reach * (self.scale or math.inf)
        return far if self.warp is None else far | (np.abs(self.warp(latest)) > self.reach)
