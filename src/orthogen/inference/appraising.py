"""Describes the emulated trial, and checks the model under usual care."""

import math
from collections.abc import Iterator, Mapping

import numpy as np
import torch
from torch import Tensor

from orthogen.data.cohort import Cohort, Status
from orthogen.data.limits import MIN_DISCLOSED
from orthogen.data.marks import ends_described
from orthogen.data.scaling import Array
from orthogen.diagnostics.flow import flow
from orthogen.inference.appraisal import FOLLOWED, Appraisal, Blanks, Crude, Trait, Widening
from orthogen.inference.evidence import cuts_by_measure
from orthogen.inference.fitted import FittedStudy
from orthogen.inference.measures import Measure
from orthogen.inference.survey import Survey
from orthogen.inference.tilting import has_bounds, widening_by_origin
from orthogen.learning.method import Predictor
from orthogen.plans.plan import Plan
from orthogen.plans.rules import is_usual_care
from orthogen.scales.disclosure import Readings, shared_values
from orthogen.tables.design import Design
from orthogen.tables.panel import Panel

LEAST_DESCRIBED = 2 * MIN_DISCLOSED
DIGITS = 3  # so that two groups' means do not give away the few who are in just one
MOST_PREDICTED = 20_000
DRAWS = 16


def appraise(
    study: FittedStudy, panel: Panel, survey: Survey, predictors: Mapping[str, Predictor]
) -> Appraisal:
    design = survey.design
    cohort = design.cohort
    plans = design.plans
    starts = {name: study.request.starts(design, name, plan.decision) for name, plan in study.plans.items()}
    first = next(iter(starts.values()))
    groups = [first, *(plan.completed(cohort) & starts[name] for name, plan in plans.items())]
    groups = [rows & torch.from_numpy(cohort.layout.count_before(rows.numpy()) == 0) for rows in groups]
    questions = list(statistics_of(study, survey))
    usual = next((name for name, plan in plans.items() if is_usual_care(plan)), None)
    return Appraisal(
        flow=flow(design, first),
        groups=[int(rows.sum()) for rows in groups],
        baseline=list(baseline(design, groups)),
        follow_up={name: follow_up(plan, design, starts[name]) for name, plan in plans.items()},
        steps_followed={name: steps_followed(plan, cohort, starts[name]) for name, plan in plans.items()},
        blanks=blanks(design, panel, groups[0], first),
        crude=[
            Crude(
                place,
                cut,
                [crude(x, survey, starts[name], survey.measures[place], cut) for name, x in plans.items()],
            )
            for place, cut in questions
        ],
        widenings=[
            x for place, cut in questions for x in widenings(survey, list(starts.values()), place, cut)
        ],
        usual_care={} if usual is None else predicted_course(predictors[usual], survey, starts[usual]),
    )


def statistics_of(study: FittedStudy, survey: Survey) -> Iterator[tuple[int, float | None]]:
    """Each measure's place with no cut, if it has a mean, and with those of the named thresholds."""
    for place, cuts in cuts_by_measure(survey.measures, study.thresholds, grid=False).items():
        measure = survey.measures[place]
        if measure.is_plain or len(measure.events) == 1:
            yield place, None
        yield from ((place, cut) for cut in cuts)


def rounded(value: float) -> float:
    return float(f"{value:.{DIGITS}g}")


def baseline(design: Design, groups: list[Tensor]) -> Iterator[Trait]:
    """Each group is a mask with one row for each of its patients."""
    encoding = design.encoding
    cohort = design.cohort
    for name, levels in encoding.vocabulary.columns.items():
        values = cohort.state[name].numpy()
        by_group = [Readings.of(values[rows.numpy()], cohort.layout.patient[rows.numpy()]) for rows in groups]
        label = f"previous {name}" if name in encoding.roles.treatments else name
        if len(by_group[0].values) < LEAST_DESCRIBED:
            continue
        if levels is None and not np.isin(by_group[0].values, [0, 1]).all():
            shared = [shared_values(x) if len(x.values) >= LEAST_DESCRIBED else np.zeros(0) for x in by_group]
            means = [rounded(x.mean()) if len(x) else math.nan for x in shared]
            yield Trait(label, means, [rounded(x.std()) if len(x) else math.nan for x in shared])
        elif name != encoding.roles.time:
            for level, code in sorted((x, code) for code, x in enumerate(levels)) if levels else [("1", 1)]:
                yield Trait(f"{label} = {level}", [level_count(x.values, code) for x in by_group])


