"""Other packages' example tables, beside the answers that they are known to have."""

import argparse
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

import orthogen as og
from orthogen.experiment.results import record_study


class Case(NamedTuple):
    """`known` has each plan, by its name, with its answer."""

    name: str
    panel: og.Panel
    known: dict[str, tuple[Any, float]]


def lmtp_cases(folder: Path) -> Iterator[Case]:
    roles: dict[str, Any] = {"time": "t", "treatment": "A", "outcome": "Y", "covariates": ["L"]}
    roles |= {"id": "ID", "after_treatment": ["Y"]}
    wide = pd.read_csv(folder / "lmtp_sim_t4.csv")
    table = pd.wide_to_long(wide, ["L", "A"], i="ID", j="t", sep="_").reset_index()
    lower = "natural - 1 if natural >= 2 else natural for 4 steps"
    yield Case("sim_t4", og.Panel(table, **roles), {"a level lower": (lower, 0.305)})
    wide = pd.read_csv(folder / "lmtp_sim_cens.csv").reset_index(names="ID")
    table = pd.wide_to_long(wide, ["L", "A", "C"], i="ID", j="t").reset_index().dropna(subset="A")
    table["Y"] = table["Y"].where(table["t"] == 2)
    known = {"dose + 0.5": ("natural + 0.5 for 2 steps", 0.88), "usual": ("natural for 2 steps", 0.80)}
    yield Case("sim_cens", og.Panel(table, doses="A", **roles), known)


def g_formula_cases(folder: Path) -> Iterator[Case]:
    roles: dict[str, Any] = {"id": "id", "time": "t0", "treatment": ["A1", "A2"], "event": "Y"}
    roles |= {"covariates": ["L1", "L2"]}
    panel = og.Panel(folder / "pygformula_multiple_treatments.csv", after_treatment=["Y"], **roles)
    both = [{"A1": 1, "A2": 1}] * 5
    yield Case(
        "multiple_treatments", panel, {"both on": (both, 0.287), "usual": ("natural for 5 steps", 0.672)}
    )
    table = pd.read_csv(folder / "gformulaice_compdata.csv")
    fixed = [{"A1": 3, "A2": 1}] * 4
    usual = "natural for 4 steps"
    panel = og.Panel(table, competing="D", censored="C", after_treatment=["Y", "D", "C"], **roles)
    yield Case("compData", panel, {"3 and 1": (fixed, 0.194), "usual": (usual, 0.230)})
    table["C"] = table[["C", "D"]].max(axis=1)
    panel = og.Panel(table, censored="C", after_treatment=["Y", "C"], **roles)
    yield Case("compData, D as censoring", panel, {"3 and 1": (fixed, 0.249), "usual": (usual, 0.269)})


def rows_of(case: Case) -> Iterator[dict[str, Any]]:
    plans = {name: steps for name, (steps, _) in case.known.items()}
    model = og.Estimator(plans, compare=False).fit(case.panel)
    for plan, (_, known) in case.known.items():
        answer = model.average(plan, force=True)
        figures = {key: getattr(answer, key) for key in ("estimate", "lower", "upper")}
        yield {
            "table": case.name,
            "plan": plan,
            "known": known,
            **{key: None if math.isnan(x) else round(x, 3) for key, x in figures.items()},
            "inside": bool(answer.lower <= known <= answer.upper),
            "withheld": not answer.supported,
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="with the four tables as CSV")
    parser.add_argument("--out", type=Path, default=Path("results/studies/known_answers.json"))
    options = parser.parse_args()
    cases = [*lmtp_cases(options.folder), *g_formula_cases(options.folder)]
    record_study(options.out, {"rows": [row for case in cases for row in rows_of(case)]}, device="cpu")


if __name__ == "__main__":
    main()
