"""From a table of coefficients to sympy and LaTeX, one hypercube at a time."""

import decimal
import math
from collections.abc import Hashable, Iterator, Sequence
from decimal import Decimal
from fractions import Fraction
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import sympy
from numpy.polynomial import legendre
from sympy.printing.latex import LatexPrinter

from .. import limits
from ..bases import Basis, Cells, States, gauss_nodes, legendre_transform
from ..bases.cells import polynomial_order
from ..engine.terms import Term, along
from .sympy_names import latex_text, state_atoms, symbols
from .sympy_powers import ROUNDING, chopped, in_powers, legendre_powers, tidied

__all__ = ["Piece", "pieces", "symbols", "to_latex", "to_sympy"]

# How much larger than a polynomial its terms may be before floating point needs a nearer origin.
_MAX_CANCELLATION = 1_000
# The largest rate * x for which exp(rate * x) is written without a shift.
_MAX_EXPONENT = 100
_LATEX_ROWS = 12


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


def _plain(value: float) -> sympy.Rational | None:
    """Return the small fraction or short decimal that rounds to `value`, if there is one."""
    if 0 < abs(value) < 1e-300:
        return None
    for fraction in (Fraction(f"{value:.12g}"), Fraction(value).limit_denominator(1000)):
        if float(fraction) == value and (abs(value) < 1e6 or fraction == Fraction(f"{value:.12g}")):
            return sympy.Rational(fraction)
    return None


def _decimal(number: sympy.Number) -> Decimal:
    rational = sympy.Rational(number)
    return Decimal(rational.p) / rational.q


def _reach(basis: Basis) -> float:
    """Return the digits that cancel between a cell's edges, at most, among cells of some width."""
    sizes = np.maximum(abs(basis.edges[:-1]), abs(basis.edges[1:]))
    ratios = sizes / np.diff(basis.edges)
    return math.log10(max(1, ratios[~_slivers(basis)].max(initial=1)))


def _slivers(basis: Basis) -> np.ndarray:
    """Flag the cells that hold so few floats that a function is constant on them."""
    return np.diff(basis.edges) <= 4 * np.spacing(abs(basis.edges[1:]))


