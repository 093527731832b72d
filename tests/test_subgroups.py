"""Subgroups, the test of whether patients differ, clusters, and propensities that are known."""

import numpy as np
import pandas as pd
import pytest
from helpers import PLAIN, plain_panel, plain_table, quick_estimator
from scipy.special import expit

import orthogen as og

PLANS = {"on": [1], "off": [0]}


def noisy(effect):
    return lambda table, rng: table["L"] + effect(table) * table["A"] + rng.standard_normal(len(table))


@pytest.fixture(scope="module")
def table():
    """The effect is 2 in the north and 0 elsewhere. Three patients live on an island."""
    table = plain_table(noisy(lambda x: 2.0 * (x["id"] % 3 == 0)), patients=1500, steps=2)
    table["region"] = np.where(
        table["id"].isin([1, 4, 7]), "island", np.array(["north", "south", "west"])[table["id"] % 3]
    )
    table["age"] = (20 + 60 * np.random.default_rng(0).random(1500))[table["id"]]
    table.loc[table["id"] % 10 == 0, "age"] = np.nan
    return table


@pytest.fixture(scope="module")
def panel(table):
    return plain_panel(table, static=["region", "age"])


@pytest.fixture(scope="module")
def model(panel):
    return quick_estimator(PLANS, subgroups=["Region", "age > 65"]).fit(panel)


