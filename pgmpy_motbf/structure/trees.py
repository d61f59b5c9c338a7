"""Chow-Liu trees and tree-augmented naive Bayes."""

from collections.abc import Hashable
from itertools import permutations

import networkx as nx
import numpy as np
import pandas as pd

from ..data import frame
from .score import HybridBIC

# Numbers with more distinct values than this are never taken for codes.
_MAX_CODES = 12
# The softplus of a lower gain would underflow.
_LEAST_GAIN = -500.0


def edge_weight(first: pd.Series, second: pd.Series) -> float:
    """Return the mutual information of two columns of any type, as ``edge_weights_fn`` of pgmpy's TreeSearch.

    It is in nats a row, less BIC's penalty, and always above zero: TreeSearch loses a node with no weight.

    Examples
    --------
    >>> x, noise = np.random.default_rng(0).normal(size=(2, 5000))
    >>> round(edge_weight(pd.Series(x), pd.Series(x + noise / 2)), 1)  # log(5) / 2
    0.8
    """
    if not (first.notna().to_numpy() & second.notna().to_numpy()).any():
        return float(np.finfo(float).tiny)
    pair = frame({(first.name, 0): first.array, (second.name, 1): second.array})
    numbers = [
        name for name, cells in pair.items() if cells.dtype.kind in "iuf" and cells.nunique() > _MAX_CODES
    ]
    score, (one, other) = HybridBIC(pair, continuous=numbers, equivalent=True), pair.columns
    gain = score.local_score(one, [other]) - score.local_score(one, [])
    # Softplus keeps the order of pairs that do not pay for an edge.
    return float(np.logaddexp(0.0, max(gain, _LEAST_GAIN)) / len(pair))


def augmenting_edges(score: HybridBIC, target: Hashable) -> list[tuple[Hashable, Hashable]]:
    """Return the best forest over the other columns, when `target` is a parent of each."""
    features, gains = [name for name in score.variables if name != target], nx.DiGraph()
    for (tail, parent), (head, child) in permutations(enumerate(features), 2):
        gain = score.local_score(child, [target, parent]) - score.local_score(child, [target])
        if gain > 0:
            gains.add_edge(tail, head, weight=round(gain, 6))
    return [(features[tail], features[head]) for tail, head in sorted(nx.maximum_branching(gains).edges)]
