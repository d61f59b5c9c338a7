"""Mutual information of a pair of variables."""

from collections.abc import Callable, Hashable, Iterable

import numpy as np
import pandas as pd
from scipy.special import xlogy

from ..bases import Cells, States
from ..engine import Term
from ..engine.rules import GaussRule
from ..factors.distribution import labels

# Nodes on an axis beyond which cells get no more than their polynomials need.
_NODES = 600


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
            rule = GaussRule(Cells(axis.edges, min(order, 64), recording=axis.recording))
            masses = masses.mapped(variable, rule.design(axis, weighted=True).dense, rule.cells)
    table = np.maximum(masses.coefs, 0.0)
    table /= table.sum()
    both, first, second = (xlogy(p, p).sum() for p in (table, table.sum(axis=1), table.sum(axis=0)))
    return max(float(both - first - second), 0.0)


def ranking(variables: Iterable[Hashable], nats: Callable[[Hashable], float]) -> pd.Series:
    """Return the `nats` of each of `variables`, largest first."""
    names = list(variables)
    values = pd.Series([nats(name) for name in names], labels(names), float, "mutual_information")
    return values.sort_values(ascending=False, kind="stable")
