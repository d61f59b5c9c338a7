"""Questions to one network that differ in what they observe, laid out so that each law is called once for all."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ...bases import States
from ..network import Network


@dataclass(eq=False)
class Tasks:
    """Each task is some nodes of a network, of which the unknown ones take its first slots, parents first.

    Draws of the unknown nodes have axes (slot, task, draw).

    Attributes
    ----------
    network : Network
    nodes : sequence
        Parents first.
    known : ndarray, (node, task)
        Numbers and positions of states; NaN where a node is unknown.
    active : ndarray of bool, (node, task)
        Whether a node's law is part of a task.
    allowed : mapping
        For some nodes that are known to lie in a set: the (state, task) likelihood of each state; or the
        (2 + atom, task) least and greatest value of a number, and the likelihood of each of its atoms.
    width : int
        The number of slots.
    """

    network: Network
    nodes: Sequence[Hashable]
    known: np.ndarray
    active: np.ndarray
    allowed: Mapping[Hashable, np.ndarray]
    width: int = 0

    def __post_init__(self) -> None:
        self.width = self.width or int(self.hidden.sum(axis=0).max())

    def take(self, tasks: np.ndarray | slice) -> "Tasks":
        """Return some of the tasks."""
        allowed = {node: own[:, tasks] for node, own in self.allowed.items()}
        return replace(self, known=self.known[:, tasks], active=self.active[:, tasks], allowed=allowed)

    @property
    def count(self) -> int:
        """The number of tasks."""
        return self.known.shape[1]

    @cached_property
    def places(self) -> dict[Hashable, int]:
        """The place of each node."""
        return {node: at for at, node in enumerate(self.nodes)}

    @cached_property
    def used(self) -> list[int]:
        """The places of the nodes that are part of some task."""
        return np.flatnonzero(self.active.any(axis=1)).tolist()

    @cached_property
    def hidden(self) -> np.ndarray:
        """Whether each (node, task) is drawn."""
        return self.active & np.isnan(self.known)

    @cached_property
    def slots(self) -> np.ndarray:
        """The slot of each (node, task) that is drawn."""
        return self.hidden.cumsum(axis=0) - 1

    def parents(self, at: int) -> list[int]:
        """Return the places of a node's parents."""
        return [self.places[parent] for parent in self.network.laws[self.nodes[at]].parents]

    def is_number(self, at: int) -> bool:
        """Whether a node is continuous."""
        return not isinstance(self.network.axes[self.nodes[at]], States)

    @cached_property
    def informed(self) -> np.ndarray:
        """Whether something is known of each (node, task), or of one of its descendants."""
        informed = self.active & ~self.hidden
        for at in reversed(self.used):
            informed[at] |= self.active[at] & (self.nodes[at] in self.allowed)
            informed[self.parents(at)] |= informed[at] & self.active[at]
        return informed

    def values(self, at: int, tasks: np.ndarray, draws: np.ndarray) -> Any:
        """Return a node's values in some tasks, flat over (task, draw); or one number if that is all."""
        hidden = self.hidden[at, tasks]
        if hidden.all():
            found = draws[self.slots[at, tasks], tasks].ravel()
        elif len(tasks) == 1:
            found = self.known[at, tasks]
        else:
            found = self.known[at, tasks, None].repeat(draws.shape[2], axis=1)
            found[hidden] = draws[self.slots[at, tasks[hidden]], tasks[hidden]]
            found = found.ravel()
        return found if self.is_number(at) else found.astype(np.intp)

    def given(self, at: int, tasks: np.ndarray, draws: np.ndarray) -> dict[Hashable, Any]:
        """Return the `values` of a node's parents."""
        return {self.nodes[parent]: self.values(parent, tasks, draws) for parent in self.parents(at)}
