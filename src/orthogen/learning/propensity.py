"""The time-shared model of treatment and of staying observed."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from orthogen.data.cohort import UNKNOWN, Trajectories, ahead
from orthogen.data.histories import Rows, Shape
from orthogen.learning.problem import Cohort, Problem
from orthogen.nn.backbone import zero_linear
from orthogen.nn.encoder import EncoderSettings, HistoryEncoder
from orthogen.nn.linear import FixedLinear
from orthogen.training.loop import NetworkModule, Objective, chunks, scaled

LINEAR_ROWS = 50_000
CERTAIN = 30.0  # the logit of an event that never failed to happen


class Chances(NamedTuple):
    """For each patient, time and treatment level, (N, T, levels)."""

    treatment: Tensor
    next_row: Tensor
    label: Tensor


class PropensityNetwork(nn.Module):
    """Logits of each level and of a blank treatment; then, by level, of a next row and of a label."""

    certain: Tensor

    def __init__(self, shape: Shape, encoder: EncoderSettings) -> None:
        super().__init__()
        self.levels, outputs = shape.levels, 3 * shape.levels + 1
        self.encoder = HistoryEncoder(shape, encoder)
        self.linear = FixedLinear(shape.summary, outputs)
        self.head = zero_linear(self.encoder.context_width, outputs)
        self.register_buffer("certain", torch.zeros(outputs))

    def forward(self, rows: Rows) -> Tensor:
        return self.head(self.encoder(rows)) + self.linear(rows.summary) + self.certain

    @torch.no_grad()
    def chances(self, cohort: Cohort) -> Chances:
        device, valid = self.certain.device, cohort.data.valid
        histories, logits = cohort.histories.to(device), torch.zeros(*valid.shape, len(self.certain))
        parts = chunks(valid.any(1).nonzero()[:, 0].to(device), valid.shape[1])
        if parts:
            logits[valid] = torch.cat([self(histories.rows(p, histories.valid[p])) for p in parts]).cpu()
        treatment, next_row, label = logits.split([self.levels + 1, self.levels, self.levels], -1)
        return Chances(treatment.softmax(-1)[..., :-1], next_row.sigmoid(), label.sigmoid())


class PropensityObjective(Objective):
    """The log-likelihood of each decision's treatment and of what is seen after it."""

    def __init__(self, cohort: Cohort, device: torch.device) -> None:
        data = cohort.data
        self.histories, self.levels, self.steps = cohort.histories.to(device), data.levels, data.steps
        decisions = data.valid & (torch.arange(data.steps) < data.steps - 1)
        blank = data.treatments == UNKNOWN
        asked = (decisions & ~blank)[..., None] & self._questions(data)
        seen = ahead(torch.stack([data.valid, data.observed], -1), 1)
        self.has_blanks = bool((decisions & blank).any())
        self.has_losses = (asked & ~seen).flatten(0, 1).any(0)
        self.decisions, self.seen = decisions.to(device), seen.float().to(device)
        self.asked = (asked & self.has_losses).float().to(device)
        self.given = data.treatments.masked_fill(blank, data.levels).to(device)
        self.patients = decisions.any(1).nonzero()[:, 0].to(device)
        self.rows = int(decisions.sum())
        self.total = float(self.rows)

    @staticmethod
    def _questions(data: Trajectories) -> Tensor:
        """Whether a next decision, and a label, can follow each step at all, (T, 2)."""
        return torch.stack([torch.arange(data.steps) < data.steps - 2, data.origin_steps(1)], -1)

    def loss(self, network: PropensityNetwork, patients: Tensor, turn: int) -> Tensor:
        mask = self.decisions[patients]
        return self.deviance(network(self.histories.rows(patients, mask)), *self.answers(patients, mask))

    def answers(self, patients: Tensor, mask: Tensor) -> tuple[Tensor, ...]:
        return tuple(part[patients][mask] for part in (self.given, self.seen, self.asked))

    def deviance(self, logits: Tensor, given: Tensor, seen: Tensor, asked: Tensor) -> Tensor:
        treatment, staying = logits.split([self.levels + 1, 2 * self.levels], -1)
        loss = cross_entropy(treatment, given, reduction="sum")
        if not self.has_losses.any():
            return loss
        level = given.clamp(max=self.levels - 1)[:, None, None].expand(-1, 2, 1)
        staying = staying.reshape(-1, 2, self.levels).gather(2, level)[..., 0]
        return loss + binary_cross_entropy_with_logits(staying, seen, asked, reduction="sum")


class PropensityModule(NetworkModule):
    """Fits pi(a | H) and P(S = 1 | H, a) together."""

    def __init__(self, title: str, problem: Problem, cohort: Cohort) -> None:
        settings, device = problem.settings, problem.runtime.device
        network = PropensityNetwork(problem.shape, settings.encoder).to(device)
        objective = PropensityObjective(cohort, device)
        validation = PropensityObjective(problem.validation, device)
        trainer = scaled(settings.trainer, settings.trainer.propensity_effort)
        super().__init__(title, network, objective, validation, trainer)
        levels = objective.levels
        network.certain[levels] = 0.0 if objective.has_blanks else -CERTAIN
        network.certain[levels + 1 :] = CERTAIN * (~objective.has_losses).repeat_interleave(levels)
        validation.asked *= objective.has_losses.to(device)
        if settings.method.location_scale:
            self._start_linear(network, objective)

    @staticmethod
    def _start_linear(network: PropensityNetwork, objective: PropensityObjective) -> None:
        keep = 1 + len(objective.patients) * LINEAR_ROWS // objective.rows
        patients = objective.patients[torch.randperm(len(objective.patients))[:keep]]
        mask = objective.decisions[patients]
        x, answers = objective.histories.rows(patients, mask).summary, objective.answers(patients, mask)
        network.linear.fit_convex(
            x,
            lambda logits: objective.deviance(logits + network.certain, *answers) / len(x),
            rows=len(x),
        )
