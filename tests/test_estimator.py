"""The library on users' tables, against known answers."""

import random

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import QUICK_PLANS, quick_estimator, quick_settings

import orthogen as og
from orthogen.app.clinics import ROLES, Clinic
from orthogen.training.devices import torch_threads


def table_20_1(counts, effect):
    cells = counts.loc[counts.index.repeat(counts["N"])].reset_index(drop=True)
    y = (
        cells["Y"]
        + effect * (5 * cells["A0"] + 3 * cells["A1"])
        + np.random.default_rng(0).normal(0, 5, len(cells))
    )
    first = pd.DataFrame({"id": cells.index, "t": 0, "L": 0, "A": cells["A0"], "Y": np.nan})
    return pd.concat([first, first.assign(t=1, L=cells["L1"], A=cells["A1"], Y=y)])


@pytest.mark.parametrize(("effect", "means"), [(0, [60, 60, 60, 60]), (1, [60, 65, 63, 68])])
def test_table_20_1_of_hernan_and_robins(data_file, effect, means):
    table = table_20_1(pd.read_csv(data_file("reference/whatif_table20_1_counts.csv")), effect)
    panel = og.Panel(
        table, id="id", time="t", treatment="A", outcome="Y", covariates=["L"], after_treatment=["Y"]
    )
    plans = {"00": [0, 0], "10": [1, 0], "01": [0, 1], "11": [1, 1]}
    model = og.Estimator(plans, compare=False, progress=False).fit(panel)
    assert [model.average(plan, at=0).estimate for plan in plans] == pytest.approx(means, abs=1)
    if effect:  # the networks take most of the time, and once is enough
        predicted = [model.predict(table.head(1), plan, 20_000).mean().iloc[0] for plan in plans]
        assert predicted == pytest.approx(means, abs=1)


def test_pygformulas_example(data_file):
    roles = {
        "id": "id",
        "time": "t0",
        "treatment": "A",
        "outcome": "Y",
        "covariates": ["L1", "L2"],
        "static": ["L3"],
    }
    panel = og.Panel(
        data_file("reference/pygformula_continuous_eof.csv"),
        **roles,
        categorical=["L1"],
        after_treatment=["Y"],
    )
    model = quick_estimator({"always": [1] * 7, "never": [0] * 7}, learner="pi").fit(panel)
    always, never = model.average("always"), model.average("never")
    assert (
        always.lower < -4.8 < always.upper
        and always.se < 0.3
        and (always.decision_time, always.outcome_time) == (0, 6)
    )
    assert np.isnan(never.estimate) and "0 followers" in never.reason


def test_blackwells_campaigns(data_file):
    roles = {
        "id": "id",
        "time": "week",
        "treatment": "d.gone.neg",
        "outcome": "demprcnt",
        "after_treatment": ["demprcnt"],
    }
    panel = og.Panel(
        data_file("reference/blackwell_campaign_long.csv"),
        **roles,
        covariates=["dem.polls"],
        static=["deminc"],
    )
    model = quick_estimator({"negative": [1, 1], "positive": [0, 0]}).fit(panel)
    answer = model.average("negative")
    assert (
        panel.timing.final == ["demprcnt"]
        and answer.patients == 113
        and 40 < answer.lower < answer.upper < 60
    )
    assert model.effect("negative", "positive").se > 1


def test_ragged_haart_data(data_file):
    path = data_file("reference/ipw_haartdat.csv")
    panel = og.Panel(
        path,
        id="patient",
        time="tstart",
        treatment="haartind",
        outcome="cd4.sqrt",
        static=["sex", "age"],
        after_treatment=[],
    )
    model = quick_estimator({"off": [0, 0], "stop": [1, 0]}, learner="pi").fit(panel)
    p = model.predict(path, "off", 10, at=500)
    started = pd.read_csv(path, dtype={"patient": str}).query("tstart == 400 and haartind == 1")["patient"]
    assert not p.supported[started].any() and p.supported.sum() > 500 and (p.outcome_time == 700).all()
    assert not model.average("stop", at=500).supported


def test_a_rule_under_dropout_is_recovered_for_new_patients():
    clinic, rng = Clinic(levels=3, dropout=True, steps=5), np.random.default_rng(100)
    panel, new = og.Panel(clinic.table(4000, rng), **ROLES), clinic.table(200, rng).query("hour == 0")
    model = quick_estimator(
        {"rule": ["low", "high if severity > 0 else none"]}, settings=quick_settings(6)
    ).fit(panel)
    truth, p = (
        clinic.truth(new, [1, lambda severity: 2 * (severity > 0)], 4000, rng),
        model.predict(new, "rule"),
    )
    assert np.abs((p.mean() - truth.mean(1)) / truth.std(1)).mean() < 0.12
    assert np.abs(p.sd() / truth.std(1) - 1).mean() < 0.1
    assert np.abs(p.prob(below=55) - (truth < 55).mean(1)).mean() < 0.02


