"""`below` and `above` are strict, however an outcome was rounded, capped or stored."""

import numpy as np
import pandas as pd
import pytest
from helpers import plain_panel, plain_table, quick_estimator, readings
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import ndtr

import orthogen as og
from orthogen.scales.outcomes import Outcome
from orthogen.scales.shapes import Stated

RECORDINGS = {
    "no cost for most": (
        lambda z, rng: ((z > 0) * np.exp(6 + rng.standard_normal(z.shape))).round(2),
        [0, 400],
    ),
    "negative tenths": (lambda z, rng: (0.3 * z - 4).round(1), [-4, -4.1, -4.05]),
    "tenths in 32 bits": (lambda z, rng: (0.3 * z + 4).round(1).astype(np.float32), [3.8, 3.9]),
    "a difference of tenths": (lambda z, rng: (0.2 * z + 4).round(1) - 3.8, [0.1, 0]),
    "a detection limit": (lambda z, rng: np.maximum(np.exp(z), 0.3), [0.3, 1]),
    "a ceiling": (lambda z, rng: (14 + 3 * z).round().clip(3, 15), [15, 14]),
    "doubling titres": (lambda z, rng: 10 * 2 ** (2 + z).round().clip(0, 6), [20, 40]),
    "roots of counts": (lambda z, rng: np.sqrt((9 + 2 * z).round().clip(0)), [8**0.5, 3]),
    "no change for many": (lambda z, rng: np.where(np.abs(z) < 0.5, 0, z), [0]),
}
SIDES = {"below": np.less, "above": np.greater}


def as_meant(values):
    return np.asarray(values, float).round(6)


@pytest.mark.parametrize("name", RECORDINGS)
def test_risks_at_a_recorded_value_are_strict(name):
    record, thresholds = RECORDINGS[name]

    def outcome(level, treated, rng):
        return record(0.7 * level - 0.5 * treated + 0.7 * rng.standard_normal(level.shape), rng)

    table = plain_table(lambda rows, rng: outcome(rows["L"].to_numpy(), rows["A"].to_numpy(), rng), 2000, 2)
    model = quick_estimator({"on": [1]}, learner="pi", settings=None).fit(plain_panel(table))
    rng = np.random.default_rng(0)
    new = table.query("t == 0")
    truth = as_meant(outcome(new["L"].to_numpy()[:, None].repeat(500, 1), 1, rng))
    p = model.predict(new, "on", 200)
    for threshold in thresholds:
        for side, compare in SIDES.items():
            risk = compare(truth, as_meant(threshold)).mean()
            answer = model.average("on", "all", **{side: threshold})
            predicted = p.prob(**{side: threshold}).mean()
            assert answer.estimate == pytest.approx(risk, abs=0.035)
            assert predicted == pytest.approx(risk, abs=0.045)
            assert compare(as_meant(p.samples), as_meant(threshold)).mean() == pytest.approx(
                predicted, abs=0.005
            )


@pytest.mark.parametrize("backbone", ["nf", "dm"])
def test_nothing_lies_below_a_cost_of_zero(backbone, tmp_path):
    table = plain_table(lambda rows, rng: (rng.random(len(rows)) < 0.3) * rng.lognormal(6, 1, len(rows)))
    quick_estimator({"on": [1]}, backbone=backbone, thresholds=[0]).fit(plain_panel(table)).save(tmp_path)
    model = og.load(tmp_path)
    p = model.predict(table.head(9), "on", 500)
    assert p.samples.min() == 0 and not p.prob(below=0).any()
    assert model.average("on", below=0).estimate == 0
    assert model.average("on", above=0).estimate == pytest.approx(0.3, abs=0.05)


