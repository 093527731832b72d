"""The library's front door: fit, predict, average, diagnose, save."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import asdict
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from orthogen.diagnostics.calibration import Calibration
from orthogen.diagnostics.risk_calibration import RiskCalibration
from orthogen.errors import InputError
from orthogen.inference import choices, curves, sensitivity, workings
from orthogen.inference.analysis import Analysis
from orthogen.inference.brief import EVERYONE, Brief, Thresholds, choose_among, some_horizon, whole_number
from orthogen.inference.by_group import table_by
from orthogen.inference.estimate import Estimate
from orthogen.inference.fitted import FittedModel, FittedStudy
from orthogen.inference.fitting import fit_model, fit_study
from orthogen.inference.heterogeneity import Heterogeneity
from orthogen.inference.patients import asked_plan, predict_patients
from orthogen.inference.population import Population
from orthogen.inference.prediction import Prediction
from orthogen.inference.questions import Asked, At, choose_scale
from orthogen.inference.request import Request
from orthogen.inference.survey import Survey
from orthogen.learning.catalogue import (
    BACKBONES,
    ENCODERS,
    choose_factory,
    choose_method,
    require_fitting_module,
)
from orthogen.learning.method import Method
from orthogen.learning.settings import Settings
from orthogen.nn.backbone import BackboneFactory
from orthogen.nn.encoder import EncoderFactory
from orthogen.readers.files import Source
from orthogen.scales.outcomes import choose_threshold
from orthogen.storage.conversion import from_saved, to_saved
from orthogen.storage.folder import read_folder, write_folder
from orthogen.tables.design import Design
from orthogen.tables.panel import Panel, listed
from orthogen.tables.query import Query, Reading
from orthogen.training.devices import choose_device, torch_threads
from orthogen.training.progress import show_progress
from orthogen.training.runtime import Runtime

QUIET_SECONDS = 5.0
DRAWS = 2000


class Estimator:
    """Learns the distribution of an outcome under each plan, given a patient's history.

    Args:
        plans: Each plan's steps, as treatment levels, "natural" for usual care, or rules such as
            "1 if dbp < 50 else 0". With several treatments, a step is a mapping. See docs/plans.md.
        learner: `orthogen`, `pi`, `ra`, `iptw`, `naive` or `gnet`; or a `Learner` or `Method` of your own.
        backbone: `nf` or `dm`; or your own `Backbone` class, or a partial of it.
        seed: Fixes the split, and on a CPU the training and the draws. On a GPU, two fits differ a little.
        encoder: `transformer`, the default, or `gru`; or your own `Encoder` class, or a partial of it.
        horizon: The most steps that `predict` can be asked about; by default the longest plan's.
        thresholds: Values whose population risks a saved model should keep; by outcome if a mapping.
        at: The decision time of population answers and reports, unless they name another. By default,
            the first at which the plans can start. "first" is each patient's first eligible time, and the
            default with `eligible`; "all" is every one.
        eligible: A condition in the language of rules, which a patient must meet when a plan starts.
        reference: The plan that a report sets the others against; by default usual care, or else the last.
        among: Whom they are about, unless they say otherwise: `everyone`, or the `supported` patients.
        subgroups: Columns or conditions whose subgroups' answers a saved model should keep; see `average`.
        compare: Whether to fit the other learners too, for `compare_learners`. Without them `fit` is quick,
            since it leaves the networks until something needs them, such as `predict` or `save`.
        settings: The recipe; by default `tuned`.
        device: `auto` takes a GPU when there is one.
        progress: Whether a fit that takes more than a few seconds reports on stderr.

    Example:
        >>> og.Estimator({"never": [0, 0], "if low": ["1 if y < 60 else 0"] * 2}, learner="pi", encoder="gru")
        Estimator(plans=['never', 'if low'], learner='pi', not fitted)
    """

    def __init__(
        self,
        plans: Mapping[str, Any],
        learner: str | Method | type[Method] = "orthogen",
        backbone: str | BackboneFactory = "nf",
        seed: int = 0,
        *,
        encoder: str | EncoderFactory | None = None,
        horizon: int | None = None,
        thresholds: Thresholds = (),
        at: At = None,
        eligible: str | None = None,
        reference: str | None = None,
        among: str = "everyone",
        subgroups: str | Sequence[str] = (),
        compare: bool = True,
        settings: Settings | None = None,
        device: str = "auto",
        progress: bool = True,
    ) -> None:
        method = choose_method(learner)
        backbone = choose_factory("backbone", backbone, BACKBONES)
        settings = deepcopy(settings) or Settings()
        if encoder is not None:
            settings.encoder = deepcopy(choose_factory("encoder", encoder, ENCODERS))
        if settings.method.folds < 2:
            raise InputError("An Estimator always cross-fits, so method.folds must be at least 2.")
        if settings.continuation.module is not None:
            require_fitting_module("continuation", settings.continuation.module, settings.method.shared)
        if horizon is not None and not settings.method.shared:
            raise InputError("horizon needs one network for every plan, and method.shared is off.")
        brief = Brief.of(plans, seed, thresholds, at, among, horizon, subgroups, eligible, reference)
        self._request = Request(
            **vars(brief), method=method, backbone=deepcopy(backbone), settings=settings, compare=compare
        )
        self._device = choose_device(device)
        self._progress = progress
        self._analysis: Analysis | None = None
        self._checked: tuple[Panel, Design] | None = None

    @property
    def plans(self) -> dict[str, list[str]]:
        """Each plan's steps, as text."""
        return deepcopy(self._request.plans)

    @property
    def brief(self) -> Brief:
        """What it was asked for."""
        return self._request

    @property
    def fitted(self) -> FittedModel:
        """All that `save` writes. It trains the networks, if that is still to do."""
        return self._fit.model

    @property
    def study(self) -> FittedStudy:
        """The part of that which answers for the population, and needs no networks."""
        return self._fit.study

    def check(self, panel: Panel) -> Design:
        """Raises every problem that would stop `fit` or leave a plan without followers, and fits nothing.

        Args:
            panel: The study's table.

        Returns:
            The study as it would be fitted.

        Example:
            >>> model.check(panel)
            Design(1500 patients, plans=['on', 'off'])
        """
        design = self._request.check(panel)
        self._checked = panel, design
        return design

    @torch_threads(1)
    def fit(self, panel: Panel) -> "Estimator":
        """Fits every plan, and finds the population answers and diagnostics that a saved model keeps.

        Args:
            panel: The study's table.

        Returns:
            This Estimator.

        Raises:
            InputError: Listing every problem with the plans and the patients.

        Example:
            >>> og.Estimator({"on": [1]}, learner="pi", compare=False).fit(panel)
            Estimator(plans=['on'], learner='pi', fitted)
        """
        checked = self._checked
        design = checked[1] if checked and checked[0] is panel else self._request.design(panel)
        survey = Survey.of(design, self._request)
        study = fit_study(self._request, panel, survey)
        train = partial(self._train, study, panel, survey)
        if self._request.compare:
            self._analysis = Analysis(train(), lambda: survey)
        else:
            self._analysis = Analysis(study, lambda: survey, train)
        self._checked = None
        return self

    @torch_threads(1)
    def read(self, data: Source, at: float | None = None, **reading: Any) -> Query:
        """Reads new patients once, for any number of calls to `predict` or `compare_plans`.

        Args:
            data: As for `predict`, like `at`.
            reading: `decimal`, `date_order`, `time_zone`, `blanks` and `limits`, as for `Panel`, where this
                table differs from the training one. With dates, `entry` names the column that says when each
                patient entered, or `whole_history=True` states that their first row does. With records,
                `join` is their table of static columns.

        Returns:
            The patients at their decisions.

        Example:
            >>> patients = model.read(new)
            >>> [model.predict(patients, plan).plan for plan in model.plans]
            ['on', 'off']
        """
        encoding = self.study.encoding
        if not isinstance(data, Query):
            how = Reading(**reading)
            return Query.of(how.table(data, encoding), encoding, at, how)
        if at is not None or reading or data.encoding is not encoding:
            raise InputError("These patients have been read, for one model and decision. Pass their table.")
        return data

    @torch_threads(1)
    def predict(
        self,
        data: Source,
        plan: str | Sequence[Any],
        draws: int = DRAWS,
        at: float | None = None,
        *,
        horizon: int | None = None,
        natural: Any = None,
        seed: int | None = None,
        force: bool = False,
        **reading: Any,
    ) -> Prediction:
        """Each patient's distribution of the outcome, if `plan` starts with the treatment of row `at`.

        Args:
            data: Long like the training table, with each patient's rows so far; or what `read` gave.
            plan: A fitted plan's name, or any list of treatment levels.
            draws: Samples per patient.
            at: By default each patient's last row, or the one after it when every time-varying
                column is in `after_treatment`.
            horizon: Asks for the outcome after so many of the plan's steps; by default after all.
            natural: The treatment that these patients would get now, left alone, if the plan reads it. By
                default the prediction averages over its chances.
            seed: Of the draws; by default the model's.
            force: Gives numbers also for patients for whom the data do not support the plan.
            reading: How this table differs from the training one; see `read`.

        Returns:
            Samples and summaries by patient, which are NaN where the data cannot support them.

        Example:
            >>> model.predict(new, "off", draws=500).samples.shape
            (3, 500, 1)
            >>> model.predict(new, [1, 0], horizon=1).outcome_time.tolist()
            [3, 3, 3]
        """
        model = self.fitted
        asked = asked_plan(model, plan, some_horizon(horizon))
        draws = whole_number("draws", draws, 1)
        query = self.read(data, at, **reading)
        seed = model.request.seed if seed is None else whole_number("seed", seed, 0)
        return predict_patients(model, query, asked, draws, seed, force, natural)

    @torch_threads(1)
    def compare_plans(
        self,
        data: Source,
        reference: str,
        plans: str | Sequence[str] | None = None,
        at: float | None = None,
        *,
        below: float | None = None,
        above: float | None = None,
        outcome: str | None = None,
        or_event: bool = False,
        prefer: str | None = None,
        force: bool = False,
        panel: Panel | None = None,
        **reading: Any,
    ) -> pd.DataFrame:
        """Each patient's mean or risk under each plan, and whether the data can tell it from the reference's.

        Args:
            data: As for `predict`, like `at`, `force` and `reading`.
            reference: A fitted plan's name.
            plans: The others; by default all of its length.
            below: As for `average`, like `above`, `outcome`, `or_event` and `panel`.
            prefer: Whether a "lower" or a "higher" value is wanted. Verdicts are then `better` and `worse`.

        Returns:
            By patient and plan: the `value`; its `difference` from the reference's; `lower` and `upper`, the
            range that estimation error leaves for that; a `verdict`; and any `reason` for having none.
            A verdict is `lower`, `higher` or `cannot tell`; or `reference`, `same` or `withheld`.

        Example:
            >>> model.compare_plans(new, "off", prefer="higher").loc[0, "verdict"].to_dict()
            {'off': 'reference', 'on': 'better'}
        """
        model = self.fitted
        names = choices.compared_plans(model, self._plan(reference), None if plans is None else listed(plans))
        asked = self._asked(names, None, below, above, outcome, or_event)
        query = self.read(data, at, **reading)

        def predict(name: str) -> Prediction:
            return predict_patients(
                model, query, model.plans[name].predictor.plan, DRAWS, model.request.seed, force
            )

        return choices.compare_plans(model, self._population(panel, EVERYONE), query, predict, asked, prefer)

    @torch_threads(1)
    def average(
        self,
        plan: str,
        at: At = None,
        *,
        below: float | None = None,
        above: float | None = None,
        outcome: str | None = None,
        or_event: bool = False,
        horizon: int | None = None,
        by: str | None = None,
        among: str | None = None,
        force: bool = False,
        panel: Panel | None = None,
    ) -> Any:
        """The mean outcome, or a risk, if all patients observed at `at` followed the plan.

        Args:
            plan: A fitted plan's name.
            at: The decision time, "first" or "all"; by default the Estimator's.
            below: Asks for P(Y < below).
            above: Asks for P(Y > above).
            outcome: Which outcome or event, if there are several.
            or_event: With a threshold, asks for the composite: the event, or else such a value.
            horizon: Asks for the outcome after so many of the plan's steps; by default all.
            by: Asks for each subgroup, by a column's value at the decision or a condition such as "age > 65".
                A number with over six values is cut in thirds.
            among: "supported" leaves out those who lack support for the plan, where they are too many
                to answer for "everyone". By default the Estimator's.
            force: Gives the estimate also where the data do not support it.
            panel: The training panel. A loaded model needs it for a threshold or subgroups that it did
                not store.
                Any other panel is refused.

        Returns:
            An `Estimate` with its 95% interval, or the reason why it is withheld. With `by`, a DataFrame of
            those by group, whose `attrs["p_value"]` tests that all groups have the same answer.

        Example:
            >>> risk = model.average("on", below=60)
            >>> risk.question
            "Risk of y < 60 at hour 2 under 'on' from hour 0"
            >>> round(risk.estimate, 1)
            0.1
        """
        asked = self._asked(self._plans(plan), at, below, above, outcome, or_event)._replace(force=force)
        return answer(self._population(panel, among, at), asked, horizon, by)

    @torch_threads(1)
    def effect(
        self,
        plan: str,
        reference: str,
        at: At = None,
        *,
        below: float | None = None,
        above: float | None = None,
        outcome: str | None = None,
        or_event: bool = False,
        horizon: int | None = None,
        scale: str = "difference",
        by: str | None = None,
        among: str | None = None,
        force: bool = False,
        panel: Panel | None = None,
    ) -> Any:
        """The `average` under `plan` against that under `reference`, for the same patients.

        Args:
            plan: A fitted plan's name.
            reference: Another, of the same length.
            at: As for `average`, like all that follow but `scale`.
            scale: `difference`, or `ratio` for a risk or a positive mean.

        Returns:
            As `average` does.

        Example:
            >>> effect = model.effect("on", "off")
            >>> effect.lower < 9 < effect.upper  # the truth
            True
            >>> model.effect("on", "off", below=60, scale="ratio", by="frail").index.tolist()
            ['0', '1']
        """
        plans = [self._plan(plan), self._plan(reference)]
        asked = self._asked(plans, at, below, above, outcome, or_event)
        asked = asked._replace(force=force, scale=choose_scale(scale))
        return answer(self._population(panel, among, at), asked, horizon, by)

    @torch_threads(1)
    def curve(
        self,
        plan: str,
        at: At = None,
        *,
        reference: str | None = None,
        below: float | None = None,
        above: float | None = None,
        outcome: str | None = None,
        or_event: bool = False,
        among: str | None = None,
        force: bool = False,
        panel: Panel | None = None,
    ) -> pd.DataFrame:
        """The `average` after each of the plan's steps. The curve of an event is its risk, and never falls.

        Args:
            plan: A fitted plan's name.
            at: As for `average`, like all that follow. A loaded model needs `panel` for another.
            reference: Another plan, to ask for the `effect` against it.

        Returns:
            By horizon: the `estimate`; `lower` and `upper`, its 95% interval; and `band_lower` and
            `band_upper`, which cover all horizons at once at 95%. Its `attrs` say whom it is about.

        Example:
            >>> mortality.curve("on", reference="off").shape
            (2, 5)
        """
        plans = self._plans(plan, reference)
        asked = self._asked(plans, at, below, above, outcome, or_event)._replace(force=force)
        return curves.curve(self._population(panel, among, at), asked)

    @torch_threads(1)
    def restricted_mean(
        self,
        plan: str,
        at: At = None,
        *,
        reference: str | None = None,
        horizon: int | None = None,
        among: str | None = None,
        force: bool = False,
        panel: Panel | None = None,
    ) -> Estimate:
        """The restricted mean survival time: that spent without the event or a competing one during the plan.

        Args:
            plan: A fitted plan's name.
            at: As for `curve`, like all that follow.

        Returns:
            In the time column's units, or in steps for dates. An event falls in the middle of its step.

        Example:
            >>> mortality.restricted_mean("on").question
            "Mean time without died, of the 2 from hour 0, under 'on'"
        """
        asked = Asked(self._plans(plan, reference), self._at(at), force=force)
        return curves.restricted_mean(self._population(panel, among, at), asked, some_horizon(horizon))

    @torch_threads(1)
    def cdf(
        self,
        plan: str,
        at: At = None,
        *,
        outcome: str | None = None,
        among: str | None = None,
        force: bool = False,
        panel: Panel | None = None,
    ) -> pd.DataFrame:
        """P(Y < c) in the population on a grid of c, with a band that covers the whole grid at 95%.

        Args:
            plan: A fitted plan's name.
            at: As for `average`, like all that follow.

        Returns:
            By threshold: `estimate`, `lower` and `upper`. Its `attrs` say whom it is about.

        Example:
            >>> curve = model.cdf("on")
            >>> curve.index.name, list(curve.columns)
            ('y below', ['estimate', 'lower', 'upper'])
        """
        return self._population(panel, among, at).cdf(
            Asked(self._plans(plan), self._at(at), None, outcome, force)
        )

    @torch_threads(1)
    def heterogeneity(
        self,
        plan: str,
        reference: str,
        at: At = None,
        *,
        below: float | None = None,
        above: float | None = None,
        outcome: str | None = None,
        or_event: bool = False,
        panel: Panel | None = None,
    ) -> Heterogeneity:
        """Tests whether the difference between two plans varies among patients at all.

        Args:
            plan: A fitted plan's name.
            reference: Another, of the same length.
            at: As for `average`, like all that follow. A loaded model needs `panel` for another.

        Returns:
            The `p_value`, whether it `differs`, and the column with which it does so most clearly.

        Example:
            >>> model.heterogeneity("on", "off").patients
            1500
        """
        asked = self._asked([self._plan(plan), self._plan(reference)], at, below, above, outcome, or_event)
        return choices.heterogeneity(self._population(panel, EVERYONE, at), self._fit.contrasts, asked)

    @torch_threads(1)
    def sensitivity(
        self,
        plan: str,
        reference: str | None = None,
        at: At = None,
        *,
        strengths: float | Sequence[float] = sensitivity.SHOWN,
        patients: Source | None = None,
        below: float | None = None,
        above: float | None = None,
        outcome: str | None = None,
        or_event: bool = False,
        scale: str = "difference",
        among: str | None = None,
        force: bool = False,
        panel: Panel | None = None,
    ) -> pd.DataFrame:
        """Bounds on an `average` or an `effect`, if something that was not recorded drives treatment too.

        Args:
            plan: A fitted plan's name.
            reference: Another, to bound the effect against it.
            at: As for `effect`, like all that follow `patients`.
            strengths: From 1 to 10. At each step, those whom a plan moves off their own treatment may have
                any outcome so many times as often, or as seldom, as like patients who had the plan's.
            patients: New patients, as for `predict`, to bound each one's answer and not the population's.

        Returns:
            By strength: `lower` and `upper`, and the same with estimation error. For an effect, `attrs` has
            the `tipping` strength at which they first allow no effect, and for a risk the `e_value`.
            With `patients`, it is by patient too, and `tipping` is a column.

        Example:
            >>> bounds = model.sensitivity("on", "off")
            >>> bool(np.isclose(bounds.loc[1, "lower"], model.effect("on", "off").estimate))
            True
            >>> bounds.attrs["tipping"] > 1.5
            True
        """
        asked = self._asked(self._plans(plan, reference), at, below, above, outcome, or_event)
        asked = asked._replace(
            force=force, scale=choose_scale(scale) if reference is not None else asked.scale
        )
        wanted = sensitivity.choose_strengths(strengths)
        if patients is None:
            return sensitivity.of_population(
                self._population(panel, among, at), self._fit.widenings, asked, wanted
            )
        query = self.read(patients, at)  # type: ignore[arg-type]
        predict = partial(self.predict, query, force=force)
        return sensitivity.of_patients(
            self.fitted, self._population(None, EVERYONE), query, predict, asked, wanted
        )

    def usual_care(self, outcome: str | None = None) -> pd.DataFrame:
        """The mean of patients' own predictions under usual care, beside what was observed.

        It needs a plan whose steps are all "natural". A gap between the two shows a fault in the model.

        Args:
            outcome: Which outcome or event, if there are several.

        Returns:
            By horizon: `predicted`; and `observed`, weighted for losses, with its `lower` and `upper` limits.

        Example:
            >>> usual = og.Estimator({"usual": "natural for 2 steps"}, compare=False).fit(deaths)
            >>> list(usual.usual_care("died").columns)
            ['predicted', 'observed', 'lower', 'upper']
        """
        model = self.fitted
        if model.usual_plan is None or model.appraisal is None:
            raise InputError(
                'This needs a plan of usual care. Add one, as in {"usual": "natural for 3 steps"}.'
            )
        name = model.encoding.answers[model.encoding.choose(outcome)].name
        observed = self.curve(model.usual_plan, outcome=name, among=EVERYONE, force=True)
        predicted = [
            model.appraisal.usual_care[name].get(str(horizon), float("nan")) for horizon in observed.index
        ]
        table = observed[["estimate", "lower", "upper"]].rename(columns={"estimate": "observed"})
        table.insert(0, "predicted", predicted)
        return table

    @torch_threads(1)
    def weights(
        self, plan: str, at: At = None, *, among: str | None = None, panel: Panel | None = None
    ) -> pd.DataFrame:
        """How many patients each follower of the plan stands for. It is 0 for the others.

        Args:
            plan: A fitted plan's name.
            at: As for `average`, like all that follow. A loaded model needs `panel`.

        Returns:
            By patient, and by time for "all": the `weight` that answers use, and the same `uncapped`.

        Example:
            >>> int((model.weights("on")["weight"] > 0).sum()) == model.average("on").followers
            True
        """
        return workings.weights(self._population(panel, among, at), Asked(self._plans(plan), self._at(at)))

    @torch_threads(1)
    def influence(
        self,
        plan: str,
        reference: str | None = None,
        at: At = None,
        *,
        below: float | None = None,
        above: float | None = None,
        outcome: str | None = None,
        or_event: bool = False,
        among: str | None = None,
        panel: Panel | None = None,
    ) -> pd.Series:
        """Each patient's influence on an `average`, in its units. Their mean is 0.

        Args:
            plan: A fitted plan's name.
            reference: Another plan, for the influence on the difference from it.
            at: As for `average`, like all that follow. A loaded model needs `panel`.

        Returns:
            By patient. If they are independent, the standard error of their mean is the answer's.

        Example:
            >>> bool(np.isclose(model.influence("on").sem(), model.average("on").se))
            True
        """
        asked = self._asked(self._plans(plan, reference), at, below, above, outcome, or_event)
        return workings.influence(self._population(panel, among, at), asked)

    def overlap(self, plan: str) -> pd.DataFrame:
        """How much data stand behind each step of a plan, from all decision times.

        Args:
            plan: A fitted plan's name.

        Returns:
            By step: the `windows` and patients (`followers`) that follow it so far, their `effective` number,
            the `mean_ratio`, which should be near 1, and the share of ratios `clipped` in training.

        Example:
            >>> model.overlap("on")["mean_ratio"].round(1).tolist()
            [1.0, 1.0]
        """
        return pd.DataFrame(self.study.evidence.plans[self._plan(plan)].overlap).set_index("step")

    def balance(self, plan: str) -> pd.DataFrame:
        """Whether weighting makes those who take each step resemble all who come to it.

        Args:
            plan: A fitted plan's name.

        Returns:
            By step and feature: the difference in SDs, `before` and `after` weighting.

        Example:
            >>> severity = model.balance("on").loc[1, "severity"]
            >>> bool(abs(severity["after"]) < 0.1 < severity["before"])
            True
        """
        rows = self.study.evidence.plans[self._plan(plan)].balance
        return pd.DataFrame(rows, columns=["step", "feature", "before", "after"]).set_index(
            ["step", "feature"]
        )

    def calibration(self, plan: str, outcome: str | None = None) -> Calibration | RiskCalibration:
        """Checks each patient's prediction from a fit that did not train on them.

        Args:
            plan: A fitted plan's name.
            outcome: Which, if there are several.

        Returns:
            A histogram of outcomes' ranks among their draws, the coverage of central ranges, and a verdict.
            For an event: its Brier score, predicted and observed risks by group, and a verdict.

        Example:
            >>> model.calibration("on").verdict
            'pass'
        """
        evidence = self.fitted.evidence.plans[self._plan(plan)]
        checks: list[Calibration | RiskCalibration] = [*evidence.calibration, *evidence.risks]
        return checks[self.fitted.encoding.choose(outcome)]

    def compare_learners(self, plan: str, outcome: str | None = None) -> pd.DataFrame:
        """The doubly robust CRPS on the patients who were set aside, in the outcome's units. Lower is better.

        That of an event is its Brier score.

        Args:
            plan: A fitted plan's name.
            outcome: Which, if there are several.

        Returns:
            By learner: the `crps`, its `se`, and that of its difference from the first learner's.

        Example:
            >>> list(model.compare_learners("on").index)
            ['orthogen', 'pi', 'ra', 'iptw', 'naive', 'linear']
        """
        outcomes = self.fitted.encoding.answers
        j = self.fitted.encoding.choose(outcome)
        scores = self.fitted.evidence.plans[self._plan(plan)].scores[j]
        rows = [asdict(score) for score in scores.values()]
        columns = ["crps", "se", "difference_se"]
        return pd.DataFrame(rows, pd.Index(list(scores), name="learner"), columns) * outcomes[j].scale

    def save(self, folder: str | PathLike[str], overwrite: bool = False) -> None:
        """Writes the model as JSON and safetensors. It holds no patient's row or id.

        Args:
            folder: It is made if need be.
            overwrite: Whether a model that is already there may be replaced.

        Example:
            >>> model.save("model", overwrite=True)
        """
        write_folder(Path(folder), to_saved(self.fitted), overwrite)

    def __repr__(self) -> str:
        state = "not fitted" if self._analysis is None else "fitted"
        return f"Estimator(plans={list(self.plans)}, learner='{self._request.method.name}', {state})"

    def _plan(self, name: object) -> str:
        return self.study.named(name)

    def _plans(self, plan: object, reference: object = None) -> list[str]:
        return [self._plan(plan)] if reference is None else [self._plan(plan), self._plan(reference)]

    def _at(self, at: At) -> At:
        return self._request.at if at is None else at

    def _asked(
        self,
        plans: list[str],
        at: At,
        below: float | None,
        above: float | None,
        outcome: str | None,
        or_event: bool,
    ) -> Asked:
        return Asked(plans, self._at(at), choose_threshold(below, above), outcome, or_event=or_event)

    def _population(self, panel: Panel | None, among: str | None, at: At = None) -> Population:
        among = choose_among(self._request.among if among is None else among)
        return self._fit.population(among, panel, self._at(at))

    @property
    def _fit(self) -> Analysis:
        if self._analysis is None:
            raise InputError("This Estimator has not been fitted. Call fit(panel) first.")
        return self._analysis

    @torch_threads(1)
    def _train(self, study: FittedStudy, panel: Panel, survey: Survey) -> FittedModel:
        with show_progress(Runtime(self._device), self._progress, QUIET_SECONDS) as runtime:
            return fit_model(study, panel, survey, runtime)


def answer(population: Population, asked: Asked, horizon: int | None, by: str | None) -> Any:
    if by is None:
        return population.estimate(asked, some_horizon(horizon))
    return table_by(population, by, asked, some_horizon(horizon))


def load(folder: str | PathLike[str], device: str = "auto", *, parts: Sequence[Any] = ()) -> Estimator:
    """Opens a saved model. It runs no code that the folder names.

    Args:
        folder: Where `Estimator.save` wrote it.
        device: `auto` takes a GPU when there is one.
        parts: Your own classes that it was fitted with: an encoder, a backbone or a whole method.
            They are matched by name, so they must still compute what they did.

    Returns:
        A fitted `Estimator`, which gives the same draws as the one that was saved.

    Example:
        >>> model.save("saved")
        >>> og.load("saved").average("on") == model.average("on")
        True
    """
    own = parts if isinstance(parts, Sequence) else [parts]
    model = from_saved(read_folder(Path(folder)), own, choose_device(device))
    estimator = Estimator(model.request.plans, device=device)
    estimator._request = model.request
    estimator._analysis = Analysis(model)
    return estimator
