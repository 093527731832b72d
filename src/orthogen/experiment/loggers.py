"""Where training curves and final scores go. Only settings and aggregates reach a logger."""

import csv
import os
import re
from dataclasses import astuple, fields
from pathlib import Path
from typing import Any, Protocol

from orthogen.errors import InputError
from orthogen.learning.problem import Epoch


class Logger(Protocol):
    def log(self, epoch: Epoch) -> None: ...

    def finish(self, summary: dict[str, float] | None) -> None:
        """`summary` is None when the job failed."""
        ...


class CsvLogger:
    """Writes curves.csv in the run's folder. The scores are in result.json beside it."""

    def __init__(self, folder: Path, title: str, settings: dict[str, Any]) -> None:
        self.file = (folder / "curves.csv").open("w", newline="", buffering=1, encoding="utf-8")
        self.writer = csv.writer(self.file)
        self.writer.writerow(part.name for part in fields(Epoch))

    def log(self, epoch: Epoch) -> None:
        self.writer.writerow(astuple(epoch))

    def finish(self, summary: dict[str, float] | None) -> None:
        self.file.close()


def without_paths(settings: Any) -> Any:
    """A user's own component may take a file under any key."""
    if isinstance(settings, dict):
        return {key: without_paths(value) for key, value in settings.items()}
    if isinstance(settings, list):
        return [without_paths(value) for value in settings]
    is_text = isinstance(settings, str)
    is_path = is_text and (re.search(r"[/\\]", settings) or os.path.isfile(settings))  # noqa: PTH113
    return "(a path)" if isinstance(settings, os.PathLike) or is_path else settings


class WandbLogger:
    """One Weights & Biases run per job, without the console, command line, code, git state or paths."""

    def __init__(self, folder: Path, title: str, settings: dict[str, Any], **options: Any) -> None:
        os.environ["WANDB_ERROR_REPORTING"] = "false"  # it has no setting, and a traceback holds paths
        try:
            import wandb
        except ImportError as error:
            raise InputError("logger=wandb needs wandb: install OrthoGen's 'wandb' extra.") from error
        private = wandb.Settings(
            console="off",
            host="orthogen",
            program="orthogen",
            program_relpath="orthogen",
            program_abspath="orthogen",
            disable_git=True,
            disable_code=True,
            save_code=False,
            disable_job_creation=True,
            x_disable_meta=True,
            x_disable_stats=True,
            x_disable_machine_info=True,
            x_save_requirements=False,
        )
        self.run = wandb.init(
            dir=folder,
            name=title,
            config=without_paths(settings),
            settings=private,
            reinit="create_new",
            **options,
        )

    def log(self, epoch: Epoch) -> None:
        if epoch.number == 1:
            self.run.define_metric(f"{epoch.model}/*", step_metric=f"{epoch.model}/epoch")
        point = {"epoch": epoch.number, "train": epoch.train_loss, "validation": epoch.validation_loss}
        self.run.log({f"{epoch.model}/{key}": x for key, x in point.items() if x is not None})

    def finish(self, summary: dict[str, float] | None) -> None:
        self.run.summary.update(summary or {})
        self.run.finish(exit_code=int(summary is None))
