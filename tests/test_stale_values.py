"""A value that is carried over blanks must not pass for a fresh one."""

import numpy as np
import pandas as pd
import pytest
from helpers import plain_panel, plain_table, quick_estimator, quick_settings
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

import orthogen as og
from orthogen.data.layout import Layout
from orthogen.tables.ageing import ages
from orthogen.tables.design import Design

STEPS = 6
STALE = "which is blank at time"


def noise(rows, rng):
    return rng.standard_normal(len(rows))


def ageing_of(table, **changes):
    return Design.of(plain_panel(table, **changes), {"on": ["1"]}, 0).encoding.ageing


def blank(table, name, times):
    return table.assign(**{name: table[name].mask(table["t"].isin(times))})


@given(st.lists(st.dictionaries(st.integers(0, 9), st.booleans(), min_size=1), min_size=1, max_size=4))
def test_ages_are_those_of_a_plain_count(patients):
    rows = [(i, step, seen[step]) for i, seen in enumerate(patients) for step in sorted(seen)]
    patient, step, measured = map(np.array, zip(*rows, strict=True))
    expected = [t - max((s for s, m in patients[i].items() if m and s <= t), default=t) for i, t, _ in rows]
    assert ages(Layout.covering(patient, step, len(patients)), measured).tolist() == expected


@pytest.mark.parametrize(
    ("unmeasured", "familiar"),
    [
        ([], [0, 0, 0, 0, 0]),
        ([1, 2, 4, 5], [1, 2, 0, 1, 2]),
        ([1, 2], [1, 2, 0, 0, 0]),
    ],
)
def test_a_schedules_own_ages_are_familiar_and_no_others(unmeasured, familiar):
    ageing = ageing_of(blank(plain_table(noise, 300, STEPS), "L", unmeasured))["L"]
    steps = np.arange(1, STEPS)
    assert np.minimum(ageing.familiar_at(steps), steps).tolist() == familiar


@pytest.mark.parametrize(("share", "familiar"), [(0.002, 0), (0.05, 1), (0.25, 2)])
def test_random_blanks_are_familiar_in_runs_that_a_twentieth_of_the_patients_had(share, familiar):
    table = plain_table(noise, 2000, STEPS)
    table["L"] = table["L"].mask(np.random.default_rng(100).random(len(table)) < share)
    ageing = ageing_of(table)["L"]
    assert (ageing.familiar, ageing.scheduled) == (familiar, {})


@pytest.mark.parametrize("unmeasured", [[], [1, 3, 5]])
def test_the_drift_is_that_of_a_random_walk_however_often_it_is_measured(unmeasured):
    table = plain_table(noise, 2000, STEPS)
    table["L"] = 10 * table.groupby("id")["M"].transform("first") + table.groupby("id")["L"].cumsum()
    encoding = Design.of(plain_panel(blank(table, "L", unmeasured)), {"on": ["1"]}, 0).encoding
    assert encoding.ageing["L"].drift == pytest.approx(encoding.covariates[0].scale ** -2, rel=0.1)


def test_a_level_persists_with_the_chance_that_it_does_not_change():
    table = plain_table(noise, 2000, STEPS)
    switches = (table["M"] > 1.2816).groupby(table["id"]).cumsum()  # one step in ten
    table["L"] = np.where(switches % 2, "odd", "even")
    assert ageing_of(table)["L"].persistence(np.array(1)) == pytest.approx(0.9, abs=0.01)


def walk(rows, rng):
    return pd.Series(noise(rows, rng)).groupby(rows["id"]).cumsum()


def fitted(table, plan=(1,), **changes):
    estimator = quick_estimator({"on": list(plan)}, settings=quick_settings(4))
    return estimator.fit(plain_panel(table, **changes))


def test_blank_latest_outcomes_are_withheld_and_an_old_blank_is_not(tmp_path):
    """The outcome is a random walk, so three blanks double its SD, and only its latest value counts."""
    table = plain_table(walk, 600, STEPS)
    fitted(table).save(tmp_path / "model")
    model = og.load(tmp_path / "model")
    new = table.head(20 * STEPS)
    stale = model.predict(blank(new, "Y", [2, 3, 4]), "on")
    assert stale.mean().isna().all()
    assert stale.reason.str.contains(f"depends on Y, {STALE} 4, where training patients had it").all()
    assert model.predict(blank(new, "Y", [2, 3, 4]), "on", force=True).mean().notna().all()
    assert model.predict(blank(new, "Y", [1]), "on").supported.all()
    assert model.predict(blank(new, "Y", [2, 3, 4]), "on", at=2).supported.all()


