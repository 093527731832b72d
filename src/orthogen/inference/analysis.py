"""A fit as it is held in memory: its answers, the patients behind them, and any work still to do."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial

from orthogen.inference.appraisal import Widening
from orthogen.inference.contrasts import Contrast
from orthogen.inference.evidence import Tallies, cuts_by_measure
from orthogen.inference.fitted import FittedModel, FittedStudy
from orthogen.inference.population import Population
from orthogen.inference.questions import At
from orthogen.inference.survey import Survey
from orthogen.tables.design import Design
from orthogen.tables.panel import Panel
from orthogen.tables.starts import FIRST


@dataclass
class Analysis:
    """A loaded model has its `study` alone.

    Attributes:
        study: It becomes a `FittedModel` once the networks are trained.
        survey: Gives the training patients.
        finish: Trains the networks.
        recognised: The last panel that was handed in, since a report asks with the same one many times.
        other_start: The patients from their first eligible time, or from any: whichever was not fitted.
    """

    study: FittedStudy
    survey: Callable[[], Survey] | None = None
    finish: Callable[[], FittedModel] | None = None
    recognised: tuple[Panel, Callable[[], Survey]] | None = None
    other_start: tuple[Survey, Tallies] | None = None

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

    @property
    def widenings(self) -> list[Widening]:
        """Likewise."""
        appraisal = self.study.appraisal if isinstance(self.study, FittedModel) else None
        return [] if appraisal is None else appraisal.widenings

    def population(self, among: str, panel: Panel | None, at: At) -> Population:
        survey = self.survey if panel is None else self._recognise(panel)
        population = Population(self.study, self.study.evidence.tallies, among, survey)
        if self.study.request.has_same_entries(at):
            return population
        if self.other_start is None:
            kept = 'only for at="first"' if at != FIRST else 'for at="first" only if it was fitted with that'
            other = population.patients(f"keeps answers {kept}").starting(at)
            cuts = cuts_by_measure(other.measures, self.study.thresholds, grid=True)
            self.other_start = other, Tallies.of(other, cuts, None)
        patients, tallies = self.other_start
        without_groups = replace(self.study, evidence=replace(self.study.evidence, subgroups={}))
        return Population(without_groups, tallies, among, lambda: patients)

    def _recognise(self, panel: Panel) -> Callable[[], Survey]:
        if self.recognised is None or self.recognised[0] is not panel:
            study = self.study
            request = study.request
            design = Design.recognised(
                panel, request.plans, request.seed, request.eligible, study.encoding, study.fingerprint
            )
            supports = {name: plan.support for name, plan in study.plans.items()}
            self.recognised = panel, self.survey or cache(partial(Survey.of, design, request, supports))
        return self.recognised[1]
