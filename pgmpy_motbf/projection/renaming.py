"""The same CPD between variables of other names."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

from pgmpy.factors.discrete import TabularCPD

from ..cpds import FunctionCPD
from ..engine import Hidden
from ..factors import MoTBFCPD
from .regression import RegressionCPD


def renamed(cpd: Any, names: Mapping[Hashable, Hashable]) -> Any:
    """Return a copy of a CPD with other names for some variables. Those of a function's parents must stay.

    Examples
    --------
    >>> from pgmpy.factors.continuous import LinearGaussianCPD
    >>> renamed(LinearGaussianCPD("y", [0, 1], 1, ["x"]), {"x": "dose"}).variables
    ['y', 'dose']
    """

    def name(variable: Hashable) -> Hashable:
        if isinstance(variable, Hidden):
            return replace(variable, owner=name(variable.owner))
        return names.get(variable, variable)

    def keyed(values: Mapping) -> dict:
        return {name(variable): value for variable, value in values.items()}

    child, *parents = map(name, cpd.variables)
    if isinstance(cpd, TabularCPD):
        states, cards = {name(v): cpd.state_names[v] for v in cpd.variables}, list(cpd.cardinality[1:])
        return TabularCPD(child, cpd.variable_card, cpd.get_values(), parents or None, cards or None, states)
    if isinstance(cpd, MoTBFCPD):
        terms = [replace(term, variables=tuple(map(name, term.variables))) for term in cpd.terms]
        twin = MoTBFCPD(child, terms, parents)
    else:
        twin = cpd.copy()
        twin.variable = child
        if hasattr(cpd, "state_names"):
            twin.state_names = keyed(cpd.state_names)
        if isinstance(cpd, RegressionCPD):
            law = cpd.law
            twin.law = replace(
                law, variable=child, inputs=tuple(map(name, law.inputs)), fixed=keyed(law.fixed)
            )
        elif not isinstance(cpd, FunctionCPD):
            twin.variables, twin.evidence = [child, *parents], list(map(name, cpd.evidence))  # type: ignore[misc]
    if details := getattr(cpd, "details", None):
        # A summary of the fitted rows is only for updating the node that had them.
        kept = {key: value for key, value in details.items() if key != "summary"}
        twin.details = {
            key: keyed(value) if key in ("ranges", "seen") else value for key, value in kept.items()
        }
    return twin
