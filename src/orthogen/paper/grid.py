"""The paper's grid of replicates: which exist, and which are left to run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

from orthogen.experiment.job import Job
from orthogen.experiment.results import Result
from orthogen.paper.tables import BACKBONES, RECIPES

SEEDS = (0, 1, 2, 3, 4)
HORIZONS = {2: (1, 2, 3, 4, 5), 3: (1, 2, 3, 4, 5), 4: (1, 3, 5)}
DATASETS = {
    "physionet": {2: "synthetic", 3: "physionet_semi", 4: "physionet_real"},
    "mimic": {2: "synthetic", 3: "mimic_semi", 4: "mimic_real"},
}


@dataclass(frozen=True)
class Sweep:
    """One Hydra multirun: a recipe on a data set, over backbones, horizons and seeds."""

    recipe: str
    dataset: str
    taus: Sequence[int]
    seeds: Sequence[int] = SEEDS
    backbones: Sequence[str] = BACKBONES
    learner: str = "all_and_naive"

    @property
    def fixed(self) -> list[str]:
        return [f"recipe={self.recipe}", f"dataset={self.dataset}", f"learner={self.learner}"]

    @property
    def arguments(self) -> list[str]:
        """Seeds vary slowest and tau=3 comes first, so that an unfinished sweep still fills the cells."""
        swept = {
            "seed": self.seeds,
            "tau": sorted(self.taus, key=lambda tau: tau != 3),
            "backbone": self.backbones,
        }
        return [*self.fixed, *(f"{key}={','.join(map(str, values))}" for key, values in swept.items())]

    def jobs(self) -> Iterator[Job]:
        for backbone in self.backbones:
            job = Job.composed([*self.fixed, f"backbone={backbone}"])
            yield from (job.at(tau, seed) for tau, seed in product(self.taus, self.seeds))


def rows_of(jobs: Sequence[Job], rows: Sequence[Result]) -> list[Result]:
    """One row per job that has any, with all its learners' scores. Rows with other settings are left out."""
    merged: dict[str, Result] = {}
    by_key = {job.key: job for job in jobs}
    for row in sorted(rows, key=lambda row: row.get("finished", "")):
        job = by_key.get(row.get("key", ""))
        if job is None or row.get("task", "replicate") != "replicate":
            continue
        standard = job.described["learner"]
        scores = {
            n: x for n, x in row["scores"].items() if row["settings"]["learner"].get(n) == standard.get(n)
        }
        earlier = merged.get(job.key)
        kept = earlier["scores"] if earlier and earlier["data"] == row["data"] else {}
        merged[job.key] = row | job.names | {"scores": kept | scores}
    return list(merged.values())


def standard_rows(rows: Sequence[Result]) -> list[Result]:
    """The rows that belong to the grid: today's recipes, with nothing overridden."""
    present = {(row["recipe"], row["dataset"]) for row in rows}
    datasets = {(name, table) for cohort in DATASETS.values() for table, name in cohort.items()}
    sweeps = [
        Sweep(r, name, HORIZONS[table])
        for r in RECIPES
        for name, table in sorted(datasets)
        if (r, name) in present
    ]
    return rows_of([job for sweep in sweeps for job in sweep.jobs()], rows)


def finished_row(job: Job, rows: Sequence[Result], data: str) -> Result | None:
    """The job's row, if it is on the same data and has all the job's learners."""
    wanted = {learner.name for learner in job.learners}
    return next((r for r in rows_of([job], rows) if r["data"] == data and wanted <= set(r["scores"])), None)
