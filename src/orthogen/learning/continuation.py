"""The continuation stages of Algorithm 1, each fitted to its frozen successor."""

from typing import Any

import torch
from torch import Tensor

from orthogen.data.cohort import Cohort
from orthogen.data.marks import Marked, is_measured_after, observed_outcomes
from orthogen.learning.drawing import draw, normal_noise, views
from orthogen.learning.problem import Problem, require_rows
from orthogen.learning.score import ScoreModule, Terms, WeightedScore
from orthogen.nn.laws import Law
from orthogen.plans.plan import Plan
from orthogen.training.loop import train
from orthogen.training.runtime import Task
from orthogen.training.settings import TrainerSettings


class ContinuationModule(ScoreModule):
    """One stage. `warm` says that its law begins as a copy of its successor."""

    def __init__(
        self,
        network: Law,
        objective: WeightedScore,
        validation: WeightedScore,
        settings: TrainerSettings,
        warm: bool,
    ) -> None:
        if warm:
            settings = settings.scaled(settings.warm_effort, settings.warm_rate)
        super().__init__(network, objective, validation, settings)
        self.start_linear()


def stage_objective(
    problem: Problem, cohort: Cohort, rows: Tensor, successor: Law | None, validating: bool, left: int = 1
) -> WeightedScore:
    """Lines 3-16 of Algorithm 1: the next label, or draws from the successor at the next row.

    `left` counts the plan's stages from this one on.
    """
    method = problem.settings.method
    index = rows.numpy().nonzero()[0]
    stays = rows & cohort.ahead(cohort.at_risk, 1)

    def outcomes(draws: int) -> Tensor:
        labels = observed_outcomes(cohort, index, 1, problem.corruption.label_shift)[:, None]
        if successor is None:
            return labels
        generator = torch.default_generator
        noise = normal_noise(int(stays.sum()), draws, cohort.outcomes, generator, paired=not method.redraw)
        view = views(successor, cohort, cohort.ahead(stays, -1))
        following = draw(successor.family.pseudo_outcomes, view, noise, generator)
        if not cohort.events:
            return following
        # Everyone teaches the first step's risks, and those who have a next row teach the rest.
        outcomes = torch.zeros(len(index), draws, labels.shape[2])
        outcomes[stays[rows]] = following
        later = Marked.of(outcomes, cohort.events).from_before()
        described = later.described * is_measured_after(cohort, index, left)[:, None, None]
        return later._replace(described=described, first=Marked.of(labels, cohort.events).first).joined()

    return WeightedScore(cohort, rows, Terms.of(rows[:, None].float()), outcomes, method, validating)


def teaching_rows(plan: Plan, cohort: Cohort, stage: int) -> Tensor:
    if not cohort.events:
        return plan.stage_rows(cohort, stage)
    return plan.takes(cohort, stage) & plan.due(cohort, stage) & cohort.ahead(cohort.known, 1)


def stage_module(
    problem: Problem, task: Task, plan: Plan, stage: int, patients: Tensor, successor: Law | None
) -> ContinuationModule:
    """`patients` is a mask of the training patients that it may see."""
    settings = problem.settings
    left = plan.tau - stage
    rows = teaching_rows(plan, problem.train, stage) & patients[problem.train.patient]
    objective = stage_objective(problem, problem.train, rows, successor, validating=False, left=left)
    rows = teaching_rows(plan, problem.validation, stage)
    validation = stage_objective(problem, problem.validation, rows, successor, validating=True, left=left)
    require_rows(task, objective, validation)
    law = problem.blueprint.stage_law(settings.continuation)
    warm = successor is not None and settings.method.warm_start
    if successor is not None and warm:
        law.load_state_dict(successor.state_dict())
    kind: Any = settings.continuation.module or ContinuationModule
    return kind(law, objective, validation, settings.trainer_of(settings.continuation), warm)


def fit_stage(problem: Problem, plan: Plan, stage: int, fold: int, successor: Law | None) -> Law:
    """The law xi_stage, on the training patients outside this fold."""
    task = Task(f"stage {stage}/fold {fold}", "continuation", plan=plan.name)

    def fit() -> Law:
        module = stage_module(problem, task, plan, stage, problem.fold_of != fold, successor)
        train(module, task, problem.runtime)
        return module.network

    def blank() -> Law:
        return problem.blueprint.stage_law(problem.settings.continuation)

    return problem.fitted(task, ("stage", stage, fold), fit, blank)


def fit_continuation(problem: Problem, plan: Plan, fold: int) -> list[Law]:
    """A law for each stage, fitted from the last to the first."""
    laws: list[Law] = []
    for stage in reversed(range(plan.tau)):
        laws.insert(0, fit_stage(problem, plan, stage, fold, laws[0] if laws else None))
    return laws
