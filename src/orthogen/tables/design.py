"""A study ready to fit: its patients split and encoded, and its plans resolved."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from orthogen.data.cohort import Cohort
from orthogen.data.limits import MIN_PATIENTS
from orthogen.errors import InputError, Problems
from orthogen.plans.expressions import Condition
from orthogen.plans.plan import Plan
from orthogen.plans.vocabulary import UNDECIDED
from orthogen.plans.written import eligibility, resolve_plan
from orthogen.tables.encoding import Encoding
from orthogen.tables.event_like import require_ordinary_outcomes
from orthogen.tables.fingerprints import OF_GRIDS, fingerprint, grid_fingerprint
from orthogen.tables.panel import Panel
from orthogen.tables.propensities import require_whole_story
from orthogen.tables.starts import with_starts
from orthogen.training.seeds import derive_seed

TRAIN, STOP, CHECK = range(3)
STOP_SHARE = 0.12
CHECK_SHARE = 0.10
LEAST_TAKERS = 10
DIFFERS = (
    "panel= or --study must be the data that the model was fitted to, and this one differs in its "
    "patients, values or columns' roles. For an answer about other patients, such as a subgroup, "
    "fit a model to them."
)


def split_patients(patients: int, seed: int) -> Tensor:
    """Each patient's part: fitting, stopping, or set aside for checks."""
    rank = np.random.default_rng(derive_seed(seed, "split")).permutation(patients) / patients
    return torch.as_tensor(np.select([rank < STOP_SHARE, rank >= 1 - CHECK_SHARE], [STOP, CHECK], TRAIN))


@dataclass(frozen=True)
class Design:
    """A study ready to fit.

    Attributes:
        encoding: How its table was read.
        cohort: All its patients.
        part: For each patient, TRAIN, STOP or CHECK.
        plans: By name.
        ids: The patients'.
    """

    encoding: Encoding
    cohort: Cohort
    part: Tensor
    plans: dict[str, Plan]
    ids: pd.Index

    def __repr__(self) -> str:
        """Without the patients' values, which a notebook would print."""
        return f"Design({len(self.cohort)} patients, plans={list(self.plans)})"

    @classmethod
    def of(
        cls,
        panel: Panel,
        written: Mapping[str, Sequence[str]],
        seed: int,
        eligible: str | None = None,
        for_models: bool = True,
    ) -> "Design":
        """Raises every problem at once. See `Encoding.encode` for `for_models`."""
        require_panel(panel)
        problems = Problems()
        part = split_patients(len(panel), seed)
        if len(panel) < MIN_PATIENTS:
            problems.messages.append(
                f"Too few patients: column '{panel.roles.id}' has {len(panel)}, "
                f"and a fit needs {MIN_PATIENTS}."
            )
        with problems.noted():
            require_ordinary_outcomes(panel, longest_plan=max(map(len, written.values())))
        plans = {}
        with problems.noted():
            encoding = Encoding.fit(panel, (part == TRAIN).numpy())
            cohort = encoding.encode(
                encoding.timeline(panel.records), for_models or bool(panel.roles.propensity)
            )
            with problems.noted():
                require_whole_story(cohort, encoding.token_names)
            condition = eligibility(eligible, encoding.vocabulary)
            if condition is not None:
                require_eligible(condition, cohort)
            for name, stages in written.items():
                with problems.noted():
                    plans[name] = plan = study_plan(name, stages, cohort, encoding, condition)
                    plan.require_support(cohort)
                    if len(panel) >= MIN_PATIENTS:
                        require_takers(plan, cohort)
        if problems.messages:
            with problems.noted():
                require_no_idle_times(panel)
        problems.raise_any()
        return cls(encoding, cohort, part, plans, panel.records.ids)

    @classmethod
    def recognised(
        cls,
        panel: Panel,
        written: Mapping[str, Sequence[str]],
        seed: int,
        eligible: str | None,
        encoding: Encoding,
        stored: str,
    ) -> "Design":
        """The design of a fitted model, from the panel with the `stored` fingerprint. Others are refused."""
        require_panel(panel)
        is_old = stored.startswith(OF_GRIDS)
        differs = InputError(DIFFERS)
        records = panel.all_records if is_old else panel.records
        text = {*encoding.roles.treatments_with_levels, *encoding.text_columns}
        same_roles = (panel.roles.parts, panel.roles.discharge) == (
            encoding.roles.parts,
            encoding.roles.discharge,
        )
        if not same_roles or set(records.labels) != text:
            raise differs
        timing = encoding.timing
        if records.clock.time(1) != timing.clock.time(1) or panel.timing.final != timing.final:
            raise differs
        cohort = encoding.encode(encoding.timeline(records))
        if stored != (grid_fingerprint(records, encoding) if is_old else fingerprint(cohort)):
            raise differs
        condition = eligibility(eligible, encoding.vocabulary)
        plans = {
            name: study_plan(name, stages, cohort, encoding, condition) for name, stages in written.items()
        }
        return cls(encoding, cohort, split_patients(len(cohort), seed), plans, records.ids)

    @cached_property
    def origins(self) -> Tensor:
        """The rows from which any plan can start."""
        return torch.stack([plan.origins(self.cohort) for plan in self.plans.values()]).any(0)

    @cached_property
    def first_origins(self) -> Tensor:
        """Each patient's first of those."""
        return self.origins & torch.from_numpy(self.cohort.layout.count_before(self.origins.numpy()) == 0)

    def rows_of(self, part: int) -> Tensor:
        """A mask of the rows of one part's patients."""
        return self.part[self.cohort.patient] == part


