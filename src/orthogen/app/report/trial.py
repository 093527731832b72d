"""The report's account of the trial: its protocol, its patients, their follow-up, and what was missing."""

import math
from collections.abc import Iterator

from orthogen.app.report.blocks import HIDDEN, Block, Flow, Table, count, guide, tallied, with_share
from orthogen.app.report.question import Subject
from orthogen.data.limits import MIN_DISCLOSED
from orthogen.diagnostics.flow import ASSESSED, INCLUDED
from orthogen.inference.appraisal import FOLLOWED, Trait
from orthogen.plans.rules import rules_of
from orthogen.plans.written import in_brief
from orthogen.tables.starts import FIRST

NOT_KEPT = "The model describes its patients only at its own time zero, and not if it is of format 1."


def follow_up_texts(ends: dict[str, int]) -> dict[str, str]:
    """The number of followers is shown elsewhere, so they and the others each have a known total."""
    followers = {name: x for name, x in ends.items() if name.startswith(FOLLOWED)}
    return tallied(followers) | tallied({name: x for name, x in ends.items() if name not in followers})


def time_zero(subject: Subject) -> str:
    times = {answer.decision_time for answer in subject.everyones.values()}
    if times != {None}:
        return " or ".join(f"{subject.roles.time} {time}" for time in sorted(times))  # type: ignore[type-var]
    if (subject.question.at or subject.fitted.request.at) == FIRST:
        return "Each patient's first eligible time"
    return "Every eligible time, so a patient may enter more than once; intervals count each patient once"


def protocol(subject: Subject) -> Iterator[Block]:
    fitted = subject.fitted
    roles = subject.roles
    eligible = fitted.request.eligible
    plans = " ".join(f"'{name}': {', then '.join(in_brief(x.stages))}." for name, x in fitted.plans.items())
    lengths = " or ".join(map(str, sorted({plan.tau for plan in fitted.plans.values()})))
    step = (
        roles.resampling.step if roles.resampling else roles.step or f"{fitted.encoding.timing.clock.step:g}"
    )
    adjusted = [feature.name for feature in fitted.encoding.features] + [
        f"earlier {x}" for x in roles.treatments
    ]
    after = ", ".join(roles.after_treatment)
    timing = (
        f"These are measured after their row's treatment, and all others before: {after}."
        if after
        else "Every column is measured before its row's treatment."
    )
    endings = [
        f"{name} ({kind})" for name, kind in zip(roles.events, ("the event", "competing"), strict=False)
    ]
    known = " Where the study states the chance of a treatment, that is used." if roles.propensity else ""
    clustered = f" Intervals allow for patients who share {roles.cluster}." if roles.cluster else ""
    rows = [
        [
            "Eligibility",
            f"Patients with {eligible}." if eligible else "All patients.",
            "Judged on what is recorded by time zero."
            + (" One for whom it hangs on a blank is not eligible." if eligible else ""),
        ],
        [
            f"Plans for {roles.joint_treatment}",
            plans,
            "A patient follows a plan for as long as their treatment is one that it could give.",
        ],
        [
            "Assignment",
            "At random, and known to all.",
            "Taken to be as good as random at each step, given the history of: "
            f"{', '.join(adjusted)}.{known}",
        ],
        ["Time zero", "When a plan is assigned.", f"{time_zero(subject)}. {timing}"],
        [
            "Follow-up",
            f"{lengths} steps of {step} in {roles.time}"
            + (f", or until {' or '.join(roles.events)}." if roles.events else "."),
            f"The same, or until the patient leaves the plan or the record. {fitted.note}".rstrip(),
        ],
        ["Outcomes", ", ".join([*endings, *roles.outcomes]) + ".", "As recorded."],
        [
            "Contrast",
            f"The effect of keeping to each plan, against '{subject.reference}'.",
            "Its observational counterpart.",
        ],
        [
            "Analysis",
            "Each arm's mean or risk.",
            f"Targeted, cross-fitted regressions, with weights for treatment and for loss.{clustered}",
        ],
    ]
    yield Table("protocol", ["", "The trial that is wanted", "Its emulation"], rows)
    assumptions = [
        [
            "No unmeasured confounding",
            "Whatever drives both a treatment, or dropout, and the outcome is recorded. The data cannot "
            "test this; see Sensitivity.",
        ],
        [
            "Positivity",
            "Patients of every kind sometimes have the treatments that each plan gives; see Overlap.",
        ],
        ["Consistency", "A treatment means the same whether a clinician or the plan chose it."],
    ]
    natural = [
        name
        for name, x in fitted.plans.items()
        if any(r.reads_natural and not r.is_usual for _, r in rules_of(x.predictor.plan))
    ]
    if natural:
        assumptions.append(
            [
                "A stronger form of the first",
                f"For {', '.join(map(repr, natural))}, which read the natural treatment: nothing unrecorded "
                "links a treatment to later ones either, such as a clinician's lasting habit, unless the "
                "history shows it.",
            ]
        )
    yield Table("assumptions", ["Assumption", "Meaning"], assumptions)


