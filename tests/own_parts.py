"""Parts as a user would write them, outside the package."""

import torch

from orthogen.learning.method import Method
from orthogen.learning.target import TargetModule
from orthogen.learning.weights import Orthogonal
from orthogen.nn.encoder import Encoder


class Latest(Encoder):
    def __init__(self, shape, width=16, activation=torch.tanh):
        super().__init__()
        self.layer = torch.nn.Linear(shape.token, width)
        self.activation = activation
        self.context_width = width

    def forward(self, sequences):
        return self.activation(self.layer(sequences.pick(sequences.tokens)))


class Peeking(Latest):
    def forward(self, sequences):
        return sequences.pick(self.layer(sequences.tokens + sequences.tokens.mean(1, keepdim=True)))


class Overlap(Orthogonal):
    """It keeps its parent's name."""

    def __init__(self, power=1.0):
        self.power = power

    def weigh(self, windows):
        overlap = (4 * windows.chances.treatment.prod(1)) ** self.power
        return overlap[:, None] * self.weights(windows.ratios)


class Impostor(Overlap):
    name = "orthogen"


class Named(Overlap):
    name = "named"


class Misshapen(Orthogonal):
    def weights(self, ratios):
        return ratios


class Constant(Method):
    """The followers' mean outcome, with noise."""

    def __init__(self, spread=1.0):
        self.spread = spread

    def blank(self, blueprint):
        return torch.nn.ParameterList([torch.zeros(blueprint.shape.outcomes)])

    def fit(self, nuisances, plan):
        cohort = nuisances.problem.train
        return torch.nn.ParameterList([cohort.ahead(cohort.labels, plan.tau)[plan.completed(cohort)].mean(0)])

    def view(self, network, cohort, rows, plan):
        return network[0].expand(int(rows.sum()), -1)

    def draw(self, network, view, noise, generator):
        return view[:, None] + self.spread * noise


class Frozen(TargetModule):
    def __init__(self, *arguments, rate):
        super().__init__(*arguments)
        self.rate = rate

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), self.rate)
