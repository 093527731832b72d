"""Kinds of patient who never take a plan's step, such as everyone past a clinical threshold.

A smooth model blurs such an edge, and would answer for the patients just beyond it. This looks for it in
the data: a range in which nobody takes the step, although many would at the rate right next to it.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from orthogen.data.disclosure import roundest
from orthogen.data.encoding import Encoding
from orthogen.data.features import Feature
from orthogen.data.limits import MIN_DISCLOSED
from orthogen.data.plans import Plan
from orthogen.data.scaling import Array
from orthogen.data.trajectories import Trajectories

LEAST_EXPECTED = 8.0  # takers, where there are none; each doubling of the columns searched adds one
MOST_EXCEPTIONS = 4  # takers beyond an edge, who may be errors in the table
EXCEPTION_SHARE = 0.005
MOST_PER_STEP = 5


@dataclass(frozen=True)
class Barrier:
    """Patients for whom hardly anyone takes step `stage` and stays observed.

    Attributes:
        side: `above` or `below` the value, `level` for the level with that code, or `missing`.
        text: The condition, as a rule would write it.
    """

    stage: int
    column: str
    side: str
    value: float
    text: str

    def covers(self, data: Trajectories) -> Tensor:
        """(N, T)."""
        values = data.state[self.column]
        if self.side == "missing":
            return values.isnan()
        return {"above": torch.gt, "below": torch.lt, "level": torch.eq}[self.side](values, self.value)


def behind(barriers: list[Barrier], stage: int, data: Trajectories) -> Tensor:
    """The rows that any barrier of this step covers, (N, T)."""
    covered = torch.zeros_like(data.valid)
    for barrier in barriers:
        if barrier.stage == stage:
            covered |= barrier.covers(data)
    return covered


def find_barriers(plan: Plan, data: Trajectories, encoding: Encoding) -> list[Barrier]:
    """For each step the widest first, and then any that the remaining patients have."""
    found: list[Barrier] = []
    features = encoding.features
    needed = LEAST_EXPECTED + math.log2(max(1, sum(len(feature.names) + 1 for feature in features)))
    for stage in range(plan.tau):
        rows = plan.faces(data, stage)
        takes = plan.complies(data, stage)
        for _ in range(MOST_PER_STEP):
            takers = takes[rows].numpy()
            patient = rows.nonzero()[:, 0].numpy()
            candidates = [
                barrier
                for feature in features
                for barrier in barriers_in(
                    feature, stage, data.state[feature.name][rows].numpy(), takers, patient, needed
                )
            ]
            if not candidates:
                break
            sizes = [int((barrier.covers(data) & rows).sum()) for barrier in candidates]
            found.append(candidates[int(np.argmax(sizes))])
            rows = rows & ~found[-1].covers(data)
    return found


def barriers_in(
    feature: Feature, stage: int, values: Array, takers: np.ndarray, patient: np.ndarray, needed: float
) -> Iterator[Barrier]:
    name = feature.name if feature.name.isidentifier() else f"`{feature.name}`"
    measured = ~np.isnan(values)
    if never_take(~measured, takers, patient, needed):
        yield Barrier(stage, feature.name, "missing", 0.0, f"missing({name})")
    for code, level in enumerate(feature.levels or []):
        if never_take(values == code, takers, patient, needed):
            spelt = level if level.isidentifier() else repr(level)
            yield Barrier(stage, feature.name, "level", code, f"{name} == {spelt}")
    for side, symbol, sign in (("above", ">", 1), ("below", "<", -1)) if feature.levels is None else ():
        edge = upper_edge(sign * values[measured], takers[measured], patient[measured], needed)
        if edge is not None:
            value = sign * edge + 0.0
            yield Barrier(stage, feature.name, side, value, f"{name} {symbol} {value:.12g}")


def stands_out(patients: np.ndarray, exceptions: int, rate: float, needed: float) -> bool:
    """Whether so few takers among these rows' `patients` is beyond chance, at the `rate` of others."""
    if exceptions > EXCEPTION_SHARE * len(patients):
        return False
    # A patient's rows are alike, so each patient counts once.
    return len(np.unique(patients)) * rate >= needed * (1 + 2 * exceptions)


def never_take(group: np.ndarray, takers: np.ndarray, patient: np.ndarray, needed: float) -> bool:
    if group.all() or not group.any():
        return False
    return stands_out(patient[group], int(takers[group].sum()), takers[~group].mean(), needed)


def upper_edge(values: Array, takers: np.ndarray, patient: np.ndarray, needed: float) -> float | None:
    """A round number above which takers stop abruptly, or None if they only thin out."""
    highest = np.sort(values[takers])[::-1]
    for edge in highest[: MOST_EXCEPTIONS + 1][::-1]:
        beyond = values > edge
        exceptions = int(takers[beyond].sum())
        if beyond.sum() < needed * (1 + 2 * exceptions):
            continue
        inside = np.flatnonzero(~beyond)
        nearest = inside[np.argsort(-values[inside], kind="stable")]
        beside = values[inside] >= values[nearest[: beyond.sum()][-1]]
        if stands_out(patient[beyond], exceptions, takers[inside[beside]].mean(), needed):
            # The edge itself is one patient's value.
            newcomers = np.sort(np.unique(patient[nearest], return_index=True)[1])
            if len(newcomers) >= MIN_DISCLOSED:
                return roundest(values[nearest[newcomers[MIN_DISCLOSED - 1]]], values[beyond].min())
    return None
