"""The tables of the survival and tumour benchmarks, beside their published scores."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from orthogen.benchmarks.survival import PUBLISHED_SETTINGS
from orthogen.experiment.formats import cell_text, markdown, write_formats
from orthogen.experiment.results import Result
from orthogen.paper import published
from orthogen.paper.grid import GAMMAS, OUTSIDE
from orthogen.paper.tables import LEARNERS

Published = Mapping[str, Mapping[int, float]]
MEAN_EFFECT = "the true mean effect, for everyone"
FILTER = "Kalman filter"
GNETS_FILTER = "Kalman filter, on the plans that gnet is asked"
LEGEND = "Mean ± SD (replicates); lower is better."


def cells_of(rows: Sequence[Result], taus: Sequence[int], reference: str, theirs: Published) -> pd.DataFrame:
    """One line for each method and horizon. A cell with no replicate has n = 0."""
    cells = []
    for tau in taus:
        mine = [row for row in rows if row["tau"] == tau]
        scores: dict[str, list[float | None]] = {
            learner: [row["scores"].get(learner) for row in mine] for learner in (*LEARNERS, "gnet")
        }
        scores[reference] = [row.get("baseline") for row in mine if "orthogen" in row["scores"]]
        if reference == FILTER:
            scores[GNETS_FILTER] = [row.get("baseline") for row in mine if "gnet" in row["scores"]]
        for method, values in scores.items():
            series = pd.Series(values, dtype=float)
            cells.append((method, "ours", tau, series.mean(), series.std(), series.count()))
        cells += [(method, "published", tau, means[tau], None, 5) for method, means in theirs.items()]
    return pd.DataFrame(cells, columns=["method", "source", "tau", "mean", "sd", "n"])


def means_of(cells: pd.DataFrame, method: str) -> pd.Series:
    return cells[cells["method"] == method].set_index("tau")["mean"]


def texts(values: pd.Series, digits: int = 3) -> list[str]:
    return ["missing" if pd.isna(value) else f"{value:.{digits}f}" for value in values]


def lines_of(cells: pd.DataFrame, rivals: Mapping[str, pd.Series]) -> list[list[str]]:
    """The scores, and then OrthoGen's mean over each rival's."""
    lines = []
    for (method, source), own in cells.groupby(["method", "source"], sort=False):
        ours = [cell_text(cell.mean, cell.sd, cell.n, 3) for cell in own.itertuples()]
        lines.append([method, source, *(ours if source == "ours" else texts(own["mean"]))])
    for name, means in rivals.items():
        lines.append([f"orthogen / {name}", "ratio", *texts(means_of(cells, "orthogen") / means, 2)])
    return lines


def survival_cells(rows: Sequence[Result]) -> pd.DataFrame:
    mine = [row for row in rows if row["dataset"] == "survival"]
    return cells_of(mine, OUTSIDE["survival"], MEAN_EFFECT, published.SURVIVAL)


def tumour_cells(rows: Sequence[Result], gamma: int) -> pd.DataFrame:
    mine = [
        row for row in rows if row["dataset"] == "tumour" and row["settings"]["dataset"]["gamma"] == gamma
    ]
    return cells_of(mine, OUTSIDE["tumour"], FILTER, published.TUMOUR if gamma == 0 else {})


def best_published(cells: pd.DataFrame) -> pd.Series:
    return cells[cells["source"] == "published"].groupby("tau")["mean"].min()


def write_survival_table(folder: Path, rows: Sequence[Result]) -> None:
    cells = survival_cells(rows)
    settings = [f"{length} steps, tau={tau}" for tau, length in PUBLISHED_SETTINGS.items()]
    lines = lines_of(cells, {"doubly robust": means_of(cells, "doubly robust")})
    caption = (
        "Survival. RMSE of each patient's difference in risk between some steps of treatment and as many "
        f"of none, each followed by usual care. Published values are from arXiv 2610.26710. {LEGEND}"
    )
    write_formats(folder / "survival", caption, ["method", "source", *settings], lines, cells)


def write_tumour_table(folder: Path, rows: Sequence[Result]) -> None:
    parts = {gamma: tumour_cells(rows, gamma) for gamma in GAMMAS}
    lines = []
    for gamma, cells in parts.items():
        rivals = {"filter": means_of(cells, FILTER)}
        if gamma == 0:
            rivals["best published"] = best_published(cells)
        lines += [[str(gamma), *line] for line in lines_of(cells, rivals)]
    header = ["gamma", "method", "source", *(f"tau={tau}" for tau in OUTSIDE["tumour"])]
    caption = (
        "Tumour. RMSE of the mean volume, in percent of the largest. Published values are from Melnychuk "
        f"et al. (2022), and compare only at gamma = 0. Past tau = 1, gnet is asked one plan an origin, "
        f"and the others ten. {LEGEND}"
    )
    frame = pd.concat([cells.assign(gamma=gamma) for gamma, cells in parts.items()])
    write_formats(folder / "tumour", caption, header, lines, frame)


def headline(rows: Sequence[Result]) -> str:
    """OrthoGen beside the best published score at each horizon."""
    lines = []
    for title, cells in (
        ("Survival: error of a patient's difference in risk", survival_cells(rows)),
        ("Tumour growth: error of the volume, in %", tumour_cells(rows, 0)),
    ):
        best = best_published(cells)
        columns = map(str, best.index), texts(means_of(cells, "orthogen")), texts(best)
        lines.append([title, *(" / ".join(column) for column in columns)])
    return markdown(["Benchmark", "Steps ahead", "OrthoGen", "Best published"], lines)
