"""Conditional laws of the outcome given a history: an encoder, and a head on top of it."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from orthogen.data.histories import HistoryBatch, Shape
from orthogen.nn.backbone import BackboneFactory
from orthogen.nn.encoder import EncoderFactory
from orthogen.nn.layers import Waves, zero_linear
from orthogen.nn.linear import Examples, FixedLinear

LOG_SCALE_RANGE = 5.0
WAVE_PRIOR = 0.3  # so that the penalty prefers a straight line to waves that imitate one
SMALLEST_VARIANCE = 1e-8


class HistoryNetwork(nn.Module, ABC):
    """An encoder and a head. Calling it on R histories gives one flat vector for each, their view."""

    def __init__(self, shape: Shape, encoder: EncoderFactory) -> None:
        super().__init__()
        self.shape = shape
        self.encoder = encoder(shape)

    def forward(self, batch: HistoryBatch) -> Tensor:
        return self.view(self.encoder.read(batch), batch.summary)

    @abstractmethod
    def view(self, context: Tensor, summary: Tensor) -> Tensor:
        """The head: all that the network says of each history, (R, width)."""


class Law(HistoryNetwork):
    """The law of the outcome given a history. Its methods take the views that calling it gives."""

    @abstractmethod
    def start(self, train: Examples, validation: Examples) -> None:
        """Fits the linear part, before gradient descent."""

    @abstractmethod
    def score(self, view: Tensor, y: Tensor, floor: Tensor | None = None) -> Tensor:
        """The score of y, (R, draws, D), as (R, draws). `floor`, (R, 1), bounds it from below."""

    @abstractmethod
    def sample(self, view: Tensor, noise: Tensor, generator: torch.Generator) -> Tensor:
        """Draws in the shape of `noise`, (R, draws, D)."""

    @abstractmethod
    def below(self, view: Tensor, y: Tensor) -> Tensor | None:
        """P(Y < y) for one outcome, (R, draws), or None where there is no closed form."""

    def pseudo_outcomes(self, view: Tensor, noise: Tensor, generator: torch.Generator) -> Tensor:
        """Labels under which a score has the mean that it has under this law."""
        return self.sample(view, noise, generator)


def floored(score: Tensor, floor: Tensor | None) -> Tensor:
    return score if floor is None else score.clamp(min=floor)


class BackboneLaw(Law):
    """The backbone on the outcome's own scale, as in the paper."""

    def __init__(self, shape: Shape, encoder: EncoderFactory, backbone: BackboneFactory) -> None:
        super().__init__(shape, encoder)
        self.backbone = backbone(self.encoder.context_width, shape.outcomes)

    def view(self, context: Tensor, summary: Tensor) -> Tensor:
        return context

    def start(self, train: Examples, validation: Examples) -> None:
        """There is no linear part."""

    def score(self, view: Tensor, y: Tensor, floor: Tensor | None = None) -> Tensor:
        return floored(self.backbone.score(view, y), floor)

    def sample(self, view: Tensor, noise: Tensor, generator: torch.Generator) -> Tensor:
        return self.backbone.sample(view, noise, generator)

    def below(self, view: Tensor, y: Tensor) -> Tensor | None:
        return self.backbone.cdf(view, y)


