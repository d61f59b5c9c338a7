"""Whether a graph lets the data tell a latent from the noise around it."""

from collections.abc import Collection, Hashable, Mapping

import numpy as np


def unidentified(
    parents: Mapping[Hashable, Collection[Hashable]],
    latents: Collection[Hashable],
    fixed: Collection[Hashable],
) -> list[Hashable]:
    """Return the nodes whose share of unexplained variance cannot be told from covariances of observed nodes.

    This is the rank condition for local identification, on the linear model of the graph at generic parameters.
    The shares depend neither on the latents' scales nor on their rotation. `parents` holds the nodes to be judged.

    Examples
    --------
    >>> unidentified({"f": [], "a": ["f"], "b": ["f"]}, ["f"], [])
    ['a', 'b']
    >>> unidentified({"f": [], "a": ["f"], "b": ["f"], "c": ["f"]}, ["f"], [])
    []
    """
    names = list(dict.fromkeys([*parents, *(v for own in parents.values() for v in own)]))
    place, rng, count = {v: at for at, v in enumerate(names)}, np.random.default_rng(0), len(names)
    slopes, noises = np.zeros((count, count)), rng.uniform(0.5, 1.0, count)
    for node, own in parents.items():
        slopes[place[node], [place[v] for v in own]] = (
            rng.uniform(0.5, 1.5, len(own)) / max(len(own), 1) ** 0.5
        )
    effects = np.linalg.inv(np.eye(count) - slopes)
    covariance, free = (effects * noises) @ effects.T, np.array([v not in fixed for v in names])
    children, sources = np.nonzero(slopes * free[:, None])

    def derivatives(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Of each row of `left` times the covariance times that of `right`, in each free slope and noise."""
        a, b = left @ effects, right @ effects
        moved = (
            a[:, children] * (right @ covariance)[:, sources]
            + b[:, children] * (left @ covariance)[:, sources]
        )
        return np.hstack([moved, (a * b)[:, free]])

    # Random combinations of the covariances have the same rank as all of them, and are far fewer.
    probes = rng.standard_normal((2, len(children) + 2 * count, count)) * [v not in latents for v in names]
    _, sizes, directions = np.linalg.svd(derivatives(*probes), full_matrices=False)
    flat = directions[sizes < 1e-10 * sizes[0]]
    shares = derivatives(np.eye(count), np.eye(count)) / np.diag(covariance)[:, None]
    shares[:, len(children) :] -= np.diag(1 / noises)[:, free]
    return [v for v in parents if np.abs(flat @ shares[place[v]]).max(initial=0.0) > 1e-6]
