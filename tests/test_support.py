"""Patients who can never follow a plan, and the decision that answers describe."""

import re

import numpy as np
import pytest
from helpers import (
    command,
    failure,
    linear_outcome,
    plain_panel,
    plain_table,
    quick_estimator,
    quick_settings,
)
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

import orthogen as og
from orthogen.app.check import check_study
from orthogen.app.clinics import ROLES
from orthogen.app.report import Question, render_report
from orthogen.diagnostics.barriers import find_barriers

ONE_STEP = {"on": [1], "off": [0]}


def barred_table(must_treat, **options):
    """Treatment lowers Y by 1, and by 4 for those who always get it."""

    def outcome(rows, rng):
        return linear_outcome(rows, rng) + 3 * must_treat(rows) * (1 - rows["A"])

    return plain_table(outcome, must_treat=must_treat, **options)


def fitted(table, plans=ONE_STEP, **options):
    estimator = quick_estimator(plans, learner="pi", **{"settings": quick_settings(6)} | options)
    return estimator.fit(plain_panel(table, covariates=["L", "M", *table.columns.intersection(["ward"])]))


BARRIERS = {
    r"L > 1\.1": lambda rows: rows["L"] > 1.15,
    r"M < -1\.[78]": lambda rows: rows["M"] < -1.8,
    "ward == icu": lambda rows: rows["id"] % 20 == 0,
    r"[LM] > 0\.[67]\d* and [LM] > 0\.[67]": lambda rows: (rows["L"] > 0.7) & (rows["M"] > 0.7),
    r"L [<>] 0\.[124]\d* and L [<>] 0\.[124]": lambda rows: rows["L"].between(0.2, 0.45),
    r"(t < [01].* and M > [01]|M > [01].* and t < [01])": lambda rows: (rows["t"] == 0) & (rows["M"] > 1),
}


@pytest.mark.parametrize("who", BARRIERS)
def test_the_answer_for_everyone_is_withheld_and_that_for_the_supported_is_right(who, tmp_path):
    table = barred_table(BARRIERS[who], patients=2000)
    table["ward"] = np.where(table["id"] % 20 == 0, "icu", "general")
    fitted(table).save(tmp_path)
    model = og.load(tmp_path)
    everyone = model.effect("on", "off")
    assert np.isnan(everyone.estimate) and re.search(f'{who}.*among="supported"', everyone.reason)
    assert model.average("on").supported and np.isfinite(model.effect("on", "off", force=True).lower)

    first = table.query("t == 0")
    barred = BARRIERS[who](first).to_numpy()
    supported = model.predict(first, "off", 1).supported.to_numpy()
    assert supported[barred].mean() < 0.1 and supported[~barred].mean() > 0.97
    answer = model.effect("on", "off", among="supported")
    assert answer.estimate == pytest.approx(-1, abs=0.13) and re.search(who, answer.population)
    assert (answer.patients, answer.followers) == (supported.sum(), min(first["A"][supported].value_counts()))
    assert answer.averages == pytest.approx(
        [first["L"][supported].mean() + shift for shift in (-1, 0)], abs=0.12
    )
    assert f"the {answer.patients} others" in everyone.reason
    assert model.cdf("off", among="supported")["estimate"].notna().all()


def test_a_pooled_answer_leaves_out_decisions_and_not_patients():
    model = fitted(barred_table(lambda rows: rows["L"] > 1))
    reason = model.effect("on", "off", at="all").reason
    assert "of these patients' decisions" in reason and "Ask about the other decisions" in reason
    assert model.effect("on", "off", at="all", among="supported").population.startswith(
        "the supported decisions"
    )


def test_patients_whose_outcome_is_not_measured_then_are_called_that():
    table = plain_table(linear_outcome, 1500, 6)
    off_turn = (table["t"] + table["id"]) % 2 == 1
    model = fitted(table.assign(Y=table["Y"].mask(off_turn)))
    assert "whose outcome is hardly ever measured" in model.effect("on", "off", at=3).reason


def test_a_barrier_along_a_score_of_several_columns_is_found_by_the_model():
    table = plain_table(linear_outcome, 3000)
    extra = [f"x{k}" for k in range(6)]
    table[extra] = np.random.default_rng(0).standard_normal((len(table), 6))
    barred = table[extra].sum(axis=1) > 3
    table.loc[barred, "A"] = 1
    model = quick_estimator({"off": [0]}, learner="pi", settings=None).fit(
        plain_panel(table, covariates=["L", *extra])
    )
    supported = model.predict(table.query("t == 0"), "off", 1).supported.to_numpy()
    assert supported[barred[::3]].mean() < 0.25 and supported[~barred[::3]].mean() > 0.95
    assert re.search(r"ranks below nearly every follower, mostly with high x", model.average("off").reason)


def test_a_threshold_that_was_not_stored_is_computed_for_the_same_supported_patients():
    model = fitted(barred_table(lambda rows: rows["L"] > 1.15), thresholds=[0.123], among="supported")
    stored, computed = (model.effect("on", "off", below=value) for value in (0.123, 0.1230001))
    assert computed.estimate == pytest.approx(stored.estimate) and computed.patients == stored.patients < 1400
    assert stored.population.replace("'", "&#39;").replace(">", "&gt;") in render_report(model, Question())


def test_a_few_errors_in_the_table_do_not_hide_a_barrier():
    table = barred_table(lambda rows: rows["L"] > 1.15, patients=2000)
    table.loc[table["L"].nlargest(40).index[::20], "A"] = 0
    assert re.search(
        r"with L > 1\.1\d* takes step 1 of plan 'off'",
        check_study(quick_estimator(ONE_STEP).brief, plain_panel(table)),
    )


