"""The graphs that join a target to its features."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import networkx as nx

from ..data.labels import listed
from ..model import HybridBayesianNetwork
from ..structure import HybridBIC
from ..structure.search import find_edges
from ..structure.trees import augmenting_edges

STRUCTURES = ("auto", "naive", "tan", "discriminative", "learned")


def build_graph(
    structure: Any, features: Sequence[Hashable], target: Hashable, score: Callable[[], HybridBIC]
) -> HybridBayesianNetwork:
    """Return the network, not yet fitted, of `target` and the features that are connected to it.

    `structure` is one of `STRUCTURES` but "auto", edges or a graph. `score` is called only if there is a search.
    """
    if not isinstance(structure, str):
        edges = _given_edges(structure, features, target)
    elif structure == "discriminative":
        edges = [(feature, target) for feature in features]
    elif structure == "learned":
        edges = find_edges(score())
    elif structure in ("naive", "tan"):
        edges = [(target, feature) for feature in features]
        edges += augmenting_edges(score(), target) if structure == "tan" else []
    else:
        raise ValueError(f"`structure` must be one of {STRUCTURES}, or a list of edges; got {structure!r}.")
    skeleton = nx.Graph(edges)
    skeleton.add_node(target)
    connected, network = nx.node_connected_component(skeleton, target), HybridBayesianNetwork()
    network.add_nodes_from([node for node in (*features, target) if node in connected])
    network.add_edges_from([edge for edge in edges if edge[0] in connected])
    return network


def _given_edges(structure: Any, features: Sequence[Hashable], target: Hashable) -> list[tuple[Any, Any]]:
    try:
        edges = [(parent, child) for parent, child in getattr(structure, "edges", structure)]
    except (TypeError, ValueError):
        raise ValueError(
            f"`structure` must be one of {STRUCTURES}, or a list of edges; got {structure!r}."
        ) from None
    nodes = {node for edge in edges for node in edge}
    if unknown := nodes - {*features, target}:
        raise ValueError(
            f"`structure` names {listed(unknown)}, which is neither the target, {target!r}, nor a feature: "
            f"{listed(features, 12)}. Correct the edges, or name the target with `target=`."
        )
    if target not in nodes:
        raise ValueError(f"No edge of `structure` touches the target, {target!r}. Add one, or set `target=`.")
    return edges
