"""Conditional distributions."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from pgmpy.factors.discrete import TabularCPD

from ..bases import Cells, Splines, States
from ..engine import Hidden, Term, Terms
from .checks import improper
from .compaction import Density, compacted, on_grid
from .factor import MoTBFFactor, name_list
from .tabular import CPDMembers


class MoTBFCPD(MoTBFFactor, CPDMembers):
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

    # A random or uniform CPD over states is one of pgmpy's tables, which a network takes as it is.
    get_random, get_uniform = staticmethod(TabularCPD.get_random), staticmethod(TabularCPD.get_uniform)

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
            self.terms = (self._dense(),)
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
        return cls(variable, [factor._dense()])

    def to_factor(self) -> MoTBFFactor:
        """Return the same function as a plain factor."""
        return MoTBFFactor(self.terms, self.variables)

    @property
    def evidence(self) -> list[Hashable]:
        """The parents."""
        return self.variables[1:]

    def _tabular_cpd(self) -> TabularCPD:
        table = self._dense().coefs
        return TabularCPD(
            self.variable,
            len(table),
            table.reshape(len(table), -1),
            self.evidence or None,
            table.shape[1:] or None,
            self.state_names,
        )

    def reorder_parents(self, new_order: Iterable[Hashable], inplace: bool = True) -> np.ndarray | None:
        """Put the parents in another order, and return the table in that order if there is one."""
        parents = name_list(new_order, "new_order")
        if set(parents) != set(self.evidence):
            raise ValueError(f"`new_order` must list the parents {self.evidence}; got {parents}.")
        cpd = MoTBFCPD(self.variable, self.terms, parents)
        if inplace:
            self._result(cpd.terms, cpd.variables, inplace)
        return None if inplace and self.domains else cpd.get_values()

    def compact(self, error: float = 0.01, degree: int = 3) -> "MoTBFCPD":
        """Return a CPD of few polynomial pieces that is close to this one; see `MoTBFFactor.compact`."""
        return compact_cpd(partial(on_grid, self._dense()), self.axes, self.details, error, degree)

    def _fault(self) -> str | None:
        """Say why this is not a proper conditional distribution; None if it is one."""
        if self._checked[0] is not self.terms:
            faults = (improper(term) for term in self.terms if isinstance(term, Term))
            self._checked = self.terms, next(filter(None, faults), None)
        return self._checked[1]

    def is_valid_cpd(self) -> bool:
        """Whether this is never negative and integrates to one for every value of the parents."""
        return self._fault() is None

    def _joint(self) -> Term:
        if self.evidence:
            raise ValueError(
                f"The distribution of {self.variable!r} depends on {self.evidence}. Fix them with `reduce`, or "
                "query the network."
            )
        return self._dense()

    def _result(self, terms: Terms, variables: Sequence[Hashable], inplace: bool) -> Any:
        if not inplace:
            return MoTBFFactor(terms, variables)
        if self.variable not in variables:
            raise ValueError(f"A CPD cannot lose its own variable {self.variable!r}; pass inplace=False.")
        changed = MoTBFCPD(self.variable, terms, [other for other in variables if other != self.variable])
        # The summary of the fitted rows no longer describes this CPD.
        self.details.pop("summary", None)
        return super()._result(changed.terms, changed.variables, inplace)

    def _conditional(self, factor: MoTBFFactor, inplace: bool) -> Any:
        """Return what is left without some variables: a CPD, unless `variable` was among them."""
        if inplace or self.variable not in factor.variables:
            return self._result(factor.terms, factor.variables, inplace)
        cpd = MoTBFCPD(self.variable, factor.terms, factor.variables[1:])
        if "ranges" in self.details:
            cpd.details["ranges"] = {
                v: ends for v, ends in self.details["ranges"].items() if v in cpd.variables
            }
        return cpd

    def reduce(
        self,
        values: Iterable[tuple[Hashable, Any]] | Mapping,
        inplace: bool = True,
        show_warnings: bool = True,
    ) -> Any:
        """Fix variables at ``(variable, value)`` pairs. Fixing only parents leaves a CPD."""
        return self._conditional(self.to_factor().reduce(values, inplace=False), inplace)

    def marginalize(self, variables: Iterable[Hashable], inplace: bool = True) -> Any:
        """Average over parents, which leaves a CPD. As in pgmpy, all their values count alike.

        A continuous parent is uniform on the range in which it was seen, or else on its domain. To weigh
        parents by their own distribution, query the network.
        """
        kept = self._without(variables)
        even = [self._uniform(parent) for parent in self.evidence if parent not in kept]
        return self._conditional(MoTBFFactor([MoTBFFactor([*even, *self.terms])._dense(kept)], kept), inplace)

    def _uniform(self, parent: Hashable) -> Term:
        axis = self.axes[parent]
        if isinstance(axis, States):
            return Term((parent,), (axis,), np.full(axis.size, 1 / axis.size))
        # A learned domain reaches far past the rows, and would give nearly all the weight to the two ends.
        ends = axis.knots[[0, -1]] if isinstance(axis, Splines) else axis.edges[[0, -1]]
        seen = np.clip(self.details.get("ranges", {}).get(parent, ends), axis.lower, axis.upper)
        cells = Cells(seen if seen[0] < seen[1] else ends, 1, recording=axis.recording)
        return Term((parent,), (cells,), (np.arange(cells.size) == 0) / cells.integrals[0])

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


def compact_cpd(density: Density, axes: Mapping, details: Mapping, error: float, degree: int) -> MoTBFCPD:
    """Return the `compact` form of the CPD of the first of some `axes`."""
    term, reached = compacted(density, axes, 1, details.get("ranges", {}), error, degree)
    cpd = MoTBFCPD(term.variables[0], [term])
    cpd.details["error"] = reached
    return cpd


def as_tabular(cpd: MoTBFCPD) -> TabularCPD | MoTBFCPD:
    """Return an all-discrete CPD of one table as a ``TabularCPD``, and any other as it is."""
    return cpd if cpd.domains or len(cpd.terms) > 1 else cpd._tabular_cpd()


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
