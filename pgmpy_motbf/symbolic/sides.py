"""One side of a hypercube, as sympy sets and comparisons, and the polynomials that live on it."""

import math
from decimal import Decimal
from fractions import Fraction
from functools import cached_property, cmp_to_key, lru_cache

import numpy as np
import sympy
from numpy.polynomial import legendre

from ..bases import Basis, Cells, gauss_nodes, legendre_transform
from ..bases.cells import polynomial_order
from .expand import as_fraction
from .powers import legendre_powers

# The largest rate * x for which exp(rate * x) is written without a shift.
_MAX_EXPONENT = 100
# The largest power of ten that a power of x may reach before x is written in other units.
_MAX_DECADES = 100
# The order in which sympy keeps the parts of a sum or product, which has numbers first.
_CANONICAL = cmp_to_key(sympy.Basic.compare)


# Each edge is asked for by the cells on both sides of it.
@lru_cache(16)
def _plain(value: float) -> sympy.Rational | None:
    """Return the short decimal or small fraction that rounds to `value`, if there is one."""
    if 0 < abs(value) < 1e-300:
        return None
    fraction = Fraction(f"{value:.12g}")
    if float(fraction) != value and abs(value) < 1e6:
        fraction = Fraction(value).limit_denominator(1000)
    return sympy.Rational(fraction) if float(fraction) == value else None


def _decimal(number: sympy.Number) -> Decimal:
    fraction = as_fraction(number)
    return Decimal(fraction.numerator) / fraction.denominator


def _is_sliver(lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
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


class Origin:
    """A point about which the polynomials of a `Side` are written in powers.

    Attributes
    ----------
    table : ndarray, with axes (degree, power)
        The Legendre polynomials of the cell, in powers of `base`.
    reach : Decimal
        The largest absolute value of `base` on the side.
    """

    def __init__(self, side: "Side", point: sympy.Number, rescale: bool = True) -> None:
        order = 1 if side.is_point else polynomial_order(side.basis)
        decades = side.distance(point).adjusted()
        self.base, unit = summed([-point, side.symbol]) if point else side.symbol, sympy.S.One
        if rescale and abs(decades) * (order - 1) > _MAX_DECADES:
            # A power of two scales floats exactly. sympy would pull it out of (x / unit) ** k, but not
            # out of a power of a sum, so the origin must not be zero.
            unit = sympy.Integer(2) ** round(decades * math.log2(10))
            point = point or unit / 64
            self.base = (side.symbol - point) / unit
        lower, upper = ((Decimal(end) - _decimal(point)) / _decimal(unit) for end in (side.lower, side.upper))
        self.table = legendre_powers(lower, upper, order)
        self.reach = side.distance(point) / _decimal(unit)

    def power(self, degree: int) -> sympy.Expr:
        """Return `base` to a positive power."""
        return self.base if degree == 1 else sympy.Pow(self.base, degree, evaluate=False)


class Side:
    """An atom of a continuous variable, one of its cells, or a part of a cell.

    Parameters
    ----------
    basis : Basis
    symbol : Symbol
    number : int
        Counts the atoms, and then the cells.
    digits : int
        The precision of floats.
    span : (float, float), optional
        The part of the cell.
    """

    def __init__(
        self,
        basis: Basis,
        symbol: sympy.Symbol,
        number: int,
        digits: int,
        span: tuple[float, float] | None = None,
    ) -> None:
        self.basis, self.symbol, self.number, self.digits = basis, symbol, number, digits
        self.cell = number - len(basis.recording.atoms)
        self.is_atom = self.cell < 0
        ends = [basis.recording.atoms[number]] * 2 if self.is_atom else basis.edges[self.cell : self.cell + 2]
        self.lower, self.upper = map(float, ends)
        self.span = span or (self.lower, self.upper)
        self.is_point = bool(_is_sliver(*ends))
        self.rates = (0.0,) if self.is_point else basis.rates
        self._origins: dict[int, Origin] = {}

    def _exact(self, value: float) -> sympy.Number:
        plain = _plain(value)
        return sympy.Float(value, self.digits) if plain is None else plain

    def distance(self, point: sympy.Number) -> Decimal:
        """Return how far the farther end is from `point`."""
        return max(abs(Decimal(end) - _decimal(point)) for end in self.span)

    def _edge(self, value: float) -> tuple[sympy.Number, bool]:
        """Return the threshold that an edge stands for, and whether it belongs to the cell below."""
        below = math.nextafter(value, -math.inf)
        inner = self.basis.lower < value < self.basis.upper
        if inner and _plain(value) is None and _plain(below) is not None:
            return self._exact(below), True
        return self._exact(value), value == self.basis.upper

    @cached_property
    def region(self) -> sympy.Set:
        """The interval, or the set that holds the atom."""
        if self.is_atom:
            return sympy.FiniteSet(self._exact(self.lower))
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
        basis, order = self.basis, polynomial_order(self.basis)
        if self.is_point:
            index, values = basis.local(np.array([self.lower]), atoms=self.is_atom)
            return index[0], values
        if isinstance(basis, Cells):
            matrix = np.kron(np.eye(len(basis.rates)), legendre_transform(order))
            return self.cell * len(matrix) + np.arange(len(matrix)), matrix
        # Far from zero the nodes are rounded, so interpolate at the places where they really are.
        nodes = gauss_nodes(np.array([self.lower, self.upper]), order)[0][0]
        index, values = basis.local(nodes, atoms=False)
        places = 2 * (nodes - self.lower) / (self.upper - self.lower) - 1
        return index[0], np.linalg.lstsq(legendre.legvander(places, order - 1), values)[0]

    @cached_property
    def middle(self) -> float:
        """A short number near the middle."""
        width = self.span[1] - self.span[0]
        if self.is_point:
            return self.lower
        return round(self.span[0] + width / 2, 2 - math.floor(math.log10(width)))

    @cached_property
    def halves(self) -> list["Side"]:
        """The parts below and above the middle."""
        spans = (self.span[0], self.middle), (self.middle, self.span[1])
        return [Side(self.basis, self.symbol, self.number, self.digits, span) for span in spans]

    @cached_property
    def raw(self) -> Origin:
        """Powers of the symbol itself."""
        return Origin(self, sympy.S.Zero, rescale=False)

    def origin(self, choice: int) -> Origin:
        """Return zero, the lower edge or the middle: from the plainest to the best conditioned."""
        if choice not in self._origins:
            point = (
                self._edge(self.span[0])[0] if choice == 1 else self._exact(self.middle if choice else 0.0)
            )
            self._origins[choice] = Origin(self, point)
        return self._origins[choice]

    def exponent(self, rate: float) -> tuple[sympy.Expr, Decimal]:
        """Return the exponent to write for a rate, and how far the basis's own exponent is above it."""
        if not rate:
            return sympy.S.Zero, Decimal(0)
        # Products keep 15 digits of a rate.
        near = Fraction(rate).limit_denominator(1000)
        slope = sympy.Rational(near) if f"{float(near):.15g}" == f"{rate:.15g}" else self._exact(rate)
        origin = sympy.S.Zero
        if abs(rate) * max(abs(self.lower), abs(self.upper)) > _MAX_EXPONENT:
            # sympy would move a float out of the exponent, as a factor that floating point cannot hold.
            slope = slope if slope.is_Rational else sympy.Rational(repr(rate))
            origin = sympy.Rational(repr(self.lower))
        anchor = Decimal(self.upper if rate > 0 else self.lower)
        return scaled(slope, [self.symbol - origin]), _decimal(slope) * (_decimal(origin) - anchor)
