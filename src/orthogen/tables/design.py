"""A study ready to fit: its patients split and encoded, and its plans resolved."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from orthogen.data.cohort import Trajectories
from orthogen.data.limits import MIN_PATIENTS
from orthogen.errors import InputError, Problems
from orthogen.plans.plan import Plan
from orthogen.plans.rules import resolve_plan
from orthogen.tables.encoding import Encoding
from orthogen.tables.endings import require_ordinary_outcomes
from orthogen.tables.panel import Panel
from orthogen.tables.starts import with_starts
from orthogen.training.seeds import derive_seed

TRAIN, STOP, CHECK = 0, 1, 2
STOP_SHARE, CHECK_SHARE = 0.12, 0.10
LEAST_TAKERS = 20


def split_patients(patients: int, seed: int) -> Tensor:
    """Each patient's part: fitting, stopping, or checking calibration, (N,)."""
    rank = np.random.default_rng(derive_seed(seed, "split")).permutation(patients) / patients
    return torch.as_tensor(np.select([rank < STOP_SHARE, rank >= 1 - CHECK_SHARE], [STOP, CHECK], TRAIN))


@dataclass(frozen=True)
class Design:
    encoding: Encoding
    data: Trajectories
    part: Tensor
    plans: dict[str, Plan]

    def __repr__(self) -> str:
        """Without the patients' values, which a notebook would print."""
        return f"Design({len(self.data)} patients, plans={list(self.plans)})"

    @classmethod
    def of(cls, panel: Panel, written: Mapping[str, Sequence[str]], seed: int) -> "Design":
        """Raises every problem with the plans and the cohort at once."""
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
            data = encoding.encode(panel.records, encoding.timing.steps)
            for name, steps in written.items():
                with problems.noted():
                    plans[name] = plan = with_starts(resolve_plan(name, steps, encoding), data, encoding)
                    plan.require_support(data)
                    if len(panel) >= MIN_PATIENTS:
                        require_takers(plan, data, part)
        problems.raise_any()
        return cls(encoding, data, part, plans)

    @classmethod
    def recognised(
        cls,
        panel: Panel,
        written: Mapping[str, Sequence[str]],
        seed: int,
        encoding: Encoding,
        fingerprint: str,
    ) -> "Design":
        """The design of a fitted model, from its own panel. Any other panel is refused."""
        require_panel(panel)
        differs = InputError(
            "panel= or --study must be the data that the model was fitted to, and this one differs in its "
            "patients, values or columns' roles. For an answer about other patients, such as a subgroup, "
            "fit a model to them."
        )
        records = panel.records
        text = {encoding.roles.treatment, *encoding.text_columns}
        if panel.roles.parts != encoding.roles.parts or set(records.labels) != text:
            raise differs
        if (
            records.clock.time(1) != encoding.timing.clock.time(1)
            or panel.timing.final != encoding.timing.final
        ):
            raise differs
        data = encoding.encode(records, encoding.timing.steps)
        design = cls(encoding, data, split_patients(len(panel), seed), {})
        if design.fingerprint() != fingerprint:
            raise differs
        plans = (
            with_starts(resolve_plan(name, steps, encoding), data, encoding)
            for name, steps in written.items()
        )
        return replace(design, plans={plan.name: plan for plan in plans})

    def fingerprint(self) -> str:
        data, digest = self.data, hashlib.sha256()
        for values in (data.covariates, data.past_outcomes, data.labels, data.treatments, data.valid):
            digest.update(
                values.numpy().astype("<f2").tobytes()
            )  # coarse, to survive another machine's rounding
        return digest.hexdigest()


def require_panel(panel: object) -> None:
    if not isinstance(panel, Panel):
        raise InputError(f"Wrap the table in a Panel first; this is a {type(panel).__name__}.")


def require_takers(plan: Plan, data: Trajectories, part: Tensor) -> None:
    """Each stage needs patients in every fold, and some to stop on."""
    for stage in range(plan.tau):
        takers = plan.stage_rows(data, stage).any(1)
        if takers.sum() < LEAST_TAKERS or not takers[part == STOP].any():
            raise InputError(
                f"Too few patients take step {stage + 1} of plan '{plan.name}' and stay observed "
                f"({int(takers.sum())}) to fit it and to hold some out. Try a more common plan."
            )
