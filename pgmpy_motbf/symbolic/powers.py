"""From a polynomial's Legendre series on a hypercube to its coefficients in powers, without loss.

Powers are ill-conditioned, so the arithmetic is decimal, at the precision of the current context.
"""

import math
from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction
from functools import reduce

import numpy as np

# The share of a polynomial's size that a few operations on its coefficients leave as noise.
ROUNDING = 2e-14
_MAX_DENOMINATOR = 1_000_000


def legendre_powers(lower: Decimal, upper: Decimal, order: int) -> np.ndarray:
    """Return the (degree, power) coefficients of the Legendre polynomials of a cell."""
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


def _simplest(value: Decimal, slack: Decimal) -> Fraction | Decimal:
    """Return a fraction within `slack` of `value` that is too simple to be chance, or a short decimal."""
    if abs(value) <= slack:
        return Fraction(0)
    largest = min(int((Decimal("1e-3") / slack).sqrt()), _MAX_DENOMINATOR) if slack < 1 else 0
    if largest and abs(value) * largest > 0.5:
        fraction = Fraction(value).limit_denominator(largest)
        if abs(value - Decimal(fraction.numerator) / fraction.denominator) <= slack:
            return fraction
    short = value.quantize(Decimal(1).scaleb(slack.adjusted() + 3))
    return short if abs(value - short) <= slack else value.quantize(Decimal(1).scaleb(slack.adjusted() - 2))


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
        exact = Decimal(value.numerator) / value.denominator if isinstance(value, Fraction) else value
        if change := (exact - powers.item(index)) / leading:
            powers[tuple(slice(degree + 1) for degree in index)] += reduce(np.multiply.outer, rows, change)
        if value:
            tidy[index] = value
    return tidy
