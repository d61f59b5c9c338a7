"""Non-negative spline coefficients that reproduce a table of probabilities.

Take one bin of the child for each of its B-splines, and one point of each parent for each of theirs. Used
as coefficients, the bins' probabilities at those points give a proper CPD with the right means, but blurred
by the width of the splines. `deconvolve` takes the blur out.
"""

from collections.abc import Sequence

import numpy as np
from scipy.interpolate import BSpline
from scipy.special import ndtr

from ..bases import Axis, Splines, States
from ..engine.banded import Banded


def greville_points(axis: Axis) -> np.ndarray:
    """Return the Greville point of each spline and then the atoms; or the positions of the states."""
    if isinstance(axis, States):
        return np.arange(axis.size)
    assert isinstance(axis, Splines)
    points, atoms = axis.greville.copy(), axis.recording.atoms
    # A point must fall in its own function's support: left of a jump, and beside an atom.
    ends = np.flatnonzero(points[:-1] >= axis.supports[:-1, -1])
    points[ends] = np.nextafter(points[ends], -np.inf)
    hit = np.isin(points, atoms)
    points[hit] = np.nextafter(points[hit], np.where(points[hit] < axis.knots[-1], np.inf, -np.inf))
    return np.append(points, atoms)


def collocation(axis: Axis) -> np.ndarray | None:
    """Return a parent's functions at their Greville points, (point, function); None for states."""
    return None if isinstance(axis, States) else axis.design(greville_points(axis))


def bin_edges(axis: Splines) -> np.ndarray:
    """Return the edges of the child's bins: each is as wide as its B-spline's integral between the knots."""
    inner = axis.supports[:-1, 1:]
    return np.concatenate(
        [axis.knots[:1], inner[:, 0] + (inner - inner[:, :1]).mean(axis=1), axis.knots[-1:]]
    )


def bin_masses(scores: np.ndarray) -> np.ndarray:
    """Return the probability between successive normal scores along a first axis, with its digits in both tails."""
    signed = np.copysign(ndtr(-np.abs(scores)), -scores)
    masses = np.diff(signed, axis=0)
    masses += np.signbit(scores[:-1]) & ~np.signbit(scores[1:])
    return masses


def bin_matrix(axis: Splines) -> np.ndarray:
    """Return the probability of each bin under each of the child's functions, (bin, function), atoms last."""
    size = axis.smooth_size
    # Far from zero the knots share their first digits. Near it they may be tiny, and must not be shifted.
    origin = np.clip(0.0, axis.knots[0], axis.knots[-1])
    integrals = BSpline.construct_fast(axis.padded - origin, np.eye(size), axis.degree).antiderivative()
    smooth = np.maximum(np.diff(integrals(bin_edges(axis) - origin), axis=0), 0.0)
    matrix = np.eye(axis.size)
    matrix[:size, :size] = smooth / smooth.sum(axis=0)
    return matrix


def deconvolve(masses: np.ndarray, blurs: Sequence[np.ndarray | None], steps: int = 8) -> np.ndarray:
    """Return weights that, blurred along each axis, come close to `masses`.

    This is Gold's iteration, ``weights *= masses / blurred(weights)``. So weights stay positive, and
    tails come out right in relative terms.

    Parameters
    ----------
    masses : ndarray, (bin of the child, point of each parent, ...)
        Probabilities that sum to one over the first axis.
    blurs : sequence
        For each axis a square matrix, such as `bin_matrix` or `collocation`, or None for no blur.
    steps : int

    Returns
    -------
    ndarray, like `masses`
        It sums to one over the first axis. Divided by the child's `integrals` it gives the coefficients.

    Examples
    --------
    >>> blur = np.array([[0.8, 0.2], [0.2, 0.8]])
    >>> deconvolve(blur @ [0.9, 0.1], [blur], steps=60).round(6)
    array([0.9, 0.1])
    """
    operators = [(Banded.of(blur), at) for at, blur in enumerate(blurs) if blur is not None]
    # The floor keeps every ratio finite, and clear of the slow arithmetic of subnormal numbers.
    masses = np.maximum(masses, 1e-100)
    weights = masses.copy()
    for _ in range(steps if operators else 0):
        blurred = weights
        for blur, at in operators:
            blurred = blur.along(blurred, at)
        weights *= np.divide(masses, blurred, out=blurred)
        np.maximum(weights, 1e-150, out=weights)
    weights /= weights.sum(axis=0)
    return weights
