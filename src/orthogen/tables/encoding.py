"""All that a model remembers of its table, and the way from records to a cohort."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from orthogen.data.cohort import UNKNOWN, Cohort, status_of
from orthogen.data.limits import MAX_FEATURES, MIN_DISCLOSED
from orthogen.data.scaling import Array
from orthogen.errors import InputError, Problems
from orthogen.plans.rules import Vocabulary
from orthogen.tables.completeness import Completeness
from orthogen.tables.disclosure import Readings
from orthogen.tables.features import Feature, common_levels, recode
from orthogen.tables.outcomes import Outcome
from orthogen.tables.panel import Panel
from orthogen.tables.placement import require_size
from orthogen.tables.records import Records
from orthogen.tables.roles import Roles
from orthogen.tables.timeline import Timeline
from orthogen.tables.timing import Timing

COVARIATES_LINEAR_TO = 4.0
OUTCOMES_LINEAR_TO = 8.0
RARE = "(rare levels)"


def shared_timing(panel: Panel) -> Timing:
    """The panel's timing, ended where enough patients still have an outcome: no longest stay is kept."""
    timing = panel.timing
    timeline = Timeline(panel.records, panel.roles, timing, timing.steps)
    lasts = np.sort(timeline.layout.last_step(timeline.observed()))
    last = lasts[-MIN_DISCLOSED] if len(lasts) >= MIN_DISCLOSED else 0
    return replace(timing, steps=int(last) + 1) if last > 0 else timing


def treatment_levels(records: Records, treatment: str) -> list[str]:
    codes = records.readings(treatment)
    levels = common_levels(codes, records.labels[treatment])
    if len(levels) < 2:
        found = f"the one level '{levels[0]}'" if levels else "no level"
        raise InputError(
            f"Treatment '{treatment}' has {found} that {MIN_DISCLOSED} patients share; it needs two."
        )
    return [*levels, RARE] if len(np.unique(codes.values)) > len(levels) else levels


def fit_outcomes(timeline: Timeline) -> list[Outcome]:
    labels = timeline.labels()
    observed = timeline.observed()
    roles = timeline.roles
    problems = Problems()
    outcomes = []
    for j, name in enumerate(roles.outcomes):
        with problems.noted():
            readings = Readings(labels[observed, j], timeline.layout.patient[observed])
            outcomes.append(Outcome.fit(name, readings, roles.stated_kind(name)))
    if len(roles.outcomes) > 1:
        binary = [outcome.name for outcome in outcomes if outcome.kind == "binary"]
        problems.messages += [f"Outcome '{n}' is binary, so it must be the only outcome." for n in binary]
    problems.raise_any()
    return outcomes


