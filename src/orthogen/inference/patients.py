"""Runs a fitted model on new patients."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import torch

from orthogen.data.limits import MAX_DRAWN_VALUES
from orthogen.diagnostics.shortfall import BARRED_LATER_NETWORK
from orthogen.diagnostics.support import Support, follow_network
from orthogen.errors import InputError
from orthogen.inference.blanks import hangs_on_blanks
from orthogen.inference.fitted import FittedModel
from orthogen.inference.prediction import Prediction
from orthogen.inference.verdicts import judge_patients, require_predictable
from orthogen.learning.predictor import Predictor, at_step
from orthogen.learning.problem import Cohort, build_law
from orthogen.nn.laws import BernoulliLaw
from orthogen.tables.query import Query

Network = TypeVar("Network", bound=torch.nn.Module)


def restored(model: FittedModel, title: str, build: Callable[[], Network], device: torch.device) -> Network:
    with torch.random.fork_rng([]):  # building a network draws its first weights
        network = build()
    network.load_state_dict(model.networks[title])
    return network.to(device).eval()


def saved_support(model: FittedModel, plan: str, device: torch.device) -> Support:
    def network(title: str) -> BernoulliLaw:
        return restored(model, title, lambda: follow_network(model.shape, model.settings.encoder), device)

    fitted = model.plans[plan]
    later = f"{plan}/{BARRED_LATER_NETWORK}"
    return Support(
        network=network(f"{plan}/support"),
        counts=fitted.counts,
        followers=model.evidence.audit.followers[plan][-1],
        least_chance=fitted.least_chance,
        barriers=fitted.barriers,
        barred_later=network(later) if later in model.networks else None,
    )


def predict_patients(
    model: FittedModel, query: Query, plan: str, draws: int, seed: int, force: bool, device: torch.device
) -> Prediction:
    fitted, encoding, patients = model.plans[plan], model.encoding, len(query.step)
    if patients * draws * len(encoding.outcomes) > MAX_DRAWN_VALUES:
        raise InputError(
            f"{patients} patients x {draws} draws is past the limit of {MAX_DRAWN_VALUES:,} values. "
            "Use fewer draws, or predict the patients in parts."
        )
    require_predictable(encoding, plan, len(fitted.steps), query.step)
    build = partial(build_law, model.shape, model.settings, model.backbone)
    predictor = Predictor(tuple(restored(model, title, build, device) for title in fitted.laws))
    cohort = Cohort.of(query.data)
    mask = at_step(cohort.histories, torch.as_tensor(query.step))
    blanks = hangs_on_blanks(query, encoding, predictor)
    details = judge_patients(query, cohort, mask, model, plan, saved_support(model, plan, device), blanks)
    given = query.present if force else details["supported"].to_numpy().copy()
    return Prediction(
        plan,
        details,
        encoding.outcomes,
        predictor,
        predictor.encode(cohort.histories, mask),
        given,
        draws,
        seed,
    )
