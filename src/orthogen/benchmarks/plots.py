"""Figures of benchmark runs."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from orthogen.data.limits import MIN_DISCLOSED
from orthogen.data.scaling import Array

PATIENTS_SHOWN = 4
ANSWERS_SHOWN = 3000
COLOURS = {
    "pi": "#0072B2",
    "ra": "#56B4E9",
    "iptw": "#E69F00",
    "orthogen": "#D55E00",
    "naive": "#999999",
    "gnet": "#009E73",
}


def plot_samples(samples: Mapping[str, Array], truth: Array) -> Figure:
    """The first test patients' predicted distributions, against oracle draws.

    Real patients have one outcome each, which is theirs alone. They are pooled into one panel.
    """
    pooled = truth.shape[1] == 1
    if pooled:
        truth = truth.reshape(1, -1, truth.shape[2])
        samples = {name: x.reshape(1, -1, x.shape[2]) for name, x in samples.items()}
    patients = min(PATIENTS_SHOWN, len(truth))
    outcomes = truth.shape[2]
    figure = Figure((3 * max(patients, 2), 2.2 * outcomes + 0.6), layout="constrained")
    for (j, i), axes in np.ndenumerate(figure.subplots(outcomes, patients, squeeze=False)):
        drawn = np.concatenate([truth[i, :, j], *(x[i, :, j] for x in samples.values())])
        bins = np.histogram_bin_edges(drawn, 20, tuple(np.quantile(drawn, [0.001, 0.999])))
        counts = np.histogram(truth[i, :, j], bins)[0]
        density = counts / (truth.shape[1] * np.diff(bins))
        if pooled:
            density[counts < MIN_DISCLOSED] = 0
        axes.stairs(density, bins, fill=True, color="0.8", label="observed" if pooled else "true")
        for name, x in samples.items():
            axes.hist(x[i, :, j], bins, density=True, histtype="step", color=COLOURS.get(name), label=name)
        title = "all scored patients" if pooled else f"patient {i + 1}"
        axes.set(yticks=[], xlabel=f"outcome {j + 1}, standardised", title=title if j == 0 else "")
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=len(labels), frameon=False)
    return figure


def plot_answers(answers: Mapping[str, Array], truth: Array, quantity: str) -> Figure:
    """Each learner's answers against the true ones, for evenly spaced questions."""
    shown = slice(None, None, 1 + len(truth) // ANSWERS_SHOWN)
    figure = Figure((0.8 + 2.6 * len(answers), 3.2), layout="constrained")
    panels = figure.subplots(1, len(answers), sharex=True, sharey=True, squeeze=False)[0]
    for axes, (name, predicted) in zip(panels, answers.items(), strict=True):
        axes.scatter(truth[shown], predicted[shown], 4, COLOURS.get(name), alpha=0.4, linewidths=0)
        axes.axline((0, 0), slope=1, color="black", linewidth=0.8)
        axes.set(title=name, xlabel="true")
    panels[0].set_ylabel("predicted")
    figure.suptitle(quantity)
    return figure
