"""The checked network of two slices, and moving a CPD from one slice to another."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from ..bases import Reals, States
from ..cpds import FunctionCPD, Law, SavedFunction, TableLaw
from ..engine import ROWS, Points, along, restrict
from ..inference.network import Answers, Network
from ..projection.guides import Guides
from ..projection.renaming import renamed

Node = tuple[Hashable, int]
"""A name and a slice. Slice 0 is the first step or, as a parent of slice 1, the step before."""


@dataclass(frozen=True, eq=False)
class Slices:
    """What inference in time works on.

    Attributes
    ----------
    network : Network
    names : tuple
        Parents first, within a slice.
    latents : frozenset
    carried : frozenset
        The names that have a child in the next slice.
    """

    network: Network
    names: tuple[Hashable, ...]
    latents: frozenset[Hashable]
    carried: frozenset[Hashable]

    @classmethod
    def of(cls, static: Any) -> "Slices":
        """Check a static network of two slices, in which slice 1 must also be able to follow itself."""
        network = copy(static.compiled())
        names = tuple(name for name, at in network.order if at == 0)
        later = {(name, 0): network.axes[name, 1] for name in names}
        for node, axis in later.items():
            first = network.axes[node]
            if (isinstance(axis, States) or isinstance(first, States)) and axis != first:
                raise ValueError(
                    f"{node[0]!r} must have the same states, in the same order, in both slices; it takes {first} "
                    f"in slice 0 and {axis} in slice 1."
                )
        following = copy(network)
        following.axes = network.axes | {
            v: Reals(*a.domain) for v, a in later.items() if not isinstance(a, States)
        }
        laws = {
            node: replace(law, terms=[following._agreed(node, term) for term in law.terms])
            for node, law in network.laws.items()
            if node[1] and isinstance(law, TableLaw)
        }
        carried = {name for child in names for name, at in network.parents[child, 1] if at == 0}
        return cls(
            network, names, frozenset(name for name, _ in static.latents), frozenset(carried)
        ).with_laws(laws)

    def with_laws(self, laws: Mapping[Any, Law]) -> "Slices":
        """Return the same slices with other laws, on the same axes, for some nodes. They are not checked."""
        network = copy(self.network)
        network.laws, network.answers = {**network.laws, **laws}, Answers()
        network.guides = Guides(network.laws, network.rank)
        network.terms = {node: terms for node, terms in network.terms.items() if node not in laws}
        network.terms.update({node: law.terms for node, law in laws.items() if isinstance(law, TableLaw)})
        return Slices(network, self.names, self.latents, self.carried)

    def axis(self, name: Hashable) -> Any:
        """Return the states or the bounds of a name that a user has given."""
        if name not in self.names:
            raise ValueError(f"{name!r} is not a name in the model. Its names are {list(self.names)[:20]}.")
        return self.network.axes[name, 1]

    def family(self, node: Node) -> list[Node]:
        """Return a node and then its parents."""
        return [node, *self.network.parents[node]]  # type: ignore[list-item]

    def numbers(self, nodes: Iterable[Node]) -> list[Node]:
        """Return those of `nodes` that are not discrete."""
        return [node for node in nodes if not isinstance(self.network.axes[node], States)]

    @cached_property
    def _log_tables(self) -> dict[Hashable, tuple[tuple, np.ndarray]]:
        """The variables and logs of each table of states. pgmpy's need sum to one only roughly, which would add up."""
        tables: dict[Hashable, Any] = {
            node: terms[0] for node, terms in self.network.terms.items() if len(terms) == 1
        }
        with np.errstate(divide="ignore"):
            return {
                node: (term.variables, np.log(term.coefs / term.coefs.sum(axis=0)))
                for node, term in tables.items()
                if all(isinstance(axis, States) for axis in term.axes)
            }

    def log_density(self, node: Node, values: Mapping[Any, np.ndarray]) -> np.ndarray:
        """Return a node's log density. Each member of its family is a flat array of steps, or a whole axis."""
        if node in self._log_tables:
            variables, logs = self._log_tables[node]
            return logs[tuple([values[v] for v in variables])]
        if len(terms := self.network.terms.get(node, ())) == 1 and any(
            values[v].ndim > 1 for v in terms[0].variables
        ):
            return np.log(np.maximum(_on_grid(terms[0], values), 0.0))
        return self.network.laws[node].log_density(values[node], values)


def _on_grid(term: Any, values: Mapping[Hashable, np.ndarray]) -> np.ndarray:
    """Evaluate a table one axis at a time. Flat `values` are rows, and any other has a dimension of its own."""
    rows = Points({v: values[v] for v in term.variables if values[v].ndim == 1})
    crossed = sorted((v for v in term.variables if v not in rows.values), key=lambda v: -values[v].ndim)
    own: Any = restrict([term], rows)[0] if rows.values else term
    coefs = own.ordered([*crossed, *[ROWS] * bool(rows.values)]).coefs
    for at, variable in enumerate(crossed):
        axis, points = term.axis(variable), values[variable].ravel()
        coefs = coefs if isinstance(axis, States) else along(coefs, at, axis.design(points))
    return coefs.reshape(np.broadcast_shapes(*(values[v].shape for v in term.variables)))


def _with_names(fn: Callable, names: Mapping[Hashable, Hashable], parents: Mapping[Hashable, Any]) -> Any:
    return fn({old: parents[new] for old, new in names.items()})


def moved(cpd: Any, slices: int) -> Any:
    """Return the same CPD so many `slices` later, with plain tuples as its variables.

    Examples
    --------
    >>> from pgmpy.factors.continuous import LinearGaussianCPD
    >>> moved(LinearGaussianCPD(("x", 1), [0, 1], 1, [("x", 0)]), 4).variables
    [('x', 5), ('x', 4)]
    """
    names = {v: (v[0], v[1] + slices) for v in cpd.variables}
    variable, *parents = names.values()
    if not isinstance(cpd, FunctionCPD):
        return renamed(cpd, names)
    fn = cpd.fn
    if isinstance(fn, SavedFunction):
        fn = fn._replace(states={names[v]: states for v, states in fn.states.items()})
    elif cpd.has_function:
        fn = partial(_with_names, fn, {v: names[v] for v in cpd.parents})
    return type(cpd)(
        variable, fn, parents, {names[v]: own for v, own in cpd.state_names.items() if v in names}
    )
