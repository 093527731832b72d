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
from orthogen.nn.responses import Responses
from orthogen.training.batches import Objective, TrainingBatches, ValidationBatches
from orthogen.training.callbacks import STEP_LOSS, TRAIN_LOSS, VALIDATION_LOSS, MovingAverage, StopAtBest
from orthogen.training.optimiser import build_optimiser, one_cycle
from orthogen.training.seeds import derive_seed, reseed, seeded
from orthogen.training.settings import TrainerSettings
from orthogen.training.soap import Soap

PAIRED_BATCHES = 16  # enough for a standard error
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
        settings = replace(settings, epochs=max(settings.epochs, settings.min_epochs or 0))
        for part in network.modules():
            if isinstance(part, Responses):
                part.start(objective.histories, objective.rows)
        self.network = network
        self.objective = objective
        self.validation = validation
        self.settings = settings
        self.seed = torch.initial_seed()
        self.training_batches = TrainingBatches(objective, settings, lambda: self.current_epoch)
        self.validation_batches = ValidationBatches(
            validation, PAIRED_BATCHES if settings.start_margin else 1
        )
        self.stopper = StopAtBest(
            settings.warmup, settings.patience, settings.min_delta, settings.start_margin
        )
        self._validation_noise = ExitStack()
        self._training_losses: list[Tensor] = []
        self._validation_losses: list[Tensor] = []

    def __setattr__(self, name: str, value: Any) -> None:
        # Lightning notes the hook under way 50 times a batch, and `nn.Module` is slow to store a string.
        setter = object.__setattr__ if name == "_current_fx_name" else LightningModule.__setattr__
        setter(self, name, value)

    @abstractmethod
    def loss(self, view: Tensor, batch: Any) -> Tensor:
        """The sum over a batch's rows, from the network's view of their histories."""

    def training_step(self, batch: Any, index: int) -> Tensor:
        loss = self._batch_loss(batch) * (self.training_batches.per_pass / self.objective.total)
        self._training_losses.append(loss.detach())
        # A call of `log` costs a tenth of an update, so it is made only when a logger will write.
        if (self.global_step + 1) % self.trainer.log_every_n_steps == 0:  # type: ignore[attr-defined]
            self.log(STEP_LOSS, loss, batch_size=1)
        return loss

    def validation_step(self, batch: Any, index: int) -> Tensor:
        loss = self._batch_loss(batch) * (len(self.validation_batches) / self.validation.total)
        self._validation_losses.append(loss)
        return loss

    def configure_optimizers(self) -> OptimizerLRScheduler:
        optimiser = build_optimiser(self.network, self.settings)
        if self.settings.schedule == "constant":
            return optimiser
        schedule = one_cycle(optimiser, int(self.trainer.estimated_stepping_batches))
        return {"optimizer": optimiser, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def first_callbacks(self) -> list[Callback]:
        """They go before a user's, whose changes to the final weights then stand."""
        if not self.settings.ema:
            return [self.stopper]
        return [self.stopper, MovingAverage(self.settings.ema, self.stopper)]

    def train_dataloader(self) -> TrainingBatches:
        return self.training_batches

    def val_dataloader(self) -> ValidationBatches:
        return self.validation_batches

    def configure_gradient_clipping(
        self,
        optimizer: torch.optim.Optimizer,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: str | None = None,
    ) -> None:
        """SOAP holds all gradients as one vector, which it clips in a fraction of the time."""
        if isinstance(optimizer, Soap) and gradient_clip_algorithm != "value":
            optimizer.largest_norm = gradient_clip_val
        else:
            self.clip_gradients(optimizer, gradient_clip_val, gradient_clip_algorithm)

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return (
            batch if device.type == "cpu" else super().transfer_batch_to_device(batch, device, dataloader_idx)
        )

    def on_train_epoch_start(self) -> None:
        """An epoch's randomness depends on its number alone, so a resumed fit equals an unbroken one."""
        reseed(derive_seed(self.seed, "epoch", self.current_epoch), self.device)
        if self.current_epoch:
            self.objective.refresh()

    def on_train_epoch_end(self) -> None:
        self._log_mean(TRAIN_LOSS, self._training_losses)

    def on_validation_epoch_end(self) -> None:
        self._log_mean(VALIDATION_LOSS, self._validation_losses)

    def on_validation_start(self) -> None:
        """Every validation meets the same noise."""
        self._validation_noise.enter_context(seeded(0, self.device))

    def on_validation_end(self) -> None:
        self._validation_noise.close()

    def _log_mean(self, name: str, losses: list[Tensor]) -> None:
        if losses:  # a fit that resumes at an epoch's very end has none
            self.log(name, torch.stack(losses).mean(), prog_bar=True)
            losses.clear()

    def _batch_loss(self, batch: Any) -> Tensor:
        if not batch:  # its gradient is zero, and the optimiser still takes its step
            return 0 * torch.cat([weight.flatten() for weight in self.parameters()]).sum()
        context = self.network.encoder.read(batch.histories)
        with full_precision(self.device):
            return self.loss(self.network.view(context, batch.histories), batch)


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Mixed precision is for the encoder. In 16 bits a location would be coarser than a narrow law."""
    if torch.is_autocast_enabled(device.type):
        with torch.autocast(device.type, enabled=False):
            yield
    else:
        yield
