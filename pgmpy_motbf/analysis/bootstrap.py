"""The nonparametric bootstrap of a network: of its CPDs, or of its graph too."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import permutations, repeat
from numbers import Integral
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
import pandas as pd
from joblib import delayed
from pgmpy import config
from pgmpy.base import DAG
from tqdm.auto import tqdm

from ..data import as_frame, read_table
from ..data.labels import find_columns
from ..data.rows import read_weights
from ..estimators import Estimator, HybridEstimator
from ..estimators.record import recorded_rows
from ..estimators.update import estimator_of
from ..inference.evidence import ExtrapolationWarning
from ..inference.rows.table import run_jobs
from ..model import HybridBayesianNetwork
from ..structure.search import learn_graph, learn_network
from .pooling import check_confidence, stacked

Task = Callable[[pd.DataFrame, Any], HybridBayesianNetwork]
"""Makes a network from rows and their weights."""


class _Resamples(NamedTuple):
    """A table, and the seed of each resample. If the `weights` are `counts`, the rows that they stand for are drawn."""

    data: pd.DataFrame
    weights: np.ndarray | None
    counts: bool
    seeds: list[int]
    n_jobs: int | None
    show_progress: bool

    def run(self, tasks: Iterable[Task]) -> list[HybridBayesianNetwork]:
        """Do each task on its own resample."""
        jobs = (delayed(self._one)(task, seed) for task, seed in zip(tasks, self.seeds))
        models, quiet = run_jobs(jobs, self.n_jobs), not (self.show_progress and config.SHOW_PROGRESS)
        return list(tqdm(models, total=len(self.seeds), delay=2, unit="resample", disable=quiet))

    def _one(self, task: Task, seed: int) -> HybridBayesianNetwork:
        data, weights, rng = self.data, self.weights, np.random.default_rng(seed)
        if weights is not None and self.counts:
            weights = rng.multinomial(max(round(weights.sum()), 1), weights / weights.sum())
        else:
            rows = rng.integers(len(data), size=len(data))
            data, weights = data.iloc[rows], None if weights is None else weights[rows]
        try:
            # A copy lets go of the rows that a fit remembers.
            return task(data, weights).copy()
        except ValueError as error:
            raise ValueError(
                f"The table can be fitted, but a resample of its rows cannot: {error}"
            ) from error


def _is_fitted(model: HybridBayesianNetwork) -> bool:
    try:
        return recorded_rows(model) is not None and model.check_model()
    except ValueError:
        return False


def _as_fitted(model: HybridBayesianNetwork) -> Estimator:
    """Return an estimator with the settings, types and states of the model's fit."""
    fitted, memory = model.__networkx_cache__.get("motbf_memory", (None, None))
    return estimator_of(model, memory if fitted is model._network() else None, 1)


def _refit(
    model: HybridBayesianNetwork, estimator: Estimator, data: pd.DataFrame, weights: Any
) -> HybridBayesianNetwork:
    """Return a fitted copy of `model`, and leave `estimator` as it was too."""
    return model.copy().fit(data, type(estimator)(**estimator.get_params(deep=False)), weights)


