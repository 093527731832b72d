"""One job: a composed config, turned into plain objects and into the key of its work."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from hydra import compose, initialize_config_dir
from hydra.errors import InstantiationException
from hydra.utils import instantiate
from omegaconf import DictConfig, OmegaConf

from orthogen.benchmarks.base import Benchmark, Dataset
from orthogen.errors import InputError
from orthogen.experiment.keys import job_key
from orthogen.experiment.schema import CONFIGS
from orthogen.learning import METHOD_VERSION
from orthogen.learning.problem import Cohort, Problem, Runtime
from orthogen.learning.settings import Corruption, Settings
from orthogen.learning.weights import Learner
from orthogen.nn.backbone import BackboneFactory
from orthogen.system.files import digest

COMPUTATION = ("dataset", "backbone", "encoder", "trainer", "method", "corrupt")


def build(node: DictConfig, **arguments: Any) -> Any:
    try:
        return instantiate(node, _convert_="all", **arguments)
    except InstantiationException as error:
        cause = error.__cause__
        raise cause if isinstance(cause, InputError) else InputError(str(error)) from None


@dataclass(frozen=True)
class Job:
    """Attributes:
    names: The chosen `dataset`, `backbone` and `recipe`.
    described: Every setting that bears on a score, as plain data.
    """

    names: dict[str, str]
    described: dict[str, Any]
    tau: int
    seed: int
    dataset: Dataset
    backbone: BackboneFactory
    learners: list[Learner]
    settings: Settings
    corruption: Corruption

    @classmethod
    def of(cls, config: DictConfig, choices: Mapping[str, str]) -> "Job":
        described: dict[str, Any] = {
            key: OmegaConf.to_container(config[key], resolve=True) for key in (*COMPUTATION, "learner")
        }
        # The data's fingerprint stands for the file, and a path would leak into shared results.
        described["dataset"].pop("path", None)
        parts: list[Any] = [OmegaConf.to_object(config[key]) for key in COMPUTATION[2:]]
        return cls(
            names={key: choices[key] for key in ("dataset", "backbone", "recipe")},
            described=described,
            tau=config.tau,
            seed=config.seed,
            dataset=build(config.dataset),
            backbone=build(config.backbone),
            learners=[build(node) for node in config.learner.values()],
            settings=Settings(*parts[:3]),
            corruption=parts[3],
        )

    @classmethod
    def composed(cls, overrides: Sequence[str]) -> "Job":
        """The job that `run.py` would run with these arguments."""
        with initialize_config_dir(str(CONFIGS), version_base="1.3"):
            config = compose("config", list(overrides), return_hydra_config=True)
        return cls.of(config, config.hydra.runtime.choices)

    def at(self, tau: int, seed: int) -> "Job":
        return replace(self, tau=tau, seed=seed)

    @property
    def key(self) -> str:
        """Jobs with one key compute the same from the same data, whichever learners they ask for."""
        return job_key(self.described, self.tau, self.seed, METHOD_VERSION)

    @property
    def propensity_key(self) -> str:
        """The propensity knows no horizon and no backbone, so jobs that differ only in those share this."""
        return digest([METHOD_VERSION, self.seed, asdict(self.settings)])

    @property
    def title(self) -> str:
        names = self.names
        return f"{names['recipe']}_{names['dataset']}_{names['backbone']}_tau{self.tau}_seed{self.seed}"

    def problem(self, benchmark: Benchmark, runtime: Runtime) -> Problem:
        cohorts = Cohort.of(benchmark.train), Cohort.of(benchmark.validation)
        return Problem(*cohorts, self.backbone, self.settings, self.seed, self.corruption, runtime)
