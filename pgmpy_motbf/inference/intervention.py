"""Setting variables by force: their parents are cut, and their values are then evidence."""

from collections.abc import Hashable, Iterable, Mapping
from copy import copy
from typing import Any

from ..bases import Basis
from ..factors.factor import position
from .evidence import Evidence, read_evidence, warn_if_far
from .network import Answers, Network


def read_do(do: Mapping | None) -> Mapping:
    """Refuse a `do` that is not a dict."""
    if not isinstance(do, Mapping | None):
        raise TypeError(f"`do` must be a dict from variable to value; got {type(do).__name__}.")
    return do or {}


def forced_position(network: Network, variable: Hashable, value: Any) -> float:
    """Return the number, or the position of the state, at which a variable is to be held."""
    found = position(variable, network.axis(variable), value)
    for term in network.terms_of(child for child in network.children[variable] if child in network.terms):
        axis = dict(zip(term.variables, term.axes)).get(variable)
        if isinstance(axis, Basis) and not axis.holds(found):
            raise ValueError(
                f"Cannot set {variable!r} to {value}: its children's tables describe it only on {axis}. "
                "Widen its domain."
            )
    return found


def read_situation(
    network: Network,
    evidence: Mapping | None,
    virtual_evidence: Iterable | None = None,
    do: Mapping | None = None,
) -> tuple[Network, Evidence]:
    """Check what a user has observed and set, and return the network and evidence that stand for both."""
    seen = read_evidence(network, evidence, virtual_evidence)
    points = {variable: forced_position(network, variable, value) for variable, value in read_do(do).items()}
    warn_if_far(network, {**seen.points, **points}, stacklevel=5)
    if not do:
        return network, seen
    both = [variable for variable in seen.variables if variable in do]
    if both:
        raise ValueError(f"A variable can't be in both `do` and `evidence`: {both[0]!r}.")
    cut = copy(network)
    cut.parents = {**network.parents, **dict.fromkeys(do, ())}
    cut.children = {
        node: tuple(c for c in children if c not in do) for node, children in network.children.items()
    }
    cut.forced, cut.answers = set(do), Answers()
    return cut, seen._replace(points={**seen.points, **points}, given={**seen.given, **do})
