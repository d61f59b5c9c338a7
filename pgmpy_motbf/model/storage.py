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
from ..factors import MoTBFCPD
from ..known import KNOWN_TYPES
from ..known.cpds import FunctionCPD
from .checking import CheckedGraph

_PGMPY_FORMATS = ("bif", "xmlbif", "xml", "uai", "xdsl", "net", "xbn", "json")


class Storage(CheckedGraph):
    """The `save` and `load` of a `HybridBayesianNetwork`."""

    def save(self, filename: str | os.PathLike, filetype: str | None = None) -> None:
        """Write the model to one file, from which `load` gives the same answers to the last bit.

        The file holds no code, so a `DistributionCPD` or `DeterministicCPD` comes back as the `MoTBFCPD` that
        queries use in its place. If writing fails, an older file of that name stays as it was.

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
        asked = Path(filename).suffix[1:].lower() if filetype is None else filetype
        if filetype is not None or asked in _PGMPY_FORMATS:
            raise ValueError(
                f"A hybrid network cannot be saved as {asked!r}. Use its own format, as in "
                "save('model.motbf'), or bin it first, as in to_discrete().save('model.bif')."
            )
        tables, cpds, projections = self._tables(), [], []
        for cpd in self.cpds:
            if isinstance(cpd, FunctionCPD) and cpd.variable not in tables:
                raise ValueError(
                    f"The CPD of {cpd.variable!r} is a function, which is saved as polynomials. To "
                    "find them, each of its ancestors needs a CPD: add those first."
                )
            cpds.append(tables[cpd.variable] if isinstance(cpd, FunctionCPD) else cpd)
            if isinstance(cpds[-1], KNOWN_TYPES) and cpd.variable in tables:
                projections.append(tables[cpd.variable])
        content = {
            "nodes": [[node, attributes] for node, attributes in self.nodes(data=True)],
            "edges": [[u, v, self.edges[u, v]] for u, v in _edges_as_added(self)],
            "graph": self.graph,
            "tolerance": self.tolerance,
            "max_memory": self.max_memory,
            "cpds": cpds,
            "projections": projections,
        }
        saving.write(filename, content)

    @classmethod
    def load(cls, filename: str | os.PathLike) -> Any:
        """Read a model that `save` wrote, without running any code from the file.

        Raises
        ------
        ValueError
            If the file is truncated, damaged, of another kind, or from a newer release.
        """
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
        projections: list[MoTBFCPD],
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
        if projections:
            # Found anew, the polynomials of linear Gaussians would have other knots.
            model._conversion = model._convertible()[1], {cpd.variable: cpd for cpd in projections}
        return model

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        cpds = state.pop("_cpds"), state.pop("_conversion", self._conversion)
        # A conversion that no CPD needs any more may still hold the functions that it came from.
        needed = any(isinstance(cpd, KNOWN_TYPES) for cpd in self._cpds.values())
        return {**state, "cpds": _WithCode(cpds) if needed else (cpds[0], (None, {}))}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._cpds, self._conversion = self.__dict__.pop("cpds")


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
