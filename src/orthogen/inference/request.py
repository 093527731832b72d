"""A brief, with the method and the recipe that are to answer it."""

from dataclasses import dataclass
from typing import ClassVar

from orthogen.errors import Problems
from orthogen.inference.brief import Brief
from orthogen.learning.method import Method
from orthogen.learning.problem import Problem
from orthogen.learning.settings import Settings
from orthogen.learning.weights import Learner
from orthogen.nn.backbone import BackboneFactory
from orthogen.tables.design import STOP, TRAIN, Design, require_stopping_takers
from orthogen.training.runtime import Runtime


@dataclass(frozen=True, kw_only=True)
class Request(Brief):
    """What to fit. See `Estimator`."""

    fits_models: ClassVar[bool] = True
    method: Method
    backbone: BackboneFactory
    settings: Settings
    compare: bool = True

    def require_suited(self, design: Design) -> None:
        problems = Problems()
        cohort = design.cohort
        with problems.noted():
            self.method.require_suited(cohort.shape, self.settings)
        for plan in [] if self.settings.method.shared else design.plans.values():
            with problems.noted():
                require_stopping_takers(plan, design)
        is_open = [name for name, plan in design.plans.items() if plan.is_open]
        if is_open and not (isinstance(self.method, Learner) and self.settings.method.shared):
            problems.messages.append(
                f"Plan '{is_open[0]}' is random or reads natural, which needs a learner with shared "
                "networks. Use the default learner and settings."
            )
        only_followers = isinstance(self.method, Learner) and not self.method.uses_continuation
        for name, plan in design.plans.items() if only_followers else ():
            follows = cohort.by_patient(plan.completed(cohort)) > 0
            if not all(follows[design.part == part].any() for part in (TRAIN, STOP)):
                problems.messages.append(
                    f"Only {int(follows.sum())} patients follow plan '{name}' to its end, too few for "
                    f"the learner '{self.method.name}', which uses no others. Try a shorter plan."
                )
        problems.raise_any()

    def problem(self, design: Design, runtime: Runtime) -> Problem:
        train = design.cohort.select(design.part == TRAIN)
        stop = design.cohort.select(design.part == STOP)
        return Problem(
            train,
            stop,
            self.backbone,
            self.settings,
            self.seed,
            runtime=runtime,
            plans=tuple(design.plans.values()),
            horizon=self.horizon or 1,
        )
