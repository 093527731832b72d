"""Are risks of events, and outcomes of awkward shapes, right? `make events`."""

import argparse
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

import orthogen as og
from orthogen.app.wards import WARD_ROLES, Truth, Ward
from orthogen.experiment.results import record_study

Row = dict[str, Any]
FLAGS: dict[str, Any] = {"event": "died", "competing": "transplant", "censored": "lost"}
GNET_PATIENTS = 100  # it simulates 1,000 paths for each
PLANS = {"on": [1] * 5, "off": [0] * 5}


def fitted(panel: og.Panel, plans: dict[str, Any], seed: int, **options: Any) -> og.Estimator:
    return og.Estimator(plans, seed=seed, compare=False, progress=False, **options).fit(panel)


def patients(seed: int) -> Iterator[Row]:
    """5,000 patients with a competing event and both kinds of dropout; 1,000 new ones, from hour 1."""
    rng = np.random.default_rng(seed)
    ward = Ward(competing=True, dropout=True)
    table = ward.table(5000, rng)
    new = ward.table(1200, rng).query("hour <= 1").groupby("patient").filter(lambda rows: len(rows) == 2)
    truths = {name: ward.truth(new.query("hour == 1"), plan, 2000, rng) for name, plan in PLANS.items()}
    roles: dict[str, Any] = WARD_ROLES | FLAGS | {"after_treatment": list(FLAGS.values())}
    panel = og.Panel(table, **roles, outcome="y")
    for learner in ("orthogen", "gnet", "naive"):
        model = fitted(panel, PLANS, seed, learner=learner)
        errors: dict[str, list[float]] = {"risk": [], "competing risk": [], "survivors' mean, in SDs": []}
        for name, truth in truths.items():
            few = GNET_PATIENTS if learner == "gnet" else len(truth.y)
            truth = Truth(*(part[:few] for part in truth))
            prediction = model.predict(new.head(2 * few), name, 500, force=True)
            for key, event, risks in (
                ("risk", "died", truth.died),
                ("competing risk", "transplant", truth.transplant),
            ):
                errors[key] += list((prediction.risk_curve(event) - risks.mean(1)).abs().mean())
            weights = 1 - truth.died[..., -1] - truth.transplant[..., -1]
            mean = np.average(truth.y[..., -1], 1, weights)
            errors["survivors' mean, in SDs"].append(
                (prediction.mean() - mean).abs().mean() / truth.y[..., -1].std(1).mean()
            )
        yield {"model": learner} | {key: max(values) for key, values in errors.items()}
    as_outcome = table.assign(died=table["died"].mask(table["lost"] == 1))
    panel = og.Panel(as_outcome, **WARD_ROLES, outcome="died", absorbing=["died"])
    model = fitted(panel, {"on": [1], "off": [0]}, seed, horizon=5)
    misses = [
        (model.predict(new, PLANS[name][:h], force=True).mean() - truth.died[..., h - 1].mean(1)).abs().mean()
        for name, truth in truths.items()
        for h in range(1, 6)
    ]
    yield {"model": "deaths as dropout", "risk": max(misses)}


def reference_table(name: str) -> pd.DataFrame:
    path = Path(os.environ.get("ORTHOGEN_DATA", "data")) / "reference" / f"{name}.csv"
    if not path.exists():
        raise SystemExit(f"{path} is missing. docs/events.md says where it comes from.")
    return pd.read_csv(path)


