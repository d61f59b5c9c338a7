"""Sorting the steps of a series into patterns by what is unknown, and evaluating the laws of a block of like steps.

The unknown names that reach the next slice, or that meet an unknown of the last, are the axes of a step's state. Any
others are integrated out within the slice, as the empty cells of a static table are. Arrays have a dimension for each
axis of the step before, one for each axis of the step itself, and a last one of steps.
"""

from collections.abc import Collection, Hashable, Iterable, Mapping
from math import prod
from typing import Any, NamedTuple

import numpy as np
from tqdm.auto import tqdm

from ..data import Column, equal_rows
from ..inference.network import Component
from ..inference.question import warn_if_poor
from ..inference.rows.by_contraction import Summary
from ..inference.rows.groups import Group, group_rows
from ..inference.rows.table import TableAnswers
from ..limits import TooLargeError
from .series import Series
from .slices import Node, Slices

Meshes = Mapping[Node, Any]
"""The `Mesh` or `TableMesh` of each axis that is a number."""


class Pattern(NamedTuple):
    """The `steps` that follow slice `at` and have the same `axes`, after steps that hand on the same ones.

    Attributes
    ----------
    before, axes : tuple of Node
        Each has the slice of the step that it belongs to. The carried axes come first.
    transitions : list of Node
        Those whose laws depend on the axes `before`. All others are emissions.
    groups : list of Group
        The laws, by components of empty cells. Their rows are steps, or None for all.
    """

    at: int
    before: tuple[Node, ...]
    axes: tuple[Node, ...]
    steps: np.ndarray
    transitions: list[Node]
    groups: list[Group]

    @property
    def dimensions(self) -> list[Node]:
        """The axes before and then those of the step, as the laws name them."""
        return [*[(name, 0) for name, _ in self.before], *self.axes]


class Plan(NamedTuple):
    """A model, a series, its patterns, and the number of each step's pattern."""

    slices: Slices
    series: Series
    patterns: list[Pattern]
    numbers: np.ndarray

    def between(self, start: int, stop: int) -> list[tuple[int, np.ndarray]]:
        """Return the number of each pattern that some consecutive steps have, and its steps among them."""
        parts = (_between(pattern.steps, start, stop) for pattern in self.patterns)
        return [(number, steps) for number, steps in enumerate(parts) if len(steps)]

    def shape(self, axes: Iterable[Node], meshes: Meshes) -> tuple[int, ...]:
        """Return the length of each of some axes."""
        return tuple([len(meshes[v].nodes) if v in meshes else self.slices.axis(v[0]).size for v in axes])

    @property
    def has_meshes(self) -> bool:
        """Whether any axis is a number."""
        return any(self.slices.numbers(pattern.before + pattern.axes) for pattern in self.patterns)


def _between(steps: np.ndarray, start: int, stop: int) -> np.ndarray:
    return steps[steps.searchsorted(start) : steps.searchsorted(stop)]


def groups_of(slices: Slices, series: Series, pattern: Pattern, wanted: Collection[Node] = ()) -> list[Any]:
    """Return a pattern's laws by components. Empty cells that are not `wanted` and bear on nothing are left out."""
    at, steps = pattern.at, pattern.steps
    gaps = series.given([(name, at) for name in series.unknown if (name, at) not in pattern.axes], steps, at)
    if not any(np.isnan(values).any() for values in gaps.values()):
        return [Group(Component((), ((name, at),)), (), None) for name in slices.names]  # type: ignore[arg-type]
    known, nodes = np.zeros(len(steps)), [(name, slice_) for name in slices.names for slice_ in range(at + 1)]
    columns: dict = {node: Column(node, gaps.get(node, known)) for node in nodes}
    groups: list[Any] = group_rows(slices.network, columns, len(steps), wanted)
    return [g._replace(rows=steps[np.sort(g.rows)]) for g in groups if g.component.nodes[0][1] == at]


