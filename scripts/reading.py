"""What reading costs: the commands' start, and `check` on large files. `make benchmark-reading`.

Each case is a whole process, timed by the clock.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

from orthogen.app.clinics import Clinic

Figures = dict[str, float]
STEPS = 20
PATIENTS_AT_ONCE = 25_000
ON_CPU = ("--device", "cpu")
REPEATS = 9
COMMAND = ("-m", "orthogen")
STUDY = """\
file: table.csv
id: patient
time: hour
treatment: drug
outcome: y
covariates: [{covariates}]
static: [frail]
plans: {{on: [1, 1, 1], off: [0, 0, 0]}}
"""


def measured(*arguments: object) -> Figures:
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{arguments} failed.")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {"seconds": time.perf_counter() - start, "peak_gb": peak / 1e9}


def parts(rows: int, columns: int, decimals: int | None, blank: float) -> Iterator[pd.DataFrame]:
    """Stays of 20 rows. Beyond the simulator's six, the columns are noise."""
    rng = np.random.default_rng(0)
    for first in range(0, rows // STEPS, PATIENTS_AT_ONCE):
        table = Clinic(steps=STEPS, confounding=0.5).table(min(PATIENTS_AT_ONCE, rows // STEPS - first), rng)
        table["patient"] += first
        for k in range(columns - 6):
            table[f"lab{k}"] = np.where(
                rng.random(len(table)) < blank, np.nan, rng.normal(50, 10, len(table))
            )
        yield table if decimals is None else table.round(decimals)


def write_study(folder: Path, tables: Iterator[pd.DataFrame], columns: int, timing: str) -> Path:
    with (folder / "table.csv").open("wb") as file:
        for number, table in enumerate(tables):
            options = csv.WriteOptions(include_header=number == 0, quoting_style="none")
            csv.write_csv(pa.Table.from_pandas(table, preserve_index=False), file, options)
    covariates = ", ".join(["severity", *(f"lab{k}" for k in range(columns - 6))])
    (folder / "study.yaml").write_text(STUDY.format(covariates=covariates) + timing)
    return folder / "study.yaml"


def grid(folder: Path, rows: int, columns: int, decimals: int | None = 2, blank: float = 0.0) -> Path:
    return write_study(folder, parts(rows, columns, decimals, blank), columns, "after_treatment: []\n")


def records(folder: Path, rows: int) -> Path:
    """One measurement a row, of ten names, at odd minutes."""
    rng = np.random.default_rng(0)
    tables = (
        table.astype(float)
        .melt(["patient", "hour"])
        .assign(hour=lambda x: (x["hour"] + rng.random(len(x)) * 0.99).round(2))
        for table in parts(rows // 10, 12, 2, 0.0)
    )
    return write_study(folder, tables, 12, "resample: {step: 1, name: variable, value: value}\n")


LARGE: dict[str, Callable[[Path], Path]] = {
    "100,000 x 20": partial(grid, rows=10**5, columns=20),
    "1 million x 20": partial(grid, rows=10**6, columns=20),
    "10 million x 20": partial(grid, rows=10**7, columns=20),
    "10 million x 20, 16 digits, labs 30% blank": partial(
        grid, rows=10**7, columns=20, decimals=None, blank=0.3
    ),
    "10 million records, resampled": partial(records, rows=10**7),
    "25 million x 16, both limits": partial(grid, rows=25 * 10**6, columns=16),
}


def large() -> Iterator[tuple[str, Figures]]:
    for case, write in LARGE.items():
        with tempfile.TemporaryDirectory() as folder:
            with ProcessPoolExecutor(1) as writer:
                study = writer.submit(write, Path(folder)).result()
            size = study.with_name("table.csv").stat().st_size
            yield case, {"file_gb": size / 1e9} | measured(*COMMAND, "check", study)


def start() -> Iterator[tuple[str, Figures]]:
    """The cases take turns, so that a slow minute falls on all."""
    with tempfile.TemporaryDirectory() as name:
        demo = Path(name) / "demo"
        measured(*COMMAND, "example", demo)
        measured(*COMMAND, "fit", demo / "study.yaml", "--out", demo / "model", *ON_CPU)
        runs: dict[str, list[Figures]] = {}
        for repeat in range(REPEATS):
            for case, arguments in {
                "import pandas, torch": ("-c", "import pandas, torch"),
                "example": (*COMMAND, "example", demo / str(repeat)),
                "check": (*COMMAND, "check", demo / "study.yaml"),
                "predict's imports": (
                    "-c",
                    "from orthogen.cli import imported as i; i('orthogen.app.commands.predict')",
                ),
                "predict": (*COMMAND, "predict", demo / "model", demo / "new.csv", *ON_CPU),
            }.items():
                runs.setdefault(case, []).append(measured(*arguments))
    for case, figures in runs.items():
        yield case, {key: statistics.median(run[key] for run in figures) for key in figures[0]}


def main() -> None:
    suites = {"start": start, "large": large}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=list(suites))
    parser.add_argument("--results", type=Path, default=Path("results"))
    options = parser.parse_args()
    cases = {}
    for case, figures in suites[options.suite]():
        cases[case] = {name: round(value, 2) for name, value in figures.items()}
        print(f"{case}: {cases[case]}", flush=True)
    from orthogen.experiment.results import record_study  # a child's peak memory starts at its parent's

    record_study(options.results / "studies" / f"cost_{options.suite}.json", {"cases": cases}, device="cpu")


if __name__ == "__main__":
    main()
