"""Irregular records become a grid on which no decision sees what came after it."""

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import command, quick_estimator
from hypothesis import given
from hypothesis import strategies as st

import orthogen as og
from orthogen.tables.loading import load_records, recipe_of
from orthogen.tables.roles import Roles
from orthogen.tables.timeline import Timeline

NAN = np.nan
PLAIN = {"first": lambda x: x[0], "last": lambda x: x[-1], "mean": np.mean, "median": np.median}
PLAIN |= {"min": min, "max": max, "sum": sum, "count": len, "any": any}
QUARTERS = st.integers(0, 24).map(lambda k: k / 4)


def column(records, wanted="x", **options):
    return og.resample(pd.DataFrame(records), **{"id": "id", "time": "t", "step": 1} | options)[
        wanted
    ].tolist()


def same(found, expected):
    np.testing.assert_allclose(np.array(found, float), expected, rtol=1e-4)


@given(
    st.lists(st.tuples(st.integers(0, 2), QUARTERS, st.integers(0, 5)), min_size=1, max_size=20),
    st.sampled_from(list(PLAIN)),
    st.booleans(),
)
def test_each_step_holds_what_a_plain_loop_gives_it(rows, how, before):
    records = pd.DataFrame(rows, columns=["id", "t", "x"])
    grid = og.resample(records, id="id", time="t", step=1, aggregate=how, before_treatment=["x"] * before)
    for id, step, found in grid.itertuples(index=False):
        own = sorted([row for row in rows if row[0] == id], key=lambda row: row[1])
        within = [x for _, t, x in own if (step - 1 < t <= step if before else step <= t < step + 1)]
        same(found, PLAIN[how](within) if within or how in ("sum", "count", "any") else NAN)
    assert set(grid["id"]) == set(records["id"])


def seen(panel, decision):
    """All that the first patient's decisions up to this one can read."""
    timeline = Timeline(panel.records, panel.roles, panel.timing, panel.timing.steps)
    ticks = timeline.layout.step + panel.timing.first_row
    rows = (timeline.layout.patient == 0) & (ticks <= panel.records.clock.tick(decision))
    names = panel.roles.outcomes + panel.roles.covariates
    return np.array([timeline.previous_treatment(), *map(timeline.known, names)])[:, rows]


NAMES = ["drug", "y", "lab", "drip"]
RECORD = st.tuples(st.sampled_from(NAMES), QUARTERS, QUARTERS, st.integers(0, 3))


@given(
    st.lists(RECORD, max_size=25),
    st.lists(RECORD, max_size=10),
    st.integers(1, 5),
    st.lists(st.sampled_from([*PLAIN, "ever"]), min_size=2, max_size=2),
    st.sets(st.sampled_from(NAMES[1:])),
    st.integers(0, 2),
    st.booleans(),
)
def test_changing_records_after_a_decision_never_changes_what_it_sees(
    old, new, at, hows, after, carry, dated
):
    def panel(records):
        steady = [(1, name, t, t + 1, t) for name in NAMES for t in range(8)]
        table = pd.DataFrame(
            [*((0, *x) for x in records), *steady], columns=["id", "what", "t", "stop", "value"]
        )
        table = table.assign(stop=table["stop"].where(table["what"] == "drip"), entry=0, end=8)
        for name in ("t", "stop", "entry", "end") if dated else ():
            table[name] = pd.Timestamp("2021-05-01 07:13") + pd.to_timedelta(table[name], "h")
        section = {"name": "what", "value": "value", "stop": "stop", "entry": "entry", "end": "end"}
        section["step"] = "1h" if dated else 1
        section["aggregate"] = {"drug": "any", "lab": {"how": hows[0], "carry": carry}, "drip": hows[1]}
        roles = {"treatment": "drug", "outcome": "y", "covariates": ["lab", "drip"], "after_treatment": after}
        return og.Panel(table, id="id", time="t", resample=section, **roles)

    def is_later(name, time):
        return time > at or (time == at and (name in after or name == "drug"))

    old = [("y", 0, 0, 1), *((name, t, t + length, value) for name, t, length, value in old)]
    kept = [(name, t, stop + 1.5 * (stop > at), x) for name, t, stop, x in old if not is_later(name, t)]
    added = [(name, at + t, at + t + length, x) for name, t, length, x in new if is_later(name, at + t)]
    np.testing.assert_allclose(seen(panel(old), at), seen(panel(added + kept), at))


