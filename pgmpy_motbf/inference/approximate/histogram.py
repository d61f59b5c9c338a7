"""The joint distribution of weighted samples, as a table over bins."""

from collections.abc import Hashable, Mapping
from math import prod

import numpy as np

from ...bases import Axis, Basis, Cells, States
from ...engine import Term
from ...limits import check_coefficients
from ..forward import Draws

# Entries past which the bins of a joint table are made wider, down to `_LEAST_BINS` on each axis.
_ENTRIES, _LEAST_BINS = 2_000_000, 8


def _bins(basis: Basis, values: np.ndarray, weights: np.ndarray, count: int, evenness: float) -> Cells:
    """Return bins between those of equal weight (`evenness` 0) and those of equal width (1)."""
    recording = basis.recording
    smooth = np.flatnonzero(~np.isin(values, recording.atoms) & (weights > 1e-12 * weights.max()))
    smooth = smooth[np.argsort(values[smooth])]
    x = values[smooth]
    if not len(x):
        return Cells(basis.edges[[0, -1]], 1, recording=recording)
    if x[0] == x[-1]:
        edges = x[:1] + np.array([-1e-6, 1e-6]) * (basis.upper - basis.lower)
    else:
        places = (1 - evenness) * weights[smooth].cumsum() / weights[smooth].sum()
        places += evenness * (x - x[0]) / (x[-1] - x[0])
        edges = np.interp(np.linspace(0, 1, count + 1), places, x)
    steps = recording.round(edges)
    edges = np.append(recording.boundary(steps[:1], False), recording.boundary(steps[1:], True))
    return Cells(np.unique(np.clip(edges, basis.lower, basis.upper)), 1, recording=recording)


def histogram(
    axes: Mapping[Hashable, Axis], drawn: Draws, weights: np.ndarray, bins: int = 64, evenness: float = 0.5
) -> Term:
    """Return the normalised term that is constant on each of up to `bins` bins of each variable.

    Examples
    --------
    >>> histogram({"a": States("ht")}, {"a": np.array([0, 1, 1])}, np.array([2.0, 1.0, 5.0])).coefs
    array([0.25, 0.75])
    """
    states = [axis.size for axis in axes.values() if isinstance(axis, States)]
    room = (_ENTRIES / prod(states)) ** (1 / max(len(axes) - len(states), 1))
    count = min(bins, max(int(room), _LEAST_BINS))
    binned = [
        axis if isinstance(axis, States) else _bins(axis, drawn[v], weights, count, evenness)
        for v, axis in axes.items()
    ]
    shape = [axis.size for axis in binned]
    check_coefficients(prod(shape), f"The joint table of {list(axes)}", "Ask for fewer, or pass joint=False.")
    flat, densities = 0, weights
    for variable, axis in zip(axes, binned):
        index, inside = axis.local(drawn[variable])
        flat, densities = (
            flat * axis.size + index[:, 0],
            densities * inside[:, 0] / axis.integrals[index[:, 0]],
        )
    term = Term(tuple(axes), tuple(binned), np.bincount(flat, densities, prod(shape)).reshape(shape))
    return term.with_coefs(term.coefs / term.summed(term.variables).coefs)
