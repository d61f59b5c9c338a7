"""Laws as tables over the range of their priors, for those who want a whole model of polynomials.

A distribution's probabilities are deconvolved into non-negative cubic B-splines. A formula shares each value between
linear ones, which blurs it. The error is measured on the prior's draws, and cells are cut where it is largest.
"""

import warnings
from collections.abc import Hashable, Mapping
from itertools import count
from math import prod
from typing import Any

import numpy as np
from scipy.special import ndtr

from ..bases import Axis, Basis, Curves, Recording, Splines, States, Stretch, UnresolvedWarning
from ..cpds import TIER, FunctionLaw, Kind, Law, Prior, RegressionLaw
from ..cpds.families import picked
from ..engine import Hidden, Integrator, Points, Term, Terms, index_axis, restrict
from ..factors import MoTBFCPD
from ..limits import MAX_STATES, MAX_TABULATED, TooLargeError
from .deconvolve import bin_edges, bin_matrix, collocation, deconvolve, stand_ins
from .index import Summand, grid_step, index_terms
from .mesh import Mesh, atoms_basis
from .normals import tidy
from .regression_tables import regression_tables

_ROUNDS, _DECONVOLUTIONS = 24, 20
# A table up to this size is cheap enough to try each axis's cuts alone.
_CHEAP = 150_000
# The normal scores at which a table's distribution function is compared with its law's.
_CHECKS = np.linspace(-3.6, 3.6, 37)
# Values of a formula are taken at this many points about each knot of its parents.
_POINTS = 8
# A table this far from its law is refused; one that is nearer, but past the tolerance, comes with a warning.
_USELESS = 0.1


def _first_axis(law: Law, prior: Prior) -> Axis:
    """Return a node's states, or a few splines and its atoms over the range of its prior."""
    axis, draws = law.axis, prior[law.variable]
    if isinstance(axis, States):
        return axis
    if isinstance(axis, Basis):
        edges = (
            axis.edges
            if len(axis.edges) > 8
            else np.union1d(axis.edges, np.linspace(axis.lower, axis.upper, 9))
        )
        return Splines(edges, recording=axis.recording)
    (lower, upper), (values, counts) = prior.range(law.variable), np.unique(tidy(draws), return_counts=True)
    cut = bool(lower > axis.lower), bool(upper < axis.upper)
    is_whole = law.kind is Kind.COUNT or (law.kind is Kind.FORMULA and not (values % 1).any())
    if is_whole and upper - lower < MAX_STATES:
        return atoms_basis(Recording(atoms=tuple(np.arange(lower, upper + 1).tolist()), cut=cut))
    if law.kind is Kind.FORMULA and (counts == 1).mean() < 0.5 and counts[counts == 1].sum() < TIER / 8:
        return atoms_basis(Recording(atoms=tuple(values.tolist())))
    atoms = tuple(values[counts > 4].tolist()) if law.kind is Kind.FORMULA else ()
    inner = np.sort(draws[~np.isin(tidy(draws), atoms)])
    edges = inner[(len(inner) * ndtr(np.linspace(-2.5, 2.5, 11))).astype(int)]
    edges = np.unique(np.r_[lower, edges[(edges > lower) & (edges < upper)], upper])
    if law.kind is not Kind.FORMULA and not law.parents:
        edges = np.unique(np.r_[lower, law.quantile(np.arange(-7.5, 7.6, 0.75), {}), upper])
    recording = Recording(axis.recording.unit, axis.recording.origin, atoms, cut)
    return Splines(edges, 1 if law.kind is Kind.FORMULA else 3, recording=recording)


def _inside(axis: Axis) -> np.ndarray:
    """Return the value that each function of a parent stands for, just inside its domain: there a scale may be zero."""
    points = stand_ins(axis)
    if isinstance(axis, Splines) and axis.degree:
        last = axis.smooth_size - 1
        points[[0, last]] += 1e-9 * (points[[1, last - 1]] - points[[0, last]])
    elif isinstance(axis, Splines):
        points[0] = points[1]
    return points


def _masses(law: Law, child: Axis, given: dict, dimensions: int) -> np.ndarray:
    """Return the probability of each function's bin, along a first axis."""
    if isinstance(child, States):
        table = law.probabilities(given)
        return table.reshape(len(table), *[1] * (dimensions + 1 - table.ndim), *table.shape[1:])
    assert isinstance(child, Splines)
    atoms = np.array(child.recording.atoms)
    inner = bin_edges(child)[1:-1] if child.degree else np.append(-np.inf, atoms[:-1] + 0.5)
    scores = law.score(np.r_[-np.inf, inner, np.inf].reshape(-1, *[1] * dimensions), given)
    return np.where(scores[1:] < 0, np.diff(ndtr(scores), axis=0), -np.diff(ndtr(-scores), axis=0))