def test_start_stop_rows_cover_their_steps_and_end_with_their_event():
    rows = {"id": 1, "t": [0, 1.5, 4], "to": [1.5, 2, 6], "x": [2, 4, 9], "died": [0, 0, 1]}
    same(column(rows, stop="to", aggregate={"x": "mean"}), [2, 3, NAN, NAN, 9, 9])
    same(column(rows, stop="to", aggregate={"x": {"how": "max", "fill": 0}}), [2, 4, 0, 0, 9, 9])
    same(column(rows, stop="to", aggregate={"x": "last"}, before_treatment="x"), [2, 2, 4, NAN, 9, 9])
    same(column(rows, "died", stop="to", aggregate={"died": {"how": "ever", "at": "stop"}}), [0] * 5 + [1])
    running = {"id": 1, "t": [0, 1.5, 3.2], "to": [0.5, None, 3.4], "x": [2, 4, 5]}
    same(column(running, stop="to", aggregate={"x": "sum"}), [1, 2, 4, 5])


def test_doses_are_carried_filled_and_cut_into_levels():
    rows = {"id": 1, "t": [0, 0.5, 1, 4, 5], "x": ["0.1 mg", "0.2 mg", "7 mg", "900 mg", None]}
    dose = {"how": "sum", "range": [0, 50], "levels": {"none": 0, "low": 0.3, "high": None}}
    assert column(rows, aggregate={"x": dose}) == [
        "low",
        "high",
        "none",
        "none",
        NAN,
        "none",
    ]  # 900 is not known to be 0
    assert column(rows, aggregate={"x": dose | {"carry": 1}}) == ["low", "high", "high", "none", NAN, NAN]
    same(
        column({"id": 1, "t": [0, 0.5, 2], "x": [5, 0, 1]}, aggregate={"x": {"how": "max", "carry": True}}),
        [5, 0, 1],
    )
    with pytest.raises(og.InputError, match="'x' reaches 7, past its last level"):
        column(rows, aggregate={"x": dose | {"levels": {"none": 0, "low": 5}}})


def test_visits_and_schedules_count_as_steps():
    rows = {"id": [1, 1, 1, 2, 2], "t": [0, 2, 12, 0, 6], "x": [1, 2, 3, 4, 5]}
    same(column(rows, step="visit"), [1, 2, 3, 4, 5])
    assert column(rows, "t", step="visit") == [0, 1, 2, 0, 1]
    same(column(rows, step=[0, 2, 6, 12]), [1, 2, NAN, 3, 4, NAN, 5])
    late = {"id": 1, "t": [1, 28, 30, 93], "x": [1, 2, 9, 3]}
    same(column(late, step=[0, 30, 90], before_treatment="x"), [1, 2, 3])
    same(column(late, step=[0, 30, 90]), [1, 9, 3])
    same(column({"id": 1, "t": [0.1, 0.3], "x": [1, 2]}, step=0.1), [1, NAN, 2])


def test_months_run_from_entry_and_earlier_records_are_a_baseline():
    days = ["2019-06-01", "2020-01-30", "2020-02-28", "2020-02-29", "2020-04-30", "2020-09-01"]
    records = pd.DataFrame({"id": "7", "t": days, "x": range(6)})
    people = pd.DataFrame(
        {"id": [8, 7], "in": "2020-01-31", "out": "2020-06-15", "death": [None, "2020-06-15"]}
    )
    grid = og.resample(
        records,
        id="id",
        time="t",
        step="1 month",
        aggregate={"x": "last", "died": {"how": "when", "from": "death"}},
        join=people.assign(age=[50, 61]),
        entry="in",
        end="out",
    )
    expected = [[-1, 0, 1, 2, 3, 4], [1, 2, 3, NAN, 4, NAN], [0, 0, 0, 0, 0, 1], [61] * 6]
    same(grid[["t", "x", "died", "age"]].T, expected)
    assert grid.attrs["after_treatment"] == ["x", "died"]


def ward(people, drips, step=1, **changes):
    """Each patient's rows of a study with a drip and deaths, as the panel has them."""
    aggregate = {"rate": "sum", "died": {"how": "when", "from": "death"} | changes}
    section = {
        "step": step,
        "stop": "to",
        "entry": "in",
        "end": "out",
        "join": people,
        "aggregate": aggregate,
    }
    roles = Roles("id", "t", "rate", [], [], [], [], [], event="died")
    roles, join = recipe_of(section, roles, stated_timing=False)
    return load_records(drips, join, roles).table[["rate", "died"]].groupby(level=0).agg(list).values.tolist()


