"""Where EM for continuous latents starts: from factor analysis, and from guesses that suit bent links."""

import warnings
from collections.abc import Callable, Hashable, Mapping
from functools import partial

import numpy as np
from scipy.special import ndtri
from scipy.stats import rankdata
from sklearn.decomposition import FactorAnalysis
from sklearn.manifold import Isomap

from ..learners.links import Form, NumberLink
from .latent_steps import Block, Links, Posterior
from .nodes import Placed, standard

Scores = dict[Hashable, np.ndarray]
Embedding = Callable[[np.ndarray, int], np.ndarray]
"""From (row, column) points and a number of latents, to their (row, latent) scores."""

# The deviation that is given to guessed scores, and the M-steps that fit the first links to them.
_DOUBT, _FIRST_STEPS = 0.2, 4
_NEIGHBOURS = 10
# The degree of the polynomials by which one column is judged as a stand-in for the latent.
_DEGREE = 5


def _standardised(points: np.ndarray) -> np.ndarray:
    return (points - points.mean(axis=0)) / np.maximum(points.std(axis=0), 1e-9)


def _normal_scores(points: np.ndarray) -> np.ndarray:
    return ndtri((rankdata(points, axis=0) - 0.5) / len(points))


def by_factors(points: np.ndarray, count: int) -> np.ndarray:
    """Return the scores of a factor analysis, turned so that each factor has columns of its own."""
    rotation = "varimax" if count > 1 else None
    return FactorAnalysis(count, max_iter=20, svd_method="lapack", rotation=rotation).fit_transform(points)


def by_geodesics(points: np.ndarray, count: int) -> np.ndarray:
    """Return places along the curve or surface near which the points lie."""
    isomap = Isomap(n_neighbors=min(_NEIGHBOURS, len(points) - 1), n_components=count, eigen_solver="dense")
    return _normal_scores(isomap.fit_transform(points))


def by_columns(rank: int, points: np.ndarray, count: int) -> np.ndarray:
    """Return the columns of whose curves the others are most nearly made; the first is the best by `rank`."""
    scores, chosen = _normal_scores(points), list[int]()
    powers = np.polynomial.hermite_e.hermevander(scores, _DEGREE)

    def misfit(column: int) -> float:
        design = powers[:, [*chosen, column]].reshape(len(points), -1)
        left = (points - design @ np.linalg.lstsq(design, points)[0]).var(axis=0)
        return np.log(np.delete(left, [*chosen, column]) + 1e-9).sum()

    for at in range(count):
        ranked = sorted(set(range(points.shape[1])) - set(chosen), key=misfit)
        chosen.append(ranked[0 if at else rank % len(ranked)])
    return scores[:, chosen]


def bent_embeddings(count: int) -> list[Embedding]:
    """Return so many ways to guess scores where links bend."""
    ways: list[Embedding] = [by_factors, partial(by_columns, 0), by_geodesics]
    ways += [partial(by_columns, rank) for rank in range(1, count)]
    return ways[:count]


def guess_scores(block: Block, links: Links, embedding: Embedding, rng: np.random.Generator) -> Scores:
    """Return standardised scores of each continuous latent, from its children."""
    columns = {v: np.where(block.present.get(v, True), x, np.nan) for v, x in block.cells.items()}
    columns = {v: np.nan_to_num(x - np.nansum(x) / max(np.isfinite(x).sum(), 1)) for v, x in columns.items()}
    children = {v: tuple(node for node in links if v in links[node].parents) for v in block.numbers}
    scores: Scores = {}
    while waiting := [v for v in block.numbers if v not in scores]:
        # A general factor comes before narrower ones, which get what it leaves; a latent's latent children come first.
        ready = [v for v in waiting if set(children[v]).isdisjoint(waiting)]
        own = max((children[v] for v in ready), key=len)
        alike, own = [v for v in ready if set(children[v]) == set(own)], tuple(v for v in own if v in columns)
        # A little noise breaks ties, and stands in for any columns that are lacking.
        points = 1e-3 * rng.standard_normal((len(block.weights), max(len(own), len(alike))))
        for at, node in enumerate(own):
            points[:, at] += _standardised(columns[node])
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            few = min(points.shape) <= len(alike)
            found = _standardised(points[:, : len(alike)] if few else embedding(points, len(alike)))
        found *= np.where(points[:, 0] @ found < 0, -1, 1)
        scores.update(zip(alike, found.T))
        columns.update(zip(alike, found.T))
        for node in own:
            if not any(set(children[v]) - set(own) for v in waiting if node in children[v]):
                columns[node] = columns[node] - found @ np.linalg.lstsq(found, columns[node])[0]
    return scores


def started(
    block: Block, links: Links, scores: Scores, classes: Mapping, more: Form = Form.LINE
) -> Posterior:
    """Return the posterior under links that are fitted to `scores` and to the (state, row) shares of `classes`.

    An observed number's link gets `more` freedom.
    """
    size, rule = len(block.numbers), standard(len(block.numbers), gaussian=True)
    means = np.reshape([scores[v] for v in block.numbers], (size, 1, len(block.weights))).transpose(1, 2, 0)
    nodes = Placed(rule, means, _DOUBT * np.eye(size)[None, None])
    shares = rule.weights[:, None, None] * np.ones(block.shape)
    for name, codes in block.codes.items():
        shares = shares * classes[name][codes[:, 0]]
    links = {
        node: link.blank(
            link.form | more if node in block.cells and isinstance(link, NumberLink) else link.form
        )
        for node, link in links.items()
    }
    for _ in range(_FIRST_STEPS):
        links = block.maximise(links, nodes, shares)
    return block.settle(links, Posterior(links, nodes, shares, shares, -np.inf))
