"""Sorting the steps of a series by what is unknown in them.

The unknown names that reach the next slice, or that meet an unknown of the last, are the axes of a step's state.
Any others are integrated out within the slice, as the empty cells of a static table are.
"""

from collections.abc import Collection, Hashable
from typing import NamedTuple

import numpy as np

from ..cpds import Kind
from ..data import Column, equal_rows
from ..inference.blocks import Group, group_rows
from ..inference.network import Component
from ..limits import TooLargeError
from .series import Series
from .slices import Node, Slices

# Up to this many patterns, it is quicker to ask each about some steps than to look at the steps.
_FEW_PATTERNS = 8


def within(steps: np.ndarray, start: int, stop: int) -> np.ndarray:
    """Return those of some rising steps that are from `start` to before `stop`."""
    return steps[steps.searchsorted(start) : steps.searchsorted(stop)]


class Pattern(NamedTuple):
    """Steps that have the same axes, after steps that carry the same ones.

    Attributes
    ----------
    at : int
        The slice whose laws they follow.
    before, axes : tuple of Node
        Each has the slice of its own step. The carried axes come first.
    steps : ndarray of int
    groups : list of Group
        The laws, by components whose rows are steps.
    """

    at: int
    before: tuple[Node, ...]
    axes: tuple[Node, ...]
    steps: np.ndarray
    groups: list[Group]

    @property
    def dimensions(self) -> list[Node]:
        """The axes before and then its own, as the laws name them."""
        return [*((name, 0) for name, _ in self.before), *self.axes]


class Plan(NamedTuple):
    """A series, its patterns, and the number of each step's."""

    series: Series
    patterns: list[Pattern]
    numbers: np.ndarray

    def between(self, start: int, stop: int) -> list[tuple[int, np.ndarray]]:
        """Return the number of each pattern that some consecutive steps have, and its steps among them."""
        few = len(self.patterns) <= _FEW_PATTERNS
        numbers = range(len(self.patterns)) if few else np.unique(self.numbers[start:stop]).tolist()
        return [(n, steps) for n in numbers if len(steps := within(self.patterns[n].steps, start, stop))]

    def has_meshes(self, slices: Slices) -> bool:
        """Whether any axis is a number."""
        return any(slices.numbers([*pattern.before, *pattern.axes]) for pattern in self.patterns)


def groups_of(
    slices: Slices, series: Series, pattern: Pattern, wanted: Collection[Hashable] = ()
) -> list[Group]:
    """Return a pattern's laws by components. Empty cells that are not `wanted` and bear on nothing are left out."""
    at, steps = pattern.at, pattern.steps
    local = [name for name in series.unknown if (name, at) not in pattern.axes]
    gaps = {(name, at): series.at((name, at), steps, not at) for name in local}
    if not any(np.isnan(values).any() for values in gaps.values()):
        return [Group(Component((), ((name, at),)), (), steps) for name in slices.names]
    known, nodes = np.zeros(len(steps)), [(name, own) for name in slices.names for own in range(at + 1)]
    columns = {node: Column(node, gaps.get(node, known)) for node in nodes}
    groups = group_rows(slices.network, columns, len(steps), [(name, at) for name in wanted])  # type: ignore[arg-type]
    return [g._replace(rows=steps[np.sort(g.rows)]) for g in groups if g.component.nodes[0][1] == at]  # type: ignore[index]


def plan_of(slices: Slices, series: Series, kept: Collection[Hashable] = ()) -> Plan:
    """Return the patterns of a series. The discrete latents are always axes, and so are the names in `kept`."""
    unknown, starts, laws = series.unknown, series.starts, slices.network.laws
    coupled = {*kept, *(name for name in slices.latents if not slices.numbers([(name, 1)]))}
    for name in slices.names:
        family = slices.family((name, 1))
        if any(other in unknown and at == 0 for other, at in family):
            coupled.update(other for other, at in family if at)
    carried = [name for name in slices.names if name in unknown and name in slices.carried]
    axes = carried + [name for name in slices.names if name in unknown and name in coupled - slices.carried]
    # A number has its own mesh in the first slice, so the step after that is of a pattern of its own.
    seconds = np.append(False, starts[:-1]) if slices.numbers((name, 1) for name in carried) else None
    gaps = [name for name in axes if not unknown[name].all()]
    keys = [unknown[name][1:] for name in gaps] + [
        unknown[name][:-1] | starts for name in gaps if name in carried
    ]
    if keys := keys + ([] if seconds is None else [seconds & ~starts]):
        numbers = equal_rows([starts, *keys], len(starts))
        alike = np.split(numbers.argsort(kind="stable"), np.bincount(numbers).cumsum()[:-1])
    else:
        numbers = (starts != starts[0]).view(np.int8)
        alike = [steps for own in (numbers == 0, numbers != 0) if len(steps := own.nonzero()[0])]
    patterns = []
    for steps in alike:
        step = steps[0]
        at, last = int(not starts[step]), int(seconds is None or not seconds[step])
        before = tuple((name, last) for name in carried if at and unknown[name][step])
        pattern = Pattern(
            at, before, tuple((name, at) for name in axes if unknown[name][step + 1]), steps, []
        )
        for node in slices.numbers(pattern.axes):
            if laws[node].kind is Kind.FORMULA:
                raise TooLargeError(
                    f"The formula {node[0]!r} is unknown at {series.label(step)!r}, and links one step to another. "
                    "That needs a linear-Gaussian model. Give it some noise, or write it into its children's CPDs."
                )
        patterns.append(pattern._replace(groups=groups_of(slices, series, pattern)))
    return Plan(series, patterns, numbers)
