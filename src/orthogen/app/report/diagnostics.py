"""The report's checks, each with how to read it, and the settings of the fit."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from orthogen import plots
from orthogen.app.findings import answerable, starters
from orthogen.app.report.blocks import (
    Block,
    Cell,
    Picture,
    Table,
    Text,
    count,
    guide,
    heading,
    overlapping,
    with_share,
)
from orthogen.app.report.question import Subject
from orthogen.diagnostics.calibration import LEVELS, TAILS, Calibration
from orthogen.diagnostics.risk_calibration import RiskCalibration
from orthogen.inference.fitted import FittedModel
from orthogen.learning.parts import TARGET, class_name, describe, is_built_in

FAMILIAR_NAMES = {
    "FlowSettings": "flow",
    "DiffusionSettings": "diffusion",
    "TransformerSettings": "transformer",
    "GruSettings": "GRU",
}


def usual_care(subject: Subject) -> Iterator[Block]:
    plan = subject.fitted.usual_plan
    if plan is None or subject.fitted.appraisal is None:
        yield guide(
            'The study has no plan of usual care, such as "natural for 3 steps", so this check was not made.'
        )
        return
    yield guide(
        "Under usual care the answer is known, since it was observed. The mean of patients' own "
        "predictions should lie near it. A gap shows a fault in the networks that predict for single "
        "patients; agreement does not show that other plans are right. Population answers agree here by "
        "construction."
    )
    tables = {name: subject.model.usual_care(name) for name in answerable(subject.model, plan)}
    yield Picture("usual-care", plots.usual_care(subject.model), "Predicted and observed under usual care")
    rows = [
        [name, str(horizon), f"{x.predicted:.4g}", f"{x.observed:.4g} ({x.lower:.4g} to {x.upper:.4g})"]
        for name, table in tables.items()
        for horizon, x in table.iterrows()
    ]
    yield Table(
        "usual-care", ["Outcome", "After step", "Predicted", "Observed (95% interval)"], rows, numbers=True
    )


def overlap(subject: Subject) -> Iterator[Block]:
    model = subject.model
    yield guide(
        "Followers are weighted to stand for everyone. The effective size is what those weights leave of "
        "the followers: the smaller, the more an answer rests on a few. The mean ratio should be near 1; "
        "well below it, some kinds of patient have no follower to stand for them. Clipped weights weaken "
        "the correction in training, and do not affect the intervals. After weighting, imbalance should "
        "fall to about 0.1 or less."
    )
    for plan, answer in subject.everyones.items():
        when = (
            "any eligible time"
            if answer.decision_time is None
            else f"{subject.roles.time} {answer.decision_time}"
        )
        yield heading(f"Plan {plan}")
        yield Text(
            f"Among all {answer.patients} patients at time zero, {answer.basis}. The next table and the "
            "figure pool all decision times, as training does, so their counts can be far larger."
        )
        rows = [
            [
                str(step),
                count(x.windows),
                count(x.followers),
                count(round(x.effective)),
                f"{x.mean_ratio:.2f}",
                f"{x.clipped:.1%}",
            ]
            for step, x in model.overlap(plan).iterrows()
        ]
        columns = [
            "Step",
            "Windows",
            "Followers at any time",
            "Effective size, pooled",
            "Mean ratio",
            "Clipped",
        ]
        yield Table("overlap", columns, rows, numbers=True)
        rows = [
            [
                level,
                count(alike),
                with_share(count(following), following, alike)
                if count(alike).replace(",", "").isdigit()
                else count(following),
            ]
            for level, alike, following in starters(model, plan, answer)
        ]
        columns = [
            f"Previous {subject.roles.joint_treatment}",
            f"At {when}",
            "Follow the plan and are seen at its end",
        ]
        yield Table("starters", columns, rows, numbers=True)
        yield Picture(
            "overlap", plots.overlap(model, plan), f"Followers, mean ratio and balance for plan {plan}"
        )


def calibration_text(check: Calibration | RiskCalibration) -> str:
    effective = f"{count(round(check.effective))} effective patients"
    if check.verdict == "too few":
        return f"The followers amount to {effective}, too few to check."
    if isinstance(check, RiskCalibration):
        constant = f"{check.constant_brier:.3g} for one risk for all"
        return f"Weighted Brier score among {effective}: {check.brier:.3g}, against {constant}."
    covered = ", ".join(
        f"{share:.0%} at {level:.0%}" for share, level in zip(check.coverage, LEVELS, strict=True)
    )
    tails = (
        f" Beyond the outer {TAILS[1]:.0%} lie {check.tails[1]:.1%} below and {check.tails[4]:.1%} above."
        if check.tails
        else ""
    )
    return f"Coverage among {effective}: {covered}.{tails}"


def calibration(subject: Subject) -> Iterator[Block]:
    model = subject.model
    events = subject.roles.events
    yield guide(
        "A single patient's prediction is a spread of outcomes, and carries no confidence interval. "
        "Each patient is predicted by a fit that did not train on them, and is weighted for following the "
        "plan. In the tables, the first row is this model, on the patients who were set aside, and lower "
        "is better. A difference under twice its standard error may be chance."
    )
    if subject.roles.outcomes:
        yield guide(
            "The PIT is where an outcome fell in its predicted distribution, so its histogram should be "
            "flat: a U means that predictions are too narrow, a hump too wide, and a slope biased. The "
            "CRPS is a prediction's "
            'error in the outcome\'s units; "linear" is a linear-Gaussian baseline.'
        )
    if events:
        yield guide(
            "For an event, patients are grouped by predicted risk, and each group's observed risk should "
            "lie near "
            'the diagonal. The Brier score is the mean squared error of a risk; "constant" is one for all.'
        )
    for plan in model.plans:
        for name in events + subject.roles.outcomes:
            check = model.calibration(plan, name)
            yield heading(f"{name} under plan {plan}: {check.verdict}")
            yield Text(calibration_text(check))
            if check.verdict == "too few":
                continue
            yield Picture(
                "calibration", plots.calibration(model, plan, name), f"Calibration of {name} under {plan}"
            )
            scores = model.compare_learners(plan, name)
            rows = [
                [str(learner), f"{x.crps:.4g}", f"{x.se:.2g}"]
                + ([f"{x.crps - scores['crps'].iloc[0]:+.2g}", f"{x.difference_se:.2g}"] if k else ["", ""])
                for k, (learner, x) in enumerate(scores.iterrows())
            ]
            score = "Brier score" if name in events else "CRPS"
            if rows:
                yield Table(
                    "learners",
                    ["Learner", score, "Standard error", "Against the first", "Its standard error"],
                    rows,
                    numbers=True,
                )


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


def settings(subject: Subject) -> Iterator[Block]:
    audit = subject.fitted.evidence.audit
    yield guide("How each column was read. A guess is followed by the [argument] that would state it.")
    yield Table("columns", ["Column", "Read as"], list(audit.columns.items()))
    counts = list(overlapping({name: x for name, x in audit.cohort.items() if x}).items())
    yield Table("table", ["In the whole table", "Number"], counts, numbers=True)
    rows: list[list[str | Cell]] = [
        [group, Cell("", ", ".join(f"{key}\N{NO-BREAK SPACE}{value}" for key, value in values.items()))]
        for group, values in described_settings(subject.fitted).items()
    ]
    yield Table("settings", ["Settings and versions", ""], rows)
