"""Filling each row's empty and censored cells with one joint draw from their posterior."""

from collections.abc import Hashable
from dataclasses import replace
from functools import partial

import numpy as np

from ...bases import States
from ...data import Column
from ...engine import Term
from ..network import Network
from .by_contraction import RowPosteriors, Summary, quantile_functions, row_count
from .groups import Columns, as_points
from .table import RowAnswers, answer_rows

TAIL = 2e-4
"""Stratified draws stay this far inside a posterior, so that none stretches a variable's range by chance."""


def _draw(posterior: Term | RowPosteriors, rng: np.random.Generator, stratified: bool) -> np.ndarray:
    count = row_count(posterior)
    uniforms = (rng.permutation(count) + rng.random()) / count if stratified else rng.random(count)
    if isinstance(posterior, Term) and isinstance(posterior.axes[1], States):
        return (posterior.coefs.cumsum(axis=1)[:, :-1] <= uniforms[:, None]).sum(axis=1)
    return quantile_functions(posterior).ppf(TAIL + (1 - 2 * TAIL) * uniforms if stratified else uniforms)


def filled(column: Column, rows: np.ndarray, values: np.ndarray) -> Column:
    """Return `column` with `values` in some `rows`, whether they were empty or censored."""
    cells, intervals = column.values.copy(), column.intervals
    cells[rows] = values
    if intervals is not None:
        intervals = np.where(np.isnan(cells), intervals, None)  # type: ignore[call-overload]
    return replace(column, values=cells, intervals=intervals)


def _telling_gaps(network: Network, columns: Columns) -> np.ndarray:
    """Return the rows with a censored cell, or with an empty one that has something observed below it."""
    informed, telling = dict[Hashable, np.ndarray](), []
    for node in reversed(network.order):
        column = columns[node]
        below = np.logical_or.reduce(
            [column.censored, *(informed[child] for child in network.children[node])]
        )
        informed[node] = below | ~np.isnan(column.values)
        telling.append(below & np.isnan(column.values))
    return np.logical_or.reduce(telling)


def complete_rows(
    network: Network,
    columns: Columns,
    count: int,
    rng: np.random.Generator,
    every_gap: bool = True,
    stratified: bool = False,
    n_jobs: int | None = 1,
) -> tuple[dict[Hashable, Column], RowAnswers]:
    """Return a whole column for each node, and which rows are impossible. Those are left as they were.

    Parameters
    ----------
    network : Network
    columns : mapping
        Of some nodes, with `count` rows.
    count : int
    rng : Generator
    every_gap : bool
        If False, a cell with nothing observed below it stays empty: it tells of no CPD.
    stratified : bool
        Spread the draws of alike rows evenly, which has less noise than independent draws.
    n_jobs : int
    """
    empty = np.full(count, np.nan)
    columns = {
        v: columns.get(v) or Column(v, empty, a if isinstance(a, States) else None)
        for v, a in network.axes.items()
    }
    summary, first = Summary(partial(_draw, rng=rng, stratified=stratified), rng=rng), None
    rows, possible = np.arange(count), np.ones(count, bool)
    # A pass draws one cell of each component that is integrated exactly, and all cells of one that is sampled.
    while len(rows):
        part = {name: column.take(rows) for name, column in columns.items()}
        answers = answer_rows(network, part, len(rows), network.order, summary, n_jobs)
        first, possible[rows] = first or answers, np.isfinite(answers.log_likelihoods)
        for node, values in answers.summaries.items():
            found = ~np.isnan(values) & possible[rows]
            columns[node] = filled(columns[node], rows[found], values[found])
        rows = np.flatnonzero(_telling_gaps(network, columns) & possible)
    for node in network.order if every_gap else ():
        if len(rows := np.flatnonzero(np.isnan(columns[node].values) & possible)):
            given = as_points(
                network, {parent: columns[parent].values[rows] for parent in network.parents[node]}
            )
            with np.errstate(all="ignore"):
                columns[node] = filled(columns[node], rows, network.laws[node].draw(given, len(rows), rng))
    assert first
    return columns, first._replace(
        log_likelihoods=np.where(possible | np.isnan(first.log_likelihoods), first.log_likelihoods, -np.inf)
    )
