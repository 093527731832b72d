"""Nothing stands in for what a table does not hold: static values, rules' columns, and earlier rows."""

import numpy as np
import pandas as pd
import pytest
from helpers import linear_outcome, plain_panel, plain_table, quick_estimator, quick_settings
from hypothesis import given
from hypothesis import strategies as st

import orthogen as og
from orthogen.app.check import check_study
from orthogen.tables.design import Design

SMALL = plain_table(linear_outcome, 100, 4).assign(U=lambda t: t.groupby("id")["M"].transform("first"))


@given(st.integers(0, 1000), st.sampled_from([None, 1]), st.booleans())
def test_a_static_value_counts_on_whichever_row_it_is_written(seed, follow_up, as_text):
    table = SMALL.assign(U=np.where(SMALL["U"] > 0, "high", "low")) if as_text else SMALL
    row = np.random.default_rng(seed).integers(4, size=100)[table["id"]]
    once, everywhere = (
        Design.of(plain_panel(t, static=["U"], follow_up=follow_up), {"on": ["1"]}, 0).cohort.covariates
        for t in (table.assign(U=table["U"].where(table["t"] == row)), table)
    )
    assert once.equal(everywhere)


def test_a_static_confounder_on_the_last_row_is_adjusted_for_and_predicted_from():
    table = plain_table(lambda rows, rng: rng.standard_normal(len(rows)))
    table["U"] = table.groupby("id")["M"].transform("first")
    table["A"] = 1 * (table["U"] + np.random.default_rng(0).logistic(size=len(table)) > 0)
    table["Y"] += 2 * table["U"]
    last = table.assign(U=table["U"].where(table["t"] == 2))
    model = quick_estimator({"on": [1], "off": [0]}).fit(plain_panel(last, static=["U"]))
    assert model.effect("on", "off").estimate == pytest.approx(0, abs=0.15)
    assert (
        model.predict(last.head(30), "on", at=0)
        .mean()
        .equals(model.predict(table.head(30), "on", at=0).mean())
    )


def lactate_table():
    """It is drawn only in the sick, whom treatment helps. It harms the others."""
    table = plain_table(lambda rows, rng: rng.standard_normal(len(rows)))
    sick = table["id"] % 10 < 3
    return table.assign(
        lactate=np.exp(1 + table["M"] / 2).where(sick), Y=table["Y"] + table["A"] * np.where(sick, -1, 1)
    )


LACTATE = lactate_table()
LACTATE_PANEL = plain_panel(LACTATE, covariates=["L", "lactate"])


@pytest.mark.parametrize("test", ["lactate > 2", "not lactate <= 2", "lactate", "L > 9 or lactate - L > 2"])
@pytest.mark.parametrize("before", [[], [0]])
def test_a_rule_on_a_lab_that_was_never_drawn_is_refused(test, before):
    with pytest.raises(
        og.InputError, match=r"reads 'lactate', which \d+ of 1500 patients .*missing\(lactate\)"
    ):
        quick_estimator({"rule": [*before, f"1 if {test} else 0"]}).check(LACTATE_PANEL)


def test_a_rule_on_text_that_was_never_written_is_refused():
    panel = plain_panel(
        LACTATE.assign(ward=np.where(LACTATE["lactate"] > 0, "icu", None)), covariates=["ward"]
    )
    with pytest.raises(og.InputError, match="reads 'ward', which 1050 of 1500"):
        quick_estimator({"rule": ["1 if ward != icu else 0"]}).check(panel)


@pytest.mark.parametrize(
    "rule",
    [
        "0 if missing(lactate) else 1 if lactate > 2 else 0",
        "1 if lactate > 2 and not MISSING(`lactate`) else 0",
        "0 if missing(lactate) or lactate <= 2 else 1",
    ],
)
def test_check_shows_whom_a_rule_with_missing_treats(rule):
    share = (LACTATE.query("t == 0")["lactate"] > 2).mean()
    shown = check_study(quick_estimator({"rule": [rule]}).brief, LACTATE_PANEL)
    assert f"0 to {1 - share:.1%}, 1 to {share:.1%}, of the 1500" in shown


