"""What the networks read of a patient: one token per row, and a fixed summary of the past."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from orthogen.data.layout import Layout

OUTCOME_LAGS = (2, 3)
FREE_PADDING = 512  # tokens; a second pass of the encoder would cost more than these
TOKENS_PER_CHUNK = 4096  # few enough to stay in the processor's cache


def look_up(values: Tensor, rows: np.ndarray) -> Tensor:
    """The values of these rows, and zero for a row of -1."""
    return torch.cat([values, values.new_zeros(1, *values.shape[1:])])[rows]


@dataclass(frozen=True)
class Shape:
    """The sizes that fix a network's parameters. See `Cohort`."""

    covariates: int
    past_outcomes: int
    outcomes: int
    levels: int
    binary: bool
    events: int = 0
    discharges: bool = False
    blank_flags: tuple[int | None, ...] = ()

    @property
    def ends(self) -> bool:
        """Whether a patient's course can end early without their being lost."""
        return self.events > 0 or self.discharges

    @property
    def token(self) -> int:
        """The width of a token."""
        return self.past_outcomes + self.covariates + self.levels

    @property
    def summary(self) -> int:
        """The width of a summary."""
        return 3 * self.token + len(OUTCOME_LAGS) * self.past_outcomes + 2


class Sequences(NamedTuple):
    """R histories to encode, as positions within the sequences of B patients.

    A sequence has a patient's rows in order, without those of gaps. Copies of its last row pad it.

    Attributes:
        tokens: Past outcomes, covariates and the previous treatment, (B, T, token).
        steps: The step of each token, (B, T).
        positions: Where each history ends in the flattened (B * T) grid, (R,).
        summary: Of each history, (R, summary).
    """

    tokens: Tensor
    steps: Tensor
    positions: Tensor
    summary: Tensor

    def pick(self, states: Tensor) -> Tensor:
        """From a state for each token, (B, T, width), to that of each history, (R, width)."""
        return states.flatten(0, 1).index_select(0, self.positions)


class Courses(NamedTuple):
    """What a network that serves every plan is asked at each of R histories. All are int64.

    Attributes:
        steps: Each step of the plan, as a level or the number of a rule after the levels, (R, length).
        horizons: After how many of them the outcome is wanted, (R, asked).
        earlier: The levels that were given two and more steps ago, or -1, (R, lags).
    """

    steps: Tensor
    horizons: Tensor
    earlier: Tensor

    def select(self, index: slice | np.ndarray) -> "Courses":
        return Courses(*(part[index] for part in self))


class HistoryBatch(NamedTuple):
    """Histories in groups of similar length, so that one long stay does not pad all the others.

    Attributes:
        order: Puts the groups' histories back in the order that was asked for; None with one group.
        summary: In that order, (R, summary).
        courses: Likewise, for a network that takes the plan as an input.
    """

    groups: list[Sequences]
    order: Tensor | None
    summary: Tensor
    courses: Courses | None = None

    def to(self, device: torch.device, non_blocking: bool = False) -> "HistoryBatch":
        if device == self.summary.device:
            return self

        def move(tensor: Tensor) -> Tensor:
            return tensor.to(device, non_blocking=non_blocking)

        groups = [Sequences(*map(move, group)) for group in self.groups]
        courses = None if self.courses is None else Courses(*map(move, self.courses))
        summary = groups[0].summary if len(groups) == 1 and self.order is None else move(self.summary)
        return HistoryBatch(groups, None if self.order is None else move(self.order), summary, courses)


