"""The highest point of a product of laws, where there is no table to search: local ascent from many posterior draws.

Two moves take turns. Iterated conditional modes (Besag, 1986) sets one node at a time to its best value, which may be
another state, an atom or another peak. BFGS moves the numbers together, which follows ridges.
"""

from collections.abc import Collection, Hashable, Mapping, Sequence

import numpy as np

from ..bases import Recording, States
from ..cpds import Kind
from ..factors.modes import Point
from .part import Part

Starts = dict[Hashable, np.ndarray]
"""For each node that is unknown and no formula, its (start,) numbers or positions of states."""

# The likeliest draws that are improved. Each round keeps the better half of them, down to a few.
_STARTS, _LEAST_STARTS = 64, 4
# Each start of BFGS takes the square of its numbers, so there are fewer where all would take more than this.
_ENTRIES = 100_000
# The most rounds of both moves, and the gain in nats that ends them.
_MAX_ROUNDS, _LEAST_GAIN = 8, 1e-4
# The values that a number tries: so many order statistics of its draws, and these shifts in standard deviations.
_QUANTILES, _SHIFTS = 24, np.outer([-1, 1], 4.0 ** np.arange(-6, 1)).ravel()
# The most steps of BFGS in a round.
_MAX_STEPS = 30
# The lengths that each step tries: the shortest are for crossing a sharp ridge.
_LENGTHS = 2.0 ** np.array([-np.inf, -42, -36, -30, -24, -18, -12, -8, -5, -3, -2, -1, 0, 1, 2])
# The steps with no gain that end it. On a ridge the first few only learn its curvature.
_IDLE_STEPS = 3
# The step of a finite difference, in standard deviations.
_STEP = 1e-5
# Its multiples and their weights, to fourth order: with two points, the top of a sharp curved ridge moves.
_OFFSETS, _STENCIL = np.array([-2, -1, 1, 2]), np.array([1, -8, 8, -1]) / 12


def _recording(part: Part, node: Hashable) -> Recording:
    axis = part.network.axes[node]
    return Recording() if isinstance(axis, States) else axis.recording


def atom_logs(part: Part, node: Hashable, x: np.ndarray, drawn: np.ndarray) -> np.ndarray | float:
    """Return what makes the log probability of each of a node's values that is an atom into a log density."""
    recording = _recording(part, node)
    return (
        np.isin(x, recording.atoms) * -np.log(recording.atom_width(drawn.std())) if recording.atoms else 0.0
    )


def _log_joint(part: Part, starts: Starts, moved: Collection[Hashable] | None = None) -> np.ndarray:
    """Return the log of the joint density, or of just those of its factors that hold a `moved` node."""
    values, logs, reached = {**part.points, **starts}, 0.0, set(part.nodes if moved is None else moved)
    for node in part.nodes:
        law = part.network.laws[node]
        counts = node in reached or not reached.isdisjoint(law.parents)
        if law.kind is Kind.FORMULA and node not in part.points:
            values[node] = law.value(values)
            reached.update([node] * counts)
        elif counts:
            logs = logs + law.log_density(values[node], values)
        if node in reached and node in part.weighted:
            logs = logs + part.log_likelihood(node, values[node])
    return np.where(logs < np.inf, logs, -np.inf)


def _heights(
    part: Part, starts: Starts, draws: Starts, moved: Collection[Hashable] | None = None
) -> np.ndarray:
    """Return `_log_joint` at arrays that broadcast, with each atom's probability made a density."""
    logs = _log_joint(part, starts, moved)
    for node in starts if moved is None else moved:
        logs = logs + np.zeros(starts[node].shape) + atom_logs(part, node, starts[node], draws[node])
    return logs


def _candidates(part: Part, node: Hashable, x: np.ndarray, drawn: np.ndarray, rounded: bool) -> np.ndarray:
    """Return the (start, candidate) values that a node tries, its present one first."""
    axis, x = part.network.axes[node], x[:, None]
    if isinstance(axis, States):
        return (x + np.arange(axis.size)) % axis.size
    recording = Recording(1.0) if part.network.laws[node].kind is Kind.COUNT else axis.recording
    anywhere = np.append(np.quantile(drawn, np.linspace(0, 1, _QUANTILES), method="nearest"), recording.atoms)
    nearby = x + np.append(drawn.std() * _SHIFTS, [-recording.unit, recording.unit])
    values = np.hstack([x, nearby, np.tile(anywhere, (len(x), 1))])
    return recording.round(values) if rounded or part.network.laws[node].kind is Kind.COUNT else values


