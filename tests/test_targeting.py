"""The targeted estimator and its intervals, against plain versions, enumeration and known truth."""

import math
from itertools import product

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from scipy.stats import binom

import orthogen as og
from orthogen.benchmarks.small_studies import PROCESSES
from orthogen.inference import averages, intervals, survey
from orthogen.inference.intervals import Side, Z
from orthogen.learning.expectations import Expectations
from orthogen.plans.ratios import Chances

CURVED = PROCESSES["curved"]
PLANS = {"on": [1, 1], "off": [0, 0]}
ROLES = {"id": "id", "time": "t", "treatment": "A", "covariates": ["L"]}


def quick(plans, panel, **options):
    return og.Estimator(plans, compare=False, **options).fit(panel)


def of_process(process, seed=100, patients=None, **options):
    return quick(process.plans, og.Panel(process.table(seed, patients), **process.roles), **options)


def next_state(state, level):
    return 0.25 + 0.5 * state - 0.15 * level


def hazard(state, level):
    return 0.08 + 0.25 * state - 0.05 * level


def discrete_table(patients, with_deaths):
    """Two steps. The state drives treatment, death, and a loss that comes after surviving a step."""
    rng = np.random.default_rng(100)
    state = 1 * (rng.random(patients) < 0.5)
    present = np.ones(patients, bool)
    rows = []
    for step in range(2):
        level = 1 * (rng.random(patients) < 0.25 + 0.5 * state)
        died = (rng.random(patients) < hazard(state, level)) & with_deaths
        following = 1 * (rng.random(patients) < next_state(state, level))
        y = np.where(died, np.nan, 2.0 * following + state + rng.standard_normal(patients))
        row = {"id": np.arange(patients), "t": step, "L": state, "A": level, "died": 1 * died, "Y": y}
        rows.append(pd.DataFrame(row)[present])
        present &= ~died & (rng.random(patients) > 0.05 + 0.3 * state)
        state = following
    return pd.concat(rows)


def enumerated(level, with_deaths):
    """The risk of death, and the survivors' mean."""
    alive = total = 0.0
    for first, second in product((0, 1), repeat=2):
        chance = 0.5 * (next_state(first, level) if second else 1 - next_state(first, level))
        chance *= ((1 - hazard(first, level)) * (1 - hazard(second, level))) ** with_deaths
        alive += chance
        total += chance * (2 * next_state(second, level) + second)
    return 1 - alive, total / alive


def spoil(monkeypatch, nuisance):
    if nuisance == "chances":
        halves = lambda regressor: Chances(*(0.5 * x for x in Chances.certain(regressor.cohort)))  # noqa: E731
        monkeypatch.setattr(survey, "regressed_chances", halves)
    if nuisance == "expectations":
        monkeypatch.setattr(
            Expectations, "mean_after", lambda self, rest, options, column: torch.ones(len(options.row), 1)
        )
        monkeypatch.setattr(
            Expectations,
            "_shares",
            lambda self, fits, options: torch.full((len(options.row), len(fits)), 0.4),
        )


@pytest.mark.parametrize("with_deaths", [False, True])
@pytest.mark.parametrize("wrong", [[], ["chances"], ["expectations"], ["chances", "expectations"]])
def test_it_is_right_if_either_nuisance_is(monkeypatch, wrong, with_deaths):
    for nuisance in wrong:
        spoil(monkeypatch, nuisance)
    events = {"event": "died"} if with_deaths else {}
    table = discrete_table(12_000, with_deaths)
    panel = og.Panel(table, **ROLES, outcome="Y", after_treatment=["Y", *events.values()], **events)
    model = quick({"on": [1, 1]}, panel)
    risk, mean = enumerated(1, with_deaths)
    answers = [(model.average("on", outcome="Y"), mean)]
    answers += [(model.average("on", outcome="died"), risk)] if with_deaths else []
    for answer, truth in answers:
        assert (abs(answer.estimate - truth) < 3 * answer.se) == (len(wrong) < 2) and answer.se < 0.07


