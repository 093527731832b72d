"""The time-shared model of treatment and of staying observed."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from orthogen.data.cohort import UNKNOWN, Cohort
from orthogen.data.histories import HistoryBatch, Shape
from orthogen.learning.drawing import views
from orthogen.learning.problem import Blueprint, Problem, require_rows
from orthogen.nn.encoder import EncoderFactory
from orthogen.nn.grown import Grown, summary_tiers
from orthogen.nn.laws import HistoryNetwork
from orthogen.nn.layers import ZeroLinear
from orthogen.nn.linear import FixedLinear
from orthogen.plans.ratios import Chances, label_due
from orthogen.training.batches import Objective
from orthogen.training.loop import train
from orthogen.training.module import NetworkModule
from orthogen.training.runtime import Task
from orthogen.training.settings import TrainerSettings

LINEAR_ROWS = 50_000
CERTAIN = 30.0  # the logit of an event that never failed to happen


class PropensityNetwork(HistoryNetwork):
    """Logits of each level and of a blank treatment; then, by level, of a next row and of a label.

    Where courses can end, those of a known status come last.
    """

    certain: Tensor

    def __init__(self, shape: Shape, encoder: EncoderFactory) -> None:
        super().__init__(shape, encoder)
        outputs = (3 + shape.ends) * shape.levels + 1
        self.linear = FixedLinear(shape.summary, outputs)
        self.grown = Grown(outputs)
        self.head = ZeroLinear(self.encoder.context_width, outputs)
        self.register_buffer("certain", torch.zeros(outputs))

    def view(self, context: Tensor, batch: HistoryBatch) -> Tensor:
        logits = self.head(context) + self.linear(batch.summary) + self.certain
        return logits + self.grown(batch.summary) if len(self.grown) else logits

    def chances(self, cohort: Cohort, rows: Tensor | None = None, into: Chances | None = None) -> Chances:
        """For the rows at risk, or those in a mask. The others keep what they have `into`, or else 1."""
        rows = cohort.at_risk if rows is None else rows
        tables = into or Chances.certain(cohort)
        levels = self.shape.levels
        logits = views(self, cohort, rows).cpu().reshape(-1, len(self.certain))
        tables.treatment[rows] = logits[:, : levels + 1].softmax(-1)[:, :-1]
        for table, staying in zip(tables[1:], logits[:, levels + 1 :].split(levels, -1), strict=False):
            table[rows] = staying.sigmoid()
        return tables


class DecisionBatch(NamedTuple):
    """Some decisions, and what came of them.

    Attributes:
        given: The level, with one more for a blank, (R,).
        seen: Whether a next row, a label and perhaps a known status followed, (R, 2 or 3).
        asked: Whether each of those counts.
    """

    histories: HistoryBatch
    given: Tensor
    seen: Tensor
    asked: Tensor


class Decisions(Objective):
    """Every row at which a treatment is chosen, among the rows in the mask `usable`."""

    def __init__(self, cohort: Cohort, usable: Tensor) -> None:
        decisions = usable & cohort.at_risk & (cohort.step < cohort.steps - 1)
        blank = cohort.treatments[decisions] == UNKNOWN
        step = cohort.step[decisions]
        can_follow = torch.stack([step < cohort.steps - 2, cohort.origin_steps(1)[step]], -1)
        seen = cohort.ahead(torch.stack([cohort.at_risk, cohort.observed], -1), 1)[decisions]
        if cohort.shape.ends:
            goes_on = cohort.ahead(cohort.known & ~cohort.ended, 1)[decisions] & can_follow[:, 0]
            can_follow = torch.stack([goes_on, label_due(cohort)[decisions], torch.ones_like(blank)], -1)
            seen = torch.cat([seen, cohort.ahead(cohort.known, 1)[decisions, None]], -1)
        asked = can_follow & ~blank[:, None]
        self.histories = cohort.histories
        self.rows = decisions.numpy().nonzero()[0]
        self.size = len(self.rows)
        self.total = float(self.size)
        self.has_blanks = bool(blank.any())
        self.has_losses = (asked & ~seen).any(0)
        self.given = cohort.treatments[decisions].masked_fill(blank, cohort.levels)
        self.seen = seen.float()
        self.asked = (asked & self.has_losses).float()

    def batch(self, picked: np.ndarray, turn: int) -> DecisionBatch:
        histories = self.histories.batch(self.rows[picked])
        return DecisionBatch(histories, self.given[picked], self.seen[picked], self.asked[picked])


class PropensityModule(NetworkModule):
    """Fits pi(a | H) and P(S = 1 | H, a) together, by their log-likelihood."""

    network: PropensityNetwork
    objective: Decisions

    def __init__(
        self,
        network: PropensityNetwork,
        objective: Decisions,
        validation: Decisions,
        settings: TrainerSettings,
    ) -> None:
        super().__init__(network, objective, validation, settings.scaled(settings.propensity_effort))
        levels = network.shape.levels
        network.certain[levels] = 0.0 if objective.has_blanks else -CERTAIN
        network.certain[levels + 1 :] = CERTAIN * (~objective.has_losses).repeat_interleave(levels)
        validation.asked *= objective.has_losses
        self.has_losses = bool(objective.has_losses.any())

    def loss(self, view: Tensor, batch: DecisionBatch) -> Tensor:
        levels = self.network.shape.levels
        treatment, staying = view.tensor_split([levels + 1], -1)
        loss = cross_entropy(treatment, batch.given, reduction="sum")
        if not self.has_losses:
            return loss
        level = batch.given.clamp(max=levels - 1)[:, None, None].expand(*batch.seen.shape, 1)
        staying = staying.reshape(*batch.seen.shape, levels).gather(2, level)[..., 0]
        return loss + binary_cross_entropy_with_logits(staying, batch.seen, batch.asked, reduction="sum")

    def start_linear(self, grows: bool) -> None:
        """If it `grows`, each level's odds against the first have curves and interactions too."""
        network = self.network
        batch = self.objective.batch(self.objective.some_patients(LINEAR_ROWS), 0)
        summary = batch.histories.summary
        for level in range(1, network.shape.levels if grows else 0):
            takes = batch.given == level
            either = takes | (batch.given == 0)
            network.grown.grow(level, summary, summary_tiers(network.shape), takes, either, logistic=True)
        offset = network.certain + network.grown(summary)
        rows = len(batch.given)
        network.linear.fit_convex(summary, lambda logits: self.loss(logits + offset, batch) / rows, rows)


def blank_propensity(blueprint: Blueprint) -> PropensityNetwork:
    settings = blueprint.settings
    return PropensityNetwork(blueprint.shape, settings.encoder_of(settings.propensity))


def trained_propensity(problem: Problem, task: Task, patients: Tensor) -> PropensityNetwork:
    """On the training patients in a mask."""
    settings = problem.settings
    objective = Decisions(problem.train, patients[problem.train.patient])
    validation = Decisions(problem.validation, problem.validation.at_risk)
    require_rows(task, objective, validation)
    network = blank_propensity(problem.blueprint)
    kind: Any = settings.propensity.module or PropensityModule
    module = kind(network, objective, validation, settings.trainer_of(settings.propensity))
    if settings.method.location_scale:
        module.start_linear(problem.grows_terms)
    train(module, task, problem.runtime)
    return network


def fit_propensity(problem: Problem, fold: int) -> PropensityNetwork:
    """On the training patients outside this fold."""
    task = Task(f"propensity/fold {fold}", "propensity")
    fit = partial(trained_propensity, problem, task, problem.fold_of != fold)
    return problem.fitted(task, ("propensity", fold), fit, partial(blank_propensity, problem.blueprint))
