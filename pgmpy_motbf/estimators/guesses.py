"""First guesses at hidden classes, from k-means on each latent's neighbours."""

from collections.abc import Hashable, Iterator

import numpy as np
from sklearn.cluster import kmeans_plusplus

from ..data import Column, Table
from ..learners.softmax import softmax
from .problem import Problem

# Rows on which the centres are found.
_CENTRE_ROWS = 2000


class Guesser:
    """Guesses the (state, row) shares of each latent of a problem."""

    def __init__(self, problem: Problem, table: Table) -> None:
        model, first = problem.model, {node: group[0] for group in problem.groups for node in group}
        # Latents whose neighbours are tied, as in a hidden Markov model, must agree on their labels.
        pools: dict[Hashable, dict[Hashable, np.ndarray]] = {}
        for name, states in problem.hidden.items():
            near = [v for v in (*model.successors(name), *model.predecessors(name)) if v in table.columns]
            key: Hashable = name
            if near and model.has_edge(name, near[0]):
                place = list(model.predecessors(near[0])).index(name)
                key = tuple(first.get(v, v) for v in near), states.size, place
            pools.setdefault(key, {})[name] = coordinates(
                [table.columns[v] for v in near], len(table.weights)
            )
        self.hidden, self.pools = problem.hidden, []
        for pool in pools.values():
            points, weights = np.concatenate(list(pool.values()), axis=1), np.tile(table.weights, len(pool))
            self.pools.append((list(pool), standardised(points, weights), weights))

    def guess(self, rng: np.random.Generator, settle: bool) -> dict[Hashable, np.ndarray]:
        """Return one guess: by k-means if `settle`, or else from its seeds alone."""
        guesses: dict[Hashable, np.ndarray] = {}
        for names, points, weights in self.pools:
            shares = soft_clusters(points, weights, self.hidden[names[0]].size, rng, settle)
            guesses.update(zip(names, np.split(shares, len(names), axis=1)))
        return guesses

    def moves(self, shares: np.ndarray, rank: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
        """Yield the (class, row) `shares` of the only latent with a class merged into the rest, and each other split.

        The merged class is the one that the likelihood would miss least, or the next by `rank`.
        """
        _, points, weights = self.pools[0]
        sizes, rest = shares @ weights, np.maximum(1 - shares, 1e-12)
        losses = weights.sum() * np.log(rest @ weights / weights.sum()) - np.log(rest) @ weights
        freed = np.argsort(losses, kind="stable")[rank]
        merged = np.where(np.c_[: len(shares)] == freed, 0.0, shares + 1e-300)
        merged /= merged.sum(axis=0)
        for split in np.flatnonzero((sizes > 1) & (np.arange(len(shares)) != freed)):
            members, moved = weights * (merged[split] + 1e-12), merged.copy()
            moved[[split, freed]] = merged[split] * soft_clusters(
                standardised(points, members), members, 2, rng, True
            )
            yield moved


def coordinates(columns: list[Column], count: int) -> np.ndarray:
    """Return (coordinate, row) points: numbers as they are, and states as indicators. Empty cells are NaN."""
    parts = [np.zeros((0, count))]
    for column in columns:
        values = column.values[None]
        parts.append(
            values if column.states is None else (values == np.c_[: column.states.size]) + 0 * values
        )
    return np.concatenate(parts)


def standardised(points: np.ndarray, weights: np.ndarray) -> np.ndarray:
    present = np.isfinite(points) @ weights
    points = np.nan_to_num(points - (np.nan_to_num(points) @ weights / present)[:, None])
    sds = np.sqrt(points**2 @ weights / present)
    return points / np.where(sds > 0, sds, 1.0)[:, None]


def _class_spreads(points: np.ndarray) -> np.ndarray:
    """Return about the spread of one class in each standardised coordinate, from its densest quarter."""
    places = np.quantile(points, np.linspace(0, 1, 41), axis=1)
    spreads = 1.6 * (places[10:] - places[:-10]).min(axis=0)
    return np.where(spreads > 0, spreads.clip(0.1, 1.0), 1.0)[:, None]


def _centres(points: np.ndarray, weights: np.ndarray, size: int, seed: int, steps: int) -> np.ndarray:
    """Return (class, coordinate) centres. `KMeans` itself takes several times as long to start."""
    centres = kmeans_plusplus(points.T, size, sample_weight=weights, random_state=seed)[0]
    for _ in range(steps):
        nearest = ((centres**2).sum(axis=1)[:, None] - 2 * centres @ points).argmin(axis=0)
        members = (nearest == np.c_[:size]) * weights + 1e-12
        centres = members @ points.T / members.sum(axis=1, keepdims=True)
    return centres[np.argsort(centres[:, 0], kind="stable")]


def soft_clusters(
    points: np.ndarray, weights: np.ndarray, size: int, rng: np.random.Generator, settle: bool
) -> np.ndarray:
    """Return (class, row) shares from distances to k-means centres, with a little noise to break any tie."""
    logits = rng.random((size, len(weights)))
    if not len(points) or len(weights) < size:
        return softmax(6 * logits)[0]
    some = slice(None, None, max(1, len(weights) // max(_CENTRE_ROWS, 100 * size)))
    # A settled guess keeps outliers from becoming classes. The other kind looks for small classes far away,
    # which the least share of all the other rows would swamp.
    points = points.clip(-3, 3) if settle else points.clip(-12, 12) / _class_spreads(points[:, some])
    contrast = 6.0 if settle else 20.0
    centres = _centres(points[:, some], weights[some], size, int(rng.integers(2**31)), 10 if settle else 1)
    distances = (points**2).sum(axis=0) + (centres**2).sum(axis=1)[:, None] - 2 * centres @ points
    nearest = distances.min(axis=0)
    within = weights @ nearest / weights.sum() / len(points) + 1e-3
    return softmax(logits - np.minimum((distances - nearest) / (2 * within), contrast))[0]
