"""Reading tables as people really save them, and refusing them clearly."""

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import as_grid
from hypothesis import given
from hypothesis import strategies as st

import orthogen as og
from orthogen.app.clinics import ROLES, Clinic
from orthogen.plans.written import resolve_plan
from orthogen.readers.numbers import as_numbers
from orthogen.tables.design import Design
from orthogen.tables.encoding import Encoding

TABLE = Clinic(confounding=0.5, steps=4).table(120, np.random.default_rng(0)).round(2)
TENSORS = (
    "covariates",
    "past_outcomes",
    "treatments",
    "labels",
    "status",
    "patient",
    "step",
    "observed",
    "label_steps",
)


def encoded(table, **changes):
    panel = og.Panel(table, **ROLES | changes)
    encoding = Encoding.fit(panel, np.ones(len(panel), bool))
    return encoding, encoding.encode(encoding.timeline(panel.records))


def assert_same(table, reference=TABLE, **changes):
    (_, data), (_, clean) = encoded(table, **changes), encoded(reference)
    for name in TENSORS:
        torch.testing.assert_close(getattr(data, name), getattr(clean, name), msg=name)


def with_cell(column, value, row=5, table=TABLE):
    changed = table.astype({column: object})
    changed.loc[row, column] = value
    return changed


CSV = TABLE.to_csv(index=False)
HEADER, BODY = CSV.split("\n", 1)
FILES = {
    "clean": CSV,
    "semicolons and decimal commas": TABLE.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": TABLE.to_csv(index=False, decimal=","),
    "tabs": TABLE.to_csv(index=False, sep="\t"),
    "byte-order mark": "\ufeff" + CSV,
    "CRLF": CSV.replace("\n", "\r\n"),
    "empty rows": "\n" + CSV.replace("\n", "\n,,,,,\n\n", 9),
    "title": "Ward 7; patient export, by hour\n\n" + CSV,
    "letter case and padding": " "
    + HEADER.upper().replace(",", " , ")
    + "\n"
    + BODY.replace(",", " , ").upper(),
    "yes and no": CSV.replace("True", "yes").replace("False", "No"),
    "trailing separators": CSV.replace("\n", ",\n"),
    "repeated header": CSV.replace("\n7,0,", f"\n{HEADER}\n7,0,"),
    "float levels": TABLE.astype({"drug": float}).to_csv(index=False),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_as_people_save_it_reads_like_the_frame(name, tmp_path):
    (path := tmp_path / "table.csv").write_bytes(FILES[name].encode())
    assert_same(path)


def test_parquet_and_an_indexed_frame_read_the_same(tmp_path):
    TABLE.to_parquet(path := tmp_path / "table.parquet")
    assert_same(path)
    assert_same(TABLE.set_index(["patient", "hour"]))
    assert_same(TABLE.convert_dtypes())


def test_the_level_none_and_padded_ids_survive(tmp_path):
    table = TABLE.assign(
        drug=TABLE["drug"].map({0: "None", 1: "Some"}), patient=TABLE["patient"].replace(8, "007")
    )
    table.to_csv(path := tmp_path / "table.csv", index=False)
    panel = og.Panel(path, **ROLES)
    assert {"007", "7"} <= set(panel.records.ids) and len(panel) == 120
    assert sorted(panel.records.labels["drug"]) == ["None", "Some"]


@given(st.integers(0, 1000), st.permutations(["a", "zz"]), st.floats(1e-6, 1e6), st.floats(-1e3, 1e3))
def test_row_order_level_names_and_units_do_not_matter(seed, names, factor, offset):
    table = TABLE.sample(frac=1, random_state=seed)
    renamed = table["drug"].map(dict(enumerate(names)))
    assert_same(table.assign(drug=renamed, severity=(table["severity"] + offset) * factor))


START = pd.Timestamp("2020-01-30") + pd.to_timedelta(TABLE["patient"], "D")
DAYS = START + pd.to_timedelta(TABLE["hour"], "D")


@pytest.mark.parametrize(
    ("times", "options"),
    [
        (TABLE["hour"] * 100 - 100, {}),
        (TABLE["hour"] * 0.1, {}),
        ((TABLE["hour"] / 3).round(3), {}),
        (DAYS, {"step": "1D"}),
        (DAYS.dt.tz_localize("Europe/Berlin"), {"step": "1 day"}),
        (DAYS.dt.strftime("%d/%m/%Y"), {"step": "1d"}),
        (DAYS.dt.strftime("%m/%d/%y"), {"step": "day"}),
        (DAYS.dt.strftime("%d %b %Y"), {"step": "1D"}),
        (DAYS.dt.strftime("%Y%m%d").astype(int), {"step": "1D"}),
        ((START + pd.to_timedelta(TABLE["hour"], "h")).dt.strftime("%d.%m.%Y %H:%M"), {"step": "1h"}),
        (
            TABLE["hour"].map("01/0{}/2020".format).str.replace("/00/2020", "/12/2019"),
            {"step": "1 month", "date_order": "dmy"},
        ),
        (pd.to_timedelta(TABLE["hour"], "h"), {"step": "1h"}),
    ],
)
def test_every_kind_of_time_gives_the_same_steps(times, options):
    assert_same(TABLE.assign(hour=times), **options)


def test_a_skipped_time_is_a_gap_and_a_blank_treatment_stays_unknown():
    _, data = encoded(with_cell("drug", None, row=5).drop(index=2))
    assert as_grid(data, data.at_risk)[0].tolist() == [True, True, False, True]
    treatments = as_grid(data, data.treatments, -1)
    assert treatments[0, 2] == treatments[1, 1] == -1


def test_a_blank_is_filled_from_the_past_flagged_and_never_a_label():
    table = with_cell("y", None, row=6, table=with_cell("severity", None, row=4))
    encoding, data = encoded(table)
    assert encoding.feature_names == ["y", "severity", "frail", "y missing", "severity missing"]
    assert as_grid(data, data.covariates)[1, 0, [0, 3]].tolist() == [0, 1]
    assert data.past_outcomes[6] == data.past_outcomes[5]
    assert as_grid(data, data.observed)[1].tolist() == [
        False,
        True,
        False,
        True,
    ]


def test_text_constant_and_wild_columns_become_tame_numbers():
    ward = np.where(TABLE["patient"] == 0, "Dr Unique", np.where(TABLE["hour"] % 2, " icu", "Ward"))
    ward[-1] = "ICU."
    table = with_cell("severity", 1e12).assign(
        ward=ward, constant=3.0, rare=np.where(TABLE.index == 0, 7.5, np.nan)
    )
    encoding, data = encoded(table, covariates=["severity", "ward", "constant", "rare"])
    assert encoding.covariates[3].centre == 0
    assert encoding.covariates[1].levels == ["Ward", "icu"]
    assert data.covariates.abs().max() < 40 and 0.8 < data.covariates[data.patient >= 2, 0].std() < 1.3
    assert not data.covariates[..., 3:5].any()


@pytest.mark.parametrize("repeated", [False, True])
def test_a_final_outcome_is_never_history_and_has_one_origin(repeated):
    last = TABLE.groupby("patient")["y"].transform("last")
    _, data = encoded(TABLE.assign(y=last.where(repeated | (TABLE["hour"] == 3))))
    assert data.shape.past_outcomes == 0 and data.origin_steps(2).tolist() == [False, True, False, False]
    assert not data.labels[data.step < 3].any()


def test_follow_up_drops_later_rows():
    assert_same(pd.concat([TABLE, TABLE.head(1).assign(hour=10**9)]), follow_up=3)


BAD = {
    "no column 'sevrity'. Did you mean 'severity'": (TABLE, {"covariates": ["sevrity"]}),
    "'y' is given 2 roles": (TABLE, {"covariates": ["y"]}),
    "'y' is given two roles": (TABLE, {"covariates": ["Y"]}),
    "after_treatment lists 'drug'": (TABLE, {"after_treatment": ["drug"]}),
    r"Patient '1' is repeated at hour 0 \(row 4 and row 5": (with_cell("hour", 0), {}),
    "Static column 'severity' varies within patient '0'": (TABLE, {"covariates": [], "static": ["severity"]}),
    "'severity' holds numbers, but row 5 has 'high'": (with_cell("severity", "high"), {}),
    "'y' holds numbers, but row 5 has 'inf'": (with_cell("y", np.inf).astype({"y": float}), {}),
    "'patient' is blank in row 5": (with_cell("patient", " "), {}),
    "'hour' is blank in row 5": (with_cell("hour", None), {}),
    "'01/02/2020'.* ambiguous date": (
        TABLE.assign(hour=(TABLE["hour"] + 1).map("0{}/02/2020".format)),
        {"step": "1D"},
    ),
    "'hour' holds dates. State the spacing": (TABLE.assign(hour=DAYS), {}),
    "nor a date with a year": (TABLE.assign(hour=TABLE["hour"].map("0{}:00".format)), {"step": "1h"}),
    "not a length of time": (TABLE.assign(hour=DAYS), {"step": "1M"}),
    "not evenly spaced: row 5": (with_cell("hour", 0.3), {}),
    "row 5, is off the study's grid": (with_cell("hour", 1.5), {"step": 1}),
    "past the limit of 1000 steps": (with_cell("hour", 10**15), {}),
    "'drug' has .* continuous dose": (TABLE.assign(drug=TABLE["severity"]), {}),
    "'drug' has the one level": (TABLE.assign(drug=1), {}),
    "'y' is blank in every row": (TABLE.assign(y=np.nan), {}),
    "'y' does not vary": (TABLE.assign(y=4.5), {}),
    "Too few patients: column 'patient' has 10": (TABLE.head(40), {}),
    "no rows": (TABLE.head(0), {}),
}


@pytest.mark.parametrize("message", BAD)
def test_a_bad_table_is_refused_by_name(message):
    table, changes = BAD[message]
    with pytest.raises(og.InputError, match=message):
        Design.of(og.Panel(table, **ROLES | changes), {"on": ["1"]}, 0)


def test_all_problems_are_listed_at_once():
    table = with_cell("hour", 0, table=with_cell("severity", "high", row=9))
    with pytest.raises(og.InputError) as raised:
        og.Panel(table.assign(ward=table["hour"]), **ROLES | {"static": ["absent", "ward"]})
    assert len(raised.value.messages) == 4


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (CSV.encode("utf-32"), "not text in UTF-8, UTF-16 or Windows-1252"),
        (CSV[:-15].encode(), "line 481 .* cells"),
        (CSV.replace(".", ",").encode(), "line 2 .* cells"),
        (CSV.replace("\n1,1,", '\n1,"1,').encode(), "a lone quote in line 7"),
        (CSV.replace("\n1,1,", "\n1,x,").encode(), "line 7 has 'x'"),
        (CSV.replace("frail", "y").encode(), "2 columns named 'y'"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(content, message, tmp_path):
    (path := tmp_path / "table.csv").write_bytes(content)
    with pytest.raises(og.InputError, match=message):
        og.Panel(path, **ROLES)


def test_a_separator_that_could_mean_thousands_is_never_guessed():
    cells = pd.Series(["1,234", "987"], name="wbc")
    with pytest.raises(og.InputError, match=r"could be 1234 or 1\.234"):
        as_numbers(cells)
    assert [as_numbers(cells, mark)[0] for mark in ".,"] == [1234, 1.234]
    assert as_numbers(pd.Series(["1.234,5", "NA", "\N{MINUS SIGN}2,5"]))[[0, 2]].tolist() == [1234.5, -2.5]


def assigned(rule, table=TABLE, **changes):
    encoding, data = encoded(table, **changes)
    codes = resolve_plan("p", [rule], encoding.vocabulary).assigned(data, 0)
    return np.array(encoding.levels)[codes.flatten().numpy()]


PREVIOUS = TABLE.groupby("patient").shift()


@pytest.mark.parametrize(
    ("rule", "treated"),
    [
        ("1 if y < 60 else 0", TABLE["y"] < 60),
        (
            "0 if -0.5 <= Severity < 0.5 or not frail else 1",
            ~TABLE["severity"].between(-0.5, 0.5, "left") & TABLE["frail"],
        ),
        (
            "1 if not missing(drug) and drug == 1 else 1 if `y` - 2 * severity > 70 and hour >= 2 else 0",
            (PREVIOUS["drug"] == 1) | TABLE.eval("y - 2 * severity > 70 and hour >= 2"),
        ),
    ],
)
def test_a_rule_assigns_what_pandas_does(rule, treated):
    assert ((assigned(rule) == "1") == treated).all()


def test_a_rule_sees_the_previous_row_of_an_after_treatment_column():
    levels = assigned("1 if y < 60 else 0", after_treatment=["y"]).reshape(120, 5)
    assert ((levels[:, 1:].ravel() == "1") == (TABLE["y"] < 60)).all()


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        (["2"], r"plan 'p'.*'2' is not a level of 'drug' \(0, 1\)"),
        (["1 if dbp < 50 else 0"], "'dbp' is not a number that a rule can read"),
        (["1 if open('x') else 0"], "not a column, a number or a level"),
        (["1 if y.real < 3 else 0"], "not a column, a number or a level"),
        (["1 if y < 50"], "not a rule such as"),
        (["1"] * 4, "Plan 'p' has 4 steps, which leaves no origin"),
    ],
)
def test_a_bad_plan_is_refused_by_name(steps, message):
    with pytest.raises(og.InputError, match=message):
        Design.of(og.Panel(TABLE, **ROLES), {"p": steps}, 0)


