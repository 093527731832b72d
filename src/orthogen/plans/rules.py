"""Plans as users write them. A rule's text is parsed into a small tree, and never executed."""

import ast
import operator
import re
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, NamedTuple

import torch
from torch import Tensor

from orthogen.data.cohort import UNKNOWN, Cohort
from orthogen.data.limits import MAX_PLAN_STEPS, MAX_PLANS
from orthogen.errors import InputError, Problems
from orthogen.plans.plan import Plan, Policy
from orthogen.readers.cells import among, fold
from orthogen.readers.levels import label_key, match_levels

MAX_RULE_LENGTH = 500
UNDECIDED = 0.5  # between false and true, so that `and` is a minimum and `or` a maximum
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


@dataclass(frozen=True)
class Vocabulary:
    """The words that a plan may use.

    Attributes:
        treatment: The treatment's column.
        levels: Its levels, by code.
        columns: Those that a rule can read in a cohort's `state`, each with its levels or None for numbers.
        rates: For the columns whose future is known, how much each grows in a step: 0 for a static one.
    """

    treatment: str
    levels: list[str]
    columns: Mapping[str, list[str] | None]
    rates: Mapping[str, float] = field(default_factory=dict)


class Known(NamedTuple):
    """What a rule can read at some rows.

    Attributes:
        value: Of a column, and NaN where it is not known.
        missing: Whether a column has never been measured: 1, 0 or UNDECIDED.
    """

    rows: int
    value: Callable[[str], Tensor]
    missing: Callable[[str], Tensor]


Term = Callable[[Known], Tensor]


def constant(value: float) -> Term:
    return lambda known: torch.full((known.rows,), value, dtype=torch.float64)


def compared(compare: Callable[[Tensor, Tensor], Tensor], first: Term, second: Term) -> Term:
    def test(known: Known) -> Tensor:
        left = first(known)
        right = second(known)
        left = torch.where(torch.isclose(left, right, rtol=SAME, atol=0), right, left)
        return torch.where(left.isnan() | right.isnan(), UNDECIDED, compare(left, right).double())

    return test


def chosen(test: Term, then: Term, otherwise: Term) -> Term:
    def choice(known: Known) -> Tensor:
        truth = test(known)
        first = then(known)
        second = otherwise(known)
        level = torch.where(truth == 1, first, second)
        return torch.where((truth == UNDECIDED) & (first != second), UNKNOWN, level)

    return choice


