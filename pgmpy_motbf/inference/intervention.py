"""Setting variables by force: their parents are cut, and their values are then evidence."""

from collections.abc import Hashable, Iterable, Mapping
from copy import copy
from typing import Any

import numpy as np

from ..bases import Axis, States, flat_axis
from ..engine import Term
from ..factors.factor import position
from .evidence import Evidence, read_evidence
from .network import Network


def forced_position(variable: Hashable, axis: Axis, value: Any) -> float:
    """Return the number, or the position of the state, at which a variable is to be held."""
    found = position(variable, axis, value)
    if not isinstance(axis, States) and not axis.holds(found):
        raise ValueError(
            f"Cannot set {variable!r} to {value}: the model describes it only on {axis}. Widen its domain."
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
    if not isinstance(do, Mapping | None):
        raise TypeError(f"`do` must be a dict from variable to value; got {type(do).__name__}.")
    if not do:
        return network, seen
    points = {variable: forced_position(variable, network.axis(variable), do[variable]) for variable in do}
    both = [variable for variable in seen.variables if variable in do]
    if both:
        raise ValueError(f"A variable can't be in both `do` and `evidence`: {both[0]!r}.")
    cut = copy(network)
    cut.parents = {**network.parents, **dict.fromkeys(do, ())}
    cut.children = {node: tuple(c for c in own if c not in do) for node, own in network.children.items()}
    cut.terms = dict(network.terms)
    for variable in do:
        flat = flat_axis(network.axes[variable])
        cut.terms[variable] = [Term((variable,), (flat,), np.ones(flat.size))]
    return cut, seen._replace(points={**seen.points, **points}, given={**seen.given, **do})
