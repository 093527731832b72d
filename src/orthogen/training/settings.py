"""How one network is optimised. The defaults are the `tuned` recipe's."""

from dataclasses import dataclass, fields, replace
from typing import Any

from orthogen.errors import InputError
from orthogen.validation import require_at_least, require_one_of, require_share

# Weights of 16 bits could not hold the linear start or a spline's knots.
PRECISIONS = ("32", "32-true", "64", "64-true", "16", "16-mixed", "bf16", "bf16-mixed")
FEW_BATCHES = 24
SYNONYMS = {"max_epochs": "epochs", "gradient_clip_val": "gradient_clip"}


@dataclass(kw_only=True)
class LightningSettings:
    """Arguments of Lightning's `Trainer`, with its meanings. None leaves one alone."""

    precision: str | None = None
    max_epochs: int | None = None
    min_epochs: int | None = None
    max_steps: int | None = None
    max_time: str | None = None
    accumulate_grad_batches: int | None = None
    gradient_clip_val: float | None = None
    gradient_clip_algorithm: str | None = None
    limit_train_batches: int | float | None = None
    limit_val_batches: int | float | None = None
    check_val_every_n_epoch: int | None = None
    val_check_interval: int | float | None = None
    fast_dev_run: bool | int | None = None
    deterministic: bool | str | None = None
    benchmark: bool | None = None
    detect_anomaly: bool | None = None
    log_every_n_steps: int | None = None
    enable_progress_bar: bool | None = None
    enable_model_summary: bool | None = None
    profiler: str | None = None

    def lightning_arguments(self) -> dict[str, Any]:
        given = {part.name: getattr(self, part.name) for part in fields(LightningSettings)}
        return {name: value for name, value in given.items() if value is not None}


@dataclass
class TrainerSettings(LightningSettings):
    """How one network is optimised.

    Attributes:
        epochs: The most epochs. Lightning's `max_epochs` sets it too.
        min_steps: On small data an epoch makes several passes, to reach this many updates in all.
        batch_size: Mean rows in a batch.
        single_rows: Whether a batch is of rows drawn one by one. Otherwise it holds whole patients.
        learning_rate: Adam's rate, or its peak.
        backbone_rate: The backbone's multiple of it.
        weight_decay: Its strength.
        gate_decay: The decoupled decay of the encoder's input gates.
        optimizer: `soap` and `adamw` decouple the decay; with `adam` it is an L2 penalty.
        schedule: `one_cycle` or `constant`.
        gradient_clip: The largest gradient norm; 0 for no limit. `gradient_clip_val` sets it too.
        warmup: Epochs before validation counts. With 0 the starting weights compete too.
        patience: Validations without improvement before training stops.
        min_delta: The least improvement that counts.
        start_margin: The standard errors by which weights must beat the starting ones in validation.
        correction_margin: The same for a shared target with negative weights, whose risk is noisy.
        correction_patience: The `patience` of such a target, which goes on only while it finds repairs.
        ema: Decay of the weights' moving average; 0 for none.
        target_ema: The same for RA and OrthoGen.
        propensity_effort: The propensity model's share of the updates.
        warm_effort: The share for a stage that starts from its successor.
        warm_rate: Its share of the learning rate.
        target_effort: The share of the updates for a target that starts from a fitted law.
        target_rate: Its share of the learning rate.
        correction_rate: That share when some of its weights are negative.
        shared_effort: A shared target's share of the updates that a target of one plan would get. A
            correction with negative weights gets them all.
        shared_batch: The most that a shared network's batches grow, as a multiple of `batch_size`.
    """

    epochs: int = 12
    min_steps: int = 360
    batch_size: int = 512
    single_rows: bool = False
    learning_rate: float = 1e-2
    backbone_rate: float = 1.0
    weight_decay: float = 0.1
    gate_decay: float = 2.0
    optimizer: str = "soap"
    schedule: str = "one_cycle"
    gradient_clip: float = 1.0
    warmup: int = 0
    patience: int = 4
    min_delta: float = 0.0
    start_margin: float = 0.0
    correction_margin: float = 1.5
    correction_patience: int = 1
    ema: float = 0.95
    target_ema: float = 0.95
    propensity_effort: float = 0.25
    warm_effort: float = 0.8
    warm_rate: float = 0.5
    target_effort: float = 0.3
    target_rate: float = 0.3
    correction_rate: float = 0.3
    shared_effort: float = 0.5
    shared_batch: float = 2.0

    def __post_init__(self) -> None:
        for theirs, ours in SYNONYMS.items():
            if getattr(self, theirs) is not None:
                setattr(self, ours, getattr(self, theirs))
                setattr(self, theirs, None)
        require_at_least(1, self, "epochs", "batch_size", "patience", "correction_patience")
        require_at_least(0, self, "min_steps", "warmup", "min_delta", "start_margin", "correction_margin")
        require_at_least(0, self, "weight_decay", "gate_decay", "gradient_clip")
        require_at_least(1e-9, self, "propensity_effort", "warm_effort", "target_effort")
        require_at_least(1e-9, self, "learning_rate", "backbone_rate")
        require_at_least(1e-9, self, "warm_rate", "target_rate", "correction_rate", "shared_effort")
        require_at_least(1, self, "shared_batch")
        require_share(self, "ema", "target_ema")
        require_one_of(("soap", "adamw", "adam"), self, "optimizer")
        require_one_of(("one_cycle", "constant"), self, "schedule")
        if self.precision is not None:
            self.precision = str(self.precision)
            require_one_of(PRECISIONS, self, "precision")

    def changed(self, **changes: Any) -> "TrainerSettings":
        unknown = changes.keys() - {part.name for part in fields(self)}
        if unknown:
            raise InputError(f"The trainer has no setting '{min(unknown)}'.")
        return replace(self, **changes)

    def for_shared(self, rows: int) -> "TrainerSettings":
        """Half of a shared network's update costs the same for any batch, so many rows get larger ones."""
        growth = min(max(rows / FEW_BATCHES / self.batch_size, 1), self.shared_batch)
        return replace(self, batch_size=round(self.batch_size * growth))

    def scaled(self, effort: float, rate: float = 1.0) -> "TrainerSettings":
        """With a share of the updates and of the learning rate."""
        return replace(
            self,
            epochs=max(1, round(self.epochs * effort)),
            min_steps=round(self.min_steps * effort),
            learning_rate=self.learning_rate * rate,
        )
