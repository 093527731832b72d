"""Bounds on an answer under hidden confounding, for the population and for single patients."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from orthogen.data.scaling import Array
from orthogen.errors import InputError
from orthogen.inference.appraisal import Widening
from orthogen.inference.choices import are_same, values_of
from orthogen.inference.estimate import RATIO, Estimate
from orthogen.inference.fitted import FittedModel
from orthogen.inference.population import Population
from orthogen.inference.prediction import Prediction
from orthogen.inference.questions import Asked, Statistic
from orthogen.inference.standing import Standing
from orthogen.inference.tilting import STRENGTHS, at_strengths, gain, has_bounds, widening_by_origin
from orthogen.inference.workings import counted_origins
from orthogen.plans.plan import Plan
from orthogen.plans.rules import Rule
from orthogen.tables.query import Query

SHOWN = (1, 1.1, 1.25, 1.5, 2, 3, 5)
SEARCHED = np.geomspace(1, STRENGTHS[-1], 461)  # half a percent apart
Bounds = tuple[Array, Array]


def choose_strengths(strengths: object) -> Array:
    try:
        values = np.atleast_1d(np.array(strengths, float))
    except (TypeError, ValueError):
        values = np.array([np.nan])
    if values.ndim != 1 or not len(values) or not ((values >= 1) & (values <= STRENGTHS[-1])).all():
        raise InputError(f"strengths must be numbers from 1 to {STRENGTHS[-1]:g}, not {strengths!r}.")
    return values


def bounded_statistic(population: Population, asked: Asked) -> Statistic:
    statistic = Statistic.of(population.model, asked)
    if not has_bounds(statistic.measure, len(population.model.encoding.roles.events)):
        raise InputError(
            f"'{statistic.measure.outcome.name}' is described among survivors, who would differ too under "
            "hidden confounding. Ask for the event, or for a threshold with or_event=True."
        )
    return statistic


def contrasted(sides: Sequence[Bounds], scale: str) -> Bounds:
    """Each plan may be as wrong as it can, the other way from the other."""
    if len(sides) == 1:
        return sides[0]
    (low, high), (other_low, other_high) = sides
    with np.errstate(divide="ignore", invalid="ignore"):
        if scale == RATIO:
            return low.clip(min=0) / other_high, high / other_low.clip(min=0)
    return low - other_high, high - other_low


def tipping(lower: Array, upper: Array, null: float) -> Array:
    """The least of the SEARCHED strengths, along the last axis, whose bounds hold `null`; or infinity."""
    holds = (lower <= null) & (upper >= null)
    found = np.where(holds.any(-1), SEARCHED[holds.argmax(-1)].round(2), np.inf)
    return np.where(np.isnan(lower[..., 0]), np.nan, found)


def e_value(ratio: float) -> float:
    """VanderWeele and Ding's, of a risk ratio."""
    ratio = max(ratio, 1 / ratio) if ratio > 0 else math.inf if ratio == 0 else math.nan
    return ratio + math.sqrt(ratio * (ratio - 1))


def widening_of(
    population: Population, stored: Sequence[Widening], standing: Standing, statistic: Statistic, plan: str
) -> Bounds:
    """How far one plan's average can fall and rise, in the user's units, at each of STRENGTHS."""
    place = standing.tally.plans[standing.columns[plan]]
    key = place, standing.tally.plans if standing.restricted else None, statistic.place, statistic.cut
    kept = next((x for x in stored if (x.plan, x.among, x.place, x.cut) == key), None)
    if kept is not None:
        down, up = kept.down, kept.up
    else:
        survey = population.patients(
            "keeps bounds only from its default decision, at the thresholds named then"
        )
        targeting = survey.targetings[place]
        starts = torch.zeros_like(survey.members)
        starts[targeting.origins] = counted_origins(survey, standing, plan)
        _, *sides = widening_by_origin(targeting, statistic.measure, statistic.cut, starts)
        down, up = (side.mean(0).double().numpy() for side in sides)
    return (
        (statistic.factor * down, statistic.factor * up)
        if statistic.factor >= 0
        else (-statistic.factor * up, -statistic.factor * down)
    )


