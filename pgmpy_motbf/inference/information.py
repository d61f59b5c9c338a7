"""Mutual information: from the joint posterior of a pair or, where that would be sampled, from the draws themselves."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
from scipy.spatial import KDTree
from scipy.special import digamma, xlogy

from ..bases import Cells, States
from ..engine import Term
from ..engine.rules import GaussRule
from ..factors.distribution import labels
from .question import Question

# Nodes on an axis beyond which cells get no more than their polynomials need, and the most in a cell.
_NODES, _MAX_ORDER = 600, 64
# The draws, and the neighbours of each, that leave an error of about 0.003 nats near independence.
_DRAWS, _NEIGHBOURS = 20_000, 16


def pair_information(joint: Term) -> float:
    """Return the nats that the two variables of a normalised term share.

    Examples
    --------
    >>> coin = States("ht")
    >>> round(pair_information(Term(("a", "b"), (coin, coin), np.eye(2) / 2)), 6)
    0.693147
    """
    masses = joint
    for variable, axis in zip(joint.variables, joint.axes):
        if not isinstance(axis, States):
            # The logarithm is no polynomial, so it takes more nodes than the degree asks for.
            order = max(axis.degree + 1, _NODES // len(axis.edges) if axis.degree else 1)
            rule = GaussRule(Cells(axis.edges, min(order, _MAX_ORDER), recording=axis.recording))
            masses = masses.mapped(variable, rule.design(axis, weighted=True).dense, rule.cells)
    table = np.maximum(masses.coefs, 0.0)
    table /= table.sum()
    both, first, second = (xlogy(p, p).sum() for p in (table, table.sum(axis=1), table.sum(axis=0)))
    return max(float(both - first - second), 0.0)


def drawn_information(first: np.ndarray, second: np.ndarray) -> float:
    """Return the nats that two columns of draws share, from each draw's nearest neighbours.

    This is the estimate of Kraskov, Stögbauer and Grassberger (2004), on ranks. Ties are broken at random, which
    changes no information, so states and atoms need no care. A histogram would add noise where the dependence is weak,
    and blur it where it is sharp.
    """
    rng, count = np.random.default_rng(0), len(first)
    ranks = rng.random((count, 2))
    ranks += np.column_stack([np.lexsort([rng.random(count), x]).argsort() for x in (first, second)])
    reach = KDTree(ranks).query(ranks, [_NEIGHBOURS + 1], p=np.inf)[0][:, 0] - 1e-7
    within = [np.sort(x).searchsorted(x + reach) - np.sort(x).searchsorted(x - reach) for x in ranks.T]
    return max(float(digamma(_NEIGHBOURS) + digamma(count) - digamma(within).sum(axis=0).mean()), 0.0)


def ranking(variables: Sequence[Hashable], nats: Callable[[Hashable], float]) -> pd.Series:
    """Return the `nats` of each of `variables`, largest first."""
    values = pd.Series(
        [nats(name) for name in variables], labels(list(variables)), float, "mutual_information"
    )
    return values.sort_values(ascending=False, kind="stable")


def mutual_information(question: Question) -> pd.Series:
    """Return what each of a question's other targets tells about the first, largest first."""
    target, *others = question.targets

    @cache
    def draws() -> dict[Hashable, np.ndarray]:
        return question.draws(question.part(question.nodes), _DRAWS, question.seed)

    def nats(other: Hashable) -> float:
        joint = (pair := replace(question, targets=[target, other])).joint_without_sampling()
        if joint:
            return pair_information(joint)
        return drawn_information(draws()[target], draws()[other]) if len(pair.bearing) == 1 else 0.0

    return ranking(others, nats)
