"""Every setting of a fit. The defaults are the `tuned` recipe, and Hydra's schema."""

from dataclasses import dataclass, field

from orthogen.errors import InputError
from orthogen.nn.encoder import EncoderSettings
from orthogen.validation import require_at_least, require_one_of, require_share


@dataclass
class TrainerSettings:
    """How one network is optimised.

    Attributes:
        epochs: The most epochs.
        min_steps: On small data an epoch makes several passes, to reach this many steps in all.
        batch_size: Mean rows in a batch. A batch holds whole patients.
        learning_rate: Adam's rate, or its peak.
        weight_decay: Its strength.
        gate_decay: The decoupled decay of the encoder's input gates.
        optimizer: `soap` and `adamw` decouple the decay; with `adam` it is an L2 penalty.
        schedule: `one_cycle` or `constant`.
        gradient_clip: The largest gradient norm; 0 for no limit.
        warmup: Epochs before validation starts. With 0 the starting weights compete too.
        patience: Epochs without improvement before training stops.
        min_delta: The least improvement that counts.
        ema: Decay of the weights' moving average; 0 for none.
        target_ema: The same for RA and OrthoGen.
        propensity_effort: The propensity model's share of the steps.
        warm_effort: The share for a stage that starts from its successor.
        warm_rate: Its share of the learning rate.
        target_effort: The share of the steps for a target that starts from a fitted law.
        target_rate: Its share of the learning rate.
        correction_rate: That share when some of its weights are negative.
    """

    epochs: int = 12
    min_steps: int = 360
    batch_size: int = 512
    learning_rate: float = 1e-2
    weight_decay: float = 0.1
    gate_decay: float = 2.0
    optimizer: str = "soap"
    schedule: str = "one_cycle"
    gradient_clip: float = 1.0
    warmup: int = 0
    patience: int = 4
    min_delta: float = 0.0
    ema: float = 0.95
    target_ema: float = 0.95
    propensity_effort: float = 0.25
    warm_effort: float = 0.8
    warm_rate: float = 0.5
    target_effort: float = 0.3
    target_rate: float = 0.3
    correction_rate: float = 0.1

    def __post_init__(self) -> None:
        require_at_least(1, self, "epochs", "batch_size", "patience")
        require_at_least(0, self, "min_steps", "warmup", "min_delta")
        require_at_least(0, self, "weight_decay", "gate_decay", "gradient_clip")
        efforts = "propensity_effort", "warm_effort", "target_effort"
        rates = "learning_rate", "warm_rate", "target_rate", "correction_rate"
        require_at_least(1e-9, self, *efforts, *rates)
        require_share(self, "ema", "target_ema")
        require_one_of(("soap", "adamw", "adam"), self, "optimizer")
        require_one_of(("one_cycle", "constant"), self, "schedule")


@dataclass
class MethodSettings:
    """How the stages fit together.

    Attributes:
        folds: Cross-fitting folds. With 1, half the patients fit the nuisances and the other half
            the target, as in the paper.
        location_scale: Whether a location and scale that depend on the history wrap the backbone.
        warm_start: Whether each stage starts from its successor, and a target from stage 0.
        draws: Pseudo-outcomes per term in each step.
        pool: Pseudo-outcomes drawn once per term, which the steps use in turn.
        validation_draws: Pseudo-outcomes per term in validation, drawn once.
        redraw: Whether the pool is drawn anew every epoch.
        propensity_floor: The least probability of a treatment, and of staying observed.
        ratio_cap: The largest cumulative ratio in training; None for no cap.
        score_floor: A negatively weighted score counts as no less than this, per outcome, which
            bounds OrthoGen's objective. None for no floor.
    """

    folds: int = 2
    location_scale: bool = True
    warm_start: bool = True
    draws: int = 2
    pool: int = 12
    validation_draws: int = 4
    redraw: bool = False
    propensity_floor: float = 0.03
    ratio_cap: float | None = 20.0
    score_floor: float | None = -10.0

    def __post_init__(self) -> None:
        require_at_least(1, self, "folds", "draws", "validation_draws")
        require_share(self, "propensity_floor")
        if self.ratio_cap is not None:
            require_at_least(1, self, "ratio_cap")
        if self.pool < self.draws or self.pool % self.draws:
            raise InputError(f"pool ({self.pool}) must be a multiple of draws ({self.draws}).")


@dataclass
class Settings:
    """A recipe, apart from its backbone."""

    encoder: EncoderSettings = field(default_factory=EncoderSettings)
    trainer: TrainerSettings = field(default_factory=TrainerSettings)
    method: MethodSettings = field(default_factory=MethodSettings)


@dataclass
class Corruption:
    """Deliberate nuisance errors, for studies of robustness.

    Attributes:
        label_shift: Added to the terminal stage's labels, in SDs of the outcome.
        propensity: A fixed probability that stands in for the fitted propensity.
    """

    label_shift: float = 0.0
    propensity: float | None = None

    def __post_init__(self) -> None:
        if self.propensity is not None:
            require_share(self, "propensity")
