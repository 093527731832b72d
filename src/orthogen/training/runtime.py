"""What changes how a fit runs, and not what it computes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import torch
from pytorch_lightning import Callback
from pytorch_lightning.loggers import Logger
from torch import Tensor

from orthogen.training.devices import choose_device

State = dict[str, Tensor]


@dataclass(frozen=True)
class Task:
    """One network to fit.

    Attributes:
        name: Among those of its plan.
        part: `propensity`, `continuation`, `target` or `support`.
        method: For a target, the name of the method that it belongs to.
        plan: The name of the one plan that it serves, or None if it serves all.
    """

    name: str
    part: str
    method: str | None = None
    plan: str | None = None

    @property
    def title(self) -> str:
        """Its name in logs and messages."""
        return self.name if self.plan is None else f"{self.plan}/{self.name}"


@dataclass(frozen=True)
class Epoch:
    """One point of a training curve. `best` is the epoch whose weights are kept so far; 0 is the start."""

    model: str
    number: int
    total: int
    train_loss: float
    validation_loss: float | None
    best: int


@dataclass(frozen=True)
class Attachments:
    """What a user adds to one network's `Trainer`, and the checkpoint that it resumes from."""

    loggers: list[Logger] = field(default_factory=list)
    callbacks: list[Callback] = field(default_factory=list)
    checkpoint: Path | None = None


@dataclass(frozen=True)
class Runtime:
    """The surroundings of a fit.

    Attributes:
        device: Where networks train and draw.
        on_epoch: Hears of every epoch.
        on_finish: Hears of a network's last epoch once more, when it is known to be the last.
        remember: Given a task and a function that does it, returns the weights. A cache goes here.
        attach: Gives a task's loggers and callbacks.
    """

    device: torch.device = field(default_factory=choose_device)
    on_epoch: Callable[[Epoch], None] = lambda epoch: None
    remember: Callable[[Task, Callable[[], State]], State] = lambda task, fit: fit()
    attach: Callable[[Task], Attachments] = lambda task: Attachments()
    on_finish: Callable[[Epoch], None] = lambda epoch: None
