"""Choosing what to adjust for, by the back-door criterion.

pgmpy's ``Adjustment`` is not used: it may return a mediator, and so call an effect identified that is not.
"""

from collections.abc import Collection, Hashable

import networkx as nx

from ..data.labels import listed


def adjustment(
    model: nx.DiGraph,
    treatment: Hashable,
    outcome: Hashable,
    observed: Collection[Hashable],
    chosen: Collection[Hashable] | None = None,
) -> list[Hashable]:
    """Return `observed` nodes that close every back-door path, or the `chosen` ones if they do; else say why not.

    If any set is valid, so is that of all observed ancestors of the two that the treatment does not affect
    (van der Zander, Liskiewicz and Textor 2014). Those that tell nothing more of the outcome are then dropped. With
    every node observed, what remains is the set of least variance (Henckel, Perkovic and Maathuis 2022).

    Examples
    --------
    >>> graph = nx.DiGraph([("price", "dose"), ("age", "dose"), ("age", "pain"), ("dose", "pain")])
    >>> adjustment(graph, "dose", "pain", list(graph))
    ['age']
    """
    graph = nx.DiGraph(list(model.edges))
    graph.add_nodes_from(model)
    if nx.has_path(graph, outcome, treatment):
        path = " -> ".join(map(repr, nx.shortest_path(graph, outcome, treatment)))
        raise ValueError(
            f"The graph has the outcome as a cause of the treatment, by {path}, so it allows no effect. If it was "
            "learned, give the search the order in time: ExpertKnowledge(temporal_order=...)."
        )
    affected = nx.descendants(graph, treatment) | {treatment, outcome}
    backdoor = nx.restricted_view(graph, [], list(graph.out_edges(treatment)))
    if chosen is not None:
        if wrong := [node for node in chosen if node in affected or node not in observed]:
            raise ValueError(
                f"`adjustment_set` names {listed(wrong)}. It takes only observed nodes that come before the "
                "outcome and that the treatment does not affect."
            )
        if path := _open_path(backdoor, treatment, outcome, set(chosen)):
            raise ValueError(
                f"`adjustment_set` leaves the back-door path {path} open. Change it, or leave it to the graph."
            )
        return list(chosen)
    before = (nx.ancestors(graph, treatment) | nx.ancestors(graph, outcome)) - affected
    valid = before.intersection(observed)
    if path := _open_path(backdoor, treatment, outcome, valid):
        raise ValueError(
            f"No adjustment identifies the effect of {treatment!r} on {outcome!r}: the back-door path {path} stays "
            f"open. Latent, or with no column: {listed([v for v in model if v in before - valid])}. Measure a node "
            "that closes it. A fitted model's query(do=) gives a number, but one that may rest on the model's form."
        )
    return [
        node
        for node in model
        if node in valid and not nx.is_d_separator(graph, {node}, {outcome}, valid - {node} | {treatment})
    ]


def _open_path(graph: nx.DiGraph, start: Hashable, end: Hashable, given: set[Hashable]) -> str:
    """Spell a shortest path that is open `given` some nodes, or return "" if they d-separate its ends."""
    # Bayes ball: a step is a node, and whether it was entered along an arrow.
    openers = given.union(*(nx.ancestors(graph, node) for node in given))
    steps = nx.DiGraph([((end, True), "end"), ((end, False), "end")])
    steps.add_node((start, False))
    for parent, child in graph.edges:
        if parent not in given:
            steps.add_edges_from(((parent, along), (child, True)) for along in (False, True))
        if child not in given:
            steps.add_edge((child, False), (parent, False))
        if child in openers:
            steps.add_edge((child, True), (parent, False))
    if not nx.has_path(steps, (start, False), "end"):
        return ""
    path = nx.shortest_path(steps, (start, False), "end")[1:-1]
    return repr(start) + "".join(f" {'->' if along else '<-'} {node!r}" for node, along in path)
