"""What all figures share."""

from functools import partial

from matplotlib.figure import Figure

from orthogen.estimator import Estimator

PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#7F5539")
new_figure = partial(Figure, layout="constrained")


def plain(text: object) -> str:
    """Users' text, safe from matplotlib's maths markup and from its hiding of labels that start with _."""
    escaped = str(text).replace("$", r"\$")
    return f" {escaped}" if escaped.startswith("_") else escaped


def colour(model: Estimator, plan: str) -> str:
    return PALETTE[list(model.plans).index(plan) % len(PALETTE)]
