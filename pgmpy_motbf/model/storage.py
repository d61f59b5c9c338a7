"""Keeping a network: in a file of plain data, or in a pickle."""

import os
from collections.abc import Hashable
from copy import deepcopy
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import networkx as nx
from joblib import wrap_non_picklable_objects
from pgmpy.base import DAG

from .. import saving
from ..cpds import FunctionCPD, saved_form
from .graph import partial_network

DYNAMIC = "motbf_dynamic"
"""The attribute of a saved graph that marks it as the two slices of a network in time."""

_PGMPY_FORMATS = ("bif", "xmlbif", "xml", "uai", "xdsl", "net", "xbn", "json")


def save(model: DAG, filename: str | os.PathLike, filetype: str | None) -> None:
    """Write a model, with each function as the expression that it was traced to."""
    if asked := _foreign_format(filename, filetype):
        raise ValueError(
            f"A hybrid network cannot be saved as {asked!r}. Use its own format, as in "
            "save('model.motbf'), or bin it first, as in to_discrete().save('model.bif')."
        )
    cpds = {cpd.variable: cpd for cpd in model.cpds}
    if functions := [node for node, cpd in cpds.items() if isinstance(cpd, FunctionCPD)]:
        network = partial_network(model)
        for node in functions:
            if node not in network.laws:
                raise ValueError(
                    f"The CPD of {node!r} is a function, which is saved as an expression. To find that, each of "
                    "its ancestors needs a CPD: add those first."
                )
            cpds[node] = saved_form(cpds[node], network.laws[node], network.axes)
    content = {
        "nodes": [[node, attributes] for node, attributes in model.nodes(data=True)],
        "edges": [[u, v, model.edges[u, v]] for u, v in _edges_as_added(model)],
        "graph": model.graph,
        "tolerance": model.tolerance,
        "max_memory": model.max_memory,
        "cpds": list(cpds.values()),
    }
    saving.write(filename, content)


def load(cls: type, filename: str | os.PathLike, filetype: str | None) -> Any:
    """Read a file as a model of the class `cls`."""
    if asked := _foreign_format(filename, filetype):
        raise ValueError(
            f"{asked!r} is not the format of a hybrid network. Have pgmpy read it, as in "
            "from_pgmpy(DiscreteBayesianNetwork.load('model.bif'))."
        )
    return saving.read(filename, partial(_built, cls))


def _built(
    cls: type, nodes: list, edges: list, graph: dict, tolerance: float, max_memory: float, cpds: list
) -> Any:
    model = cls(tolerance=tolerance, max_memory=max_memory)
    model.graph.update(graph)
    model.add_nodes_from((node, dict(attributes)) for node, attributes in nodes)
    model.add_edges_from((u, v) for u, v, _ in edges)
    nx.set_edge_attributes(model, {(u, v): attributes for u, v, attributes in edges})
    model.add_cpds(*cpds)
    return model


def _foreign_format(filename: str | os.PathLike, filetype: str | None) -> str | None:
    """Return the format of pgmpy's that is asked for, by name or by the file's extension."""
    suffix = Path(filename).suffix[1:].lower()
    return filetype or (suffix if suffix in _PGMPY_FORMATS else None)


def _edges_as_added(graph: nx.DiGraph) -> list[tuple[Hashable, Hashable]]:
    """Return the edges in an order that gives each node its order of parents, and of children."""
    before = nx.DiGraph()
    before.add_nodes_from(graph.edges)
    for node in graph:
        before.add_edges_from(pairwise((parent, node) for parent in graph.pred[node]))
        before.add_edges_from(pairwise((node, child) for child in graph.succ[node]))
    return list(nx.topological_sort(before))


def pickled_state(model: DAG) -> dict[str, Any]:
    """Return a model's attributes without its caches, and with its CPDs in a tuple under the key "cpds"."""
    state = {**vars(model), "__networkx_cache__": {}}
    cpds = state.pop("_cpds")
    has_code = any(isinstance(cpd, FunctionCPD) for cpd in cpds.values())
    return {**state, "cpds": _WithCode([cpds]) if has_code else (cpds,)}


class _WithCode(tuple):
    """Values that may hold lambdas, which pickle alone refuses. A copy of them is a plain tuple."""

    def __reduce__(self) -> Any:
        return wrap_non_picklable_objects(tuple(self), keep_wrapper=False).__reduce__()

    def __deepcopy__(self, memo: dict) -> tuple:
        return deepcopy(tuple(self), memo)
