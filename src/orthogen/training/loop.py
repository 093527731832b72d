"""Builds Lightning's `Trainer` for one module, and runs it."""

import os
from typing import Any

import torch
from lightning_fabric.plugins.environments import LightningEnvironment
from lightning_fabric.utilities.exceptions import MisconfigurationException
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import Checkpoint, ProgressBar

from orthogen.errors import InputError
from orthogen.training.callbacks import EpochReporter
from orthogen.training.manners import CallersSignals, quiet_lightning
from orthogen.training.module import NetworkModule
from orthogen.training.runtime import Attachments, Runtime, Task
from orthogen.training.settings import TrainerSettings


def train(module: NetworkModule, task: Task, runtime: Runtime) -> None:
    """Leaves the best weights in the module's network, in evaluation mode."""
    attached = runtime.attach(task)
    with quiet_lightning(), CallersSignals() as signals, torch.enable_grad():
        own = [signals, *module.first_callbacks(), EpochReporter(task.title, module.stopper, runtime)]
        try:
            trainer = build_trainer(module.settings, runtime.device, attached, own)
            trainer.fit(module.train(), ckpt_path=attached.checkpoint, weights_only=True)
        except MisconfigurationException as error:
            raise InputError(f"Lightning refuses the settings of '{task.title}': {error}") from error
        except RuntimeError as error:
            if str(error).startswith("Early stopping"):  # its monitor is not logged
                raise InputError(str(error)) from error
            raise
    module.network.to(runtime.device, torch.float32).eval()


def build_trainer(
    settings: TrainerSettings, device: torch.device, attached: Attachments, own: list[Callback]
) -> Trainer:
    arguments: dict[str, Any] = {
        "accelerator": device.type,
        "devices": [device.index] if device.type == "cuda" else 1,
        "max_epochs": settings.epochs,
        "gradient_clip_val": settings.gradient_clip or None,
        "num_sanity_val_steps": 0 if settings.warmup else -1,
        "logger": attached.loggers or False,
        "callbacks": [*own, *attached.callbacks],
        "enable_checkpointing": any(isinstance(callback, Checkpoint) for callback in attached.callbacks),
        "enable_progress_bar": any(isinstance(callback, ProgressBar) for callback in attached.callbacks),
        "enable_model_summary": False,
        "plugins": [LightningEnvironment()],  # a SLURM job is still one process
        "default_root_dir": os.devnull,  # under SLURM, Lightning would resume from any hpc_ckpt here
    }
    try:
        return Trainer(**arguments | settings.lightning_arguments())
    except (TypeError, ValueError) as error:
        raise MisconfigurationException(error) from error
