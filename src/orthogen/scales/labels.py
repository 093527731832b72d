"""Turns recorded outcomes into the networks' labels, given what was known before each."""

import numpy as np

from orthogen.data.scaling import Array
from orthogen.scales.outcomes import Outcome

PLACING_SWEEPS = 3


def network_labels(outcomes: list[Outcome], written: Array, known: Array) -> np.ndarray:
    """Outcomes, (rows, D), on the networks' scale, and 0 where any of them is blank.

    `known` has columns from the step before each row.
    """
    rng = np.random.default_rng(0)
    labels = written.copy()
    for j, outcome in enumerate(outcomes):
        labels[:, j] = outcome.encode(written[:, j], rng)
    heaped = [j for j, outcome in enumerate(outcomes) if outcome.spikes]
    # A place within a mass heeds the other outcomes too, so that the two stay as related as they are.
    for j in heaped * (PLACING_SWEEPS if len(heaped) > 1 else 1):
        others = np.nan_to_num(np.delete(labels, j, 1))
        labels[:, j] = outcomes[j].encode(written[:, j], rng, np.column_stack([others, known]))
    return np.where(np.isnan(labels).any(-1, keepdims=True), 0.0, labels).astype(np.float32)
