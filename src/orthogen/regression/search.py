"""Grows a regression from a linear one. A term enters only on evidence that outweighs the search for it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from orthogen.regression.basis import ORDER, Basis, joined
from orthogen.regression.candidates import Dictionary, Shortlist, Tier
from orthogen.regression.penalised import GIVEN, VARIANCES, Posterior, Target, settle

MOST_IN_TIER = 80  # the others remain candidates
MOST_MODIFIERS = 16
MOST_GROWN_PARENTS = 8
ROUNDS = 3
ROWS_PER_EXTRA_ROUND = 15_000
MOST_IN_ROUND = 12
LENIENCE = 1.5  # a missed confounder is worse than a needless term
LEAST_EVIDENCE = 0.5
PRESENT_GROUP = 0
CONSTANT_VARIANCE = 400.0
TREATMENT_VARIANCE = 2.0
FIRST_VARIANCE = 0.05
TRIED_VARIANCES = torch.logspace(-6, math.log10(VARIANCES[1]), 24, dtype=torch.float64)


@dataclass(frozen=True)
class Found:
    """A regression's terms and their fit.

    Attributes:
        grown: How many of the last terms the search added to the linear ones.
    """

    basis: Basis
    posterior: Posterior
    group: Tensor
    grown: int


def merged(searches: Sequence[Found]) -> Found:
    """The first, with the terms that the others grew. They are not yet fitted together."""
    whole = searches[0]
    for found in searches[1:]:
        grown = slice(len(found.basis) - found.grown, None)
        variance = torch.cat([whole.posterior.variance, found.posterior.variance[grown]])
        whole = Found(
            basis=joined(whole.basis, found.basis.select(grown)),
            posterior=replace(
                whole.posterior, mean=pad(whole.posterior.mean, (0, found.grown)), variance=variance
            ),
            group=torch.cat([whole.group, found.group[grown] + whole.group.max() + 1]),
            grown=whole.grown + found.grown,
        )
    return whole


def as_terms(*factors: Tensor) -> Tensor:
    """Every product of one factor from each list, (terms, ORDER)."""
    products = torch.cartesian_prod(*factors).view(-1, len(factors))
    return pad(products, (0, ORDER - len(factors)))


def correlations(x: Tensor, target: Target) -> Tensor:
    """Their size, for each column."""
    residual = target.residuals(target.level.expand_as(target.y))[0].float()
    centred = x - x.mean(0)
    return (residual @ centred).abs() / (centred.norm(dim=0) * residual.norm()).clamp(min=1e-12)


def search(x: Tensor, tiers: Tensor, target: Target) -> Found:
    """`x` has standardised columns, (rows, columns), and `tiers` says what each is."""
    relevance = correlations(x, target)
    dictionary = Dictionary(x, tiers, relevance)
    ranked = relevance.argsort(descending=True, stable=True)
    ranked = ranked[dictionary.varies[ranked]]
    treatment, present, recent = (1 + ranked[tiers[ranked] == tier][:MOST_IN_TIER] for tier in list(Tier)[:3])
    modifiers = present[:MOST_MODIFIERS]
    given = torch.cat([torch.tensor([0]), treatment])
    parts = [as_terms(given), as_terms(present), as_terms(recent), as_terms(modifiers, treatment)]
    parts[-1] = parts[-1][:MOST_IN_TIER]
    terms = torch.cat(parts)
    linear = len(terms)
    group = torch.arange(GIVEN, len(parts) + GIVEN).repeat_interleave(torch.tensor(list(map(len, parts))))
    variance = torch.where(group == GIVEN, TREATMENT_VARIANCE, FIRST_VARIANCE)
    variance[0] = CONSTANT_VARIANCE
    design = dictionary.evaluate(terms).double()
    posterior = settle(design, target, group, Posterior.start(target, variance))
    standing = as_terms(torch.cat([given, modifiers]))
    for _ in range(ROUNDS + len(x) // ROWS_PER_EXTRA_ROUND):
        sizes = posterior.mean[linear:].abs() * design[:, linear:].std(0) if len(terms) > linear else None
        parents = standing if sizes is None else torch.cat([standing, grown_parents(terms[linear:], sizes)])
        parent_cost = torch.full((len(parents),), math.log(len(parents)) + 0.5)
        parent_cost[: len(given)] = math.log(len(given))
        additions = worth_adding(dictionary, design, target, posterior, parents, parent_cost)
        if not additions:
            break
        for new, prior in additions:
            terms = torch.cat([terms, new])
            group = pad(group, (0, len(new)), value=int(group.max()) + 1)
            posterior = replace(
                posterior,
                mean=pad(posterior.mean, (0, len(new))),
                variance=pad(posterior.variance, (0, len(new)), value=prior),
            )
        design = dictionary.evaluate(terms).double()
        posterior = settle(design, target, group, posterior)
    return Found(dictionary.factors.products(terms), posterior, group, len(terms) - linear)


def grown_parents(terms: Tensor, sizes: Tensor) -> Tensor:
    """The largest of those that have room for another factor."""
    terms = terms[sizes.argsort(descending=True, stable=True)]
    return terms[terms[:, -1] == 0][:MOST_GROWN_PARENTS]


def worth_adding(
    dictionary: Dictionary,
    design: Tensor,
    target: Target,
    posterior: Posterior,
    parents: Tensor,
    parent_cost: Tensor,
) -> list[tuple[Tensor, float]]:
    """Groups of terms with their prior variances. Each is judged given the model and those before it."""
    noise = posterior.noise
    residual, curvature = target.residuals(design @ posterior.mean)
    lists = dictionary.shortlists(parents, parent_cost, residual / math.sqrt(noise), curvature)
    terms = torch.cat([shortlist.terms.flatten(0, 1) for shortlist in lists])
    values = dictionary.evaluate(terms).double()
    weighted = design * curvature[:, None]
    shared = weighted.T @ values
    explained = torch.linalg.solve(design.T @ weighted + posterior.penalty.diag(), shared)
    information = (values.T @ (values * curvature[:, None]) - shared.T @ explained) / noise
    score = values.T @ residual / noise
    # Where a few large residuals make up a score, it is less sure than the model thinks.
    fresh = values.addmm_(design, explained, alpha=-1).square_()
    doubt = (residual.square() @ fresh / (noise * curvature @ fresh).clamp(min=1e-12)).clamp(min=1)
    additions = []
    for _ in range(MOST_IN_ROUND):
        margin, places, prior = best_group(lists, information, score / doubt.sqrt())
        if not margin > 0:
            break
        additions.append((terms[places], prior))
        own = information[places][:, places] + torch.eye(len(places)) / prior
        transfer = torch.linalg.solve(own, information[places]).T
        score = score - transfer @ score[places]
        information = information - transfer @ information[places]
    return additions


def best_group(lists: list[Shortlist], information: Tensor, score: Tensor) -> tuple[float, Tensor, float]:
    """By how much its log Bayes factor exceeds what is needed; its places; and its best prior variance."""
    contenders = []
    first = 0
    for terms, cost in lists:
        places = first + torch.arange(terms[..., 0].numel()).view(terms.shape[:2])
        first += places.numel()
        values, vectors = torch.linalg.eigh(information[places[..., None], places[:, None]])
        along = (score[places][:, None] @ vectors).square()
        tried = TRIED_VARIANCES[:, None]
        growth = 1 + tried * values[:, None].clamp(min=0)
        evidence, prior = (tried * along / growth - growth.log()).sum(-1).div(2).max(-1)
        margin, best = (evidence - (cost - LENIENCE).clamp(min=LEAST_EVIDENCE)).max(0)
        contenders.append((float(margin), places[best], float(TRIED_VARIANCES[prior[best]])))
    return max(contenders, key=lambda contender: contender[0])
