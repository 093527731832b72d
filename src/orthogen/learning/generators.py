"""The weighted score that trains continuation stages and targets, and their Lightning modules."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import torch
from torch import Tensor

from orthogen.data.histories import Histories
from orthogen.errors import TrainingError
from orthogen.learning.problem import Cohort, Problem
from orthogen.nn.laws import Law
from orthogen.nn.linear import Examples
from orthogen.training.loop import NetworkModule, Objective, chunks, scaled

LINEAR_ROWS = 100_000
DRAWS_PER_CHUNK = 16_384


def encode(law: Law, histories: Histories, mask: Tensor) -> Tensor:
    """The law's view of the rows that `mask`, (N, T), picks, in row-major order."""
    device = law.encoder.embed.weight.device
    histories, mask = histories.to(device), mask.to(device)
    parts = chunks(mask.any(1).nonzero()[:, 0], mask.shape[1])
    with torch.no_grad():
        encoded = [law(histories.rows(patients, mask[patients])) for patients in parts]
    return torch.cat(encoded) if encoded else torch.empty(0, 0, device=device)


def row_blocks(rows: int, draws: int) -> Iterator[slice]:
    size = max(1, DRAWS_PER_CHUNK // draws)
    return (slice(start, start + size) for start in range(0, rows, size))


@torch.no_grad()
def draw(
    sampler: Callable[[Tensor, Tensor, torch.Generator], Tensor],
    encoded: Tensor,
    noise: Tensor,
    generator: torch.Generator,
) -> Tensor:
    """Applies a law's sampler to `noise`, (R, draws, D), in blocks. The draws are on the CPU."""
    samples = torch.empty_like(noise)
    for block in row_blocks(len(noise), noise.shape[1]):
        samples[block] = sampler(encoded[block], noise[block].to(encoded.device), generator)
    if not samples.isfinite().all():
        raise TrainingError(
            "A model drew a sample that is not finite. "
            "Try a lower learning rate, or look for extreme values in the data."
        )
    return samples


class WeightedScore(Objective):
    """Minus the sum over rows and terms of weight * mean score of the term's outcomes.

    Args:
        problem: Gives the settings.
        cohort: The patients.
        rows: The rows that the risk averages over, (N, T).
        weights: (N, T, terms). Only those that are not zero cost anything.
        outcomes: Draws so many outcomes for each such term, in row-major order, as
            (terms, draws, D), or (terms, 1, D) if all are observed.
    """

    def __init__(
        self,
        problem: Problem,
        cohort: Cohort,
        rows: Tensor,
        weights: Tensor,
        outcomes: Callable[[int], Tensor],
    ) -> None:
        device, method = problem.runtime.device, problem.settings.method
        self.histories, self.steps = cohort.histories.to(device), cohort.data.steps
        self.redraw, self.outcomes = method.redraw, outcomes
        self.draws, pool = method.draws, method.pool
        if cohort is problem.validation:
            self.draws = pool = method.validation_draws
        active = (weights != 0).to(device)
        self.weight = weights.to(device)[active]
        self.term_at = (active.flatten().cumsum(0).view_as(active) * active - 1).int()
        self.active_rows = active.any(-1)
        self.patients = self.active_rows.any(1).nonzero()[:, 0]
        self.rows, self.total = int(rows.sum()), float(self.weight.sum())
        self.pool = outcomes(pool).to(device)
        self.signed = bool((self.weight < 0).any())
        self.one_term_a_row = len(self.weight) == int(self.active_rows.sum())
        self.floor = None
        if self.signed and method.score_floor is not None:
            floor = method.score_floor * cohort.data.outcomes**0.5
            self.floor = torch.where(self.weight < 0, floor, -torch.inf)[:, None]

    def refresh(self) -> None:
        if self.redraw:
            self.pool = self.outcomes(self.pool.shape[1]).to(self.pool.device)

    def loss(self, network: Law, patients: Tensor, turn: int) -> Tensor:
        mask = self.active_rows.index_select(0, patients)
        encoded = network(self.histories.rows(patients, mask))
        row, term = self._terms(patients, mask)
        if not self.one_term_a_row:
            encoded = encoded.index_select(0, row)
        first = turn * self.draws % self.pool.shape[1]
        y = self.pool[:, first : first + self.draws].index_select(0, term)
        score = network.score(encoded, y, None if self.floor is None else self.floor[term])
        return -(score.mean(1) @ self.weight.index_select(0, term))

    def examples(self) -> Examples:
        """The positively weighted terms, for the linear start."""
        keep = 1 + len(self.patients) * LINEAR_ROWS // len(self.weight)
        patients = self.patients[torch.randperm(len(self.patients))[:keep]]
        mask = self.active_rows[patients]
        row, term = self._terms(patients, mask)
        positive = self.weight[term] > 0
        row, term = row[positive], term[positive]
        x = self.histories.rows(patients, mask).summary[row]
        return Examples(x, self.pool[term], self.weight[term])

    def _terms(self, patients: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """For each term of these rows: its row among them, and its place in the pool."""
        table = self.term_at.index_select(0, patients)[mask]
        row, column = (table >= 0).nonzero(as_tuple=True)
        return row, table[row, column].long()


class ContinuationModule(NetworkModule):
    """One stage of Algorithm 1. With warm starts it begins as a copy of its successor."""

    def __init__(
        self,
        title: str,
        problem: Problem,
        objective: WeightedScore,
        validation: WeightedScore,
        successor: Law | None,
    ) -> None:
        law, trainer = problem.new_law(), problem.settings.trainer
        if successor is not None and problem.settings.method.warm_start:
            law.load_state_dict(successor.state_dict())
            trainer = scaled(trainer, trainer.warm_effort, trainer.warm_rate)
        super().__init__(title, law, objective, validation, trainer)
        law.start(objective.examples(), validation.examples())


class TargetModule(NetworkModule):
    """The target generator, from `start` or from scratch. `averaged` selects `target_ema`."""

    def __init__(
        self,
        title: str,
        problem: Problem,
        objective: WeightedScore,
        validation: WeightedScore,
        start: Law | None,
        averaged: bool,
    ) -> None:
        law, trainer = problem.new_law(), problem.settings.trainer
        if averaged:
            trainer = replace(trainer, ema=trainer.target_ema)
        if start is not None:
            law.load_state_dict(start.state_dict())
            rate = trainer.correction_rate if objective.signed else trainer.target_rate
            trainer = scaled(trainer, trainer.target_effort, rate)
        super().__init__(title, law, objective, validation, trainer)
        if start is None:
            law.start(objective.examples(), validation.examples())
