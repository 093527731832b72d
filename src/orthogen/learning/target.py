"""Fits a target generator to a learner's weighted risk."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from orthogen.errors import InputError
from orthogen.learning.nuisances import Nuisances
from orthogen.learning.problem import require_rows
from orthogen.learning.score import ScoreModule, WeightedScore
from orthogen.learning.windows import Windows
from orthogen.nn.laws import Law
from orthogen.plans.plan import Plan
from orthogen.training.loop import train
from orthogen.training.runtime import Task
from orthogen.training.settings import TrainerSettings

Weigh = Callable[[Windows], Tensor]


class TargetModule(ScoreModule):
    """A target generator. `warm` says that its law begins as a fitted one; `averaged` picks `target_ema`."""

    def __init__(
        self,
        network: Law,
        objective: WeightedScore,
        validation: WeightedScore,
        settings: TrainerSettings,
        warm: bool,
        averaged: bool,
    ) -> None:
        if averaged:
            settings = replace(settings, ema=settings.target_ema)
        if warm:
            rate = settings.correction_rate if objective.signed else settings.target_rate
            settings = settings.scaled(settings.target_effort, rate)
        super().__init__(network, objective, validation, settings)
        if not warm:
            self.start_linear()


def target_objective(windows: Windows, name: str, weigh: Weigh, validating: bool) -> WeightedScore:
    """The risk of the learner with this name and these weights."""
    method = windows.nuisances.problem.settings.method
    weights = weigh(windows)
    require_usable(weights, windows, name)
    terms = windows.terms(weights)

    def outcomes(draws: int) -> Tensor:
        return windows.outcomes(terms, draws, torch.default_generator, coupled=not method.redraw)

    return WeightedScore(windows.cohort, windows.origins, terms, outcomes, method, validating)


def require_usable(weights: Tensor, windows: Windows, name: str) -> None:
    expected = (windows.cohort.rows, windows.plan.tau + 1)
    if weights.shape != expected:
        raise InputError(
            f"Learner '{name}' gave weights of the shape {tuple(weights.shape)}, and not {expected}: "
            "for each row, one per stage and one for the observed outcome."
        )
    weights = weights[windows.origins]
    if not weights.isfinite().all():
        raise InputError(f"Learner '{name}' gave a weight that is not finite.")
    if ((weights[:, 1:] != 0) & ~windows.followed[windows.origins]).any():
        raise InputError(f"Learner '{name}' weights a step after the plan was left.")
    if weights.any() and weights.sum() <= 0:
        raise InputError(f"The weights of learner '{name}' must have a positive sum.")


def fit_target(
    nuisances: Nuisances, plan: Plan, name: str, weigh: Weigh, start: Callable[[], Law | None], averaged: bool
) -> Law:
    """A law that minimises a weighted risk, on patients whom their fold's nuisances have not seen.

    Args:
        nuisances: Of the problem.
        plan: The plan.
        name: The learner's.
        weigh: Gives its weights.
        start: Gives the law to begin from, if there is one.
        averaged: Whether the weights' average has the decay `target_ema`.
    """
    problem = nuisances.problem
    settings = problem.settings
    task = Task(f"{plan.name}/{name}", "target", name)

    def blank() -> Law:
        return problem.blueprint.law(settings.target)

    def fit() -> Law:
        first = start()
        training = Windows(nuisances, plan, *nuisances.held_out())
        stopping = Windows(nuisances, plan, problem.validation, nuisances.spread(problem.validation))
        objective = target_objective(training, name, weigh, validating=False)
        validation = target_objective(stopping, name, weigh, validating=True)
        require_rows(task, objective, validation)
        law = blank()
        if first is not None:
            law.load_state_dict(first.state_dict())
        kind: Any = settings.target.module or TargetModule
        trainer = settings.trainer_of(settings.target)
        train(kind(law, objective, validation, trainer, first is not None, averaged), task, problem.runtime)
        return law

    return problem.fitted(task, ("target", name), fit, blank)
