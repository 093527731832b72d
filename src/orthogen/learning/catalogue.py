"""The parts that come with OrthoGen, and how a user's choice of one is read."""

from typing import Any

from torch import nn

from orthogen.errors import InputError
from orthogen.learning.continuation import ContinuationModule
from orthogen.learning.method import Method
from orthogen.learning.propensity import PropensityModule
from orthogen.learning.target import TargetModule
from orthogen.learning.weights import LEARNERS, named
from orthogen.nn.diffusion import DiffusionSettings
from orthogen.nn.flow import FlowSettings
from orthogen.nn.gru import GruSettings
from orthogen.nn.transformer import TransformerSettings

BACKBONES = {"nf": FlowSettings, "dm": DiffusionSettings}
ENCODERS = {"transformer": TransformerSettings, "gru": GruSettings}
MODULES = {"propensity": PropensityModule, "continuation": ContinuationModule, "target": TargetModule}
BUILT_IN = (*BACKBONES.values(), *ENCODERS.values(), *MODULES.values(), *map(type, LEARNERS.values()))


def choose_factory(argument: str, choice: object, built_in: dict[str, Any]) -> Any:
    """An encoder or a backbone, from its name, its settings, its class or a partial of that."""
    if isinstance(choice, str) and choice in built_in:
        return built_in[choice]()
    if choice in built_in.values():
        return choice()  # type: ignore[operator]
    if isinstance(choice, nn.Module):
        raise InputError(
            f"{argument} takes the class or a partial of it, since every network builds its own."
        )
    if not callable(choice):
        raise InputError(f"{argument} must be one of {', '.join(built_in)}, or a class, not {choice!r}.")
    return choice


def choose_method(choice: object) -> Method:
    """A learner or a whole method, from its name, its class or an instance."""
    if isinstance(choice, str) and choice in LEARNERS:
        return LEARNERS[choice]
    if isinstance(choice, type) and issubclass(choice, Method):
        choice = choice()
    if not isinstance(choice, Method):
        raise InputError(f"learner must be one of {', '.join(LEARNERS)}, or a Learner, not {choice!r}.")
    return named(choice)
