"""A regression as polynomials, over the range of some draws of its parents: one table, or a sum on a grid."""

from collections.abc import Hashable, Iterator, Mapping
from itertools import count
from math import prod
from typing import Any

import numpy as np
from scipy.special import ndtr

from ..bases import Axis, Splines, States
from ..cpds import TIER, Prior, RegressionLaw
from ..cpds.regression import STRAY
from ..engine import Hidden, Term, Terms, index_axis
from ..limits import MAX_TABULATED
from .deconvolve import bin_edges, bin_matrix, collocation, deconvolve, stand_ins
from .index import Summand, gaussian_blur, grid_step, index_terms

# The coefficients that a table aims at, and the most cells of a parent, of the child and of a sum's grid.
_TABLE, _PARENT_CELLS, _CHILD_CELLS, _GRID_POINTS = 1_500_000, 60, 240, 1500
# The share of the child's variance that a sum's grid may add, and the draws over which a part of a sum is averaged.
_GRID_NOISE, _AVERAGED = 0.25, 32
_BLOCK_ENTRIES = 200_000


def _parent_axis(axis: Any, draws: np.ndarray, cells: int, degree: int = 3) -> Axis:
    """Return splines whose knots lie halfway between even ones and the quantiles of some draws."""
    if isinstance(axis, States):
        return axis
    shares = np.linspace(0, 1, cells + 1)
    knots = np.unique(
        (np.quantile(draws, shares) + np.interp(shares, [0, 1], [draws.min(), draws.max()])) / 2
    )
    domain = np.clip(axis.domain, -1e100, 1e100)
    return Splines(knots if len(knots) > 1 else domain, degree, tuple(domain), axis.recording)


def _child_axis(law: RegressionLaw, given: Mapping[Hashable, np.ndarray], most: int) -> Axis:
    """Return even cells on the law's scale, as fine as its noise, and ever wider ones from there to its support."""
    if law.mixture is None:
        return law.axis
    scale, support = law.mixture.scale, law.mixture.support
    low, lower, upper, high = scale(law.quantile(np.array([[-3.0], [-0.7], [0.7], [3.0]]), given))
    ends, width = (low.min(), high.max()), np.quantile(upper - lower, 0.3) / 3
    inner = np.linspace(*ends, int(min((ends[1] - ends[0]) / (width + 1e-300), most)) + 8)
    outer = (inner[1] - inner[0]) * np.cumsum(1.6 ** np.arange(1, 13))
    knots = scale.inverse(np.r_[ends[0] - outer, inner, ends[1] + outer]).clip(*support)
    return Splines(np.unique([*knots, *support]), 3, recording=law.axis.recording)  # type: ignore[union-attr]


def _masses(law: RegressionLaw, child: Axis, given: Mapping[Hashable, np.ndarray], points: int) -> np.ndarray:
    """Return the (function, point) probability of each state, or of each bin and atom."""
    inputs = law.read(given)
    chances = law.chances(inputs, points)
    if law.mixture is None:
        return chances
    assert isinstance(child, Splines)
    edges, (weights, means, sds, _) = (
        law.mixture.scale(bin_edges(child))[:, None],
        law.mixture.components(inputs, points),
    )
    below = sum(weight * ndtr((edges - mean) / sd) for weight, mean, sd in zip(weights, means, sds))
    smooth = np.diff(below, axis=0).clip(min=0) + STRAY / len(edges)
    return np.vstack([smooth * (chances[0] / smooth.sum(axis=0)), chances[1:]])


def _term(variables: tuple, axes: tuple[Axis, ...], masses: np.ndarray, blurs: list) -> Term:
    own = bin_matrix(axes[0]) if isinstance(axes[0], Splines) else None
    return Term(variables, axes, (deconvolve(masses, [own, *blurs]).T / axes[0].integrals).T.copy())


