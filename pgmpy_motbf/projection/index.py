"""CPDs of many parents: sums held on a grid, so that the size is polynomial in their number."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..bases import Axis
from ..engine import Hidden, Term, Total, index_axis


class Summand(NamedTuple):
    """A function of one parent, as its coefficients: for B-splines, its values at the `stand_ins`."""

    variable: Hashable
    axis: Axis
    values: np.ndarray


class Index(NamedTuple):
    """A hidden index whose value, ``grid[index]``, is a sum of functions of the parents plus a little noise."""

    terms: list[Term | Total]
    name: Hidden
    grid: np.ndarray


def spread(positions: np.ndarray, size: int) -> np.ndarray:
    """Share each position among the three nearest of `size` points: the mean is kept, the variance is 1/4.

    Positions are first clipped to where that is possible. The result has axes (point, *positions).

    Examples
    --------
    >>> spread(np.array(1.0), 3)
    array([0.125, 0.75 , 0.125])
    """
    distance = np.abs(np.subtract.outer(np.arange(size), np.clip(positions, 0.5, size - 1.5)))
    return np.where(distance < 0.5, 0.75 - distance**2, 0.5 * np.maximum(1.5 - distance, 0.0) ** 2)


def grid_step(noise: float, summands: int) -> float:
    """Return the step at which `index_terms` adds about this `noise` variance, if a parent's cell spans one step."""
    return (noise / (0.6 * summands)) ** 0.5


def added_up(
    tables: Sequence[tuple[Hashable, Axis, np.ndarray]],
    given: Mapping[Hashable, Axis],
    start: float,
    step: float,
    names: Iterator[Hidden],
    most: float = np.inf,
) -> Index:
    """Return an index of at `most` so many points, from each parent's (point, function, *given) table."""
    terms: list[Term | Total] = []
    for variable, axis, table in tables:
        name, size = next(names), len(table)
        terms.append(Term((name, variable, *given), (index_axis(size), axis, *given.values()), table))
    if len(terms) > 1:
        name = next(names)
        terms.append(Total.of({term.variables[0]: term.axes[0].size for term in terms}, name, most))
        size = terms[-1].axes[-1].size
    return Index(terms, name, start + step * np.arange(size))


def index_terms(
    summands: Sequence[Summand],
    step: float,
    names: Iterator[Hidden],
    given: Mapping[Hashable, Axis] | None = None,
) -> Index:
    """Return the index for the sum of `summands` on a grid of this `step`, with hidden `names` as needed.

    The summands' values have a further axis for each of the discrete variables that are `given`. The noise has
    mean zero. Each summand adds a variance of ``step**2 / 4``, and a continuous parent a further third of the
    squared change of its function over a cell.
    """
    start, tables = 0.0, []
    for variable, axis, values in summands:
        lowest = values.min() - step / 2
        positions = (values - lowest) / step
        tables.append((variable, axis, spread(positions, max(int(np.ceil(positions.max() + 1.5)), 3))))
        start += lowest
    return added_up(tables, given or {}, start, step, names)


def gaussian_blur(size: int, variance: float) -> np.ndarray:
    """Return the (point, point) matrix of an index's noise, of `variance` in squared steps, for `deconvolve`."""
    squares = np.subtract.outer(np.arange(size), np.arange(size)) ** 2 / variance
    kernel = np.exp(-0.5 * np.minimum(squares, 40.0)) * (squares < 40)
    return kernel / kernel.sum(axis=1, keepdims=True)
