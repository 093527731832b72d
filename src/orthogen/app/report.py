"""One self-contained HTML page of a model's answers and diagnostics, made from aggregates alone."""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from itertools import combinations
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined
from matplotlib.figure import Figure

from orthogen import plots
from orthogen.app.findings import answerable, calibration_findings, overlap_findings, starters
from orthogen.diagnostics.calibration import LEVELS, TAILS
from orthogen.estimator import Estimator
from orthogen.inference.brief import EVERYONE, SUPPORTED
from orthogen.inference.estimate import DIFFERENCE, JOINS, Estimate
from orthogen.inference.fitted import FittedModel
from orthogen.learning.parts import TARGET, class_name, describe, is_built_in
from orthogen.tables.outcomes import Outcome
from orthogen.tables.panel import Panel

FAMILIAR_NAMES = {
    "FlowSettings": "flow",
    "DiffusionSettings": "diffusion",
    "TransformerSettings": "transformer",
    "GruSettings": "GRU",
}


@dataclass(frozen=True)
class Question:
    """What a report should answer. See `Estimator.average`.

    Attributes:
        risks: By outcome, ("below" or "above", value). By default, below each threshold named in the fit.
        by: What divides the patients, beside the subgroups that were named in the fit.
    """

    at: float | None = None
    risks: Mapping[str, list[tuple[str, float]]] = field(default_factory=dict)
    force: bool = False
    panel: Panel | None = None
    among: str | None = None
    by: Sequence[str] = ()


def embedded(figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=110, metadata={"Software": None})
    return "data:image/png;base64," + base64.b64encode(image.getvalue()).decode()


def outcome_section(
    model: Estimator, question: Question, outcome: Outcome, named: list[float]
) -> dict[str, Any]:
    fitted = model.fitted
    events = fitted.encoding.roles.events
    plans = [plan for plan in model.plans if outcome.name in answerable(model, plan, question.at)]
    pairs = [(a, b) for a, b in combinations(plans, 2) if len(model.plans[a]) == len(model.plans[b])]
    options: dict[str, Any] = {"force": question.force, "panel": question.panel, "among": question.among}
    risks = question.risks.get(outcome.name) or [("below", value) for value in named]
    thresholds: list[dict[str, Any]] = [{side: value} for side, value in risks]
    answers: list[Estimate] = []
    subgroups = []
    variation = []
    for threshold in [{}, *thresholds, *(x | {"or_event": True} for x in thresholds if events)]:
        asked = {"at": question.at, "outcome": outcome.name, **threshold}
        answers += [model.average(plan, **asked, **options) for plan in plans]
        for scale in JOINS if threshold or outcome.kind == "binary" else [DIFFERENCE]:
            answers += [model.effect(a, b, scale=scale, **asked, **options) for a, b in pairs]
        # A saved model has no subgroups' risks at a threshold that was not named.
        if question.panel is not None or threshold.get("below", threshold.get("above")) in [None, *named]:
            for by in dict.fromkeys([*fitted.request.subgroups, *question.by]):
                subgroups += [model.effect(a, b, by=by, **asked, **options) for a, b in pairs]
                subgroups += [] if pairs else [model.average(x, by=by, **asked, **options) for x in plans]
        if not threshold and (question.panel is not None or (fitted.contrasts and question.at is None)):
            variation = [model.heterogeneity(*pair, panel=question.panel, **asked) for pair in pairs]
    section = {
        "name": outcome.name,
        "is_event": outcome.name in events,
        "answers": answers,
        "subgroups": [{"by": table.index.name, **table.attrs} for table in subgroups],
        "variation": variation,
        "cdfs": None,
        "curves": None,
    }
    if outcome.kind != "binary" and len(plans) == len(model.plans):
        section["cdfs"] = embedded(plots.cdfs(model, question.at, outcome=outcome.name, **options))
    if plans and has_curves(fitted, question):
        section["curves"] = embedded(
            plots.curves(model, question.at, plans=plans, outcome=outcome.name, **options)
        )
    if events[:1] == [outcome.name] and has_curves(fitted, question):
        answers += [model.restricted_mean(plan, question.at, **options) for plan in plans]
        answers += [model.restricted_mean(a, question.at, reference=b, **options) for a, b in pairs]
    return section


def has_curves(model: FittedModel, question: Question) -> bool:
    """Whether some plan has several horizons, and the model can give those from this decision."""
    stored = model.evidence.horizons
    if stored is None or len(stored.owners) == len(model.plans):
        return False
    return (
        question.at is None
        or question.panel is not None
        or set(stored.slots) == {model.encoding.timing.step_of(question.at)}
    )


def plan_section(model: Estimator, plan: str, question: Question) -> dict[str, Any]:
    encoding = model.fitted.encoding
    names = encoding.roles.events + encoding.roles.outcomes
    answer = model.average(plan, question.at, outcome=names[0], among=EVERYONE)
    checks = [
        {
            "outcome": name,
            "is_event": name in encoding.roles.events,
            "result": model.calibration(plan, name),
            "figure": embedded(plots.calibration(model, plan, name)),
            "scores": model.compare_learners(plan, name).reset_index().to_dict("records"),
        }
        for name in names
    ]
    return {
        "name": plan,
        "steps": model.plans[plan],
        "answer": answer,
        "starters": starters(model, plan, answer),
        "overlap": model.overlap(plan).reset_index().to_dict("records"),
        "figure": embedded(plots.overlap(model, plan)),
        "poor_overlap": overlap_findings(model, plan, answer),
        "poor_calibration": calibration_findings(model, plan),
        "checks": checks,
    }


def described_settings(fitted: FittedModel) -> dict[str, dict[str, Any]]:
    request = fitted.request
    backbone = describe(request.backbone)
    encoder = describe(request.settings.encoder)
    kind = (
        "Bernoulli"
        if fitted.encoding.binary or not fitted.encoding.outcomes
        else FAMILIAR_NAMES.get(class_name(backbone), class_name(backbone))
    )
    sections = {
        "model": {
            "learner": request.method.name,
            "backbone": kind,
            "encoder": FAMILIAR_NAMES.get(class_name(encoder), class_name(encoder)),
            "seed": request.seed,
        },
        # A user's own options may hold a path.
        "backbone": backbone if is_built_in(backbone) else {},
        "encoder": encoder if is_built_in(encoder) else {},
        "trainer": {name: x for name, x in asdict(request.settings.trainer).items() if x is not None},
        "method": asdict(request.settings.method),
        "versions": fitted.versions,
    }
    return {name: {k: x for k, x in section.items() if k != TARGET} for name, section in sections.items()}


def render_report(model: Estimator, question: Question) -> str:
    fitted = model.fitted
    measured = zip(fitted.encoding.outcomes, fitted.thresholds, strict=True)
    outcomes = [
        outcome_section(model, question, Outcome.binary(name), []) for name in fitted.encoding.roles.events
    ]
    outcomes += [outcome_section(model, question, y, named) for y, named in measured]
    settings = described_settings(fitted)
    source = Path(__file__).with_name("report.html.j2").read_text(encoding="utf-8")
    template = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True).from_string(source)
    return template.render(
        roles=fitted.encoding.roles,
        audit=fitted.evidence.audit,
        outcomes=outcomes,
        plans=[plan_section(model, plan, question) for plan in model.plans],
        settings=settings,
        among_supported=(question.among or fitted.request.among) == SUPPORTED,
        levels=LEVELS,
        note=fitted.note,
        tails=TAILS,
        events=fitted.encoding.roles.events,
    )
