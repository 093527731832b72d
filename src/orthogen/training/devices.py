"""Where networks run, and on how many threads."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from orthogen.errors import InputError


def choose_device(name: str = "auto") -> torch.device:
    """`auto` takes a CUDA GPU when there is one."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, index = name.partition(":")
    if kind not in ("cpu", "cuda") or (index and not index.isdigit()):
        raise InputError(f"device must be auto, cpu, cuda or cuda:<index>, not '{name}'.")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise InputError(f"device is '{name}', but there is no such GPU. Use device=auto.")
    return torch.device("cpu") if kind == "cpu" else torch.device("cuda", int(index or 0))


def device_of(network: torch.nn.Module) -> torch.device:
    return next(network.parameters()).device


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