def test_a_binary_outcome_gets_risks():
    clinic, rng = Clinic("binary", confounding=0.6, steps=4), np.random.default_rng(100)
    table, new = clinic.table(4000, rng), clinic.table(300, rng).query("hour == 0")
    model = quick_estimator({"on": [1, 1]}).fit(
        og.Panel(table.assign(y=table["y"].map({0: "no", 1: "yes"})), **ROLES)
    )
    truth, p = clinic.truth(new, [1, 1], 4000, rng).mean(1), model.predict(new, "on")
    assert set(np.unique(p.samples)) == {0, 1} and np.abs(p.mean() - truth).mean() < 0.03
    assert (
        np.allclose(p.prob(below=1), 1 - p.mean(), atol=1e-6)
        and not p.prob(below=0).any()
        and not p.prob(above=1).any()
    )
    assert model.average("on").estimate == pytest.approx(truth.mean(), abs=0.04)
    assert model.average("on", below=1).estimate == pytest.approx(1 - model.average("on").estimate)
    assert model.calibration("on").verdict == "pass"


def test_whole_numbers_stay_whole_and_thresholds_strict(clinic_table, new_table):
    scored = [table.assign(y=(table["y"] / 8).round()) for table in (clinic_table, new_table)]
    model = quick_estimator({"on": [1]}).fit(og.Panel(scored[0], **ROLES))
    p = model.predict(scored[1], "on", 20_000)
    y = p.samples[..., 0]
    assert (y == y.round()).all()
    assert np.allclose([p.prob(below=8), p.prob(above=8)], [(y < 8).mean(1), (y > 8).mean(1)], atol=0.015)


@pytest.mark.parametrize("backbone", ["nf", "dm"])
def test_several_outcomes_keep_their_units_and_dependence(clinic_table, new_table, backbone):
    noise = np.random.default_rng(0).normal
    table, new = (t.assign(z=1e6 + 100 * t["y"] + noise(0, 100, len(t))) for t in (clinic_table, new_table))
    model = quick_estimator({"on": [1]}, backbone=backbone).fit(
        og.Panel(table, **ROLES | {"outcome": ["y", "z"]})
    )
    p = model.predict(new.head(9), "on", 500)
    assert p.samples.shape == (3, 500, 2) and np.corrcoef(p.samples[0].T)[0, 1] > 0.9
    assert np.allclose(p.mean()["z"], 1e6 + 100 * p.mean()["y"], atol=60)
    assert p.quantile([0.1, 0.9])["z"].shape == (3, 2)
    assert p.prob(below=p.quantile(0.5)["z"].iloc[0], outcome="z").iloc[0] == pytest.approx(0.5, abs=0.08)
    assert p.prob(below=60, outcome="y").equals(
        model.predict(new.head(9), "on", 1).prob(below=60, outcome="y")
    )
    with pytest.raises(og.InputError, match="outcome= must be one of y, z"):
        model.average("on")


def retimed(table, after):
    """The same facts, with the `after` columns written in the row of the treatment before them."""
    earlier = table[["patient", "hour", *after]].assign(hour=table["hour"] - 1)
    merged = table.drop(columns=after).merge(earlier, "outer").sort_values(["patient", "hour"])
    return merged.assign(frail=merged.groupby("patient")["frail"].transform("first"))


@pytest.mark.parametrize("after", [["y"], ["y", "severity"]])
def test_the_three_timings_give_the_same_answers(model, clinic_table, new_table, after):
    panel = og.Panel(retimed(clinic_table, after), **ROLES | {"after_treatment": after})
    other, new = quick_estimator(QUICK_PLANS).fit(panel), retimed(new_table, after)
    if len(after) == 2:  # the default decision is then the row after the last
        new = new[new["hour"] < 2]
    ours, theirs = model.predict(new_table, "on", 50), other.predict(new, "on", 50)
    assert np.array_equal(ours.samples, theirs.samples)
    assert (
        (theirs.decision_time == 2).all()
        and (ours.outcome_time == 4).all()
        and (theirs.outcome_time == 3).all()
    )
    assert other.effect("on", "off", at=1).estimate == model.effect("on", "off", at=1).estimate


def test_shuffled_rows_and_renamed_levels_give_the_same_answers(model, clinic_table, new_table):
    def disguised(table):
        return table.assign(drug=table["drug"].map({0: "z", 1: "a"})).sample(frac=1, random_state=0)

    other = quick_estimator({"on": ["a", "A "], "off": ["z", "z"]}).fit(
        og.Panel(disguised(clinic_table), **ROLES)
    )
    assert np.array_equal(
        other.predict(disguised(new_table), "on").samples, model.predict(new_table, "on").samples
    )


def test_nothing_from_the_decision_on_is_read(model, clinic_table):
    table = clinic_table.head(50)
    garbled = table.astype(object)
    garbled.loc[table["hour"] >= 1, "drug"] = "undecided"
    garbled.loc[table["hour"] > 1, ["y", "severity", "frail"]] = "later"
    expected = model.predict(table.query("hour <= 1"), "on").samples
    assert np.array_equal(model.predict(garbled, "on", at=1).samples, expected)
    assert not np.allclose(model.predict(table, "on", at=2).samples, expected)


