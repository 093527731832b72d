"""Tables 2-4 from result rows, beside the published figures."""

import math
from collections.abc import Sequence
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import t as student

from orthogen.experiment.formats import cell_text, markdown, write_formats
from orthogen.experiment.results import Result
from orthogen.paper import published
from orthogen.paper.plots import plot_horizons

LEARNERS = ("pi", "ra", "iptw", "orthogen", "naive")
BACKBONES = ("nf", "dm")
RECIPES = ("tuned", "paper")
UNITS = {2: 1, 3: 100, 4: 1}
CAPTIONS = {
    2: "Squared 2-Wasserstein cost on the synthetic process. Its coefficients are ours, so the "
    "published values are not on the same scale",
    3: "Squared 2-Wasserstein cost, x 1e-2, on the semi-synthetic process",
    4: "CRPS on real ICU records",
}
OPEN_COHORT = (
    ". Ours are on the open PhysioNet 2012 cohort; the published values are on MIMIC-III, a different cohort"
)


def reference_of(row: Result) -> float:
    return row.get("floor") or row.get("baseline") or math.nan


def cell_frame(table: int, taus: Sequence[int], rows: Sequence[Result]) -> pd.DataFrame:
    """One row per source, backbone, learner and horizon. A cell with no replicate has n = 0."""
    cells = []

    def add(source: str, backbone: str, learner: str, tau: int, values: list[float]) -> None:
        series = UNITS[table] * pd.Series(values, dtype=float)
        cells.append((source, backbone, learner, tau, series.mean(), series.std(), len(series)))

    for column, tau in enumerate(taus):
        for backbone, learner in product(BACKBONES, LEARNERS):
            for recipe in RECIPES:
                seeds = scores_of(rows, recipe, backbone, tau)
                add(
                    recipe, backbone, learner, tau, [scores[learner] for scores in seeds if learner in scores]
                )
            if learner != "naive":
                mean, sd = published.SCORES[table][backbone][learner][column]
                cells.append(("published", backbone, learner, tau, mean, sd, 5))
        references = {row["seed"]: reference_of(row) for row in rows if row["tau"] == tau}
        add("baseline" if table == 4 else "floor", "", "", tau, list(references.values()))
    return pd.DataFrame(cells, columns=["source", "backbone", "learner", "tau", "mean", "sd", "n"])


def scores_of(rows: Sequence[Result], recipe: str, backbone: str, tau: int) -> list[dict[str, float]]:
    """One entry per seed."""
    cell = recipe, backbone, tau
    return [row["scores"] for row in rows if (row["recipe"], row["backbone"], row["tau"]) == cell]


def paired_differences(table: int, taus: Sequence[int], rows: Sequence[Result]) -> str:
    """OrthoGen minus each other learner on the same seeds, with a 95% t interval."""
    lines = []
    for recipe, backbone, other in product(RECIPES, BACKBONES, ("pi", "ra", "iptw")):
        line = [recipe, backbone, other]
        for tau in taus:
            seeds = [x for x in scores_of(rows, recipe, backbone, tau) if {"orthogen", other} <= set(x)]
            gaps = UNITS[table] * np.array([scores["orthogen"] - scores[other] for scores in seeds])
            n = len(gaps)
            margin = student.ppf(0.975, n - 1) * gaps.std(ddof=1) / n**0.5 if n > 1 else np.inf
            text = cell_text(gaps.mean() if n else 0, margin, n, digits=4)
            line.append(f"**{text}**" if n and abs(gaps.mean()) > margin else text)
        lines.append(line)
    caption = (
        "OrthoGen minus another learner, paired by seed: mean ± 95% margin (n). "
        "Negative favours OrthoGen; bold excludes 0."
    )
    header = ["recipe", "backbone", "against", *(f"tau={tau}" for tau in taus)]
    return f"\n{caption}\n\n{markdown(header, lines)}"


def write_score_tables(
    folder: Path, table: int, dataset: str, taus: Sequence[int], rows: Sequence[Result]
) -> None:
    frame = cell_frame(table, taus, rows)
    lines = []
    for (source, backbone, learner), cells in frame.groupby(["source", "backbone", "learner"], sort=False):
        digits = (2 if source == "published" else 4) if table == 3 else 3
        lines.append(
            [backbone, learner, source, *(cell_text(c.mean, c.sd, c.n, digits) for c in cells.itertuples())]
        )
    cohort = OPEN_COHORT if dataset.startswith("physionet") else ""
    caption = (
        f"Table {table} ({dataset}). {CAPTIONS[table]}{cohort}. Mean ± SD (replicates); lower is better."
    )
    header = ["backbone", "learner", "source", *(f"tau={tau}" for tau in taus)]
    more = paired_differences(table, taus, rows)
    write_formats(folder / f"table{table}", caption, header, lines, frame.assign(dataset=dataset), more)
    label = {2: "squared Wasserstein cost", 3: "squared Wasserstein cost (x 1e-2)", 4: "CRPS"}[table]
    plot_horizons(frame, dataset, label, log=table != 4).savefig(folder / f"table{table}.png", dpi=110)
