"""Events from a user's table to their answers, against the truth of simulations."""

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import command, failure, plain_panel, plain_table, quick_estimator, quick_settings
from hypothesis import given
from hypothesis import strategies as st
from own_parts import Constant
from scipy.special import expit
from test_flags import LAYOUTS, ROLES, STOPPED

import orthogen as og
from orthogen.app.check import check_study
from orthogen.app.report import Question, render_report
from orthogen.app.wards import WARD_ROLES, Ward
from orthogen.diagnostics.risk_calibration import judge_risks
from orthogen.nn.events import Eventful, Nothing, accumulated

WARD = Ward(competing=True, dropout=True, confounding=0.6, steps=4)
TABLE = WARD.table(3000, np.random.default_rng(100))
NEW = WARD.table(200, np.random.default_rng(101)).query("hour == 0")
PLANS = {"on": [1, 1, 1], "off": [0, 0, 0]}
EVERYONE = WARD.table(20_000, np.random.default_rng(102)).query("hour == 0")


def truth(rows, plan, draws):
    paths = WARD.truth(rows, PLANS[plan], draws, np.random.default_rng(0))
    return paths, 1 - paths.died - paths.transplant


@pytest.fixture(scope="module")
def panel():
    return og.Panel(TABLE, **ROLES, outcome="y")


@pytest.fixture(scope="module")
def model(panel):
    return quick_estimator(PLANS, thresholds=[60], compare=True).fit(panel)


def test_curves_and_their_bands_cover_the_truth(model):
    (on, on_alive), (off, _) = (truth(EVERYONE, plan, 5) for plan in PLANS)
    for options, expected in (
        ({"outcome": "died"}, on.died),
        ({"outcome": "transplant"}, on.transplant),
        ({"outcome": "died", "reference": "off"}, on.died - off.died),
        ({"outcome": "y"}, on.y * on_alive / on_alive.mean((0, 1))),
        ({"outcome": "y", "below": 60}, (on.y < 60) * on_alive / on_alive.mean((0, 1))),
        ({"outcome": "y", "below": 60, "or_event": True}, on.died + (on.y < 60) * on_alive),
        ({"outcome": "y", "above": 60, "or_event": True}, on.died + (on.y > 60) * on_alive),
    ):
        curve = model.curve("on", **options)
        expected = expected.mean((0, 1))
        width = curve["band_upper"] - curve["estimate"]
        assert list(curve.index) == [1, 2, 3]
        assert ((curve["estimate"] - expected).abs() < 1.3 * width).all(), options
        assert (width < (1.5 if options == {"outcome": "y"} else 0.08)).all()
        assert (width / (curve["upper"] - curve["estimate"])).between(1.05, 1.25).all()


def test_a_curve_is_made_of_the_averages_at_each_horizon(model):
    curve = model.curve("on", reference="off", outcome="died")
    for horizon in curve.index:
        effect = model.effect("on", "off", outcome="died", horizon=horizon)
        assert curve.loc[horizon, ["estimate", "lower"]].tolist() == pytest.approx(
            [effect.estimate, effect.lower]
        )
    assert effect.question == "Risk of died by hour 2 under 'on' minus 'off' from hour 0"
    assert "total effects" in effect.note and "Any deaths" not in effect.note
    survivors = model.effect("on", "off", outcome="y")
    assert survivors.question.startswith("Mean y at hour 3 among those still at risk")
    assert "own survivors" in survivors.note and survivors.followers < effect.followers


def test_the_restricted_mean_is_the_area_under_survival(model):
    def area(plan):
        return np.trapezoid(np.append(1, truth(EVERYONE, plan, 5)[1].mean((0, 1))))

    gain = model.restricted_mean("on", reference="off")
    assert gain.estimate == pytest.approx(area("on") - area("off"), abs=2.6 * gain.se) and gain.se < 0.06
    assert gain.averages == pytest.approx((area("on"), area("off")), abs=0.1)
    first = sum(model.average("on", outcome=name, horizon=1).estimate for name in ("died", "transplant"))
    assert model.restricted_mean("on", horizon=1).estimate == pytest.approx(1 - first / 2)


