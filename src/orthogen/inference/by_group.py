"""One population answer for each subgroup."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from orthogen.inference.estimate import RATIO, Estimate
from orthogen.inference.evidence import Tallies
from orthogen.inference.population import Population
from orthogen.inference.questions import Asked
from orthogen.readers.cells import fold
from orthogen.tables.starts import FIRST, POOLED
from orthogen.tables.subgroups import subgroups_of

COLUMNS = ("estimate", "lower", "upper", "se", "patients", "followers", "effective", "reason")


def spelling(by: object) -> str:
    return "".join(fold(by).split())


def subpopulations(whole: Population, by: str) -> dict[str, Population]:
    """By label. They use the stored averages where the model has them."""
    stored = next(
        (x for name, x in whole.model.evidence.subgroups.items() if spelling(name) == spelling(by)), None
    )
    if stored is not None and whole.survey is None:
        return {label: replace(whole, tallies=tallies) for label, tallies in stored.items()}
    named = ", ".join(whole.model.evidence.subgroups) or "none"
    survey = whole.patients(
        f"keeps only the subgroups that were named in subgroups= when it was fitted ({named})"
    )
    means: dict[int, list[float]] = {place: [] for place in range(len(survey.measures))}
    found = {}
    for label, group in subgroups_of(
        by, survey.design, next(iter(whole.model.plans.values())).decision
    ).items():
        patients = survey.within(group.rows)
        tallies = (stored or {}).get(label) or Tallies.of(patients, means, None, group.described)
        found[label] = replace(whole, tallies=tallies, survey=lambda patients=patients: patients)  # type: ignore[misc]
    return found


def answers_by(whole: Population, by: str, asked: Asked, horizon: int | None) -> dict[str, Estimate]:
    """Without the groups that have nobody at the decision."""
    answers = {label: x.estimate(asked, horizon) for label, x in subpopulations(whole, by).items()}
    return {label: answer for label, answer in answers.items() if answer.patients}


def table_by(whole: Population, by: str, asked: Asked, horizon: int | None) -> pd.DataFrame:
    answers = answers_by(whole, by, asked, horizon)
    rows = [[getattr(answer, column) for column in COLUMNS] for answer in answers.values()]
    table = pd.DataFrame(rows, pd.Index(list(answers), name=by), COLUMNS)
    first = whole.estimate(asked, horizon)
    slot = whole.standing(asked.plans, asked.at).slot
    are_independent = (slot != POOLED or asked.at == FIRST) and whole.model.encoding.roles.cluster is None
    table.attrs = {
        "question": first.question,
        "decision_time": first.decision_time,
        "outcome_time": first.outcome_time,
        "estimates": answers,
        "p_value": chance_of_spread(table, asked.scale == RATIO) if are_independent else np.nan,
        "note": first.note,
    }
    return table


def chance_of_spread(table: pd.DataFrame, are_ratios: bool) -> float:
    """Cochran's test that the groups which have an answer all have the same one."""
    given = table[table["se"].between(0, np.inf, inclusive="neither")]
    if len(given) < 2:
        return np.nan
    values = np.log(given["estimate"]) if are_ratios else given["estimate"]
    weights = given["se"] ** -2
    return float(chdtrc(len(given) - 1, weights @ (values - np.average(values, weights=weights)) ** 2))
