"""Edges that regressions of the mean miss, found in their residuals: spreads, products, weak effects and clusters."""

from collections.abc import Sequence

import numpy as np
from scipy.special import chdtrc, ndtri

from ..projection.clusters import fit_clusters, seeded
from .graph import Graph
from .regressions import Regressions

# The parents whose products with the residual are tested, and the candidates that are offered to a climb.
_MULTIPLIED, _OFFERED = 4, 3
# A weak edge gains this share of its price. They are taken if they outnumber chance's by so many standard errors.
_WEAK, _EXCESS = 0.45, 2.5
# Mixtures: their rows, their sizes, the rows that each cluster needs, their steps of EM, and their most parents.
_ROWS, _SIZES, _CLUSTER_ROWS, _STEPS, _MOST_PARENTS = 1500, (5, 12), 15, 6, 10
# What each further parent must gain in a mixture, in nats a row and as a share of a coefficient's price.
_CLUSTER_GAIN, _CLUSTER_PRICE = 0.004, 1.0


def _normal_scores(values: np.ndarray) -> np.ndarray:
    return ndtri((values.argsort(axis=-1).argsort(axis=-1) + 0.5) / values.shape[-1])


def _scores_of(regressions: Regressions, columns: Sequence[int]) -> np.ndarray:
    """Return one standardised (column, row) feature of each: a number's normal scores, or a frequent state."""
    places = [regressions.starts[column] + regressions.numbers[column] for column in columns]
    return regressions.features[places] * regressions.rows**0.5


def dependence(regressions: Regressions, child: int, parents: Sequence[int]) -> np.ndarray:
    """Return about the nats that each column tells of a child's residual: of its mean, spread or slopes."""
    errors = regressions.residuals(child, parents)
    errors = _normal_scores(errors) if regressions.numbers[child] else errors
    tested = np.vstack(
        [errors, np.abs(errors[:1]), errors[-1] * _scores_of(regressions, parents[:_MULTIPLIED])]
    )
    tested -= tested.mean(axis=1, keepdims=True)
    crossed, own = tested @ regressions.features.T, np.flatnonzero(np.isin(regressions.owners, parents))
    # What the parents themselves explain is no news from a column that follows them.
    coefs = np.linalg.solve(regressions.gram[np.ix_(own, own)] + 1e-4 * np.eye(len(own)), crossed[:, own].T).T
    shares = (crossed - coefs @ regressions.gram[own]) ** 2 / ((tested**2).sum(axis=1)[:, None] + 1e-300)
    return np.maximum.reduceat(shares.max(axis=0), regressions.starts) * regressions.rows / 2


def suspects(regressions: Regressions, graph: Graph, child: int) -> list[int]:
    """Return the few columns on which a child's residual depends by more than a coefficient's price."""
    gains, others = dependence(regressions, child, sorted(graph.parents(child))), graph.candidates(child)
    ranked = sorted(others, key=lambda column: -gains[column])[:_OFFERED]
    return [column for column in ranked if gains[column] > regressions.prices[child, column] + 2]


def add_weak_edges(regressions: Regressions, graph: Graph) -> None:
    """Add trends that do not quite pay their price, if so many come close that most of them must be real."""

    def weak(child: int) -> tuple[list[tuple[float, int]], float]:
        """Return the share of its price that each candidate's trend gains, and how many chance would pass."""
        parents, others = sorted(graph.parents(child)), graph.candidates(child)
        if not (others and regressions.numbers[child]):
            return [], 0.0
        target = regressions.leading(child, regressions.given(child, parents))[0]
        known, new = (
            regressions.starts[own] + target * np.array(regressions.numbers)[own] for own in (parents, others)
        )
        fits = regressions.given(child, parents)[target]
        known = np.union1d(known, fits.features).astype(np.intp)
        gram, crossed = regressions.gram, regressions.crossed[child][target]
        solved = np.linalg.solve(
            gram[np.ix_(known, known)] + 1e-9 * np.eye(len(known)),
            np.c_[crossed[known], gram[np.ix_(known, new)]],
        )
        noise = max(1 - crossed[known] @ solved[:, 0], 1e-8)
        left = np.maximum(1 - (gram[np.ix_(known, new)] * solved[:, 1:]).sum(axis=0), 1e-6)
        gains = (
            (crossed[new] - crossed[known] @ solved[:, 1:]) ** 2
            / left
            / noise
            * (regressions.rows - len(known))
            / 2
        )
        prices = _WEAK * regressions.prices[child, others]
        return [own for own in zip(gains / prices, others) if own[0] > 1], float(chdtrc(1, 2 * prices).sum())

    found, chance = zip(*map(weak, graph.dag))
    if sum(map(len, found)) > sum(chance) + _EXCESS * (sum(chance) + 1) ** 0.5:
        for child in graph.dag:
            while (own := weak(child)[0]) and graph.add(max(own)[1], child):
                pass


def add_cluster_edges(regressions: Regressions, graph: Graph, child: int) -> None:
    """Add the parents that tell which cluster a row is in, where a mixture shows that this matters to a child."""
    parents, rng = sorted(graph.parents(child)), np.random.default_rng(0)
    room = int(min(_MOST_PARENTS, graph.most_parents)) - len(parents)
    rows, others = min(regressions.rows, _ROWS), graph.candidates(child)
    sizes = [size for size in _SIZES if size * _CLUSTER_ROWS <= rows]
    if not (regressions.numbers[child] and room > 0 and others and sizes):
        return
    gains = dependence(regressions, child, parents)
    others = sorted(others, key=lambda column: -gains[column])[:room]
    errors = regressions.residuals(child, parents)[0, :rows]
    errors, weights = np.arcsinh(errors / (errors.std() + 1e-300)), np.ones(rows)

    def points(columns: list[int]) -> np.ndarray:
        return np.vstack([_scores_of(regressions, columns)[:, :rows], errors])

    def fitted(columns: list[int]) -> list[np.ndarray]:
        own = points(columns)
        return [fit_clusters(own, weights, seeded(own, size, rng), _STEPS).memberships for size in sizes]

    def score(columns: list[int], memberships: list[np.ndarray]) -> float:
        own = points(columns)
        logs = np.logaddexp.reduce(
            [fit_clusters(own, weights, shares, 0).held_out(own) for shares in memberships]
        )
        return float(
            logs.sum() - (_CLUSTER_GAIN * rows + _CLUSTER_PRICE * regressions.prices[child, columns]).sum()
        )

    if gains[others[0]] < regressions.prices[child, others[0]]:
        return
    plain, memberships = score(parents, fitted(parents)), fitted(parents + others)
    best = score(parents + others, memberships)
    if best < plain - (len(others) - 1) * regressions.prices[child, child]:
        return
    for column in others[::-1]:
        fewer = [other for other in others if other != column]
        if (trial := score(parents + fewer, memberships)) > best:
            others, best = fewer, trial
    # The clusters were found with the help of columns that have since been dropped.
    if (
        others
        and min(best, score(parents + others, fitted(parents + others)))
        > plain + 3 * regressions.prices[child, child]
    ):
        for column in others:
            graph.add(column, child)
