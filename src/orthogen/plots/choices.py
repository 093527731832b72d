"""Plans side by side for single patients."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from orthogen.errors import InputError
from orthogen.inference.choices import CANNOT_TELL, REFERENCE, SAME, WITHHELD, of_patients
from orthogen.plots.style import PALETTE, new_figure, plain

MOST_ROWS = 40  # past these, patients are ranked and not named
MOST_RANKED = 2000
GREY = "0.55"
TINTS = {"lower": PALETTE[0], "better": PALETTE[0], "higher": PALETTE[1], "worse": PALETTE[1]}


def comparison(table: pd.DataFrame, id: object = None) -> Figure:
    """Each plan's value, and its difference from the reference with the range of estimation error.

    Args:
        table: From `Estimator.compare_plans`. With many patients, their differences are drawn in order.
        id: One patient to draw; by default all.

    Returns:
        A figure, to show or to save.

    Example:
        >>> og.plots.comparison(model.compare_plans(new, "off"), id=0).savefig("choice.png")
    """
    if (
        not isinstance(table, pd.DataFrame)
        or "reference" not in table.attrs
        or table.index.nlevels != 2
        or table.empty
    ):
        raise InputError("This draws the table that compare_plans gives, or some of its rows.")
    table = table if id is None else of_patients(table, [id])
    return listed(table) if len(table) <= MOST_ROWS else ranked(table)


def listed(table: pd.DataFrame) -> Figure:
    figure = new_figure((8.5, 1.2 + 0.36 * len(table)))
    values, differences = figure.subplots(1, 2, sharey=True, width_ratios=(2, 3))
    patient = pd.factorize(table.index.get_level_values(0))[0]
    heights = -np.arange(len(table)) - 0.6 * patient
    for height, row in zip(heights, table.itertuples(), strict=True):
        tint = TINTS.get(row.verdict, GREY)
        values.plot(row.value, height, "o", color="black" if row.verdict == REFERENCE else tint)
        if row.verdict not in (REFERENCE, WITHHELD):
            differences.plot([row.lower, row.upper], [height, height], color=tint, linewidth=2)
            differences.plot(row.difference, height, "o", color=tint)
        where = differences.get_yaxis_transform()
        differences.text(
            1.02, height, row.verdict, transform=where, va="center", color=TINTS.get(row.verdict, "0.35")
        )
    column = table.index.names[0]
    values.set_yticks(heights, [plain(f"{column} {id}: {plan}") for id, plan in table.index])
    values.set(ylim=(heights[-1] - 0.7, 0.7), xlabel=plain(table.attrs["question"]))
    values.grid(axis="y", color="0.92")
    values.margins(x=0.15)
    if table.attrs["is_risk"]:
        values.set_xlim(left=0)
        values.xaxis.set_major_formatter(PercentFormatter(1))
    label_differences(differences, table)
    return figure


def ranked(table: pd.DataFrame) -> Figure:
    plans = [plan for plan in table.index.unique(1) if plan != table.attrs["reference"]]
    figure = new_figure((7, 0.8 + 2.8 * len(plans)))
    for axes, plan in zip(figure.subplots(len(plans), sharex=True, squeeze=False)[:, 0], plans, strict=True):
        rows = table.xs(plan, level=1)
        given = rows.dropna(subset="difference").sort_values("difference")
        shown = given.iloc[:: 1 + len(given) // MOST_RANKED]
        rank = np.linspace(0, 1, len(shown))
        tints = [TINTS.get(verdict, GREY) for verdict in shown["verdict"]]
        axes.hlines(rank, shown["lower"], shown["upper"], colors=tints, alpha=0.35)
        axes.plot(shown["difference"], rank, color="black")
        counts = rows["verdict"].value_counts()
        order = [*TINTS, SAME, CANNOT_TELL, WITHHELD]
        summary = ", ".join(f"{verdict} for {counts[verdict]}" for verdict in order if verdict in counts)
        axes.set(title=plain(f"{plan}: {summary}"), ylabel="patients, by their difference", yticks=[])
        label_differences(axes, table)
        axes.label_outer()
    figure.suptitle(plain(table.attrs["question"]))
    return figure


def label_differences(axes: Axes, table: pd.DataFrame) -> None:
    axes.axvline(0, color="0.3", linewidth=0.8)
    axes.set_xlabel(
        plain(f"minus that under '{table.attrs['reference']}', with the range of estimation error")
    )
    if table.attrs["is_risk"]:
        axes.xaxis.set_major_formatter(PercentFormatter(1))
