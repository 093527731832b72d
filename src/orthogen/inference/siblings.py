"""Keeps one subgroup from being worked out as the whole less the others."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from orthogen.data.limits import MIN_DISCLOSED
from orthogen.inference.survey import Tally, without


def shielded(siblings: Sequence[Tally]) -> list[Tally]:
    """Of groups that make up one population. More are hidden, smallest first, until the hidden are many."""
    patients = np.stack([tally.followers.patients for tally in siblings])
    counts = [patients, np.stack([tally.followers.followers for tally in siblings])]
    if siblings[0].survivors is not None:
        counts.append(np.stack([tally.survivors.followers for tally in siblings if tally.survivors]))
    by_measure = []
    for averages in zip(*(tally.averages for tally in siblings), strict=True):
        hidden = np.stack([np.isnan(x.estimate).all(1) for x in averages])
        for group in patients.sum((1, 2)).argsort(kind="stable"):
            totals = np.stack([(count * hidden).sum(0) for count in counts])
            hidden[group] |= ((totals > 0) & (totals < MIN_DISCLOSED)).any(0)
        # A mean that outliers make up is hidden in its own group, and the whole less the others would be it.
        means = np.stack([np.isnan(x.estimate[:, 0]) for x in averages]) & ~hidden
        by_measure.append([without(x, rows, means.any(0)) for x, rows in zip(averages, hidden, strict=True)])
    return [replace(tally, averages=list(own)) for tally, *own in zip(siblings, *by_measure, strict=True)]


def narrowed_shielded(narrowed: Tally, siblings: Sequence[Tally]) -> Tally:
    """A group's tally among supported patients is hidden wherever a sibling's among all of its own is."""
    is_hidden = np.any(
        [np.isnan(x.estimate).all(1) & (t.followers.patients > 0) for t in siblings for x in t.averages], 0
    )
    slots = is_hidden[:, narrowed.plans]
    return replace(narrowed, averages=[without(x, slots, slots) for x in narrowed.averages])
