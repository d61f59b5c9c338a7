"""The highest point of a function of several variables."""

from collections.abc import Callable, Hashable

import numpy as np
from scipy.optimize import minimize

from ..bases import Basis, States, gauss_nodes
from ..engine import Points, Term, along, restrict

# Grid points that are polished: a peak that the grid straddles may be higher than the grid's best.
_STARTS = 4


def polish(height: Callable[[np.ndarray], float], start: np.ndarray, bases: list[Basis]) -> np.ndarray:
    """Climb from `start` to a local peak of `height`, in steps scaled to the cells of `bases` there."""
    scale = np.array([np.diff(b.edges)[b.edges[1:-1].searchsorted(x, "right")] for b, x in zip(bases, start)])
    bounds = [((b.lower - x) / s, (b.upper - x) / s) for b, x, s in zip(bases, start, scale)]
    base = height(start)
    found = minimize(
        lambda t: -height(start + t * scale) / base,
        np.zeros(len(start)),
        method="L-BFGS-B",
        jac="3-point",
        bounds=bounds,
        options={"ftol": 1e-15, "gtol": 1e-10},
    )
    return np.clip(start + found.x * scale, [b.lower for b in bases], [b.upper for b in bases])


def joint_mode(term: Term) -> dict[Hashable, float]:
    """Return where a term is highest: the best of a grid, polished. States come as positions."""
    grids, values = [], term.coefs
    for at, axis in enumerate(term.axes):
        if isinstance(axis, States):
            grids.append(np.arange(axis.size))
        else:
            grids.append(
                np.append(gauss_nodes(axis.edges, min(axis.degree + 1, 12))[0], axis.recording.atoms)
            )
            values = along(values, at, axis.design(grids[-1]))

    def height(point: dict[Hashable, float]) -> float:
        return float(restrict([term], Points(point))[0].coefs)  # type: ignore[union-attr]

    def climbed(flat: int) -> dict[Hashable, float]:
        point = {
            v: float(grid[i])
            for v, grid, i in zip(term.variables, grids, np.unravel_index(flat, values.shape))
        }
        free = {
            v: axis
            for v, axis in zip(term.variables, term.axes)
            if not isinstance(axis, States) and point[v] not in axis.recording.atoms
        }
        if free and height(point) > 0:
            start = np.array([point[v] for v in free])
            peak = polish(lambda x: height({**point, **dict(zip(free, x))}), start, list(free.values()))
            point.update({v: float(axis.recording.round(x)) for (v, axis), x in zip(free.items(), peak)})
        return point

    # The best grid point of each combination of states, of which the few highest are climbed.
    states = np.ravel_multi_index(
        np.ix_(*[np.arange(len(g)) * isinstance(a, States) for g, a in zip(grids, term.axes)]), values.shape
    ).ravel()
    order = np.argsort(-values, axis=None)
    firsts = np.sort(np.unique(states[order], return_index=True)[1])[:_STARTS]
    return max((climbed(flat) for flat in order[firsts]), key=height)
