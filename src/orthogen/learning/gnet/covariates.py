"""The law of a patient's next covariates, given the history, the treatment and the next outcome."""

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from orthogen.data.cohort import Cohort
from orthogen.data.histories import HistoryBatch, Shape
from orthogen.data.limits import MAX_STEPS
from orthogen.learning.gnet.moves import MoveBatch, Moves
from orthogen.nn.encoder import EncoderFactory
from orthogen.nn.families import LOG_SCALE_RANGE, cholesky_factor
from orthogen.nn.laws import HistoryNetwork
from orthogen.nn.layers import ZeroLinear
from orthogen.nn.linear import Examples, FixedLinear
from orthogen.nn.steps import StepReader, one_hot
from orthogen.plans.repertoire import Repertoire
from orthogen.training.module import NetworkModule

HIDDEN = 64
START_ROWS = 20_000
LEAST_CHANGES = 5
LEAST_NOISE = 1e-3  # for a column that is a function of the rest, such as a count of days


class Head(nn.Module):
    """A linear start and a small network, on a view and on what has been drawn of the next row so far."""

    def __init__(self, features: int, context: int, drawn: int, outputs: int) -> None:
        super().__init__()
        self.sizes = [context, features]
        self.linear = FixedLinear(features + drawn, outputs)
        self.from_view = nn.Linear(context + drawn, HIDDEN)
        self.out = ZeroLinear(HIDDEN, outputs)

    def inputs(self, view: Tensor, drawn: Tensor) -> Tensor:
        return torch.cat([view[:, self.sizes[0] :], drawn], -1)

    def parts(self, view: Tensor, drawn: Tensor) -> tuple[Tensor, Tensor]:
        """What the linear start gives, and what the network adds."""
        hidden = self.from_view(torch.cat([view[:, : self.sizes[0]], drawn], -1))
        return self.linear(self.inputs(view, drawn)), self.out(nn.functional.silu(hidden))

    def forward(self, view: Tensor, drawn: Tensor) -> Tensor:
        return torch.add(*self.parts(view, drawn))

    def fit_logistic(self, view: Tensor, drawn: Tensor, events: Tensor, counted: Tensor) -> None:
        def loss(logits: Tensor) -> Tensor:
            return binary_cross_entropy_with_logits(logits, events, counted, reduction="sum") / len(view)

        if counted.any():
            self.linear.fit_convex(self.inputs(view, drawn), loss, len(view))