def of_population(
    population: Population, stored: Sequence[Widening], asked: Asked, strengths: Array
) -> pd.DataFrame:
    """See `Estimator.sensitivity`."""
    statistic = bounded_statistic(population, asked)
    answer = population.estimate(asked)
    standing = population.standing(asked.plans, asked.at)
    model = population.model
    if standing.slot != model.plans[asked.plans[0]].decision or not model.request.has_same_entries(asked.at):
        stored = ()
    points = np.append(strengths, SEARCHED)
    sides = []
    for plan, value in zip(asked.plans, answer.averages or [answer.estimate], strict=False):
        down = up = np.zeros(len(STRENGTHS))
        if not math.isnan(value) and (answer.averages or len(asked.plans) == 1):  # plans may be the same
            down, up = widening_of(population, stored, standing, statistic, plan)
        ends = value - at_strengths(down, points), value + at_strengths(up, points)
        low, high = np.clip(ends, *statistic.bounds) if down.any() or up.any() else ends
        sides.append((low, high))
    lower, upper = contrasted(sides, asked.scale)
    columns = {"lower": lower, "upper": upper} | with_error(lower, upper, answer, statistic, len(asked.plans))
    shown = len(strengths)
    table = pd.DataFrame(
        {name: x[:shown] for name, x in columns.items()}, pd.Index(strengths, name="strength")
    )
    table.attrs = {"question": answer.question, "estimate": answer.estimate, "reason": answer.reason}
    if len(asked.plans) > 1:
        null = table.attrs["null"] = float(asked.scale == RATIO)
        for key, prefix in (("tipping", ""), ("interval_tipping", "interval_")):
            table.attrs[key] = float(
                tipping(columns[f"{prefix}lower"][shown:], columns[f"{prefix}upper"][shown:], null)
            )
        if statistic.is_risk:
            table.attrs |= e_values(population.estimate(asked._replace(scale=RATIO)))
    return table


def with_error(
    lower: Array, upper: Array, answer: Estimate, statistic: Statistic, plans: int
) -> dict[str, Array]:
    """Each bound, moved out as far as the estimate's interval reaches on its side."""
    if answer.scale == RATIO and answer.estimate > 0:
        ends = lower * answer.lower / answer.estimate, upper * answer.upper / answer.estimate
    else:
        ends = lower + answer.lower - answer.estimate, upper + answer.upper - answer.estimate
        low, high = statistic.bounds
        if answer.scale != RATIO:
            ends = tuple(np.clip(ends, *((low, high) if plans == 1 else (low - high, high - low))))
    return dict(zip(("interval_lower", "interval_upper"), ends, strict=True))


def e_values(ratio: Estimate) -> dict[str, float]:
    nearest = float(np.clip(1.0, ratio.lower, ratio.upper))
    return {"e_value": e_value(ratio.estimate), "interval_e_value": e_value(nearest)}


def moved_shares(model: FittedModel, query: Query, plan: Plan, prediction: Prediction) -> Tensor:
    """For each patient and step, at most the chance that the plan moves them off their natural treatment."""
    assert model.usual is not None
    cohort = query.cohort
    natural = model.usual(cohort, query.rows)
    step = plan.open_step(0)
    if step is None:
        stays = natural.gather(1, plan.assigned(cohort, 0)[query.rows, None].clamp(min=0))[:, 0]
    else:
        kept = [shares[query.rows, level] for level, shares in enumerate(step.shares_by_natural(cohort))]
        stays = (natural * torch.stack(kept, 1).nan_to_num(0)).sum(1) * (not step.changes_doses)
    later = 1 - torch.tensor(prediction.details["follow_chance"].to_numpy()).nan_to_num(0) / stays.clamp(
        min=1e-6
    )
    later = torch.ones_like(later) if plan.is_open else later.clamp(0, 1)
    moved = torch.stack([1 - stays.double(), *[later] * (plan.tau - 1)], 1)
    return moved * torch.tensor([not (isinstance(x, Rule) and x.is_usual) for x in plan.stages])


