"""One patient's history, and their course under each plan."""

from collections.abc import Sequence
from functools import partial
from itertools import count
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy.stats import gaussian_kde

from orthogen.errors import InputError
from orthogen.estimator import Estimator
from orthogen.inference.patients import asked_plan
from orthogen.inference.prediction import Prediction
from orthogen.inference.verdicts import is_predictable
from orthogen.plots.style import PALETTE, colour, new_figure, plain
from orthogen.readers.cells import column
from orthogen.readers.files import Source
from orthogen.readers.ids import read_ids
from orthogen.tables.query import Query, Reading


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
    **reading: Any,
) -> Figure:
    """One patient's history, their course under each plan, and the outcome's distribution at its end.

    Args:
        model: A fitted Estimator.
        data: A table of new patients, as for `Estimator.predict`.
        id: The patient to draw.
        plans: Names, or lists of levels; by default all that were named.
        at: As for `Estimator.predict`, like `force` and `reading`.
        below: A threshold whose risk is shaded.
        outcome: Which, if there are several.

    Returns:
        A figure, to show or to save.

    Example:
        >>> og.plots.patient(model, new, id=0, below=60).savefig("patient.png")
    """
    encoding = model.fitted.encoding
    how = Reading(**reading)
    roles = encoding.roles
    j = encoding.choose(outcome)
    name = encoding.answers[j].name
    binary = encoding.answers[j].kind == "binary"
    table = how.table(data, encoding)
    ids, index = read_ids(column(table, roles.id))
    table = table[(ids.astype(str) == str(id))[index]]
    if table.empty:
        raise InputError(f"Column '{roles.id}' has no patient '{id}'.")
    figure = new_figure((8.5, 4))
    history, law = figure.subplots(1, 2, sharey=True, width_ratios=(3, 2))
    query = Query.of(table, encoding, at, how)
    records = query.records
    times = [encoding.timing.clock.time(tick) for tick in range(records.tick.max() + 1)]
    given = {x: records.layout.grid(records.values[x], len(times), np.nan)[0] for x in roles.treatments}
    if name in roles.events:
        history.plot(times, np.zeros(len(times)), "o-", color="black", markersize=4)
    else:
        outcomes = records.layout.grid(records.values[name], len(times), np.nan)[0]
        history.plot(times, outcomes, "o-", color="black", markersize=4)
    for tick, time in enumerate(times):
        if not np.isnan(given[roles.treatment][tick]):
            labels = [
                records.labels[x][int(values[tick])] if x in records.labels else f"{values[tick]:.3g}"
                for x, values in given.items()
            ]
            history.text(
                time,
                0.02,
                plain("\n".join(labels)),
                transform=history.get_xaxis_transform(),
                ha="center",
                color="0.4",
            )
    asked = [plans] if isinstance(plans, str) else list(plans or model.plans)
    spare_colours = count(len(model.plans))
    for k, plan in enumerate(asked):
        predict = partial(model.predict, query, plan, 4000, force=force)
        end = predict()
        tint = (
            colour(model, end.plan)
            if end.plan in model.plans
            else PALETTE[next(spare_colours) % len(PALETTE)]
        )
        on_the_way = [predict(horizon=h) for h in earlier_horizons(model, plan, int(query.step[0]))]
        nudge = 0.08 * encoding.timing.clock.step * (k - (len(asked) - 1) / 2)
        course = [x for x in (*on_the_way, end) if name in roles.events or x.is_described]
        draw_course(history, course, name, tint, nudge, binary)
        y = np.array([risk_of(end, name)]) if binary else end.samples[0, :, j]
        label = f"{end.plan}, at {roles.time} {end.outcome_time.iloc[0]}"
        if np.isnan(y).any():
            law.plot([], [], color=tint, label=plain(f"{label}: withheld"))
            continue
        if binary:
            law.bar(k, y[0], 0.6, color=tint, label=plain(f"{label}: {y[0]:.0%}"))
        else:
            risk = (
                ""
                if below is None
                else f": {end.prob(below=below, outcome=name).iloc[0]:.0%} below {below:g}"
            )
            draw_law(law, y, tint, plain(f"{label}{risk}"), below, k / len(asked))
    history.axvline(end.decision_time.iloc[0], color="0.6", linestyle=":")
    history.xaxis.set_major_locator(MaxNLocator(integer=True))
    shown = "risk" if binary else "median and 90% spread"
    if roles.events and name not in roles.events:
        shown += " if still at risk"
    history.set(ylabel=plain(name), title=plain(f"Patient {id}: history, then {shown}"))
    history.set_xlabel(
        plain(f"{roles.time} ({roles.joint_treatment} in grey; the plan starts at the dotted line)")
    )
    law.set(xticks=[], title=f"{'Risk' if binary else 'Distribution'} at the plan's end")
    figure.legend(loc="outside lower right", frameon=False, ncols=min(len(asked), 2))
    return figure


def earlier_horizons(model: Estimator, plan: str | Sequence[Any], step: int) -> list[int]:
    """Those before the plan's end at which the model can predict the outcome."""
    fitted = model.fitted
    whole = fitted.for_patients(asked_plan(fitted, plan, None))
    if not fitted.answers_any_plan:
        return []
    return [horizon for horizon in range(1, whole.tau) if is_predictable(fitted.encoding, horizon, step)]


def risk_of(prediction: Prediction, name: str) -> float:
    """Of an event or a binary outcome."""
    risks = prediction.risk(name) if name in prediction.events else prediction.prob(above=0, outcome=name)
    return float(risks.iloc[0])


def draw_course(
    axes: Axes, course: list[Prediction], name: str, tint: str, nudge: float, binary: bool
) -> None:
    """A horizon that is withheld leaves a gap."""
    times = np.array([prediction.outcome_time.iloc[0] for prediction in course]) + nudge
    if binary:
        axes.plot(times, [risk_of(prediction, name) for prediction in course], "o-", color=tint)
        return
    low, middle, high = np.quantile(
        [x.samples[0, :, x.outcomes.index(name)] for x in course], [0.05, 0.5, 0.95], axis=1
    )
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
