"""Figures of an emulated trial: its effects, their sensitivity, and the check under usual care."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullFormatter, ScalarFormatter

from orthogen.estimator import Estimator
from orthogen.inference.estimate import Estimate
from orthogen.plots.style import PALETTE, colour, new_figure, plain


def draw_estimates(axes: Axes, answers: Sequence[Estimate | None], tints: Sequence[str]) -> None:
    for place, (answer, tint) in enumerate(zip(answers, tints, strict=True)):
        if answer is None or np.isnan(answer.estimate):
            words = "reference" if answer is None else "withheld"
            axes.text(
                0.5, place, words, transform=axes.get_yaxis_transform(), ha="center", va="center", color="0.4"
            )
        else:
            axes.plot([answer.lower, answer.upper], [place, place], color=tint, linewidth=2)
            axes.plot(answer.estimate, place, "o", color=tint)
    axes.xaxis.set_major_locator(MaxNLocator(5))


def effects(model: Estimator, reference: str, **question: Any) -> Figure:
    """Each plan's answer, and its difference from the reference's, with 95% intervals.

    Args:
        model: A fitted Estimator.
        reference: A plan's name. Those of another length are left out.
        question: Any arguments of `Estimator.average`.

    Returns:
        A figure, to show or to save.

    Example:
        >>> og.plots.effects(model, "off", below=60).savefig("effects.png")
    """
    reference = model.study.named(reference)
    plans = [name for name, steps in model.plans.items() if len(steps) == len(model.plans[reference])]
    averages = [model.average(plan, **question) for plan in plans]
    tints = [colour(model, plan) for plan in plans]
    figure = new_figure((7.5, 1.1 + 0.4 * len(plans)))
    axes = figure.subplots(1, 1 + (len(plans) > 1), sharey=True, squeeze=False)[0]
    draw_estimates(axes[0], averages, tints)
    axes[0].set_yticks(range(len(plans)), [plain(plan) for plan in plans])
    subject = averages[0].question.partition(" under '")[0]
    axes[0].set(xlabel=plain(subject), ylim=(len(plans) - 0.5, -0.5))
    if len(plans) > 1:
        differences = [
            None if plan == reference else model.effect(plan, reference, **question) for plan in plans
        ]
        draw_estimates(axes[1], differences, tints)
        axes[1].axvline(0, color="0.6", linewidth=1, zorder=0)
        axes[1].set_xlabel(plain(f"Difference from {reference}"))
    return figure


def sensitivity(bounds: Mapping[str, pd.DataFrame]) -> Figure:
    """The bounds on some effects, by the strength of hidden confounding.

    Args:
        bounds: By title, what `Estimator.sensitivity` gave for the population.

    Returns:
        A figure, to show or to save.

    Example:
        >>> og.plots.sensitivity({"on minus off": model.sensitivity("on", "off")}).savefig("bounds.png")
    """
    columns = min(len(bounds), 3)
    rows = -(-len(bounds) // columns)
    figure = new_figure((1 + 3.2 * columns, 3 * rows))
    for number, (title, table) in enumerate(bounds.items()):
        axes = figure.add_subplot(rows, columns, number + 1)
        tint = PALETTE[number % len(PALETTE)]
        for prefix, alpha in (("interval_", 0.15), ("", 0.45)):
            axes.fill_between(
                table.index,
                table[f"{prefix}lower"],
                table[f"{prefix}upper"],
                color=tint,
                alpha=alpha,
                linewidth=0,
            )
        axes.axhline(table.attrs.get("null", np.nan), color="0.3", linewidth=1)
        axes.set(
            xscale="log", xlabel="strength", title=plain(title), xlim=(table.index.min(), table.index.max())
        )
        axes.set_xticks([x for x in (1, 1.5, 2, 3, 5, 10) if table.index.min() <= x <= table.index.max()])
        axes.xaxis.set(major_formatter=ScalarFormatter(), minor_formatter=NullFormatter())
    return figure


def usual_care(model: Estimator) -> Figure:
    """The model's prediction under usual care beside what was observed, for each event and outcome.

    Args:
        model: A fitted Estimator with a plan of usual care.

    Returns:
        A figure, to show or to save.

    Example:
        >>> usual = og.Estimator({"usual": "natural for 2 steps"}, compare=False).fit(deaths)
        >>> og.plots.usual_care(usual).savefig("usual.png")
    """
    encoding = model.study.encoding
    kept = {} if model.fitted.appraisal is None else model.fitted.appraisal.usual_care
    names = [name for name in encoding.roles.events + encoding.roles.outcomes if kept.get(name, True)]
    columns = min(len(names), 3)
    rows = -(-len(names) // columns)
    figure = new_figure((1 + 3.2 * columns, 3 * rows))
    for number, name in enumerate(names):
        table = model.usual_care(name)
        axes = figure.add_subplot(rows, columns, number + 1)
        errors = table["observed"] - table["lower"], table["upper"] - table["observed"]
        axes.errorbar(table.index, table["observed"], np.abs(errors), fmt=".", color="0.3", label="observed")
        axes.plot(table.index, table["predicted"], "x-", color=PALETTE[0], label="predicted")
        axes.set(xlabel="steps of usual care", title=plain(name))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.axes[0].legend(frameon=False)
    return figure