@pytest.mark.parametrize("as_text", [False, True])
def test_a_stale_covariate_is_withheld_only_if_it_matters(as_text):
    table = plain_table(lambda rows, rng: 3 * (rows["L"] > 0) + noise(rows, rng), 600, 4)
    if as_text:
        table = table.assign(**{name: np.where(table[name] > 0, "high", "low") for name in ("L", "M")})
    model = fitted(table, covariates=["L", "M"])
    new = table.head(20 * 4)
    assert model.predict(blank(new, "L", [3]), "on").reason.str.contains(f"depends on L, {STALE} 3,").all()
    assert model.predict(blank(new, "M", [3]), "on").supported.all()


def test_a_blank_is_answered_where_the_schedule_has_one_and_withheld_where_it_has_none():
    table = blank(plain_table(walk, 600, STEPS), "Y", [1, 2])
    model = fitted(table)
    new = table.head(20 * STEPS)
    assert model.predict(new, "on", at=3).supported.all()
    assert model.predict(blank(new, "Y", [4]), "on", at=5).reason.str.contains(STALE).all()


def test_a_slow_column_may_be_carried():
    table = plain_table(noise, 600, 4)
    table["L"] = table.groupby("id")["L"].transform("first") + table["M"] / 100
    table["Y"] += 3 * table["L"]
    assert fitted(table).predict(blank(table.head(20 * 4), "L", [2, 3]), "on").supported.all()


def test_the_reason_names_all_the_columns_that_must_be_added_the_worst_first():
    table = plain_table(lambda rows, rng: 2 * rows["L"] + 4 * rows["M"] + noise(rows, rng), 600, 4)
    table["N"] = np.random.default_rng(101).standard_normal(len(table))
    model = fitted(table, covariates=["L", "M", "N"])
    new = table.head(20 * 4).assign(L=0.0, M=0.0)
    for name in "LMN":
        new = blank(new, name, [3])
    named = model.predict(new, "on").reason.str.findall(r"on (\w), which")
    assert named.tolist() == [["M", "L"]] * 20


def test_a_low_risk_is_withheld_if_a_stale_value_could_multiply_it():
    """An SD of L moves a risk of 5% to 2% or 12%, which is under half the SD of such an outcome."""
    table = plain_table(lambda rows, rng: rng.random(len(rows)) < expit(rows["L"] - 3), 4000, 4)
    model = fitted(table.astype({"Y": int}), covariates=["L", "M"])
    new = table.head(20 * 4).astype({"Y": int}).assign(L=0.0)
    assert model.predict(blank(new, "L", [3]), "on").reason.str.contains(f"L, {STALE}").all()
    assert model.predict(blank(new, "M", [3]), "on").supported.all()


def with_word(table, name, times):
    return table.assign(**{name: table[name].mask(table["t"].isin(times), "not done")})


def table_of_levels():
    table = plain_table(lambda rows, rng: 3 * (rows["L"] > 0) + noise(rows, rng), 600, 4)
    return table.assign(**{name: np.where(table[name] > 0, "high", "low") for name in ("L", "M")})


def test_a_level_that_training_never_had_is_withheld_only_where_it_matters(tmp_path):
    table = table_of_levels()
    fitted(table, covariates=["L", "M"]).save(tmp_path / "model")
    model = og.load(tmp_path / "model")
    new = table.head(20 * 4)
    assert model.predict(with_word(new, "L", [3]), "on").reason.str.contains("L, which has a level").all()
    assert model.predict(with_word(new, "L", [0]), "on").supported.all()
    assert model.predict(with_word(new, "M", [3]), "on").supported.all()


@pytest.mark.parametrize(("patients", "unlearned"), [(0, ["L", "M"]), (10, ["L", "M"]), (60, ["M"])])
def test_the_code_of_rare_levels_is_learned_once_enough_patients_have_it(patients, unlearned):
    table = table_of_levels()
    table["L"] = table["L"].mask(table["id"] < patients, "level " + table["id"].astype(str))
    panel = plain_panel(table, covariates=["L", "M"])
    assert Design.of(panel, {"on": ["1"]}, 0).encoding.without_rare_levels == unlearned
