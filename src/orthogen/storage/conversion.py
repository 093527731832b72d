"""From a fitted model to the plain data that is saved, and back."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from orthogen.diagnostics.support import Support, blank_chance
from orthogen.errors import InputError
from orthogen.inference.fitted import FittedModel, FittedPlan
from orthogen.inference.request import Request
from orthogen.learning.catalogue import BUILT_IN
from orthogen.learning.method import Method, Predictor
from orthogen.learning.parts import rebuild
from orthogen.learning.problem import Blueprint, restored, state_of
from orthogen.learning.propensity import blank_propensity
from orthogen.learning.recipes import describe_method, describe_recipe, method_from, recipe_from
from orthogen.storage.schema import SavedModel, SavedPlan, SavedSupport


def to_saved(model: FittedModel) -> SavedModel:
    request = model.request
    return SavedModel(
        method=describe_method(request.method),
        recipe=describe_recipe(request.settings, request.backbone),
        seed=request.seed,
        at=request.at,
        among=request.among,
        shape=model.propensities[0].shape,
        encoding=model.encoding,
        propensities=[state_of(network) for network in model.propensities],
        plans={name: saved_plan(plan) for name, plan in model.plans.items()},
        thresholds=model.thresholds,
        evidence=model.evidence,
        fingerprint=model.fingerprint,
        versions=model.versions,
    )


def saved_plan(plan: FittedPlan) -> SavedPlan:
    support = plan.support
    return SavedPlan(
        stages=plan.stages,
        predictor=state_of(plan.predictor.network),
        continuation=[[state_of(law) for law in laws] for laws in plan.continuation],
        support=SavedSupport(
            network=state_of(support.network),
            counts=support.counts,
            followers=support.followers,
            least_chance=support.least_chance,
            barriers=support.barriers,
            barred_later=None if support.barred_later is None else state_of(support.barred_later),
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
    )
    blueprint = Blueprint(saved.shape, request.settings, request.backbone)
    try:
        propensities = [restored(lambda: blank_propensity(blueprint), x, device) for x in saved.propensities]
        plans = {name: plan_from(x, request.method, blueprint, device) for name, x in saved.plans.items()}
    except (RuntimeError, TypeError) as error:
        if not own_parts:
            raise
        raise InputError(
            f"The classes in parts= are not those that the model was fitted with: {error}"
        ) from error
    return FittedModel(
        request=request,
        encoding=saved.encoding,
        propensities=propensities,
        plans=plans,
        thresholds=saved.thresholds,
        evidence=saved.evidence,
        fingerprint=saved.fingerprint,
        versions=saved.versions,
    )


def plan_from(saved: SavedPlan, method: Method, blueprint: Blueprint, device: torch.device) -> FittedPlan:
    stage = partial(restored, partial(blueprint.law, blueprint.settings.continuation), device=device)
    chance = partial(restored, partial(blank_chance, blueprint), device=device)
    network = restored(partial(method.blank, blueprint), saved.predictor, device)
    support = saved.support
    return FittedPlan(
        stages=saved.stages,
        predictor=Predictor(method, network, blueprint.shape),
        continuation=[[stage(state) for state in states] for states in saved.continuation],
        support=Support(
            network=chance(support.network),
            counts=support.counts,
            followers=support.followers,
            least_chance=support.least_chance,
            barriers=support.barriers,
            barred_later=None if support.barred_later is None else chance(support.barred_later),
        ),
        decision=saved.decision,
        steps_needed=saved.steps_needed,
    )
