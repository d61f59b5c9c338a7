"""Where a table needs more knots: an error indicator for each cell of each axis, and equidistribution.

Cubic splines miss a smooth function by about ``h**4 * |f''''| / 720`` on a cell of width h, and divided differences of
the table give the derivative. A formula is not smooth: its error is the variance that its linear splines add.
"""

from collections.abc import Hashable, Mapping, Sequence
from math import factorial, prod

import numpy as np
from scipy.special import ndtr

from ..bases import Axis, Splines, States, Stretch
from ..cpds import Law, Values
from ..engine.banded import Banded
from .deconvolve import bin_edges, greville_points
from .mesh import Mesh

Axes = dict[Hashable, Axis]
"""Those of a table: the child's, and then the parents'."""

# The mean error of cubic interpolation, for each unit of a fourth difference: of a smooth function, and of a step.
_SPLINE_ERROR, _JUMP_ERROR = 1 / 720, 1 / 24
# A divided difference may amplify this much more than on an even mesh; past that it would only show rounding.
_MAX_AMPLIFICATION = 16
# The probabilities at which a parent's distribution function is read from its draws: more would show their noise.
_LEVELS = ndtr(np.linspace(-3.0, 3.0, 19))
# The log of the factor by which the first cells grow in a tail. Steeper ones would hide their error from a difference.
_TAIL_STEP = 0.7
# An indicator says little of a cell that is far too wide, so a cell is cut in at most so many parts at once.
_MAX_PARTS = 3.0
# At the limit of size, a table that cannot grow by this factor is not worth making again.
_LEAST_GROWTH = 1.5
# New knots are chosen among so many points of each cell.
_CANDIDATES = 64
# The allowed error grows by this factor until the table fits.
_LOOSENING = 1.5


def is_smooth(axis: Axis) -> bool:
    """Whether an axis has cells that can be cut, and not only states or atoms."""
    return isinstance(axis, Splines) and axis.degree > 0


def _stretch(draws: np.ndarray) -> Stretch:
    """Return a scale that is linear in the bulk of some draws, and logarithmic far from it."""
    low, centre, high = np.quantile(draws, [0.1, 0.5, 0.9])
    return Stretch(-np.inf, np.inf, centre, high - low or np.ptp(draws) or 1.0)


def first_knots(draws: np.ndarray, lower: float, upper: float) -> np.ndarray:
    """Return knots at a few quantiles of some draws, and in geometric steps through their tails."""
    stretch = _stretch(draws)
    # A cubic B-spline spans four cells, so the steps go on for three past the last draw.
    outer = stretch.inverse(stretch(np.array([draws.min(), draws.max()])) + _TAIL_STEP * np.array([-3, 3]))
    knots = np.unique(np.r_[np.quantile(draws, _LEVELS[3:-3:2]), outer].clip(lower, upper))
    parts = np.ceil(np.diff(stretch(knots)) / _TAIL_STEP).astype(int).clip(1)
    return _distinct(np.r_[lower, Mesh(knots, np.empty(0), stretch).cut(parts), upper])


def _cell_probabilities(axis: Splines, draws: np.ndarray) -> np.ndarray:
    """Return about the probability of each cell, from some draws."""
    smooth = draws[~np.isin(draws, axis.recording.atoms)]
    if not len(smooth):
        return np.zeros(len(axis.knots) - 1)
    levels = np.r_[0.0, _LEVELS, 1.0]
    return np.diff(np.interp(axis.knots, np.quantile(smooth, levels), levels)) * len(smooth) / len(draws)


def _function_probabilities(axis: Axis, draws: np.ndarray) -> np.ndarray:
    """Return the mean of each function over some draws. A state that is never drawn still counts a little."""
    if isinstance(axis, States):
        return np.maximum(np.bincount(draws, minlength=axis.size), axis.size**-2.0) / len(draws)
    index, values = axis.local(draws)
    return np.bincount(index.ravel(), values.ravel(), axis.size) / len(draws)


