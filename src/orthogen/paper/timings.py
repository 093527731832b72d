"""Table 8: the times of single replicates, beside the published ones."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path

import pandas as pd

from orthogen.experiment.formats import cell_text, write_formats
from orthogen.experiment.results import Result
from orthogen.paper import published
from orthogen.paper.grid import DATASETS, SEEDS, shown_dataset, standard_rows
from orthogen.paper.tables import BACKBONES, RECIPES

KEYS = ["dataset", "backbone", "recipe", "hardware"]
CAPTION = (
    "Table 8. One replicate of learner=all at tau=3, with evaluation, alone on the machine and with the "
    "cache off. The paper times its own recipe on a GPU over five seeds, so only such a row is like for like."
)


def timed_rows(timings: Sequence[Result]) -> list[Result]:
    """Those of today's recipes, with all four learners fitted anew."""
    keys = {row["key"] for row in standard_rows(timings) if row["tau"] == 3}
    return [row for row in timings if row["key"] in keys and len(row["scores"]) == 4 and not row["reused"]]


def write_runtime_table(folder: Path, timings: Sequence[Result]) -> None:
    rows = timed_rows(timings)
    times = pd.DataFrame(rows, columns=[*KEYS, "device"])
    times["seconds"] = pd.Series([row["seconds"]["total"] for row in rows], dtype=float)
    frame = times.groupby([*KEYS, "device"])["seconds"].agg(mean="mean", sd="std", n="size").reset_index()
    lines: list[list[object]] = []
    for table, minutes in published.MINUTES.items():
        of_table = frame[frame["dataset"].isin([cohort[table] for cohort in DATASETS.values()])]
        dataset = shown_dataset(table, rows)
        for backbone, recipe in product(BACKBONES, RECIPES):
            cells = of_table[(of_table["backbone"] == backbone) & (of_table["recipe"] == recipe)]
            for cell in cells.itertuples():
                alike = recipe == "paper" and cell.device == "cuda" and cell.n == len(SEEDS)
                seconds = cell_text(cell.mean, cell.sd, cell.n, 0)
                faster = f"{60 * minutes[backbone] / cell.mean:.0f}"
                named = [cell.dataset, backbone, recipe, cell.hardware]
                lines.append([*named, seconds, minutes[backbone], faster, "yes" if alike else "no"])
            if cells.empty:
                lines.append([dataset, backbone, recipe, "", "missing", minutes[backbone], "", ""])
    header = [*KEYS, "seconds (n)", "published minutes, T4", "times faster", "like for like"]
    caption = CAPTION if "cuda" in set(frame["device"]) else f"{CAPTION} None of these was timed on a GPU."
    write_formats(folder / "table8", caption, header, lines, frame)
