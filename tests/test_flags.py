"""How the columns of events, competing events and censoring are read."""

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import quick_estimator
from hypothesis import given
from hypothesis import strategies as st

import orthogen as og
from orthogen.app.check import check_study
from orthogen.app.wards import WARD_ROLES, Ward
from orthogen.data.cohort import Status
from orthogen.tables.fingerprints import fingerprint
from orthogen.tables.timeline import Timeline

FLAGS = {"event": "died", "competing": "transplant", "censored": "lost"}
ROLES = WARD_ROLES | FLAGS | {"after_treatment": list(FLAGS.values())}
STOPPED = Ward(steps=4).table(400, np.random.default_rng(100)).drop(columns=["lost", "transplant"])
EVER = STOPPED.groupby("patient")["died"].transform("max")
LAST = ~STOPPED["patient"].duplicated(keep="last")
LATER = STOPPED.query("died == 1").merge(pd.Series(range(4), name="later"), how="cross").query("later > hour")
LATER = LATER.assign(hour=LATER["later"]).drop(columns="later")
LAYOUTS = {
    "carried forward, blank": pd.concat([STOPPED, LATER.assign(drug=np.nan, severity=np.nan)]),
    "carried forward, treated": pd.concat([STOPPED, LATER]),
    "carried forward, in words": pd.concat([STOPPED, LATER.assign(drug="dead", severity="dead")]),
    "padded with blanks": pd.concat([STOPPED, LATER[["patient", "hour"]]]),
    "on every row": STOPPED.assign(died=EVER),
    "on the last row": STOPPED.assign(died=EVER.where(LAST)),
    "on the first row": STOPPED.assign(died=EVER.where(STOPPED["hour"] == 0)),
    "blank for no": STOPPED.assign(died=STOPPED["died"].replace(0, np.nan)),
    "yes and no": STOPPED.assign(died=STOPPED["died"].map({0: "No", 1: " YES"})),
}


def cohort_of(table, **roles):
    panel = og.Panel(table, **WARD_ROLES | {"event": "died"} | roles)
    return quick_estimator({"on": [1]}).check(panel).cohort


@pytest.mark.parametrize("name", LAYOUTS)
@pytest.mark.parametrize("follow_up", [None, 2])
def test_every_way_of_writing_a_death_gives_one_cohort(name, follow_up):
    cohort = cohort_of(LAYOUTS[name].sample(frac=1, random_state=0), follow_up=follow_up)
    assert fingerprint(cohort) == fingerprint(cohort_of(STOPPED, follow_up=follow_up))
    assert (cohort.status == Status.EVENT).sum() == STOPPED.query(f"hour <= {follow_up or 3}")["died"].sum()


def test_a_flag_that_is_known_before_its_rows_treatment_is_read_a_row_later():
    flags = STOPPED[["patient", "hour", "died"]].assign(hour=STOPPED["hour"] + 1)
    table = STOPPED.drop(columns="died").merge(flags, "outer").fillna({"died": 0})
    early, late = cohort_of(STOPPED), cohort_of(table, after_treatment=[])
    assert torch.equal(early.has_event, late.has_event) and torch.equal(early.treatments, late.treatments)


def test_a_row_with_two_endings_follows_the_order_within_a_step():
    died = STOPPED["died"] == 1
    table = STOPPED.assign(
        lost=died & (STOPPED["patient"] % 3 == 0), transplant=died & (STOPPED["patient"] % 2 == 0)
    )
    text = " ".join(check_study(quick_estimator({"on": [1]}).brief, og.Panel(table, **ROLES)).split())
    assert f"read as lost before transplant before died {(table['lost'] | table['transplant']).sum()}" in text
    assert f"censoring, lost {table['lost'].sum()}" in text
    assert f"transplant {(table['transplant'] & ~table['lost']).sum()}" in text


FIRST_DEAD = LATER["patient"].iloc[0]
REFUSED = {
    "reverts": (
        pd.concat([STOPPED, LATER.head(1).assign(died=0)]),
        {},
        f"reverts for patient '{FIRST_DEAD}'",
    ),
    "coded as alive": (pd.concat([STOPPED.assign(died=1 - STOPPED["died"])]), {}, "swap the codes"),
    "coded 1 and 2": (STOPPED.assign(died=STOPPED["died"] + 1), {}, "must hold 1 where it has happened"),
    "timing forgotten": (STOPPED, {"after_treatment": []}, "list it under after_treatment"),
    "mostly repeated": (
        STOPPED.assign(
            died=EVER.mask(
                STOPPED["patient"] == STOPPED.query("died == 1 and hour == 2")["patient"].iloc[0],
                STOPPED["died"],
            )
        ),
        {},
        "Write it one way for all",
    ),
    "all survivors censored": (
        STOPPED.assign(lost=LAST & (EVER == 0)),
        {"censored": "lost", "after_treatment": ["died", "lost"]},
        "1 for everyone who comes to the last step",
    ),
    "repeated, and timing forgotten": (
        LAYOUTS["on every row"],
        {"after_treatment": []},
        "list it under after",
    ),
    "in a row of its own": (
        pd.concat(
            [
                STOPPED.assign(died=0),
                STOPPED.query("died == 1")[["patient", "hour", "died"]].eval("hour = hour + 1"),
            ]
        ),
        {},
        "follows a gap or a blank treatment.* out of after_treatment",
    ),
    "no events": (STOPPED.assign(died=0), {}, "Only 0 patients have the event"),
    "competing alone": (
        STOPPED,
        {"event": None, "outcome": "y", "competing": "died"},
        "competing needs an event",
    ),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_doubtful_flag_is_refused_with_its_cause(name):
    table, roles, message = REFUSED[name]
    with pytest.raises(og.InputError, match=message):
        cohort_of(table, **roles)


@given(st.integers(0, 10_000))
def test_each_rows_status_is_what_a_plain_reading_of_the_table_gives(seed):
    rng = np.random.default_rng(seed)
    table = Ward(competing=True, dropout=True, steps=4).table(150, rng)
    table["transplant"] |= table["died"] & (rng.random(len(table)) < 0.2)
    expected = {}
    for row in table.itertuples():
        flags = {Status.LOST: row.lost, Status.COMPETING: row.transplant, Status.EVENT: row.died}
        expected[row.patient, row.hour] = Status.AT_RISK
        expected[row.patient, row.hour + 1] = next(
            (kind for kind, raised in flags.items() if raised), Status.FREE
        )
    panel = og.Panel(table.sample(frac=1, random_state=seed), **ROLES)
    timeline = Timeline(panel.records, panel.roles, panel.timing, panel.timing.steps)
    rows = zip(timeline.layout.patient, timeline.layout.step, strict=True)
    assert dict(zip(rows, timeline.status, strict=True)) == expected
