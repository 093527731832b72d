"""Figures of a fitted model. Each function returns a matplotlib figure and touches no global state."""

from collections.abc import Sequence
from functools import partial
from itertools import count
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy.stats import gaussian_kde

from orthogen.diagnostics.calibration import LEVELS, PIT_BINS
from orthogen.errors import InputError
from orthogen.estimator import Estimator
from orthogen.inference.patients import asked_plan
from orthogen.inference.population import At
from orthogen.inference.prediction import Prediction
from orthogen.inference.verdicts import is_predictable
from orthogen.tables.outcomes import choose_outcome
from orthogen.tables.panel import Panel
from orthogen.tables.placement import Source, column, load, read_ids
from orthogen.tables.query import Query, Reading

PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#7F5539")
FEATURES_SHOWN = 12
new_figure = partial(Figure, layout="constrained")


def plain(text: object) -> str:
    """Users' text, safe from matplotlib's maths markup and from its hiding of labels that start with _."""
    escaped = str(text).replace("$", r"\$")
    return f" {escaped}" if escaped.startswith("_") else escaped


def colour(model: Estimator, plan: str) -> str:
    return PALETTE[list(model.plans).index(plan) % len(PALETTE)]


def patient(
    model: Estimator,
    data: Source,
    id: object,
    plans: Sequence[str | Sequence[Any]] | None = None,
    at: float | None = None,
    *,
    below: float | None = None,
    outcome: str | None = None,
    force: bool = False,
    entry: str | None = None,
    whole_history: bool = False,
) -> Figure:
    """One patient's history, their course under each plan, and the outcome's distribution at its end.

    Args:
        model: A fitted Estimator.
        data: A table of new patients, as for `Estimator.predict`.
        id: The patient to draw.
        plans: Names, or lists of levels; by default all that were named.
        at: As for `Estimator.predict`, like `force`, `entry` and `whole_history`.
        below: A threshold whose risk is shaded.
        outcome: Which, if there are several.

    Returns:
        A figure, to show or to save.

    Example:
        >>> og.plots.patient(model, new, id=0, below=60).savefig("patient.png")
    """
    encoding = model.fitted.encoding
    reading = Reading(entry=entry, whole_history=whole_history)
    roles = reading.roles(encoding.roles)
    j = choose_outcome(encoding.outcomes, outcome)
    name = encoding.outcomes[j].name
    table = load(data, roles)
    ids, index = read_ids(column(table, roles.id))
    table = table[(ids.astype(str) == str(id))[index]]
    if table.empty:
        raise InputError(f"Column '{roles.id}' has no patient '{id}'.")
    figure = new_figure((8.5, 4))
    history, law = figure.subplots(1, 2, sharey=True, width_ratios=(3, 2))
    query = Query.of(table, encoding, at, reading)
    records = query.records
    times = [encoding.timing.clock.time(tick) for tick in range(records.tick.max() + 1)]
    outcomes, treatments = (
        records.layout.grid(records.values[n], len(times), np.nan)[0] for n in (name, roles.treatment)
    )
    history.plot(times, outcomes, "o-", color="black", markersize=4)
    levels = records.labels[roles.treatment]
    for time, code in zip(times, treatments, strict=True):
        if not np.isnan(code):
            history.text(
                time,
                0.02,
                plain(levels[int(code)]),
                transform=history.get_xaxis_transform(),
                ha="center",
                color="0.4",
            )
    asked = [plans] if isinstance(plans, str) else list(plans or model.plans)
    spare_colours = count(len(model.plans))
    for k, plan in enumerate(asked):
        predict = partial(
            model.predict, table, plan, 4000, at, force=force, entry=entry, whole_history=whole_history
        )
        end = predict()
        tint = (
            colour(model, end.plan)
            if end.plan in model.plans
            else PALETTE[next(spare_colours) % len(PALETTE)]
        )
        on_the_way = [predict(horizon=h) for h in earlier_horizons(model, plan, int(query.step[0]))]
        nudge = 0.08 * encoding.timing.clock.step * (k - (len(asked) - 1) / 2)
        draw_course(history, [*on_the_way, end], j, tint, nudge, encoding.binary)
        y = end.samples[0, :, j]
        label = f"{end.plan}, at {roles.time} {end.outcome_time.iloc[0]}"
        if np.isnan(y).any():
            law.plot([], [], color=tint, label=plain(f"{label}: withheld"))
            continue
        risk = "" if below is None else f": {end.prob(below=below, outcome=name).iloc[0]:.0%} below {below:g}"
        if encoding.binary:
            law.bar(k, end.mean().iloc[0], 0.6, color=tint, label=plain(f"{label}: {end.mean().iloc[0]:.0%}"))
        else:
            draw_law(law, y, tint, plain(f"{label}{risk}"), below, k / len(asked))
    history.axvline(end.decision_time.iloc[0], color="0.6", linestyle=":")
    history.xaxis.set_major_locator(MaxNLocator(integer=True))
    shown = "risk" if encoding.binary else "median and 90% spread"
    history.set(ylabel=plain(name), title=plain(f"Patient {id}: history, then {shown}"))
    history.set_xlabel(plain(f"{roles.time} ({roles.treatment} in grey; the plan starts at the dotted line)"))
    law.set(xticks=[], title=f"{'Risk' if encoding.binary else 'Distribution'} at the plan's end")
    figure.legend(loc="outside lower right", frameon=False, ncols=min(len(asked), 2))
    return figure


