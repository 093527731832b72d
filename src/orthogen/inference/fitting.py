"""Fits everything that a study needs, with the same routine as the benchmarks."""

import platform
from functools import partial
from importlib.metadata import version

from orthogen.diagnostics.atlas import fit_atlas
from orthogen.diagnostics.audit import Audit
from orthogen.diagnostics.short_histories import ShortHistories
from orthogen.diagnostics.shortfall import fit_support
from orthogen.inference.evidence import gather_evidence, has_followers, study_windows
from orthogen.inference.fitted import AnyPlan, FittedModel, FittedPlan
from orthogen.inference.horizons import HorizonSurvey
from orthogen.inference.measures import measures_of
from orthogen.inference.request import Request
from orthogen.inference.survey import Survey
from orthogen.learning.method import Method
from orthogen.learning.nuisances import Nuisances
from orthogen.learning.weights import LEARNERS
from orthogen.plans.plan import Plan
from orthogen.tables.design import Design
from orthogen.tables.fingerprints import fingerprint
from orthogen.tables.panel import Panel
from orthogen.training.runtime import Runtime

REPORTED_PACKAGES = ("orthogen", "torch", "pytorch-lightning", "numpy", "pandas")


def methods_to_fit(request: Request, nuisances: Nuisances, plan: Plan) -> list[Method]:
    """The model's own, and then those to compare with it."""
    others = [learner for learner in LEARNERS.values() if learner.name != request.method.name]
    if not has_followers(nuisances, plan):
        others = [learner for learner in others if learner.uses_continuation]
    return [request.method, *others] if request.compare else [request.method]


def steps_needed_by_any(short_histories: ShortHistories, named: list[FittedPlan]) -> int | None:
    """The most that a named plan needs, or one step at any level, which leans on the history most."""
    predictor = named[0].predictor
    levels = range(predictor.shape.levels if predictor.serves_all else 0)
    needs = [short_histories.steps_needed(predictor.under(Plan("", (level,)))) for level in levels]
    needs += [plan.steps_needed for plan in named]
    return None if None in needs else max(filter(None, needs))


def fit_study(request: Request, panel: Panel, design: Design, runtime: Runtime) -> FittedModel:
    """`design` is the request's, of this panel."""
    thresholds = request.named_thresholds(design.encoding)
    decisions = request.decisions(design)
    nuisances = Nuisances(request.problem(design, runtime))
    windows = study_windows(design, nuisances)
    short_histories = ShortHistories(design, panel.records)
    atlas, following = fit_atlas(design, windows[0]) if request.settings.method.shared else (None, None)
    plans = {}
    compared = {}
    for (name, plan), whole in zip(design.plans.items(), windows, strict=True):
        compared[name] = predictors = [
            method.predictor(nuisances, plan) for method in methods_to_fit(request, nuisances, plan)
        ]
        plans[name] = FittedPlan(
            stages=request.plans[name],
            predictor=predictors[0],
            continuation=nuisances.continuation(plan),
            support=fit_support(design, whole, following),
            decision=decisions[name],
            steps_needed=short_histories.steps_needed(predictors[0]),
        )
    encoding = design.encoding
    supports = {name: plan.support for name, plan in plans.items()}
    survey = Survey(windows, measures_of(encoding.outcomes, encoding.roles.events), supports)
    any_plan = None
    by_horizon = None
    if atlas is not None and following is not None:
        any_plan = AnyPlan(atlas, following, steps_needed_by_any(short_histories, list(plans.values())))
        slots = dict(enumerate(decisions.values()))
        by_horizon = HorizonSurvey.of(survey, slots, partial(any_plan.support, encoding))
    return FittedModel(
        request=request,
        encoding=design.encoding,
        propensities=nuisances.propensities,
        plans=plans,
        any_plan=any_plan,
        thresholds=thresholds,
        evidence=gather_evidence(design, Audit.of(panel, design), survey, by_horizon, compared, thresholds),
        fingerprint=fingerprint(design.cohort),
        versions={"python": platform.python_version()} | {name: version(name) for name in REPORTED_PACKAGES},
    )
