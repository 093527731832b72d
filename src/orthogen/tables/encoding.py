"""All that a model remembers of its table, and the way from records to a cohort."""

from dataclasses import dataclass, field, replace

import numpy as np
import torch

from orthogen.data.cohort import UNKNOWN, Cohort
from orthogen.data.limits import MAX_FEATURES, MIN_DISCLOSED, require_size
from orthogen.data.scaling import Array
from orthogen.data.treatments import Treatment, combined, level_names, taken_apart
from orthogen.errors import InputError, Problems
from orthogen.plans.vocabulary import Vocabulary
from orthogen.scales.features import COVARIATES_LINEAR_TO, OUTCOMES_LINEAR_TO, Feature
from orthogen.scales.labels import network_labels
from orthogen.scales.outcomes import Outcome, choose_outcome
from orthogen.scales.shapes import SHAPING_COLUMNS
from orthogen.tables.ageing import Ageing, fit_ageing
from orthogen.tables.completeness import Completeness, without_rare_levels
from orthogen.tables.labels import fit_outcomes, resting_at_bounds
from orthogen.tables.panel import Panel
from orthogen.tables.places import places_of
from orthogen.tables.records import Records
from orthogen.tables.roles import Roles
from orthogen.tables.timeline import Timeline
from orthogen.tables.timing import Timing
from orthogen.tables.treatments import RARE, codes_of, fit_treatments


def shared_timeline(panel: Panel) -> Timeline:
    """The panel's, ended where enough patients still have an outcome: no longest stay is kept."""
    timing = panel.timing
    roles = panel.roles
    timeline = Timeline(panel.records, roles, timing, timing.steps)
    lasts = np.sort(timeline.layout.last_step(timeline.survives() if roles.ends else timeline.measured()))
    steps = int(lasts[-MIN_DISCLOSED]) + 1 if len(lasts) >= MIN_DISCLOSED else 0
    if not 1 < steps < timing.steps:
        return timeline
    return Timeline(panel.records, roles, replace(timing, steps=steps), steps)


