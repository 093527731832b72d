"""Figures of the paper's tables."""

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from orthogen.benchmarks.plots import COLOURS


def plot_horizons(cells: pd.DataFrame, title: str, label: str, log: bool) -> Figure:
    """Score against horizon for both recipes, from a table's cells."""
    figure = Figure((9, 3.8), layout="constrained")
    for axes, backbone in zip(figure.subplots(1, 2, sharey=True), ("nf", "dm"), strict=True):
        shown = cells[
            cells["backbone"].isin([backbone, ""]) & (cells["source"] != "published") & (cells["n"] > 0)
        ]
        for (source, learner), line in shown.groupby(["source", "learner"], sort=False):
            style = {"tuned": "o-", "paper": "x:"}.get(str(source), "--")
            colour = COLOURS.get(str(learner), "black")
            name = f"{learner} {source}".strip()
            axes.plot(line["tau"], line["mean"], style, color=colour, label=name, markersize=4)
        axes.set(title=f"{title}, {backbone}", xlabel="tau", xticks=cells["tau"].unique())
        if log and len(shown):
            axes.set_yscale("log")
            axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            axes.yaxis.set(major_formatter="{x:g}", minor_formatter=NullFormatter())
    figure.axes[0].set_ylabel(label)
    lines = {
        name: line
        for axes in figure.axes
        for line, name in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(lines.values(), lines, loc="outside right center", frameon=False, fontsize=8)
    return figure
