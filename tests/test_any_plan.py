"""An analyst's questions about plans and horizons that the fit was not told of."""

import io

import numpy as np
import pandas as pd
import pytest
from helpers import command, linear_outcome, plain_panel, plain_table, quick_estimator, quick_settings, run

import orthogen as og
from orthogen.app.clinics import ROLES, Clinic

RULE = "high if severity > 0.5 else none"
DOSES = {"none": 0, "low": 1, "high": 2, RULE: lambda severity: 2 * (severity > 0.5)}


def error_of_mean(model, clinic, plan, steps, at, **options):
    rng = np.random.default_rng(101)
    new = clinic.table(40, rng)
    now = new.query("hour == @at")
    truth = clinic.truth(now, [DOSES[step] for step in steps], 4000, rng)
    prediction = model.predict(new[new["patient"].isin(now["patient"])], plan, 1000, at, **options)
    assert prediction.supported.mean() > 0.7 and set(prediction.outcome_time) == {at + len(steps)}
    return np.nanmean(np.abs(prediction.mean().to_numpy() - truth.mean(1)) / truth.std(1))


@pytest.mark.parametrize(
    ("outcome", "learner"), [("skewed", "orthogen"), ("binary", "orthogen"), ("normal", "gnet")]
)
def test_a_saved_model_is_right_for_any_levels_and_any_horizon(outcome, learner, tmp_path):
    clinic = Clinic(outcome, levels=3, dropout=True, steps=6)
    table = clinic.table(2500, np.random.default_rng(100))
    table = table[np.random.default_rng(0).random(len(table)) > 0.03]
    plans = {"rule": [RULE] * 2}
    quick_estimator(plans, learner=learner, horizon=3, settings=quick_settings(3)).fit(
        og.Panel(table, **ROLES)
    ).save(tmp_path)
    model = og.load(tmp_path)
    for steps in (["low"], ["none", "high"], ["high", "none", "low"]):
        assert error_of_mean(model, clinic, steps, steps, 1) < 0.12
    assert error_of_mean(model, clinic, "rule", [RULE] * 2, 1) < 0.12
    assert error_of_mean(model, clinic, "rule", [RULE], 1, horizon=1) < 0.12


def test_an_outcome_that_is_recorded_at_some_times_is_asked_about_at_those():
    clinic = Clinic(levels=3, steps=7)
    table = clinic.table(3000, np.random.default_rng(100))
    table["y"] = table["y"].where(table["hour"] % 3 == 0)
    model = quick_estimator({"low": ["low"] * 3}, settings=quick_settings(3)).fit(og.Panel(table, **ROLES))
    for at, steps in ((0, ["none", "high", "high"]), (4, ["high", "none"]), (2, ["high"])):
        assert error_of_mean(model, clinic, steps, steps, at) < 0.15
    with pytest.raises(og.InputError, match="it would end at 2, when the study does not record"):
        model.predict(table, "low", at=0, horizon=2)
    lines = og.plots.patient(model, table, 0, at=2, plans=[["low"]]).axes[0].containers
    assert [line[0].get_xdata().tolist() for line in lines] == [[3]]


def test_an_effect_that_takes_four_steps_is_learned_at_late_times():
    def outcome(rows, rng):
        return linear_outcome(rows, rng) + rows["A"] + rows.groupby("id")["A"].shift(3, fill_value=0)

    table = plain_table(outcome, 1500, 8)
    model = quick_estimator({"early": [1, 0, 0, 0]}).fit(plain_panel(table))
    early, late = (model.predict(table.head(400), plan, 50, at=4).mean() for plan in ("early", [0, 0, 0, 1]))
    assert (early - late).mean() == pytest.approx(1, abs=0.1)


@pytest.fixture(scope="module")
def absorbing():
    """Treatment never stops, and everyone with M over 1.2 is on it."""
    table = plain_table(linear_outcome, 2000, 4)
    starts = (np.random.default_rng(0).random(len(table)) < 0.25) | (table["M"] > 1.2)
    table["A"] = 1 * starts.groupby(table["id"]).cummax()
    plans = {"always": [1] * 3, "when high": ["1 if L > 0.5 or (not missing(A) and A == 1) else 0"] * 3}
    model = quick_estimator(plans, settings=quick_settings(4)).fit(plain_panel(table, covariates=["L", "M"]))
    return model, table