class ScaledLaw(BackboneLaw):
    """Y = location(H) + factor(H) Z with Z from the backbone, so that tails follow the history.

    The factor is lower triangular: a fixed one from the linear model's residuals, times a learned
    one. The backbone is left with the shape alone.
    """

    factor: Tensor
    whitener: Tensor

    def __init__(self, shape: Shape, encoder: EncoderFactory, backbone: BackboneFactory) -> None:
        super().__init__(shape, encoder, backbone)
        outcomes = shape.outcomes
        width = self.encoder.context_width
        self.sizes = [outcomes, outcomes, outcomes**2 * (outcomes > 1), width]
        self.head = zero_linear(width, sum(self.sizes[:-1]))
        self.waves = Waves(shape, self.encoder.frequencies)
        self.linear = FixedLinear(shape.summary + self.waves.width, outcomes)
        self.register_buffer("factor", torch.eye(outcomes))
        self.register_buffer("whitener", torch.eye(outcomes))

    def view(self, context: Tensor, summary: Tensor) -> Tensor:
        shift, stretch, shear = self.head(context).split(self.sizes[:-1], -1)
        location = torch.addmm(self.linear(self._basis(summary)), shift, self.factor.T)
        stretch = LOG_SCALE_RANGE * (stretch / LOG_SCALE_RANGE).tanh()
        return torch.cat([location, stretch, shear, context], -1)

    def start(self, train: Examples, validation: Examples) -> None:
        train = train._replace(x=self._basis(train.x))
        validation = validation._replace(x=self._basis(validation.x))
        covariance = self.linear.fit_ridge(train, validation)
        jitter = SMALLEST_VARIANCE + 1e-6 * covariance.diag()
        self.factor.copy_(torch.linalg.cholesky(covariance + jitter.diag()))
        self.whitener.copy_(self.factor.inverse())

    def score(self, view: Tensor, y: Tensor, floor: Tensor | None = None) -> Tensor:
        z, stretch, context = self._standardise(view, y)
        if self.backbone.likelihood:
            score = self.backbone.score(context, z)
        else:  # a denoising error cannot judge a scale, so a Gaussian score does
            score = self.backbone.score(context, z.detach()) - 0.5 * z.square().sum(-1)
        return floored(score - stretch.sum(-1, keepdim=True), floor) - self.factor.diag().log().sum()

    def sample(self, view: Tensor, noise: Tensor, generator: torch.Generator) -> Tensor:
        location, stretch, shear, context = view.split(self.sizes, -1)
        z = self.backbone.sample(context, noise, generator) * stretch.exp()[:, None]
        if self.shape.outcomes > 1:
            upper = self._upper(shear)
            z = torch.linalg.solve_triangular(upper, z, upper=True, left=False, unitriangular=True)
        return location[:, None] + z @ self.factor.T

    def below(self, view: Tensor, y: Tensor) -> Tensor | None:
        z, _, context = self._standardise(view, y)
        return self.backbone.cdf(context, z)

    def _standardise(self, view: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        location, stretch, shear, context = view.split(self.sizes, -1)
        z = (y - location[:, None]) @ self.whitener.T
        if self.shape.outcomes > 1:
            z = torch.baddbmm(z, z, self._upper(shear))
        return z * (-stretch).exp()[:, None], stretch, context

    def _basis(self, summary: Tensor) -> Tensor:
        return torch.cat([summary, WAVE_PRIOR * self.waves(summary)], -1)

    def _upper(self, shear: Tensor) -> Tensor:
        return shear.reshape(-1, self.shape.outcomes, self.shape.outcomes).triu(1)


class BernoulliLaw(Law):
    """One binary outcome, whatever the backbone."""

    def __init__(self, shape: Shape, encoder: EncoderFactory) -> None:
        super().__init__(shape, encoder)
        self.linear = FixedLinear(shape.summary, 1)
        self.head = zero_linear(self.encoder.context_width, 1)

    def view(self, context: Tensor, summary: Tensor) -> Tensor:
        return self.linear(summary) + self.head(context)

    def start(self, train: Examples, validation: Examples) -> None:
        risk = train.y.mean(1)
        share = (train.weight / train.weight.sum())[:, None]
        self.linear.fit_convex(
            train.x,
            lambda logit: binary_cross_entropy_with_logits(logit, risk, share, reduction="sum"),
            rows=1 / float(share.square().sum()),
        )

    def score(self, view: Tensor, y: Tensor, floor: Tensor | None = None) -> Tensor:
        # Each class is floored on its own, which keeps the score linear in y.
        logsigmoid = torch.nn.functional.logsigmoid
        event = floored(logsigmoid(view), floor)
        no_event = floored(logsigmoid(-view), floor)
        return y[..., 0] * event + (1 - y[..., 0]) * no_event

    def sample(self, view: Tensor, noise: Tensor, generator: torch.Generator) -> Tensor:
        return (torch.special.ndtr(noise) < view.sigmoid()[:, None]).float()

    def below(self, view: Tensor, y: Tensor) -> Tensor | None:
        risk = view.sigmoid()
        y = y[..., 0]
        return (y > 0) * (1 - risk) + (y > 1) * risk

    def pseudo_outcomes(self, view: Tensor, noise: Tensor, generator: torch.Generator) -> Tensor:
        """The risk itself: the score is linear in y, so this removes the Monte Carlo error."""
        return view.sigmoid()[:, None].expand_as(noise)