def raised(chance: Tensor, moved: Tensor, strength: Tensor, first_is_known: bool) -> Tensor:
    """The most that chances, (patients, ...), can be. Only the first step's history is known.

    The gain is concave in the chance, so at a later step it is at most that of the mean chance, and at most
    its greatest value times the share who are `moved`.
    """
    for stage in reversed(range(moved.shape[1])):
        share = moved[:, stage].view(-1, *[1] * (chance.dim() - 1))
        own = gain(chance, strength)
        is_known = stage == 0 and first_is_known
        chance = chance + (share * own if is_known else own.minimum(share * (strength - 1) / (strength + 1)))
    return chance


def patient_bounds(
    prediction: Prediction, statistic: Statistic, asked: Asked, moved: Tensor, first_is_known: bool
) -> Bounds:
    """Each is (patients, STRENGTHS)."""
    strength = torch.from_numpy(STRENGTHS)
    value = torch.tensor(values_of(prediction, statistic, asked))[:, None]
    if statistic.is_risk:
        down, up = (raised(x, moved, strength, first_is_known) - x for x in (1 - value, value))
    else:
        y = np.sort(
            prediction.samples[..., prediction.outcomes.index(statistic.measure.outcome.name)], axis=1
        )
        gaps = torch.from_numpy(np.diff(y, axis=1))
        below = (torch.arange(1, y.shape[1]) / y.shape[1]).double().expand_as(gaps)
        down, up = (
            torch.stack([((raised(x, moved, g, first_is_known) - x) * gaps).sum(1) for g in strength], 1)
            for x in (below, 1 - below)
        )
    return (value - down).numpy(), (value + up).numpy()


def of_patients(
    model: FittedModel,
    population: Population,
    query: Query,
    predict: Callable[[str], Prediction],
    asked: Asked,
    strengths: Array,
) -> pd.DataFrame:
    """See `Estimator.sensitivity`."""
    if model.usual is None:
        raise InputError("This model is of an older format. Fit it again to get a patient's bounds.")
    statistic = bounded_statistic(population, asked)
    if len({model.plans[name].tau for name in asked.plans}) > 1:
        raise InputError(
            f"Plans {' and '.join(map(repr, asked.plans))} differ in length, so they end at different times."
        )
    points = np.log(np.append(strengths, SEARCHED))
    between = np.stack([np.interp(points, np.log(STRENGTHS), unit) for unit in np.eye(len(STRENGTHS))])
    sides = []
    for name in asked.plans:
        plan = model.plans[name].predictor.plan
        prediction = predict(name)
        moved = moved_shares(model, query, plan, prediction)
        low, high = patient_bounds(prediction, statistic, asked, moved, plan.open_step(0) is None)
        sides.append((low @ between, high @ between))
    lower, upper = contrasted(sides, asked.scale)
    null = float(asked.scale == RATIO)
    if len(sides) > 1:
        same = are_same(model, query, *asked.plans) & ~np.isnan(lower[:, 0])
        lower[same] = upper[same] = null
    shown = len(strengths)
    index = pd.MultiIndex.from_product([prediction.ids, strengths], names=[prediction.ids.name, "strength"])
    table = pd.DataFrame({"lower": lower[:, :shown].ravel(), "upper": upper[:, :shown].ravel()}, index)
    if len(sides) > 1:
        table["tipping"] = tipping(lower[:, shown:], upper[:, shown:], null).repeat(shown)
    table.attrs = {"question": statistic.subject}
    return table
