"""Keeping a network: in a file of plain data, or in a pickle."""

import os
from collections.abc import Hashable
from copy import deepcopy
from itertools import pairwise
from pathlib import Path
from typing import Any

import networkx as nx
from joblib import wrap_non_picklable_objects

from .. import saving
from ..cpds import FunctionCPD, saved_form
from .checking import CheckedGraph

DYNAMIC = "motbf_dynamic"
"""The attribute of a saved graph that marks it as the two slices of a network in time."""

_PGMPY_FORMATS = ("bif", "xmlbif", "xml", "uai", "xdsl", "net", "xbn", "json")


class Storage(CheckedGraph):
    """The `save` and `load` of a `HybridBayesianNetwork`."""

    def save(self, filename: str | os.PathLike, filetype: str | None = None) -> None:
        """Write the model to one file, from which `load` gives the same answers to the last bit.

        The file holds no code: the function of a `DistributionCPD` or `DeterministicCPD` is saved as the
        expression that it computes. If writing fails, an older file of that name stays as it was.

        Parameters
        ----------
        filename : str or path
            By custom it ends in ``.motbf``.
        filetype : None
            pgmpy's formats cannot hold continuous nodes, and are refused.

        Examples
        --------
        >>> import tempfile
        >>> from pgmpy_motbf import HybridBayesianNetwork
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     HybridBayesianNetwork([("a", "b")], latents=["a"]).save(f"{folder}/model.motbf")
        ...     HybridBayesianNetwork.load(f"{folder}/model.motbf").latents
        {'a'}
        """
        if asked := _foreign_format(filename, filetype):
            raise ValueError(
                f"A hybrid network cannot be saved as {asked!r}. Use its own format, as in "
                "save('model.motbf'), or bin it first, as in to_discrete().save('model.bif')."
            )
        cpds = list(self.cpds)
        if functions := [at for at, cpd in enumerate(cpds) if isinstance(cpd, FunctionCPD)]:
            network = self._ready()
        for at in functions:
            if (node := cpds[at].variable) not in network.laws:
                raise ValueError(
                    f"The CPD of {node!r} is a function, which is saved as an expression. To find that, each of "
                    "its ancestors needs a CPD: add those first."
                )
            cpds[at] = saved_form(cpds[at], network.laws[node], network.axes)
        content = {
            "nodes": [[node, attributes] for node, attributes in self.nodes(data=True)],
            "edges": [[u, v, self.edges[u, v]] for u, v in _edges_as_added(self)],
            "graph": self.graph,
            "tolerance": self.tolerance,
            "max_memory": self.max_memory,
            "cpds": cpds,
        }
        saving.write(filename, content)

    @classmethod
    def load(cls, filename: str | os.PathLike, filetype: str | None = None) -> Any:
        """Read a model that `save` wrote, without running any code from the file.

        Raises
        ------
        ValueError
            If the file is truncated, damaged, of another kind, or from a newer release.
        """
        model = cls._read(filename, filetype)
        if model.graph.get(DYNAMIC):
            raise ValueError(
                f"{os.fspath(filename)!r} holds a network in time. Use DynamicHybridNetwork.load."
            )
        return model

    @classmethod
    def _read(cls, filename: str | os.PathLike, filetype: str | None) -> Any:
        if asked := _foreign_format(filename, filetype):
            raise ValueError(
                f"{asked!r} is not the format of a hybrid network. Have pgmpy read it, as in "
                "from_pgmpy(DiscreteBayesianNetwork.load('model.bif'))."
            )
        return saving.read(filename, cls._from_content)

    @classmethod
    def _from_content(
        cls,
        nodes: list,
        edges: list,
        graph: dict,
        tolerance: float,
        max_memory: float,
        cpds: list,
    ) -> Any:
        model = cls(tolerance=tolerance, max_memory=max_memory)
        model.graph.update(graph)
        for node, attributes in nodes:
            model.add_node(node)
            model.nodes[node].update(attributes)
        model.add_edges_from((u, v) for u, v, _ in edges)
        for u, v, attributes in edges:
            model.edges[u, v].update(attributes)
        model.add_cpds(*cpds)
        return model

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        cpds = state.pop("_cpds")
        has_code = any(isinstance(cpd, FunctionCPD) for cpd in cpds.values())
        return {**state, "cpds": _WithCode([cpds]) if has_code else (cpds,)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        (self._cpds,) = self.__dict__.pop("cpds")


def _foreign_format(filename: str | os.PathLike, filetype: str | None) -> str | None:
    """Return the format of pgmpy's that is asked for, by name or by the file's extension."""
    suffix = Path(filename).suffix[1:].lower()
    return filetype or (suffix if suffix in _PGMPY_FORMATS else None)


class _WithCode(tuple):
    """Values that may hold lambdas, which pickle alone refuses. A copy of them is a plain tuple."""

    def __reduce__(self) -> Any:
        return wrap_non_picklable_objects(tuple(self), keep_wrapper=False).__reduce__()

    def __deepcopy__(self, memo: dict) -> tuple:
        return deepcopy(tuple(self), memo)


def _edges_as_added(graph: nx.DiGraph) -> list[tuple[Hashable, Hashable]]:
    """Return the edges in an order that gives each node its order of parents, and of children."""
    before = nx.DiGraph()
    before.add_nodes_from(graph.edges)
    for node in graph:
        before.add_edges_from(pairwise((parent, node) for parent in graph.pred[node]))
        before.add_edges_from(pairwise((node, child) for child in graph.succ[node]))
    return list(nx.topological_sort(before))
