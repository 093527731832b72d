"""Conditions and numbers as users write them. A text is parsed into a small tree, and never executed."""

import ast
import operator
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import reduce
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from orthogen.data.cohort import Cohort
from orthogen.data.treatments import Treatment
from orthogen.errors import InputError
from orthogen.plans.vocabulary import PAST, UNDECIDED, Known, Vocabulary
from orthogen.readers.cells import among, fold
from orthogen.readers.levels import label_key, match_levels
from orthogen.readers.numbers import parse_number

NATURAL = "natural"
MAX_RULE_LENGTH = 500
SAME = 1e-7  # numbers this close, as a share of their size, differ by rounding alone
COMPARISONS: dict[type, Callable[[Tensor, Tensor], Tensor]] = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
ARITHMETIC: dict[type, Callable[[Tensor, Tensor], Tensor]] = {
    ast.Add: torch.add,
    ast.Sub: torch.sub,
    ast.Mult: torch.mul,
    ast.Div: torch.div,
}


Term = Callable[[Known], Tensor]


def constant(value: float) -> Term:
    return lambda known: known.filled(value)


def compared(compare: Callable[[Tensor, Tensor], Tensor], first: Term, second: Term) -> Term:
    def test(known: Known) -> Tensor:
        left = first(known)
        right = second(known)
        left = torch.where(torch.isclose(left, right, rtol=SAME, atol=0), right, left)
        return torch.where(left.isnan() | right.isnan(), UNDECIDED, compare(left, right).double())

    return test


def level_of(name: object, levels: list[str], treatment: str) -> int:
    code = match_levels([name], levels)[0]
    if code is None:
        raise InputError(f"'{name}' is not a level of '{treatment}' ({', '.join(sorted(levels))}).")
    return code


def level_values(treatment: Treatment) -> Tensor:
    """The number that each level is, or NaN."""
    numbers = [parse_number(label_key(level)) for level in treatment.levels]
    return torch.tensor([torch.nan if x is None else x for x in numbers], dtype=torch.float64)


def as_written(column: str) -> str:
    """A column's name as a rule has to spell it."""
    return column if column.isidentifier() else f"`{column}`"


