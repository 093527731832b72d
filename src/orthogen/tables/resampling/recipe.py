"""How records become a grid, as a user states it. A saved model keeps this for new patients' records."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from numbers import Real
from typing import Any

from orthogen.data.limits import MAX_FEATURES, MAX_STEPS
from orthogen.errors import InputError, Problems
from orthogen.readers.cells import among, fold, hint
from orthogen.readers.numbers import parse_number

PICKS = ("first", "last")
ZERO_IF_NONE = ("sum", "count", "any", "ever", "when")
HOWS = (*PICKS, "mean", "median", "min", "max", *ZERO_IF_NONE)
END_OF_DAY = "end of day"
MOMENTS = ("start", "stop", "throughout", END_OF_DAY)
KEYS = ("how", "from", "value", "at", "range", "carry", "fill", "levels")
OPEN_ENDS = ("", "null", "~", "none")
VISIT = "visit"


def names_of(stated: Any) -> list[str]:
    return [str(name) for name in (stated if isinstance(stated, list | tuple) else [stated])]


def number_of(key: str, stated: Any, open_end: float | None = None) -> float:
    """A study file's numbers come as text."""
    text = fold(stated).replace(".inf", "inf")
    number = open_end if text in OPEN_ENDS else parse_number(text)
    if number is None:
        raise InputError(f"{key} needs a number, not {stated!r}.")
    return number


@dataclass(frozen=True)
class Aggregate:
    """How one column of the grid is made. See `resample` for the fields that a user states.

    Attributes:
        named: Whether its `sources` are records' names, and not columns. The first records settle it.
        unit: What those records' numbers were written with.
    """

    how: str
    sources: list[str]
    value: str | None = None
    at: str | None = None
    range: list[float] | None = None
    carry: int = 0
    fill: str | None = None
    levels: dict[str, float] = field(default_factory=dict)
    named: bool | None = None
    unit: str = ""

    @classmethod
    def of(cls, column: str, stated: Any) -> "Aggregate":
        options = (
            {fold(key): x for key, x in stated.items()} if isinstance(stated, Mapping) else {"how": stated}
        )
        if strays := [key for key in options if key not in KEYS]:
            raise InputError(f"'{strays[0]}' is not a key. {hint(strays[0], KEYS, 'keys')}")
        how = fold(options.get("how", "last"))
        if how not in HOWS:
            raise InputError(f"how must be one of {', '.join(HOWS)}, not {options['how']!r}.")
        at = fold(options["at"]) if "at" in options else None
        if at not in (None, *MOMENTS):
            raise InputError(f"at must be one of {', '.join(MOMENTS)}, not {options['at']!r}.")
        sources = names_of(options.get("from", column))
        if not sources:
            raise InputError("from must name at least one column, or one name of records.")
        return cls(
            how=how,
            sources=sources,
            value=None if options.get("value") is None else str(options["value"]),
            at=at,
            range=range_of(options["range"]) if "range" in options else None,
            carry=carry_of(options.get("carry", 0)),
            fill=None if options.get("fill") is None else str(options["fill"]),
            levels=levels_of(options["levels"]) if "levels" in options else {},
        )

    @property
    def takes_text(self) -> bool:
        return self.how in PICKS and self.range is None and not self.levels


def range_of(stated: Any) -> list[float]:
    ends = names_of(stated)
    if len(ends) == 2:
        low = number_of("range", ends[0], -math.inf)
        high = number_of("range", ends[1], math.inf)
        if low <= high:
            return [low, high]
    raise InputError(f"range must be the least and the greatest plausible value, not {stated!r}.")


def carry_of(stated: Any) -> int:
    steps = {"true": MAX_STEPS, "yes": MAX_STEPS, "false": 0, "no": 0}.get(
        fold(stated), parse_number(fold(stated))
    )
    if steps is None or steps < 0 or steps % 1:
        raise InputError(f"carry must be true or a whole number of steps, not {stated!r}.")
    return min(int(steps), MAX_STEPS)