def test_estimate_and_error_equal_a_plain_targeted_estimator():
    model = of_process(CURVED)
    patients = model._fit.survey()
    targeting = patients.targetings[0]
    stages = targeting.windows.plan.stages
    y = patients.design.encoding.outcomes[0]
    table = CURVED.table(100).pivot(index="id", columns="t")
    value = ((table["Y"][2] - y.mean) / y.scale).to_numpy()
    chances = targeting.windows.chances.treatment[:, stages[0]].view(-1, 4)[:, :3].double().numpy()
    uncapped = np.cumprod((table["A"].to_numpy() == 1) / chances, 1)
    followers = (uncapped > 0).sum(0)
    ratios = uncapped.clip(max=np.maximum.accumulate(np.maximum(0.5 * followers**0.5, 3) * 1000 / followers))
    errors = 0.0
    for stage in (2, 1, 0):
        predicted = targeting.expectations.mean(stages[stage:], np.arange(1000) * 4 + stage, 0).numpy()
        share = ratios[:, stage] / ratios[:, stage].sum()
        predicted = predicted + share @ (value - predicted)
        stretched = np.minimum(uncapped, 2 * ratios)[:, stage] / ratios[:, stage].mean()
        errors += stretched * (value - predicted) / (1 - share)
        value = predicted
    answer = model.average("on", force=True)
    assert answer.estimate == pytest.approx(y.mean + y.scale * value.mean(), abs=1e-5)
    assert answer.se == pytest.approx(y.scale * pd.Series(value + errors).sem(), rel=1e-4)
    assert model.weights("on")["weight"].to_numpy() == pytest.approx(ratios[:, 2], rel=1e-5)
    assert model.influence("on").to_numpy() == pytest.approx(
        y.scale * (value + errors - np.mean(value + errors)), abs=1e-3
    )


def test_curved_confounding_is_adjusted_for():
    """A linear adjustment is off by about 0.5."""
    truth = CURVED.outcomes(1, 100_000).iloc[:, -1].mean() - CURVED.outcomes(0, 100_000).iloc[:, -1].mean()
    effects = [of_process(CURVED, seed).effect("on", "off", force=True) for seed in range(100, 108)]
    assert np.mean([effect.estimate for effect in effects]) == pytest.approx(truth, abs=0.1)
    assert sum(effect.lower < truth < effect.upper for effect in effects) >= 7


def test_the_seed_hardly_matters_and_nor_does_the_learner():
    process = PROCESSES["linear"]
    panel = og.Panel(process.table(100), **process.roles)
    effects = [quick(process.plans, panel, seed=seed).effect("on", "off") for seed in range(5)]
    assert 0 < np.std([effect.estimate for effect in effects], ddof=1) < effects[0].se / 5
    assert quick(process.plans, panel, learner="naive").effect("on", "off") == effects[0]


def test_population_answers_train_no_network(monkeypatch):
    monkeypatch.setattr("orthogen.estimator.fit_model", lambda *_: pytest.fail("it trained"))
    model = of_process(PROCESSES["survival"], patients=400)
    assert model.curve("on", force=True)["estimate"].is_monotonic_increasing
    assert len(model.overlap("on")) == 4 and model.heterogeneity("on", "off").patients > 300


def test_a_threshold_does_not_depend_on_the_others_or_on_how_many_are_taken_at_once(monkeypatch):
    alone = of_process(CURVED, patients=400)
    monkeypatch.setattr(averages, "VALUES_AT_ONCE", 10_000)
    named = of_process(CURVED, patients=400, thresholds=[0.123])
    first, second = (model.effect("on", "off", below=0.123, force=True) for model in (alone, named))
    assert (first.estimate, first.lower) == pytest.approx((second.estimate, second.lower), abs=1e-4)
    pd.testing.assert_frame_equal(alone.cdf("on"), named.cdf("on"), atol=3e-3)


@pytest.mark.parametrize("seed", range(100, 104))
def test_a_hundred_patients_get_a_risk_in_range_with_a_wide_interval(seed):
    model = of_process(PROCESSES["rare binary"], seed, patients=100)
    for plan in model.plans:
        risk = model.average(plan, force=True)
        assert 0 <= risk.lower <= risk.estimate < risk.upper <= 1 and risk.upper > 0.1


def mean_side(value, se):
    return Side(value, se, math.inf, math.inf, 0.0, is_risk=False)


