"""Finished work on disk, keyed by its settings, its data and the code that made it."""

import hashlib
import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, TypeVar

import torch
from filelock import FileLock
from safetensors import SafetensorError
from safetensors.torch import load, save

from orthogen.data.cohort import Trajectories
from orthogen.experiment import code_digests
from orthogen.learning.problem import State
from orthogen.system.files import atomic, cache_folder, digest

Value = TypeVar("Value")


def code_digest(components: Iterable[Any]) -> str:
    """Of the code that fits and scores, and of each component's own, so no edit leaves stale work."""
    modules = [getattr(part, "func", type(part)).__module__ for part in components]
    return digest([torch.__version__, code_digests.code_digest(["orthogen.experiment.replicate", *modules])])


def content_digest(data: Trajectories) -> str:
    """Of all that a model can see of these patients."""
    parts = {name: part for name, part in vars(data).items() if name not in ("state", "recorded")}
    tensors = {name: torch.as_tensor(part).contiguous().clone() for name, part in parts.items()}
    return hashlib.sha256(save(tensors)).hexdigest()


class Cache:
    """Entries under one key. Jobs that want the same entry wait for the first to finish it."""

    def __init__(self, key: object, enabled: bool) -> None:
        self.folder, self.enabled, self.hits = cache_folder() / "work" / digest(key), enabled, 0

    def weights(self, name: object, fit: Callable[[], State]) -> State:
        return self._entry(f"{digest(name)}.safetensors", fit, load, save)

    def value(self, name: object, compute: Callable[[], Value]) -> Value:
        return self._entry(f"{digest(name)}.json", compute, json.loads, lambda v: json.dumps(v).encode())

    def _entry(
        self,
        name: str,
        compute: Callable[[], Value],
        decode: Callable[[bytes], Value],
        encode: Callable[[Value], bytes],
    ) -> Value:
        if not self.enabled:
            return compute()
        path = self.folder / name
        self.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{path}.lock"):
            with suppress(FileNotFoundError, SafetensorError, ValueError):
                value = decode(path.read_bytes())
                self.hits += 1
                return value
            value = compute()
            with atomic(path) as temporary:
                temporary.write_bytes(encode(value))
            return value
