"""A fit as it is held in memory: its answers, the patients behind them, and any work still to do."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

from orthogen.inference.contrasts import Contrast
from orthogen.inference.fitted import FittedModel, FittedStudy
from orthogen.inference.population import Population
from orthogen.inference.survey import Survey
from orthogen.tables.design import Design
from orthogen.tables.panel import Panel


@dataclass
class Analysis:
    """A loaded model has its `study` alone.

    Attributes:
        study: It becomes a `FittedModel` once the networks are trained.
        survey: Gives the training patients.
        finish: Trains the networks.
        recognised: The last panel that was handed in, since a report asks with the same one many times.
    """

    study: FittedStudy
    survey: Callable[[], Survey] | None = None
    finish: Callable[[], FittedModel] | None = None
    recognised: tuple[Panel, Callable[[], Survey]] | None = None

    @property
    def model(self) -> FittedModel:
        if self.finish is not None:
            self.study = self.finish()
            self.finish = None
        assert isinstance(self.study, FittedModel)
        return self.study

    @property
    def contrasts(self) -> list[Contrast]:
        """Those that are already at hand."""
        return self.study.contrasts if isinstance(self.study, FittedModel) else []

    def population(self, among: str, panel: Panel | None) -> Population:
        survey = self.survey if panel is None else self._recognise(panel)
        return Population(self.study, self.study.evidence.tallies, among, survey)

    def _recognise(self, panel: Panel) -> Callable[[], Survey]:
        if self.recognised is None or self.recognised[0] is not panel:
            study = self.study
            request = study.request
            design = Design.recognised(panel, request.plans, request.seed, study.encoding, study.fingerprint)
            supports = {name: plan.support for name, plan in study.plans.items()}
            self.recognised = panel, self.survey or cache(partial(Survey.of, design, request, supports))
        return self.recognised[1]
