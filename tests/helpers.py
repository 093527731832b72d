"""Small settings and data that several test files share."""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit

import orthogen as og
from orthogen import cli
from orthogen.benchmarks.base import complete_trajectories
from orthogen.data.cohort import Cohort
from orthogen.learning.problem import Problem
from orthogen.learning.settings import MethodSettings, Settings
from orthogen.nn.flow import FlowSettings
from orthogen.scales.disclosure import Readings
from orthogen.training.runtime import Runtime
from orthogen.training.settings import TrainerSettings

ROOT = Path(__file__).parents[1]
QUICK_PLANS = {"on": [1, 1], "off": [0, 0]}
TINY = [
    "dataset.train=80",
    "dataset.validation=40",
    "dataset.test=4",
    "trainer.epochs=1",
    "trainer.min_steps=0",
    "method.grown_rows=0",
    "tau=2",
]


def quick_settings(epochs=1, **method):
    return Settings(trainer=TrainerSettings(epochs=epochs, min_steps=0), method=MethodSettings(**method))


def quick_estimator(plans, **options):
    defaults = {"settings": quick_settings(), "compare": False, "progress": False, "device": "cpu"}
    return og.Estimator(plans, **defaults | options)


PLAIN = {
    "id": "id",
    "time": "t",
    "treatment": "A",
    "outcome": "Y",
    "covariates": ["L"],
    "after_treatment": ["Y"],
}


def plain_table(outcome, patients=1500, steps=3, seed=100, must_treat=None):
    """L is new at every step and drives A. `outcome` maps a step's rows and a generator to Y."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"id": np.arange(patients).repeat(steps), "t": np.tile(np.arange(steps), patients)})
    table["L"] = rng.standard_normal(len(table))
    table["M"] = rng.standard_normal(len(table))
    treated = rng.random(len(table)) < expit(0.5 * table["L"])
    table["A"] = 1 * (treated if must_treat is None else treated | must_treat(table))
    return table.assign(Y=outcome(table, rng))


def plain_panel(table, **changes):
    return og.Panel(table, **PLAIN | changes)


def linear_outcome(table, rng):
    return table["L"] - table["A"] + rng.standard_normal(len(table))


def random_trajectories(patients=6, steps=7, outcomes=2, seed=0):
    rng = np.random.default_rng(seed)
    x, y = rng.standard_normal((patients, steps, 3)), rng.standard_normal((patients, steps, outcomes))
    return complete_trajectories(x, y, rng.integers(2, size=(patients, steps - 1)))


def random_grids(patients=6, steps=7, seed=0):
    """The arguments of `Cohort.from_grids`, with everyone at risk throughout."""
    generator = torch.Generator().manual_seed(seed)
    outcomes = torch.randn(patients, steps, 2, generator=generator)
    return {
        "covariates": torch.randn(patients, steps, 3, generator=generator),
        "past_outcomes": outcomes,
        "treatments": torch.randint(2, (patients, steps), generator=generator),
        "labels": outcomes.clone(),
        "valid": torch.ones(patients, steps, dtype=torch.bool),
        "observed": torch.ones(patients, steps, dtype=torch.bool),
        "label_steps": torch.arange(steps) > 0,
    }


def as_grid(cohort: Cohort, values, blank=0):
    return torch.as_tensor(cohort.layout.grid(values.numpy(), cohort.steps, blank))


def readings(grid):
    return Readings.of(grid.ravel(), np.indices(grid.shape)[0].ravel())


def make_problem(train, validation, backbone=None, settings=None, device="cpu", **options):
    options.setdefault("runtime", Runtime(torch.device(device)))
    options.setdefault("horizon", 2)
    return Problem(train, validation, backbone or FlowSettings(), settings or quick_settings(), **options)


def shaken(network, size=0.2):
    """Heads start at zero, which would hide what depends on them."""
    with torch.no_grad():
        for weight in network.parameters():
            weight += size * torch.randn_like(weight)
    return network.eval()


def command(*arguments):
    before = sys.argv[:]
    try:
        cli.main([str(argument) for argument in arguments])
    finally:
        sys.argv[:] = before


def run(folder, *arguments):
    """The result of a tiny run."""
    command("run", *TINY, f"out={folder}", *arguments)
    return json.loads((folder / "result.json").read_text())


def failure(capsys, *arguments):
    """The message of a command that must fail cleanly."""
    with pytest.raises(SystemExit) as stopped:
        command(*arguments)
    message = f"{capsys.readouterr().err}{stopped.value.code}"
    assert stopped.value.code not in (0, None)
    assert "Traceback" not in message
    return message
