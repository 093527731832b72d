"""The linear start of a shared continuation: Eq. 6 with regressions for the means, a horizon at a time."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from orthogen.data.histories import Courses
from orthogen.data.marks import Marked, is_measured_after
from orthogen.learning.transitions import Transitions
from orthogen.nn.events import survivors_of
from orthogen.nn.linear import Examples
from orthogen.nn.shared import SharedLaw
from orthogen.nn.steps import StepReader, one_hot

START_ROWS = 30_000
EVENT_ROWS = 100_000  # since few of them have an event
SMOOTH_ROWS = 8000
Data = TypeVar("Data")


def asked_at(data: Transitions, rows: np.ndarray, steps: np.ndarray) -> tuple[Tensor, Courses]:
    horizons = np.full((len(rows), 1), steps.shape[1])
    return data.histories.summary[rows], data.chart.courses(rows, steps, horizons)


def both(examples: Callable[[Data], Examples], train: Data, validation: Data) -> tuple[Examples, Examples]:
    """The training examples stand in where the few validation patients have none."""
    fitting = examples(train)
    checking = examples(validation)
    return fitting, checking if len(checking.x) else fitting


def some_transitions(data: Transitions, horizon: int, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """About so many that this horizon can learn from, and steps for them."""
    picked = data.some_patients(rows)
    steps = data.steps(picked, horizon, data.method.named_share)
    counted = data.counted(picked, steps)[:, -1].numpy()
    return picked[counted], steps[counted]


def successors_shares(law: SharedLaw, data: Transitions, picked: np.ndarray, steps: np.ndarray) -> Tensor:
    """The chance of reaching the last of these steps, and then having no event, or each. It is weighted."""
    shares = law.linear_shares(*asked_at(data, data.next_rows[picked], steps[:, 1:]))
    for_good = Marked.of(data.labels[picked, 0], law.shape.events).first
    return torch.where(data.leaves[picked, None], for_good, shares) * data.onward_weight[picked, None]


def outcome_examples(law: SharedLaw, horizon: int, data: Transitions) -> Examples:
    picked, steps = some_transitions(data, horizon, START_ROWS)
    x = law.linear_features(*asked_at(data, data.rows[picked], steps))
    events = law.shape.events
    labels = data.labels[picked]
    if horizon == 1:
        examples = Examples(x, labels, torch.ones(len(x)))
        return survivors_of(examples, events) if events else examples
    y = law.linear_mean(*asked_at(data, data.next_rows[picked], steps[:, 1:]))[:, None]
    y = torch.where(data.leaves[picked, None, None], labels[..., : law.shape.outcomes], y)
    weight = successors_shares(law, data, picked, steps)[:, 0] if events else data.onward_weight[picked]
    kept = (weight > 0) & is_measured_after(data.cohort, data.rows[picked], horizon)
    return Examples(x[kept], y[kept], weight[kept])


def start_hazards(law: SharedLaw, horizon: int, data: Transitions) -> None:
    """Those of the last step, given those of the horizon before it."""
    picked, steps = some_transitions(data, horizon, EVENT_ROWS if horizon == 1 else SMOOTH_ROWS)
    if not len(picked):
        return
    if horizon == 1:
        counts = Marked.of(data.labels[picked, 0], law.shape.events).first
    else:
        counts = successors_shares(law, data, picked, steps)
    x = law.linear_features(*asked_at(data, data.rows[picked], steps))
    law.begin_hazards(horizon, x, counts, smooth=horizon > 1, grows=data.grows)


def rule_examples(reader: StepReader, horizon: int, data: Transitions) -> Examples:
    """The outcomes are the levels that the rules assign after so many steps."""
    picked = data.some_patients(START_ROWS)
    picked = picked[(data.stays & ~data.leaves)[picked].numpy()]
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
        if law.shape.events:
            start_hazards(law, horizon, train)
        if not law.shape.outcomes:
            continue
        fitting, checking = both(partial(outcome_examples, law, horizon), train, validation)
        if len(fitting.x):
            noise = law.begin(horizon, fitting, checking, train.grows, noise)