@dataclass(frozen=True)
class Encoding:
    """How a table becomes a cohort, as learned from the training table.

    Attributes:
        levels: The treatment's levels, by code. Those that too few patients have share the last, RARE.
        history: The outcomes that are history too.
        covariates: Time-varying and static covariates.
        label_steps: The steps at which the study records the outcome.
        completeness: What the training histories lacked.
    """

    roles: Roles
    timing: Timing
    levels: list[str]
    outcomes: list[Outcome]
    history: list[Feature]
    covariates: list[Feature]
    label_steps: list[int]
    completeness: Completeness

    @classmethod
    def fit(cls, panel: Panel, training: np.ndarray) -> "Encoding":
        """Scales and levels of covariates come from the `training` patients alone, a mask."""
        records = panel.records
        roles = panel.roles
        timing = shared_timing(panel)
        timeline = Timeline(records, roles, timing, timing.steps)
        layout = timeline.layout
        problems = Problems()
        with problems.noted():
            levels = treatment_levels(records, roles.treatment)
        with problems.noted():
            outcomes = fit_outcomes(timeline)
        problems.raise_any()
        decisions = timeline.at_risk & training[layout.patient] & (layout.step < timing.steps - 1)

        def feature(name: str) -> Feature:
            values = timeline.known(name)[decisions]
            return Feature.fit(name, values, layout.patient[decisions], records.labels.get(name))

        return cls(
            roles=roles,
            timing=timing,
            levels=levels,
            outcomes=outcomes,
            history=[feature(name) for name in roles.outcomes if name not in timing.final],
            covariates=[feature(name) for name in roles.covariates + roles.static],
            label_steps=np.flatnonzero(timeline.by_step(timeline.observed())).tolist(),
            completeness=Completeness.of(timeline),
        )

    @property
    def features(self) -> list[Feature]:
        return self.history + self.covariates

    @property
    def feature_names(self) -> list[str]:
        """Of the past outcomes and then the covariates, as the cohort holds them."""
        flags = [f"{feature.name} missing" for feature in self.features if feature.flagged]
        return [name for feature in self.features for name in feature.names] + flags

    @property
    def text_columns(self) -> set[str]:
        """The covariates that hold levels."""
        return {feature.name for feature in self.features if feature.levels is not None}

    @property
    def binary(self) -> bool:
        return self.outcomes[0].kind == "binary"

    @property
    def tallies(self) -> list[str]:
        """By level, the name in a cohort's `state` of how often a patient has had it."""
        return [f"earlier steps with {self.roles.treatment} {level}" for level in self.levels]

    @property
    def vocabulary(self) -> Vocabulary:
        columns = {self.roles.time: None, self.roles.treatment: self.levels}
        columns |= {feature.name: feature.levels for feature in self.features}
        rates = dict.fromkeys(self.roles.static, 0.0)
        rates[self.roles.time] = self.timing.decision_time(1) - self.timing.decision_time(0)
        return Vocabulary(self.roles.treatment, self.levels, columns, rates)

    def timeline(self, records: Records, decisions: np.ndarray | None = None) -> Timeline:
        """Over the study's steps, or up to the latest of some new patients' `decisions`."""
        steps = self.timing.steps if decisions is None else int(decisions.max()) + 1
        return Timeline(records, self.roles, self.timing, steps, decisions)

    def encode(self, timeline: Timeline) -> Cohort:
        roles = self.roles
        layout = timeline.layout
        inputs, state = self._inputs(timeline)
        state[roles.treatment] = self._levels(timeline.previous_treatment(), timeline.records)
        times = np.array([self.timing.decision_time(step) for step in range(timeline.steps)], float)
        state[roles.time] = times[layout.step]
        treatments = self._levels(timeline.known(roles.treatment), timeline.records)
        for code, name in enumerate(self.tallies):
            state[name] = layout.count_before(treatments == code).astype(float)
        written = timeline.labels()
        exact = np.stack([y.standardise(written[:, j]) for j, y in enumerate(self.outcomes)], -1)
        return Cohort(
            layout=layout,
            status=status_of(torch.as_tensor(timeline.at_risk)),
            covariates=torch.as_tensor(inputs[:, len(self.history) :]),
            past_outcomes=torch.as_tensor(inputs[:, : len(self.history)]),
            treatments=torch.as_tensor(np.nan_to_num(treatments, nan=UNKNOWN)).long(),
            labels=torch.as_tensor(self._labels(written)),
            observed=torch.as_tensor(timeline.observed()),
            label_steps=torch.as_tensor(np.isin(np.arange(timeline.steps), self.label_steps)),
            levels=len(self.levels),
            binary=self.binary,
            state={name: torch.as_tensor(values) for name, values in state.items()},
            recorded=torch.as_tensor(np.nan_to_num(exact)),
        )

    def _labels(self, written: Array) -> np.ndarray:
        """Outcomes, (rows, D), on the networks' scale, and 0 where any of them is blank."""
        rng = np.random.default_rng(0)
        labels = np.stack([y.encode(written[:, j], rng) for j, y in enumerate(self.outcomes)], -1)
        return np.where(np.isnan(labels).any(-1, keepdims=True), 0.0, labels).astype(np.float32)

    def _inputs(self, timeline: Timeline) -> tuple[np.ndarray, dict[str, Array]]:
        """The columns of `feature_names`, and each feature's latest value in the user's units."""
        width = len(self.feature_names)
        if width > MAX_FEATURES:
            raise InputError(f"The columns expand to {width} features, past the limit of {MAX_FEATURES}.")
        require_size(len(timeline.layout), width + len(self.levels))
        parts: list[np.ndarray] = [np.zeros((len(timeline.layout), 0), np.float32)]
        flags = []
        latest = {}
        for feature in self.features:
            name = feature.name
            values = timeline.known(name)
            latest[name] = feature.latest(values, timeline.layout, timeline.records.labels.get(name))
            linear_to = OUTCOMES_LINEAR_TO if name in self.roles.outcomes else COVARIATES_LINEAR_TO
            parts.append(feature.encode(latest[name], linear_to))
            if feature.flagged:
                flags.append(np.isnan(values)[:, None].astype(np.float32))
        return np.concatenate(parts + flags, -1) * timeline.at_risk[:, None], latest

    def _levels(self, codes: Array, records: Records) -> Array:
        """The table's own codes of the treatment as the model's."""
        unnamed = self.levels.index(RARE) if RARE in self.levels else np.nan
        return recode(codes, records.labels[self.roles.treatment], self.levels, unnamed)
