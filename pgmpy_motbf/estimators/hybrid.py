"""The estimator behind ``model.fit``."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from .base import Estimator
from .em import HybridEM
from .problem import Problem
from .reading import read_problem


@dataclass(eq=False, repr=False)
class HybridEstimator(Estimator):
    """Learns the CPDs of a hybrid network from a table. With gaps or latents it hands over to `HybridEM`.

    Parameters
    ----------
    method : {"auto", "tables", "gaussian", "least_squares", "split", "bspline"}
    basis : {"polynomial", "exponential"}
    discrete, continuous : list, optional
        Nodes whose type is not to be inferred from their column, by name or as a boolean mask over the columns.
    domains : dict, optional
        Exact ``(lower, upper)`` bounds of continuous nodes; either may be None.
    state_names : dict, optional
        The states of discrete nodes, in order.
    fixed : list, optional
        Nodes whose CPDs stay as they are. Only the columns of the other nodes' families are needed.
    n_jobs : int
        Nodes that are fitted at once, as in joblib. The result does not depend on it.
    tied : list of lists, optional
        Nodes that share one CPD. Their parents correspond in the order in which their edges were added.
    degree : int, optional
        For the methods that otherwise choose it by BIC.
    priors : dict, optional
        An expert's distribution for some nodes, as `learn_conditional` takes it.
    equivalent_sample_size : float or dict, optional
        The rows that each prior is worth.
    weighting : {"counts", "survey"}, optional
        What `sample_weight` is: repeated rows, or how the rows of a sample compare. By default the table must
        settle it.
    show_progress : bool
        Show a bar once EM has taken two seconds.

    Attributes
    ----------
    parameters_ : list
        The CPD of each node: a ``TabularCPD`` if it and its few parents are discrete, else an `MoTBFCPD`.
    state_names_ : dict
        The states of the nodes that were taken as discrete.
    em_ : HybridEM or None
        The estimator that took over, if one did.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from pgmpy_motbf import HybridBayesianNetwork
    >>> model = HybridBayesianNetwork([("target", "petal width (cm)")])
    >>> estimator = HybridEstimator(domains={"petal width (cm)": (0, 3)})
    >>> model.fit(load_iris(as_frame=True).frame, estimator).domains
    {'petal width (cm)': (0.0, 3.0)}
    """

    method: str = "auto"
    basis: str = "polynomial"
    discrete: Iterable[Hashable] | None = None
    continuous: Iterable[Hashable] | None = None
    domains: Mapping[Any, tuple[float | None, float | None]] | None = None
    state_names: Mapping[Any, Sequence[Hashable]] | None = None
    fixed: Iterable[Hashable] | None = None
    n_jobs: int = 1
    tied: Iterable[Iterable[Hashable]] | None = None
    degree: int | None = None
    priors: Mapping[Hashable, Any] | None = None
    equivalent_sample_size: float | Mapping[Hashable, float] | None = None
    weighting: str | None = None
    show_progress: bool = True

    def fit(self, model: Any, data: pd.DataFrame, sample_weight: Any = None) -> "HybridEstimator":
        """Learn `parameters_` for the graph of `model`, which is not changed.

        `sample_weight` says how many times each row counts.
        """
        return self._solve(read_problem(model, data, sample_weight, self))

    def _solve(self, problem: Problem) -> "HybridEstimator":
        self.em_ = None
        if problem.classes or problem.factors or problem.table.has_gaps:
            em = HybridEM(**self.get_params(deep=False))
            self.em_ = em._solve(replace(problem, settings=em))
            self.parameters_, self.state_names_ = em.parameters_, em.state_names_
            self.records_, self.memory_ = em.records_, em.memory_
        else:
            families = problem.families(problem.table)
            self._finish(problem, problem.learn(families), families)
        return self
