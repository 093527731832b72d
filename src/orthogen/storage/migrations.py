"""Brings a model of an earlier format up to date, in place, as plain JSON and tensors."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from orthogen.data.limits import MAX_STEPS, MIN_DISCLOSED
from orthogen.diagnostics.support import usual_least_chance
from orthogen.inference.evidence import stored_cuts
from orthogen.learning.parts import TARGET, describe
from orthogen.learning.weights import LEARNERS
from orthogen.scales.outcomes import Outcome
from orthogen.tables.completeness import LEAST_EXAMPLES
from orthogen.tables.fingerprints import OF_GRIDS

Json = dict[str, Any]


def from_format_1(model: Json, tensors: dict[str, Tensor]) -> None:
    """Every prediction and stored average is kept. What format 1 never measured gets a cautious value."""
    encoding = model["encoding"]
    evidence = model["evidence"]
    counts = [tensors[plan["counts"]].numpy() for plan in model["plans"].values()]
    for plan, (patients, followers) in zip(model["plans"].values(), counts, strict=True):
        plan["decision"] = int(patients.any(1).argmax())
        plan["least_chance"] = usual_least_chance(followers.sum() / patients.sum())
        plan["steps_needed"] = None
    encoding["completeness"] = completeness_from(np.max(counts, axis=0)[0])
    features = encoding["history"] + encoding["covariates"]
    encoding["completeness"]["known_from"] = {f["name"]: MAX_STEPS if f["flagged"] else 0 for f in features}
    encoding["ageing"] = {feature["name"]: {} for feature in features if not feature["flagged"]}
    statics = [feature for feature in features if feature["name"] in encoding["roles"]["static"]]
    encoding["timing"]["statics_arrive"] = any(feature["flagged"] for feature in statics)
    for outcome, named, averages in zip(
        encoding["outcomes"], model["thresholds"], evidence["averages"], strict=True
    ):
        outcome["resolution"] = 0.0 if outcome["kind"] == "continuous" else 1.0
        outcome["kind"] = "binary" if outcome["kind"] == "binary" else "numeric"
        thresholds = [] if outcome["kind"] == "binary" else [*outcome["grid"], *named]
        move_cuts(averages, stored_cuts(Outcome(**outcome), thresholds), tensors)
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
    model["at"] = model.pop("question_time")
    model["fingerprint"] = OF_GRIDS + model["fingerprint"]
    sort_networks(model)
    describe_parts(model)


def sort_networks(model: Json) -> None:
    """Format 1 kept all networks by title. Its nuisances are left behind, since no answer reads them."""
    networks = {title: with_family(state) for title, state in model.pop("networks").items()}
    for name, plan in model["plans"].items():
        plan["stages"] = plan.pop("steps")
        laws = enumerate(plan.pop("laws"))
        plan["predictor"] = {f"{k}.{key}": x for k, title in laws for key, x in networks[title].items()}
        plan["support"] = {
            "chance": None,
            "network": networks[f"{name}/support"],
            "counts": plan.pop("counts"),
            "followers": model["evidence"]["audit"]["followers"][name][-1],
            "least_chance": plan.pop("least_chance"),
            "barriers": [],
            "barred_later": None,
        }


def with_family(state: Json) -> Json:
    """A law held the weights of its family itself."""
    moved = ("backbone.", "factor", "whitener")
    return {f"family.{name}" if name.startswith(moved) else name: x for name, x in state.items()}


def describe_parts(model: Json) -> None:
    """Format 1 knew the built-in parts alone."""
    name = model.pop("learner")
    model["method"] = {
        "name": name,
        "description": describe(LEARNERS[name]),
        "mixture": "plug-in" if name == "pi" else "target",
    }
    flow = model.pop("flow")
    diffusion = model.pop("diffusion")
    settings = model.pop("settings")
    model["recipe"] = {
        "backbone": {TARGET: "orthogen.FlowSettings" if flow else "orthogen.DiffusionSettings"}
        | (flow or diffusion),
        "encoder": {TARGET: "orthogen.TransformerSettings"} | settings["encoder"],
        "trainer": settings["trainer"],
        "method": settings["method"] | {"shared": False},
        "parts": {},
    }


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