@pytest.fixture(scope="module")
def saved(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("subgroups")
    model.save(folder)
    return folder


def test_each_group_gets_its_own_truth(model):
    found = model.effect("on", "off", by="region")
    assert (
        list(found.index) == ["north", "south", "west", "(rare values)"] and found["patients"].sum() == 1500
    )
    given = found.iloc[:3]
    assert ((given["estimate"] - [2, 0, 0]).abs() < 3 * given["se"]).all() and found.attrs["p_value"] < 1e-6
    assert np.isnan(found["estimate"].iloc[3]) and "effective sample size" in found["reason"].iloc[3]
    assert found.attrs["estimates"]["north"].population == "all 500 patients with region == north"


def test_numbers_are_cut_in_thirds_and_blanks_are_a_group(model, table):
    found = model.effect("on", "off", by="age")
    assert list(found.index) == ["up to 40", "over 40, up to 60", "over 60", "(missing)"]
    age = table.groupby("id")["age"].first()
    assert found["patients"].tolist() == [*pd.cut(age, [0, 40, 60, 99]).value_counts(sort=False), 150]
    assert found.attrs["p_value"] > 0.05
    assert model.average("on", by="age > 65")["patients"].to_dict() == {
        "yes": (age > 65).sum(),
        "no": (age <= 65).sum(),
        "(missing)": 150,
    }


def test_a_column_that_varies_is_read_at_the_decision(model, table):
    found = model.average("off", 1, by="L > 0")
    rows = table.query("t == 1")
    truth = rows.groupby(rows["L"] <= 0)["L"].mean().to_numpy()
    assert found["estimate"].to_numpy() == pytest.approx(truth, abs=0.15)


def test_a_saved_model_keeps_the_named_subgroups_and_needs_the_panel_for_others(model, saved, panel):
    loaded = og.load(saved)
    for at in (1, "all"):
        pd.testing.assert_frame_equal(*(x.effect("on", "off", at, by="AGE>65") for x in (model, loaded)))
    with pytest.raises(og.InputError, match=r"subgroups=.*panel="):
        loaded.effect("on", "off", by="age")
    pd.testing.assert_frame_equal(
        loaded.effect("on", "off", by="age", panel=panel), model.effect("on", "off", by="age")
    )
    with pytest.raises(og.InputError, match="no patient's row"):
        loaded.weights("on")
    pd.testing.assert_series_equal(loaded.influence("on", panel=panel), model.influence("on"))


def test_a_tiny_group_cannot_be_worked_out_from_the_others(saved):
    found = og.load(saved).average("on", by="region", force=True)
    assert found["estimate"].isna().tolist() == [False, True, False, True]
    assert "island" not in (saved / "model.json").read_text()


def test_nor_can_two_small_groups_together():
    table = plain_table(noisy(lambda x: 1.0), 300, 1)
    table["site"] = np.select([table["id"] < 6, table["id"] < 12, table["id"] < 120], ["a", "b", "c"], "d")
    table.loc[:11, "A"] = [1, *[0] * 10, 1]
    study = quick_estimator({"on": [1]}, subgroups="site").fit(plain_panel(table, static="site")).study
    for part in (lambda x: x.everyone, lambda x: x.horizons.everyone):
        kept = [part(x).averages[0].estimate[0, 0, 0] for x in study.evidence.subgroups["site"].values()]
        assert np.isnan(kept).tolist() == [True, True, True, False]


def test_thirds_are_those_of_the_decision(table):
    model = quick_estimator(PLANS).fit(plain_panel(table.assign(L=table["L"] + 10 * table["t"])))
    assert model.average("on", by="L")["patients"].tolist() == pytest.approx([500] * 3, abs=70)


@pytest.mark.parametrize(
    ("by", "message"),
    [
        ("M", "not a column of the study"),
        ("t", "is the time"),
        ("age > 900 and L > 99", "1 subgroup"),
        (3, "one column"),
    ],
)
def test_bad_subgroups_are_refused(model, by, message):
    with pytest.raises(og.InputError, match=message):
        model.effect("on", "off", by=by)


def test_check_refuses_them_before_any_fit(panel):
    with pytest.raises(og.InputError, match="'sex' is not a column"):
        quick_estimator(PLANS, subgroups="sex").check(panel)


def test_heterogeneity_names_the_modifier(model, saved):
    found = model.heterogeneity("on", "off")
    assert found.differs and found.strongest == "region = north"
    assert og.load(saved).heterogeneity("off", "on").p_value == found.p_value


def test_heterogeneity_finds_a_bend_and_keeps_its_level():
    def p_value(effect, seed):
        panel = plain_panel(plain_table(noisy(effect), 600, 1, seed), covariates=["L", "M"])
        return quick_estimator(PLANS).fit(panel).heterogeneity("on", "off").p_value

    assert p_value(lambda x: 1.5 * x["M"].abs(), 100) < 0.01
    alike = np.array([p_value(lambda x: 1.0, seed) for seed in range(100, 130)])
    assert (alike < 0.05).sum() <= 4 and 0.35 < alike.mean() < 0.65


@pytest.fixture(scope="module")
def simple():
    return plain_table(noisy(lambda x: 1.0), patients=400, steps=2)


def test_copies_of_patients_add_no_certainty_when_they_are_clustered(simple):
    copies = pd.concat([simple.assign(person=simple["id"], id=simple["id"] + 400 * k) for k in range(4)])
    panels = plain_panel(simple), plain_panel(copies), plain_panel(copies, cluster="person")
    for at in (0, "all"):
        once, naive, clustered = (quick_estimator(PLANS).fit(x).effect("on", "off", at) for x in panels)
        assert clustered.se == pytest.approx(once.se, rel=0.1) and naive.se == pytest.approx(
            once.se / 2, rel=0.1
        )


def test_a_clustered_error_is_that_of_the_clusters_summed_influence(simple):
    panel = plain_panel(simple.assign(site=simple["id"] % 8), cluster="site")
    model = quick_estimator(PLANS).fit(panel)
    totals = model.influence("on", reference="off").groupby(lambda id: id % 8).sum() / 400
    effect = model.effect("on", "off")
    assert effect.se == pytest.approx(np.sqrt((totals**2).sum() * 8 / 7))
    assert (effect.upper - effect.estimate) / effect.se == pytest.approx(2.37, abs=0.05)  # Student's, with 7
    assert np.isnan(model.heterogeneity("on", "off").p_value)


def test_clusters_do_not_depend_on_their_names_or_the_rows_order(simple):
    site = simple["id"] // 4
    named = simple.assign(site=("s" + (999 - site).astype(str)).where(simple["t"] == 1)).iloc[::-1]
    first, second = (
        quick_estimator(PLANS).fit(plain_panel(x, cluster="site")) for x in (simple.assign(site=site), named)
    )
    assert first.effect("on", "off") == second.effect("on", "off")


def test_known_propensities_undo_a_confounder_that_no_model_sees():
    rng = np.random.default_rng(100)
    hidden = rng.standard_normal(3000)
    table = pd.DataFrame({"id": range(3000), "t": 0, "L": rng.standard_normal(3000), "p": expit(hidden)})
    table["A"] = np.where(rng.random(3000) < table["p"], "drug", "none given")
    table["Y"] = hidden + rng.standard_normal(3000)
    plans = {"on": ["drug"], "off": ["none given"]}
    blind, told = (
        quick_estimator(plans).fit(plain_panel(table, **x)) for x in ({}, {"propensity": {"Drug": "p"}})
    )
    assert blind.effect("on", "off").lower > 0.5 and abs(told.effect("on", "off").estimate) < 0.15
    weights = told.weights("off")["uncapped"].to_numpy()
    assert weights == pytest.approx(((table["A"] != "drug") / (1 - table["p"])).to_numpy(), rel=1e-4)


def test_a_blank_propensity_is_estimated(simple):
    table = simple.assign(p=expit(0.5 * simple["L"]).where(simple["t"] == 0))
    weights = quick_estimator(PLANS).fit(plain_panel(table, propensity="p")).weights("on", "all")["uncapped"]
    truth = (simple["A"] / expit(0.5 * simple["L"])).to_numpy()
    error = (weights - truth).abs().groupby("t").mean()
    assert error[0] < 1e-6 and 1e-3 < error[1] < 0.2


@pytest.mark.parametrize(
    ("stated", "message"),
    [
        ({"cluster": "t"}, "varies within patient"),
        ({"cluster": "two"}, "has 2 clusters"),
        ({"cluster": "gaps"}, "is blank for patient '0'"),
        ({"cluster": "ward"}, "ward"),
        ({"propensity": "percent"}, "not a chance between 0 and 1"),
        ({"propensity": {0: "p"}}, "does not fit the table"),
        ({"propensity": "own"}, "does not fit the table"),
        ({"propensity": 0.5}, "'L' predicts the treatment beyond it"),
        ({"propensity": 0.9}, "does not fit the table"),
        ({"propensity": 1.0}, "has a propensity of 0"),
        ({"propensity": {0: 0.5, 1: 0.7}}, "do not add up to 1"),
        ({"propensity": {"yes please": "p"}}, "not a level"),
        ({"propensity": ["p"]}, "must map levels"),
    ],
)
def test_bad_clusters_and_propensities_are_refused(stated, message):
    table = plain_table(noisy(lambda x: 1.0), 1500, 2)
    p = expit(0.5 * table["L"])
    own = p.where(table["A"] == 1, 1 - p)
    table = table.assign(
        two=table["id"] % 2, gaps=table["id"].replace(0, np.nan), p=p, percent=100 * p, own=own
    )
    with pytest.raises(og.InputError, match=message):
        quick_estimator(PLANS).check(og.Panel(table, **PLAIN, **stated))
