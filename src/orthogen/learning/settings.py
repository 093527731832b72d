"""Every setting of a fit. The defaults are the `tuned` recipe."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from orthogen.errors import InputError
from orthogen.nn.encoder import EncoderFactory
from orthogen.nn.transformer import TransformerSettings
from orthogen.training.module import NetworkModule
from orthogen.training.settings import SYNONYMS, TrainerSettings
from orthogen.validation import require_at_least, require_share

PARTS = ("propensity", "continuation", "target")
SHARES = {
    "epochs": ("propensity_effort", "warm_effort", "target_effort", "shared_effort"),
    "learning_rate": ("warm_rate", "target_rate", "correction_rate"),
}


@dataclass
class MethodSettings:
    """How the stages fit together.

    Attributes:
        shared: Whether one network serves every plan and horizon. Otherwise each stage has its own.
        rollout_width: The width of a shared network's state.
        named_share: The share of its rows that draw a named plan, and not random levels.
        horizons: How many horizons each of them draws, past the first for the continuation.
        teacher_ema: Decay of the moving average of the shared continuation, which plays the successor.
        folds: Cross-fitting folds. With 1, half the patients fit the nuisances and the other half
            the target, as in the paper.
        location_scale: Whether a location and scale that depend on the history wrap the backbone.
        warm_start: Whether each stage starts from its successor, and a target from stage 0.
        draws: Pseudo-outcomes per term in each batch.
        pool: Pseudo-outcomes drawn once per term, which the passes use in turn. Like `redraw`,
            `self_normalise` and `skip_unweighted`, it means nothing to shared networks.
        validation_draws: Pseudo-outcomes per term in validation, drawn once.
        redraw: Whether every epoch gets new pseudo-outcomes, each independent of all the others.
        propensity_floor: The least probability of a treatment, and of staying observed.
        ratio_cap: The largest cumulative ratio in training; None for no cap.
        score_floor: A negatively weighted score counts as no less than this, per outcome, which
            bounds OrthoGen's objective. None for no floor.
        self_normalise: Whether a risk is divided by the sum of its weights, or by its rows as in Eq. 26.
        skip_unweighted: Whether batches leave out the rows without weight. If few patients have any,
            an epoch then has fewer updates.
        grown_rows: Up to so many training rows, a start takes on curves and interactions.
    """

    shared: bool = True
    rollout_width: int = 64
    named_share: float = 0.5
    horizons: int = 2
    teacher_ema: float = 0.9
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
    self_normalise: bool = True
    skip_unweighted: bool = True
    grown_rows: int = 25_000

    def __post_init__(self) -> None:
        require_at_least(1, self, "folds", "draws", "validation_draws", "rollout_width", "horizons")
        require_share(self, "propensity_floor", "named_share", "teacher_ema")
        if self.ratio_cap is not None:
            require_at_least(1, self, "ratio_cap")
        if not self.shared and (self.pool < self.draws or self.pool % self.draws):
            raise InputError(f"pool ({self.pool}) must be a multiple of draws ({self.draws}).")


@dataclass
class Part:
    """What is special to the propensity, the continuation stages or the targets.

    Attributes:
        module: The Lightning module that trains it; None for the built-in one.
        encoder: Its own encoder; None for the recipe's.
        trainer: Changes to the recipe's trainer settings.
    """

    module: Callable[..., NetworkModule] | None = None
    encoder: EncoderFactory | None = None
    trainer: dict[str, Any] = field(default_factory=dict)


@dataclass
class Settings:
    """A recipe, apart from its backbone.

    Attributes:
        encoder: Builds the history encoder of every network.
        trainer: How each is optimised.
        method: How they fit together.
        propensity: What differs for the model of treatment and dropout.
        continuation: What differs for the continuation stages.
        target: What differs for the learners' target generators.

    Example:
        >>> settings = og.Settings()
        >>> settings.trainer.epochs = 30
        >>> settings.propensity.trainer["learning_rate"] = 0.003
        >>> settings.trainer_of(settings.propensity).learning_rate
        0.003
    """

    encoder: EncoderFactory = field(default_factory=TransformerSettings)
    trainer: TrainerSettings = field(default_factory=TrainerSettings)
    method: MethodSettings = field(default_factory=MethodSettings)
    propensity: Part = field(default_factory=Part)
    continuation: Part = field(default_factory=Part)
    target: Part = field(default_factory=Part)

    def encoder_of(self, part: Part) -> EncoderFactory:
        return part.encoder or self.encoder

    def trainer_of(self, part: Part) -> TrainerSettings:
        """Epochs, a rate or a patience that are stated for a part are used as they stand."""
        changes = {SYNONYMS.get(name, name): value for name, value in part.trainer.items()}
        whole = {share: 1.0 for name, shares in SHARES.items() if name in changes for share in shares}
        if "patience" in changes:
            changes.setdefault("correction_patience", changes["patience"])
        return self.trainer.changed(**whole | changes)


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
