"""Configs, single runs, and the cache."""

from dataclasses import asdict, replace

import pytest
import yaml
from helpers import ROOT, TINY, command, failure, run

from orthogen.experiment.job import Job
from orthogen.learning.settings import Part, Settings
from orthogen.nn.flow import FlowSettings
from orthogen.nn.transformer import TransformerSettings
from orthogen.paper.grid import BACKBONES

OPTIONS = sorted((ROOT / "configs").glob("*/*.yaml"))


def test_every_config_composes():
    for path in OPTIONS:
        backbone = ["backbone=dm"] if path.stem == "cosine_schedule" else []
        assert Job.composed([f"{path.parent.name}={path.stem}", *backbone]).methods, path


def test_the_default_is_the_dataclasses_and_tau_overrides_horizon():
    job = Job.composed(["horizon=tau5"])
    assert replace(job.settings, propensity=Part(), continuation=Part(), target=Part()) == Settings()
    assert (job.backbone, job.tau) == (FlowSettings(), 5)
    assert Job.composed(["horizon=tau5", "tau=2"]).tau == 2
    assert [learner.name for learner in Job.composed(["learner=all"]).methods] == [
        "pi",
        "ra",
        "iptw",
        "orthogen",
    ]


@pytest.mark.parametrize(
    "dataset", ["synthetic", "physionet_semi", "physionet_real", "mimic_semi", "mimic_real"]
)
@pytest.mark.parametrize("backbone", BACKBONES)
def test_the_paper_recipe_resolves_to_tables_5_and_7(dataset, backbone):
    job = Job.composed(["recipe=paper", f"dataset={dataset}", f"backbone={backbone}"])
    trainer, synthetic, flow = job.settings.trainer, dataset == "synthetic", backbone == "nf"
    assert job.settings.encoder == TransformerSettings(
        width=30,
        heads=3,
        feedforward=20,
        dropout=0.1,
        readout=20,
        local_width=0,
        frequencies=0,
        responses=False,
        context_noise=0 if synthetic else 0.01,
    )
    assert not job.settings.method.self_normalise and not job.settings.method.skip_unweighted
    assert trainer.backbone_rate == 1
    assert (trainer.learning_rate, trainer.batch_size, trainer.weight_decay) == (
        1e-3 if flow else 3e-4,
        64,
        1e-4,
    )
    assert (trainer.epochs, job.settings.method.draws) == (
        30 if synthetic and flow else 100,
        16 if flow else 64,
    )
    assert (trainer.warmup, trainer.patience, trainer.min_delta, trainer.target_ema) == (10, 20, 1e-3, 0.995)
    expected = (
        {"bins": 10, "bound": 3}
        if flow
        else {"steps": 150 if synthetic else 100, "beta_end": 0.02, "embedding": 16}
    )
    assert (expected | {"width": 20}).items() <= asdict(job.backbone).items()


def test_a_run_leaves_its_files_and_a_table(tmp_path, capsys):
    result = run(tmp_path, "learner=all", "backbone=dm", "cache=false")
    assert {path.name for path in tmp_path.iterdir()} == {
        "result.json",
        "config.yaml",
        "curves.csv",
        "logs",
        "model.safetensors",
        "distributions.png",
    }
    header = {
        "dataset": "synthetic",
        "backbone": "dm",
        "tau": 2,
        "seed": 0,
        "recipe": "tuned",
        "metric": "w2_squared",
    }
    assert header.items() <= result.items() and result["baseline"] is None
    assert (
        all(score > result["floor"] > 0 for score in result["scores"].values()) and len(result["scores"]) == 4
    )
    assert result["seconds"]["total"] > result["seconds"]["fit"] + result["seconds"]["evaluate"]
    assert yaml.safe_load((tmp_path / "config.yaml").read_text())["backbone"]["schedule"] == "cosine"
    assert f"{result['scores']['orthogen']:.4g}" in capsys.readouterr().out


