"""Conditional laws of the outcome given a history: an encoder, a head, and a family of distributions."""

from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor, nn

from orthogen.data.cohort import Cohort
from orthogen.data.histories import Courses, HistoryBatch, Shape
from orthogen.nn.backbone import BackboneFactory
from orthogen.nn.encoder import EncoderFactory
from orthogen.nn.families import Bernoulli, Family, Plain, Scaled
from orthogen.nn.layers import Waves, ZeroLinear
from orthogen.nn.linear import Examples, FixedLinear
from orthogen.plans.plan import Plan

WAVE_PRIOR = 0.3  # so that the penalty prefers a straight line to waves that imitate one


class HistoryNetwork(nn.Module, ABC):
    """An encoder and a head. Calling it on R histories gives one flat vector for each, their view."""

    def __init__(self, shape: Shape, encoder: EncoderFactory) -> None:
        super().__init__()
        self.shape = shape
        self.encoder = encoder(shape)

    def forward(self, batch: HistoryBatch) -> Tensor:
        return self.view(self.encoder.read(batch), batch)

    @abstractmethod
    def view(self, context: Tensor, batch: HistoryBatch) -> Tensor:
        """The head: all that the network says of each history, (R, width)."""

    def courses(self, cohort: Cohort, rows: np.ndarray, plan: Plan | None) -> Courses | None:
        """How to ask it about a plan from these rows. A network that knows one plan need not be told."""
        return None


class Law(HistoryNetwork):
    """The law of the outcome given a history. Its `family` takes the views that calling it gives."""

    family: Family


class StageLaw(Law):
    """The law under one plan."""

    @abstractmethod
    def start(self, train: Examples, validation: Examples) -> None:
        """Fits the linear part, before gradient descent."""


class BackboneLaw(StageLaw):
    """The backbone on the encoder's context, as in the paper."""

    def __init__(self, shape: Shape, encoder: EncoderFactory, backbone: BackboneFactory) -> None:
        super().__init__(shape, encoder)
        width = self.encoder.context_width
        self.family = Plain(backbone(width, shape.outcomes), width)

    def view(self, context: Tensor, batch: HistoryBatch) -> Tensor:
        return context

    def start(self, train: Examples, validation: Examples) -> None:
        """There is no linear part."""


class ScaledLaw(StageLaw):
    """A location and a spread that start as a linear model's."""

    family: Scaled

    def __init__(self, shape: Shape, encoder: EncoderFactory, backbone: BackboneFactory) -> None:
        super().__init__(shape, encoder)
        width = self.encoder.context_width
        self.family = Scaled(backbone(width, shape.outcomes), width, shape.outcomes)
        self.head = ZeroLinear(width, sum(self.family.sizes[:2]))
        self.waves = Waves.of_summary(shape, self.encoder.frequencies)
        self.linear = FixedLinear(shape.summary + self.waves.width, shape.outcomes)

    def view(self, context: Tensor, batch: HistoryBatch) -> Tensor:
        shift, spread = self.head(context).split(self.family.sizes[:2], -1)
        location = torch.addmm(self.linear(self._basis(batch.summary)), shift, self.family.factor.T)
        return self.family.view(location, spread, context)

    def start(self, train: Examples, validation: Examples) -> None:
        train = train._replace(x=self._basis(train.x))
        validation = validation._replace(x=self._basis(validation.x))
        self.family.start(self.linear.fit_ridge(train, validation))

    def _basis(self, summary: Tensor) -> Tensor:
        return torch.cat([summary, WAVE_PRIOR * self.waves(summary)], -1)


class BernoulliLaw(StageLaw):
    """A logit that starts as a logistic regression's."""

    def __init__(self, shape: Shape, encoder: EncoderFactory) -> None:
        super().__init__(shape, encoder)
        self.family = Bernoulli()
        self.linear = FixedLinear(shape.summary, 1)
        self.head = ZeroLinear(self.encoder.context_width, 1)

    def view(self, context: Tensor, batch: HistoryBatch) -> Tensor:
        return self.linear(batch.summary) + self.head(context)

    def start(self, train: Examples, validation: Examples) -> None:
        self.linear.fit_logistic(train)
