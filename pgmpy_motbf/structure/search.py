"""From a table to a fitted network."""

from collections.abc import Hashable
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from pgmpy import config
from pgmpy.causal_discovery import ExpertKnowledge
from scipy.special import chdtrc
from tqdm.auto import tqdm

from ..estimators.hybrid import HybridEstimator
from ..learners.default import one_thread
from ..model import HybridBayesianNetwork
from .climbing import Moves, climb
from .graph import Graph
from .order import best_order
from .regressions import Regressions
from .residuals import add_cluster_edges, suspects
from .score import HybridBIC
from .width import POINTS, allowed_entries, largest_clique

Edge = tuple[Hashable, Hashable]
# The most parents of a family whose edges the full score may drop or turn; larger ones take it too long.
_POLISHED_PARENTS = 3
# An edge's price as a share of BIC's where weak edges abound; and elsewhere, what it rises by for the log of the pairs.
_DENSE_PRICE, _SPARSE_PRICE = 0.55, 0.35
# The standard errors by which weak edges must outnumber twice those of chance.
_EXCESS = 3.0
# The nats below which an edge that was picked among many does new rows no good.
_LEAST_PRICE = 2.0


def find_edges(
    score: HybridBIC,
    max_width: int | None = None,
    max_indegree: int | None = None,
    expert_knowledge: ExpertKnowledge | None = None,
    show_progress: bool = False,
) -> list[Edge]:
    """Return the edges that the search finds; the other parameters are `learn_network`'s."""
    for name, bound in {"max_width": max_width, "max_indegree": max_indegree}.items():
        if bound is not None and (not isinstance(bound, Integral) or bound < 1):
            raise ValueError(f"`{name}` must be a whole number from 1, or None for no bound; got {bound!r}.")
    names, every = score.names, range(len(score.names))
    graph = Graph.of(names, expert_knowledge, max_indegree or np.inf)
    disable = not (show_progress and config.SHOW_PROGRESS)
    with tqdm(desc="Searching", unit="move", delay=2, disable=disable) as progress, one_thread():
        if max_width is None:
            _search(score, graph, progress)
        else:
            sizes = {at: score.cardinalities[name] or POINTS for at, name in enumerate(names)}
            limit = max(allowed_entries(max_width), largest_clique(sizes, graph.dag.edges))
            graph.is_narrow = lambda edges: largest_clique(sizes, edges) <= limit
            climb(graph, Moves(score.gain, [every] * len(names)), progress)
    return sorted(((names[parent], names[child]) for parent, child in graph.dag.edges), key=repr)


def _price_factor(regressions: Regressions, parents: list[list[int]]) -> float:
    """Return what an edge should cost, as a multiple of BIC's price, by how many of those found only just pay that.

    If they are far more than chance would give, weak effects abound, and lesser ones are mostly real too. If not,
    the graph is sparse, and the more pairs it has the more of them pay by chance.
    """
    dearer, pairs = regressions.repriced(2.0), len(parents) * (len(parents) - 1) / 2
    weak = sum(len(own) - len(dearer.parents(v, dearer.given(v, own))) for v, own in enumerate(parents))
    price = float(regressions.prices.min())
    chance = pairs * chdtrc(1, 2 * price)
    if weak > 2 * chance + _EXCESS * (chance + 1) ** 0.5:
        return min(max(_DENSE_PRICE, _LEAST_PRICE / price), 1.0)
    return 1 + _SPARSE_PRICE * np.log(max(pairs / 3, 1)) / price


def _search(score: HybridBIC, graph: Graph, progress: tqdm) -> None:
    """Order the columns by a quick score, mend the result by the full one, and add what both miss."""
    regressions, every = score.regressions(graph.most_parents), range(len(graph.dag))
    (order, found), price = best_order(regressions, graph, progress), float(regressions.prices.min())
    factor = _price_factor(regressions, found)
    for child, parents in enumerate(best_order(regressions.repriced(factor), graph, progress, order)[1]):
        for parent in parents:
            graph.add(parent, child)
    if not any(regressions.numbers):
        # Tables of counts are quick to score.
        climb(graph, Moves(score.gain, [every] * len(every)), progress)
        return
    offered = [
        every if child in score.censored else suspects(regressions, graph, child) + score.censored
        for child in every
    ]

    def gain(child: int, parent: int, others: frozenset[int]) -> float:
        return score.gain(child, parent, others) + (1 - factor) * price

    # Filled cells make edges that only the full score can undo.
    climb(graph, Moves(gain, offered, _POLISHED_PARENTS * (1 + score.has_gaps), _POLISHED_PARENTS), progress)
    for child in every:
        add_cluster_edges(regressions, graph, child)
        progress.update()


def learn_network(
    data: pd.DataFrame,
    *,
    max_width: int | None = None,
    max_indegree: int | None = None,
    expert_knowledge: ExpertKnowledge | None = None,
    sample_weight: Any = None,
    show_progress: bool = True,
    **settings: Any,
) -> HybridBayesianNetwork:
    """Find a graph over the columns of `data` that scores well by `HybridBIC`, and fit it.

    Parameters
    ----------
    data : DataFrame
        Discrete and continuous columns, with any empty cells.
    max_width : int, optional
        Keeps the graph narrow enough to contract: no step of an exact query joins more than ``max_width + 1``
        continuous nodes, or discrete ones with as many combinations. Each step up costs about 60 times more.
        The default `method` is then "tables".
    max_indegree : int, optional
        The most parents of a node.
    expert_knowledge : pgmpy.causal_discovery.ExpertKnowledge, optional
        Required and forbidden edges. Required edges are kept even if they pass `max_width`.
    sample_weight : array-like, (row,), optional
    show_progress : bool
        Show a bar once the work has taken two seconds.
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
    settings.setdefault("method", "auto" if max_width is None else "tables")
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
