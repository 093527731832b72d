"""How each column was read, in words. What was guessed names the argument that would state it."""

import numpy as np

from orthogen.data.limits import MIN_DISCLOSED
from orthogen.tables.encoding import RARE, Encoding
from orthogen.tables.features import Feature
from orthogen.tables.outcomes import Outcome
from orthogen.tables.panel import Panel
from orthogen.tables.roles import among

SPIKES_SHOWN = 4


def guess(text: str, argument: str, stated: object) -> str:
    return text if stated else f"{text} [{argument}]"


def describe_columns(panel: Panel, encoding: Encoding) -> dict[str, str]:
    roles = panel.roles
    records = panel.records
    levels = sorted(level for level in encoding.levels if level != RARE)
    if RARE in encoding.levels:
        levels.append(f"and levels that fewer than {MIN_DISCLOSED} patients have")
    parts = {roles.time: describe_time(panel), roles.treatment: [f"treatment: {', '.join(levels)}"]}
    parts |= {outcome.name: describe_outcome(outcome, panel) for outcome in encoding.outcomes}
    parts |= {feature.name: describe_covariate(feature, panel) for feature in encoding.covariates}
    for name, spelling in panel.spellings.items():
        parts[name].append(guess(spelling, "date_order" if name == roles.time else "decimal", False))
    for name in (roles.treatment, *roles.measured):
        if roles.is_after(name):
            parts[name].append("measured after its row's treatment")
        blank = np.isnan(records.column(name)).mean()
        if blank >= 0.005:
            parts[name].append("all blank" if blank == 1 else f"{min(blank, 0.99):.0%} blank")
    return {name: ", ".join(words) for name, words in parts.items()}


def describe_time(panel: Panel) -> list[str]:
    roles = panel.roles
    clock = panel.timing.clock
    if not clock.dated:
        return [guess(f"time in steps of {clock.step:g}", "step", roles.step)]
    start = "each patient's first row" if roles.entry is None else f"the entry in {roles.entry}"
    return [f"dates in steps of {roles.step}", guess(f"counted from {start}", "entry", roles.entry)]


def describe_outcome(outcome: Outcome, panel: Panel) -> list[str]:
    roles = panel.roles
    if outcome.kind == "binary":
        kind = "binary"
    else:
        kinds = {0.0: "continuous", 1.0: "whole numbers"}
        kind = kinds.get(outcome.resolution, f"in units of {outcome.resolution:g}")
    words = ["outcome", guess(kind, "outcome_kind", roles.stated_kind(outcome.name))]
    if outcome.spikes:
        shown = " and ".join(f"{spike:g}" for spike in outcome.spikes)
        few = len(outcome.spikes) <= SPIKES_SHOWN
        words.append(f"heaped at {shown if few else f'{len(outcome.spikes)} values'}")
    timing = "final, so never history" if outcome.name in panel.timing.final else "measured over time"
    words.append(guess(timing, "final", roles.final is not None))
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