class _Side:
    """One cell of a continuous variable, or one of its atoms."""

    def __init__(self, basis: Basis, symbol: sympy.Symbol, number: int, digits: int) -> None:
        self.basis, self.symbol, self.digits = basis, symbol, digits
        self.cell = number - len(basis.recording.atoms)
        self.is_atom = self.cell < 0
        ends = [basis.recording.atoms[number]] * 2 if self.is_atom else basis.edges[self.cell : self.cell + 2]
        self.lower, self.upper = map(float, ends)
        self.is_point = self.is_atom or bool(_slivers(basis)[self.cell])
        self._tables: dict[sympy.Number, np.ndarray] = {}

    def number(self, value: float) -> sympy.Number:
        plain = _plain(value)
        return sympy.Float(value, self.digits) if plain is None else plain

    def _edge(self, value: float) -> tuple[sympy.Number, bool]:
        """Return the threshold that an edge stands for, and whether it belongs to the cell below."""
        below = math.nextafter(value, -math.inf)
        if (
            self.basis.lower < value < self.basis.upper
            and _plain(value) is None
            and _plain(below) is not None
        ):
            return self.number(below), True
        return self.number(value), value == self.basis.upper

    @cached_property
    def region(self) -> sympy.Set:
        if self.is_atom:
            return sympy.FiniteSet(self.number(self.lower))
        (lower, left_open), (upper, right_closed) = self._edge(self.lower), self._edge(self.upper)
        # Interval() would turn a cell of one point into a FiniteSet, which here means an atom.
        flags = sympy.sympify(left_open), sympy.sympify(not right_closed)
        return sympy.Basic.__new__(sympy.Interval, lower, upper, *flags)

    @cached_property
    def conditions(self) -> list[sympy.Basic]:
        if self.is_atom:
            return [sympy.Eq(self.symbol, *self.region, evaluate=False)]
        lower, upper, left_open, right_open = self.region.args
        return [
            (sympy.Gt if left_open else sympy.Ge)(self.symbol, lower, evaluate=False),
            (sympy.Lt if right_open else sympy.Le)(self.symbol, upper, evaluate=False),
        ]

    @cached_property
    def rates(self) -> tuple[float, ...]:
        return (0.0,) if self.is_point else self.basis.rates

    @cached_property
    def series(self) -> tuple[np.ndarray, np.ndarray]:
        """The live functions, and their Legendre series, with axes (rate * degree, function)."""
        basis, order = self.basis, polynomial_order(self.basis)
        if self.is_point:
            index, values = basis.local(np.array([self.lower]), atoms=self.is_atom)
            return index[0], values
        if isinstance(basis, Cells):
            width = len(basis.rates) * order
            return self.cell * width + np.arange(width), np.kron(
                np.eye(len(basis.rates)), legendre_transform(order)
            )
        # Far from zero the nodes are rounded, so interpolate at the places where they really are.
        nodes = gauss_nodes(np.array([self.lower, self.upper]), order)[0][0]
        index, values = basis.local(nodes, atoms=False)
        places = 2 * (nodes - self.lower) / (self.upper - self.lower) - 1
        return index[0], np.linalg.lstsq(legendre.legvander(places, order - 1), values)[0]

    @cached_property
    def origins(self) -> list[sympy.Number]:
        """Points about which to write powers, from the plainest to the best conditioned."""
        if self.is_point:
            return [sympy.S.Zero] * 3
        width = self.upper - self.lower
        middle = round(self.lower + width / 2, 2 - math.floor(math.log10(width)))
        return [sympy.S.Zero, self.region.start, self.number(middle)]

    def table(self, origin: sympy.Number) -> np.ndarray:
        """Return this cell's Legendre polynomials in powers of the distance from `origin`."""
        if self.is_point:
            return np.array([[Decimal(1)]])
        if origin not in self._tables:
            ends = Decimal(self.lower), Decimal(self.upper)
            self._tables[origin] = legendre_powers(*ends, _decimal(origin), polynomial_order(self.basis))
        return self._tables[origin]

    def distance(self, origin: sympy.Number) -> Decimal:
        return max(abs(Decimal(end) - _decimal(origin)) for end in (self.lower, self.upper))

    def exponent(self, rate: float) -> tuple[sympy.Expr, Decimal]:
        """Return the exponent to write for a rate, and how far the basis's own exponent is above it."""
        if not rate:
            return sympy.S.Zero, Decimal(0)
        # Products keep 15 digits of a rate.
        near = Fraction(rate).limit_denominator(1000)
        slope = sympy.Rational(near) if f"{float(near):.15g}" == f"{rate:.15g}" else self.number(rate)
        anchor = self.upper if rate > 0 else self.lower
        far = abs(rate) * max(abs(self.lower), abs(self.upper)) > _MAX_EXPONENT
        origin = self.number(anchor) if far else sympy.S.Zero
        return _monomial(slope, [self.symbol - origin]), _decimal(slope) * (
            _decimal(origin) - Decimal(anchor)
        )


def _monomial(coefficient: sympy.Number, factors: list[sympy.Expr]) -> sympy.Expr:
    if len(factors) == 1 and factors[0].is_Add and coefficient != 1:
        # Multiplying out c * (x - origin) would bring back the cancellation that the origin avoids.
        return sympy.Mul(coefficient, *factors, evaluate=False)
    return sympy.Mul(coefficient, *factors)


