"""Do patients' answers hold together across plans, horizons and seeds? `make consistency`."""

import argparse
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

import orthogen as og
from orthogen.app.clinics import ROLES, Clinic
from orthogen.experiment.results import record_study

Figures = dict[str, float]
NOTICEABLE = 0.05  # a difference of two risks
TRAITS = [f"trait{k}" for k in range(5)]
UNNAMED = (["low", "low", "none"], ["none", "high"], ["high", "none", "low", "high"], ["low"])


def fitted(
    panel: og.Panel, plans: dict[str, list[object]], seed: int, horizon: int | None = None
) -> og.Estimator:
    return og.Estimator(plans, seed=seed, horizon=horizon, compare=False, progress=False).fit(panel)


def visits(patients: int, steps: int, rng: np.random.Generator) -> pd.DataFrame:
    """A marker that drifts, and that drives a drug which has no effect on it."""
    marker = rng.standard_normal((patients, steps))
    for step in range(1, steps):
        marker[:, step] = 0.7 * (marker[:, step - 1] + marker[:, step])
    patient, visit = np.indices(marker.shape).reshape(2, -1)
    drug = rng.random(marker.size) < expit(0.6 * marker.ravel())
    return pd.DataFrame({"id": patient, "visit": visit, "marker": marker.ravel(), "drug": 1 * drug})


def panel_of(table: pd.DataFrame, static: list[str]) -> og.Panel:
    return og.Panel(
        table,
        id="id",
        time="visit",
        treatment="drug",
        outcome="y",
        covariates=["marker"],
        static=static,
        after_treatment=["y"],
    )


def no_effect(seed: int) -> Figures:
    """1,000 patients with a risk near 22%, whom the drug does nothing for."""
    rng = np.random.default_rng(seed)
    table = visits(1000, 4, rng)
    table[TRAITS] = rng.standard_normal((1000, len(TRAITS)))[table["id"]]
    table["y"] = 1 * (rng.random(len(table)) < expit(0.8 * table["marker"] + 0.4 * table["trait0"] - 1.5))
    model = fitted(panel_of(table, TRAITS), {"on": [1, 1], "off": [0, 0]}, seed)
    on, off = (model.predict(table, plan, at=1).mean() for plan in model.plans)
    return {"share whose risks differ by over 5 points": ((on - off).abs() > NOTICEABLE).mean()}


def late_effect(seed: int) -> Figures:
    """The drug raises the outcome by 1, three visits later."""
    rng = np.random.default_rng(seed)
    table = visits(2000, 8, rng)
    earlier = table.groupby("id")["drug"].shift(3, fill_value=0)
    table["y"] = table["marker"] + earlier + rng.standard_normal(len(table))
    model = fitted(panel_of(table, []), {"early": [1, 0, 0, 0], "late": [0, 0, 0, 1]}, seed)
    early, late = (model.predict(table, plan, 200, at=4).mean() for plan in model.plans)
    return {"patients' mean effect, for a truth of 1": (early - late).mean()}


def never_named(seed: int) -> Figures:
    """5,000 patients, a skewed outcome, three doses and dropout."""
    rng = np.random.default_rng(seed)
    clinic = Clinic("skewed", levels=3, dropout=True)
    model = fitted(og.Panel(clinic.table(5000, rng), **ROLES), {"high": ["high"] * 2}, seed, horizon=4)
    new = clinic.table(1000, rng)
    now = new.query("hour == 2")
    new = new[new["patient"].isin(now["patient"])]
    errors = []
    for plan in UNNAMED:
        truth = clinic.truth(now, [["none", "low", "high"].index(dose) for dose in plan], 10_000, rng)
        mean = model.predict(new, plan, 10_000, at=2, force=True).mean().to_numpy()
        errors.append(np.abs((mean - truth.mean(1)) / truth.std(1)).mean())
    return {"error of the mean in SDs, for the worst of four plans": max(errors)}


def same_plan(seed: int) -> Figures:
    """For a patient who is already treated, always treating and never stopping are one plan."""
    path = Path(os.environ.get("ORTHOGEN_DATA", "data")) / "reference" / "ipw_haartdat.csv"
    if not path.exists():
        print(f"{path} is missing. It is `haartdat` of the R package ipw.")
        return {}
    table = pd.read_csv(path).query("fuptime >= 0").assign(cd4=lambda rows: rows["cd4.sqrt"] ** 2)
    roles = {"id": "patient", "time": "fuptime", "treatment": "haartind", "outcome": "cd4"}
    panel = og.Panel(table, **roles, static=["sex", "age"], after_treatment=[])  # type: ignore[arg-type]
    rule = "1 if cd4 < 350 or (not missing(haartind) and haartind == 1) else 0"
    model = fitted(panel, {"always": [1] * 3, "when low": [rule] * 3}, seed)
    treated = table[table["patient"].isin(table.query("fuptime == 900 and haartind == 1")["patient"])]
    always, when_low = (
        model.predict(treated, plan, at=1000).prob(below=350).dropna() for plan in model.plans
    )
    return {
        "share of treated patients whose risks differ by over 5 points": (
            (always - when_low).abs() > NOTICEABLE
        ).mean(),
        "largest difference": (always - when_low).abs().max(),
    }


CASES: dict[str, Callable[[int], Figures]] = {
    "no effect": no_effect,
    "late effect": late_effect,
    "never named": never_named,
    "same plan": same_plan,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2, 3, 4])
    parser.add_argument("--cases", nargs="+", default=list(CASES), choices=list(CASES))
    parser.add_argument("--out", type=Path, default=Path("results/studies/consistency.json"))
    arguments = parser.parse_args()
    rows = []
    for case in arguments.cases:
        for figure, values in pd.DataFrame([CASES[case](seed) for seed in arguments.seeds]).items():
            summary = values.agg(["mean", "min", "max"]).round(3).to_dict()
            rows.append({"case": case, "figure": figure, **summary, "seeds": len(values)})
            print(rows[-1], flush=True)
    record_study(arguments.out, {"rows": rows}, device="auto")


if __name__ == "__main__":
    main()
