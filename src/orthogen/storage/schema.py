"""What a model's folder holds, as plain data.

The names of these fields, and of those in the classes that they hold, are the format. A class may move,
and a field may be added with a default that gives earlier models their earlier answers. Any other change
needs a new MODEL_FORMAT and a migration. `tests/formats/model_2/fields.txt` lists the names.
"""

from dataclasses import dataclass, field

from orthogen.data.histories import Shape
from orthogen.data.scaling import Array
from orthogen.diagnostics.atlas import Atlas
from orthogen.diagnostics.barriers import Barrier
from orthogen.inference.appraisal import Appraisal
from orthogen.inference.contrasts import Contrast
from orthogen.inference.evidence import Evidence
from orthogen.learning.parts import Description
from orthogen.learning.usual import Usual
from orthogen.regression.crossfit import Regression
from orthogen.tables.encoding import Encoding
from orthogen.training.runtime import State

MODEL_FORMAT = 2


@dataclass(frozen=True)
class SavedSupport:
    """See `Support`. The chance of following is a regression's, or in a model of format 1 a `network`'s."""

    chance: Regression | None
    network: State | None
    counts: Array
    followers: int
    least_chance: float
    barriers: list[Barrier]
    barred_later: Regression | None
    gate: Regression | None = None


@dataclass(frozen=True)
class SavedPlan:
    """See `FittedPlan`. Networks that serve every plan are left out, and kept once by the model."""

    stages: list[str]
    predictor: State | None
    support: SavedSupport
    decision: int
    steps_needed: int | None


@dataclass(frozen=True)
class SavedShared:
    """See `AnyPlan`."""

    atlas: Atlas
    following: State
    steps_needed: int | None


@dataclass(frozen=True)
class SavedModel:
    """See `FittedModel` and `Request`. `learning.recipes` writes the `method` and the `recipe`."""

    method: Description
    recipe: Description
    seed: int
    at: float | str | None
    among: str
    shape: Shape
    encoding: Encoding
    plans: dict[str, SavedPlan]
    thresholds: list[list[float]]
    evidence: Evidence
    fingerprint: str
    versions: dict[str, str]
    horizon: int | None = None
    predictor: State | None = None
    shared: SavedShared | None = None
    contrasts: list[Contrast] = field(default_factory=list)
    eligible: str | None = None
    reference: str | None = None
    usual: Usual | None = None
    appraisal: Appraisal | None = None