def levels_of(stated: Any) -> dict[str, float]:
    given = stated.items() if isinstance(stated, Mapping) else ()
    levels = {str(level): number_of("levels", top, math.inf) for level, top in given}
    if len(levels) < 2 or any(low >= high for low, high in pairwise(levels.values())):
        raise InputError(
            "levels must map two or more names to their greatest dose, in rising order, as in "
            "{none: 0, low: 5, high: inf}."
        )
    return levels


def aggregates_of(stated: Mapping[Any, Any]) -> dict[str, Aggregate]:
    if not 1 <= len(stated) <= MAX_FEATURES:
        raise InputError(f"aggregate must give 1 to {MAX_FEATURES} columns, not {len(stated)}.")
    problems = Problems()
    columns = {}
    for name, how in stated.items():
        try:
            columns[str(name)] = Aggregate.of(str(name), how)
        except InputError as error:
            problems.messages.append(f"In the aggregate of '{name}': {error}")
    problems.raise_any()
    return columns


def step_of(stated: Any) -> float | str | list[float]:
    """A number, a length of time, `visit`, or a schedule."""
    if isinstance(stated, Sequence) and not isinstance(stated, str):
        times = [number_of("step", time) for time in stated]
        if not 2 <= len(times) <= MAX_STEPS or not all(
            -math.inf < a < b < math.inf for a, b in pairwise(times)
        ):
            raise InputError(
                f"A schedule must list 2 to {MAX_STEPS} times in rising order, as in step=[0, 2, 6]."
            )
        return times
    number = float(stated) if isinstance(stated, Real) else parse_number(fold(stated))
    if stated is None or (number is not None and not 0 < number < math.inf):
        raise InputError(
            f'step must be a positive number, a length such as "1h", "visit" or a list, not {stated!r}.'
        )
    return number or (VISIT if fold(stated) in (VISIT, "visits") else str(stated))


@dataclass(frozen=True)
class Resampling:
    """See `resample` for each field but `endings`, which are a study's columns that end a patient's rows."""

    step: float | str | list[float]
    columns: dict[str, Aggregate]
    name: str | None = None
    value: str | None = None
    stop: str | None = None
    entry: str | None = None
    end: str | None = None
    before_treatment: list[str] = field(default_factory=list)
    endings: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        problems = [
            f"{key} must be the name of one column, not {getattr(self, key)!r}."
            for key in ("name", "value", "stop", "entry", "end")
            if not isinstance(getattr(self, key), str | None)
        ]
        problems += [
            f"before_treatment lists '{name}', which is not in aggregate."
            for name in self.before_treatment
            if not among(name, self.columns)
        ]
        if self.value is not None and self.name is None:
            problems.append(
                "value is for records with one measurement a row. Name the column of their names too."
            )
        for name, aggregate in self.columns.items():
            if aggregate.at in ("stop", "throughout") and self.stop is None:
                problems.append(f"'{name}' is at: {aggregate.at}, which needs the column of the rows' stop=.")
            if aggregate.how == "when" and self.end is None:
                problems.append(
                    f"'{name}' is made from a time, which needs the column of the follow-up's end=. "
                    "Otherwise only those who have it would be followed past their last record."
                )
        if problems:
            raise InputError(*problems)

    @property
    def by_visit(self) -> bool:
        return self.step == VISIT or isinstance(self.step, list)

    @property
    def spacing(self) -> float:
        """Of the grid's time column. It counts steps, unless the step is a number."""
        return self.step if isinstance(self.step, int | float) else 1

    @property
    def after_treatment(self) -> list[str]:
        return [name for name in self.columns if not among(name, self.before_treatment)]

    @property
    def inputs(self) -> list[str]:
        """The columns that the records or the joined table may have, besides the id and the time."""
        roles = [self.name, self.value, self.stop, self.entry, self.end]
        for aggregate in self.columns.values():
            roles += [aggregate.value, *([] if aggregate.named else aggregate.sources)]
        return [name for name in dict.fromkeys(roles) if name is not None]
