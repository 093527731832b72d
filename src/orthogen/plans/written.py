"""Plans as users write them. Each becomes a list with one text for each step, which a saved model keeps."""

import re
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from itertools import groupby
from typing import Any

import numpy as np

from orthogen.data.limits import MAX_PLAN_STEPS, MAX_PLANS
from orthogen.data.treatments import Treatment, combined
from orthogen.errors import InputError, Problems
from orthogen.plans.choices import Choice
from orthogen.plans.expressions import NATURAL, Condition, level_of
from orthogen.plans.plan import Plan, Policy
from orthogen.plans.rules import Rule
from orthogen.plans.vocabulary import Vocabulary
from orthogen.readers.cells import fold
from orthogen.readers.levels import label_key, match_levels

REPEATED = re.compile(r"(?is)(.*\S)\s+for\s+(\d{1,9})\s+steps?")
WITHIN = re.compile(r"(?is)start\s+(.+?)\s+within\s+(\d{1,9})\s+steps?(?:,?\s+at\s+random\s+from\s+(.+))?")
WHEN = re.compile(r"(?is)start\s+(.+?)\s+when\s+(.+?),?\s+else\s+(.+)")
STARTING = (
    'To start a treatment and then continue it, write "start 1 within 3 steps", "start 1 within 3 steps at '
    'random from 0" or "start 1 when cd4 < 350 else 0".'
)
MAX_STEP_LENGTH = 2000


def is_list(steps: object) -> bool:
    """Also an array or a Series, and not a set, which has no order."""
    return hasattr(steps, "__len__") and not isinstance(steps, str | bytes | Mapping | Set)


def is_course(text: object) -> bool:
    """Whether one text can stand for a whole plan. A lone level is more likely a slip."""
    if isinstance(text, Mapping):
        return any(map(is_course, text.values()))
    return (
        isinstance(text, str)
        and len(text) <= MAX_STEP_LENGTH
        and bool(REPEATED.fullmatch(text) or WITHIN.fullmatch(text))
    )


def count_of(digits: str) -> int:
    if not 1 <= int(digits) <= MAX_PLAN_STEPS:
        raise InputError(f"a plan has 1 to {MAX_PLAN_STEPS} steps, not {digits}.")
    return int(digits)


def expanded(step: object) -> list[str]:
    """The steps that one entry of a plan stands for."""
    if isinstance(step, Mapping):
        parts = {str(name): expanded(part) for name, part in step.items()}
        length = max(map(len, parts.values()), default=1)
        if any(1 < len(steps) < length for steps in parts.values()):
            raise InputError("its treatments last for different numbers of steps.")
        return ["; ".join(f"{name}: {x[k % len(x)]}" for name, x in parts.items()) for k in range(length)]
    text = str(step)
    if len(text) > MAX_STEP_LENGTH:
        raise InputError(f"it is longer than {MAX_STEP_LENGTH} characters.")
    if repeated := REPEATED.fullmatch(text.strip()):
        steps = started(repeated[1].removesuffix(","))
        count = count_of(repeated[2])
        if len(steps) > count:
            raise InputError(f"its grace period is longer than its {count} steps.")
        return steps + steps[-1:] * (count - len(steps))
    return started(text)


def started(text: str) -> list[str]:
    """Whoever has started goes on. By the last step of a grace period, all have."""
    if within := WITHIN.fullmatch(text.strip()):
        level, count, otherwise = within.groups()
        waiting = [
            NATURAL if otherwise is None else f"{level} if chance(1 / {left}) else {otherwise}"
            for left in range(count_of(count), 1, -1)
        ]
        return [*(f"{level} if taking({level}) else {step}" for step in waiting), level.strip("`")]
    if when := WHEN.fullmatch(text.strip()):
        level, condition, otherwise = when.groups()
        return [f"{level} if taking({level}) or ({condition}) else {otherwise}"]
    if re.match(r"(?is)\s*start\s.*\b(when|within)\b", text):
        raise InputError(STARTING)
    return [text]


