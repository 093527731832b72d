"""The cost of a literal reading of the paper, on `synthetic` with the flow at tau = 3.

Stock transformer and zuko layers, one encoder pass per row, batches of 64 rows, 16 draws, 30 epochs.
Each kind of step is timed on a few batches and multiplied by its count; nothing is trained to the end.
Validation and Lightning's overhead are left out, in the baseline's favour.
"""

import math
import time
from collections.abc import Callable

import torch
import zuko
from torch import Tensor, nn

from orthogen.benchmarks.base import Benchmark
from orthogen.nn.layers import sinusoids

BATCH = 64
DRAWS = 16
EPOCHS = 30
TIMED_STEPS = 30


class Model(nn.Module):
    def __init__(self, tokens: int, outcomes: int) -> None:
        super().__init__()
        self.embed = nn.Linear(tokens, 30)
        self.readout = nn.Linear(30, 20)
        self.logit = nn.Linear(20, 1)
        self.block = nn.TransformerEncoderLayer(30, 3, 20, 0.1, batch_first=True)
        self.flow = zuko.flows.NSF(
            outcomes, 20, bins=10, transforms=1, hidden_features=[20], activation=nn.ELU
        )

    def forward(self, tokens: Tensor, origin: Tensor) -> Tensor:
        steps = torch.arange(tokens.shape[1])
        x = nn.functional.dropout(self.embed(tokens) + sinusoids(steps, 30), 0.1, self.training)
        x = self.block(x, steps > steps[:, None], steps > origin[:, None])
        return self.readout(x[torch.arange(len(x)), origin]).relu()


def seconds_per_call(call: Callable[[], object]) -> float:
    for _ in range(3):
        call()
    start = time.process_time()
    for _ in range(TIMED_STEPS):
        call()
    return (time.process_time() - start) / TIMED_STEPS


def extrapolated_seconds(benchmark: Benchmark) -> float:
    half = benchmark.train.select(slice(len(benchmark.train) // 2))
    plan = benchmark.plan
    tokens = half.histories.tokens.view(len(half), half.steps, -1)
    model = Model(half.shape.token, half.outcomes)
    optimizer = torch.optim.Adam(model.parameters(), 1e-3, weight_decay=1e-4)

    def contexts(rows: int = BATCH) -> Tensor:
        return model(tokens[torch.randint(len(half), (rows,))], torch.randint(half.steps - 1, (rows,)))

    def step(outcomes_per_row: int) -> float:
        def call() -> None:
            optimizer.zero_grad()
            if outcomes_per_row:
                loss = (
                    -model.flow(contexts())
                    .log_prob(torch.randn(outcomes_per_row, BATCH, half.outcomes))
                    .mean()
                )
            else:
                loss = nn.functional.softplus(model.logit(contexts())).mean()
            loss.backward()
            optimizer.step()

        return seconds_per_call(call)

    def batches(rows: Tensor) -> int:
        return math.ceil(int(rows.sum()) / BATCH)

    propensity, label, pseudo, orthogonal = (step(n) for n in (0, 1, DRAWS, plan.tau * DRAWS + 1))
    with torch.no_grad():
        model.eval()
        redraw = seconds_per_call(lambda: model.flow(contexts()).sample((DRAWS,)))
    stages = [batches(plan.stage_rows(half, d)) for d in range(plan.tau)]
    origins = batches(half.origins(plan.tau))
    nuisances = (
        batches(half.origins(1)) * propensity + stages[-1] * label + sum(stages[:-1]) * (pseudo + redraw)
    )
    targets = origins * (label + pseudo + redraw + orthogonal + plan.tau * redraw)
    return EPOCHS * (nuisances + targets)
