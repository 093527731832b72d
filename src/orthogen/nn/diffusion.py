"""Conditional diffusion models: the paper's DDPM (Appendix G.2.2), and a cosine process."""

import math
from abc import abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor

from orthogen.nn.backbone import Backbone
from orthogen.nn.denoisers import GatedDenoiser, HyperDenoiser, SharedDenoiser
from orthogen.nn.layers import sinusoids
from orthogen.validation import require_at_least, require_one_of, require_share

DENOISERS = {"shared": SharedDenoiser, "gated": GatedDenoiser, "hyper": HyperDenoiser}


@dataclass
class DiffusionSettings:
    """The diffusion model. Calling the settings builds one.

    Attributes:
        schedule: `cosine` ends in pure noise; `linear` is the paper's.
        steps: Sampling steps, and for `linear` also the length of the chain.
        beta_start: The first variance of `linear`.
        beta_end: Its last. The paper's 0.02 stops short of noise.
        denoiser: `gated`, `shared`, or the paper's `hyper`.
        width: Hidden width of the denoiser.
        embedding: Width of the time embedding.
        repeats: The least number of noisings of each outcome in one score.
        rate: Its multiple of the learning rate. A denoiser is slow to learn a shape.
    """

    schedule: str = "cosine"
    steps: int = 16
    beta_start: float = 1e-4
    beta_end: float = 0.1
    denoiser: str = "gated"
    width: int = 48
    embedding: int = 6
    repeats: int = 4
    rate: float = 4.0

    def __post_init__(self) -> None:
        require_one_of(("cosine", "linear"), self, "schedule")
        require_one_of(tuple(DENOISERS), self, "denoiser")
        require_at_least(1, self, "steps", "width", "embedding", "repeats")
        require_share(self, "beta_start", "beta_end")
        require_at_least(1e-9, self, "rate")

    def __call__(self, context: int, outcomes: int) -> Backbone:
        kind = CosineDiffusion if self.schedule == "cosine" else LinearDiffusion
        return kind(context, outcomes, self)


class Diffusion(Backbone):
    def __init__(self, context: int, outcomes: int, settings: DiffusionSettings) -> None:
        super().__init__()
        self.settings = settings
        self.rate = settings.rate
        kind = DENOISERS[settings.denoiser]
        self.denoiser = kind(context, outcomes, settings.embedding, settings.width)

    def score(self, context: Tensor, y: Tensor) -> Tensor:
        rows, draws, _ = y.shape
        repeats = math.ceil(self.settings.repeats / draws)
        if repeats == 1:
            return self.score_once(context, y)
        return self.score_once(context, y.repeat(1, repeats, 1)).view(rows, repeats, draws).mean(1)

    @abstractmethod
    def score_once(self, context: Tensor, y: Tensor) -> Tensor:
        """The score at one random time per draw, (R, draws)."""


class LinearDiffusion(Diffusion):
    """Linear variances, the noise-prediction error of Eq. 24, and ancestral sampling."""

    signal: Tensor
    spread: Tensor
    times: Tensor

    def __init__(self, context: int, outcomes: int, settings: DiffusionSettings) -> None:
        super().__init__(context, outcomes, settings)
        betas = torch.linspace(settings.beta_start, settings.beta_end, settings.steps).double()
        kept = (1 - betas).cumprod(0)[:, None]
        times = sinusoids(torch.arange(settings.steps), settings.embedding)
        tables = {"signal": kept.sqrt(), "spread": (1 - kept).sqrt(), "times": times}
        for name, table in tables.items():
            self.register_buffer(name, table.float(), persistent=False)
        self.on_host = betas.float().tolist(), self.spread[:, 0].tolist()

    def score_once(self, context: Tensor, y: Tensor) -> Tensor:
        step = torch.randint(self.settings.steps, y.shape[:2], device=y.device)
        noise = torch.randn_like(y)
        lookup = torch.nn.functional.embedding
        z = lookup(step, self.signal) * y + lookup(step, self.spread) * noise
        return -(self.denoiser(context)(z, lookup(step, self.times)) - noise).square().mean(-1)

    def sample(self, context: Tensor, noise: Tensor, generator: torch.Generator) -> Tensor:
        denoise = self.denoiser(context)
        z = noise
        betas, spread = self.on_host
        for j in reversed(range(self.settings.steps)):
            z = z.sub(denoise(z, self.times[j]), alpha=betas[j] / spread[j])
            z /= math.sqrt(1 - betas[j])
            if j:
                fresh = torch.randn(z.shape, generator=generator).to(z.device)
                z.add_(fresh, alpha=math.sqrt(betas[j]) * spread[j - 1] / spread[j])
        return z


class CosineDiffusion(Diffusion):
    """z = cos(a) y + sin(a) noise for a in [0, pi / 2]. The network predicts v = dz / da.

    For a standard normal outcome the best prediction is 0. So the evidence lower bound (Eq. 20) is
    the normal log-density plus the integral of cot(a) (|v|^2 - |v - prediction|^2), which has little
    variance and stays comparable as the location and scale change. The sampling ODE is nearly at
    rest, and a few steps solve it without shrinking the draws.
    """

    likelihood = True

    def score_once(self, context: Tensor, y: Tensor) -> Tensor:
        rows, draws, outcomes = y.shape
        normal = -0.5 * (y.square().sum(-1) + outcomes * math.log(2 * math.pi))
        strata = torch.arange(draws, device=y.device) / draws
        share = (torch.rand(rows, 1, device=y.device) + strata) % 1
        angle = share[..., None] * (math.pi / 2)
        noise = torch.randn_like(y)
        cos = angle.cos()
        sin = angle.sin()
        time = self._embed(angle)
        noise = torch.stack([noise, -noise])
        # The prediction is sin(a) * slope, which cancels the pole of cot(a).
        slope = self.denoiser(context)(cos * y + sin * noise, time)
        gain = slope * (2 * (cos * noise - sin * y) - sin * slope)
        return normal + (gain.mean(0) * cos).sum(-1) * (math.pi / 2)

    def sample(self, context: Tensor, noise: Tensor, generator: torch.Generator) -> Tensor:
        denoise = self.denoiser(context)
        steps = self.settings.steps
        size = math.pi / 2 / steps
        angles = size * torch.arange(steps, 0, -1, device=noise.device)[:, None]
        z = noise
        previous = None
        for time, sin in zip(self._embed(angles), angles.sin(), strict=True):
            velocity = sin * denoise(z, time)
            step = velocity if previous is None else torch.lerp(previous, velocity, 1.5)
            z = z.sub(step, alpha=size)
            previous = velocity  # two-step Adams-Bashforth
        return z

    def _embed(self, angle: Tensor) -> Tensor:
        orders = torch.arange(1, self.settings.embedding + 1, device=angle.device)
        return (2 * orders * angle).cos() / orders.sqrt()