def _distribution(law: Law, child: Axis, parents: Mapping[Hashable, Axis]) -> np.ndarray:
    given = dict(zip(parents, np.ix_(*map(_inside, parents.values()))))
    masses = np.broadcast_to(
        _masses(law, child, given, len(parents)), [own.size for own in (child, *parents.values())]
    )
    smooth = [isinstance(own, Splines) and own.degree > 0 for own in (child, *parents.values())]
    blurs = [
        bin_matrix(child) if isinstance(child, Splines) and smooth[0] else None,
        *(collocation(own) if curved else None for own, curved in zip(parents.values(), smooth[1:])),
    ]
    weights = deconvolve(np.nan_to_num(masses, nan=1.0), blurs, _DECONVOLUTIONS)
    # What a setting rules out wholly stays impossible.
    weights *= (
        np.nan_to_num(masses, nan=1.0).sum(axis=tuple(np.flatnonzero(smooth[1:]) + 1), keepdims=True) > 0
    )
    return weights / weights.sum(axis=0)


def _places(child: Axis, values: np.ndarray) -> np.ndarray:
    """Return the child's function for each value, or a fraction of the way from one to the next."""
    if isinstance(child, States):
        return values
    assert isinstance(child, Splines)
    atoms, places = np.array(child.recording.atoms), np.zeros(values.shape)
    if child.degree:
        means = child.moments(1, child.knots[0])[: child.smooth_size] / child.integrals[: child.smooth_size]
        places = np.interp(values, means + child.knots[0], np.arange(len(means)))
    if len(atoms):
        nearest = ((atoms[:-1] + atoms[1:]) / 2).searchsorted(values)
        on_atom = np.isclose(atoms[nearest], values, 1e-12, 0.0) | (child.degree == 0)
        places = np.where(on_atom, child.smooth_size + nearest, places)
    return places


def _formula(law: Law, child: Axis, parents: Mapping[Hashable, Axis]) -> np.ndarray:
    shape = [own.size for own in parents.values()]
    table, columns = np.zeros((child.size + 1) * prod(shape)), np.arange(prod(shape))
    for point in range(_POINTS):
        points = []
        for at, axis in enumerate(parents.values()):
            points.append(_inside(axis))
            if isinstance(axis, Splines) and axis.degree:
                # Each parent takes the points in its own order, so that none lies on a diagonal.
                edges = bin_edges(axis)
                share = (point * (2 * at + 1) + at) % _POINTS / _POINTS + 0.5 / _POINTS
                points[-1][: axis.smooth_size] = edges[:-1] + share * np.diff(edges)
        values = np.nan_to_num(law.value(dict(zip(parents, np.ix_(*points)))))
        places = np.broadcast_to(_places(child, values), shape).ravel()
        below = places.astype(np.intp)
        table[below * len(columns) + columns] += (below + 1 - places) / _POINTS
        table[(below + 1) * len(columns) + columns] += (places - below) / _POINTS
    return table.reshape(-1, *shape)[:-1]


def _terms(law: Law, child: Axis, parents: Mapping[Hashable, Axis]) -> Terms:
    weights = (_formula if law.kind is Kind.FORMULA else _distribution)(law, child, parents)
    return [
        Term((law.variable, *parents), (child, *parents.values()), (weights.T / child.integrals).T.copy())
    ]


def _summed(law: FunctionLaw, child: Splines, parents: Mapping[Hashable, Axis]) -> Terms:
    """Return a linear Gaussian of many parents as a sum on a grid, whose size is polynomial in their number."""
    assert law.plain_line
    intercept, slopes, variance = law.plain_line
    names = (Hidden(law.variable, number) for number in count())
    step = grid_step(variance / 2, len(parents))
    index = index_terms(
        [Summand(v, axis, slopes[v] * stand_ins(axis)) for v, axis in parents.items()], step, names
    )
    if len(index.grid) * child.size > MAX_TABULATED:
        raise _too_large(law)
    # The grid's own noise, and that of the parents' even cells, is taken from the law's.
    widths = {v: np.median(np.diff(axis.edges)) for v, axis in parents.items() if isinstance(axis, Splines)}
    blur = sum(step**2 / 4 + (slopes[v] * width) ** 2 / 3 for v, width in widths.items())
    edges = np.r_[-np.inf, bin_edges(child)[1:-1], np.inf]
    masses = np.diff(
        ndtr((edges[:, None] - intercept - index.grid) / max(variance - blur, variance / 10) ** 0.5), axis=0
    )
    weights = deconvolve(masses, [bin_matrix(child), None], _DECONVOLUTIONS) / child.integrals[:, None]
    return [*index.terms, Term((law.variable, index.name), (child, index_axis(len(index.grid))), weights)]