def test_a_death_is_kept_and_does_not_change_the_dose_of_its_step():
    deaths = [1.25, 1.25, 1.3, 2, None, 2.5]
    people = pd.DataFrame({"id": range(6), "in": 0, "out": [1.25, None, 1.25, 2, 2, 2], "death": deaths})
    drips = pd.DataFrame({"id": range(6), "t": 0, "to": [1.25, 1.25, 1.3, 2, 2, 2], "rate": 4})
    same(ward(people, drips), [[[4, 4], [0, 1]]] * 4 + [[[4, 4], [0, 0]]] * 2)
    with pytest.raises(og.InputError, match="'died' comes before the first step of patient '4'"):
        ward(people.fillna({"death": -99}), drips)


def test_dates_without_a_time_last_their_day_and_never_pass_for_midnight():
    people = pd.DataFrame({"id": range(20), "in": "2020-01-01", "out": "2020-01-03", "death": "2020-01-03"})
    people.loc[0, "death"] = "9999-12-31"
    drips = people[["id"]].assign(t="2020-01-02", to="2020-01-03", rate=4)
    same(ward(people, drips, "1D")[:2], [[[0, 4, 4], [0, 0, 0]], [[0, 4, 4], [0, 0, 1]]])
    timed = drips.assign(t="2020-01-02 12:00", to="2020-01-03 06:00")
    with pytest.raises(og.InputError, match="'died' has dates without a time of day"):
        ward(people, timed, "12h")
    assert ward(people, timed, "12h", at="end of day")[1][1] == [0] * 5 + [1]
    with pytest.raises(og.InputError, match="Some times have a zone"):
        ward(people, timed.assign(t="2020-01-02 12:00+02:00"), "1D")


def test_records_at_the_starts_of_steps_need_their_timing_stated():
    rows = RECORDS.assign(t=RECORDS["t"] // 1)
    with pytest.raises(og.InputError, match="Most records of y, lab lie just at the start of a step"):
        og.Panel(rows, resample=SECTION, **ROLES)
    with pytest.raises(og.InputError, match="Most records of y, lab"):
        og.Panel(og.resample(rows, id="id", time="t", **SECTION), **ROLES)


def test_meds_records_and_several_tables(tmp_path):
    times = pd.to_datetime(
        [None, "1950-01-01 00:00", "2020-01-01 08:00", "2020-01-01 09:30", "2020-01-01 10:10"]
    )
    codes = ["SEX//F", "MEDS_BIRTH", "Na", "NA ", "MEDS_DEATH"]
    meds = pd.DataFrame(
        {"subject_id": 1, "time": times, "code": codes, "number": [None, None, 140, 150, None]}
    )
    (tmp_path / "drips.csv").write_text("SUBJECT_ID,Time,until,rate\n1,2020-01-01 08:30,2020-01-01 10:00,4\n")
    aggregate = {"female": {"from": "SEX//F", "how": "ever"}, "Na": "mean", "rate": "sum"}
    aggregate["died"] = {"from": "MEDS_DEATH", "how": "ever"}
    options = {"id": "subject_id", "time": "time", "step": "1h", "name": "code", "value": "number"}
    grid = og.resample([meds, tmp_path / "drips.csv"], stop="until", aggregate=aggregate, **options)
    same(grid[list(aggregate)].T, [[1, 1, 1], [140, 150, NAN], [2, 4, 0], [0, 0, 1]])
    (tmp_path / "drips.csv").write_text("subject_id,time,until,rate\n")
    assert not og.resample([meds, tmp_path / "drips.csv"], stop="until", aggregate=aggregate, **options)[
        "rate"
    ].any()
    some_valued = {"id": [1, 2], "t": 0, "what": "x", "value": [1, None]}
    assert column(some_valued, name="what", value="value", aggregate="ever") == [1, 1]


ROWS = {"id": 1, "t": [0, 1], "x": [1, 2]}


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (ROWS | {"t": [0, None]}, {}, "'t' is blank in row 1"),
        (ROWS | {"t": [0, 1e18]}, {}, "past the limit of 1000"),
        (ROWS | {"t": ["23:50", "00:10"]}, {"step": "1h"}, "as a time of day does at midnight"),
        (ROWS | {"to": [1, 0]}, {"stop": "to"}, "row 1, 'to' comes before 't'"),
        (ROWS | {"x": ["a", "b"]}, {"aggregate": "mean"}, "'x' holds numbers, but row 0 has 'a'"),
        (ROWS, {"step": "1h"}, "holds numbers, so step must be one too"),
        (ROWS, {"aggregate": {"x": "avg"}}, "how must be one of"),
        (ROWS, {"aggregate": {"xx": "mean"}}, "no column 'xx'. Did you mean 'x'"),
        (ROWS, {"aggregate": {"x": "when"}}, "needs the column of the follow-up's end"),
        (ROWS, {"join": pd.DataFrame({"id": ["01"], "age": 3})}, "no row for patient '1'"),
        (ROWS, {"join": pd.DataFrame({"id": [1, 1], "age": 3})}, "patient '1' again in row 1"),
    ],
)
def test_what_cannot_be_placed_is_refused(rows, options, message):
    with pytest.raises(og.InputError, match=message):
        column(rows, **options)


