"""All that a model remembers of its table, and the way from records to trajectories."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from orthogen.data.cohort import UNKNOWN, Trajectories
from orthogen.data.limits import MAX_FEATURES, MIN_DISCLOSED
from orthogen.data.scaling import Array
from orthogen.errors import InputError, Problems
from orthogen.tables.completeness import Completeness
from orthogen.tables.disclosure import recorded, shared_range
from orthogen.tables.features import Feature, common_levels, recode
from orthogen.tables.outcomes import Outcome
from orthogen.tables.panel import Panel
from orthogen.tables.records import Records, require_size
from orthogen.tables.roles import Roles
from orthogen.tables.timing import Timing, aligned

COVARIATES_LINEAR_TO = 4.0
OUTCOMES_LINEAR_TO = 8.0
RARE = "(rare levels)"


def aligned_labels(records: Records, roles: Roles, timing: Timing, steps: int) -> Array:
    """Measured outcomes only, (N, steps, D). Step 0 follows no treatment, so it has none."""
    labels = np.stack([aligned(records, roles, timing, name, steps) for name in roles.outcomes], -1)
    labels[:, : timing.steps - 1 if timing.final else 1] = np.nan
    return labels


def shared_timing(panel: Panel) -> Timing:
    """The panel's timing, ended where enough patients still have an outcome: no longest stay is kept."""
    timing = panel.timing
    observed = ~np.isnan(aligned_labels(panel.records, panel.roles, timing, timing.steps)).any(-1)
    last = shared_range(np.where(observed, np.arange(timing.steps), np.nan))[1]
    return replace(timing, steps=int(last) + 1) if last > 0 else timing


def treatment_levels(records: Records, treatment: str) -> list[str]:
    codes = records.values[treatment]
    levels = common_levels(codes, records.labels[treatment])
    rare = len(np.unique(recorded(codes))) > len(levels)
    return [*levels, RARE] if rare else levels


@dataclass(frozen=True)
class Encoding:
    """Attributes:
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
        """Scales and levels of covariates come from the `training` patients, (N,), alone."""
        records = panel.records
        roles = panel.roles
        timing = shared_timing(panel)
        steps = timing.steps
        problems = Problems()
        levels = treatment_levels(records, roles.treatment)
        named = [level for level in levels if level != RARE]
        if len(named) < 2:
            found = f"the one level '{named[0]}'" if named else "no level"
            problems.messages.append(
                f"Treatment '{roles.treatment}' has {found} that {MIN_DISCLOSED} patients share; "
                "it needs two."
            )
        labels = aligned_labels(records, roles, timing, steps)
        observed = ~np.isnan(labels).any(-1)
        outcomes = []
        for j, name in enumerate(roles.outcomes):
            with problems.noted():
                column = np.where(observed, labels[..., j], np.nan)
                outcomes.append(Outcome.fit(name, column, roles.stated_kind(name)))
        if len(roles.outcomes) > 1:
            binary = [outcome.name for outcome in outcomes if outcome.kind == "binary"]
            problems.messages += [f"Outcome '{n}' is binary, so it must be the only outcome." for n in binary]
        problems.raise_any()
        decisions = timing.present(records, roles, steps) & training[:, None] & (np.arange(steps) < steps - 1)
        history, covariates = (
            [
                Feature.fit(
                    name, aligned(records, roles, timing, name, steps), records.labels.get(name), decisions
                )
                for name in group
                if name not in timing.final
            ]
            for group in (roles.outcomes, roles.covariates + roles.static)
        )
        label_steps = np.flatnonzero(observed.any(0)).tolist()
        completeness = Completeness.of(records, roles, timing)
        return cls(roles, timing, levels, outcomes, history, covariates, label_steps, completeness)

    @property
    def features(self) -> list[Feature]:
        return self.history + self.covariates

    @property
    def feature_names(self) -> list[str]:
        """Of the past outcomes and then the covariates, as the trajectories hold them."""
        flags = [f"{feature.name} missing" for feature in self.features if feature.flagged]
        return [name for feature in self.features for name in feature.names] + flags

    @property
    def text_columns(self) -> set[str]:
        """The covariates that hold levels."""
        return {feature.name for feature in self.features if feature.levels is not None}

    @property
    def binary(self) -> bool:
        return self.outcomes[0].kind == "binary"

    def encode(self, records: Records, steps: int, decisions: np.ndarray | None = None) -> Trajectories:
        """`decisions`, (N,), are steps that count as observed though their treatment is still open."""
        roles, timing, width = self.roles, self.timing, len(self.feature_names)
        if width > MAX_FEATURES:
            raise InputError(f"The columns expand to {width} features, past the limit of {MAX_FEATURES}.")
        require_size(len(records.ids), steps, width + len(self.levels))
        valid = timing.present(records, roles, steps)
        if decisions is not None:
            valid[np.arange(len(valid)), decisions] = True
        parts: list[np.ndarray] = [np.zeros((*valid.shape, 0), np.float32)]
        state, flags = {}, []
        for feature in self.features:
            grid = aligned(records, roles, timing, feature.name, steps)
            state[feature.name] = latest = feature.latest(grid, records.labels.get(feature.name))
            linear_to = OUTCOMES_LINEAR_TO if feature.name in roles.outcomes else COVARIATES_LINEAR_TO
            parts.append(feature.encode(latest, linear_to))
            flags += [np.isnan(grid)[..., None].astype(np.float32)] * feature.flagged
        inputs = torch.as_tensor(np.concatenate(parts + flags, -1) * valid[..., None])
        unnamed = self.levels.index(RARE) if RARE in self.levels else np.nan
        codes = recode(records.values[roles.treatment], records.labels[roles.treatment], self.levels, unnamed)
        state[roles.treatment] = timing.align(codes, True, steps)
        state[roles.time] = np.tile([float(timing.decision_time(s)) for s in range(steps)], (len(valid), 1))
        written = aligned_labels(records, roles, timing, steps)
        rng = np.random.default_rng(0)
        labels = np.stack([y.encode(written[..., j], rng) for j, y in enumerate(self.outcomes)], -1)
        exact = np.stack([y.standardise(written[..., j]) for j, y in enumerate(self.outcomes)], -1)
        observed = ~np.isnan(labels.sum(-1))
        return Trajectories(
            covariates=inputs[..., len(self.history) :],
            past_outcomes=inputs[..., : len(self.history)],
            treatments=torch.as_tensor(np.nan_to_num(timing.align(codes, False, steps), nan=UNKNOWN)).long(),
            labels=torch.as_tensor(np.where(observed[..., None], labels, 0.0), dtype=torch.float32),
            valid=torch.as_tensor(valid),
            observed=torch.as_tensor(observed),
            label_steps=torch.as_tensor(np.isin(np.arange(steps), self.label_steps)),
            levels=len(self.levels),
            binary=self.binary,
            state={name: torch.as_tensor(values) for name, values in state.items()},
            recorded=torch.as_tensor(np.nan_to_num(exact)),
        )
