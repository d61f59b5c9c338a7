"""Where EM in time starts: guesses at the latents, from the columns next to them."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter1d

from ..data import Column
from ..estimators.kmeans import coordinates, soft_kmeans, standardised
from .passes import Expectation
from .problem import Problem
from .series import Series
from .slices import Node

# The steps over which a start averages, in turn: regimes last for anything from a few steps to many.
_WINDOWS = 9, 31, 3, 101
# What a discrete start clusters the steps by, in turn. The last takes its centres at random.
_KINDS = "value", "variance", "mean", "random"
# A recent variance is at least this part of the overall one, so that its log is finite.
_LEAST_VARIANCE = 1e-3
# The noise in a continuous guess, as a part of its changes. Without it, two guesses could be exactly collinear.
_JITTER = 0.5


class Guess(NamedTuple):
    """Stands in for a chunk: a series, and the (state, step) `responsibilities` of its discrete latents."""

    series: Series
    responsibilities: Mapping[Hashable, np.ndarray] = {}

    def expectations(self, family: Sequence[Node]) -> Iterator[Expectation]:
        """Yield a node and its parents, taken as independent, at the steps where there is something of each."""
        at, hidden = family[0][1], [node for node in family if node[0] in self.responsibilities]
        steps = np.flatnonzero(self.series.starts != at)
        for node in (node for node in family if node not in hidden and node[0] in self.series.unknown):
            steps = steps[~np.isnan(self.series.cells(node, steps, at))]
        values, weights = self.series.given(family, steps, at), np.ones(len(steps))
        for lead, (name, slice_) in enumerate(hidden):
            table = self.responsibilities[name].take(steps + slice_ - at, axis=1)
            values[name, slice_] = np.arange(len(table)).reshape(-1, *[1] * (lead + 1))
            weights = table.reshape(len(table), *[1] * lead, -1) * weights
        if len(steps):
            yield Expectation(list(values.values()), weights)


def _interpolated(values: np.ndarray, is_discrete: bool) -> np.ndarray:
    known = np.flatnonzero(~np.isnan(values))
    if len(known) in (0, len(values)):
        return np.nan_to_num(values)
    if is_discrete:
        return values[known[np.maximum(known.searchsorted(np.arange(len(values)), "right") - 1, 0)]]
    return np.interp(np.arange(len(values)), known, values[known])


def _neighbours(graph: Any, name: Hashable, among: set[Hashable]) -> list[Hashable]:
    """Return those `among` some names that are a name's children or, if it has only itself, its parents."""
    children = [child for at in (0, 1) for child, _ in graph.succ[name, at] if child != name]
    parents = [parent for parent, _ in graph.pred[name, 1] if parent != name]
    return [other for other in dict.fromkeys(children or parents) if other in among]


def _clusters(points: np.ndarray, size: int, number: int, rng: np.random.Generator) -> np.ndarray:
    """Return the responsibilities of k-means on (coordinate, step) points, of the kind that has this `number`."""
    kind, window = _KINDS[number % len(_KINDS)], _WINDOWS[number // len(_KINDS) % len(_WINDOWS)]
    points = standardised(points, weights := np.ones(points.shape[1]))
    if kind == "variance":
        changes = np.diff(points, axis=1, prepend=points[:, :1]) ** 2
        points = np.log(uniform_filter1d(changes, window).clip(0) + _LEAST_VARIANCE * changes.mean() + 1e-300)
    elif kind == "mean":
        points = uniform_filter1d(points, window)
    return soft_kmeans(standardised(points, weights), weights, size, rng, settle=kind != "random")


def guess(problem: Problem, series: Series, number: int, rng: np.random.Generator) -> Guess:
    """Return the start that has this `number`, with every gap filled."""
    states: dict[Hashable, Any] = {name: column.states for name, column in problem.types.items()}
    values = {name: _interpolated(cells[1:], bool(states[name])) for name, cells in series.values.items()}
    hidden, anchors, responsibilities = problem.hidden, problem.anchors, {}
    window, guessed = _WINDOWS[number % len(_WINDOWS)], set(values) - set(hidden)
    # A latent in the units of a column is a moving average of it. Any other follows the changes of a neighbour.
    for name in sorted((v for v in reversed(hidden) if not states[v]), key=lambda v: v not in anchors):
        if name in anchors:
            path = uniform_filter1d(values[anchors[name]], window)
        else:
            near = _neighbours(problem.static, name, guessed)
            path = values[near[0]] if near else rng.standard_normal(len(series))
            path = np.diff(path, prepend=path[0]) if near and near[0] in hidden else path
            path = uniform_filter1d(path, window)
            centre, scale = problem.scales[name]
            path = centre + scale * (path - path.mean()) / (path.std() or 1.0)
        values[name] = path + _JITTER * np.diff(path, prepend=path[0]).std() * rng.standard_normal(len(path))
        guessed.add(name)
    for place, name in enumerate(name for name in hidden if states[name]):
        near = _neighbours(problem.static, name, guessed) or [v for v in values if v in guessed]
        points = coordinates([Column(v, values[v], states[v]) for v in near], len(series))
        responsibilities[name] = _clusters(points, states[name].size, number + place, rng)
    values = {name: np.append(np.nan, cells) for name, cells in values.items()}
    return Guess(Series(values, series.starts, series.index), responsibilities)
