"""Sets plans side by side for single patients, and says where the data can tell them apart."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from orthogen.data.scaling import Array
from orthogen.errors import InputError
from orthogen.inference.contrasts import Contrast, Contraster, SecondOpinion
from orthogen.inference.fitted import FittedModel
from orthogen.inference.heterogeneity import Heterogeneity
from orthogen.inference.intervals import widened
from orthogen.inference.population import Population
from orthogen.inference.prediction import Prediction
from orthogen.inference.questions import Asked, Statistic
from orthogen.tables.query import Query
from orthogen.tables.starts import FIRST

CANNOT_TELL = "cannot tell"
REFERENCE = "reference"
SAME = "same"
WITHHELD = "withheld"
WORDS = {None: ("lower", "higher"), "lower": ("better", "worse"), "higher": ("worse", "better")}
"""By what is preferred, the verdicts on a plan whose value is lower than the reference's, and higher."""
FALSE_VERDICTS = 0.05  # for one patient, over all the plans that are compared
NOT_KEPT = "keeps this only for means, events and the thresholds that were named when it was fitted"
TOO_FEW = "too few patients in the data follow both plans to tell them apart"


class Stored(NamedTuple):
    """Finds a pair's contrast among a model's, and otherwise from its training patients."""

    population: Population
    contrasts: Sequence[Contrast]
    statistic: Statistic

    def pair(self, plans: Sequence[str]) -> tuple[int, int]:
        first, second = sorted(list(self.population.model.plans).index(name) for name in plans)
        return first, second

    def find(self, plans: Sequence[str]) -> Contrast | None:
        wanted = list(self.pair(plans)), self.statistic.place, self.statistic.cut
        return next((x for x in self.contrasts if (x.plans, x.place, x.cut) == wanted), None)

    def contraster(self, lacks: str) -> Contraster:
        return Contraster(self.population.patients(lacks), self.statistic.place, self.statistic.cut)


def heterogeneity(population: Population, contrasts: Sequence[Contrast], asked: Asked) -> Heterogeneity:
    model = population.model
    statistic = Statistic.of(model, asked)
    slot = population.standing(asked.plans, asked.at).slot
    plan = model.plans[asked.plans[0]]
    population.require_recorded(statistic, slot, plan.tau)
    if asked.plans[0] == asked.plans[1]:
        raise InputError(f"Plan '{asked.plans[0]}' is its own reference. Name another.")
    stored = Stored(population, contrasts, statistic)
    is_default = slot == plan.decision and (asked.at == FIRST) == (model.request.at == FIRST)
    kept = stored.find(asked.plans) if is_default else None
    if kept is None:
        variation = stored.contraster(f"{NOT_KEPT}, from its default decision").variation(
            stored.pair(asked.plans), slot
        )
    else:
        variation = kept.variation
    return Heterogeneity.of(statistic.question(model.encoding, asked, slot, plan.tau), variation)


def compared_plans(model: FittedModel, reference: str, plans: Sequence[object] | None) -> list[str]:
    """The reference, and then the others: by default all of its length."""
    tau = model.plans[reference].tau
    names = (
        [name for name, x in model.plans.items() if x.tau == tau]
        if plans is None
        else map(model.named, plans)
    )
    others = [name for name in dict.fromkeys(names) if name != reference]
    if not others:
        raise InputError(f"There is no other plan of {tau} steps to compare with '{reference}'.")
    for name in others:
        if model.plans[name].tau != tau:
            raise InputError(
                f"Plans '{name}' and '{reference}' differ in length, so they end at different times."
            )
    return [reference, *others]


def values_of(prediction: Prediction, statistic: Statistic, asked: Asked) -> Array:
    name = statistic.measure.outcome.name
    if statistic.measure.column is None:
        return statistic.offset + statistic.factor * prediction.risk(name).to_numpy()
    if asked.threshold is None:
        return pd.DataFrame(prediction.mean())[name].to_numpy()
    value, above = asked.threshold
    return prediction.prob(
        below=None if above else value, above=value if above else None, outcome=name, or_event=asked.or_event
    ).to_numpy()