def level_count(values: Array, code: int) -> float:
    count = int((values == code).sum())
    return (
        math.nan
        if 0 < min(count, len(values) - count) < MIN_DISCLOSED or len(values) < LEAST_DESCRIBED
        else float(count)
    )


def follow_up(plan: Plan, design: Design, starts: Tensor) -> dict[str, int]:
    """A plan's windows, by how they end."""
    cohort = design.cohort
    roles = design.encoding.roles
    followed = plan.followed(cohort)
    alive = starts.clone()
    left = lost = 0
    for stage in range(plan.tau):
        stops = alive & ~followed[:, stage]
        strays = cohort.ahead(~plan.takes(cohort, stage) & (cohort.treatments >= 0), stage)
        left += int((stops & strays).sum())
        lost += int((stops & ~strays).sum())
        alive &= followed[:, stage]
    status = cohort.status[cohort.reached(np.flatnonzero(alive.numpy()), plan.tau)]
    kinds = dict(zip(roles.events, (Status.EVENT, Status.COMPETING), strict=False))
    kinds |= {"discharged": Status.DISCHARGED} if roles.discharge else {}
    endings = {name: int((status == kind).sum()) for name, kind in kinds.items()}
    return {
        f"{FOLLOWED} to its end": len(status) - sum(endings.values()),
        **{f"{FOLLOWED} until {name}": count for name, count in endings.items()},
        "had another treatment": left,
        "lost, or a treatment or outcome not recorded": lost,
    }


def steps_followed(plan: Plan, cohort: Cohort, starts: Tensor) -> int:
    followed = plan.followed(cohort)
    return sum(
        int((starts & followed[:, stage] & ~cohort.ended_within(stage)).sum()) for stage in range(plan.tau)
    )


def blanks(design: Design, panel: Panel, first_starts: Tensor, starts: Tensor) -> dict[str, Blanks]:
    cohort = design.cohort
    roles = design.encoding.roles
    timeline = design.encoding.timeline(panel.records)
    tau = max(plan.tau for plan in design.plans.values())
    within = torch.stack([cohort.ahead(starts, -stage) for stage in range(tau)]).any(0) & cohort.at_risk
    found = {}
    for name in [*roles.treatments, *(feature.name for feature in design.encoding.features)]:
        blank = torch.from_numpy(np.isnan(timeline.known(name)))
        at_start = blank if name in roles.treatments else cohort.state[name].isnan()
        due = (cohort.step > 0) | (name not in roles.after_treatment)  # nothing comes before the first row
        found[name] = Blanks(
            *(int((x & due).sum()) for x in (at_start & first_starts, blank & within, within))
        )
    return found


