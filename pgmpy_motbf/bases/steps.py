"""Integrals and functions of the value that is recorded, where a density is rounded to steps."""

from collections.abc import Callable

import numpy as np

from .basis import Basis
from .gauss import gauss_nodes
from .recording import ROUNDING_SD, Recording

# In a cell of more steps than this, rounding is as good as uniform noise: it moves a mean by under 1e-3 sd.
_MANY_STEPS = 50
# The steps on each side of a mean at which `rounding_shift` looks, and the Gauss nodes on each.
_NEAR_STEPS, _STEP_NODES = 3, 3


def narrow_steps(
    edges: np.ndarray, recording: Recording
) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
    """Return `edges` with the ends of each step in the narrow cells, and a test of whether points lie in those cells.

    Examples
    --------
    >>> narrow_steps(np.array([0.0, 2.0, 1000.0]), Recording(unit=1.0))[0].tolist()
    [0.0, 0.5, 1.5, 2.0, 1000.0]
    """
    narrow = np.diff(edges) <= _MANY_STEPS * recording.unit
    ends = recording.boundary(edges[:-1][narrow, None], False) + recording.unit * np.arange(_MANY_STEPS + 2)
    inside = (ends > edges[:-1][narrow, None]) & (ends < edges[1:][narrow, None])
    return np.union1d(edges, ends[inside]), lambda x: narrow[edges[1:-1].searchsorted(x, "right")]


def recorded_moments(basis: Basis, power: int, centre: float) -> np.ndarray:
    """Return `Basis.moments` of the recorded value, for a `power` of one or two."""
    if not (unit := basis.recording.unit):
        return basis.moments(power, centre)
    edges, is_narrow = narrow_steps(basis.edges, basis.recording)
    nodes, weights = (part.ravel() for part in gauss_nodes(edges, (basis.degree + power) // 2 + 1))
    sheppard = (power == 2) * (unit * ROUNDING_SD) ** 2
    powers = np.where(
        is_narrow(nodes),
        (basis.recording.round(nodes) - centre) ** power,
        (nodes - centre) ** power + sheppard,
    )
    index, values = basis.smooth_local(nodes)
    smooth = np.bincount(index.ravel(), (values * (weights * powers)[:, None]).ravel(), basis.smooth_size)
    return np.concatenate([smooth, (np.array(basis.recording.atoms) - centre) ** power])


def rounding_shift(
    recording: Recording, means: np.ndarray, cdf: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """Return what rounding adds to the (row,) `means` of some distributions, whose `cdf` takes (point, row) values.

    From one step to the next, a mean takes the average of the cdf, and a rounded mean takes its value halfway. The two
    differ only where the density is narrow or steep.
    """
    nodes, weights = (
        part.ravel() for part in gauss_nodes(np.arange(-_NEAR_STEPS, _NEAR_STEPS + 1.0), _STEP_NODES)
    )
    weights[_STEP_NODES // 2 :: _STEP_NODES] -= 1.0
    return recording.unit * weights @ cdf(recording.round(means) + recording.unit * nodes[:, None])
