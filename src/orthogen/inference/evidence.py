"""All the aggregates that say whether a fit can be believed. None of them holds a patient's row."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from orthogen.data.scaling import Array
from orthogen.diagnostics.audit import Audit
from orthogen.diagnostics.calibration import Calibration, calibration
from orthogen.diagnostics.overlap import Table, balance_table, overlap_table
from orthogen.diagnostics.risk_calibration import RiskCalibration, risk_calibration
from orthogen.diagnostics.scores import (
    BASELINE,
    Score,
    doubly_robust_brier,
    doubly_robust_crps,
    linear_sampler,
    measured_followers,
)
from orthogen.inference.horizons import Horizons, HorizonSurvey
from orthogen.inference.measures import Measure
from orthogen.inference.survey import Cuts, Survey, Tally
from orthogen.learning.method import Predictor
from orthogen.learning.nuisances import Nuisances
from orthogen.learning.windows import Windows
from orthogen.plans.plan import Plan
from orthogen.tables.design import CHECK, TRAIN, Design
from orthogen.tables.outcomes import Outcome
from orthogen.training.seeds import derive_seed


@dataclass(frozen=True)
class PlanEvidence:
    """The diagnostics of one plan.

    Attributes:
        calibration: One per outcome.
        scores: One per outcome, on the standardised scale, and then one per event.
        unsupported: For each kind of patient that lacks support, in words, how many do in each slot.
        risks: The calibration of each event.
    """

    overlap: Table
    balance: Table
    calibration: list[Calibration]
    scores: list[dict[str, Score]]
    unsupported: dict[str, Array]
    risks: list[RiskCalibration] = field(default_factory=list)


@dataclass(frozen=True)
class Evidence:
    """A fit's aggregates.

    Attributes:
        everyone: The averages of all plans, over all patients.
        supported: Those of one plan or a pair, over the patients who have support for them. There is
            none where that leaves nobody out.
        horizons: Those after each step, from the default decision. None if each plan has its own networks.
    """

    audit: Audit
    everyone: Tally
    supported: list[Tally]
    plans: dict[str, PlanEvidence]
    horizons: Horizons | None = None


def study_windows(design: Design, nuisances: Nuisances) -> list[Windows]:
    """Every patient, each with a nuisance set that was not fitted to them."""
    cohort = design.cohort
    fold_of = nuisances.spread(cohort)
    fold_of[design.part == TRAIN] = nuisances.problem.fold_of
    any_plan = Windows(nuisances, Plan("", ()), cohort, fold_of)
    return [any_plan.under(plan) for plan in design.plans.values()]


def stored_cuts(outcome: Outcome, thresholds: Sequence[float]) -> list[float]:
    cuts = [outcome.cut(threshold, above) for threshold in thresholds for above in (False, True)]
    return np.unique(cuts).tolist()


def cuts_by_measure(measures: Sequence[Measure], named: Sequence[Sequence[float]], grid: bool) -> Cuts:
    """Those of the thresholds that the user named, and perhaps of each outcome's `grid`."""
    cuts: dict[int, list[float]] = {}
    for j, measure in enumerate(measures):
        y = measure.outcome
        if measure.column is None or (y.kind == "binary" and measure.is_plain):
            cuts[j] = []
        elif y.kind == "binary":
            cuts[j] = stored_cuts(y, [0, 1])
        else:
            cuts[j] = stored_cuts(y, [*(y.grid if grid else ()), *named[measure.column]])
    return cuts


def gather_evidence(
    design: Design,
    audit: Audit,
    survey: Survey,
    by_horizon: HorizonSurvey | None,
    predictors: Mapping[str, Sequence[Predictor]],
    thresholds: Sequence[Sequence[float]],
) -> Evidence:
    """`predictors` has, for each plan, the model's own learner first and then those to compare with it."""
    encoding = design.encoding
    cuts = cuts_by_measure(survey.measures, thresholds, grid=True)
    everyone, *supported = survey.tallies(cuts, [survey.everyone, *survey.narrowed])
    held_out = survey.windows[0].select(design.part == CHECK)
    plans = {}
    for p, whole in enumerate(survey.windows):
        name = whole.plan.name
        unseen = held_out.under(whole.plan)
        checks, scores = check_outcomes(unseen, predictors[name], encoding.outcomes)
        risks, briers = check_risks(unseen, predictors[name])
        kinds = survey.shortfalls[p].kinds(whole, survey.supports[name], encoding)
        plans[name] = PlanEvidence(
            overlap=overlap_table(whole),
            balance=balance_table(whole, encoding.feature_names),
            calibration=checks,
            scores=scores + briers,
            unsupported={text: survey.count(p, rows) for text, rows in kinds.items()},
            risks=risks,
        )
    cuts = cuts_by_measure(survey.measures, thresholds, grid=False)
    horizons = None if by_horizon is None else by_horizon.horizons(cuts, survey.narrowed)
    return Evidence(audit, everyone, supported, plans, horizons)


def check_outcomes(
    unseen: Windows, predictors: Sequence[Predictor], outcomes: list[Outcome]
) -> tuple[list[Calibration], list[dict[str, Score]]]:
    problem = unseen.nuisances.problem
    seed = derive_seed(problem.seed, "calibration") >> 1
    checks = calibration(unseen, predictors[0].sample, seed) if outcomes else []
    if not checks or checks[0].verdict == "too few":
        return checks, [{} for _ in checks]
    models = {predictor.method.name: predictor.sample for predictor in predictors}
    if all(len(measured_followers(unseen.plan, cohort)[0]) for cohort in (problem.train, problem.validation)):
        models[BASELINE] = linear_sampler(unseen.plan, problem.train, problem.validation)  # type: ignore[assignment]
    return checks, doubly_robust_crps(unseen, models, seed, outcomes)


def check_risks(
    unseen: Windows, predictors: Sequence[Predictor]
) -> tuple[list[RiskCalibration], list[dict[str, Score]]]:
    if not unseen.cohort.events:
        return [], []
    risks = {x.method.name: x.risks(x.view(unseen.cohort, unseen.origins)) for x in predictors}
    checks = risk_calibration(unseen, next(iter(risks.values())))
    return checks, [{} for _ in checks] if checks[0].verdict == "too few" else doubly_robust_brier(
        unseen, risks
    )


def has_followers(nuisances: Nuisances, plan: Plan) -> bool:
    """Whether the learners that use followers alone can be fitted and stopped."""
    problem = nuisances.problem
    return all(plan.completed(cohort).any() for cohort in (problem.train, problem.validation))
