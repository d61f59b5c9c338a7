"""Whole families from rows with gaps."""

from collections.abc import Hashable, Iterable
from functools import partial

import numpy as np
import pandas as pd

from ..data import Column
from ..estimators.filling import _draw, filled
from ..inference.ancestral import Draws
from ..inference.blocks import as_points
from ..inference.summaries import Summary
from .prediction import Prediction


class Completion(Prediction):
    """What the methods share that read each node's noise from a table."""

    def _completed(
        self, data: pd.DataFrame, columns: dict, nodes: Iterable[Hashable], rng: np.random.Generator
    ) -> Draws:
        """Return the columns of `nodes`, with one joint posterior draw of what a row lacks."""
        network, unread = self.compiled(), np.zeros(len(data), bool)
        needed, columns = set(nodes), dict(columns)
        for node in filter(needed.__contains__, network.order):
            column = columns.get(node) or Column(node, np.full(len(data), np.nan))
            if (gaps := np.isnan(column.values)).any():
                summary = Summary(partial(_draw, rng=rng), random=True)
                draws, _ = self._summaries(data, columns, unread, [node], summary, "raise", 1, True)
                columns[node] = filled(column, gaps, draws[node][gaps])
        return as_points(network, {node: columns[node].values for node in needed})
