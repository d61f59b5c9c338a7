"""Laws as tables over the range of their priors, for those who want a whole model of polynomials.

Every law goes the same way. Its probabilities on a few knots show where it needs more (`refinement`); on the last
knots they are deconvolved into non-negative cubic B-splines; and the error is measured on draws. A formula shares each
value between linear splines, which blurs it. A law of many parents may first be reduced to one sum of them (`sums`).
"""

import warnings
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from ..bases import Axis, Basis, Recording, Splines, States, UnresolvedWarning
from ..cpds import TIER, FunctionLaw, Kind, Law, Prior, RegressionLaw, TableLaw, Values
from ..cpds.regression import STRAY
from ..engine import Integrator, Term, Terms
from ..factors import MoTBFCPD
from ..limits import MAX_STATES, MAX_TABULATED, TooLargeError
from .deconvolve import bin_edges, bin_masses, bin_matrix, collocation, deconvolve, greville_points
from .mesh import atoms_basis
from .normals import without_rounding_error
from .refinement import Axes, blur_error, first_knots, formula_errors, is_smooth, refined, spline_errors
from .sums import is_single_index, single_index

# Rounds of refinement: enough to close in on a jump. A smooth law takes about five.
_ROUNDS = 24
# Knots are added until the indicated error is within the first part of the tolerance, and aim at the second.
_ACCEPTED, _AIMED = 0.6, 0.4
# Tables that are made and measured, and the least part of the tolerance to which the indicator is then held.
_ATTEMPTS, _MAX_TIGHTENING = 3, 0.01
# Steps of deconvolution, after which its own error is well under that of the knots.
_DECONVOLUTIONS = 12
# The coefficients of a regression's table. A fit is itself further off than more could mend.
_MAX_REGRESSION = 1_500_000
# Probabilities of a regression that are computed at once, whose arrays stay in cache.
_BLOCK_ENTRIES = 200_000
# The first table of many parents has so much less than its limit, which leaves refinement a choice.
_HEADROOM = 256
# A formula has a probability at a value that it takes in more draws than this.
_REPEATS = 4
# Values of a formula are taken at this many points about each knot of its parents.
_FORMULA_POINTS = 8
# Values of the child, for each draw of the parents, at which a table is compared with its law.
_CHECKS = 16
# A written law whose table is this far off is refused; one that is only past the tolerance comes with a warning.
_USELESS = 0.1


def _first_axis(law: Law, prior: Prior, degree: int, to_the_ends: bool) -> Axis:
    """Return a node's states, or its atoms and a few splines over its likely values or `to_the_ends` of its range."""
    axis, draws = law.axis, prior[law.variable]
    if isinstance(axis, States):
        return axis
    (lower, upper), recording = prior.range(law.variable), axis.recording
    if not isinstance(axis, Basis):
        values, counts = np.unique(without_rounding_error(draws), return_counts=True)
        cut, is_formula = (bool(lower > axis.lower), bool(upper < axis.upper)), law.kind is Kind.FORMULA
        if (law.kind is Kind.COUNT or (is_formula and not (values % 1).any())) and upper - lower < MAX_STATES:
            return atoms_basis(Recording(atoms=tuple(np.arange(lower, upper + 1).tolist()), cut=cut))
        if is_formula and (counts == 1).sum() < min(len(counts) / 2, TIER / 8):
            return atoms_basis(Recording(atoms=tuple(values.tolist())))
        atoms = tuple(values[counts > _REPEATS].tolist()) if is_formula else ()
        recording = Recording(recording.unit, recording.origin, atoms, cut)
    smooth = draws[: 2 * TIER][~np.isin(without_rounding_error(draws[: 2 * TIER]), recording.atoms)]
    if len(np.unique(smooth)) < 2:
        return Splines([lower, upper], degree, recording=recording)
    ends = (lower, upper) if to_the_ends else (smooth.min(), smooth.max())
    return Splines(first_knots(smooth, *ends), degree, (lower, upper), recording)


def _within(axes: Axes, most: float) -> Axes | None:
    """Return the axes with so few knots of the parents, and so low a degree, that they have `most` coefficients."""
    child = next(iter(axes))
    for functions in range(max(axis.size for axis in axes.values()), 1, -1):
        fewer = dict(axes)
        for v, axis in axes.items():
            if v != child and isinstance(axis, Splines) and axis.smooth_size > functions:
                degree = min(axis.degree, functions - 1)
                kept = np.linspace(0, len(axis.knots) - 1, functions - degree + 1).round().astype(int)
                fewer[v] = Splines(axis.knots[kept], degree, (axis.lower, axis.upper), axis.recording)
        # An axis of under five functions cannot be refined, and one of two cannot be made smaller.
        room = most / _HEADROOM if functions > 5 else most / 4 if functions > 2 else MAX_TABULATED
        if prod(float(axis.size) for axis in fewer.values()) <= room:
            return fewer
    return None