def earlier_horizons(model: Estimator, plan: str | Sequence[Any], step: int) -> list[int]:
    """Those before the plan's end at which the model can predict the outcome."""
    fitted = model.fitted
    whole = fitted.for_patients(asked_plan(fitted, plan, None))
    if fitted.any_plan is None or not whole.predictor.serves_all:
        return []
    return [horizon for horizon in range(1, whole.tau) if is_predictable(fitted.encoding, horizon, step)]


def draw_course(axes: Axes, course: list[Prediction], j: int, tint: str, nudge: float, binary: bool) -> None:
    """A horizon that is withheld leaves a gap."""
    times = np.array([prediction.outcome_time.iloc[0] for prediction in course]) + nudge
    if binary:
        axes.plot(times, [prediction.mean().iloc[0] for prediction in course], "o-", color=tint)
        return
    low, middle, high = np.quantile([x.samples[0, :, j] for x in course], [0.05, 0.5, 0.95], axis=1)
    axes.fill_between(times, low, high, color=tint, alpha=0.12, linewidth=0)
    axes.errorbar(times, middle, [middle - low, high - middle], fmt="o-", color=tint, capsize=3, elinewidth=1)


def draw_law(axes: Axes, y: np.ndarray, tint: str, label: str, below: float | None, offset: float) -> None:
    values, counts = np.unique(y, return_counts=True)
    if len(values) <= 12:
        unit = np.diff(values).min() if len(values) > 1 else 1.0
        axes.barh(values + 0.4 * unit * offset, counts / len(y), 0.15 * unit, color=tint, label=label)
        return
    grid = np.linspace(np.quantile(y, 0.001), np.quantile(y, 0.999), 200)
    density = gaussian_kde(y)(grid)
    axes.plot(density, grid, color=tint, label=label)
    axes.fill_betweenx(grid, density, color=tint, alpha=0.1)
    if below is not None:
        axes.fill_betweenx(grid, density, where=(grid < below).tolist(), color=tint, alpha=0.4)


def cdfs(
    model: Estimator,
    at: At = None,
    *,
    outcome: str | None = None,
    among: str | None = None,
    force: bool = False,
    panel: Panel | None = None,
) -> Figure:
    """The population's counterfactual CDF under each plan, with its simultaneous 95% band.

    Args:
        model: A fitted Estimator.
        at: As for `Estimator.cdf`, like all that follow.

    Returns:
        A figure, to show or to save.

    Example:
        >>> og.plots.cdfs(model).savefig("cdfs.png")
    """
    figure = new_figure((6.5, 3.6 + 0.2 * len(model.plans)))
    axes = figure.subplots()
    for plan in model.plans:
        table = model.cdf(plan, at, outcome=outcome, among=among, force=force, panel=panel)
        tint = colour(model, plan)
        basis = "{patients} patients, {followers} followers, effective {effective:.0f}".format(**table.attrs)
        label = f"{plain(plan)}: {'withheld' if table['estimate'].isna().all() else basis}"
        axes.plot(table.index, table["estimate"], ".-", color=tint, label=label)
        axes.fill_between(table.index, table["lower"], table["upper"], color=tint, alpha=0.2, linewidth=0)
    axes.set(xlabel=plain(table.index.name), ylabel="share of patients", ylim=(0, 1))
    figure.legend(loc="outside lower center", frameon=False)
    return figure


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
    """The weighted PIT histogram, and the coverage of central intervals.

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