def reference_panels() -> Iterator[tuple[str, og.Panel, int, dict[str, float]]]:
    """Each with its number of steps, and the published risks by the last."""
    roles: dict[str, Any] = {"id": "id", "time": "t0", "treatment": "A", "event": "Y"}
    usual: dict[str, Any] = roles | {"covariates": ["L1", "L2"], "static": ["L3"]}
    table = reference_table("pygformula_basicdata_nocomp")
    yield (
        "pygformula, no competing event",
        og.Panel(table, **usual, after_treatment=["Y"]),
        7,
        {"always": 0.233},
    )
    table = reference_table("pygformula_basicdata")
    for effect, role, risk in (("total", "competing", 0.214), ("direct", "censored", 0.250)):
        named: dict[str, Any] = {role: "D"}
        panel = og.Panel(table, **usual, **named, after_treatment=["Y", "D"])
        yield f"pygformula, {effect} effect", panel, 7, {"always": risk}
    table = pd.wide_to_long(reference_table("zepid_longitudinal"), ["L", "A", "Y"], "id", "t0").reset_index()
    panel = og.Panel(table, **roles, covariates=["L"], static=["W"], after_treatment=["Y"])
    yield "zEpid", panel, 3, {"always": 0.433, "never": 0.628}
    wide = reference_table("lmtp_sim_timevary_surv").rename_axis("id").reset_index()
    table = pd.concat(
        wide[["id", "L0.c"]].assign(
            t0=t,
            a=wide[f"L{t}.a"],
            b=wide[f"L{t}.b"],
            A=wide[f"A{t}"],
            lost=1 - wide[f"C{t}"],
            Y=wide[f"Y{t + 1}"],
        )
        for t in (0, 1)
    )
    table["lost"] = table["lost"].mask(table.groupby("id")["Y"].shift() == 1)
    panel = og.Panel(
        table, **roles, censored="lost", covariates=["a", "b"], static=["L0.c"], after_treatment=["Y", "lost"]
    )
    yield "lmtp", panel, 2, {"always": 0.310}


def published(seed: int) -> Iterator[Row]:
    for name, panel, steps, risks in reference_panels():
        model = fitted(panel, {plan: [int(plan == "always")] * steps for plan in risks}, seed)
        for plan, risk in risks.items():
            answer = model.average(plan, force=True)
            figures = {key: getattr(answer, key) for key in ("estimate", "lower", "upper")}
            yield {
                "table": name,
                "plan": plan,
                "published": risk,
                **figures,
                "withheld": not answer.supported,
            }


def weighted_kaplan_meier(table: pd.DataFrame, steps: int) -> pd.Series:
    """Of the untreated, with weights from plain logistic models of starting treatment and of dropping out."""

    def chance_of(happens: pd.Series, rows: pd.DataFrame) -> np.ndarray:
        x = rows[["cd4.sqrt", "age", "sex", "fuptime"]]
        x = np.column_stack([np.ones(len(x)), (x - x.mean()) / x.std()])
        slopes = np.zeros(x.shape[1])
        for _ in range(25):
            p = expit(x @ slopes)
            slopes += np.linalg.solve(x.T * (p * (1 - p)) @ x, x.T @ (happens - p))
        return np.asarray(expit(x @ slopes))

    rows = table[table.groupby("patient")["haartind"].shift(fill_value=0) == 0].copy()
    rows["untreated"] = 1 - chance_of(rows["haartind"], rows)
    rows = rows.query("haartind == 0")
    rows = rows.assign(stays=1 - chance_of(rows["dropout"], rows))
    by_patient = rows.groupby("patient")
    weight = by_patient["untreated"].cumprod() * by_patient["stays"].cumprod() / rows["stays"]
    hazard = (rows["event"] / weight).groupby(rows["fuptime"]).sum() / (1 / weight).groupby(
        rows["fuptime"]
    ).sum()
    return pd.Series(1 - (1 - hazard).cumprod()).iloc[:steps]


def haartdat(seed: int) -> Iterator[Row]:
    table = reference_table("ipw_haartdat")
    roles: dict[str, Any] = {"id": "patient", "time": "fuptime", "treatment": "haartind", "event": "event"}
    panel = og.Panel(
        table, **roles, covariates=["cd4.sqrt"], static=["sex", "age"], after_treatment=["event"]
    )
    curve = fitted(panel, {"never": [0] * 20}, seed).curve("never", force=True)
    weighted = weighted_kaplan_meier(table, 20)
    crude = 1 - (1 - table.groupby("fuptime")["event"].mean()).cumprod()
    for horizon in (5, 10, 15, 20):
        yield {
            "steps": horizon,
            **curve.loc[horizon, ["estimate", "lower", "upper"]].to_dict(),
            "weighted Kaplan-Meier": weighted.iloc[horizon - 1],
            "crude": crude.iloc[horizon - 1],
            "withheld": bool(curve.attrs["reason"])
            and horizon >= int(curve.attrs["reason"].split(":")[0].split()[-1]),
        }


