"""From a table of coefficients to sympy and LaTeX, one hypercube at a time."""

import decimal
import math
from collections.abc import Hashable, Iterator, Sequence
from decimal import Decimal
from fractions import Fraction
from functools import cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import sympy
from numpy.polynomial.polynomial import polyval

from .. import limits
from ..bases import Basis, States
from ..bases.cells import polynomial_order
from ..engine.terms import Term, along
from .names import state_atoms, symbols
from .powers import ROUNDING, chopped, in_powers, tidied
from .sides import Origin, Side, scaled, shared_digits, summed

# How much larger than a polynomial its terms may be before floating point needs a nearer origin,
_SHIFT_ABOVE = 1_000
# and before it needs a smaller cell.
_SPLIT_ABOVE = 100_000
SHOWN = 12
"""Pieces in a short display."""
# A field builds a whole mpmath context, which costs more than a piece.
_reals = cache(lambda digits: sympy.RealField(dps=digits))


class Piece(NamedTuple):
    """A hypercube and the function on it.

    Attributes
    ----------
    region : dict
        For each variable its state, its ``sympy.Interval``, or the ``sympy.FiniteSet`` of an atom. An
        atom holds a probability, not a density, and is left out of any interval around it.
    function : sympy.Poly
        An expression if it has exponentials, and a number if no variable is continuous.
    """

    region: dict[Hashable, Any]
    function: sympy.Poly | sympy.Expr


class _Part(NamedTuple):
    """The polynomial that multiplies one exponential: its Legendre series, and a bound on its size."""

    growth: list[sympy.Expr]
    series: np.ndarray
    size: Decimal

    def origins(self, sides: Sequence[Side]) -> tuple[list[Origin], Decimal]:
        """Return the plainest origins about which the powers do not cancel much, and how much they do."""
        for choice in range(3):
            origins = [side.origin(choice) for side in sides]
            bound: Any = abs(in_powers(self.series, [origin.table for origin in origins]))
            for origin in origins:
                bound = polyval(np.array(origin.reach), bound)
            if bound <= _SHIFT_ABOVE * self.size:
                break
        return origins, bound / self.size

    def coefficients(self, origins: Sequence[Origin], digits: int) -> dict[tuple[int, ...], sympy.Number]:
        tables = [origin.table for origin in origins]
        tidy = tidied(in_powers(self.series, tables), tables, self.size * Decimal(ROUNDING))
        return {
            index: sympy.Rational(value) if isinstance(value, Fraction) else sympy.Float(f"{value:e}", digits)
            for index, value in tidy.items()
        }

    def expression(self, origins: Sequence[Origin], digits: int) -> sympy.Expr:
        monomials = [
            scaled(value, [origin.power(degree) for origin, degree in zip(origins, index) if degree])
            for index, value in self.coefficients(origins, digits).items()
        ]
        coefficient, rest = summed(monomials).as_coeff_Mul()
        factors = [part for part in (*sympy.Mul.make_args(rest), *self.growth) if part != 1]
        return scaled(coefficient, factors)


