import os
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import QUICK_PLANS, quick_estimator
from hypothesis import settings

import orthogen as og
from orthogen.app.clinics import ROLES, Clinic

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("no CUDA GPU")


@pytest.fixture(autouse=True)
def seeded_torch():
    """Unseeded, torch starts anew in every process, and a test would meet other weights in every run."""
    torch.manual_seed(100)


@pytest.fixture(scope="session", autouse=True)
def private_environment(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ORTHOGEN_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("ORTHOGEN_DATA", str(Path(os.environ.get("ORTHOGEN_DATA", "data")).resolve()))
        patch.setenv("OMP_NUM_THREADS", "1")
        patch.delenv("ORTHOGEN_MIMIC", raising=False)
        yield


@pytest.fixture
def data_file():
    def find(name):
        path = Path(os.environ["ORTHOGEN_DATA"]) / name
        if not path.exists():
            pytest.skip(f"{name} is not under ORTHOGEN_DATA")
        return path

    return find


@pytest.fixture(scope="session")
def clinic_table():
    return Clinic(confounding=0.5, steps=5).table(1500, np.random.default_rng(100))


@pytest.fixture(scope="session")
def clinic_panel(clinic_table):
    return og.Panel(clinic_table, **ROLES)


@pytest.fixture(scope="session")
def model(clinic_panel):
    return quick_estimator(QUICK_PLANS, thresholds=[57.25], compare=True).fit(clinic_panel)


@pytest.fixture(scope="session")
def new_table():
    return Clinic(confounding=0.5, steps=5).table(30, np.random.default_rng(101)).query("hour <= 2")
