"""One job: a composed config, turned into plain objects and into the key of its work."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace

from omegaconf import DictConfig

from orthogen.benchmarks.base import Benchmark, Dataset
from orthogen.errors import InputError
from orthogen.experiment.keys import job_key, score_key, settings_key, without
from orthogen.experiment.schema import SECTIONS, RunConfig, composed
from orthogen.experiment.wiring import build, described, plain, require_known, typed
from orthogen.learning import METHOD_VERSION
from orthogen.learning.catalogue import module_of, named, require_fitting_module
from orthogen.learning.method import Method
from orthogen.learning.parts import TARGET, Description, describe, is_built_in
from orthogen.learning.problem import Problem
from orthogen.learning.settings import PARTS, Corruption, Part, Settings
from orthogen.learning.weights import renamed
from orthogen.nn.backbone import BackboneFactory
from orthogen.nn.transformer import TransformerSettings
from orthogen.system.files import digest
from orthogen.training.runtime import Runtime
from orthogen.training.settings import SYNONYMS, TrainerSettings

NAMED_GROUPS = ("dataset", "backbone", "recipe", "encoder")
PROPENSITY_SECTIONS = ("encoder", "trainer", "method", "propensity", "callbacks")
CLIPPING = ("propensity_floor", "ratio_cap")


@dataclass(frozen=True)
class Job:
    """All that one run computes.

    Attributes:
        names: The chosen `dataset`, `backbone`, `recipe` and `encoder`.
        described: Every setting that bears on a score, as plain data.
        methods: The learners, each under a name of its own.
    """

    names: dict[str, str]
    described: dict[str, Description]
    tau: int
    seed: int
    dataset: Dataset
    backbone: BackboneFactory
    methods: list[Method]
    settings: Settings
    corruption: Corruption

    @classmethod
    def of(cls, config: DictConfig, choices: Mapping[str, str]) -> "Job":
        require_known((key for key in config if key != "hydra"), RunConfig)
        nodes = {key: plain(config[key], key) for key in ("dataset", "backbone", "encoder")}
        nodes["encoder"].setdefault(TARGET, describe(TransformerSettings)[TARGET])
        description = {key: described(node, key) for key, node in nodes.items()}
        description["dataset"] = without_path(description["dataset"])
        sections = {key: typed(kind, plain(config[key], key), key) for key, kind in SECTIONS.items()}
        description |= {key: asdict(section) for key, section in sections.items()}
        parts = {}
        for key in PARTS:
            parts[key], description[key] = part_of(
                plain(config[key], key), key, nodes["encoder"], sections["method"].shared
            )
        callbacks = plain(config.callbacks, "callbacks")
        description["callbacks"] = {
            name: described(plain(node, f"callbacks.{name}"), f"callbacks.{name}")
            for name, node in callbacks.items()
        }
        methods, description["learner"] = methods_of(plain(config.learner, "learner"))
        settings = Settings(
            build(nodes["encoder"], "encoder"), sections["trainer"], sections["method"], **parts
        )
        dataset = build(nodes["dataset"], "dataset")
        if not isinstance(dataset, Dataset):
            raise InputError("dataset must be a subclass of orthogen.benchmarks.base.Dataset.")
        return cls(
            names={key: str(choices[key]) for key in NAMED_GROUPS},
            described=description,
            tau=config.tau,
            seed=config.seed,
            dataset=dataset,
            backbone=build(nodes["backbone"], "backbone"),
            methods=methods,
            settings=settings,
            corruption=sections["corrupt"],
        )

    @classmethod
    def composed(cls, overrides: Sequence[str]) -> "Job":
        """The job that `run.py` would run with these arguments."""
        config = composed(overrides)
        return cls.of(config, config.hydra.runtime.choices)

    def at(self, tau: int, seed: int) -> "Job":
        return replace(self, tau=tau, seed=seed)

    @property
    def key(self) -> str:
        return job_key(self.described, self.tau, self.seed, METHOD_VERSION)

    def score_key(self, learner: str) -> str:
        return score_key(self.described, learner, self.tau, self.seed, METHOD_VERSION)

    def method_key(self, name: str | None) -> str | None:
        """Tells a user's own learner from another of the same name. A built-in one needs nothing."""
        section = self.described["learner"].get(name or "", {})
        return None if is_built_in(section) else settings_key({"learner": section})

    @property
    def fit_key(self) -> str:
        """For shared networks, whose patients and named plan stand for the data set and tau."""
        return settings_key(without(self.described, ["dataset", "learner"]), METHOD_VERSION, self.seed)

    @property
    def propensity_key(self) -> str:
        """The propensity knows no horizon and no backbone, so jobs that differ only in those share this."""
        sections = {name: self._unclipped[name] for name in PROPENSITY_SECTIONS}
        return settings_key(sections, METHOD_VERSION, self.seed)

    @property
    def stage_key(self) -> str:
        """Stagewise continuations meet no ratio, so a sweep of the cap or the floor fits them once."""
        return job_key(self._unclipped, self.tau, self.seed, METHOD_VERSION)

    @property
    def _unclipped(self) -> dict[str, Description]:
        return self.described | {"method": without(self.described["method"], CLIPPING)}

    @property
    def title(self) -> str:
        names = self.names
        return f"{names['recipe']}_{names['dataset']}_{names['backbone']}_tau{self.tau}_seed{self.seed}"

    def problem(self, benchmark: Benchmark, runtime: Runtime) -> Problem:
        return Problem(
            train=benchmark.train,
            validation=benchmark.validation,
            backbone=self.backbone,
            settings=self.settings,
            seed=self.seed,
            corruption=self.corruption,
            runtime=runtime,
            plans=benchmark.named_plans,
            horizon=benchmark.horizon,
        )


