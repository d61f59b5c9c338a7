"""Samples from a network."""

import numpy as np
import pandas as pd

from .. import tables
from ..bases import States
from ..inference.ancestral import check_count, draw_forward
from .structure import GraphWithCPDs


class Simulation(GraphWithCPDs):
    """The `simulate` method of a `HybridBayesianNetwork`."""

    def simulate(
        self,
        n_samples: int = 10,
        include_latents: bool = False,
        seed: int | np.random.Generator | None = None,
        show_progress: bool = True,
    ) -> pd.DataFrame:
        """Draw independent rows from the network."""
        check_count(n_samples)
        network = self.compiled()
        drawn = draw_forward(network, self, {}, n_samples, np.random.default_rng(seed))
        hidden, columns = () if include_latents else self.latents, {}
        for node in self:
            axis, values = network.axes[node], drawn[node]
            if node not in hidden:
                columns[node] = tables.decode(
                    values if isinstance(axis, States) else axis.recording.round(values), axis
                )
        return tables.frame(columns)
