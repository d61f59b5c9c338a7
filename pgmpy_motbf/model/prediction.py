"""Scoring and predicting the rows of a table."""

from collections.abc import Hashable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ..bases import States, means
from ..data import Column, as_frame, decode, encode, frame, in_dtype
from ..engine import Term
from ..estimators.record import DTYPE
from ..factors.factor import name_list
from ..inference.batch import Answers, answer_rows
from ..inference.cell_scores import cell_scores
from ..inference.completion import complete_rows
from ..inference.evidence import warn_if_far
from ..inference.network import Network
from ..inference.question import ImpossibleEvidenceError, UnresolvedEvidenceError
from ..inference.summaries import RowPosteriors, Summary, quantile_functions, row_count
from .checking import CheckedGraph


def _best_guess(posterior: Term | RowPosteriors) -> np.ndarray:
    if not isinstance(posterior, Term):
        return posterior.mean()
    axis = posterior.axes[1]
    return posterior.coefs.argmax(axis=1) if isinstance(axis, States) else means(axis, posterior.coefs)


def _probabilities(posterior: Term) -> np.ndarray:
    return np.maximum(posterior.coefs, 0.0)


def _central_interval(posterior: Term | RowPosteriors, tail: float) -> np.ndarray:
    curves = quantile_functions(posterior)
    tails = np.full(row_count(posterior), tail)
    return np.column_stack([curves.ppf(tails), curves.isf(tails)])


def _drawn(
    network: Network,
    columns: dict,
    count: int,
    wanted: list[Hashable],
    rng: np.random.Generator,
    n_jobs: int | None,
) -> Answers:
    """Return joint draws, as they would be recorded, of the `wanted` nodes that have an empty cell."""
    whole, answers = complete_rows(network, columns, count, rng, n_jobs=n_jobs)
    draws = {v: whole[v].values for v in wanted if v not in columns or np.isnan(columns[v].values).any()}
    for node, values in draws.items():
        draws[node] = (
            values if isinstance(axis := network.axes[node], States) else axis.recording.round(values)
        )
    return answers._replace(summaries=draws)


def _unresolved(data: pd.DataFrame, logs: np.ndarray, errors: str) -> np.ndarray:
    """Return which rows lie past the end of a table that cuts a tail, or refuse the table for them."""
    rows = np.isnan(logs)
    if errors == "raise" and rows.any():
        raise UnresolvedEvidenceError(
            f"{rows.sum()} rows, such as those at {data.index[rows][:5].tolist()}, lie past the end of a table that "
            "was made from a distribution. Use the distribution itself, or pass errors='coerce' to leave them empty."
        )
    return rows


