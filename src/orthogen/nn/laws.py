"""Conditional laws of the outcome given a history: an encoder, and a head on top of it."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from orthogen.nn.backbone import BackboneFactory, zero_linear
from orthogen.nn.encoder import EncoderSettings, HistoryEncoder
from orthogen.nn.histories import Rows, Shape
from orthogen.nn.linear import Examples, FixedLinear

LOG_SCALE_RANGE = 5.0
SMALLEST_SCALE = 1e-4


class Law(nn.Module, ABC):
    """Calling a law on R rows gives one flat vector per row, which the other methods take."""

    def __init__(self, shape: Shape, encoder: EncoderSettings) -> None:
        super().__init__()
        self.shape = shape
        self.encoder = HistoryEncoder(shape, encoder)
        self.linear = FixedLinear(shape.summary, shape.outcomes)

    @abstractmethod
    def start(self, train: Examples, validation: Examples) -> None:
        """Fits the linear part, before gradient descent."""

    @abstractmethod
    def score(self, encoded: Tensor, y: Tensor, floor: Tensor | None = None) -> Tensor:
        """The score of y, (R, draws, D), as (R, draws). `floor`, (R, 1), bounds it from below."""

    @abstractmethod
    def sample(self, encoded: Tensor, noise: Tensor, generator: torch.Generator) -> Tensor:
        """Draws in the shape of `noise`, (R, draws, D)."""

    @abstractmethod
    def below(self, encoded: Tensor, y: Tensor) -> Tensor | None:
        """P(Y < y) for one outcome, (R, draws), or None where there is no closed form."""

    def pseudo_outcomes(self, encoded: Tensor, noise: Tensor, generator: torch.Generator) -> Tensor:
        """Labels under which a score has the mean that it has under this law."""
        return self.sample(encoded, noise, generator)


def floored(score: Tensor, floor: Tensor | None) -> Tensor:
    return score if floor is None else score.clamp(min=floor)


class BackboneLaw(Law):
    """The backbone on the outcome's own scale, as in the paper."""

    def __init__(self, shape: Shape, encoder: EncoderSettings, backbone: BackboneFactory) -> None:
        super().__init__(shape, encoder)
        self.backbone = backbone(self.encoder.context_width, shape.outcomes)

    def forward(self, rows: Rows) -> Tensor:
        return self.encoder(rows)

    def start(self, train: Examples, validation: Examples) -> None:
        """There is no linear part."""

    def score(self, encoded: Tensor, y: Tensor, floor: Tensor | None = None) -> Tensor:
        return floored(self.backbone.score(encoded, y), floor)

    def sample(self, encoded: Tensor, noise: Tensor, generator: torch.Generator) -> Tensor:
        return self.backbone.sample(encoded, noise, generator)

    def below(self, encoded: Tensor, y: Tensor) -> Tensor | None:
        return self.backbone.cdf(encoded, y)


class ScaledLaw(BackboneLaw):
    """Y = location(H) + scale(H) * Z with Z from the backbone, so that tails follow the history."""

    unit: Tensor

    def __init__(self, shape: Shape, encoder: EncoderSettings, backbone: BackboneFactory) -> None:
        super().__init__(shape, encoder, backbone)
        self.head = zero_linear(self.encoder.context_width, 2 * shape.outcomes)
        self.register_buffer("unit", torch.ones(shape.outcomes))

    def forward(self, rows: Rows) -> Tensor:
        context = self.encoder(rows)
        shift, stretch = self.head(context).chunk(2, -1)
        location = torch.addcmul(self.linear(rows.summary), shift, self.unit)
        return torch.cat([location, LOG_SCALE_RANGE * (stretch / LOG_SCALE_RANGE).tanh(), context], -1)

    def start(self, train: Examples, validation: Examples) -> None:
        self.unit.copy_(self.linear.fit_ridge(train, validation).clamp(min=SMALLEST_SCALE))

    def score(self, encoded: Tensor, y: Tensor, floor: Tensor | None = None) -> Tensor:
        location, stretch, context = self._parts(encoded)
        residual = (y - location) * ((-stretch).exp() / self.unit)
        if self.backbone.likelihood:
            score = self.backbone.score(context, residual)
        else:  # a denoising error cannot judge a scale, so a Gaussian score does
            score = self.backbone.score(context, residual.detach()) - 0.5 * residual.square().sum(-1)
        return floored(score - stretch.sum(-1), floor) - self.unit.log().sum()

    def sample(self, encoded: Tensor, noise: Tensor, generator: torch.Generator) -> Tensor:
        location, stretch, context = self._parts(encoded)
        return location + stretch.exp() * self.unit * self.backbone.sample(context, noise, generator)

    def below(self, encoded: Tensor, y: Tensor) -> Tensor | None:
        location, stretch, context = self._parts(encoded)
        return self.backbone.cdf(context, (y - location) / (stretch.exp() * self.unit))

    def _parts(self, encoded: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        outcomes = self.shape.outcomes
        location, stretch, context = encoded.split([outcomes, outcomes, self.head.in_features], -1)
        return location[:, None], stretch[:, None], context


class BernoulliLaw(Law):
    """One binary outcome, whatever the backbone."""

    def __init__(self, shape: Shape, encoder: EncoderSettings) -> None:
        super().__init__(shape, encoder)
        self.head = zero_linear(self.encoder.context_width, 1)

    def forward(self, rows: Rows) -> Tensor:
        return self.linear(rows.summary) + self.head(self.encoder(rows))

    def start(self, train: Examples, validation: Examples) -> None:
        risk, share = train.y.mean(1), (train.weight / train.weight.sum())[:, None]
        self.linear.fit_convex(
            train.x,
            lambda logit: binary_cross_entropy_with_logits(logit, risk, share, reduction="sum"),
            penalty=2 * float(share.square().sum()),
        )

    def score(self, encoded: Tensor, y: Tensor, floor: Tensor | None = None) -> Tensor:
        # Each class is floored on its own, which keeps the score linear in y.
        logsigmoid = torch.nn.functional.logsigmoid
        event, no_event = floored(logsigmoid(encoded), floor), floored(logsigmoid(-encoded), floor)
        return y[..., 0] * event + (1 - y[..., 0]) * no_event

    def sample(self, encoded: Tensor, noise: Tensor, generator: torch.Generator) -> Tensor:
        return (torch.special.ndtr(noise) < encoded.sigmoid()[:, None]).float()

    def below(self, encoded: Tensor, y: Tensor) -> Tensor | None:
        risk, y = encoded.sigmoid(), y[..., 0]
        return (y > 0) * (1 - risk) + (y > 1) * risk

    def pseudo_outcomes(self, encoded: Tensor, noise: Tensor, generator: torch.Generator) -> Tensor:
        """The risk itself: the score is linear in y, so this removes the Monte Carlo error."""
        return encoded.sigmoid()[:, None].expand_as(noise)
