"""Runs fitted networks on many rows, a block at a time."""

import math
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from orthogen.data.cohort import Cohort
from orthogen.data.histories import Courses, Histories, HistoryBatch
from orthogen.errors import TrainingError
from orthogen.nn.laws import HistoryNetwork
from orthogen.plans.plan import Plan
from orthogen.training.devices import device_of

DRAWS_PER_BLOCK = 16_384
ROWS_PER_BLOCK = 4096


def views(network: HistoryNetwork, cohort: Cohort, rows: Tensor, plan: Plan | None = None) -> Tensor:
    """The network's view of each row in a mask, on its device. A shared one needs the `plan`."""
    index = rows.numpy().nonzero()[0]
    return views_at(network, cohort.histories, index, network.courses(cohort, index, plan))


@torch.no_grad()
def views_at(
    network: HistoryNetwork, histories: Histories, rows: np.ndarray, courses: Courses | None = None
) -> Tensor:
    """The same for rows by number, which are in order and may repeat."""
    device = device_of(network)
    parts = []
    for chunk in histories.chunks(rows):
        batch = histories.batch(rows[chunk], courses and courses.select(chunk))
        parts.append(network(batch.to(device)))
    return torch.cat(parts) if parts else torch.empty(0, 0, device=device)


@torch.no_grad()
def contexts(network: HistoryNetwork, histories: Histories, rows: np.ndarray) -> Tensor:
    """The encoder's part of `views_at`, which is the same for every plan. It is 0 in other rows."""
    device = device_of(network)
    found = torch.zeros(len(histories.tokens), network.encoder.context_width, device=device)
    for chunk in histories.chunks(rows):
        found[rows[chunk]] = network.encoder.read(histories.batch(rows[chunk]).to(device))
    return found


@torch.no_grad()
def views_from(
    network: HistoryNetwork, context: Tensor, cohort: Cohort, rows: np.ndarray, plan: Plan
) -> Tensor:
    """The rest of it, given the `contexts`."""
    parts = []
    for chunk in np.array_split(rows, 1 + len(rows) // ROWS_PER_BLOCK):
        batch = HistoryBatch([], None, cohort.histories.summary[chunk], network.courses(cohort, chunk, plan))
        parts.append(network.view(context[chunk], batch.to(context.device)))
    return torch.cat(parts)


def row_blocks(rows: int, draws: int) -> Iterator[slice]:
    size = max(1, DRAWS_PER_BLOCK // draws)
    return (slice(start, start + size) for start in range(0, rows, size))


@torch.no_grad()
def draw(
    sampler: Callable[[Tensor, Tensor, torch.Generator], Tensor],
    view: Tensor,
    noise: Tensor,
    generator: torch.Generator,
) -> Tensor:
    """Applies a sampler to `noise`, (R, draws, D). The draws are where the noise is."""
    samples = [
        sampler(view[block], noise[block].to(view.device), generator).to(noise)
        for block in row_blocks(len(noise), noise.shape[1])
    ]
    return require_finite(torch.cat(samples)) if samples else torch.empty_like(noise)


def require_finite(samples: Tensor) -> Tensor:
    if not samples.isfinite().all():
        raise TrainingError(
            "A model drew a sample that is not finite. "
            "Try a lower learning rate, or look for extreme values in the data."
        )
    return samples


def normal_noise(rows: int, draws: int, outcomes: int, generator: torch.Generator, paired: bool) -> Tensor:
    """(rows, draws, outcomes). Antithetic pairs cancel most Monte Carlo error in the mean."""
    if not paired:
        return torch.randn(rows, draws, outcomes, generator=generator)
    half = torch.randn(rows, (draws + 1) // 2, 1, outcomes, generator=generator)
    return torch.cat([half, -half], 2).flatten(1, 2)[:, :draws]


def even_noise(rows: int, draws: int, outcomes: int, generator: torch.Generator) -> Tensor:
    """Antithetic pairs with one draw in each of as many equally likely ranges, so that risks err little."""
    pairs = draws // 2
    ranges = torch.rand(rows, pairs, outcomes, generator=generator).argsort(1)
    upper = (ranges + torch.rand(rows, pairs, outcomes, generator=generator)) / draws
    half = torch.special.ndtri(upper.clamp(min=1e-7))
    half[..., 1:] *= torch.randint(2, half[..., 1:].shape, generator=generator) * 2 - 1
    return torch.cat([half, -half], 1)


def quantile_noise(draws: int, outcomes: int) -> Tensor:
    """The means of as many equally likely ranges of the normal law, in one order for each outcome.

    It is (1, draws, outcomes), and serves for means alone.
    """
    edges = torch.special.ndtri(torch.linspace(0, 1, draws + 1))
    means = -draws * (-edges.square() / 2).exp().diff() / math.sqrt(2 * math.pi)
    orders = torch.rand(draws, outcomes, generator=torch.Generator().manual_seed(0)).argsort(0)
    return means[orders][None]
