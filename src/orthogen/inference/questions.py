"""What a population answer is asked about: as a stored statistic, and in words."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from orthogen.errors import InputError
from orthogen.inference.estimate import DIFFERENCE, JOINS
from orthogen.inference.fitted import FittedStudy
from orthogen.inference.intervals import Z
from orthogen.inference.measures import Measure
from orthogen.tables.encoding import Encoding
from orthogen.tables.starts import FIRST, POOLED

At = float | str | None
Threshold = tuple[float, bool] | None
"""The value and whether the question is `above`; None for the mean."""

SURVIVORS_DIFFER = "Each plan has its own survivors, so this is not a difference within the same patients."


class Asked(NamedTuple):
    """See `Estimator.average`. The interval reaches to the `critical` quantile of the normal distribution."""

    plans: list[str]
    at: At = None
    threshold: Threshold = None
    outcome: str | None = None
    force: bool = False
    or_event: bool = False
    scale: str = DIFFERENCE
    critical: float = Z


@dataclass(frozen=True)
class Statistic:
    """What to average, and how that becomes the user's answer: offset + factor * average.

    Attributes:
        place: Of the `measure`, among the model's.
        subject: In words.
        cut: The standardised value to lie below; None for the mean.
        jump: How far one patient's standardised value could lie from one that all followers happen to share.
            It keeps an event that none of them had from looking impossible.
    """

    measure: Measure
    place: int
    subject: str
    cut: float | None = None
    offset: float = 0.0
    factor: float = 1.0
    is_risk: bool = True
    jump: float = 1.0

    @classmethod
    def of(cls, model: FittedStudy, asked: Asked) -> "Statistic":
        measures = model.measures
        is_implied = (
            asked.outcome is None and asked.threshold is not None and len(model.encoding.outcomes) == 1
        )
        place = 0 if is_implied else model.encoding.choose(asked.outcome)
        measure = measures[place]
        y = measure.outcome
        binary = y.kind == "binary"
        if asked.or_event:
            require_composite(model.encoding, measure.column, asked.threshold)
        if asked.threshold is None:
            jump = 1.0 if binary or y.spikes else y.resolution / y.scale
            subject = f"Risk of {y.name}" if binary else f"Mean {y.name}"
            return cls(measure, place, subject, None, y.mean, y.scale, binary, jump)
        value, above = asked.threshold
        subject = f"Risk of {y.name} {'>' if above else '<'} {value:g}"
        cut = y.cut(value, above)
        if asked.or_event:
            composite = (measure.column, math.inf if above else -math.inf)
            place = [(x.column, x.event_at) for x in measures].index(composite)
            subject += f" or {model.encoding.roles.event}"
        elif binary:
            at_zero, at_one = (float((code < cut) != above) for code in (0, 1))
            return cls(measure, place, subject, None, at_zero, at_one - at_zero)
        return cls(measures[place], place, subject, cut, float(above), -1.0 if above else 1.0)

    @classmethod
    def of_any_event(cls, model: FittedStudy) -> "Statistic":
        kinds = len(model.encoding.roles.events)
        if not kinds:
            raise InputError("This needs a study with an event. Name its column as Panel(event=).")
        place = [len(measure.events) for measure in model.measures].index(kinds)
        measure = model.measures[place]
        return cls(measure, place, f"Risk of {measure.outcome.name}")

    @property
    def cuts(self) -> tuple[float, ...]:
        return () if self.cut is None else (self.cut,)

    @property
    def bounds(self) -> tuple[float, float]:
        """Of one plan's answer."""
        return (0.0, 1.0) if self.is_risk else (self.measure.outcome.lowest, self.measure.outcome.highest)

    def is_recorded(self, encoding: Encoding, slot: int, horizon: int) -> bool:
        return self.measure.column is None or slot == POOLED or encoding.records_outcomes(slot + horizon)

    def times(self, encoding: Encoding, slot: int, horizon: int) -> tuple[float | None, float | None]:
        """Of the decision and of the outcome."""
        if slot == POOLED:
            return None, None
        name = encoding.roles.event if self.measure.column is None else self.measure.outcome.name
        return encoding.timing.decision_time(slot), encoding.time_of(name or "", slot + horizon)

    def question(self, encoding: Encoding, asked: Asked, slot: int, horizon: int) -> str:
        roles = encoding.roles
        under = JOINS[asked.scale].join(f"'{plan}'" for plan in asked.plans)
        among = " among those still at risk" if roles.events and self.measure.is_plain else ""
        start, end = self.times(encoding, slot, horizon)
        steps = f"{horizon} step{'s' * (horizon > 1)}"
        if start is None and asked.at == FIRST:
            when = f"{'within' if self.measure.column is None else 'after'} {steps}"
            return f"{self.subject} {when}{among} under {under}, from each patient's first eligible time"
        if start is None:
            return f"{self.subject}{among} under {under}, over all decision times"
        if roles.discharge and not roles.events:
            return f"{self.subject} under {under} from {roles.time} {start}, for up to {steps} in care"
        when = f"{'by' if self.measure.column is None else 'at'} {roles.time} {end}"
        return f"{self.subject} {when}{among} under {under} from {roles.time} {start}"

    def note(self, model: FittedStudy, plans: list[str]) -> str:
        if len(plans) > 1 and model.encoding.roles.events and self.measure.is_plain:
            return f"{SURVIVORS_DIFFER} {model.note}".rstrip()
        return model.note


def require_composite(encoding: Encoding, column: int | None, threshold: Threshold) -> None:
    if encoding.roles.event is None:
        raise InputError("or_event needs a study with an event. Name its column as Panel(event=).")
    if column is None or threshold is None:
        raise InputError("or_event joins the event to a measured outcome's threshold. Give below= or above=.")


def choose_scale(scale: object) -> str:
    if not isinstance(scale, str) or scale not in JOINS:
        raise InputError(f'scale must be "difference" or "ratio", not {scale!r}.')
    return scale
