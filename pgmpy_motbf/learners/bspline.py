"""The B-spline method: a table over B-splines, fitted by maximum likelihood and sized by BIC."""

from functools import cache
from math import prod

import numpy as np
from scipy.sparse import csr_array

from ..bases import Axis, Splines, gauss_legendre
from ..engine import Points, Term, row_design
from ..factors import MoTBFCPD
from ..limits import TooLargeError, check_coefficients
from ..tables import Column, Family
from .spans import Span, Spans
from .strata import SMOOTH, Fit, bic, finished, level_count, levels, quantiles

# The numbers of functions that an axis may have.
_LADDER = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 15, 18, 22, 27, 33, 40, 50, 64)
_MAX_DEGREE = 5
_MAX_PARENTS = 30
_MAX_SEARCHED = 200_000
_MAX_DESIGN_ENTRIES = 40_000_000
_MAX_STEPS = 300
_LIVE_ROWS = 0.1
_COARSE_STEP = 0.005
# Nats, over all rows, below which a step's gain is far less than BIC charges for one parameter.
_CONVERGED = 0.005


def _shares_below(column: Column, weights: np.ndarray, span: Span) -> tuple[np.ndarray, np.ndarray]:
    """Return points of [0, 1], and there the mean of the empirical CDF and the uniform one.

    Knots at even steps of it are closer where rows are many, yet leave no long stretch without any.
    """
    smooth, shares = levels(column) == SMOOTH, (np.arange(64) + 0.5) / 64 - 1e-9
    points = (
        span.scaled(quantiles(column.values[smooth], weights[smooth], shares)) if smooth.any() else shares
    )
    return np.r_[0, points, 1], np.r_[0, (points + shares) / 2, 1]


def _splines(span: Span, spread: tuple[np.ndarray, np.ndarray], size: int, degree: int) -> Splines:
    """Return at most `size` B-splines; the first few sizes are single polynomials of lower degrees."""
    size = span.affordable(size)
    degree = min(degree, size - 1)
    points, shares = spread
    knots, gap = [0.0], max(span.step, 1e-4)
    for knot in np.interp(np.linspace(0, 1, size - degree + 1)[1:-1], shares, points):
        # The first and last B-spline are much narrower than their cell.
        if min(knot, 1 - knot) >= 2 * gap and knot - knots[-1] >= gap:
            knots.append(knot)
    return Splines(
        [*(span.lower + span.width * np.array(knots)), span.upper], degree, recording=span.recording
    )


