"""Starts for hidden classes, from k-means on each latent's neighbours."""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np

from ..data import Column, Table
from ..learners.softmax import softmax
from .problem import Problem

# Rows on which the centres are found: at least so many in all, and for each class.
_CENTRE_ROWS, _ROWS_A_CENTRE = 2000, 100
# The width of a Gaussian's densest quarter is 1 / 1.6 of its deviation. No class is taken for narrower than this.
_QUARTER_TO_SD, _LEAST_SD = 1.6, 0.1
# Added to the variance within classes, which is zero if the points are few and distinct.
_LEAST_VARIANCE = 1e-3
_TINY = 1e-12


class _Search(NamedTuple):
    """Lloyd's `steps`, the deviations at which points are clipped, and the greatest log odds of a row's classes."""

    steps: int
    reach: float
    contrast: float


# The first keeps outliers from becoming classes. The second looks for small classes far away, which even a small
# probability in all the other rows would swamp.
_SETTLED, _SEEDS_ONLY = _Search(10, 3.0, 6.0), _Search(1, 12.0, 20.0)


def kmeans_starts(
    problem: Problem, table: Table, count: int, rng: np.random.Generator
) -> Iterator[dict[Hashable, np.ndarray]]:
    """Yield the (state, row) probabilities of each discrete latent, `count` times: by k-means, or its seeds alone."""
    pools = _pools(problem, table)
    for at in range(count):
        start: dict[Hashable, np.ndarray] = {}
        for names, points, weights in pools:
            found = soft_kmeans(points, weights, problem.classes[names[0]].size, rng, settle=at % 2 == 0)
            start.update(zip(names, np.split(found, len(names), axis=1)))
        yield start


