"""Outcomes that are tied to the end of a record are refused, unless they are named as events."""

import numpy as np
import pandas as pd
import pytest
from helpers import PLAIN, plain_panel, plain_table, quick_estimator, quick_settings

import orthogen as og

PLANS = {"on": [1, 1, 1], "off": [0, 0, 0]}
HAZARD = {"on": 0.1, "off": 0.2}


def event(rows, rng):
    return 1 * (rng.random(len(rows)) < np.where(rows["A"], 0.1, 0.2) * (1 + 0.5 * np.sign(rows["L"])))


RECURRING = plain_table(event, 3000)
EVER = RECURRING.groupby("id")["Y"].cummax()
GONE = EVER.groupby(RECURRING["id"]).shift(fill_value=0) == 1
STOPPED = RECURRING[~GONE]
PER_PATIENT = STOPPED.groupby("id")["Y"].transform("max")
EARLY = RECURRING.loc[GONE, "id"].nunique()
LAST_ROW = ~STOPPED["id"].duplicated(keep="last")
SLIPPED = pd.concat([STOPPED, RECURRING[GONE].head(6)])

ENDS = f"ends the record. Of the {EARLY} patients who have one before the last time"
LEAVE = f"{EARLY} of the 3000 patients who have it .* {EARLY} of them leave early"
REFUSED = {
    "rows stop": (STOPPED, f"a 1 {ENDS}, 0 are treated"),
    "a few rows too many": (SLIPPED, f"a 1 {ENDS}, [1-6] are treated"),
    "coded as alive": (STOPPED.assign(Y=1 - STOPPED["Y"]), f"a 0 {ENDS}"),
    "coded 1 and 2": (STOPPED.assign(Y=STOPPED["Y"] + 1), f"a 2 {ENDS}"),
    "the worst score": (
        STOPPED.assign(Y=(STOPPED["M"] + 2).round().clip(0, 5).mask(STOPPED["Y"] == 1, 6)),
        f"a 6 {ENDS}",
    ),
    "stray rows for a tenth": (
        pd.concat([STOPPED, RECURRING[GONE & (RECURRING["id"] % 10 == 0)]]),
        f"a 1 {ENDS}",
    ),
    "a utility of 0": (STOPPED.assign(Y=(0.6 + STOPPED["M"] / 20).mask(STOPPED["Y"] == 1, 0)), f"a 0 {ENDS}"),
    "padded with zeros": (
        RECURRING.assign(Y=RECURRING["Y"] * ~GONE, A=RECURRING["A"] * ~GONE),
        "a 1 happens only once",
    ),
    "carried forward untreated": (RECURRING.assign(Y=EVER, A=RECURRING["A"].mask(GONE)), f"a 1 {ENDS}"),
    "blank afterwards": (RECURRING.assign(Y=EVER.mask(GONE)), f"a 1 {ENDS}"),
    "carried forward": (RECURRING.assign(Y=EVER), f"a 1 never reverts. Of the {EARLY} patients"),
    "on every row": (STOPPED.assign(Y=PER_PATIENT), f"{LEAVE}"),
    "on the last row": (STOPPED.assign(Y=PER_PATIENT.where(LAST_ROW)), f"{LEAVE}"),
    "a score on the last row": (STOPPED.assign(Y=STOPPED["M"].where(LAST_ROW)), f"{LEAVE}"),
}


@pytest.mark.parametrize("name", REFUSED)
@pytest.mark.parametrize("after", [["Y"], ["Y", "L"]])
def test_an_event_is_refused_with_the_counts_and_a_way_out(name, after):
    table, message = REFUSED[name]
    with pytest.raises(og.InputError, match=f"{message}.*See docs/events.md"):
        quick_estimator(PLANS).fit(plain_panel(table, after_treatment=after))


def test_an_event_in_the_papers_timing_is_refused():
    deaths = STOPPED.assign(t=STOPPED["t"] + 1)[["id", "t", "Y"]]
    table = STOPPED.drop(columns="Y").merge(deaths, "outer").fillna({"Y": 0})
    with pytest.raises(og.InputError, match=f"a 1 {ENDS}"):
        quick_estimator(PLANS).check(plain_panel(table, after_treatment=[]))


