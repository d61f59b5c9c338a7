"""Where on a grid of hypercubes each branch of a piecewise sympy expression holds."""

import math
import operator
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np
import sympy
from sympy.core.relational import Relational
from sympy.logic.boolalg import BooleanAtom, BooleanFunction

from ..bases import States
from .expand import linear_form
from .names import state_atoms

WAY_OUT = "To approximate any other distribution, use DistributionCPD."
_COMPARE = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}


def _step(x: sympy.Expr, below: sympy.Expr, at: sympy.Expr) -> sympy.Expr:
    return sympy.Piecewise((below, x < 0), (1, x > 0), (at, True))


def _extreme(order: type[Relational], *values: sympy.Expr) -> sympy.Expr:
    return reduce(lambda a, b: sympy.Piecewise((a, order(a, b)), (b, True)), values)


_REWRITES: dict[type, Callable[..., sympy.Basic]] = {
    sympy.Abs: lambda x: sympy.Piecewise((-x, x < 0), (x, True)),
    sympy.Heaviside: lambda x, at: _step(x, 0, at),
    sympy.sign: lambda x: _step(x, -1, 0),
    sympy.Min: lambda *values: _extreme(sympy.Lt, *values),
    sympy.Max: lambda *values: _extreme(sympy.Gt, *values),
    sympy.Contains: lambda x, members: members.as_relational(x),
}


def as_piecewise(expression: sympy.Expr) -> sympy.Expr:
    """Write ``Abs``, ``Min`` and their like with ``Piecewise`` and comparisons alone."""
    return expression.replace(
        lambda part: type(part) in _REWRITES, lambda part: _REWRITES[type(part)](*part.args)
    )


def state_test(comparison: Relational, discrete: Mapping[str, States]) -> tuple[str, sympy.Basic] | None:
    """Return the name of the symbol and the state, if `comparison` tests a discrete variable for one."""
    if comparison.rel_op in ("==", "!="):
        for symbol, state in (comparison.args, comparison.args[::-1]):
            if symbol.is_Symbol and symbol.name in discrete:
                return symbol.name, state
    return None


def _solved(comparison: Relational) -> tuple[str, str, float]:
    """Rearrange a comparison as (name of a symbol, sign, number)."""
    for form in (comparison, comparison.reversed):
        if form.lhs.is_Symbol and form.rhs.is_number and form.rhs.is_extended_real:
            return form.lhs.name, form.rel_op, float(form.rhs)
    names = list({symbol.name for symbol in comparison.free_symbols})
    try:
        (slope,), intercept = linear_form(comparison.lhs - comparison.rhs, names)
        form = comparison if slope > 0 else comparison.reversed
        return names[0], form.rel_op, float(-intercept / slope)
    except (ValueError, TypeError, ZeroDivisionError):
        raise ValueError(
            f"The condition {comparison} must compare one variable with a number, or one that is in "
            f"state_names with a state, so that the pieces are hypercubes. {WAY_OUT}"
        ) from None


class Line(NamedTuple):
    """The real line in cells: their lower edges, each with the threshold that gave it; atoms; and a point in each."""

    cuts: dict[float, float]
    atoms: list[float]
    samples: np.ndarray


