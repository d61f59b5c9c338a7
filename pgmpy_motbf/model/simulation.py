"""Samples from a network."""

from collections.abc import Container, Hashable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from pgmpy.factors.discrete import DiscreteFactor

from ..bases import States
from ..data import as_frame, decode, encode, frame, in_dtype
from ..estimators.record import DTYPE
from ..factors import MoTBFFactor
from ..inference.ancestral import Draws, check_count, draw_forward
from ..inference.evidence import Evidence
from ..inference.intervention import forced_position, read_situation
from ..inference.network import Network
from ..inference.posterior import draw_posterior, observed
from .graph import CPD_TYPES
from .intervention import Intervention


class Simulation(Intervention):
    """The `simulate` method of a `HybridBayesianNetwork`."""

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
            A value, a shift or a CPD for each variable that is set by force; see `do`.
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
        >>> from pgmpy_motbf import HybridBayesianNetwork, MoTBFCPD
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
        model, held = model.intervened(do)
        model, masks = model._with_masks(missing_prob)
        virtual = [*(virtual_evidence or ()), *soft]
        network, seen = read_situation(model.compiled(), evidence, virtual, held)
        rng, known = np.random.default_rng(seed), observed(network, seen, n_samples)
        if partial_samples is None:
            drawn = draw_posterior(network, seen, n_samples, rng)
        else:
            known.update(_given_rows(network, seen, as_frame(partial_samples), n_samples, do or ()))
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


def _given_rows(network: Network, seen: Evidence, rows: pd.DataFrame, count: int, do: Container) -> Draws:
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
        if node in do:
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
