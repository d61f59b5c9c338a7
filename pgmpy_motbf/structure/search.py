"""From a table to a fitted network.

The search is over orders of the columns, in which each takes its parents from those before it. Each column in turn
moves to its best place (Andrews and others 2023). That crosses the plateaus on which hill climbing stops, where many
edges must be reversed together.
"""

from collections.abc import Generator, Hashable, Iterator
from dataclasses import replace
from numbers import Integral
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from pgmpy import config
from pgmpy.causal_discovery import ExpertKnowledge
from tqdm.auto import tqdm

from ..estimators.hybrid import HybridEstimator
from ..learners.default import one_thread
from ..model import HybridBayesianNetwork
from .graph import Graph, hill_climb, largest_clique
from .regressions import Fit, Regressions
from .score import FamilyScores, HybridBIC

Fits = dict[int, list[Fit]]

# The states that a continuous node counts as, about the points at which it is integrated; and room for a few more.
_POINTS, _SPARE_STATES = 64, 8
# As in the extended BIC, an edge costs this much more for the log of the pairs of columns, past three of them.
_MULTIPLICITY = 0.35
# Passes over the columns; the nats that a move must gain; and those that a pass must gain for each column.
_PASSES, _LEAST_GAIN, _PASS_GAIN = 5, 1e-3, 0.1
# A column goes no further once its move has lost the penalty of this many coefficients.
_DEEPEST = 12
# The full score is slow. So it is offered this many new parents a child, and revises families of up to this many.
_OFFERED, _REVISED = 3, 3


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
    options = max_width, max_indegree, expert_knowledge, show_progress
    graph = learn_graph(estimator, data, sample_weight, *options)
    return graph.fit(data, estimator=estimator, sample_weight=sample_weight)


def learn_graph(
    estimator: Any, data: pd.DataFrame, weights: Any, *args: Any, **kwargs: Any
) -> HybridBayesianNetwork:
    """Return the network that `learn_network` fits. The last arguments are those of `find_edges`."""
    score, graph = score_for(estimator, data, weights), HybridBayesianNetwork()
    graph.add_nodes_from(score.variables)
    graph.add_edges_from(find_edges(score, *args, **kwargs))
    return graph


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


def find_edges(
    score: HybridBIC,
    max_width: int | None = None,
    max_indegree: int | None = None,
    expert_knowledge: ExpertKnowledge | None = None,
    show_progress: bool = False,
) -> list[tuple[Hashable, Hashable]]:
    """Return the edges that the search finds; the other parameters are `learn_network`'s."""
    for name, bound in {"max_width": max_width, "max_indegree": max_indegree}.items():
        if bound is not None and (not isinstance(bound, Integral) or bound < 1):
            raise ValueError(f"`{name}` must be a whole number from 1, or None for no bound; got {bound!r}.")
    scores, names = score._scores, score._scores.names
    graph = Graph.of(names, expert_knowledge, max_indegree or np.inf)
    if max_width is None:
        moves = _search(scores, graph)
    else:
        sizes = [score.cardinalities[name] or _POINTS for name in names]
        limit = max(_SPARE_STATES * _POINTS ** (max_width + 1), largest_clique(sizes, graph.dag.edges))
        graph.is_narrow = lambda edges: largest_clique(sizes, edges) <= limit
        moves = hill_climb(graph, scores.gain, [range(len(names))] * len(names))
    quiet = not (show_progress and config.SHOW_PROGRESS)
    with one_thread():
        list(tqdm(moves, "Searching", unit="move", delay=2, disable=quiet))
    return sorted(((names[parent], names[child]) for parent, child in graph.dag.edges), key=repr)


