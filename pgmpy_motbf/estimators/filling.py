"""Filling empty and censored cells with posterior draws, so that pilots can be fitted to every row."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ..bases import States
from ..data import Column, Table
from ..engine import Term
from ..inference.batch import answer_rows
from ..inference.blocks import as_points, log_densities
from ..inference.network import Network
from ..inference.summaries import Summary, quantile_functions
from ..learners.auto.sample import whole_copies
from ..projection.normals import NormalMixture

# Draws stay this far inside a posterior, so that none stretches a variable's range by chance.
TAIL = 2e-4
# Rows are split into no more copies than this in all.
_MAX_DRAWS = 10_000
# Forward draws among which a row's gaps are picked.
_CANDIDATES = 32


def _draw(posterior: Term | NormalMixture, rng: np.random.Generator) -> np.ndarray:
    count = len(posterior.means if isinstance(posterior, NormalMixture) else posterior.coefs)
    # One draw from each of equal slices of probability has less noise than independent ones.
    shares = (rng.permutation(count) + rng.random()) / count
    if isinstance(posterior, Term) and isinstance(posterior.axes[1], States):
        return (posterior.coefs.cumsum(axis=1)[:, :-1] <= shares[:, None]).sum(axis=1)
    return quantile_functions(posterior).ppf(TAIL + (1 - 2 * TAIL) * shares)


def filled(column: Column, rows: np.ndarray, values: np.ndarray) -> Column:
    """Return `column` with `values` in some `rows`, which include all its censored ones."""
    own = column.values.copy()
    own[rows] = values
    return replace(column, values=own, intervals=None)


def spread(table: Table, chosen: np.ndarray, copies: int) -> tuple[Table, np.ndarray]:
    """Split the `chosen` rows into `copies` for each time that they occur, so that each gets a draw of its own.

    The row of `table` that each new row comes from is returned too.
    """
    wanted = np.where(chosen, table.weights * copies, 0.0)
    repeats = whole_copies(wanted, _MAX_DRAWS)
    rows = np.repeat(np.arange(len(repeats)), repeats)
    # Learners take the first rows for a fair sample.
    rows = np.random.default_rng(0).permutation(rows) if repeats.max() > 1 else rows
    return replace(table.take(rows), weights=(table.weights / repeats)[rows]), rows


def roughly_filled(table: Table, families: Sequence[Sequence[Hashable]]) -> Table:
    """Fill the gaps of each family that has too few whole rows to start from, with values of their own columns."""
    columns, rng = dict(table.columns), np.random.default_rng(0)
    for names in families:
        whole = np.isfinite(sum((columns[name].values for name in names), table.weights))
        if whole.sum() < min(10 * len(names), len(whole) / 2):
            for name in names:
                gaps = np.isnan(columns[name].values)
                columns[name] = filled(
                    columns[name], gaps, rng.choice(columns[name].values[~gaps], gaps.sum())
                )
    return replace(table, columns=columns)


def _telling_gaps(network: Network, table: Table) -> dict[Hashable, np.ndarray]:
    """Return the censored cells, and the empty ones with something observed below them: no other tells of any CPD."""
    telling: dict[Hashable, np.ndarray] = {}
    for node in reversed(network.order):
        column = table.columns.get(node)
        own = np.zeros(len(table.weights), bool)
        if column is not None:
            own = np.isfinite(column.values) | column.censored
        telling[node] = np.logical_or.reduce([own, *(telling[child] for child in network.children[node])])
    return {name: telling[name] & np.isnan(column.values) for name, column in table.columns.items()}


def drawn(network: Network, table: Table, copies: int, every_gap: bool = False) -> Table:
    """Return `table` with `copies` joint posterior draws of each row's telling gaps, or of `every_gap`."""
    empty = {name: np.isnan(column.values) for name, column in table.columns.items()}
    gaps = empty if every_gap else _telling_gaps(network, table)
    table, rows = spread(table, np.any(list(gaps.values()), axis=0), copies)
    columns = dict(table.columns)
    for node in (node for node in network.order if node in columns):
        wanted = np.flatnonzero(gaps[node][rows])
        if len(wanted):
            part = {name: column.take(wanted) for name, column in columns.items()}
            # The same random numbers in every round make the rounds converge, and not wander.
            summary = Summary(partial(_draw, rng=np.random.default_rng(network.rank[node])), random=True)
            draws = answer_rows(network, part, len(wanted), [node], summary).summaries[node]
            columns[node] = filled(columns[node], wanted, draws)
    return replace(table, columns=columns)


def resampled(network: Network, table: Table, rng: np.random.Generator) -> Table:
    """Return `table` with each row's telling gaps filled by one of several forward draws, picked by its likelihood.

    It is only close to a posterior draw, but it needs no integration, however wide the network.
    """
    telling = _telling_gaps(network, table)
    gaps = np.any(list(telling.values()), axis=0)
    table, rows = spread(table, gaps, 1)
    cells = {name: column.values.copy() for name, column in table.columns.items()}
    wanted = np.flatnonzero(gaps[rows])
    nodes = sorted(network.ancestral(cells), key=network.rank.__getitem__)
    for part in np.array_split(wanted, 1 + len(wanted) * _CANDIDATES * len(nodes) // 2_000_000):
        count = len(part) * _CANDIDATES
        values, logs = {}, np.zeros(count)
        for node in nodes:
            own = cells[node][part].repeat(_CANDIDATES) if node in cells else np.full(count, np.nan)
            values[node] = own
            empty, parents = np.isnan(own), network.parents[node]
            if empty.any():
                given = as_points(network, {parent: values[parent][empty] for parent in parents})
                own[empty] = network.laws[node].draw(given, int(empty.sum()), rng)
            if parents:
                logs[~empty] += log_densities(network, node, {v: values[v][~empty] for v in (node, *parents)})
        picked = (logs + rng.gumbel(size=count)).reshape(len(part), -1).argmax(axis=1)
        for name, column in cells.items():
            own = values[name][np.arange(len(part)) * _CANDIDATES + picked]
            column[part] = np.where(telling[name][rows[part]], own, column[part])
    return replace(table, columns={name: replace(c, values=cells[name]) for name, c in table.columns.items()})
