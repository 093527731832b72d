"""Runs a fitted model on new patients."""

from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from orthogen.data.limits import MAX_DRAWN_VALUES, MAX_PLAN_STEPS
from orthogen.errors import InputError
from orthogen.inference.fitted import FittedModel
from orthogen.inference.prediction import Prediction
from orthogen.inference.risks import Risks
from orthogen.inference.verdicts import judge_patients, require_predictable
from orthogen.learning.open_start import told
from orthogen.plans.plan import Plan
from orthogen.plans.written import is_course, is_list, resolve_plan, written_plans
from orthogen.tables.query import Query


def asked_plan(model: FittedModel, plan: Any, horizon: int | None) -> Plan:
    """The first `horizon` steps of a named plan or of a list. A list is named by its levels."""
    if is_list(plan) or (is_course(plan) and str(plan) not in model.plans):
        name = f"[{', '.join(map(str, islice(plan, MAX_PLAN_STEPS)))}]" if is_list(plan) else str(plan)
        eligible: Any = next(iter(model.plans.values())).predictor.plan.eligible
        whole = resolve_plan(name, written_plans({name: plan})[name], model.encoding.vocabulary, eligible)
    else:
        whole = model.plans[model.named(plan)].predictor.plan
    if horizon is not None and horizon > whole.tau:
        raise InputError(
            f"horizon is {horizon}, and plan '{whole.name}' ends after step {whole.tau}. "
            "Give a list with a level for every step."
        )
    return whole.first(horizon or whole.tau)


def predict_patients(
    model: FittedModel, query: Query, plan: Plan, draws: int, seed: int, force: bool, natural: Any = None
) -> Prediction:
    encoding = model.encoding
    fitted = model.for_patients(plan)
    if natural is not None:
        fitted = replace(fitted, predictor=told(fitted.predictor, natural, encoding.treatments))
    patients = len(query.step)
    if patients * draws * max(len(encoding.outcomes), 1) > MAX_DRAWN_VALUES:
        raise InputError(
            f"{patients} patients x {draws} draws is past the limit of {MAX_DRAWN_VALUES:,} values. "
            "Use fewer draws, or predict the patients in parts."
        )
    require_predictable(encoding, plan.name, fitted.tau, query.step)
    details = judge_patients(query, encoding, fitted)
    given = query.present if force else details["supported"].to_numpy().copy()
    measured = [step for step in np.unique(query.step) if encoding.measures(step, plan.tau)]
    risks = None
    if encoding.roles.events:
        risks = Risks(encoding.roles.events, fitted.predictor, query.cohort, query.rows, given)
    return Prediction(
        plan=plan.name,
        details=details,
        outcomes=encoding.outcomes,
        predictor=fitted.predictor,
        view=fitted.predictor.view(query.cohort, query.rows),
        given=given & np.isin(query.step, measured),
        withheld=int((~given).sum()),
        risks=risks,
        draws=draws,
        seed=seed,
        note=model.note,
    )