def charted(patients=1500):
    """A lab comes late in each hour and drives the next one's drug, which raises y by 2 within the hour."""
    rng = np.random.default_rng(100)
    lab = rng.standard_normal((patients, 5))
    previous = np.column_stack([np.zeros(patients), lab[:, :-1]])
    drug = rng.random(lab.shape) < 1 / (1 + np.exp(-previous))
    y = 2 * drug - 2 * previous + rng.standard_normal(lab.shape)
    id, hour = np.indices(lab.shape).reshape(2, -1)
    parts = [
        pd.DataFrame(
            {"id": id, "t": hour + late + 0.2 * rng.random(len(id)), "what": name, "value": x.ravel()}
        )
        for name, late, x in (("drug", 0.0, 1.0 * drug), ("y", 0.3, y), ("lab", 0.6, lab + drug))
    ]
    return pd.concat(parts).query("what != 'drug' or value == 1").round(3)


RECORDS = charted()
SECTION = {
    "step": 1,
    "name": "what",
    "value": "value",
    "aggregate": {"drug": "any", "y": "mean", "lab": "last"},
}
ROLES = {"id": "id", "time": "t", "treatment": "drug", "outcome": "y", "covariates": ["lab"]}


def test_a_panel_takes_its_timing_from_the_grid_and_finds_the_true_effect():
    grid = og.resample(RECORDS, id="id", time="t", **SECTION)
    effects = [
        quick_estimator({"on": [1], "off": [0]}, at=2).fit(panel).effect("on", "off")
        for panel in (og.Panel(grid, **ROLES), og.Panel(RECORDS, resample=SECTION, **ROLES))
    ]
    assert effects[0] == effects[1] and abs(effects[0].estimate - 2) < 0.2
    assert og.Panel(grid, after_treatment=grid.attrs["after_treatment"], **ROLES).roles.is_after("lab")
    with pytest.raises(og.InputError, match="'lab' holds records from after its row's decision"):
        og.Panel(grid, after_treatment=["y"], **ROLES)
    with pytest.raises(og.InputError, match=r"No record is named 'labs'\. Did you mean 'lab'"):
        og.Panel(RECORDS, resample=SECTION, **ROLES | {"covariates": ["lab", "labs"]})


def test_a_saved_model_resamples_new_records_and_reads_none_past_the_decision(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    people = pd.DataFrame({"id": range(1500), "age": np.arange(1500) % 50})
    panel = og.Panel(RECORDS.query("id < 300"), resample=SECTION | {"join": people}, static="age", **ROLES)
    quick_estimator({"on": [1]}, learner="pi").fit(panel).save("model")
    model = og.load("model")
    new = RECORDS.query("id >= 1490")
    changed = new.assign(value=new["value"].where(new["t"] < 3, 0))
    cut, *others = (
        model.read(x, at, join=people) for x, at in ((new.query("t < 3"), None), (new, 3), (changed, 3))
    )
    for other in others:
        torch.testing.assert_close(other.cohort.covariates, cut.cohort.covariates)
    new.to_csv("new.csv")
    people.to_csv("people.csv")
    command("predict", "model", "new.csv", "--join", "people.csv", "--at", 3, "--out", "out.csv")
    np.testing.assert_allclose(pd.read_csv("out.csv")["y_mean"], model.predict(cut, "on").mean(), rtol=1e-6)
    with pytest.raises(og.InputError, match="no column 'age'"):
        model.read(new)