def _search(scores: FamilyScores, graph: Graph) -> Iterator[None]:
    """Order the columns by the quick score, and revise the result by the full one. Yield after each move."""
    every = range(count := len(scores.names))
    extra = _MULTIPLICITY * np.log(max(count * (count - 1) / 6, 1))
    regressions = Regressions.of(scores, extra, graph.most_parents)
    order, fits = yield from _order_search(regressions, graph)
    # In a dense graph an edge is no surprise: it pays at most the log of the odds against one.
    edges = sum(len(regressions.parents(child, fits[child])) for child in every)
    if (odds := np.log(max((count * (count - 1) / 2 - edges) / max(edges, 1), 1))) < extra:
        cheaper = regressions.penalties * (scores.penalty + odds) / (scores.penalty + extra)
        regressions, extra = replace(regressions, penalties=cheaper), odds
        fits = _fits_in_order(regressions, graph, order)
    for child in every:
        for parent in regressions.parents(child, fits[child]):
            graph.add(parent, child)
    if not any(regressions.is_number):
        # Tables of counts are quick to score.
        yield from hill_climb(graph, scores.gain, [every] * count)
        return
    censored = [child for child in every if scores.columns[child].bounds is not None]
    offered = [every if v in censored else _suspects(regressions, graph, v) + censored for v in every]
    # Filled cells make edges that only the full score can undo.
    dropping = 2 * _REVISED if scores.gappy else _REVISED
    yield from hill_climb(graph, lambda *edge: scores.gain(*edge) - extra, offered, dropping, _REVISED)


def _order_search(regressions: Regressions, graph: Graph) -> Generator[None, None, tuple[list[int], Fits]]:
    """Return the best order that is found under the rules of a graph, and its fits. Yield after each move."""
    order = list(nx.lexicographical_topological_sort(graph.dag))
    fits = _fits_in_order(regressions, graph, order)
    for _ in range(_PASSES):
        total = 0.0
        for column in list(order):
            gain, place, changed = _best_move(regressions, graph, order, fits, column)
            order.remove(column)
            order.insert(place, column)
            fits, total = fits | changed, total + gain
            yield
        if total < _PASS_GAIN * len(order):
            break
    return order, fits


def _fits_in_order(regressions: Regressions, graph: Graph, order: list[int]) -> Fits:
    earlier = {child: [v for v in order[:at] if graph.allowed[v, child]] for at, child in enumerate(order)}
    return {child: regressions.given(child, earlier[child]) for child in order}


def _best_move(
    regressions: Regressions, graph: Graph, order: list[int], fits: Fits, column: int
) -> tuple[float, int, Fits]:
    """Swap a column with its neighbours in each direction. Return the best gain, its place, and the changed fits."""
    start, ranks = order.index(column), np.argsort(order)
    best: tuple[float, int, Fits] = _LEAST_GAIN, start, {}
    for places in range(start - 1, -1, -1), range(start + 1, len(order)):
        changed, gain, before_column = Fits(), 0.0, ranks < start
        for place in places:
            other, before_other = order[place], ranks < place
            if graph.required[other, column] or graph.required[column, other]:
                break
            before_column[other], before_other[column] = place > start, place < start
            for child, parent, earlier in (column, other, before_column), (other, column, before_other):
                old, allowed = changed.get(child, fits[child]), earlier & graph.allowed[:, child]
                if regressions.may_change(child, old, parent, allowed[parent]):
                    changed[child] = regressions.refit(child, old, allowed)
                    gain += regressions.score(child, changed[child]) - regressions.score(child, old)
            if gain < -_DEEPEST * regressions.penalties[column, column]:
                break
            if gain > best[0]:
                best = gain + _LEAST_GAIN, place, dict(changed)
    return best


def _suspects(regressions: Regressions, graph: Graph, child: int) -> list[int]:
    """Return the few columns that could be a child's parents and on which its residual depends most."""
    gains = regressions.residual_gains(child, sorted(graph.parents(child)))
    later = nx.descendants(graph.dag, child)
    others = [v for v in graph.dag if graph.may_add(v, child) and v not in later]
    ranked = sorted(others, key=lambda column: -gains[column])[:_OFFERED]
    return [column for column in ranked if gains[column] > regressions.penalties[child, column]]