def _design(family: Family, axes: list[Axis], spans: Spans) -> csr_array:
    """Return the (row, coefficient) design, with the child's functions scaled to integrate to one."""
    child, given = family.child, {column.name: column.values for column in family.columns}
    layout = Term(tuple(given), tuple(axes), np.empty(0))
    if child.states or spans[child.name].step < _COARSE_STEP:
        design = row_design(layout, Points(given))[0]
    else:
        # The likelihood of a coarsely rounded value is the mean density over its step.
        span, smooth = spans[child.name], levels(child) == SMOOTH
        start, stop = np.clip(
            child.values + np.array([[-0.5], [0.5]]) * child.resolution, span.lower, span.upper
        )
        design = csr_array((len(smooth), prod(axis.size for axis in axes)))
        for node, weight in zip(*gauss_legendre(4)):
            moved = start + (stop - start) * (node + 1) / 2
            points = Points({**given, child.name: np.where(smooth, moved, child.values)})
            design = design + weight / 2 * row_design(layout, points)[0]
    design.data = design.data / axes[0].integrals[design.indices // (design.shape[1] // axes[0].size)]
    return design


def _maximise(design: csr_array, weights: np.ndarray, prior: np.ndarray) -> Fit:
    """Return the (child, parents) table of probabilities, by EM with one row of `prior` in each column."""
    columns = design.shape[1] // len(prior)
    table, transposed, previous = np.tile(prior[:, None], columns), design.T, -np.inf
    for remaining in range(_MAX_STEPS, -1, -1):
        densities = design @ table.ravel()
        log_likelihood = weights @ np.log(densities)
        objective = log_likelihood + prior @ np.log(table).sum(axis=1)
        counts = table * (transposed @ (weights / densities)).reshape(table.shape)
        if objective - previous < _CONVERGED or not remaining:
            break
        table, previous = (counts + prior[:, None]) / (counts.sum(axis=0) + 1), objective
    # Where the child follows its parents closely most coefficients are idle at zero, and cost nothing.
    live, sums = (np.minimum(own / _LIVE_ROWS, 1).sum() for own in (counts, counts.sum(axis=0)))
    return Fit(table, log_likelihood, round(live - sums))


def _fit(family: Family, axes: list[Axis], spans: Spans) -> Fit:
    """Fit the table on given axes. Parents with few rows lean on the child's own distribution."""
    alone, size = Family(family.child, (), family.weights), axes[0].size
    fit = _maximise(_design(alone, axes[:1], spans), family.weights, np.full(size, 1 / size))
    return _maximise(_design(family, axes, spans), family.weights, fit.coefs[:, 0]) if family.parents else fit


def fit_family(family: Family, spans: Spans, degree: int = 3) -> MoTBFCPD:
    """Fit a CPD on B-splines of at most `degree`, adding functions to one variable or two while BIC rises."""
    columns, rows = family.columns, family.weights.sum()
    if degree > _MAX_DEGREE:
        raise ValueError(f"method='bspline' takes a degree up to {_MAX_DEGREE}; got {degree}.")
    if len(family.parents) > _MAX_PARENTS:
        raise TooLargeError(
            f"{family.child.name!r} has over {_MAX_PARENTS} parents, too many for method='bspline'."
        )
    least = prod(level_count(column) + (column.states is None) for column in columns)
    check_coefficients(least, f"The CPD of {family.child.name!r}", "Use fewer parents or states.")
    smooth = [at for at, column in enumerate(columns) if column.states is None]
    spreads = {at: _shares_below(columns[at], family.weights, spans[columns[at].name]) for at in smooth}

    def axes_at(rungs: tuple[int, ...]) -> list[Axis]:
        return [
            column.states or _splines(spans[column.name], spreads[at], _LADDER[rungs[at]], degree)
            for at, column in enumerate(columns)
        ]

    @cache
    def score(rungs: tuple[int, ...]) -> float:
        if min(rungs) < 0 or max(rungs) >= len(_LADDER):
            return -np.inf
        axes = axes_at(rungs)
        entries = len(family.weights) * prod(axis.degree + 1 for axis in axes if isinstance(axis, Splines))
        size = prod(axis.size for axis in axes)
        if any(rungs) and (size > max(_MAX_SEARCHED, 16 * least) or entries > _MAX_DESIGN_ENTRIES):
            return -np.inf
        fit = _fit(family, axes, spans)
        return bic(fit.log_likelihood, fit.parameters, rows)

    # A parent may tell nothing until the child, or the other parents, have more functions too.
    alone = [(at,) for at in smooth]
    together = [(0, at) for at in smooth[1:] if smooth[0] == 0] + [tuple(smooth)]
    rungs = (0,) * len(columns)
    while True:
        for moves, step in (
            (alone, 1),
            (together, 1),
            (alone, 2),
            (together, 2),
            (alone + together, 3),
            (alone, -1),
        ):
            options = [tuple(rung + step * (at in move) for at, rung in enumerate(rungs)) for move in moves]
            better = max(options, key=score, default=rungs)
            if score(better) > score(rungs):
                rungs = better
                break
        else:
            break
    axes = axes_at(rungs)
    fit = _fit(family, axes, spans)
    coefs = (fit.coefs / axes[0].integrals[:, None]).reshape([axis.size for axis in axes])
    term = Term(tuple(column.name for column in columns), tuple(axes), coefs)
    highest = max((axis.degree for axis in axes if isinstance(axis, Splines)), default=0)
    return finished(family, term, fit.parameters, method="bspline", degree=highest)
