"""A value that is carried over blanks must not pass for a fresh one."""

import numpy as np
import pandas as pd
import pytest
from helpers import plain_panel, plain_table, quick_estimator, quick_settings
from hypothesis import given
from hypothesis import strategies as st

import orthogen as og
from orthogen.data.layout import Layout
from orthogen.tables.ageing import ages
from orthogen.tables.design import Design

STEPS = 6
STALE = "which is blank where training patients had it"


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
    assert stale.reason.str.contains(f"depends on Y, {STALE}").all()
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
    assert model.predict(blank(new, "L", [3]), "on").reason.str.contains(f"depends on L, {STALE}").all()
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