@pytest.mark.parametrize(
    ("learner", "options"),
    [
        ("orthogen", None),
        ("iptw", {}),
        ("gnet", {}),
        ("pi", {"backbone": "dm"}),
        ("orthogen", {"settings": quick_settings(shared=False)}),
        ("ra", {"settings": quick_settings(warm_start=False)}),
    ],
)
def test_patients_risks_and_survivors_outcomes(learner, options, model, panel):
    if options is not None:
        model = quick_estimator({"on": PLANS["on"]}, learner=learner, **options).fit(panel)
    new = NEW.head(12 if learner == "gnet" else 40)
    paths, alive = truth(new, "on", 2000)
    prediction = model.predict(new, "on", 400, force=True)
    most = 0.05 if learner == "iptw" else 0.035  # its capped weights bias it
    assert (prediction.risk() - paths.died[..., -1].mean(1)).abs().mean() < most
    assert (prediction.risk("transplant") - paths.transplant[..., -1].mean(1)).abs().mean() < most
    assert (prediction.mean() - np.average(paths.y[..., -1], 1, alive[..., -1])).abs().mean() < (
        3.5 if learner == "iptw" else 1.4
    )
    composite = (paths.died + alive * (paths.y < 60))[..., -1].mean(1)
    assert (prediction.prob(below=60, or_event=True) - composite).abs().mean() < 1.5 * most
    if model.fitted.answers_any_plan:
        curve = prediction.risk_curve()
        assert (curve.diff(axis=1).iloc[:, 1:] > 0).all(axis=None)
        assert curve[2].tolist() == model.predict(new, "on", horizon=2, force=True).risk().tolist()


@given(st.lists(st.tuples(st.floats(-12, 6), st.floats(-12, 6)), min_size=1, max_size=8))
def test_risks_add_up_hazards_as_a_plain_loop_does(logits):
    alive = 1.0
    risks = np.zeros(2)
    views = accumulated(torch.tensor([logits], dtype=torch.float64))[0]
    for odds, shares in zip(np.exp(logits), Eventful(Nothing(), 2).shares(views), strict=True):
        risks += alive * odds / (1 + odds.sum())
        alive /= 1 + odds.sum()
        assert shares.tolist() == pytest.approx([alive, *risks], abs=1e-9)


def test_a_saved_model_gives_the_same_and_needs_its_panel_for_other_curves(model, panel, tmp_path):
    model.save(tmp_path)
    loaded = og.load(tmp_path)
    assert loaded.predict(NEW, "off").risk_curve().equals(model.predict(NEW, "off").risk_curve())
    assert loaded.curve("on", reference="off", outcome="y").equals(
        model.curve("on", reference="off", outcome="y")
    )
    assert loaded.restricted_mean("on") == model.restricted_mean("on")
    assert loaded.calibration("on", "died") == model.calibration("on", "died")
    with pytest.raises(og.InputError, match="only from its default decision"):
        loaded.curve("on", 1, outcome="died")
    later = loaded.curve("on", 1, outcome="died", panel=panel)
    assert later["estimate"][3] == pytest.approx(loaded.average("on", 1, outcome="died").estimate)
    with pytest.raises(og.InputError, match="does not record 'y' at hour 4, only at 1, 2, 3"):
        loaded.average("on", 1, outcome="y")


def test_the_diagnostics_and_the_report(model, panel):
    check = model.calibration("on", "died")
    assert check.verdict == "pass" and check.brier < check.constant_brier
    assert list(model.compare_learners("on", "died").index) == [
        "orthogen",
        "pi",
        "ra",
        "iptw",
        "naive",
        "constant",
    ]
    assert model.overlap("on")["mean_ratio"].tolist() == pytest.approx([1, 1, 1], abs=0.1)
    page = render_report(model, Question())
    for text in (
        "Risk of died by hour 2",
        "Mean time without",
        "Brier score",
        "Why follow-up ended",
        "60 or died",
    ):
        assert text in page
    text = check_study(model.brief, panel)
    for label, flag in (("the event, died", "died"), ("the competing event, transplant", "transplant")):
        assert f"{label} {TABLE[flag].sum()}" in " ".join(text.split())
    assert "died = 1" in text or "transplant = 1" in text
    assert og.plots.patient(model, NEW, 0, outcome="died").axes[0].get_ylabel() == "died"


