"""Runs one job in its folder: the device, the logger, the task, and the files it leaves."""

import time
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

import torch
from omegaconf import DictConfig, OmegaConf

from orthogen.benchmarks.base import Benchmark
from orthogen.errors import InputError
from orthogen.experiment.cache import engine_digest
from orthogen.experiment.job import Job
from orthogen.experiment.launching import job_device
from orthogen.experiment.provenance import commit, hardware
from orthogen.experiment.replicate import run_replicate
from orthogen.experiment.results import RESULT_FORMAT, Measured, Result, read_results, variant, write_result
from orthogen.experiment.rows import Rows
from orthogen.experiment.saved import MODEL_FILE
from orthogen.experiment.tasks import run_bias, run_search
from orthogen.experiment.tracking import Tracking, folder_name
from orthogen.learning import METHOD_VERSION
from orthogen.system.files import require_writable, write_text
from orthogen.training.devices import torch_threads
from orthogen.training.progress import show_progress
from orthogen.training.runtime import Runtime

TASKS: dict[str, Callable[[Job, Benchmark, Runtime, Path, bool], Measured]] = {
    "replicate": run_replicate,
    "search": run_search,
    "bias": run_bias,
}


def run_job(job: Job, config: DictConfig, folder: Path, in_sweep: bool, tau_stated: bool) -> Result:
    """`tau_stated` says that the user asked for this horizon, and would not want a data set's own."""
    require_runnable(config)
    start = time.perf_counter()
    data = job.dataset.fingerprint()
    benchmark = job.dataset.build(job.tau, job.seed)
    if benchmark.plan.tau != job.tau and tau_stated:
        raise InputError(
            f"The data set's plan has {benchmark.plan.tau} steps, and tau is {job.tau}. Leave tau out."
        )
    job = job.at(benchmark.plan.tau, job.seed)
    result = None
    if config.record and config.cache and config.task == "replicate" and not config.label:
        result = Rows(read_results(Path(config.record))).finished(job, data)
    if result is not None:
        if {row["key"] for row in read_results(folder)} - {result["key"]}:
            (folder / MODEL_FILE).unlink(missing_ok=True)  # it is another job's
        result["reused"] = True
        write_result(folder / "result.json", result)
        return result
    sweep = folder.parent if in_sweep else None
    with job_device(config.device, sweep) as device, torch_threads(config.threads):
        measured = measure(job, benchmark, config, folder, device, in_sweep)
        machine = hardware(device)
    seconds = {"total": time.perf_counter() - start} | measured.get("seconds", {})
    measured["seconds"] = {name: round(value, 2) for name, value in seconds.items()}
    result = {
        "format": RESULT_FORMAT,
        "dataset": job.names["dataset"],
        "backbone": job.names["backbone"],
        "recipe": job.names["recipe"],
        "encoder": job.names["encoder"],
        "tau": job.tau,
        "seed": job.seed,
        "task": config.task,
        "label": config.label,
        **measured,
        "device": device.type,
        "hardware": machine,
        "commit": commit(),
        "method_version": METHOD_VERSION,
        "data": data,
        "key": job.key,
        "finished": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}",
        "settings": job.described,
    }
    config.tau = job.tau
    write_text(folder / "config.yaml", OmegaConf.to_yaml(config, resolve=True))
    write_result(folder / "result.json", result)
    if config.record:
        name = "_".join(filter(None, [job.title, config.label, variant(result)[:8]]))
        write_result(Path(config.record) / f"{folder_name(name)}.json", result)
    return result


def require_runnable(config: DictConfig) -> None:
    if config.task not in TASKS:
        raise InputError(f"task must be one of {', '.join(TASKS)}, not '{config.task}'.")
    if config.threads < 1:
        raise InputError(f"threads must be at least 1, not {config.threads}.")
    if config.record:
        require_writable(Path(config.record) / "row.json")


def measure(
    job: Job, benchmark: Benchmark, config: DictConfig, folder: Path, device: torch.device, in_sweep: bool
) -> Measured:
    work = [job.dataset.fingerprint(), engine_digest(), config.task]
    with Tracking(job, config, folder, work) as tracking:
        tracked = Runtime(device, tracking.on_epoch, attach=tracking.attach)
        with show_progress(tracked, enabled=not in_sweep) as runtime:
            measured = TASKS[config.task](job, benchmark, runtime, folder, config.cache)
        summary = {f"score/{name}": score for name, score in measured["scores"].items()}
        references = {"floor": measured.get("floor"), "baseline": measured.get("baseline")}
        tracking.log_scores(summary | {name: value for name, value in references.items() if value})
    return measured