def crude(plan: Plan, survey: Survey, starts: Tensor, measure: Measure, cut: float | None) -> float:
    """Among those who happen to follow the plan. Risks of events are Aalen and Johansen's."""
    cohort = survey.cohort
    followed = plan.followed(cohort) & starts[:, None]
    origins = np.flatnonzero(followed[:, -1].numpy())
    if cohort.patients_in(followed[:, -1]) < LEAST_DESCRIBED:
        return math.nan
    risks = torch.zeros(cohort.events, dtype=torch.float64)
    for stage in range(plan.tau if cohort.events else 0):
        rows = np.flatnonzero((followed[:, stage] & ~cohort.ended_within(stage)).numpy())
        status = cohort.status[cohort.reached(rows, stage + 1), None]
        in_care = (1 - risks.sum()) * (1 - discharged_share(cohort, followed, stage))
        risks += in_care * (status == torch.arange(1, cohort.events + 1)).double().mean(0).nan_to_num(0)
    for kind in range(1, cohort.events + 1):
        if not measure.is_plain and 0 < cohort.patients_in(happened(followed, cohort, kind)) < MIN_DISCLOSED:
            return math.nan
    if measure.column is None:
        return rounded(float(risks[[kind - 1 for kind in measure.events]].sum()))
    origins = origins[ends_described(cohort, origins, plan.tau).numpy()]
    if len(np.unique(cohort.layout.patient[origins])) < LEAST_DESCRIBED:
        return math.nan
    y = survey.targetings[0].expectations.outcomes[cohort.reached(origins, plan.tau), measure.column]
    reach = measure.outcome.reach
    value = float((y.clamp(-reach, reach) if cut is None else (y < cut).double()).mean())
    if measure.event_at is not None:
        value = float(value * (1 - risks.sum()) + (risks[:1] if measure.event_at < 0 else risks[1:]).sum())
    return round(value, DIGITS)


def happened(followed: Tensor, cohort: Cohort, kind: int) -> Tensor:
    """The origins at which an event of this kind comes while the plan is followed."""
    status = torch.stack([cohort.ahead(cohort.status, stage + 1) for stage in range(followed.shape[1])], 1)
    return (followed & (status == kind)).any(1)


def discharged_share(cohort: Cohort, followed: Tensor, stage: int) -> float:
    """Of a plan's followers who have no event so far. They can have none later."""
    if not cohort.discharges or not stage:
        return 0.0
    status = cohort.status[cohort.reached(np.flatnonzero(followed[:, stage - 1].numpy()), stage)]
    spared = (status != Status.EVENT) & (status != Status.COMPETING)
    return float((status[spared] == Status.DISCHARGED).double().mean().nan_to_num(0))


def widenings(survey: Survey, starts: list[Tensor], place: int, cut: float | None) -> Iterator[Widening]:
    """For everyone, and for each group of supported patients."""
    measure = survey.measures[place]
    for plan, targeting in enumerate(survey.targetings if has_bounds(measure, survey.cohort.events) else ()):
        rows, down, up = widening_by_origin(targeting, measure, cut, starts[plan])
        groups = [(None, survey.members), *((x.plans, x.members) for x in survey.narrowed if plan in x.plans)]
        for among, members in groups:
            if survey.cohort.patients_in(survey.follows[plan] & starts[plan] & members) >= MIN_DISCLOSED:
                sides = (x[members[rows]].mean(0).double().numpy().round(DIGITS + 1) for x in (down, up))
                yield Widening(plan, among, place, cut, *sides)


def predicted_course(predictor: Predictor, survey: Survey, starts: Tensor) -> dict[str, dict[str, float]]:
    """The mean of patients' own predictions after each step, in the user's units."""
    cohort = survey.cohort
    encoding = survey.design.encoding
    index = np.flatnonzero(starts.numpy())
    rows = torch.zeros_like(starts)
    rows[index[survey.regressor.some(index, MOST_PREDICTED)]] = True
    generator = torch.Generator().manual_seed(0)
    found: dict[str, dict[str, float]] = {y.name: {} for y in encoding.answers}
    for horizon in range(1, predictor.plan.tau + 1):
        own = predictor.under(predictor.plan.first(horizon))
        view = own.view(cohort, rows)
        risks = own.risks(view).double()
        for name, risk in zip(encoding.roles.events, risks.T, strict=True):
            found[name][str(horizon)] = float(risk.mean())
        measured = cohort.outcome_steps[cohort.step[rows] + horizon]
        if cohort.outcomes and measured.any():
            noise = torch.randn(len(view), DRAWS, cohort.outcomes, generator=generator)
            draws = own.draw(view, noise, generator)
            survival = ((1 - risks.sum(1)) * measured).numpy()
            for j, y in enumerate(encoding.outcomes):
                found[y.name][str(horizon)] = float(
                    np.average(y.restore(draws[..., j]).mean(1), weights=survival)
                )
    return found
