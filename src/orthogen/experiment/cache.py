"""Finished work on disk, keyed by its settings, its data and the code that made it."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields
from functools import cache
from typing import TypeVar

import torch
from filelock import FileLock
from safetensors import SafetensorError
from safetensors.torch import load, save

from orthogen.benchmarks.scoring import Scorer
from orthogen.data.cohort import Cohort
from orthogen.experiment.code_digests import code_digest
from orthogen.experiment.schema import CLASSES
from orthogen.system.files import atomic, cache_folder, digest
from orthogen.training.runtime import State

Value = TypeVar("Value")
UNSEEN = ("layout", "state", "carried", "recorded")


@cache
def engine_digest() -> str:
    """Of all the code that builds data, fits and scores, so that no edit to it leaves stale work."""
    modules = [kind.__module__ for kind in CLASSES]
    return digest([torch.__version__, code_digest([*modules, Scorer.__module__])])


def content_digest(cohort: Cohort) -> str:
    """Of all that a model can see of these patients."""
    parts = {part.name: getattr(cohort, part.name) for part in fields(cohort) if part.name not in UNSEEN}
    parts |= {"offsets": cohort.layout.offsets, "step": cohort.layout.step}
    tensors = {
        name: torch.as_tensor(part).contiguous().clone() for name, part in parts.items() if part is not None
    }
    return hashlib.sha256(save(tensors)).hexdigest()


class Cache:
    """Entries under one key. Jobs that want the same entry wait for the first to finish it."""

    def __init__(self, key: object, enabled: bool) -> None:
        self.folder = cache_folder() / "work" / digest(key)
        self.enabled = enabled
        self.hits = 0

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
