"""Runs Lightning on one network: batches of whole patients, EMA, patience and best weights."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate
from typing import Any

import torch
from lightning_fabric.plugins.environments import LightningEnvironment
from pytorch_lightning import Callback, LightningModule, Trainer
from torch import Tensor
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from orthogen.errors import InputError, TrainingError
from orthogen.learning.problem import Epoch, Runtime, seeded
from orthogen.learning.settings import TrainerSettings
from orthogen.nn.encoder import Gate
from orthogen.training.manners import CallersSignals, quiet_lightning
from orthogen.training.soap import Soap

TOKENS_PER_CHUNK = 4096
MOST_PASSES = 4  # in one epoch; more would overfit small data before it is first validated
MANY_BATCHES = 128  # past this many in an epoch, one cycle's steps grow as the root of the data
ONE_CYCLE_RISE = 0.15
TRANSFORMER = ("encoder.embed", "encoder.block", "encoder.readout")  # small matrices, left to Adam
BACKBONE_RATE = 4.0  # the shape of the noise is slow to learn and hard to overfit


def chunks(patients: Tensor, steps: int) -> tuple[Tensor, ...]:
    """Splits patients into groups small enough to stay in the processor's cache."""
    return patients.split(max(1, TOKENS_PER_CHUNK // steps)) if len(patients) else ()


def scaled(settings: TrainerSettings, effort: float, rate: float = 1.0) -> TrainerSettings:
    """The settings with a share of the steps and of the learning rate."""
    return replace(
        settings,
        epochs=max(1, round(settings.epochs * effort)),
        min_steps=round(settings.min_steps * effort),
        learning_rate=settings.learning_rate * rate,
    )


class Objective(ABC):
    """A loss that is a sum over patients.

    Attributes:
        patients: Those who add to it.
        rows: The rows that count toward the batch size.
        total: The sum's divisor.
        steps: The trajectories' length.
    """

    patients: Tensor
    rows: int
    total: float
    steps: int

    @abstractmethod
    def loss(self, network: Any, patients: Tensor, turn: int) -> Tensor:
        """The sum over `patients`. `turn` counts passes over the data."""

    def refresh(self) -> None:  # noqa: B027
        """Called between epochs."""


class Batches:
    """Deals patients into batches, and yields each with the number of its pass."""

    def __init__(self, objective: Objective, settings: TrainerSettings) -> None:
        self.patients = objective.patients
        self.count = min(math.ceil(objective.rows / settings.batch_size), len(self.patients))
        self.passes = min(max(1, round(settings.min_steps / settings.epochs / self.count)), MOST_PASSES)
        self.turn = 0

    def __len__(self) -> int:
        return self.count * self.passes

    def __iter__(self) -> Iterator[tuple[Tensor, int]]:
        for _ in range(self.passes):
            shuffled = self.patients[torch.randperm(len(self.patients))]
            for batch in shuffled.tensor_split(self.count):
                yield batch, self.turn
            self.turn += 1


class NetworkModule(LightningModule):
    """Trains a network on one objective and validates it on another.

    Lightning's work per batch would cost as much as a step of networks this small, so one Lightning
    batch is one epoch's `Batches`, and `training_step` takes the optimiser's steps itself.
    """

    def __init__(
        self,
        title: str,
        network: torch.nn.Module,
        objective: Objective,
        validation: Objective,
        settings: TrainerSettings,
    ) -> None:
        super().__init__()
        for role, part in (("training", objective), ("validation", validation)):
            if not len(part.patients):
                raise InputError(
                    f"No {role} patient is left for the model '{title}'. "
                    "Try a shorter or more common plan, or more patients."
                )
        self.automatic_optimization = False
        if settings.schedule == "one_cycle":
            share = min(1.0, math.sqrt(MANY_BATCHES * settings.batch_size / objective.rows))
            settings = replace(settings, epochs=math.ceil(settings.epochs * share))
        self.title, self.network, self.settings = title, network, settings
        self.objective, self.validation = objective, validation
        self.batches = Batches(objective, settings)
        self.steps_taken, self.train_loss = 0, math.nan

    def configure_optimizers(self) -> torch.optim.Optimizer:
        """Makes the weights views of one vector, so that each update is a few operations."""
        settings = self.settings
        named = dict(self.network.named_parameters())
        self.weights = list(named.values())
        self.flat = parameters_to_vector(self.weights).detach()
        vector_to_parameters(self.flat, self.weights)
        self.average = self.flat.clone()
        decay = {id(weight): strength for weight, strength in self._decayed()}
        self.decay = self._spread([decay.get(id(weight), 0.0) for weight in self.weights])
        if settings.optimizer != "soap":
            penalty = settings.weight_decay if settings.optimizer == "adam" else 0.0
            return torch.optim.Adam([self.flat], weight_decay=penalty, fused=True)
        rates = self._spread([BACKBONE_RATE if name.startswith("backbone") else 1.0 for name in named])
        starts = accumulate((weight.numel() for weight in self.weights), initial=0)
        matrices = [
            (start, weight.shape[0], weight.shape[1])
            for start, (name, weight) in zip(starts, named.items(), strict=False)
            if id(weight) in decay and weight.dim() == 2 and not name.startswith(TRANSFORMER)
        ]
        return Soap(self.flat, rates, matrices)

    def _spread(self, values: list[float]) -> Tensor:
        """One value per weight tensor, laid out like the flat vector."""
        return torch.cat([p.new_full((p.numel(),), x) for p, x in zip(self.weights, values, strict=True)])

    def _decayed(self) -> Iterator[tuple[Tensor, float]]:
        """Decoupled decay spares biases, norms and frequencies, for which 0 is no simpler."""
        for layer in self.network.modules():
            if isinstance(layer, Gate):
                yield layer.weight, self.settings.gate_decay
            elif isinstance(layer, torch.nn.Linear):
                yield layer.weight, self.settings.weight_decay

    def learning_rate(self) -> float:
        if self.settings.schedule == "constant":
            return self.settings.learning_rate
        done = (self.steps_taken + 0.5) / (len(self.batches) * self.settings.epochs)
        share = min(done / ONE_CYCLE_RISE, (1 - done) / (1 - ONE_CYCLE_RISE))
        return self.settings.learning_rate * share

    def training_step(self, epoch: int, index: int) -> None:
        if self.current_epoch:
            self.objective.refresh()
        losses, share = [], self.batches.count / self.objective.total
        for patients, turn in self.batches:
            loss = self.objective.loss(self.network, patients, turn) * share
            self._descend(torch.autograd.grad(loss, self.weights, materialize_grads=True))
            losses.append(loss.detach())
        self.train_loss = self.finite(torch.stack(losses).mean(), "training")

    def _descend(self, gradients: tuple[Tensor, ...]) -> None:
        optimizer, settings, rate = self.trainer.optimizers[0], self.settings, self.learning_rate()
        self.flat.grad = gradient = torch.cat([part.reshape(-1) for part in gradients])
        if settings.gradient_clip:
            gradient /= (gradient.norm() / settings.gradient_clip).clamp(min=1)
        if settings.optimizer != "adam":
            self.flat.addcmul_(self.flat, self.decay, value=-rate)
        optimizer.param_groups[0]["lr"] = rate
        optimizer.step()
        if settings.ema:
            self.average.lerp_(self.flat, 1 - settings.ema)
        self.steps_taken += 1

    @torch.no_grad()
    def validation_loss(self) -> float:
        """In evaluation mode, and with the same noise every time."""
        self.network.eval()
        with seeded(0, self.flat.device):
            parts = chunks(self.validation.patients, self.validation.steps)
            losses = [self.validation.loss(self.network, patients, 0) for patients in parts]
        self.network.train()
        return self.finite(torch.stack(losses).sum() / self.validation.total, "validation")

    def finite(self, loss: Tensor, role: str) -> float:
        if not loss.isfinite():
            raise TrainingError(
                f"The {role} loss of the model '{self.title}' is not finite. "
                "Try a lower learning rate, or look for extreme values in the data."
            )
        return float(loss)


class BestWeights(Callback):
    """Warm-up, patience, and restoring the best weights, or the best moving average of them."""

    def __init__(self, module: NetworkModule, runtime: Runtime) -> None:
        self.module, self.runtime = module, runtime
        self.best_loss, self.stale = math.inf, 0
        self.best = torch.empty(0)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not self.module.settings.warmup:
            self._validate()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        module, number = self.module, trainer.current_epoch + 1
        settings = module.settings
        due = number > settings.warmup or number == settings.epochs
        loss = self._validate() if due else None
        trainer.should_stop = self.stale >= settings.patience
        total = number if trainer.should_stop else settings.epochs
        self.runtime.on_epoch(Epoch(module.title, number, total, module.train_loss, loss))

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.module.flat.copy_(self.best)

    def _validate(self) -> float:
        module = self.module
        current = module.flat.clone()
        candidate = module.average.clone() if module.settings.ema else current
        module.flat.copy_(candidate)
        loss = module.validation_loss()
        module.flat.copy_(current)
        self.stale += 1
        if loss < self.best_loss - module.settings.min_delta:
            self.best_loss, self.best, self.stale = loss, candidate, 0
        return loss


def train(module: NetworkModule, runtime: Runtime) -> float:
    """Leaves the best weights in the network, in evaluation mode. Returns their validation loss."""
    keeper, device = BestWeights(module, runtime), runtime.device
    with quiet_lightning(), CallersSignals() as signals, torch.enable_grad():
        trainer = Trainer(
            accelerator=device.type,
            devices=[device.index] if device.type == "cuda" else 1,
            max_epochs=module.settings.epochs,
            callbacks=[signals, keeper],
            plugins=[LightningEnvironment()],  # a SLURM job is still one process
            default_root_dir=os.devnull,  # under SLURM, Lightning would resume from any hpc_ckpt here
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        trainer.fit(module.train(), train_dataloaders=[0])
    module.network.to(device).eval()
    return keeper.best_loss
