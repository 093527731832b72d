"""Do the oracle-free checks agree with the oracle, and is poor overlap caught? `make diagnostics`."""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from orthogen.app.examples import write_example
from orthogen.app.findings import overlap_findings
from orthogen.app.report import Question, render_report
from orthogen.app.study import Study
from orthogen.benchmarks.scoring import Scorer
from orthogen.benchmarks.synthetic import Synthetic
from orthogen.data.cohort import Cohort
from orthogen.diagnostics.calibration import Sampler, calibration
from orthogen.diagnostics.scores import doubly_robust_crps
from orthogen.diagnostics.support import SUPPORTED, Support, count_followers, fit_follow_chance
from orthogen.experiment.results import record_study
from orthogen.learning.nuisances import Nuisances
from orthogen.learning.problem import Problem
from orthogen.learning.settings import Corruption
from orthogen.learning.weights import LEARNERS
from orthogen.learning.windows import Windows
from orthogen.nn.flow import FlowSettings
from orthogen.regression.crossfit import Regressor


def halved(sampler: Sampler) -> Sampler:
    def sample(cohort: Cohort, rows: Tensor, draws: int, generator: torch.Generator) -> Tensor:
        samples = sampler(cohort, rows, draws, generator)
        return (samples + samples.mean(1, keepdim=True)) / 2

    return sample


def synthetic(seed: int) -> dict[str, Any]:
    benchmark = Synthetic().build(3, seed)
    plan = benchmark.plan
    test = benchmark.test
    scorer = Scorer(benchmark, seed)
    problem = Problem(benchmark.train, benchmark.validation, FlowSettings(), seed=seed, plans=(plan,))
    nuisances = Nuisances(problem)
    corrupted = Nuisances(replace(problem, corruption=Corruption(label_shift=0.4)))
    sound = LEARNERS["orthogen"].predictor(nuisances, plan).sample
    models = {
        "sound": sound,
        "corrupted": LEARNERS["pi"].predictor(corrupted, plan).sample,
        "spread halved": halved(sound),
    }
    windows = Windows(nuisances, plan, test, nuisances.spread(test))
    scores = doubly_robust_crps(windows, models, seed)
    mask = test.at(benchmark.origin)
    rows = []
    for name, sampler in models.items():
        checks = calibration(windows, sampler, seed)
        samples = sampler(test, mask, benchmark.draws, torch.Generator().manual_seed(seed))
        rows.append(
            {
                "model": name,
                "oracle_w2": round(scorer.score(samples.numpy()), 3),
                "crps_by_outcome": [round(outcome[name].crps, 3) for outcome in scores],
                "coverage_at_90": [round(check.coverage[2], 3) for check in checks],
                "calibration": [check.verdict for check in checks],
            }
        )
    followers = benchmark.train.patients_in(plan.completed(benchmark.train))
    train = benchmark.train
    support = Support(
        fit_follow_chance(plan, Regressor(train, seed))[0],
        count_followers(plan, benchmark.train),
        followers,
    )
    return {"rows": rows, "share_given": float((support.judge(test, mask)[0] == SUPPORTED).mean())}


def icu(report: Path) -> dict[str, Any]:
    """The tutorial's study on 5,000 stays, asked about 2,000 others."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_example(folder / "fit", kind="icu", patients=5000)
        write_example(folder / "all", kind="icu", patients=7000)
        study = Study.read(folder / "fit" / "study.yaml")
        model = study.estimator().fit(study.panel)
        new = model.read(folder / "all" / "records", at=5)
    on = new.encoding.levels.index("1")
    asked = (new.at_decision(new.cohort.state["vent"]) == on) & ~new.records.ids.isin(study.panel.records.ids)
    report.parent.mkdir(parents=True, exist_ok=True)
    report.write_text(render_report(model, Question()), encoding="utf-8")
    return {
        "ventilated_at_hour_4": int(asked.sum()),
        "share_given": {
            plan: float(model.predict(new, plan, 1).supported[asked].mean()) for plan in model.plans
        },
        "flags": [
            line for plan in model.plans for line in overlap_findings(model, plan, model.average(plan))
        ],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", choices=["synthetic", "icu"])
    parser.add_argument("--results", type=Path, default=Path("results"))
    parser.add_argument("--report", type=Path, default=Path("outputs/icu_report.html"))
    options = parser.parse_args()
    torch.set_num_threads(1)
    figures = synthetic(0) if options.data == "synthetic" else icu(options.report)
    print(figures)
    record_study(options.results / "studies" / f"diagnostics_{options.data}.json", figures, device="auto")


if __name__ == "__main__":
    main()
