"""Drawing resamples of a table, and repeating a fit or a search on each."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from joblib import delayed
from pgmpy import config
from tqdm.auto import tqdm

from ..data import read_table
from ..data.labels import find_columns
from ..estimators import Estimator
from ..estimators.record import recorded_rows
from ..estimators.update import estimator_of
from ..inference.batch import run_jobs
from ..model import HybridBayesianNetwork
from ..structure.search import find_edges, score_for

Task = Callable[[pd.DataFrame, Any], HybridBayesianNetwork]
"""Makes a network from rows and their weights."""


class Resamples(NamedTuple):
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
        quiet = not (self.show_progress and config.SHOW_PROGRESS)
        return list(
            tqdm(run_jobs(jobs, self.n_jobs), total=len(self.seeds), delay=2, unit="resample", disable=quiet)
        )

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


def is_fitted(model: HybridBayesianNetwork) -> bool:
    try:
        return recorded_rows(model) is not None and model.check_model()
    except ValueError:
        return False


def as_fitted(model: HybridBayesianNetwork) -> Estimator:
    """Return an estimator with the settings, types and states of the model's fit."""
    fitted, memory = model.__networkx_cache__.get("motbf_memory", (None, None))
    return estimator_of(model, memory if fitted is model.compiled() else None, 1)


def refit(
    model: HybridBayesianNetwork, estimator: Estimator, data: pd.DataFrame, weights: Any
) -> HybridBayesianNetwork:
    """Return a fitted copy of `model`, and leave `estimator` as it was too."""
    return model.copy().fit(data, type(estimator)(**estimator.get_params(deep=False)), weights)


def search(
    options: Mapping[str, Any], estimator: Any, data: pd.DataFrame, weights: Any
) -> HybridBayesianNetwork:
    """Return the graph of `learn_network`, not yet fitted."""
    score, graph = score_for(estimator, data, weights), HybridBayesianNetwork()
    graph.add_nodes_from(score.variables)
    graph.add_edges_from(find_edges(score, **options))
    return graph


def are_counts(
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
