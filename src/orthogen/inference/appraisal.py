"""The aggregates that a model keeps for a reviewer: who was in the trial, crude results, and bounds.

They are for the default time zero. A number that could reveal a patient is NaN.
"""

from dataclasses import dataclass

from orthogen.data.scaling import Array

FOLLOWED = "followed it"


@dataclass(frozen=True)
class Trait:
    """One row of a baseline table. Its lists have an entry for everyone, and then for each plan's followers.

    Attributes:
        values: A number's mean, or how many have a level.
        spreads: A number's SD; None for a level.
    """

    name: str
    values: list[float]
    spreads: list[float] | None = None


@dataclass(frozen=True)
class Blanks:
    """Of one column: the patients without a value by time zero, and the rows of follow-up without one."""

    at_start: int
    rows: int
    of_rows: int


@dataclass(frozen=True)
class Crude:
    """A statistic among each plan's followers, unadjusted, on the stored scale. `place` is its measure's."""

    place: int
    cut: float | None
    values: list[float]


@dataclass(frozen=True)
class Widening:
    """How far hidden confounding could move a plan's average, on the stored scale.

    Attributes:
        among: The plans whose supported patients it is for; None for everyone.
        down: At each of `STRENGTHS`, like `up`.
    """

    plan: int
    among: list[int] | None
    place: int
    cut: float | None
    down: Array
    up: Array


@dataclass(frozen=True)
class Appraisal:
    """All of it.

    Attributes:
        flow: From `diagnostics.flow`.
        groups: The patients behind each entry of a `Trait`.
        follow_up: By plan, its windows by how they end.
        steps_followed: By plan, how many steps those add up to.
        usual_care: By outcome and then horizon, the networks' mean prediction under the plan of usual care.
    """

    flow: dict[str, int]
    groups: list[int]
    baseline: list[Trait]
    follow_up: dict[str, dict[str, int]]
    steps_followed: dict[str, int]
    blanks: dict[str, Blanks]
    crude: list[Crude]
    widenings: list[Widening]
    usual_care: dict[str, dict[str, float]]
