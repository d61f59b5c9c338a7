"""A model's CPDs as inference takes them: checked, and kept until the model changes."""

from collections.abc import Hashable, Iterable
from contextlib import suppress
from copy import copy
from typing import Any

import networkx as nx
import numpy as np
from pgmpy.factors.continuous import LinearGaussianCPD
from pgmpy.factors.discrete import TabularCPD
from pgmpy.utils import compat_fns

from ..bases import Reals, States
from ..cpds import FunctionCPD
from ..engine import Integrator
from ..factors import MoTBFCPD
from ..inference.network import LAW_TYPES, Answers, Network, checked_network
from ..projection.cpds import tabulate
from ..projection.regression import RegressionCPD
from .graph import GraphWithCPDs


def _fingerprint(cpd: Any) -> Any:
    """Return what changes when a CPD is edited in place."""
    if isinstance(cpd, LinearGaussianCPD):
        return (
            np.asarray(cpd.beta).tobytes(),
            cpd.std if type(cpd.std) is float else np.asarray(cpd.std).tobytes(),
            [*cpd.evidence],
        )
    if isinstance(cpd, FunctionCPD):
        return type(cpd), cpd.fn, cpd.variables, [list(names) for names in cpd.state_names.values()]
    if isinstance(cpd, TabularCPD):
        return (
            compat_fns.tobytes(cpd.values),
            cpd.values.shape,
            list(cpd.variables),
            [list(names) for names in cpd.state_names.values()],
        )
    return cpd.law if isinstance(cpd, RegressionCPD) else cpd.terms


class CheckedGraph(GraphWithCPDs):
    """The `check_model` of a `HybridBayesianNetwork`, and what follows from its CPDs."""

    def compiled(self, exact: bool = False) -> Network:
        """Return the checked network that inference works on, made anew only if the model has changed."""
        # networkx empties this cache whenever a node or an edge changes.
        cache = self.__networkx_cache__
        state = self.tolerance, self.max_memory, [_fingerprint(cpd) for cpd in self._cpds.values()]
        if cache.get("motbf_state") != state:
            network = checked_network(self, self._cpds, Integrator(self.tolerance, self.max_memory))
            strict = copy(network)
            strict.integrator, strict.exact, strict.answers = (
                Integrator(0.0, self.max_memory),
                True,
                Answers(),
            )
            cache.update(motbf_state=state, motbf_networks=(network, strict))
        return cache["motbf_networks"][exact]

    def to_motbf(self) -> Any:
        """Return a copy in which each CPD that keeps its law is an `MoTBFCPD`, over the range of its prior.

        One that cannot be brought within the model's `tolerance`, as is usual for a formula, comes with a warning
        that gives its error. Queries do not need this copy, and are more accurate without it.

        Examples
        --------
        >>> from scipy.stats import uniform
        >>> from pgmpy_motbf import DistributionCPD, HybridBayesianNetwork
        >>> model = HybridBayesianNetwork()
        >>> model.add_node("x")
        >>> model.add_cpds(DistributionCPD("x", uniform(0, 4)))
        >>> round(float(model.to_motbf().get_cpds("x").pdf(1.0)), 9)
        0.25
        """
        return self._with_tables(self.nodes)

    def _with_tables(self, nodes: Iterable[Hashable]) -> Any:
        network, twin = self.compiled(), self.copy()
        cpds = {node: twin._cpds[node] for node in nodes}
        twin._cpds.update(tabulate(network.laws, network.prior, network.terms, cpds, self.tolerance))
        return twin

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "__networkx_cache__": {}}

    def check_model(self) -> bool:
        """Return True, or raise a ValueError that names a CPD and what is wrong with it.

        Each node needs a CPD that is never negative, integrates to one for every value of its parents, and
        agrees with the graph and with its parents' states and domains.
        """
        self.compiled()
        return True

    def _ready(self) -> Network:
        """Return the network of the nodes that have a CPD, as all their ancestors do."""
        if self._cpds.keys() >= self.nodes.keys():
            with suppress(ValueError):
                return self.compiled()
        ready: dict[Hashable, Any] = {}
        for node in nx.topological_sort(self):
            if (
                node in self._cpds
                and set(self._cpds[node].variables[1:]) == set(self.pred[node]) <= ready.keys()
            ):
                ready[node] = self._cpds[node]
        graph = nx.DiGraph(nx.subgraph_view(self, filter_node=ready.__contains__).edges)
        graph.add_nodes_from(ready)
        return checked_network(graph, ready, Integrator(self.tolerance, self.max_memory))

    def _own_axes(self) -> dict[Hashable, Any]:
        """Return the axis of each node that has a CPD, whether or not the model is complete."""
        laws = any(isinstance(cpd, LAW_TYPES) for cpd in self._cpds.values())
        known = self._ready().axes if laws else {}
        return {
            cpd.variable: known[cpd.variable]
            if isinstance(cpd, LAW_TYPES)
            else cpd.axes[cpd.variable]
            if isinstance(cpd, MoTBFCPD)
            else States(cpd.state_names.get(cpd.variable, list(range(cpd.variable_card))))
            for cpd in self.cpds
            if cpd.variable in known or not isinstance(cpd, LAW_TYPES)
        }

    @property
    def states(self) -> dict[Hashable, list[Hashable]]:
        """The states of each discrete node."""
        return {node: list(axis.names) for node, axis in self._own_axes().items() if isinstance(axis, States)}

    @property
    def domains(self) -> dict[Hashable, tuple[float, float]]:
        """The least and greatest value of each continuous node.

        Where a distribution or a formula has no bound, it is about nine standard deviations out in the prior.
        Evidence and interventions may go further.
        """
        axes = {node: axis for node, axis in self._own_axes().items() if not isinstance(axis, States)}
        network = self._ready() if any(isinstance(axis, Reals) for axis in axes.values()) else None
        return {
            v: network.domain(v) if network and isinstance(axis, Reals) else axis.domain
            for v, axis in axes.items()
        }

    def get_cardinality(self, node: Hashable | None = None) -> Any:
        """Return the number of states of a discrete `node`, or a dict for all of them."""
        sizes = {other: len(names) for other, names in self.states.items()}
        if node is not None and self._require(node) not in sizes:
            raise ValueError(f"{node!r} has no states: it is continuous, or has no CPD yet.")
        return sizes if node is None else sizes[node]
