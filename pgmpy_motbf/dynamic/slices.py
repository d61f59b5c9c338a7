"""The checked network of two slices, and moving a CPD from one slice to another."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from ..bases import Reals, States
from ..cpds import FunctionCPD, Kind, Law, SavedFunction, TableLaw
from ..data.labels import listed
from ..engine import ROWS, Points, along, restrict
from ..inference.network import Answers, on_parents_axes
from ..projection.renaming import renamed
from ..projection.surrogates import Surrogates

Node = tuple[Hashable, int]
"""A name and a slice. Slice 0 is the first step or, as a parent of slice 1, the step before."""


@dataclass(frozen=True, eq=False)
class Slices:
    """A static `Network` of two slices, and its `names` with parents first. `carried` ones have a child a step on."""

    network: Any
    names: tuple[Hashable, ...]
    latents: frozenset[Hashable]
    carried: frozenset[Hashable]
    discrete: frozenset[Hashable]

    @classmethod
    def of(cls, static: Any) -> "Slices":
        """Check a static network of two slices, in which slice 1 must also be able to follow itself."""
        network = static._network()
        names = tuple(name for name, at in network.order if at == 0)
        # From the third step on, a parent in slice 0 takes the values of slice 1.
        later = copy(network)
        later.axes = dict(network.axes)
        for name in names:
            first, second = network.axes[name, 0], network.axes[name, 1]
            if (isinstance(first, States) or isinstance(second, States)) and first != second:
                raise ValueError(
                    f"{name!r} must have the same states, in the same order, in both slices; it takes {first} "
                    f"in slice 0 and {second} in slice 1."
                )
            later.axes[name, 0] = second if isinstance(second, States) else Reals(*second.domain)
        laws = {
            node: replace(law, terms=[on_parents_axes(later, node, term) for term in law.terms])
            for node, law in network.laws.items()
            if node[1] and isinstance(law, TableLaw)
        }
        latents = frozenset(name for name, _ in static.latents)
        carried = frozenset(name for child in names for name, at in network.parents[child, 1] if at == 0)
        discrete = frozenset(name for name in names if isinstance(network.axes[name, 1], States))
        return cls(network, names, latents, carried, discrete).with_laws(laws)

    def with_laws(self, laws: Mapping[Any, Law]) -> "Slices":
        """Return the same slices with other laws, on the same axes, for some nodes. They are not checked."""
        network = copy(self.network)
        network.laws, network.answers = {**network.laws, **laws}, Answers()
        network.surrogates = Surrogates(network.laws, network.rank)
        network.terms = {node: terms for node, terms in network.terms.items() if node not in laws}
        network.terms.update({node: law.terms for node, law in laws.items() if isinstance(law, TableLaw)})
        return replace(self, network=network)

    def axis(self, name: Hashable) -> Any:
        """Return the states or the bounds of a name, or refuse one that the model lacks."""
        if name not in self.names:
            raise ValueError(f"{name!r} is not a name in the model. Its names are {listed(self.names, 20)}.")
        return self.network.axes[name, 1]

    def parents(self, node: Node) -> tuple[Node, ...]:
        """Return a node's parents."""
        return self.network.parents[node]

    def family(self, node: Node) -> tuple[Node, ...]:
        """Return a node and then its parents."""
        return node, *self.network.parents[node]

    def numbers(self, nodes: Iterable[Node]) -> list[Node]:
        """Return those of `nodes` that are not discrete."""
        return [node for node in nodes if node[0] not in self.discrete]

    def is_formula(self, node: Node) -> bool:
        """Whether a node is a function of its parents."""
        return self.network.laws[node].kind is Kind.FORMULA

    def points(self, values: Mapping[Node, np.ndarray]) -> dict[Any, np.ndarray]:
        """Return known values as laws take them: states by whole positions."""
        return {v: cells.astype(np.intp) if v[0] in self.discrete else cells for v, cells in values.items()}

    @cached_property
    def _log_tables(self) -> dict[Node, tuple[tuple, np.ndarray]]:
        """The variables and logs of each table of states. pgmpy's need sum to one only roughly, which would add up."""
        return {
            node: (term.variables, np.log(term.coefs / term.coefs.sum(axis=0)))
            for node, (term, *others) in self.network.terms.items()
            if not others and all(isinstance(axis, States) for axis in term.axes)
        }

    def log_density(self, node: Node, values: Mapping[Node, np.ndarray]) -> np.ndarray:
        """Return a node's log density. Each member of its family is a flat array of steps, or has its own dimension."""
        if node in self._log_tables:
            variables, logs = self._log_tables[node]
            return logs[tuple([values[v] for v in variables])]
        terms = self.network.terms.get(node, ())
        if len(terms) == 1 and any(values[v].ndim > 1 for v in terms[0].variables):
            return np.log(np.maximum(_on_grid(terms[0], values), 0.0))
        return self.network.laws[node].log_density(values[node], values)


def _on_grid(term: Any, values: Mapping[Any, np.ndarray]) -> np.ndarray:
    """Evaluate a spline table on a grid one axis at a time, which is quicker than at each of the grid's points."""
    rows = {v: values[v] for v in term.variables if values[v].ndim == 1}
    crossed = sorted((v for v in term.variables if v not in rows), key=lambda v: -values[v].ndim)
    at_rows: Any = restrict([term], Points(rows))[0] if rows else term
    coefs = at_rows.ordered([*crossed, ROWS] if rows else crossed).coefs
    for place, variable in enumerate(crossed):
        if not isinstance(axis := term.axis(variable), States):
            coefs = along(coefs, place, axis.design(values[variable].ravel()))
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
    if not isinstance(cpd, FunctionCPD):
        return renamed(cpd, names)
    fn, (variable, *parents) = cpd.fn, names.values()
    if isinstance(fn, SavedFunction):
        fn = fn._replace(states={names[v]: states for v, states in fn.states.items()})
    elif cpd._has_function:
        fn = partial(_with_names, fn, {v: names[v] for v in cpd.parents})
    state_names: dict = {names[v]: states for v, states in cpd.state_names.items() if v in names}
    return type(cpd)(variable, fn, parents, state_names)
