"""A network's optimiser and learning rate. Weights are told apart by the kind of layer that holds them."""

from collections import defaultdict
from typing import Any

import torch
from torch import nn
from torch.optim.lr_scheduler import LambdaLR

from orthogen.nn.backbone import Backbone
from orthogen.nn.layers import Gate, SmallLinear
from orthogen.training.settings import TrainerSettings
from orthogen.training.soap import Soap

ONE_CYCLE_RISE = 0.15


def decay_of(layer: nn.Module, weight: nn.Parameter, settings: TrainerSettings) -> float:
    """Decoupled decay spares biases, norms and frequencies, for which 0 is no simpler."""
    if settings.optimizer == "adam":
        return settings.weight_decay
    if isinstance(layer, Gate):
        return settings.gate_decay
    is_matrix = isinstance(layer, nn.Linear | nn.RNNBase) and weight.dim() == 2
    return settings.weight_decay if is_matrix else 0.0


def parameter_groups(network: nn.Module, settings: TrainerSettings) -> list[dict[str, Any]]:
    backbones = [module for module in network.modules() if isinstance(module, Backbone)]
    rates = {weight: settings.backbone_rate * x.rate for x in backbones for weight in x.parameters()}
    layers = {weight: layer for layer in network.modules() for weight in layer.parameters(recurse=False)}
    groups = defaultdict(list)
    for weight, layer in layers.items():
        if not weight.requires_grad:
            continue
        rate = rates.get(weight, 1.0)
        decay = decay_of(layer, weight, settings)
        if settings.optimizer != "adam":
            decay /= rate  # a faster rate must not shrink its weights faster
        is_large = isinstance(layer, nn.Linear) and not isinstance(layer, SmallLinear) and weight.dim() == 2
        groups[rate, decay, is_large and settings.optimizer == "soap"].append(weight)
    return [
        {"params": weights, "lr": settings.learning_rate * rate, "weight_decay": decay, "precondition": large}
        for (rate, decay, large), weights in groups.items()
    ]


def build_optimiser(network: nn.Module, settings: TrainerSettings) -> torch.optim.Optimizer:
    groups = parameter_groups(network, settings)
    if settings.optimizer == "soap":
        return Soap(groups)
    kind = torch.optim.Adam if settings.optimizer == "adam" else torch.optim.AdamW
    # Under mixed precision, Lightning cannot clip the gradients of a fused optimiser.
    return kind(groups, fused=settings.precision is None)


def one_cycle(optimiser: torch.optim.Optimizer, updates: int) -> LambdaLR:
    """A rate that rises in a line, and falls in one to 0 at the last of the `updates`."""
    return LambdaLR(optimiser, lambda update: share_of_peak(update, updates))


def share_of_peak(update: int, updates: int) -> float:
    done = (update + 0.5) / updates
    return max(0.0, min(done / ONE_CYCLE_RISE, (1 - done) / (1 - ONE_CYCLE_RISE)))
