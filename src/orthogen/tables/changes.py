"""Refuses a change to the natural treatment that leads where no patient is."""

import numpy as np
import torch
from torch import Tensor

from orthogen.data.cohort import UNKNOWN, Cohort
from orthogen.data.treatments import Treatment
from orthogen.errors import InputError
from orthogen.plans.choices import FIXED_DOSE, Choice
from orthogen.plans.plan import Plan
from orthogen.plans.rules import Rule
from orthogen.plans.vocabulary import Known

HEAP_SHARE = 0.05
LEAST_KEPT = 0.1  # of a heap's size, at the dose that it is moved to


def require_sound_change(plan: Plan, stage: int, rule: Rule, cohort: Cohort) -> None:
    rows = plan.faces(cohort, stage) & (cohort.treatments != UNKNOWN)
    known = rule.known(cohort)
    try:
        for treatment, choice in zip(rule.treatments, rule.choices, strict=True):
            if treatment.is_dose:
                require_no_pile(treatment, choice, known, rows)
            elif (lost := rows & (choice(known).sum(1) < 1 - 1e-4)).any():
                natural = treatment.levels[int(known.natural[treatment.name][lost][0])]
                raise InputError(
                    f"from a natural {treatment.name} of {natural} it leads to no level "
                    f'({", ".join(sorted(treatment.levels))}). Make an exception, as in "... if natural != '
                    f'{natural} else natural".'
                )
    except InputError as error:
        raise InputError(f"In plan '{plan.name}', step \"{rule.text[:80]}\": {error}") from None


def require_no_pile(dose: Treatment, choice: Choice, known: Known, rows: Tensor) -> None:
    """Neither a formula that gives all the same dose, nor one that moves a common dose to a rare one."""
    natural = known.natural[dose.name]
    raised = known._replace(natural={**known.natural, dose.name: natural + dose.scale})
    for change in choice.changes:
        if torch.isclose(change(known), change(raised), rtol=0, atol=1e-9 * dose.scale)[rows].any():
            raise InputError(FIXED_DOSE.format(name=dose.name))
    given = natural[rows].numpy()
    planned = choice(known)[rows, 0].numpy()
    if np.isinf(planned).any():
        raise InputError("it divides by zero.")
    if (planned < 0).any() and not (given < 0).any():
        raise InputError(
            f"it makes {dose.name} negative, which it never is. Make an exception, as in "
            '"natural - 1 if natural > 1 else natural".'
        )
    values, counts = np.unique(planned[~np.isnan(planned)], return_counts=True)
    for value, count in zip(
        values[counts > HEAP_SHARE * len(given)], counts[counts > HEAP_SHARE * len(given)], strict=True
    ):
        if np.isclose(given, value).sum() < LEAST_KEPT * count:
            common = np.median(given[planned == value])
            raise InputError(
                f"it gives {count / len(given):.0%} of rows the {dose.name} {value:g}, which hardly anyone "
                f'has. Leave the common dose as it is, as in "... if natural != {common:g} else natural".'
            )
