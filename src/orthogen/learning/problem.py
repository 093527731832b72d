"""What one fit works on: the patients, and the recipe for their networks."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

import torch
from torch import Tensor, nn

from orthogen.data.cohort import Cohort
from orthogen.data.histories import Shape
from orthogen.errors import InputError
from orthogen.learning.settings import Corruption, Part, Settings
from orthogen.nn.backbone import BackboneFactory
from orthogen.nn.encoder import EncoderFactory, require_sound
from orthogen.nn.events import EmptyLaw, EventLaw, Nothing
from orthogen.nn.families import Bernoulli, Family, Plain, Scaled
from orthogen.nn.laws import BackboneLaw, BernoulliLaw, Law, ScaledLaw, StageLaw
from orthogen.nn.shared import SharedLaw
from orthogen.plans.plan import Plan
from orthogen.plans.repertoire import Repertoire
from orthogen.training.batches import Objective
from orthogen.training.runtime import Runtime, State, Task
from orthogen.training.seeds import derive_seed, seeded

Network = TypeVar("Network", bound=nn.Module)


@dataclass(frozen=True)
class Blueprint:
    """All that fixes the form of a fit's networks. Saved weights are loaded into what it builds."""

    shape: Shape
    settings: Settings
    backbone: BackboneFactory
    repertoire: Repertoire

    def law(self, part: Part) -> Law:
        """An untrained law of the outcome, with the encoder of this part."""
        return self.shared_law(part) if self.settings.method.shared else self.stage_law(part)

    def shared_law(self, part: Part) -> SharedLaw:
        width = self.settings.method.rollout_width
        return SharedLaw(self.shape, self.settings.encoder_of(part), self._family, self.repertoire, width)

    def stage_law(self, part: Part) -> StageLaw:
        law = self._measured_law(self.settings.encoder_of(part))
        return EventLaw(law) if self.shape.events else law

    def _measured_law(self, encoder: EncoderFactory) -> StageLaw:
        if not self.shape.outcomes:
            return EmptyLaw(self.shape, encoder)
        if self.shape.binary:
            return BernoulliLaw(self.shape, encoder)
        kind = ScaledLaw if self.settings.method.location_scale else BackboneLaw
        return kind(self.shape, encoder, self.backbone)

    def _family(self, context: int) -> Family:
        if not self.shape.outcomes:
            return Nothing()
        if self.shape.binary:
            return Bernoulli()
        outcomes = self.shape.outcomes
        backbone = self.backbone(context, outcomes)
        if self.settings.method.location_scale:
            return Scaled(backbone, context, outcomes)
        return Plain(backbone, context)


def restored(blank: Callable[[], Network], state: State, device: torch.device) -> Network:
    """A network with these weights, in evaluation mode."""
    with torch.random.fork_rng([]):  # building a network draws its first weights
        network = blank()
    network.load_state_dict(state)
    return network.to(device).eval()


def state_of(network: nn.Module) -> State:
    return {
        name: value.cpu().clone(memory_format=torch.contiguous_format)
        for name, value in network.state_dict().items()
    }


@dataclass(frozen=True)
class Problem:
    """Training patients, validation patients for stopping, and the recipe.

    Attributes:
        plans: The named ones, which shared networks attend to most.
        horizon: The most steps that those answer for, if that is more than the longest plan has.
        memory: As for `Repertoire`.
    """

    train: Cohort
    validation: Cohort
    backbone: BackboneFactory
    settings: Settings = field(default_factory=Settings)
    seed: int = 0
    corruption: Corruption = field(default_factory=Corruption)
    runtime: Runtime = field(default_factory=Runtime)
    plans: tuple[Plan, ...] = ()
    horizon: int = 1
    memory: int = 0

    def __post_init__(self) -> None:
        if self.corruption.label_shift and not self.train.outcomes:
            raise InputError("corrupt.label_shift moves a measured outcome, and these data have only events.")
        settings = self.settings
        own = (part.encoder for part in (settings.propensity, settings.continuation, settings.target))
        for encoder in filter(None, [settings.encoder, *own]):
            require_sound(encoder, self.train.shape)

    @cached_property
    def blueprint(self) -> Blueprint:
        repertoire = Repertoire.of(self.train.levels, self.plans, self.horizon, self.memory)
        return Blueprint(self.train.shape, self.settings, self.backbone, repertoire)

    @property
    def grows_terms(self) -> bool:
        """Whether networks start from a regression with curves. With many rows they learn those alone."""
        method = self.settings.method
        return method.location_scale and self.train.rows <= method.grown_rows

    @cached_property
    def fold_of(self) -> Tensor:
        """Each training patient's fold. The nuisances of fold k never see the patients of fold k."""
        order = torch.randperm(len(self.train), generator=self.generator("folds"))
        return order % max(self.settings.method.folds, 2)

    def generator(self, *purpose: str | int) -> torch.Generator:
        return torch.Generator().manual_seed(derive_seed(self.seed, *purpose))

    def fitted(
        self,
        task: Task,
        stream: tuple[str | int, ...],
        fit: Callable[[], Network],
        blank: Callable[[], Network],
    ) -> Network:
        """A network from the runtime's cache, or else from `fit`, run on the random stream of this name."""
        device = self.runtime.device
        with seeded(derive_seed(self.seed, *stream), device):
            state = self.runtime.remember(task, lambda: state_of(fit()))
        return restored(blank, state, device)


def require_rows(task: Task, objective: Objective, validation: Objective) -> None:
    """Lightning would return an untrained network without a word."""
    for role, data in (("training", objective), ("validation", validation)):
        if not data.total:
            raise InputError(
                f"No {role} patient is left for the model '{task.title}'. "
                "Try a shorter or more common plan, or more patients."
            )
