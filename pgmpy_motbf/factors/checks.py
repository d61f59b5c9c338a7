"""Whether a term is a conditional distribution: never negative, and integrating to one everywhere."""

from collections.abc import Hashable
from math import prod

import numpy as np
from scipy.special import comb

from ..bases import Basis, Splines, States, gauss_nodes
from ..engine import Term, along

# Past this degree Bernstein coefficients lose their digits, so cells are cut and interpolated.
_MAX_DEGREE = 16
# A polynomial that touches zero along a curve needs ever more boxes; with this many it has no real dip.
_MAX_BOX_ENTRIES = 4_000_000
# A dip by this share of the peak is rounding, which so many halvings of each axis reach.
_NEGLIGIBLE, _HALVINGS = 1e-9, 40
# A total this near one allows for coefficients that were typed to seven digits.
NORMALISED_WITHIN = 1e-6

Place = dict[Hashable, Hashable]


def _bernstein(basis: Basis) -> tuple[np.ndarray, np.ndarray]:
    """Return the (piece, 2) ends of pieces, and the (piece, degree, function) map to Bernstein form."""
    edges, degree = basis.edges, min(basis.degree, _MAX_DEGREE)
    if basis.degree > degree:
        edges = np.unique(np.linspace(edges[:-1], edges[1:], 2 + basis.degree // 6))
    nodes, widths = gauss_nodes(edges, degree + 1)[0], np.diff(edges)[:, None]
    values = basis.design(nodes.ravel(), atoms=False)
    # Far from zero the nodes are rounded, so fit where they really are, unless rounding merged some.
    apart = (np.diff(nodes) > 0).all(axis=1, keepdims=True)
    places = np.where(apart, (nodes - edges[:-1, None]) / widths, gauss_nodes(np.arange(2.0), degree + 1)[0])
    unit = Splines([0, 1], degree).design(places.ravel()).reshape(-1, degree + 1, degree + 1)
    atoms = np.array(basis.recording.atoms)
    matrices = np.linalg.solve(unit, values.reshape(-1, degree + 1, basis.size))
    return (
        np.column_stack([np.append(edges[:-1], atoms), np.append(edges[1:], atoms)]),
        np.concatenate([matrices, np.repeat(basis.design(atoms)[:, None], degree + 1, axis=1)]),
    )


def _halves(degree: int) -> tuple[np.ndarray, np.ndarray]:
    """Return de Casteljau's matrices for the lower and upper half of an interval."""
    k = np.arange(degree + 1)
    lower = comb(k[:, None], k) / 2.0 ** k[:, None]
    return lower, lower[::-1, ::-1]


def negative_point(term: Term) -> tuple[float, Place] | None:
    """Return a negative value of `term` and where it is taken, or None if there is none beyond rounding.

    A polynomial lies within the range of its Bernstein coefficients on a box and equals them at the
    corners, so halving the boxes that are in doubt settles the matter everywhere.

    Examples
    --------
    >>> dip = Term(("x",), (Splines([0, 1], degree=2),), np.array([1.0, -2.0, 1.0]))
    >>> value, place = negative_point(dip)
    >>> round(value, 9), place
    (-0.5, {'x': 0.5})
    """
    if not term.signed:
        return None
    coefs, ends, shape = term.coefs, [], []
    for at, axis in enumerate(term.axes):
        if isinstance(axis, States):
            ends.append(np.repeat(np.arange(axis.size, dtype=float)[:, None], 2, axis=1))
            shape += [axis.size, 1]
        else:
            pieces, matrices = _bernstein(axis)
            coefs = along(coefs, at, matrices.reshape(-1, axis.size))
            ends.append(pieces)
            shape += matrices.shape[:2]
    count = len(ends)
    pieces_first = [*range(0, 2 * count, 2), *range(1, 2 * count, 2)]
    boxes = coefs.reshape(shape).transpose(pieces_first).reshape(-1, *shape[1::2])
    bounds = np.stack(
        [pieces[index] for pieces, index in zip(ends, np.indices(shape[::2]).reshape(count, -1))], axis=1
    )
    corners = (slice(None), *(slice(None, None, max(size - 1, 1)) for size in shape[1::2]))
    means = boxes.reshape(len(boxes), -1).mean(axis=1)
    floor = -_NEGLIGIBLE * max(np.abs(boxes[corners]).max(), np.abs(means).max())
    curved = [at for at, size in enumerate(shape[1::2]) if size > 2]
    for turn in range(_HALVINGS * len(curved) + 1):
        values = boxes[corners]
        if values.min(initial=0.0) < floor:
            box, *corner = np.unravel_index(values.argmin(), values.shape)
            point = bounds[box, np.arange(count), corner]
            return float(values.min()), _named(term, point)
        unsettled = boxes.reshape(len(boxes), prod(boxes.shape[1:])).min(axis=1) < floor
        boxes, bounds = boxes[unsettled], bounds[unsettled]
        if not 0 < boxes.size <= _MAX_BOX_ENTRIES * (1 if turn else np.inf):
            break
        at = curved[turn % len(curved)]
        boxes = np.concatenate([along(boxes, at + 1, half) for half in _halves(boxes.shape[at + 1] - 1)])
        lower, upper = bounds.copy(), bounds.copy()
        lower[:, at, 1] = upper[:, at, 0] = bounds[:, at].mean(axis=1)
        bounds = np.concatenate([lower, upper])
    return None


def _named(term: Term, point: np.ndarray | list[float]) -> Place:
    return {
        variable: axis.names[int(x)] if isinstance(axis, States) else float(f"{x:.9g}")
        for variable, axis, x in zip(term.variables, term.axes, point)
    }


def worst_total(term: Term) -> tuple[float, Place]:
    """Return the integral over the first variable that is farthest from one, and the others' values there."""
    totals = term.summed(term.variables[:1])
    coefs, places = totals.coefs, []
    for at, axis in enumerate(totals.axes):
        if isinstance(axis, States):
            places.append(np.arange(axis.size))
            continue
        smooth = axis.greville if isinstance(axis, Splines) else gauss_nodes(axis.edges, axis.degree + 1)[0]
        places.append(np.append(smooth, axis.recording.atoms))
        # B-splines sum to one, so their coefficients are all one exactly when the function is.
        if not isinstance(axis, Splines):
            coefs = along(coefs, at, axis.design(places[-1]))
    worst = np.unravel_index(np.abs(coefs - 1).argmax(), coefs.shape)
    return float(coefs[worst]), _named(totals, [values[index] for values, index in zip(places, worst)])


def improper(term: Term, within: float = NORMALISED_WITHIN) -> str | None:
    """Say why a term is not a distribution of its first variable given the others; None if it is one."""
    if not np.isfinite(term.coefs).all():
        return "has a value that is not finite"
    negative = negative_point(term)
    if negative:
        return f"is negative: {negative[0]:.6g} at {negative[1]}"
    total, place = worst_total(term)
    if abs(total - 1) > within:
        return f"is not normalised: its total is {total:.9g}, not 1" + (f", at {place}" if place else "")
    return None
