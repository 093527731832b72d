"""Marks, codes, units and dates are read as what they are, or refused with the way out."""

import numpy as np
import pandas as pd
import pytest
from helpers import linear_outcome, plain_panel, plain_table, quick_estimator
from hypothesis import given
from hypothesis import strategies as st

import orthogen as og
from orthogen.readers.levels import match_levels
from orthogen.readers.numbers import as_numbers

TABLE = plain_table(linear_outcome, patients=60, steps=4)


def with_cells(cells):
    return TABLE.assign(L=np.resize(np.array(cells, object), len(TABLE)))


def read(cells, **options):
    records = plain_panel(with_cells(cells), **options).records
    values = records.values["L"][: len(cells)]
    labels = records.labels.get("L")
    return [None if np.isnan(x) else labels[int(x)] if labels else x for x in values]


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["3", "none", "1"], {"blanks": "None"}, [3, None, 1]),
        (["3", "-", "999.0", 999], {"blanks": {"l": ["-", 999]}}, [3, None, None, None]),
        (["3", "unknown", "?", "N/A"], {}, [3, None, None, None]),
        (["93%", "95 %", ""], {}, [93, 95, None]),
        (["12 mg", "0", "1,5MG"], {}, [12, 0, 1.5]),
        (["1 tablet", "2 tablets"], {}, [1, 2]),
        (["4.5 x10^9/L", "11 x10^9/L"], {}, [4.5, 11]),
        (["$1,200.50", "$80"], {}, [1200.5, 80]),
        (["<5", "< 5", "7", ">90"], {"limits": "limit"}, [5, 5, 7, 90]),
        (["<5 mg/L", "≤4 mg/L", ">90 mg/L"], {"limits": "half"}, [2.5, 2, 90]),
    ],
)
def test_numbers_are_read(cells, options, expected):
    assert read(cells, **options) == expected


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        (["+", "-", "-"], {}),
        (["none", "mild", "-"], {}),
        (["038.9", "38.9", "250.1", "250.10", "250.0", "250"], {"categorical": "L"}),
        (["1234567890123456789", "1234567890123456788"], {"categorical": "L"}),
        (["<18", "18-64", ">=65", ">=65"], {}),
        (["1a", "2b", "3c"], {}),
        (["1 mild", "2 severe"], {}),
    ],
)
def test_levels_stay_as_written(cells, options):
    assert read(cells, **options) == cells


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["3", "none", "none", "none"], r"row 1 has 'none'.*blanks=\[\"none\"\].*write 0"),
        (["3", "-"], r"row 1 has '-'.*blanks=\[\"-\"\]"),
        (["<5", "<5", "<5", "78"], "row 0 has '<5'.*limits="),
        (["500 mg", "500 mg", "1 g"], "row 2 has '1 g'.*one unit"),
        (["93%", "95%", "0.9"], "row 2 has '0.9'"),
        (["12", "15", "1O"], "row 2 has '1O'"),
        (["12", "15", "10⁵"], "row 2 has '10⁵'"),
    ],
)
def test_doubtful_numbers_never_become_levels_or_blanks(cells, message):
    with pytest.raises(og.InputError, match=message):
        read(cells)


@given(
    st.lists(st.decimals(-(10**7), 10**7, places=2), min_size=1, max_size=6),
    st.sampled_from(["", ",", " ", "'"]),
    st.booleans(),
    st.sampled_from(["", " mg", "%", " µmol/L"]),
)
def test_a_number_reads_back_however_it_is_written(numbers, thousands, comma, unit):
    texts = [f"{number:,.2f}".replace(",", thousands) for number in numbers]
    cells = [(text.translate(str.maketrans(",.", ".,")) if comma else text) + unit for text in texts]
    assert as_numbers(pd.Series(cells)).tolist() == list(map(float, numbers))


def test_a_level_is_matched_by_value_only_where_that_is_safe():
    assert match_levels(["1.0", "FALSE.", "2.50"], ["0", "1", "2.5"]) == [1, 0, 2]
    assert match_levels(["250.10", "250.1"], ["250.1"]) == [None, 0]
    assert match_levels(["38.90"], ["038.9", "38.9"]) == [None]