def compare_plans(
    model: FittedModel,
    population: Population,
    query: Query,
    predict: Callable[[str], Prediction],
    asked: Asked,
    prefer: str | None,
) -> pd.DataFrame:
    """The first of the `asked` plans is the reference. See `Estimator.compare_plans`."""
    if prefer not in list(WORDS):
        raise InputError(f'prefer must be "lower" or "higher", not {prefer!r}.')
    statistic = Statistic.of(model, asked)
    reference, *others = asked.plans
    opinions = second_opinions(Stored(population, model.contrasts, statistic), reference, others)
    critical = -ndtri(FALSE_VERDICTS / 2 / len(others))
    base = predict(reference)
    base_value = values_of(base, statistic, asked)
    tables = {reference: own_columns(base, base_value, base_value, REFERENCE)}
    for name in others:
        prediction = predict(name)
        table = own_columns(prediction, values_of(prediction, statistic, asked), base_value, SAME)
        is_own_fault = (table["reason"] != "") | base.supported
        table["reason"] = table["reason"].where(is_own_fault, f"under '{reference}', " + base.reason)
        differs = table["difference"].notna().to_numpy() & ~are_same(model, query, name, reference)
        table.loc[differs, ["lower", "upper"]] = np.nan
        table.loc[differs, "verdict"] = CANNOT_TELL
        judged = differs & (table["reason"] == "").to_numpy()
        opinion = opinions[name]
        if opinion is None:
            table.loc[judged, "reason"] = TOO_FEW
        elif judged.any():
            lower, upper = error_range(
                opinion, query, judged, table["difference"].to_numpy(), statistic, critical
            )
            low, high = statistic.bounds
            table.loc[judged, "lower"] = np.maximum(lower, low - base_value[judged])
            table.loc[judged, "upper"] = np.minimum(upper, high - base_value[judged])
            table.loc[judged, "verdict"] = np.select([upper < 0, lower > 0], WORDS[prefer], CANNOT_TELL)
        tables[name] = table
    order = pd.MultiIndex.from_product([base.ids, asked.plans], names=[base.ids.name, "plan"])
    whole = pd.concat(tables, names=["plan"]).swaplevel().reindex(order)
    among = " among those still at risk" if model.encoding.roles.events and statistic.measure.is_plain else ""
    whole.attrs = {
        "question": statistic.subject + among,
        "reference": reference,
        "is_risk": statistic.is_risk,
        "note": statistic.note(model, asked.plans),
    }
    return whole


def own_columns(prediction: Prediction, value: Array, base: Array, verdict: str) -> pd.DataFrame:
    """As for a plan that cannot differ from the reference. It has this `verdict` unless it is withheld."""
    difference = value - base
    is_given = ~np.isnan(difference)
    none = np.where(is_given, 0.0, np.nan)
    columns = {"value": value, "difference": difference, "lower": none, "upper": none}
    table = pd.DataFrame(columns, prediction.ids)
    table["verdict"] = np.where(is_given, verdict, WITHHELD)
    is_unrecorded = prediction.supported & np.isnan(value)
    table["reason"] = prediction.reason.mask(
        is_unrecorded, "the study does not record the outcome at that time"
    )
    return table


def second_opinions(stored: Stored, reference: str, others: list[str]) -> Mapping[str, SecondOpinion | None]:
    """On each plan minus the reference."""
    names = list(stored.population.model.plans)
    contraster = None
    found = {}
    for name in others:
        if kept := stored.find([name, reference]):
            opinion = kept.opinion
        else:
            contraster = contraster or stored.contraster(NOT_KEPT)
            opinion = contraster.opinion(stored.pair([name, reference]))
        if opinion is not None and names.index(name) > names.index(reference):
            regression = opinion.regression
            opinion = replace(opinion, regression=replace(regression, coefficients=-regression.coefficients))
        found[name] = opinion
    return found


def are_same(model: FittedModel, query: Query, *names: str) -> np.ndarray:
    """For each patient, whether two plans are bound to give the same treatments."""
    rows = np.flatnonzero(query.rows.numpy())
    predictors = [model.plans[name].predictor for name in names]
    first, second = (x.blueprint.repertoire.courses(query.cohort, rows, x.plan).steps for x in predictors)
    return (first == second).all(1).numpy()


def error_range(
    opinion: SecondOpinion,
    query: Query,
    patients: np.ndarray,
    predicted: Array,
    statistic: Statistic,
    critical: float,
) -> tuple[Array, Array]:
    """The second opinion's interval for a mask of `patients`, stretched to hold the `predicted` one."""
    centre, se = (
        part.numpy() for part in opinion(query.cohort, np.flatnonzero(query.rows.numpy())[patients])
    )
    centre = statistic.factor * centre
    margin = abs(statistic.factor) * widened(critical, opinion.freedom) * se
    lower = np.minimum(centre - margin, predicted[patients])
    upper = np.maximum(centre + margin, predicted[patients])
    return lower, upper


def of_patients(table: pd.DataFrame, ids: Sequence[object]) -> pd.DataFrame:
    """Some patients' rows of a comparison."""
    written = table.index.get_level_values(0).astype(str)
    wanted = [str(id).strip() for id in ids]
    for id in wanted:
        if id not in written:
            raise InputError(f"Column '{table.index.names[0]}' has no patient '{id}'.")
    return table[written.isin(wanted)]
