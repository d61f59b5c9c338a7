"""The hybrid Bayesian network."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from pgmpy.base import DAG
from pgmpy.models import DiscreteBayesianNetwork, DynamicBayesianNetwork
from pgmpy.parameter_estimator.base import DiscreteParameterEstimator

from ..data import as_frame, read_table
from ..estimators import RECORD, Estimator, HybridEstimator, Memory, Records, records_of, updated
from ..estimators.record import record_dtypes
from ..inference.exact import VariableElimination
from .binning import Binning
from .counterfactual import Counterfactual
from .diagnosis import Diagnosis
from .display import Display
from .simulation import Simulation
from .storage import Storage


class HybridBayesianNetwork(Diagnosis, Counterfactual, Simulation, Binning, Display, Storage):
    """A Bayesian network of discrete and continuous nodes, with no limit on its structure.

    Parameters
    ----------
    ebunch : optional
        (parent, child) pairs, a directed graph, a dict from each parent to its children, or an adjacency table.
    latents, exposures, outcomes, roles : optional
        As in pgmpy's ``DAG``.
    tolerance : float
        The error in total variation that is allowed in turning a known distribution into polynomials, and
        in any integration by a shorter rule than the exact one.
    max_memory : float
        The bytes that one query may hold; a larger query is refused before it starts.
    """

    @classmethod
    def from_pgmpy(cls, model: DAG, **settings: Any) -> "HybridBayesianNetwork":
        """Return a hybrid network with the graph, roles and copies of the CPDs of a pgmpy model.

        Examples
        --------
        >>> from pgmpy.models import DiscreteBayesianNetwork
        >>> stock = DiscreteBayesianNetwork.get_random(n_nodes=3, seed=0)
        >>> HybridBayesianNetwork.from_pgmpy(stock).check_model()
        True
        """
        if isinstance(model, DynamicBayesianNetwork):
            raise TypeError("A DynamicBayesianNetwork is converted by DynamicHybridNetwork.from_pgmpy.")
        if not isinstance(model, DAG):
            raise TypeError(
                "Expected a DiscreteBayesianNetwork, a LinearGaussianBayesianNetwork or a DAG; got "
                f"{type(model).__name__}."
            )
        hybrid = cls(model, **settings)
        hybrid.add_cpds(*(cpd.copy() for cpd in getattr(model, "cpds", ())))
        return hybrid

    @classmethod
    def from_dagitty(cls, string: str | None = None, filename: Any = None) -> "HybridBayesianNetwork":
        """Read a graph in DAGitty's syntax. As in pgmpy, edges with a ``beta`` make its CPDs linear Gaussians."""
        return cls.from_pgmpy(DAG.from_dagitty(string, filename))

    @classmethod
    def get_random(cls, *args: Any, **kwargs: Any) -> "HybridBayesianNetwork":
        """Return the network of tables that ``DiscreteBayesianNetwork.get_random`` gives for these arguments."""
        return cls.from_pgmpy(DiscreteBayesianNetwork.get_random(*args, **kwargs))

    def get_random_cpds(
        self,
        n_states: int | dict[Hashable, int] | None = None,
        inplace: bool = False,
        seed: int | None = None,
    ) -> list[Any] | None:
        """Return a random ``TabularCPD`` for each node or, with `inplace`, give them to the model."""
        stock = DiscreteBayesianNetwork()
        stock.add_nodes_from(self)
        stock.add_edges_from(self.in_edges)
        cpds = stock.get_random_cpds(n_states, seed=seed)
        if not inplace:
            return cpds
        self.add_cpds(*cpds)
        return None

    def _as_tables(self, method: str) -> DiscreteBayesianNetwork:
        self.check_model()
        if continuous := list(self.domains):
            raise ValueError(
                f"`{method}` works on tables, and {continuous} are continuous. Bin them first, as in "
                f"to_discrete().{method}(). Queries need no tables."
            )
        return self.to_discrete()

    def to_markov_model(self) -> Any:
        """Return pgmpy's Markov network, if every node is discrete."""
        return self._as_tables("to_markov_model").to_markov_model()

    def to_junction_tree(self) -> Any:
        """Return pgmpy's junction tree, if every node is discrete."""
        return self._as_tables("to_junction_tree").to_junction_tree()

    def is_imap(self, JPD: Any) -> bool:
        """Whether the CPDs multiply to a ``JointProbabilityDistribution``, if every node is discrete."""
        return self._as_tables("is_imap").is_imap(JPD)

    def fit(
        self, data: pd.DataFrame, estimator: Any = None, sample_weight: Any = None
    ) -> "HybridBayesianNetwork":
        """Learn every node's CPD from a table, and return the model. If that fails, the model is as it was.

        Parameters
        ----------
        data : DataFrame
            A column for each node that is not latent. Cells may be empty, or hold a ``pandas.Interval``.
        estimator : HybridEstimator or HybridEM, optional
            If all columns are discrete, also one of pgmpy's own.
        sample_weight : array_like, optional
            How many times each row counts, or survey weights; see ``HybridEstimator(weighting=)``.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> model = HybridBayesianNetwork([("target", "petal length (cm)")]).fit(load_iris(as_frame=True).frame)
        >>> model.states
        {'target': [0, 1, 2]}
        """
        data, estimator = as_frame(data), HybridEstimator() if estimator is None else estimator
        if isinstance(estimator, DiscreteParameterEstimator):
            self._require_discrete(data, type(estimator).__name__, estimator.state_names)
        elif not isinstance(estimator, Estimator):
            raise TypeError(
                f"Pass an estimator instance, such as HybridEstimator(method=...); got {estimator!r}."
            )
        estimator.fit(self, data, sample_weight=sample_weight)
        if isinstance(estimator, Estimator):
            self._adopt(estimator.parameters_, estimator.records_, estimator.memory_)
        else:
            rows = float(len(data) if sample_weight is None else np.sum(sample_weight))
            self._adopt(estimator.parameters_, records_of(self, {}, rows), None)
        record_dtypes(self, data)
        return self

    def _require_discrete(self, data: pd.DataFrame, estimator: str, state_names: Mapping | None) -> None:
        table = read_table(
            data,
            self.observed,
            state_names={v: s for v, s in (state_names or {}).items() if v in self.observed},
        )
        continuous = [name for name, column in table.columns.items() if column.states is None]
        if continuous:
            raise ValueError(
                f"{estimator} would make a state of every value of {continuous}. Use HybridEstimator."
            )
        if table.has_gaps:
            raise ValueError(
                f"{estimator} would drop the rows with empty cells. Use HybridEstimator or HybridEM."
            )

    def _adopt(self, cpds: Iterable[Any], records: Records, memory: Memory | None) -> None:
        """Take new CPDs and the records of their fit, unless they do not make a valid model."""
        before, self._cpds = self._cpds, {cpd.variable: cpd for cpd in cpds}
        try:
            network = self.compiled()
        except BaseException:
            self._cpds = before
            raise
        for node, record in records.items():
            self.nodes[node][RECORD] = record
        # This cache is never copied, pickled or saved, so the rows do not travel with the model.
        self.__networkx_cache__["motbf_memory"] = network, memory

    def fit_update(self, data: pd.DataFrame, n_prev_samples: float | None = None, n_jobs: int = 1) -> None:
        """Update the CPDs with more rows, which may pass the range of the earlier ones.

        The update keeps the settings of the fit, such as ``fixed`` and ``tied``. A fitted model remembers up to
        50,000 of its rows for it, which are never copied, pickled or saved. Without them it goes on from the
        moments of groups of rows that each CPD keeps, or else from its own draws.

        Parameters
        ----------
        data : DataFrame
        n_prev_samples : float, optional
            The rows that the present CPDs are worth. By default those that the model has seen or, if it was never
            fitted, as many as `data` has. Unless they are the rows seen, a ``TabularCPD`` is worth that many for
            each combination of its parents, as in pgmpy.
        n_jobs : int
        """
        fitted, memory = self.__networkx_cache__.get("motbf_memory", (None, None))
        self._adopt(
            *updated(self, memory if fitted is self.compiled() else None, data, n_prev_samples, n_jobs)
        )

    def get_state_probability(self, states: Mapping[Hashable, Any]) -> float:
        """Return the probability of the given values: a density in the variables given as numbers."""
        return float(np.exp(VariableElimination(self).log_evidence(states)))
