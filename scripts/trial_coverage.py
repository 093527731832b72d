"""Do the 95% intervals cover for doses, grace periods and repeated entry? `make coverage`; it resumes."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import orthogen as og
from orthogen.benchmarks.small_trials import TRIALS, Trial
from orthogen.experiment.cache import Cache
from orthogen.experiment.code_digests import code_digest
from orthogen.experiment.launching import workers
from orthogen.experiment.results import record_study

KINDS = ("means", "risks", "ratios")


def kinds_of(trial: Trial) -> dict[str, float | None]:
    """Each with its threshold."""
    return {"risks": None} if trial.threshold is None else {"means": None, "risks": trial.threshold}


def answers(trial: Trial, seed: int) -> Iterator[dict[str, Any]]:
    plans = {name: text for name, (text, _) in trial.plans.items()}
    panel = og.Panel(trial.table(seed, trial.patients), **trial.roles)
    model = og.Estimator(plans, seed=seed, compare=False, **trial.options).fit(panel)
    found = {("ratios", "effect"): model.effect(*plans, below=trial.threshold, scale="ratio")}
    for kind, below in kinds_of(trial).items():
        found |= {(kind, plan): model.average(plan, below=below) for plan in plans}
        found[kind, "effect"] = model.effect(*plans, below=below)
    for (kind, about), answer in found.items():
        yield {"kind": kind, "about": about, "lower": answer.lower, "upper": answer.upper}


def cached_answers(name: str, seed: int) -> list[dict[str, Any]]:
    key = ["coverage", code_digest(["orthogen.estimator", Trial.__module__]), Path(__file__).read_text()]
    return Cache(key, enabled=True).value([name, seed], lambda: list(answers(TRIALS[name], seed)))


def truths(trial: Trial) -> dict[tuple[str, str], float]:
    outcomes = {plan: trial.outcomes(plan) for plan in trial.plans}
    found: dict[tuple[str, str], float] = {}
    for kind, below in kinds_of(trial).items():
        values = {plan: float(np.mean(y if below is None else y < below)) for plan, y in outcomes.items()}
        first, second = values.values()
        found |= {(kind, plan): value for plan, value in values.items()} | {(kind, "effect"): first - second}
        if kind == "risks":
            found["ratios", "effect"] = first / second
    return found


def summary(trial: Trial, studies: list[list[dict[str, Any]]]) -> dict[str, Any]:
    table = pd.DataFrame([answer for study in studies for answer in study])
    given = table.dropna().set_index(["kind", "about"])
    truth = given.index.map(truths(trial))
    covers = (given["lower"] <= truth) & (given["upper"] >= truth)
    by_kind = covers.groupby("kind").mean().round(3)
    by_question = covers.groupby(["kind", "about"]).mean().round(3)
    return {
        **{kind: by_kind.get(kind) for kind in KINDS},
        "worst_question": by_question.min(),
        "best_question": by_question.max(),
        "given_in_all": round(len(given) / len(table), 3),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--out", type=Path, default=Path("results/studies/coverage_trials.json"))
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.studies)
    rows = []
    with Parallel(workers("cpu")) as parallel:
        for name, trial in TRIALS.items():
            studies = parallel(delayed(cached_answers)(name, seed) for seed in seeds)
            about = {"process": name, "patients": trial.patients, "studies": options.studies}
            rows.append(about | summary(trial, studies))
            print(pd.Series(rows[-1]).to_json(), flush=True)
    record_study(options.out, {"rows": rows}, device="cpu")


if __name__ == "__main__":
    main()
