"""The parts that a user can swap, as plain data and back.

A description is a mapping of a class's options, with its import path under `_target_`. Only the last
word of that path identifies it, so a class may move.
"""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from inspect import signature
from typing import Any, NoReturn

from torch import nn

from orthogen.errors import InputError

TARGET = "_target_"
UNSAVED = "_unsaved_"  # the options that JSON cannot hold
PACKAGE = "orthogen."
Description = dict[str, Any]


def class_of(part: object) -> Any:
    """Of a class, a partial of one, or an instance."""
    while isinstance(part, partial):
        part = part.func
    return part if hasattr(part, "__qualname__") else type(part)


def is_built_in(description: Mapping[str, Any]) -> bool:
    return str(description.get(TARGET, PACKAGE)).startswith(PACKAGE)


def class_name(description: Mapping[str, Any]) -> str:
    return str(description.get(TARGET, "")).rpartition(".")[2]


def describe(part: object) -> Description:
    """An instance's options are the attributes that are named like its constructor's arguments."""
    if isinstance(part, Absent):
        return part.description
    kind = class_of(part)
    options: dict[str, Any] = {}
    if isinstance(part, partial):
        options = part.keywords
    elif part is not kind:
        options = {name: getattr(part, name, NotImplemented) for name in signature(kind).parameters}
    description = {TARGET: f"{kind.__module__}.{kind.__name__}"}
    description |= {name: value for name, value in options.items() if is_plain(value)}
    unsaved = sorted(options.keys() - description.keys())
    return description | {UNSAVED: unsaved} if unsaved else description


def is_plain(value: object) -> bool:
    try:
        json.dumps(value, allow_nan=False)
    except (TypeError, ValueError):
        return False
    return True


@dataclass(frozen=True)
class Absent:
    """Stands for a user's class that a saved model names and nobody has supplied."""

    description: Description

    def __call__(self, *arguments: Any, **options: Any) -> NoReturn:
        name = class_name(self.description)
        raise InputError(
            f"This model was fitted with {self.description[TARGET]}, which is not part of OrthoGen. A saved "
            f"model runs no code, so open it in Python and hand the class to load or load_run: "
            f"parts=[{name}]."
        )


def agrees(part: object, description: Description) -> bool:
    """Whether the options that a part comes with are those that were saved."""
    stated = json.loads(json.dumps(describe(part)))
    return all(
        description.get(name) == value for name, value in stated.items() if name not in (TARGET, UNSAVED)
    )


def rebuild(description: Description, built_in: Iterable[Any], own: Iterable[Any] = ()) -> Any:
    """The part that a description names, from among those given. It imports nothing.

    A class or a partial gets the described options. An instance is kept as it is.
    """
    candidates = built_in if is_built_in(description) else own
    namesakes = [part for part in candidates if class_of(part).__name__ == class_name(description)]
    if not namesakes:
        return Absent(description)
    found = next((part for part in namesakes if agrees(part, description)), None)
    if found is None:
        saved = {name: value for name, value in description.items() if name not in (TARGET, UNSAVED)}
        raise InputError(
            f"The model was fitted with {class_name(description)} and {saved}, and parts= has other options."
        )
    if not isinstance(found, partial) and not hasattr(found, "__qualname__"):
        return found
    options = {name: value for name, value in description.items() if name not in (TARGET, UNSAVED)}
    lacking = [name for name in description.get(UNSAVED, []) if name not in getattr(found, "keywords", {})]
    if lacking:
        raise InputError(
            f"The option '{lacking[0]}' of {class_name(description)} could not be saved. In parts=, give "
            "the instance or the partial that the model was fitted with, and not just its class."
        )
    kind = class_of(found)
    is_factory = not isinstance(kind, type) or issubclass(kind, nn.Module)
    return partial(found, **options) if is_factory else found(**options)
