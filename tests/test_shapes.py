"""Outcomes keep their range, their skew and their point masses."""

import numpy as np
import pytest
import torch
from helpers import plain_panel, plain_table, quick_estimator
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

import orthogen as og
from orthogen.app.check import check_study
from orthogen.diagnostics.calibration import judge_pit
from orthogen.scales.warps import Warp

INF = np.inf


def noise(x, rng):
    return rng.standard_normal(np.shape(x))


# Each maps L and A to the outcome, and has its shape, its range, and a value to lie above.
OUTCOMES = {
    "lab": (lambda x, a, rng: np.exp(3 + 0.8 * x - 0.3 * a + 0.7 * noise(x, rng)), "skewed", (0, INF), 150),
    "score": (
        lambda x, a, rng: (13 - 2.5 * x + a + 3 * noise(x, rng)).round().clip(3, 15),
        "ordinal",
        (3, 15),
        14,
    ),
    "cost": (
        lambda x, a, rng: (rng.random(np.shape(x)) < expit(0.7 * x - a)) * np.exp(6 + noise(x, rng)).round(2),
        "skewed",
        (0, INF),
        0,
    ),
    "count": (lambda x, a, rng: rng.poisson(np.exp(0.8 + 0.6 * x - 0.3 * a)), "count", (0, INF), 0),
    "share": (lambda x, a, rng: expit(1.5 - x + 0.4 * a + 0.8 * noise(x, rng)), "bounded", (0, 1), 0.95),
    "limit": (
        lambda x, a, rng: np.maximum(np.exp(4.5 + x - a / 2 + noise(x, rng)), 50),
        "skewed",
        (50, INF),
        50,
    ),
    "pressure": (lambda x, a, rng: 70 + 5 * x + 8 * noise(x, rng), "plain", (0, INF), 90),
    "change": (lambda x, a, rng: x + noise(x, rng), "plain", (-INF, INF), 2),
    "skewed by a covariate": (lambda x, a, rng: 10 + 5 * np.exp(x / 2) + noise(x, rng), "plain", None, 20),
}


def table_of(name, patients=2000):
    table = plain_table(lambda rows, rng: OUTCOMES[name][0](rows["L"], rows["A"], rng), patients)
    return table.assign(L=np.exp(table["L"] / 2)) if "covariate" in name else table


def outcome_of(table, **stated):
    return quick_estimator({"on": [1]}).check(plain_panel(table, **stated)).encoding.outcomes[0]


@pytest.mark.parametrize("name", OUTCOMES)
def test_the_shape_and_the_range_are_read_off_the_values_and_no_draw_leaves_it(name):
    _, shape, ends, _ = OUTCOMES[name]
    table = table_of(name)
    outcome = outcome_of(table)
    assert outcome.shape == shape and ends in (None, (outcome.lowest, outcome.highest))
    draws = outcome.restore(np.linspace(-60, 60, 5001))
    assert np.isfinite(draws).all() and (np.diff(draws) >= 0).all()
    assert outcome.lowest <= draws.min() and draws.max() <= outcome.highest
    values = table["Y"].to_numpy(float)
    labels = outcome.encode(values, np.random.default_rng(0), table[["L", "A"]].to_numpy())
    assert outcome.restore(labels) == pytest.approx(values, rel=1e-6)


@pytest.mark.parametrize("name", ["lab", "score", "cost", "limit"])
def test_patients_masses_and_tails_are_right(name):
    shape, _, _, threshold = OUTCOMES[name]
    table = table_of(name, 4000)
    new = table.query("t == 0").head(300)
    model = quick_estimator({"on": [1]}, learner="pi").fit(plain_panel(table))
    risk = model.predict(new, "on", force=True).prob(above=threshold)
    truth = (
        shape(new["L"].to_numpy()[:, None].repeat(5000, 1), 1, np.random.default_rng(0)) > threshold
    ).mean(1)
    assert risk.mean() == pytest.approx(truth.mean(), abs=min(0.03, truth.mean() / 3))
    # The linear start takes a mass for the censored part of one law, which zero cost is not.
    assert (risk - truth).abs().mean() < (0.045 if name == "cost" else 0.02)


def test_a_binary_and_a_measured_outcome_are_drawn_together(tmp_path):
    table = table_of("change")
    table["B"] = 1 * (table["Y"] - table["A"] + table["M"] > 0)
    panel = plain_panel(table, outcome=["B", "Y"], after_treatment=["B", "Y"])
    quick_estimator({"on": [1]}, learner="pi").fit(panel).save(tmp_path)
    model = og.load(tmp_path)
    treated = table.query("A == 1")
    draws = model.predict(treated.query("t == 0"), "on", 20).samples.reshape(-1, 2)
    assert set(draws[:, 0]) == {0, 1} and draws[:, 0].mean() == pytest.approx(treated["B"].mean(), abs=0.03)
    assert np.corrcoef(draws.T)[0, 1] == pytest.approx(treated["B"].corr(treated["Y"]), abs=0.05)
    risk = model.average("on", outcome="B")
    assert risk.question.startswith("Risk of B") and risk.estimate == pytest.approx(0.282, abs=3 * risk.se)


def test_each_guess_is_shown_and_can_be_stated():
    table = table_of("cost", 500)
    guessed = check_study(quick_estimator({"on": [1]}).brief, plain_panel(table))
    assert (
        "skewed on a log scale [outcome_shape], at least 0 [outcome_range], heaped at 0 [point_masses]"
        in guessed
    )
    stated = outcome_of(table, outcome_shape="Plain", outcome_range={"y": [None, 1e6]}, point_masses=[])
    assert (stated.shape, stated.lowest, stated.highest, stated.spikes) == ("plain", -INF, 1e6, [])
    for statement, message in (
        ({"outcome_range": [1, None]}, "lies from 1 to inf, but [0-9]+ of its values"),
        ({"outcome_range": [5]}, "the least and the greatest"),
        ({"outcome_range": "wide"}, "a list of numbers"),
        ({"outcome_shape": "bounded"}, "State that as outcome_range"),
        ({"outcome_shape": "count"}, "is a count, but"),
        ({"outcome_shape": "wavy"}, "must be one of plain"),
        ({"point_masses": [0, 7]}, "lists 7 for 'Y'"),
    ):
        with pytest.raises(og.InputError, match=message):
            outcome_of(table, **statement)


@given(st.sampled_from(["plain", "root", "log", "logit"]), st.floats(0.01, 9.99))
def test_a_warp_is_undone_by_its_inverse_and_has_its_slope(kind, value):
    warp = Warp(kind, 0.0, 10.0 if kind == "logit" else INF, 0.3, 1.7)
    values = np.array([value - 1e-7, value, value + 1e-7])
    assert warp.inverse(warp(values)) == pytest.approx(values)
    assert warp.slope(values)[1] == pytest.approx((warp(values)[2] - warp(values)[0]) / 2e-7, rel=1e-4)


def test_calibration_catches_a_wrong_tail_behind_a_right_centre():
    pit = torch.rand(3000, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    heavy = torch.where(pit > 0.99, 1 - (1 - pit) / 10, pit)  # ten times the far tail's risk
    sound, wrong = (judge_pit(x, torch.ones(3000).double(), torch.arange(3000), 3000) for x in (pit, heavy))
    assert (sound.verdict, wrong.verdict) == ("pass", "fail") and sound.coverage == wrong.coverage
