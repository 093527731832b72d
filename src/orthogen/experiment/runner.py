"""Runs one job in its folder: the device, the logger, the task, and the files it leaves."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

import torch
from filelock import FileLock, Timeout
from omegaconf import DictConfig, OmegaConf

from orthogen.errors import InputError
from orthogen.experiment.job import Job, build
from orthogen.experiment.loggers import Logger
from orthogen.experiment.replicate import run_replicate
from orthogen.experiment.results import RESULT_FORMAT, Result, commit, hardware, read_results, write_result
from orthogen.experiment.tasks import run_bias, run_search
from orthogen.learning import METHOD_VERSION
from orthogen.learning.problem import Epoch, Runtime, choose_device, torch_threads
from orthogen.paper.grid import finished_row
from orthogen.system.files import digest, require_writable, write_text
from orthogen.training.progress import show_progress

TASKS: dict[str, Callable[[Job, Runtime, Path, bool], Result]] = {
    "replicate": run_replicate,
    "search": run_search,
    "bias": run_bias,
}


@contextmanager
def free_slot(folder: Path, slots: int) -> Iterator[int]:
    """A number below `slots` that no other job of the sweep holds; 0 if all are taken."""
    for slot in range(slots):
        lock = FileLock(folder / f".gpu{slot}.lock", timeout=0)
        with suppress(Timeout):
            lock.acquire()
        if lock.is_locked:
            try:
                yield slot
            finally:
                lock.release()
            return
    yield 0


def run_job(job: Job, config: DictConfig, folder: Path, in_sweep: bool) -> Result:
    if config.task not in TASKS:
        raise InputError(f"task must be one of {', '.join(TASKS)}, not '{config.task}'.")
    if config.threads < 1:
        raise InputError(f"threads must be at least 1, not {config.threads}.")
    if config.record:
        require_writable(Path(config.record) / "row.json")
    data = job.dataset.fingerprint()
    if config.record and config.cache and config.task == "replicate" and not config.label:
        row = finished_row(job, read_results(Path(config.record)), data)
        if row is not None:
            write_result(folder / "result.json", row | {"reused": True})
            return row | {"reused": True}
    start, device = time.perf_counter(), choose_device(config.device)
    gpus = torch.cuda.device_count() if in_sweep and config.device == "auto" else 0
    header = job.names | {"tau": job.tau, "seed": job.seed}
    logger: Logger = build(config.logger, _partial_=True)(folder, job.title, job.described | header)
    summary = None
    try:
        with (
            free_slot(folder.parent, gpus) as gpu,
            torch_threads(config.threads),
            show_progress(enabled=not in_sweep) as show,
        ):

            def on_epoch(epoch: Epoch) -> None:
                show(epoch)
                logger.log(epoch)

            device = torch.device("cuda", gpu) if gpus else device
            measured = TASKS[config.task](job, Runtime(device, on_epoch), folder, config.cache)
            machine = {"device": device.type, "hardware": hardware(device), "commit": commit()}
        summary = {f"score/{name}": score for name, score in measured["scores"].items()}
        summary |= {name: measured[name] for name in ("floor", "baseline") if measured.get(name)}
    finally:
        logger.finish(summary)
    seconds = {"total": time.perf_counter() - start} | measured.get("seconds", {})
    result = {
        "format": RESULT_FORMAT,
        **header,
        "task": config.task,
        "label": config.label,
        **measured,
        **machine,
    }
    result |= {"seconds": {name: round(value, 2) for name, value in seconds.items()}}
    result |= {"method_version": METHOD_VERSION, "data": data, "key": job.key}
    result |= {"finished": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}", "settings": job.described}
    write_text(folder / "config.yaml", OmegaConf.to_yaml(config, resolve=True))
    write_result(folder / "result.json", result)
    if config.record:
        variant = [job.key, job.described["learner"], config.task, result["hardware"]]
        name = "_".join(filter(None, [job.title, config.label, digest(variant)[:8]]))
        write_result(Path(config.record) / f"{name}.json", result)
    return result