def test_a_rule_with_missing_has_its_true_effect():
    plans = {"rule": ["0 if missing(lactate) else 1 if lactate > 2 else 0"], "never": [0]}
    effect = quick_estimator(plans).fit(LACTATE_PANEL).effect("rule", "never", "all")
    assert effect.estimate == pytest.approx(-0.3 * 0.73, abs=0.06)


def test_a_rule_compares_the_number_that_was_written():
    table = SMALL.assign(L=(3.8 + SMALL["L"] / 10).round(1))
    plans = {"p": ["1 if L < 3.8 or L - 3.8 >= 0.1 else 0"]}
    design = Design.of(plain_panel(table.astype({"L": np.float32})), plans, 0)
    codes = design.plans["p"].assigned(design.cohort, 0)[design.cohort.step < 4]
    assert ((np.array(design.encoding.levels)[codes] == "1") == (table["L"] != 3.8)).all()


@pytest.mark.parametrize("test", ["Y > 0", "A == 0"])
def test_a_rule_cannot_start_before_anyone_has_its_column(test):
    plans = {"rule": [f"1 if {test} else 0"], "never": [0]}
    model = quick_estimator(plans).fit(plain_panel(LACTATE))
    assert model.effect("rule", "never").decision_time == 1
    assert model.average("rule", "all").supported and model.average("never", 0).supported
    with pytest.raises(og.InputError, match=r"cannot start at 0: .* its rule reads. Use at=1, 2\."):
        model.average("rule", 0)
    assert "rule reads" in model.predict(LACTATE.head(1), "rule").reason[0]


def test_a_new_patient_who_lacks_a_rules_column_is_withheld():
    plans = {"now": ["1 if L > 0 else 0"], "next": [0, "1 if L > 0 else 0"]}
    model = quick_estimator(plans).fit(plain_panel(LACTATE))
    new = pd.DataFrame({"id": [1, 2], "t": 0, "L": [0.5, None]})
    for plan in plans:
        p = model.predict(new, plan)
        assert p.mean().notna().tolist() == [True, False] and "rule reads L" in p.reason[2]


@pytest.mark.parametrize("binary", [False, True])
def test_a_blank_that_training_never_had_is_withheld_only_if_it_matters(binary):
    table = plain_table(lambda rows, rng: 3 * rows["L"] + rng.standard_normal(len(rows)))
    table = table.assign(Y=1 * (table["Y"] > 0)) if binary else table
    new = pd.DataFrame({"id": [1, 2, 3], "t": 0, "L": [0.1, 0.1, None], "M": [0, None, 0]})
    p = quick_estimator({"on": [1]}).fit(plain_panel(table, covariates=["L", "M"])).predict(new, "on")
    assert p.supported.tolist() == [True, True, False] and "depends on L" in p.reason[3]
    sometimes = table.assign(L=table["L"].where(table["id"] % 5 > 0))
    assert quick_estimator({"on": [1]}).fit(plain_panel(sometimes)).predict(new, "on").supported.all()


def recovery(rows, rng):
    """Patients recover with time, and the drug acts for two steps."""
    previous = rows.groupby("id")["A"].shift(fill_value=0)
    return (
        60 + 2 * rows["t"] + 3 * rows["L"] + 6 * previous + 2 * rows["A"] + 3 * rng.standard_normal(len(rows))
    )