RARE = plain_table(lambda rows, rng: 1 * (rng.random(len(rows)) < 0.003), 3000)
DROPOUT = RECURRING[RECURRING["M"].lt(1.5).groupby(RECURRING["id"]).cummin()]
ACCEPTED = {
    "recurring": RECURRING,
    "recurring, with dropout": DROPOUT,
    "rare": RARE,
    "a score, with most leaving early": RECURRING.assign(Y=(30 * RECURRING["L"]).round())[
        RECURRING["M"].lt(-0.3).groupby(RECURRING["id"]).cummin() | (RECURRING["t"] == 0)
    ],
    "nearly always": RARE.assign(Y=1 - RARE["Y"]),
    "0 until the last row": RECURRING.assign(Y=EVER * (RECURRING["t"] == 2)),
    "final, on every row": RECURRING.assign(Y=RECURRING.groupby("id")["Y"].transform("max")),
    "final, unknown for dropouts": DROPOUT.assign(Y=DROPOUT["Y"].where(DROPOUT["t"] == 2)),
    "a stage that only rises": RECURRING.assign(Y=RECURRING.groupby("id")["Y"].cumsum()),
}


@pytest.mark.parametrize("name", ACCEPTED)
def test_an_ordinary_outcome_is_not(name):
    assert len(quick_estimator(PLANS).check(plain_panel(ACCEPTED[name])).cohort) > 2500


def test_a_stated_event_gives_the_risk_of_one_step_and_no_more():
    panel = plain_panel(STOPPED, absorbing=["Y"])
    answer = quick_estimator({"on": [1]}).fit(panel).average("on", at="all")
    assert answer.estimate == pytest.approx(HAZARD["on"], abs=0.015)
    with pytest.raises(og.InputError, match="ends the record"):
        quick_estimator(PLANS).check(panel)


@pytest.mark.parametrize("final", [False, True])
def test_filled_in_rows_and_a_rule_give_the_risk_by_the_end(final):
    y = EVER.groupby(RECURRING["id"]).transform("max") if final else EVER
    table = RECURRING.assign(Y=y, A=RECURRING["A"].mask(GONE, 0), L=RECURRING["L"].mask(GONE), in_care=~GONE)
    panel = plain_panel(table, covariates=["L", "in_care"], absorbing=["Y"])
    plans = {"on": ["1 if in_care else 0"] * 3, "off": [0] * 3, "on, dead or alive": [1] * 3}
    model = quick_estimator(plans, learner="pi", settings=quick_settings(3)).fit(panel)
    for plan, hazard in HAZARD.items():
        answer = model.average(plan)
        assert answer.estimate == pytest.approx(1 - (1 - hazard) ** 3, abs=0.05) and answer.se < 0.03
    assert "step 2 or 3 with" in model.average("on, dead or alive").reason


def test_an_outcome_in_first_rows_or_in_words_is_named():
    with pytest.raises(og.InputError, match="'Y' is written only at t 0"):
        quick_estimator({"on": [1]}).check(plain_panel(RECURRING.assign(Y=EVER.where(RECURRING["t"] == 0))))
    with pytest.raises(og.InputError, match="'Y' holds words, such as 'alive'"):
        plain_panel(RECURRING.assign(Y=EVER.map({0: "alive", 1: "dead"})))


def test_a_slip_does_not_turn_a_final_outcome_into_history():
    table = RECURRING.assign(Y=RECURRING.groupby("id")["M"].transform("last"))
    with pytest.raises(og.InputError, match="never changes within any of the 3000"):
        quick_estimator(PLANS).check(plain_panel(table, final=False))
    table.loc[3, "Y"] = 9.0
    with pytest.raises(og.InputError, match=r"same on every row of 2999 patients.* patient '1'"):
        quick_estimator(PLANS).check(plain_panel(table))
    with pytest.raises(og.InputError, match=r"final says .* varies within patient '1'"):
        plain_panel(table, final=True)


def test_an_outcome_measured_once_at_any_visit_can_be_stated_as_not_final():
    table = plain_table(lambda rows, rng: (rows["L"] - rows["A"]).where(rows["t"] == rows["id"] % 3))
    with pytest.raises(og.InputError, match="state final=False"):
        quick_estimator({"on": [1]}).check(og.Panel(table, **PLAIN))
    model = quick_estimator({"on": [1]}).fit(plain_panel(table, final=False))
    assert model.average("on").estimate == pytest.approx(-1, abs=0.15)
