"""Denoising networks. Each turns contexts into a function of the noisy outcome and the time."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from orthogen.nn.layers import ZeroLinear

QUIET_BIAS = 0.05  # a louder one moves the units out of the range in which they bend

Denoise = Callable[[Tensor, Tensor], Tensor]
"""Maps z, (R, draws, D), and a time embedding, (R, draws, E) or (E,), to (R, draws, D)."""


def product(offset: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """offset + first @ second. With an inner size of 1, broadcasting is several times faster."""
    return (torch.addcmul if first.shape[-1] == 1 else torch.baddbmm)(offset, first, second)


class HyperDenoiser(nn.Module):
    """A two-layer MLP all of whose weights a hypernetwork emits from the context (G.2.2)."""

    def __init__(self, context: int, outcomes: int, embedding: int, width: int) -> None:
        super().__init__()
        self.sizes = [outcomes * width, embedding * width, width, width * outcomes, outcomes]
        self.width = width
        self.hyper = nn.Sequential(nn.Linear(context, width), nn.ELU(), nn.Linear(width, sum(self.sizes)))

    def forward(self, context: Tensor) -> Denoise:
        rows = len(context)
        from_z, from_time, bias, out, out_bias = self.hyper(context).split(self.sizes, -1)
        from_z = from_z.view(rows, self.width, -1)
        from_time = from_time.view(rows, self.width, -1)
        out = out.view(rows, -1, self.width)

        def denoise(z: Tensor, time: Tensor) -> Tensor:
            timed = from_time @ time.mT if time.dim() == 3 else (from_time @ time)[..., None]
            hidden = product(timed.add_(bias[..., None]), from_z, z.mT).relu_()
            return torch.baddbmm(out_bias[..., None], out, hidden).mT

        return denoise


class SharedDenoiser(nn.Module):
    """A deeper MLP with shared weights; the hypernetwork emits only its first layer's bias."""

    def __init__(self, context: int, outcomes: int, embedding: int, width: int) -> None:
        super().__init__()
        self.hyper = nn.Linear(context, width)
        self.from_z = nn.Linear(outcomes, width, bias=False)
        self.from_time = nn.Linear(embedding, width, bias=False)
        self.hidden = nn.Linear(width, width)
        self.out = ZeroLinear(width, outcomes)

    def forward(self, context: Tensor) -> Denoise:
        bias = self.hyper(context)[:, None]

        def denoise(z: Tensor, time: Tensor) -> Tensor:
            hidden = self.from_z(z).add_(bias + self.from_time(time))
            return self.out(silu(self.hidden(silu(hidden))))

        return denoise


class GatedDenoiser(SharedDenoiser):
    """The context also scales each hidden unit, so one network can give shapes that differ widely."""

    def __init__(self, context: int, outcomes: int, embedding: int, width: int) -> None:
        super().__init__(context, outcomes, embedding, width)
        self.gains = ZeroLinear(context, width)

    def forward(self, context: Tensor) -> Denoise:
        bias = QUIET_BIAS * self.hyper(context)[:, None]
        gain = 1 + self.gains(context)[:, None]

        def denoise(z: Tensor, time: Tensor) -> Tensor:
            hidden = self.from_z(z).add_(bias + self.from_time(time))
            return self.out(silu(self.hidden(silu(hidden))) * gain)

        return denoise
