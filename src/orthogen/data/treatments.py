"""A study's treatments. Models see one level for each row: the combination of all, with doses in bands."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from orthogen.data.scaling import Array

POINTS = (np.arange(5) + 0.5) / 5


@dataclass(frozen=True)
class Treatment:
    """One treatment column.

    Attributes:
        levels: By code. Those of a dose are its bands.
        edges: For a dose, the ends of its bands. The outermost are about as far as doses are given.
        centre: Of a dose, like `scale`.
    """

    name: str
    levels: list[str]
    edges: list[float] | None = None
    centre: float = 0.0
    scale: float = 1.0

    @property
    def is_dose(self) -> bool:
        return self.edges is not None

    def band(self, doses: Array) -> Array:
        """NaN for a blank."""
        assert self.edges is not None
        return np.where(np.isnan(doses), np.nan, np.searchsorted(self.edges[1:-1], doses))

    def typical(self, band: int) -> Array:
        """Some doses that stand for a band. In the outermost, most lie near its inner end."""
        assert self.edges is not None
        low, high = self.edges[band : band + 2]
        shares = 1 - POINTS**3 if band == 0 else POINTS**3 if band == len(self.levels) - 1 else POINTS
        return low + (high - low) * shares


def sizes_of(treatments: Sequence[Treatment]) -> list[int]:
    return [len(treatment.levels) for treatment in treatments]


def combined(treatments: Sequence[Treatment], codes: Sequence[Array]) -> Array:
    """The level of each combination of the treatments' own, or NaN."""
    level = np.zeros(np.shape(codes[0]))
    for size, code in zip(sizes_of(treatments), codes, strict=True):
        level = level * size + code
    return level


def taken_apart(treatments: Sequence[Treatment], level: np.ndarray) -> list[Array]:
    """Each treatment's own code, or NaN where the level is negative."""
    codes = np.unravel_index(level.clip(min=0), sizes_of(treatments))
    return [np.where(level < 0, np.nan, code) for code in codes]


def level_names(treatments: Sequence[Treatment]) -> list[str]:
    return [
        " & ".join(treatment.levels[code] for treatment, code in zip(treatments, codes, strict=True))
        for codes in np.ndindex(*sizes_of(treatments))
    ]
