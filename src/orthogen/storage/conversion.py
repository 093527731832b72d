"""From a fitted model to the plain data that is saved, and back."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from orthogen.diagnostics.following import FollowNetwork
from orthogen.diagnostics.support import Support, blank_chance
from orthogen.errors import InputError
from orthogen.inference.fitted import AnyPlan, FittedModel, FittedPlan
from orthogen.inference.request import Request
from orthogen.learning.catalogue import BUILT_IN
from orthogen.learning.method import Method, Predictor
from orthogen.learning.open_start import OpenPredictor
from orthogen.learning.parts import rebuild
from orthogen.learning.problem import Blueprint, restored, state_of
from orthogen.learning.recipes import describe_method, describe_recipe, method_from, recipe_from
from orthogen.nn.laws import BernoulliLaw
from orthogen.plans.plan import Plan
from orthogen.plans.repertoire import Repertoire
from orthogen.plans.written import eligibility, resolve_plan
from orthogen.regression.crossfit import Regression
from orthogen.storage.schema import SavedModel, SavedPlan, SavedShared, SavedSupport


def to_saved(model: FittedModel) -> SavedModel:
    request = model.request
    first = next(iter(model.plans.values()))
    return SavedModel(
        method=describe_method(request.method),
        recipe=describe_recipe(request.settings, request.backbone),
        seed=request.seed,
        at=request.at,
        among=request.among,
        shape=first.predictor.shape,
        encoding=model.encoding,
        plans={name: saved_plan(plan) for name, plan in model.plans.items()},
        thresholds=model.thresholds,
        evidence=model.evidence,
        fingerprint=model.fingerprint,
        versions=model.versions,
        horizon=request.horizon,
        predictor=state_of(first.predictor.network) if first.predictor.serves_all else None,
        shared=None if model.any_plan is None else saved_shared(model.any_plan),
        contrasts=model.contrasts,
        eligible=request.eligible,
        reference=request.reference,
        usual=model.usual,
        appraisal=model.appraisal,
    )


def saved_shared(any_plan: AnyPlan) -> SavedShared:
    return SavedShared(any_plan.atlas, state_of(any_plan.following), any_plan.steps_needed)


def saved_plan(plan: FittedPlan) -> SavedPlan:
    support = plan.support
    return SavedPlan(
        stages=plan.stages,
        predictor=None if plan.predictor.serves_all else state_of(plan.predictor.network),
        support=SavedSupport(
            chance=support.network if isinstance(support.network, Regression) else None,
            network=state_of(support.network) if isinstance(support.network, BernoulliLaw) else None,
            counts=support.counts,
            followers=support.followers,
            least_chance=support.least_chance,
            barriers=support.barriers,
            barred_later=support.barred_later if isinstance(support.barred_later, Regression) else None,
            gate=support.gate,
        ),
        decision=plan.decision,
        steps_needed=plan.steps_needed,
    )


def from_saved(saved: SavedModel, own_parts: Sequence[Any], device: torch.device) -> FittedModel:
    """`own_parts` are the user's classes that the model may name."""
    build = partial(rebuild, built_in=BUILT_IN, own=own_parts)
    settings, backbone = recipe_from(saved.recipe, build)
    names = (outcome.name for outcome in saved.encoding.outcomes)
    request = Request(
        plans={name: plan.stages for name, plan in saved.plans.items()},
        method=method_from(saved.method, build),
        backbone=backbone,
        settings=settings,
        seed=saved.seed,
        thresholds=dict(zip(names, saved.thresholds, strict=True)),
        at=saved.at,
        among=saved.among,
        horizon=saved.horizon,
        subgroups=list(saved.evidence.subgroups),
        eligible=saved.eligible,
        reference=saved.reference,
    )
    vocabulary = saved.encoding.vocabulary
    eligible = eligibility(saved.eligible, vocabulary)
    named = [resolve_plan(name, stages, vocabulary, eligible) for name, stages in request.plans.items()]
    repertoire = Repertoire(saved.shape.levels, saved.horizon or max(x.tau for x in named), tuple(named))
    blueprint = Blueprint(saved.shape, request.settings, request.backbone, repertoire)
    try:
        networks = Networks(saved, request.method, blueprint, device)
        plans = {plan.name: networks.fitted(plan) for plan in named}
    except (RuntimeError, TypeError) as error:
        if not own_parts:
            raise
        raise InputError(
            f"The classes in parts= are not those that the model was fitted with: {error}"
        ) from error
    return FittedModel(
        request=request,
        encoding=saved.encoding,
        plans=plans,
        any_plan=networks.any_plan,
        contrasts=saved.contrasts,
        usual=saved.usual,
        appraisal=saved.appraisal,
        thresholds=saved.thresholds,
        evidence=saved.evidence,
        fingerprint=saved.fingerprint,
        versions=saved.versions,
    )


class Networks:
    """Restores a saved model's networks, and those that plans share only once."""

    def __init__(self, saved: SavedModel, method: Method, blueprint: Blueprint, device: torch.device) -> None:
        self.plans = saved.plans
        self.usual = saved.usual if blueprint.repertoire.open_steps else None
        self.method = method
        self.blueprint = blueprint
        self.chance = partial(restored, partial(blank_chance, blueprint), device=device)
        self.target = partial(restored, partial(method.blank, blueprint), device=device)
        self.predictor = None if saved.predictor is None else self.target(saved.predictor)
        self.any_plan = None
        if saved.shared is not None:
            following = restored(partial(FollowNetwork, blueprint), saved.shared.following, device)
            self.any_plan = AnyPlan(saved.shared.atlas, following, saved.shared.steps_needed)

    def fitted(self, plan: Plan) -> FittedPlan:
        saved = self.plans[plan.name]
        network = self.target(saved.predictor or {}) if self.predictor is None else self.predictor
        predictor = Predictor(self.method, network, self.blueprint, plan)
        return FittedPlan(
            stages=saved.stages,
            predictor=predictor if self.usual is None else OpenPredictor.of(predictor, self.usual),
            support=self._support(saved.support),
            decision=saved.decision,
            steps_needed=saved.steps_needed,
        )

    def _support(self, saved: SavedSupport) -> Support:
        return Support(
            network=saved.chance or self.chance(saved.network or {}),
            counts=saved.counts,
            followers=saved.followers,
            least_chance=saved.least_chance,
            barriers=saved.barriers,
            barred_later=saved.barred_later,
            gate=saved.gate,
        )