class Rule:
    """`LEVEL if CONDITION else LEVEL-or-rule`, on the history at the rule's own step.

    It assigns UNKNOWN where its choice hangs on a column that the patient has not had measured.

    Attributes:
        reads: The columns whose values it compares.
        tests: Those that it asks `missing` of.
    """

    def __init__(self, text: str, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.levels = vocabulary.columns
        self.text = text
        self.reads: list[str] = []
        self.tests: list[str] = []
        self.quoted: list[str] = re.findall("`([^`]*)`", text)
        places = iter(range(len(self.quoted)))
        self.source = re.sub("`[^`]*`", lambda _: f" _quoted{next(places)} ", text).strip()
        self.codes: list[int] = []
        if len(text) > MAX_RULE_LENGTH:
            raise InputError(f"it is longer than {MAX_RULE_LENGTH} characters.")
        try:
            tree = ast.parse(self.source, mode="eval").body
            self.choice = self._choice(tree)
            self.form = ast.dump(tree), *self.quoted, *self.codes
        except (SyntaxError, RecursionError, OverflowError) as error:
            raise InputError('it is not a rule such as "1 if dbp < 50 else 0".') from error

    def __call__(self, cohort: Cohort) -> Tensor:
        return self.on(cohort.state, cohort.rows)

    def on(self, state: Mapping[str, Tensor], rows: int) -> Tensor:
        """The level for each of some rows with these values."""
        return self.choice(Known(rows, state.__getitem__, lambda name: state[name].isnan().double())).long()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Rule) and self.form == other.form

    def __hash__(self) -> int:
        return hash(self.form)

    @property
    def reads_clock(self) -> bool:
        return any(self.vocabulary.rates.get(name) for name in self.reads)

    def foreseen(self, cohort: Cohort, ahead: int, previous: int | None) -> Tensor:
        """The level that it is bound to assign so many steps after each row, or else UNKNOWN.

        Args:
            cohort: The patients.
            ahead: At least 1.
            previous: The level of the step just before it, if that is known.
        """
        vocabulary = self.vocabulary

        def value(name: str) -> Tensor:
            now = cohort.state[name]
            if name == vocabulary.treatment:
                return torch.full_like(now, torch.nan if previous is None else previous)
            return now + ahead * vocabulary.rates.get(name, torch.nan)

        def missing(name: str) -> Tensor:
            may_stay_blank = cohort.state[name].isnan() & (name != vocabulary.treatment)
            return UNDECIDED * may_stay_blank.double()

        return self.choice(Known(cohort.rows, value, missing)).long()

    def _choice(self, node: ast.expr) -> Term:
        if isinstance(node, ast.IfExp):
            return chosen(self._test(node.test), self._choice(node.body), self._choice(node.orelse))
        self.codes.append(level_of(self._word(node), self.vocabulary.levels, self.vocabulary.treatment))
        return constant(self.codes[-1])

    def _test(self, node: ast.expr) -> Term:
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            inner = self._test(node.operand)
            return lambda known: 1 - inner(known)
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and fold(node.func.id) == "missing":
            return self._missing(node)
        if isinstance(node, ast.BoolOp):
            tests = [self._test(value) for value in node.values]
            any_of = isinstance(node.op, ast.Or)
        elif isinstance(node, ast.Compare):
            pairs = zip([node.left, *node.comparators], node.ops, node.comparators, strict=False)
            tests = [self._comparison(*pair) for pair in pairs]
            any_of = False
        else:
            return self._comparison(node, ast.NotEq(), ast.Constant(0))
        join = torch.maximum if any_of else torch.minimum
        return lambda known: reduce(join, (test(known) for test in tests))

    def _missing(self, call: ast.Call) -> Term:
        name = self._column(call.args[0]) if len(call.args) == 1 and not call.keywords else None
        if name is None:
            raise InputError(f"missing() takes one column ({', '.join(self.levels)}).")
        self.tests.append(name)
        return lambda known: known.missing(name)

    def _values(self, name: str) -> Term:
        if name not in self.reads:
            self.reads.append(name)
        return lambda known: known.value(name)

    def _comparison(self, left: ast.expr, sign: ast.cmpop, right: ast.expr) -> Term:
        if type(sign) not in COMPARISONS:
            raise InputError("it may compare only with <, <=, >, >=, == and !=.")
        name = self._column(left)
        compare = COMPARISONS[type(sign)]
        levels = self.levels[name] if name else None
        if name is None or levels is None:
            return compared(compare, self._number(left), self._number(right))
        code = match_levels([self._word(right)], levels)[0]
        if not isinstance(sign, ast.Eq | ast.NotEq) or code is None:
            raise InputError(f"'{name}' can only be == or != one of its levels: {', '.join(levels)}.")
        self.codes.append(code)
        return compared(compare, self._values(name), constant(code))

    def _number(self, node: ast.expr) -> Term:
        if isinstance(node, ast.BinOp) and type(node.op) in ARITHMETIC:
            apply = ARITHMETIC[type(node.op)]
            first = self._number(node.left)
            second = self._number(node.right)
            return lambda known: apply(first(known), second(known))
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
            return self._number(ast.BinOp(ast.Constant(0), ast.Sub(), node.operand))
        if isinstance(node, ast.Constant) and isinstance(node.value, int | float):
            return constant(float(node.value))
        name = self._column(node)
        if name is not None and self.levels[name] is None:
            return self._values(name)
        if fold(self._word(node)) in ("yes", "no"):  # a yes/no column is read as 1/0
            return constant(fold(self._word(node)) == "yes")
        numeric = [column for column, levels in self.levels.items() if levels is None]
        raise InputError(f"'{self._word(node)}' is not a number that a rule can read ({', '.join(numeric)}).")

    def _column(self, node: ast.expr) -> str | None:
        if not isinstance(node, ast.Name | ast.Attribute):
            return None
        word = self._word(node)
        return word if word in self.levels else next((n for n in self.levels if fold(n) == fold(word)), None)

    def _word(self, node: ast.expr) -> str:
        if isinstance(node, ast.Name):
            quoted = {f"_quoted{i}": name for i, name in enumerate(self.quoted)}
            return quoted.get(node.id, node.id)
        if isinstance(node, ast.Attribute) and among(ast.unparse(node), self.levels):  # as in lab.value
            return ast.unparse(node)
        if isinstance(node, ast.Constant):  # the code 250.10 is not the number 250.1
            return (
                node.value if isinstance(node.value, str) else str(ast.get_source_segment(self.source, node))
            )
        if isinstance(node, ast.UnaryOp) and isinstance(node.operand, ast.Constant):
            return ast.unparse(node)
        raise InputError(f"'{ast.unparse(node)}' is not a column, a number or a level.")