def test_calibration_catches_risks_that_are_too_low_or_too_alike():
    generator = torch.Generator().manual_seed(0)
    risk = torch.sigmoid(torch.randn(4000, generator=generator, dtype=torch.float64) - 3.5)
    happened = torch.bernoulli(risk, generator=generator)
    verdicts = [
        judge_risks(predicted, happened, torch.ones(4000).double(), torch.arange(4000), 4000).verdict
        for predicted in (risk, risk / 2, 0.9 * risk.mean() + 0.1 * risk)
    ]
    assert verdicts == ["pass", "fail", "fail"]


def test_a_method_without_risks_is_refused():
    with pytest.raises(og.InputError, match="cannot model events"):
        quick_estimator({"on": [1]}, learner=Constant).check(og.Panel(STOPPED, **WARD_ROLES, event="died"))


def test_with_an_event_alone_every_answer_is_its_risk_and_the_dead_get_none():
    model = quick_estimator({"on": [1, 1]}, learner="pi").fit(og.Panel(STOPPED, **WARD_ROLES, event="died"))
    prediction = model.predict(LAYOUTS["carried forward, in words"], "on", at=2, force=True)
    dead = STOPPED.query("hour < 2").groupby("patient")["died"].max() == 1
    assert prediction.risk().isna().eq(dead).all() and prediction.reason[dead].str.contains("already").all()
    assert prediction.mean().equals(prediction.risk().rename("died"))
    assert np.nanmean(prediction.samples) == pytest.approx(prediction.risk().mean(), abs=0.005)
    assert model.average("on").note == "" and "dropout" not in repr(prediction)


def test_early_deaths_are_no_support_for_later_steps_that_nobody_takes():
    table = TABLE.assign(drug=TABLE["drug"].mask(TABLE["hour"] >= 2, 0))
    model = quick_estimator({"on": [1, 1, 1], "off": [0] * 3}, learner="pi", at=0)
    table.loc[table.query("hour == 3").index[::2], "drug"] = 1
    model.fit(og.Panel(table, **ROLES))
    answer = model.average("on")
    assert answer.followers > 100 and not answer.supported
    assert model.curve("on")["estimate"].notna().tolist() == [True, True, False]
    assert model.predict(NEW, "on").supported.mean() < 0.1 < 0.9 < model.predict(NEW, "off").supported.mean()


def stays(patients, plan=()):
    """The well are discharged, and the score is that at discharge or after four steps. Some are unknown."""
    rng = np.random.default_rng(100)
    x = rng.standard_normal(patients)
    score = np.zeros(patients)
    here = np.ones(patients, bool)
    rows = []
    for t in range(4):
        a = np.full(patients, plan[t]) if t < len(plan) else 1 * (rng.random(patients) < expit(0.6 * x))
        rows.append(pd.DataFrame({"id": range(patients), "t": t, "L": x, "A": a})[here])
        x = 0.7 * x - 0.5 * a + 0.7 * rng.standard_normal(patients)
        score += here * (x + 1)
        here &= rng.random(patients) > expit(-1 - x)
    table = pd.concat(rows).sort_values(["id", "t"])
    return table.assign(Y=score[table["id"]])


