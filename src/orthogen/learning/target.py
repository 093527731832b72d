"""Fits a target generator to a learner's weighted risk."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from orthogen.data.cohort import Cohort
from orthogen.errors import InputError
from orthogen.learning.nuisances import Nuisances
from orthogen.learning.problem import require_rows
from orthogen.learning.score import Score, ScoreModule, WeightedScore
from orthogen.learning.shared_target import DrawnScore, Risk
from orthogen.learning.stopping import stopping_patients
from orthogen.learning.windows import Windows
from orthogen.nn.laws import Law
from orthogen.nn.shared import SharedLaw
from orthogen.plans.plan import Plan
from orthogen.training.loop import train
from orthogen.training.runtime import State, Task
from orthogen.training.settings import TrainerSettings

Weigh = Callable[[Windows], Tensor]


class TargetModule(ScoreModule):
    """A target generator. `warm` says that its law begins as a fitted one; `averaged` picks `target_ema`."""

    def __init__(
        self,
        network: Law,
        objective: Score,
        validation: Score,
        settings: TrainerSettings,
        warm: bool,
        averaged: bool,
    ) -> None:
        if averaged:
            settings = replace(settings, ema=settings.target_ema)
        if warm:
            rate = settings.correction_rate if objective.signed else settings.target_rate
            settings = settings.scaled(settings.target_effort, rate)
        if isinstance(network, SharedLaw):
            settings = settings.for_shared(objective.size)
            if warm and objective.signed:
                settings = replace(
                    settings, patience=settings.correction_patience, start_margin=settings.correction_margin
                )
            else:
                settings = settings.scaled(settings.shared_effort)
        super().__init__(network, objective, validation, settings)
        if not warm:
            self.start_linear()


def checked_weights(name: str, weigh: Weigh, windows: Windows) -> Tensor:
    """Those of the learner with this name."""
    weights = weigh(windows)
    expected = (windows.cohort.rows, windows.plan.tau + 1)
    if weights.shape != expected:
        raise InputError(
            f"Learner '{name}' gave weights of the shape {tuple(weights.shape)}, and not {expected}: "
            "for each row, one per stage and one for the observed outcome."
        )
    used = weights[windows.origins]
    if not used.isfinite().all():
        raise InputError(f"Learner '{name}' gave a weight that is not finite.")
    if ((used[:, 1:] != 0) & ~windows.followed[windows.origins]).any():
        raise InputError(f"Learner '{name}' weights a step after the plan was left.")
    if used.any() and used.sum() <= 0:
        raise InputError(f"The weights of learner '{name}' must have a positive sum.")
    return weights


def target_objective(windows: Windows, risk: Risk, validating: bool) -> WeightedScore:
    """Under one plan."""
    method = windows.nuisances.problem.settings.method
    terms = windows.terms(risk.weigh(windows), risk.survival_shares(windows))

    def outcomes(draws: int) -> Tensor:
        return windows.outcomes(
            terms, draws, torch.default_generator, "independent" if method.redraw else "paired"
        )

    return WeightedScore(windows.cohort, windows.origins, terms, outcomes, method, validating)


def objectives(nuisances: Nuisances, plan: Plan, risk: Risk) -> tuple[Score, Score]:
    """For training and for validation, on patients whom their fold's nuisances have not seen."""
    problem = nuisances.problem
    shared = problem.settings.method.shared

    def objective(cohort: Cohort, fold_of: Tensor, validating: bool) -> Score:
        if shared:
            return DrawnScore(nuisances, cohort, fold_of, risk, validating)
        return target_objective(Windows(nuisances, plan, cohort, fold_of), risk, validating)

    stopping = stopping_patients(problem) if shared else problem.validation
    training = objective(*nuisances.held_out(), validating=False)
    return training, objective(stopping, nuisances.spread(stopping), validating=True)


def fit_target(
    nuisances: Nuisances, plan: Plan, name: str, risk: Risk, start: Callable[[], State | None]
) -> Law:
    """A law that minimises a weighted risk. A shared one is fitted once, whichever plan asks first.

    Args:
        nuisances: Of the problem.
        plan: The plan.
        name: The learner's.
        risk: Likewise.
        start: Gives the weights to begin from, if there are any.
    """
    problem = nuisances.problem
    settings = problem.settings
    task = Task(name, "target", name, None if settings.method.shared else plan.name)

    def blank() -> Law:
        return problem.blueprint.law(settings.target)

    def fit() -> Law:
        first = start()
        objective, validation = objectives(nuisances, plan, risk)
        require_rows(task, objective, validation)
        law = blank()
        if first is not None:
            law.load_state_dict(first)
        kind: Any = settings.target.module or TargetModule
        trainer = settings.trainer_of(settings.target)
        module = kind(law, objective, validation, trainer, first is not None, not risk.followers_only)
        train(module, task, problem.runtime)
        return law

    return nuisances.once(task, fit, blank)
