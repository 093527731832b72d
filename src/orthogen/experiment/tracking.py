"""Gives each network of a job its Lightning loggers and callbacks, and keeps the job's curves."""

import csv
import re
from dataclasses import astuple, fields
from inspect import signature
from pathlib import Path
from types import TracebackType
from typing import Any

from omegaconf import DictConfig
from pytorch_lightning import Callback
from pytorch_lightning.callbacks import ModelCheckpoint
from pytorch_lightning.loggers import Logger

from orthogen.errors import InputError
from orthogen.experiment.job import Job
from orthogen.experiment.loggers import WandbLogger, without_paths
from orthogen.experiment.wiring import build, plain, target_of
from orthogen.system.files import digest
from orthogen.training.manners import quiet_lightning
from orthogen.training.runtime import Attachments, Epoch, Task

SCORES = "scores"


def folder_name(title: str) -> str:
    return re.sub(r"[^\w-]+", "_", title)


class Tracking:
    """A job has many networks and a Trainer for each, so every one gets loggers and callbacks of its own.

    Args:
        job: Its settings are the loggers' hyperparameters.
        config: Has the nodes `logger` and `callbacks`.
        folder: The run's.
        work: Stands for the job's data and code, so that no stale checkpoint is resumed.
    """

    def __init__(self, job: Job, config: DictConfig, folder: Path, work: object) -> None:
        self.job = job
        self.folder = folder
        self.work = work
        self.logger = plain(config.logger, "logger")
        self.callbacks = plain(config.callbacks, "callbacks")

    def __enter__(self) -> "Tracking":
        self._callbacks(Task(SCORES, SCORES))  # so that a mistake shows before any fit
        self.whole_job = self._logger(SCORES)
        if self.whole_job is not None:
            job = self.job
            with quiet_lightning():
                self.whole_job.log_hyperparams(
                    without_paths(job.described | {"names": job.names, "tau": job.tau, "seed": job.seed})
                )
        self.file = (self.folder / "curves.csv").open("w", newline="", buffering=1, encoding="utf-8")
        self.curves = csv.writer(self.file)
        self.curves.writerow(part.name for part in fields(Epoch))
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.file.close()
        if self.whole_job is not None:
            self.whole_job.finalize("success" if error is None else "failed")
        if isinstance(self.whole_job, WandbLogger):
            self.whole_job.experiment.finish(exit_code=int(error is not None))

    def on_epoch(self, epoch: Epoch) -> None:
        self.curves.writerow(astuple(epoch))

    def log_scores(self, scores: dict[str, float]) -> None:
        if self.whole_job is not None:
            self.whole_job.log_metrics(scores, step=0)

    def attach(self, task: Task) -> Attachments:
        logger = self._logger(task.title)
        callbacks = self._callbacks(task)
        savers = [x for x in callbacks if isinstance(x, ModelCheckpoint) and not x.save_weights_only]
        folders = [Path(saver.dirpath) for saver in savers if saver.dirpath]
        saved = [path for folder in folders for path in folder.glob("*.ckpt")]
        latest = max(saved, key=lambda path: path.stat().st_mtime_ns, default=None)
        return Attachments([] if logger is None else [logger], callbacks, latest)

    def _logger(self, title: str) -> Logger | None:
        """A logger that writes files gets a folder per network, and any other a prefix."""
        if not self.logger:
            return None
        kind = target_of(self.logger, "logger")
        if not isinstance(kind, type) or not issubclass(kind, Logger):
            raise InputError("logger must be a subclass of pytorch_lightning.loggers.Logger.")
        accepted = signature(kind).parameters
        arguments: dict[str, Any] = {}
        if "save_dir" in accepted and "save_dir" not in self.logger:
            arguments["save_dir"] = self.folder if issubclass(kind, WandbLogger) else self.folder / "logs"
        if issubclass(kind, WandbLogger):
            arguments["name"] = self.logger.get("name", self.job.title)
        elif {"save_dir", "name", "version"} <= accepted.keys():
            arguments["name"] = str(Path(self.logger.get("name", ""), folder_name(title)))
            return build(self.logger, "logger", **arguments)
        if title != SCORES and "prefix" in accepted:
            arguments["prefix"] = title
        return build(self.logger, "logger", **arguments)

    def _callbacks(self, task: Task) -> list[Callback]:
        built = []
        for name, node in self.callbacks.items():
            key = f"callbacks.{name}"
            kind = target_of(node, key)
            if not isinstance(kind, type) or not issubclass(kind, Callback):
                raise InputError(f"{key} must be a subclass of pytorch_lightning.Callback.")
            arguments = {}
            if issubclass(kind, ModelCheckpoint):
                work = digest(
                    [self.work, name, node, self.job.key, task.title, self.job.method_key(task.method)]
                )
                parent = Path(node.get("dirpath") or self.folder / "checkpoints")
                arguments["dirpath"] = parent / f"{folder_name(task.title)}-{work[:8]}"
            built.append(build(node, key, **arguments))
        return built
