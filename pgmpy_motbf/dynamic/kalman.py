"""The closed form, for a series in which all that is unknown is linear-Gaussian."""

from collections.abc import Collection, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..bases import States
from ..cpds import Kind
from .posteriors import Expectation, Marginals
from .series import Series, points
from .slices import Node, Slices

# Loadings that one chunk holds.
_CHUNK_ENTRIES = 2**19


class Gaussian(NamedTuple):
    """A belief about some `names`: their `mean`, plus the (name, noise) `root` times standard noises."""

    names: tuple[Hashable, ...]
    mean: np.ndarray
    root: np.ndarray

    def draws(self, scores: np.ndarray) -> dict[Hashable, np.ndarray]:
        """Return draws at (name, draw) normal `scores`, of which there may be more rows than are needed."""
        return dict(zip(self.names, self.mean[:, None] + self.root @ scores[: len(self.names)]))


class Linear(NamedTuple):
    """The names that are ever `unknown`, those of them that are `carried`, and all whose laws mention them."""

    slices: Slices
    series: Series
    unknown: frozenset[Node]
    carried: tuple[Hashable, ...]
    members: tuple[Hashable, ...]

    @classmethod
    def of(cls, slices: Slices, series: Series) -> "Linear | None":
        """Return the linear-Gaussian part of a series, or None if something else is unknown, or nothing."""
        if any(isinstance(slices.network.axes[name, 1], States) for name in series.unknown):
            return None
        unknown = frozenset((name, at) for name in series.unknown for at in (0, 1))
        members = tuple(name for name in slices.names if not unknown.isdisjoint(slices.family((name, 1))))
        nodes, laws = [(name, at) for name in members for at in (0, 1)], slices.network.laws
        if not nodes or slices.numbers(nodes) != nodes:
            return None
        if not all(laws[node].kind is not Kind.COUNT and laws[node].is_linear(unknown) for node in nodes):
            return None
        carried = tuple(name for name in members if name in series.unknown and name in slices.carried)
        return cls(slices, series, unknown, carried, members)

    @property
    def chunk_steps(self) -> int:
        """The steps that are worked on at once."""
        return max(1, _CHUNK_ENTRIES // (2 * len(self.carried) + len(self.members)) ** 2)

    def resumed(self, belief: Gaussian | None) -> Gaussian:
        """Return the belief about the carried names in the step before the series."""
        mean = np.nan_to_num([self.series.values[name][0] for name in self.carried])
        root = np.zeros((len(mean), len(mean) + (len(belief.names) if belief else 0)))
        for name, own, loadings in zip(*belief) if belief else ():
            if name in self.carried:
                mean[self.carried.index(name)], root[self.carried.index(name), : len(loadings)] = (
                    own,
                    loadings,
                )
        return Gaussian(self.carried, mean, np.ascontiguousarray(np.linalg.qr(root.T, mode="r").T))  # type: ignore[attr-defined]


def _lines(linear: Linear, steps: np.ndarray, first: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the members' lines at some steps as the loop takes them, and the log density of all other names."""
    slices, series, at = linear.slices, linear.series, int(not first)
    nodes = [*((name, 0) for name in linear.carried), *((name, at) for name in linear.members)]
    places = {node: place for place, node in enumerate(nodes)}
    lines, logs = np.zeros((len(steps), len(linear.members), len(nodes) + 2)), np.zeros(len(steps))
    for name in slices.names:
        family = slices.family((name, at))
        given = {v: points(slices, v, series.at(v, steps, first)) for v in family if v not in linear.unknown}
        if name not in linear.members:
            logs += slices.log_density((name, at), given)
            continue
        line = slices.network.laws[name, at].line(linear.unknown, given)  # type: ignore[arg-type]
        own = lines[:, linear.members.index(name)]
        own[:, -2], own[:, -1] = line.intercept, np.sqrt(line.variance)
        for parent, slope in line.slopes.items():
            own[:, places[parent]] = slope  # type: ignore[index]
    return lines, logs


class KalmanChunk:
    """The filtered beliefs of some consecutive steps, and after `smooth` the smoothed ones."""

    def __init__(self, linear: Linear, start: int, stop: int, before: Gaussian) -> None:
        from .loops import kalman_forward

        self.linear, self.steps = linear, np.arange(start, stop)
        width, size = len(linear.carried), len(linear.members)
        lines, logs = np.empty((stop - start, size, width + size + 2)), np.empty(stop - start)
        for first in True, False:
            if (own := linear.series.starts[start:stop] == first).any():
                lines[own], logs[own] = _lines(linear, self.steps[own], first)
        values = np.column_stack(
            [linear.series.values[name][start + 1 : stop + 1] for name in linear.members]
        )
        carried = np.array([linear.members.index(name) for name in linear.carried], np.int64)
        increments, *self.filtered = kalman_forward(lines, values, carried, before.mean, before.root)
        self.means, self.roots = self.filtered
        self.increments = np.fmax(increments + logs + 0 * self.means.sum(axis=1), -np.inf)
        rows = 2 * width + carried
        self.last = Gaussian(linear.carried, self.means[-1, rows], self.roots[-1, rows, :width].copy())
        self.size = self.roots.size

    def smooth(self, after: Any) -> Any:
        """Take the message from later steps, or None if there are none, and return that for earlier ones."""
        from .loops import kalman_backward

        width = len(self.linear.carried)
        self.means, self.roots = kalman_backward(*self.filtered, *(after or (np.zeros(width), np.eye(width))))
        return self.means[0, :width].copy(), self.roots[0, :width, :width].copy()

    def marginals(self, names: Collection[Hashable]) -> Iterator[Marginals]:
        """Yield the beliefs about some names, where they are unknown."""
        for row, name in enumerate(self.linear.members, 2 * len(self.linear.carried)):
            if name in names and (own := np.isnan(self.linear.series.at((name, 1), self.steps, False))).any():
                sds = np.sqrt(np.square(self.roots[own, row]).sum(axis=1))
                yield Marginals(name, self.steps[own], np.array([self.means[own, row], sds]))

    def expectations(self, nodes: Sequence[Node]) -> Iterator[Expectation]:
        """Yield the posterior of a node and some of its parents."""
        linear, first = self.linear, not nodes[0][1]
        own, width = np.flatnonzero(linear.series.starts[self.steps] == first), len(linear.carried)
        values, roots = [], np.zeros((len(nodes), self.roots.shape[2], len(own)))
        for place, (name, at) in enumerate(nodes):
            if (name, at) not in linear.unknown:
                values.append(linear.series.at((name, at), self.steps[own], first))
                continue
            row = (
                2 * width + linear.members.index(name) if first or at else width + linear.carried.index(name)
            )
            values.append(self.means[own, row])
            roots[place] = self.roots[own, row].T
        if len(own):
            yield Expectation(values, np.ones(len(own)), roots=roots)
