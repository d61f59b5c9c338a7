"""Where EM in time starts: guesses at the latents, from the columns next to them."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter1d

from ..data import Column
from ..estimators.guesses import coordinates, soft_clusters, standardised
from .posteriors import Expectation
from .series import Series
from .slices import Node

# The steps over which a start averages, in turn: regimes last for anything from a few steps to many.
_WINDOWS = 9, 31, 3, 101


class Guess(NamedTuple):
    """A series, and the (state, step) `shares` of its discrete latents, taken as independent."""

    series: Series
    shares: Mapping[Hashable, np.ndarray] = {}

    def expectations(self, nodes: Sequence[Node]) -> Iterator[Expectation]:
        """Yield a node and some of its parents, at the steps where each has a value or shares."""
        first, hidden = not nodes[0][1], [node for node in nodes if node[0] in self.shares]
        steps = np.flatnonzero(self.series.starts == first)
        for node in (node for node in nodes if node not in hidden and node[0] in self.series.unknown):
            steps = steps[~np.isnan(self.series.at(node, steps, first))]
        values, weights = {node: self.series.at(node, steps, first) for node in nodes}, np.ones(len(steps))
        for lead, (name, at) in enumerate(hidden):
            shares = self.shares[name][:, steps - (not (first or at))]
            values[name, at] = np.arange(len(shares)).reshape(-1, *[1] * (lead + 1))
            weights = shares.reshape(len(shares), *[1] * lead, -1) * weights
        if len(steps):
            yield Expectation(list(values.values()), weights)


def _interpolated(values: np.ndarray, is_discrete: bool) -> np.ndarray:
    known = np.flatnonzero(~np.isnan(values))
    if len(known) in (0, len(values)):
        return np.nan_to_num(values)
    if is_discrete:
        return values[known[np.maximum(known.searchsorted(np.arange(len(values)), "right") - 1, 0)]]
    return np.interp(np.arange(len(values)), known, values[known])


def _near(graph: Any, name: Hashable) -> list[Hashable]:
    """Return a name's children or, if it has only itself, its parents."""
    children = [child for at in (0, 1) for child, _ in graph.succ[name, at] if child != name]
    return list(dict.fromkeys(children or [parent for parent, _ in graph.pred[name, 1] if parent != name]))


def _clusters(points: np.ndarray, size: int, number: int, rng: np.random.Generator) -> np.ndarray:
    """Return shares that sort the steps by their values, their recent spread, their recent mean, or at random."""
    kind, window, weights = number % 4, _WINDOWS[number // 4 % len(_WINDOWS)], np.ones(points.shape[1])
    points = standardised(points, weights)
    if kind == 1:
        changes = np.diff(points, axis=1, prepend=points[:, :1]) ** 2
        points = np.log(np.maximum(uniform_filter1d(changes, window), 0) + 1e-3 * changes.mean() + 1e-300)
    elif kind == 2:
        points = uniform_filter1d(points, window)
    return soft_clusters(standardised(points, weights), weights, size, rng, settle=kind < 3)


def guess(
    graph: Any,
    series: Series,
    types: Mapping[Hashable, Column],
    anchors: Mapping[Hashable, Hashable],
    hidden: Sequence[Hashable],
    number: int,
    rng: np.random.Generator,
) -> Guess:
    """Return one of the starts, with every gap filled. `hidden` has the latents, parents first."""
    values = {name: _interpolated(own[1:], bool(types[name].states)) for name, own in series.values.items()}
    window, guessed = _WINDOWS[number % len(_WINDOWS)], set(values) - set(hidden)
    # A latent in the units of a column is a moving average of it. Any other follows the changes of a neighbour.
    for name in sorted(
        (name for name in reversed(hidden) if not types[name].states), key=lambda v: v not in anchors
    ):
        near = [v for v in _near(graph, name) if v in guessed]
        if name in anchors:
            values[name] = uniform_filter1d(values[anchors[name]], window)
        else:
            own = values[near[0]] if near else rng.standard_normal(len(series))
            own = uniform_filter1d(
                np.diff(own, prepend=own[0]) if near and near[0] in hidden else own, window
            )
            values[name] = (own - own.mean()) / (own.std() or 1.0)
        # Without noise, two guesses or a guess and its column could be exactly in line.
        values[name] += (
            0.5 * np.diff(values[name], prepend=values[name][0]).std() * rng.standard_normal(len(series))
        )
        guessed.add(name)
    shares = {}
    for place, name in enumerate(name for name in hidden if types[name].states):
        near = [v for v in _near(graph, name) if v in guessed] or [v for v in values if v in guessed]
        points = coordinates([Column(v, values[v], types[v].states) for v in near], len(series))
        shares[name] = _clusters(points, types[name].states.size, number + place, rng)  # type: ignore[union-attr]
    return Guess(
        Series({v: np.append(np.nan, own) for v, own in values.items()}, series.starts, series.index), shares
    )