def _conditional_modes(part: Part, starts: Starts, draws: Starts, rounded: bool) -> Starts:
    """Set each node in turn to the best of its candidates, given the others."""
    starts = dict(starts)
    for node in starts:
        values = _candidates(part, node, starts[node], draws[node], rounded)
        trials = {**{v: x[:, None] for v, x in starts.items()}, node: values}
        starts[node] = values[np.arange(len(values)), _heights(part, trials, draws, [node]).argmax(axis=1)]
    return starts


def _bfgs(part: Part, starts: Starts, draws: Starts, free: Sequence[Hashable]) -> Starts:
    """Move the `free` numbers uphill from all starts at once. One that is on an atom, or against a bound, stays.

    The covariance of the draws is the first guess at the inverse Hessian.
    """
    scale = np.array([draws[node].std() for node in free])
    x, axes = np.column_stack([starts[node] for node in free]), np.eye(len(free))
    rows, probes = np.arange(len(x)), _STEP * scale * np.kron(_OFFSETS[:, None], axes)
    on_atom = np.column_stack([np.isin(starts[node], _recording(part, node).atoms) for node in free])

    def heights(points: np.ndarray) -> np.ndarray:
        trials = {v: values[:, None] for v, values in starts.items()} | dict(
            zip(free, np.moveaxis(points, 2, 0))
        )
        return _heights(part, trials, draws, free)

    def gradient(x: np.ndarray) -> np.ndarray:
        around = heights(x[:, None] + probes * ~on_atom[:, None]).reshape(len(x), len(_OFFSETS), -1)
        slope = _STENCIL @ around / _STEP
        return np.where(np.isfinite(slope) & ~on_atom, slope, np.nan)

    inverse = np.tile(np.atleast_2d(np.corrcoef([draws[node] for node in free])), (len(x), 1, 1))
    slope, idle = gradient(x), 0
    for _ in range(_MAX_STEPS):
        direction = np.einsum("sij,sj->si", inverse, np.nan_to_num(slope)) * ~np.isnan(slope)
        tried = heights(x[:, None] + _LENGTHS[:, None] * (scale * direction)[:, None])
        best = tried.argmax(axis=1)
        step = _LENGTHS[best, None] * direction
        x = x + scale * step
        idle = 0 if (tried[rows, best] - tried[:, 0] > _LEAST_GAIN**2).any() else idle + 1
        if idle == _IDLE_STEPS:
            break
        change, slope = np.nan_to_num(slope - (after := gradient(x))), after
        curvature = (step * change).sum(axis=1)
        scaled = step * np.where(curvature > 0, 1 / curvature, 0.0)[:, None]
        pulled = np.einsum("sij,sj->si", inverse, change)
        half = (
            scaled[:, :, None]
            * ((step + scaled * (change * pulled).sum(axis=1)[:, None]) / 2 - pulled)[:, None]
        )
        inverse += half + half.swapaxes(1, 2)
    return {**starts, **dict(zip(free, x.T))}


def _best(starts: Starts, heights: np.ndarray, count: int) -> tuple[Starts, np.ndarray]:
    """Return the `count` highest starts, in order. Those of one height have found one peak, and count once."""
    rows = np.unique(-heights.round(6), return_index=True)[1][:count]
    return {node: x[rows] for node, x in starts.items()}, heights[rows]


def highest_peak(part: Part, draws: Mapping[Hashable, np.ndarray]) -> Point:
    """Return the values of a part's unknown nodes at the highest peak above the likeliest of some posterior draws.

    Numbers that are recorded in steps first move freely, and then by whole steps.
    """
    laws = part.network.laws
    draws = {node: draws[node] for node in part.unknown if laws[node].kind is not Kind.FORMULA}
    numbers = [node for node, x in draws.items() if laws[node].kind is Kind.DENSITY and x.std() > 0]
    smooth = [node for node in numbers if not _recording(part, node).unit]
    count = int(np.clip(_ENTRIES / (len(numbers) ** 2 + 1), _LEAST_STARTS, _STARTS))
    starts, heights = _best(draws, _heights(part, draws, draws), count)
    for rounded, free in (False, numbers), (True, smooth):
        for _ in range(_MAX_ROUNDS):
            starts = _conditional_modes(part, starts, draws, rounded)
            starts = _bfgs(part, starts, draws, free) if free else starts
            before, count = heights, max(len(heights) // 2, _LEAST_STARTS)
            starts, heights = _best(starts, _heights(part, starts, draws), count)
            if abs(heights[0] - before[0]) < _LEAST_GAIN and len(before) <= _LEAST_STARTS:
                break
    values = {**part.points, **{node: x[0] for node, x in starts.items()}}
    for node in part.unknown:
        if node not in values:
            values[node] = laws[node].value(values)
    return {node: float(values[node]) for node in part.unknown}