@given(
    unit=st.sampled_from([1e-6, 0.01, 0.1, 0.25, 1, 5, 1000]),
    centre=st.integers(-2000, 2000),
    floor=st.booleans(),
    seed=st.integers(0, 100),
)
def test_labels_keep_their_side_of_every_recorded_value(unit, centre, floor, seed):
    rng = np.random.default_rng(seed)
    units = (centre + 6 * rng.standard_normal((200, 3))).round()
    units = np.maximum(units, centre) if floor else units
    outcome = Outcome.fit("y", readings(units * unit))
    labels = outcome.encode(units * unit, rng)
    assert outcome.resolution == unit
    assert np.allclose(outcome.restore(labels) / unit, units, rtol=0, atol=1e-6)
    for tie in np.unique(units):
        assert ((labels < outcome.network_cut(tie * unit)) == (units < tie)).all()
        assert ((labels > outcome.network_cut(tie * unit, above=True)) == (units > tie)).all()


@given(st.integers(0, 1000), st.sampled_from([60, 600, 3000]), st.sampled_from([1, 2, 3, 15]))
def test_a_smooth_outcome_has_no_spikes(seed, patients, decimals):
    values = np.random.default_rng(seed).normal(60, 5, (patients, 3)).round(decimals)
    outcome = Outcome.fit("y", readings(values))
    assert (outcome.spikes, outcome.knots) == ([], [])
    assert outcome.resolution == (0 if decimals == 15 else 10.0**-decimals)


def test_plans_that_differ_never_get_an_interval_of_no_width():
    """Only patients on a third drug ever have the event, or a cost."""
    table = plain_table(lambda rows, rng: 1 * ((rows["M"] > 1) & (rng.random(len(rows)) < 0.3)))
    table.loc[table["M"] > 1, "A"] = 2
    plans = {"on": [1], "off": [0], "on again": [" 1.0"]}
    for y in (table["Y"], table["Y"] * np.random.default_rng(0).lognormal(size=len(table))):
        model = quick_estimator(plans, learner="pi").fit(plain_panel(table.assign(Y=y)))
        for question in ({}, {"above": 0}, {"below": 1e6} if y.dtype == float else {}):
            different = model.effect("on", "off", **question)
            same = model.effect("on", "on again", **question)
            assert different.lower < different.estimate < different.upper
            assert different.se * different.effective > (1.5 if question else 1.5 * y.std() / 2)
            assert (same.lower, same.upper) == (0, 0)
            assert model.average("on", **question).lower < model.average("on", **question).upper


@pytest.mark.parametrize("side", [1, -1])
def test_a_small_mass_at_an_end_leaves_the_rest_of_the_scale_straight(side):
    rng = np.random.default_rng(100)
    values = side * rng.uniform(-0.3, 10, (2000, 3)).clip(min=0)
    outcome = Outcome.fit("y", readings(values), Stated(shape="plain"))
    labels = outcome.encode(values.ravel(), rng)
    others = values.ravel() != 0
    assert outcome.spikes == [0]
    assert labels[others] == pytest.approx(outcome.standardise(values.ravel()[others]), abs=1e-6)
    assert outcome.restore(labels) == pytest.approx(values.ravel(), rel=1e-6)


def test_a_patient_who_has_long_been_at_a_floor_is_expected_to_stay():
    rng = np.random.default_rng(100)
    treated = rng.integers(2, size=(700, 10))
    hidden = rng.normal(2.2, 1, (700, 1)) + np.cumsum(
        0.03 - 0.1 * treated + 0.05 * rng.normal(size=(700, 10)), 1
    )
    y = hidden.clip(min=0)
    table = pd.DataFrame({"id": np.arange(700).repeat(10), "t": np.tile(np.arange(10), 700)})
    table = table.assign(A=treated.ravel(), Y=y.ravel(), L=rng.normal(size=7000))
    model = quick_estimator({"off": [0]}).fit(plain_panel(table, outcome_shape="plain"))
    long_there = (y[:, 4:7] == 0).all(1)
    risk = model.predict(table, "off", at=7, force=True).prob(below=1e-6)[long_there]
    truth = ndtr(-(hidden[long_there, 6] + 0.03) / 0.05)
    assert long_there.sum() > 8 and risk.mean() == pytest.approx(truth.mean(), abs=0.12)