def _averaged(values: np.ndarray, weights: Sequence[np.ndarray], kept: int) -> np.ndarray:
    """Sum an array against the `weights` of each of its axes but one."""
    for at in reversed(range(values.ndim)):
        values = values if at == kept else np.moveaxis(values, at, -1) @ weights[at]
    return values


def _differences(points: np.ndarray, widths: np.ndarray, order: int, size: int) -> Banded:
    """Return the (cell, size) matrix from values at `points` to ``width**order`` times a derivative in each cell."""
    first = np.clip(np.arange(len(widths)) - (order - 2) // 2, 0, len(points) - order - 1)
    index = first[:, None] + np.arange(order + 1)
    gaps = (points[index][:, :, None] - points[index][:, None]) / widths[:, None, None]
    weights = np.nan_to_num(factorial(order) / (gaps + np.eye(order + 1)).prod(axis=2), posinf=0, neginf=0)
    weights /= np.maximum(np.abs(weights).sum(axis=1, keepdims=True) / (_MAX_AMPLIFICATION * 2**order), 1)
    return Banded.from_local(index, weights, size)


def _density_differences(axis: Splines, order: int) -> Banded:
    """Return the (cell, bin) matrix from the child's probabilities to a difference of its density, times the width.

    That is the next difference of the distribution function, which is known exactly at the edges of the bins.
    """
    of_edges = _differences(bin_edges(axis), np.diff(axis.knots), order + 1, axis.size + 1).dense
    return Banded.of(of_edges[:, :0:-1].cumsum(axis=1)[:, ::-1].round(9))


def spline_errors(masses: np.ndarray, axes: Axes, draws: Values) -> dict[Hashable, np.ndarray]:
    """Return the total variation that is due to each cell of each cubic axis, averaged over `draws` of the parents.

    The `masses` have axes (bin of the child, Greville point of each parent).
    """
    child, *parents = axes
    weights = [np.ones(len(masses)), *(_function_probabilities(axes[v], draws[v]) for v in parents)]
    errors = {}
    for at, (variable, axis) in enumerate(axes.items()):
        if not (isinstance(axis, Splines) and axis.degree == 3 and axis.smooth_size > 4):
            continue
        matrices = [
            _differences(axis.greville, np.diff(axis.knots), order, axis.size)
            if at
            else _density_differences(axis, order)
            for order in (2, 4)
        ]
        second, fourth = (_averaged(np.abs(matrix.along(masses, at)), weights, at) for matrix in matrices)
        # At a jump the fourth difference is three times the second, and where all is smooth it is far less.
        jumpiness = np.minimum(fourth / (3 * second + 1e-300), 1.0) ** 4
        errors[variable] = fourth / 2 * (_SPLINE_ERROR + _JUMP_ERROR * jumpiness)
        errors[variable] *= 1.0 if variable == child else _cell_probabilities(axis, draws[variable])
    return errors


def blur_error(variance: np.ndarray, values: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """Return about how far noise of some `variance`, at some `values`, moves the distribution function of `draws`.

    That is ``variance * |p'| / 2``, and a Gaussian has ``|p'| <= 1 / (4 sd**2)``. Far values may be blurred more.
    """
    spread = np.diff(np.quantile(draws, ndtr([-1, 1])))[0] / 2 or draws.std() or 1.0
    return np.minimum(np.nan_to_num(variance / (spread**2 + (values - np.median(draws)) ** 2) / 8), 1.0)


def formula_errors(law: Law, axes: Axes, draws: Values) -> dict[Hashable, np.ndarray]:
    """Return the `blur_error` that is due to each cell of each linear axis, or the like for states.

    A hat function of width h adds a variance of ``h**2 / 6``. A value passes through two on each axis.
    """
    (_, child), *parents = axes.items()
    weights = [_function_probabilities(axis, draws[v]) for v, axis in parents]
    grid = np.ix_(*(greville_points(axis) for _, axis in parents))
    values = np.broadcast_to(law.value(dict(zip(law.parents, grid))), [len(each) for each in weights])
    errors, results = {}, draws[law.variable]
    for at, (parent, axis) in enumerate(parents):
        if isinstance(axis, Splines) and axis.degree:
            cells = np.arange(axis.smooth_size - 1)
            left, right = values.take(cells, at), values.take(cells + 1, at)
            if is_smooth(child):
                error = _averaged(blur_error((right - left) ** 2 / 4, left, results), weights, at)
            else:
                # A border that crosses many cells errs to both sides, which cancels; one within a single cell does not.
                error = _averaged(1.0 * (left != right), weights, at) ** 2 / 4
            errors[parent] = _cell_probabilities(axis, draws[parent]) * error
    if isinstance(child, Splines) and child.degree:
        blur = blur_error(np.diff(child.knots) ** 2 / 3, child.knots[:-1], results)
        errors[law.variable] = _cell_probabilities(child, results) * blur
    return errors


def _parts(errors: np.ndarray, allowed: float, order: int) -> np.ndarray:
    """Return the fewest parts k of each cell for which the sum of ``errors / k**order`` is `allowed`."""
    roots = errors ** (1 / (order + 1))
    return np.clip(roots * (roots.sum() / allowed) ** (1 / order), 1.0, _MAX_PARTS)


def _cut(axis: Splines, parts: np.ndarray, draws: np.ndarray, is_child: bool) -> Splines:
    """Return splines with about so many `parts` of each cell. A run of cells that are cut shares its new knots."""
    stretch = _stretch(draws)
    lower, upper = np.where(axis.recording.cut, [-np.inf, np.inf], axis.knots[[0, -1]])
    if is_child and lower < stretch.centre < upper:
        # A density may have a pole at a bound, so cells shrink toward it.
        stretch = stretch._replace(lower=lower, upper=upper)
    candidates = Mesh(axis.knots, np.empty(0), stretch).cut(np.full(len(parts), _CANDIDATES))
    is_cut, knots = parts > 1, []
    for run in np.split(np.arange(len(parts)), np.flatnonzero(is_cut[1:] != is_cut[:-1]) + 1):
        before = np.append(0.0, parts[run].repeat(_CANDIDATES).cumsum() / _CANDIDATES)
        chosen = before.searchsorted(np.linspace(0, before[-1], int(np.ceil(before[-1])) + 1))
        knots.append(candidates[run[0] * _CANDIDATES + chosen])
    return Splines(_distinct(np.concatenate(knots)), axis.degree, (axis.lower, axis.upper), axis.recording)


def _distinct(knots: np.ndarray) -> np.ndarray:
    """Return knots in order, without the inner ones that floating point can hardly tell from a neighbour."""
    knots = np.unique(knots)
    least = 1e-12 * np.abs(knots) + 1e-100 * np.ptp(knots)
    apart = (np.diff(knots, prepend=-np.inf) > least) & (knots[-1] - knots > least)
    return np.union1d(knots[apart], knots[[0, -1]])


def refined(
    axes: Axes,
    errors: Mapping[Hashable, np.ndarray],
    draws: Values,
    allowed: float,
    most: float,
) -> Axes:
    """Return axes with equal parts of the `allowed` error, or of as small a one as `most` coefficients can reach."""
    orders = {v: axes[v].degree + 1 for v in errors}  # type: ignore[union-attr]
    allowed, least = allowed / len(errors), 0.0
    while rough := {
        v: _parts(cells, allowed, orders[v]) for v, cells in errors.items() if cells.sum() > allowed
    }:
        finer = dict(axes)
        for v, parts in rough.items():
            finer[v] = _cut(axes[v], parts, draws[v], v == next(iter(axes)))  # type: ignore[arg-type]
        sizes = [float(axis.size) for axis in finer.values()]
        # Deconvolution takes a square matrix for each axis of splines.
        if max(prod(sizes), max(finer[v].size for v in rough) ** 2) <= most:
            return finer if prod(sizes) > least else axes
        allowed, least = _LOOSENING * allowed, _LEAST_GROWTH * prod(axis.size for axis in axes.values())
    return axes