def _errors(
    law: Law, terms: Terms, prior: Prior
) -> tuple[float, dict[Hashable, tuple[np.ndarray, np.ndarray]]]:
    """Return a table's error, and for each variable some values with the error that is seen at them.

    For a distribution it is the total variation given the parents, averaged over their prior. For a formula it is
    how far the blur moves the prior's distribution function.
    """
    given, child = {v: prior[v][: 2 * TIER] for v in law.parents}, terms[-1].axes[0]
    rows = restrict(terms, Points(given))
    coefs = np.atleast_2d((rows[0] if len(rows) == 1 else Integrator().contract(rows, [law.variable])).coefs)  # type: ignore[union-attr]
    x = np.zeros((len(coefs), 1))
    if law.kind is Kind.FORMULA:
        x = np.broadcast_to(law.value(given), len(coefs))[:, None]
        if isinstance(child, Splines) and child.degree:
            centre, moments = child.first_moments
            squares = (
                coefs @ child.moments(2, centre)
                - 2 * (x[:, 0] - centre) * (coefs @ moments)
                + (x[:, 0] - centre) ** 2
            )
            spread = np.diff(np.quantile(x[:TIER], [0.16, 0.84]))[0] / 2 or x.std() or 1.0
            gaps = np.minimum(squares / (spread**2 + (x[:, 0] - np.median(x)) ** 2) / 8, 1.0)[:, None]
        else:
            gaps = 1 - picked(coefs.T, _places(child, x[:, 0]).astype(int))[:, None]
    elif isinstance(child, Splines) and child.degree:
        rows_given = {v: own[:, None] for v, own in given.items()}
        x = np.broadcast_to(law.quantile(_CHECKS, rows_given), (len(coefs), len(_CHECKS)))
        curves = Curves.of(child, coefs)
        curves.recording = Recording(atoms=child.recording.atoms)
        found = np.column_stack([curves.cdf(own) for own in x.T])
        wanted = ndtr(law.score(x, rows_given) if child.recording.atoms else _CHECKS)
        gaps = np.abs(np.diff(found - wanted, axis=1, prepend=0.0)) / 2
        x = np.column_stack([x[:, 0], (x[:, 1:] + x[:, :-1]) / 2])
    else:
        gaps = np.abs(coefs - _masses(law, child, given, 1).T).sum(axis=1, keepdims=True) / 2
    gaps = np.nan_to_num(gaps)
    seen = {v: (own, gaps.sum(axis=1)) for v, own in given.items()}
    seen[law.variable] = x.ravel(), gaps.sum(axis=1) if x.shape[1] == 1 else gaps.ravel() * len(_CHECKS)
    return float(gaps[:TIER].sum(axis=1).mean()), seen


def _cut(axis: Axis, x: np.ndarray, errors: np.ndarray, allowed: float, even: bool = False) -> Axis:
    """Return splines with each cell cut in two where the mean error at `x` is more than is allowed."""
    if not (isinstance(axis, Splines) and axis.degree):
        return axis
    edges = np.unique(axis.knots)
    cells = edges[1:-1].searchsorted(x)
    seen = np.bincount(cells, minlength=len(edges) - 1)
    mean = np.bincount(cells, errors, len(edges) - 1) / np.maximum(seen, 1)
    # A cell with no draw follows its neighbours, and one in a tail may be rougher.
    mean = np.interp(np.arange(len(seen)), np.flatnonzero(seen), mean[seen > 0]) * np.minimum(
        20 * (seen + 0.5) / len(x) * len(seen) / 8, 1
    )
    parts = 1 + (mean > allowed) * (np.diff(edges) > 1e-9 * np.maximum(np.abs(edges[1:]), np.abs(edges[:-1])))
    lower, upper = np.where(axis.recording.cut, [-np.inf, np.inf], edges[[0, -1]])
    centre, spread = np.median(x), np.diff(np.quantile(x, [0.1, 0.9]))[0] or np.ptp(edges)
    stretch = (
        Stretch(-np.inf, np.inf, centre, 2 * spread)
        if even or not lower < centre < upper
        else Stretch(lower, upper, centre, 2 * spread)
    )
    knots = np.union1d(edges, Mesh(edges, np.empty(0), stretch).cut(parts))
    return Splines(knots, axis.degree, (axis.lower, axis.upper), axis.recording)


def _too_large(law: Law) -> TooLargeError:
    return TooLargeError(
        f"The CPD of {law.variable!r} cannot be written as a table of {MAX_TABULATED:.2g} coefficients. Build it in "
        "steps of two or three continuous parents, or use the model as it is: queries need no such table."
    )