def _dense(
    law: RegressionLaw, axes: Mapping[Hashable, Any], given: Mapping[Hashable, np.ndarray]
) -> Iterator[Terms]:
    numbers = [v for v in law.parents if not isinstance(axes[v], States)]
    room = _TABLE / prod(axes[v].size for v in law.parents if v not in numbers)
    child = _child_axis(law, given, int(min(_CHILD_CELLS, 4 * room ** (1 / (len(numbers) + 1)))))
    functions = int(max((room / child.size) ** (1 / max(len(numbers), 1)), 2))
    degree = min(functions - 1, 3)
    parents = {
        v: _parent_axis(axes[v], given[v], min(functions - degree, _PARENT_CELLS), degree)
        for v in law.parents
    }
    if child.size * prod(axis.size for axis in parents.values()) <= MAX_TABULATED:
        grids = np.meshgrid(*map(stand_ins, parents.values()), indexing="ij")
        blocks = np.array_split(np.arange(grids[0].size), 1 + grids[0].size * child.size // _BLOCK_ENTRIES)
        masses = [
            _masses(law, child, {v: g.flat[own] for v, g in zip(parents, grids)}, len(own)) for own in blocks
        ]
        table, blurs = (
            np.hstack(masses).reshape(-1, *grids[0].shape),
            list(map(collocation, parents.values())),
        )
        yield [_term((law.variable, *parents), (child, *parents.values()), table, blurs)]


def _summed(
    law: RegressionLaw, axes: Mapping[Hashable, Any], given: Mapping[Hashable, np.ndarray]
) -> Iterator[Terms]:
    """Yield the law as a function of one sum: that of each parent's main effect on its location or its log-odds."""
    if law.mixture is None and law.axis.size != 2:
        return
    child, rows = _child_axis(law, given, _CHILD_CELLS), len(given[law.parents[0]])

    def location(values: Mapping[Hashable, np.ndarray], points: int) -> np.ndarray:
        inputs = law.read(values)
        return (
            law.mixture.locate(inputs, points)[0]
            if law.mixture
            else np.diff(np.log(law.chances(inputs, points)), axis=0)[0]
        )

    def effect(parent: Hashable, points: np.ndarray) -> np.ndarray:
        others = {v: np.tile(own[:_AVERAGED], len(points)) for v, own in given.items()}
        found = location({**others, parent: points.repeat(_AVERAGED)}, len(points) * _AVERAGED)
        return found.reshape(len(points), -1).mean(axis=1)

    parents = {v: _parent_axis(axes[v], given[v], _PARENT_CELLS) for v in law.parents}
    summands = [Summand(v, axis, effect(v, stand_ins(axis))) for v, axis in parents.items()]
    sums = sum(effect(v, given[v]) for v in parents)
    spread = np.median(law.mixture.locate(law.read(given), rows)[1]) if law.mixture else 1.0
    step = max(
        grid_step(_GRID_NOISE * spread**2, len(parents)),
        sum(np.ptp(s.values) for s in summands) / _GRID_POINTS,
    )
    index = index_terms(summands, step, (Hidden(law.variable, number) for number in count()))
    # Each draw of the parents speaks for every value of the sum, once it is moved there.
    if law.mixture is None:
        odds = np.exp(-np.clip(location(given, rows) - sums + index.grid[:, None], -50, 50))
        masses = np.array([odds / (1 + odds), 1 / (1 + odds)]).mean(axis=2)
    else:
        assert isinstance(child, Splines)
        (weights, means, sds, _), chances = (
            law.mixture.components(law.read(given), rows),
            law.chances(law.read(given), rows),
        )
        middle, width = np.mean(location(given, rows) - sums), np.std(location(given, rows) - sums) + spread
        knots = middle + width * np.sinh(np.linspace(-6, 6, 300))
        below = [(weights * ndtr((knot + sums - means) / sds)).sum() / rows for knot in knots]
        edges = law.mixture.scale(bin_edges(child))
        smooth = np.diff(np.interp(edges[:, None] - index.grid, knots, below), axis=0).clip(
            min=0
        ) + STRAY / len(edges)
        shares = chances.mean(axis=1)[:, None] * np.ones(len(index.grid))
        masses = np.vstack([smooth * (shares[0] / smooth.sum(axis=0)), shares[1:]])
    blur = gaussian_blur(len(index.grid), len(parents) / 4)
    yield [
        *index.terms,
        _term((law.variable, index.name), (child, index_axis(len(index.grid))), masses, [blur]),
    ]


def regression_tables(law: RegressionLaw, axes: Mapping[Hashable, Any], prior: Prior) -> Iterator[Terms]:
    """Yield the ways in which a law, whose parents have these `axes`, can be written within the limit."""
    given = {parent: prior[parent][: 2 * TIER] for parent in law.parents}
    yield from _dense(law, axes, given)
    if len(law.parents) > 2:
        yield from _summed(law, axes, given)