class Prediction(CheckedGraph):
    """The methods of a `HybridBayesianNetwork` that take a table of rows to answer.

    They share these parameters.

    data : DataFrame
        Of pandas or polars. Any pattern of empty cells; a ``pandas.Interval`` in a cell is a censored value.
        Columns that are no node are ignored.
    errors : {"raise", "coerce"}
        What to do with a row that has an unseen state, an infinity or zero density: refuse the table, or
        leave that row's answer empty.
    n_jobs : int
        Workers, as in joblib.
    show_progress : bool
        Show a bar once the work has taken two seconds.
    """

    def _encoded(
        self, data: pd.DataFrame, errors: str
    ) -> tuple[pd.DataFrame, dict[Hashable, Column], np.ndarray]:
        """Return the table as pandas', the columns that are nodes, and which rows hold an unreadable cell."""
        data, network = as_frame(data), self.compiled()
        columns = encode(data, network.axes, errors=errors)
        if not len(data):
            raise ValueError("The table has no rows.")
        if len(data.columns) and not columns:
            raise ValueError(
                f"None of the table's columns, such as {list(data.columns)[:5]}, is a node of the model."
            )
        unread = np.zeros(len(data), dtype=bool)
        for name, column in columns.items() if errors == "coerce" else ():
            unread |= np.isinf(column.values)
            columns[name] = replace(column, values=np.where(np.isinf(column.values), np.nan, column.values))
        warn_if_far(network, {name: column.values for name, column in columns.items()}, stacklevel=4)
        return data, columns, unread

    def _answers(self, data: pd.DataFrame, columns: dict, *settings: Any) -> Answers:
        return answer_rows(self.compiled(), columns, len(data), *settings)

    def score_samples(
        self,
        data: pd.DataFrame,
        errors: str = "raise",
        n_jobs: int | None = 1,
        show_progress: bool = True,
        *,
        by_node: bool = False,
    ) -> Any:
        """Return the log density of each row, with its empty cells and the latent nodes integrated out.

        A row of zero density scores minus infinity. With `by_node`, the result is a DataFrame of each cell's
        log density given its parents or, if some are unknown, given the cells before it. Its rows sum to the scores.
        """
        data, columns, unread = self._encoded(data, errors)
        absent = [node for node in self if node not in columns and node not in self.latents]
        if absent:
            raise ValueError(
                f"The table has no column for {absent}. To score the other columns alone, add these as empty ones."
            )
        logs = self._answers(data, columns, (), None, n_jobs, show_progress)[0]
        _unresolved(data, logs, errors)
        if by_node:
            cells, blank = cell_scores(self.compiled(), columns, len(data), n_jobs), unread | np.isnan(logs)
            return frame({v: np.where(blank, np.nan, cells[v]) for v in self if v in cells}, data.index)
        return np.where(unread, np.nan, logs)

    def log_likelihood(self, data: pd.DataFrame, show_progress: bool = True) -> float:
        """Return the sum of `score_samples`."""
        return float(self.score_samples(data, show_progress=show_progress).sum())

    def _targets(
        self, columns: dict[Hashable, Column], variables: Iterable[Hashable] | None, discrete: bool
    ) -> list[Hashable]:
        """Return the given variables, or the nodes of one kind that are absent, or else those with gaps."""
        network, kind = self.compiled(), "discrete" if discrete else "continuous"
        if variables is not None:
            names = name_list(variables)
            for name in names:
                if isinstance(network.axis(name), States) != discrete:
                    other = "predict_interval" if discrete else "predict_probability"
                    raise ValueError(f"{name!r} is not {kind}; use `{other}` for it.")
            return names
        nodes = [node for node in self if isinstance(network.axes[node], States) == discrete]
        found = [node for node in nodes if node not in columns]
        found = found or [node for node in nodes if np.isnan(columns[node].values).any()]
        if not found:
            raise ValueError(
                f"No {kind} variable is missing from the table. Drop the columns to be predicted."
            )
        return found

    def _checked(
        self, data: pd.DataFrame, unread: np.ndarray, answers: Answers, errors: str
    ) -> tuple[dict[Hashable, np.ndarray], np.ndarray]:
        """Return the summary of each wanted empty cell, and which rows have no answer."""
        logs, summaries, culprits = answers
        impossible = np.isneginf(logs)
        if errors == "raise" and impossible.any():
            domains, first = self.domains, data.iloc[int(impossible.argmax())]
            cells = [
                f"{v!r} = {first[v]}" + (f" (domain {domains[v]})" if v in domains else "") for v in culprits
            ]
            raise ImpossibleEvidenceError(
                f"The model gives zero density to {impossible.sum()} of the rows, such as those at "
                f"{data.index[impossible][:5].tolist()}; the first has {', '.join(cells[:8])}. Correct them, or pass "
                "errors='coerce' to a prediction to leave their answers empty."
            )
        return summaries, impossible | unread | _unresolved(data, logs, errors)

    def predict(
        self,
        data: pd.DataFrame,
        variables: Iterable[Hashable] | None = None,
        errors: str = "raise",
        n_jobs: int | None = 1,
        show_progress: bool = True,
        *,
        stochastic: bool = False,
        seed: int | np.random.Generator | None = None,
    ) -> pd.DataFrame:
        """Return `data` with absent nodes and empty or censored cells filled in, or only those of `variables`.

        Each gets its own most probable state, or its posterior mean; or, if `stochastic`, a row's cells are one joint
        draw from their posterior. A column keeps its dtype, or else takes the one that it had in the fit, if that
        holds the answers.
        """
        (data, columns, unread), network = self._encoded(data, errors), self.compiled()
        wanted = list(self) if variables is None else name_list(variables)
        axes = {node: network.axis(node) for node in wanted}
        if stochastic:
            answers = _drawn(network, columns, len(data), wanted, np.random.default_rng(seed), n_jobs)
        else:
            answers = self._answers(
                data, columns, wanted, Summary(_best_guess, means_only=True), n_jobs, show_progress
            )
        guesses, blank = self._checked(data, unread, answers, errors)
        result, added = data.copy(), {}
        for node in (node for node in wanted if node in guesses):
            values, axis = np.where(blank, np.nan, guesses[node]), axes[node]
            if node in columns:
                values = np.where(np.isnan(columns[node].values), values, columns[node].values)
            cells = decode(values, axis) if isinstance(axis, States) else values
            fitted = self.nodes[node].get(DTYPE)
            if node in columns:
                at = list(data.columns).index(node)
                result.isetitem(at, in_dtype(cells, data.dtypes.iloc[at], fitted).set_axis(data.index))
            else:
                added[node] = in_dtype(cells, fitted)
        return pd.concat([result, frame(added).set_axis(data.index)], axis=1) if added else result

    def predict_probability(
        self,
        data: pd.DataFrame,
        variables: Iterable[Hashable] | None = None,
        errors: str = "raise",
        n_jobs: int | None = 1,
        show_progress: bool = True,
    ) -> pd.DataFrame:
        """Return the probability of each state of discrete `variables`, in columns named ``{variable}_{state}``.

        By default they are the discrete nodes with no column or, if all have one, those with empty cells.
        """
        data, columns, unread = self._encoded(data, errors)
        wanted, states = self._targets(columns, variables, discrete=True), self.states
        summary = Summary(_probabilities)
        answers = self._answers(data, columns, wanted, summary, n_jobs, show_progress)
        found, blank = self._checked(data, unread, answers, errors)
        known = {v: columns[v].values[:, None] == np.arange(len(states[v])) for v in wanted if v in columns}
        return _answer_frame(data, {v: states[v] for v in wanted}, found, known, blank)

    def predict_interval(
        self,
        data: pd.DataFrame,
        coverage: float = 0.9,
        variables: Iterable[Hashable] | None = None,
        errors: str = "raise",
        n_jobs: int | None = 1,
        show_progress: bool = True,
    ) -> pd.DataFrame:
        """Return central intervals for continuous `variables`, in columns ``{variable}_lower`` and ``_upper``.

        By default they are the continuous nodes with no column or, if all have one, those with empty cells.
        """
        if not 0 < coverage < 1:
            raise ValueError(f"`coverage` is a probability between 0 and 1, such as 0.9; got {coverage!r}.")
        data, columns, unread = self._encoded(data, errors)
        wanted = self._targets(columns, variables, discrete=False)
        summary = Summary(partial(_central_interval, tail=(1 - coverage) / 2))
        answers = self._answers(data, columns, wanted, summary, n_jobs, show_progress)
        found, blank = self._checked(data, unread, answers, errors)
        known = {v: np.repeat(columns[v].values[:, None], 2, axis=1) for v in wanted if v in columns}
        return _answer_frame(data, {v: ["lower", "upper"] for v in wanted}, found, known, blank)


def _answer_frame(
    data: pd.DataFrame,
    suffixes: dict[Hashable, list],
    found: dict[Hashable, np.ndarray],
    known: dict[Hashable, np.ndarray],
    blank: np.ndarray,
) -> pd.DataFrame:
    """Put the answers for empty cells, and what follows from the filled ones, side by side."""
    parts = []
    for variable in suffixes:
        values = found.get(variable, np.nan)
        parts.append(np.where(np.isnan(values), known.get(variable, np.nan), values))
    names = [f"{variable}_{suffix}" for variable, own in suffixes.items() for suffix in own]
    return pd.DataFrame(np.where(blank[:, None], np.nan, np.hstack(parts)), data.index, names)