@given(st.floats(1, 9), st.floats(1, 9), st.floats(0.01, 0.4), st.floats(0.01, 0.4), st.floats(-0.9, 0.9))
def test_for_means_a_difference_is_walds_and_a_ratio_fiellers(top, bottom, top_se, bottom_se, correlation):
    sides = mean_side(top, top_se), mean_side(bottom, bottom_se)

    def score(ratio):
        variance = top_se**2 + (ratio * bottom_se) ** 2 - 2 * ratio * correlation * top_se * bottom_se
        return (top - ratio * bottom) / math.sqrt(variance)

    ratio = intervals.ratio(*sides, correlation, Z)
    assert [score(ratio.lower), score(ratio.upper)] == pytest.approx([Z, -Z])
    difference = intervals.difference(*sides, correlation, Z)
    assert (difference.upper - difference.value) * score(1) == pytest.approx(Z * (top - bottom), abs=1e-9)


@pytest.mark.parametrize(("size", "risks"), [(20, (0.3, 0.1)), (60, (0.02, 0.06)), (150, (0.5, 0.97))])
def test_by_enumeration_intervals_of_risks_cover_even_with_few_events(size, risks):
    sides = [
        Side(k / size, math.sqrt(k * (size - k) / size**3), size, math.inf, 1.0, True)
        for k in range(size + 1)
    ]
    first, second = (binom.pmf(range(size + 1), size, risk) for risk in risks)
    covered = np.zeros(3)
    for i, j in product(np.flatnonzero(first > 1e-5), np.flatnonzero(second > 1e-5)):
        answers = [intervals.average(sides[i], Z), intervals.difference(sides[i], sides[j], 0, Z)]
        answers.append(intervals.ratio(sides[i], sides[j], 0, Z) if j else intervals.Numbers(1, 0, math.inf))
        truths = risks[0], risks[0] - risks[1], risks[0] / risks[1]
        covered += (
            first[i]
            * second[j]
            * np.array([x.lower <= t <= x.upper for x, t in zip(answers, truths, strict=True)])
        )
    assert ((covered > 0.93) & (covered < 0.995)).all()


def test_ratios_are_of_the_two_averages_and_refused_where_they_mean_nothing():
    model = of_process(CURVED)
    ratio = model.effect("on", "off", below=0, scale="ratio", force=True)
    on, off = (model.average(plan, below=0, force=True).estimate for plan in model.plans)
    assert (
        ratio.estimate == pytest.approx(on / off)
        and ratio.averages == (on, off)
        and "over 'off'" in ratio.question
    )
    inverse = model.effect("off", "on", below=0, scale="ratio", force=True)
    assert (inverse.lower, inverse.upper) == pytest.approx((1 / ratio.upper, 1 / ratio.lower))
    assert model.effect("on", "on", scale="ratio").upper == 1
    for question, reason in (({}, "not clearly above 0"), ({"below": -99}, "estimated as 0")):
        refused = model.effect("on", "off", scale="ratio", force=True, **question)
        assert np.isnan(refused.estimate) and reason in refused.reason
    with pytest.raises(og.InputError, match="scale must be"):
        model.effect("on", "off", scale="odds")


def test_a_thin_tail_withholds_nothing_and_a_large_one_does():
    def answer(steepness):
        rng = np.random.default_rng(100)
        state = rng.standard_normal(600)
        level = 1 * (rng.random(600) < expit(steepness * state))
        table = pd.DataFrame(
            {"id": range(600), "t": 0, "L": state, "A": level, "Y": state + rng.standard_normal(600)}
        )
        model = quick({"on": [1]}, og.Panel(table, **ROLES, outcome="Y", after_treatment=["Y"]))
        return model.average("on"), float((model._fit.survey().shortfalls[0].weight > 0).sum()) / 600

    slight, share = answer(2.8)
    assert share > 0.02 and abs(slight.estimate) < 3 * slight.se
    assert "hardly anyone like them" in answer(6.0)[0].reason


def test_a_mean_of_rare_large_costs_allows_for_those_that_no_follower_had():
    covered = symmetric = 0
    for seed in range(100, 130):
        rng = np.random.default_rng(seed)
        table = pd.DataFrame(
            {"id": range(150), "t": 0, "L": rng.standard_normal(150), "A": rng.integers(2, size=150)}
        )
        table["Y"] = (rng.random(150) < 0.2) * rng.lognormal(0, 1.3, 150)
        mean = quick({"on": [1]}, og.Panel(table, **ROLES, outcome="Y", after_treatment=["Y"])).average(
            "on", force=True
        )
        truth = 0.2 * math.exp(1.3**2 / 2)
        covered += mean.lower <= truth <= mean.upper
        symmetric += abs(mean.estimate - truth) <= Z * mean.se
    assert covered >= 24 and covered > symmetric
