"""A cell's polynomials in powers of ``x - origin``, without loss, and its edges as sympy numbers.

Powers are ill-conditioned, so the arithmetic is decimal, at the precision of the current context.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from fractions import Fraction
from functools import cached_property, cmp_to_key, lru_cache, reduce
from typing import Any, NamedTuple

import numpy as np
import sympy
from numpy.polynomial import legendre

from ..bases import Basis, Cells, gauss_nodes, legendre_transform
from ..bases.cells import polynomial_order
from .expand import as_fraction

# The largest rate * x for which exp(rate * x) is written without a shift; floats overflow at 709.
_MAX_EXPONENT = 100
# The largest power of ten that a power of x may reach before x is written in other units; floats end at 308.
_MAX_DECADES = 100
# The largest denominators that read as fractions: of an edge or a rate, and of a coefficient.
_SMALL_DENOMINATOR, _MAX_DENOMINATOR = 1_000, 1_000_000
# A coefficient is written as a fraction only if a random number would be so near one less often than this.
_COINCIDENCE = Decimal("1e-3")
# The order in which sympy keeps the parts of a sum or product, which has numbers first.
_CANONICAL = cmp_to_key(sympy.Basic.compare)


class Origin(NamedTuple):
    """A point about which the polynomials of a `Side` are written in powers.

    Attributes
    ----------
    base : sympy expression
        ``x - point``, in other units if its powers would overflow.
    table : ndarray, with axes (degree, power)
        The Legendre polynomials of the cell, in powers of `base`.
    reach : Decimal
        The largest absolute value of `base` on the side.
    """

    base: sympy.Expr
    table: np.ndarray
    reach: Decimal

    def power(self, degree: int) -> sympy.Expr:
        """Return `base` to a positive power."""
        return self.base if degree == 1 else sympy.Pow(self.base, degree, evaluate=False)


@dataclass(frozen=True)
class Side:
    """One side of a hypercube: an atom of a continuous variable, one of its cells, or the `part` of a cell.

    `number` counts the atoms and then the cells, and `digits` is the precision of floats.
    """

    basis: Basis
    symbol: sympy.Symbol
    number: int
    digits: int
    part: tuple[float, float] | None = None
    _origins: dict[str, Origin] = field(default_factory=dict, init=False)

    @property
    def is_atom(self) -> bool:
        """Whether it holds a probability, and not a density."""
        return self.number < len(self.basis.recording.atoms)

    @cached_property
    def ends(self) -> tuple[float, float]:
        """The edges of the whole cell."""
        atoms, edges = self.basis.recording.atoms, self.basis.edges
        lower, upper = [atoms[self.number]] * 2 if self.is_atom else edges[self.number - len(atoms) :][:2]
        return float(lower), float(upper)

    @property
    def span(self) -> tuple[float, float]:
        """The edges of the side."""
        return self.part or self.ends

    @cached_property
    def is_point(self) -> bool:
        """Whether every function is constant on it."""
        return bool(_is_sliver(*self.ends))

    @property
    def rates(self) -> tuple[float, ...]:
        """The rates of its exponentials."""
        return (0.0,) if self.is_point else self.basis.rates

    def _edge(self, value: float) -> tuple[sympy.Number, bool]:
        """Return the threshold that an edge stands for, and whether it belongs to the cell below."""
        below = math.nextafter(value, -math.inf)
        number, is_inner = _exact(value, self.digits), self.basis.lower < value < self.basis.upper
        if is_inner and number.is_Float and (plain := _plain(below)) is not None:
            return plain, True
        return number, value == self.basis.upper

    @cached_property
    def region(self) -> sympy.Set:
        """The interval, or the set that holds the atom."""
        if self.is_atom:
            return sympy.FiniteSet(_exact(self.ends[0], self.digits))
        (lower, left_open), (upper, right_closed) = map(self._edge, self.span)
        # Interval() would turn a cell of one point into a FiniteSet, which here means an atom.
        openness = sympy.sympify((left_open, not right_closed))
        return sympy.Basic.__new__(sympy.Interval, lower, upper, *openness)

    @cached_property
    def comparisons(self) -> list[sympy.Basic]:
        """The region as an equation, or as a lower and an upper bound."""
        if self.is_atom:
            return [sympy.Eq(self.symbol, *self.region, evaluate=False)]
        lower, upper, left_open, right_open = self.region.args
        return [
            (sympy.Gt if left_open else sympy.Ge)(self.symbol, lower, evaluate=False),
            (sympy.Lt if right_open else sympy.Le)(self.symbol, upper, evaluate=False),
        ]

    @cached_property
    def series(self) -> tuple[np.ndarray, np.ndarray]:
        """The indices of the live functions, and their Legendre series as (rate * degree, function)."""
        basis, order, (lower, upper) = self.basis, polynomial_order(self.basis), self.ends
        if self.is_point:
            index, values = basis.local(np.array([lower]), atoms=self.is_atom)
            return index[0], values
        if isinstance(basis, Cells):
            matrix = np.kron(np.eye(len(basis.rates)), legendre_transform(order))
            return (self.number - len(basis.recording.atoms)) * len(matrix) + np.arange(len(matrix)), matrix
        # Far from zero the nodes are rounded, so interpolate at the places where they really are.
        nodes = gauss_nodes(np.array(self.ends), order)[0][0]
        index, values = basis.local(nodes, atoms=False)
        places = 2 * (nodes - lower) / (upper - lower) - 1
        return index[0], np.linalg.lstsq(legendre.legvander(places, order - 1), values)[0]

    @cached_property
    def middle(self) -> float:
        """A short number near the middle."""
        lower, width = self.span[0], self.span[1] - self.span[0]
        return self.ends[0] if self.is_point else round(lower + width / 2, 2 - math.floor(math.log10(width)))

    @cached_property
    def halves(self) -> list["Side"]:
        """The parts below and above the middle."""
        return [
            replace(self, part=part) for part in [(self.span[0], self.middle), (self.middle, self.span[1])]
        ]

    def origin(self, place: str) -> Origin:
        """Return the origin at "zero", the lower "edge" or the "middle"; "raw" is zero and is never rescaled."""
        if place not in self._origins:
            value = self.middle if place == "middle" else 0.0
            point = self._edge(self.span[0])[0] if place == "edge" else _exact(value, self.digits)
            self._origins[place] = self._about(point, rescale=place != "raw")
        return self._origins[place]

    def _about(self, point: sympy.Number, rescale: bool) -> Origin:
        order = 1 if self.is_point else polynomial_order(self.basis)
        decades = max(abs(Decimal(end) - as_decimal(point)) for end in self.span).adjusted()
        base, unit = summed([-point, self.symbol]) if point else self.symbol, sympy.S.One
        if rescale and abs(decades) * (order - 1) > _MAX_DECADES:
            # A power of two scales floats exactly. sympy would pull it out of (x / unit) ** k, but not
            # out of a power of a sum, so the origin must not be zero.
            unit = sympy.Integer(2) ** round(decades * math.log2(10))
            point = point or unit / 64
            base = (self.symbol - point) / unit
        shift, scale = as_decimal(point), as_decimal(unit)
        lower, upper, *span = ((Decimal(end) - shift) / scale for end in (*self.ends, *self.span))
        return Origin(base, legendre_powers(lower, upper, order), max(map(abs, span)))

    def exponent(self, rate: float) -> tuple[sympy.Expr, Decimal]:
        """Return the exponent to write for a rate, and how far the exponent of the basis function is above it."""
        if not rate:
            return sympy.S.Zero, Decimal(0)
        # Products keep 15 digits of a rate.
        near = Fraction(rate).limit_denominator(_SMALL_DENOMINATOR)
        slope = sympy.Rational(near) if f"{float(near):.15g}" == f"{rate:.15g}" else _exact(rate, self.digits)
        origin = sympy.S.Zero
        if abs(rate) * max(map(abs, self.ends)) > _MAX_EXPONENT:
            # sympy would move a float out of the exponent, as a factor that floating point cannot hold.
            slope = slope if slope.is_Rational else sympy.Rational(repr(rate))
            origin = sympy.Rational(repr(self.ends[0]))
        anchor = Decimal(self.ends[rate > 0])
        return scaled(slope, [self.symbol - origin]), as_decimal(slope) * (as_decimal(origin) - anchor)


@lru_cache(16)
def _exact(value: float, digits: int) -> sympy.Number:
    """Return a float as sympy's number. Each edge is asked for several times, by the cells on both sides of it."""
    plain = _plain(value)
    return sympy.Float(value, digits) if plain is None else plain


