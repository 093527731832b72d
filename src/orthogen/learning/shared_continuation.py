"""Algorithm 1 in one network: each horizon is fitted to draws of the one before it, from the next row."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor

from orthogen.data.cohort import Cohort
from orthogen.data.histories import Shape
from orthogen.data.marks import Marked
from orthogen.learning.courses_taken import CoursesTaken
from orthogen.learning.problem import Problem, require_rows
from orthogen.learning.propensity import PropensityNetwork
from orthogen.learning.score import ScoreBatch
from orthogen.learning.shared_start import start_continuation
from orthogen.learning.stopping import stopping_patients
from orthogen.learning.transitions import TransitionBatch, Transitions
from orthogen.nn.laws import Law
from orthogen.nn.shared import SharedLaw
from orthogen.plans.ratios import Chances
from orthogen.training.loop import train
from orthogen.training.module import NetworkModule
from orthogen.training.runtime import Task
from orthogen.training.settings import TrainerSettings

GROWTH = 0.4  # the share of the updates over which the horizons are added


class SharedContinuationModule(NetworkModule):
    """The continuation for every plan and horizon. Its `teacher`, a moving average of it, is the successor.

    Its network comes with its linear start.
    """

    network: SharedLaw
    objective: Transitions

    def __init__(
        self, network: SharedLaw, objective: Transitions, validation: CoursesTaken, settings: TrainerSettings
    ) -> None:
        super().__init__(network, objective, validation, settings.for_shared(objective.size))
        self.teacher = deepcopy(network).requires_grad_(False).eval()

    def loss(self, view: Tensor, batch: TransitionBatch | ScoreBatch) -> Tensor:
        family = self.network.family
        if isinstance(batch, ScoreBatch):  # validation
            return batch.loss(family, view)
        view = view.view(len(batch.labels), -1, view.shape[1])
        loss = -(family.score(view[:, 0], batch.labels)[:, 0] @ batch.label_weight)
        if batch.successors is None:
            return loss
        with torch.no_grad():
            following = self.teacher(batch.successors)
            noise = self._noise(following)
            outcomes = self.teacher.family.pseudo_outcomes(following, noise, torch.default_generator)
        if self.network.shape.ends:
            outcomes = after_first_step(outcomes, batch, self.network.shape)
        score = family.score(view[:, 1:].flatten(0, 1), outcomes)
        return loss - score.mean(1) @ batch.later_weight.flatten()

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.teacher.eval()
        return self

    def on_train_start(self) -> None:
        self._slow = [weight.detach() for weight in self.teacher.parameters()]
        self._fast = [weight.detach() for weight in self.network.parameters()]

    def on_train_epoch_start(self) -> None:
        super().on_train_epoch_start()
        self._grow()

    def on_train_batch_end(self, *arguments: Any) -> None:
        torch._foreach_lerp_(self._slow, self._fast, 1 - self.objective.method.teacher_ema)
        self._grow()

    def _grow(self) -> None:
        horizon = self.network.repertoire.horizon
        done = self.global_step / self.trainer.estimated_stepping_batches
        self.objective.reach = min(horizon, 1 + int(horizon * done / GROWTH))

    def _noise(self, view: Tensor) -> Tensor:
        """In antithetic pairs, and made on the device."""
        draws = self.objective.method.draws
        shape = len(view), (draws + 1) // 2, self.network.shape.outcomes
        half = torch.randn(shape, dtype=view.dtype, device=view.device)
        return torch.cat([half, -half], 1)[:, :draws]


def after_first_step(following: Tensor, batch: TransitionBatch, shape: Shape) -> Tensor:
    """From the successor's outcomes to those of later horizons, among the first step's survivors."""
    asked = batch.later_weight.shape[1]
    leaves = batch.leaves.repeat_interleave(asked)[:, None, None]
    outcomes = torch.where(leaves, batch.labels.repeat_interleave(asked, 0), following)
    if not shape.events:
        return outcomes
    marked = Marked.of(outcomes, shape.events).from_before()
    described = marked.rest[..., :1] * batch.measured.reshape(-1, 1, 1)
    return marked._replace(described=described, first=torch.zeros_like(marked.first)).joined()


def shared_module(
    problem: Problem, task: Task, patients: Tensor, chances: Callable[[Cohort], Chances]
) -> SharedContinuationModule:
    """`patients` is a mask of the training patients that it may see. The `chances` weight validation."""
    settings = problem.settings
    stopping = stopping_patients(problem)
    fitting = problem.train.select(patients)
    objective = Transitions(problem, fitting, chances(fitting) if fitting.discharges else None)
    validation = CoursesTaken(problem, stopping, chances(stopping))
    require_rows(task, objective, validation)
    law = problem.blueprint.shared_law(settings.continuation)
    start_continuation(law, objective, Transitions(problem, stopping))
    kind: Any = settings.continuation.module or SharedContinuationModule
    return kind(law, objective, validation, settings.trainer_of(settings.continuation))


def one_step_module(problem: Problem, task: Task) -> SharedContinuationModule:
    """The first horizon alone, on all training patients. One step needs no weights to be validated."""
    one_step = replace(problem, plans=(), horizon=1, memory=problem.blueprint.repertoire.horizon)
    everyone = torch.ones(len(problem.train), dtype=torch.bool)
    return shared_module(one_step, task, everyone, Chances.certain)


def fit_shared_continuation(problem: Problem, fold: int, propensity: PropensityNetwork) -> Law:
    """On the training patients outside this fold, like the `propensity`."""
    task = Task(f"continuation/fold {fold}", "continuation")

    def fit() -> Law:
        module = shared_module(problem, task, problem.fold_of != fold, propensity.chances)
        train(module, task, problem.runtime)
        return module.network

    def blank() -> Law:
        return problem.blueprint.shared_law(problem.settings.continuation)

    return problem.fitted(task, ("continuation", fold), fit, blank)
