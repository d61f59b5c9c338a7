"""What a network has learned, and how well it fits a table."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from ..bases import States
from ..cpds import Kind
from ..data import frame
from ..factors.factor import name_list
from ..inference.ancestral import Draws
from ..inference.noise import chances, noise_of, own_stream, value_of
from .completion import Completion
from .summary import seen_ranges, summarise

# A plot's prediction is the mean of these quantiles: a median would stick at an atom, and a mean may not exist.
_CENTRAL_SCORES = ndtri([0.1, 0.3, 0.5, 0.7, 0.9])


class Diagnosis(Completion):
    """The `summary`, `residuals` and `plot_fit` of a `HybridBayesianNetwork`."""

    def summary(self) -> pd.DataFrame:
        """Return a table with a row for each node, and under it one for each parent, the most important first.

        The index is (node, parent), and a node's own row has the parent "". The numbers describe the CPDs, and
        come from the model's own draws.

        Returns
        -------
        DataFrame
            `type` and `range`: the states, or the least and greatest value in the data, or else the bounds.
            `importance`: the share of the node's variance that a parent accounts for; in the node's row, that all do.
            `form`: "linear" if the node's mean is close to a line in its parents, "logistic" if its log odds are.
            `coefficient`: that line's intercept and slopes, with a row such as "sex = male" for each state but the
            first. `std`: the noise about the line.

        Examples
        --------
        >>> from pgmpy_motbf import GaussianCPD, HybridBayesianNetwork
        >>> model = HybridBayesianNetwork([("x", "y")])
        >>> model.add_cpds(GaussianCPD("x", [0], 1), GaussianCPD("y", [1, 2], 2, ["x"]))
        >>> model.summary().loc["y", "x"][["importance", "coefficient"]].astype(float).round(1).tolist()
        [0.5, 2.0]
        """
        return summarise(self.compiled(), self, seen_ranges(self.cpds))

    def _residuals(
        self, data: pd.DataFrame, variables: Iterable[Hashable] | None, seed: Any
    ) -> tuple[pd.DataFrame, Draws, dict[Hashable, np.ndarray]]:
        """Return the table, the completed columns of the families of `variables`, and their residuals."""
        (data, columns, _), network, rng = self._encoded(data, "raise"), self.compiled(), own_stream(seed)
        usable = [
            node
            for node in self
            if node in columns
            and not columns[node].empty.all()
            and network.laws[node].kind is not Kind.FORMULA
        ]
        nodes = usable if variables is None else name_list(variables)
        for node in nodes:
            network.axis(node)
        if others := [node for node in nodes if node not in usable] or not nodes:
            raise ValueError(
                f"There are no residuals of {others if nodes else 'any node'}: a node needs values in the table, "
                "and a formula has no noise. Give `variables` that have both."
            )
        families = {v for node in nodes for v in (node, *network.parents[node])}
        values, found = self._completed(data, columns, families, rng), {}
        for node in nodes:
            noise = noise_of(network.laws[node], values[node], values, rng.random(len(data)))
            found[node] = np.where(columns[node].empty, np.nan, noise)
        return data, values, found

    def residuals(
        self,
        data: pd.DataFrame,
        variables: Iterable[Hashable] | None = None,
        seed: int | np.random.Generator | None = 0,
    ) -> pd.DataFrame:
        """Return each cell's quantile residual: the normal score of its quantile, given its parents.

        If the model is right, they are independent and standard normal, whatever the kind of node. That of a state,
        a count, a rounded value, an atom or a censored cell is drawn from the range that it stands for. An empty
        cell has none; where it is a parent it is drawn from its posterior, as latents are.

        Examples
        --------
        >>> from pgmpy_motbf import GaussianCPD, HybridBayesianNetwork
        >>> model = HybridBayesianNetwork([("x", "y")])
        >>> model.add_cpds(GaussianCPD("x", [0], 1), GaussianCPD("y", [1, 2], 2, ["x"]))
        >>> model.residuals(pd.DataFrame({"x": [1.0], "y": [9.0]}))
             x    y
        0  1.0  3.0
        """
        data, _, found = self._residuals(data, variables, seed)
        return frame(found, data.index)

    def plot_fit(
        self,
        data: pd.DataFrame,
        variables: Iterable[Hashable] | None = None,
        seed: int | np.random.Generator | None = 0,
    ) -> Any:
        """Draw the calibration and the `residuals` of each node, and return the matplotlib ``Figure``.

        Parameters
        ----------
        data : DataFrame
            Best of all, rows that the model was not fitted to. Cells may be empty or censored.
        variables : list, optional
            By default, all nodes that have a column and are not formulas.
        seed : int or numpy.random.Generator, optional
        """
        from ..plotting import NodeFit, plot_fits

        (data, values, found), network, fits = self._residuals(data, variables, seed), self.compiled(), []
        for node, residuals in found.items():
            law, rows = network.laws[node], np.flatnonzero(~np.isnan(residuals))
            given = {parent: values[parent][rows] for parent in law.parents}
            fit = NodeFit(node, residuals[rows], rows, bool(law.parents))
            if isinstance(law.axis, States):
                table = chances(law, given, len(rows))
                fit = fit._replace(states=law.axis.names, chances=table, codes=values[node][rows])
            elif law.parents:
                quantiles = [value_of(law, np.full(len(rows), score), given) for score in _CENTRAL_SCORES]
                fit = fit._replace(centres=np.mean(quantiles, axis=0))
            fits.append(fit)
        return plot_fits(fits)