def test_a_patients_prediction_does_not_depend_on_the_others(model, new_table):
    alone = model.predict(new_table.query("patient == 7"), "on")
    assert np.allclose(alone.samples[0], model.predict(new_table, "on").samples[7], atol=1e-3)


def test_summaries_agree_with_the_samples(model, new_table):
    p = model.predict(new_table, "on", 20_000)
    y = p.samples[..., 0]
    assert p.ids.tolist() == list(range(30)) and p.mean().index.name == "patient"
    assert np.allclose(p.prob(below=62), (y < 62).mean(1), atol=0.015)
    assert np.allclose(p.prob(above=62) + p.prob(below=62), 1)
    assert np.allclose((y <= p.quantile([0.05, 0.95])[0.95].to_numpy()[:, None]).mean(1), 0.95)
    assert np.allclose(p.monte_carlo_error(), y.std(1) / np.sqrt(20_000))


def test_one_row_with_blanks_is_enough(model):
    row = pd.DataFrame({"patient": ["new"], "hour": [0], "frail": [None], "severity": [0.2], "y": [np.nan]})
    assert 55 < model.predict(row, "on").mean()["new"] < 85


def test_unsupported_patients_are_withheld_with_a_reason_unless_forced(model, new_table):
    table = new_table.query("patient < 4").copy()
    table.loc[table["patient"] == 1, "y"] *= 1000
    table.loc[table["patient"] == 2, "hour"] += 50
    p = model.predict(table, "on")
    assert (
        p.supported.tolist()
        == p.mean().notna().tolist()
        == p.prob(below=60).notna().tolist()
        == [True, False, False, True]
    )
    assert "y lies far outside" in p.reason[1] and "later than any time" in p.reason[2]
    assert model.predict(table, "on", force=True).mean().notna().all()
    assert "not observed" in model.predict(table, "on", at=1, force=True).reason[2]


def test_the_library_leaves_no_trace(clinic_table, new_table, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    table, new = clinic_table.head(1000).copy(), new_table.copy()

    def state():
        numpy_state = np.random.get_state()
        return (
            random.getstate(),
            numpy_state[1].tolist(),
            numpy_state[2],
            torch.get_rng_state().tolist(),
            torch.get_num_threads(),
        )

    with torch_threads(2):  # the library itself works on one
        before = state()
        model = quick_estimator({"on": [1]}).fit(og.Panel(table, **ROLES))
        model.predict(new, "on").mean(), model.average("on", below=61.3)
        after = state()
    assert after == before and table.equals(clinic_table.head(1000)) and new.equals(new_table)
    assert not list(tmp_path.iterdir()) and capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, t: m.predict(t, "never"), "Plan 'never' was not fitted"),
        (lambda m, t: m.predict(t.assign(drug=7), "on"), "unknown level '7' in row 0"),
        (lambda m, t: m.predict(t.drop(columns="severity"), "on"), "no column 'severity'"),
        (lambda m, t: m.predict(t, "on", at=0.5), "at=0.5 is not one of the study's times"),
        (lambda m, t: m.predict(t, "on", at=4), "No patient has a row at hour 4"),
        (lambda m, t: m.predict(t, "on", 10**9), "past the limit"),
        (lambda m, t: m.predict(t, "on", 0), "draws must be"),
        (lambda m, t: m.predict(t, "on").prob(below=1, above=2), "not both"),
        (lambda m, t: m.predict(t, "on").quantile(95), "between 0 and 1"),
        (lambda m, t: m.average("on", at=3), "cannot start at 3.* Use at=0, 1, 2"),
        (lambda m, t: og.Estimator({"on": "11"}), "must be a list"),
        (lambda m, t: og.Estimator({"on": [1]}, learner="best"), "learner must be one of"),
        (lambda m, t: og.Estimator({"on": [1]}).predict(t, "on"), "has not been fitted"),
        (lambda m, t: og.Estimator({"on": [1]}).fit(t), "Wrap the table in a Panel"),
    ],
)
def test_a_bad_question_is_refused_by_name(model, new_table, call, message):
    with pytest.raises(og.InputError, match=message):
        call(model, new_table)


def test_a_final_outcome_rules_out_other_decision_times(new_table):
    table = Clinic(final=True, steps=4).table(300, np.random.default_rng(0))
    model = quick_estimator({"on": [1, 1]}).fit(og.Panel(table, **ROLES))
    assert (model.predict(new_table.drop(columns="y"), "on", at=1).outcome_time == 3).all()
    with pytest.raises(og.InputError, match=r"cannot start at 2.* Use at=1, or a plan of length 1\."):
        model.predict(new_table, "on")


@pytest.mark.gpu
def test_a_model_fitted_on_a_gpu_predicts_the_same_on_a_cpu(clinic_panel, new_table, tmp_path):
    model = quick_estimator(QUICK_PLANS, device="auto", compare=True).fit(clinic_panel)
    model.save(tmp_path)
    on_cpu = og.load(tmp_path, device="cpu").predict(new_table, "on")
    assert np.allclose(model.predict(new_table, "on").samples, on_cpu.samples, atol=0.01)
