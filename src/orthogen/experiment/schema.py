"""Registers the settings dataclasses as Hydra's schema, so that unknown keys and types are refused."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field, make_dataclass
from pathlib import Path
from typing import Any

from hydra import compose, initialize_config_dir
from hydra.core.config_store import ConfigStore
from hydra.errors import HydraException
from omegaconf import MISSING, DictConfig, OmegaConf

from orthogen.benchmarks.mimic import MimicReal, MimicSemi
from orthogen.benchmarks.physionet import PhysionetReal, PhysionetSemi
from orthogen.benchmarks.survival import Survival
from orthogen.benchmarks.synthetic import Synthetic
from orthogen.benchmarks.tumour import Tumour
from orthogen.errors import InputError
from orthogen.learning.catalogue import BACKBONES, BUILT_IN, ENCODERS
from orthogen.learning.settings import Corruption, MethodSettings
from orthogen.training.settings import TrainerSettings

PACKAGE = Path(__file__).parents[1]
# A wheel carries the configs and the committed rows inside the package; a checkout has them at its root.
HOME = PACKAGE if (PACKAGE / "configs").is_dir() else PACKAGE.parents[1]
CONFIGS = HOME / "configs"
BUILT_IN_ROWS = HOME / "results" / "tables"

DATASETS = {
    "synthetic": Synthetic,
    "physionet_semi": PhysionetSemi,
    "physionet_real": PhysionetReal,
    "mimic_semi": MimicSemi,
    "mimic_real": MimicReal,
    "survival": Survival,
    "tumour": Tumour,
}
COMPONENTS: dict[str, Any] = {**DATASETS, **BACKBONES, **ENCODERS}
SECTIONS: dict[str, Any] = {"trainer": TrainerSettings, "method": MethodSettings, "corrupt": Corruption}
CLASSES: list[Any] = [*DATASETS.values(), *BUILT_IN]


@dataclass
class RunConfig:
    """Every key of a run. docs/experiments.md describes the groups.

    Attributes:
        task: `replicate` fits and scores; `search` fits the terminal nuisance alone; `bias` measures
            the risks' bias under known nuisance errors.
        device: `auto` takes a GPU that works, if there is one.
        threads: Torch threads per job. The networks are too small to gain from more.
        cache: Whether finished work is stored and reused.
        record: A folder that also gets the result, as a row for tables and figures.
        label: Tells the rows of a study apart, in that folder.
    """

    dataset: Any = MISSING
    backbone: Any = MISSING
    learner: Any = MISSING
    encoder: Any = MISSING
    propensity: Any = MISSING
    continuation: Any = MISSING
    target: Any = MISSING
    trainer: TrainerSettings = field(default_factory=TrainerSettings)
    method: MethodSettings = field(default_factory=MethodSettings)
    corrupt: Corruption = field(default_factory=Corruption)
    logger: Any = field(default_factory=dict)
    callbacks: Any = field(default_factory=dict)
    tau: int = MISSING
    seed: int = 0
    out: str = MISSING
    task: str = "replicate"
    device: str = "auto"
    threads: int = 1
    cache: bool = True
    record: str | None = None
    label: str = ""


def composed(overrides: Sequence[str]) -> DictConfig:
    """The config that `run.py` would have with these arguments."""
    try:
        with initialize_config_dir(str(CONFIGS), version_base="1.3"):
            return compose("config", list(overrides), return_hydra_config=True)
    except HydraException as error:
        raise InputError(str(error)) from error


def with_target(kind: type) -> type:
    target = ("_target_", str, field(default=f"{kind.__module__}.{kind.__name__}"))
    return make_dataclass(kind.__name__, [target], bases=(kind,))


store = ConfigStore.instance()
store.store("run_schema", RunConfig)
for name, component in COMPONENTS.items():
    store.store(name, with_target(component), group="schema")
OmegaConf.register_new_resolver("token", lambda: secrets.token_hex(3), replace=True, use_cache=True)
OmegaConf.register_new_resolver("fifth", lambda count: max(1, count // 5), replace=True)
