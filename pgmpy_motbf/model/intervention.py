"""Interventions on a network: holding a node at a value, shifting it, or giving it another CPD."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from pgmpy.factors.discrete import TabularCPD

from ..bases import Reals, Splines, States
from ..cpds import TIER, DeterministicCPD, DistributionCPD, FunctionCPD
from ..cpds.families import is_distribution
from ..engine import Term
from ..factors import MoTBFCPD
from ..factors.algebra import from_discrete, with_states
from ..factors.cpd import as_tabular
from ..inference.evidence import read_evidence, warn_if_far
from ..inference.intervention import forced_position, read_do
from ..inference.network import Network
from ..inference.question import Question
from ..projection.renaming import renamed
from .checking import CheckedGraph
from .graph import CPD_TYPES


def is_cpd(value: Any) -> bool:
    """Whether a value of `do` is a CPD, or a distribution that stands for one with no parents."""
    return isinstance(value, CPD_TYPES) or is_distribution(value)


def is_shift(value: Any) -> bool:
    """Whether a value of `do` is a function of the value that its node would have had."""
    return callable(value) and not is_cpd(value)


def held_values(do: Mapping | None) -> dict[Hashable, Any]:
    """Return the part of `do` that holds nodes at plain values."""
    return {node: value for node, value in read_do(do).items() if not (is_cpd(value) or callable(value))}


class Intervention(CheckedGraph):
    """The `do` of a `HybridBayesianNetwork`."""

    def do(self, nodes: Hashable | Iterable[Hashable] | Mapping, inplace: bool = False) -> Any:
        """Intervene on `nodes`, and return a model that is still complete.

        Parameters
        ----------
        nodes : node, list or dict
            In a dict, a state or a number holds its node there. A CPD, or a scipy distribution, replaces the node's
            own, and its parents replace the node's. A function shifts the node: the old CPD passes to a new latent
            such as "x (natural)", of which the node is that function.
            Nodes that are only named lose their parents. A ``TabularCPD`` is then averaged over its parents' states,
            as in pgmpy, and any other node keeps the marginal that it had.
        inplace : bool

        Examples
        --------
        >>> from pgmpy_motbf import GaussianCPD, HybridBayesianNetwork
        >>> model = HybridBayesianNetwork([("x", "y")])
        >>> model.add_cpds(GaussianCPD("x", [0], 1), GaussianCPD("y", [1, 2], 2, ["x"]))
        >>> sorted(model.do({"y": lambda y: y + 1}).edges)
        [('x', 'y (natural)'), ('y (natural)', 'y')]
        """
        single = isinstance(nodes, str) or not isinstance(nodes, Iterable) or nodes in self
        named: Any = [nodes] if single else nodes
        names = [self._require(node) for node in named]
        if isinstance(nodes, Mapping):
            cpds = self._replacements(nodes)
            if len(held_values(nodes)) < len(nodes):
                changed = self._checked_with(cpds, nodes)
                return self._rewired(cpds, names) if inplace else changed
        else:
            cpds = [self._orphaned(node) for node in names if node in self._cpds and self.in_degree(node)]
        return (self if inplace else self.copy())._rewired(cpds, names)

    def intervened(self, do: Mapping | None) -> tuple[Any, dict[Hashable, Any]]:
        """Return the model on which inference answers under `do`, and the values that it is to hold there.

        Holding a value needs no new model, so without a shift or a CPD in `do` it is this one.
        """
        held = held_values(do)
        return self.do(do) if do and len(held) < len(do) else self, held

    def _replacements(self, do: Mapping, rounded: bool = True) -> list[Any]:
        """Return the CPDs that carry out `do`. If `rounded`, a shift gets its node's value as it is recorded."""
        network, cpds = self.compiled(), []
        for node, value in do.items():
            axis = network.axis(node)
            if is_cpd(value):
                cpds.append(_replacement(node, axis, value))
                for parent in cpds[-1].variables[1:]:
                    network.axis(parent)
            elif is_shift(value):
                natural = f"{node} (natural)"
                while natural in self or any(natural == cpd.variable for cpd in cpds):
                    natural += "'"
                cpds += [
                    renamed(self._cpds[node], {node: natural}),
                    _shift(node, natural, axis, value, rounded),
                ]
            else:
                cpds.append(_held(network, node, value))
        return cpds

    def _rewired(self, cpds: list[Any], nodes: Iterable[Hashable]) -> Any:
        """Cut the edges into `nodes`, take new CPDs with the edges that they need, and return the model."""
        added = [cpd.variable for cpd in cpds if cpd.variable not in self]
        self.remove_edges_from(list(self.in_edges(nodes)))
        self.add_nodes_from(added)
        self.with_role("latents", added, inplace=True)
        self.add_edges_from([(parent, cpd.variable) for cpd in cpds for parent in cpd.variables[1:]])
        self._cpds.update({cpd.variable: cpd for cpd in cpds})
        return self

    def _checked_with(self, cpds: list[Any], do: Mapping) -> Any:
        """Return a copy with the CPDs that carry out `do`, unless it is no valid model of the same variables."""
        model, before, held = self.copy()._rewired(cpds, do), self.compiled(), held_values(do)
        try:
            after = model.compiled()
        except ValueError as error:
            # The advice for a CPD's function is not that for a shift.
            raise (error.__cause__ if isinstance(error.__cause__, _ShiftError) else error) from None
        for node in (node for node in do if node not in held):
            old, new = before.axes[node], after.axes[node]
            if isinstance(old, States) or isinstance(new, States):
                if old != new:
                    kind = f"the states {old}, in this order" if isinstance(old, States) else "numbers"
                    raise ValueError(f"The CPD in `do` must give {node!r} {kind}; it gives {new}.")
            elif node in before.seen:
                # The model's own tails may pass the data, so only the bulk of the new values counts.
                warn_if_far(before, {node: np.quantile(after.prior[node][:TIER], [0.1, 0.9])}, stacklevel=4)
        return model

    def _orphaned(self, node: Hashable) -> TabularCPD | MoTBFCPD:
        cpd = self._cpds[node]
        if isinstance(cpd, TabularCPD):
            return cpd.marginalize(cpd.variables[1:], inplace=False)
        network = self.compiled()
        return _root(Question(network, [node], read_evidence(network, None)).joint())


