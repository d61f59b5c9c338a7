"""Conditional distributions."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from pgmpy.factors.discrete import TabularCPD

from ..bases import Cells, States
from ..engine import Hidden, Term, Terms
from .checks import negative_point, worst_total
from .factor import MoTBFFactor, name_list

NORMALISED_WITHIN = 1e-6


def improper(term: Term, within: float = NORMALISED_WITHIN) -> str | None:
    """Say why a term is not a distribution of its first variable given the others; None if it is one."""
    if not np.isfinite(term.coefs).all():
        return "has a value that is not finite"
    negative = negative_point(term)
    if negative:
        return f"is negative: {negative[0]:.6g} at {negative[1]}"
    total, place = worst_total(term)
    if abs(total - 1) > within:
        return f"is not normalised: its total is {total:.9g}, not 1" + (f", at {place}" if place else "")
    return None


class MoTBFCPD(MoTBFFactor):
    """The distribution of a discrete or continuous `variable`, given any mix of parents.

    Build one with `from_sympy` or `from_factor`, or learn it. A network refuses one that is negative
    anywhere or does not integrate to one for every value of its parents.

    Parameters
    ----------
    variable : Hashable
    terms : sequence of Term
        Each is the distribution of its first variable, given parents and earlier hidden indices. The
        last is that of `variable`.
    evidence : sequence, optional
        The parents, in order. By default, in their order in `terms`.

    Examples
    --------
    >>> import sympy
    >>> x, z = sympy.symbols("x z")
    >>> cpd = MoTBFCPD.from_sympy("x", 1 + z * (2 * x - 1), ["z"], domains={"x": (0, 1), "z": (-1, 1)})
    >>> round(cpd.reduce([("z", 0.6)], inplace=False).mean(), 9)
    0.6
    """

    def __init__(self, variable: Hashable, terms: Terms, evidence: Sequence[Hashable] | None = None) -> None:
        super().__init__(terms)
        parents = [other for other in self.variables if other != variable]
        if variable not in self.variables:
            raise ValueError(f"The CPD of {variable!r} is over {self.variables}; give its domain or states.")
        if evidence is not None and set(evidence) != set(parents):
            raise ValueError(
                f"The CPD of {variable!r} is over the parents {parents}, but `evidence` is {list(evidence)}. "
                "Each parent needs its domain or states, and each other symbol must be a parent."
            )
        self.variable = variable
        self.variables = [variable, *(parents if evidence is None else evidence)]
        if len(self.terms) == 1:
            self.terms = (self.dense(),)
        self._checked: tuple[Terms, str | None] = ((), None)

    @classmethod
    def from_sympy(  # type: ignore[override]
        cls,
        variable: Hashable,
        expression: Any,
        evidence: Sequence[Hashable] | None = None,
        domains: Mapping | None = None,
        state_names: Mapping | None = None,
    ) -> "MoTBFCPD":
        """Build the CPD of `variable` given `evidence`; the rest is as in `MoTBFFactor.from_sympy`."""
        from ..symbolic import parse

        given = [] if evidence is None else name_list(evidence, "evidence")
        factor = MoTBFFactor([parse(expression, domains, state_names, [variable, *given])])
        # A symbol may stand for its variable's name.
        names = {symbol: name for name, symbol in factor.symbols.items()}
        parents = None if evidence is None else [names.get(name, name) for name in given]
        return cls(names.get(variable, variable), factor.terms, parents)

    @classmethod
    def from_factor(cls, variable: Hashable, factor: MoTBFFactor) -> "MoTBFCPD":
        """Take `factor` as the CPD of `variable` given its other variables."""
        return cls(variable, [factor.dense()])

    def to_factor(self) -> MoTBFFactor:
        """Return the same function as a plain factor."""
        return MoTBFFactor(self.terms, self.variables)

    @property
    def evidence(self) -> list[Hashable]:
        """The parents."""
        return self.variables[1:]

    def get_evidence(self) -> list[Hashable]:
        """Return the parents in reverse order, as ``TabularCPD`` does."""
        return self.variables[:0:-1]

    def fault(self) -> str | None:
        """Say why this is not a proper conditional distribution; None if it is one."""
        if self._checked[0] is not self.terms:
            faults = (improper(term) for term in self.terms if isinstance(term, Term))
            self._checked = self.terms, next(filter(None, faults), None)
        return self._checked[1]

    def is_valid_cpd(self) -> bool:
        """Whether this is never negative and integrates to one for every value of the parents."""
        return self.fault() is None

    def _joint(self) -> Term:
        if self.evidence:
            raise ValueError(
                f"The distribution of {self.variable!r} depends on {self.evidence}. Fix them with `reduce`, or "
                "query the network."
            )
        return self.dense()

    def _result(self, terms: Terms, variables: Sequence[Hashable], inplace: bool) -> Any:
        if not inplace:
            return MoTBFFactor(terms, variables)
        if self.variable not in variables:
            raise ValueError(f"A CPD cannot lose its own variable {self.variable!r}; pass inplace=False.")
        changed = MoTBFCPD(self.variable, terms, [other for other in variables if other != self.variable])
        return super()._result(changed.terms, changed.variables, inplace)

    def reduce(self, values: Iterable[tuple[Hashable, Any]] | Mapping, inplace: bool = True) -> Any:
        """Fix variables at ``(variable, value)`` pairs. Fixing only parents leaves a CPD."""
        result = super().reduce(values, inplace)
        if inplace or self.variable not in result.variables:
            return result
        return MoTBFCPD(self.variable, result.terms, result.variables[1:])

    def normalize(self, inplace: bool = True) -> Any:
        """Divide by the integral over `variable`, which must be constant on each hypercube of the parents."""
        *links, last = self.terms
        assert isinstance(last, Term)
        totals = last.summed([self.variable])
        if not (totals.coefs > 0).all() or any(_varies(totals, parent) for parent in totals.variables):
            raise ValueError(
                f"The integral over {self.variable!r} is not a positive constant on each hypercube of "
                f"{self.evidence}, and a ratio of polynomials is not a polynomial. Use DistributionCPD."
            )
        target = self if inplace else self.copy()
        target.terms = (*links, last.with_coefs(last.coefs / totals.coefs))
        return None if inplace else target

    def _signature(self) -> str:
        given = f" | {', '.join(map(str, self.evidence))}" if self.evidence else ""
        return f"P({self.variable}{given})"


def as_tabular(cpd: MoTBFCPD) -> TabularCPD | MoTBFCPD:
    """Return an all-discrete CPD of one table as a ``TabularCPD``, and any other as it is."""
    if cpd.domains or len(cpd.terms) > 1:
        return cpd
    table = cpd.values
    return TabularCPD(
        cpd.variable,
        len(table),
        table.reshape(len(table), -1),
        cpd.evidence or None,
        table.shape[1:] or None,
        cpd.state_names,
    )


def _varies(totals: Term, variable: Hashable) -> bool:
    """Whether a positive function changes along `variable` within some cell."""
    axis = totals.axis(variable)
    if isinstance(axis, States) or isinstance(variable, Hidden):
        return False
    coefs = np.moveaxis(totals.coefs, totals.variables.index(variable), -1)[..., : axis.smooth_size]
    if isinstance(axis, Cells):
        coefs = coefs.reshape(-1, axis.order)
    return axis.rates != (0.0,) or (
        axis.degree > 0 and not np.allclose(coefs, coefs[..., :1], rtol=1e-9, atol=0)
    )
