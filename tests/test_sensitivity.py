"""Bounds under a hidden confounder whose strength is known."""

import numpy as np
import pandas as pd
import pytest
from helpers import quick_estimator, quick_settings
from scipy.special import expit

import orthogen as og
from orthogen.inference.sensitivity import e_value

PLANS = {"on": [1, 1], "off": [0, 0], "usual": ["natural"] * 2}
OUTCOMES = {
    "binary": lambda burden, rng: 1.0 * (rng.random(len(burden)) < expit(2 * burden - 2)),
    "continuous": lambda burden, rng: burden + 0.3 * rng.standard_normal(len(burden)),
    "event": lambda burden, rng: 1.0 * (rng.random(len(burden)) < expit(2 * burden - 3)),
}


def confounded(kind, strength, patients, forced=None):
    """At each step a hidden coin, which is `strength` times as likely to show 1 in the treated."""
    rng = np.random.default_rng(100)
    level = 1.0 * (rng.random(patients) < 0.5)
    present = np.ones(patients, bool)
    rows = []
    for step in range(2):
        natural = rng.random(patients) < 0.35 + 0.3 * level
        hidden = rng.random(patients) < np.where(natural, strength, 1) / (1 + strength)
        given = 1 * natural if forced is None else np.full(patients, forced)
        burden = 1.5 * hidden + 0.4 * level - 0.2 * given
        row = {"id": np.arange(patients), "t": step, "L": level, "A": given, "Y": OUTCOMES[kind](burden, rng)}
        rows.append(pd.DataFrame(row)[present])
        present &= (row["Y"] == 0) | (kind != "event")
        level = 1.0 * (rng.random(patients) < expit(2 * burden - 2))
    return pd.concat(rows)


def truth(kind, strength, level):
    """By the first L."""
    patients = confounded(kind, strength, 200_000, level).groupby("id")
    return patients["Y"].last().groupby(patients["L"].first()).mean()


def fitted(kind, strength, patients=6000, **options):
    ending = {"event" if kind == "event" else "outcome": "Y", "after_treatment": ["Y"]}
    table = confounded(kind, strength, patients)
    panel = og.Panel(table, id="id", time="t", treatment="A", covariates=["L"], **ending)
    return quick_estimator(PLANS, **options).fit(panel)


@pytest.mark.parametrize("strength", [1.5, 3])
@pytest.mark.parametrize("kind", OUTCOMES)
def test_bounds_hold_the_truth_at_its_strength_and_are_the_estimate_at_one(kind, strength):
    model = fitted(kind, strength)
    on, off = (truth(kind, strength, level).mean() for level in (1, 0))
    for plans, value in {("on",): on, ("off",): off, ("on", "off"): on - off}.items():
        answer = model.average(*plans) if len(plans) == 1 else model.effect(*plans)
        none, known = model.sensitivity(*plans, strengths=[1, strength]).itertuples(index=False)
        assert tuple(none) == pytest.approx((answer.estimate, answer.estimate, answer.lower, answer.upper))
        assert not answer.lower < value < answer.upper
        assert known.lower < value < known.upper
        assert (known.upper - known.lower) / 2 < 3.5 * abs(value - answer.estimate)
    usual = model.sensitivity("usual", strengths=10)
    assert usual["lower"].item() == usual["upper"].item()


def test_the_tipping_strength_is_where_a_bound_meets_no_effect():
    model = fitted("binary", 3)
    about = model.sensitivity("on", "off").attrs
    assert model.sensitivity("on", "off", strengths=about["tipping"])["lower"].item() == pytest.approx(
        0, abs=0.005
    )
    assert 1 < about["interval_tipping"] < about["tipping"] < 3
    assert about["e_value"] == pytest.approx(e_value(model.effect("on", "off", scale="ratio").estimate))
    assert [e_value(3.9), e_value(1 / 3.9)] == pytest.approx([7.26, 7.26], abs=0.005)  # its authors' example


@pytest.mark.parametrize("kind", ["continuous", "event"])
def test_a_patients_bounds_hold_their_truth_and_a_saved_model_keeps_the_populations(kind, tmp_path):
    model = fitted(kind, 3, 3000, settings=quick_settings(4))
    model.save(tmp_path / "model")
    saved = og.load(tmp_path / "model")
    new = pd.DataFrame({"id": [0, 1], "t": 0, "L": [0.0, 1.0], "A": np.nan, "Y": np.nan})
    bounds = saved.sensitivity("on", patients=new, strengths=[1, 3])
    none, known = (bounds.xs(strength, level="strength") for strength in (1, 3))
    prediction = saved.predict(new, "on")
    predicted = prediction.risk() if kind == "event" else prediction.mean()
    values = truth(kind, 3, 1).to_numpy()
    assert none["lower"].to_numpy() == pytest.approx(predicted, abs=1e-4) == none["upper"].to_numpy()
    assert (known["lower"] < values).all() and (values < predicted - 0.05).all()
    assert saved.sensitivity("on", "off").to_numpy() == pytest.approx(
        model.sensitivity("on", "off"), abs=1e-3
    )


@pytest.mark.parametrize("strengths", [0.5, 11, "two", []])
def test_a_strength_outside_the_range_is_refused(strengths):
    with pytest.raises(og.InputError, match="from 1 to 10"):
        fitted("binary", 2, 300).sensitivity("on", strengths=strengths)
