"""The most probable values of all the unknowns of a part, from their laws: the best draws, climbed."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from scipy.optimize import minimize

from ..cpds import Kind
from .part import Part

# Draws that are climbed, and the step of a finite difference, in standard deviations.
_STARTS, _STEP = 4, 1e-5


def _log_joint(part: Part, values: dict[Hashable, Any]) -> np.ndarray:
    """Return the log density of the nodes that are drawn, and give `values` the formulas."""
    logs = 0.0
    for node in part.nodes:
        law = part.network.laws[node]
        if law.kind is Kind.FORMULA and node not in part.points:
            values[node] = law.value(values)
        else:
            logs = logs + law.log_density(values[node], values)
        if node in part.weighted:
            logs = logs + part.log_likelihood(node, values[node])
    return np.where(logs < np.inf, logs, -np.inf)


def climbed(part: Part, draws: Mapping[Hashable, np.ndarray]) -> dict[Hashable, float]:
    """Return the highest peak above the likeliest of some posterior draws. States and counts stay as drawn."""
    count = len(next(iter(draws.values())))
    heights = np.broadcast_to(_log_joint(part, {**part.points, **draws}), count)
    free = [v for v in part.unknown if part.network.laws[v].kind is Kind.DENSITY]
    scales = np.array([draws[v].std() for v in free])
    moves = np.hstack([np.zeros((len(free), 1)), np.eye(len(free)), -np.eye(len(free))])

    def at(row: int, steps: np.ndarray) -> tuple[np.ndarray, dict]:
        values = {**part.points, **{v: own[row] for v, own in draws.items()}}
        values.update({v: draws[v][row] + scale * step for v, scale, step in zip(free, scales, steps)})
        return _log_joint(part, values), values

    def descent(steps: np.ndarray, row: int) -> tuple[float, np.ndarray]:
        logs = at(row, steps[:, None] + _STEP * moves)[0]
        if not np.isfinite(logs[0]):
            return 1e3 - heights[row] + np.abs(steps).sum(), np.sign(steps)
        # Against a bound the slope is taken from the side that is possible.
        up, down = np.split(np.where(np.isfinite(logs[1:]), logs[1:], logs[0]), 2)
        return -logs[0], (down - up) / (2 * _STEP)

    peaks = []
    for row in np.argsort(-heights)[:_STARTS]:
        steps = (
            minimize(descent, np.zeros(len(free)), (row,), "L-BFGS-B", jac=True).x if free else np.empty(0)
        )
        peaks.append(at(row, steps))
    best = max(peaks, key=lambda peak: float(peak[0]))[1]
    return {node: float(best[node]) for node in part.unknown}
