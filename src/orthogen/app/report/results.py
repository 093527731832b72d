"""The report's answers: the main one, crude beside adjusted, curves, subgroups and sensitivity."""

import math
from collections.abc import Iterator

from orthogen import plots
from orthogen.app.findings import calibration_findings, overlap_findings
from orthogen.app.report.blocks import (
    FEW,
    HIDDEN,
    Block,
    Cell,
    Flags,
    Picture,
    Table,
    Text,
    count,
    guide,
    heading,
)
from orthogen.app.report.question import Endpoint, Subject
from orthogen.inference.brief import SUPPORTED
from orthogen.inference.estimate import DIFFERENCE, RATIO, Estimate
from orthogen.inference.tilting import STRENGTHS, has_bounds

WITHHELD = "withheld"


def figures(answer: Estimate) -> str:
    return answer.text.replace("95% interval ", "")


def grounds(answer: Estimate) -> str:
    return f"For {answer.population}. {answer.reason}".rstrip()


def scales(endpoint: Endpoint) -> list[str]:
    return [DIFFERENCE, RATIO] if endpoint.statistic.is_risk else [DIFFERENCE]


def the_answer(subject: Subject) -> Iterator[Block]:
    model = subject.model
    first = subject.endpoints[0]
    options = first.asked | subject.options
    averages = {plan: model.average(plan, **options) for plan in first.plans}
    for plan, reference in first.pairs:
        effect = model.effect(plan, reference, **options)
        verdict = effect.text if effect.supported or subject.question.force else "withheld; see below"
        yield Text(f"{effect.question}: {verdict}.", "lead")
    for answer in () if first.pairs else averages.values():
        yield Text(f"{answer.question}: {answer.text}.", "lead")
    yield Picture(
        "answer",
        plots.effects(model, subject.reference, **options),
        f"{first.statistic.subject} under each plan",
    )
    rows = []
    for plan, answer in averages.items():
        other = dict(first.pairs).get(plan)
        effects = [
            figures(model.effect(plan, other, scale=scale, **options)) if other else "reference"
            for scale in (scales(first) if first.pairs else ())
        ]
        rows.append([plan, figures(answer), *effects, count(answer.patients)])
    against = [scale.capitalize() for scale in scales(first)] if first.pairs else []
    yield Table("answer", ["Plan", first.statistic.subject, *against, "Patients"], rows, numbers=True)
    yield guide(
        "Brackets hold 95% intervals. They show estimation error, and not how outcomes spread among "
        "patients. Every answer assumes that nothing unrecorded drives both treatment and outcome. "
        f"{subject.fitted.note}"
    )
    if (subject.question.among or subject.fitted.request.among) == SUPPORTED:
        yield Text(
            "This report answers for supported patients. Where too many cannot follow a plan, its answers "
            "leave them out and say who remains, so compare plans by their difference alone. The flags "
            "below, the sections on patients and on overlap, and crude results describe everyone."
        )
    overlap = [
        line for plan, answer in subject.everyones.items() for line in overlap_findings(model, plan, answer)
    ]
    calibration = [line for plan in model.plans for line in calibration_findings(model, plan)]
    yield from (
        Flags(title, x) for title, x in (("Poor overlap", overlap), ("Calibration", calibration)) if x
    )
    if not overlap and not calibration:
        yield Text(
            "The overlap and calibration checks raise no concern. They cannot detect unmeasured confounding.",
            "clear",
        )


def crude_values(subject: Subject, endpoint: Endpoint) -> dict[str, float]:
    statistic = endpoint.statistic
    kept = () if subject.appraisal is None else subject.appraisal.crude
    values = next((x.values for x in kept if (x.place, x.cut) == (statistic.place, statistic.cut)), [])
    return {
        plan: statistic.offset + statistic.factor * x
        for plan, x in zip(subject.fitted.plans, values, strict=False)
    }


def results(subject: Subject) -> Iterator[Block]:
    model = subject.model
    yield guide(
        "A crude result is that of the patients who happened to follow the plan, and has no adjustment. An "
        "adjusted one is from a targeted, cross-fitted and doubly robust estimator. A wide gap between "
        "them shows how much rests on the adjustment. A plan that only changes the natural treatment is "
        "followed by nearly everyone, so its crude result is about that of usual care."
    )
    if subject.roles.events and subject.roles.outcomes:
        yield guide(
            "Each plan has its own survivors, so a difference among them is not one within the same "
            "patients: a plan that keeps the sickest alive can look worse. A risk of a value or the event "
            "is about everyone."
        )

    def row(answer: Estimate, crude: float = math.nan) -> list[str | Cell]:
        unadjusted = f"{crude:.3g}" if math.isfinite(crude) else ""
        return [
            Cell(answer.question, grounds(answer)),
            unadjusted,
            Cell(figures(answer), answer.sides),
            Cell("", answer.basis),
        ]

    for endpoint in subject.endpoints:
        options = endpoint.asked | subject.options
        crude = dict.fromkeys(model.plans, math.nan) | crude_values(subject, endpoint)
        rows = [row(model.average(plan, **options), crude[plan]) for plan in endpoint.plans]
        for scale in scales(endpoint):
            for a, b in endpoint.pairs:
                unadjusted = crude[a] - crude[b] if scale == DIFFERENCE else crude[a] / (crude[b] or math.nan)
                rows.append(row(model.effect(a, b, scale=scale, **options), unadjusted))
        if subject.roles.events[:1] == [endpoint.asked["outcome"]] and has_curves(subject):
            rows += [row(model.restricted_mean(plan, **subject.options)) for plan in endpoint.plans]
            rows += [row(model.restricted_mean(a, reference=b, **subject.options)) for a, b in endpoint.pairs]
        yield heading(endpoint.statistic.subject)
        yield Table("results", ["Question", "Crude", "Adjusted (95% interval)", "Rests on"], rows)


