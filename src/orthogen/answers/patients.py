"""Runs a fitted model on new patients."""

from typing import TypeVar

import torch

from orthogen.answers.prediction import Prediction
from orthogen.answers.verdicts import judge_patients, require_possible
from orthogen.data.limits import MAX_DRAWN_VALUES
from orthogen.data.query import Query
from orthogen.errors import InputError
from orthogen.evaluation.support import Support, follow_network
from orthogen.learning.predictor import Predictor, at_step
from orthogen.learning.problem import Cohort, build_law
from orthogen.storage.model import FittedModel

Network = TypeVar("Network", bound=torch.nn.Module)


def predict_patients(
    model: FittedModel, query: Query, plan: str, draws: int, seed: int, force: bool, device: torch.device
) -> Prediction:
    fitted, encoding, patients = model.plans[plan], model.encoding, len(query.step)
    if patients * draws * len(encoding.outcomes) > MAX_DRAWN_VALUES:
        raise InputError(
            f"{patients} patients x {draws} draws is past the limit of {MAX_DRAWN_VALUES:,} values. "
            "Use fewer draws, or predict the patients in parts."
        )
    require_possible(encoding, plan, len(fitted.steps), query.step, past_follow_up=True)

    def restored(network: Network, title: str) -> Network:
        network.load_state_dict(model.networks[title])
        return network.to(device).eval()

    with torch.random.fork_rng([]):  # building a network draws its first weights
        laws = tuple(restored(build_law(model.shape, model.settings, model.backbone), x) for x in fitted.laws)
        follow = restored(follow_network(model.shape, model.settings.encoder), f"{plan}/support")
    predictor, cohort = Predictor(laws), Cohort.of(query.data)
    support = Support(follow, fitted.counts, model.evidence.audit.followers[plan][-1])
    mask = at_step(cohort.histories, torch.as_tensor(query.step))
    details = judge_patients(query, cohort, mask, encoding, support, len(fitted.steps))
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
