"""Dataclasses to JSON and back, by their type annotations. Arrays go to a table of tensors."""

import dataclasses
import math
import types
import typing
from typing import Any

import numpy as np
import torch
from torch import Tensor


def encode(value: Any, tensors: dict[str, Tensor]) -> Any:
    if dataclasses.is_dataclass(value):
        return {part.name: encode(getattr(value, part.name), tensors) for part in dataclasses.fields(value)}
    if isinstance(value, np.ndarray | Tensor):
        name = str(len(tensors))
        tensors[name] = torch.as_tensor(value).cpu().clone(memory_format=torch.contiguous_format)
        return name
    if isinstance(value, dict):
        return {key: encode(item, tensors) for key, item in value.items()}
    if isinstance(value, list):
        return [encode(item, tensors) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def decode(kind: Any, value: Any, tensors: dict[str, Tensor]) -> Any:
    """The file chooses no type: they all come from `kind`."""
    kind = getattr(kind, "__value__", kind)
    origin = typing.get_origin(kind)
    arguments = typing.get_args(kind)
    if value is None:
        return None
    if origin in (typing.Union, types.UnionType):
        options = [option for option in arguments if option is not type(None)]
        return decode(options[0], value, tensors) if len(options) == 1 else value
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        hints = typing.get_type_hints(kind)
        return kind(**{name: decode(hints[name], item, tensors) for name, item in value.items()})
    if kind is Tensor:
        return tensors[value]
    if origin is np.ndarray:
        return tensors[value].numpy()
    if origin is dict:
        return {key: decode(arguments[1], item, tensors) for key, item in value.items()}
    if origin is list:
        return [decode(arguments[0], item, tensors) for item in value]
    return float(value) if kind is float and isinstance(value, str) else value
