"""Divides a study's patients by a column or a condition, as it stands at each decision."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from orthogen.data.scaling import Array
from orthogen.errors import InputError
from orthogen.plans.expressions import Condition, as_written
from orthogen.plans.vocabulary import UNDECIDED
from orthogen.readers.cells import fold
from orthogen.scales.disclosure import Readings, common_values, roundest
from orthogen.tables.design import Design
from orthogen.tables.starts import POOLED

MOST_GROUPS = 50
MOST_VALUES = 6  # a number with more is cut in thirds
THIRDS = ((0.31, 0.36), (0.64, 0.69))  # a cut is the roundest number between two quantiles


class Subgroup(NamedTuple):
    """A mask of rows, and the words that follow "patients" to say which they are."""

    rows: Tensor
    described: str


def subgroups_of(by: object, design: Design, step: int) -> dict[str, Subgroup]:
    """By label. Together they have every row at which a plan can start. Thirds are those of one `step`."""
    if not isinstance(by, str):
        raise InputError(f'A subgroup is one column, or a condition such as "age > 65", not {by!r}.')
    vocabulary = design.encoding.vocabulary
    cluster = design.encoding.roles.cluster
    cohort = design.cohort
    origins = design.origins.numpy()
    name = next((name for name in vocabulary.columns if fold(name) == fold(by)), None)
    if name == design.encoding.roles.time:
        raise InputError(f"'{name}' is the time, so it makes no subgroups. Ask about each time with at=.")
    if name is None and cluster is not None and fold(by) == fold(cluster):
        raise InputError(f"'{by}' is only the cluster. For subgroups by it, list it under static too.")
    if name is None:
        groups = by_condition(by.strip(), design)
    else:
        values = cohort.state[name].numpy()
        readings = Readings.of(values[origins], cohort.layout.patient[origins])
        then = values[
            (design.first_origins if step == POOLED else cohort.at(step) & design.origins).numpy()
            & ~np.isnan(values)
        ]
        groups = by_column(as_written(name), values, readings, then, vocabulary.columns[name])
    found = {
        label: Subgroup(torch.from_numpy(rows), f" with {text}")
        for label, (rows, text) in groups.items()
        if (rows & origins).any()
    }
    if not 1 < len(found) <= MOST_GROUPS:
        raise InputError(
            f"'{by}' puts the patients in {len(found)} subgroup{'s' * (len(found) > 1)} when a plan starts, "
            f"and there must be 2 to {MOST_GROUPS}."
        )
    return found


def by_condition(text: str, design: Design) -> dict[str, tuple[np.ndarray, str]]:
    vocabulary = design.encoding.vocabulary
    try:
        holds = Condition(text, vocabulary).truth(design.cohort).numpy()
    except InputError as error:
        raise InputError(
            f"The subgroup '{text[:80]}' is not a column of the study ({', '.join(vocabulary.columns)}), "
            f'nor a condition on them such as "age > 65": {error}'
        ) from None
    return {
        "yes": (holds == 1, text),
        "no": (holds == 0, f"not ({text})"),
        "(missing)": (holds == UNDECIDED, f"a blank in ({text})"),
    }


def by_column(
    name: str, values: Array, at_origins: Readings, at_decision: Array, levels: list[str] | None
) -> dict[str, tuple[np.ndarray, str]]:
    """No label is a value that only a few patients have."""
    if levels is not None:
        exact = dict(sorted((level, float(code)) for code, level in enumerate(levels)))
    else:
        exact = {f"{value:.12g}": value for value in common_values(at_origins)}
    if levels is not None or len(np.unique(at_origins.values)) <= MOST_VALUES:
        groups = {label: (values == value, f"{name} == {label}") for label, value in exact.items()}
        is_other = ~np.isin(values, list(exact.values())) & ~np.isnan(values)
        groups["(rare values)"] = is_other, f"a rare value of {name}"
    else:
        groups = thirds(name, values, at_decision if len(at_decision) else at_origins.values)
    return groups | {"(missing)": (np.isnan(values), f"missing({name})")}


def thirds(name: str, values: Array, sample: Array) -> dict[str, tuple[np.ndarray, str]]:
    """Ties may make them uneven, or fewer."""
    ranges = np.quantile(sample, THIRDS)
    cuts = sorted({low if low == high else roundest(low, high) for low, high in ranges.tolist()})
    groups = {}
    for low, high in pairwise([-np.inf, *cuts, np.inf]):
        label = f"over {low:.12g}, up to {high:.12g}".removeprefix("over -inf, ").removesuffix(", up to inf")
        groups[label] = (values > low) & (values <= high), f"{name} {label}"
    return groups
