"""What one step gives of one treatment: a level, the natural one, a change to that, or a rule among those."""

import ast

import torch
from torch import Tensor
from torch.nn.functional import pad

from orthogen.data.treatments import Treatment
from orthogen.errors import InputError
from orthogen.plans.expressions import SAME, Expression, Term, argument_of, level_of, level_values
from orthogen.plans.vocabulary import UNDECIDED, Known, Vocabulary
from orthogen.readers.levels import match_levels

FIXED_DOSE = (
    "it gives a fixed dose of '{name}'. As a rule too few have just one dose for an answer to have a valid "
    'interval. Shift or scale it, as in "natural + 0.5". Or cut it into levels, with resample or in your '
    "table, and leave it out of doses."
)


class Choice(Expression):
    """Called, it gives each level's chance, (rows, levels); or for a dose, that, (rows, 1).

    Both are NaN where it is undecided. The chances sum to 0 where a change leads to no level.

    Attributes:
        level: Its code, if it is just one.
        is_random: Whether it draws lots.
        is_usual: Whether it is just `natural`.
        changes: For a dose, each formula that it may apply.
    """

    EXAMPLE = 'a rule such as "1 if dbp < 50 else 0"'

    def __init__(self, text: str, vocabulary: Vocabulary, treatment: Treatment) -> None:
        super().__init__(text, vocabulary, treatment)
        self.own = treatment
        self.is_random = False
        self.is_usual = False
        self.changes: list[Term] = []
        self.level = None if treatment.is_dose else match_levels([text], treatment.levels)[0]
        if self.level is not None:
            self.form = ("", self.level)
            self._gives = self._fixed(self.level)
            return
        with self.parsed() as tree:
            self._gives = self._choice(tree)
            self.is_usual = self.is_natural(tree)

    def __call__(self, known: Known) -> Tensor:
        return self._gives(known)

    def _choice(self, node: ast.expr) -> Term:
        if isinstance(node, ast.IfExp):
            then = self._choice(node.body)
            otherwise = self._choice(node.orelse)
            chance = argument_of(node.test, "chance")
            if chance is None:
                return chosen(self.test(node.test), then, otherwise)
            return self._drawn(chance, then, otherwise)
        is_change = any(map(self.is_natural, ast.walk(node)))
        if self.own.is_dose:
            return self._dose(node, is_change)
        if self.is_natural(node):
            natural = self.natural()
            return lambda known: matching(natural(known), torch.arange(len(self.own.levels)).double())
        if is_change:
            value = self.number(node)
            return lambda known: matching(value(known), level_values(self.own))
        self.codes.append(level_of(self.word(node), self.own.levels, self.own.name))
        return self._fixed(self.codes[-1])

    def _fixed(self, level: int) -> Term:
        shares = pad(torch.ones(1), (level, len(self.own.levels) - level - 1))
        return lambda known: shares.expand(known.rows, -1)

    def _dose(self, node: ast.expr, is_change: bool) -> Term:
        if not is_change:
            raise InputError(FIXED_DOSE.format(name=self.own.name))
        value = self.number(node)
        self.changes.append(value)
        return lambda known: value(known)[:, None]

    def _drawn(self, argument: ast.expr, then: Term, otherwise: Term) -> Term:
        if self.own.is_dose:
            raise InputError("chance() is for levels. A dose is shifted or scaled.")
        self.is_random = True
        chance = self.number(argument)

        def mixed(known: Known) -> Tensor:
            share = chance(known)[:, None].float()
            if ((share < 0) | (share > 1)).any():
                raise InputError(f"chance({ast.unparse(argument)}) must lie between 0 and 1.")
            first = then(known)
            second = otherwise(known)
            return torch.where(
                share == 1, first, torch.where(share == 0, second, torch.lerp(second, first, share))
            )

        return mixed


def matching(values: Tensor, of_levels: Tensor) -> Tensor:
    same = torch.isclose(values[:, None], of_levels, rtol=SAME, atol=SAME).float()
    return same.masked_fill(values.isnan()[:, None], torch.nan)


def chosen(test: Term, then: Term, otherwise: Term) -> Term:
    def choice(known: Known) -> Tensor:
        truth = test(known)[:, None]
        first = then(known)
        second = otherwise(known)
        hangs = (truth == UNDECIDED) & (first != second).any(1, keepdim=True)
        return torch.where(truth == 1, first, second).masked_fill(hangs, torch.nan)

    return choice
