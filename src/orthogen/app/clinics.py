"""Simulated studies in the form of a user's table, each with time-varying confounding and a known truth.

Severity drives the treatment, responds to it, and drives the outcome. Doctors treat the sick, so the
patients who happen to follow a plan differ from the rest in ways that arise after the decision.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from orthogen.data.scaling import Array

DOSES = np.array(["none", "low", "high"])
Policy = Callable[[Array], Array]
"""Maps severity to a dose from 0 up."""


@dataclass(frozen=True)
class Clinic:
    """A simulated study.

    Attributes:
        outcome: `normal`, `skewed`, `curved` (not linear in severity) or `binary`.
        levels: 2 for a 0/1 treatment, or 3 for named doses.
        dropout: Whether sicker patients leave more often.
        final: Whether the outcome is recorded in the last row only.
        confounding: The slope of the treatment's log-odds in severity.
    """

    outcome: str = "normal"
    levels: int = 2
    dropout: bool = False
    final: bool = False
    confounding: float = 1.2
    steps: int = 8

    def step(
        self, severity: Array, frail: Array, dose: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """The next severity and outcome, for the table and the truth alike."""
        strength = dose / (self.levels - 1)
        following = (
            0.6 * severity + 0.3 * frail - 0.5 * (strength - 0.5) + 0.8 * rng.standard_normal(severity.shape)
        )
        noise = rng.standard_normal(severity.shape)
        if self.outcome == "binary":
            return following, (rng.random(severity.shape) < expit(1.5 * severity - strength - 1.5)).astype(
                float
            )
        if self.outcome == "skewed":
            noise = 2 * (np.exp(0.6 * noise + 0.1 * np.tanh(severity)) - 1.2)
        harm = severity if self.outcome != "curved" else 0.4 * severity + 0.6 * severity**2
        return following, 65 - 8 * harm + 5 * strength + 4 * noise

    def table(self, patients: int, rng: np.random.Generator) -> pd.DataFrame:
        """Columns: patient, hour, frail, severity, drug, y. Each is known before its row's drug."""
        frail = rng.choice([-1.0, 1.0], patients)
        severity, y = self.step(rng.standard_normal(patients), frail, np.zeros(patients), rng)
        here = np.ones(patients, bool)
        rows = []
        for hour in range(self.steps):
            logits = self.confounding * severity.clip(-2, 2)[:, None] * np.linspace(0, 1, self.levels)
            dose = (rng.random((patients, 1)) > softmax(logits, 1).cumsum(1)[:, :-1]).sum(1)
            row = {"patient": np.arange(patients), "hour": hour, "frail": frail > 0, "severity": severity}
            row |= {"drug": DOSES[dose] if self.levels == 3 else dose}
            row |= {"y": np.nan if self.final and hour < self.steps - 1 else y}
            rows.append(pd.DataFrame(row)[here])
            if self.dropout:
                here &= rng.random(patients) > expit(-3.2 + 0.9 * severity.clip(-2, 2))
            severity, y = self.step(severity, frail, dose, rng)
        return pd.concat(rows).sort_values(["patient", "hour"], ignore_index=True)

    def truth(
        self, rows: pd.DataFrame, plan: Sequence[int | Policy], draws: int, rng: np.random.Generator
    ) -> Array:
        """Outcomes under `plan` from each of the table's `rows`, had nobody left, (rows, draws)."""
        severity = rows["severity"].to_numpy()[:, None].repeat(draws, 1)
        frail = 2.0 * rows["frail"].to_numpy()[:, None] - 1
        for step in plan:
            dose = step(severity) if callable(step) else np.full(severity.shape, step)
            severity, y = self.step(severity, frail, dose, rng)
        return y


ROLES: dict[str, Any] = {
    "id": "patient",
    "time": "hour",
    "treatment": "drug",
    "outcome": "y",
    "covariates": ["severity"],
    "static": ["frail"],
    "after_treatment": [],
}
