"""A recipe and a method as plain data and back, for whatever saves a model."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from torch import nn

from orthogen.learning.method import Method
from orthogen.learning.nuisances import Nuisances
from orthogen.learning.parts import Absent, Description, describe, is_built_in
from orthogen.learning.settings import PARTS, MethodSettings, Part, Settings
from orthogen.learning.weights import Learner, renamed
from orthogen.nn.backbone import BackboneFactory
from orthogen.plans.plan import Plan
from orthogen.training.settings import TrainerSettings

Rebuild = Callable[[Description], Any]
PREDICTING = ("blank", "view", "draw", "below")


class AbsentLearner(Learner):
    """Predicts for a user's learner whose class was not handed over. It cannot be fitted again."""

    def __init__(self, saved: Description) -> None:
        self.saved = saved
        self.name = saved["name"]
        self.plug_in = saved["mixture"] == "plug-in"

    def fit(self, nuisances: Nuisances, plan: Plan) -> nn.Module:
        Absent(self.saved["description"])()


def describe_method(method: Method) -> Description:
    """`mixture` is set for a learner, which can predict without its class."""
    if isinstance(method, AbsentLearner):
        return method.saved
    mixture = None
    unchanged = all(getattr(type(method), name) is getattr(Learner, name) for name in PREDICTING)
    if isinstance(method, Learner) and unchanged:
        mixture = "plug-in" if method.plug_in else "target"
    return {"name": method.name, "description": describe(method), "mixture": mixture}


def method_from(saved: Description, rebuild: Rebuild) -> Method:
    method = rebuild(saved["description"])
    if isinstance(method, Absent):
        return method() if saved["mixture"] is None else AbsentLearner(saved)
    return renamed(method, saved["name"])


def describe_recipe(settings: Settings, backbone: BackboneFactory) -> Description:
    def describe_part(part: Part) -> Description:
        return {
            "module": None if part.module is None else describe(part.module),
            "encoder": None if part.encoder is None else describe(part.encoder),
            "trainer": part.trainer,
        }

    return {
        "backbone": describe(backbone),
        "encoder": describe(settings.encoder),
        "trainer": asdict(settings.trainer),
        "method": asdict(settings.method),
        "parts": {name: describe_part(getattr(settings, name)) for name in PARTS},
    }


def recipe_from(saved: Description, rebuild: Rebuild) -> tuple[Settings, BackboneFactory]:
    def encoder_from(encoder: Description) -> Any:
        """One that was saved without the setting had no `responses`."""
        return rebuild({"responses": False} | encoder if is_built_in(encoder) else encoder)

    def part_from(part: Description) -> Part:
        return Part(
            module=None if part["module"] is None else rebuild(part["module"]),
            encoder=None if part["encoder"] is None else encoder_from(part["encoder"]),
            trainer=part["trainer"],
        )

    settings = Settings(
        encoder=encoder_from(saved["encoder"]),
        trainer=TrainerSettings(**saved["trainer"]),
        method=MethodSettings(**saved["method"]),
        **{name: part_from(part) for name, part in saved["parts"].items()},
    )
    return settings, rebuild(saved["backbone"])
