"""Exact expansion of a smooth sympy expression, and its values on one cell."""

import math
from collections import defaultdict
from collections.abc import Sequence
from fractions import Fraction
from functools import reduce
from operator import add

import numpy as np
import sympy

from ..bases import Cells, gauss_legendre
from ..limits import TooLargeError

MAX_DEGREE = 500
# Digits kept of a constant such as pi, which an expanded power may cancel.
_DIGITS = 300
# A float with a larger binary exponent is held as its logarithm: its fraction could take megabytes.
_MAX_EXPONENT = 72_000

Expansion = dict[tuple, Fraction]
"""Maps (each variable's power, each variable's rate, offset) to the coefficient of
``prod(x ** power) * exp(sum(rate * x) + offset)``."""


class Unsupported(ValueError):
    """Holds the part of an expression that is no polynomial or exponential."""


def as_fraction(number: sympy.Expr) -> Fraction:
    """Return the exact value of a ``Rational`` or a ``Float``."""
    if number.is_Rational:
        return Fraction(number.p, number.q)
    sign, mantissa, exponent, _ = number._mpf_
    return Fraction((-1) ** sign * int(mantissa) << max(exponent, 0), 1 << max(-exponent, 0))


def _constant(number: sympy.Expr, count: int) -> Expansion:
    value = number if number.is_Number else number.evalf(_DIGITS)
    if not (value.is_Rational or value.is_Float):
        raise Unsupported(number)
    zeros = (0,) * 2 * count
    if value.is_Float and abs(value._mpf_[2]) > _MAX_EXPONENT:
        offset = as_fraction(sympy.log(abs(sympy.Float(value, _DIGITS))))
        return {(*zeros, offset): Fraction(1 if value > 0 else -1)}
    return {(*zeros, 0): as_fraction(value)} if value else {}


def _product(first: Expansion, second: Expansion) -> Expansion:
    product: Expansion = {}
    for left, a in first.items():
        for right, b in second.items():
            key = tuple(map(add, left, right))
            product[key] = product[key] + a * b if key in product else a * b
    return product


def _power(base: Expansion, power: int) -> Expansion:
    if len(base) == 1:
        return {tuple(power * entry for entry in key): value**power for key, value in base.items()}
    if len(base) == 2:
        # The binomial theorem keeps a long polynomial in (x - origin) quick.
        (left, a), (right, b) = base.items()
        return {
            tuple(k * i + (power - k) * j for i, j in zip(left, right)): math.comb(power, k)
            * a**k
            * b ** (power - k)
            for k in range(power + 1)
        }
    return reduce(_product, [base] * power)


def linear_form(expression: sympy.Expr, names: Sequence[str]) -> tuple[list[Fraction], Fraction]:
    """Return the slope on each of the symbols called `names`, and the intercept."""
    slopes, intercept = [Fraction(0)] * len(names), Fraction(0)
    for key, coefficient in expand(expression, names).items():
        if any(key[len(names) :]) or sum(key) > 1:
            raise Unsupported(expression)
        if any(key):
            slopes[key.index(1)] = coefficient
        else:
            intercept = coefficient
    return slopes, intercept


def expand(expression: sympy.Expr, names: Sequence[str]) -> Expansion:
    """Multiply out an expression in the symbols called `names`.

    Examples
    --------
    >>> x = sympy.Symbol("x")
    >>> expand(x**2 / 3, ["x"])
    {(2, 0, 0): Fraction(1, 3)}
    """
    count = len(names)
    if expression.is_Symbol and expression.name in names:
        return {(*(int(name == expression.name) for name in names), *(0,) * count, 0): Fraction(1)}
    if not isinstance(expression, sympy.Expr):
        raise Unsupported(expression)
    if expression.is_number:
        return _constant(expression, count)
    if expression.is_Add:
        total: Expansion = {}
        for part in expression.args:
            for key, coefficient in expand(part, names).items():
                total[key] = total[key] + coefficient if key in total else coefficient
        return {key: coefficient for key, coefficient in total.items() if coefficient}
    if expression.is_Mul:
        return reduce(_product, (expand(part, names) for part in expression.args))
    if isinstance(expression, sympy.sinh | sympy.cosh):
        return expand(expression.rewrite(sympy.exp), names)
    base, exponent = expression.as_base_exp()
    if base.is_number and base.is_positive:
        try:
            rates, offset = linear_form(exponent, names)
        except Unsupported:
            raise Unsupported(expression) from None
        log = as_fraction(sympy.log(base).evalf(_DIGITS))
        return {(*(0,) * count, *(rate * log for rate in rates), offset * log): Fraction(1)}
    if expression.is_Pow and exponent.is_Number and exponent.is_positive and (exponent % 1).is_zero:
        if int(exponent) > MAX_DEGREE:
            raise TooLargeError(f"{expression} has a degree above the limit of {MAX_DEGREE}.")
        return _power(expand(base, names), int(exponent))
    raise Unsupported(expression)


def node_powers(basis: Cells, cell: int) -> tuple[np.ndarray, int]:
    """Return the (node, power) Vandermonde matrix of a cell, as whole numbers and their common divisor.

    The nodes are exact: far from zero, those of `basis` are off by many roundings of the cell's width.
    A cell past the last stands for an atom.
    """
    cells = len(basis.edges) - 1
    if cell < cells:
        lower, upper = map(Fraction, basis.edges[cell : cell + 2])
        nodes = [lower + (upper - lower) * (Fraction(t) + 1) / 2 for t in gauss_legendre(basis.order)[0]]
    else:
        nodes = [Fraction(basis.recording.atoms[cell - cells])]
    bits = max(node.denominator for node in nodes).bit_length() - 1
    factors = np.array([[1] + [int(node * 2**bits)] * (basis.order - 1) for node in nodes], dtype=object)
    shifts = bits * np.arange(basis.order, dtype=object)[::-1]
    return np.multiply.accumulate(factors, axis=1) << shifts, 1 << shifts[0]


def polynomials(expansion: Expansion, count: int) -> dict[tuple, tuple[np.ndarray, int]]:
    """Return, for each (rates..., offset), whole coefficients with an axis a variable, and their divisor."""
    groups: dict[tuple, Expansion] = defaultdict(dict)
    for key, coefficient in expansion.items():
        groups[key[count:]][key[:count]] = coefficient
    tables = {}
    for exponent, group in groups.items():
        divisor = math.lcm(*(coefficient.denominator for coefficient in group.values()))
        table = np.zeros([max(powers) + 1 for powers in zip(*group)], dtype=object)
        for powers, coefficient in group.items():
            table[powers] = int(coefficient * divisor)
        tables[exponent] = table, divisor
    return tables
