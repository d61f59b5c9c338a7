"""Filling empty and censored cells with posterior draws, so that pilots can be fitted to every row."""

from dataclasses import replace

import numpy as np

from ..data import Table
from ..inference.completion import complete_rows, filled
from ..inference.network import Network
from ..learners.auto.sample import whole_copies

# Rows are split into no more copies than this in all.
_MAX_DRAWS = 10_000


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


def drawn(network: Network, table: Table, copies: int, every_gap: bool = False) -> Table:
    """Return `table` with `copies` joint posterior draws of each row's telling gaps, or of `every_gap`."""
    gaps = np.any([np.isnan(column.values) for column in table.columns.values()], axis=0)
    table, rows = spread(table, gaps, copies)
    rows = np.flatnonzero(gaps[rows])
    if not len(rows):
        return table
    part = {name: column.take(rows) for name, column in table.columns.items()}
    # The same random numbers in every round make the rounds converge, and not wander.
    found = complete_rows(network, part, len(rows), np.random.default_rng(0), every_gap, steady=True)[0]
    columns = {name: filled(column, rows, found[name].values) for name, column in table.columns.items()}
    return replace(table, columns={name: replace(column, intervals=None) for name, column in columns.items()})