def _plain(value: float) -> sympy.Rational | None:
    """Return the short decimal or small fraction that rounds to `value`, if there is one."""
    if 0 < abs(value) < 1e-300:
        return None
    fraction = Fraction(f"{value:.12g}")
    if float(fraction) != value and abs(value) < 1e6:
        fraction = Fraction(value).limit_denominator(_SMALL_DENOMINATOR)
    return sympy.Rational(fraction) if float(fraction) == value else None


def as_decimal(number: sympy.Number | Fraction) -> Decimal:
    """Return a number at the precision of the current context."""
    fraction = number if isinstance(number, Fraction) else as_fraction(number)
    return Decimal(fraction.numerator) / fraction.denominator


def _is_sliver(lower: Any, upper: Any) -> np.ndarray:
    """Flag the cells that hold so few floats that a function is constant on them."""
    return upper - lower <= 4 * np.spacing(abs(upper))


def shared_digits(basis: Basis) -> float:
    """Return the most leading digits that the two edges of a cell have in common, slivers aside."""
    lower, upper = basis.edges[:-1], basis.edges[1:]
    ratios = np.maximum(abs(lower), abs(upper)) / (upper - lower)
    return math.log10(ratios[~_is_sliver(lower, upper)].max(initial=1))


def scaled(coefficient: sympy.Number, factors: list[sympy.Expr]) -> sympy.Expr:
    """Return a product in which sympy leaves ``c * (x - origin)`` as it is."""
    numbers = [] if coefficient == 1 else [coefficient]
    return sympy.Mul(*numbers, *sorted(factors, key=_CANONICAL), evaluate=False)


