"""Checks a model's predictions on patients whom it has not seen: calibration, and learners' scores."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from orthogen.data.cohort import Cohort
from orthogen.diagnostics.calibration import LEAST_EFFECTIVE_PATIENTS, calibration, effective_followers
from orthogen.diagnostics.risk_calibration import risk_calibration
from orthogen.diagnostics.scores import (
    BASELINE,
    Score,
    doubly_robust_brier,
    doubly_robust_crps,
    linear_sampler,
    measured_followers,
)
from orthogen.inference.evidence import PlanEvidence
from orthogen.learning.method import Method, Predictor
from orthogen.learning.nuisances import Nuisances
from orthogen.learning.weights import Learner, without_fold
from orthogen.learning.windows import Windows
from orthogen.plans.plan import Plan
from orthogen.scales.outcomes import Outcome
from orthogen.tables.design import CHECK, STOP, TRAIN, Design
from orthogen.training.seeds import derive_seed

ENOUGH_PATIENTS = 2000  # a study that sets aside so many needs no others for its calibration
MOST_ROWS = 50_000
MOST_SIMULATED_ROWS = 2500  # for a method that is no learner, which may simulate every history


@dataclass(frozen=True)
class OutOfFold:
    """Predicts for each patient of one cohort with a fit that never trained on them.

    Attributes:
        which: For each patient, a place among the `predictors`.
    """

    predictors: list[Predictor]
    which: Tensor

    def sample(self, cohort: Cohort, rows: Tensor, draws: int, generator: torch.Generator) -> Tensor:
        samples = torch.zeros(int(rows.sum()), draws, cohort.outcomes)
        for predictor, mine in self._shares(cohort, rows):
            samples[mine[rows]] = predictor.sample(cohort, mine, draws, generator)
        return samples

    def risks(self, cohort: Cohort, rows: Tensor) -> Tensor:
        risks = torch.zeros(int(rows.sum()), cohort.events)
        for predictor, mine in self._shares(cohort, rows):
            risks[mine[rows]] = predictor.risks(predictor.view(cohort, mine))
        return risks

    def _shares(self, cohort: Cohort, rows: Tensor) -> list[tuple[Predictor, Tensor]]:
        shares = [(x, rows & (self.which[cohort.patient] == k)) for k, x in enumerate(self.predictors)]
        return [(predictor, mine) for predictor, mine in shares if mine.any()]


class Checker:
    """Checks each plan of one fit.

    Args:
        design: Of the study.
        windows: Of any plan over all its patients, with the fit's nuisances.
        method: The model's own.
    """

    def __init__(self, design: Design, windows: Windows, method: Method) -> None:
        self.outcomes = design.encoding.outcomes
        nuisances = windows.nuisances
        self.seed = derive_seed(nuisances.problem.seed, "calibration") >> 1
        is_aside = design.part == CHECK
        self.aside = windows.select(is_aside)
        order = np.argsort((design.part == STOP).numpy() + 2 * (design.part == TRAIN).numpy(), kind="stable")
        most_rows = MOST_ROWS if isinstance(method, Learner) else MOST_SIMULATED_ROWS
        fits_in = design.cohort.layout.lengths[order].cumsum() <= most_rows
        judged = is_aside.clone()
        judged[order[fits_in]] |= bool(is_aside.sum() < ENOUGH_PATIENTS)
        self.judged = windows.select(judged)
        self.which = torch.where(design.part == TRAIN, 1 + windows.fold_of, 0)[judged]
        self.folds = [
            without_fold(nuisances, fold) for fold in range(nuisances.folds * bool(self.which.any()))
        ]

    def checked(self, evidence: PlanEvidence, predictors: Sequence[Predictor]) -> PlanEvidence:
        """`predictors` has the model's own learner first, and then those to compare with it."""
        own = predictors[0]
        windows = self.judged.under(own.plan)
        fitted = [own]
        which = self.which
        if all(can_fit(nuisances, own.plan) for nuisances in self.folds):
            fitted += [replace(own, network=own.method.predictor(x, own.plan).network) for x in self.folds]
        else:
            windows = windows.select(which == 0)
            which = which[which == 0]
        unseen = OutOfFold(fitted, which)
        cohort = windows.cohort
        aside = self.aside.under(own.plan)
        return replace(
            evidence,
            calibration=calibration(windows, unseen.sample, self.seed) if self.outcomes else [],
            risks=risk_calibration(windows, unseen.risks(cohort, windows.final_ratios > 0))
            if cohort.events
            else [],
            scores=outcome_scores(aside, predictors, self.outcomes, self.seed)
            + risk_scores(aside, predictors),
        )


def outcome_scores(
    aside: Windows, predictors: Sequence[Predictor], outcomes: list[Outcome], seed: int
) -> list[dict[str, Score]]:
    if not outcomes or effective_followers(aside, aside.described) < LEAST_EFFECTIVE_PATIENTS:
        return [{} for _ in outcomes]
    problem = aside.nuisances.problem
    models = {predictor.method.name: predictor.sample for predictor in predictors}
    if all(len(measured_followers(aside.plan, cohort)[0]) for cohort in (problem.train, problem.validation)):
        models[BASELINE] = linear_sampler(aside.plan, problem.train, problem.validation)  # type: ignore[assignment]
    return doubly_robust_crps(aside, models, seed, outcomes)


def risk_scores(aside: Windows, predictors: Sequence[Predictor]) -> list[dict[str, Score]]:
    if not aside.cohort.events or effective_followers(aside, aside.origins) < LEAST_EFFECTIVE_PATIENTS:
        return [{} for _ in range(aside.cohort.events)]
    risks = {x.method.name: x.risks(x.view(aside.cohort, aside.origins)) for x in predictors}
    return doubly_robust_brier(aside, risks)


def can_fit(nuisances: Nuisances, plan: Plan) -> bool:
    """Whether any learner can be fitted and stopped, even one that uses followers alone."""
    problem = nuisances.problem
    return all(plan.completed(cohort).any() for cohort in (problem.train, problem.validation))
