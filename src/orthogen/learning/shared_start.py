"""The linear start of a shared continuation: Eq. 6 with regressions for the means, a horizon at a time."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from orthogen.data.histories import Courses
from orthogen.learning.transitions import Transitions
from orthogen.nn.linear import Examples
from orthogen.nn.shared import SharedLaw
from orthogen.nn.steps import StepReader, one_hot

START_ROWS = 30_000
Data = TypeVar("Data")


def asked_at(data: Transitions, rows: np.ndarray, steps: np.ndarray) -> tuple[Tensor, Courses]:
    horizons = np.full((len(rows), 1), steps.shape[1])
    return data.histories.summary[rows], data.chart.courses(rows, steps, horizons)


def both(examples: Callable[[Data], Examples], train: Data, validation: Data) -> tuple[Examples, Examples]:
    """The training examples stand in where the few validation patients have none."""
    fitting = examples(train)
    checking = examples(validation)
    return fitting, checking if len(checking.x) else fitting


def outcome_examples(law: SharedLaw, horizon: int, data: Transitions) -> Examples:
    picked = data.some_patients(START_ROWS)
    steps = data.steps(picked, horizon, data.method.named_share)
    counted = data.counted(picked, steps)[:, -1].numpy()
    picked = picked[counted]
    steps = steps[counted]
    y = data.labels[picked]
    if horizon > 1:
        y = law.linear_mean(*asked_at(data, data.next_rows[picked], steps[:, 1:]))[:, None]
    return Examples(law.linear_features(*asked_at(data, data.rows[picked], steps)), y, torch.ones(len(y)))


def rule_examples(reader: StepReader, horizon: int, data: Transitions) -> Examples:
    """The outcomes are the levels that the rules assign after so many steps."""
    picked = data.some_patients(START_ROWS)
    picked = picked[data.stays[picked].numpy()]
    steps = data.steps(picked, horizon, named_share=0.0)
    next_rows = data.next_rows[picked]

    def inputs(rows: np.ndarray, steps: np.ndarray) -> tuple[Tensor, Tensor]:
        summary, courses = asked_at(data, rows, steps)
        return reader.features(summary, courses), one_hot(courses.steps, reader.levels, summary)

    x = reader.forecast.features(*inputs(data.rows[picked], steps))
    if horizon == 1:
        y = one_hot(torch.from_numpy(data.chart.now[next_rows, reader.levels :]), reader.levels, x).flatten(1)
    else:
        y = reader.forecast(*inputs(next_rows, steps[:, 1:]))[:, -1]
    return Examples(x, y[:, None], torch.ones(len(y)))


def start_rules(reader: StepReader, train: Transitions, validation: Transitions) -> None:
    for horizon in range(1, train.repertoire.horizon if reader.rules else 0):
        fitting, checking = both(partial(rule_examples, reader, horizon), train, validation)
        if len(fitting.x):
            reader.forecast.fit_ridge(horizon, fitting, checking)


def start_continuation(law: SharedLaw, train: Transitions, validation: Transitions) -> None:
    start_rules(law.reader, train, validation)
    noise: Tensor | float = 0.0
    for horizon in range(1, train.repertoire.horizon + 1):
        fitting, checking = both(partial(outcome_examples, law, horizon), train, validation)
        if len(fitting.x):
            noise = law.begin(horizon, fitting, checking, noise)
