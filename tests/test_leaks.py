"""Plants values that few patients have, and searches all that is written for them."""

import json
from itertools import product

import numpy as np
import pytest
from helpers import (
    command,
    linear_outcome,
    plain_panel,
    plain_table,
    quick_estimator,
    quick_settings,
    readings,
)
from hypothesis import given
from hypothesis import strategies as st

import orthogen as og
from orthogen.benchmarks.plots import plot_samples
from orthogen.scales.disclosure import roundest
from orthogen.scales.features import Feature
from orthogen.scales.outcomes import Outcome

PLANTED = {"creat": 987.654, "dose": 731.25, "rare_lab": 456.789, "among_codes": 613.37, "Y": 86420.97}
STUDY = """
file: table.csv
id: id
time: t
treatment: A
outcome: Y
covariates: [L, creat, dose, rare_lab, among_codes]
static: [ward]
after_treatment: [Y]
plans: {on: [1], off: [0]}
"""


def planted_table(factor=1.0):
    table = plain_table(linear_outcome, 300, 4).assign(dose=0.0, rare_lab=np.nan, ward="general")
    table = table.assign(creat=1 + table["M"] / 5, among_codes=1000.0 * (table["id"] % 2)).astype({"A": str})
    for patient, (name, value) in enumerate(PLANTED.items(), 10):
        for other in range(1 if name == "Y" else 3):  # some in each part of the split
            table.loc[table["id"] == patient + 20 * other, name] = value * factor
    table.loc[table["id"].between(100, 103), ["A", "ward"]] = ["SECRET drug", "SECRET ward"]
    longest_stay = table.query("id == 0 and t == 0").assign(t=977)
    return table.merge(longest_stay, "outer").assign(id=lambda t: t["id"].map("SECRET-{}".format))


def written(folder, table, capsys):
    """The model's folder with its report, and what the commands said."""
    folder.mkdir()
    table.to_csv(folder / "table.csv", index=False)
    (folder / "study.yaml").write_text(STUDY)
    command("fit", folder / "study.yaml", "--out", folder / "model")
    command("report", folder / "model")
    return folder / "model", "".join(capsys.readouterr())


def numbers_in(value):
    if isinstance(value, dict | list):
        return [
            x for item in (value.values() if isinstance(value, dict) else value) for x in numbers_in(item)
        ]
    return [value] if isinstance(value, int | float) else []


