"""Runs a fitted model on new patients."""

from orthogen.data.limits import MAX_DRAWN_VALUES
from orthogen.errors import InputError
from orthogen.inference.fitted import FittedModel
from orthogen.inference.prediction import Prediction
from orthogen.inference.verdicts import judge_patients, require_predictable
from orthogen.tables.query import Query


def predict_patients(
    model: FittedModel, query: Query, plan: str, draws: int, seed: int, force: bool
) -> Prediction:
    fitted = model.plans[plan]
    encoding = model.encoding
    patients = len(query.step)
    if patients * draws * len(encoding.outcomes) > MAX_DRAWN_VALUES:
        raise InputError(
            f"{patients} patients x {draws} draws is past the limit of {MAX_DRAWN_VALUES:,} values. "
            "Use fewer draws, or predict the patients in parts."
        )
    require_predictable(encoding, plan, fitted.tau, query.step)
    details = judge_patients(query, encoding, plan, fitted)
    return Prediction(
        plan=plan,
        details=details,
        outcomes=encoding.outcomes,
        predictor=fitted.predictor,
        view=fitted.predictor.view(query.cohort, query.rows),
        given=query.present if force else details["supported"].to_numpy().copy(),
        draws=draws,
        seed=seed,
    )