@pytest.mark.parametrize("recipe", ["tuned", "paper"])
def test_a_score_depends_on_the_seed_alone(tmp_path, recipe):
    alone = [f"recipe={recipe}", "cache=false"]
    together = run(tmp_path, *alone, "learner=all")["scores"]["orthogen"]
    assert (
        run(tmp_path, *alone)["scores"] == {"orthogen": together} != run(tmp_path, *alone, "seed=1")["scores"]
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["taus=3"], "taus"),
        (["trainer.epoch=3"], "trainer.epoch"),
        (["backbone=gan"], "backbone/gan"),
        (["recipe=best"], "recipe/best"),
        (["tau=2.5"], "tau=2.5"),
        (["tau=0"], "leaves no origin"),
        (["tau=20"], "leaves no origin"),
        (["backbone.bins=0"], "bins must be"),
        (["trainer.schedule=fast"], "schedule must be one of"),
        (["+trainer.epoch=3"], "no setting trainer.epoch"),
        (["+trainer.accelerator=gpu"], "Use device="),
        (["trainer.precision=bf16-true"], "precision must be one of"),
        (["trainer.profiler=best"], "Lightning refuses"),
        (["+method.fold=3"], "no setting method.fold"),
        (["+epochs=3"], "no setting epochs"),
        (["+encoder.depth=3"], "unexpected keyword argument 'depth'"),
        (["encoder._target_=nowhere.Mine"], "cannot be imported"),
        (["+target.trainer.epoch=3"], "no setting target.trainer.epoch"),
        (["+target.trainer.epochs=many"], "target.trainer.epochs"),
        (["+propensity.depth=3"], "unexpected keyword argument 'depth'"),
        (["+learner.orthogen.cap=3"], "unexpected keyword argument 'cap'"),
        (["+logger.colour=red"], "unexpected keyword argument 'colour'"),
        (["logger=[csv,wandb]"], "one logger"),
        (
            ["cache=false", "+callbacks.stop={_target_:pytorch_lightning.callbacks.EarlyStopping,monitor:x}"],
            "metric `x`",
        ),
        (["dataset=5"], "dataset/5"),
        (["dataset.plan=[1,0,1]"], "plan has 3 steps, and tau is 2"),
        (["dataset.plan=[1,2]"], "plan must list"),
        (["dataset=physionet_real", "+dataset.confounding=2"], "unexpected keyword argument 'confounding'"),
        (["task=bias", "dataset.confounding=2"], "sets its own"),
        (["device=tpu"], "device must be"),
        (["dataset=mimic_real"], "No MIMIC file"),
        (["dataset.train=4", "tau=19", "seed=1"], "Nobody takes step"),
        (["trainer.learning_rate=1e30"], "not finite"),
    ],
)
def test_bad_input_stops_with_one_message_and_no_score(tmp_path, capsys, arguments, message):
    assert message in failure(capsys, "run", *TINY, "cache=false", f"out={tmp_path}", *arguments)
    assert not (tmp_path / "result.json").exists()


def trained(folder):
    return {
        line.split(",")[0]
        for path in folder.rglob("curves.csv")
        for line in path.read_text().splitlines()[1:]
    }


def test_finished_work_is_reused_and_damaged_or_stale_work_is_not(tmp_path, monkeypatch):
    monkeypatch.setenv("ORTHOGEN_CACHE", str(tmp_path / "cache"))
    first, again = run(tmp_path / "first"), run(tmp_path / "again")
    assert again["reused"] and again["scores"] == first["scores"] and not trained(tmp_path / "again")
    for entry in (tmp_path / "cache").rglob("*.safetensors"):
        entry.write_bytes(entry.read_bytes()[:-9])
    assert run(tmp_path / "mended")["scores"] == first["scores"]
    assert run(tmp_path / "other", "trainer.learning_rate=0.02")["scores"] != first["scores"]
    monkeypatch.setattr("orthogen.experiment.job.METHOD_VERSION", -1)
    run(tmp_path / "newer")
    assert (
        trained(tmp_path / "mended")
        == trained(tmp_path / "other")
        == trained(tmp_path / "newer")
        == trained(tmp_path / "first")
    )


def test_another_cap_refits_only_what_meets_a_ratio(tmp_path, monkeypatch):
    monkeypatch.setenv("ORTHOGEN_CACHE", str(tmp_path / "cache"))
    stagewise = ["continuation=stagewise", "method.warm_start=false"]
    first = run(tmp_path / "first", *stagewise)
    capped = run(tmp_path / "capped", *stagewise, "method.ratio_cap=1.5")
    alone = run(tmp_path / "alone", *stagewise, "method.ratio_cap=1.5", "cache=false")
    assert capped["scores"] == alone["scores"] != first["scores"]
    assert {title.rpartition("/")[2] for title in trained(tmp_path / "capped")} == {"orthogen"}


def test_the_key_follows_every_setting_and_no_learner():
    job = Job.composed([])
    keys = {
        job.key,
        replace(job, seed=1).key,
        Job.composed(["corrupt=outcome"]).key,
        Job.composed(["dataset.train=99"]).key,
    }
    assert len(keys) == 4 and Job.composed(["learner=pi", "out=elsewhere"]).key == job.key


def test_wandb_gets_one_offline_run_per_job_with_curves_and_no_command_line(tmp_path, monkeypatch):
    pytest.importorskip("wandb")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    options = [
        "logger=wandb",
        "logger.mode=offline",
        "hydra/launcher=basic",
        "cache=false",
        "label=SECRET",
        "learner=pi",
    ]
    command("run", "-m", *TINY, f"out={tmp_path}", *options, "seed=0,1")
    logs = [path.read_bytes() for path in tmp_path.glob("*/wandb/offline-run-*/*.wandb")]
    assert len(logs) == 2
    for log in logs:
        assert b"continuation/fold 0/validation_loss" in log and b"score/pi" in log and b"SECRET" not in log
