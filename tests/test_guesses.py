"""What is guessed of a table is shown by `check`, and can be stated."""

import re

import numpy as np
import pytest
from helpers import command, linear_outcome, plain_panel, plain_table, quick_estimator

import orthogen as og
from orthogen.app.check import check_study

TABLE = plain_table(linear_outcome, 200).round(1)
DAYS = TABLE["t"].map({0: "12/01/2020", 1: "13/01/2020", 2: "14/01/2020"})
CODES = TABLE["L"].round().astype("category")
FLAGS = 1 * (TABLE["Y"] > 0)


def reading(column, table=TABLE, **stated):
    shown = check_study(quick_estimator({"on": [1]}).brief, plain_panel(table, **stated))
    return re.search(rf"\n  {column} +(.*)", shown)[1]


@pytest.mark.parametrize(
    ("column", "changes", "guessed", "stated", "then"),
    [
        ("Y", {}, "in units of 0.1 [outcome_kind]", {"outcome_kind": "Continuous"}, "continuous,"),
        ("Y", {}, "in units of 0.1 [outcome_kind]", {"outcome_kind": {"y": 0.05}}, "in units of 0.05,"),
        ("Y", {"Y": FLAGS}, "binary [outcome_kind]", {"outcome_kind": "whole"}, "whole numbers,"),
        ("Y", {}, "measured over time [final]", {"final": False}, "measured over time,"),
        ("Y", {"Y": TABLE["id"]}, "never history [final]", {"final": ["Y"]}, "never history,"),
        ("L", {"L": CODES.astype(float)}, "numbers [categorical]", {"categorical": ["L"]}, "common levels"),
        ("L", {"L": CODES}, "common levels [numeric]", {"numeric": ["L"]}, "covariate, numbers"),
        (
            "L",
            {"L": TABLE["L"].map("{}".format).str.replace(".", ",")},
            "decimal commas [decimal]",
            {"decimal": ","},
            "numbers",
        ),
        ("t", {"t": 2 * TABLE["t"]}, "steps of 2 [step]", {"step": 2}, "steps of 2"),
    ],
)
def test_a_guess_is_shown_with_the_argument_that_states_it(column, changes, guessed, stated, then):
    table = TABLE.assign(**changes)
    assert guessed in reading(column, table)
    after = reading(column, table, **stated)
    assert then in after and guessed not in after


def test_the_guesses_about_dates_are_shown():
    shown = reading("t", TABLE.assign(t=DAYS), step="1D")
    assert "first row [entry]" in shown and "day first [date_order]" in shown


def test_numbers_that_look_like_dates_can_be_stated_as_numbers():
    assert "time in steps of 1" in reading("t", TABLE.assign(t=TABLE["t"] + 20200101), numeric=["t"])


def test_a_stated_kind_decides_how_draws_are_rounded():
    whole = TABLE.assign(Y=(10 * TABLE["Y"]).round())
    for kind, rounded in ((None, True), ("continuous", False)):
        model = quick_estimator({"on": [1]}).fit(plain_panel(whole, outcome_kind=kind))
        draws = model.predict(whole.head(1), "on").samples
        assert np.array_equal(draws, draws.round()) == rounded


@pytest.mark.parametrize(
    ("stated", "message"),
    [
        ({"outcome_kind": "binary"}, "values besides 0 and 1"),
        ({"outcome_kind": "whole"}, "units of 1, but .* are not"),
        ({"outcome_kind": "count"}, "outcome_kind must be"),
        ({"outcome_kind": -1}, "outcome_kind must be"),
        ({"outcome_kind": {"L": "whole"}}, "outcome_kind lists 'L'"),
        ({"final": ["L"]}, "final lists 'L'"),
        ({"absorbing": "L"}, "absorbing lists 'L'"),
        ({"numeric": ["L"], "categorical": ["L"]}, "both numeric and categorical"),
    ],
)
def test_a_wrong_statement_is_refused_by_name(stated, message):
    with pytest.raises(og.InputError, match=message):
        reading("Y", **stated)


def test_a_study_file_states_them_too(tmp_path, capsys):
    TABLE.assign(t=DAYS, start="2020-01-12").to_csv(tmp_path / "table.csv", index=False)
    (tmp_path / "study.yaml").write_text(
        "{file: table.csv, id: id, time: t, treatment: A, outcome: Y, covariates: [L], after_treatment: [Y],"
        " plans: {on: [1]}, step: 1D, date_order: dmy, entry: start, numeric: [L], outcome_kind: {Y: 0.1},"
        " final: No, absorbing: [], among: supported, outcome_shape: plain, outcome_range: {Y: [-50, null]}}"
    )
    command("check", tmp_path / "study.yaml")
    columns = capsys.readouterr().out.split("\n\n")[0].split("\n", 1)[1]
    assert "the entry in start" in columns and "[" not in columns
