"""Fits a study: regressions for its population, and then the benchmarks' networks for its patients."""

import platform
from dataclasses import replace
from importlib.metadata import version
from typing import Any

from orthogen.diagnostics.atlas import fit_atlas
from orthogen.diagnostics.audit import Audit
from orthogen.diagnostics.short_histories import ShortHistories
from orthogen.inference.appraising import appraise
from orthogen.inference.checks import Checker, can_fit
from orthogen.inference.contrasts import stored_contrasts
from orthogen.inference.evidence import cuts_by_measure, gather_evidence
from orthogen.inference.fitted import AnyPlan, FittedModel, FittedPlan, FittedStudy, NamedPlan
from orthogen.inference.request import Request
from orthogen.inference.survey import Survey, study_windows
from orthogen.learning.method import Method
from orthogen.learning.nuisances import Nuisances
from orthogen.learning.open_start import OpenPredictor
from orthogen.learning.usual import Usual
from orthogen.learning.weights import LEARNERS
from orthogen.plans.plan import Plan
from orthogen.tables.fingerprints import fingerprint
from orthogen.tables.panel import Panel
from orthogen.training.runtime import Runtime

REPORTED_PACKAGES = ("orthogen", "torch", "pytorch-lightning", "numpy", "pandas")


def methods_to_fit(request: Request, nuisances: Nuisances, plan: Plan) -> list[Method]:
    """The model's own, and then those to compare with it."""
    others = [learner for learner in LEARNERS.values() if learner.name != request.method.name]
    if not can_fit(nuisances, plan):
        others = [learner for learner in others if learner.uses_continuation]
    return [request.method, *others] if request.compare else [request.method]


def steps_needed_by_any(short_histories: ShortHistories, named: list[FittedPlan]) -> int | None:
    """The most that a named plan needs, or one step at any level, which leans on the history most."""
    predictor = named[0].predictor
    levels = range(predictor.shape.levels if predictor.serves_all else 0)
    needs = [short_histories.steps_needed(predictor.under(Plan("", (level,)))) for level in levels]
    needs += [plan.steps_needed for plan in named]
    return None if None in needs else max(filter(None, needs))


def fit_study(request: Request, panel: Panel, survey: Survey) -> FittedStudy:
    """The population's answers. The `survey` is of the request's design for this panel."""
    design = survey.design
    thresholds = request.named_thresholds(design.encoding)
    decisions = request.decisions(design)
    audit = Audit.of(panel, design)
    return FittedStudy(
        request=request,
        encoding=design.encoding,
        plans={
            name: NamedPlan(request.plans[name], survey.supports[name], x) for name, x in decisions.items()
        },
        thresholds=thresholds,
        evidence=gather_evidence(survey, audit, list(decisions.values()), thresholds, request.subgroups),
        fingerprint=fingerprint(design.cohort),
        versions={"python": platform.python_version()} | {name: version(name) for name in REPORTED_PACKAGES},
    )


def fit_model(study: FittedStudy, panel: Panel, survey: Survey, runtime: Runtime) -> FittedModel:
    """Adds all that answers for single patients, and checks it."""
    request = study.request
    design = survey.design
    nuisances = Nuisances(request.problem(design, runtime))
    windows = study_windows(design, nuisances, survey.windows[0].chances)
    short_histories = ShortHistories(design, panel.records)
    predictors = {
        name: [method.predictor(nuisances, plan) for method in methods_to_fit(request, nuisances, plan)]
        for name, plan in design.plans.items()
    }
    usual = Usual.of(survey.regressor)
    if any(plan.is_open for plan in design.plans.values()):
        predictors = {name: [OpenPredictor.of(x, usual) for x in own] for name, own in predictors.items()}
    plans = {
        name: FittedPlan(
            stages=plan.stages,
            support=plan.support,
            decision=plan.decision,
            predictor=predictors[name][0],
            steps_needed=short_histories.steps_needed(predictors[name][0]),
        )
        for name, plan in study.plans.items()
    }
    any_plan = None
    if request.settings.method.shared:
        needed = steps_needed_by_any(short_histories, list(plans.values()))
        any_plan = AnyPlan(*fit_atlas(design, windows), needed)
    checker = Checker(design, windows, request.method)
    checked = {name: checker.checked(x, predictors[name]) for name, x in study.evidence.plans.items()}
    named = cuts_by_measure(survey.measures, study.thresholds, grid=False)
    parts: dict[str, Any] = vars(study) | {"plans": plans, "evidence": replace(study.evidence, plans=checked)}
    return FittedModel(
        **parts,
        any_plan=any_plan,
        usual=usual,
        appraisal=appraise(study, panel, survey, {name: own[0] for name, own in predictors.items()}),
        contrasts=stored_contrasts(survey, named, [plan.decision for plan in plans.values()]),
    )
