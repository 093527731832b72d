"""The Lightning module that all of OrthoGen's networks train in."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule
from pytorch_lightning.utilities.types import OptimizerLRScheduler
from torch import Tensor

from orthogen.nn.laws import HistoryNetwork
from orthogen.training.batches import Objective, TrainingBatches, ValidationBatches
from orthogen.training.callbacks import TRAIN_LOSS, VALIDATION_LOSS, MovingAverage, StopAtBest
from orthogen.training.optimiser import build_optimiser, one_cycle
from orthogen.training.seeds import derive_seed, reseed, seeded
from orthogen.training.settings import TrainerSettings

MANY_BATCHES = 128  # past this many in an epoch, one cycle's updates grow as the root of the data


class NetworkModule(LightningModule, ABC):
    """Trains a network on one objective and validates it on another.

    Args:
        network: An encoder and its head.
        objective: The training data.
        validation: The data that choose when to stop.
        settings: How to optimise.
    """

    def __init__(
        self, network: HistoryNetwork, objective: Objective, validation: Objective, settings: TrainerSettings
    ) -> None:
        super().__init__()
        if settings.schedule == "one_cycle":
            share = min(1.0, math.sqrt(MANY_BATCHES * settings.batch_size / objective.size))
            settings = replace(settings, epochs=math.ceil(settings.epochs * share))
        self.network = network
        self.objective = objective
        self.validation = validation
        self.settings = settings
        self.seed = torch.initial_seed()
        self.training_batches = TrainingBatches(objective, settings, lambda: self.current_epoch)
        self.validation_batches = ValidationBatches(validation)
        self.stopper = StopAtBest(settings.warmup, settings.patience, settings.min_delta)
        self._validation_noise = ExitStack()

    @abstractmethod
    def loss(self, view: Tensor, batch: Any) -> Tensor:
        """The sum over a batch's rows, from the network's view of their histories."""

    def training_step(self, batch: Any, index: int) -> Tensor:
        loss = self._batch_loss(batch) * (self.training_batches.per_pass / self.objective.total)
        self.log(TRAIN_LOSS, loss, on_step=True, on_epoch=True, batch_size=1)
        return loss

    def validation_step(self, batch: Any, index: int) -> Tensor:
        loss = self._batch_loss(batch) * (len(self.validation_batches) / self.validation.total)
        self.log(VALIDATION_LOSS, loss, batch_size=1)
        return loss

    def configure_optimizers(self) -> OptimizerLRScheduler:
        optimiser = build_optimiser(self.network, self.settings)
        if self.settings.schedule == "constant":
            return optimiser
        schedule = one_cycle(optimiser, int(self.trainer.estimated_stepping_batches))
        return {"optimizer": optimiser, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def configure_callbacks(self) -> list[Callback]:
        """In this order, the stopper sees the averaged weights."""
        return [self.stopper, MovingAverage(self.settings.ema)] if self.settings.ema else [self.stopper]

    def train_dataloader(self) -> TrainingBatches:
        return self.training_batches

    def val_dataloader(self) -> ValidationBatches:
        return self.validation_batches

    def on_train_epoch_start(self) -> None:
        """An epoch's randomness depends on its number alone, so a resumed fit equals an unbroken one."""
        reseed(derive_seed(self.seed, "epoch", self.current_epoch), self.device)
        if self.current_epoch:
            self.objective.refresh()

    def on_validation_start(self) -> None:
        """Every validation meets the same noise."""
        self._validation_noise.enter_context(seeded(0, self.device))

    def on_validation_end(self) -> None:
        self._validation_noise.close()

    def _batch_loss(self, batch: Any) -> Tensor:
        if not batch:  # its gradient is zero, and the optimiser still takes its step
            return 0 * torch.cat([weight.flatten() for weight in self.parameters()]).sum()
        context = self.network.encoder.read(batch.histories)
        with full_precision(self.device):
            return self.loss(self.network.view(context, batch.histories.summary), batch)


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Mixed precision is for the encoder. In 16 bits a location would be coarser than a narrow law."""
    if torch.is_autocast_enabled(device.type):
        with torch.autocast(device.type, enabled=False):
            yield
    else:
        yield
