"""The causal transformer that turns a history into a context vector (Appendix G.1)."""

import math
from dataclasses import dataclass

import torch
from pytorch_lightning import LightningModule
from torch import Tensor, nn
from torch.nn.functional import dropout, scaled_dot_product_attention

from orthogen.data.histories import Rows, Shape
from orthogen.errors import InputError
from orthogen.validation import require_at_least, require_share

WAVE_SPACING = 0.5  # radians per SD
COVARIATE_WAVES = 3
INPUT_RANGE = 4.0  # the MLP sees outliers squashed, so that it does not extrapolate wildly
QUIET_START = 0.2  # the first gate of every input but the latest token


@dataclass
class EncoderSettings:
    """The history encoder.

    Attributes:
        width: The transformer's model dimension.
        heads: Attention heads; they must divide `width`.
        feedforward: Hidden width inside the block.
        dropout: On the input embedding and in the block.
        readout: Width of the transformer's output.
        local_width: Width of an MLP that joins the readout with the history's summary. With 0
            the readout is the context, as in the paper.
        frequencies: Sine and cosine pairs of each past outcome; a covariate gets at most 3.
        context_noise: SD of noise added to the context in training.
    """

    width: int = 16
    heads: int = 1
    feedforward: int = 16
    dropout: float = 0.0
    readout: int = 8
    local_width: int = 64
    frequencies: int = 8
    context_noise: float = 0.0

    def __post_init__(self) -> None:
        require_at_least(1, self, "width", "heads", "feedforward", "readout")
        require_at_least(0, self, "local_width", "frequencies", "context_noise")
        require_share(self, "dropout")
        if self.width % self.heads:
            raise InputError(f"heads ({self.heads}) must divide the encoder's width ({self.width}).")


def sinusoids(positions: Tensor, width: int) -> Tensor:
    """The fixed sinusoidal embedding of each position, (..., width)."""
    column = torch.arange(width, device=positions.device)
    rate = 10000.0 ** (-(column - column % 2) / width)
    return torch.sin(positions[..., None] * rate + (column % 2) * (math.pi / 2))


class CausalBlock(nn.Module):
    """A post-norm transformer block. All that follows attention runs on the wanted rows only."""

    def __init__(self, settings: EncoderSettings) -> None:
        super().__init__()
        width = settings.width
        self.heads, self.dropout = settings.heads, settings.dropout
        self.project = nn.Linear(width, 3 * width)
        self.mix = nn.Linear(width, width)
        self.expand = nn.Linear(width, settings.feedforward)
        self.contract = nn.Linear(settings.feedforward, width)
        self.first_norm, self.second_norm = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(self, x: Tensor, valid: Tensor, index: Tensor) -> Tensor:
        """Maps (B, T, width) to the outputs at the flat positions `index`, (R, width)."""
        patients, steps, width = x.shape
        heads = self.project(x).view(patients, steps, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        query, key, value = heads.unbind()
        if bool((valid[:, 1:] > valid[:, :-1]).any()):
            itself = torch.eye(steps, dtype=torch.bool, device=x.device)
            visible = (valid[:, None, None] | itself).tril()
            attended = scaled_dot_product_attention(query, key, value, visible)
        else:  # without gaps, causality alone hides the padding
            attended = scaled_dot_product_attention(query, key, value, is_causal=True)
        attended = attended.transpose(1, 2).reshape(-1, width).index_select(0, index)
        x = x.view(-1, width).index_select(0, index)
        x = self.first_norm(x + self.drop(self.mix(attended)))
        return self.second_norm(x + self.drop(self.contract(self.drop(self.expand(x).relu()))))

    def drop(self, x: Tensor) -> Tensor:
        return dropout(x, self.dropout) if self.training and self.dropout else x


class Gate(nn.Module):
    """Scales each input. Under weight decay, inputs that do not help fade out."""

    def __init__(self, start: Tensor) -> None:
        super().__init__()
        self.weight = nn.Parameter(start)

    def forward(self, x: Tensor) -> Tensor:
        return x * self.weight


class Waves(nn.Module):
    """Sines and cosines of the latest values: a basis for smooth curves in each of them."""

    rates: Tensor
    offsets: Tensor

    def __init__(self, shape: Shape, frequencies: int) -> None:
        super().__init__()
        rates = WAVE_SPACING * torch.arange(1, frequencies + 1)
        columns = [rates] * shape.past_outcomes + [rates[:COVARIATE_WAVES]] * shape.covariates
        spread = torch.block_diag(torch.empty(0, 0), *(column[None] for column in columns))
        offsets = torch.tensor([0, math.pi / 2]).repeat_interleave(spread.shape[1])
        self.register_buffer("rates", spread.repeat(1, 2), persistent=False)
        self.register_buffer("offsets", offsets, persistent=False)

    def forward(self, summary: Tensor) -> Tensor:
        return torch.addmm(self.offsets, summary[:, : len(self.rates)], self.rates).sin_()


class LocalNetwork(nn.Module):
    """Joins the readout with the summary, which keeps the latest values exact."""

    def __init__(self, shape: Shape, settings: EncoderSettings) -> None:
        super().__init__()
        self.waves, width = Waves(shape, settings.frequencies), settings.local_width
        start = torch.full((shape.summary + settings.readout + len(self.waves.offsets),), QUIET_START)
        start[: shape.token] = 1.0
        self.layers = nn.Sequential(
            Gate(start), nn.Linear(len(start), width), nn.SiLU(), nn.Linear(width, width), nn.SiLU()
        )

    def forward(self, readout: Tensor, summary: Tensor) -> Tensor:
        tamed = INPUT_RANGE * (summary / INPUT_RANGE).tanh()
        return self.layers(torch.cat([tamed, readout, self.waves(summary)], -1))


class HistoryEncoder(LightningModule):
    """One causal pass over each trajectory serves all its origins. It trains inside its owner."""

    def __init__(self, shape: Shape, settings: EncoderSettings) -> None:
        super().__init__()
        self.settings = settings
        self.embed = nn.Linear(shape.token, settings.width)
        self.block = CausalBlock(settings)
        self.readout = nn.Linear(settings.width, settings.readout)
        self.local = LocalNetwork(shape, settings) if settings.local_width else None
        self.context_width = settings.local_width or settings.readout
        self.positions = torch.empty(0)

    def forward(self, rows: Rows) -> Tensor:
        """The context of each row, (R, context_width)."""
        steps, device = rows.tokens.shape[1], rows.tokens.device
        if len(self.positions) != steps or self.positions.device != device:
            self.positions = sinusoids(torch.arange(steps, device=device), self.settings.width)
        x = self.block.drop(self.embed(rows.tokens) + self.positions)
        context = self.readout(self.block(x, rows.valid, rows.index)).relu()
        if self.local is not None:
            context = self.local(context, rows.summary)
        if self.training and self.settings.context_noise:
            context = context.add(torch.randn_like(context), alpha=self.settings.context_noise)
        return context