def _are_counts(
    data: pd.DataFrame, model: HybridBayesianNetwork, weights: np.ndarray, weighting: str | None
) -> bool:
    """Whether the fit of `model` took the `weights` for counts."""
    nodes = find_columns(data, [node for node in model if node not in model.latents], required=False)
    filled = [node for node, cells in nodes.items() if cells.notna().any()]
    numbers = [node for node in filled if node in model.domains]
    states = [node for node in filled if node not in numbers]
    table = read_table(
        data, filled, sample_weight=weights, weighting=weighting, discrete=states, continuous=numbers
    )
    return table.units is None


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap:
    """What `bootstrap` returns. Unlike a model, it holds the table.

    Attributes
    ----------
    models : list of HybridBayesianNetwork
        The fit to each resample. Learned graphs are fitted when this is first used, as edges need no CPDs.
    model : HybridBayesianNetwork
        The same fit to the table itself.
    """

    _graphs: list[HybridBayesianNetwork]
    model: HybridBayesianNetwork
    _resamples: _Resamples
    _estimator: Estimator

    @cached_property
    def models(self) -> list[HybridBayesianNetwork]:
        """The fit to each resample."""
        if self._graphs[0].cpds:
            return list(self._graphs)
        return self._resamples.run(partial(_refit, graph, self._estimator) for graph in self._graphs)

    def __repr__(self) -> str:
        return f"<Bootstrap of {len(self._graphs)} networks with {len(self.model)} nodes>"

    def interval(
        self, fn: Callable[[HybridBayesianNetwork], Any], confidence: float = 0.95
    ) -> tuple[Any, Any]:
        """Return the ends of the percentile interval of ``fn(model)``: a number, an array, a Series or a DataFrame."""
        check_confidence(confidence)
        if not callable(fn):
            raise TypeError(f"`fn` is a function from a model to a number; got {type(fn).__name__}.")
        answers, like_first = stacked(map(fn, self.models), "The answers of `fn`")
        tail = (1 - confidence) / 2
        if len(answers) < (needed := int(np.ceil(round(1 / tail, 9))) - 1):
            warnings.warn(
                f"A {100 * confidence:g}% interval needs {needed} resamples or more, so that from {len(answers)} "
                "is too narrow. Raise `n_resamples`.",
                stacklevel=2,
            )
        # The k-th least of n draws has k / (n + 1) of their distribution below it, on average.
        lower, upper = np.quantile(answers, [tail, 1 - tail], axis=0, method="weibull")
        return like_first(lower), like_first(upper)

    def edge_strengths(self) -> pd.DataFrame:
        """Return a row for each ordered pair of nodes, the strongest first.

        ``strength`` is the share of the models that join ``parent`` and ``child`` in either direction, and
        ``direction`` is the share of those in which the edge points this way, or 0 if there are none.
        """
        counts, rows = Counter(edge for model in self._graphs for edge in model.edges), []
        for parent, child in permutations(self.model, 2):
            joined = counts[parent, child] + counts[child, parent]
            rows.append((parent, child, joined / len(self._graphs), counts[parent, child] / max(joined, 1)))
        rows.sort(key=lambda row: row[2:], reverse=True)
        table = pd.DataFrame(rows, columns=["parent", "child", "strength", "direction"], dtype=object)
        return table.astype({"strength": float, "direction": float})

    def _consensus(self, threshold: float) -> nx.DiGraph:
        if not 0 <= threshold <= 1:
            raise ValueError(f"`threshold` is a share of the resamples, from 0 to 1; got {threshold!r}.")
        graph = nx.DiGraph()
        graph.add_nodes_from(self.model)
        for parent, child, strength, direction in self.edge_strengths().itertuples(index=False):
            if strength >= threshold and direction and not nx.has_path(graph, child, parent):
                graph.add_edge(parent, child, weight=strength)
        return graph

    def averaged(self, threshold: float = 0.5) -> HybridBayesianNetwork:
        """Return the network of the edges whose strength is at least `threshold`, fitted to the table.

        Each edge has its strength as its ``weight``. The strongest go in first, in their more frequent direction.
        One that would close a cycle is turned if some resample has it so, and is otherwise left out.
        """
        model, graph = self.model.copy(), self._consensus(threshold)
        model.clear_edges()
        model.add_edges_from(graph.edges)
        model = _refit(model, self._estimator, self._resamples.data, self._resamples.weights)
        nx.set_edge_attributes(model, nx.get_edge_attributes(graph, "weight"), "weight")
        return model

    def plot(self, threshold: float = 0.5, ax: Any = None) -> Any:
        """Draw the graph of `averaged`, with each edge as heavy as it is strong, and return the ``Axes``."""
        from ..plotting import plot_strengths

        return plot_strengths(self._consensus(threshold), self.model.latents, ax)

    def impute(self, seed: Any = None) -> list[pd.DataFrame]:
        """Return a copy of the table for each model, with its empty and censored cells drawn from their posterior.

        The models differ as much as the table leaves them uncertain, so the imputations are proper. Analyse each,
        and combine the results with `pool_estimates`.
        """
        data = self._resamples.data
        nodes = [node for node in self.model if node in data.columns and node not in self.model.latents]
        seeds, tables = np.random.default_rng(seed).integers(2**32, size=(len(self.models), 2)).tolist(), []
        for model, (first, second) in zip(self.models, seeds):
            with warnings.catch_warnings():
                # A resample leaves out some extreme rows, which is no fault of the table.
                warnings.simplefilter("ignore", ExtrapolationWarning)
                table = model.predict(data, nodes, "coerce", show_progress=False, stochastic=True, seed=first)
            if (left := table[nodes].isna().any(axis=1).to_numpy()).any():
                # It may even find them impossible. The fit to the whole table does not.
                table = pd.concat([table[~left], data[left]]).iloc[np.argsort(np.argsort(left, stable=True))]
                table = self.model.predict(table, nodes, show_progress=False, stochastic=True, seed=second)
            tables.append(table)
        return tables


