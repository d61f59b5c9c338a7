"""Edges that regressions of the mean miss, found in their residuals: spreads, products and clusters."""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri

from ..projection.clusters import fit_clusters, seeded
from .graph import Graph
from .regressions import Regressions

# The parents whose products with the residual are tested, and the candidates that are offered to a climb.
_MULTIPLIED, _OFFERED = 4, 3
# Mixtures: their rows, their sizes, the rows that each cluster needs, their steps of EM, and their most parents.
_ROWS, _SIZES, _CLUSTER_ROWS, _STEPS, _MOST_PARENTS = 1500, (5, 12), 15, 6, 10
# What each further parent must gain in a mixture, in nats a row and as a share of a coefficient's price.
_CLUSTER_GAIN, _CLUSTER_PRICE = 0.004, 1.0
# The rise in price that a twentieth of the rows having gaps would bring.
_FILLED = 1.1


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


def add_cluster_edges(regressions: Regressions, graph: Graph, child: int) -> None:
    """Add the parents that tell which cluster a row is in, where a mixture shows that this matters to a child."""
    parents, rng = sorted(graph.parents(child)), np.random.default_rng(0)
    room = int(min(_MOST_PARENTS, graph.most_parents)) - len(parents)
    # Filled cells follow no cluster.
    whole = regressions.prices[child] < _FILLED * regressions.prices.min()
    rows, others = min(regressions.rows, _ROWS), [own for own in graph.candidates(child) if whole[own]]
    sizes = [size for size in _SIZES if size * _CLUSTER_ROWS <= rows]
    if not (regressions.numbers[child] and room > 0 and others and sizes and whole[parents].all()):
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
