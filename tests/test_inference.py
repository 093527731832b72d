"""Intervals and diagnostics, against plain versions and known truth."""

import numpy as np
import pytest
import torch
from helpers import quick_estimator, quick_settings
from scipy.special import expit
from test_learning import PLAN, TRUE_SD, linear_gaussian, make_problem

import orthogen as og
from orthogen.app.clinics import ROLES, Clinic
from orthogen.app.findings import overlap_findings
from orthogen.diagnostics.calibration import calibration
from orthogen.diagnostics.scores import doubly_robust_crps, expected_distance
from orthogen.inference.averages import critical_values
from orthogen.learning.nuisances import Nuisances
from orthogen.learning.windows import Windows
from orthogen.plans.plan import Plan

CLINIC = Clinic(confounding=0.5, steps=5)


@pytest.fixture(scope="module")
def windows():
    nuisances = Nuisances(make_problem(linear_gaussian(1500, 0), linear_gaussian(300, 1)))
    cohort = linear_gaussian(1500, 2)
    return [
        Windows(nuisances, plan, cohort, nuisances.spread(cohort)) for plan in (PLAN, Plan("stay", (1, 1)))
    ]


def test_ratios_for_diagnostics_are_not_capped(windows):
    assert windows[0].uncapped_ratios.max() > 20 == windows[0].ratios.max()


def test_the_bands_critical_value():
    independent, identical = critical_values(np.stack([4 * np.eye(10), np.ones((10, 10))]), 0)
    assert [independent, identical] == pytest.approx(
        [2.80, 1.96], abs=0.06
    )  # Sidak's value, and the pointwise one


def true_sampler(shift=0.0, spread=1.0):
    def sample(cohort, rows, draws, generator):
        y, x = cohort.histories.tokens[rows][:, :2].T
        mean = 0.3 * (0.3 * y + 0.8 * x - 0.5) + 0.8 * (0.5 * x - 0.3) + shift
        return mean[:, None, None] + spread * TRUE_SD * torch.randn(len(mean), draws, 1, generator=generator)

    return sample


def test_calibration_passes_the_truth_and_catches_wrong_spread_or_centre(windows):
    sound, narrow, shifted = (
        calibration(windows[0], true_sampler(*how), 0)[0] for how in ((0, 1), (0, 0.5), (0.3, 1))
    )
    assert [sound.verdict, narrow.verdict, shifted.verdict] == ["pass", "fail", "fail"]
    assert [sound.coverage[2], narrow.coverage[2]] == pytest.approx([0.9, 0.59], abs=0.06)
    assert calibration(windows[0].select(slice(10)), true_sampler(), 0)[0].verdict == "too few"


def test_the_doubly_robust_crps_estimates_the_true_one_and_ranks_models(windows):
    (scores,) = doubly_robust_crps(windows[0], {"sound": true_sampler(), "shifted": true_sampler(0.4)}, 0)
    assert scores["sound"].crps == pytest.approx(TRUE_SD / np.sqrt(np.pi), abs=3 * scores["sound"].se)
    assert scores["shifted"].crps - scores["sound"].crps > 2 * scores["shifted"].difference_se > 0


def test_expected_distance_equals_the_double_sum():
    draws, y = torch.randn(4, 2, 9).sort(-1).values, torch.randn(4, 2, 3)
    torch.testing.assert_close(
        expected_distance(draws, y), (draws[..., None] - y[..., None, :]).abs().mean((2, 3))
    )


def test_averages_effects_and_the_band_cover_the_truth(model):
    rng = np.random.default_rng(0)
    rows = CLINIC.table(20_000, rng).query("hour == 1")
    on, off = (CLINIC.truth(rows, plan, 10, rng) for plan in ([1, 1], [0, 0]))
    for estimate, truth in (
        (model.average("on", 1), on.mean()),
        (model.effect("on", "off", 1), on.mean() - off.mean()),
        (model.effect("on", "off", 1, below=57.25), (on < 57.25).mean() - (off < 57.25).mean()),
        (model.average("off", 1, above=61.7), (off > 61.7).mean()),
    ):
        assert estimate.estimate == pytest.approx(truth, abs=2.6 * estimate.se) and estimate.se < 0.2 * abs(
            truth
        )
        assert estimate.upper - estimate.lower == pytest.approx(3.92 * estimate.se, rel=0.03)
    band = model.cdf("on", 1)
    truth = [(on < threshold).mean() for threshold in band.index]
    assert ((band["lower"] <= truth) & (truth <= band["upper"])).all() and band[
        "estimate"
    ].is_monotonic_increasing
    assert model.average("on", "all").se < model.average("on", 1).se


@pytest.mark.parametrize("question", [{}, {"below": 57.25}])
def test_a_plan_against_itself_is_exactly_zero(model, question):
    effect = model.effect("on", "on", 0, **question)
    assert (effect.estimate, effect.lower, effect.upper) == (0, 0, 0)


def test_overlap_counts_and_balance(model, clinic_table):
    drug = clinic_table.pivot(index="patient", columns="hour", values="drug").to_numpy()
    follows = (drug[:, :3] == 1) & (drug[:, 1:4] == 1)
    last = model.overlap("on").loc[2]
    assert (last["windows"], last["followers"]) == (follows.sum(), follows.any(1).sum())
    assert last["mean_ratio"] == pytest.approx(1, abs=0.08) and last["effective"] < last["followers"]
    severity = model.balance("on").xs("severity", level="feature")
    assert (severity["before"] > 0.15).all() and (severity["after"].abs() < 0.1).all()
    assert overlap_findings(model, "on", model.average("on")) == []
    assert list(model.compare_learners("on").index) == ["orthogen", "pi", "ra", "iptw", "naive", "linear"]


def test_poor_overlap_is_withheld_and_flagged(clinic_table):
    """The frail are never treated, and 'switch' is a sequence that almost nobody follows."""
    rng, table = np.random.default_rng(0), clinic_table.copy()
    started = (rng.random(len(table)) < expit(table["severity"] - 1)) & ~table["frail"]
    table["drug"] = 1 * started.groupby(table["patient"]).cummax()
    table.loc[(table["patient"] < 12) & (table["hour"] == 2) & ~table["frail"], "drug"] = 0
    model = quick_estimator({"on": [1, 1], "switch": [1, 0]}, settings=quick_settings(6)).fit(
        og.Panel(table, **ROLES)
    )
    p, frail = model.predict(table, "on", 1, at=1), table.groupby("patient")["frail"].first()
    assert p.supported[frail].mean() < 0.1 and p.supported[~frail].mean() > 0.95
    answer, rare = model.average("on", 1), model.average("switch", 1, force=True)
    assert np.isnan(answer.estimate) and "hardly anyone like them" in answer.reason
    assert np.isfinite(model.average("on", 1, force=True).lower)
    assert np.isfinite(rare.estimate) and np.isnan(rare.lower) and "effective sample size" in rare.reason
    assert any("mean ratio" in finding for finding in overlap_findings(model, "on", answer))
