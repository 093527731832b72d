"""Every kind of plan, against enumeration on a small discrete process and closed forms for a dose."""

from functools import cache
from itertools import product

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import linear_outcome, plain_panel, plain_table, quick_estimator, quick_settings

import orthogen as og
from orthogen.benchmarks.small_trials import TRIALS
from orthogen.inference import survey
from orthogen.learning.expectations import Expectations
from orthogen.plans.ratios import Chances

TAU = 3
STATES = (0, 1, 2)
LEVELS = (0, 1, 2)


def certain(level):
    return {level: 1.0}


# Each plan as it is written, and plainly: from the stage, the natural level, the states and levels so far.
PLANS = {
    "usual": ("natural for 3 steps", lambda k, natural, states, given: certain(natural)),
    "less": (
        "natural - 1 if natural >= 1 else natural for 3 steps",
        lambda k, natural, states, given: certain(max(natural - 1, 0)),
    ),
    "if ill": (
        "2 if L == 2 else natural for 3 steps",
        lambda k, natural, states, given: certain(2 if states[-1] == 2 else natural),
    ),
    "lots": ("2 if chance(0.7) else 0 for 3 steps", lambda k, natural, states, given: {2: 0.7, 0: 0.3}),
    "grace": (
        "start 2 within 3 steps",
        lambda k, natural, states, given: certain(2 if k == 2 or 2 in given else natural),
    ),
    "even grace": (
        "start 2 within 3 steps at random from 0",
        lambda k, natural, states, given: {2: 1.0} if 2 in given else {2: 1 / (3 - k), 0: 1 - 1 / (3 - k)},
    ),
    "once started": (
        "start 2 when L >= 2 else 0 for 3 steps",
        lambda k, natural, states, given: certain(2 if 2 in given or states[-1] == 2 else 0),
    ),
    "past and time": (
        "2 if lowest(L) >= 1 or t == 1 else 1 for 3 steps",
        lambda k, natural, states, given: certain(2 if min(states) >= 1 or k == 1 else 1),
    ),
}
WRITTEN = {name: text for name, (text, _) in PLANS.items()}
JOINT = {
    "both": ([{"A": 2, "B": 1}] * 3, lambda k, natural, states, given: certain(3)),
    "one": (
        {"A": "2 for 3 steps", "B": "natural"},
        lambda k, natural, states, given: certain(2 + natural % 2),
    ),
}
# By state. A joint level is the sum of A, which is then 0 or 2, and B.
PROPENSITY = np.array([[0.55, 0.25, 0.2], [0.3, 0.4, 0.3], [0.2, 0.2, 0.6]])
JOINT_PROPENSITY = np.array([[0.4, 0.2, 0.2, 0.2], [0.2, 0.2, 0.2, 0.4], [0.15, 0.1, 0.25, 0.5]])


def worsening(state, level):
    """The next state is the number of successes in two tries with this chance."""
    return 0.4 + 0.25 * state - 0.12 * level


def hazard(state, level):
    return 0.07 + 0.1 * state - 0.02 * level


