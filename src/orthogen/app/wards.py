"""A simulated study in which patients die, with time-varying confounding and a known truth.

Doctors treat the sick, and the drug makes them less so. The sick also die and drop out more often.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

from orthogen.data.scaling import Array

WARD_ROLES: dict[str, Any] = {
    "id": "patient",
    "time": "hour",
    "treatment": "drug",
    "covariates": ["severity"],
    "static": ["frail"],
    "after_treatment": ["died"],
}


class Truth(NamedTuple):
    """Paths under a plan, had nobody been lost. Each part is (rows, draws, horizons).

    Attributes:
        died: The chance of it by each horizon, along the path.
        transplant: Likewise.
        y: The outcome then, for a patient who has had neither.
    """

    died: Array
    transplant: Array
    y: Array


@dataclass(frozen=True)
class Ward:
    """A simulated study.

    Attributes:
        competing: Whether a transplant can come before death.
        dropout: Whether patients are lost: within a step, which the table marks, and after surviving one.
        confounding: The slope of the treatment's log-odds in severity.
    """

    competing: bool = False
    dropout: bool = False
    confounding: float = 0.8
    steps: int = 8

    def hazards(self, severity: Array, frail: Array, drug: Array | int) -> tuple[Array, Array]:
        """Of a transplant, and of death for those who have none."""
        transplant = self.competing * expit(-3.2 + 0.4 * severity - 0.5 * frail)
        return transplant, expit(-2.8 + 0.9 * severity + 0.3 * frail - 0.5 * drug)

    def step(
        self, severity: Array, frail: Array, drug: Array | int, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """A survivor's next severity and outcome."""
        following = (
            0.6 * severity + 0.2 * frail - 0.5 * (drug - 0.5) + 0.8 * rng.standard_normal(severity.shape)
        )
        return following, 65 - 8 * severity + 3 * drug + 4 * rng.standard_normal(severity.shape)

    def table(self, patients: int, rng: np.random.Generator) -> pd.DataFrame:
        """Columns: patient, hour, frail, severity, y, drug, and then lost, transplant and died."""
        frail = rng.choice([-1.0, 1.0], patients)
        severity, y = self.step(rng.standard_normal(patients), frail, 0, rng)
        here = np.ones(patients, bool)
        rows = []
        for hour in range(self.steps):
            drug = 1 * (rng.random(patients) < expit(self.confounding * severity.clip(-2, 2)))
            leaving = self.dropout * expit(-3.6 + 0.8 * severity.clip(-2, 2))
            transplant, death = self.hazards(severity, frail, drug)
            happens = rng.random((4, patients)) < [leaving, transplant, death, leaving]
            first = 1 * (happens & (happens.cumsum(0) == 1))
            row = {"patient": np.arange(patients), "hour": hour, "frail": frail > 0, "severity": severity}
            row |= {"y": y, "drug": drug, "lost": first[0], "transplant": first[1], "died": first[2]}
            rows.append(pd.DataFrame(row)[here])
            here &= ~happens.any(0)
            severity, y = self.step(severity, frail, drug, rng)
        return pd.concat(rows).sort_values(["patient", "hour"], ignore_index=True)

    def truth(self, rows: pd.DataFrame, plan: Sequence[int], draws: int, rng: np.random.Generator) -> Truth:
        """From each of the table's `rows`."""
        severity = rows["severity"].to_numpy()[:, None].repeat(draws, 1)
        frail = 2.0 * rows["frail"].to_numpy()[:, None] - 1
        died = np.zeros(severity.shape)
        moved = np.zeros(severity.shape)
        course = []
        for drug in plan:
            transplant, death = self.hazards(severity, frail, drug)
            at_risk = 1 - died - moved
            moved = moved + at_risk * transplant
            died = died + at_risk * (1 - transplant) * death
            severity, y = self.step(severity, frail, drug, rng)
            course.append((died, moved, y))
        return Truth(*np.stack(course, -1))
