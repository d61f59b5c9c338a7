"""What a learned CPD that keeps its law shares with a table: the same methods, through polynomials made on demand."""

from collections.abc import Callable, Hashable, Mapping
from copy import deepcopy
from functools import wraps
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..bases import Reals, Splines, States
from ..cpds import Law, Prior, TableLaw
from ..engine import Integrator, Term
from ..factors import MoTBFCPD
from ..factors.distribution import read_points
from ..factors.tabular import CPDMembers, Refused
from .tables import tabulate

# Polynomials are for looking at, so a picture's accuracy will do.
_TOLERANCE = 2e-3
# What is read from them.
_OF_POLYNOMIALS = frozenset(
    "cdf compact cov domains expect identity_factor interval isf mean median mode pieces plot ppf sample sf std "  # noqa: SIM905
    "symbols to_factor to_sympy var _table _tabular_cpd".split()
)


def _of_polynomials(name: str) -> Callable[..., Any]:
    """Return an operation of `MoTBFCPD`, whose result is a table and so cannot replace a law."""

    @wraps(getattr(MoTBFCPD, name))
    def operation(self: "OnDemand", *args: Any, **kwargs: Any) -> Any:
        result = getattr(self.to_motbf(), name)(*args, **kwargs)
        if result is None:
            raise ValueError(
                f"`{name}` would leave no {type(self).__name__} of {self.variable!r}. Pass inplace=False for "
                "polynomials."
            )
        return result

    return operation


class OnDemand(CPDMembers):
    """The methods of an `MoTBFCPD` that read it. Those that need polynomials get them from `to_motbf`."""

    details: dict[str, Any]
    product, sum, divide = map(_of_polynomials, ("product", "sum", "divide"))
    marginalize, maximize = map(_of_polynomials, ("marginalize", "maximize"))
    reorder_parents = Refused("Its parents are matched by name. For another order, use `to_motbf` first.")

    def _law(self) -> Law:
        raise NotImplementedError

    def _root_term(self) -> Term:
        """Return the polynomials of a CPD with no parents."""
        raise NotImplementedError

    def _axes(self) -> dict[Hashable, Any]:
        return {v: States(self.state_names[v]) if v in self.state_names else Reals() for v in self.variables}

    def logpdf(self, x: ArrayLike | pd.DataFrame | Mapping) -> Any:
        """Return the log density at values of the variable or, if it has parents, at a column for each."""
        axes = self._axes()
        values = dict(zip(axes, read_points(axes, x)))
        return self._law().log_density(values[self.variable], values)[()]

    def pdf(self, x: ArrayLike | pd.DataFrame | Mapping) -> Any:
        """Return the density; see `logpdf`."""
        return np.exp(self.logpdf(x))

    def _require_parents(self, names: Mapping) -> None:
        if unknown := [v for v in names if v not in self.variables[1:]]:
            raise ValueError(
                f"{unknown[0]!r} is not a parent of {self.variable!r}, whose parents are {self.variables[1:]}."
            )

    def normalize(self, inplace: bool = True) -> Any:
        """Change nothing, since a law integrates to one."""
        return None if inplace else self.copy()

    def to_motbf(self) -> MoTBFCPD:
        """Return the CPD as polynomials, over the ranges in which its continuous parents were seen."""
        if not self.variables[1:]:
            return MoTBFCPD(self.variable, [self._root_term()])
        ranges, laws = self.details.get("ranges", {}), dict[Hashable, Law]()
        for parent, axis in list(self._axes().items())[1:]:
            if isinstance(axis, Reals) and parent not in ranges:
                raise ValueError(
                    f"The parents of {self.variable!r} have no known range. Use the model's `to_motbf`."
                )
            if isinstance(axis, Reals):
                low, high = ranges[parent]
                axis = Splines([low, max(high, low + 1e-9 * max(abs(low), 1))], 0)
            even = Term((parent,), (axis,), np.ones(axis.size) / axis.integrals.sum())
            laws[parent] = TableLaw(parent, (), [even], Integrator())
        laws[self.variable] = self._law()
        prior = Prior(laws, {v: rank for rank, v in enumerate(laws)})
        return tabulate(laws, prior, {}, {self.variable: self}, _TOLERANCE)[self.variable]

    def __getattr__(self, name: str) -> Any:
        if name not in _OF_POLYNOMIALS:
            # Raise the first error again, which may give a reason.
            return object.__getattribute__(self, name)
        return getattr(self.to_motbf(), name)

    def copy(self) -> Any:
        """Return an independent CPD."""
        return deepcopy(self)

    def __repr__(self) -> str:
        given = f" | {', '.join(map(str, self.variables[1:]))}" if self.variables[1:] else ""
        return f"<{type(self).__name__} P({self.variable}{given})>"
