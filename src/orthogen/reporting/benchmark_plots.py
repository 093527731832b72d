"""Figures of benchmark runs."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from orthogen.data.scaling import Array

PATIENTS_SHOWN = 4
COLOURS = {"pi": "#0072B2", "ra": "#56B4E9", "iptw": "#E69F00", "orthogen": "#D55E00", "naive": "#999999"}


def plot_samples(samples: Mapping[str, Array], truth: Array) -> Figure:
    """The first test patients' predicted distributions, against oracle draws or the one outcome."""
    patients, outcomes = min(PATIENTS_SHOWN, len(truth)), truth.shape[2]
    figure = Figure((3 * patients, 2.2 * outcomes + 0.6), layout="constrained")
    for (j, i), axes in np.ndenumerate(figure.subplots(outcomes, patients, squeeze=False)):
        pooled = np.concatenate([truth[i, :, j], *(x[i, :, j] for x in samples.values())])
        bins = np.histogram_bin_edges(pooled, 20, tuple(np.quantile(pooled, [0.001, 0.999])))
        if truth.shape[1] > 1:
            axes.hist(truth[i, :, j], bins, density=True, color="0.8", histtype="stepfilled", label="true")
        else:
            axes.axvline(truth[i, 0, j], color="black", label="observed")
        for name, x in samples.items():
            axes.hist(x[i, :, j], bins, density=True, histtype="step", color=COLOURS.get(name), label=name)
        axes.set(yticks=[], xlabel=f"outcome {j + 1}, standardised", title=f"patient {i + 1}" * (j == 0))
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=len(labels), frameon=False)
    return figure
