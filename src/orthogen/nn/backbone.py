"""What a generative backbone must offer: a score and a sampler."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor, nn


class Backbone(nn.Module, ABC):
    """A conditional law of D outcomes. Subclass this to add a backbone.

    It is built from the context's width and D. Contexts are (R, width); outcomes are (R, draws, D).

    Attributes:
        likelihood: Whether `score` is the exact log-density.
        rate: Its multiple of the learning rate, on top of the trainer's `backbone_rate`.
    """

    likelihood = False
    rate = 1.0

    @abstractmethod
    def score(self, context: Tensor, y: Tensor) -> Tensor:
        """The score l of Appendix B, where higher is better, (R, draws)."""

    @abstractmethod
    def sample(self, context: Tensor, noise: Tensor, generator: torch.Generator) -> Tensor:
        """Turns standard normal `noise` into draws. More randomness comes from `generator`."""

    def cdf(self, context: Tensor, y: Tensor) -> Tensor | None:
        """P(Y <= y) for one outcome, (R, draws), or None where there is no closed form."""
        return None


BackboneFactory = Callable[[int, int], Backbone]
"""Builds a backbone from the context's width and the number of outcomes."""