def test_nothing_that_is_written_gives_a_planted_value_away(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("orthogen.estimator.Settings", quick_settings)
    folder, log = written(tmp_path / "first", planted_table(), capsys)
    everything = log.encode() + b"".join(path.read_bytes() for path in folder.iterdir())
    assert not [text for text in ("SECRET", *map(str, PLANTED.values())) if text.encode() in everything]

    encoding = json.loads((folder / "model.json").read_text())["model"]["encoding"]
    assert encoding["timing"]["steps"] == 5
    for column in encoding["covariates"] + encoding["outcomes"]:
        stored = [x for x in numbers_in(column) if x]
        if column["name"] in PLANTED.keys() - {"among_codes"}:
            guesses = [a + b * c for a, b, c in product([0, *stored], [1, *stored], [1, *stored])]
            assert not np.isclose(guesses, PLANTED[column["name"]], rtol=0.05).any()

    # No function of the scales can give a value on which they do not depend.
    other, _ = written(tmp_path / "second", planted_table(1.1), capsys)
    assert json.loads((other / "model.json").read_text())["model"]["encoding"] == encoding


def test_an_outlier_reaches_no_network_score_or_stored_mean(tmp_path):
    models = []
    for outlier in (5e4, 7e4):
        table = plain_table(linear_outcome, 300, 1)
        table.loc[table["A"].idxmax(), "Y"] = outlier
        quick_estimator({"on": [1], "off": [0]}).fit(plain_panel(table)).save(tmp_path, overwrite=True)
        models.append(og.load(tmp_path))
    first, second = (
        {
            path: tensor.tolist()
            for path, tensor in m.fitted.plans["on"].predictor.network.state_dict().items()
        }
        for m in models
    )
    assert first == second
    np.testing.assert_equal(*(m.fitted.evidence.everyone.averages[0].estimate for m in models))
    assert "extreme outcomes" in models[0].average("on").reason
    assert models[0].average("off").supported and models[0].average("on", above=0).supported
    assert models[1].average("on", force=True, panel=plain_panel(table)).estimate > 200


def test_plans_that_differ_in_one_patient_are_not_both_kept(tmp_path):
    table = plain_table(linear_outcome, 300, 2)
    table.loc[0, ["L", "A"]] = [9, 0]
    panel = plain_panel(table)
    fitted = quick_estimator({"on": [1], "unless": ["0 if L > 8 else 1"]}).fit(panel)
    fitted.save(tmp_path)
    model = og.load(tmp_path)
    for at in (0, "all"):
        assert model.cdf("unless", at, force=True).isna().all(axis=None)
        assert "Pass the training data" in model.effect("on", "unless", at).reason
    assert model.average("on", 0).supported and model.average("unless", 1).supported
    assert model.average("unless", 0, panel=panel) == fitted.average("unless", 0)


BULKS = {
    "smooth": lambda rng: rng.standard_normal((80, 3)),
    "zeros": lambda rng: np.zeros((80, 3)),
    "codes": lambda rng: rng.integers(3, size=(80, 3)).astype(float),
    "mostly zeros": lambda rng: rng.lognormal(size=(80, 3)) * (rng.random((80, 3)) < 0.2),
    "blank": lambda rng: np.full((80, 3), np.nan),
}


@given(st.sampled_from(list(BULKS)), st.integers(1, 4), st.sampled_from([-1, 1]), st.integers(0, 1000))
def test_scales_do_not_depend_on_the_values_of_up_to_four_outliers(bulk, count, sign, seed):
    fits = []
    for size in (1000, 2345):
        grid = BULKS[bulk](np.random.default_rng(seed))
        grid[:count] = sign * (size + np.arange(count)[:, None])
        fits.append([Feature.fit("x", grid.ravel(), np.indices(grid.shape)[0].ravel(), None)])
        if bulk in ("zeros", "blank"):
            with pytest.raises(og.InputError, match=r"too few patients|does not vary"):
                Outcome.fit("y", readings(grid))
        else:
            fits[-1].append(Outcome.fit("y", readings(grid)))
    assert fits[0] == fits[1]


@given(st.floats(-1e6, 1e6), st.floats(1e-3, 1e3))
def test_the_roundest_number_lies_in_its_range_and_has_no_spare_digit(low, width):
    number = roundest(low, low + width)
    assert low <= number < low + width
    assert number == pytest.approx(round(number, int(np.ceil(-np.log10(width))) + 1), abs=1e-9)


def test_a_rare_treatment_cannot_be_planned_and_its_patients_are_withheld():
    table = plain_table(linear_outcome, 300).astype({"A": str})
    table.loc[0, "A"] = "trial drug"
    with pytest.raises(og.InputError, match="'trial drug' is not a level"):
        quick_estimator({"rule": ["1 if A == 0 else `trial drug`"]}).check(plain_panel(table))
    p = quick_estimator({"on": [1]}).fit(plain_panel(table)).predict(table.head(6), "on")
    assert p.supported.tolist() == [False, True] and "rare or unknown" in p.reason[0]


def test_the_plot_of_a_run_on_real_records_shows_no_single_outcome():
    rng = np.random.default_rng(0)
    observed = rng.uniform(size=(300, 1, 1))
    observed[0] = 3
    figure = plot_samples({"pi": rng.uniform(0, 4, (300, 20, 1))}, observed)
    (axes,) = figure.axes
    heights, edges, _ = axes.patches[0].get_data()
    assert not axes.lines and heights[edges[:-1] < 1].all() and not heights[edges[:-1] > 1].any()
