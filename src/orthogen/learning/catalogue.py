"""The parts that come with OrthoGen, and how a user's choice of one is read."""

from typing import Any

from torch import nn

from orthogen.errors import InputError
from orthogen.learning.continuation import ContinuationModule
from orthogen.learning.gnet import GNet
from orthogen.learning.method import Method
from orthogen.learning.parts import TARGET, class_of, describe
from orthogen.learning.propensity import PropensityModule
from orthogen.learning.shared_continuation import SharedContinuationModule
from orthogen.learning.target import TargetModule
from orthogen.learning.weights import LEARNERS, renamed
from orthogen.nn.diffusion import DiffusionSettings
from orthogen.nn.flow import FlowSettings
from orthogen.nn.gru import GruSettings
from orthogen.nn.transformer import TransformerSettings
from orthogen.training.module import NetworkModule

BACKBONES = {"nf": FlowSettings, "dm": DiffusionSettings}
ENCODERS = {"transformer": TransformerSettings, "gru": GruSettings}
MODULES = (PropensityModule, ContinuationModule, SharedContinuationModule, TargetModule)
METHODS: dict[str, Method] = {**LEARNERS, GNet.name: GNet()}
BUILT_IN = (*BACKBONES.values(), *ENCODERS.values(), *MODULES, *map(type, METHODS.values()))


def module_of(part: str, shared: bool) -> type[NetworkModule]:
    """The built-in module of a part, which a user's must extend."""
    continuation = SharedContinuationModule if shared else ContinuationModule
    return {"propensity": PropensityModule, "continuation": continuation, "target": TargetModule}[part]


def require_fitting_module(part: str, module: object, shared: bool) -> None:
    base = module_of(part, shared)
    if not issubclass(class_of(module), base):
        hint = f" That goes with method.shared={str(shared).lower()}." if part == "continuation" else ""
        raise InputError(f"{part} must be a subclass of {describe(base)[TARGET]}.{hint}")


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
    if isinstance(choice, str) and choice in METHODS:
        return METHODS[choice]
    if isinstance(choice, type) and issubclass(choice, Method):
        choice = choice()
    if not isinstance(choice, Method):
        raise InputError(f"learner must be one of {', '.join(METHODS)}, or a Learner, not {choice!r}.")
    return named(choice)


def named(method: Method, *fallbacks: str) -> Method:
    """The method under a name of its own, so that no subclass passes for the learner that it extends.

    That is the name it declares, or else the first of the `fallbacks`, or else its class's.
    """
    if type(method) in map(type, METHODS.values()):
        return method
    declared = vars(method).get("name", vars(type(method)).get("name"))
    choices = (declared, *fallbacks, type(method).__name__, f"own {type(method).__name__}")
    return renamed(method, next(name for name in choices if name and name not in METHODS))
