"""Figures of population answers."""

from collections.abc import Sequence

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from orthogen.estimator import Estimator
from orthogen.inference.questions import At
from orthogen.plots.style import colour, new_figure, plain
from orthogen.tables.panel import Panel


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


def curves(
    model: Estimator,
    at: At = None,
    *,
    plans: Sequence[str] | None = None,
    outcome: str | None = None,
    among: str | None = None,
    force: bool = False,
    panel: Panel | None = None,
) -> Figure:
    """An event's risk, or an outcome's mean, after each step of each plan, with its simultaneous 95% band.

    Args:
        model: A fitted Estimator.
        at: As for `Estimator.curve`, like all but `plans`.
        plans: Their names; by default all.

    Returns:
        A figure, to show or to save.

    Example:
        >>> og.plots.curves(mortality).savefig("curves.png")
    """
    encoding = model.study.encoding
    is_event = encoding.choose(outcome) >= len(encoding.outcomes)
    names = [plans] if isinstance(plans, str) else list(plans or model.plans)
    figure = new_figure((6.5, 3.6 + 0.2 * len(names)))
    axes = figure.subplots()
    for plan in names:
        table = model.curve(plan, at, outcome=outcome, among=among, force=force, panel=panel)
        given = table["estimate"].notna()
        label = f"{plain(plan)}: {table.attrs['patients']} patients"
        if not given.all():
            label += f", withheld at step {given.idxmin()}"
        subject = str(table.columns.name).partition("; withheld")[0]
        if is_event:
            table.loc[0] = 0.0
            table = table.sort_index()
        tint = colour(model, plan)
        axes.plot(table.index, table["estimate"], ".-", color=tint, label=label)
        axes.fill_between(
            table.index, table["band_lower"], table["band_upper"], color=tint, alpha=0.2, linewidth=0
        )
    among_whom = ", if still at risk" if encoding.roles.events and not is_event else ""
    axes.set(
        xlabel="steps of the plan", ylabel=plain(subject + among_whom), ylim=(0 if is_event else None, None)
    )
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.legend(loc="outside lower center", frameon=False)
    return figure
