"""Small studies whose plans are more than fixed levels. Each plan is also written plainly, for its truth."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from orthogen.benchmarks.small_studies import (
    Move,
    State,
    bend,
    drifting,
    dying,
    happens,
    noise,
    straight,
)
from orthogen.data.scaling import Array

Given = Callable[[int, Array, State], Array | float]
"""From a plan's stage, the natural treatment and a state whose `A` is the previous one."""


@dataclass(frozen=True)
class Trial:
    """How one comes about, and what is asked of it.

    Attributes:
        natural: Draws the treatment of usual care.
        plans: Two, each as a user writes it and as a function.
        tau: Their length. They start at every step that leaves room, in those who are `eligible`.
        threshold: As in a `Process`. Without one, `Y` is an event.
        options: Of the `Estimator`.
    """

    patients: int
    steps: int
    natural: Callable[[State, np.random.Generator], Array]
    move: Move
    plans: dict[str, tuple[str, Given]]
    tau: int
    threshold: float | None = None
    is_dose: bool = False
    eligible: Callable[[pd.DataFrame], Any] = lambda rows: True
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def roles(self) -> dict[str, Any]:
        """The arguments of a `Panel`."""
        common = {"id": "id", "time": "t", "treatment": "A", "static": ["age", "sex"], "covariates": ["L"]}
        ending = {"event" if self.threshold is None else "outcome": "Y", "after_treatment": ["Y"]}
        return common | ending | ({"doses": ["A"]} if self.is_dose else {})

    def table(self, seed: int, patients: int, given: Given | None = None, start: int = 0) -> pd.DataFrame:
        """Under usual care, or with a plan `given` from some step."""
        rng = np.random.default_rng([seed, 16])
        state: State = {name: rng.standard_normal(patients) for name in ("age", "L")}
        state |= {"sex": (rng.random(patients) < 0.5).astype(float), "A": np.zeros(patients)}
        present = np.ones(patients, bool)
        rows = []
        for step in range(self.steps):
            row = {name: state[name] for name in ("age", "sex", "L")} | {"before": state["A"]}
            level = self.natural(state, rng)
            if given is not None and step >= start:
                level = np.full(patients, given(step - start, level, state), float)
            state["A"] = level
            state |= self.move(state, rng)
            row |= {"A": level, "Y": state["Y"]}
            rows.append(pd.DataFrame({"id": np.arange(patients), "t": step, **row})[present])
            if self.threshold is None:
                present = present & (state["Y"] == 0)
        return pd.concat(rows, ignore_index=True)

    def outcomes(self, plan: str, patients: int = 1_000_000) -> Array:
        """What `Y` would be at the plan's end, for each patient and step at which they could start it."""

        def by_start() -> Iterator[pd.Series]:
            for start in range(self.steps - self.tau + 1):
                table = self.table(0, patients, self.plans[plan][1], start)
                starters = table.loc[(table["t"] == start) & self.eligible(table), "id"]
                yield table[table["t"] < start + self.tau].groupby("id")["Y"].last()[starters]

        return np.concatenate(list(by_start()))


def titrated(s: State, rng: np.random.Generator) -> Array:
    return 0.5 * s["L"] + 0.4 * bend(s) + 0.2 * s["age"] + 0.3 * s["A"] + noise(s, rng)


def initiated(s: State, rng: np.random.Generator) -> Array:
    """Whoever has started goes on."""
    return np.maximum(s["A"], happens(-1.2 + 0.6 * s["L"] + 0.3 * s["age"], rng))


TRIALS = {
    "dose shift": Trial(
        patients=1000,
        steps=2,
        natural=titrated,
        move=drifting(0.4),
        plans={
            "more": ("natural + 0.5 for 2 steps", lambda stage, natural, s: natural + 0.5),
            "usual": ("natural for 2 steps", lambda stage, natural, s: natural),
        },
        tau=2,
        threshold=0.0,
        is_dose=True,
    ),
    "grace period": Trial(
        patients=1500,
        steps=4,
        natural=initiated,
        move=dying,
        plans={
            "soon": (
                "start 1 within 3 steps for 4 steps",
                lambda stage, natural, s: 1.0 if stage >= 2 else np.maximum(s["A"], natural),
            ),
            "never": ("0 for 4 steps", lambda stage, natural, s: 0.0),
        },
        tau=4,
    ),
    "every eligible time": Trial(
        patients=600,
        steps=6,
        natural=lambda s, rng: happens(straight(s), rng),
        move=drifting(0.4),
        plans={
            "on": ("1 for 2 steps", lambda stage, natural, s: 1.0),
            "off": ("0 for 2 steps", lambda stage, natural, s: 0.0),
        },
        tau=2,
        threshold=0.0,
        eligible=lambda rows: (rows["L"] > -0.5) & (rows["before"] == 0),
        options={"eligible": "L > -0.5 and (missing(A) or A == 0)", "at": "all"},
    ),
}