class Expression:
    """Some text that reads a study's columns. With a `treatment`, it may read that one's `natural` value.

    Attributes:
        reads: The columns whose values it compares.
        tests: Those that it can do without, as by asking `missing` of them.
        codes: Of the levels that it names.
    """

    EXAMPLE = ""

    def __init__(self, text: str, vocabulary: Vocabulary, treatment: Treatment | None = None) -> None:
        if len(text) > MAX_RULE_LENGTH:
            raise InputError(f"it is longer than {MAX_RULE_LENGTH} characters.")
        self.text = text
        self.columns = vocabulary.columns
        self.treatments = vocabulary.treatments
        self.treatment = treatment
        self.reads: list[str] = []
        self.tests: list[str] = []
        self.codes: list[int] = []
        self.reads_natural = False
        self.reads_past = False
        self.quoted: list[str] = re.findall("`([^`]*)`", text)
        places = iter(range(len(self.quoted)))
        self.source = re.sub("`[^`]*`", lambda _: f" _quoted{next(places)} ", text).strip()

    @contextmanager
    def parsed(self) -> Iterator[ast.expr]:
        try:
            tree = ast.parse(self.source, mode="eval").body
            yield tree
            self.form = ast.dump(tree), *self.quoted, *self.codes
        except (SyntaxError, RecursionError, OverflowError) as error:
            raise InputError(
                f"it is not {self.EXAMPLE}. A name or level with spaces goes in backticks."
            ) from error

    def test(self, node: ast.expr) -> Term:
        """1, 0 or UNDECIDED."""
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            inner = self.test(node.operand)
            return lambda known: 1 - inner(known)
        if (argument := argument_of(node, "missing")) is not None:
            return self._missing(argument)
        if (argument := argument_of(node, "taking")) is not None:
            return self._taking(argument)
        if argument_of(node, "chance") is not None:
            raise InputError('chance() must be a whole condition, as in "1 if chance(0.3) else 0".')
        if isinstance(node, ast.BoolOp):
            tests = [self.test(value) for value in node.values]
            any_of = isinstance(node.op, ast.Or)
        elif isinstance(node, ast.Compare):
            pairs = zip([node.left, *node.comparators], node.ops, node.comparators, strict=False)
            tests = [self._comparison(*pair) for pair in pairs]
            any_of = False
        else:
            return self._comparison(node, ast.NotEq(), ast.Constant(0))
        join = torch.maximum if any_of else torch.minimum
        return lambda known: reduce(join, (test(known) for test in tests))

    def number(self, node: ast.expr) -> Term:
        if isinstance(node, ast.BinOp) and type(node.op) in ARITHMETIC:
            apply = ARITHMETIC[type(node.op)]
            first = self.number(node.left)
            second = self.number(node.right)
            return lambda known: apply(first(known), second(known))
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
            return self.number(ast.BinOp(ast.Constant(0), ast.Sub(), node.operand))
        if isinstance(node, ast.Constant) and isinstance(node.value, int | float):
            return constant(float(node.value))
        for summary in PAST:
            if (argument := argument_of(node, summary)) is not None:
                return self._past(summary, argument)
        if self.is_natural(node):
            return self._natural_number()
        name = self._column(node)
        if name is not None and self.columns[name] is None:
            return self._values(name)
        if fold(self.word(node)) in ("yes", "no"):  # a yes/no column is read as 1/0
            return constant(fold(self.word(node)) == "yes")
        numeric = [column for column, levels in self.columns.items() if levels is None]
        raise InputError(f"'{self.word(node)}' is not a number that a rule can read ({', '.join(numeric)}).")

    def is_natural(self, node: ast.AST) -> bool:
        """A level of that name keeps its meaning."""
        is_word = isinstance(node, ast.Name) and fold(node.id) == NATURAL
        return is_word and self.treatment is not None and not among(NATURAL, self.treatment.levels)

    def natural(self) -> Term:
        """The level's code, or the dose."""
        assert self.treatment is not None
        name = self.treatment.name
        self.reads_natural = True
        return lambda known: known.natural[name] if known.natural else known.filled(torch.nan)

    def word(self, node: ast.expr) -> str:
        if isinstance(node, ast.Name):
            quoted = {f"_quoted{i}": name for i, name in enumerate(self.quoted)}
            return quoted.get(node.id, node.id)
        if isinstance(node, ast.Attribute) and among(ast.unparse(node), self.columns):  # as in lab.value
            return ast.unparse(node)
        if isinstance(node, ast.Constant):  # the code 250.10 is not the number 250.1
            return (
                node.value if isinstance(node.value, str) else str(ast.get_source_segment(self.source, node))
            )
        if isinstance(node, ast.UnaryOp) and isinstance(node.operand, ast.Constant):
            return ast.unparse(node)
        raise InputError(f"'{ast.unparse(node)}' is not a column, a number or a level.")

    def _natural_number(self) -> Term:
        assert self.treatment is not None
        natural = self.natural()
        if self.treatment.is_dose:
            return natural
        values = level_values(self.treatment)
        if values.isnan().sum() > 1:  # the rare levels share one that is no number
            raise InputError(
                f"the levels of '{self.treatment.name}' are words, so natural is only == or != one."
            )
        values = torch.cat([values, torch.tensor([torch.nan])])
        return lambda known: values[natural(known).nan_to_num(-1).long()]

    def _missing(self, argument: ast.expr) -> Term:
        name = self._column(argument)
        if name is None:
            raise InputError(f"missing() takes one column ({', '.join(self.columns)}).")
        self.tests.append(name)
        return lambda known: known.missing(name)

    def _taking(self, argument: ast.expr) -> Term:
        """Whether the previous row had this level. One that is not recorded did not."""
        treatment, *others = [self.treatment] if self.treatment else self.treatments
        if others or treatment.is_dose:
            raise InputError(
                "taking() needs one treatment with levels. Compare the treatment's column instead."
            )
        name = treatment.name
        self.codes.append(level_of(self.word(argument), treatment.levels, name))
        self.tests.append(name)
        same = compared(operator.eq, lambda known: known.value(name), constant(self.codes[-1]))
        return lambda known: torch.minimum(same(known), 1 - known.missing(name))

    def _past(self, summary: str, argument: ast.expr) -> Term:
        if any(map(self.is_natural, ast.walk(argument))):
            raise InputError(f"{summary}() cannot read natural. The treatment's column holds what was given.")
        self.reads_past = True
        earlier, self.reads = self.reads, []
        values = self.test(argument) if summary == "count" else self.number(argument)
        columns = self.reads
        self.reads = list(dict.fromkeys(earlier + columns))
        if summary == "count":
            return lambda known: known.past(summary, (values(known) == 1).double(), columns)
        return lambda known: known.past(summary, values(known), columns)

    def _values(self, name: str) -> Term:
        if name not in self.reads:
            self.reads.append(name)
        return lambda known: known.value(name)

    def _comparison(self, left: ast.expr, sign: ast.cmpop, right: ast.expr) -> Term:
        if type(sign) not in COMPARISONS:
            raise InputError("it may compare only with <, <=, >, >=, == and !=.")
        compare = COMPARISONS[type(sign)]
        is_equality = isinstance(sign, ast.Eq | ast.NotEq)
        name = self._column(left)
        levels = self.columns[name] if name else None
        if self.is_natural(left) and is_equality and self.treatment and not self.treatment.is_dose:
            self.codes.append(level_of(self.word(right), self.treatment.levels, self.treatment.name))
            return compared(compare, self.natural(), constant(self.codes[-1]))
        if name is None or levels is None:
            return compared(compare, self.number(left), self.number(right))
        code = match_levels([self.word(right)], levels)[0]
        if not is_equality or code is None:
            raise InputError(f"'{name}' can only be == or != one of its levels: {', '.join(levels)}.")
        self.codes.append(code)
        return compared(compare, self._values(name), constant(code))

    def _column(self, node: ast.expr) -> str | None:
        if not isinstance(node, ast.Name | ast.Attribute) or self.is_natural(node):
            return None
        word = self.word(node)
        return (
            word if word in self.columns else next((n for n in self.columns if fold(n) == fold(word)), None)
        )


def argument_of(node: ast.expr, function: str) -> ast.expr | None:
    """None unless the node is a call of this function."""
    if not (
        isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and fold(node.func.id) == function
    ):
        return None
    if len(node.args) != 1 or node.keywords:
        raise InputError(f"{function}() takes one column or value.")
    return node.args[0]


class Condition(Expression):
    """Something that holds of a patient at a row, or does not."""

    EXAMPLE = 'a condition such as "age > 65"'

    def __init__(self, text: str, vocabulary: Vocabulary) -> None:
        super().__init__(text, vocabulary)
        with self.parsed() as tree:
            self._holds = self.test(tree)
        self._known: WeakKeyDictionary[Cohort, Tensor] = WeakKeyDictionary()

    def truth(self, cohort: Cohort) -> Tensor:
        """1, 0, or UNDECIDED where it hangs on a blank."""
        if cohort not in self._known:
            self._known[cohort] = self._holds(Known.of(cohort.state, cohort.rows, cohort)).half()
        return self._known[cohort]

    def __call__(self, cohort: Cohort) -> Tensor:
        return self.truth(cohort) == 1