class Pieces(Sequence[Piece]):
    """The pieces of a term, each worked out when it is asked for."""

    def __init__(self, term: Term) -> None:
        self._term = term
        self.symbols = symbols(term.variables)
        self._bases = {at: axis for at, axis in enumerate(term.axes) if isinstance(axis, Basis)}
        self._shape = [
            axis.size if isinstance(axis, States) else len(axis.edges) - 1 + len(axis.recording.atoms)
            for axis in term.axes
        ]
        self._states = {
            variable: state_atoms(self.symbols[variable], axis.names)
            for variable, axis in zip(term.variables, term.axes)
            if isinstance(axis, States)
        }
        # Enough for raw powers to cancel, as they do when sympy expands or integrates a piece.
        lost = sum(polynomial_order(basis) * (_reach(basis) + 1.1) for basis in self._bases.values())
        self._digits = 17 + math.ceil(lost)
        self._context = decimal.Context(self._digits + 20, Emin=decimal.MIN_EMIN, Emax=decimal.MAX_EMAX)
        self._cache: dict[tuple[int, int], _Side] = {}

    def __len__(self) -> int:
        return math.prod(self._shape)

    def __repr__(self) -> str:
        shown = ",\n ".join(map(repr, self[:_LATEX_ROWS]))
        return f"[{shown},\n ... {len(self) - _LATEX_ROWS} more]" if len(self) > _LATEX_ROWS else f"[{shown}]"

    def __getitem__(self, index: Any) -> Any:
        numbers = range(len(self))[index]
        if isinstance(numbers, range):
            return [self[number] for number in numbers]
        cube = np.unravel_index(numbers, self._shape) if self._shape else ()
        sides = self._sides(cube)
        region = {
            variable: axis.names[cube[at]] if isinstance(axis, States) else sides[at].region
            for at, (variable, axis) in enumerate(zip(self._term.variables, self._term.axes))
        }
        if not sides or any(any(basis.rates) for basis in self._bases.values()):
            return Piece(region, self._expression(cube))
        with decimal.localcontext(self._context):
            ((_, series, size),) = self._parts(cube)
            coefficients = self._coefficients(
                series, size, [side.table(sympy.S.Zero) for side in sides.values()]
            )
        exact = all(value.is_Rational for value in coefficients.values())
        domain = None if exact else sympy.RealField(dps=self._digits)
        generators = [side.symbol for side in sides.values()]
        return Piece(region, sympy.Poly.from_dict(coefficients, *generators, domain=domain))

    def _sides(self, cube: Sequence[Any]) -> dict[int, _Side]:
        for at, basis in self._bases.items():
            if (at, cube[at]) not in self._cache:
                symbol = self.symbols[self._term.variables[at]]
                self._cache[at, cube[at]] = _Side(basis, symbol, int(cube[at]), self._digits)
        return {at: self._cache[at, cube[at]] for at in self._bases}

    def _parts(self, cube: Sequence[Any]) -> Iterator[tuple[list[float], np.ndarray, Decimal]]:
        """Yield the rates of each exponential, and the Legendre series and size of its polynomial."""
        sides = list(self._sides(cube).values())
        block = self._term.coefs[
            (*(slice(None) if at in self._bases else code for at, code in enumerate(cube)), ...)
        ]
        block = block[(*np.ix_(*(side.series[0] for side in sides)), ...)]
        for at, side in enumerate(sides):
            block = along(block, at, side.series[1])
        block = block.reshape(
            [size for side, n in zip(sides, block.shape) for size in (len(side.rates), n // len(side.rates))]
        )
        for which in product(*(range(len(side.rates)) for side in sides)):
            series = block[(*(index for rate in which for index in (rate, slice(None))), ...)]
            size = float(abs(series).sum())
            yield (
                [side.rates[rate] for side, rate in zip(sides, which)],
                chopped(series, ROUNDING * size),
                Decimal(size),
            )

    def _coefficients(
        self, series: np.ndarray, size: Decimal, tables: Sequence[np.ndarray]
    ) -> dict[tuple[int, ...], sympy.Number]:
        tidy = tidied(in_powers(series, tables), tables, size * Decimal(ROUNDING))
        return {
            index: sympy.Rational(value)
            if isinstance(value, Fraction)
            else sympy.Float(f"{value:e}", self._digits)
            for index, value in tidy.items()
        }

    def _expression(self, cube: Sequence[Any]) -> sympy.Expr:
        """Return the function on a hypercube, in a form that floating point can evaluate."""
        sides, total = list(self._sides(cube).values()), []
        with decimal.localcontext(self._context):
            for rates, series, size in self._parts(cube):
                if not size:
                    continue
                exponents = [side.exponent(rate) for side, rate in zip(sides, rates)]
                scale = sum((excess for _, excess in exponents), Decimal(0)).exp()
                series, size = np.asarray(series * scale), size * scale
                origins = _origins(series, size, sides)
                tables = [side.table(origin) for side, origin in zip(sides, origins)]
                shifted = [side.symbol - origin for side, origin in zip(sides, origins)]
                polynomial = sympy.Add(
                    *(
                        _monomial(value, [x**power for x, power in zip(shifted, index) if power])
                        for index, value in self._coefficients(series, size, tables).items()
                    )
                )
                growth = [sympy.exp(exponent, evaluate=False) for exponent, _ in exponents if exponent != 0]
                total.append(sympy.Mul(polynomial, *growth))
        return sympy.Add(*total)

    def branches(self) -> Iterator[tuple[sympy.Expr, list[list[sympy.Basic]]]]:
        """Yield the expression on each hypercube, and each variable's comparisons that bound it."""
        for cube in np.ndindex(*self._shape):
            sides = self._sides(cube)
            conditions = [
                [
                    sympy.Eq(
                        self.symbols[variable], self._states[variable][axis.names[cube[at]]], evaluate=False
                    )
                ]
                if isinstance(axis, States)
                else sides[at].conditions
                for at, (variable, axis) in enumerate(zip(self._term.variables, self._term.axes))
            ]
            yield self._expression(cube), conditions


def _origins(series: np.ndarray, size: Decimal, sides: Sequence[_Side]) -> list[sympy.Number]:
    """Return the plainest point about which the powers of a polynomial do not cancel much."""
    for choice in range(3):
        origins = [side.origins[choice] for side in sides]
        bound = abs(in_powers(series, [side.table(origin) for side, origin in zip(sides, origins)]))
        for side, origin in zip(sides, origins):
            bound = np.polynomial.polynomial.polyval(side.distance(origin), bound)
        if bound <= _MAX_CANCELLATION * size:
            break
    return origins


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

    A piece whose raw powers would cancel in floating point is written in powers of ``x - origin``.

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
            "Fix some variables with reduce first, or read single pieces from pieces."
        )
    if not term.variables:
        return parts[0].function
    branches = [
        (function, sympy.And(*(test for tests in conditions for test in tests)))
        for function, conditions in parts.branches()
    ]
    return sympy.Piecewise(*branches, (0, True), evaluate=False)


class _ShortPrinter(LatexPrinter):
    """Prints names as text, and floats with a given number of digits."""

    def __init__(self, digits: int) -> None:
        super().__init__()
        self.digits = digits

    def _print_Float(self, number: sympy.Float) -> str:
        return super()._print_Float(sympy.Float(number, self.digits))

    def _print_Symbol(self, symbol: sympy.Symbol, style: str = "plain") -> str:
        name = symbol.name
        return name if len(name) == 1 and name.isascii() and name.isalpha() else f"{{{latex_text(name)}}}"

    def bounds(self, tests: Sequence[sympy.Basic]) -> str:
        """Print one variable's comparisons as a chain."""
        if len(tests) == 1:
            return self.doprint(tests[0])
        sign = r"\leq" if isinstance(tests[0], sympy.Ge) else "<"
        return f"{self.doprint(tests[0].rhs)} {sign} {self.doprint(tests[1])}"


def to_latex(term: Term) -> str:
    r"""Return LaTeX, without ``$`` around it, for the first pieces of `term` with short numbers.

    Examples
    --------
    >>> from pgmpy_motbf.bases import Splines
    >>> print(to_latex(Term(("x",), (Splines([0, 2], degree=1),), np.array([0.0, 1.0]))))
    \begin{cases} \frac{x}{2} & 0 \leq x \leq 2 \end{cases}
    """
    parts = Pieces(term)
    reach = max((_reach(axis) for axis in term.axes if isinstance(axis, Basis)), default=0)
    printer = _ShortPrinter(4 + int(reach))
    rows = [
        printer.doprint(function) + " & " + r",\; ".join(map(printer.bounds, conditions))
        for _, (function, conditions) in zip(range(_LATEX_ROWS), parts.branches())
    ]
    if len(parts) > _LATEX_ROWS:
        rows.append(rf"\vdots & \text{{{len(parts) - _LATEX_ROWS:,} more pieces}}")
    return r"\begin{cases} " + r" \\ ".join(rows) + r" \end{cases}"
