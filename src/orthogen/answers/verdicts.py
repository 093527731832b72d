"""Decides, patient by patient, whether the data support a prediction, and says why not."""

import numpy as np
import pandas as pd
import torch

from orthogen.data.encoding import Encoding
from orthogen.data.query import Query
from orthogen.errors import InputError
from orthogen.evaluation.support import FEW_FOLLOWERS, NOBODY_THEN, UNLIKELY, Support
from orthogen.learning.problem import Cohort

REASONS = {
    FEW_FOLLOWERS: "too few patients in the data follow this plan to its end",
    NOBODY_THEN: "nobody with this previous treatment follows the plan from this time",
    UNLIKELY: "patients like this one hardly ever follow the plan",
}


def origins_of(encoding: Encoding, tau: int) -> list[int]:
    return [step - tau for step in encoding.label_steps if step >= tau]


def require_possible(
    encoding: Encoding, plan: str, tau: int, steps: np.ndarray, past_follow_up: bool
) -> None:
    """Refuses decisions that lead to a time at which the study does not record the outcome.

    With `past_follow_up`, an outcome that is recorded throughout may be asked for past the study's end.
    """
    origins, timing = origins_of(encoding, tau), encoding.timing
    ongoing = past_follow_up and not timing.final
    wrong = ~np.isin(steps, origins) & ~(ongoing & (steps > origins[-1]))
    if wrong.any():
        times = [str(timing.decision_time(origin)) for origin in origins]
        allowed = ", ".join(times if len(times) < 8 else [*times[:3], "...", times[-1]])
        step = int(steps[wrong][0])
        raise InputError(
            f"Plan '{plan}' cannot start at {timing.decision_time(step)}: it would end at "
            f"{timing.outcome_time(step, tau)}, when the study does not record "
            f"'{encoding.outcomes[0].name}'. Use at={allowed}."
        )


def judge_patients(
    query: Query, cohort: Cohort, mask: torch.Tensor, encoding: Encoding, support: Support, tau: int
) -> pd.DataFrame:
    verdict, chance = support.judge(cohort, mask)
    timing = encoding.timing
    reason = np.array([REASONS.get(int(code), "") for code in verdict], dtype=object)
    for feature in encoding.features:
        values = query.at_decision(query.data.state[feature.name])
        reason[feature.out_of_reach(values)] = f"{feature.name} lies far outside the data; check its unit"
    reason[query.step >= timing.steps] = "the decision comes later than any time in the study"
    reason[~query.present] = "the patient is not observed at the decision time"
    columns = {
        "decision_time": [timing.decision_time(step) for step in query.step],
        "outcome_time": [timing.outcome_time(step, tau) for step in query.step],
        "supported": reason == "",
        "follow_chance": np.where(query.present, chance, np.nan),
        "reason": reason,
    }
    return pd.DataFrame(columns, query.records.ids)
