"""Training cost: against a literal reading of the paper, and at ten times the data. `make benchmark`.

Each case runs in a fresh process on one thread. Times are that process's CPU seconds.
"""

import argparse
import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import islice, product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from literal_baseline import extrapolated_seconds

import orthogen as og
from orthogen.app.check import check_study
from orthogen.app.clinics import ROLES, Clinic
from orthogen.app.report import Question, render_report
from orthogen.benchmarks.synthetic import Synthetic
from orthogen.experiment.results import record_study
from orthogen.learning.nuisances import Nuisances
from orthogen.learning.problem import Problem
from orthogen.learning.weights import LEARNERS
from orthogen.nn.flow import FlowSettings
from orthogen.training.runtime import Runtime

Figures = dict[str, float]
HORIZONS = range(1, 6)


def literal() -> Figures:
    return {"seconds": sum(extrapolated_seconds(Synthetic().build(tau, 0)) for tau in HORIZONS)}


def training(dataset: Synthetic) -> Figures:
    """Four learners, at all five horizons."""
    benchmark = dataset.build(HORIZONS[-1], 0)
    start = time.process_time()
    cohorts = benchmark.train, benchmark.validation
    nuisances = Nuisances(
        Problem(*cohorts, FlowSettings(), runtime=Runtime(torch.device("cpu")), plans=(benchmark.plan,))
    )
    for name in ("pi", "ra", "iptw", "orthogen"):
        for tau in HORIZONS:
            LEARNERS[name].predictor(nuisances, benchmark.plan.first(tau))
    return {"seconds": time.process_time() - start}


def analyst(patients: int, plans: int = 2) -> Figures:
    """Each call that an analyst makes, on stays of 20 rows. Of 12 plans, 8 are levels and 4 are rules."""
    clinic = Clinic(steps=20)
    rng = np.random.default_rng(0)
    table = clinic.table(patients, rng)
    new = clinic.table(1000, rng)
    named: dict[str, Any] = {"on": [1] * 3, "off": [0] * 3}
    named |= {str(levels): levels for levels in product((0, 1), repeat=3) if len(set(levels)) > 1}
    named |= {f"over {edge}": [f"1 if severity > {edge} else 0"] * 3 for edge in (-0.5, 0, 0.5, 1)}
    model = og.Estimator(dict(islice(named.items(), plans)), device="cpu", progress=False)
    calls: dict[str, Callable[[], object]] = {
        "seconds": lambda: model.fit(og.Panel(table, **ROLES)),
        "predict": lambda: model.predict(new, "on", 1000, at=16, force=True).mean(),
        "predict, not named": lambda: model.predict(new, [0, 1], 1000, at=16, force=True).mean(),
        "effect": lambda: model.effect("on", "off", force=True),
        "effect, new threshold": lambda: model.effect("on", "off", below=61.3, force=True),
        "curve": lambda: model.curve("on", reference="off", force=True),
        "report": lambda: render_report(model, Question()),
    }
    figures = {}
    for name, call in calls.items():
        start = time.process_time()
        call()
        figures[name] = time.process_time() - start
    return figures


def uneven(command: str, long_stays: int) -> Figures:
    """2,000 stays of 5 rows, and some of 1,000. From five of those on, the late steps are modelled too."""
    rng = np.random.default_rng(0)
    short = Clinic(steps=5).table(2000, rng)
    long = Clinic(steps=1000).table(long_stays, rng)
    table = pd.concat([short, long.assign(patient=long["patient"] + 2000)])
    estimator = og.Estimator({"on": [1] * 3, "off": [0] * 3}, device="cpu", progress=False)
    start = time.process_time()
    panel = og.Panel(table, **ROLES)
    if command == "check":
        check_study(estimator.brief, panel)
    else:
        estimator.fit(panel)
    return {"rows": len(table), "seconds": time.process_time() - start}


SUITES: dict[str, dict[str, Callable[[], Figures]]] = {
    "training": {
        "tuned": partial(training, Synthetic()),
        "literal paper, extrapolated": literal,
        "tuned, 10 x patients": partial(training, Synthetic(30_000, 10_000)),
        "tuned, 10 x length": partial(training, Synthetic(steps=200)),
    },
    "analyst": {
        "5,000 patients": partial(analyst, 5000),
        "5,000 patients, 12 plans": partial(analyst, 5000, 12),
        "500 patients": partial(analyst, 500),
        "500 patients, 12 plans": partial(analyst, 500, 12),
        "50,000 patients": partial(analyst, 50_000),
    },
    "uneven": {
        f"{command}, {stays} long": partial(uneven, command, stays)
        for command in ("fit", "check")
        for stays in (0, 1, 5)
    },
}


def measure(suite: str, case: str) -> Figures:
    torch.set_num_threads(1)
    figures = SUITES[suite][case]()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return figures | {"peak_gb": peak / 1e9}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=list(SUITES), nargs="?", default="training")
    parser.add_argument("--results", type=Path, default=Path("results"))
    options = parser.parse_args()
    cases = dict[str, Figures]()
    torch.set_num_threads(1)
    for case in SUITES[options.suite]:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            figures = process.submit(measure, options.suite, case).result()
        if options.suite != "uneven":
            figures["times_the_first"] = figures["seconds"] / next(iter(cases.values()), figures)["seconds"]
        cases[case] = {name: round(value, 2) for name, value in figures.items()}
        print(f"{case}: {cases[case]}", flush=True)
    record_study(options.results / "studies" / f"cost_{options.suite}.json", {"cases": cases}, device="cpu")


if __name__ == "__main__":
    main()
