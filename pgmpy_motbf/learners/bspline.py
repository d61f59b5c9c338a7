"""The B-spline method: a table over B-splines, fitted by maximum likelihood and sized by BIC."""

from collections.abc import Callable
from functools import cache
from itertools import starmap
from math import prod

import numpy as np
from scipy.sparse import csr_array

from ..bases import Axis, Splines, gauss_legendre
from ..data import Column, Family
from ..engine import Points, Term, row_design
from ..factors import MoTBFCPD
from .spans import SMOOTH, Fit, Span, Spans, as_cpd, check_family, least_shape, levels, quantiles

# The numbers of functions that an axis may have.
_SIZES = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 15, 18, 22, 27, 33, 40, 50, 64)
_MAX_DEGREE = 5
# The coefficients of a table that is tried, and the entries of its design matrix: what keeps that near 500 MB.
_MAX_SEARCHED, _MAX_DESIGN_ENTRIES = 200_000, 40_000_000
_MAX_STEPS = 300
# The expected rows from which a coefficient counts as a whole parameter in BIC.
_LIVE_ROWS = 0.1
# Rounding to less than this share of the span is ignored: a B-spline hardly changes across it.
_COARSE_STEP = 0.005
# Nats, over all rows, below which a step's gain is far less than BIC charges for one parameter.
_CONVERGED = 0.02

Places = tuple[int, ...]
"""For each variable, the place of its size in `_SIZES`."""


def _blended_cdf(column: Column, weights: np.ndarray, span: Span) -> tuple[np.ndarray, np.ndarray]:
    """Return points of [0, 1], and there the mean of the empirical CDF and the uniform one.

    Knots at even steps of it are closer where rows are many, yet leave no long stretch without any.
    """
    smooth, probabilities = levels(column) == SMOOTH, (np.arange(64) + 0.5) / 64 - 1e-9
    points = probabilities
    if smooth.any():
        points = span.scaled(quantiles(column.values[smooth], weights[smooth], probabilities))
    return np.r_[0, points, 1], np.r_[0, (points + probabilities) / 2, 1]


def _splines(span: Span, cdf: tuple[np.ndarray, np.ndarray], size: int, degree: int) -> Splines:
    """Return at most `size` B-splines; the first few sizes are single polynomials of lower degrees."""
    size = span.affordable(size)
    degree = min(degree, size - 1)
    points, probabilities = cdf
    knots, gap = [0.0], max(span.step, 1e-4)
    for knot in np.interp(np.linspace(0, 1, size - degree + 1)[1:-1], probabilities, points):
        # The first and last B-spline are much narrower than their cell.
        if min(knot, 1 - knot) >= 2 * gap and knot - knots[-1] >= gap:
            knots.append(knot)
    edges = np.append(span.lower + span.width * np.array(knots), span.upper)
    return Splines(edges, degree, recording=span.recording)


def _design(family: Family, axes: list[Axis], spans: Spans) -> csr_array:
    """Return the (row, coefficient) design."""
    child, given = family.child, {column.name: column.values for column in family.columns}
    layout = Term(tuple(given), tuple(axes), np.empty(0))
    if child.states or spans[child.name].step < _COARSE_STEP:
        return row_design(layout, Points(given))[0]
    # The likelihood of a coarsely rounded value is the mean density over its step.
    span, smooth, half = spans[child.name], levels(child) == SMOOTH, child.resolution / 2
    start, stop = np.clip([child.values - half, child.values + half], span.lower, span.upper)
    design = csr_array((len(smooth), prod(axis.size for axis in axes)))
    for node, weight in zip(*gauss_legendre(4)):
        moved = np.where(smooth, start + (stop - start) * (node + 1) / 2, child.values)
        design = design + weight / 2 * row_design(layout, Points({**given, child.name: moved}))[0]
    return design


