"""The survival and tumour benchmarks: their check values, their oracles, and runs on them."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import command, failure, make_problem, shaken
from scipy.special import expit

import orthogen as og
from orthogen.benchmarks import growth, survival
from orthogen.benchmarks.tumour import Tumour, as_recorded
from orthogen.data.cohort import Status
from orthogen.experiment.results import read_results
from orthogen.experiment.saved import load_run
from orthogen.learning.catalogue import METHODS
from orthogen.learning.method import Method, Predictor
from orthogen.plans.plan import Plan
from orthogen.tables.encoding import Encoding

QUICK = ["trainer.epochs=1", "trainer.min_steps=0", "method.grown_rows=0", "seed=100"]


def test_survival_has_its_check_values():
    course, status = survival.simulate(40_000, np.random.default_rng(100))
    at_risk = status[:, 10] == Status.AT_RISK
    given = np.stack(course.given, 1)[at_risk]
    events = (status[at_risk, 11:] == Status.EVENT).cumsum(1).mean(0)
    assert given[:, 10].mean() == pytest.approx(0.50, abs=0.02)
    assert events[[1, 7]] == pytest.approx([0.040, 0.15], rel=0.07)
    followers = [(given[:, 10 : 10 + steps] == level).all(1).mean() for steps in (2, 3) for level in (1, 0)]
    assert followers == pytest.approx([0.27, 0.26, 0.15, 0.15], abs=0.018)


@pytest.mark.parametrize(("tau", "expected"), [(2, 0.044), (8, 0.042)])
def test_the_mean_effect_has_its_check_value(tau, expected):
    exam = survival.Survival(train=10, validation=10, test=4000, futures=60).build(tau, 100).exam
    assert exam.baseline() == pytest.approx(expected, abs=0.007)  # each check value is of one replicate


def test_one_steps_true_difference_is_that_of_the_written_hazard():
    course, _ = survival.simulate(5, np.random.default_rng(100))
    s, r, b, a = (np.stack(part) for part in course[1:])
    w1, w2, _ = course.static
    s4, ds = s[7:11].mean(0), s[10] - s[7]
    theta = 0.48 + 0.16 * w2 + 0.18 * np.tanh(s[10]) + 0.14 * np.tanh(s4) - 0.10 * b[10]
    theta = 3 * (theta - 0.08 * a[6:10].mean(0) + 0.06 * np.tanh(ds))
    logit = -4 + 0.35 + 0.58 * s[10] - 0.30 * r[10] + 0.16 * b[10] + 0.22 * s4 + 0.10 * b[3:11].mean(0)
    logit += 0.12 * ds + 0.12 * w1 - 0.08 * a[9]
    found = survival.Survival(futures=2).differences(course, np.arange(5), 1, 1, np.random.default_rng(0))
    assert found == pytest.approx(expit(logit - theta + 0.10 * a[9]) - expit(logit))


def test_the_oracles_usual_care_gives_the_factual_risk(monkeypatch):
    monkeypatch.setattr(survival, "staying", lambda course: 1.0)
    rng = np.random.default_rng(100)
    course, status = survival.simulate(40_000, rng)
    patients = np.flatnonzero(status[:, 10] == Status.AT_RISK)
    noise, lots = rng.standard_normal((6, 3, len(patients), 1)), rng.random((6, len(patients), 1))
    risk = survival.risks(course.until(10, patients), 1, 0, noise, lots, 1.0).mean()
    assert risk == pytest.approx((status[patients, 11:17] == Status.EVENT).any(1).mean(), abs=0.005)


def test_on_survival_orthogen_and_gnet_beat_the_mean_effect(tmp_path):
    sizes = ["dataset.train=700", "dataset.validation=100", "dataset.test=60", "dataset.futures=100"]
    options = ["dataset=survival", "dataset.length=1", "tau=3", "learner=[orthogen,gnet]", *sizes, *QUICK]
    command("run", *options, f"out={tmp_path}")
    (row,) = read_results(tmp_path)
    assert row["metric"] == "rmse" and max(row["scores"].values()) < 0.8 * row["baseline"]
    run = load_run(tmp_path)
    exam = run.benchmark.exam
    for name, predictor in run.predictors.items():
        answers = exam.answer([predictor, predictor.under(exam.rivals[0])])
        assert exam.figures(answers)["score"] == pytest.approx(row["scores"][name])
    assert (run.risks("gnet", plan=[1]) - run.risks("gnet", plan=[0])).mean() < -0.005
    with pytest.raises(og.InputError, match="Ask for its `risks`"):
        run.sample("gnet", 5)
    with pytest.raises(og.InputError, match="one number for each question"):
        exam.figures(answers[:, None])


def test_a_tumour_follows_its_written_equation():
    tumours = growth.simulate(50, 12, 0, 2.0, True, np.random.default_rng(100))
    for patient, (rho, beta, alpha) in enumerate(tumours.rates):
        drug = 0.0
        for day in range(min(tumours.end[patient], 12) - 1):
            volume = tumours.volume[patient, day]
            drug = drug / 2 + 5 * (tumours.level[patient, day] in (1, 3))
            dose = 2 * (tumours.level[patient, day] in (2, 3))
            change = (
                rho * np.log(np.pi / 6 * 30**3 / volume) - beta * drug - alpha * dose - alpha * dose**2 / 10
            )
            expected = volume * (1 + change + tumours.noise[patient, day])
            assert tumours.volume[patient, day + 1] == pytest.approx(expected)
    ended = np.flatnonzero(tumours.end < 12)
    assert len(ended) and set(tumours.volume[ended, tumours.end[ended]]) <= {0, growth.LARGEST}


@pytest.mark.parametrize("gamma", [0, 4])
def test_treatment_follows_the_patients_own_recent_diameter(gamma):
    tumours = growth.simulate(6000, 4, 0, gamma, False, np.random.default_rng(100))
    chance = expit(gamma * (np.cbrt(tumours.volume[:, :2] * 6 / np.pi).mean(1) - 6.5) / 13)
    for large in (False, True):
        some = (tumours.volume[:, 0] > 100) == large
        shares = [(tumours.level[some, 1] % 2).mean(), (tumours.level[some, 1] // 2).mean()]
        assert shares == pytest.approx([chance[some].mean()] * 2, abs=0.04)
    assert not tumours.level[:, 0].any()


@pytest.mark.parametrize(("tau", "expected"), [(1, 0.66), (2, 0.63), (6, 0.48)])
def test_the_filter_has_its_check_values(tau, expected):
    exam = Tumour(train=60, validation=1, test=3000, plans=1).build(tau, 100).exam
    assert exam.baseline() == pytest.approx(expected, abs=0.09)


def test_a_plan_that_was_really_followed_has_the_real_volume_as_its_truth():
    benchmark = Tumour(train=200, validation=1, test=40, days=10).build(2, 100)
    exam, test = benchmark.exam, benchmark.test
    later = test.layout.ahead(2)[exam.rows]
    real = (test.ahead(test.treatments, 1)[exam.rows].numpy() == exam.levels[:, 1]) & (later >= 0)
    real &= test.at_risk[later].numpy()
    volumes = exam.outcome.restore(test.labels[later[real], 0])
    assert real.sum() > 100 and exam.truth[real] == pytest.approx(100 * volumes / growth.LARGEST, rel=1e-4)


def test_the_volume_is_prepared_as_a_users_outcome_is():
    tumours = growth.simulate(600, 12, 0, 0.0, True, np.random.default_rng(100))
    recorded = as_recorded(tumours)
    outcome, history = recorded.scales("volume", 600)
    patient, day = recorded.decisions.nonzero()
    table = pd.DataFrame({"id": patient, "day": day, "level": tumours.level[patient, day]})
    table["volume"] = tumours.volume[patient, day + 1]
    roles = {"id": "id", "time": "day", "treatment": "level", "outcome": "volume", "absorbing": ["volume"]}
    panel = og.Panel(table, **roles, after_treatment=["volume"])
    assert Encoding.fit(panel, np.ones(600, bool)).outcomes == [outcome]
    assert outcome.warp.kind == "log" and outcome.spikes == [0] and history.warp == outcome.warp


@pytest.mark.parametrize("name", ["pi", "gnet"])
def test_each_rows_own_plan_gives_what_that_plan_gives_alone(name):
    benchmark = Tumour(train=60, validation=20, test=3, days=5, plans=3).build(3, 100)
    exam, test, method = benchmark.exam, benchmark.test, METHODS[name]
    blueprint = make_problem(benchmark.train, benchmark.validation, horizon=3).blueprint
    torch.manual_seed(0)
    predictor = Predictor(method, shaken(method.blank(blueprint), 0.05), blueprint, Plan("", (0,)))
    together = predictor.means(test, exam.rows, exam.levels, 8, torch.tanh)
    for k in (0, 7, len(exam.rows) - 1):
        alone = predictor.means(test, exam.rows[k : k + 1], exam.levels[k : k + 1], 8, torch.tanh)
        assert together[k] == pytest.approx(alone[0], abs=1e-4)
    assert together.std() > 0.01
    if name == "pi":
        with torch.no_grad():
            asked = predictor.network, test, exam.rows, exam.levels
            torch.testing.assert_close(Method.view_each(method, *asked), method.view_each(*asked))


def test_a_mean_from_quantiles_is_that_of_many_draws():
    benchmark = Tumour(train=60, validation=20, test=3, days=5).build(1, 100)
    test, method = benchmark.test, METHODS["pi"]
    blueprint = make_problem(benchmark.train, benchmark.validation).blueprint
    torch.manual_seed(0)
    predictor = Predictor(method, shaken(method.blank(blueprint), 0.05), blueprint, Plan("", (2,)))
    rows = test.at(1)
    drawn = predictor.sample(test, rows, 40_000, torch.Generator().manual_seed(0)).sigmoid().mean(1)
    means = predictor.means(test, rows.numpy().nonzero()[0], np.full((3, 1), 2), 16, torch.sigmoid)
    torch.testing.assert_close(means, drawn, atol=0.005, rtol=0)


def test_a_run_on_tumours_is_scored_against_the_filter(tmp_path):
    sizes = ["dataset.train=300", "dataset.validation=60", "dataset.test=20", "dataset.days=8"]
    command("run", "dataset=tumour", "tau=2", "learner=[pi,gnet]", *sizes, *QUICK, f"out={tmp_path}")
    (row,) = read_results(tmp_path)
    run = load_run(tmp_path)
    exam = run.benchmark.exam
    assert row["baseline"] == pytest.approx(np.sqrt(np.mean((exam.reference - exam.truth) ** 2)))
    assert exam.figures(exam.answer([run.predictors["pi"]]))["score"] == pytest.approx(row["scores"]["pi"])
    assert replace(exam, reference=exam.truth + 2).baseline() == pytest.approx(2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["dataset=tumour", "recipe=paper"], "fitted for one at a time"),
        (["dataset=survival", "recipe=paper"], "needs shared networks"),
        (["dataset=survival", "dataset.length=4"], "length must be from 1 to tau"),
        (["dataset=survival", "corrupt=both"], "have only events"),
        (["dataset=survival", "tau=23"], "from 1 to 22"),
    ],
)
def test_what_cannot_be_run_is_refused(tmp_path, capsys, arguments, message):
    sizes = ["dataset.train=60", "dataset.validation=20", "dataset.test=20"]
    assert message in failure(capsys, "run", *arguments, *sizes, f"out={tmp_path}")
