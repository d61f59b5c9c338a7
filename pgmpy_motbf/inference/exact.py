"""Inference behind pgmpy's own classes and signatures."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from inspect import unwrap
from itertools import combinations
from typing import Any

import networkx as nx
from networkx.algorithms.approximation import treewidth_min_fill_in
from pgmpy import inference as stock

from .base import HybridInference, read_order
from .most_probable import max_marginal, most_probable
from .network import Network
from .part import Diagnostics


class ExactInference(HybridInference):
    """What the two exact classes share beside `query`."""

    def max_marginal(
        self,
        variables: Iterable[Hashable] | None = None,
        evidence: Mapping | None = None,
        elimination_order: str | Sequence[Hashable] | None = "MinFill",
        show_progress: bool = True,
    ) -> float:
        """Return the posterior probability, or density, of the values that `map_query` finds.

        If every unknown is discrete, this is pgmpy's number: other variables are maximised out, not summed.
        """
        question = self._question(variables, evidence, or_all=True)
        return self._noted(question, max_marginal(question, read_order(question, elimination_order)))


class VariableElimination(ExactInference, stock.VariableElimination):
    """Posteriors in a hybrid network. pgmpy's own class becomes this one when given such a network.

    Examples
    --------
    >>> import sympy
    >>> from pgmpy.inference import VariableElimination
    >>> from pgmpy_motbf import HybridBayesianNetwork, MoTBFCPD
    >>> p = sympy.Symbol("p")
    >>> model = HybridBayesianNetwork([("p", "toss")])
    >>> model.add_cpds(
    ...     MoTBFCPD.from_sympy("p", 1, domains={"p": (0, 1)}),
    ...     MoTBFCPD.from_sympy(
    ...         "toss", {"heads": p, "tails": 1 - p}, ["p"], {"p": (0, 1)}, {"toss": ["heads", "tails"]}
    ...     ),
    ... )
    >>> round(VariableElimination(model).query(["p"], evidence={"toss": "heads"}).mean(), 6)
    0.666667
    """

    def query(
        self,
        variables: Iterable[Hashable],
        evidence: Mapping | None = None,
        virtual_evidence: Iterable | None = None,
        elimination_order: str | Sequence[Hashable] | None = "greedy",
        joint: bool = True,
        show_progress: bool = True,
        *,
        do: Mapping | None = None,
    ) -> Any:
        """Return the posterior of `variables`.

        Parameters
        ----------
        variables : list
        evidence : dict, optional
            For each observed variable a state, a list of states, a number or a ``pandas.Interval``.
        virtual_evidence : list, optional
            Likelihoods of single variables: ``TabularCPD``, ``DiscreteFactor`` or `MoTBFFactor`.
        elimination_order : str or list
            "greedy" takes the cheapest of "MinWeight", "MinNeighbors", "MinFill" and "WeightedMinFill".
        joint : bool
            Return one joint factor, or a dict of marginals.
        show_progress : bool
            Accepted as in pgmpy; a query shows no bar.
        do : dict, optional
            For each variable that is set by force, not observed: a state or a number; a function of the value that
            it would have had; or a CPD in place of its own.

        Returns
        -------
        DiscreteFactor if all `variables` are discrete, else MoTBFFactor; or a dict of them.
        """
        question = self._question(variables, evidence, virtual_evidence, do)
        return self._query(question, elimination_order, joint)

    def map_query(
        self,
        variables: Iterable[Hashable] | None = None,
        evidence: Mapping | None = None,
        virtual_evidence: Iterable | None = None,
        elimination_order: str | Sequence[Hashable] | None = "MinFill",
        show_progress: bool = True,
        *,
        do: Mapping | None = None,
    ) -> dict[Hashable, Any]:
        """Return the mode of the joint posterior of `variables`: by default, of all that are unobserved.

        The other variables are integrated out first. The mode is exact for discrete variables or a single
        continuous one; otherwise it is the best of a grid, refined by gradient ascent. The arguments are
        those of `query`.
        """
        question = self._question(variables, evidence, virtual_evidence, do, or_all=True)
        return self._noted(question, most_probable(question, read_order(question, elimination_order)))

    def induced_graph(self, elimination_order: Sequence[Hashable]) -> nx.Graph:
        """Return the graph that eliminating all nodes in this order induces."""
        return _induced_graph(self._network, elimination_order)


class BeliefPropagation(ExactInference, stock.BeliefPropagation):
    """All marginals in two passes, by Shenoy-Shafer propagation on a binary join tree.

    A query plans its own tree for the nodes that it needs. The beliefs of a tree for the whole model are
    worked out only when they are read.
    """

    @property
    def junction_tree(self) -> nx.Graph:
        """A junction tree of the whole model, whose nodes are tuples of variables."""
        return _junction_tree(self._network)

    @property
    def clique_beliefs(self) -> dict[tuple, Any]:
        """The joint prior of each clique."""
        return {clique: self.query(clique) for clique in self.junction_tree}

    @property
    def sepset_beliefs(self) -> dict[frozenset, Any]:
        """The joint prior of what each pair of neighbouring cliques shares."""
        return {frozenset((a, b)): self.query([v for v in a if v in b]) for a, b in self.junction_tree.edges}

    def calibrate(self) -> None:
        """Check the model. Queries and beliefs need no other preparation."""
        self.model.check_model()

    def max_calibrate(self) -> None:
        """Refuse: a maximum of polynomials over one variable is no polynomial in the others."""
        raise NotImplementedError(
            "A hybrid network has no max-calibrated beliefs, since polynomials are not closed under "
            "maximisation. Use `map_query` or `max_marginal`."
        )

    def query(
        self,
        variables: Iterable[Hashable],
        evidence: Mapping | None = None,
        virtual_evidence: Iterable | None = None,
        joint: bool = True,
        show_progress: bool = True,
        *,
        do: Mapping | None = None,
    ) -> Any:
        """Return the posterior of `variables`; the arguments are those of `VariableElimination.query`."""
        return self._query(self._question(variables, evidence, virtual_evidence, do), "greedy", joint)

    def map_query(
        self,
        variables: Iterable[Hashable] | None = None,
        evidence: Mapping | None = None,
        virtual_evidence: Iterable | None = None,
        show_progress: bool = True,
        *,
        do: Mapping | None = None,
    ) -> dict[Hashable, Any]:
        """Return the mode of the joint posterior of `variables`, as `VariableElimination.map_query` does."""
        question = self._question(variables, evidence, virtual_evidence, do, or_all=True)
        return self._noted(question, most_probable(question))


class CausalInference(stock.CausalInference):
    """pgmpy's class, with a `query` that works on hybrid networks. Its other methods are unchanged.

    Attributes
    ----------
    diagnostics_ : Diagnostics or None
        The `method` of the last answer and its estimated `error`.
    """

    def __init__(self, model: Any) -> None:
        unwrap(stock.CausalInference.__init__)(self, model)
        self.diagnostics_: Diagnostics | None = None

    def query(
        self,
        variables: Iterable[Hashable],
        do: Mapping | None = None,
        evidence: Mapping | None = None,
        adjustment_set: Iterable[Hashable] | None = None,
        inference_algo: Any = "ve",
        show_progress: bool = True,
        **kwargs: Any,
    ) -> Any:
        """Return the distribution of `variables` when `do` is set by force and `evidence` is then seen.

        `do` is as in `VariableElimination.query`. The forced variables lose their CPDs, which is what any valid
        `adjustment_set` amounts to, so that argument has no effect. `inference_algo` is "ve", "bp" or an inference
        object for the model, whose ``query`` gets any further arguments.
        """
        if inference_algo in ("ve", "bp"):
            inference_algo = VariableElimination(self.model)
        if not isinstance(inference_algo, HybridInference) or inference_algo.model is not self.model:
            raise ValueError(
                f"`inference_algo` must be 've', 'bp' or an object for this model; got {inference_algo!r}."
            )
        answer = inference_algo.query(variables, evidence=evidence, do=do, **kwargs)  # type: ignore[attr-defined]
        self.diagnostics_ = inference_algo.diagnostics_
        return answer


def _moral_graph(network: Network) -> nx.Graph:
    """Return the graph that joins every two members of a family."""
    graph = nx.empty_graph(network.order)
    for node, parents in network.parents.items():
        graph.add_edges_from(combinations((node, *parents), 2))
    return graph


def _induced_graph(network: Network, order: Sequence[Hashable]) -> nx.Graph:
    """Return the moral graph with the edges that eliminating the nodes in `order` adds."""
    if set(order) != set(network.order):
        raise ValueError("Set of variables in elimination order different from variables in model")
    graph, gone = _moral_graph(network), set()
    for node in order:
        gone.add(node)
        graph.add_edges_from(combinations([other for other in graph[node] if other not in gone], 2))
    return graph


def _junction_tree(network: Network) -> nx.Graph:
    """Return a junction tree, or a forest, whose nodes are tuples of variables."""
    tree = treewidth_min_fill_in(_moral_graph(network))[1]
    for bag in list(tree):
        larger = next((other for other in tree[bag] if bag < other), None)
        if larger:
            tree.add_edges_from((larger, other) for other in list(tree[bag]) if other != larger)
            tree.remove_node(bag)
    tree.remove_edges_from([(a, b) for a, b in tree.edges if not a & b])
    return nx.relabel_nodes(tree, {bag: tuple(sorted(bag, key=network.rank.__getitem__)) for bag in tree})
