"""What a user of Lightning and Hydra expects of a run."""

import json
import os
import signal
import subprocess
import sys

import pandas as pd
import pytest
import torch
from helpers import ROOT, TINY, command, failure, run

from orthogen.benchmarks.scoring import Scorer
from orthogen.errors import InputError
from orthogen.experiment.job import Job
from orthogen.experiment.saved import load_run
from orthogen.experiment.tracking import folder_name
from orthogen.nn.gru import GruEncoder

KILLER = """
import os, signal
from pytorch_lightning import Callback


class Killer(Callback):
    def on_train_batch_end(self, trainer, module, outputs, batch, index):
        is_doomed = os.environ.get("KILL", "none") in trainer.checkpoint_callback.dirpath
        if is_doomed and (trainer.current_epoch, index) == (2, 1):
            os.kill(os.getpid(), signal.SIGKILL)
"""


def curves(folder):
    return pd.read_csv(folder / "curves.csv")


@pytest.mark.parametrize(
    ("options", "doomed"),
    [
        (["continuation=stagewise", "learner=pi"], "alternating/stage 0/fold 0"),
        (["learner=pi"], "continuation/fold 1"),
        (["learner=iptw"], "iptw"),
    ],
)
def test_a_killed_fit_resumes_from_its_checkpoint_and_ends_as_an_unbroken_one(
    options, doomed, tmp_path, monkeypatch
):
    (tmp_path / "killer.py").write_text(KILLER)
    monkeypatch.syspath_prepend(tmp_path)
    arguments = [
        *options,
        "backbone=dm",
        "trainer.epochs=8",
        "trainer.batch_size=128",
        "method.redraw=true",
    ]
    arguments += ["cache=false", "callbacks=checkpoint", "+callbacks.killer._target_=killer.Killer"]
    killed = subprocess.run(
        [sys.executable, ROOT / "run.py", *TINY, *arguments, f"out={tmp_path / 'broken'}"],
        env=os.environ | {"KILL": folder_name(doomed) + "-", "PYTHONPATH": str(tmp_path)},
    )
    assert killed.returncode == -signal.SIGKILL
    before = curves(tmp_path / "broken")
    assert before.iloc[-1][["model", "number"]].tolist() == [doomed, 2]
    resumed = run(tmp_path / "broken", *arguments)
    assert resumed["scores"] == run(tmp_path / "unbroken", *arguments)["scores"]
    after = curves(tmp_path / "broken")
    assert pd.concat([before, after], ignore_index=True).equals(curves(tmp_path / "unbroken"))
    run(tmp_path / "broken", *arguments, "trainer.learning_rate=0.02")
    assert curves(tmp_path / "broken").query("model == @doomed")["number"].iloc[0] == 1


def test_the_csv_logger_has_each_networks_curve_and_the_scores(tmp_path):
    options = ["cache=false", "trainer.epochs=3", "trainer.log_every_n_steps=1", "callbacks=learning_rate"]
    result = run(tmp_path, *options, "learner=pi")
    logged = pd.read_csv(tmp_path / "logs/continuation_fold_0/version_0/metrics.csv")
    ours = curves(tmp_path).query("model == 'continuation/fold 0'")
    for name in ("train_loss", "validation_loss"):
        assert logged[name].dropna().tolist() == pytest.approx(ours[name].tolist())
    assert logged["step_loss"].count() == 6 and any(name.startswith("lr-Soap") for name in logged)
    scores = pd.read_csv(tmp_path / "logs/scores/version_0/metrics.csv")
    assert scores["score/pi"].item() == pytest.approx(result["scores"]["pi"])


def test_tensorboard_can_read_the_curves(tmp_path):
    reader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    run(tmp_path, "cache=false", "learner=pi", "logger=tensorboard")
    events = reader.EventAccumulator(str(tmp_path / "logs/continuation_fold_0/version_0")).Reload()
    ours = curves(tmp_path).query("model == 'continuation/fold 0'")["validation_loss"].item()
    assert events.Scalars("validation_loss")[0].value == pytest.approx(ours)


def test_mixed_precision_is_applied_and_changes_a_score_only_a_little(tmp_path):
    plain = run(tmp_path, "learner=ra")
    mixed = run(tmp_path, "learner=ra", "+trainer.precision=bf16-mixed")
    assert mixed["settings"]["trainer"]["precision"] == "bf16-mixed" and mixed["key"] != plain["key"]
    assert plain["scores"]["ra"] != mixed["scores"]["ra"] == pytest.approx(plain["scores"]["ra"], rel=0.05)


def test_each_module_can_have_its_own_encoder_and_trainer(tmp_path):
    own = ["+encoder@continuation.encoder=gru", "+target.encoder.width=8", "+propensity.trainer.max_epochs=3"]
    run(tmp_path, "learner=[pi,orthogen]", *own)
    epochs = curves(tmp_path).groupby("model")["number"].max()
    assert (epochs["propensity/fold 0"], epochs["continuation/fold 0"]) == (3, 1)
    predictors = load_run(tmp_path).predictors
    assert isinstance(predictors["pi"].network[0].encoder, GruEncoder)
    assert predictors["orthogen"].network[0].encoder.embed.out_features == 8


