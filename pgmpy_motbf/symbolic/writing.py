"""From a table of coefficients to sympy and LaTeX, one hypercube at a time."""

import decimal
import math
from collections.abc import Hashable, Iterator, Sequence
from decimal import Decimal
from fractions import Fraction
from functools import cache, cached_property
from itertools import islice, product
from typing import Any, NamedTuple

import numpy as np
import sympy
from numpy.polynomial.polynomial import polyval
from sympy.printing.latex import LatexPrinter

from .. import limits
from ..bases import Basis, States
from ..bases.cells import polynomial_order
from ..engine.terms import Term, along
from .names import latex_text, state_atoms, symbols
from .powers import Origin, Side, chopped, in_powers, scaled, shared_digits, summed, tidied

# The fraction of a polynomial's size that a few operations on its coefficients leave as noise.
_ROUNDING = 2e-14
# How much larger than a polynomial its terms may be before floating point needs a nearer origin, and before it
# needs a smaller cell: a loss of three digits, and of five.
_SHIFT_ABOVE, _SPLIT_ABOVE = 1_000, 100_000
# Pieces in a short display.
_SHOWN = 12
# A field builds a whole mpmath context, which costs as much as a piece.
_reals = cache(lambda digits: sympy.RealField(dps=digits))


def pieces(term: Term) -> "Pieces":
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
        for function, conditions in parts._branches()
    ]
    return sympy.Piecewise(*branches, (0, True), evaluate=False)


def to_latex(term: Term) -> str:
    r"""Return LaTeX, without ``$`` around it, for the first pieces of `term` with short numbers.

    Examples
    --------
    >>> import numpy as np
    >>> from pgmpy_motbf.bases import Splines
    >>> print(to_latex(Term(("x",), (Splines([0, 2], degree=1),), np.array([0.0, 1.0]))))
    \begin{cases} \frac{x}{2} & 0 \leq x \leq 2 \end{cases}
    """
    parts = Pieces(term)
    reach = max((shared_digits(axis) for axis in term.axes if isinstance(axis, Basis)), default=0)
    printer = _ShortPrinter(6 + int(reach))
    branches = list(islice(parts._branches(), _SHOWN + 1))
    rows = [
        printer.doprint(function) + " & " + r",\; ".join(map(printer.bounds, conditions))
        for function, conditions in branches[:_SHOWN]
    ]
    if len(branches) > _SHOWN:
        rows.append(rf"\vdots & \text{{pieces in all: {len(parts):,}}}")
    return r"\begin{cases} " + r" \\ ".join(rows) + r" \end{cases}"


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
    """The polynomial that multiplies some `exponentials`: its Legendre series, and a bound on its size."""

    exponentials: list[sympy.Expr]
    series: np.ndarray
    size: Decimal

    def origins(self, sides: Sequence[Side]) -> tuple[list[Origin], Decimal]:
        """Return the plainest origins about which the powers do not cancel much, and how much they do."""
        for place in "zero", "edge", "middle":
            origins = [side.origin(place) for side in sides]
            bound: Any = abs(in_powers(self.series, [origin.table for origin in origins]))
            for origin in origins:
                bound = polyval(np.array(origin.reach), bound)
            if bound <= _SHIFT_ABOVE * self.size:
                break
        return origins, bound / self.size

    def coefficients(self, origins: Sequence[Origin], digits: int) -> dict[tuple[int, ...], sympy.Number]:
        """Return the coefficient of each product of powers that is not zero."""
        tables = [origin.table for origin in origins]
        tidy = tidied(in_powers(self.series, tables), tables, self.size * Decimal(_ROUNDING))
        return {
            index: sympy.Rational(value) if isinstance(value, Fraction) else sympy.Float(f"{value:e}", digits)
            for index, value in tidy.items()
        }

    def expression(self, origins: Sequence[Origin], digits: int) -> sympy.Expr:
        """Return the polynomial about `origins`, times its exponentials."""
        monomials = [
            scaled(value, [origin.power(degree) for origin, degree in zip(origins, index) if degree])
            for index, value in self.coefficients(origins, digits).items()
        ]
        coefficient, rest = summed(monomials).as_coeff_Mul()
        factors = [part for part in (*sympy.Mul.make_args(rest), *self.exponentials) if part != 1]
        return scaled(coefficient, factors)