def test_plans_that_are_the_same_for_a_patient_give_the_same_draws(absorbing):
    model, table = absorbing
    table = table.query("id < 100")
    always, when_high = (model.predict(table, plan, 20, at=1, force=True).samples for plan in model.plans)
    same = table.query("t == 0")["A"].eq(1).to_numpy() | table.query("t == 1")["L"].gt(0.5).to_numpy()
    np.testing.assert_allclose(always[same], when_high[same], atol=1e-5)
    assert 20 < same.sum() < 80 and (always != when_high)[~same].all()


def test_support_is_judged_for_the_plan_and_the_horizon_that_are_asked(absorbing):
    model, table = absorbing
    treated = table.query("t == 0")["A"].eq(1).to_numpy()
    barred = table.query("t == 1")["M"].gt(1.25).to_numpy()
    assert model.predict(table, [1, 0], 1, at=1).reason.str.contains("too few patients").all()
    assert model.predict(table, [1, 0], 1, at=1, horizon=1).supported.all()
    wait = model.predict(table, [0, 1], 1, at=1)
    assert wait.reason[treated].str.contains("nobody with this previous treatment").all()
    assert wait.reason[~treated & barred].str.contains(r"M > 1\.[12]").all()
    assert wait.supported[~treated & ~barred].mean() > 0.95
    assert wait.details["follow_chance"][wait.supported].mean() == pytest.approx(0.75 * 0.336, abs=0.04)
    never = model.predict(table, [0, 0], 1, at=1)
    assert never.reason[wait.supported].str.contains(r"step 2 with M > 1\.[12]").mean() > 0.95


def test_a_list_with_a_named_plans_steps_is_that_plan(model, new_table):
    named, listed = (model.predict(new_table, plan, 5) for plan in ("on", np.array([1, 1])))
    assert np.array_equal(named.samples, listed.samples) and named.details.equals(listed.details)
    assert np.array_equal(
        model.predict(new_table, "on", 5, horizon=1).samples, model.predict(new_table, [1.0], 5).samples
    )


def test_a_patients_plot_has_every_horizon_of_every_plan(model, new_table):
    axes = og.plots.patient(model, new_table, 0, plans=["on", [0, 1]]).axes[0]
    for plan, line in zip(["on", [0, 1]], axes.containers, strict=True):
        medians = [model.predict(new_table, plan, 4000, horizon=h).quantile(0.5).iloc[0] for h in (1, 2)]
        assert list(line[0].get_ydata()) == pytest.approx(medians, abs=0.05)
        assert list(line[0].get_xdata()) == pytest.approx([3, 4], abs=0.1)


@pytest.mark.parametrize(
    ("plan", "horizon", "message"),
    [
        ([1, 1, 1], None, "fitted for up to 2. Fit it again with horizon=3"),
        ("on", 3, "ends after step 2"),
        ("on", 0, "horizon must be a whole number of at least 1"),
        ([1, 2], None, "'2' is not a level"),
        ([], None, "must be a list of 1 to 50"),
        (["1 if y < 60 else 0"], None, "must be named"),
        ({0, 1}, None, "was not fitted"),
    ],
)
def test_a_question_that_cannot_be_answered_says_why(model, new_table, plan, horizon, message):
    with pytest.raises(og.InputError, match=message):
        model.predict(new_table, plan, horizon=horizon)


def test_a_horizon_must_suit_the_plans_the_study_and_the_settings(clinic_panel, new_table):
    with pytest.raises(og.InputError, match="at least 2"):
        quick_estimator({"on": [1, 1]}, horizon=1)
    with pytest.raises(og.InputError, match="comes 4 steps after"):
        quick_estimator({"on": [1]}, horizon=5).check(clinic_panel)
    stagewise = quick_estimator({"on": [1, 1]}, learner="pi", settings=quick_settings(shared=False)).fit(
        clinic_panel
    )
    with pytest.raises(og.InputError, match="answers only for those"):
        stagewise.predict(new_table, "on", horizon=1)


