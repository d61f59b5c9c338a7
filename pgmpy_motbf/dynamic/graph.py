"""The graph and CPDs of a network in time, which are those of one static network of two slices."""

import os
from collections.abc import Hashable, Iterable, Mapping
from numbers import Integral
from typing import Any

from pgmpy.models import DynamicBayesianNetwork

from ..factors.factor import name_list
from ..limits import MAX_MEMORY
from ..model import HybridBayesianNetwork
from ..model.graph import CPD_TYPES
from ..model.storage import DYNAMIC
from .series import check_steps
from .slices import Node, Slices, moved

# The attribute of a node whose CPD the user gave, and which is therefore not replaced with its twin's.
_WRITTEN = "written"


def _node(node: Any) -> Node:
    pair = node.to_tuple() if hasattr(node, "to_tuple") else node
    if not (isinstance(pair, tuple) and len(pair) == 2 and isinstance(pair[1], Integral)):
        raise ValueError(f"A node of a network in time is (name, 0) or (name, 1); got {node!r}.")
    return pair[0], int(pair[1])


class TwoSlices:
    """The graph, CPDs and files of a `DynamicHybridNetwork`."""

    def __init__(
        self,
        ebunch: Iterable[tuple] | None = None,
        latents: Iterable[Hashable] | None = None,
        tolerance: float = 1e-4,
        max_memory: float = MAX_MEMORY,
    ) -> None:
        self._static = HybridBayesianNetwork(tolerance=tolerance, max_memory=max_memory)
        self.add_edges_from(() if ebunch is None else ebunch)
        hidden = name_list(() if latents is None else latents, "latents")
        for name in hidden:
            if (name, 0) not in self._static:
                raise ValueError(f"`latents` holds names, such as {self.names[:5]}; got {name!r}.")
        self._static.with_role("latents", [(name, at) for name in hidden for at in (0, 1)], inplace=True)

    @classmethod
    def _around(cls, static: HybridBayesianNetwork) -> Any:
        model = cls()
        model._static = static
        return model

    @classmethod
    def from_pgmpy(cls, model: DynamicBayesianNetwork, **settings: Any) -> Any:
        """Return a network with the graph and CPDs of one of pgmpy's. The `settings` may name its `latents`."""
        if not isinstance(model, DynamicBayesianNetwork):
            raise TypeError(f"Expected a DynamicBayesianNetwork; got {type(model).__name__}.")
        hybrid = cls(model.edges, **settings)
        hybrid.add_nodes_from(node[0] for node in model.nodes)
        hybrid.add_cpds(*(moved(cpd, 0) for cpd in model.cpds))
        return hybrid

    @property
    def names(self) -> list[Hashable]:
        """The names, which are the columns of a frame."""
        return [name for name, at in self._static if at == 0]

    @property
    def nodes(self) -> Any:
        """Each name in slice 0 and in slice 1."""
        return self._static.nodes

    @property
    def edges(self) -> Any:
        """The edges within each slice, and those from slice 0 to slice 1."""
        return self._static.edges

    @property
    def latents(self) -> set[Hashable]:
        """The names that are hidden."""
        return {name for name, _ in self._static.latents}

    @property
    def states(self) -> dict[Hashable, list[Hashable]]:
        """The states of each discrete name."""
        return {node[0]: states for node, states in self._static.states.items()}  # type: ignore[index]

    @property
    def cpds(self) -> list[Any]:
        """The CPDs of both slices."""
        return list(self._static.cpds)

    def add_node(self, name: Hashable) -> None:
        """Add a name to both slices."""
        self.add_nodes_from([name])

    def add_nodes_from(self, names: Iterable[Hashable]) -> None:
        """Add each of some names."""
        self._static.add_nodes_from(
            [(name, at) for name in names for at in (0, 1) if (name, at) not in self._static]
        )

    def add_edge(self, start: Node, end: Node) -> None:
        """Add an edge to the next slice, or one within both slices."""
        self.add_edges_from([(start, end)])

    def add_edges_from(self, ebunch: Iterable[tuple]) -> None:
        """Add all of the edges or, if one is refused, none."""
        edges = []
        for edge in ebunch:
            if isinstance(edge, str) or len(edge) != 2:
                raise ValueError(f"An edge is a pair of nodes, such as (('x', 0), ('x', 1)); got {edge!r}.")
            (parent, first), (child, second) = map(_node, edge)
            if second - first not in (0, 1):
                raise ValueError(
                    f"An edge stays within a slice or goes on to the next; got {edge!r}. For a longer lag, add a "
                    "name that copies the last value."
                )
            edges += (
                [((parent, 0), (child, 1))]
                if second > first
                else [((parent, at), (child, at)) for at in (0, 1)]
            )
        self._static.add_edges_from(edges)
        self.add_nodes_from([name for edge in edges for name, _ in edge])

    def add_cpds(self, *cpds: Any) -> None:
        """Add CPDs. That of a name with no parent in the slice before serves both slices, unless each is given one."""
        for cpd in cpds:
            for variable in cpd.variables if isinstance(cpd, CPD_TYPES) else ():
                if _node(variable) not in self._static:
                    raise ValueError(
                        f"The CPD of {cpd.variable!r} mentions {variable!r}, which is not a node."
                    )
        self._static.add_cpds(*cpds)
        for cpd in cpds:
            self.nodes[cpd.variable][_WRITTEN] = True
        self._share(cpds)

    def _share(self, cpds: Iterable[Any]) -> None:
        for cpd in cpds:
            name, at = cpd.variable
            parents = *self._static.pred[name, 1], *(cpd.variables[1:] if at else ())
            if all(own for _, own in parents) and not self.nodes[name, 1 - at].get(_WRITTEN):
                self._static._cpds[name, 1 - at] = moved(cpd, 1 - 2 * at)

    def _adopt(self, cpds: Mapping[Node, Any], learned: Iterable[Node]) -> None:
        self._static._cpds = dict(cpds)  # type: ignore[arg-type]
        for node in learned:
            self.nodes[node].pop(_WRITTEN, None)

    def get_cpds(self, node: Node | None = None) -> Any:
        """Return the CPD of `node` (None if it has none yet), or a list of all CPDs."""
        return self.cpds if node is None else self._static.get_cpds(_node(node))

    def _slices(self) -> Slices:
        if not len(self._static):
            raise ValueError("The model has no nodes. Give it edges, or use `add_node`.")
        network, cache = self._static.compiled(), self._static.__networkx_cache__
        if cache.get("motbf_slices", (None,))[0] is not network:
            cache["motbf_slices"] = network, Slices.of(self._static)
        return cache["motbf_slices"][1]

    def check_model(self) -> bool:
        """Return True, or raise a ValueError that names a CPD and what is wrong with it."""
        self._slices()
        return True

    def unroll(self, steps: int) -> HybridBayesianNetwork:
        """Return the static network of so many steps, with nodes ``(name, step)``, for any other question."""
        steps, two = check_steps(steps, "steps"), self._static
        static = HybridBayesianNetwork(tolerance=two.tolerance, max_memory=two.max_memory)
        shifts = [(name, min(step, 1), max(step - 1, 0)) for step in range(steps) for name in self.names]
        static.add_nodes_from([(name, at + shift) for name, at, shift in shifts])
        static.add_edges_from(
            ((parent, own + shift), (name, at + shift))
            for name, at, shift in shifts
            for parent, own in two.pred[name, at]
        )
        static.add_cpds(
            *(moved(cpd, shift) for name, at, shift in shifts if (cpd := two.get_cpds((name, at))))
        )
        static.with_role(
            "latents", [(name, step) for name in self.latents for step in range(steps)], inplace=True
        )
        return static

    def copy(self) -> Any:
        """Return an independent model with the same graph, settings and CPDs."""
        return self._around(self._static.copy())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TwoSlices) and self._static == other._static

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__} with {len(self.names)} names and {len(self.edges)} edges in two slices>"
        )

    def save(self, filename: str | os.PathLike) -> None:
        """Write the model to one file that holds no code, as `HybridBayesianNetwork.save` does."""
        marked = self._static.copy()
        marked.graph[DYNAMIC] = True
        marked.save(filename)

    @classmethod
    def load(cls, filename: str | os.PathLike) -> Any:
        """Read a model that `save` wrote, without running any code from the file."""
        static = HybridBayesianNetwork._read(filename, None)
        if not static.graph.pop(DYNAMIC, False):
            raise ValueError(
                f"{os.fspath(filename)!r} holds a static network. Use HybridBayesianNetwork.load."
            )
        return cls._around(static)
