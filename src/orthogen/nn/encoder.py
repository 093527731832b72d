"""What a history encoder must offer: one context vector for each history."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from pytorch_lightning import LightningModule
from torch import Tensor

from orthogen.data.histories import HistoryBatch, Sequences, Shape
from orthogen.errors import InputError


class Encoder(LightningModule, ABC):
    """Subclass this to add an encoder. It is built from a `Shape`, and trains inside its owner.

    Attributes:
        context_width: The width of a context.
        frequencies: Sine and cosine pairs of each past outcome in the linear start of its owner.
    """

    context_width: int
    frequencies = 8

    @abstractmethod
    def forward(self, sequences: Sequences) -> Tensor:
        """The context of each history, (R, context_width). No token after a history's end may reach it."""

    def read(self, batch: HistoryBatch) -> Tensor:
        """The contexts of a whole batch, in the precision of its inputs."""
        if batch.order is None:
            context = self(batch.groups[0])
        else:
            context = torch.cat([self(group) for group in batch.groups]).index_select(0, batch.order)
        return context.to(batch.summary.dtype)


EncoderFactory = Callable[[Shape], Encoder]


@torch.no_grad()
def require_sound(factory: EncoderFactory, shape: Shape) -> None:
    """Refuses an encoder that reads the future, which would fit well and predict nothing."""
    with torch.random.fork_rng([]):
        encoder = factory(shape)
        name = type(encoder).__name__
        if not isinstance(encoder, Encoder) or not hasattr(encoder, "context_width"):
            raise InputError(f"{name} must subclass orthogen.nn.encoder.Encoder, and set context_width.")
        for weight in encoder.eval().parameters():
            weight.add_(0.1 * torch.randn_like(weight))  # a layer that starts at zero would hide a leak
        before = Sequences(
            tokens=torch.randn(2, 4, shape.token),
            steps=torch.arange(4).repeat(2, 1),
            positions=torch.tensor([0, 1, 5]),
            summary=torch.randn(3, shape.summary),
        )
        tokens = before.tokens.clone()
        tokens[:, 2:] = 3 * torch.randn(2, 2, shape.token)
        first = encoder(before)
        second = encoder(before._replace(tokens=tokens))
    if first.shape != (3, encoder.context_width):
        raise InputError(
            f"Encoder {name} gave the shape {tuple(first.shape)} for 3 histories and a context_width of "
            f"{encoder.context_width}. Return one context for each, as `sequences.pick(states)` does."
        )
    if not torch.allclose(first, second, atol=1e-5):
        raise InputError(
            f"Encoder {name} reads tokens that come after a history's end, so it would see the outcome. "
            "Make it causal, and not random in evaluation mode."
        )