class Pieces(Sequence[Piece]):
    """The pieces of a term, each worked out when it is asked for."""

    def __init__(self, term: Term) -> None:
        self._term = term
        self._symbols = list(symbols(term.variables).values())
        self._bases = {at: axis for at, axis in enumerate(term.axes) if isinstance(axis, Basis)}
        self._shape = [
            axis.size if isinstance(axis, States) else len(axis.edges) - 1 + len(axis.recording.atoms)
            for axis in term.axes
        ]
        self._equations = {
            at: [sympy.Eq(symbol, atom, evaluate=False) for atom in state_atoms(symbol, axis.names).values()]
            for at, (symbol, axis) in enumerate(zip(self._symbols, term.axes))
            if isinstance(axis, States)
        }
        # Enough for raw powers to cancel, as they do when sympy expands or integrates a piece.
        lost = sum(polynomial_order(basis) * (shared_digits(basis) + 1.1) for basis in self._bases.values())
        self._digits = 17 + math.ceil(lost)
        self._context = decimal.Context(self._digits + 20, Emin=decimal.MIN_EMIN, Emax=decimal.MAX_EMAX)
        self._cache: dict[tuple[int, int], Side] = {}

    def __len__(self) -> int:
        return math.prod(self._shape)

    def __repr__(self) -> str:
        shown = ",\n ".join(map(repr, self[:SHOWN]))
        return f"[{shown},\n ... {len(self) - SHOWN} more]" if len(self) > SHOWN else f"[{shown}]"

    def __getitem__(self, index: Any) -> Any:
        numbers = range(len(self))[index]
        if isinstance(numbers, range):
            return [self[number] for number in numbers]
        cube = tuple(map(int, np.unravel_index(numbers, self._shape))) if self._shape else ()
        sides = self._sides(cube)
        remaining = iter(sides)
        region = {
            variable: axis.names[code] if isinstance(axis, States) else next(remaining).region
            for variable, axis, code in zip(self._term.variables, self._term.axes, cube)
        }
        with decimal.localcontext(self._context):
            return Piece(region, self._function(self._parts(cube), sides))

    def _function(self, parts: Sequence[_Part], sides: Sequence[Side]) -> sympy.Poly | sympy.Expr:
        if not sides or any(part.growth for part in parts):
            return sympy.Add(*(part.expression(part.origins(sides)[0], self._digits) for part in parts))
        coefficients = parts[0].coefficients([side.raw for side in sides], self._digits) if parts else {}
        exact = all(value.is_Rational for value in coefficients.values())
        domain = None if exact else _reals(self._digits)
        return sympy.Poly.from_dict(coefficients, *(side.symbol for side in sides), domain=domain)

    def _sides(self, cube: Sequence[int]) -> list[Side]:
        for at, basis in self._bases.items():
            if (at, cube[at]) not in self._cache:
                self._cache[at, cube[at]] = Side(basis, self._symbols[at], cube[at], self._digits)
        return [self._cache[at, cube[at]] for at in self._bases]

    def _parts(self, cube: Sequence[int]) -> list[_Part]:
        """Return the polynomials of a hypercube that are not zero, reading only its own coefficients."""
        sides = self._sides(cube)
        states = tuple(slice(None) if at in self._bases else code for at, code in enumerate(cube))
        block = self._term.coefs[states][np.ix_(*(side.series[0] for side in sides))]
        shape: list[int] = []
        for at, side in enumerate(sides):
            block = along(block, at, side.series[1])
            shape += [len(side.rates), block.shape[at] // len(side.rates)]
        block, parts = block.reshape(shape), []
        for which in product(*(range(len(side.rates)) for side in sides)):
            series = block[tuple(index for rate in which for index in (rate, slice(None)))]
            if size := float(abs(series).sum()):
                exponents = [side.exponent(side.rates[rate]) for side, rate in zip(sides, which)]
                growth = [sympy.exp(exponent, evaluate=False) for exponent, _ in exponents if exponent != 0]
                scale: Any = sum((excess for _, excess in exponents), Decimal(0)).exp()
                series = np.asarray(chopped(series, ROUNDING * size) * scale)
                parts.append(_Part(growth, series, Decimal(size) * scale))
        return parts

    def _stable(self, parts: Sequence[_Part], sides: list[Side]) -> list[tuple[sympy.Expr, list[Side]]]:
        """Return expressions that floating point can evaluate, halving the hypercube until there are some."""
        choices = [part.origins(sides) for part in parts]
        for part, (_, cancellation) in zip(parts, choices):
            if cancellation <= _SPLIT_ABOVE:
                continue
            wiggles = {
                at: (order - 1) * (side.span[1] - side.span[0]) / (side.upper - side.lower)
                for at, (side, order) in enumerate(zip(sides, part.series.shape))
                if order > 1 and side.span[0] < side.middle < side.span[1]
            }
            if wiggles:
                at = max(wiggles, key=wiggles.__getitem__)
                cubes = [[*sides[:at], half, *sides[at + 1 :]] for half in sides[at].halves]
                return [branch for cube in cubes for branch in self._stable(parts, cube)]
        expressions = [part.expression(origins, self._digits) for part, (origins, _) in zip(parts, choices)]
        return [(sympy.Add(*expressions), sides)]

    def branches(self) -> Iterator[tuple[sympy.Expr, list[list[sympy.Basic]]]]:
        """Yield the expression on each hypercube, and each variable's comparisons that bound it."""
        for cube in np.ndindex(*self._shape):
            with decimal.localcontext(self._context):
                branches = self._stable(self._parts(cube), self._sides(cube))
            for expression, sides in branches:
                tests = {at: [equations[cube[at]]] for at, equations in self._equations.items()}
                tests |= {at: side.comparisons for at, side in zip(self._bases, sides)}
                yield expression, [tests[at] for at in sorted(tests)]


def pieces(term: Term) -> Pieces:
    """Return each hypercube of `term` with its function, lazily. Atoms come first along each variable.

    Examples
    --------
    >>> from pgmpy_motbf.bases import Splines
    >>> pieces(Term(("x",), (Splines([0, 2], degree=1),), np.array([0.0, 1.0])))[0]
    Piece(region={'x': Interval(0, 2)}, function=Poly(1/2*x, x, domain='QQ'))
    """
    return Pieces(term)


def to_sympy(term: Term) -> sympy.Expr:
    """Return `term` as one ``Piecewise``, which is zero outside the domain.

    A piece whose raw powers would cancel in floating point is written in powers of ``x - origin``, and
    if its degree is so high that these cancel too, on several smaller hypercubes.

    Examples
    --------
    >>> from pgmpy_motbf.bases import Splines
    >>> to_sympy(Term(("x",), (Splines([0, 2], degree=1),), np.array([0.0, 1.0])))
    Piecewise((x/2, (x >= 0) & (x <= 2)), (0, True))
    """
    parts = Pieces(term)
    if len(parts) > limits.MAX_PIECES:
        raise limits.TooLargeError(
            f"This factor has {len(parts):,} pieces; to_sympy writes at most {limits.MAX_PIECES:,}. "
            "Use compact() or reduce first, or read single pieces from pieces."
        )
    if not term.variables:
        return parts[0].function
    branches = [
        (function, sympy.And(*(test for tests in conditions for test in tests)))
        for function, conditions in parts.branches()
    ]
    return sympy.Piecewise(*branches, (0, True), evaluate=False)
