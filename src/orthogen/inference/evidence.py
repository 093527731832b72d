"""All the aggregates that say whether a fit can be believed. None of them holds a patient's row."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np

from orthogen.data.scaling import Array
from orthogen.diagnostics.audit import Audit
from orthogen.diagnostics.calibration import Calibration
from orthogen.diagnostics.overlap import Table, balance_table, overlap_table
from orthogen.diagnostics.risk_calibration import RiskCalibration
from orthogen.diagnostics.scores import Score
from orthogen.inference.horizons import Horizons, HorizonSurvey
from orthogen.inference.measures import Measure
from orthogen.inference.siblings import narrowed_shielded, shielded
from orthogen.inference.survey import Cuts, Survey, Tally
from orthogen.scales.outcomes import Outcome
from orthogen.tables.subgroups import subgroups_of


@dataclass(frozen=True)
class PlanEvidence:
    """The diagnostics of one plan.

    Attributes:
        calibration: One per outcome.
        scores: One per outcome, on the standardised scale, and then one per event.
        unsupported: For each kind of patient that lacks support, in words, how many do in each slot.
        risks: The calibration of each event.
    """

    overlap: Table
    balance: Table
    calibration: list[Calibration]
    scores: list[dict[str, Score]]
    unsupported: dict[str, Array]
    risks: list[RiskCalibration] = field(default_factory=list)


@dataclass(frozen=True)
class Tallies:
    """All the averages of one population.

    Attributes:
        everyone: Those of all plans, over all its patients.
        supported: Those of one plan or a pair, over the patients who have support for them. There is
            none where that leaves nobody out.
        horizons: Those after each step, from the default decision. A model of format 1 has none.
        unsupported: By plan, as in `PlanEvidence`.
        described: For a subgroup, the words that say which it is.
    """

    everyone: Tally
    supported: list[Tally]
    horizons: Horizons | None
    unsupported: dict[str, dict[str, Array]]
    described: str = ""

    @classmethod
    def of(cls, survey: Survey, cuts: Cuts, horizons: Horizons | None, described: str = "") -> "Tallies":
        everyone, *supported = survey.tallies(cuts, [survey.everyone, *survey.narrowed])
        unsupported = {w.plan.name: survey.unsupported(p) for p, w in enumerate(survey.windows)}
        return cls(everyone, supported, horizons, unsupported, described)


@dataclass(frozen=True)
class Evidence:
    """A fit's aggregates. The averages over all its patients are as in `Tallies`.

    Attributes:
        subgroups: By what divides the patients, and then by each group's label.
    """

    audit: Audit
    everyone: Tally
    supported: list[Tally]
    plans: dict[str, PlanEvidence]
    horizons: Horizons | None = None
    subgroups: dict[str, dict[str, Tallies]] = field(default_factory=dict)

    @property
    def tallies(self) -> Tallies:
        unsupported = {name: plan.unsupported for name, plan in self.plans.items()}
        return Tallies(self.everyone, self.supported, self.horizons, unsupported)


Part = TypeVar("Part", Tallies, Horizons)


def stored_cuts(outcome: Outcome, thresholds: Sequence[float]) -> list[float]:
    cuts = [outcome.cut(threshold, above) for threshold in thresholds for above in (False, True)]
    return np.unique(cuts).tolist()


def cuts_by_measure(measures: Sequence[Measure], named: Sequence[Sequence[float]], grid: bool) -> Cuts:
    """Those of the thresholds that the user named, and perhaps of each outcome's `grid`."""
    cuts: dict[int, list[float]] = {}
    for j, measure in enumerate(measures):
        y = measure.outcome
        if measure.column is None or (y.kind == "binary" and measure.is_plain):
            cuts[j] = []
        elif y.kind == "binary":
            cuts[j] = stored_cuts(y, [0, 1])
        else:
            cuts[j] = stored_cuts(y, [*(y.grid if grid else ()), *named[measure.column]])
    return cuts


def gather_evidence(
    survey: Survey,
    audit: Audit,
    decisions: Sequence[int],
    thresholds: Sequence[Sequence[float]],
    subgroups: Sequence[str],
) -> Evidence:
    """All but the checks of predictions. `decisions` has each plan's default."""
    named = cuts_by_measure(survey.measures, thresholds, grid=False)

    def tallies(patients: Survey, cuts: Cuts, described: str = "") -> Tallies:
        by_horizon = HorizonSurvey.beginning(patients, dict(enumerate(decisions)))
        return Tallies.of(patients, cuts, by_horizon.horizons(named, patients.narrowed), described)

    whole = tallies(survey, cuts_by_measure(survey.measures, thresholds, grid=True))
    plans = {
        windows.plan.name: PlanEvidence(
            overlap=overlap_table(windows),
            balance=balance_table(windows, survey.design.encoding.feature_names),
            calibration=[],
            scores=[],
            unsupported=whole.unsupported[windows.plan.name],
        )
        for windows in survey.windows
    }
    divisions = {by: subgroups_of(by, survey.design, decisions[0]) for by in subgroups}
    by_group = {}
    for by, groups in divisions.items():
        others = [x.rows for name, division in divisions.items() if name != by for x in division.values()]
        # Two groups that differ by a few patients would give those away.
        found = [
            tallies(survey.within(group.rows, [group.rows ^ rows for rows in others]), named, group.described)
            for group in groups.values()
        ]
        by_group[by] = dict(zip(groups, with_siblings_shielded(found), strict=True))
    return Evidence(audit, whole.everyone, whole.supported, plans, whole.horizons, by_group)


def with_siblings_shielded(groups: list[Tallies]) -> list[Tallies]:
    def shield(parts: Sequence[Part]) -> list[Part]:
        everyone = shielded([part.everyone for part in parts])
        return [
            replace(part, everyone=own, supported=[narrowed_shielded(x, everyone) for x in part.supported])
            for part, own in zip(parts, everyone, strict=True)
        ]

    horizons = shield([group.horizons for group in groups if group.horizons])
    return [replace(group, horizons=own) for group, own in zip(shield(groups), horizons, strict=True)]
