"""Orthonormal polynomials or exponentials on [0, 1], in which the programs are well-conditioned; and their degrees."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from math import prod

import numpy as np
from numpy.polynomial import legendre
from scipy.special import exprel

from ...bases import Basis, Cells, Splines, gauss_nodes
from ...limits import TooLargeError
from ..spans import Span

# The slowest exponential grows by e^3 over the span. Slower ones look alike, and cancel to many digits.
_RATE = 3.0


@dataclass(frozen=True)
class Series:
    """The first `size` functions of an orthonormal sequence that starts with the constant one.

    They span the powers 1, t, t^2, ... or the exponentials 1, exp(-3t), exp(3t), exp(-6t), ...

    Examples
    --------
    >>> series("exponential", 3).integrated(np.array([1.0])).round(9) + 0.0
    array([[1., 0., 0.]])
    """

    basis: str
    size: int

    @cached_property
    def _rates(self) -> np.ndarray:
        position = np.arange(self.size)
        return _RATE * ((position + 1) // 2) * (-1) ** position + 0.0

    def _exponentials(self, t: np.ndarray) -> np.ndarray:
        return np.exp(self._rates * (t[:, None] - (self._rates > 0)))

    @cached_property
    def _mixing(self) -> np.ndarray:
        """The functions in terms of Legendre polynomials or exponentials, one to a column."""
        if self.basis == "polynomial":
            return np.diag(np.sqrt(2 * np.arange(self.size) + 1))
        (nodes,), (weights,) = gauss_nodes(np.array([0.0, 1.0]), 64)
        triangle = np.linalg.qr(self._exponentials(nodes) * np.sqrt(weights)[:, None], mode="r")
        return np.linalg.inv(triangle * np.sign(np.diag(triangle))[:, None])

    @cached_property
    def _primitives(self) -> np.ndarray:
        """The integrals of the polynomials from zero, in terms of Legendre polynomials."""
        return legendre.legint(self._mixing, lbnd=-1, scl=0.5)

    def design(self, t: np.ndarray) -> np.ndarray:
        """Return each function at each point, with axes (point, function)."""
        if self.basis == "polynomial":
            return legendre.legvander(2 * t - 1, self.size - 1) @ self._mixing
        return self._exponentials(t) @ self._mixing

    def integrated(self, t: np.ndarray) -> np.ndarray:
        """Return the integral of each function from zero to each point, with axes (point, function)."""
        if self.basis == "polynomial":
            return legendre.legvander(2 * t - 1, self.size) @ self._primitives
        at_zero = self._exponentials(np.zeros(1))
        return at_zero * t[:, None] * exprel(self._rates * t[:, None]) @ self._mixing

    def bounds(self, cells: int) -> np.ndarray:
        """Return a (bound, function) matrix: a sum of the functions is nowhere below its least bound.

        A polynomial is a weighted mean of its B-spline coefficients on any partition, and these close in
        on its values as the square of the cells' width. A sum of exponentials is a polynomial in
        ``u = exp(3t)``, divided by a power of ``u``.
        """
        if self.size <= 2:
            return self.design(np.array([0.0, 1.0])[: self.size])
        knots = (1 - np.cos(np.linspace(0, np.pi, cells + 1))) / 2
        polynomial = self.basis == "polynomial"
        splines = Splines(knots if polynomial else np.exp(_RATE * knots), self.size - 1)
        u = splines.greville
        values = self.design(u if polynomial else np.log(u) / _RATE)
        if not polynomial:
            values *= u[:, None] ** (self.size // 2)
        coefs = np.linalg.solve(splines.design(u), values)
        return coefs / coefs[:, :1]

    def on(self, span: Span) -> tuple[Basis, np.ndarray]:
        """Return one piece over `span`, and the (its function, function) matrix that writes these in it."""
        ends = [span.lower, span.upper]
        if self.basis == "polynomial":
            (nodes,), _ = gauss_nodes(np.array([0.0, 1.0]), self.size)
            matrix = np.linalg.solve(Splines([0, 1], self.size - 1).design(nodes), self.design(nodes))
            return Splines(ends, self.size - 1, recording=span.recording), matrix
        order = np.argsort(self._rates)
        return Cells(ends, 1, (self._rates[order] / span.width).tolist(), span.recording), self._mixing[order]


series = cache(Series)


MAX_UNKNOWNS = 1000
"""Coefficients in one program."""

# The most coefficients that the search for a degree tries: what keeps it under a second.
_MAX_SEARCHED = 150
# The highest degree in one variable, and summed over all; past them, coefficients cancel to few digits.
_MAX_DEGREES = {"polynomial": (20, 24), "exponential": (14, 16)}
# Proving that exponentials are positive takes some 50 numbers along each variable.
_MAX_EXPONENTIAL_VARIABLES = 4

Shape = tuple[int, ...]
"""The number of functions of each variable."""


@dataclass(frozen=True)
class Sizes:
    """What to fit.

    Attributes
    ----------
    basis : {"polynomial", "exponential"}
    degree : int or None
        The degree in each variable, or None to choose that by BIC.
    final : bool
        Whether cvxpy solves the program of the chosen degree, as in `Program.solve`.
    """

    basis: str = "polynomial"
    degree: int | None = None
    final: bool = True

    def shapes(self, spans: Sequence[Span], levels: int = 0, continuous: bool = True) -> list[Shape]:
        """Return the numbers of functions of each variable to try, in increasing order.

        The child has `levels` states or atoms, and the first of the `spans` if it is `continuous`.
        """
        highest, summed = _MAX_DEGREES[self.basis]

        def shape(degree: int) -> Shape:
            return tuple(span.affordable(degree + 1) for span in spans)

        def unknowns(sizes: Shape) -> int:
            return (levels + sizes[0]) * prod(sizes[1:]) if continuous else levels * prod(sizes)

        def stable(sizes: Shape) -> bool:
            return max(sizes) <= highest + 1 and sum(sizes) - len(sizes) <= summed

        if self.basis == "exponential" and len(spans) > _MAX_EXPONENTIAL_VARIABLES:
            raise TooLargeError(
                f"Exponentials fitted by least squares take {_MAX_EXPONENTIAL_VARIABLES} continuous "
                f"variables at most, not {len(spans)}. Use fewer, method='split' or method='auto'."
            )
        least = shape(1 if self.degree is None else self.degree)
        if unknowns(least) > MAX_UNKNOWNS or not stable(least):
            raise TooLargeError(
                f"Least squares at degrees {[size - 1 for size in least]} has {unknowns(least)} unknowns. "
                f"The limits are {MAX_UNKNOWNS} unknowns, degree {highest}, and {summed} for the sum of the "
                "degrees. Use a lower degree, fewer continuous variables, or method='auto'."
            )
        if self.degree is not None:
            return [least]
        larger = [sizes for sizes in map(shape, range(2, highest + 1)) if unknowns(sizes) <= _MAX_SEARCHED]
        return list(dict.fromkeys([shape(0), least, *filter(stable, larger)]))
