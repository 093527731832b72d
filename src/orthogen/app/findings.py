"""Reads a model's diagnostics, and says in words what should worry an analyst."""

import numpy as np

from orthogen.diagnostics.calibration import LEAST_EFFECTIVE_PATIENTS
from orthogen.estimator import Estimator
from orthogen.inference.estimate import Estimate
from orthogen.inference.questions import At
from orthogen.tables.starts import POOLED

SOUND_MEAN_RATIO = (0.8, 1.25)
MOST_CLIPPED = 0.2
MOST_IMBALANCE = 0.2


def slot_of(model: Estimator, plan: str, at: At) -> int:
    if at is None:
        return model.study.plans[plan].decision
    return POOLED if isinstance(at, str) else model.study.encoding.timing.step_of(at)


def answerable(model: Estimator, plan: str, at: At = None) -> list[str]:
    """The events, and then the outcomes if the study records them at the plan's end."""
    encoding = model.study.encoding
    fitted = model.study.plans[plan]
    slot = slot_of(model, plan, at)
    is_recorded = slot == POOLED or encoding.records_outcomes(slot + fitted.tau)
    return encoding.roles.events + (encoding.roles.outcomes if is_recorded else [])


def starters(model: Estimator, plan: str, answer: Estimate) -> list[tuple[str, int, int]]:
    """By previous treatment: the patients at the answer's decision, and those who follow from it."""
    encoding = model.study.encoding
    counts = model.study.plans[plan].support.counts
    time = answer.decision_time
    patients, followers = counts.sum(1) if time is None else counts[:, encoding.timing.step_of(time)]
    levels = [*encoding.levels, "none recorded"]
    return sorted((levels[k], int(patients[k]), int(followers[k])) for k in np.flatnonzero(patients))


def overlap_findings(model: Estimator, plan: str, answer: Estimate) -> list[str]:
    found = [answer.reason] if answer.reason else []
    table = model.overlap(plan)
    treatment = model.study.encoding.roles.joint_treatment
    found += [
        f"None of the {patients} patients whose previous {treatment} was {level} follows plan '{plan}'."
        for level, patients, followers in starters(model, plan, answer)
        if not followers and patients >= LEAST_EFFECTIVE_PATIENTS
    ]
    last = table.iloc[-1]
    if not SOUND_MEAN_RATIO[0] <= last["mean_ratio"] <= SOUND_MEAN_RATIO[1]:
        found.append(
            f"The mean ratio of plan '{plan}' ends at {last['mean_ratio']:.2f}, and should be near 1."
        )
    if last["clipped"] > MOST_CLIPPED:
        found.append(f"{last['clipped']:.0%} of the weights of plan '{plan}' were clipped in training.")
    imbalance = model.balance(plan)["after"].abs()
    # Among few effective patients, differences this large arise by chance.
    if len(imbalance) and imbalance.max() > max(MOST_IMBALANCE, 3 / max(last["effective"], 1) ** 0.5):
        stage, feature = imbalance.idxmax()
        found.append(
            f"Weighting leaves {feature} unbalanced by {imbalance.max():.2f} SD "
            f"at step {stage} of plan '{plan}'."
        )
    return found


def calibration_findings(model: Estimator, plan: str) -> list[str]:
    meanings = {
        "fail": "are miscalibrated",
        "too few": "could not be checked: too few patients follow it",
    }
    verdicts = {y.name: model.calibration(plan, y.name).verdict for y in model.study.encoding.answers}
    return [
        f"Predictions of {name} under plan '{plan}' {meanings[v]}."
        for name, v in verdicts.items()
        if v in meanings
    ]