def without_path(dataset: Description) -> Description:
    """A path would leak into shared results. A built-in data set's fingerprint stands for its file."""
    rest = {name: value for name, value in dataset.items() if name != "path"}
    return rest if is_built_in(dataset) or "path" not in dataset else rest | {"path": digest(dataset["path"])}


def part_of(
    node: Description, key: str, common_encoder: Description, shared: bool
) -> tuple[Part, Description]:
    """An encoder that names no class is a set of changes to the common one."""
    encoder = plain(node.pop("encoder", None) or {}, f"{key}.encoder")
    changes = plain(node.pop("trainer", None) or {}, f"{key}.trainer")
    node.setdefault(TARGET, describe(module_of(key, shared))[TARGET])
    part = Part(module=build(node, key))
    require_fitting_module(key, part.module, shared)
    description = described(node, key)
    if encoder:
        encoder = encoder if TARGET in encoder else common_encoder | encoder
        part.encoder = build(encoder, f"{key}.encoder")
        description = description | {"encoder": described(encoder, f"{key}.encoder")}
    if changes:
        checked = typed(TrainerSettings, changes, f"{key}.trainer")
        part.trainer = {name: getattr(checked, name) for name in (SYNONYMS.get(x, x) for x in changes)}
        description = description | {"trainer": part.trainer}
    return part, description


def methods_of(nodes: Description) -> tuple[list[Method], Description]:
    """Where two would have one name, as two configurations of a class do, their keys name them."""
    methods = {}
    for key, node in nodes.items():
        method = build(plain(node, f"learner.{key}"), f"learner.{key}")
        if not isinstance(method, Method):
            raise InputError(f"learner.{key} must be a subclass of Learner or of Method.")
        methods[key] = named(method, key)
    uses = Counter(method.name for method in methods.values())
    methods = {key: renamed(x, key) if uses[x.name] > 1 else x for key, x in methods.items()}
    description = {method.name: described(nodes[key], f"learner.{key}") for key, method in methods.items()}
    if not methods or len(description) < len(methods):
        raise InputError("learner must list one or more learners, each with a name of its own.")
    return list(methods.values()), description