@dataclass(frozen=True)
class Encoding:
    """How a table becomes a cohort, as learned from the training table.

    Attributes:
        levels: The treatment's levels, by code. Those that too few patients have share the last, RARE.
        history: The outcomes that are history too.
        covariates: Time-varying and static covariates.
        label_steps: The steps at which the study records the outcome, or its events.
        completeness: What the training histories lacked.
        measured_steps: With events, those at which it records the `outcomes` too.
        repeated: The columns of endings that are constant within each patient.
        units: Those that columns' numbers were written with.
        parts: With several treatments or a dose, those whose combinations are the `levels`.
        ageing: By column, how its values bear being carried forward. One that is left out is not judged.
        without_rare_levels: The text columns whose shared code for rare levels the networks have not learned.
    """

    roles: Roles
    timing: Timing
    levels: list[str]
    outcomes: list[Outcome]
    history: list[Feature]
    covariates: list[Feature]
    label_steps: list[int]
    completeness: Completeness
    measured_steps: list[int] | None = None
    repeated: list[str] = field(default_factory=list)
    units: dict[str, str] = field(default_factory=dict)
    parts: list[Treatment] = field(default_factory=list)
    ageing: dict[str, Ageing] = field(default_factory=dict)
    without_rare_levels: list[str] = field(default_factory=list)

    @classmethod
    def fit(cls, panel: Panel, training: np.ndarray) -> "Encoding":
        """Scales and levels of covariates come from the `training` patients alone, a mask."""
        records = panel.records
        roles = panel.roles
        timeline = shared_timeline(panel)
        timing = timeline.timing
        layout = timeline.layout
        problems = Problems()
        with problems.noted():
            treatments = fit_treatments(records, roles)
        with problems.noted():
            outcomes = fit_outcomes(timeline) if roles.outcomes else []
        problems.raise_any()
        decisions = timeline.at_risk & training[layout.patient] & (layout.step < timing.steps - 1)

        patient = layout.patient[decisions]

        def feature(name: str) -> Feature:
            return Feature.fit(name, timeline.known(name)[decisions], patient, records.labels.get(name))

        measured = np.flatnonzero(timeline.by_step(timeline.measured())).tolist()
        if timing.final and roles.events:  # the discharged have theirs earlier
            measured = [timing.last_outcome_step]
        survived = np.flatnonzero(timeline.by_step(timeline.survives())).tolist()
        history = [replace(feature(y.name), warp=y.warp) for y in outcomes if y.name not in timing.final]
        covariates = [feature(name) for name in roles.covariates + roles.static]
        return cls(
            roles=roles,
            timing=timing,
            levels=level_names(treatments),
            outcomes=outcomes,
            history=history,
            covariates=covariates,
            label_steps=survived if roles.events else measured,
            completeness=Completeness.of(timeline),
            measured_steps=measured if roles.events else None,
            repeated=[] if records.endings is None else records.endings.repeated,
            units=records.units,
            parts=treatments if roles.further_treatments or roles.doses else [],
            ageing=fit_ageing(timeline, history + covariates),
            without_rare_levels=without_rare_levels(timeline, covariates, decisions),
        )

    @property
    def treatments(self) -> list[Treatment]:
        return self.parts or [Treatment(self.roles.treatment, self.levels)]

    @property
    def doses(self) -> list[Treatment]:
        return [treatment for treatment in self.parts if treatment.is_dose]

    @property
    def rare_levels(self) -> np.ndarray:
        """The codes in which a treatment has its rare levels."""
        codes = taken_apart(self.treatments, np.arange(len(self.levels)))
        is_rare = [
            np.array(x.levels)[own.astype(int)] == RARE for x, own in zip(self.treatments, codes, strict=True)
        ]
        return np.flatnonzero(np.any(is_rare, axis=0))

    @property
    def features(self) -> list[Feature]:
        return self.history + self.covariates

    @property
    def feature_names(self) -> list[str]:
        """Of the past outcomes and then the covariates, as the cohort holds them."""
        flags = [f"{feature.name} missing" for feature in self.features if feature.flagged]
        doses = [f"previous {dose.name}" for dose in self.doses]
        return [name for feature in self.features for name in feature.names] + flags + doses

    @property
    def token_names(self) -> list[str]:
        return self.feature_names + [
            f"previous {self.roles.joint_treatment} = {level}" for level in self.levels
        ]

    @property
    def text_columns(self) -> set[str]:
        """The covariates that hold levels."""
        return {feature.name for feature in self.features if feature.levels is not None}

    @property
    def binary(self) -> bool:
        return [outcome.kind for outcome in self.outcomes] == ["binary"]

    @property
    def answers(self) -> list[Outcome]:
        """All that can be asked about: the outcomes, and then the events."""
        return self.outcomes + [Outcome.binary(name) for name in self.roles.events]

    def choose(self, outcome: str | None) -> int:
        """A place among the `answers`. With no measured outcome, that of the event needs no name."""
        return choose_outcome(self.answers, outcome if self.outcomes else outcome or self.roles.event)

    def time_of(self, name: str, step: int) -> float:
        """That of the row which holds what is known of an outcome or an event at this step."""
        return self.timing.decision_time(step - self.roles.is_after(name))

    def records_outcomes(self, step: int) -> bool:
        """With events, whether the study records the measured outcomes at a step too."""
        return self.measured_steps is None or step in self.measured_steps

    def measures(self, step: int, tau: int) -> bool:
        """With events, whether the outcomes are recorded `tau` steps after a decision.

        Past the study's end they count as that if they were recorded throughout, and for so long a plan.
        """
        if self.records_outcomes(step + tau):
            return True
        steps = self.measured_steps
        if self.timing.final or not steps or step + tau < steps[-1]:
            return False
        throughout = steps == list(range(steps[0], steps[-1] + 1)) and steps[-1] >= self.timing.steps - 2
        return (
            throughout and steps[-1] - tau >= 0 and steps[-1] - tau not in self.completeness.untreated_steps
        )

    @property
    def tallies(self) -> list[str]:
        """By level, the name in a cohort's `state` of how often a patient has had it."""
        return [f"earlier steps with {self.roles.joint_treatment} {level}" for level in self.levels]

    @property
    def vocabulary(self) -> Vocabulary:
        columns: dict[str, list[str] | None] = {self.roles.time: None}
        columns |= {x.name: None if x.is_dose else x.levels for x in self.treatments}
        columns |= {feature.name: feature.levels for feature in self.features}
        rates = dict.fromkeys(self.roles.static, 0.0)
        rates[self.roles.time] = self.timing.decision_time(1) - self.timing.decision_time(0)
        return Vocabulary(self.treatments, columns, rates)

    def timeline(self, records: Records, decisions: np.ndarray | None = None) -> Timeline:
        """Over the study's steps, or up to the latest of some new patients' `decisions`."""
        steps = self.timing.steps if decisions is None else int(decisions.max()) + 1
        return Timeline(records, self.roles, self.timing, steps, decisions)

    def encode(self, timeline: Timeline, for_models: bool = True) -> Cohort:
        """If not `for_models`, it lacks their inputs: it can only show who follows which plan."""
        roles = self.roles
        layout = timeline.layout
        records = timeline.records
        inputs, state, carried = self._inputs(timeline, for_models)
        for treatment in self.treatments:
            previous = timeline.previous_treatment(treatment.name)
            state[treatment.name] = previous if treatment.is_dose else codes_of(treatment, previous, records)
        times = np.array([self.timing.decision_time(step) for step in range(timeline.steps)], float)
        state[roles.time] = times[layout.step]
        treatments = combined(
            self.treatments, [codes_of(x, timeline.known(x.name), records) for x in self.treatments]
        )
        for code, name in enumerate(self.tallies):
            state[name] = layout.count_before(treatments == code).astype(float)
        written = timeline.labels()
        labels = np.zeros(written.shape, np.float32)
        if for_models:
            given = treatments[:, None] == np.arange(len(self.levels))
            resting = resting_at_bounds(self.outcomes, state, layout)
            decision = np.column_stack([given, *resting, inputs[:, :SHAPING_COLUMNS]])
            labels = network_labels(self.outcomes, written, decision[layout.ahead(-1)])
        exact = written.copy()
        for j, outcome in enumerate(self.outcomes):
            exact[:, j] = outcome.standardise(written[:, j])
        steps = np.arange(timeline.steps)
        measured = self.measured_steps
        doses = [timeline.known(dose.name) for dose in self.doses]
        return Cohort(
            layout=layout,
            status=torch.as_tensor(timeline.status),
            covariates=torch.as_tensor(inputs[:, len(self.history) :]),
            past_outcomes=torch.as_tensor(inputs[:, : len(self.history)]),
            treatments=torch.as_tensor(np.nan_to_num(treatments, nan=UNKNOWN)).long(),
            labels=torch.as_tensor(labels),
            observed=torch.as_tensor(timeline.observed(measured)),
            label_steps=torch.as_tensor(np.isin(steps, self.label_steps)),
            levels=len(self.levels),
            binary=self.binary,
            state={name: torch.as_tensor(values) for name, values in state.items()},
            recorded=torch.as_tensor(np.nan_to_num(exact)),
            events=len(roles.events),
            discharges=roles.discharge,
            measured_steps=None if measured is None else torch.as_tensor(np.isin(steps, measured)),
            clusters=None if records.clusters is None else torch.as_tensor(records.clusters),
            propensities=None if records.propensities is None else self._propensities(timeline),
            parts=self.parts if self.doses else (),
            doses=torch.as_tensor(np.column_stack(doses)) if doses else None,
            carried={name: torch.as_tensor(mask) for name, mask in carried.items() if mask.any()},
            blank_flags=self._blank_flags(),
        )

    def _blank_flags(self) -> tuple[int | None, ...]:
        """Where the flags of the `history` stand among the cohort's covariates."""
        if not any(feature.flagged for feature in self.history):
            return ()
        first = len(self.history)
        places = places_of(self.features)[:first]
        return tuple(place.flag.start - first if place.feature.flagged else None for place in places)

    def _propensities(self, timeline: Timeline) -> torch.Tensor:
        """By the model's levels, of which the rare ones are one."""
        by_label = timeline.propensities()
        level = codes_of(self.treatments[0], np.arange(by_label.shape[1], dtype=float), timeline.records)
        return torch.as_tensor(by_label @ (level[:, None] == np.arange(len(self.levels)))).float()

    def _inputs(
        self, timeline: Timeline, for_models: bool
    ) -> tuple[np.ndarray, dict[str, Array], dict[str, np.ndarray]]:
        """The columns of `feature_names`; each feature's latest value in its units; and where that is old."""
        width = len(self.feature_names)
        if width > MAX_FEATURES:
            raise InputError(f"The columns expand to {width} features, past the limit of {MAX_FEATURES}.")
        require_size(len(timeline.layout), width + len(self.levels))
        inputs = np.zeros((len(timeline.layout), width if for_models else 0), np.float32)
        latest = {}
        carried = {}
        for place in places_of(self.features):
            feature = place.feature
            name = feature.name
            values = timeline.known(name)
            latest[name] = feature.latest(values, timeline.layout, timeline.records.labels.get(name))
            carried[name] = np.isnan(values) & ~np.isnan(latest[name])
            if not for_models:
                continue
            linear_to = OUTCOMES_LINEAR_TO if name in self.roles.outcomes else COVARIATES_LINEAR_TO
            inputs[:, place.values] = feature.encode(latest[name], linear_to)
            inputs[:, place.flag] = np.isnan(values)[:, None]
        for column, dose in enumerate(self.doses if for_models else (), width - len(self.doses)):
            previous = (timeline.previous_treatment(dose.name) - dose.centre) / dose.scale
            inputs[:, column] = np.nan_to_num(previous).clip(-OUTCOMES_LINEAR_TO, OUTCOMES_LINEAR_TO)
        inputs *= timeline.at_risk[:, None]
        return inputs, latest, carried
