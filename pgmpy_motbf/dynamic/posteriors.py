"""What a recursion hands back: beliefs about one name, and expectations over a family."""

from collections.abc import Callable, Hashable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from ..bases import States, rough_moments
from ..engine import Term
from ..factors.algebra import add
from ..inference.sampled_rows import Weighted
from ..inference.sampling.points import sobol_points
from ..inference.summaries import row_count
from ..projection.draws import REPLICATES, Draws, estimate
from ..projection.normals import NormalMixture, mixture_term
from ..projection.regression import LawAtRows

Posterior = Term | NormalMixture | LawAtRows | Weighted
"""What a static network says of one variable in each of some rows."""
# Draws that stand for a mixture of laws.
_DRAWS = 2**13


class Marginals(NamedTuple):
    """The beliefs about one name at some steps.

    Attributes
    ----------
    name : Hashable
    steps : ndarray of int
    summary : ndarray, (state, step) or (mean and standard deviation, step)
    term : callable or None
        Gives the whole density at a place among the `steps`; None if it is Gaussian or discrete.
    """

    name: Hashable
    steps: np.ndarray
    summary: np.ndarray
    term: Callable[[int], Term] | None = None


class Expectation(NamedTuple):
    """The posterior of some nodes, as weighted values. All arrays broadcast, and have a last axis of steps.

    Attributes
    ----------
    values : list of ndarray
    weights : ndarray
    widths : list of ndarray, optional
        What each value stands for, if it is a node of a mesh.
    roots : ndarray, (node, noise, step), optional
        The loadings on standard noises, if the values are the means of a Gaussian.
    """

    values: Sequence[np.ndarray]
    weights: np.ndarray
    widths: Sequence[np.ndarray] | None = None
    roots: np.ndarray | None = None


def moments(weights: np.ndarray, means: np.ndarray, sds: np.ndarray | float = 0.0) -> np.ndarray:
    """Return the mean and standard deviation of mixtures whose components lie along a first axis."""
    mean = (weights * means).sum(axis=0)
    return np.array([mean, np.sqrt((weights * (np.square(means - mean) + np.square(sds))).sum(axis=0))])


def summarise(posterior: Posterior) -> np.ndarray:
    """Return, for each row of a static posterior, its probabilities or else its mean and standard deviation."""
    if isinstance(posterior, NormalMixture):
        return moments(posterior.weights.T, posterior.means.T, posterior.sds.T).T
    if not isinstance(posterior, Term):
        return np.c_[posterior.mean(), posterior.std()]
    axis = posterior.axes[1]
    return posterior.coefs if isinstance(axis, States) else np.transpose(rough_moments(axis, posterior.coefs))


def each_row(posterior: Posterior) -> np.ndarray:
    """Return an array that holds a static posterior and a row of it, for each of its rows."""
    return np.fromiter(((posterior, row) for row in range(row_count(posterior))), object)


def _drawn(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return draws from a mixture of regressions, or of sampled posteriors."""
    choices, shares = sobol_points(2, _DRAWS)[:, np.random.default_rng(0).permutation(_DRAWS)]
    chosen, values = rows[weights.cumsum()[:-1].searchsorted(choices * weights.sum())], np.empty(len(shares))
    for posterior in {id(own): own for own, _ in chosen}.values():
        places = np.flatnonzero([own is posterior for own, _ in chosen])
        values[places] = posterior.take(np.array([row for _, row in chosen[places]])).ppf(shares[places])
    return values


def mixed(name: Hashable, axis: Any, rows: np.ndarray, weights: np.ndarray) -> Term:
    """Return the mixture of posteriors that came from `each_row`."""
    if isinstance(rows[0][0], LawAtRows | Weighted):
        return of_draws(name, axis, _drawn(rows, weights))
    terms, normals, tables = [], [], dict[int, Term]()
    for (posterior, row), weight in zip(rows, weights):
        if isinstance(posterior, NormalMixture):
            normals.append([weight * posterior.weights[row], posterior.means[row], posterior.sds[row]])
            recording = posterior.recording
        else:
            earlier = tables[id(posterior)].coefs if id(posterior) in tables else 0.0
            tables[id(posterior)] = Term((name,), posterior.axes[1:], earlier + weight * posterior.coefs[row])
    if normals:
        shares, means, sds = np.hstack(normals)[:, None]
        terms.append(mixture_term(name, NormalMixture(shares, means, sds, recording)))
    return reduce(add, [*terms, *tables.values()])


def of_draws(name: Hashable, axis: Any, values: np.ndarray, place: int = 0) -> Term:
    """Return the density of some draws, as the `term` of `Marginals` of one step."""
    weights, replicates = np.full(len(values), 1 / len(values)), np.arange(len(values)) % REPLICATES
    return estimate(name, axis, Draws(values, weights, replicates), False).term