def study_plan(
    name: str, written: Sequence[str], cohort: Cohort, encoding: Encoding, eligible: Condition | None
) -> Plan:
    return with_starts(resolve_plan(name, written, encoding.vocabulary, eligible), cohort, encoding)


def require_eligible(condition: Condition, cohort: Cohort) -> None:
    patients = cohort.patients_in(condition(cohort) & cohort.at_risk)
    if patients < min(MIN_PATIENTS, len(cohort)):
        unknown = cohort.patients_in((condition.truth(cohort) == UNDECIDED) & cohort.at_risk)
        blanks = (
            f" For {unknown}, it hangs on a blank at some time; missing() can decide those."
            if unknown
            else ""
        )
        raise InputError(
            f"Only {patients} patients are ever eligible, and a fit needs {MIN_PATIENTS}.{blanks}"
        )


def require_panel(panel: object) -> None:
    if not isinstance(panel, Panel):
        raise InputError(f"Wrap the table in a Panel first; this is a {type(panel).__name__}.")


def require_no_idle_times(panel: Panel) -> None:
    """The likely cause where a plan cannot be followed."""
    records = panel.records
    idle = [str(records.clock.time(int(tick))) for tick in np.flatnonzero(np.bincount(records.tick) == 0)]
    if idle:
        raise InputError(
            f"Nobody has a row at {panel.roles.time} {', '.join(idle[:5])}{', ...' * (len(idle) > 5)}, so "
            "those times are gaps. To count each visit of an uneven schedule as a step, add "
            "resample: {step: visit}."
        )


def require_takers(plan: Plan, cohort: Cohort) -> None:
    for stage in range(plan.tau):
        takers = cohort.patients_in(plan.stage_rows(cohort, stage))
        if takers < LEAST_TAKERS:
            raise InputError(
                f"Too few patients take step {stage + 1} of plan '{plan.name}' and stay observed "
                f"({takers}); {LEAST_TAKERS} are needed. Try a more common plan."
            )


def require_stopping_takers(plan: Plan, design: Design) -> None:
    """A stage with a network of its own needs some patients to stop on."""
    for stage in range(plan.tau):
        if not (plan.stage_rows(design.cohort, stage) & design.rows_of(STOP)).any():
            raise InputError(
                f"Too few patients take step {stage + 1} of plan '{plan.name}' to fit it a network and to "
                "hold some out. Try a more common plan, or the default settings."
            )
