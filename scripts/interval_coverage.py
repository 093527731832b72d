"""Do the 95% intervals cover, on seven kinds of small study? `make coverage`; it resumes."""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import orthogen as og
from orthogen.benchmarks.small_studies import PROCESSES, Process
from orthogen.experiment.cache import Cache
from orthogen.experiment.code_digests import code_digest
from orthogen.experiment.launching import workers
from orthogen.experiment.results import record_study

LEVELS = {"on": 1, "off": 0}
KINDS = ("means", "risks", "ratios", "subgroups", "bands")
ANSWERABLE = 30  # the true weights' effective size, over which an answer is due
Answer = dict[str, Any]


def answers(process: Process, seed: int, patients: int | None) -> Iterator[Answer]:
    """Each has the limits at some points. They are thresholds or horizons for a band, and otherwise one."""
    table = process.table(seed, patients)
    try:
        model = og.Estimator(process.plans, seed=seed, compare=False).fit(og.Panel(table, **process.roles))
    except og.InputError:
        yield {"kind": "refused"}
        return
    weights = {plan: process.true_weights(table, level) for plan, level in LEVELS.items()}

    def answer(kind: str, form: str, plans: list[str], lower: Any, upper: Any, **more: Any) -> Answer:
        mine = [weights[plan] for plan in plans]
        mine = [w[w.index == more["sex"]] for w in mine] if "sex" in more else mine
        size = min(w.sum() ** 2 / max((w**2).sum(), 1e-12) for w in mine)
        limits = {"lower": np.ravel(lower).tolist(), "upper": np.ravel(upper).tolist()}
        return {"kind": kind, "form": form, "plans": plans, "size": size, **limits, **more}

    both = list(LEVELS)
    is_binary = process.threshold is None
    for kind, below in (
        {"risks": None}.items() if is_binary else {"means": None, "risks": process.threshold}.items()
    ):
        for plans in (["on"], ["off"], both):
            found = (
                model.effect(*both, below=below) if plans == both else model.average(plans[0], below=below)
            )
            yield answer(kind, "end", plans, found.lower, found.upper, below=below, effective=found.effective)
    ratio = model.effect(*both, below=process.threshold, scale="ratio")
    yield answer("ratios", "ratio", both, ratio.lower, ratio.upper, below=process.threshold)
    for sex, row in model.effect(*both, by="sex").iterrows():
        yield answer("subgroups", "end", both, row["lower"], row["upper"], sex=int(sex))
    for plan in [] if is_binary else both:
        cdf = model.cdf(plan)
        yield answer("bands", "cdf", [plan], cdf["lower"], cdf["upper"], points=cdf.index.tolist())
    for plans in [] if process.only_last else (["on"], ["off"], both):
        curve = model.curve(plans[0], reference=plans[1] if plans == both else None)
        yield answer("bands", "curve", plans, curve["band_lower"], curve["band_upper"])


def cached_answers(name: str, seed: int, patients: int | None) -> list[Answer]:
    key = ["coverage", code_digest(["orthogen.estimator", Process.__module__]), Path(__file__).read_text()]
    return Cache(key, enabled=True).value(
        [name, seed, patients], lambda: list(answers(PROCESSES[name], seed, patients))
    )


class Truth:
    """From a million patients under each plan."""

    def __init__(self, process: Process) -> None:
        outcomes = {plan: process.outcomes(level) for plan, level in LEVELS.items()}
        self.curves = {plan: y.mean().to_numpy() for plan, y in outcomes.items()}
        self.by_sex = {plan: y.iloc[:, -1].groupby("sex").mean() for plan, y in outcomes.items()}
        self.ordered = {plan: np.sort(y.iloc[:, -1]) for plan, y in outcomes.items()}

    def of(self, answer: Answer) -> Any:
        first, *others = (self._under(plan, answer) for plan in answer["plans"])
        if not others:
            return first
        return first / others[0] if answer["form"] == "ratio" else first - others[0]

    def _under(self, plan: str, answer: Answer) -> Any:
        thresholds = answer.get("points", answer.get("below"))
        if thresholds is not None:
            return np.searchsorted(self.ordered[plan], thresholds) / len(self.ordered[plan])
        if "sex" in answer:
            return self.by_sex[plan][answer["sex"]]
        return self.curves[plan] if answer["form"] == "curve" else self.curves[plan][-1]


def judged(name: str, studies: list[list[Answer]]) -> pd.DataFrame:
    truth = Truth(PROCESSES[name])
    listed = [answer for study in studies for answer in study if answer["kind"] != "refused"]
    table = pd.DataFrame(listed)
    table["given"] = [not np.isnan(answer["lower"]).any() for answer in listed]
    table["covers"] = [
        np.all((x["lower"] <= np.ravel(truth.of(x))) & (np.ravel(truth.of(x)) <= x["upper"])) for x in listed
    ]
    return table


def summary(name: str, studies: list[list[Answer]]) -> dict[str, Any]:
    table = judged(name, studies)
    coverage = table[table["given"]].groupby("kind")["covers"].mean().round(3)
    by_question = table[table["given"]].groupby(
        ["kind", "form", table["plans"].astype(str), table["sex"].fillna(-1)]
    )
    due = table[table["size"] > ANSWERABLE]
    return {
        "process": name,
        **{kind: coverage.get(kind) for kind in KINDS},
        "worst_question": round(by_question["covers"].mean().min(), 3),
        "given_where_due": round(due["given"].mean(), 3) if len(due) else None,
        "given_in_all": round(table["given"].mean(), 3),
        "studies_refused": sum(study[0]["kind"] == "refused" for study in studies),
    }


def beside_earlier(rows: list[dict[str, Any]], path: Path) -> list[dict[str, Any]]:
    """A process that was not run keeps its row, which then names the commit that gave it."""
    earlier = json.loads(path.read_bytes()) if path.exists() else {"rows": []}
    kept = {
        row["process"]: row | {"earlier_commit": row.get("earlier_commit") or earlier["commit"]}
        for row in earlier["rows"]
    }
    return list((kept | {row["process"]: row for row in rows}).values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--patients", type=int, help="in each study; by default each process's own number")
    parser.add_argument("--processes", nargs="+", choices=list(PROCESSES), default=list(PROCESSES))
    parser.add_argument("--out", type=Path, default=Path("results/studies/coverage.json"))
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.studies)
    rows = []
    with Parallel(workers("cpu")) as parallel:
        for name in options.processes:
            studies = parallel(delayed(cached_answers)(name, seed, options.patients) for seed in seeds)
            patients = options.patients or PROCESSES[name].patients
            rows.append(
                {"process": name, "patients": patients, "studies": options.studies} | summary(name, studies)
            )
            print(pd.Series(rows[-1]).to_json(), flush=True)
    record_study(options.out, {"rows": beside_earlier(rows, options.out)}, device="cpu")


if __name__ == "__main__":
    main()
