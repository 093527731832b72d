"""Lightning callbacks for averaging weights, stopping at the best ones, and reporting epochs."""

import math
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from torch import Tensor
from torch.optim.swa_utils import get_ema_multi_avg_fn

from orthogen.errors import TrainingError
from orthogen.training.runtime import Epoch, Runtime

STEP_LOSS = "step_loss"
TRAIN_LOSS = "train_loss"
VALIDATION_LOSS = "validation_loss"


@torch.no_grad()
def overwrite(weights: list[Tensor], values: list[Tensor]) -> None:
    for weight, value in zip(weights, values, strict=True):
        weight.copy_(value)


class StopAtBest(Callback):
    """Stops when validation no longer improves, and restores the best weights, as `EarlyStopping` does not.

    Args:
        warmup: Epochs before validation counts. With 0, a sanity check lets the starting weights compete.
        patience: Validations without improvement before it stops.
        min_delta: The least improvement that counts.
        standard_errors: By how many later weights must beat the starting ones, paired by validation batch.
    """

    def __init__(self, warmup: int, patience: int, min_delta: float, standard_errors: float = 0.0) -> None:
        self.standard_errors = standard_errors
        self.losses: list[Tensor] = []
        self.first_losses: Tensor | None = None
        self.warmup = warmup
        self.patience = patience
        self.min_delta = min_delta
        self.best: dict[str, Tensor] = {}
        self.best_loss = math.inf
        self.stale = 0
        self.best_epoch = 0
        self.judged_at = -1  # updates
        self.restored = False

    @property
    def has_chosen(self) -> bool:
        """The starting weights do not win unopposed."""
        return self.judged_at > 0

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.losses = []

    def on_validation_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *rest: Any
    ) -> None:
        self.losses.append(outputs)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        epoch = trainer.current_epoch + 1
        if epoch <= self.warmup and epoch != trainer.max_epochs:
            return
        if trainer.global_step == self.judged_at:  # Lightning validates once more when it resumes
            return
        self.judged_at = trainer.global_step
        loss = float(trainer.callback_metrics[VALIDATION_LOSS])
        self.stale += 1
        if loss < self.best_loss - self.min_delta:
            self.best_loss = loss
            self.stale = 0
            if self._clearly_beats_start():
                self.best = {name: value.clone() for name, value in pl_module.state_dict().items()}
                self.best_epoch = 0 if trainer.sanity_checking else epoch
        if trainer.sanity_checking:
            self.first_losses = torch.stack(self.losses).cpu()
        trainer.should_stop |= self.stale >= self.patience

    def _clearly_beats_start(self) -> bool:
        first = self.first_losses
        if not self.standard_errors or first is None or not 1 < len(self.losses) <= len(first):
            return True
        gains = first[: len(self.losses)] - torch.stack(self.losses).cpu()
        return bool(gains.mean() > self.standard_errors * gains.std() / len(gains) ** 0.5)

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """A checkpoint may be of a fit that had already stopped."""
        trainer.should_stop |= self.stale >= self.patience

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.has_chosen and not self.restored:
            pl_module.load_state_dict(self.best)
            self.restored = True

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """A fit that resumes after its last epoch never trains."""
        self.on_train_end(trainer, pl_module)

    def state_dict(self) -> dict[str, Any]:
        kept = ("best", "best_loss", "best_epoch", "stale", "judged_at", "first_losses")
        return {name: getattr(self, name) for name in kept}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        vars(self).update(state_dict)


class MovingAverage(Callback):
    """Keeps an exponential moving average of the weights. It is what gets validated.

    It comes after the `stopper`, which then sees the average. If that chose nothing, the average remains.
    """

    def __init__(self, decay: float, stopper: StopAtBest) -> None:
        self.stopper = stopper
        self.update = get_ema_multi_avg_fn(decay)
        self.weights: list[Tensor] = []
        self.average: list[Tensor] = []
        self.set_aside: list[Tensor] = []
        self.updates = 0

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.weights = [weight.detach() for weight in pl_module.parameters() if weight.requires_grad]
        start = self.average or self.weights
        self.average = [value.to(pl_module.device).clone() for value in start]

    def on_train_batch_end(self, trainer: Trainer, *arguments: Any) -> None:
        if trainer.global_step > self.updates:  # not while gradients only accumulate
            self.updates = trainer.global_step
            self.update(self.average, self.weights, None)

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.set_aside = [weight.clone() for weight in self.weights]
        overwrite(self.weights, self.average)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        overwrite(self.weights, self.set_aside)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not self.stopper.has_chosen:
            overwrite(self.weights, self.average)

    def state_dict(self) -> dict[str, Any]:
        return {"average": self.average, "updates": self.updates}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        vars(self).update(state_dict)


class EpochReporter(Callback):
    """Tells the runtime of each epoch, and ends the fit with an error when a loss is not finite."""

    def __init__(self, title: str, stopper: StopAtBest, runtime: Runtime) -> None:
        self.title = title
        self.stopper = stopper
        self.runtime = runtime
        self.latest: Epoch | None = None
        self.losses: list[Tensor] = []
        self.validation_loss: float | None = None

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.validation_loss = None

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *rest: Any
    ) -> None:
        self.losses.append(outputs["loss"])

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.validation_loss = self._finite(trainer.callback_metrics[VALIDATION_LOSS], "validation")

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Lightning calls this before the module logs its own mean."""
        if not self.losses:  # resumed at an epoch's very end
            return
        loss = self._finite(torch.stack(self.losses).mean() * trainer.accumulate_grad_batches, "training")
        self.losses.clear()
        number = trainer.current_epoch + 1
        total = number if trainer.should_stop else trainer.max_epochs or number
        best = self.stopper.best_epoch if self.stopper.has_chosen else number
        self.latest = Epoch(self.title, number, total, loss, self.validation_loss, best)
        self.runtime.on_epoch(self.latest)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.latest is not None:
            self.runtime.on_finish(self.latest)

    def _finite(self, loss: Tensor, role: str) -> float:
        if not loss.isfinite():
            raise TrainingError(
                f"The {role} loss of the model '{self.title}' is not finite. "
                "Try a lower learning rate, or look for extreme values in the data."
            )
        return float(loss)