def _parent_points(axis: Axis) -> np.ndarray:
    """Return a parent's Greville points, just inside its domain: at its ends a child's scale may be zero."""
    points = greville_points(axis)
    if isinstance(axis, Splines) and axis.degree:
        last = axis.smooth_size - 1
        points[[0, last]] += 1e-9 * (points[[1, last - 1]] - points[[0, last]])
    elif isinstance(axis, Splines):
        # The one function before the atoms holds nothing, and takes the first atom's value.
        points[0] = points[1]
    return points


def _regression_masses(law: RegressionLaw, child: Splines, given: Values) -> np.ndarray:
    """Return the (bin or atom, point) probabilities of a regression, whose mixture serves all bins of a point."""
    assert law.mixture
    inputs = law.read(given, len(next(iter(given.values()), [0])))
    outcomes, (weights, means, sds, _) = law.outcomes(inputs), law.mixture.components(inputs)
    edges = law.mixture.scale(bin_edges(child))[:, None]
    below = sum(weight * ndtr((edges - mean) / sd) for weight, mean, sd in zip(weights, means, sds))
    smooth = np.diff(below, axis=0).clip(min=0) + STRAY / len(edges)
    return np.vstack([smooth * (outcomes[0] / smooth.sum(axis=0)), outcomes[1:]])


def _edge_scores(law: Law, child: Splines, given: Values) -> np.ndarray:
    """Return the normal scores of the edges of the child's bins, along a first axis."""
    inner = (
        bin_edges(child)[1:-1] if child.degree else np.r_[-np.inf, np.add(child.recording.atoms[:-1], 0.5)]
    )
    inner = inner.reshape(-1, *[1] * len(given))
    if law.kind is Kind.COUNT and child.degree:
        # A count of very many values is a density that is rounded, so each value is spread over its unit.
        count, within = np.divmod(inner + 0.5, 1.0)
        scores = ndtri(
            (1 - within) * ndtr(law.score(count - 1, given)) + within * ndtr(law.score(count, given))
        )
    else:
        scores = law.score(inner, given)
    return np.pad(scores, [(1, 1)] + [(0, 0)] * len(given), constant_values=(-np.inf, np.inf))