def plan_of(slices: Slices, series: Series, kept: Collection[Hashable] = ()) -> Plan:
    """Return the patterns of a series. The discrete latents are always axes, and so are the names in `kept`."""
    unknown, starts, coupled = series.unknown, series.starts, {*kept, *(slices.latents & slices.discrete)}
    for family in (slices.family((name, 1)) for name in slices.names):
        if any(name in unknown and at == 0 for name, at in family):
            coupled.update(name for name, at in family if at)
    carried = [name for name in slices.names if name in unknown and name in slices.carried]
    axes = carried + [name for name in slices.names if name in unknown and name in coupled - slices.carried]
    gappy = [name for name in axes if not unknown[name].all()]
    keys = [unknown[name][1:] for name in gappy] + [unknown[v][:-1] | starts for v in gappy if v in carried]
    # A number has another mesh in the first slice, so the step after that is of a pattern of its own.
    if has_numbers := not slices.discrete.issuperset(carried):
        keys.append(np.append(False, starts[:-1]) & ~starts)
    if keys:
        numbers = equal_rows([starts, *keys], len(starts))
        alike = np.split(numbers.argsort(kind="stable"), np.bincount(numbers).cumsum()[:-1])
    else:
        numbers = starts != starts[0]
        alike = [steps for mask in (~numbers, numbers) if len(steps := mask.nonzero()[0])]
    patterns = []
    for steps in alike:
        step = steps[0]
        at, last = int(not starts[step]), int(not (has_numbers and keys[-1][step]))
        before = tuple((name, last) for name in carried if at and unknown[name][step])
        present = tuple((name, at) for name in axes if unknown[name][step + 1])
        if formulas := [node for node in slices.numbers(present) if slices.is_formula(node)]:
            raise TooLargeError(
                f"The formula {formulas[0][0]!r} is unknown at {series.label(step)!r}, and links one step to another. "
                "That needs a linear-Gaussian model. Give it some noise, or write it into its children's CPDs."
            )
        earlier = {(name, 0) for name, _ in before}
        transitions = [(v, 1) for v in slices.names if not earlier.isdisjoint(slices.parents((v, 1)))]
        patterns.append(pattern := Pattern(at, before, present, steps, transitions, []))
        pattern.groups.extend(groups_of(slices, series, pattern))
    return Plan(slices, series, patterns, numbers.astype(np.int32))