def test_a_barrier_at_a_later_step_withholds_the_answer_and_those_who_may_meet_it():
    """Only odd patients can deteriorate, and only after the start."""
    table = plain_table(linear_outcome, 3000, 2)
    table["ward"] = np.where(table["id"] % 2, "icu", "general")
    table["M"] = table["M"].where((table["t"] == 1) & (table["ward"] == "icu"), -table["M"].abs())
    table.loc[table["M"] > 0.8, "A"] = 1
    table["Y"] = linear_outcome(table, np.random.default_rng(0))
    model = fitted(table, {"off": [0, 0], "unless": [0, "1 if M > 0.8 else 0"]})
    assert re.search(r"For (9|1[0-2])\.\d% .* step 2 with M > 0\.[78]", model.average("off").reason)
    p = model.predict(table.query("t == 0"), "off", 1)
    assert p.supported[1::2].mean() < 0.02 and p.supported[::2].mean() > 0.9
    assert model.average("off", among="supported").estimate == pytest.approx(0, abs=0.2)
    assert model.average("unless").estimate == pytest.approx(-0.106, abs=0.15)


@given(st.integers(0, 10_000), st.floats(0, 2), st.sampled_from([100, 400, 3000]))
def test_smooth_confounding_is_no_barrier(seed, slope, patients):
    table = plain_table(linear_outcome, patients, seed=seed)
    table["A"] = 1 * (np.random.default_rng(seed + 1).random(len(table)) < expit(slope * table["L"]))
    design = quick_estimator(ONE_STEP).check(plain_panel(table, covariates=["L", "M"]))
    for plan in design.plans.values():
        barriers = find_barriers(plan, design.cohort, design.encoding)
        assert sum(barrier.covers(design.cohort).float().mean() for barrier in barriers) < 0.02


def test_every_printed_estimate_shows_its_own_followers(model, clinic_table):
    drug = clinic_table.pivot(index="patient", columns="hour", values="drug")
    answer = model.average("on", 1)
    own = f"has {(drug[[1, 2]] == 1).all(axis=1).sum()} followers, effective size {answer.effective:.0f}"
    assert answer.effective < model.overlap("on")["effective"].iloc[-1] * 0.8
    assert own in repr(model.cdf("on", 1))
    assert own in repr(answer) and own in repr(model.effect("on", "off", 1))
    assert render_report(model, Question(at=1)).count(own) >= 4
    assert f"{answer.followers} followers" in og.plots.cdfs(model, 1).legends[0].texts[0].get_text()


def study_file(folder, table, more):
    table.to_csv(folder / "table.csv", index=False)
    roles = (
        "file: table.csv\nid: id\ntime: t\ntreatment: A\noutcome: Y\ncovariates: [L]\nafter_treatment: [Y]\n"
    )
    (folder / "study.yaml").write_text(f"{roles}compare: false\n{more}")
    return folder / "study.yaml"


TABLE = plain_table(linear_outcome, 600, 4)
STRAY = TABLE.query("id < 3 and t == 0").assign(t=-1)


@pytest.mark.parametrize(
    ("table", "more", "decision"),
    [
        (TABLE, "", 0),
        (TABLE, "at: 2", 2),
        (TABLE.assign(A=TABLE["A"].where(TABLE["t"] > 0)), "", 1),
        (TABLE.assign(A=TABLE["A"] * (TABLE["t"] > 0)), "", 1),
        (TABLE.merge(STRAY, "outer"), "", 0),
    ],
    ids=["first", "stated", "baseline row", "untreated baseline", "a few early rows"],
)
def test_check_and_fit_describe_one_decision(tmp_path, monkeypatch, capsys, table, more, decision):
    monkeypatch.setattr("orthogen.estimator.Settings", quick_settings)
    study = study_file(tmp_path, table, "plans: {on: [1, 1], off: [0, 0]}\n" + more)
    command("check", study)
    checked = capsys.readouterr().out
    command("fit", study, "--out", tmp_path / "model")
    said = capsys.readouterr().out
    followers = re.search(r"follow, by step +\d+, (\d+)", checked)[1]
    assert re.search(rf"decision +t {decision} ", checked) and f"plan 'on', at={decision}" in checked
    assert f"under 'on' from t {decision}" in said and f"'on' has {followers} followers" in said
    assert "withheld" not in said


@pytest.mark.parametrize("others", ["", ", on: [1, 1]"])
def test_check_and_fit_fail_for_a_plan_that_nobody_follows(tmp_path, capsys, others):
    study = study_file(tmp_path, TABLE.assign(A=TABLE["id"] % 2), f"plans: {{switch: [1, 0]{others}}}")
    message = "Nobody follows plan 'switch' through its step 2 from t 0 (300, 0 patients by step)"
    assert message in failure(capsys, "check", study)
    assert message in failure(capsys, "fit", study, "--out", tmp_path / "model")


@pytest.mark.parametrize(
    "other",
    [
        lambda table: (table.query("frail"), {}),
        lambda table: (table.assign(y=table["y"] + 5), {}),
        lambda table: (table.assign(hour=table["hour"] + 5), {}),
        lambda table: (table, {"covariates": []}),
        lambda table: (table, {"after_treatment": ["y"]}),
        lambda table: (table, {"categorical": ["frail"]}),
    ],
)
def test_a_panel_is_checked_whenever_it_is_given(model, clinic_table, clinic_panel, other):
    table, changes = other(clinic_table)
    panel = og.Panel(table, **ROLES | changes)
    assert model.average("on", panel=clinic_panel) == model.average("on")
    for ask in (model.average, model.cdf, lambda plan, panel: model.effect(plan, "off", panel=panel)):
        with pytest.raises(og.InputError, match="this one differs"):
            ask("on", panel=panel)
    with pytest.raises(og.InputError, match="Wrap the table in a Panel"):
        model.average("on", panel=table)
