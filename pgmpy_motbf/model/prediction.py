"""Scoring and predicting the rows of a table: `read_rows`, then one function for each kind of answer."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from pgmpy.base import DAG

from ..bases import States, means
from ..data import Column, as_frame, decode, encode, frame, in_dtype
from ..engine import Term
from ..estimators.record import DTYPE
from ..factors.factor import name_list
from ..inference.evidence import warn_if_far
from ..inference.forward import Draws
from ..inference.network import Network
from ..inference.question import ImpossibleEvidenceError, UnresolvedEvidenceError
from ..inference.rows.by_contraction import RowPosteriors, Summary, quantile_functions, row_count
from ..inference.rows.completion import complete_rows
from ..inference.rows.groups import as_points
from ..inference.rows.table import RowAnswers, answer_rows, cell_scores


@dataclass(frozen=True)
class Rows:
    """A user's table, read against a model, with the arguments that say how to answer it.

    `columns` are those of `data` that are nodes. `unread` flags the rows with a cell that its node cannot take.
    """

    model: DAG
    network: Network
    data: pd.DataFrame
    columns: dict[Hashable, Column]
    unread: np.ndarray
    errors: str
    n_jobs: int | None
    show_progress: bool

    def answers(self, wanted: Sequence[Hashable] = (), summary: Summary | None = None) -> RowAnswers:
        """Return each row's log density, and a `summary` of the posterior of each `wanted` cell that is empty."""
        return answer_rows(
            self.network, self.columns, len(self.data), wanted, summary, self.n_jobs, self.show_progress
        )

    def has_gaps(self, node: Hashable) -> bool:
        """Whether some row gives no value for `node`."""
        return node not in self.columns or bool(np.isnan(self.columns[node].values).any())

    def absent(self) -> list[Hashable]:
        """Return the nodes that have no column, though they are not latent."""
        latents = self.model.latents
        return [node for node in self.model if node not in self.columns and node not in latents]


def read_rows(
    model: DAG, data: pd.DataFrame, errors: str = "raise", n_jobs: int | None = 1, show_progress: bool = True
) -> Rows:
    """Check a table, and warn of values far outside those that the model was fitted to."""
    data, network = as_frame(data), model._network()
    columns, unread = encode(data, network.axes, errors=errors), np.zeros(len(data), dtype=bool)
    if not len(data):
        raise ValueError("The table has no rows.")
    if len(data.columns) and not columns:
        raise ValueError(
            f"None of the table's columns, such as {list(data.columns)[:5]}, is a node of the model."
        )
    for name, column in columns.items() if errors == "coerce" else ():
        unread |= np.isinf(column.values)
        columns[name] = replace(column, values=np.where(np.isinf(column.values), np.nan, column.values))
    warn_if_far(network, {name: column.values for name, column in columns.items()}, stacklevel=4)
    return Rows(model, network, data, columns, unread, errors, n_jobs, show_progress)


def scores(rows: Rows, by_node: bool) -> np.ndarray | pd.DataFrame:
    """Return the log density of each row, or of each cell."""
    if absent := rows.absent():
        raise ValueError(
            f"The table has no column for {absent}. To score the other columns alone, add these as empty ones."
        )
    logs = rows.answers().log_likelihoods
    blank = rows.unread | _unresolved(rows, logs)
    if not by_node:
        return np.where(blank, np.nan, logs)
    cells = cell_scores(rows.network, rows.columns, len(rows.data), rows.n_jobs)
    return frame({v: np.where(blank, np.nan, cells[v]) for v in rows.model if v in cells}, rows.data.index)


def filled(rows: Rows, variables: Iterable[Hashable] | None, rng: np.random.Generator | None) -> pd.DataFrame:
    """Return the table with its gaps filled: by joint draws from `rng` if there is one, else by best guesses."""
    data, wanted = rows.data, list(rows.model) if variables is None else name_list(variables)
    axes = {node: rows.network.axis(node) for node in wanted}
    answers = (
        _drawn(rows, wanted, rng) if rng else rows.answers(wanted, Summary(_best_guess, means_only=True))
    )
    blank, result, added = _unanswered(rows, answers), data.copy(), {}
    for node in (node for node in wanted if node in answers.summaries):
        values, fitted = np.where(blank, np.nan, answers.summaries[node]), rows.model.nodes[node].get(DTYPE)
        if node in rows.columns:
            values = np.where(np.isnan(rows.columns[node].values), values, rows.columns[node].values)
        cells = decode(values, axes[node]) if isinstance(axes[node], States) else values
        if node in rows.columns:
            at = list(data.columns).index(node)
            result.isetitem(at, in_dtype(cells, data.dtypes.iloc[at], fitted).set_axis(data.index))
        else:
            added[node] = in_dtype(cells, fitted)
    return pd.concat([result, frame(added).set_axis(data.index)], axis=1) if added else result


def probabilities(rows: Rows, variables: Iterable[Hashable] | None) -> pd.DataFrame:
    """Return a column for each state of each discrete variable."""
    axes: Mapping[Hashable, Any] = rows.network.axes
    states = {v: axes[v].names for v in _targets(rows, variables, discrete=True)}
    known = {
        v: rows.columns[v].values[:, None] == np.arange(axes[v].size) for v in states if v in rows.columns
    }
    return _side_by_side(rows, states, Summary(_state_probabilities), known)


