"""The spread of a sample, as the CRPS needs it."""

import torch
from torch import Tensor


def mean_gap(ordered: Tensor) -> Tensor:
    """The unbiased estimate of E|X - X'| from sorted draws along the last axis."""
    draws = ordered.shape[-1]
    ranks = torch.arange(draws, dtype=ordered.dtype, device=ordered.device)
    return ordered @ (2 * ranks - draws + 1) * (2 / (draws * (draws - 1)))
