"""Whole families from rows with gaps."""

from collections.abc import Hashable, Iterable

import numpy as np
import pandas as pd

from ..inference.ancestral import Draws
from ..inference.blocks import as_points
from ..inference.completion import complete_rows
from .prediction import Prediction


class Completion(Prediction):
    """What the methods share that read each node's noise from a table."""

    def _completed(
        self, data: pd.DataFrame, columns: dict, nodes: Iterable[Hashable], rng: np.random.Generator
    ) -> Draws:
        """Return the columns of `nodes`, with one joint posterior draw of what a row lacks."""
        network, needed = self.compiled(), set(nodes)
        if any(node not in columns or np.isnan(columns[node].values).any() for node in needed):
            columns, answers = complete_rows(network, columns, len(data), rng)
            self._checked(data, np.zeros(len(data), bool), answers, "raise")
        return as_points(network, {node: columns[node].values for node in needed})
