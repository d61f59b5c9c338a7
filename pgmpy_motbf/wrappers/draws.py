"""Gaps among many parents of a class with three or more states.

Each state has its own sum over the parents, and a missing parent ties all those sums together, so the exact
integral grows exponentially with the states. Draws stand in for it.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.stats import qmc

from ..data import Table, decode, encode, frame
from ..estimators.filling import drawn
from ..model import HybridBayesianNetwork

_DRAWS, _POOL = 128, 20_000
_BLOCK_ROWS = 400


def completed(data: pd.DataFrame, network: HybridBayesianNetwork) -> pd.DataFrame:
    """Return `data` with each row's gaps drawn from their posterior under `network`."""
    compiled = network.compiled()
    table = Table(encode(data, compiled.axes), np.ones(len(data)))
    columns = drawn(compiled, table, 1, every_gap=True).columns
    return frame({name: decode(columns[name].values, compiled.axes[name]) for name in data})


def averaged_over_gaps(
    answer: Callable[[pd.DataFrame], np.ndarray], data: pd.DataFrame, network: HybridBayesianNetwork
) -> np.ndarray:
    """Return the (row, state) `answer`, averaged over quasi-random values of the roots that a row lacks."""
    gaps = data.isna().to_numpy() & [label in network for label in data]
    gappy = np.flatnonzero(gaps.any(axis=1))
    if not len(gappy):
        return answer(data)
    pool, axes = network.simulate(_POOL, seed=0, show_progress=False), network.compiled().axes
    pooled, seen = encode(pool, axes), encode(data, axes)
    places = (qmc.Sobol(len(seen), seed=0).random(_DRAWS).T * _POOL).astype(np.intp)
    draws = {name: np.sort(pooled[name].values)[own] for name, own in zip(seen, places)}

    def mean_answer(rows: np.ndarray) -> np.ndarray:
        cells = {name: column.values[rows, None] for name, column in seen.items()}
        filled = {
            name: decode(np.where(np.isnan(own), draws[name], own).ravel(), axes[name])
            for name, own in cells.items()
        }
        return answer(frame(filled)).reshape(len(rows), _DRAWS, -1).mean(axis=1)

    whole = np.flatnonzero(~gaps.any(axis=1))
    parts = [mean_answer(gappy[at : at + _BLOCK_ROWS]) for at in range(0, len(gappy), _BLOCK_ROWS)]
    parts += [answer(data.iloc[whole])] if len(whole) else []
    return np.concatenate(parts)[np.argsort(np.r_[gappy, whole])]