def bootstrap(
    data: pd.DataFrame,
    model: DAG | None = None,
    n_resamples: int = 200,
    seed: Any = None,
    n_jobs: int | None = None,
    *,
    sample_weight: Any = None,
    show_progress: bool = True,
    **settings: Any,
) -> Bootstrap:
    """Fit a network to each of many resamples of the rows, which are taken to be independent.

    Parameters
    ----------
    data : DataFrame
    model : HybridBayesianNetwork or DAG, optional
        The graph to refit, with the settings of its last fit. It is not changed. By default `learn_network` finds
        a graph for each resample.
    n_resamples : int
    seed : int or Generator, optional
    n_jobs : int, optional
        Workers, as in joblib. The result does not depend on it.
    sample_weight : array_like, optional
        Counts or survey weights, as in ``fit``.
    show_progress : bool
        Show a bar once the work has taken two seconds.
    **settings
        Those of `learn_network`. With a `model`, those of `HybridEstimator`, in place of its last fit's.

    Returns
    -------
    Bootstrap
        With ``models``, ``interval(fn)``, ``edge_strengths()``, ``averaged()``, ``plot()`` and ``impute()``.

    Examples
    --------
    >>> x, noise = np.random.default_rng(0).normal(size=(2, 300))
    >>> result = bootstrap(pd.DataFrame({"x": x, "y": x**2 + noise / 2}), n_resamples=5, seed=0)
    >>> result.edge_strengths().head(1)
      parent child  strength  direction
    0      x     y       1.0        1.0
    """
    if not isinstance(n_resamples, Integral) or n_resamples < 2:
        raise ValueError(f"`n_resamples` must be a whole number from 2; got {n_resamples!r}.")
    data = as_frame(data).copy()
    seeds = np.random.default_rng(seed).integers(2**63, size=n_resamples).tolist()
    weights = None if sample_weight is None else read_weights(sample_weight, len(data))
    if model is None:
        whole = learn_network(data, sample_weight=weights, show_progress=show_progress, **settings)
    else:
        model = model if isinstance(model, HybridBayesianNetwork) else HybridBayesianNetwork.from_pgmpy(model)
        estimator = _as_fitted(model) if _is_fitted(model) and not settings else HybridEstimator(**settings)
        estimator.set_params(weighting=settings.get("weighting"), show_progress=show_progress)
        whole = _refit(model, estimator, data, weights)

    # Repeated rows must not change a column's type, or the reading of the weights; nor may a rare state be lost.
    counts = weights is None or _are_counts(data, whole, weights, settings.get("weighting"))
    same = _as_fitted(whole).set_params(weighting="counts" if counts else "survey", show_progress=False)
    resamples, whole = _Resamples(data, weights, counts, seeds, n_jobs, show_progress), whole.copy()
    if model is not None:
        return Bootstrap(resamples.run(repeat(partial(_refit, whole, same))), whole, resamples, same)
    options = {name: value for name, value in settings.items() if name not in same.get_param_names()}
    return Bootstrap(resamples.run(repeat(partial(learn_graph, same, **options))), whole, resamples, same)
