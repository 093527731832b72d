"""How well the defaults recover known conditional laws from a user's table. `make recovery`."""

import argparse
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import orthogen as og
from orthogen.app.clinics import ROLES, Clinic
from orthogen.data.scaling import Array
from orthogen.experiment.results import record_study

RULE = "1 if severity > 0.5 else 0"
LIMITS = {"mean": 0.1, "sd": 0.1, "risk": 0.02}
CASES: dict[str, tuple[Clinic, list[Any], list[Any]]] = {
    "skewed outcome": (Clinic("skewed"), [1, 0, 1], [1, 0, 1]),
    "three levels": (Clinic(levels=3, confounding=1.6), ["low", "high"], [1, 2]),
    "rule": (Clinic(), [RULE, RULE, 1], [lambda s: s > 0.5, lambda s: s > 0.5, 1]),
    "dropout": (Clinic(dropout=True), [0, 0, 0], [0, 0, 0]),
    "last time only": (Clinic(final=True, steps=4), [1, 1], [1, 1]),
    "binary outcome": (Clinic("binary"), [0, 1], [0, 1]),
}


def errors(mean: Array, sd: Array, risk: Array, truth: Array, event: np.ndarray) -> dict[str, float]:
    """Mean absolute errors. Of a binary outcome, the risk counts where it is truly near 5%."""
    near = np.abs(event.mean(1) - 0.05) < 0.03 if np.isin(truth, [0, 1]).all() else slice(None)
    found = {
        "mean": np.abs((mean - truth.mean(1)) / truth.std(1)).mean(),
        "sd": np.abs(sd / truth.std(1) - 1).mean(),
        "risk": np.abs(risk - event.mean(1))[near].mean(),
    }
    return {name: round(float(value), 4) for name, value in found.items()}


def run_case(name: str, seed: int) -> list[dict[str, object]]:
    clinic, written, plan = CASES[name]
    rng = np.random.default_rng(seed)
    at = clinic.steps - 1 - len(plan)
    panel = og.Panel(clinic.table(5000, rng), **ROLES)
    new = clinic.table(1000, rng)
    now = new[new["hour"] == at]
    new = new[new["patient"].isin(now["patient"])]
    truth = clinic.truth(now, plan, 10_000, rng)
    binary = clinic.outcome == "binary"
    # Each patient's own true 5% quantile, so that the risk is a tail risk for every one of them.
    cut = np.quantile(truth, 0.05, axis=1, keepdims=True)

    def event(samples: Array) -> np.ndarray:
        return samples == 1 if binary else samples < cut

    rows = []
    samples = {"no history": np.tile(rng.choice(truth.ravel(), 10_000), (len(now), 1))}
    for learner in ("orthogen", "naive"):
        model = og.Estimator({"plan": written}, learner, seed=seed, compare=False, progress=False).fit(panel)
        samples[learner] = model.predict(new, "plan", 10_000, at, force=True).samples[..., 0]
    for model_name, x in samples.items():
        found = errors(x.mean(1), x.std(1), event(x).mean(1), truth, event(truth))
        passed = all(found[key] <= limit for key, limit in LIMITS.items())
        rows.append({"case": name, "model": model_name, **found, "passes": passed})
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cases", nargs="*", default=list(CASES), choices=list(CASES))
    parser.add_argument("--out", type=Path, default=Path("results/studies/recovery.json"))
    arguments = parser.parse_args()
    start = time.perf_counter()
    rows = [row for name in arguments.cases for row in run_case(name, arguments.seed)]
    print(pd.DataFrame(rows).to_string(index=False))
    record_study(
        arguments.out,
        {"seed": arguments.seed, "seconds": round(time.perf_counter() - start), "rows": rows},
        device="auto",
    )


if __name__ == "__main__":
    main()
