"""What makes two pieces of work the same, whatever the code's layout.

A key names classes without their modules, and leaves out every setting that has the default it was
introduced with. So a moved file or a new field changes no key, and a changed default does.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

from orthogen.experiment.schema import COMPONENTS, SECTIONS
from orthogen.learning.parts import TARGET, class_name, is_built_in
from orthogen.system.files import digest

Described = Mapping[str, Any]
"""Settings as plain data, by section, as `settings` in result.json has them."""

LEDGER = Path(__file__).with_name("first_defaults.json")
CODE = "_code_"
"""Beside the target of a user's own class: a digest of its source."""
DISPLAY = ("log_every_n_steps", "enable_progress_bar", "enable_model_summary", "profiler")
OBSERVERS = ("ModelCheckpoint", "LearningRateMonitor", "TQDMProgressBar", "RichProgressBar")
UNIT_WEIGHTS = ("PlugIn", "RegressionAdjusted", "Orthogonal")
"""Learners whose weights sum to one on every row, so that `UNEVEN_WEIGHTS` cannot change their scores."""
UNEVEN_WEIGHTS = ("self_normalise", "skip_unweighted")


def current_defaults() -> dict[str, Any]:
    """Named as in `entries`."""
    owners = {kind.__name__: kind for kind in COMPONENTS.values()} | SECTIONS
    return {f"{owner}.{name}": x for owner, kind in owners.items() for name, x in asdict(kind()).items()}


@cache
def first_defaults() -> dict[str, Any]:
    """The ledger only grows. A field that it lacks is so new that it still has its first default."""
    return current_defaults() | json.loads(LEDGER.read_bytes())


def entries(name: str, section: Described) -> Iterator[tuple[str, Any]]:
    """A section's class under the section's name, and each setting as `owner.field`."""
    owner = class_name(section) or name
    if TARGET in section:
        yield name, owner
    for field, value in section.items():
        if field not in (TARGET, "_partial_"):
            yield f"{owner}.{field}", value


def canonical(name: str, section: Described) -> dict[str, Any]:
    defaults = first_defaults()
    own = CODE in section or not is_built_in(section)
    kept = {}
    for entry, value in entries(name, section):
        if not own and entry in defaults and value == defaults[entry]:
            continue
        if isinstance(value, Mapping) and TARGET in value:
            value = canonical(entry, value)
        kept[entry] = value
    return kept


def without(section: Described, names: Iterable[str]) -> dict[str, Any]:
    return {name: value for name, value in section.items() if name not in names}


def computing(settings: Described) -> dict[str, Any]:
    """Without the settings that only watch a fit."""
    kept = dict(settings)
    if "trainer" in kept:
        kept["trainer"] = without(kept["trainer"], DISPLAY)
    callbacks = kept.pop("callbacks", {})
    acting = {name: x for name, x in callbacks.items() if CODE in x or class_name(x) not in OBSERVERS}
    return kept | {"callbacks": acting} if acting else kept


def has_unit_weights(learner: Described) -> bool:
    return is_built_in(learner) and class_name(learner) in UNIT_WEIGHTS


def bearing(settings: Described, learner: str) -> dict[str, Any]:
    """The settings that bear on one learner's score."""
    kept = computing(settings)
    kept["learner"] = own = settings["learner"].get(learner, settings["learner"])
    if has_unit_weights(own):
        kept["method"] = without(kept["method"], UNEVEN_WEIGHTS)
    return kept


def settings_key(settings: Described, *context: object) -> str:
    """Of these sections, and of whatever else the work depends on."""
    sections = {name: canonical(name, section) for name, section in computing(settings).items()}
    return digest([context, {name: kept for name, kept in sections.items() if kept}])


def job_key(settings: Described, tau: int, seed: int, method_version: int) -> str:
    """Jobs with one key compute the same from the same data, whichever learners they ask for."""
    return settings_key(without(settings, ["learner"]), method_version, tau, seed)


def score_key(settings: Described, learner: str, tau: int, seed: int, method_version: int) -> str:
    return settings_key(bearing(settings, learner), learner, method_version, tau, seed)
