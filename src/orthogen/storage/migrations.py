"""Brings a model of an earlier format up to date, in place, as plain JSON and tensors."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from orthogen.data.limits import MAX_STEPS, MIN_DISCLOSED
from orthogen.diagnostics.support import LEAST_CHANCE, LEAST_SHARE_OF_USUAL
from orthogen.inference.evidence import stored_cuts
from orthogen.tables.completeness import LEAST_EXAMPLES
from orthogen.tables.outcomes import Outcome

Json = dict[str, Any]


def from_format_1(model: Json, tensors: dict[str, Tensor]) -> None:
    """Every weight and stored average is kept. What format 1 never measured gets a cautious value."""
    encoding = model["encoding"]
    evidence = model["evidence"]
    counts = [tensors[plan["counts"]].numpy() for plan in model["plans"].values()]
    for plan, (patients, followers) in zip(model["plans"].values(), counts, strict=True):
        plan["decision"] = int(patients.any(1).argmax())
        plan["least_chance"] = min(LEAST_CHANCE, LEAST_SHARE_OF_USUAL * followers.sum() / patients.sum())
        plan["barriers"] = []
        plan["steps_needed"] = None
    encoding["completeness"] = completeness_from(np.max(counts, axis=0)[0])
    features = encoding["history"] + encoding["covariates"]
    encoding["completeness"]["known_from"] = {f["name"]: MAX_STEPS if f["flagged"] else 0 for f in features}
    for outcome, named, averages in zip(
        encoding["outcomes"], model["thresholds"], evidence["averages"], strict=True
    ):
        outcome["resolution"] = 0.0 if outcome["kind"] == "continuous" else 1.0
        outcome["kind"] = "binary" if outcome["kind"] == "binary" else "numeric"
        move_cuts(averages, stored_cuts(Outcome(**outcome), named), tensors)
    slots = tensors[evidence["followers"]["patients"]].shape
    tensors["dominated"] = torch.zeros(len(encoding["outcomes"]), *slots, dtype=torch.bool)
    evidence["everyone"] = {
        "plans": list(range(len(counts))),
        "followers": evidence.pop("followers"),
        "averages": evidence.pop("averages"),
        "dominated": "dominated",
    }
    evidence["supported"] = []
    for plan in evidence["plans"].values():
        plan["unsupported"] = {}
    model["among"] = "everyone"


def completeness_from(patients: np.ndarray) -> Json:
    """From the patients by step and previous treatment, whose last level is an unknown one."""
    known = patients[1:, :-1].sum(1)
    untreated = patients[1:].any(1) & (known < MIN_DISCLOSED)
    unknown_previous = bool(patients[1:, -1][~untreated].sum() >= LEAST_EXAMPLES)
    return {
        "untreated_steps": np.flatnonzero(untreated).tolist(),
        "unknown_previous": unknown_previous,
        "most_holes": MAX_STEPS if unknown_previous else 0,
    }


def move_cuts(averages: Json, cuts: list[float], tensors: dict[str, Tensor]) -> None:
    """Format 1 had one cut at a continuous outcome's threshold, where there is now one on each side."""
    old = tensors[averages["cuts"]].numpy()
    statistics = [0, *(1 + int(np.abs(old - cut).argmin()) for cut in cuts)]
    tensors[averages["cuts"]] = torch.tensor(cuts, dtype=torch.float64)
    for part in ("estimate", "covariance"):
        tensors[averages[part]] = tensors[averages[part]][:, statistics]
