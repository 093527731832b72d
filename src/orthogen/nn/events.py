"""Laws of an outcome that events can cut short: the risks of those, and the survivors' distribution."""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from orthogen.data.histories import HistoryBatch, Shape
from orthogen.data.marks import Marked
from orthogen.nn.encoder import EncoderFactory
from orthogen.nn.families import Family, floored
from orthogen.nn.laws import StageLaw
from orthogen.nn.layers import ZeroLinear
from orthogen.nn.linear import Examples, FixedLinear

LEAST_RISK = 1e-12
LEAST_SCORE = -10.0  # for a negative mark, as `score_floor` is for a negative weight


class Nothing(Family):
    """For a study that has events and no measured outcome."""

    def __init__(self) -> None:
        super().__init__()
        self.sizes = [0, 0, 0]

    def score(self, view: Tensor, y: Tensor, floor: Tensor | None = None) -> Tensor:
        return y.new_zeros(y.shape[:2])

    def sample(self, view: Tensor, noise: Tensor, generator: torch.Generator) -> Tensor:
        return noise

    def below(self, view: Tensor, y: Tensor) -> Tensor | None:
        return None


class Eventful(Family):
    """Scores `Marked` outcomes. Its draws and thresholds are those of the `survivors`.

    A view has the log-shares after the first step, those at the end given survival of it, and then the
    survivors' view.
    """

    def __init__(self, survivors: Family, events: int) -> None:
        super().__init__()
        self.survivors = survivors
        self.events = events
        self.sizes = survivors.sizes

    def score(self, view: Tensor, y: Tensor, floor: Tensor | None = None) -> Tensor:
        first, rest, inner = self._parts(view)
        marked = Marked.of(y, self.events)
        shares = torch.cat([marked.first, marked.rest], -1)[:, 0]
        logs = floored(torch.cat([first, rest], -1), floors(shares, floor))
        described = marked.described[:, 0]
        measured = self.survivors.score(inner, marked.y, floors(described, floor))
        return (shares * logs).sum(-1, keepdim=True) + described * measured

    def sample(self, view: Tensor, noise: Tensor, generator: torch.Generator) -> Tensor:
        return self.survivors.sample(self._parts(view)[2], noise, generator)

    def below(self, view: Tensor, y: Tensor) -> Tensor | None:
        return self.survivors.below(self._parts(view)[2], y)

    def pseudo_outcomes(self, view: Tensor, noise: Tensor, generator: torch.Generator) -> Tensor:
        y = self.survivors.pseudo_outcomes(self._parts(view)[2], noise, generator)
        return self._marked(view[:, None], y).joined()

    def shares(self, view: Tensor) -> Tensor:
        """The chance of no event by the end, and then each event's risk, (R, events + 1)."""
        return self._marked(view, view[:, :0]).final

    def _marked(self, view: Tensor, y: Tensor) -> Marked:
        first, rest, _ = self._parts(view)
        rest = (first[..., :1] + rest).exp()
        return Marked(y, rest[..., :1], first.exp(), rest)

    def _parts(self, view: Tensor) -> tuple[Tensor, ...]:
        return view.tensor_split([self.events + 1, 2 * self.events + 2], -1)


def floors(marks: Tensor, floor: Tensor | None) -> Tensor:
    return torch.where(marks < 0, LEAST_SCORE, -torch.inf if floor is None else floor)


def log_shares(logits: Tensor) -> Tensor:
    """From each event's log-odds against having none, (..., events), to (..., events + 1)."""
    return pad(logits, (1, 0)).log_softmax(-1)


def accumulated(logits: Tensor) -> Tensor:
    """From each step's hazards, (R, steps, events), to the events' part of a view at each horizon.

    A risk is a running sum of what each step adds, so it never falls.
    """
    logs = log_shares(logits)
    later = logs[:, 1:]
    survival = pad(later[..., :1].cumsum(1), (0, 0, 1, 0))
    risks = pad((survival[:, :-1] + later[..., 1:]).exp().cumsum(1), (0, 0, 1, 0))
    return torch.cat([logs[:, :1].expand_as(logs), survival, (risks + LEAST_RISK).log()], -1)


def survivors_of(examples: Examples, events: int) -> Examples:
    """From examples with marks, those of the measured outcomes."""
    marked = Marked.of(examples.y, events)
    weight = examples.weight * marked.described[:, 0, 0]
    return Examples(examples.x[weight > 0], marked.y[weight > 0], weight[weight > 0])


class EmptyLaw(StageLaw):
    """The survivors' law where nothing is measured."""

    def __init__(self, shape: Shape, encoder: EncoderFactory) -> None:
        super().__init__(shape, encoder)
        self.family = Nothing()

    def view(self, context: Tensor, batch: HistoryBatch) -> Tensor:
        return context[:, :0]

    def start(self, train: Examples, validation: Examples) -> None:
        """There is nothing to fit."""


class EventLaw(StageLaw):
    """One stage's law of the `survivors`, with a head for the events on the same encoder."""

    def __init__(self, survivors: StageLaw) -> None:
        shape = survivors.shape
        super().__init__(shape, lambda _: survivors.encoder)
        self.survivors = survivors
        self.family = Eventful(survivors.family, shape.events)
        self.linears = nn.ModuleList(FixedLinear(shape.summary, shape.events) for _ in ("first", "rest"))
        self.head = ZeroLinear(self.encoder.context_width, 2 * shape.events)

    def view(self, context: Tensor, batch: HistoryBatch) -> Tensor:
        logits = torch.stack([linear(batch.summary) for linear in self.linears], 1)
        logs = log_shares(logits + self.head(context).view_as(logits))
        return torch.cat([logs.flatten(1), self.survivors.view(context, batch)], -1)

    def start(self, train: Examples, validation: Examples) -> None:
        events = self.shape.events
        marked = Marked.of(train.y[:, 0], events)
        for linear, shares in zip(self.linears, (marked.first, marked.rest), strict=True):
            assert isinstance(linear, FixedLinear)
            linear.fit_hazards(train.x, shares.clamp(min=0) * train.weight[:, None])
        fitting = survivors_of(train, events)
        checking = survivors_of(validation, events)
        if len(fitting.x):
            self.survivors.start(fitting, checking if len(checking.x) else fitting)