def test_with_discharge_a_plan_of_any_length_applies_while_in_care():
    table = stays(3000)
    table["Y"] = table["Y"].where(~table["id"].duplicated(keep="last") & (table["id"] % 5 > 0))
    with pytest.raises(og.InputError, match="state discharge=True"):
        quick_estimator({"on": [1] * 4}).check(plain_panel(table))
    model = quick_estimator({"on": [1] * 4}).fit(plain_panel(table, discharge=True))
    curve = model.curve("on")
    for horizon in (2, 4):
        expected = stays(100_000, [1] * horizon).query("t == 0")["Y"].mean()
        assert curve["band_lower"][horizon] < expected < curve["band_upper"][horizon] < expected + 0.6
        patients = model.predict(table.query("t == 0 and id < 1000"), "on", 100, horizon=horizon)
        assert patients.supported.mean() > 0.95 and patients.mean().mean() == pytest.approx(expected, abs=0.4)
    assert "for up to 4 steps in care" in model.average("on").question


def test_a_score_after_discharge_leaves_the_risk_of_death_in_care_as_it_was():
    stayed = TABLE.groupby("patient")["y"].transform("last")
    roles = WARD_ROLES | {"event": "died", "discharge": True}
    panels = og.Panel(TABLE, **roles), og.Panel(TABLE.assign(y=stayed), **roles, outcome="y")
    alone, both = (quick_estimator({"on": [1] * 4}, learner="pi").fit(panel) for panel in panels)
    risks = [model.curve("on", outcome="died")["estimate"].tolist() for model in (alone, both)]
    assert risks[1] == pytest.approx(risks[0], abs=0.005) and risks[0][-1] > 0.12
    assert list(both.curve("on", outcome="y").index) == [4]


def test_an_outcome_is_given_only_where_it_was_learned_and_the_risk_at_every_step():
    roles = WARD_ROLES | {"event": "died", "outcome": "y"}
    model = quick_estimator({"on": [1] * 4}, learner="pi").fit(og.Panel(STOPPED, **roles))
    whole = model.predict(NEW, "on", force=True)
    assert whole.risk().notna().all() and model.predict(NEW, "on", horizon=3, force=True).mean().std() > 1
    with pytest.raises(og.InputError, match="does not record y when this plan ends"):
        whole.mean()
    once = og.Panel(STOPPED.assign(y=STOPPED["y"].where(STOPPED["hour"] == 2)), **roles)
    encoding = quick_estimator({"on": [1] * 4}).check(once).encoding
    assert (encoding.measured_steps, encoding.label_steps) == ([2], [1, 2, 3, 4])


def test_the_sentence_about_deaths_stands_only_where_patients_are_lost():
    table = plain_table(lambda rows, rng: rows["M"], 300)
    whole, lossy = (
        check_study(quick_estimator({"on": [1]}).brief, plain_panel(x)) for x in (table, table.iloc[:-1])
    )
    assert (
        "deaths" not in whole and "deaths count as dropout, unless you name their column as event=" in lossy
    )


def test_the_commands(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("orthogen.estimator.Settings", quick_settings)
    LAYOUTS["on every row"].to_csv("stays.csv", index=False, sep=";")
    roles = "id: patient\ntime: hour\ntreatment: drug\ncovariates: [severity]\nafter_treatment: [Died]\n"
    study = tmp_path / "study.yaml"
    study.write_text(f"file: stays.csv\n{roles}compare: no\nplans:\n  on: [1, 1]\n")
    assert "lacks 'outcome'. Give that, or an 'event'" in failure(capsys, "check", study)
    study.write_text(study.read_text() + "event: DIED\n")
    command("fit", study, "--out", "model")
    assert "Risk of DIED by hour 1 under 'on' from hour 0" in capsys.readouterr().out
    command("predict", "model", "stays.csv", "--at", 0, "--curve", "--out", "risks.csv")
    risks = pd.read_csv("risks.csv").dropna(subset="DIED_risk")
    assert len(risks) > 380 and (risks["DIED_risk_1"] < risks["DIED_risk_2"]).all()
    assert "only an event" in failure(capsys, "predict", "model", "stays.csv", "--below", 1)
    command("report", "model")
    assert "Mean time without DIED" in (tmp_path / "model" / "report.html").read_text()