def _tabulated(
    law: FunctionLaw, axes: Mapping[Hashable, Axis], prior: Prior, tolerance: float
) -> tuple[Terms, float]:
    """Return the best table of one law that is within the limit, and its error."""
    own = {v: axes[v] for v in (law.variable, *law.parents)}
    if law.kind is Kind.FORMULA:
        own.update(
            {
                v: Splines(axis.knots, 1, (axis.lower, axis.upper), axis.recording)
                for v, axis in own.items()
                if isinstance(axis, Splines) and axis.degree > 1
            }
        )
    else:
        for v, axis in own.items():
            if isinstance(axis, Splines) and axis.degree == 1:
                own[v] = Splines(np.unique(axis.knots), 3, (axis.lower, axis.upper), axis.recording)
    line = law.plain_line if len(law.parents) > 2 and law.kind is not Kind.FORMULA else None
    is_sum = line is not None
    if line:
        step = grid_step(line.variance / 2, len(law.parents))
        for v, slope in line.slopes.items():
            axis = own[v]
            assert isinstance(axis, Basis)
            cells = int(np.clip(abs(slope) * np.ptp(axis.domain) / step, 4, 2000))
            own[v] = Splines(np.linspace(axis.domain[0], axis.domain[1], cells + 1), recording=axis.recording)

    def attempt(axes: Mapping[Hashable, Any]) -> tuple[Terms, float, dict[Hashable, tuple[Any, Any]]]:
        terms = (_summed if is_sum else _terms)(law, axes[law.variable], {v: axes[v] for v in law.parents})
        return terms, *_errors(law, terms, prior)

    best: tuple[Terms, float] = [], np.inf
    for _ in range(_ROUNDS):
        size = prod(float(axis.size) for axis in own.values())
        if not is_sum and size > MAX_TABULATED:
            break
        terms, error, seen = attempt(own)
        best = min(best, (terms, error), key=lambda pair: pair[1])
        # The measure is itself a little rough.
        if error <= 0.4 * tolerance:
            break
        allowed = error / 2
        finer = {
            v: axis if is_sum and v != law.variable else _cut(axis, *seen[v], allowed, v != law.variable)
            for v, axis in own.items()
        }
        if finer == own or max(axis.size for axis in finer.values()) ** 2 > MAX_TABULATED:
            break
        if len(cut := [v for v in own if finer[v] != own[v]]) > 1 and size <= _CHEAP:
            # Blurs add up, so only the coarsest axes are worth cutting.
            gains = {v: error - attempt({**own, v: finer[v]})[1] for v in cut}
            finer.update({v: own[v] for v in cut if gains[v] < max(gains.values()) / 3 > 0})
        own = finer
    if best[1] > _USELESS:
        raise _too_large(law)
    return best


def tabulate(
    laws: Mapping[Hashable, Any],
    prior: Prior,
    tables: Mapping[Hashable, Terms],
    cpds: Mapping[Hashable, Any],
    tolerance: float,
) -> dict[Hashable, MoTBFCPD]:
    """Return an `MoTBFCPD` for each of `cpds` whose law is no table, and warn of those that miss the `tolerance`."""
    functions = {node: law for node, law in laws.items() if isinstance(law, FunctionLaw) and node in cpds}
    written: dict[Hashable, tuple[Terms, float]] = {}
    with np.errstate(all="ignore"):
        axes = {
            v: _first_axis(laws[v], prior) for law in functions.values() for v in (law.variable, *law.parents)
        }
        for node, law in functions.items():
            written[node] = (tables[node], 0.0) if node in tables else _tabulated(law, axes, prior, tolerance)
        for node in (node for node in cpds if isinstance(laws[node], RegressionLaw)):
            ways = regression_tables(laws[node], {v: own.axis for v, own in laws.items()}, prior)
            measured = [(terms, _errors(laws[node], terms, prior)[0]) for terms in ways]
            if not measured:
                raise _too_large(laws[node])
            written[node] = min(measured, key=lambda pair: pair[1])
    found, errors = {}, {node: error for node, (_, error) in written.items()}
    for node, (terms, error) in written.items():
        found[node] = MoTBFCPD(node, terms, list(laws[node].parents))
        found[node].details.update(getattr(cpds[node], "details", {}), error=error)
    if missed := {node: float(f"{error:.2g}") for node, error in errors.items() if error > tolerance}:
        warnings.warn(
            f"As tables, these CPDs miss the tolerance of {tolerance:g}, by the errors shown: {missed}. Queries of "
            "the model itself do not have them. A formula is also blurred, so ties and evidence on it are not exact.",
            UnresolvedWarning,
            stacklevel=3,
        )
    return found
