"""Turns the nodes of a config into objects and into plain descriptions. A setting is used or refused."""

from collections.abc import Iterable, Mapping
from dataclasses import fields
from functools import partial
from inspect import signature
from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import get_object, instantiate
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from torch import nn

from orthogen.errors import InputError
from orthogen.experiment.code_digests import code_digest
from orthogen.experiment.keys import CODE
from orthogen.experiment.schema import CLASSES
from orthogen.learning.parts import TARGET, Description, class_name, is_built_in

DEPENDENCIES = ("torch", "pytorch_lightning")
ELSEWHERE = {
    "trainer.accelerator": "Use device=.",
    "trainer.devices": "Use device=.",
    "trainer.strategy": "A job runs on one device. A sweep spreads its jobs over them.",
    "trainer.num_nodes": "A job runs on one device. A sweep spreads its jobs over them.",
    "trainer.logger": "Use logger=.",
    "trainer.callbacks": "Use callbacks=.",
    "trainer.enable_checkpointing": "Use callbacks=checkpoint.",
    "trainer.default_root_dir": "Use out=.",
    "trainer.num_sanity_val_steps": "With trainer.warmup=0 the starting weights are validated.",
    "ckpt_path": "Run the same command again, with callbacks=checkpoint and the same out=.",
}


def plain(node: Any, key: str) -> Description:
    if not isinstance(node, DictConfig | dict):
        raise InputError(f"{key} must be a mapping of settings, not {node!r}.")
    resolved: Any = OmegaConf.to_container(
        OmegaConf.create(node) if isinstance(node, dict) else node, resolve=True
    )
    return resolved


def require_known(names: Iterable[Any], kind: Any, prefix: str = "") -> None:
    """Hydra's schema lets through any key that is added with a plus."""
    known = {part.name for part in fields(kind)}
    for name in names:
        if name not in known:
            way_out = ELSEWHERE.get(f"{prefix}{name}", "`--cfg job` prints those that exist.")
            raise InputError(f"There is no setting {prefix}{name}. {way_out}")


def typed(kind: Any, values: Mapping[str, Any], key: str) -> Any:
    """A settings dataclass, with every name and type checked."""
    require_known(values, kind, f"{key}.")
    try:
        return OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(kind), values))
    except OmegaConfBaseException as error:
        raise InputError(f"{key}.{error.key}: {str(error).splitlines()[0]}.") from error


def target_of(node: Mapping[str, Any], key: str) -> Any:
    """A built-in class is found by its name, wherever it has moved."""
    if TARGET not in node:
        raise InputError(f"{key} must name its class under {TARGET}.")
    found = [kind for kind in CLASSES if is_built_in(node) and kind.__name__ == class_name(node)]
    try:
        return found[0] if found else get_object(node[TARGET])
    except (ImportError, ValueError) as error:
        cause = error.__cause__ or error
        hint = " Is its file on PYTHONPATH?" if isinstance(cause, ModuleNotFoundError) else ""
        raise InputError(f"{key}: {node[TARGET]} cannot be imported ({cause!r}).{hint}") from error


def build(node: Mapping[str, Any], key: str, **arguments: Any) -> Any:
    """The object that a node names. A network's class gives a partial, since every owner builds its own."""
    target = target_of(node, key)
    options = {name: value for name, value in node.items() if name not in (TARGET, "_partial_")}
    try:
        signature(target).bind_partial(**{name: x for name, x in options.items() if not name.startswith("_")})
    except TypeError as error:
        raise InputError(f"{key} is {class_name(node)}, which {error}.") from error
    try:
        factory: partial[Any] = instantiate({TARGET: target, **options}, _partial_=True, _convert_="all")
    except InstantiationException as error:
        raise InputError(f"{key}: {error}") from error
    if node.get("_partial_") or (isinstance(target, type) and issubclass(target, nn.Module)):
        return factory
    try:
        return factory(**arguments)
    except (TypeError, ValueError, ImportError) as error:
        raise error if isinstance(error, InputError) else InputError(f"{key}: {error}") from None


def described(node: Description, key: str) -> Description:
    """With a digest of the code of a user's own class, so that an edit to it leaves no stale result."""
    node = {
        name: described(value, f"{key}.{name}") if isinstance(value, dict) and TARGET in value else value
        for name, value in node.items()
    }
    module = target_of(node, key).__module__
    if is_built_in(node) or module.partition(".")[0] in DEPENDENCIES:
        return node
    return node | {CODE: code_digest([module])}
