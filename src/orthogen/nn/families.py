"""Families of distributions of the outcome. A network's view of a history picks one member."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from orthogen.nn.backbone import Backbone

LOG_SCALE_RANGE = 5.0
SMALLEST_VARIANCE = 1e-8


class Family(nn.Module, ABC):
    """A view is a location, a spread and a context, side by side. Any of them may be empty.

    Attributes:
        sizes: The widths of the three.
    """

    sizes: list[int]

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
        """Labels under which a score has the mean that it has under this distribution."""
        return self.sample(view, noise, generator)

    def view(self, location: Tensor, spread: Tensor, context: Tensor) -> Tensor:
        return torch.cat([location, spread, context[..., : self.sizes[-1]]], -1)


def floored(score: Tensor, floor: Tensor | None) -> Tensor:
    return score if floor is None else score.clamp(min=floor)


def cholesky_factor(covariance: Tensor) -> Tensor:
    jitter = SMALLEST_VARIANCE + 1e-6 * covariance.diag()
    return torch.linalg.cholesky(covariance + jitter.diag())


class Plain(Family):
    """The backbone on the outcome's own scale, as in the paper."""

    def __init__(self, backbone: Backbone, context: int) -> None:
        super().__init__()
        self.backbone = backbone
        self.sizes = [0, 0, context]

    def score(self, view: Tensor, y: Tensor, floor: Tensor | None = None) -> Tensor:
        return floored(self.backbone.score(view, y), floor)

    def sample(self, view: Tensor, noise: Tensor, generator: torch.Generator) -> Tensor:
        return self.backbone.sample(view, noise, generator)

    def below(self, view: Tensor, y: Tensor) -> Tensor | None:
        return self.backbone.cdf(view, y)


class Scaled(Family):
    """Y = location + factor Z with Z from the backbone, so that tails follow the history.

    The factor is lower triangular: a fixed one from a linear model's residuals, times one that the
    spread gives, as a log-scale for each outcome and then a shear. The backbone is left with the shape.
    """

    factor: Tensor
    whitener: Tensor

    def __init__(self, backbone: Backbone, context: int, outcomes: int) -> None:
        super().__init__()
        self.backbone = backbone
        self.outcomes = outcomes
        self.parts = [outcomes, outcomes, outcomes**2 * (outcomes > 1), context]
        self.sizes = [outcomes, outcomes + self.parts[2], context]
        self.register_buffer("factor", torch.eye(outcomes))
        self.register_buffer("whitener", torch.eye(outcomes))

    def start(self, covariance: Tensor) -> None:
        """Makes this the covariance at a spread of zero."""
        self.factor.copy_(cholesky_factor(covariance))
        self.whitener.copy_(self.factor.inverse())

    def spread_for(self, covariance: Tensor) -> Tensor:
        """The spread that gives this covariance."""
        relative = self.whitener.to(covariance) @ cholesky_factor(covariance)
        scale = relative.diag()
        shear = (scale[:, None] * relative.inverse()).T.triu(1)
        return torch.cat([scale.log(), shear.flatten()[: self.parts[2]]])

    def view(self, location: Tensor, spread: Tensor, context: Tensor) -> Tensor:
        stretch, shear = spread.split(self.parts[1:3], -1)
        stretch = LOG_SCALE_RANGE * (stretch / LOG_SCALE_RANGE).tanh()
        return torch.cat([location, stretch, shear, context], -1)

    def score(self, view: Tensor, y: Tensor, floor: Tensor | None = None) -> Tensor:
        z, stretch, context = self._standardise(view, y)
        if self.backbone.likelihood:
            score = self.backbone.score(context, z)
        else:  # a denoising error cannot judge a scale, so a Gaussian score does
            score = self.backbone.score(context, z.detach()) - 0.5 * z.square().sum(-1)
        return floored(score - stretch.sum(-1, keepdim=True), floor) - self.factor.diag().log().sum()

    def sample(self, view: Tensor, noise: Tensor, generator: torch.Generator) -> Tensor:
        location, stretch, shear, context = view.split(self.parts, -1)
        z = self.backbone.sample(context, noise, generator) * stretch.exp()[:, None]
        if self.outcomes > 1:
            upper = self._upper(shear)
            z = torch.linalg.solve_triangular(upper, z, upper=True, left=False, unitriangular=True)
        return location[:, None] + z @ self.factor.T

    def below(self, view: Tensor, y: Tensor) -> Tensor | None:
        z, _, context = self._standardise(view, y)
        return self.backbone.cdf(context, z)

    def _standardise(self, view: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        location, stretch, shear, context = view.split(self.parts, -1)
        z = (y - location[:, None]) @ self.whitener.T
        if self.outcomes > 1:
            z = torch.baddbmm(z, z, self._upper(shear))
        return z * (-stretch).exp()[:, None], stretch, context

    def _upper(self, shear: Tensor) -> Tensor:
        return shear.reshape(-1, self.outcomes, self.outcomes).triu(1)


class Bernoulli(Family):
    """One binary outcome, whatever the backbone. Its location is the logit."""

    def __init__(self) -> None:
        super().__init__()
        self.sizes = [1, 0, 0]

    def score(self, view: Tensor, y: Tensor, floor: Tensor | None = None) -> Tensor:
        # Each class is floored on its own, which keeps the score linear in y.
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
