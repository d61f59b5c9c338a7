"""Interventions on a network: holding a node at a value, shifting it, or giving it another CPD."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from pgmpy.base import DAG
from pgmpy.factors.discrete import TabularCPD

from ..bases import Reals, Splines, States
from ..cpds import TIER, DeterministicCPD, DistributionCPD, FunctionCPD
from ..cpds.families import is_distribution
from ..engine import Term
from ..factors import MoTBFCPD
from ..factors.algebra import from_discrete, with_states
from ..factors.cpd import as_tabular
from ..inference.evidence import forced_position, read_do, read_evidence, warn_if_far
from ..inference.network import Network
from ..inference.question import Question
from ..projection.renaming import renamed
from .graph import CPD_TYPES, require_node

# The quantiles of a node's new values that are compared with the data. A model's tails may pass its data anyway.
_BULK = 0.1, 0.9


def is_cpd(value: Any) -> bool:
    """Whether a value of `do` is a CPD, or a distribution that stands for one with no parents."""
    return isinstance(value, CPD_TYPES) or is_distribution(value)


def is_shift(value: Any) -> bool:
    """Whether a value of `do` is a function of the value that its node would have had."""
    return callable(value) and not is_cpd(value)


def held_values(do: Mapping | None) -> dict[Hashable, Any]:
    """Return the part of `do` that holds nodes at plain values."""
    return {node: value for node, value in read_do(do).items() if not (is_cpd(value) or callable(value))}


def intervene(model: DAG, nodes: Any, inplace: bool) -> DAG:
    """Return the model under `nodes`: one node or several to be cut from their parents, or a dict of values."""
    single = isinstance(nodes, str) or not isinstance(nodes, Iterable) or nodes in model
    names = [require_node(model, node) for node in ([nodes] if single else nodes)]
    if not isinstance(nodes, Mapping):
        cpds = [
            _without_parents(model, node) for node in names if node in model._cpds and model.in_degree(node)
        ]
    else:
        cpds = intervention_cpds(model, nodes)
        if len(held_values(nodes)) < len(nodes):
            twin = checked_copy(model, cpds, nodes)
            if not inplace:
                return twin
    return rewire(model if inplace else model.copy(), cpds, names)


def intervention_cpds(model: DAG, do: Mapping, rounded: bool = True) -> list[Any]:
    """Return the CPDs that carry out `do`. If `rounded`, a shift gets its node's value as it is recorded."""
    network, cpds = model._network(), []
    for node, value in do.items():
        axis = network.axis(node)
        if is_cpd(value):
            cpds.append(_soft_cpd(network, node, value))
        elif is_shift(value):
            natural = f"{node} (natural)"
            while natural in model or any(natural == cpd.variable for cpd in cpds):
                natural += "'"
            states = {node: axis.names} if isinstance(axis, States) else None
            steps = axis.recording if not states and rounded and axis.recording.unit else None
            shift = DeterministicCPD(node, partial(_shifted, value, node, natural, steps), [natural], states)
            cpds += [renamed(model._cpds[node], {node: natural}), shift]
        else:
            cpds.append(_point_mass(network, node, value))
    return cpds


def rewire(model: DAG, cpds: list[Any], cut: Iterable[Hashable]) -> DAG:
    """Remove the edges into `cut`, give `model` the CPDs with their edges, and return it. New nodes are latent."""
    added = [cpd.variable for cpd in cpds if cpd.variable not in model]
    model.remove_edges_from([(parent, node) for node in cut for parent in model.pred[node]])
    model.add_nodes_from(added)
    model.with_role("latents", added, inplace=True)
    model.add_edges_from([(parent, cpd.variable) for cpd in cpds for parent in cpd.variables[1:]])
    model._cpds.update({cpd.variable: cpd for cpd in cpds})
    return model


def checked_copy(model: DAG, cpds: list[Any], do: Mapping) -> DAG:
    """Return a copy with the CPDs that carry out `do`, unless it is no valid model of the same variables."""
    twin, before, held = rewire(model.copy(), cpds, do), model._network(), held_values(do)
    try:
        after = twin._network()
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
            warn_if_far(before, {node: np.quantile(after.prior[node][:TIER], _BULK)}, stacklevel=5)
    return twin


def _without_parents(model: DAG, node: Hashable) -> TabularCPD | MoTBFCPD:
    """Return a table averaged over its parents' states, as in pgmpy, or any other node's marginal."""
    cpd = model._cpds[node]
    if isinstance(cpd, TabularCPD):
        return cpd.marginalize(cpd.variables[1:], inplace=False)
    network = model._network()
    return _root_cpd(Question(network, [node], read_evidence(network, None)).joint())


def _soft_cpd(network: Network, node: Hashable, value: Any) -> Any:
    """Return the CPD of a soft intervention, with the node's states in their old order where that can be done."""
    cpd, axis = DistributionCPD(node, value) if is_distribution(value) else value.copy(), network.axes[node]
    if cpd.variable != node:
        raise ValueError(f"`do` gives {node!r} a CPD of {cpd.variable!r}. Give it one of {node!r}.")
    for parent in cpd.variables[1:]:
        network.axis(parent)
    if isinstance(axis, States) and isinstance(cpd, FunctionCPD):
        cpd.state_names.setdefault(node, list(axis.names))
    elif isinstance(axis, States) and isinstance(cpd, TabularCPD):
        return as_tabular(MoTBFCPD(node, [with_states(from_discrete(cpd), node, axis)]))
    return cpd


class _ShiftError(ValueError):
    """The function of a shift has failed."""


def _shifted(fn: Callable, node: Hashable, natural: Hashable, steps: Any, parents: Mapping) -> Any:
    """Return `fn` of a node's natural value, which is first rounded to any `steps` of its recording."""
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


def _constant(value: float, parents: Mapping) -> float:
    return value


def _point_mass(network: Network, node: Hashable, value: Any) -> Any:
    """Return the CPD of a node that is held at a value."""
    at, axis = forced_position(network, node, value), network.axes[node]
    if isinstance(axis, Reals) or not (isinstance(axis, States) or axis.holds(at)):
        return DeterministicCPD(node, partial(_constant, at))
    if not isinstance(axis, States):
        # The old atoms stay, since the children's CPDs refer to them.
        recording = replace(axis.recording, atoms=tuple(sorted({*axis.recording.atoms, at})))
        axis = Splines([axis.lower, axis.upper], 0, recording=recording)
        at = 1 + recording.atoms.index(at)
    return _root_cpd(Term((node,), (axis,), (np.arange(axis.size) == at).astype(float)))


def _root_cpd(term: Term) -> TabularCPD | MoTBFCPD:
    coefs = np.maximum(term.coefs, 0.0) if isinstance(term.axes[0], States) else term.coefs
    return as_tabular(MoTBFCPD(term.variables[0], [term.with_coefs(coefs)]))