def summed(terms: list[sympy.Expr]) -> sympy.Expr:
    """Return the sum of unlike terms as sympy would write it, without its slow search for like ones."""
    if any(term.is_Add for term in terms):
        return sympy.Add(*terms)
    return sympy.Add(*sorted(terms, key=_CANONICAL), evaluate=False)


def legendre_powers(lower: Decimal, upper: Decimal, order: int) -> np.ndarray:
    """Return the (degree, power) coefficients of the Legendre polynomials of a cell, by Bonnet's recursion."""
    zeros = [Decimal(0)] * order
    rows = [zeros, [Decimal(1), *zeros[1:]]]
    for n in range(1, order):
        before, last = rows[-2:]
        times_t = [
            (2 * a - (lower + upper) * b) / (upper - lower) for a, b in zip(zeros[:1] + last, last[: n + 1])
        ]
        rows.append([((2 * n - 1) * a - (n - 1) * b) / n for a, b in zip(times_t, before)] + zeros[n + 1 :])
    return np.array(rows[1:], dtype=object)


def chopped(series: np.ndarray, noise: float) -> np.ndarray:
    """Return a Legendre series as decimals, without the highest degrees if they hold only noise."""
    signal = np.argwhere(abs(series) > noise)
    kept = series[tuple(slice(top + 1) for top in signal.max(axis=0, initial=0))]
    return np.array([Decimal(value) for value in kept.flat], dtype=object).reshape(kept.shape)


def in_powers(series: np.ndarray, tables: Sequence[np.ndarray]) -> np.ndarray:
    """Return the coefficients of powers, given a table from `legendre_powers` for each axis."""
    for table in tables:
        series = np.tensordot(series, table[: len(series), : len(series)], (0, 0))
    return series


def tidied(
    powers: np.ndarray, tables: Sequence[np.ndarray], noise: Decimal
) -> dict[tuple[int, ...], Fraction | Decimal]:
    """Return the simplest coefficients, zeros left out, that are within `noise` in each Legendre degree.

    From the highest power down, a coefficient moves together with the lower powers of its Legendre
    polynomial, so that the function hardly moves on the cell however far that is from the origin.
    """
    powers, tidy = powers.copy(), {}
    for index in reversed(list(np.ndindex(powers.shape))):
        rows = [table[degree, : degree + 1] for table, degree in zip(tables, index)]
        leading = math.prod((row[-1] for row in rows), start=Decimal(1))
        value = _simplest(powers.item(index), noise * leading)
        exact = as_decimal(value) if isinstance(value, Fraction) else value
        if change := (exact - powers.item(index)) / leading:
            powers[tuple(slice(degree + 1) for degree in index)] += reduce(np.multiply.outer, rows, change)
        if value:
            tidy[index] = value
    return tidy


def _simplest(value: Decimal, slack: Decimal) -> Fraction | Decimal:
    """Return a fraction within `slack` of `value` that is too simple to be chance, or a short decimal."""
    if abs(value) <= slack:
        return Fraction(0)
    largest = min(int((_COINCIDENCE / slack).sqrt()), _MAX_DENOMINATOR) if slack < 1 else 0
    if largest and abs(value) * largest > 0.5:
        fraction = Fraction(value).limit_denominator(largest)
        if abs(value - as_decimal(fraction)) <= slack:
            return fraction
    short = value.quantize(Decimal(1).scaleb(slack.adjusted() + 3))
    return short if abs(value - short) <= slack else value.quantize(Decimal(1).scaleb(slack.adjusted() - 2))