@dataclass(frozen=True, eq=False)
class Histories:
    """The networks' inputs for every row of a cohort. A row's depend on it and on earlier rows alone.

    Attributes:
        tokens: Past outcomes, covariates and the previous treatment, (rows, token).
        summary: The token, its recent changes, its running mean and the time, (rows, summary).
        steps: Of each row.
        chain: The rows at risk, in order.
        first: For each row, where its patient's rows begin in `chain`.
        length: For each row, how many rows its history has.
    """

    tokens: Tensor
    summary: Tensor
    steps: np.ndarray
    chain: np.ndarray
    first: np.ndarray
    length: np.ndarray

    @classmethod
    def of(cls, layout: Layout, at_risk: Tensor, tokens: Tensor, past_outcomes: int) -> "Histories":
        seen = at_risk[:, None]
        tokens = torch.where(seen, tokens, 0.0)
        chain = np.flatnonzero(at_risk.numpy())
        first = np.searchsorted(chain, layout.offsets)[layout.patient]
        length = at_risk.numpy().cumsum() - first

        def change(lag: int, columns: int) -> Tensor:
            earlier = layout.ahead(-lag)
            return (look_up(tokens[:, :columns], earlier) - tokens[:, :columns]) * look_up(seen, earlier)

        means = running_means(tokens, chain, length)
        summary = summarise(tokens, change, means, torch.from_numpy(layout.step), past_outcomes)
        return cls(tokens, summary, layout.step, chain, first, length)

    def batch(self, rows: np.ndarray, courses: Courses | None = None) -> HistoryBatch:
        """The histories that end at these rows, which must be at risk. Each patient's are adjacent."""
        first = self.first[rows]
        opens = np.ones(len(rows), bool)
        opens[1:] = first[1:] != first[:-1]
        lengths = np.maximum.reduceat(self.length[rows], opens.nonzero()[0])
        if len(lengths) * lengths.max() <= 2 * lengths.sum() + FREE_PADDING:
            whole = self._sequences(rows, opens, lengths)
            return HistoryBatch([whole], None, whole.summary, courses)
        size_class = np.ceil(np.log2(lengths))
        class_of_row = size_class[opens.cumsum() - 1]
        groups = [
            self._sequences(rows[class_of_row == k], opens[class_of_row == k], lengths[size_class == k])
            for k in np.unique(size_class)
        ]
        order = class_of_row.argsort(kind="stable").argsort()
        return HistoryBatch(groups, torch.from_numpy(order), self.summary[rows], courses)

    def chunks(self, rows: np.ndarray, least: int = 1) -> Iterator[slice]:
        """Splits rows that are in order into about `least` or more runs of whole patients, none long."""
        ends = np.flatnonzero(np.diff(self.first[rows], append=-1)) + 1
        tokens = self.length[rows[ends - 1]]
        chunk = tokens.cumsum() // min(TOKENS_PER_CHUNK, tokens.sum() // least + 1)
        stops = ends[np.diff(chunk, append=-1) != 0].tolist()
        return (slice(start, stop) for start, stop in zip([0, *stops], stops, strict=False))

    def _sequences(self, rows: np.ndarray, opens: np.ndarray, lengths: np.ndarray) -> Sequences:
        longest = int(lengths.max())
        within = np.minimum(np.arange(longest), lengths[:, None] - 1)
        grid = self.chain[self.first[rows[opens], None] + within]
        tokens = self.tokens.index_select(0, torch.from_numpy(grid.ravel()))
        return Sequences(
            tokens=tokens.view(*grid.shape, -1),
            steps=torch.from_numpy(self.steps[grid]),
            positions=torch.from_numpy((opens.cumsum() - 1) * longest + self.length[rows] - 1),
            summary=self.summary.index_select(0, torch.from_numpy(rows)),
        )


def summarise(
    token: Tensor, change: Callable[[int, int], Tensor], mean: Tensor, step: Tensor, past_outcomes: int
) -> Tensor:
    """The summaries of some histories.

    Args:
        token: The last of each, (R, token).
        change: Given a lag and a number of columns, how much greater those were then; 0 in a gap.
        mean: Of all their tokens.
        step: Of the last, (R,).
        past_outcomes: How many of the columns are those.
    """
    time = step.to(token.dtype)
    parts = [
        token,
        change(1, token.shape[1]),
        *(change(lag, past_outcomes) for lag in OUTCOME_LAGS),
        mean - token,
        torch.stack([time.log1p() - 2, 2 / (1 + time) - 0.4], -1),
    ]
    return torch.cat(parts, -1)


def running_means(tokens: Tensor, chain: np.ndarray, length: np.ndarray) -> Tensor:
    return accumulated(tokens, chain, length, np.add) / torch.from_numpy(length).clamp(min=1)[:, None]


def accumulated(
    tokens: Tensor,
    chain: np.ndarray,
    length: np.ndarray,
    join: Callable[[np.ndarray, np.ndarray], np.ndarray],
) -> Tensor:
    """Joins each row to the result before it. No other patient's values, or rounding, reach a patient's."""
    totals = tokens.numpy().copy()
    place = length[chain]
    by_place = np.split(place.argsort(kind="stable"), np.bincount(place).cumsum()[:-1])
    for links in by_place[2:]:
        totals[chain[links]] = join(totals[chain[links - 1]], totals[chain[links]])
    return torch.from_numpy(totals)
