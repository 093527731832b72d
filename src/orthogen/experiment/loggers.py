"""Lightning's logger for Weights & Biases, made fit for work on patients' data."""

import os
import re
from pathlib import Path
from typing import Any

from pytorch_lightning import loggers

from orthogen.errors import InputError

PRIVATE: dict[str, Any] = {
    "console": "off",
    "host": "orthogen",
    "program": "orthogen",
    "program_relpath": "orthogen",
    "program_abspath": "orthogen",
    "disable_git": True,
    "disable_code": True,
    "save_code": False,
    "disable_job_creation": True,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_disable_machine_info": True,
    "x_save_requirements": False,
}


def without_paths(settings: Any) -> Any:
    """A user's own component may take a file under any key."""
    if isinstance(settings, dict):
        return {key: without_paths(value) for key, value in settings.items()}
    if isinstance(settings, list):
        return [without_paths(value) for value in settings]
    is_text = isinstance(settings, str)
    is_path = is_text and (re.search(r"[/\\]", settings) or os.path.isfile(settings))  # noqa: PTH113
    return "(a path)" if isinstance(settings, os.PathLike) or is_path else settings


class WandbLogger(loggers.WandbLogger):
    """Sends no console, command line, code, git state, path or model.

    A job's first logger starts its run. Those of its networks join that run, each with a `prefix`.
    """

    LOGGER_JOIN_CHAR = "/"

    def __init__(
        self,
        save_dir: Path,
        name: str,
        prefix: str = "",
        project: str = "orthogen",
        entity: str | None = None,
        mode: Any = None,
        group: str | None = None,
        job_type: str | None = None,
        tags: list[str] | None = None,
        notes: str | None = None,
    ) -> None:
        os.environ["WANDB_ERROR_REPORTING"] = "false"  # it has no setting, and a traceback holds paths
        try:
            import wandb
        except ImportError as error:
            raise InputError("logger=wandb needs wandb: install OrthoGen's 'wandb' extra.") from error
        run = wandb.run
        if not prefix or run is None:
            run = wandb.init(
                dir=save_dir,
                name=name,
                project=project,
                entity=entity,
                mode=mode,
                group=group,
                job_type=job_type,
                tags=tags,
                notes=notes,
                settings=wandb.Settings(**PRIVATE),
                reinit="finish_previous",
            )
            run.define_metric("*", step_metric="trainer/global_step")
        super().__init__(save_dir=save_dir, experiment=run, prefix=prefix)
