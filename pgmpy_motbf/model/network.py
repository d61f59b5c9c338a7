"""The hybrid Bayesian network."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from pgmpy.base import DAG
from pgmpy.models import DynamicBayesianNetwork

from ..estimators.hybrid import HybridEstimator
from ..inference.exact import VariableElimination
from .binning import Binning
from .display import Display
from .prediction import Prediction
from .simulation import Simulation
from .structure import GraphWithCPDs


class HybridBayesianNetwork(Prediction, Simulation, Binning, Display, GraphWithCPDs):
    """A Bayesian network of discrete and continuous nodes, with no limit on its structure.

    Parameters
    ----------
    ebunch : iterable of (parent, child), or a directed graph, optional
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
        if not isinstance(model, DAG) or isinstance(model, DynamicBayesianNetwork):
            raise TypeError(
                "Expected a DiscreteBayesianNetwork, a LinearGaussianBayesianNetwork or a DAG; got "
                f"{type(model).__name__}."
            )
        hybrid = cls(model, **settings)
        hybrid.add_cpds(*(cpd.copy() for cpd in getattr(model, "cpds", ())))
        return hybrid

    def fit(self, data: Any, estimator: Any = None, sample_weight: Any = None) -> Any:
        estimator = estimator or HybridEstimator()
        self._cpds = {cpd.variable: cpd for cpd in estimator.fit(self, data, sample_weight).parameters_}
        return self

    def get_state_probability(self, states: Mapping[Hashable, Any]) -> float:
        """Return the probability of the given values: a density in the variables given as numbers."""
        return float(np.exp(VariableElimination(self).log_evidence(states)))