Shape = Callable[[np.ndarray, np.ndarray, np.random.Generator], np.ndarray]
SHAPES: dict[str, tuple[Shape, tuple[float, float], dict[str, float]]] = {
    "skewed lab": (
        lambda x, a, rng: np.exp(3 + 0.8 * x - 0.3 * a + 0.7 * rng.standard_normal(x.shape)),
        (0, np.inf),
        {"above": 200},
    ),
    "coma score": (
        lambda x, a, rng: (15.5 - 2.5 * x + a + 2 * rng.standard_normal(x.shape)).round().clip(3, 15),
        (3, 15),
        {"above": 14},
    ),
    "cost": (
        lambda x, a, rng: ((rng.random(x.shape) < expit(0.7 * x - a)) * rng.lognormal(6 + 0.3 * x)).round(2),
        (0, np.inf),
        {"above": 0},
    ),
    "count": (
        lambda x, a, rng: 1.0 * rng.poisson(np.exp(0.8 + 0.6 * x - 0.3 * a)),
        (0, np.inf),
        {"above": 0},
    ),
    "proportion": (
        lambda x, a, rng: expit(1.5 - x + 0.4 * a + 0.8 * rng.standard_normal(x.shape)),
        (0, 1),
        {"above": 0.95},
    ),
    "detection limit": (
        lambda x, a, rng: np.maximum(rng.lognormal(4.5 + x - 0.5 * a), 50),
        (50, np.inf),
        {"above": 50},
    ),
    "binary, beside a lab": (
        lambda x, a, rng: 1.0 * (rng.random(x.shape) < expit(x - a - 0.5)),
        (0, 1),
        {"above": 0},
    ),
}


def shapes(seed: int) -> Iterator[Row]:
    """2,000 patients at four visits; two steps of treatment, for 500 of them."""

    def moved(x: np.ndarray, a: np.ndarray | int) -> np.ndarray:
        return np.asarray(0.7 * x - 0.3 * a + 0.7 * rng.standard_normal(x.shape))

    for name, (shape, (low, high), threshold) in SHAPES.items():
        rng = np.random.default_rng(seed)
        x = rng.standard_normal(2000)
        visits = []
        for visit in range(4):
            a = 1 * (rng.random(len(x)) < expit(0.5 * x))
            row = {"id": np.arange(len(x)), "visit": visit, "x": x, "a": a, "y": shape(x, a, rng)}
            visits.append(pd.DataFrame(row | {"lab": x + rng.standard_normal(len(x))}))
            x = moved(x, a)
        outcomes = ["y", "lab"] if "beside" in name else ["y"]
        roles: dict[str, Any] = {"id": "id", "time": "visit", "treatment": "a", "covariates": ["x"]}
        model = fitted(
            og.Panel(pd.concat(visits), **roles, outcome=outcomes, after_treatment=outcomes),
            {"on": [1, 1]},
            seed,
        )
        new = visits[0].head(500)
        truth = shape(moved(new["x"].to_numpy()[:, None].repeat(10_000, 1), 1), np.ones(1), rng)
        prediction = model.predict(new, "on", 1000, force=True)
        draws = prediction.samples[..., 0]
        risk = prediction.prob(outcome="y", above=threshold["above"])
        true_risk = (truth > threshold["above"]).mean(1)
        yield {
            "outcome": name,
            "read as": model.fitted.encoding.outcomes[0].shape,
            "draws out of range": int(((draws < low) | (draws > high)).sum()),
            "above": threshold["above"],
            "true risk": true_risk.mean(),
            "risk": risk.mean(),
            "patients' error of it": (risk - true_risk).abs().mean(),
            "of the mean, in SDs": np.mean(np.abs(draws.mean(1) - truth.mean(1)) / truth.std(1)),
        }


CASES = {"patients": patients, "published": published, "haartdat": haartdat, "shapes": shapes}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cases", nargs="+", default=list(CASES), choices=list(CASES))
    parser.add_argument("--results", type=Path, default=Path("results"))
    arguments = parser.parse_args()
    for case in arguments.cases:
        rows = []
        for row in CASES[case](arguments.seed):
            rows.append({key: round(float(x), 4) if isinstance(x, float) else x for key, x in row.items()})
            print(rows[-1], flush=True)
        record_study(
            arguments.results / "studies" / f"events_{case}.json",
            {"rows": rows, "seed": arguments.seed},
            device="auto",
        )


if __name__ == "__main__":
    main()
