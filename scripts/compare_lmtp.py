"""OrthoGen beside lmtp on the same small studies. `make compare-lmtp`; lmtp's side resumes."""

import argparse
import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import orthogen as og
from orthogen.benchmarks.small_studies import PROCESSES, Process
from orthogen.experiment.cache import Cache
from orthogen.experiment.launching import workers
from orthogen.experiment.results import record_study
from orthogen.inference.estimate import Estimate

R_SIDE = Path(__file__).with_name("lmtp_side.R")
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def wide_table(process: Process, table: pd.DataFrame) -> pd.DataFrame:
    """All that we are given, earlier outcomes too, in lmtp's layout."""
    long = table.pivot(index="id", columns="t")
    wide = {name: long[name][0] for name in ("age", "sex")}
    for step in range(process.steps):
        wide |= {f"before_{name}_{step}": long[name][step] for name in process.covariates}
        if step and not (process.only_last or process.survival):
            wide[f"before_Y_{step}"] = long["Y"][step - 1]
        wide[f"A_{step}"] = long["A"][step]
        if process.survival:
            has_died = (long["Y"].loc[:, :step] == 1).any(axis=1)
            wide[f"seen_{step}"] = 1 * (has_died | (long["lost"][step] == 0))
            wide[f"Y_{step}"] = long["Y"][step].mask(has_died, 1.0)
    return pd.DataFrame(wide if process.survival else wide | {"Y": long["Y"][process.steps - 1]})


def lmtp_effect(rscript: str, process: Process, seed: int) -> list[float]:
    """The estimate, its standard error and CPU seconds, without starting R."""
    text = wide_table(process, process.table(seed)).to_csv(index=False)
    kind = "survival" if process.survival else "binomial" if process.threshold is None else "continuous"

    def run() -> list[float]:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "wide.csv")
            path.write_text(text)
            command = [rscript, str(R_SIDE), str(path), kind, str(process.steps), str(seed)]
            printed = subprocess.check_output(command, text=True, env=os.environ | ONE_THREAD)
        return [float(word) for word in printed.split()[-3:]]

    return Cache(["lmtp", R_SIDE.read_text()], enabled=True).value([text, seed], run)


def our_effect(process: Process, seed: int) -> Estimate:
    panel = og.Panel(process.table(seed), **process.roles)
    model = og.Estimator(process.plans, seed=seed, compare=False, progress=False).fit(panel)
    return model.effect("on", "off", force=True)


def one_study(rscript: str, name: str, seed: int, truth: float) -> dict[str, object]:
    started = time.process_time()
    ours = our_effect(PROCESSES[name], seed)
    seconds = time.process_time() - started
    estimate, se, their_seconds = lmtp_effect(rscript, PROCESSES[name], seed)
    return {
        "process": name,
        "rmse": (ours.estimate - truth) ** 2,
        "lmtp_rmse": (estimate - truth) ** 2,
        "coverage": ours.lower <= truth <= ours.upper,
        "lmtp_coverage": abs(estimate - truth) <= 1.96 * se,
        "seconds": seconds,
        "lmtp_seconds": their_seconds,
    }


def true_effect(process: Process) -> float:
    on, off = (process.outcomes(level).iloc[:, -1].mean() for level in (1, 0))
    return float(on - off)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rscript", default="Rscript", help="of an R with lmtp and earth")
    parser.add_argument("--studies", type=int, default=50)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--out", type=Path, default=Path("results/studies/lmtp.json"))
    options = parser.parse_args()
    truths = {name: true_effect(process) for name, process in PROCESSES.items()}
    seeds = range(options.first_seed, options.first_seed + options.studies)
    jobs = [(options.rscript, name, seed, truths[name]) for seed in seeds for name in PROCESSES]
    studies = Parallel(workers("cpu"), verbose=5)(delayed(one_study)(*job) for job in jobs)
    table = pd.DataFrame(studies).groupby("process", sort=False).mean()
    table[["rmse", "lmtp_rmse"]] = np.sqrt(table[["rmse", "lmtp_rmse"]])
    table.insert(2, "rmse_ratio", table["rmse"] / table["lmtp_rmse"])
    rows = table.round(4).round({"seconds": 2, "lmtp_seconds": 1, "rmse_ratio": 2}).reset_index()
    print(rows.to_string(index=False))
    record_study(options.out, {"studies": options.studies, "rows": rows.to_dict("records")}, device="cpu")


if __name__ == "__main__":
    main()