class Pieces(Sequence[Piece]):
    """The pieces of a term, each worked out when it is asked for."""

    def __init__(self, term: Term) -> None:
        self._term = term
        self._symbols = list(symbols(term.variables).values())
        self._bases = {at: axis for at, axis in enumerate(term.axes) if isinstance(axis, Basis)}
        self._known_sides: dict[tuple[int, int], Side] = {}

    @cached_property
    def _shape(self) -> list[int]:
        """The number of states, or of atoms and cells, along each axis."""
        axes = self._term.axes
        return [a.size if isinstance(a, States) else len(a.edges) - 1 + len(a.recording.atoms) for a in axes]

    @cached_property
    def _digits(self) -> int:
        """A float's 17 digits, and those lost when raw powers cancel, as when sympy expands or integrates a piece."""
        lost = sum(polynomial_order(basis) * (shared_digits(basis) + 1.1) for basis in self._bases.values())
        return 17 + math.ceil(lost)

    def _precisely(self) -> Any:
        """Return a context for decimal arithmetic, with guard digits and no overflow."""
        return decimal.localcontext(
            decimal.Context(self._digits + 20, Emin=decimal.MIN_EMIN, Emax=decimal.MAX_EMAX)
        )

    def __len__(self) -> int:
        return math.prod(self._shape)

    def __repr__(self) -> str:
        shown = ",\n ".join(map(repr, self[:_SHOWN]))
        return f"[{shown},\n ... {len(self) - _SHOWN} more]" if len(self) > _SHOWN else f"[{shown}]"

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
        with self._precisely():
            return Piece(region, self._function(self._parts(cube), sides))

    def _function(self, parts: Sequence[_Part], sides: Sequence[Side]) -> sympy.Poly | sympy.Expr:
        if not sides or any(part.exponentials for part in parts):
            return sympy.Add(*(part.expression(part.origins(sides)[0], self._digits) for part in parts))
        coefficients = (
            parts[0].coefficients([side.origin("raw") for side in sides], self._digits) if parts else {}
        )
        exact = all(value.is_Rational for value in coefficients.values())
        domain = None if exact else _reals(self._digits)
        return sympy.Poly.from_dict(coefficients, *(side.symbol for side in sides), domain=domain)

    def _sides(self, cube: Sequence[int]) -> list[Side]:
        for at, basis in self._bases.items():
            if (at, cube[at]) not in self._known_sides:
                self._known_sides[at, cube[at]] = Side(basis, self._symbols[at], cube[at], self._digits)
        return [self._known_sides[at, cube[at]] for at in self._bases]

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
                exponentials = [
                    sympy.exp(exponent, evaluate=False) for exponent, _ in exponents if exponent != 0
                ]
                scale: Any = sum((excess for _, excess in exponents), Decimal(0)).exp()
                series = np.asarray(chopped(series, _ROUNDING * size) * scale)
                parts.append(_Part(exponentials, series, Decimal(size) * scale))
        return parts

    def _stable(self, parts: Sequence[_Part], sides: list[Side]) -> list[tuple[sympy.Expr, list[Side]]]:
        """Return expressions that floating point can evaluate, halving the hypercube until there are some."""
        choices = [part.origins(sides) for part in parts]
        for part, (_, cancellation) in zip(parts, choices):
            if cancellation <= _SPLIT_ABOVE:
                continue
            # The side to halve is that along which the polynomial has the most room to turn.
            degrees = {
                at: (order - 1) * (side.span[1] - side.span[0]) / (side.ends[1] - side.ends[0])
                for at, (side, order) in enumerate(zip(sides, part.series.shape))
                if order > 1 and side.span[0] < side.middle < side.span[1]
            }
            if degrees:
                at = max(degrees, key=degrees.__getitem__)
                cubes = [[*sides[:at], half, *sides[at + 1 :]] for half in sides[at].halves]
                return [branch for cube in cubes for branch in self._stable(parts, cube)]
        expressions = [part.expression(origins, self._digits) for part, (origins, _) in zip(parts, choices)]
        return [(sympy.Add(*expressions), sides)]

    def _branches(self) -> Iterator[tuple[sympy.Expr, list[list[sympy.Basic]]]]:
        """Yield the expression on each hypercube, and each variable's comparisons that bound it."""
        equations = {
            at: [sympy.Eq(symbol, atom, evaluate=False) for atom in state_atoms(symbol, axis.names).values()]
            for at, (symbol, axis) in enumerate(zip(self._symbols, self._term.axes))
            if isinstance(axis, States)
        }
        for cube in np.ndindex(*self._shape):
            with self._precisely():
                branches = self._stable(self._parts(cube), self._sides(cube))
            for expression, sides in branches:
                tests = {at: [equations[at][cube[at]]] for at in equations}
                tests |= {at: side.comparisons for at, side in zip(self._bases, sides)}
                yield expression, [tests[at] for at in sorted(tests)]


class _ShortPrinter(LatexPrinter):
    """Prints names as text, and floats with a given number of digits."""

    def __init__(self, digits: int) -> None:
        super().__init__()
        self.digits = digits

    def _print_Float(self, number: sympy.Float) -> str:
        return super()._print_Float(sympy.Float(number, self.digits))

    def _print_Rational(self, number: sympy.Rational) -> str:
        return super()._print_Rational(number) if number.q < 10_000 else self._print_Float(number)

    def _print_Symbol(self, symbol: sympy.Symbol, style: str = "plain") -> str:
        name = symbol.name
        return name if len(name) == 1 and name.isascii() and name.isalpha() else f"{{{latex_text(name)}}}"

    def bounds(self, tests: Sequence[sympy.Basic]) -> str:
        """Print one variable's comparisons as a chain."""
        if len(tests) == 1:
            return self.doprint(tests[0])
        sign = r"\leq" if isinstance(tests[0], sympy.Ge) else "<"
        return f"{self.doprint(tests[0].rhs)} {sign} {self.doprint(tests[1])}"
