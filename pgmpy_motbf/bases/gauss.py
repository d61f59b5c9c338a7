"""Gauss-Legendre nodes, on which polynomials are both integrated and stored."""

from functools import cache

import numpy as np
from numpy.polynomial import legendre


@cache
def gauss_legendre(order: int) -> tuple[np.ndarray, np.ndarray]:
    """Return `order` nodes on [-1, 1] and their weights, exact up to degree ``2 * order - 1``."""
    return legendre.leggauss(order)


@cache
def legendre_transform(order: int) -> np.ndarray:
    """Return the (degree, node) matrix that turns values at the nodes into a Legendre series."""
    # The quadrature formula for this inverse loses three digits by degree 60.
    return np.linalg.inv(legendre.legvander(gauss_legendre(order)[0], order - 1))


def gauss_nodes(edges: np.ndarray, order: int) -> tuple[np.ndarray, np.ndarray]:
    """Return nodes and weights, each with axes (cell, node), for the cells between `edges`.

    Examples
    --------
    >>> nodes, weights = gauss_nodes(np.array([0.0, 1.0, 3.0]), 2)
    >>> round(float((weights * nodes**3).sum()), 12)
    20.25
    """
    nodes, weights = gauss_legendre(order)
    lower, upper = edges[:-1, None], edges[1:, None]
    half = 0.5 * (upper - lower)
    # Rounding must not carry a node of a very narrow cell into the next one.
    return np.minimum(lower + half * (nodes + 1), np.nextafter(upper, -np.inf)), half * weights