@dataclass(frozen=True)
class Grid:
    """The hypercubes within which none of `comparisons` changes its truth.

    The axis of a continuous variable runs over the whole line: a cell below its first cut, a cell from
    each cut on, and then its atoms.

    Attributes
    ----------
    nodes : dict
        The variable that each symbol's name stands for, in the order of the axes.
    discrete : dict
        The states of some of those names.
    comparisons : sequence of Relational
    points : collection of (name, number)
        Where an equation marks a cell of one point, and no atom.
    """

    nodes: Mapping[str, Hashable]
    discrete: Mapping[str, States]
    comparisons: Sequence[Relational]
    points: Collection[tuple[str, float]] = ()

    @cached_property
    def _tests(self) -> dict[Relational, tuple[str, str, float]]:
        return {test: _solved(test) for test in self.comparisons if not state_test(test, self.discrete)}

    @cached_property
    def _states(self) -> dict[str, list[sympy.Basic]]:
        return {
            v: list(state_atoms(sympy.Symbol(v), axis.names).values()) for v, axis in self.discrete.items()
        }

    @cached_property
    def lines(self) -> dict[str, Line]:
        """The axis of each continuous name."""
        return {name: self._line(name) for name in self.nodes if name not in self.discrete}

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """The number of states, or of cells and atoms, along each axis."""
        return tuple(
            len(self.lines[v].samples) if v in self.lines else self.discrete[v].size for v in self.nodes
        )

    def _line(self, name: str) -> Line:
        cuts, atoms = {}, set()
        for tested, sign, threshold in self._tests.values():
            if tested != name or math.isinf(threshold):
                continue
            if sign in ("==", "!=") and (name, threshold) not in self.points:
                atoms.add(threshold)
                continue
            # A cell holds its lower edge, so "x > t" cuts at the float after t.
            if sign not in (">", "<="):
                cuts[threshold] = threshold
            if sign not in ("<", ">="):
                cuts.setdefault(math.nextafter(threshold, math.inf), threshold)
        samples = np.array([-np.finfo(float).max, *sorted(cuts), *sorted(atoms)])
        return Line(dict(sorted(cuts.items())), sorted(atoms), samples)

    @property
    def open_ends(self) -> set[tuple[str, float]]:
        """The (name, number) at which a strict comparison leaves the number out."""
        return {(name, threshold) for name, sign, threshold in self._tests.values() if sign in ("<", ">")}

    def _along(self, name: str, truths: np.ndarray) -> np.ndarray:
        return truths.reshape([-1 if other == name else 1 for other in self.nodes])

    def _numbers(self, name: str) -> list[sympy.Number]:
        if not all(state.is_Number for state in self._states[name]):
            raise ValueError(
                f"{self.nodes[name]!r} is used as a number, but its states are {self.discrete[name]}. "
                "Test it with Eq, or give a dict with an expression for each state."
            )
        return self._states[name]

    def _compared(self, name: str, sign: str, threshold: float) -> np.ndarray:
        if name in self.discrete:
            return self._along(name, _COMPARE[sign](np.array(self._numbers(name), float), threshold))
        truths = _COMPARE[sign](self.lines[name].samples, threshold)
        if sign in ("==", "!=") and threshold in self.lines[name].atoms:
            # A cell never equals a number.
            truths[: 1 + len(self.lines[name].cuts)] = sign == "!="
        return self._along(name, truths)

    def at_state(self, name: str, code: int) -> np.ndarray:
        """Return a mask of the hypercubes in which a discrete variable has its `code`-th state."""
        return self._along(name, np.arange(self.discrete[name].size) == code)

    def _is_state(self, name: str, state: sympy.Basic) -> np.ndarray:
        if state in self._states[name]:
            return self.at_state(name, self._states[name].index(state))
        value = float(state) if state.is_Number else getattr(state, "name", str(state))
        return self.at_state(name, self.discrete[name].code(value, self.nodes[name]))

    def truth(self, condition: sympy.Basic) -> np.ndarray:
        """Return a mask, which broadcasts to the grid, of where `condition` holds."""
        if condition in self._tests:
            return self._compared(*self._tests[condition])
        if isinstance(condition, BooleanAtom):
            return np.array(bool(condition))
        if isinstance(condition, sympy.And | sympy.Or):
            join = np.logical_and if isinstance(condition, sympy.And) else np.logical_or
            return reduce(join, map(self.truth, condition.args))
        if isinstance(condition, sympy.Not):
            return ~self.truth(condition.args[0])
        if isinstance(condition, Relational) and condition.negated in self._tests:
            return ~self.truth(condition.negated)
        if isinstance(condition, BooleanFunction):
            return self.truth(condition.to_nnf(simplify=False))
        if isinstance(condition, Relational) and (test := state_test(condition, self.discrete)):
            return self._is_state(*test) ^ (condition.rel_op == "!=")
        if condition.is_Symbol and condition.name in self.discrete:
            return self._is_state(condition.name, sympy.true)
        raise ValueError(f"The condition {condition} must compare one variable with a number. {WAY_OUT}")

    def branches(self, expression: sympy.Expr, where: np.ndarray) -> Iterator[tuple[sympy.Expr, np.ndarray]]:
        """Yield each smooth function that `expression` equals within the mask `where`, with its own mask."""
        if not where.any():
            return
        if isinstance(expression, sympy.Piecewise):
            for branch, condition in expression.args:
                holds = self.truth(condition)
                yield from self.branches(branch, where & holds)
                where = where & ~holds
            yield from self.branches(sympy.S.Zero, where)
            return
        for part in sympy.preorder_traversal(expression):
            if isinstance(part, sympy.Piecewise):
                choices = list(self.branches(part, where))
            elif part.is_Symbol and part.name in self.discrete:
                numbers = enumerate(self._numbers(part.name))
                choices = [(number, where & self.at_state(part.name, code)) for code, number in numbers]
            else:
                continue
            for choice, mask in choices:
                yield from self.branches(expression.xreplace({part: choice}), mask)
            return
        yield expression, where
