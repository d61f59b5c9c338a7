"""The log density of each row of a table, split among its cells by the chain rule."""

from collections.abc import Hashable

import numpy as np

from .batch import answer_rows
from .blocks import Columns, log_densities
from .network import Network


def cell_scores(
    network: Network, columns: Columns, count: int, n_jobs: int | None = 1
) -> dict[Hashable, np.ndarray]:
    """Return the log density of each cell given those before it, parents first; NaN for an empty one.

    Where a cell and its parents have values, that is its CPD. Elsewhere it is what the cell adds to the score of
    the cells before it, so a row's cells always sum to its score.
    """
    scores: dict[Hashable, np.ndarray] = {}
    so_far, unknown = np.zeros(count), np.full(count, np.nan)
    for node in filter(columns.__contains__, network.order):
        family = {v: columns[v].values if v in columns else unknown for v in (node, *network.parents[node])}
        whole = ~np.isnan(list(family.values())).any(axis=0)
        scores[node] = logs = unknown.copy()
        if whole.any():
            logs[whole] = log_densities(network, node, {v: values[whole] for v, values in family.items()})
        # Nothing can be said given cells that are impossible.
        if len(rows := np.flatnonzero(~whole & ~columns[node].empty & np.isfinite(so_far))):
            earlier = {name: columns[name].take(rows) for name in scores}
            logs[rows] = (
                answer_rows(network, earlier, len(rows), n_jobs=n_jobs).log_likelihoods - so_far[rows]
            )
        so_far += np.where(np.isnan(logs), 0.0, logs)
    return scores