def intervals(rows: Rows, variables: Iterable[Hashable] | None, coverage: float) -> pd.DataFrame:
    """Return a column for each end of the central interval of each continuous variable."""
    if not 0 < coverage < 1:
        raise ValueError(f"`coverage` is a probability between 0 and 1, such as 0.9; got {coverage!r}.")
    ends = dict.fromkeys(_targets(rows, variables, discrete=False), ("lower", "upper"))
    known = {v: np.repeat(rows.columns[v].values[:, None], 2, axis=1) for v in ends if v in rows.columns}
    return _side_by_side(rows, ends, Summary(partial(_central_interval, tail=(1 - coverage) / 2)), known)


def completed(rows: Rows, nodes: set[Hashable], rng: np.random.Generator) -> Draws:
    """Return the columns of `nodes`, with one joint posterior draw of what a row lacks."""
    columns = rows.columns
    if any(map(rows.has_gaps, nodes)):
        columns, answers = complete_rows(rows.network, columns, len(rows.data), rng)
        _unanswered(rows, answers)
    return as_points(rows.network, {node: columns[node].values for node in nodes})


def _best_guess(posterior: Term | RowPosteriors) -> np.ndarray:
    if not isinstance(posterior, Term):
        return posterior.mean()
    axis = posterior.axes[1]
    return posterior.coefs.argmax(axis=1) if isinstance(axis, States) else means(axis, posterior.coefs)


def _state_probabilities(posterior: Term) -> np.ndarray:
    return np.maximum(posterior.coefs, 0.0)


def _central_interval(posterior: Term | RowPosteriors, tail: float) -> np.ndarray:
    curves, tails = quantile_functions(posterior), np.full(row_count(posterior), tail)
    return np.column_stack([curves.ppf(tails), curves.isf(tails)])


def _drawn(rows: Rows, wanted: list[Hashable], rng: np.random.Generator) -> RowAnswers:
    """Return joint draws, as they would be recorded, of the `wanted` nodes that have a gap."""
    whole, answers = complete_rows(rows.network, rows.columns, len(rows.data), rng, n_jobs=rows.n_jobs)
    draws = {}
    for node in filter(rows.has_gaps, wanted):
        axis, values = rows.network.axes[node], whole[node].values
        draws[node] = values if isinstance(axis, States) else axis.recording.round(values)
    return answers._replace(summaries=draws)


def _targets(rows: Rows, variables: Iterable[Hashable] | None, discrete: bool) -> list[Hashable]:
    """Return the given variables, or the nodes of one kind that have no column, or else those with gaps."""
    kind, other = ("discrete", "predict_interval") if discrete else ("continuous", "predict_probability")
    if variables is not None:
        names = name_list(variables)
        for name in names:
            if isinstance(rows.network.axis(name), States) != discrete:
                raise ValueError(f"{name!r} is not {kind}; use `{other}` for it.")
        return names
    nodes = [node for node in rows.model if isinstance(rows.network.axes[node], States) == discrete]
    if found := [node for node in nodes if node not in rows.columns] or list(filter(rows.has_gaps, nodes)):
        return found
    raise ValueError(f"No {kind} variable is missing from the table. Drop the columns to be predicted.")


def _side_by_side(
    rows: Rows, suffixes: Mapping[Hashable, Sequence], summary: Summary, known: Mapping[Hashable, np.ndarray]
) -> pd.DataFrame:
    """Return columns ``{variable}_{suffix}``: the `summary` of an empty cell, and what is `known` of any other."""
    answers, parts = rows.answers(list(suffixes), summary), []
    blank = _unanswered(rows, answers)
    for variable in suffixes:
        values = answers.summaries.get(variable, np.nan)
        parts.append(np.where(np.isnan(values), known.get(variable, np.nan), values))
    names = [f"{variable}_{suffix}" for variable in suffixes for suffix in suffixes[variable]]
    return pd.DataFrame(np.where(blank[:, None], np.nan, np.hstack(parts)), rows.data.index, names)


def _unanswered(rows: Rows, answers: RowAnswers) -> np.ndarray:
    """Flag the rows that have no posterior or, unless errors are coerced, refuse the table for them."""
    impossible = np.isneginf(answers.log_likelihoods)
    if rows.errors == "raise" and impossible.any():
        domains, first = rows.model.domains, rows.data.iloc[int(impossible.argmax())]
        cells = [
            f"{v!r} = {first[v]}" + (f" (domain {domains[v]})" if v in domains else "")
            for v in answers.culprits
        ]
        raise ImpossibleEvidenceError(
            f"The model gives zero density to {impossible.sum()} of the rows, such as those at "
            f"{rows.data.index[impossible][:5].tolist()}; the first has {', '.join(cells[:8])}. Correct them, or "
            "pass errors='coerce' to a prediction to leave their answers empty."
        )
    return impossible | rows.unread | _unresolved(rows, answers.log_likelihoods)


def _unresolved(rows: Rows, logs: np.ndarray) -> np.ndarray:
    """Flag the rows past the end of a table that cuts a tail or, unless errors are coerced, refuse them."""
    past = np.isnan(logs)
    if rows.errors == "raise" and past.any():
        raise UnresolvedEvidenceError(
            f"{past.sum()} rows, such as those at {rows.data.index[past][:5].tolist()}, lie past the end of a table "
            "that was made from a distribution. Use the distribution itself, or pass errors='coerce' to leave them "
            "empty."
        )
    return past
