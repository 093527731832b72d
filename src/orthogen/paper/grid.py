"""The grid of replicates behind the tables: which exist, and which are left to run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from orthogen.benchmarks.survival import PUBLISHED_SETTINGS
from orthogen.experiment.comparison import score_lines, settings_line
from orthogen.experiment.job import Job
from orthogen.experiment.results import Result
from orthogen.experiment.rows import Rows
from orthogen.paper.tables import BACKBONES, RECIPES

SEEDS = (0, 1, 2, 3, 4)
HORIZONS = {2: (1, 2, 3, 4, 5), 3: (1, 2, 3, 4, 5), 4: (1, 3, 5)}
DATASETS = {
    "physionet": {2: "synthetic", 3: "physionet_semi", 4: "physionet_real"},
    "mimic": {2: "synthetic", 3: "mimic_semi", 4: "mimic_real"},
}
OUTSIDE = {"survival": tuple(PUBLISHED_SETTINGS), "tumour": (1, 2, 6)}
"""The benchmarks of other papers, with their horizons."""
GAMMAS = (0, 2, 4)


@dataclass(frozen=True)
class Sweep:
    """One Hydra multirun: a recipe on a data set, over backbones, horizons and seeds."""

    recipe: str
    dataset: str
    taus: Sequence[int]
    seeds: Sequence[int] = SEEDS
    backbones: Sequence[str] = BACKBONES
    learner: str = "all_and_naive"
    options: Sequence[str] = ()

    @property
    def fixed(self) -> list[str]:
        return [f"recipe={self.recipe}", f"dataset={self.dataset}", f"learner={self.learner}", *self.options]

    @property
    def arguments(self) -> list[str]:
        """Horizons vary slowest, so that no job waits for a fit that it shares. tau=3 comes first."""
        swept = {
            "tau": sorted(self.taus, key=lambda tau: tau != 3),
            "seed": self.seeds,
            "backbone": self.backbones,
        }
        return [*self.fixed, *(f"{key}={','.join(map(str, values))}" for key, values in swept.items())]

    def jobs(self) -> Iterator[Job]:
        for backbone in self.backbones:
            job = Job.composed([*self.fixed, f"backbone={backbone}"])
            yield from (job.at(tau, seed) for tau, seed in product(self.taus, self.seeds))


def outside_sweeps(dataset: str, gammas: Sequence[int] = GAMMAS) -> list[Sweep]:
    """With the flow alone. On `tumour`, G-Net is asked a tenth of the plans, since it simulates each."""
    whole = Sweep("tuned", dataset, OUTSIDE[dataset], SEEDS, ["nf"], "every")
    if dataset != "tumour":
        return [whole]
    sweeps = []
    for gamma in gammas:
        confounding = f"dataset.gamma={gamma}"
        sweeps.append(replace(whole, learner="all_and_naive", options=[confounding]))
        sweeps.append(replace(whole, learner="gnet", options=[confounding, "dataset.plans=1"]))
    return sweeps


def shown_dataset(table: int, rows: Sequence[Result]) -> str:
    """The table's data set on MIMIC-III if any row has it, and otherwise on the open cohort."""
    has_mimic = any(row["dataset"] == DATASETS["mimic"][table] for row in rows)
    return DATASETS["mimic" if has_mimic else "physionet"][table]


def grid_jobs(rows: Sequence[Result]) -> list[Job]:
    """Those of every recipe and data set of the grid that has any of these rows."""
    present = {(row["recipe"], row["dataset"]) for row in rows}
    datasets = sorted({(name, table) for cohort in DATASETS.values() for table, name in cohort.items()})
    sweeps = [Sweep(recipe, name, HORIZONS[table]) for recipe, (name, table) in product(RECIPES, datasets)]
    sweeps += [sweep for name in OUTSIDE for sweep in outside_sweeps(name)]
    return [job for sweep in sweeps if (sweep.recipe, sweep.dataset) in present for job in sweep.jobs()]


def standard_rows(rows: Sequence[Result]) -> list[Result]:
    """One row for each job of the grid that has any score: today's recipes, with nothing overridden."""
    return list(filter(None, map(Rows(rows).of, grid_jobs(rows))))


def other_scores(rows: Sequence[Result]) -> tuple[list[dict[str, Any]], list[str]]:
    """The scores that are not the grid's, as lines for a comparison, and the keys that set them apart."""
    jobs = grid_jobs(rows)
    standard = {job.score_key(method.name) for job in jobs for method in job.methods}
    lines = [line for line in score_lines(rows, "") if line["identity"] not in standard]
    recipes = {(job.names["recipe"], job.names["dataset"], job.names["backbone"]): job for job in jobs}
    differing = set()
    for line in lines:
        job = recipes.get((line["recipe"], line["dataset"], line["backbone"]))
        if job and line["learner"] in job.described["learner"]:
            expected = settings_line(job.described, line["learner"])
            settings = expected.keys() | {key for key in line if "." in key}
            differing |= {key for key in settings if line.get(key) != expected.get(key)}
    return lines, sorted(key for key in differing if any(key in line for line in lines))
