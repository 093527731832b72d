"""Are verdicts for single patients right, and do answers hang on the seed? `make choices`; it resumes."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import orthogen as og
from orthogen.benchmarks.small_studies import CHANGING_SIGN, NO_EFFECT, PROCESSES, Process
from orthogen.experiment.cache import Cache
from orthogen.experiment.code_digests import code_digest
from orthogen.experiment.launching import workers
from orthogen.experiment.results import record_study

ALL = NO_EFFECT | CHANGING_SIGN | PROCESSES
NEW_PATIENTS = 300
SEEDS_COMPARED = 10


def fitted(process: Process, data_seed: int, seed: int) -> og.Estimator:
    panel = og.Panel(process.table(data_seed), **process.roles)
    return og.Estimator(process.plans, seed=seed, compare=False, progress=False).fit(panel)


def verdicts(name: str, seed: int) -> dict[str, float]:
    """Shares of some new patients, among those who are not withheld."""
    process = ALL[name]
    new = process.table(seed + 100_000, NEW_PATIENTS).query("t == 0")
    found = fitted(process, seed, seed).compare_plans(new, "off", at=0).xs("on", level="plan")
    truth = process.patient_means(new, 1) - process.patient_means(new, 0)
    given = found.assign(truth=pd.Series(truth, new["id"])).query("verdict != 'withheld'")
    is_right = given["verdict"] == np.select(
        [given["truth"] < 0, given["truth"] > 0], ["lower", "higher"], ""
    )
    return {
        "withheld": 1 - len(given) / len(found),
        "decided": given["verdict"].isin(["lower", "higher"]).mean(),
        "right": is_right.mean(),
        "range_holds_truth": given["truth"].between(given["lower"], given["upper"]).mean(),
    }


def variation(name: str, seed: int) -> dict[str, float]:
    return {"found_to_differ": float(fitted(ALL[name], seed, seed).heterogeneity("on", "off").differs)}


def seed_spread(name: str, seed: int) -> dict[str, float]:
    """Of the effect on one data set."""
    effects = [fitted(ALL[name], seed, own).effect("on", "off", force=True) for own in range(SEEDS_COMPARED)]
    return {
        "sd_over_se": float(np.std([x.estimate for x in effects], ddof=1) / np.mean([x.se for x in effects]))
    }


def cached(study: Callable[[str, int], dict[str, float]], name: str, seed: int) -> dict[str, Any]:
    key = ["choices", code_digest(["orthogen.estimator", Process.__module__]), Path(__file__).read_text()]
    return {"process": name} | Cache(key, enabled=True).value(
        [study.__name__, name, seed], lambda: study(name, seed)
    )


def means(
    study: Callable[[str, int], dict[str, float]], counts: dict[str, int], first_seed: int
) -> pd.DataFrame:
    """`counts` has the number of studies of each process."""
    jobs = [(name, first_seed + k) for name, count in counts.items() for k in range(count)]
    found = pd.DataFrame(Parallel(workers())(delayed(cached)(study, *job) for job in jobs))
    table = found.groupby("process", sort=False).mean()
    table.insert(0, "patients", [ALL[name].patients for name in table.index])
    table.insert(1, "studies", pd.Series(counts))
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=["seeds", "heterogeneity", "verdicts"])
    parser.add_argument("--studies", type=int, default=5, help="for verdicts; the test gets 12 times as many")
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--out", type=Path, default=Path("results/studies"))
    options = parser.parse_args()
    count = options.studies
    wanted = {
        "seeds": (seed_spread, dict.fromkeys(PROCESSES, 1)),
        "heterogeneity": (
            variation,
            dict.fromkeys(NO_EFFECT, 12 * count) | dict.fromkeys(CHANGING_SIGN, count),
        ),
        "verdicts": (
            verdicts,
            dict.fromkeys(NO_EFFECT | CHANGING_SIGN, count) | dict.fromkeys(PROCESSES, count // 4),
        ),
    }
    for title in options.tables:
        table = means(*wanted[title], options.first_seed)
        if "right" in table:
            table["right"] /= table["decided"]
        table = table.round(3).astype(object).where(table.notna(), None).reset_index()
        print(table.to_string(index=False))
        record_study(options.out / f"{title}.json", {"rows": table.to_dict("records")}, device="auto")


if __name__ == "__main__":
    main()