def has_curves(subject: Subject) -> bool:
    """Whether some plan has several horizons, and the model can give those from this decision."""
    stored = subject.fitted.evidence.horizons
    if stored is None or len(stored.owners) == len(subject.fitted.plans):
        return False
    return subject.is_default or subject.question.panel is not None


def curves(subject: Subject) -> Iterator[Block]:
    model = subject.model
    for endpoint in filter(lambda x: x.is_plain, subject.endpoints):
        name = endpoint.asked["outcome"]
        options = endpoint.asked | subject.options
        if has_curves(subject):
            figure = plots.curves(model, plans=endpoint.plans, **options)
            yield Picture("curves", figure, f"The course of {name} under each plan")
            yield guide(
                f"{endpoint.statistic.subject} after each of a plan's steps. A band covers its whole curve "
                "at once, with 95% confidence. A curve stops where the data no longer support it."
            )
        if not endpoint.statistic.is_risk and len(endpoint.plans) == len(model.plans):
            yield Picture(
                "distribution", plots.cdfs(model, **options), f"The distribution function of {name}"
            )
            yield guide(
                f"The share of patients whose {name} would lie below each value. A band covers its curve at "
                "all the marked values at once, with 95% confidence."
            )


def subgroups(subject: Subject) -> Iterator[Block]:
    model = subject.model
    question = subject.question
    for endpoint in subject.endpoints:
        options = endpoint.asked | subject.options
        divisions = dict.fromkeys([*subject.fitted.request.subgroups, *question.by])
        for by in divisions if endpoint.is_stored or question.panel is not None else ():
            tables = [model.effect(a, b, by=by, **options) for a, b in endpoint.pairs]
            for table in tables or [model.average(plan, by=by, **options) for plan in endpoint.plans]:
                answers = table.attrs["estimates"]
                # A small group's size would follow from the others'.
                is_revealing = any(count(answer.patients) == FEW for answer in answers.values())
                rows: list[list[str | Cell]] = [
                    [label, figures(answer), HIDDEN]
                    if is_revealing
                    else [Cell(label, grounds(answer)), figures(answer), Cell("", answer.basis)]
                    for label, answer in answers.items()
                ]
                yield Table(
                    "subgroups", [f"{table.attrs['question']}, by {by}", "Estimate", "Rests on"], rows
                )
                if table.attrs["p_value"] >= 0:
                    yield guide(
                        f"That these groups all have the same answer: p = {table.attrs['p_value']:.2g}. "
                        "Judge a difference between groups by this, and not by which intervals leave out 0."
                    )
        if endpoint.is_plain and (
            question.panel is not None or (subject.fitted.contrasts and subject.is_default)
        ):
            for pair in endpoint.pairs:
                test = model.heterogeneity(*pair, question.at, panel=question.panel, **endpoint.asked)
                yield Text(f"{test.question}: {test.text}.")


def strength_of(value: float) -> str:
    return (
        WITHHELD if math.isnan(value) else f"over {STRENGTHS[-1]:g}" if math.isinf(value) else f"{value:.2f}"
    )


def sensitivity(subject: Subject) -> Iterator[Block]:
    rows = []
    shown = {}
    for endpoint in subject.endpoints:
        is_known = subject.question.panel is not None or (
            endpoint.is_stored and subject.appraisal is not None
        )
        if not is_known or not has_bounds(endpoint.statistic.measure, len(subject.roles.events)):
            continue
        for plan, reference in endpoint.pairs:
            if not subject.model.effect(plan, reference, **endpoint.asked, **subject.options).supported:
                continue
            bounds = subject.model.sensitivity(plan, reference, **endpoint.asked, **subject.options)
            about = bounds.attrs
            e_values = [
                f"{about[key]:.2f}" if key in about else "" for key in ("e_value", "interval_e_value")
            ]
            rows.append(
                [
                    about["question"],
                    *map(strength_of, (about["tipping"], about["interval_tipping"])),
                    *e_values,
                ]
            )
            if endpoint is subject.endpoints[0]:
                shown[f"{plan} minus {reference}"] = bounds
    if not rows:
        return
    yield guide(
        "Suppose that something unrecorded drives treatment too. At a strength of 2, patients whom a plan "
        "moves off their own treatment may, at each step, have any outcome twice or half as often as like "
        "patients who had the plan's. The table gives the least strength that could explain the estimate "
        "away, and the least that could bring its interval to no effect. Near 1, a little confounding "
        "would do. An E-value is the risk ratio that one confounder would need with both the whole plan "
        "and the outcome, so it is on another scale."
    )
    columns = [
        "Question",
        "Strength: estimate",
        "Strength: interval",
        "E-value: estimate",
        "E-value: interval",
    ]
    yield Table("sensitivity", columns, rows, numbers=True)
    if shown:
        yield Picture(
            "sensitivity", plots.sensitivity(shown), "Bounds on each effect by the strength of confounding"
        )
        yield guide(
            "The effect lies in the dark band if confounding is no stronger. The light band adds "
            "estimation error."
        )