def _maximise(design: csr_array, weights: np.ndarray, prior: np.ndarray, integrals: np.ndarray) -> Fit:
    """Return the (child, parents) coefficients of highest likelihood, by EM with one row of `prior` in each column.

    The child's functions have these `integrals`. Momentum in the logarithms, dropped whenever it overshoots,
    saves two steps in three.
    """
    transposed, scale = design.T, 1 / integrals[:, None]
    table = updated = np.tile(prior[:, None], design.shape[1] // len(prior))
    previous, run = -np.inf, 0
    for _ in range(_MAX_STEPS):
        coefs = table * scale
        densities = design @ coefs.ravel()
        log_likelihood = weights @ np.log(densities)
        objective = log_likelihood + prior @ np.log(table).sum(axis=1)
        if objective < previous and run > 1:
            table, run = updated, 0
            continue
        counts = coefs * (transposed @ (weights / densities)).reshape(table.shape)
        reached = coefs, log_likelihood
        if objective - previous < _CONVERGED and run != 1:
            break
        last, updated = updated, (counts + prior[:, None]) / (counts.sum(axis=0) + 1)
        table = updated * (updated / last) ** (run / (run + 2))
        table /= table.sum(axis=0)
        previous, run = objective, run + 1
    # Where the child follows its parents closely most coefficients are idle at zero, and cost nothing.
    live, sums = (np.minimum(expected / _LIVE_ROWS, 1).sum() for expected in (counts, counts.sum(axis=0)))
    return Fit(*reached, round(live - sums))


def _hill_climb(score: Callable[[Places], float], count: int, smooth: list[int]) -> Places:
    """Return a place in `_SIZES` for each of `count` variables, moving the `smooth` ones while `score` rises."""
    singly = [(at,) for at in smooth]
    # A parent may tell nothing until the child, or the other parents, have more functions too.
    jointly = [(0, at) for at in smooth[1:] if smooth[0] == 0] + [tuple(smooth)]
    tactics = (singly, 2), (singly, 1), (singly, -1), (jointly, 1), (jointly, 2), (singly + jointly, 3)
    places = (0,) * count
    while True:
        for moves, step in tactics:
            options = [
                tuple(place + step * (at in move) for at, place in enumerate(places)) for move in moves
            ]
            better = max(options, key=score, default=places)
            if score(better) > score(places):
                places = better
                break
        else:
            return places


def fit_family(family: Family, spans: Spans, degree: int = 3) -> MoTBFCPD:
    """Fit a CPD on B-splines of at most `degree`, adding functions to one variable or two while BIC rises."""
    if degree > _MAX_DEGREE:
        raise ValueError(f"method='bspline' takes a degree up to {_MAX_DEGREE}; got {degree}.")
    check_family(family, "bspline")
    columns, weights = family.columns, family.weights
    most = max(_MAX_SEARCHED, 16 * prod(least_shape(columns)))
    cdfs = {at: _blended_cdf(c, weights, spans[c.name]) for at, c in enumerate(columns) if c.states is None}

    @cache
    def axis_at(at: int, place: int) -> Axis:
        return columns[at].states or _splines(spans[columns[at].name], cdfs[at], _SIZES[place], degree)

    @cache
    def marginal(axis: Axis) -> Fit:
        design = _design(Family(family.child, (), weights), [axis], spans)
        return _maximise(design, weights, np.full(axis.size, 1 / axis.size), axis.integrals)

    def fit(axes: list[Axis]) -> Fit:
        """Fit the table on given axes. Parents with few rows lean on the child's own distribution."""
        marginal_fit, integrals = marginal(axes[0]), axes[0].integrals
        if not family.parents:
            return marginal_fit
        return _maximise(
            _design(family, axes, spans), weights, marginal_fit.coefs[:, 0] * integrals, integrals
        )

    @cache
    def score(places: Places) -> float:
        if min(places) < 0 or max(places) >= len(_SIZES):
            return -np.inf
        axes = list(starmap(axis_at, enumerate(places)))
        entries = len(weights) * prod(axis.degree + 1 for axis in axes if isinstance(axis, Splines))
        if any(places) and (prod(axis.size for axis in axes) > most or entries > _MAX_DESIGN_ENTRIES):
            return -np.inf
        return fit(axes).bic(weights.sum())

    axes = list(starmap(axis_at, enumerate(_hill_climb(score, len(columns), list(cdfs)))))
    best = fit(axes)
    coefs = best.coefs.reshape([axis.size for axis in axes])
    term = Term(tuple(column.name for column in columns), tuple(axes), coefs)
    highest = max((axis.degree for axis in axes if isinstance(axis, Splines)), default=0)
    return as_cpd(family, term, best.parameters, method="bspline", degree=highest)
