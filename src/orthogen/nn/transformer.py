"""The causal transformer that turns a history into a context vector (Appendix G.1)."""

from dataclasses import dataclass

from torch import Tensor, nn
from torch.nn.functional import dropout, scaled_dot_product_attention

from orthogen.data.histories import Sequences, Shape
from orthogen.errors import InputError
from orthogen.nn.encoder import Encoder
from orthogen.nn.layers import SmallLinear, sinusoid_waves
from orthogen.nn.readout import ReadoutEncoder, ReadoutSettings
from orthogen.validation import require_at_least


@dataclass
class TransformerSettings(ReadoutSettings):
    """The transformer encoder. Calling the settings builds one.

    Attributes:
        heads: Attention heads; they must divide `width`.
        feedforward: Hidden width inside the block.
    """

    heads: int = 1
    feedforward: int = 16

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, self, "heads", "feedforward")
        if self.width % self.heads:
            raise InputError(f"heads ({self.heads}) must divide the encoder's width ({self.width}).")

    def __call__(self, shape: Shape) -> Encoder:
        return TransformerEncoder(shape, self)


class CausalBlock(nn.Module):
    """A post-norm transformer block. All that follows attention runs on the wanted positions only."""

    def __init__(self, settings: TransformerSettings) -> None:
        super().__init__()
        width = settings.width
        self.heads = settings.heads
        self.dropout = settings.dropout
        self.project = SmallLinear(width, 3 * width)
        self.mix = SmallLinear(width, width)
        self.expand = SmallLinear(width, settings.feedforward)
        self.contract = SmallLinear(settings.feedforward, width)
        self.first_norm = nn.LayerNorm(width)
        self.second_norm = nn.LayerNorm(width)

    def forward(self, x: Tensor, positions: Tensor) -> Tensor:
        """Maps (B, T, width) to the outputs at the flat `positions`, (R, width)."""
        patients, length, width = x.shape
        heads = self.project(x).view(patients, length, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        query, key, value = heads.unbind()
        attended = scaled_dot_product_attention(query, key, value, is_causal=True)
        attended = attended.transpose(1, 2).reshape(-1, width).index_select(0, positions)
        x = x.view(-1, width).index_select(0, positions)
        x = self.first_norm(x + self.drop(self.mix(attended)))
        hidden = self.drop(self.expand(x).relu())
        return self.second_norm(x + self.drop(self.contract(hidden)))

    def drop(self, x: Tensor) -> Tensor:
        return dropout(x, self.dropout) if self.training and self.dropout else x


class TransformerEncoder(ReadoutEncoder):
    """One causal pass over a patient's rows serves all their histories."""

    rates: Tensor
    phases: Tensor

    def __init__(self, shape: Shape, settings: TransformerSettings) -> None:
        super().__init__()
        self.embed = SmallLinear(shape.token, settings.width)
        self.block = CausalBlock(settings)
        self.add_readout(shape, settings)
        rates, phases = sinusoid_waves(settings.width)
        self.register_buffer("rates", rates, persistent=False)
        self.register_buffer("phases", phases, persistent=False)

    def forward(self, sequences: Sequences) -> Tensor:
        x = self.embed(sequences.tokens) + (sequences.steps[..., None] * self.rates).add_(self.phases).sin_()
        state = self.block(self.block.drop(x), sequences.positions)
        return self.context(state, sequences)