def test_the_command_takes_levels_and_a_horizon(model, new_table, tmp_path, capsys):
    model.save(tmp_path)
    new_table.to_csv(tmp_path / "new.csv", index=False)
    command("predict", tmp_path, tmp_path / "new.csv", "--plan", "on", "--levels", 0, 1, "--horizon", 1)
    table = pd.read_csv(io.StringIO(capsys.readouterr().out))
    assert list(table["plan"].unique()) == ["on", "[0, 1]"] and set(table["outcome_time"]) == {3}
    assert table["y_mean"].tail(30).tolist() == pytest.approx(model.predict(new_table, [0]).mean().tolist())


def test_one_fit_serves_every_horizon_and_a_score_is_the_same_alone(tmp_path):
    options = ["learner=[orthogen,gnet]", "seed=107"]
    run(tmp_path / "first", *options, "tau=4")
    after = run(tmp_path / "after", *options, "tau=1")
    assert pd.read_csv(tmp_path / "after" / "curves.csv").empty
    assert after["scores"] == run(tmp_path / "alone", *options, "tau=1", "cache=false")["scores"]
    run(tmp_path / "unnamed", *options, "dataset.plan=[0,0]", "dataset.unnamed=true")
    assert pd.read_csv(tmp_path / "unnamed" / "curves.csv").empty
    run(tmp_path / "named", *options, "dataset.plan=[0,0]")
    assert len(pd.read_csv(tmp_path / "named" / "curves.csv"))


def test_a_cap_on_doses_is_a_barrier():
    table = plain_table(linear_outcome, 1000, 6)
    table["A"] *= table.groupby("id")["A"].cumsum() <= 2
    model = quick_estimator({"once": [1], "twice": [1, 1]}, learner="pi").fit(plain_panel(table))
    capped = table.query("t < 3").groupby("id")["A"].sum().eq(2).to_numpy()
    for plan in ("once", [1, 0]):
        prediction = model.predict(table, plan, 1, at=3)
        assert prediction.reason[capped].str.contains("earlier steps with A 1` > 1").all()
        assert prediction.supported[~capped].mean() > 0.95


def test_a_barrier_after_another_treatment_withholds_nobody():
    """Nobody starts again after stopping."""
    table = plain_table(linear_outcome, 1500, 5)
    by_patient = table.groupby("id")["A"]
    stopped = ((table["A"] == 0) & (by_patient.cummax() == 1)).groupby(table["id"]).cummax()
    table["A"] *= ~stopped
    model = quick_estimator({"on": [1, 1, 1]}, learner="pi").fit(plain_panel(table))
    still_on = table.query("t == 0")["A"].eq(1).to_numpy()
    for plan in ([1, 1], [1, 1, 0]):
        assert model.predict(table, plan, 1, at=1).supported[still_on].mean() > 0.98


def test_the_start_carries_an_interaction_of_two_steps_to_later_horizons():
    def outcome(rows, rng):
        return linear_outcome(rows, rng) + 2 * rows["A"] * rows.groupby("id")["A"].shift(1, fill_value=0)

    table = plain_table(outcome, 600, 5)
    model = quick_estimator({"off": [0, 0, 0]}, learner="pi").fit(plain_panel(table))
    means = [
        model.predict(table, [0, *last], 50, at=1).mean().mean() for last in ([0, 0], [1, 0], [0, 1], [1, 1])
    ]
    assert means == pytest.approx([0, 0, -1, 1], abs=0.2)


def test_gnets_risks_are_those_of_its_draws(clinic_panel, new_table):
    model = quick_estimator({"on": [1, 1]}, learner="gnet").fit(clinic_panel)
    for horizon in (1, 2):
        prediction = model.predict(new_table.head(9), "on", 8000, horizon=horizon)
        assert prediction.prob(below=68).tolist() == pytest.approx(
            (prediction.samples < 68).mean((1, 2)), abs=0.04
        )
