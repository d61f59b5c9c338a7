"""A model's CPDs as inference takes them: checked, converted to polynomials, and kept until the model changes."""

from collections.abc import Hashable
from copy import copy
from typing import Any

import networkx as nx
from pgmpy.factors.continuous import LinearGaussianCPD
from pgmpy.factors.discrete import TabularCPD
from pgmpy.utils import compat_fns

from ..bases import States
from ..engine import Integrator
from ..factors import MoTBFCPD
from ..inference.network import Network, check_parents, proper_terms
from ..known import KNOWN_TYPES, convert
from .graph import GraphWithCPDs


def _fingerprint(cpd: Any) -> Any:
    """Return what changes when a CPD is edited in place."""
    if isinstance(cpd, LinearGaussianCPD):
        return list(cpd.beta), cpd.std, list(cpd.evidence)
    if isinstance(cpd, KNOWN_TYPES):
        return type(cpd), cpd.fn, cpd.variables, [list(names) for names in cpd.state_names.values()]
    if isinstance(cpd, TabularCPD):
        return (
            compat_fns.tobytes(cpd.values),
            cpd.values.shape,
            list(cpd.variables),
            [list(names) for names in cpd.state_names.values()],
        )
    return cpd.terms


class CheckedGraph(GraphWithCPDs):
    """The `check_model` of a `HybridBayesianNetwork`, and what follows from its CPDs."""

    # What the hand-written CPDs were converted from, and the polynomials.
    _conversion: tuple[Any, dict[Hashable, MoTBFCPD]] = None, {}

    def compiled(self, exact: bool = False) -> Network:
        """Return the checked network that inference works on, made anew only if the model has changed."""
        # networkx empties this cache whenever a node or an edge changes.
        cache = self.__networkx_cache__
        state = self.tolerance, self.max_memory, [_fingerprint(cpd) for cpd in self._cpds.values()]
        if cache.get("motbf_state") != state:
            for node in self:
                self._check_cpd(node)
            network = Network(self, self._tables(), Integrator(self.tolerance, self.max_memory))
            strict = copy(network)
            strict.integrator = Integrator(0.0, self.max_memory)
            cache.update(motbf_state=state, motbf_networks=(network, strict))
        return cache["motbf_networks"][exact]

    def _check_cpd(self, node: Hashable) -> None:
        cpd, parents = self._cpds.get(node), list(self.predecessors(node))
        if isinstance(cpd, KNOWN_TYPES):
            check_parents(node, cpd.variables[1:], parents)
        else:
            proper_terms(node, cpd, parents)

    def _tables(self) -> dict[Hashable, Any]:
        """Return the CPDs, with hand-written ones as polynomials if all their ancestors have CPDs."""
        tables = {cpd.variable: cpd for cpd in self.cpds if not isinstance(cpd, KNOWN_TYPES)}
        if len(tables) == len(self.cpds):
            return tables
        ready, state = self._convertible()
        if self._conversion[0] != state:
            for node in ready:
                self._check_cpd(node)
            self._conversion = state, convert(ready, self.tolerance)
        return {**tables, **self._conversion[1]}

    def _convertible(self) -> tuple[dict[Hashable, Any], Any]:
        """Return the CPDs whose ancestors all have one, parents first, and all that their conversion depends on."""
        ready = {}
        for node in nx.topological_sort(self):
            if node in self._cpds and all(parent in ready for parent in self.predecessors(node)):
                ready[node] = self._cpds[node]
        return ready, (self.tolerance, {node: _fingerprint(cpd) for node, cpd in ready.items()})

    def to_motbf(self) -> Any:
        """Return a copy in which each hand-written CPD is the `MoTBFCPD` that queries use in its place.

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
        self.check_model()
        twin, tables = self.copy(), self._tables()
        twin._cpds = {node: tables[node].copy() for node in twin._cpds}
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

    def _own_axes(self) -> dict[Hashable, Any]:
        """Return the axis of each node that has a CPD, whether or not the model is complete."""
        return {
            cpd.variable: cpd.axes[cpd.variable]
            if isinstance(cpd, MoTBFCPD)
            else States(cpd.state_names.get(cpd.variable, list(range(cpd.variable_card))))
            for cpd in self._tables().values()
        }

    @property
    def states(self) -> dict[Hashable, list[Hashable]]:
        """The states of each discrete node."""
        return {node: list(axis.names) for node, axis in self._own_axes().items() if isinstance(axis, States)}

    @property
    def domains(self) -> dict[Hashable, tuple[float, float]]:
        """The least and greatest value of each continuous node."""
        return {node: axis.domain for node, axis in self._own_axes().items() if not isinstance(axis, States)}

    def get_cardinality(self, node: Hashable | None = None) -> Any:
        """Return the number of states of a discrete `node`, or a dict for all of them."""
        sizes = {other: len(names) for other, names in self.states.items()}
        if node is not None and self._require(node) not in sizes:
            raise ValueError(f"{node!r} has no states: it is continuous, or has no CPD yet.")
        return sizes if node is None else sizes[node]

    def copy(self) -> Any:
        """Return an independent model with the same graph, roles, settings and CPDs."""
        twin = super().copy()
        twin._conversion = self._conversion
        return twin
