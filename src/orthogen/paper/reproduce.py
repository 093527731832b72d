"""`make reproduce-tables`, `make runtime-table` and `make tables`. Hydra does the scheduling."""

import argparse
import os
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from orthogen.errors import InputError, OrthoGenError
from orthogen.experiment.comparison import write_comparison
from orthogen.experiment.job import Job
from orthogen.experiment.provenance import hardware
from orthogen.experiment.results import pack, read_results
from orthogen.experiment.rows import Rows
from orthogen.experiment.schema import workers
from orthogen.paper.grid import (
    BACKBONES,
    DATASETS,
    HORIZONS,
    RECIPES,
    SEEDS,
    Sweep,
    other_scores,
    standard_rows,
)
from orthogen.paper.tables import write_runtime_table, write_score_tables
from orthogen.system.reaper import reaping
from orthogen.training.devices import choose_device, torch_threads


def launch(arguments: Sequence[str]) -> bool:
    """Runs Hydra in a process of its own, and says whether every job succeeded."""
    with reaping():
        return subprocess.run([sys.executable, "-m", "orthogen", "run", *arguments]).returncode == 0


def available(options: argparse.Namespace) -> dict[int, str]:
    """The data set behind each wanted table. One whose files cannot be had is left out, with the reason."""
    datasets = {}
    for table in options.tables:
        name = DATASETS["mimic" if os.environ.get("ORTHOGEN_MIMIC") else "physionet"][table]
        try:
            Job.composed([f"dataset={name}"]).dataset.fingerprint()
            datasets[table] = name
        except InputError as error:
            if name.startswith("mimic"):
                raise
            print(f"Table {table} is not run. {error} For MIMIC-III, name your file in ORTHOGEN_MIMIC.")
    return datasets


def pending(sweep: Sweep, folder: Path) -> list[Job]:
    rows = Rows(read_results(folder))
    jobs = list(sweep.jobs())
    data = jobs[0].dataset.fingerprint()
    return [job for job in jobs if rows.finished(job, data) is None]


def run_grid(options: argparse.Namespace, datasets: dict[int, str]) -> bool:
    folder = options.results / "tables"
    todo = []
    for recipe in options.recipes:
        for table, dataset in datasets.items():
            if taus := [tau for tau in HORIZONS[table] if tau in options.taus]:
                sweep = Sweep(recipe, dataset, taus, options.seeds, options.backbones)
                left = pending(sweep, folder)
                size = len(taus) * len(options.seeds) * len(options.backbones)
                print(f"Table {table}, {dataset}, {recipe}: {len(left)} of {size} replicates left to run.")
                if left:
                    todo.append((sweep, len(left)))
    print(f"{sum(count for _, count in todo)} replicates in all, {workers()} at a time.", flush=True)
    if options.dry_run:
        return True
    return all([launch(["-m", *sweep.arguments, f"record='{folder}'", *options.hydra]) for sweep, _ in todo])  # noqa: C419


def runtime_sweeps(options: argparse.Namespace, datasets: Sequence[str]) -> list[Sweep]:
    seeds = options.runtime_seeds
    return [
        Sweep(recipe, name, [3], seeds, options.backbones, "all")
        for recipe in options.runtime_recipes
        for name in datasets
    ]


def run_runtime(options: argparse.Namespace, datasets: dict[int, str]) -> bool:
    """One job at a time and with the cache off. Jobs already timed on this hardware are skipped."""
    folder = options.results / "runtime"
    succeeded = True
    with torch_threads(1):
        machine = hardware(choose_device())
    timed = {row["key"] for row in read_results(folder) if row["hardware"] == machine}
    sweeps = runtime_sweeps(options, list(datasets.values()))
    jobs = [(sweep, job) for sweep in sweeps for job in sweep.jobs() if job.key not in timed]
    print(f"Runtime table: {len(jobs)} jobs left to time on {machine}.", flush=True)
    for sweep, job in [] if options.dry_run else jobs:
        single = replace(sweep, seeds=[job.seed], backbones=[job.names["backbone"]])
        succeeded &= launch([*single.arguments, "cache=false", f"record='{folder}'"])
    return succeeded


def build_tables(results: Path) -> None:
    stored = read_results(results / "tables")
    rows = standard_rows(stored)
    for table, taus in HORIZONS.items():
        has_mimic = any(row["dataset"] == DATASETS["mimic"][table] for row in rows)
        dataset = DATASETS["mimic" if has_mimic else "physionet"][table]
        write_score_tables(results, table, dataset, taus, [row for row in rows if row["dataset"] == dataset])
    timings = read_results(results / "runtime")
    keys = {row["key"] for row in standard_rows(timings) if row["tau"] == 3}
    fresh = [row for row in timings if row["key"] in keys and len(row["scores"]) == 4 and not row["reused"]]
    write_runtime_table(results, fresh)
    print(f"The tables are in {results}.")
    for path in results.glob("other_settings.*"):
        path.unlink()
    others, differing = other_scores(stored)
    if others:
        write_comparison(results / "other_settings", others, differing)
        print(f"{len(others)} scores have other settings than the grid's, and are in other_settings.md.")


def pack_rows(results: Path) -> None:
    for folder in (results / "tables", results / "runtime", *results.glob("studies/*/")):
        pack(folder)


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["reproduce", "grid", "runtime", "tables", "pack"])
    parser.add_argument("--results", type=Path, default=Path("results"))
    parser.add_argument("--recipes", nargs="+", choices=RECIPES, default=RECIPES)
    parser.add_argument("--tables", nargs="+", type=int, choices=list(HORIZONS), default=list(HORIZONS))
    parser.add_argument("--taus", nargs="+", type=int, choices=HORIZONS[2], default=HORIZONS[2])
    parser.add_argument("--seeds", nargs="+", type=int, choices=SEEDS, default=SEEDS)
    parser.add_argument("--backbones", nargs="+", choices=BACKBONES, default=BACKBONES)
    parser.add_argument("--runtime-recipes", nargs="+", choices=RECIPES, default=RECIPES[:1])
    parser.add_argument("--runtime-seeds", nargs="+", type=int, choices=SEEDS, default=SEEDS[:1])
    parser.add_argument("--hydra", nargs="*", default=[], help="more overrides, such as a launcher")
    parser.add_argument("--dry-run", action="store_true", help="only say what is left to run")
    return parser.parse_args(arguments)


def main(arguments: Sequence[str] | None = None) -> None:
    options = parse(arguments)
    succeeded = True
    try:
        if options.action == "pack":
            return pack_rows(options.results)
        datasets = {} if options.action == "tables" else available(options)
        if options.action in ("reproduce", "grid"):
            succeeded &= run_grid(options, datasets)
        if options.action == "runtime" or (options.action == "reproduce" and 3 in options.taus):
            succeeded &= run_runtime(options, datasets)
        if not options.dry_run:
            build_tables(options.results)
    except OrthoGenError as error:
        sys.exit(f"Error: {error}")
    if not succeeded:
        sys.exit("Some jobs failed; they are named above. The others' rows are kept.")
