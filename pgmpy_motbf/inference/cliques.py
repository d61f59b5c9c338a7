"""The cliques of a network, for looking at: queries make their own plans."""

from collections.abc import Hashable, Sequence
from itertools import combinations

import networkx as nx
from networkx.algorithms.approximation import treewidth_min_fill_in

from .network import Network


def moral_graph(network: Network) -> nx.Graph:
    """Return the graph that joins every two members of a family."""
    graph = nx.empty_graph(network.order)
    for node, parents in network.parents.items():
        graph.add_edges_from(combinations((node, *parents), 2))
    return graph


def induced_graph(network: Network, order: Sequence[Hashable]) -> nx.Graph:
    """Return the moral graph with the edges that eliminating the nodes in `order` adds."""
    if set(order) != set(network.order):
        raise ValueError("Set of variables in elimination order different from variables in model")
    graph, gone = moral_graph(network), set()
    for node in order:
        gone.add(node)
        graph.add_edges_from(combinations([other for other in graph[node] if other not in gone], 2))
    return graph


def junction_tree(network: Network) -> nx.Graph:
    """Return a junction tree, or a forest, whose nodes are tuples of variables."""
    tree = treewidth_min_fill_in(moral_graph(network))[1]
    for bag in list(tree):
        larger = next((other for other in tree[bag] if bag < other), None)
        if larger:
            tree.add_edges_from((larger, other) for other in list(tree[bag]) if other != larger)
            tree.remove_node(bag)
    tree.remove_edges_from([(a, b) for a, b in tree.edges if not a & b])
    return nx.relabel_nodes(tree, {bag: tuple(sorted(bag, key=network.rank.__getitem__)) for bag in tree})