def _replacement(node: Hashable, axis: Any, value: Any) -> Any:
    """Return the CPD of a soft intervention, with the node's states in their old order where that can be done."""
    cpd = DistributionCPD(node, value) if is_distribution(value) else value.copy()
    if cpd.variable != node:
        raise ValueError(f"`do` gives {node!r} a CPD of {cpd.variable!r}. Give it one of {node!r}.")
    if isinstance(axis, States) and isinstance(cpd, FunctionCPD):
        cpd.state_names.setdefault(node, list(axis.names))
    elif isinstance(axis, States) and isinstance(cpd, TabularCPD):
        return as_tabular(MoTBFCPD(node, [with_states(from_discrete(cpd), node, axis)]))
    return cpd


class _ShiftError(ValueError):
    """The function of a shift has failed."""


def _shifted(fn: Callable, node: Hashable, natural: Hashable, steps: Any, parents: Mapping) -> Any:
    value = parents[natural]
    if steps:
        value = steps.origin + steps.unit * np.rint((value - steps.origin) / steps.unit)
    try:
        return fn(value)
    except Exception as error:
        raise _ShiftError(
            f"The shift of {node!r} failed with {type(error).__name__}: {error}. It gets the value that {node!r} "
            "would have had: one state, or an array of numbers (so use NumPy's functions, such as np.minimum)."
        ) from error


def _shift(node: Hashable, natural: Hashable, axis: Any, fn: Callable, rounded: bool) -> DeterministicCPD:
    """Return the CPD of a node that is a function of its `natural` value."""
    if isinstance(axis, States):
        return DeterministicCPD(
            node, partial(_shifted, fn, node, natural, None), [natural], {node: axis.names}
        )
    steps = axis.recording if rounded and axis.recording.unit else None
    return DeterministicCPD(node, partial(_shifted, fn, node, natural, steps), [natural])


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
