"""From a table to a fitted network that is narrow enough for exact queries."""

from collections.abc import Hashable, Iterator
from copy import deepcopy
from itertools import chain
from numbers import Integral
from typing import Any

import pandas as pd
from pgmpy.base import DAG
from pgmpy.causal_discovery import ExpertKnowledge, HillClimbSearch

from ..data.labels import listed
from ..estimators.hybrid import HybridEstimator
from ..model import HybridBayesianNetwork
from .score import HybridBIC
from .width import POINTS, allowed_entries, largest_clique

Edge = tuple[Hashable, Hashable]
Move = tuple[tuple[str, Edge], float]


class _NarrowClimb(HillClimbSearch):
    """pgmpy's hill climbing, without the moves that make a clique of more than `limit` entries."""

    sizes: dict[Hashable, int]
    limit: float

    def _check_fit_data(self, X: pd.DataFrame) -> pd.DataFrame:
        """Accept gaps and any labels: the score has already read the table."""
        return X

    def _legal_operations_dag(self, model: DAG, **rules: Any) -> Iterator[Move]:
        # pgmpy lists the moves in the order of a set, so ties would fall differently in each process.
        moves = [
            move for move in super()._legal_operations_dag(model=model, **rules) if move[1] >= self.epsilon
        ]
        moves.sort(key=lambda move: (-round(move[1], 5), repr(move[0])))
        edges = set(model.edges)
        for (kind, edge), gain in moves:
            after = edges ^ ({edge, edge[::-1]} if kind == "flip" else {edge})
            if largest_clique(self.sizes, after) <= self.limit:
                yield (kind, edge), gain
                return


def find_edges(
    score: HybridBIC,
    max_width: int | None = 2,
    max_indegree: int | None = None,
    expert_knowledge: ExpertKnowledge | None = None,
    show_progress: bool = False,
) -> list[Edge]:
    """Return the edges that hill climbing on `score` finds; the other parameters are `learn_network`'s."""
    for name, bound in {"max_width": max_width, "max_indegree": max_indegree}.items():
        if bound is not None and (not isinstance(bound, Integral) or bound < 1):
            raise ValueError(f"`{name}` must be a whole number from 1, or None for no bound; got {bound!r}.")
    # The search writes into the knowledge that it is given.
    knowledge = deepcopy(expert_knowledge) or ExpertKnowledge()
    if not isinstance(knowledge, ExpertKnowledge):
        raise TypeError(
            f"`expert_knowledge` must be pgmpy's ExpertKnowledge; got {type(knowledge).__name__}."
        )
    named = chain(*knowledge.required_edges, *knowledge.forbidden_edges, *knowledge.search_space)
    if unknown := {*named, *knowledge.temporal_ordering} - set(score.variables):
        raise ValueError(
            f"`expert_knowledge` names {listed(unknown)}, which is no column: {listed(score.variables, 12)}."
        )
    search = _NarrowClimb(
        scoring_method=score,
        max_indegree=max_indegree,
        expert_knowledge=knowledge,
        return_type="dag",
        show_progress=show_progress,
    )
    search.sizes = {name: states or POINTS for name, states in score.cardinalities.items()}
    allowed = float("inf") if max_width is None else allowed_entries(max_width)
    search.limit = max(allowed, largest_clique(search.sizes, knowledge.required_edges))
    return sorted(search.fit(score.data).causal_graph_.edges, key=repr)


def learn_network(
    data: pd.DataFrame,
    *,
    max_width: int | None = 2,
    max_indegree: int | None = None,
    expert_knowledge: ExpertKnowledge | None = None,
    sample_weight: Any = None,
    show_progress: bool = False,
    **settings: Any,
) -> HybridBayesianNetwork:
    """Find a graph over the columns of `data` by hill climbing on `HybridBIC`, and fit it.

    Parameters
    ----------
    data : DataFrame
        Discrete and continuous columns, with any empty cells.
    max_width : int or None
        The treewidth over continuous nodes: no step of an exact query joins more than ``max_width + 1``
        of them, or discrete nodes with as many combinations. Each step up costs queries about 60 times more.
    max_indegree : int, optional
        The most parents of a node.
    expert_knowledge : pgmpy.causal_discovery.ExpertKnowledge, optional
        Required and forbidden edges. Required edges are kept even if they pass `max_width`.
    sample_weight : array-like, (row,), optional
    show_progress : bool
    **settings
        Those of `HybridEstimator`, such as ``method``, ``discrete``, ``continuous`` and ``n_jobs``.

    Examples
    --------
    >>> import numpy as np
    >>> x, noise = np.random.default_rng(0).normal(size=(2, 300))
    >>> model = learn_network(pd.DataFrame({"x": x, "y": x**2 + noise / 2}))
    >>> list(model.edges), model.check_model()
    ([('x', 'y')], True)
    """
    estimator = HybridEstimator(show_progress=show_progress, **settings)
    score = score_for(estimator, data, sample_weight)
    model = HybridBayesianNetwork()
    model.add_nodes_from(score.variables)
    model.add_edges_from(find_edges(score, max_width, max_indegree, expert_knowledge, show_progress))
    return model.fit(data, estimator=estimator, sample_weight=sample_weight)


def score_for(estimator: HybridEstimator, data: pd.DataFrame, sample_weight: Any) -> HybridBIC:
    """Return a score that types the columns as `estimator` will."""
    return HybridBIC(
        data,
        estimator.state_names,
        discrete=estimator.discrete,
        continuous=estimator.continuous,
        domains=estimator.domains,
        sample_weight=sample_weight,
        weighting=estimator.weighting,
    )