class CovariateLaw(HistoryNetwork):
    """Draws, in turn: whether the outcome is measured, the columns of two values, and the other columns.

    One of the last keeps its value, as a lab does until it is drawn again, or else takes a normal one.
    Columns that never change are copied.

    Attributes:
        recorded: Whether the study records the outcome at each step.
        as_history: The slope and the offset that turn a label into a past outcome, (2, past outcomes).
        ends: The two values of each covariate that has just two, and zeros for the others, (2, C).
        switches: Whether a covariate changes between two values.
        varies: Whether it changes among more.
        noise: The SD about the linear start.
        mixing: A factor of the noise's correlation.
        draws_any: False if no column changes and the outcome is never missed, so that it need not be run.
    """

    recorded: Tensor
    as_history: Tensor
    ends: Tensor
    switches: Tensor
    varies: Tensor
    noise: Tensor
    mixing: Tensor
    draws_any: Tensor

    def __init__(self, shape: Shape, encoder: EncoderFactory, repertoire: Repertoire) -> None:
        super().__init__(shape, encoder)
        self.repertoire = repertoire
        columns = shape.covariates
        self.columns = slice(shape.past_outcomes, shape.past_outcomes + columns)
        self.reader = StepReader(shape, repertoire, self.encoder.frequencies)
        sizes = self.reader.width + shape.levels, self.encoder.context_width + shape.levels
        first = 1 + shape.past_outcomes
        self.measuring = Head(*sizes, 0, 1)
        self.switching = Head(*sizes, first, columns)
        self.changing = Head(*sizes, first + columns, columns)
        self.moving = Head(*sizes, first + columns, 2 * columns)
        self.register_buffer("recorded", torch.zeros(MAX_STEPS + 1))
        self.register_buffer("as_history", torch.zeros(2, shape.past_outcomes))
        self.register_buffer("ends", torch.zeros(2, columns))
        self.register_buffer("switches", torch.zeros(columns))
        self.register_buffer("varies", torch.zeros(columns))
        self.register_buffer("noise", torch.ones(columns))
        self.register_buffer("mixing", torch.eye(columns))
        self.register_buffer("draws_any", torch.tensor(True))

    def view(self, context: Tensor, batch: HistoryBatch) -> Tensor:
        assert batch.courses is not None
        level = one_hot(batch.courses.steps[:, 0], self.shape.levels, context)
        return torch.cat([context, level, self.reader.features(batch.summary, batch.courses), level], -1)

    def score(self, view: Tensor, batch: MoveBatch) -> Tensor:
        """The log-likelihood of each move, with the columns' noise taken as independent, (R,)."""
        first, second, value, changed = self._observed(batch)
        events = (
            (self.measuring(view, first[:, :0]), batch.measured, self._is_recorded(batch.step)),
            (self.switching(view, first), second[:, first.shape[1] :], self.switches),
            (self.changing(view, second), changed, self.varies),
        )
        losses = [binary_cross_entropy_with_logits(*event, reduction="none").sum(1) for event in events]
        mean, sd = self._normal(view, second)
        losses.append((changed * (0.5 * ((value - mean) / sd).square() + sd.log())).sum(1))
        return -torch.stack(losses).sum(0)

    def sample(self, view: Tensor, token: Tensor, label: Tensor, step: Tensor, noise: Tensor) -> Tensor:
        """The next past outcomes and covariates, from standard normal `noise`, (R, 1 + 2 C)."""
        past = token[:, : self.shape.past_outcomes]
        now = token[:, self.columns]
        measuring, discrete, continuous = noise.split([1, len(self.noise), len(self.noise)], -1)

        def happens(logits: Tensor, noise: Tensor) -> Tensor:
            return (torch.special.ndtr(noise) < logits.sigmoid()).to(view.dtype)

        measured = happens(self.measuring(view, view[:, :0]), measuring) * self._is_recorded(step)
        change = measured * self._change(past, label)
        first = torch.cat([measured, change], -1)
        high = happens(self.switching(view, first), discrete) * self.switches
        second = torch.cat([first, high], -1)
        mean, sd = self._normal(view, second)
        changed = happens(self.changing(view, second), discrete) * self.varies
        values = torch.where(changed > 0, mean + sd * (continuous @ self.mixing.T), now)
        values = torch.where(self.switches > 0, torch.where(high > 0, self.ends[1], self.ends[0]), values)
        return torch.cat([past + change, values], -1)

    def carried(self, token: Tensor, label: Tensor, step: Tensor) -> Tensor:
        """What `sample` gives where there is nothing to draw."""
        past = token[:, : self.shape.past_outcomes]
        return torch.cat(
            [past + self._is_recorded(step) * self._change(past, label), token[:, self.columns]], -1
        )

    def _change(self, past: Tensor, label: Tensor) -> Tensor:
        slope, offset = self.as_history
        return label[:, : len(slope)] * slope + offset - past

    @torch.no_grad()
    def start(self, train: Moves, validation: Moves) -> None:
        """Sorts the columns into their kinds, and fits the linear parts."""
        batches = [data.batch(data.some_patients(START_ROWS), 0) for data in (train, validation)]
        self._sort_columns(train.cohort, batches[0])
        missed = batches[0].measured < self._is_recorded(batches[0].step)
        self.draws_any.copy_(self.switches.any() | self.varies.any() | missed.any())
        if not self.draws_any:
            return
        blank = [torch.zeros(len(batch.step), self.encoder.context_width) for batch in batches]
        views = [self.view(context, batch.histories) for context, batch in zip(blank, batches, strict=True)]
        view = views[0]
        batch = batches[0]
        first, second, _, changed = self._observed(batch)
        self.measuring.fit_logistic(view, first[:, :0], batch.measured, self._is_recorded(batch.step))
        self.switching.fit_logistic(view, first, second[:, first.shape[1] :], self.switches)
        self.changing.fit_logistic(view, second, changed, self.varies)
        self._fit_values(views, batches)

    def _sort_columns(self, cohort: Cohort, batch: MoveBatch) -> None:
        known = cohort.outcome_steps[: len(self.recorded)]
        self.recorded.fill_(float(known[1:].all()))
        self.recorded[: len(known)] = known
        measured = batch.measured[:, 0] > 0
        for j in range(self.shape.past_outcomes if measured.any() else 0):
            label = batch.label[measured, j]
            x = torch.stack([label, torch.ones_like(label)], 1)
            self.as_history[:, j] = torch.linalg.pinv(x) @ batch.token[measured, j]
        value = batch.token[:, self.columns]
        moves = (value != batch.histories.summary[:, self.columns]).sum(0) >= LEAST_CHANGES
        low, high = value.aminmax(dim=0)
        two_valued = ((value == low) | (value == high)).all(0)
        self.switches.copy_(moves & two_valued)
        self.varies.copy_(moves & ~two_valued)
        self.ends.copy_(torch.stack([low, high]) * self.switches)

    def _fit_values(self, views: list[Tensor], batches: list[MoveBatch]) -> None:
        observed = [self._observed(batch) for batch in batches]
        inputs = [self.moving.inputs(view, seen[1]) for view, seen in zip(views, observed, strict=True)]
        for j in self.varies.nonzero()[:, 0].tolist():
            examples = []
            for x, (_, _, value, changed) in zip(inputs, observed, strict=True):
                rows = changed[:, j] > 0
                if rows.any():
                    examples.append(Examples(x[rows], value[rows, j, None, None], changed[rows, j]))
            linear = FixedLinear(inputs[0].shape[1], 1)
            self.noise[j] = linear.fit_ridge(examples[0], examples[-1]).sqrt().clamp(min=LEAST_NOISE)[0, 0]
            self.moving.linear.weight[:, j] = linear.weight[:, 0]
            self.moving.linear.bias[j] = linear.bias[0]
        _, second, value, changed = observed[0]
        residuals = nn.functional.normalize(changed * (value - self._normal(views[0], second)[0]), dim=0)
        self.mixing.copy_(cholesky_factor((residuals.T @ residuals).double().fill_diagonal_(1 + 1e-3)))

    def _observed(self, batch: MoveBatch) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """What the second and the third draw are given; the next values; and which of them changed."""
        token = batch.histories.summary
        past = slice(self.shape.past_outcomes)
        first = torch.cat([batch.measured, batch.token[:, past] - token[:, past]], -1)
        value = batch.token[:, self.columns]
        second = torch.cat([first, (value == self.ends[1]) * self.switches], -1)
        return first, second, value, (value != token[:, self.columns]) * self.varies

    def _normal(self, view: Tensor, drawn: Tensor) -> tuple[Tensor, Tensor]:
        linear, added = self.moving.parts(view, drawn)
        shift, stretch = added.tensor_split(2, -1)
        stretch = LOG_SCALE_RANGE * (stretch / LOG_SCALE_RANGE).tanh()
        return linear[:, : len(self.noise)] + self.noise * shift, self.noise * stretch.exp()

    def _is_recorded(self, step: Tensor) -> Tensor:
        return self.recorded.index_select(0, step.clamp(max=MAX_STEPS))[:, None]


class CovariateModule(NetworkModule):
    """Fits a `CovariateLaw` by its likelihood."""

    network: CovariateLaw

    def loss(self, view: Tensor, batch: MoveBatch) -> Tensor:
        return -self.network.score(view, batch).sum()