def split_merge_starts(
    problem: Problem, table: Table, posterior: np.ndarray, rank: int, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Yield the (class, row) `posterior` of the only latent with a class merged into the rest, and each other split.

    The merged class is the one that the likelihood would miss least, or the next by `rank`.
    """
    if len(posterior) < 3:
        return
    [(_, points, weights)] = _pools(problem, table)
    sizes, rest = posterior @ weights, np.maximum(1 - posterior, _TINY)
    losses = weights.sum() * np.log(rest @ weights / weights.sum()) - np.log(rest) @ weights
    freed = np.argsort(losses, kind="stable")[rank]
    merged = np.where(np.c_[: len(posterior)] == freed, 0.0, posterior + 1e-300)
    merged /= merged.sum(axis=0)
    for split in np.flatnonzero((sizes > 1) & (np.arange(len(posterior)) != freed)):
        members, start = weights * (merged[split] + _TINY), merged.copy()
        halves = soft_kmeans(standardised(points, members), members, 2, rng, settle=True)
        start[[split, freed]] = merged[split] * halves
        yield start


def _pools(problem: Problem, table: Table) -> list[tuple[list[Hashable], np.ndarray, np.ndarray]]:
    """Return latents that are clustered together, with the (coordinate, row) points of their neighbours, and weights.

    Latents whose neighbours are tied, as in a hidden Markov model, must agree on their labels, and so form one pool.
    """
    model, first = problem.model, {node: group[0] for group in problem.groups for node in group}
    pools: dict[Hashable, dict[Hashable, np.ndarray]] = {}
    for name, states in problem.classes.items():
        near = [v for v in (*model.successors(name), *model.predecessors(name)) if v in table.columns]
        key: Hashable = name
        if near and model.has_edge(name, near[0]):
            key = tuple(first.get(v, v) for v in near), states.size, problem.members(near[0]).index(name)
        pools.setdefault(key, {})[name] = coordinates([table.columns[v] for v in near], len(table.weights))
    found = []
    for pool in pools.values():
        weights = np.tile(table.weights, len(pool))
        found.append((list(pool), standardised(np.hstack(list(pool.values())), weights), weights))
    return found


def coordinates(columns: list[Column], count: int) -> np.ndarray:
    """Return (coordinate, row) points: numbers as they are, and states as indicators. Empty cells are NaN."""
    parts = [np.zeros((0, count))]
    for column in columns:
        x = column.values[None]
        parts.append(np.where(np.isnan(x), x, x == np.c_[: column.states.size]) if column.states else x)
    return np.concatenate(parts)


def standardised(points: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return (coordinate, row) `points` at mean 0 and variance 1, with each empty cell at the mean."""
    seen = np.isfinite(points)
    present = seen @ weights
    points = np.where(seen, points - (np.where(seen, points, 0.0) @ weights / present)[:, None], 0.0)
    sds = np.sqrt(points**2 @ weights / present)
    return points / np.where(sds > 0, sds, 1.0)[:, None]


def _class_spreads(points: np.ndarray) -> np.ndarray:
    """Return about the spread of one class in each standardised coordinate, from its densest quarter."""
    places = np.quantile(points, np.linspace(0, 1, 41), axis=1)
    spreads = _QUARTER_TO_SD * (places[10:] - places[:-10]).min(axis=0)
    return np.where(spreads > 0, spreads.clip(_LEAST_SD, 1.0), 1.0)[:, None]


def _seeds(points: np.ndarray, weights: np.ndarray, size: int, seed: int) -> np.ndarray:
    """Return (class, coordinate) centres by Arthur and Vassilvitskii's greedy k-means++.

    Each is the best of a few points that are drawn in proportion to their squared distance from the earlier ones.
    scikit-learn's own spends several times as long on checking its input.
    """
    uniforms, tries = np.random.RandomState(seed).random_sample, 2 + int(np.log(size))
    chosen, squares, nearest = list[int](), (points**2).sum(axis=0), np.full(len(weights), np.inf)
    for _ in range(size):
        ends = (weights * nearest if chosen else weights).cumsum()
        drawn = ends[:-1].searchsorted(uniforms(tries if chosen else 1) * ends[-1])
        distances = (squares[drawn, None] + squares - 2 * points[:, drawn].T @ points).clip(0, nearest)
        best = (distances @ weights).argmin()
        chosen, nearest = [*chosen, drawn[best]], distances[best]
    return points[:, chosen].T


def _centres(points: np.ndarray, weights: np.ndarray, centres: np.ndarray, steps: int) -> np.ndarray:
    """Return (class, coordinate) `centres` after Lloyd's steps, in the order of their first coordinate."""
    nearest = None
    for _ in range(steps):
        before, nearest = nearest, ((centres**2).sum(axis=1)[:, None] - 2 * centres @ points).argmin(axis=0)
        if np.array_equal(before, nearest):  # type: ignore[arg-type]
            break
        members = (nearest == np.arange(len(centres))[:, None]) * weights + _TINY
        centres = members @ points.T / members.sum(axis=1, keepdims=True)
    return centres[np.argsort(centres[:, 0], kind="stable")]


def soft_kmeans(
    points: np.ndarray, weights: np.ndarray, size: int, rng: np.random.Generator, settle: bool
) -> np.ndarray:
    """Return (class, row) probabilities from the distances to k-means centres, or unless `settle` to their seeds.

    A little noise breaks any tie.
    """
    noise, search = rng.random((size, len(weights))), _SETTLED if settle else _SEEDS_ONLY
    if not len(points) or len(weights) < size:
        return softmax(_SETTLED.contrast * noise)[0]
    some = slice(None, None, max(1, len(weights) // max(_CENTRE_ROWS, _ROWS_A_CENTRE * size)))
    points = points.clip(-search.reach, search.reach) / (1.0 if settle else _class_spreads(points[:, some]))
    sample = np.ascontiguousarray(points[:, some]), weights[some]
    centres = _centres(*sample, _seeds(*sample, size, int(rng.integers(2**31))), search.steps)
    distances = (points**2).sum(axis=0) + (centres**2).sum(axis=1)[:, None] - 2 * centres @ points
    nearest = distances.min(axis=0)
    variance = weights @ nearest / weights.sum() / len(points) + _LEAST_VARIANCE
    return softmax(noise - np.minimum((distances - nearest) / (2 * variance), search.contrast))[0]
