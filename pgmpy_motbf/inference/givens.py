"""Integrating linear-Gaussian equations, by Givens rotations that carry variances and take no square roots.

An equation says that a linear form is Gaussian noise of some variance, which may be zero or vast (Gentleman, 1973).
Every number may be an array: one pass then serves all states, nodes or draws of the other variables.
"""

import heapq
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..cpds import LOG_ROOT_TWO_PI, Line

Equation = tuple[dict[Hashable, Any], Any, Any]
"""Coefficients, a constant, and the variance of the sum of the terms."""

# A difference this much smaller than its terms is their rounding.
_CANCELLED = 1e-12
# A variance this much smaller than its terms has too few digits left.
_FEW_DIGITS = 1e-9


class DegenerateError(Exception):
    """Evidence on a linear formula has a probability, and not a density."""


class Solution(NamedTuple):
    """The log of the integral of some equations, and each variable's `Line` in those that come after it."""

    log_total: Any
    lines: dict[Hashable, Line]


def _difference(first: Any, second: Any) -> Any:
    gap = first - second
    return gap * (abs(gap) > _CANCELLED * abs(first))


def _rotated(variable: Hashable, first: Equation, second: Equation, exact: bool) -> tuple[Equation, Equation]:
    """Return two independent equations that say the same, of which the second lacks `variable`."""
    (ones, one, v), (twos, two, w) = first, second
    a, b = ones.pop(variable), twos.pop(variable)
    # Adding Booleans takes the place of branches, which arrays could not take.
    idle = (norm := (a * a + b * b) ** 0.5) == 0
    a, b = (a + idle) / (norm + idle), b / (norm + idle)
    hard = (variance := a * a * w + b * b * v) == 0
    p, q = a * (w + hard) / (variance + hard), b * (v + hard) / (variance + hard)
    kept, rest = {variable: norm}, {}
    for other, x in ones.items():
        y = twos.pop(other, 0.0)
        kept[other], rest[other] = p * x + q * y, _difference(a * y, b * x) if exact else a * y - b * x
    for other, y in twos.items():
        kept[other], rest[other] = q * y, a * y
    constant = _difference(a * two, b * one) if exact else a * two - b * one
    return (kept, p * one + q * two, p * p * v + q * q * w), (rest, constant, variance)


def _log_normal(constant: Any, variance: Any) -> Any:
    if np.any((variance == 0) & (constant == 0)):
        raise DegenerateError
    logs = -0.5 * (constant * constant / np.maximum(variance, 0.0) + np.log(variance)) - LOG_ROOT_TWO_PI
    return np.where(variance == 0, -np.inf, logs)


def eliminate(equations: Sequence[Equation], last: Sequence[Hashable] = (), exact: bool = False) -> Solution:
    """Integrate over every variable, the cheapest first but those that are to come `last`.

    `exact` says that some noiseless equations may repeat others, so that rounding must not hide a zero.

    Examples
    --------
    >>> prior, reading = ({"x": -1.0}, 0.0, 1.0), ({"x": 1.0}, -3.0, 1.0)
    >>> mean, _, variance = eliminate([prior, reading]).lines["x"]
    >>> round(mean, 9), round(variance, 9)
    (1.5, 0.5)
    """
    live, holders = dict(enumerate(equations)), dict[Hashable, list[int]]()
    for number, (coefs, _, _) in live.items():
        for variable in coefs:
            holders.setdefault(variable, []).append(number)
    late = set(last)
    waiting = [(len(numbers), at, v) for at, (v, numbers) in enumerate(holders.items()) if v not in late]
    waiting += [(len(live) ** 3 + at, at, v) for at, v in enumerate(last)]
    heapq.heapify(waiting)
    lines, pivots, count = {}, [], len(live)
    while waiting:
        cost, at, variable = heapq.heappop(waiting)
        numbers = [number for number in holders[variable] if number in live]
        now = len(numbers) * (sum([len(live[number][0]) for number in numbers]) - len(numbers))
        if now > cost and waiting and now > waiting[0][0]:
            heapq.heappush(waiting, (now, at, variable))
            continue
        # Short equations meet first, so that what they repeat falls out as a constant.
        pivot, *others = sorted(
            [live.pop(number) for number in numbers], key=lambda equation: len(equation[0])
        )
        for other in others:
            pivot, live[count] = _rotated(variable, pivot, other, exact)
            for member in live[count][0]:
                holders[member].append(count)
            count += 1
        coefs, constant, variance = pivot
        pivots.append(scale := -coefs.pop(variable))
        scale = scale + (scale == 0) * 1e-150
        lines[variable] = Line(
            constant / scale, {v: x / scale for v, x in coefs.items()}, variance / scale / scale
        )
    return Solution(_log_total(pivots, list(live.values())), lines)


def _log_total(pivots: list, constants: list[Equation]) -> Any:
    """Return the log of the integral, from the pivots and the equations that have no variable left."""
    plain = [
        equation[1:] for equation in constants if type(equation[1]) is float and type(equation[2]) is float
    ]
    total = _log_normal(*np.array(plain).T).sum() if plain else 0.0
    total -= np.log(np.abs([pivot for pivot in pivots if type(pivot) is float])).sum()
    for _, constant, variance in constants:
        if type(constant) is not float or type(variance) is not float:
            total = total + _log_normal(constant, variance)
    return total - sum([np.log(np.abs(pivot)) for pivot in pivots if type(pivot) is not float])


def drawn(lines: dict[Hashable, Line], scores: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
    """Return the last variables of a solution, as many as have `scores`; scores of zero give the means."""
    values: dict[Hashable, Any] = {}
    for variable, _ in zip(reversed(lines), scores):
        intercept, slopes, variance = lines[variable]
        values[variable] = (
            intercept + variance**0.5 * scores[variable] + sum([x * values[v] for v, x in slopes.items()])
        )
    return values


def covariances(lines: Mapping[Hashable, Line], together: Collection[Hashable] = ()) -> dict[Hashable, dict]:
    """Return each variable's covariances with itself, with those in its line, and among those `together`.

    This is Takahashi's recurrence. A variance that is lost to cancellation is NaN.
    """
    place = {variable: at for at, variable in enumerate(lines)}
    needed = {variable: set(line.slopes) for variable, line in lines.items()}
    for variable, others in needed.items():
        if variable in together:
            others.update(other for other in together if place[other] > place[variable])
        if others:
            nearest = min(others, key=place.__getitem__)
            needed[nearest] |= others - {nearest}
    found: dict[Hashable, dict] = {}
    for variable in reversed(list(lines)):
        _, slopes, noise = lines[variable]
        row = found[variable] = {
            other: sum([x * found[v][other] for v, x in slopes.items()]) for other in needed[variable]
        }
        for other, value in row.items():
            found[other][variable] = value
        variance = noise + sum([x * row[v] for v, x in slopes.items()])
        size = sum([x * x * found[v][v] for v, x in slopes.items()])
        row[variable] = (
            variance if len(slopes) < 2 else np.where(variance < _FEW_DIGITS * size, np.nan, variance)[()]
        )
    return found