COURSE = plain_table(recovery, steps=6)
COURSE["admitted"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(COURSE["id"] % 90, "D")
COURSE["day"] = COURSE["admitted"] + pd.to_timedelta(COURSE["t"], "D")
NEW = COURSE.query("id < 200 and t <= 4")
TRUTH = 70 + 3 * NEW.query("t == 4").set_index("id")["L"] + 6 * NEW.query("t == 3").set_index("id")["A"]


def fitted(table=COURSE, **changes):
    return quick_estimator({"on": [1]}, learner="pi", settings=quick_settings(3)).fit(
        plain_panel(table, **changes)
    )


def assert_right(prediction):
    assert prediction.supported.all() and (prediction.decision_time == 4).all()
    assert (prediction.mean() - TRUTH).abs().mean() < 0.5


@pytest.fixture(scope="module")
def numbered():
    return fitted()


@pytest.mark.parametrize("rows", ["t >= 0", "t >= 3", "t != 1 and t != 2"])
def test_the_latest_rows_do_where_the_earlier_ones_do_not_matter(numbered, rows):
    assert_right(numbered.predict(NEW.query(rows), "on"))


@pytest.mark.parametrize(
    "new", [NEW.query("t == 4"), NEW.query("t != 3"), NEW.assign(A=NEW["A"].mask(NEW["t"] == 3))]
)
def test_an_unknown_previous_treatment_is_withheld(numbered, new):
    p = numbered.predict(new, "on")
    assert p.mean().isna().all() and p.reason.str.contains("previous treatment is unknown").all()


def test_it_is_not_where_training_had_such_rows():
    model = fitted(COURSE[COURSE["M"] < 1])
    assert model.predict(NEW.query("t != 3"), "on").supported.all()


def test_a_short_history_is_withheld_where_the_earlier_rows_matter():
    total = COURSE.groupby("id")["A"].cumsum()
    model = fitted(COURSE.assign(Y=(3 * total + COURSE["M"]).where(COURSE["t"] == 5)))
    new = COURSE.query("id < 20")
    assert model.predict(new, "on").supported.all()
    assert model.predict(new.query("t >= 3"), "on").reason.str.contains("depends on earlier rows").all()


def test_dates_never_restart_the_clock(tmp_path):
    fitted(time="day", step="1D").save(tmp_path)
    model = og.load(tmp_path)
    recent = NEW.query("t >= 3")
    with pytest.raises(og.InputError, match=r"entry=.*whole_history=True"):
        model.predict(recent, "on")
    assert_right(model.predict(recent, "on", entry="admitted"))
    assert_right(model.predict(NEW, "on", whole_history=True))


def test_a_model_fitted_with_an_entry_asks_for_it():
    written_once = COURSE["admitted"].dt.strftime("%d/%m/%Y").where(COURSE["t"] == 3)
    model = fitted(COURSE.assign(admitted=written_once), time="day", step="1D", entry="admitted")
    assert_right(model.predict(NEW.query("t >= 3"), "on"))
    with pytest.raises(og.InputError, match="no column 'admitted'"):
        model.predict(NEW.drop(columns="admitted"), "on")


def test_a_study_that_all_entered_together_keeps_its_calendar():
    table = COURSE.assign(day=pd.Timestamp("2020-01-01") + pd.to_timedelta(COURSE["t"], "D"))
    model = fitted(table, time="day", step="1D")
    recent = table.query("id < 200 and 3 <= t <= 4")
    assert_right(model.predict(recent, "on"))
    with pytest.raises(og.InputError, match="entry="):
        model.predict(recent.assign(day=recent["day"] + pd.Timedelta(days=400)), "on")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"admitted": COURSE["day"]}, "patient '0' several entries"),
        ({"admitted": COURSE["admitted"].where(COURSE["id"] != 7)}, "no entry for patient '7'"),
        ({"admitted": COURSE["admitted"] + pd.Timedelta(days=1)}, "comes before the patient's entry"),
        ({"day": COURSE["t"]}, "entry is for dates"),
    ],
)
def test_a_bad_entry_is_refused_by_name(changes, message):
    with pytest.raises(og.InputError, match=message):
        plain_panel(COURSE.assign(**changes), time="day", step="1D", entry="admitted")