def written_plans(plans: Mapping[str, Any]) -> dict[str, list[str]]:
    """Checks the plans' form, and writes out their steps."""
    if not isinstance(plans, Mapping) or not 1 <= len(plans) <= MAX_PLANS:
        raise InputError(f'plans must name 1 to {MAX_PLANS} lists of steps, as in {{"on": [1, 1, 1]}}.')
    problems = Problems()
    written: dict[str, list[str]] = {}
    for name, given in plans.items():
        entries = [given] if is_course(given) else given
        steps = written[str(name)] = []
        for entry in entries if is_list(entries) and len(entries) <= MAX_PLAN_STEPS else ():
            with noted_in_plan(problems, str(name), str(entry)):
                steps += expanded(entry)
        problems.raise_any()
        if not 1 <= len(steps) <= MAX_PLAN_STEPS:
            raise InputError(
                f"Plan '{name}' must be a list of 1 to {MAX_PLAN_STEPS} levels or rules, or a text such as "
                '"1 for 3 steps".'
            )
    return written


def in_brief(steps: Sequence[str]) -> list[str]:
    """With each run of one step told once."""
    runs = [(step, len(list(run))) for step, run in groupby(steps)]
    return [step if count == 1 else f"{step} for {count} steps" for step, count in runs]


def same_steps(first: Sequence[str], second: Sequence[str]) -> bool:
    """Whether two plans are written the same, apart from letter case and spacing."""
    return list(map(label_key, first)) == list(map(label_key, second))


@contextmanager
def noted_in_plan(problems: Problems, name: str, text: str) -> Iterator[None]:
    with problems.noted():
        try:
            yield
        except InputError as error:
            raise InputError(f"In plan '{name}', step \"{text[:80]}\": {error}") from None


def is_rule(text: str, levels: list[str]) -> bool:
    return match_levels([text], levels) == [None] and bool(re.search(r"(?i)\b(if|natural)\b|[<>=:]", text))


def by_treatment(text: str, treatments: list[Treatment]) -> list[str]:
    """A step's text for each."""
    names = [fold(treatment.name) for treatment in treatments]
    parts = {fold(name): own.strip() for name, _, own in (part.partition(": ") for part in text.split(";"))}
    if sorted(parts) == sorted(names):
        return [parts[name] for name in names]
    if len(names) == 1 or fold(text) == NATURAL:
        return [text] * len(names)
    example = ", ".join(
        f'"{x.name}": "{NATURAL if k or x.is_dose else x.levels[0]}"' for k, x in enumerate(treatments)
    )
    raise InputError(f"it must say what each treatment is to be, and no other, as in {{{example}}}.")


def resolve_step(text: str, vocabulary: Vocabulary) -> int | Policy:
    choices = []
    for treatment, own in zip(vocabulary.treatments, by_treatment(text, vocabulary.treatments), strict=True):
        if not treatment.is_dose and not is_rule(own, treatment.levels):
            level_of(own, treatment.levels, treatment.name)
        choices.append(Choice(own, vocabulary, treatment))
    levels = [choice.level for choice in choices]
    if None in levels:
        return Rule(text, choices, vocabulary)
    return int(combined(vocabulary.treatments, [np.array(level) for level in levels]))


def resolve_plan(
    name: str, written: Sequence[str], vocabulary: Vocabulary, eligible: Condition | None = None
) -> Plan:
    problems = Problems()
    resolved: dict[str, int | Policy] = {}
    for text in dict.fromkeys(written):
        with noted_in_plan(problems, name, text):
            resolved[text] = resolve_step(text, vocabulary)
    problems.raise_any()
    return Plan(name, tuple(resolved[text] for text in written), eligible=eligible)


def eligibility(text: str | None, vocabulary: Vocabulary) -> Condition | None:
    try:
        return None if text is None else Condition(text, vocabulary)
    except InputError as error:
        raise InputError(f'In eligible, "{str(text)[:80]}": {error}') from None
