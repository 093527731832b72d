"""What one fit works on, and where it runs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from orthogen.data.cohort import Trajectories
from orthogen.data.histories import Histories, Shape
from orthogen.errors import InputError
from orthogen.learning.settings import Corruption, Settings
from orthogen.nn.backbone import BackboneFactory
from orthogen.nn.laws import BackboneLaw, BernoulliLaw, Law, ScaledLaw
from orthogen.training.seeds import derive_seed

State = dict[str, Tensor]


@dataclass(frozen=True)
class Epoch:
    """One point of a training curve."""

    model: str
    number: int
    total: int
    train_loss: float
    validation_loss: float | None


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


@dataclass(frozen=True)
class Runtime:
    """What changes how a fit runs, and not what it computes.

    Attributes:
        device: Where networks train and draw.
        on_epoch: Hears of every epoch.
        remember: Given a model's name and a function that fits it, returns its weights. A cache
            goes here.
    """

    device: torch.device = field(default_factory=choose_device)
    on_epoch: Callable[[Epoch], None] = lambda epoch: None
    remember: Callable[[str, Callable[[], State]], State] = lambda name, fit: fit()


@dataclass(frozen=True)
class Cohort:
    """Patients, with the networks' inputs built once."""

    data: Trajectories
    histories: Histories

    @classmethod
    def of(cls, data: Trajectories) -> "Cohort":
        return cls(data, Histories.of(data))

    def __len__(self) -> int:
        return len(self.data)

    def select(self, patients: Tensor | slice) -> "Cohort":
        return Cohort(self.data.select(patients), self.histories.select(patients))


def build_law(shape: Shape, settings: Settings, backbone: BackboneFactory) -> Law:
    if shape.binary:
        return BernoulliLaw(shape, settings.encoder)
    kind = ScaledLaw if settings.method.location_scale else BackboneLaw
    return kind(shape, settings.encoder, backbone)


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seeds initial weights, dropout and noise, then gives the caller's random state back."""
    gpus = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(gpus):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            torch.cuda.default_generators[gpu.index].manual_seed(seed)
        yield


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@dataclass(frozen=True)
class Problem:
    """Training patients, validation patients for stopping, and the recipe."""

    train: Cohort
    validation: Cohort
    backbone: BackboneFactory
    settings: Settings = field(default_factory=Settings)
    seed: int = 0
    corruption: Corruption = field(default_factory=Corruption)
    runtime: Runtime = field(default_factory=Runtime)

    @cached_property
    def shape(self) -> Shape:
        return Shape.of(self.train.data)

    @cached_property
    def fold_of(self) -> Tensor:
        """Each training patient's fold, (N,). Nuisance set k never sees fold k."""
        order = torch.randperm(len(self.train), generator=self.generator("folds"))
        return order % max(self.settings.method.folds, 2)

    def new_law(self) -> Law:
        return build_law(self.shape, self.settings, self.backbone).to(self.runtime.device)

    def generator(self, *purpose: str | int) -> torch.Generator:
        return torch.Generator().manual_seed(derive_seed(self.seed, *purpose))
