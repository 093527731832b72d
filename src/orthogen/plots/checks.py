"""Figures of overlap and calibration."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from orthogen.diagnostics.calibration import LEVELS, PIT_BINS
from orthogen.diagnostics.risk_calibration import RiskCalibration
from orthogen.estimator import Estimator
from orthogen.plots.style import colour, new_figure, plain

FEATURES_SHOWN = 12


def overlap(model: Estimator, plan: str) -> Figure:
    """Followers by step, the mean ratio, and each feature's largest imbalance over the steps.

    Args:
        model: A fitted Estimator.
        plan: A fitted plan's name.

    Returns:
        A figure, to show or to save.

    Example:
        >>> og.plots.overlap(model, "on").savefig("overlap.png")
    """
    table = model.overlap(plan)
    tint = colour(model, plan)
    figure = new_figure((10, 3.2))
    counts, ratio, balance = figure.subplots(1, 3)
    counts.plot(table.index, table["followers"], "o-", color=tint, label="followers")
    counts.plot(table.index, table["effective"], "s--", color=tint, label="effective")
    counts.set(title="Patients", ylim=(0, None))
    ratio.plot(table.index, table["mean_ratio"], "o-", color=tint)
    ratio.axhline(1, color="0.6", linestyle=":")
    ratio.set(title="Mean ratio", ylim=(0, max(1.3, 1.1 * table["mean_ratio"].max())))
    for axes in (counts, ratio):
        axes.set_xlabel("step")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    worst = model.balance(plan).abs().groupby("feature").max()
    worst = worst.loc[worst.max(axis=1).sort_values().index].tail(FEATURES_SHOWN)
    names = [plain(name[:30]) for name in worst.index]
    balance.plot(worst["before"], range(len(names)), "o", color="0.6", label="before weighting")
    balance.plot(worst["after"], range(len(names)), "o", color=tint, label="after")
    balance.axvline(0.1, color="0.6", linestyle=":")
    balance.set_yticks(range(len(names)), names, fontsize=8)
    balance.set(title="Imbalance", xlabel="standardised difference", xlim=(0, None))
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    return figure


def calibration(model: Estimator, plan: str, outcome: str | None = None) -> Figure:
    """The weighted PIT histogram, and the coverage of central intervals; or an event's risks by group.

    Args:
        model: A fitted Estimator.
        plan: A fitted plan's name.
        outcome: Which, if there are several.

    Returns:
        A figure, to show or to save.

    Example:
        >>> og.plots.calibration(model, "on").savefig("calibration.png")
    """
    check = model.calibration(plan, outcome)
    tint = colour(model, plan)
    if isinstance(check, RiskCalibration):
        return risks_by_group(check, tint)
    figure = new_figure((7, 2.9))
    histogram, coverage = figure.subplots(1, 2)
    histogram.axhline(1 / PIT_BINS, color="0.3", linestyle=":")
    coverage.plot([0.4, 1], [0.4, 1], color="0.3", linestyle=":")
    if check.histogram:
        histogram.stairs(check.histogram, np.linspace(0, 1, PIT_BINS + 1), fill=True, color=tint, alpha=0.7)
        coverage.errorbar(LEVELS, check.coverage, 2 * np.array(check.coverage_se), fmt="o", color=tint)
    histogram.set(xlabel="PIT", ylabel="share", xlim=(0, 1), title=f"Calibration: {check.verdict}")
    coverage.set(xlabel="nominal coverage", ylabel="actual coverage")
    return figure


def risks_by_group(check: RiskCalibration, tint: str) -> Figure:
    figure = new_figure((4, 3.6))
    axes = figure.subplots()
    margin = 2 * np.array(check.observed_se)
    top = 1.05 * max([0.01, *check.predicted, *(check.observed + margin)])
    axes.plot([0, 1], [0, 1], color="0.3", linestyle=":")
    axes.errorbar(check.predicted, check.observed, margin, fmt="o", color=tint)
    axes.set(xlabel="predicted risk", ylabel="observed risk", title=f"Calibration: {check.verdict}")
    axes.set(xlim=(0, top), ylim=(0, top))
    return figure