def level_of(name: object, levels: list[str], treatment: str) -> int:
    code = match_levels([name], levels)[0]
    if code is None:
        raise InputError(f"'{name}' is not a level of '{treatment}' ({', '.join(sorted(levels))}).")
    return code


def is_rule(text: str, levels: list[str]) -> bool:
    return match_levels([text], levels) == [None] and bool(re.search(r"\bif\b|[<>=]", text))


def as_written(column: str) -> str:
    """A column's name as a rule has to spell it."""
    return column if column.isidentifier() else f"`{column}`"


def rules_of(plan: Plan) -> list[tuple[int, Rule]]:
    """Each stage that is a rule, with its number."""
    return [(stage, choice) for stage, choice in enumerate(plan.stages) if isinstance(choice, Rule)]


def same_steps(first: Sequence[str], second: Sequence[str]) -> bool:
    """Whether two plans are written the same, apart from letter case and spacing."""
    return list(map(label_key, first)) == list(map(label_key, second))


@contextmanager
def noted_in_plan(problems: Problems, name: str, text: str) -> Iterator[None]:
    with problems.noted():
        try:
            yield
        except InputError as error:
            raise InputError(f"In plan '{name}', step \"{text[:80]}\": {error}") from None


def is_list(steps: object) -> bool:
    """Also an array or a Series, and not a set, which has no order."""
    return hasattr(steps, "__len__") and not isinstance(steps, str | bytes | Mapping | Set)


def written_plans(plans: Mapping[str, Sequence[Any]]) -> dict[str, list[str]]:
    """Checks the plans' form, and turns each step into the text that a saved model keeps."""
    if not isinstance(plans, Mapping) or not 1 <= len(plans) <= MAX_PLANS:
        raise InputError(f'plans must name 1 to {MAX_PLANS} lists of steps, as in {{"on": [1, 1, 1]}}.')
    for name, steps in plans.items():
        if not is_list(steps) or not 1 <= len(steps) <= MAX_PLAN_STEPS:
            raise InputError(f"Plan '{name}' must be a list of 1 to {MAX_PLAN_STEPS} levels or rules.")
    return {str(name): [str(step) for step in steps] for name, steps in plans.items()}


def resolve_plan(name: str, written: Sequence[str], vocabulary: Vocabulary) -> Plan:
    problems = Problems()
    stages: list[int | Policy] = []
    for text in written:
        with noted_in_plan(problems, name, text):
            if is_rule(text, vocabulary.levels):
                stages.append(Rule(text, vocabulary))
            else:
                stages.append(level_of(text, vocabulary.levels, vocabulary.treatment))
    problems.raise_any()
    return Plan(name, tuple(stages))
