"""Studies of the size that analysts have, as long tables. Each compares always with never treating."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from orthogen.data.scaling import Array

State = dict[str, Array]
"""Each patient's values. A name that begins with an underscore is not recorded."""
Move = Callable[[State, np.random.Generator], State]


def noise(state: State, rng: np.random.Generator) -> Array:
    return rng.standard_normal(len(state["L"]))


def happens(logit: Array, rng: np.random.Generator) -> Array:
    return 1.0 * (rng.random(len(logit)) < expit(logit))


def habit(s: State) -> Array:
    """Clinicians tend to go on as before."""
    return 1.6 * (s["A"] - 0.5)


def benefit(s: State) -> Array:
    return (0.2 + 0.2 * s["sex"]) * s["A"]


@dataclass(frozen=True)
class Process:
    """How one kind of study comes about.

    Attributes:
        logit: Of treating, from a state whose `A` is the previous treatment, or 0.5 at first.
        move: Gives the new values of a state whose `A` is the treatment just given.
        threshold: The outcome `Y` below which a risk is asked for; None if it is binary.
        covariates: Those that vary over time. All begin as standard normal.
        only_last: Whether the outcome is recorded after the last step alone.
        survival: Whether `Y` is an event, before which patients can be `lost`.
    """

    patients: int
    steps: int
    logit: Callable[[State], Array]
    move: Move
    threshold: float | None = None
    covariates: list[str] = field(default_factory=lambda: ["L"])
    only_last: bool = False
    survival: bool = False

    @property
    def plans(self) -> dict[str, list[int]]:
        return {"on": [1] * self.steps, "off": [0] * self.steps}

    @property
    def roles(self) -> dict[str, Any]:
        """The arguments of a `Panel`."""
        common = {"id": "id", "time": "t", "treatment": "A", "static": ["age", "sex"]}
        common["covariates"] = self.covariates
        if self.survival:
            return common | {"event": "Y", "censored": "lost", "after_treatment": ["Y", "lost"]}
        return common | {"outcome": "Y", "after_treatment": ["Y"]}

    def table(self, seed: int, patients: int | None = None, forced: int | None = None) -> pd.DataFrame:
        """With a `forced` treatment nobody is lost. `chance` is the true one of each row's course so far."""
        count = patients or self.patients
        rng = np.random.default_rng([seed, 14])
        state = {name: rng.standard_normal(count) for name in ["age", *self.covariates]}
        state |= {"sex": 1.0 * (rng.random(count) < 0.5), "A": np.full(count, 0.5)}
        state |= {"_first": state["L"], "_burden": state["L"]}
        present = np.ones(count, bool)
        chance = np.ones(count)
        rows = []
        for step in range(self.steps):
            logit = self.logit(state)
            given = happens(logit, rng)
            state["A"] = given if forced is None else np.full(count, float(forced))
            chance = chance * expit(logit * (2 * state["A"] - 1))
            row = {name: state[name] for name in ["age", "sex", *self.covariates, "A"]}
            if self.survival:
                leaving = -3.2 + 0.6 * state["L"] - 0.5 * state["A"]
                row["lost"] = happens(leaving, rng) * (forced is None)
                chance = chance * expit(-leaving)
            state |= self.move(state, rng)
            blank = row.get("lost", 0) + (self.only_last and step < self.steps - 1)
            row |= {"Y": np.where(blank, np.nan, state["Y"]), "chance": chance}
            rows.append(pd.DataFrame({"id": np.arange(count), "t": step, **row})[present])
            if self.survival:
                present = present & (row["Y"] == 0)
        return pd.concat(rows, ignore_index=True).astype({"A": int, "sex": int})

    def outcomes(self, level: int, patients: int = 1_000_000) -> pd.DataFrame:
        """What `Y` would be after each step under one level, by sex and patient."""
        table = self.table(0, patients, level)
        wide = table.pivot(index=["sex", "id"], columns="t", values="Y")
        return wide.fillna(1.0) if self.survival else wide

    def patient_means(self, first_rows: pd.DataFrame, level: int, draws: int = 2000) -> Array:
        """Each patient's true mean outcome, or risk, if they kept to one level from their first row."""
        rng = np.random.default_rng(0)
        state = {
            name: first_rows[name].to_numpy(float).repeat(draws) for name in ["age", "sex", *self.covariates]
        }
        state |= {"_first": state["L"], "_burden": state["L"], "A": np.full(len(state["L"]), float(level))}
        outcome = np.zeros(len(state["L"]))
        for _ in range(self.steps):
            state |= self.move(state, rng)
            outcome = np.maximum(outcome, state["Y"]) if self.survival else state["Y"]
        return outcome.reshape(-1, draws).mean(1)

    def true_weights(self, table: pd.DataFrame, level: int) -> pd.Series:
        """Of the patients who keep to one level, by sex."""
        strays = table.loc[table["A"] != level, "id"]
        last = table.groupby("id").tail(1)
        return 1 / last[~last["id"].isin(strays) & last["Y"].notna()].set_index("sex")["chance"]


def bend(s: State) -> Array:
    return np.abs(s["L"]) - 0.8