def _masses(law: Law, axes: Axes) -> np.ndarray:
    """Return the probability of each state or bin of the child, at the Greville points of the parents."""
    child, *parents = axes.values()
    shape = [axis.size for axis in axes.values()]
    given = dict(zip(law.parents, np.ix_(*map(_parent_points, parents))))
    if isinstance(child, States):
        masses = np.array([np.broadcast_to(each, shape[1:]) for each in law.probabilities(given)])
    elif isinstance(law, RegressionLaw):
        flat = {v: np.broadcast_to(x, shape[1:]).ravel() for v, x in given.items()}
        blocks = np.array_split(np.arange(prod(shape[1:])), 1 + prod(shape) // _BLOCK_ENTRIES)
        parts = [_regression_masses(law, child, {v: x[rows] for v, x in flat.items()}) for rows in blocks]  # type: ignore[arg-type]
        masses = np.hstack(parts).reshape(shape)
    else:
        masses = bin_masses(_edge_scores(law, child, given))  # type: ignore[arg-type]
    # A function need not be valid far out in its parents' tails.
    return np.broadcast_to(np.where(np.isnan(masses), 1 / len(masses), masses), shape)


def _deconvolved(masses: np.ndarray, axes: Axes) -> np.ndarray:
    """Return the weight of each of the child's functions, at each function of the parents."""
    child, *parents = axes.values()
    blurs = [collocation(axis) if is_smooth(axis) else None for axis in parents]
    blurs.insert(0, bin_matrix(child) if is_smooth(child) else None)  # type: ignore[arg-type]
    weights = deconvolve(masses, blurs, _DECONVOLUTIONS)
    # What a state of the parents rules out wholly stays impossible.
    weights *= masses.any(
        axis=tuple(at for at, axis in enumerate(parents, 1) if is_smooth(axis)), keepdims=True
    )
    return weights / weights.sum(axis=0)


def _positions(child: Axis, values: np.ndarray) -> np.ndarray:
    """Return the child's function for each value of a formula, or a fraction of the way from one to the next."""
    if isinstance(child, States):
        return values
    assert isinstance(child, Splines)
    atoms, positions = np.array(child.recording.atoms), np.zeros(values.shape)
    if child.degree:
        positions = np.interp(values, child.knots, np.arange(len(child.knots)))
    if len(atoms):
        nearest = ((atoms[:-1] + atoms[1:]) / 2).searchsorted(values)
        on_atom = np.isclose(atoms[nearest], values, 1e-12, 0.0) | (child.degree == 0)
        positions = np.where(on_atom, child.smooth_size + nearest, positions)
    return positions


def _binned_formula(law: Law, axes: Axes) -> np.ndarray:
    """Return the weight of each of the child's functions, by linear binning of a formula's values."""
    child, *parents = axes.values()
    shape = [axis.size for axis in parents]
    table, columns = np.zeros((child.size + 1, prod(shape))), np.arange(prod(shape))
    for point in range(_FORMULA_POINTS):
        points = [_parent_points(axis) for axis in parents]
        for at, axis in enumerate(parents):
            if isinstance(axis, Splines) and axis.degree:
                # A rank-1 lattice: each parent takes the points in its own order, so that none lies on a diagonal.
                edges, offset = bin_edges(axis), (point * (2 * at + 1) + at) % _FORMULA_POINTS + 0.5
                points[at][: axis.smooth_size] = edges[:-1] + offset / _FORMULA_POINTS * np.diff(edges)
        values = np.nan_to_num(law.value(dict(zip(law.parents, np.ix_(*points)))))
        positions = np.broadcast_to(_positions(child, values), shape).ravel()
        below = positions.astype(np.intp)
        table[below, columns] += (below + 1 - positions) / _FORMULA_POINTS
        table[below + 1, columns] += (positions - below) / _FORMULA_POINTS
    return table[:-1].reshape(-1, *shape)


def _measured_error(law: Law, terms: Terms, prior: Prior) -> float:
    """Return the total variation between a law and its table, averaged over the prior; for a formula, its blur."""
    given, child = {v: prior[v][:TIER] for v in law.parents}, terms[-1].axes[0]
    coefs = TableLaw(law.variable, law.parents, terms, Integrator()).coefficients(given)
    coefs, rows = np.broadcast_to(coefs, (TIER, child.size)), np.arange(TIER)
    if law.kind is Kind.FORMULA:
        x = prior[law.variable][:TIER]
        if not (isinstance(child, Splines) and child.degree):
            # The few draws that lie at a border between states say less than the indicator does.
            return 0.0
        centre, moments = child.first_moments
        squares = coefs @ child.moments(2, centre) - 2 * (x - centre) * (coefs @ moments) + (x - centre) ** 2
        return float(blur_error(squares, x, x).mean())
    if isinstance(child, States):
        return float(np.abs(coefs - law.probabilities(given).T).sum(axis=1).mean() / 2)
    # The total variation is the mean of max(1 - table / law, 0) under the law. The draws are stratified.
    levels = (np.arange(_CHECKS)[:, None] + (rows + 0.5) / TIER) / _CHECKS
    x = law.quantile(ndtri(np.random.default_rng(0).permuted(levels, axis=1)), given)
    index, values = child.local(x.ravel())
    densities = (coefs[np.tile(rows, _CHECKS)[:, None], index] * values).sum(axis=1)
    return float(np.nanmean(np.maximum(1 - densities / np.exp(law.log_density(x, given)).ravel(), 0.0)))


def _adapted(
    law: Law, axes: Axes, draws: Values, masses_on: Callable[[Axes], np.ndarray], allowed: float, most: float
) -> tuple[Axes, np.ndarray | None, float]:
    """Refine some axes toward an `allowed` error; return them, the masses unless of a formula, and the indicator."""
    for rounds_left in reversed(range(_ROUNDS)):
        masses = None if law.kind is Kind.FORMULA else masses_on(axes)
        errors = formula_errors(law, axes, draws) if masses is None else spline_errors(masses, axes, draws)
        error = float(sum(cells.sum() for cells in errors.values()))
        if error <= _ACCEPTED * allowed or not rounds_left:
            break
        if (finer := refined(axes, errors, draws, _AIMED * allowed, most)) == axes:
            break
        axes = finer
    return axes, masses, error


def _term(law: Law, axes: Axes, masses: np.ndarray | None) -> Term:
    weights = _binned_formula(law, axes) if masses is None else _deconvolved(masses, axes)
    coefs = np.ascontiguousarray((weights.T / axes[law.variable].integrals).T)
    return Term(tuple(axes), tuple(axes.values()), coefs)


def _through_index(
    law: Law, axes: Axes, draws: Values, prior: Prior, tolerance: float, most: float
) -> tuple[Terms, float]:
    """Return a law as a table over one sum of its parents, and its error. The sum takes half of the tolerance."""
    index = single_index(
        law, {v: axes[v] for v in law.parents}, {v: draws[v] for v in law.parents}, tolerance
    )
    name, points = index.terms[-1].variables[-1], index.terms[-1].axes[-1]
    # Quantiles fill the gaps between the draws, which may be many points of the grid wide.
    likely = index.grid[:-1].searchsorted(np.quantile(index.sums, np.linspace(0, 1, 4 * points.size)))
    axes = {law.variable: axes[law.variable], name: points}
    axes, masses, error = _adapted(law, axes, {**draws, name: likely}, index.masses, tolerance / 2, most)
    terms = [*index.terms, _term(law, axes, masses)]
    return terms, max(error, _measured_error(law, terms, prior))


def _table(law: Law, laws: Mapping[Hashable, Law], prior: Prior, tolerance: float) -> tuple[Terms, float]:
    """Return a table of a law that is within the `tolerance`, or else the closest that fits; and its error."""
    is_learned, degree = isinstance(law, RegressionLaw), 1 if law.kind is Kind.FORMULA else 3
    # A regression was fitted only where its parents are likely.
    first = {law.variable: _first_axis(law, prior, degree, True)}
    first |= {v: _first_axis(laws[v], prior, degree, not is_learned) for v in law.parents}
    draws = {v: prior[v][: 2 * TIER] for v in first}
    if isinstance(law, FunctionLaw) and law.shows_steps:
        # A count of very many values has become a density, which must be rounded as a learned one is.
        counts = {v: laws[v].axis.recording for v in law.parents if laws[v].kind is Kind.COUNT}  # type: ignore[union-attr]
        law = replace(
            law, steps={**law.steps, **{v: steps for v, steps in counts.items() if is_smooth(first[v])}}
        )
    most, useless = (_MAX_REGRESSION, np.inf) if is_learned else (MAX_TABULATED, _USELESS)
    best, least = (
        _through_index(law, first, draws, prior, tolerance, most) if is_single_index(law) else ([], np.inf)
    )
    axes, allowed = _within(first, most), tolerance
    for _ in range(_ATTEMPTS):
        if least <= tolerance or axes is None:
            break
        axes, masses, indicated = _adapted(law, axes, draws, partial(_masses, law), allowed, most)
        if indicated > min(least, useless):
            break
        terms = [_term(law, axes, masses)]
        if (error := max(indicated, _measured_error(law, terms, prior))) < least:
            best, least = terms, error
        if not 0 < indicated <= _ACCEPTED * allowed:
            break
        # If the table is still too far off, the indicator has missed something, and must be held to less.
        allowed = tolerance * max(indicated / error, _MAX_TIGHTENING)
    if not best or least > useless:
        raise TooLargeError(
            f"The CPD of {law.variable!r} cannot be written as a table of {MAX_TABULATED:.2g} coefficients. Build it "
            "in steps of two or three continuous parents, or use the model as it is: queries need no such table."
        )
    return best, least


def tabulate(
    laws: Mapping[Hashable, Any],
    prior: Prior,
    tables: Mapping[Hashable, Terms],
    cpds: Mapping[Hashable, Any],
    tolerance: float,
) -> dict[Hashable, MoTBFCPD]:
    """Return an `MoTBFCPD` for each of `cpds` whose law is no table, and warn of those that miss the `tolerance`.

    The laws of states alone may have exact `tables` already.
    """
    found, missed = {}, {}
    for node, law in laws.items():
        if node in cpds and isinstance(law, FunctionLaw | RegressionLaw):
            with np.errstate(all="ignore"):
                terms, error = (tables[node], 0.0) if node in tables else _table(law, laws, prior, tolerance)
            found[node] = MoTBFCPD(node, terms, list(law.parents))
            found[node].details.update(getattr(cpds[node], "details", {}), error=error)
            if error > tolerance:
                missed[node] = float(f"{error:.2g}")
    if missed:
        warnings.warn(
            f"As tables, these CPDs miss the tolerance of {tolerance:g}, by the errors shown: {missed}. Queries of "
            "the model itself do not have them. A formula is also blurred, so ties and evidence on it are not exact.",
            UnresolvedWarning,
            stacklevel=3,
        )
    return found
