"""`make reproduce-tables`, `make runtime-table` and `make tables`. Hydra does the scheduling."""

import argparse
import os
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path

from orthogen.errors import InputError, OrthoGenError
from orthogen.experiment.comparison import write_comparison
from orthogen.experiment.job import Job
from orthogen.experiment.launching import where_jobs_run
from orthogen.experiment.results import pack, read_results
from orthogen.experiment.rows import Rows
from orthogen.paper.grid import (
    BACKBONES,
    DATASETS,
    GAMMAS,
    HORIZONS,
    OUTSIDE,
    RECIPES,
    SEEDS,
    Sweep,
    other_scores,
    outside_sweeps,
    shown_dataset,
    standard_rows,
)
from orthogen.paper.outside import write_survival_table, write_tumour_table
from orthogen.paper.tables import write_score_tables
from orthogen.paper.timings import timed_rows, write_runtime_table
from orthogen.system.reaper import reaping

ALL_HORIZONS = {str(table): taus for table, taus in HORIZONS.items()} | OUTSIDE
TABLES = list(ALL_HORIZONS)
TAUS = sorted({tau for taus in ALL_HORIZONS.values() for tau in taus})


def launch(arguments: Sequence[str]) -> bool:
    """Runs Hydra in a process of its own, and says whether every job succeeded."""
    with reaping():
        return subprocess.run([sys.executable, "-m", "orthogen", "run", *arguments]).returncode == 0


def available(options: argparse.Namespace) -> dict[int, str]:
    """The data set behind each wanted table. One whose files cannot be had is left out, with the reason."""
    datasets = {}
    for table in (table for table in HORIZONS if str(table) in options.tables):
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


def wanted_sweeps(options: argparse.Namespace, datasets: dict[int, str]) -> dict[str, Sweep]:
    """By title, narrowed as the options say."""
    whole = {
        f"Table {table}, {dataset}, {recipe}": Sweep(recipe, dataset, HORIZONS[table])
        for recipe in options.recipes
        for table, dataset in datasets.items()
    }
    for name in OUTSIDE if "tuned" in options.recipes else ():
        for sweep in outside_sweeps(name, options.gammas) if name in options.tables else ():
            whole[", ".join([name, sweep.learner, *sweep.options])] = sweep
    narrowed = {
        title: replace(
            sweep,
            taus=[tau for tau in sweep.taus if tau in options.taus],
            seeds=options.seeds,
            backbones=[backbone for backbone in sweep.backbones if backbone in options.backbones],
        )
        for title, sweep in whole.items()
    }
    return {title: sweep for title, sweep in narrowed.items() if sweep.taus and sweep.backbones}


def run_grid(options: argparse.Namespace, datasets: dict[int, str]) -> bool:
    folder = options.results / "tables"
    todo = []
    sweeps = wanted_sweeps(options, datasets)
    if not sweeps:
        horizons = "; ".join(
            f"{table} has {', '.join(map(str, taus))}" for table, taus in ALL_HORIZONS.items()
        )
        raise InputError(
            f"No replicate fits these options. {' and '.join(OUTSIDE)} have only the recipe tuned and the "
            f"backbone nf. Of the horizons, table {horizons}."
        )
    for title, sweep in sweeps.items():
        left = pending(sweep, folder)
        size = len(sweep.taus) * len(sweep.seeds) * len(sweep.backbones)
        print(f"{title}: {len(left)} of {size} replicates left to run.")
        if left:
            todo.append((sweep, len(left)))
    print(f"{sum(count for _, count in todo)} replicates in all.", flush=True)
    if options.dry_run:
        return True
    finished = [launch(["-m", *sweep.arguments, f"record='{folder}'", *options.hydra]) for sweep, _ in todo]
    return all(finished)


def run_runtime(options: argparse.Namespace, datasets: dict[int, str]) -> bool:
    """One job at a time and with the cache off. Jobs already timed on this hardware are skipped."""
    folder = options.results / "runtime"
    machine, on_gpu = where_jobs_run(options.hydra)
    timed = {row["key"] for row in timed_rows(read_results(folder)) if row["hardware"] == machine}
    seeds = options.runtime_seeds or (SEEDS if on_gpu else SEEDS[:1])
    singles = [
        Sweep(recipe, name, [3], [seed], [backbone], "all")
        for recipe in options.runtime_recipes or options.recipes
        for name, backbone, seed in product(datasets.values(), options.backbones, seeds)
    ]
    left = [sweep for sweep in singles if next(sweep.jobs()).key not in timed]
    print(f"Runtime table: {len(left)} jobs left to time on {machine or 'the cluster'}.", flush=True)
    if options.dry_run:
        return True
    names_launcher = any(override.startswith("hydra/launcher") for override in options.hydra)
    mode = ["-m"] if names_launcher else []
    common = ["cache=false", f"record='{folder}'", *options.hydra]
    finished = [launch([*mode, *sweep.arguments, *common]) for sweep in left]
    return all(finished)


def build_tables(results: Path) -> None:
    stored = read_results(results / "tables")
    rows = standard_rows(stored)
    for table, taus in HORIZONS.items():
        dataset = shown_dataset(table, rows)
        write_score_tables(results, table, dataset, taus, [row for row in rows if row["dataset"] == dataset])
    write_survival_table(results, rows)
    write_tumour_table(results, rows)
    write_runtime_table(results, read_results(results / "runtime"))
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
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
    parser.add_argument("--taus", nargs="+", type=int, choices=TAUS, default=TAUS)
    parser.add_argument("--gammas", nargs="+", type=int, choices=GAMMAS, default=GAMMAS)
    parser.add_argument("--seeds", nargs="+", type=int, choices=SEEDS, default=SEEDS)
    parser.add_argument("--backbones", nargs="+", choices=BACKBONES, default=BACKBONES)
    parser.add_argument("--runtime-recipes", nargs="+", choices=RECIPES, help="by default the --recipes")
    parser.add_argument(
        "--runtime-seeds", nargs="+", type=int, choices=SEEDS, help="by default 0; on a GPU, all"
    )
    parser.add_argument("--hydra", nargs="*", default=[], help="more overrides, such as a launcher")
    parser.add_argument(
        "--dry-run", action="store_true", help="only say what is left to run, and write nothing"
    )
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