def test_a_rule_reads_codes_and_dotted_names_as_written():
    table = with_cells(["250.1", "250.10", "250.10", "250.10"]).assign(**{"lab.value": TABLE["M"]})
    panel = plain_panel(table, covariates=["L", "lab.value"], categorical="L")
    rules = {"code": ["1 if L == 250.10 else 0"], "dot": ["1 if lab.value < 0 else 0"]}
    design = quick_estimator(rules).check(panel)
    for name, treated in (("code", table["L"] == "250.10"), ("dot", table["M"] < 0)):
        codes = design.plans[name].assigned(design.cohort, 0)[design.cohort.at_risk]
        assert (np.array(design.encoding.levels)[codes] == "1").tolist() == treated.tolist()


def test_new_patients_are_read_as_the_study_was_and_in_its_unit():
    table = TABLE.assign(L=TABLE["L"].abs().round(1).map("{} mg".format).mask(TABLE.index % 9 == 0, "-"))
    model = quick_estimator({"on": [1]}).fit(plain_panel(table, blanks="-"))
    new = table.head(8)
    expected = model.read(new).cohort.covariates
    assert (model.read(new.replace("-", "n.d."), blanks="n.d.").cohort.covariates == expected).all()
    with pytest.raises(og.InputError, match="is in 'g', and was in 'mg'"):
        model.read(new.assign(L="0.1 g"))


def times(first, freq, zone=None):
    return pd.Series(np.tile(pd.date_range(first, periods=4, freq=freq, tz=zone), 60))


MONTHS = times("2021-02-01", "MS", "Europe/London")
SPRING = times("2021-03-28", "h", "Europe/London").dt.tz_localize(None)
AUTUMN = times("2021-11-07", "h", "America/New_York").dt.tz_localize(None)
NEW_YEAR = times("2021-11-01", "MS")


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        (MONTHS, {"step": "1 month"}),
        (MONTHS.astype(str), {"step": "1 month"}),
        (MONTHS.dt.tz_convert("UTC"), {"step": "1 month", "time_zone": "Europe/London"}),
        (NEW_YEAR.dt.strftime("%Y%m").astype(int), {"step": "1 month"}),
        (NEW_YEAR.dt.strftime("%Ym%m"), {"step": "1 month"}),
        (SPRING.astype(str), {"step": "1h", "time_zone": "Europe/London"}),
        (AUTUMN, {"step": "1h", "time_zone": "America/New_York"}),
        (times("2021-03-28", "h", "Europe/London").astype(str), {"step": "1h"}),
        (times("2021-03-28", "h"), {"step": "1h"}),
        (times("2021-03-27 22:00", "h").dt.strftime("%d%b%Y:%H:%M:%S").str.upper(), {"step": "1h"}),
        (times("2021-03-12", "D").dt.strftime("%d%b%y"), {"step": "1D"}),
        (times("2021-03-12", "D").dt.strftime("%d %b %Y"), {"step": "1D"}),
        (times("2021-03-13 11:00", "h").dt.strftime("%m/%d/%Y %I:%M %p"), {"step": "1h"}),
    ],
)
def test_times_follow_their_own_calendar(cells, options):
    assert plain_panel(TABLE.assign(t=cells), **options).records.tick.tolist() == TABLE["t"].tolist()


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        (NEW_YEAR.dt.strftime("%Y%m"), {}, 'each new year would be a gap. For months, state step="1 month"'),
        (np.tile([202151, 202152, 202201, 202202], 60), {}, "years with a month or a week"),
        (SPRING, {"step": "1h"}, 'row 1, follows an hour .* time_zone="Europe/London"'),
        (AUTUMN.astype(str), {"step": "1h"}, 'row 2, follows an hour .* time_zone="America/New_York"'),
        (times("2021-03-28", "h"), {"step": "1h", "time_zone": "Europe/London"}, "the clocks of .* skipped"),
        (SPRING, {"step": "1h", "time_zone": "London"}, "time_zone must be a name such as"),
    ],
)
def test_times_that_would_give_false_gaps_are_refused(cells, options, message):
    with pytest.raises(og.InputError, match=message):
        plain_panel(TABLE.assign(t=cells), **options)


def test_an_uneven_schedule_is_named_as_the_cause():
    panel = plain_panel(TABLE.assign(t=np.tile([0, 4, 6, 12], 60)))
    with pytest.raises(og.InputError, match=r"Nobody has a row at t 2, 8, 10.*step: visit"):
        quick_estimator({"on": [1, 1, 1]}).check(panel)
