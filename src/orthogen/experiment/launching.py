"""How many jobs of a sweep run at once, and which GPUs they get."""

import itertools
import os
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import joblib
import torch
from filelock import FileLock, Timeout
from omegaconf import DictConfig, flag_override

from orthogen.errors import InputError
from orthogen.experiment.provenance import hardware
from orthogen.experiment.schema import composed
from orthogen.training.devices import choose_device, torch_threads, usable_gpus

JOBS_PER_GPU = 4  # a job's networks are small, and it prepares its batches on a core
GPU_REQUESTS = ("gpus_per_node", "gpus_per_task", "gres")


def workers(device: str = "auto") -> int:
    """One for each core, unless there are too few GPUs for that or ORTHOGEN_JOBS says otherwise."""
    if stated := os.environ.get("ORTHOGEN_JOBS"):
        if not stated.strip().isdecimal() or int(stated) < 1:
            raise InputError(f"ORTHOGEN_JOBS must be a whole number from 1, not '{stated}'.")
        return int(stated)
    cores = int(joblib.cpu_count())
    return min(cores, JOBS_PER_GPU * len(usable_gpus(device))) or cores


@contextmanager
def free_slot(folder: Path) -> Iterator[int]:
    """The least number that no other job of the sweep holds."""
    for slot in itertools.count():
        lock = FileLock(folder / f".gpu{slot}.lock", timeout=0)
        with suppress(Timeout):
            lock.acquire()
        if lock.is_locked:
            try:
                yield slot
            finally:
                lock.release()
            return


@contextmanager
def job_device(name: str, sweep: Path | None) -> Iterator[torch.device]:
    """The jobs of a sweep, whose folder is given, are dealt evenly over the GPUs."""
    gpus = usable_gpus(name)
    if sweep is None or len(gpus) < 2:
        yield choose_device(name)
        return
    with free_slot(sweep) as slot:
        yield torch.device("cuda", gpus[slot % len(gpus)])


def launcher_kind(launcher: DictConfig) -> str:
    return str(launcher._target_).rpartition(".")[2]


def equip(launcher: DictConfig, device: str) -> None:
    """Sets what the user has left open. submitit hides every GPU from a job that has not asked for one."""
    kind = launcher_kind(launcher)
    asks = device != "cpu" and all(launcher.get(key) is None for key in GPU_REQUESTS)
    with flag_override(launcher, ["readonly", "struct"], False):
        if kind == "JoblibLauncher" and launcher.n_jobs == 0:
            launcher.n_jobs = workers(device)
        elif kind == "SlurmLauncher" and asks and (device != "auto" or has_gpus(launcher.partition)):
            launcher.gpus_per_node = 1
        elif kind == "LocalLauncher" and asks and usable_gpus(device):
            launcher.visible_gpus = own_gpus()
            launcher.gpus_per_node = len(launcher.visible_gpus)


def own_gpus() -> list[int]:
    """By the machine's numbers. submitit would replace CUDA_VISIBLE_DEVICES, and take others' cards."""
    allowed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if allowed is None:
        return list(range(torch.cuda.device_count()))
    if not all(name.strip().isdecimal() for name in allowed.split(",")):
        raise InputError("submitit_local needs numbers in CUDA_VISIBLE_DEVICES. Use the default launcher.")
    return [int(name) for name in allowed.split(",")]


def has_gpus(partition: str | None) -> bool:
    """Whether SLURM lists any in this partition, or in the default one, which it marks with a star."""
    if shutil.which("sinfo") is None:
        return False
    listed = subprocess.run(["sinfo", "--noheader", "--format=%P %G"], capture_output=True, text=True)
    for line in listed.stdout.splitlines():
        name, _, resources = line.partition(" ")
        is_chosen = name.rstrip("*") in partition.split(",") if partition else name.endswith("*")
        if is_chosen and "gpu" in resources:
            return True
    return False


def where_jobs_run(overrides: Sequence[str]) -> tuple[str | None, bool]:
    """Their hardware, or None on a cluster, where it is not known beforehand; and whether it is a GPU."""
    config = composed(overrides)
    launcher = config.hydra.launcher
    if launcher_kind(launcher) == "SlurmLauncher":
        equip(launcher, config.device)
        return None, config.device != "cpu" and any(launcher.get(key) for key in GPU_REQUESTS)
    device = choose_device(config.device)
    with torch_threads(config.threads):
        return hardware(device), device.type == "cuda"
