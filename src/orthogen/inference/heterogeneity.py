"""Tests whether an effect differs among patients at all."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from orthogen.data.cohort import sums
from orthogen.regression.candidates import Tier
from orthogen.regression.columns import Columns

SIMULATIONS = 10_000
MOST_FEATURES = 300
FARTHEST = 3.0  # SDs, so that no one patient makes up a feature
LEVEL = 0.05


@dataclass(frozen=True)
class Variation:
    """The test's result.

    Attributes:
        strongest: The column with which the effect varies most clearly, or "" if that is in the past.
    """

    p_value: float
    patients: int
    strongest: str


@dataclass(frozen=True)
class Heterogeneity:
    """Whether the difference between two plans is the same for all patients who have support for both.

    Attributes:
        question: The effect that was tested, in words.
        p_value: The chance of so much variation if it is the same for all. NaN if too few follow the plans.
        patients: How many were tested.
        strongest: The column with which it varies most clearly; "" if it does not, or does with the past.
    """

    question: str
    p_value: float
    patients: int
    strongest: str

    @classmethod
    def of(cls, question: str, found: Variation | None) -> "Heterogeneity":
        if found is None:
            return cls(question, np.nan, 0, "")
        return cls(question, found.p_value, found.patients, found.strongest if found.p_value < LEVEL else "")

    @property
    def differs(self) -> bool:
        """At the 5% level. False does not show that patients are alike."""
        return self.p_value < LEVEL

    @property
    def text(self) -> str:
        """The finding alone."""
        if np.isnan(self.p_value):
            return "too few patients or clusters follow both plans to tell whether it differs among patients"
        p_value = "p < 0.001" if self.p_value < 0.001 else f"p = {self.p_value:.2g}"
        if not self.differs:
            return f"no evidence that it differs among the {self.patients} patients ({p_value})"
        most = f", most clearly with {self.strongest}" if self.strongest else ""
        return f"it differs among the {self.patients} patients{most} ({p_value})"

    def __repr__(self) -> str:
        return f"{self.question}: {self.text}."


def variation(columns: Columns, rows: np.ndarray, y: Tensor, weight: Tensor, names: list[str]) -> Variation:
    """A score test of pseudo-outcomes against fixed features: columns, their bends and the recent past.

    It takes the more striking of the largest score and the sum of all squares, so that it finds one strong
    modifier or many weak ones. `names` are those of a token's columns.
    """
    share = (weight / weight.sum()).double()
    x = columns.at(rows).double()
    present = x[:, : len(names)]
    recent = x[:, columns.tiers(treated=False) == Tier.RECENT]
    features = torch.cat([present, (present - share @ present).abs(), recent], 1).clamp(-FARTHEST, FARTHEST)
    features = features - share @ features
    varying = (share @ features.square() > 1e-8).nonzero()[:MOST_FEATURES, 0]
    cohort = columns.cohort
    unit = cohort.unit[rows].unique(return_inverse=True)[1]
    scores = sums(
        features[:, varying] * (share * (y - share @ y.double()))[:, None], unit, int(unit.max()) + 1
    )
    scores = scores / scores.norm(dim=0).clamp(min=1e-300)
    patients = len(cohort.patient[rows].unique())
    if not scores.any():
        return Variation(1.0, patients, "")
    values, vectors = torch.linalg.eigh(scores.T @ scores)
    noise = torch.randn(SIMULATIONS, len(values), generator=torch.Generator().manual_seed(0)).double()
    squares = torch.cat(
        [scores.sum(0, keepdim=True), noise * values.clamp(min=0).sqrt() @ vectors.T]
    ).square()
    statistics = torch.stack([squares.amax(1), squares.sum(1)])
    rank = statistics.argsort(descending=True).argsort().amin(0)
    strongest = int(varying[squares[0].argmax()])
    name = names[strongest % len(names)] if strongest < 2 * len(names) else ""
    return Variation(float((rank <= rank[0]).double().mean()), patients, name)