def patients(subject: Subject) -> Iterator[Block]:
    appraisal = subject.appraisal
    if appraisal is None:
        yield guide(NOT_KEPT)
        return
    flow = appraisal.flow
    reasons = tallied({name: x for name, x in flow.items() if x and name not in (ASSESSED, INCLUDED)})
    is_revealing = 0 < flow[ASSESSED] - flow[INCLUDED] < MIN_DISCLOSED
    assessed = HIDDEN if is_revealing else count(flow[ASSESSED])
    arms = {
        plan: follow_up_texts({name: x for name, x in ends.items() if x})
        for plan, ends in appraisal.follow_up.items()
    }
    yield Flow(
        assessed=f"{assessed} {ASSESSED}",
        left_out=[f"{reason}: {number}" for reason, number in reasons.items()],
        included=f"{count(flow[INCLUDED])} {INCLUDED}, each under every plan",
        arms={plan: [f"{end}: {number}" for end, number in ends.items()] for plan, ends in arms.items()},
    )
    rows = [[ASSESSED, assessed], *map(list, reasons.items()), [INCLUDED, count(flow[INCLUDED])]]
    yield Table("flow", ["Patients", "Number"], rows, numbers=True)
    yield guide(
        "Counts from one to four are shown as <5, and one from which such a count would follow is hidden."
    )


def level_texts(traits: list[Trait], group: int, total: int) -> dict[str, str]:
    """Those with a rare level or a blank are not listed, and must not follow from the rest."""
    counts = {trait.name: trait.values[group] for trait in traits}
    unlisted = total - sum(counts.values())
    return tallied(counts | ({"": unlisted} if len(traits) > 1 and unlisted > 0 else {}))


def baseline(subject: Subject) -> Iterator[Block]:
    appraisal = subject.appraisal
    if appraisal is None:
        return
    by_column: dict[str, list[Trait]] = {}
    for trait in appraisal.baseline:
        by_column.setdefault(trait.name.partition(" = ")[0], []).append(trait)
    rows = [["Patients", *map(count, appraisal.groups)]]
    for traits in by_column.values():
        texts = [level_texts(traits, k, total) for k, total in enumerate(appraisal.groups)]
        for trait in traits:
            if trait.spreads is None:
                cells = zip(texts, trait.values, appraisal.groups, strict=True)
                rows.append(
                    [trait.name, *(with_share(text[trait.name], x, total) for text, x, total in cells)]
                )
            else:
                pairs = zip(trait.values, trait.spreads, strict=True)
                rows.append(
                    [trait.name, *(HIDDEN if math.isnan(x) else f"{x:g} ({sd:g})" for x, sd in pairs)]
                )
    for k, size in enumerate(appraisal.groups[1:], 1):
        if 0 < appraisal.groups[0] - size < MIN_DISCLOSED:  # the few others would be described
            for row in rows:
                row[k + 1] = HIDDEN
    yield Table(
        "baseline",
        ["At time zero", "All", *(f"Followed '{plan}'" for plan in subject.fitted.plans)],
        rows,
        numbers=True,
    )
    yield guide(
        "Means (SDs), with extremes pulled in, and counts. A patient who enters more than once is "
        "described at the first. Where a plan's followers differ from all patients, its crude result is "
        "confounded."
    )


def follow_up(subject: Subject) -> Iterator[Block]:
    appraisal = subject.appraisal
    if appraisal is not None:
        ends = appraisal.follow_up
        texts = {plan: follow_up_texts(counts) for plan, counts in ends.items()}
        rows = [
            [
                reason,
                *(with_share(texts[plan][reason], x[reason], sum(x.values())) for plan, x in ends.items()),
            ]
            for reason in next(iter(ends.values()))
        ]
        steps = [
            f"{appraisal.steps_followed[plan] / max(sum(x.values()), 1):.1f}" for plan, x in ends.items()
        ]
        yield Table(
            "follow-up",
            ["From time zero, patients who", *ends],
            [*rows, ["Mean steps followed", *steps]],
            numbers=True,
        )
        yield guide(
            "Those who leave a plan or are lost count until then. Like patients who stay are weighted to "
            "stand for them."
        )
    if endings := subject.fitted.evidence.audit.endings:
        yield Table(
            "endings",
            ["Why follow-up ended, in the whole table", "Patients"],
            list(tallied(endings).items()),
            numbers=True,
        )


def missing(subject: Subject) -> Iterator[Block]:
    appraisal = subject.appraisal
    if appraisal is None:
        return
    rows = [
        [
            name,
            with_share(count(x.at_start), x.at_start, appraisal.groups[0]),
            with_share(count(x.rows), x.rows, x.of_rows),
        ]
        for name, x in appraisal.blanks.items()
    ]
    yield Table(
        "missing",
        ["Column", "Patients without a value at time zero", "Blank rows during the plans"],
        rows,
        numbers=True,
    )
    yield guide(
        "A blank covariate takes the patient's latest value, and the models know that it was blank. A blank "
        "treatment or outcome counts as a loss. Both assume that the history explains who has a blank."
    )
