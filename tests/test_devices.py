"""Choosing GPUs, alone, in sweeps and on a cluster. The cards and SLURM's listing are mocked."""

import json
from contextlib import ExitStack

import pytest
import torch
from helpers import TINY, command, failure

from orthogen.errors import InputError
from orthogen.experiment.launching import equip, job_device, where_jobs_run, workers
from orthogen.experiment.results import record_study, write_result
from orthogen.experiment.schema import composed
from orthogen.paper import reproduce
from orthogen.paper.grid import Sweep
from orthogen.training.devices import choose_device, usable_gpus

BUILT = ["sm_75", "sm_80", "sm_90a", "sm_100f", "sm_120", "compute_120"]
OLD, T4 = (6, 1), (7, 5)


@pytest.fixture
def cards(monkeypatch):
    def install(*capabilities, works=True, built=BUILT, cores=16):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: works and bool(capabilities))
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
        monkeypatch.setattr(torch.cuda, "get_device_capability", capabilities.__getitem__)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda index: "Some GPU")
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: built)
        monkeypatch.setattr("joblib.cpu_count", lambda: cores)

    for name in ("ORTHOGEN_JOBS", "CUDA_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)
    return install


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    script = tmp_path / "sinfo"
    script.write_text("#!/bin/sh\necho 'short* (null)'\necho 'cards gpu:t4:2'\n")
    script.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")


def equipped(*overrides):
    config = composed(overrides)
    equip(config.hydra.launcher, config.device)
    return config.hydra.launcher


def test_only_cards_that_the_build_has_kernels_for_are_used(cards):
    cards(OLD, (7, 0), T4, (8, 9), (9, 0), (9, 1), (10, 3), (11, 0), (13, 0))
    assert usable_gpus() == [2, 3, 4, 6, 8]
    assert choose_device() == choose_device("cuda") == torch.device("cuda", 2)
    with pytest.raises(InputError, match="no kernels for the Some GPU"):
        choose_device("cuda:1")
    cards((9, 0), built=["gfx90a"])
    assert choose_device().type == "cuda"


@pytest.mark.parametrize(("capability", "works"), [(T4, False), (OLD, True)])
def test_a_card_that_does_not_work_leaves_runs_and_sweeps_on_the_cores(cards, tmp_path, capability, works):
    cards(capability, capability, works=works)
    with job_device("auto", tmp_path) as device:
        assert device.type == choose_device().type == "cpu" and equipped().n_jobs == 16
    with pytest.raises(InputError, match="device is 'cuda'"):
        choose_device("cuda")


def test_workers_follow_the_device(cards, monkeypatch):
    cards(T4, T4)
    assert [equipped(f"device={name}").n_jobs for name in ("cpu", "auto", "cuda:1")] == [16, 8, 4]
    assert equipped("hydra.launcher.n_jobs=3").n_jobs == 3
    monkeypatch.setenv("ORTHOGEN_JOBS", "two")
    with pytest.raises(InputError, match="ORTHOGEN_JOBS"):
        workers()


@pytest.mark.parametrize("name", ["auto", "cuda"])
def test_jobs_are_dealt_evenly_over_the_cards_that_work(cards, tmp_path, name):
    cards(T4, OLD, T4)
    with ExitStack() as jobs:
        assert [jobs.enter_context(job_device(name, tmp_path)).index for _ in range(4)] == [0, 2, 0, 2]
    with job_device(name, tmp_path) as device:
        assert device.index == 0


@pytest.mark.parametrize(
    ("overrides", "gpus"),
    [
        ([], None),
        (["hydra.launcher.partition=cards"], 1),
        (["hydra.launcher.partition=cards", "device=cpu"], None),
        (["hydra.launcher.partition=cards", "hydra.launcher.gres=gpu:t4:1"], None),
        (["device=cuda"], 1),
    ],
)
def test_slurm_is_asked_for_a_gpu_where_one_is_wanted(cards, slurm, overrides, gpus):
    cards()
    assert equipped("hydra/launcher=submitit_slurm", *overrides).gpus_per_node == gpus


def test_local_submitit_jobs_see_the_users_own_cards(cards, monkeypatch):
    cards(T4, T4)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,5")
    launcher = equipped("hydra/launcher=submitit_local")
    assert (launcher.gpus_per_node, launcher.visible_gpus) == (2, [2, 5])
    assert equipped("hydra/launcher=submitit_local", "device=cpu").gpus_per_node is None


def test_a_real_sweep_meets_its_equipped_launcher(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("ORTHOGEN_JOBS", "0")
    assert "ORTHOGEN_JOBS must be" in failure(capsys, "run", "-m", *TINY, f"out={tmp_path}")
    monkeypatch.setenv("ORTHOGEN_JOBS", "1")
    command("run", "-m", *TINY, "learner=pi", f"out={tmp_path}")
    assert "n_jobs: 1" in (tmp_path / "multirun.yaml").read_text()


def test_figures_of_the_processor_are_not_labelled_as_a_gpus(cards, tmp_path):
    cards(T4)
    labels = []
    for device in ("cpu", "auto"):
        record_study(tmp_path / "study.json", {}, device)
        labels.append(json.loads((tmp_path / "study.json").read_text())["hardware"])
    assert "thread" in labels[0] and labels[1] == "Some GPU"
    assert where_jobs_run(["device=cpu", "threads=2"])[0].endswith("2 threads")


@pytest.mark.parametrize(
    ("hydra", "jobs"),
    [
        ([], 20),
        (["device=cpu"], 4),
        (["hydra/launcher=submitit_slurm", "hydra.launcher.partition=cards"], 20),
    ],
)
def test_table_8_times_both_recipes_where_it_is_told_to(cards, slurm, tmp_path, monkeypatch, hydra, jobs):
    cards(T4)
    launched = []
    monkeypatch.setattr(reproduce, "launch", lambda arguments: launched.append(arguments) or True)
    reproduce.main(["runtime", "--results", str(tmp_path), "--tables", "2", "--hydra", *hydra])
    assert len(launched) == jobs and sum("recipe=paper" in arguments for arguments in launched) == jobs / 2
    assert all({*hydra, "cache=false"} <= set(arguments) for arguments in launched)
    assert {"-m" in arguments for arguments in launched} == {len(hydra) == 2}
    assert "None of these was timed on a GPU" in (tmp_path / "table8.md").read_text()


def test_only_five_seeds_of_the_papers_recipe_on_a_gpu_are_like_for_like(tmp_path):
    for recipe, device in (("paper", "cuda"), ("paper", "cpu"), ("tuned", "cuda")):
        for job in Sweep(recipe, "synthetic", [3], backbones=["nf"], learner="all").jobs():
            row = {"format": 2, **job.names, "tau": 3, "seed": job.seed, "data": "", "method_version": 1}
            row |= {"task": "replicate", "finished": "", "reused": False, "settings": job.described}
            row |= {"scores": {method.name: 1 for method in job.methods}, "seconds": {"total": 60}}
            write_result(
                tmp_path / "runtime" / f"{job.title}{device}.json",
                row | {"device": device, "hardware": device},
            )
    reproduce.main(["tables", "--results", str(tmp_path)])
    text = (tmp_path / "table8.md").read_text()
    assert [line for line in text.splitlines() if line.endswith("yes |")] == [
        "| synthetic | nf | paper | cuda | 60 ± 0 (5) | 56 | 56 | yes |"
    ]
    assert text.count("| no |") == 2 and "None of these" not in text
    assert "| physionet_semi | nf | paper |  | missing | 110 |" in text


def test_the_commands_take_a_device(cards, tmp_path, capsys, model, new_table):
    model.save(tmp_path / "model")
    new_table.to_csv(tmp_path / "new.csv", index=False)
    cards()
    for arguments in (
        ["fit", "study.yaml", "--out", tmp_path / "other"],
        ["predict", tmp_path / "model", tmp_path / "new.csv"],
        ["compare", tmp_path / "model", tmp_path / "new.csv", "--reference", "off"],
        ["report", tmp_path / "model"],
    ):
        assert "no such GPU" in failure(capsys, *arguments, "--device", "cuda")
    cards(T4)
    command("predict", tmp_path / "model", tmp_path / "new.csv", "--device", "cpu", "--draws", "20")
    assert "y_mean" in capsys.readouterr().out
