"""Users' own encoders, learners, methods and modules, in runs and in `Estimator`."""

import sys
from functools import partial

import numpy as np
import pytest
import torch
from helpers import TINY, failure, make_problem, quick_estimator, quick_settings, run
from own_parts import Constant, Latest, Overlap, Peeking
from test_learning import PLAN, errors, linear_gaussian

import orthogen as og
from orthogen.app.report import Question, render_report
from orthogen.experiment.job import Job
from orthogen.learning.catalogue import named
from orthogen.learning.nuisances import Nuisances


def learner(key, kind, **options):
    return [
        f"+learner.{key}._target_=own_parts.{kind}",
        *(f"+learner.{key}.{k}={x}" for k, x in options.items()),
    ]


def test_an_own_encoder_and_an_overlap_weighted_learner_recover_the_truth():
    settings = quick_settings(4)
    settings.encoder = Latest
    problem = make_problem(linear_gaussian(4000, 100), linear_gaussian(1000, 101), settings=settings)
    mean_error, sd_error = errors(named(Overlap()).predictor(Nuisances(problem), PLAN))
    assert mean_error < 0.1 and sd_error < 0.06


@pytest.mark.parametrize(
    ("arguments", "names"),
    [
        (learner("mine", "Overlap"), ["orthogen", "mine"]),
        (learner("mine", "Impostor"), ["orthogen", "mine"]),
        (learner("mine", "Named"), ["orthogen", "named"]),
        ([*learner("a", "Named"), *learner("b", "Named", power=2)], ["orthogen", "a", "b"]),
        (["learner.orthogen._target_=own_parts.Overlap"], ["Overlap"]),
    ],
)
def test_no_learner_takes_anothers_name(arguments, names):
    assert [method.name for method in Job.composed(arguments).methods] == names


def test_each_configuration_and_each_edit_of_a_class_gets_its_own_fit(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def score(code, spread):
        (tmp_path / "edited.py").write_text(f"from own_parts import Constant\nclass Mine(Constant):\n{code}")
        sys.modules.pop("edited", None)
        own = ["~learner.pi", "+learner.mine._target_=edited.Mine", f"+learner.mine.spread={spread}"]
        result = run(tmp_path / "run", "learner=pi", *own, f"record={tmp_path / 'rows'}")
        return result["scores"]["mine"], result["reused"]

    first = score("    pass", 1)
    assert score("    pass  # a comment", 1) == (first[0], True)
    other, edited = score("    pass", 2), score("    def draw(self, n, v, noise, g): return noise", 1)
    assert len({first[0], other[0], edited[0]}) == 3 and not other[1] and not edited[1]


def test_an_own_lightning_module_trains_its_part(tmp_path):
    def score(rate):
        own = ["target._target_=own_parts.Frozen", f"+target.rate={rate}", "trainer.warmup=1"]
        return run(tmp_path, "learner=[ra,orthogen]", *own)["scores"]

    still, moving = score(0.0), score(0.1)
    assert still["ra"] == pytest.approx(still["orthogen"], rel=1e-5)
    assert moving["ra"] != pytest.approx(moving["orthogen"], rel=1e-5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (learner("mine", "Misshapen"), "weights of the shape"),
        (learner("mine", "Latest"), "subclass of Learner"),
        (["+target.encoder._target_=own_parts.Peeking"], "would see the outcome"),
        (["target._target_=own_parts.Latest"], "must be a subclass of"),
        (["encoder._target_=own_parts.Latest"], "unexpected keyword argument"),
    ],
)
def test_a_faulty_part_is_named(tmp_path, capsys, arguments, message):
    assert message in failure(capsys, "run", *TINY, f"out={tmp_path}", *arguments)


def test_a_saved_model_needs_its_own_encoder_and_not_its_own_learner(clinic_panel, new_table, tmp_path):
    encoder = partial(Latest, width=5, activation=torch.relu)
    model = quick_estimator({"on": [1]}, learner=Overlap(2), encoder=encoder, compare=True).fit(clinic_panel)
    assert list(model.compare_learners("on").index)[:5] == ["Overlap", "pi", "ra", "iptw", "orthogen"]
    model.save(tmp_path)
    with pytest.raises(og.InputError, match=r"parts=\[Latest\]"):
        og.load(tmp_path)
    with pytest.raises(og.InputError, match="'activation' of Latest could not be saved"):
        og.load(tmp_path, parts=[Latest])
    og.load(tmp_path, parts=[encoder]).save(tmp_path, overwrite=True)
    loaded = og.load(tmp_path, parts=[encoder])
    assert np.array_equal(loaded.predict(new_table, "on").samples, model.predict(new_table, "on").samples)
    assert "Latest" in render_report(loaded, Question())
    with pytest.raises(og.InputError, match=r"parts=\[Overlap\]"):
        loaded.fit(clinic_panel)


def test_a_whole_method_predicts_saves_and_loads(clinic_panel, clinic_table, new_table, tmp_path):
    quick_estimator({"on": [1]}, learner=Constant(spread=0.5)).fit(clinic_panel).save(tmp_path)
    with pytest.raises(og.InputError, match=r"parts=\[Constant\]"):
        og.load(tmp_path)
    with pytest.raises(og.InputError, match="other options"):
        og.load(tmp_path, parts=[Constant(spread=3)])
    prediction = og.load(tmp_path, parts=[Constant]).predict(new_table, "on")
    followers = clinic_table["y"][clinic_table.groupby("patient")["drug"].shift() == 1]
    assert prediction.mean().mean() == pytest.approx(followers.mean(), abs=0.5)
    assert prediction.sd().mean() == pytest.approx(0.5 * clinic_table.query("hour > 0")["y"].std(), rel=0.03)
    assert prediction.prob(below=followers.mean()).mean() == pytest.approx(0.5, abs=0.05)


def test_an_encoder_that_reads_the_future_is_refused(clinic_panel):
    with pytest.raises(og.InputError, match="would see the outcome"):
        quick_estimator({"on": [1]}, encoder=Peeking).fit(clinic_panel)