def test_a_step_that_nobody_takes_is_refused():
    table = TABLE.assign(drug=TABLE["drug"].where(TABLE["hour"] == 0, 1))
    with pytest.raises(og.InputError, match="Nobody takes step 2 of plan 'off'"):
        Design.of(og.Panel(table, **ROLES), {"off": ["0", "0"]}, 0)


def test_patients_whose_rows_all_lie_past_the_follow_up_change_nothing():
    late = TABLE.assign(patient=TABLE["patient"] * 2 + 1, hour=TABLE["hour"] + 10)
    table = TABLE.assign(patient=TABLE["patient"] * 2)
    assert_same(pd.concat([table, late]), table, follow_up=3)
    with pytest.raises(og.InputError, match="has 45, and a fit needs 50"):
        Design.of(og.Panel(pd.concat([table.head(180), late]), **ROLES, follow_up=3), {"on": ["1"]}, 0)


@pytest.mark.parametrize("spelling", ["({})", "{}-"])
def test_negatives_as_a_ledger_writes_them_never_become_levels(spelling):
    severity = (TABLE["severity"] - 1).round(1).map(lambda x: spelling.format(-x) if x < 0 else str(x))
    with pytest.raises(og.InputError, match="'severity' holds numbers, but"):
        encoded(TABLE.assign(severity=severity))
