"""Simulated histories, which grow by a token at each step of a plan."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from orthogen.data.cohort import UNKNOWN, Cohort
from orthogen.data.histories import Courses, HistoryBatch, Sequences, Shape, summarise
from orthogen.errors import InputError
from orthogen.nn.steps import one_hot
from orthogen.plans.repertoire import Repertoire
from orthogen.plans.rules import Rule

READING_ROWS = 20_000
BENDS = tuple(half / 2 for half in range(-6, 7))
CLOSE = 0.02
SLIGHT = 1e-4  # of a column's largest coefficient


class Paths(NamedTuple):
    """P histories of n rows each.

    Attributes:
        tokens: (P, n, token).
        steps: (P, n).
        earlier: As in `Courses`, (P, lags).
        readings: The columns that rules read, in the user's units, (P, columns).
    """

    tokens: Tensor
    steps: Tensor
    earlier: Tensor
    readings: Tensor

    def repeated(self, times: int) -> "Paths":
        return Paths(*(part.repeat_interleave(times, 0) for part in self))

    def batch(self, level: Tensor, shape: Shape) -> HistoryBatch:
        """Asks about one step at this level, (P,)."""
        paths, length, _ = self.tokens.shape
        token = self.tokens[:, -1]
        step = self.steps[:, -1]

        def change(lag: int, columns: int) -> Tensor:
            then = self.steps[:, -lag - 1 :, None] == (step - lag)[:, None, None]
            return ((self.tokens[:, -lag - 1 :, :columns] - token[:, None, :columns]) * then).sum(1)

        summary = summarise(token, change, self.tokens.mean(1), step, shape.past_outcomes)
        last = torch.arange(1, paths + 1, device=token.device) * length - 1
        sequences = Sequences(self.tokens, self.steps, last, summary)
        return HistoryBatch([sequences], None, summary, self.courses(level))

    def courses(self, level: Tensor) -> Courses:
        return Courses(level[:, None], torch.ones_like(level)[:, None], self.earlier)

    def extended(self, values: Tensor, level: Tensor, reader: "Readings") -> "Paths":
        """With a next row that has these past outcomes and covariates, after this treatment."""
        last = self.tokens[:, -1]
        given = last[:, values.shape[1] :]
        token = torch.cat([values, one_hot(level, given.shape[1], values)], -1)
        previous = torch.where(given.any(1), given.argmax(1), UNKNOWN)
        step = self.steps[:, -1:]
        return Paths(
            tokens=torch.cat([self.tokens, token[:, None]], 1),
            steps=torch.cat([self.steps, step + 1], 1),
            earlier=torch.cat([previous[:, None], self.earlier[:, :-1]], 1),
            readings=reader.updated(
                self.readings, torch.cat([last, step], 1), torch.cat([token, step + 1], 1)
            ),
        )


def least_squares(x: Tensor, y: Tensor, plain: int) -> Tensor:
    """On the first `plain` columns alone, if those will do."""
    x = x - x.mean(0)
    y = y - y.mean()
    weight = torch.linalg.pinv(x[:, :plain], rtol=1e-6) @ y
    if (y - x[:, :plain] @ weight).norm() <= CLOSE * y.norm():
        return nn.functional.pad(weight, (0, x.shape[1] - plain))
    return torch.linalg.pinv(x, rtol=1e-6) @ y


class Readings(nn.Module):
    """Finds the columns that rules read from a token and its step, of which each is a linear function.

    A past outcome may be on a curved scale, so that function may bend in those.
    """

    weight: Tensor
    bias: Tensor
    whole: Tensor

    def __init__(self, shape: Shape, repertoire: Repertoire) -> None:
        super().__init__()
        self.levels = repertoire.levels
        self.curved = shape.past_outcomes
        written = {number: x for number, x in enumerate(repertoire.choices) if isinstance(x, Rule)}
        self.rules = {number: rule for number, rule in written.items() if rule.is_simple}
        self.usual = [number for number, rule in written.items() if rule.is_usual]
        if len(self.rules) + len(self.usual) < len(repertoire.rules):
            raise InputError(
                "gnet can simulate levels, and written rules on the latest values for one treatment."
            )
        self.names = sorted({name for rule in self.rules.values() for name in rule.reads + rule.tests})
        self.register_buffer(
            "weight", torch.zeros(shape.token + 1 + len(BENDS) * self.curved, len(self.names))
        )
        self.register_buffer("bias", torch.zeros(len(self.names)))
        self.register_buffer("whole", torch.zeros(len(self.names)))

    def fit(self, cohort: Cohort) -> None:
        inputs = torch.cat([cohort.histories.tokens, cohort.step[:, None]], 1)
        for j, name in enumerate(self.names):
            rows = (cohort.at_risk & ~cohort.state[name].isnan()).nonzero()[:READING_ROWS, 0]
            if len(rows):
                x = self._bent(inputs[rows]).double()
                y = cohort.state[name][rows]
                weight = least_squares(x, y, inputs.shape[1])
                self.weight[:, j] = weight = weight * (weight.abs() > SLIGHT * weight.abs().max())
                self.bias[j] = y.mean() - x.mean(0) @ weight
                self.whole[j] = (y == y.round()).all()

    def of(self, cohort: Cohort, rows: np.ndarray) -> Tensor:
        columns = [cohort.state[name][rows, None].float() for name in self.names]
        return torch.cat([torch.zeros(len(rows), 0), *columns], 1)

    def updated(self, readings: Tensor, before: Tensor, after: Tensor) -> Tensor:
        """A column whose inputs did not change keeps its exact value, or stays blank."""
        before = self._bent(before)
        after = self._bent(after)
        value = after @ self.weight + self.bias
        value = torch.where(self.whole > 0, value.round(), value)
        return torch.where((after - before) @ self.weight == 0, readings, value)

    def _bent(self, inputs: Tensor) -> Tensor:
        hinges = [(inputs[:, : self.curved] - bend).relu() for bend in BENDS]
        return torch.cat([inputs, *hinges], 1)

    def is_usual(self, choice: Tensor) -> Tensor:
        return torch.isin(choice, choice.new_tensor(self.usual))

    def level(self, choice: Tensor, readings: Tensor) -> Tensor:
        """What each path's step assigns. A rule that reads a blank gives the first level."""
        level = choice.masked_fill(choice >= self.levels, 0)
        for number, rule in self.rules.items():
            state = dict(zip(self.names, readings.cpu().double().T, strict=True))
            assigned = rule.on(state, len(readings)).clamp(min=0).to(level.device)
            level = torch.where(choice == number, assigned, level)
        return level
