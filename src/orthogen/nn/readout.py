"""What the built-in encoders do after their pass over the sequence."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from orthogen.data.histories import Sequences, Shape
from orthogen.nn.encoder import Encoder
from orthogen.nn.layers import Gate, SmallLinear, Waves
from orthogen.nn.responses import Responses
from orthogen.validation import require_at_least, require_share

INPUT_RANGE = 4.0  # the MLP sees outliers squashed, so that it does not extrapolate wildly
QUIET_START = 0.2  # the first gate of every input but the latest token


@dataclass
class ReadoutSettings:
    """What the built-in encoders have in common.

    Attributes:
        width: Of the state that each token gets.
        dropout: On the input embedding, and in the transformer's block.
        readout: Width of a history's state after one more layer.
        local_width: Width of an MLP that joins the readout with the history's summary. With 0
            the readout is the context, as in the paper.
        frequencies: Sine and cosine pairs of each past outcome; a covariate gets at most 3.
        context_noise: SD of noise added to the context in training.
        responses: Whether the MLP is told how the patient's outcomes have moved after each level.
    """

    width: int = 16
    dropout: float = 0.0
    readout: int = 8
    local_width: int = 64
    frequencies: int = 8
    context_noise: float = 0.0
    responses: bool = True

    def __post_init__(self) -> None:
        require_at_least(1, self, "width", "readout")
        require_at_least(0, self, "local_width", "frequencies", "context_noise")
        require_share(self, "dropout")


class LocalNetwork(nn.Module):
    """Joins the readout with the summary, which keeps the latest values exact."""

    def __init__(self, shape: Shape, settings: ReadoutSettings) -> None:
        super().__init__()
        width = settings.local_width
        self.waves = Waves.of_summary(shape, settings.frequencies)
        self.responses = Responses(shape) if settings.responses and shape.past_outcomes else None
        inputs = shape.summary + settings.readout + self.waves.width
        start = torch.full((inputs + (self.responses.width if self.responses else 0),), QUIET_START)
        start[: shape.token] = 1.0
        self.layers = nn.Sequential(
            Gate(start), nn.Linear(len(start), width), nn.SiLU(), nn.Linear(width, width), nn.SiLU()
        )

    def forward(self, readout: Tensor, sequences: Sequences) -> Tensor:
        summary = sequences.summary
        layers: Any = self.layers
        gate, first, *rest = layers
        parts = [INPUT_RANGE * (summary / INPUT_RANGE).tanh(), readout, self.waves(summary)]
        if self.responses:
            parts.append(self.responses(sequences))
        # Gating the weights part by part spares the gradients of the fixed inputs, which are most.
        weights = gate(first.weight).split([part.shape[1] for part in parts], 1)
        hidden = first.bias
        for part, weight in zip(parts, weights, strict=True):
            hidden = torch.addmm(hidden, part, weight.T)
        for layer in rest:
            hidden = layer(hidden)
        return hidden


class ReadoutEncoder(Encoder):
    """An encoder that turns each history's state into its context as `ReadoutSettings` say."""

    def add_readout(self, shape: Shape, settings: ReadoutSettings) -> None:
        self.readout = SmallLinear(settings.width, settings.readout)
        self.local = LocalNetwork(shape, settings) if settings.local_width else None
        self.context_width = settings.local_width or settings.readout
        self.frequencies = settings.frequencies
        self.context_noise = settings.context_noise

    def context(self, state: Tensor, sequences: Sequences) -> Tensor:
        context = self.readout(state).relu()
        if self.local is not None:
            context = self.local(context, sequences)
        if self.training and self.context_noise:
            context = context.add(torch.randn_like(context), alpha=self.context_noise)
        return context