def test_a_runs_model_gives_the_runs_scores(tmp_path):
    result = run(tmp_path, "learner=all", "backbone=dm", "encoder=gru", "dataset.plan=[0,1]", "seed=100")
    saved = load_run(tmp_path)
    scorer = Scorer(saved.benchmark, saved.seed)
    figures = {name: scorer.figures(scorer.sample(predictor)) for name, predictor in saved.predictors.items()}
    for field, figure in (("scores", "score"), ("medians", "median"), ("worst_shares", "worst_share")):
        assert result[field] == {name: found[figure] for name, found in figures.items()}
    with pytest.raises(InputError, match="no learner 'naive'"):
        saved.sample("naive", 1)
    with pytest.raises(InputError, match="is missing"):
        load_run(tmp_path / "logs")


@pytest.mark.parametrize(("argument", "tau"), [("horizon=5", 5), ("dataset.plan=[1,1]", 2)])
def test_the_recorded_tau_is_the_plans_length(tmp_path, argument, tau):
    command("run", *TINY[:-1], argument, "learner=pi", f"out={tmp_path}")
    assert (
        json.loads((tmp_path / "result.json").read_text())["tau"]
        == tau
        == load_run(tmp_path).benchmark.plan.tau
    )


def test_a_sweep_ends_in_a_table_by_the_keys_that_varied(tmp_path, capsys):
    swept = ["trainer.learning_rate=1e-3,1e-2", "seed=0,1", "learner=pi", "label='=1+1'"]
    command("run", "-m", *TINY, "hydra/launcher=basic", *swept, f"out={tmp_path}")
    assert "trainer.learning_rate" in capsys.readouterr().out
    table = pd.read_csv(tmp_path / "table.csv")
    yours = table.query("source == 'yours'")
    rows = [json.loads((tmp_path / str(job) / "result.json").read_text()) for job in range(4)]
    means = [sum(row["scores"]["pi"] for row in pair) / 2 for pair in (rows[:2], rows[2:])]
    assert yours["trainer.learning_rate"].tolist() == [1e-3, 1e-2] and set(yours["label"]) == {"'=1+1"}
    assert yours["mean"].tolist() == pytest.approx(means, rel=1e-5)
    built_in = table.query("source == 'built in'")
    assert len(built_in) == 5 and set(built_in["dataset.train"]) == {3000} and set(built_in["n"]) == {2}
    command("table", tmp_path, "--alone")
    assert list(pd.read_csv(tmp_path / "table.csv"))[:3] == ["trainer.learning_rate", "learner", "mean"]
    assert "holds no result" in failure(capsys, "table", tmp_path / "0" / "logs")


def test_tab_completion(capsys, monkeypatch):
    monkeypatch.setenv("COMP_LINE", "orthogen run recipe=paper encoder=g")
    command("-sc", "query=bash")
    assert capsys.readouterr().out.split() == ["encoder=gru"]
    assert "@hydra.main" in (ROOT / "run.py").read_text()  # Hydra's shell function looks for it


@pytest.mark.gpu
def test_a_gpu_run_resumes_and_leaves_a_model_for_a_cpu(tmp_path):
    arguments = ["device=cuda", "cache=false", "callbacks=checkpoint", "learner=all", "trainer.epochs=3"]
    first = run(tmp_path, *arguments)
    assert run(tmp_path, *arguments)["scores"] == pytest.approx(first["scores"], rel=1e-3)
    assert curves(tmp_path).empty
    on_cpu, on_gpu = (load_run(tmp_path, device).sample("orthogen", 5) for device in ("cpu", "cuda"))
    torch.testing.assert_close(on_cpu, on_gpu, atol=1e-3, rtol=0)


def test_a_recipes_table_7_values_yield_to_the_command_line():
    job = Job.composed(["recipe=paper", "backbone=dm", "encoder=gru", "trainer.learning_rate=0.5"])
    assert (job.settings.trainer.learning_rate, job.settings.method.draws) == (0.5, 64)
    assert job.names["encoder"] == "gru" and job.settings.encoder.layers == 1


def test_a_checkpoint_of_weights_alone_is_not_resumed_from(tmp_path):
    options = [
        "learner=pi",
        "cache=false",
        "callbacks=checkpoint",
        "+callbacks.checkpoint.save_weights_only=true",
    ]
    assert run(tmp_path, *options)["scores"] == run(tmp_path, *options)["scores"]


def test_a_run_says_when_it_kept_the_starting_weights(tmp_path, capsys):
    run(tmp_path, "learner=pi", "cache=false", "trainer.min_delta=100")
    assert capsys.readouterr().err.count("kept its start") == 4 and set(curves(tmp_path)["best"]) == {0}


def test_built_in_rows_stand_only_beside_the_same_process(tmp_path):
    run(tmp_path, "learner=pi", "dataset.confounding=2")
    command("table", tmp_path)
    assert pd.read_csv(tmp_path / "table.csv")["learner"].tolist() == ["pi"]


def test_a_run_whose_data_set_has_changed_is_not_given_other_patients(tmp_path, monkeypatch):
    run(tmp_path, "learner=pi")
    monkeypatch.setattr("orthogen.benchmarks.synthetic.AUTOREGRESSION", 0.3 * torch.eye(3).numpy())
    with pytest.raises(InputError, match="no longer gives the run's patients"):
        load_run(tmp_path).sample("pi", 1)