@cache
def discrete_table(patients, deaths=False, joint=False):
    rng = np.random.default_rng(100)
    state = rng.integers(3, size=patients)
    present = np.ones(patients, bool)
    rows = []
    for step in range(TAU):
        chances = (JOINT_PROPENSITY if joint else PROPENSITY)[state]
        level = (chances.cumsum(1) < rng.random((patients, 1))).sum(1)
        died = (rng.random(patients) < hazard(state, level)) & deaths
        following = rng.binomial(2, worsening(state, level))
        row = {"id": np.arange(patients), "t": step, "L": state, "died": 1 * died}
        row |= {"A": level // 2 * 2, "B": level % 2} if joint else {"A": level}
        rows.append(pd.DataFrame(row | {"Y": np.where(died, np.nan, following)})[present])
        present &= ~died
        state = following
    return pd.concat(rows)


def discrete_panel(patients, deaths=False, joint=False):
    events = {"event": "died"} if deaths else {}
    roles = {"treatment": ["A", "B"] if joint else "A", "after_treatment": ["Y", *events.values()]}
    table = discrete_table(patients, deaths, joint)
    return og.Panel(table, id="id", time="t", outcome="Y", covariates=["L"], **roles, **events)


@cache
def oracle(plan, states, given=(), deaths=False):
    """The chance of ending alive in each state, from a history that ends with a state or with its level."""
    if len(states) > TAU:
        return np.eye(3)[states[-1]]
    if len(given) == len(states):
        p = worsening(states[-1], given[-1])
        onward = [oracle(plan, (*states, following), given, deaths) for following in STATES]
        survival = 1 - deaths * hazard(states[-1], given[-1])
        return survival * np.array([(1 - p) ** 2, 2 * p * (1 - p), p**2]) @ onward
    return sum(
        chance * share * oracle(plan, states, (*given, level), deaths)
        for natural, chance in enumerate((JOINT_PROPENSITY if plan in JOINT else PROPENSITY)[states[-1]])
        for level, share in (PLANS | JOINT)[plan][1](len(given), natural, states, given).items()
    )


def population_law(plan, deaths=False):
    return np.mean([oracle(plan, (state,), (), deaths) for state in STATES], 0)


def spoil(monkeypatch, nuisance):
    def even(regressor):
        chances = Chances.certain(regressor.cohort)
        return chances._replace(treatment=chances.treatment / regressor.cohort.levels)

    def constant(width):
        return lambda self, first, options, *more: torch.full((len(options.row), width(first, *more)), 0.3)

    if nuisance == "chances":
        monkeypatch.setattr(survey, "regressed_chances", even)
    else:
        monkeypatch.setattr(Expectations, "mean_after", constant(lambda *given: 1))
        monkeypatch.setattr(Expectations, "below_after", constant(lambda *given: len(given[-1])))
        monkeypatch.setattr(Expectations, "_shares", constant(len))


def standard_errors(model, plan, deaths):
    """How far the answers lie from the oracle's law."""
    law = population_law(plan, deaths)
    pairs = [(model.average(plan, outcome="Y", below=cut, force=True), law[:cut].sum()) for cut in (1, 2)]
    errors = [(answer.estimate - truth / law.sum()) / answer.se for answer, truth in pairs]
    if deaths:
        answer = model.average(plan, outcome="died", force=True)
        errors.append((answer.estimate - 1 + law.sum()) / answer.se)
    assert all(answer.se < 0.05 for answer, _ in pairs)
    return np.abs(errors).max()


@pytest.mark.parametrize(("plans", "deaths"), [(PLANS, True), (JOINT, False)], ids=["one", "joint"])
@pytest.mark.parametrize("wrong", [["chances"], ["expectations"], ["chances", "expectations"]])
def test_every_plan_has_the_oracles_law_if_either_nuisance_is_right(monkeypatch, plans, deaths, wrong):
    for nuisance in wrong:
        spoil(monkeypatch, nuisance)
    written = {name: text for name, (text, _) in plans.items()}
    model = quick_estimator(written, thresholds=[1, 2]).fit(discrete_panel(8000, deaths, plans is JOINT))
    errors = {plan: standard_errors(model, plan, deaths) for plan in plans}
    assert (max(errors.values()) < 3.5) == (len(wrong) < 2), errors


@pytest.mark.parametrize("wrong", ["chances", "laws"])
def test_the_networks_risk_is_doubly_robust_for_every_plan(monkeypatch, wrong):
    """Its terms, with plain tables for the stages' laws."""
    if wrong == "chances":
        spoil(monkeypatch, wrong)
    model = quick_estimator(WRITTEN).fit(discrete_panel(8000))
    wide = discrete_table(8000).pivot(index="id", columns="t").astype(int)
    states, given, outcomes = (wide[name].to_numpy().tolist() for name in "LAY")
    for windows in model._fit.survey().windows:
        plan = windows.plan
        cohort = windows.cohort
        assigned = [plan.assigned(cohort, stage).numpy() for stage in range(TAU)]
        terms = windows.doubly_robust_terms()
        values = np.zeros(8000)
        parts = (terms.row, cohort.patient[terms.row], terms.column, terms.level, terms.weight)
        for row, patient, stage, level, weight in zip(*(x.tolist() for x in parts), strict=True):
            if stage == TAU:
                values[patient] += weight * outcomes[patient][-1]
                continue
            level = int(model.study.encoding.levels[level if level >= 0 else assigned[stage][row + stage]])
            history = tuple(states[patient][: stage + 1]), (*given[patient][:stage], level)
            values[patient] += weight * (level if wrong == "laws" else oracle(plan.name, *history) @ STATES)
        truth = population_law(plan.name) @ STATES
        assert abs(values.mean() - truth) < 3.5 * pd.Series(values).sem() < 0.3, plan.name


@pytest.mark.parametrize(("plans", "deaths"), [(PLANS, True), (JOINT, False)], ids=["one", "joint"])
def test_patients_get_the_oracles_law_from_a_saved_model(plans, deaths, tmp_path):
    written = {name: text for name, (text, _) in plans.items()}
    panel = discrete_panel(4000, deaths, plans is JOINT)
    quick_estimator(written, settings=quick_settings(6)).fit(panel).save(tmp_path / "model")
    model = og.load(tmp_path / "model")
    new = pd.DataFrame({"id": STATES, "t": 0, "L": STATES, "A": np.nan, "B": np.nan, "Y": np.nan})
    for plan in plans:
        laws = np.array([oracle(plan, (state,), (), deaths) for state in STATES])
        prediction = model.predict(new, plan, force=True)
        below = laws[:, 0] / laws.sum(1)
        assert prediction.prob(below=1).to_numpy() == pytest.approx(below, abs=0.09), plan
        if deaths:
            assert prediction.risk().to_numpy() == pytest.approx(1 - laws.sum(1), abs=0.06), plan
    if deaths:
        check = model.usual_care("died")
        assert check["predicted"].to_numpy() == pytest.approx(check["observed"], abs=0.04)
        assert (check["predicted"] != check["observed"]).all()
        for natural, state in product((0, 2), STATES):
            risk = model.predict(new, "usual", natural=natural, force=True).risk()[state]
            assert risk == pytest.approx(1 - oracle("usual", (state,), (natural,), True).sum(), abs=0.06)


def dose_panel(patients):
    """The outcome is L - A and noise, and the dose follows L."""
    rng = np.random.default_rng(100)
    level = rng.standard_normal(patients)
    dose = 5 + level + rng.standard_normal(patients)
    table = pd.DataFrame({"id": range(patients), "t": 0, "L": level, "A": dose})
    table["Y"] = 2 * level - dose + 0.5 * rng.standard_normal(patients)
    roles = {"treatment": "A", "doses": "A", "outcome": "Y", "covariates": ["L"], "after_treatment": ["Y"]}
    return og.Panel(table, id="id", time="t", **roles)


DOSES = {"more": ["natural + 0.5"], "scaled": ["natural * 0.9"], "usual": ["natural"]}


@pytest.mark.parametrize("wrong", [None, "expectations"])
def test_a_dose_is_shifted_and_scaled(monkeypatch, wrong):
    if wrong:
        spoil(monkeypatch, wrong)
    model = quick_estimator(DOSES).fit(dose_panel(4000))
    for plan, truth in {"more": -0.5, "scaled": 0.5}.items():
        assert model.effect(plan, "usual", force=True).estimate == pytest.approx(truth, abs=0.07)


def test_a_patients_dose_is_shifted_and_scaled():
    model = quick_estimator(DOSES, settings=quick_settings(6)).fit(dose_panel(3000))
    new = pd.DataFrame({"id": [0, 1], "t": 0, "L": [-0.5, 0.5], "A": np.nan, "Y": np.nan})
    natural = 5 + new["L"]
    for plan, dose in {"more": natural + 0.5, "scaled": natural * 0.9, "usual": natural}.items():
        assert model.predict(new, plan).mean().to_numpy() == pytest.approx(2 * new["L"] - dose, abs=0.2)


@pytest.mark.parametrize("step", [5, "5 if L > 0 else natural"])
def test_a_fixed_dose_is_refused_with_the_way_out(step):
    with pytest.raises(og.InputError, match=r"fixed dose.*cut it into levels"):
        quick_estimator({"fixed": [step]}).check(dose_panel(200))


@pytest.mark.parametrize("name", TRIALS)
def test_small_trials_are_answered(name):
    trial = TRIALS[name]
    plans = {plan: text for plan, (text, _) in trial.plans.items()}
    panel = og.Panel(trial.table(100, 2 * trial.patients), **trial.roles)
    effect = quick_estimator(plans, **trial.options).fit(panel).effect(*plans)
    first, second = (trial.outcomes(plan, 50_000).mean() for plan in plans)
    assert abs(effect.estimate - (first - second)) < 3 * effect.se < abs(first - second)


def test_time_zero_is_the_first_eligible_time_or_every_one():
    trial = TRIALS["every eligible time"]
    table = trial.table(100, 600)
    estimator = quick_estimator({"usual": "natural for 2 steps"}, eligible=trial.options["eligible"])
    model = estimator.fit(og.Panel(table, **trial.roles))
    table["end"] = table.groupby("id")["Y"].shift(-1)
    entries = table[trial.eligible(table)].dropna()
    assert model.average("usual").estimate == pytest.approx(entries.groupby("id")["end"].first().mean(), 1e-4)
    pooled = model.average("usual", at="all")
    assert pooled.estimate == pytest.approx(entries["end"].mean(), 1e-4)
    by_patient = (entries["end"] - pooled.estimate).groupby(entries["id"]).sum()
    assert pooled.se == pytest.approx(np.sqrt((by_patient**2).sum()) / len(entries), rel=0.02)
    new = table[table["t"] == 0].head(30)
    reasons = model.predict(new, "usual").details["reason"]
    assert reasons.str.contains("not eligible").tolist() == (~trial.eligible(new)).tolist()


@pytest.mark.parametrize(
    ("condition", "plainly"),
    [
        ("count(L > 0) == 2", lambda past: (past["L"] > 0).sum() == 2),
        ("total(L) > 0.3", lambda past: past["L"].sum() > 0.3),
        ("mean(L) > 0.3", lambda past: past["L"].mean() > 0.3),
        ("highest(L) - lowest(L) > 1", lambda past: past["L"].max() - past["L"].min() > 1),
        ("count(A == 1) == 0", lambda past: not past["A"].iloc[:-1].any()),
        ("not taking(1)", lambda past: not past["A"].iloc[-2]),
    ],
)
def test_a_columns_past_is_of_its_measured_values(condition, plainly):
    table = plain_table(linear_outcome, 400)
    table["L"] = table["L"].where((table["t"] == 0) | (table["M"] > 0))
    model = quick_estimator({"usual": ["natural"]}, eligible=condition, at=2).fit(plain_panel(table))
    assert model.average("usual").patients == sum(plainly(past) for _, past in table.groupby("id"))


def test_plans_that_begin_alike_have_a_sound_difference_in_time_alive():
    trial = TRIALS["grace period"]
    panel = og.Panel(trial.table(100, 700), **trial.roles)
    plans = {"soon": "start 1 within 2 steps for 3 steps", "usual": "natural for 3 steps"}
    alone, beside = (
        quick_estimator(x).fit(panel).restricted_mean("soon", reference="usual")
        for x in (plans, {"never": [0, 0, 0]} | plans)
    )
    assert 0.005 < alone.se < 0.1 and beside.se == pytest.approx(alone.se, rel=0.01)


def test_a_dose_is_not_made_negative():
    with pytest.raises(og.InputError, match="negative"):
        quick_estimator({"less": ["natural - 4"]}).check(dose_panel(200))
