"""The weights of rows, and an order for them that depends only on what they hold."""

from collections.abc import Collection, Hashable, Iterable
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from .columns import Column

# The weight from which a row is not rare.
_HEAVY = 3.0
# Places for each distinct row past which rounding does not explain why rows repeat.
SPARSE_COLUMN, _SPARSE_TABLE = 1.3, 4.0
_FEW_ROWS, _PROBE_ROWS = 30, 20_000


def read_weights(sample_weight: Any, rows: int) -> np.ndarray:
    """Return one checked weight for each row, taken by position."""
    try:
        weights = np.asarray(sample_weight, dtype=float)
    except (TypeError, ValueError):
        raise ValueError("sample_weight must hold one number for each row, with none missing.") from None
    if weights.shape != (rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}; give one number for each of {rows} rows.")
    wrong = np.flatnonzero(~np.isfinite(weights) | (weights < 0))
    if len(wrong):
        raise ValueError(
            f"sample_weight is {weights[wrong[0]]} at position {wrong[0]}; it must be finite and >= 0."
        )
    if not weights.any():
        raise ValueError("sample_weight is zero for every row. Give some row a weight above zero.")
    return weights


def as_counts(weights: np.ndarray) -> np.ndarray:
    """Scale weights so that their total is Kish's effective number of rows.

    Examples
    --------
    >>> as_counts(np.array([0.25, 0.25])).tolist(), as_counts(np.array([900.0, 300.0])).round(1).tolist()
    ([1.0, 1.0], [1.2, 0.4])
    """
    relative = weights / weights.max()
    return relative * (relative.sum() / (relative**2).sum())


def are_survey_weights(columns: Collection[Column], weights: np.ndarray) -> bool:
    """Tell whether distinct rows weigh more than equal measurements can explain.

    That many measurements would fill most places that the rounding allows, and leave the rare ones light.
    """
    numbers = [column for column in columns if column.states is None]
    if not numbers or len(weights) < _FEW_ROWS or np.quantile(weights, 0.1) < _HEAVY:
        return False
    finest = max(numbers, key=lambda column: len(np.unique(column.values)))
    distinct = len(np.unique(finest.values))
    # Other columns that hardly add rows are close to functions of this one, and add no places.
    if len(weights) < 3 * distinct:
        return count_places([finest], weights) > SPARSE_COLUMN * distinct
    return count_places(columns, weights) > _SPARSE_TABLE * len(weights)


def count_places(columns: Iterable[Column], weights: np.ndarray) -> float:
    """Return about how many distinct rows the states and the rounding of `columns` allow, within their bulk."""
    return min(prod(_places(column, weights[:_PROBE_ROWS]) for column in columns), 1e18)


def _places(column: Column, weights: np.ndarray) -> float:
    if column.states is not None:
        return float(column.states.size)
    values, atoms = column.values[: len(weights)], column.recording.atoms
    smooth = np.isfinite(values) & ~np.isin(values, atoms)
    values, which = np.unique(values[smooth], return_inverse=True)
    if len(values) < 2:
        return len(atoms) + 1.0
    if not column.resolution:
        return np.inf
    # Going by the typical gap leaves out long tails, and the void between two clusters.
    totals = np.bincount(which, weights[smooth])
    gap = np.quantile(
        np.diff(values), 0.5, weights=np.minimum(totals[1:], totals[:-1]), method="inverted_cdf"
    )
    bulk = np.sort(totals)[::-1].cumsum().searchsorted(0.99 * totals.sum()) + 1
    return float(len(atoms) + bulk * gap / column.resolution)


def equal_rows(columns: Iterable[np.ndarray], count: int) -> np.ndarray:
    """Number the distinct rows of some columns from zero, in order of first appearance."""
    codes, size = np.zeros(count, dtype=np.intp), 1
    for column in columns:
        own, values = pd.factorize(column)
        if size * len(values) > 2**62:
            codes, size = pd.factorize(codes)[0], count
        codes, size = codes * len(values) + own, size * len(values)
    return pd.factorize(codes)[0] if size > 1 else codes


def canonical_rows(
    ranks: np.ndarray, weights: np.ndarray, names: list[Hashable]
) -> tuple[np.ndarray, np.ndarray]:
    """Return one position for each distinct row, in a pseudo-random order, and the total weight of each.

    Parameters
    ----------
    ranks : ndarray of int, (column, row)
    weights : ndarray, (row,)
    names : list
        Used only to order columns that their contents do not tell apart.
    """
    mixed = np.empty(ranks.shape, dtype=np.uint64)
    for column, out in zip(ranks, mixed):
        out[:] = _mix(column)
    salts = _mix(~np.arange(len(ranks))) | np.uint64(1)
    rows, groups = _distinct(ranks, np.einsum("c,cr->r", salts, mixed))
    if len(rows) < len(weights):
        mixed, weights = mixed.take(rows, axis=1), np.bincount(groups, weights)
    # Each column's salt follows from how it relates to the others, and not from where it stands.
    signatures = np.einsum("cr,r->c", mixed, _mix(mixed.sum(axis=0))).tolist()
    columns = sorted(range(len(names)), key=lambda column: (signatures[column], repr(names[column])))
    order = np.argsort(_mix(np.einsum("c,cr->r", salts[np.argsort(columns)], mixed)))
    return rows[order], weights[order]


def _distinct(ranks: np.ndarray, hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return one position for each distinct row, and which of those each row equals."""
    if np.diff(np.sort(hashes)).all():
        return np.arange(len(hashes)), np.arange(len(hashes))
    _, rows, groups = np.unique(hashes, return_index=True, return_inverse=True)
    if any((column[rows][groups] != column).any() for column in ranks):
        _, rows, groups = np.unique(ranks, axis=1, return_index=True, return_inverse=True)
    return rows, groups.ravel()


def _mix(integers: np.ndarray) -> np.ndarray:
    """Scramble integers one to one, with the SplitMix64 function."""
    bits = integers.astype(np.uint64)
    bits += np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    return bits ^ (bits >> np.uint64(31))
