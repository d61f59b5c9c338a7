"""Samples from a network, and interventions on it."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from pgmpy.factors.discrete import TabularCPD

from ..bases import Reals, Splines, States
from ..cpds import DeterministicCPD
from ..data import decode, frame, in_dtype
from ..engine import Term
from ..estimators.record import DTYPE
from ..factors import MoTBFCPD
from ..factors.cpd import as_tabular
from ..inference.ancestral import check_count
from ..inference.evidence import read_evidence
from ..inference.intervention import forced_position, read_situation
from ..inference.network import Network
from ..inference.posterior import draw_posterior
from ..inference.question import Question
from .checking import CheckedGraph


class Simulation(CheckedGraph):
    """The `simulate` and `do` methods of a `HybridBayesianNetwork`."""

    def simulate(
        self,
        n_samples: int = 10,
        do: Mapping | None = None,
        evidence: Mapping | None = None,
        virtual_evidence: Iterable | None = None,
        *,
        include_latents: bool = False,
        seed: int | np.random.Generator | None = None,
        show_progress: bool = True,
    ) -> pd.DataFrame:
        """Draw independent rows from the network: from the posterior, if there is evidence.

        Parameters
        ----------
        n_samples : int
        do : dict, optional
            A state or a number for each variable that is set by force.
        evidence, virtual_evidence : optional
            As in `VariableElimination.query`. Rare evidence takes no longer than common evidence.
        include_latents : bool
        seed : int or numpy.random.Generator, optional
        show_progress : bool
            Accepted as in pgmpy; no bar is shown.

        Examples
        --------
        >>> import sympy
        >>> from pgmpy_motbf import HybridBayesianNetwork
        >>> x, y = sympy.symbols("x y")
        >>> model = HybridBayesianNetwork([("x", "y")])
        >>> model.add_cpds(
        ...     MoTBFCPD.from_sympy("x", 1, domains={"x": (0, 1)}),
        ...     MoTBFCPD.from_sympy("y", 1 + x * (2 * y - 1), ["x"], {"x": (0, 1), "y": (0, 1)}),
        ... )
        >>> rows = model.simulate(10_000, evidence={"y": 0.0}, seed=0)
        >>> round(float(rows["x"].mean()), 2)
        0.33
        """
        check_count(n_samples)
        network, seen = read_situation(self.compiled(), evidence, virtual_evidence, do)
        drawn = draw_posterior(network, seen, n_samples, np.random.default_rng(seed))
        hidden, columns = () if include_latents else self.latents, {}
        for node in self:
            axis, values = network.axes[node], drawn.pop(node)
            if not (isinstance(axis, States) or node in seen.points):
                values = axis.recording.round(values)
            if node not in hidden:
                columns[node] = in_dtype(decode(values, axis), self.nodes[node].get(DTYPE))
        return frame(columns)

    def do(self, nodes: Hashable | Iterable[Hashable] | Mapping, inplace: bool = False) -> Any:
        """Cut the edges into `nodes`, and return a model that is still complete.

        Parameters
        ----------
        nodes : node, list or dict
            With a dict, each node is held at its value. Otherwise a ``TabularCPD`` is averaged over its
            parents' states, as in pgmpy, and any other node keeps the marginal that it had.
        inplace : bool
        """
        single = isinstance(nodes, str) or not isinstance(nodes, Iterable) or nodes in self
        named: Any = [nodes] if single else nodes
        names = [self._require(node) for node in named]
        if isinstance(nodes, Mapping):
            cpds = [_held(self.compiled(), node, value) for node, value in nodes.items()]
        else:
            cpds = [self._orphaned(node) for node in names if node in self._cpds and self.in_degree(node)]
        model = self if inplace else self.copy()
        model.remove_edges_from(list(model.in_edges(names)))
        model._cpds.update({cpd.variable: cpd for cpd in cpds})
        return model

    def _orphaned(self, node: Hashable) -> TabularCPD | MoTBFCPD:
        cpd = self._cpds[node]
        if isinstance(cpd, TabularCPD):
            return cpd.marginalize(cpd.variables[1:], inplace=False)
        network = self.compiled()
        return _root(Question(network, [node], read_evidence(network, None)).joint())


def _constant(value: float, parents: Mapping) -> float:
    return value


def _held(network: Network, node: Hashable, value: Any) -> Any:
    """Return the CPD of a node that is held at a value."""
    at, axis = forced_position(network, node, value), network.axes[node]
    if isinstance(axis, Reals) or not (isinstance(axis, States) or axis.holds(at)):
        return DeterministicCPD(node, partial(_constant, at))
    if not isinstance(axis, States):
        # The old atoms stay, since the children's CPDs refer to them.
        recording = replace(axis.recording, atoms=tuple(sorted({*axis.recording.atoms, at})))
        axis = Splines([axis.lower, axis.upper], 0, recording=recording)
        at = 1 + recording.atoms.index(at)
    return _root(Term((node,), (axis,), (np.arange(axis.size) == at).astype(float)))


def _root(term: Term) -> TabularCPD | MoTBFCPD:
    coefs = np.maximum(term.coefs, 0.0) if isinstance(term.axes[0], States) else term.coefs
    return as_tabular(MoTBFCPD(term.variables[0], [term.with_coefs(coefs)]))
