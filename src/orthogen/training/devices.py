"""Where networks run, and on how many threads."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from orthogen.errors import InputError

DEVICE = re.compile(r"auto|cpu|cuda(:(?P<index>\d+))?")
ARCHITECTURE = re.compile(r"(?P<kind>sm|compute)_(?P<code>\d+)((?P<only>a)|f)?")


def has_kernels(index: int) -> bool:
    """Whether this build of torch can run on a card. `is_available` does not ask that."""
    major, minor = torch.cuda.get_device_capability(index)
    card = 10 * major + minor
    built = [found for name in torch.cuda.get_arch_list() if (found := ARCHITECTURE.fullmatch(name))]
    for found in built:
        code = int(found["code"])
        if found["only"]:
            runs = card == code
        else:  # machine code runs on its own generation, and PTX on any later one too
            runs = card >= code and (found["kind"] == "compute" or code // 10 == major)
        if runs:
            return True
    return not built  # a build for other makers' cards names none


def visible_gpus() -> range:
    """`device_count` alone can count a card whose driver does not work."""
    return range(torch.cuda.device_count() if torch.cuda.is_available() else 0)


def usable_gpus(name: str = "auto") -> list[int]:
    """The cards that a `device` setting allows and torch can run on."""
    found = DEVICE.fullmatch(name)
    if found is None:
        raise InputError(f"device must be auto, cpu, cuda or cuda:<index>, not '{name}'.")
    if name == "cpu":
        return []
    named = found["index"]
    return [k for k in visible_gpus() if (named is None or k == int(named)) and has_kernels(k)]


def choose_device(name: str = "auto") -> torch.device:
    """`auto` takes a CUDA GPU that torch can run on, if there is one."""
    if gpus := usable_gpus(name):
        return torch.device("cuda", gpus[0])
    if not name.startswith("cuda"):
        return torch.device("cpu")
    index = int(name.partition(":")[2] or 0)
    if index not in visible_gpus():
        raise InputError(f"device is '{name}', but torch finds no such GPU that works. Choose auto or cpu.")
    raise InputError(
        f"device is '{name}', but torch {torch.__version__} has no kernels for the "
        f"{torch.cuda.get_device_name(index)}. Install a build of torch that has, or choose cpu."
    )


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
