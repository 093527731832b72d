"""What makes two pieces of work the same, whatever the code's layout.

A key names classes without their modules, and leaves out every setting that has the default it was
introduced with. So a moved file or a new field changes no key, and a changed default does.
"""

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

from orthogen.experiment.schema import COMPONENTS, SECTIONS
from orthogen.system.files import digest

Described = Mapping[str, Any]
"""Settings as plain data, by section, as `settings` in result.json has them."""

LEDGER = Path(__file__).with_name("first_defaults.json")
TARGET = "_target_"
CODE = "_code_"
"""Beside the target of a user's own class: a digest of its source."""


def class_name(section: Described) -> str:
    return str(section.get(TARGET, "")).rpartition(".")[2]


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
    own = CODE in section
    kept = {}
    for entry, value in entries(name, section):
        if not own and entry in defaults and value == defaults[entry]:
            continue
        if isinstance(value, Mapping) and TARGET in value:
            value = canonical(entry, value)
        kept[entry] = value
    return kept


def settings_key(settings: Described, *context: object) -> str:
    """Of these sections, and of whatever else the work depends on."""
    sections = {name: canonical(name, section) for name, section in settings.items()}
    return digest([context, {name: kept for name, kept in sections.items() if kept}])


def job_key(settings: Described, tau: int, seed: int, method_version: int) -> str:
    """Jobs with one key compute the same from the same data, whichever learners they ask for."""
    shared = {name: section for name, section in settings.items() if name != "learner"}
    return settings_key(shared, method_version, tau, seed)
