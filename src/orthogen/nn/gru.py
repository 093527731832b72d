"""A recurrent encoder, whose cost grows with a stay's length and not with its square."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from orthogen.data.histories import Sequences, Shape
from orthogen.nn.encoder import Encoder
from orthogen.nn.readout import ReadoutEncoder, ReadoutSettings
from orthogen.validation import require_at_least


@dataclass
class GruSettings(ReadoutSettings):
    """The GRU encoder. Calling the settings builds one.

    Attributes:
        layers: Recurrent layers, one on top of another.
    """

    layers: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, self, "layers")

    def __call__(self, shape: Shape) -> Encoder:
        return GruEncoder(shape, self)


class GruEncoder(ReadoutEncoder):
    """Each token comes with the length of the gap before it, since gaps have no tokens."""

    def __init__(self, shape: Shape, settings: GruSettings) -> None:
        super().__init__()
        self.drop = nn.Dropout(settings.dropout)
        self.cell = nn.GRU(shape.token + 1, settings.width, settings.layers, batch_first=True)
        self.add_readout(shape, settings)

    def forward(self, sequences: Sequences) -> Tensor:
        steps = sequences.steps
        elapsed = steps.diff(prepend=torch.full_like(steps[:, :1], -1)).clamp(min=1)
        gap = elapsed[..., None].to(sequences.tokens.dtype).log()
        states = self.cell(torch.cat([self.drop(sequences.tokens), gap], -1))[0]
        return self.context(sequences.pick(states), sequences)
