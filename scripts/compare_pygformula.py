"""OrthoGen beside pygformula's linear g-formula, on the same tables. `make compare`."""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

import orthogen as og
from orthogen.app.clinics import ROLES, Clinic
from orthogen.experiment.results import record_study

PATIENTS = 5000
TAU = 3
PLANS = {"on": [1] * TAU, "off": [0] * TAU}
TIMED_ROLES: dict[str, Any] = ROLES | {"after_treatment": ["y"]}
PROCESSES = {"linear": "normal", "nonlinear": "curved"}


def compare(process: str, python: str) -> list[dict[str, Any]]:
    clinic = Clinic(PROCESSES[process], final=True, confounding=0.8, steps=TAU + 1)
    rng = np.random.default_rng(0)
    table = clinic.table(PATIENTS, rng)
    population = clinic.table(100_000, rng).query("hour == 0")
    # The g-formula packages' timing: the outcome stands in the row of the last treatment.
    table = table.assign(y=table.groupby("patient")["y"].shift(-1), frail=table["frail"] * 1).query(
        f"hour < {TAU}"
    )
    with tempfile.TemporaryDirectory() as folder:
        table.to_csv(path := Path(folder) / "table.csv", index=False)
        command = [python, Path(__file__).with_name("pygformula_side.py"), path]
        theirs = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)  # type: ignore[arg-type]
    start = time.process_time()
    panel = og.Panel(table, **TIMED_ROLES)
    model = og.Estimator(PLANS, compare=False, progress=False).fit(panel)
    times = {
        "orthogen_seconds": round(time.process_time() - start, 1),
        "pygformula_seconds": round(theirs["seconds"], 1),
    }
    truth = {name: clinic.truth(population, plan, 20, rng).mean() for name, plan in PLANS.items()}
    ours = {name: model.average(name) for name in PLANS} | {"on - off": model.effect("on", "off")}
    for values in (truth, theirs):
        values["on - off"] = values["on"] - values["off"]
    return [
        {
            "process": process,
            "question": name,
            "truth": round(truth[name], 2),
            "pygformula": round(theirs[name], 2),
        }
        | {"orthogen": round(e.estimate, 2), "lower": round(e.lower, 2), "upper": round(e.upper, 2), **times}
        for name, e in ours.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="the interpreter of an environment that has pygformula 1.1.6")
    parser.add_argument("--out", type=Path, default=Path("results/studies/pygformula.json"))
    options = parser.parse_args()
    torch.set_num_threads(1)
    rows = [row for process in PROCESSES for row in compare(process, options.python)]
    print(pd.DataFrame(rows).to_string(index=False))
    record_study(options.out, {"rows": rows}, device="cpu")


if __name__ == "__main__":
    main()