def straight(s: State) -> Array:
    return 0.7 * s["L"] + 0.3 * s["age"] + habit(s)


def drifting(curvature: float) -> Move:
    def move(s: State, rng: np.random.Generator) -> State:
        level = 0.7 * s["L"] + 0.2 * s["age"] + curvature * bend(s) - benefit(s) + 0.6 * noise(s, rng)
        return {"L": level, "Y": level + 0.5 * noise(s, rng)}

    return move


def interacting(s: State, rng: np.random.Generator) -> State:
    response = benefit(s) * (1 + 0.8 * s["M"])
    level = 0.5 * s["L"] + 0.5 * s["L"] * s["M"] + 0.2 * s["age"] - response + 0.6 * noise(s, rng)
    return {"L": level, "M": 0.6 * s["M"] + 0.8 * noise(s, rng), "Y": level + 0.5 * noise(s, rng)}


def remembering(s: State, rng: np.random.Generator) -> State:
    """The latest value says little. The first one, and a fading average of all, say much."""
    level = 0.2 * s["L"] - benefit(s) + noise(s, rng)
    burden = 0.75 * s["_burden"] + 0.4 * level
    return {"L": level, "_burden": burden, "Y": burden + 0.5 * s["_first"] + 0.6 * noise(s, rng)}


def flaring(s: State, rng: np.random.Generator) -> State:
    level = 0.7 * s["L"] + 0.2 * s["age"] - benefit(s) + 0.6 * noise(s, rng)
    return {"L": level, "Y": happens(-3.1 + 0.7 * level + 0.3 * s["age"], rng)}


def dying(s: State, rng: np.random.Generator) -> State:
    hazard = -2.8 + 0.6 * s["L"] + 0.4 * bend(s) + 0.4 * s["age"] - benefit(s)
    return {"L": 0.7 * s["L"] - 0.3 * s["A"] + 0.7 * noise(s, rng), "Y": happens(hazard, rng)}


IDLE = [f"N{k}" for k in range(6)]


def jagged(s: State) -> Array:
    return np.sin(2 * s["L"]) + 1.0 * (s["M"] > 0.5) * (s["age"] > 0) - 0.2


def rough(s: State, rng: np.random.Generator) -> State:
    """A wave, a corner, heavy tails, and columns that play no part."""
    level = 0.6 * s["L"] + 0.7 * jagged(s) - benefit(s) + 0.4 * rng.standard_t(5, len(s["L"]))
    outcome = np.exp(0.4 * level + 0.3 * jagged(s) + 0.25 * noise(s, rng))
    return {"L": level, "Y": outcome} | {name: 0.5 * s[name] + noise(s, rng) for name in ["M", *IDLE]}


PROCESSES = {
    "linear": Process(500, 4, straight, drifting(0.0), 0.0, only_last=True),
    "curved": Process(1000, 3, lambda s: straight(s) + 0.9 * bend(s), drifting(0.8), 0.0, only_last=True),
    "interacting": Process(
        1500, 3, lambda s: 0.5 * s["L"] + 0.6 * s["L"] * s["M"] + habit(s), interacting, 0.0, ["L", "M"]
    ),
    "long memory": Process(
        1200, 5, lambda s: 0.5 * s["_burden"] + 0.3 * s["_first"] + 1.5 * habit(s), remembering, 0.0
    ),
    "rare binary": Process(2000, 3, straight, flaring),
    "survival": Process(1500, 4, lambda s: straight(s) + 0.4 * bend(s), dying, survival=True),
    "rough": Process(800, 2, lambda s: 0.9 * jagged(s) + habit(s), rough, 1.0, ["L", "M", *IDLE]),
}


def responding(response: Callable[[State], Array | float], is_binary: bool = False) -> Move:
    """Each treatment adds the `response` to what follows it."""

    def move(s: State, rng: np.random.Generator) -> State:
        effect = response(s) * s["A"]
        level = 0.7 * s["L"] + 0.2 * s["age"] + 0.4 * bend(s) + 0.6 * noise(s, rng)
        idle = {name: 0.5 * s[name] + noise(s, rng) for name in IDLE[:3]}
        if is_binary:
            return idle | {"L": level, "Y": happens(-1.0 + 0.7 * level + effect, rng)}
        return idle | {"L": level + effect, "Y": level + effect + 0.5 * noise(s, rng)}

    return move


NOISY = ["L", *IDLE[:3]]
NO_EFFECT = {
    "no effect": Process(1000, 3, straight, responding(lambda s: 0.0), 0.0, NOISY),
    "no effect, binary": Process(1000, 2, straight, responding(lambda s: 0.0, True), None, NOISY),
}
CHANGING_SIGN = {
    "sign by age": Process(2000, 2, straight, responding(lambda s: 0.4 * s["age"]), 0.0, NOISY),
    "sign by sex, binary": Process(
        2000, 2, straight, responding(lambda s: 1.6 * s["sex"] - 0.8, True), None, NOISY
    ),
    "sign by a curve": Process(
        2000, 2, straight, responding(lambda s: 0.8 * np.abs(s["age"]) - 0.64), 0.0, NOISY
    ),
}
