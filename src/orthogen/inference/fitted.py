"""Everything that a fitted model consists of, as plain data. Changing it means a new MODEL_FORMAT."""

from dataclasses import dataclass

from torch import Tensor

from orthogen.data.histories import Shape
from orthogen.data.scaling import Array
from orthogen.diagnostics.barriers import Barrier
from orthogen.inference.evidence import Evidence
from orthogen.learning.settings import Settings
from orthogen.nn.diffusion import DiffusionSettings
from orthogen.nn.flow import FlowSettings
from orthogen.tables.encoding import Encoding


@dataclass(frozen=True)
class FittedPlan:
    """Attributes:
    steps: As the user wrote them.
    laws: The names of the networks whose mixture predicts.
    counts: Of patients and followers by origin and previous treatment.
    decision: The step that population answers describe by default.
    least_chance: See `Support`.
    barriers: Likewise.
    steps_needed: The known steps that a short history must end with; None if only a whole one will do.
    """

    steps: list[str]
    laws: list[str]
    counts: Array
    decision: int
    least_chance: float
    barriers: list[Barrier]
    steps_needed: int | None


@dataclass(frozen=True)
class FittedModel:
    """Attributes:
    flow: The backbone's settings, if it is the flow.
    diffusion: Its settings otherwise.
    thresholds: Those that the user named, per outcome.
    fingerprint: Of the encoded table, to recognise it again.
    question_time: The decision time that a report describes, if the study named one.
    among: Whom population answers are about by default.
    """

    learner: str
    flow: FlowSettings | None
    diffusion: DiffusionSettings | None
    settings: Settings
    seed: int
    shape: Shape
    encoding: Encoding
    plans: dict[str, FittedPlan]
    thresholds: list[list[float]]
    question_time: float | None
    among: str
    evidence: Evidence
    networks: dict[str, dict[str, Tensor]]
    fingerprint: str
    versions: dict[str, str]

    @property
    def backbone(self) -> FlowSettings | DiffusionSettings:
        backbone = self.flow or self.diffusion
        assert backbone is not None
        return backbone
