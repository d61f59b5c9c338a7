"""Where on a grid of hypercubes each branch of a piecewise sympy expression holds."""

import math
import operator
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from functools import reduce

import numpy as np
import sympy
from sympy.core.relational import Relational
from sympy.logic.boolalg import BooleanAtom, BooleanFunction

from ..bases import States
from ..limits import check_coefficients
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


class Grid:
    """The hypercubes within which none of `comparisons` changes its truth.

    The axis of a continuous variable runs over the whole line: a cell below its first cut, a cell from
    each cut on, and then its atoms.

    Parameters
    ----------
    nodes : dict
        The variable that each symbol's name stands for, in the order of the axes.
    discrete : dict
        The states of some of those names.
    comparisons : sequence of Relational
    points : collection of (name, number)
        Where an equation marks a cell of one point, and no atom.

    Attributes
    ----------
    cuts : dict
        For each continuous name, the lower edges in order, each with the threshold that gave it.
    atoms : dict
        For each continuous name, the values that it is said to equal.
    """

    def __init__(
        self,
        nodes: Mapping[str, Hashable],
        discrete: Mapping[str, States],
        comparisons: Sequence[Relational],
        points: Collection[tuple[str, float]] = (),
    ) -> None:
        self.nodes, self.discrete, self.names = nodes, discrete, list(nodes)
        self.states = {
            name: list(state_atoms(sympy.Symbol(name), axis.names).values())
            for name, axis in discrete.items()
        }
        self._tests = {test: self._solved(test) for test in comparisons if not state_test(test, discrete)}
        cuts: dict[str, dict[float, float]] = {name: {} for name in nodes if name not in discrete}
        atoms: dict[str, set[float]] = {name: set() for name in cuts}
        for name, sign, threshold in self._tests.values():
            if name in discrete or math.isinf(threshold):
                continue
            if sign in ("==", "!=") and (name, threshold) not in points:
                atoms[name].add(threshold)
                continue
            if sign not in (">", "<="):
                cuts[name][threshold] = threshold
            if sign not in ("<", ">="):
                cuts[name].setdefault(math.nextafter(threshold, math.inf), threshold)
        self.cuts = {name: dict(sorted(edges.items())) for name, edges in cuts.items()}
        self.atoms = {name: sorted(values) for name, values in atoms.items()}
        self.shape = tuple(
            discrete[name].size if name in discrete else 1 + len(cuts[name]) + len(atoms[name])
            for name in nodes
        )
        check_coefficients(math.prod(self.shape), "This expression", "Write it as several smaller factors.")
        # A cell is like its lower edge.
        self._points = {
            name: np.r_[-np.finfo(float).max, list(own), self.atoms[name]] for name, own in self.cuts.items()
        }

    @property
    def open_ends(self) -> set[tuple[str, float]]:
        """The (name, number) at which a strict comparison leaves the number out."""
        return {(name, threshold) for name, sign, threshold in self._tests.values() if sign in ("<", ">")}

    def _solved(self, comparison: Relational) -> tuple[str, str, float]:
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

    def _along(self, name: str, truths: np.ndarray) -> np.ndarray:
        return truths.reshape([-1 if other == name else 1 for other in self.names])

    def _numbers(self, name: str) -> list[sympy.Number]:
        if not all(state.is_Number for state in self.states[name]):
            raise ValueError(
                f"{self.nodes[name]!r} is used as a number, but its states are {self.discrete[name]}. "
                "Test it with Eq, or give a dict with an expression for each state."
            )
        return self.states[name]

    def _compared(self, name: str, sign: str, threshold: float) -> np.ndarray:
        if name in self.discrete:
            return self._along(name, _COMPARE[sign](np.array(self._numbers(name), float), threshold))
        truths = _COMPARE[sign](self._points[name], threshold)
        if sign in ("==", "!=") and threshold in self.atoms[name]:
            # A cell never equals a number.
            truths[: 1 + len(self.cuts[name])] = sign == "!="
        return self._along(name, truths)

    def at_state(self, name: str, code: int) -> np.ndarray:
        """Return a mask of the hypercubes in which a discrete variable has its `code`-th state."""
        return self._along(name, np.arange(self.discrete[name].size) == code)

    def _is_state(self, name: str, state: sympy.Basic) -> np.ndarray:
        if state in self.states[name]:
            return self.at_state(name, self.states[name].index(state))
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
