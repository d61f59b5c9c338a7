"""Samples from a network, and interventions on it."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from pgmpy.factors.discrete import DiscreteFactor, TabularCPD

from ..bases import Reals, Splines, States
from ..cpds import DeterministicCPD
from ..data import as_frame, decode, encode, frame, in_dtype
from ..engine import Term
from ..estimators.record import DTYPE
from ..factors import MoTBFCPD, MoTBFFactor
from ..factors.cpd import as_tabular
from ..inference.ancestral import Draws, check_count, draw_forward
from ..inference.evidence import Evidence, read_evidence
from ..inference.intervention import forced_position, read_situation
from ..inference.network import Network
from ..inference.posterior import draw_posterior, observed
from ..inference.question import Question
from .checking import CheckedGraph
from .graph import CPD_TYPES


class Simulation(CheckedGraph):
    """The `simulate` and `do` methods of a `HybridBayesianNetwork`."""

    def simulate(
        self,
        n_samples: int = 10,
        do: Mapping | None = None,
        evidence: Mapping | None = None,
        virtual_evidence: Iterable | None = None,
        virtual_intervention: Iterable | None = None,
        missing_prob: Any = None,
        include_latents: bool = False,
        partial_samples: pd.DataFrame | None = None,
        seed: int | np.random.Generator | None = None,
        show_progress: bool = True,
        return_full: bool = False,
    ) -> pd.DataFrame:
        """Draw independent rows from the network: from the posterior, if there is evidence.

        Parameters
        ----------
        n_samples : int
        do : dict, optional
            A state or a number for each variable that is set by force.
        evidence, virtual_evidence : optional
            As in `VariableElimination.query`. Rare evidence takes no longer than common evidence.
        virtual_intervention : list, optional
            Factors of one variable each. As in pgmpy, the variable is cut from its parents by `do`, and the
            factor is then virtual evidence: it reweighs the variable's distribution, and does not replace it.
        missing_prob : CPD or list of CPDs, optional
            Each is that of a two-state variable such as "x*", whose state 1 empties the cell of "x". Its parents
            may be any nodes, so continuous ones too if it is a `DistributionCPD`.
        include_latents : bool
        partial_samples : DataFrame, optional
            `n_samples` rows of some nodes, which are kept as they are. Their descendants are drawn from them;
            their ancestors do not depend on them.
        seed : int or numpy.random.Generator, optional
        show_progress : bool
            Accepted as in pgmpy; no bar is shown.
        return_full : bool
            Add a column such as "x_full" for each that `missing_prob` empties.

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
        soft = _interventions(virtual_intervention)
        model = self.do([factor.variables[0] for factor in soft]) if soft else self
        model, masks = model._with_masks(missing_prob)
        virtual = [*(virtual_evidence or ()), *soft]
        network, seen = read_situation(model.compiled(), evidence, virtual, do)
        rng, known = np.random.default_rng(seed), observed(network, seen, n_samples)
        if partial_samples is None:
            drawn = draw_posterior(network, seen, n_samples, rng)
        else:
            known.update(_given_rows(network, seen, as_frame(partial_samples), n_samples))
            drawn = draw_forward(network, network.order, known, n_samples, rng)
        hidden, columns, full = () if include_latents else self.latents, {}, {}
        for node in (node for node in self if node not in hidden):
            axis: Any = network.axes[node]
            values, dtype = drawn.pop(node), self.nodes[node].get(DTYPE)
            if not (isinstance(axis, States) or node in known):
                values = axis.recording.round(values)
            if node in masks:
                full[f"{node}_full"] = in_dtype(decode(values, axis), dtype)
                values = np.where(drawn[masks[node]] == _empty_state(network, masks[node]), np.nan, values)
            columns[node] = in_dtype(decode(values, axis), dtype)
        if return_full and (taken := [name for name in full if name in columns]):
            raise ValueError(f"`return_full` would overwrite the node {taken[0]!r}. Rename that node.")
        return frame({**columns, **full} if return_full else columns)

    def _with_masks(self, missing_prob: Any) -> tuple[Any, dict[Hashable, Hashable]]:
        """Return a model with a node for each CPD of missingness, and the name of that node for each column."""
        if missing_prob is None:
            return self, {}
        model, masks, starred = self.copy(), {}, {f"{node}*": node for node in self}
        for cpd in missing_prob if isinstance(missing_prob, list | tuple) else [missing_prob]:
            if not isinstance(cpd, CPD_TYPES):
                raise TypeError(f"`missing_prob` is a CPD or a list of them; got {type(cpd).__name__}.")
            if cpd.variable not in starred or cpd.variable in model:
                raise ValueError(
                    f"`missing_prob` has a CPD of {cpd.variable!r}. Give one for each column to be emptied, named "
                    "after its node with a star, such as 'x*'."
                )
            model.add_node(cpd.variable)
            model.add_edges_from([(model._require(parent), cpd.variable) for parent in cpd.variables[1:]])
            model.add_cpds(cpd)
            masks[starred[cpd.variable]] = cpd.variable
        return model, masks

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


def _interventions(factors: Any) -> list[Any]:
    listed = [] if factors is None else list(factors) if isinstance(factors, Iterable) else [None]
    if not all(isinstance(f, DiscreteFactor | MoTBFFactor) and len(f.variables) == 1 for f in listed):
        raise TypeError(
            "`virtual_intervention` is a list of TabularCPD, DiscreteFactor or MoTBFFactor, each of one variable; "
            f"got {factors!r}."
        )
    return listed


def _empty_state(network: Network, mask: Hashable) -> int:
    """Return the position of the state that empties a cell: the one called 1, or else the second."""
    axis = network.axes[mask]
    if not (isinstance(axis, States) and axis.size == 2):
        raise ValueError(f"{mask!r} must have two states, 0 for a value and 1 for an empty cell; got {axis}.")
    return 0 if axis.find(1) == 0 else 1


def _given_rows(network: Network, seen: Evidence, rows: pd.DataFrame, count: int) -> Draws:
    """Return the columns of `partial_samples`, each of whose rows is an intervention."""
    if conditions := [variable for variable in seen.variables if variable not in network.forced]:
        raise ValueError(
            f"`partial_samples` cannot be kept as they are given evidence on {conditions}. Simulate without the "
            "evidence, and then select or weigh the rows."
        )
    axes: Mapping = network.axes
    columns, given = encode(rows, axes), {}
    if len(rows) != count:
        raise ValueError(f"`partial_samples` has {len(rows)} rows, so `n_samples` must be that; got {count}.")
    for node, column in columns.items():
        if node in network.forced:
            raise ValueError(f"A variable can't be in both `do` and `partial_samples`: {node!r}.")
        if np.isnan(column.values).any():
            raise ValueError(
                f"`partial_samples` has cells of {node!r} with no value. Fill them, as by `predict`."
            )
        discrete = isinstance(axes[node], States)
        if count and not discrete:
            for end in column.values.min(), column.values.max():
                forced_position(network, node, end)
        given[node] = column.values.astype(np.intp if discrete else float)
    return given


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
