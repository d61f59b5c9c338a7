"""Means and spreads of densities on a basis, and telling when a cut tail leaves them undefined."""

from functools import lru_cache

import numpy as np

from .basis import Basis
from .gauss import gauss_nodes

RARE = 1e-3
"""Probabilities under this are checked in relative terms."""


def means(basis: Basis, coefs: np.ndarray) -> np.ndarray:
    """Return the means of normalised (..., function) densities."""
    check_moment(basis, coefs, 1)
    centre, moments = basis.first_moments
    return centre + coefs @ moments


def rough_moments(basis: Basis, coefs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the means and standard deviations within the domain, whatever lies beyond it."""
    centre, moments = basis.first_moments
    mean = coefs @ moments
    return centre + mean, np.sqrt(np.maximum(coefs @ basis.moments(2, centre) - mean**2, 0.0))


@lru_cache(maxsize=256)
def _far_moments(basis: Basis, power: int) -> np.ndarray | None:
    """Return (end, part, function) integrals toward each cut end, or None if the cells there are not wide.

    The parts are the moment from a quarter to half of the way, that from a sixteenth to an eighth, and the
    mass past a sixteenth.
    """
    widths, centre = np.diff(basis.edges), basis.edges[len(basis.edges) // 2]
    ends = [end for end in (0, -1) if basis.recording.cut[end] and widths[end] > 30 * widths.min()]
    if not ends:
        return None
    nodes, weights = (part.ravel() for part in gauss_nodes(basis.edges, basis.degree // 2 + 4))
    index, values = basis.smooth_local(nodes)
    parts = []
    for end in ends:
        way = (nodes - centre) / (basis.edges[end] - centre or np.inf)
        moment = np.abs(nodes - centre) ** power
        for own in (
            moment * (way > 1 / 4) * (way < 1 / 2),
            moment * (way > 1 / 16) * (way < 1 / 8),
            way > 1 / 16,
        ):
            parts.append(np.bincount(index.ravel(), (values * (weights * own)[:, None]).ravel(), basis.size))
    return np.reshape(parts, (len(ends), 3, -1))


def check_moment(basis: Basis, coefs: np.ndarray, power: int) -> None:
    """Refuse a moment of normalised (..., function) densities that still grows where a tail is cut."""
    far = _far_moments(basis, power) if any(basis.recording.cut) else None
    if far is None:
        return
    outer, inner, mass = np.moveaxis(np.tensordot(coefs, far, (-1, -1)), -1, 0)
    bulk = np.diff(basis.edges).min() ** power
    if ((outer > 0.6 * inner) & (mass < RARE) & (outer > 1e-12 * bulk)).any():
        raise ValueError(
            f"The {('mean', 'variance')[power - 1]} is infinite or undefined, or else rests on tails "
            f"beyond the domain {basis}. Use quantiles (`ppf`) instead."
        )
