"""How each column was read, in words. What was guessed names the argument that would state it."""

import math

import numpy as np

from orthogen.data.limits import MIN_DISCLOSED
from orthogen.data.treatments import Treatment
from orthogen.readers.cells import among
from orthogen.scales.features import Feature
from orthogen.scales.outcomes import Outcome
from orthogen.scales.shapes import Stated
from orthogen.tables.encoding import Encoding
from orthogen.tables.panel import Panel
from orthogen.tables.treatments import RARE

SPIKES_SHOWN = 4
ORDERS = {"dmy": "day first", "mdy": "month first"}


def guess(text: str, argument: str, stated: object) -> str:
    return text if stated else f"{text} [{argument}]"


def describe_columns(panel: Panel, encoding: Encoding) -> dict[str, str]:
    roles = panel.roles
    records = panel.records
    parts = {roles.time: describe_time(panel)}
    parts |= {treatment.name: [describe_treatment(treatment)] for treatment in encoding.treatments}
    parts |= {outcome.name: describe_outcome(outcome, panel) for outcome in encoding.outcomes}
    parts |= {name: describe_flag(name, panel) for name in reversed(roles.flags)}
    parts |= {feature.name: describe_covariate(feature, panel) for feature in encoding.covariates}
    for name in (*roles.treatments, *roles.measured):
        if name in records.decimal_commas:
            parts[name].append(guess("decimal commas", "decimal", False))
        if name in records.units:
            parts[name].append(f"in {records.units[name]}")
        if roles.resampling is not None and name not in roles.static:
            aggregate = roles.resampling.columns[name]
            parts[name].append(f"each step's {aggregate.how}")
        if roles.is_after(name):
            parts[name].append("measured after its row's treatment")
        blank = np.isnan(records.column(name)).mean()
        if blank >= 0.005:
            parts[name].append("all blank" if blank == 1 else f"{min(blank, 0.99):.0%} blank")
    if roles.cluster is not None and records.clusters is not None:
        parts.setdefault(roles.cluster, []).append(f"{records.clusters.max() + 1} clusters")
    for level, source in roles.propensity.items():
        if isinstance(source, str):
            parts.setdefault(source, []).append(f"the known chance of {roles.treatment} {level}")
        else:
            parts[roles.treatment].append(f"level {level} has the known chance {source:g}")
    return {name: ", ".join(words) for name, words in parts.items()}


def describe_treatment(treatment: Treatment) -> str:
    if treatment.edges is not None:
        return f"treatment: a dose from about {treatment.edges[0]:g} to {treatment.edges[-1]:g}"
    levels = sorted(level for level in treatment.levels if level != RARE)
    if RARE in treatment.levels:
        levels.append(f"and levels that fewer than {MIN_DISCLOSED} patients have")
    return f"treatment: {', '.join(levels)}"


def describe_time(panel: Panel) -> list[str]:
    roles = panel.roles
    clock = panel.timing.clock
    if roles.resampling is not None:
        step = roles.resampling.step
        entry = [] if roles.resampling.entry is None else [f"counted from {roles.resampling.entry}"]
        return [f"records in steps of {f'{step:g}' if isinstance(step, float) else step}", *entry]
    if not clock.dated:
        return [guess(f"time in steps of {clock.step:g}", "step", roles.step)]
    start = "each patient's first row" if roles.entry is None else f"the entry in {roles.entry}"
    words = [f"dates in steps of {roles.step}", guess(f"counted from {start}", "entry", roles.entry)]
    if panel.guessed_order is not None:
        words.append(guess(ORDERS[panel.guessed_order], "date_order", False))
    return words


def describe_flag(name: str, panel: Panel) -> list[str]:
    roles = panel.roles
    endings = panel.records.endings
    words = [{roles.event: "event", roles.competing: "competing event", roles.censored: "censoring"}[name]]
    if endings is not None and name in endings.repeated:
        words.append("the same on all of a patient's rows, so placed in their last")
    return [*words, f"known {'after' if roles.is_after(name) else 'before'} its row's treatment"]


def describe_shape(outcome: Outcome, stated: Stated) -> list[str]:
    scale = outcome.warp.kind if outcome.warp else "plain"
    scales = {
        "plain": "",
        "root": " on a square-root scale",
        "log": " on a log scale",
        "logit": " on a logit scale",
    }
    ends = {"at least": outcome.lowest, "at most": outcome.highest}
    span = " and ".join(f"{side} {end:g}" for side, end in ends.items() if math.isfinite(end))
    return [
        guess(outcome.shape + scales[scale], "outcome_shape", stated.shape),
        guess(span or "unbounded", "outcome_range", stated.range),
    ]


def describe_outcome(outcome: Outcome, panel: Panel) -> list[str]:
    roles = panel.roles
    if outcome.kind == "binary":
        kind = "binary"
    else:
        kinds = {0.0: "continuous", 1.0: "whole numbers"}
        kind = kinds.get(outcome.resolution, f"in units of {outcome.resolution:g}")
    stated = roles.stated(outcome.name)
    words = ["outcome", guess(kind, "outcome_kind", stated.kind)]
    if outcome.kind != "binary":
        words += describe_shape(outcome, stated)
    if outcome.spikes and outcome.kind != "binary":
        shown = " and ".join(f"{spike:g}" for spike in outcome.spikes)
        few = len(outcome.spikes) <= SPIKES_SHOWN
        heaps = f"heaped at {shown if few else f'{len(outcome.spikes)} values'}"
        words.append(guess(heaps, "point_masses", stated.masses))
    timing = "final, so never history" if outcome.name in panel.timing.final else "measured over time"
    words.append(guess(timing, "final", roles.final is not None or roles.discharge))
    if among(outcome.name, roles.absorbing):
        words.append("absorbing")
    return words


def describe_covariate(feature: Feature, panel: Panel) -> list[str]:
    roles = panel.roles
    stated = among(feature.name, roles.numeric + roles.categorical)
    words = ["static" if feature.name in roles.static else "covariate"]
    if feature.levels is None:
        words.append(guess("numbers", "categorical", stated))
    else:
        words.append(guess(f"text with {len(feature.levels)} common levels", "numeric", stated))
    if feature.scale == 0 or feature.levels == []:
        words.append("unused, as it is constant or too few patients have it to keep them private")
    elif feature.name not in roles.static and len(panel.records.varying(feature.name)) == 0:
        words.append(guess("constant within each patient, yet known only from its row on", "static", False))
    return words
