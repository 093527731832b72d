"""What each training patient adds to a population answer. None of it is ever saved."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from orthogen.inference.measures import Statistics
from orthogen.inference.population import Population, group_of
from orthogen.inference.questions import Asked, Statistic
from orthogen.inference.standing import Standing
from orthogen.inference.survey import Survey
from orthogen.inference.targeting import UNCOUNTED
from orthogen.tables.starts import POOLED

NO_ROWS = "holds no patient's row"


def counted_origins(survey: Survey, standing: Standing, plan: str) -> Tensor:
    """A mask of the plan's origins, with those that an answer is about."""
    group = group_of(survey, standing)
    column = standing.columns[plan]
    pooling = standing.slot == POOLED
    slots = group.slots_at(survey.targetings[group.plans[column]].origins, column, pooling)
    return slots == (0 if pooling else standing.slot)


def weights(population: Population, asked: Asked) -> pd.DataFrame:
    survey = population.patients(NO_ROWS)
    standing = population.standing(asked.plans, asked.at)
    targeting = survey.targetings[standing.places[0]]
    counted = counted_origins(survey, standing, asked.plans[0])
    rows = targeting.origins[counted.numpy()]
    layout = survey.cohort.layout
    encoding = survey.design.encoding
    index = survey.design.ids[layout.patient[rows]]
    if standing.slot == POOLED:
        times = np.array([encoding.timing.decision_time(step) for step in range(survey.cohort.steps)])
        index = pd.MultiIndex.from_arrays(
            [index, pd.Index(times[layout.step[rows]], name=encoding.roles.time)]
        )
    columns = {
        "weight": targeting.ratios[counted, -1],
        "uncapped": targeting.windows.uncapped_ratios[rows, -1],
    }
    return pd.DataFrame({name: values.double().numpy() for name, values in columns.items()}, index)


def influence(population: Population, asked: Asked) -> pd.Series:
    survey = population.patients(NO_ROWS)
    statistic = Statistic.of(population.model, asked)
    standing = population.standing(asked.plans, asked.at)
    population.require_recorded(statistic, standing.slot, population.horizon_of(asked, None))
    cohort = survey.cohort
    shares = torch.zeros(len(cohort), dtype=torch.float64)
    is_counted = torch.zeros(len(cohort), dtype=torch.bool)
    for sign, plan in zip((1, -1), asked.plans, strict=False):
        targeting = survey.targetings[standing.tally.plans[standing.columns[plan]]]
        counted = counted_origins(survey, standing, plan)
        slot = torch.where(counted, 0, UNCOUNTED)
        values, counts = Statistics(targeting, statistic.measure, statistic.cuts).influence(slot)
        errors = (values[:, 0] - counts * values.sum() / counts.sum()) / counts.sum()
        patient = cohort.patient[targeting.origins]
        shares.index_add_(0, patient, sign * statistic.factor * errors)
        is_counted[patient[counted]] = True
    values = shares[is_counted] * is_counted.sum()
    return pd.Series(values.numpy(), survey.design.ids[is_counted.numpy()], name="influence")
