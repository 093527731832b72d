"""Do the 95% intervals cover? Simulated studies with nuisance fits only. `make coverage`; it resumes."""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from joblib import Parallel, delayed

import orthogen as og
from orthogen.app.clinics import ROLES, Clinic
from orthogen.experiment.cache import Cache
from orthogen.experiment.code_digests import code_digest
from orthogen.experiment.results import record_study
from orthogen.experiment.schema import workers
from orthogen.inference.averages import Followers
from orthogen.inference.estimate import Z, contrast
from orthogen.inference.evidence import study_windows
from orthogen.inference.measures import measures_of
from orthogen.inference.request import Request
from orthogen.inference.survey import Survey
from orthogen.learning.nuisances import Nuisances
from orthogen.learning.weights import LEARNERS
from orthogen.nn.flow import FlowSettings
from orthogen.training.runtime import Runtime

CLINIC = Clinic("skewed", dropout=True, confounding=0.7, steps=3)
PATIENTS = 1000
THRESHOLD = 60.0
PLANS = {"on": [1, 1], "off": [0, 0]}


def true_effects() -> dict[str, float]:
    rows = replace(CLINIC, steps=1).table(1_000_000, np.random.default_rng(0))
    on, off = (CLINIC.truth(rows, plan, 1, np.random.default_rng(1)) for plan in PLANS.values())
    return {
        "mean": float(on.mean() - off.mean()),
        "risk": float((on < THRESHOLD).mean() - (off < THRESHOLD).mean()),
    }


def crude_effects(table: pd.DataFrame) -> dict[str, list[float]]:
    """The followers of one plan against those of the other."""
    wide = table.pivot(index="patient", columns="hour")
    groups = [wide["y"][2][(wide["drug"][[0, 1]] == plan).all(axis=1)].dropna() for plan in PLANS.values()]
    pairs = {"mean": groups, "risk": [y < THRESHOLD for y in groups]}
    return {name: [a.mean() - b.mean(), float(np.hypot(a.sem(), b.sem()))] for name, (a, b) in pairs.items()}


def one_study(seed: int) -> list[dict[str, object]]:
    """The same design, nuisances and estimator as `Estimator.effect`, with its default settings."""
    torch.set_num_threads(1)
    table = CLINIC.table(PATIENTS, np.random.default_rng([seed, 1]))
    settings = og.Settings()
    request = Request(og.Estimator(PLANS).plans, LEARNERS["pi"], FlowSettings(), settings, seed)
    design = request.design(og.Panel(table, **ROLES))
    windows = study_windows(design, Nuisances(request.problem(design, Runtime())))
    y = design.encoding.outcomes[0]
    survey = Survey(windows, measures_of([y]), {})
    averages = survey.averages({0: [y.cut(THRESHOLD)]}, [survey.everyone])[0][0]
    followers = Followers.of(windows, [torch.zeros_like(w.origins) for w in windows], survey.everyone)
    capped = any((w.uncapped_ratios[:, -1] > (settings.method.ratio_cap or np.inf)).any() for w in windows)
    rows = [["followers", name, *numbers] for name, numbers in crude_effects(table).items()]
    for statistic, (name, unit) in enumerate({"mean": y.scale, "risk": 1.0}.items()):
        numbers = contrast(averages, followers, 0, statistic, np.array([1, -1]), float(name == "risk"))
        rows.append(["doubly robust", name, *(None if np.isnan(x) else unit * x for x in numbers)])
    return [
        dict(zip(("method", "effect", "estimate", "se", "capped"), [*row, capped], strict=True))
        for row in rows
    ]


def cached_study(seed: int) -> list[dict[str, object]]:
    key = ["coverage", code_digest(["orthogen.estimator", Clinic.__module__]), Path(__file__).read_text()]
    return Cache(key, enabled=True).value(seed, lambda: one_study(seed))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=300)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--out", type=Path, default=Path("results/studies/coverage.json"))
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.studies)
    studies = Parallel(workers(), verbose=5)(delayed(cached_study)(seed) for seed in seeds)
    frame = pd.DataFrame([row for study in studies for row in study])
    truth = true_effects()
    rows = []
    for (method, effect), group in frame.groupby(["method", "effect"]):
        given = group.dropna()
        errors = given["estimate"] - truth[str(effect)]
        figures = {
            "truth": truth[str(effect)],
            "bias": errors.mean(),
            "coverage": (errors.abs() <= Z * given["se"]).mean(),
        }
        figures |= {"se_over_sd": given["se"].mean() / errors.std()}
        counts = {
            "method": method,
            "effect": effect,
            "intervals": len(given),
            "withheld": len(group) - len(given),
        }
        rows.append(counts | {name: round(float(value), 3) for name, value in figures.items()})
    print(pd.DataFrame(rows).to_string(index=False))
    above_cap = round(float(frame["capped"].mean()), 3)
    record_study(
        options.out, {"studies": options.studies, "share_with_weights_above_cap": above_cap, "rows": rows}
    )


if __name__ == "__main__":
    main()
