"""Climbing from a point to the nearest peak of a product of factors."""

from collections.abc import Hashable, Mapping, Sequence
from functools import cache

import numpy as np
from scipy.optimize import minimize

from ..engine import Integrator, Points, Term, Terms, axes_by_variable, restrict
from ..engine.rules import Rule

Point = dict[Hashable, float]

# The step of a finite difference, in cells.
_STEP = 1e-4


@cache
def _moves(count: int) -> np.ndarray:
    """Return each variable's place in (same, down, up) at a point, and as each in turn goes down and up."""
    return np.pad(np.kron(np.eye(count, dtype=int), [1, 2]), [(0, 0), (1, 0)])


def _jumps(term: Term, variable: Hashable) -> np.ndarray:
    """Return the edges at which a term jumps along one variable, and the ends of its domain."""
    basis = term.basis(variable)
    coefs = np.moveaxis(term.coefs, term.variables.index(variable), 0).reshape(basis.size, -1)
    inner = basis.breaks[1:-1]
    if not len(inner):
        return basis.breaks
    below, above = np.split(
        basis.design(np.append(np.nextafter(inner, -np.inf), inner), atoms=False) @ coefs, 2
    )
    sizes = np.maximum(np.abs(below), np.abs(above)).max(axis=1)
    return np.append(inner[np.abs(above - below).max(axis=1) > 0.01 * sizes], [basis.lower, basis.upper])


def _box(terms: Terms, origin: Point) -> tuple[np.ndarray, np.ndarray]:
    """Return the least and greatest values around `origin` between which no term jumps."""
    lower, upper = dict.fromkeys(origin, -np.inf), dict.fromkeys(origin, np.inf)
    for term in terms:
        for variable in origin.keys() & term.variables:
            assert isinstance(term, Term)
            jumps, x = _jumps(term, variable), origin[variable]
            recording = term.basis(variable).recording
            # An end must not be taken for an atom, and a value must not be rounded to a step beyond it.
            margin = 1e-12 * (jumps[-1] - jumps[-2]) * np.isin(jumps, recording.atoms) + 1e-5 * recording.unit
            ends = np.append(np.nextafter(jumps[:-1], -np.inf), jumps[-1])
            starts, ends = recording.steps_within(jumps + margin, ends - margin)
            lower[variable] = np.minimum(starts, x)[jumps <= x].max(initial=lower[variable])
            upper[variable] = np.maximum(ends, x)[jumps > x].min(initial=upper[variable])
    return np.array(list(lower.values())), np.array(list(upper.values()))


def climb(
    factors: Sequence[Terms], start: Point, grids: Mapping[Hashable, Rule], integrator: Integrator
) -> tuple[Point, float]:
    """Move the variables of `grids` to a local peak, short of any jump; return it and its log height."""
    fixed = Points({variable: x for variable, x in start.items() if variable not in grids})
    parts = [restrict(terms, fixed) for terms in factors]
    place = {variable: at for at, variable in enumerate(grids)}
    scopes = [[variable for variable in axes_by_variable(terms) if variable in grids] for terms in parts]
    origin = np.array([start[variable] for variable in grids])
    lower, upper = _box([term for terms in parts for term in terms], dict(zip(grids, origin)))
    edges = [grid.cells.edges for grid in grids.values()]
    scale = np.array([np.diff(own)[own[1:-1].searchsorted(x, "right")] for own, x in zip(edges, origin)])

    places = [np.array([place[variable] for variable in scope], dtype=np.intp) for scope in scopes]

    def descent(steps: np.ndarray) -> tuple[float, np.ndarray]:
        trios = np.clip(origin + scale * (steps + _STEP * np.array([[0], [-1], [1]])), lower, upper).T
        height, rise = 0.0, np.zeros(len(grids))
        for terms, scope, at in zip(parts, scopes, places):
            rows = restrict(terms, Points(dict(zip(scope, trios[at[:, None], _moves(len(at))]))))
            values = np.ravel((rows[0] if len(rows) == 1 else integrator.contract(rows)).coefs)  # type: ignore[union-attr]
            # A floor keeps the search finite where it overshoots into a zero.
            height += np.log(max(values[0], 1e-300))
            if values[0] > 1e-300:
                rise[at] += (values[2::2] - values[1::2]) / values[0]
        return -height, -rise * scale / np.maximum(trios[:, 2] - trios[:, 1], 1e-300)

    steps = np.zeros(len(grids))
    if grids:
        bounds = np.column_stack([lower - origin, upper - origin]) / scale[:, None]
        options = {"ftol": 1e-13, "gtol": 1e-6}
        steps = minimize(descent, steps, method="L-BFGS-B", jac=True, bounds=bounds, options=options).x
    return {**start, **dict(zip(grids, np.clip(origin + scale * steps, lower, upper)))}, -descent(steps)[0]