class Block(NamedTuple):
    """The `steps` of a chunk that share a `pattern`.

    Attributes
    ----------
    meshes, grid : dict
        For each dimension, its mesh if it is a number; and its nodes or states, laid along it.
    sources, shape : tuple of int
        The lengths of the axes of the step before, and of those of the step itself.
    """

    slices: Slices
    series: Series
    pattern: Pattern
    steps: np.ndarray
    meshes: Meshes
    grid: dict[Node, np.ndarray]
    sources: tuple[int, ...]
    shape: tuple[int, ...]

    @classmethod
    def of(cls, plan: Plan, number: int, steps: np.ndarray, before: Meshes, after: Meshes) -> "Block":
        """Return some steps of a pattern, which go from the meshes `before` to those `after`."""
        pattern = plan.patterns[number]
        meshes = {(v[0], 0): before[v] for v in pattern.before if v in before}
        meshes |= {v: after[v] for v in pattern.axes if v in after}
        sources, shape, grid = plan.shape(pattern.before, before), plan.shape(pattern.axes, after), {}
        for place, (node, size) in enumerate(zip(pattern.dimensions, sources + shape)):
            values = meshes[node].nodes if node in meshes else np.arange(size)
            grid[node] = values.reshape(-1, *[1] * (len(sources + shape) - place))
        return cls(plan.slices, plan.series, pattern, steps, meshes, grid, sources, shape)

    def values(self, nodes: Collection[Any], steps: np.ndarray) -> dict[Any, np.ndarray]:
        """Return the values of nodes that are axes, or are known at these steps."""
        known = self.series.given([v for v in nodes if v not in self.grid], steps, self.pattern.at)
        values = self.slices.points(known) | self.grid
        return {node: values[node] for node in nodes}

    def masses(self, weights: np.ndarray, node: Node) -> np.ndarray:
        """Return the (value, step) marginal of an axis, given the `weights` of the joint states."""
        others = tuple(place for place, axis in enumerate(self.pattern.axes) if axis != node)
        return weights.sum(axis=others) if others else weights

    def are_formulas(self, group: Any) -> bool:
        """Whether the unknowns of a component are all numbers that its other variables fix."""
        hidden = list(group.component.hidden)
        return self.slices.numbers(hidden) == hidden and all(map(self.slices.is_formula, hidden))

    def substituted(self, group: Group) -> dict[Any, np.ndarray]:
        """Return the values of all the variables of such a component."""
        values = self.values(group.given(self.slices.network), group.rows)
        for node in (node for node in group.component.nodes if node in group.component.hidden):
            values[node] = self.slices.network.laws[node].value(values)
        return values

    def solve(self, group: Group, wanted: Node | None = None, summary: Any = None) -> np.ndarray:
        """Return the log total of a component given its other variables, or a `summary` of a `wanted` member.

        Each joint state at each step is a row of a table, for static inference to answer.
        """
        given = self.values(group.given(self.slices.network), group.rows)
        shape = np.broadcast_shapes((1,), *(values.shape for values in given.values()))
        columns = {v: Column(v, np.broadcast_to(1.0 * values, shape).ravel()) for v, values in given.items()}
        table = TableAnswers(self.slices.network, columns, prod(shape), 1, tqdm(total=0, disable=True))
        whole = group._replace(rows=np.arange(prod(shape)))
        logs, found = next(table.solve([whole], {wanted} if wanted else set(), summary and Summary(summary)))
        for diagnostics in table.poor[:1]:
            warn_if_poor(diagnostics, "The empty cells of some steps were hard to sample.")
        answer = found[wanted] if wanted else logs
        return answer.reshape(*shape, *answer.shape[1:])

    def _log_total(self, group: Any, as_masses: bool) -> np.ndarray:
        """Return the log of the product of a component's laws, with its unknowns integrated out."""
        slices, (hidden, nodes) = self.slices, group.component
        if hidden and not self.are_formulas(group):
            return self.solve(group)
        if hidden:
            values, laws = self.substituted(group), slices.network.laws
            known = [v for v in nodes if v not in hidden]
            return sum((laws[v].log_density(values[v], values) for v in known), np.zeros(1))
        node, family = nodes[0], slices.family(nodes[0])
        logs = slices.log_density(node, self.values(family, group.rows))
        if as_masses and node in self.meshes:
            logs = np.fmax(logs, -np.inf) + np.log(self.meshes[node].weights).reshape(self.grid[node].shape)
            if any(v in self.meshes and v not in self.pattern.axes for v in family):
                # Out in the tails a sharp law falls between coarse nodes, and must not gain mass by that.
                totals = np.exp(logs).sum(axis=-self.grid[node].ndim, keepdims=True)
                logs -= np.log(np.maximum(totals, 1.0))
        return logs

    def potentials(self, emissions: np.ndarray, as_masses: bool) -> np.ndarray:
        """Add the logs of the emissions to that array, and return the log transitions: densities, or masses at nodes.

        Those are (step, source, state) matrices, of which one may serve all steps.
        """
        matrix, steps = np.zeros((*self.sources, *self.shape, 1)), self.steps
        for group in self.pattern.groups:
            rows = steps if group.rows is None else _between(group.rows, steps[0], steps[-1] + 1)
            if not len(rows):
                continue
            logs = self._log_total(group._replace(rows=rows), as_masses)
            if group.component.nodes[0] in self.pattern.transitions:
                matrix = matrix + logs
            else:
                emissions[..., steps.searchsorted(rows) if len(rows) < len(steps) else slice(None)] += logs
        return matrix.reshape(prod(self.sources + self.shape), -1).T.ravel()


def summed_to(weights: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Sum over the dimensions along which an array of this `shape` would be broadcast."""
    over = tuple([-back for back in range(1, weights.ndim + 1) if back > len(shape) or shape[-back] == 1])
    return weights.sum(axis=over, keepdims=True) if any(weights.shape[axis] > 1 for axis in over) else weights
