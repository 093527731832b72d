"""Runs fitted networks on many rows, a block at a time."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from orthogen.data.cohort import Cohort
from orthogen.data.histories import Courses, Histories
from orthogen.errors import TrainingError
from orthogen.nn.laws import HistoryNetwork
from orthogen.plans.plan import Plan
from orthogen.training.devices import device_of

DRAWS_PER_BLOCK = 16_384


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
    samples = torch.empty_like(noise)
    for block in row_blocks(len(noise), noise.shape[1]):
        samples[block] = sampler(view[block], noise[block].to(view.device), generator)
    return require_finite(samples)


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
