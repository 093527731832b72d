"""The Hydra entry point behind `python run.py` and `orthogen run`, and `orthogen table`."""

import sys
import time
import traceback
import warnings
from argparse import Namespace
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.experimental.callback import Callback
from hydra.types import RunMode
from omegaconf import DictConfig
from rich.console import Console
from rich.table import Table

from orthogen.errors import OrthoGenError
from orthogen.experiment.arguments import mended
from orthogen.experiment.comparison import tabulate
from orthogen.experiment.job import Job
from orthogen.experiment.launching import equip
from orthogen.experiment.results import Result
from orthogen.experiment.runner import run_job
from orthogen.experiment.schema import BUILT_IN_ROWS, CONFIGS
from orthogen.system.reaper import reaping

FAILURE = "failure.txt"
DEFAULT_TAU = 3


class SweepWatcher(Callback):
    """Equips a sweep's launcher, remembers where its failed jobs leave notes, and ends its workers."""

    folder: Path | None = None
    until_exit = ExitStack()

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        try:
            equip(config.hydra.launcher, config.device)
        except OrthoGenError as error:  # Hydra would turn it into a warning
            sys.exit(f"Error: {error}")
        SweepWatcher.until_exit.enter_context(reaping())
        # Between jobs, joblib replaces a worker that has grown by 300 MB. No job is lost.
        warnings.filterwarnings("ignore", "A worker stopped while some jobs", module="joblib")
        SweepWatcher.folder = folder = Path(config.hydra.sweep.dir)
        for note in folder.glob(f"*/{FAILURE}"):
            note.unlink()


def show(result: Result, folder: Path) -> None:
    title = f"{result['dataset']}, {result['backbone']}, tau={result['tau']}, seed={result['seed']}"
    reference = result.get("floor") or result.get("baseline")
    compared = ["floor" if result.get("floor") else "baseline", "ratio"] if reference else []
    table = Table("learner", result["metric"], *compared, "recipe", "time", title=title)
    for learner, score in result["scores"].items():
        cells = [f"{reference:.4g}", f"{score / reference:.2f}"] if reference else []
        table.add_row(
            learner, f"{score:.4g}", *cells, result["recipe"], f"{result['seconds']['total']:.0f} s"
        )
    Console(markup=False).print(table)
    if result.get("patients_scored"):
        print(f"{result['patients_scored']} test patients scored.")
    if ratios := result.get("mean_ratio"):
        print(f"Mean capped ratio by step (1 is ideal): {', '.join(f'{ratio:.2f}' for ratio in ratios)}.")
    if result.get("reused"):
        print("Finished work was reused; cache=false fits anew.")
    print(f"Saved in {folder}")


def task(config: DictConfig) -> None:
    run = HydraConfig.get()
    folder = Path(run.runtime.output_dir)
    in_sweep = run.mode == RunMode.MULTIRUN
    tau_stated = config.tau != DEFAULT_TAU or any(
        x.startswith(("tau=", "horizon=")) for x in run.overrides.task
    )
    name = " ".join(run.overrides.task)
    start = time.perf_counter()
    try:
        result = run_job(Job.of(config, run.runtime.choices), config, folder, in_sweep, tau_stated)
    except Exception as error:
        expected = isinstance(error, OrthoGenError)
        if not in_sweep:
            raise SystemExit(f"Error: {error}") if expected else error from None
        details = "" if expected else traceback.format_exc()
        (folder / FAILURE).write_text(f"{name}: {error}\n{details}", encoding="utf-8")
        print(f"failed  {name}", flush=True)
        return
    if in_sweep:
        scores = ", ".join(f"{learner} {score:.4g}" for learner, score in result["scores"].items())
        reuse = ", reusing earlier work" if result.get("reused") else ""
        print(f"done in {time.perf_counter() - start:.0f} s{reuse}  {name}: {scores}", flush=True)
    else:
        show(result, folder)


def main() -> None:
    """Reads Hydra's arguments from the command line."""
    sys.argv[1:] = mended(sys.argv[1:])
    SweepWatcher.folder = None
    with SweepWatcher.until_exit:
        hydra.main(str(CONFIGS), "config", version_base="1.3")(task)()
    if SweepWatcher.folder is not None:
        if any(SweepWatcher.folder.glob("*/**/result.json")):
            print(f"\n{tabulate([SweepWatcher.folder], SweepWatcher.folder / 'table', BUILT_IN_ROWS)}")
        print(f"Saved in {SweepWatcher.folder}")
        notes = [note.read_text("utf-8") for note in sorted(SweepWatcher.folder.glob(f"*/{FAILURE}"))]
        if notes:
            sys.exit(f"{len(notes)} of the sweep's jobs failed:\n" + "".join(notes).rstrip())


def table(options: Namespace) -> None:
    """`orthogen table`."""
    beside = None if options.alone else options.beside or BUILT_IN_ROWS
    stem = options.out or options.folders[0] / "table"
    print(tabulate(options.folders, stem, beside))
    print(f"Saved as {stem}.md, .csv and .tex")
