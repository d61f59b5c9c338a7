"""The closed form, for a series in which all that is unknown is linear-Gaussian."""

from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..bases import States
from ..cpds import invalid_law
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
        carried = tuple(name for name in members if name in series.unknown and name in slices.carried)
        return (
            linear
            if members and (linear := cls(slices, series, unknown, carried, members)).has_lines
            else None
        )

    @property
    def has_lines(self) -> bool:
        """Whether each member is a number that is linear in the unknown names."""
        nodes, laws = [(name, at) for name in self.members for at in (0, 1)], self.slices.network.laws
        return self.slices.numbers(nodes) == nodes and all(
            laws[node].is_linear(self.unknown) for node in nodes
        )

    @property
    def places(self) -> np.ndarray:
        """Where the carried names are among the members."""
        return np.array([self.members.index(name) for name in self.carried], np.int64)

    @property
    def chunk_steps(self) -> int:
        """The steps that are worked on at once."""
        return max(1, _CHUNK_ENTRIES // (2 * len(self.carried) + len(self.members)) ** 2)

    def resumed(self, belief: Gaussian | None, step: int = 0) -> Gaussian:
        """Return the belief about the carried names before a `step`: that which is given, or their known values."""
        mean = np.nan_to_num([self.series.values[name][step] for name in self.carried])
        root = np.zeros((len(mean), len(mean) + (len(belief.names) if belief else 0)))
        for name, own, loadings in zip(*belief) if belief else ():
            if name in self.carried:
                mean[self.carried.index(name)], root[self.carried.index(name), : len(loadings)] = (
                    own,
                    loadings,
                )
        return Gaussian(self.carried, mean, np.ascontiguousarray(np.linalg.qr(root.T, mode="r").T))  # type: ignore[attr-defined]


def _known(linear: Linear, node: Node, steps: np.ndarray) -> dict[Any, np.ndarray]:
    """Return the values of those of a node's family that are never unknown."""
    slices, family = linear.slices, (v for v in linear.slices.family(node) if v not in linear.unknown)
    return {v: points(slices, v, linear.series.at(v, steps, not node[1])) for v in family}


def _by_slice(series: Series, start: int, stop: int) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each slice that some consecutive steps have, and its places among them."""
    for at in 0, 1:
        if len(places := np.flatnonzero(series.starts[start:stop] != at)):
            yield at, places


def _lines(linear: Linear, start: int, stop: int) -> np.ndarray:
    """Return the members' lines at some consecutive steps, as the loop takes them."""
    size = len(linear.members)
    lines = np.zeros((stop - start, size, len(linear.carried) + size + 2))
    for at, places in _by_slice(linear.series, start, stop):
        nodes = [*((name, 0) for name in linear.carried), *((name, at) for name in linear.members)]
        columns: dict[Hashable, int] = {node: column for column, node in enumerate(nodes)}
        for row, node in enumerate(nodes[-size:]):
            line = linear.slices.network.laws[node].line(linear.unknown, _known(linear, node, start + places))
            lines[places, row, -2], lines[places, row, -1] = line.intercept, np.sqrt(line.variance)
            for parent, slope in line.slopes.items():
                lines[places, row, columns[parent]] = slope
    return lines


def run_lines(
    slices: Slices, series: Series, names: Sequence[Hashable], scores: Mapping[Hashable, np.ndarray]
) -> bool:
    """Fill the empty cells of some `names` from the normal `scores` of their noise, if their laws are lines."""
    unknown = frozenset((name, at) for name in names for at in (0, 1))
    linear = Linear(
        slices, series, unknown, tuple(name for name in names if name in slices.carried), tuple(names)
    )
    if not linear.has_lines:
        return False
    from .loops import kalman_forward

    for start in range(0, len(series), linear.chunk_steps):
        stop = min(start + linear.chunk_steps, len(series))
        lines, (_, mean, root) = _lines(linear, start, stop), linear.resumed(None, start)
        for line, name in zip(np.moveaxis(lines, 1, 0), names):
            known = series.values[name][start + 1 : stop + 1]
            # With its noise drawn, a line is a formula; and a known cell is a constant.
            line[:, -2] = np.where(
                np.isnan(known), line[:, -2] + line[:, -1] * scores[name][start:stop], known
            )
            line[:, -1], line[~np.isnan(known), :-2] = 0.0, 0.0
        means = kalman_forward(lines, np.full(lines.shape[:2], np.nan), linear.places, mean, root)[1]
        for name, values in zip(names, means.T[-len(names) :]):
            if np.isnan(values).any():
                raise invalid_law(slices.network.laws[name, 1], " at some values of its parents")
            series.values[name][start + 1 : stop + 1] = values
    return True


class KalmanChunk:
    """The filtered beliefs of some consecutive steps, and after `smooth` the smoothed ones."""

    def __init__(self, linear: Linear, start: int, stop: int, before: Gaussian) -> None:
        from .loops import kalman_forward

        self.linear, self.steps = linear, np.arange(start, stop)
        width, lines, logs = len(linear.carried), _lines(linear, start, stop), np.zeros(stop - start)
        for at, places in _by_slice(linear.series, start, stop):
            for node in ((name, at) for name in linear.slices.names if name not in linear.members):
                logs[places] += linear.slices.log_density(node, _known(linear, node, start + places))
        values = np.column_stack(
            [linear.series.values[name][start + 1 : stop + 1] for name in linear.members]
        )
        increments, *self.filtered = kalman_forward(lines, values, linear.places, before.mean, before.root)
        self.means, self.roots = self.filtered
        self.increments = np.fmax(increments + logs + 0 * self.means.sum(axis=1), -np.inf)
        rows = 2 * width + linear.places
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
