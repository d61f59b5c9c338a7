"""The potential that users hold: pgmpy's factor operations on mixtures of truncated basis functions."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from copy import copy
from functools import partial
from math import isfinite, prod
from numbers import Real
from typing import Any

import numpy as np
from pgmpy.factors.base import BaseFactor
from pgmpy.factors.discrete import DiscreteFactor

from ..bases import Axis, Reals, States, flat_axis
from ..engine import Hidden, Integrator, Points, Term, Terms, restrict
from ..limits import MAX_COEFFICIENTS, TooLargeError
from . import algebra
from .checks import improper
from .compaction import compacted, on_grid
from .distribution import Distribution
from .tabular import CPDMembers, FactorMembers

# The largest formula that Jupyter shows.
_SHOWN_COEFFICIENTS, _SHOWN_CHARACTERS = 64, 1_500


def position(variable: Hashable, axis: Axis | Reals, value: Any) -> float:
    """Return a user's value as the engine takes it: a finite number, or the position of a state."""
    if isinstance(axis, States):
        return axis.code(value, variable)
    if isinstance(value, bool | np.bool_) or not isinstance(value, Real):
        raise ValueError(f"{variable!r} is continuous, so its value must be a number; got {value!r}.")
    if not isfinite(value):
        raise ValueError(
            f"The value of {variable!r} must be finite; got {value}. Leave it out if it is unknown."
        )
    return float(value)


def name_list(variables: Iterable[Hashable], what: str = "variables") -> list[Hashable]:
    """Return distinct names as a list, refusing a bare string as pgmpy does."""
    if isinstance(variables, str) or not isinstance(variables, Iterable):
        raise TypeError(f"`{what}` must be a list, such as [{variables!r}].")
    names = list(variables)
    if len(set(names)) < len(names):
        raise ValueError(f"`{what}` names a variable twice: {names}.")
    return names


class MoTBFFactor(Distribution, FactorMembers, BaseFactor):
    """A potential over discrete and continuous variables: polynomials, or exponentials, on hypercubes.

    Build one with `from_sympy`, or get one from a query or a learner. As in pgmpy, the operations work
    in place unless ``inplace=False``. A factor is zero outside its `domains`.

    Parameters
    ----------
    terms : sequence of Term
        Coefficient tables whose product, summed over hidden indices, is the potential.
    variables : sequence, optional
        The order of the variables.

    Attributes
    ----------
    details : dict
        What a learner reports of its fit, such as the degree.

    Examples
    --------
    >>> import sympy
    >>> x, y = sympy.symbols("x y")
    >>> joint = MoTBFFactor.from_sympy(x + y, domains={"x": (0, 1), "y": (0, 1)})
    >>> joint.marginalize(["y"], inplace=False).pieces[0].function.as_expr()
    x + 1/2
    >>> round(float(joint.mean()["x"]), 6)
    0.583333
    """

    def __init__(self, terms: Terms, variables: Sequence[Hashable] | None = None) -> None:
        self.terms = tuple(terms)
        visible = (v for term in terms for v in term.variables if not isinstance(v, Hidden))
        self.variables = list(dict.fromkeys(visible) if variables is None else variables)
        self.details: dict[str, Any] = {}

    @classmethod
    def from_sympy(
        cls, expression: Any, domains: Mapping | None = None, state_names: Mapping | None = None
    ) -> "MoTBFFactor":
        """Build a factor from a sympy expression, ``Poly`` or ``Piecewise``.

        Parameters
        ----------
        expression : sympy expression or dict
            Polynomials, times exponentials of linear forms. With discrete variables, a dict from each
            state (or tuple of states, in the order of `state_names`) to its expression.
        domains : dict, optional
            ``(lower, upper)`` for each continuous variable that a ``Piecewise`` does not bound.
        state_names : dict, optional
            The states of each discrete variable.
        """
        from ..symbolic import parse

        return MoTBFFactor([parse(expression, domains, state_names)])

    @property
    def axes(self) -> dict[Hashable, Axis]:
        """The states or basis of each variable."""
        found = {v: axis for term in self.terms for v, axis in zip(term.variables, term.axes)}
        return {variable: found[variable] for variable in self.variables}

    @property
    def state_names(self) -> dict[Hashable, list[Hashable]]:
        """The states of each discrete variable."""
        return {v: list(axis.names) for v, axis in self.axes.items() if isinstance(axis, States)}

    @property
    def domains(self) -> dict[Hashable, tuple[float, float]]:
        """The least and greatest value of each continuous variable."""
        return {v: axis.domain for v, axis in self.axes.items() if not isinstance(axis, States)}

    def _table(self) -> DiscreteFactor:
        return algebra.to_discrete(self._dense())

    def _dense(self, variables: Sequence[Hashable] | None = None) -> Term:
        """Return the potential as one table over `variables`, with any others integrated out."""
        kept = self.variables if variables is None else variables
        first = self.terms[0]
        if len(self.terms) == 1 and isinstance(first, Term):
            return first.summed([v for v in first.variables if v not in kept]).ordered(kept)
        try:
            return Integrator(max_memory=24 * MAX_COEFFICIENTS).contract(self.terms, kept)
        except TooLargeError:
            raise TooLargeError(
                f"The factor over {list(kept)} is too large to write as one table. Use `reduce` to fix some of "
                "its variables first."
            ) from None

    def _joint(self) -> Term:
        return self._dense()

    @property
    def symbols(self) -> dict[Hashable, Any]:
        """The sympy symbol of each variable."""
        from ..symbolic import symbols

        return symbols(self.variables)

    @property
    def pieces(self) -> Sequence[Any]:
        """Each hypercube, as a ``(region, function)`` pair with a ``sympy.Poly``; built on demand."""
        from ..symbolic import pieces

        return pieces(self._dense())

    def compact(self, error: float = 0.01, degree: int = 3) -> "MoTBFFactor":
        """Return a density of few polynomial pieces that is close to this one, as for a short `to_sympy`.

        Parameters
        ----------
        error : float
            The total variation allowed: the most by which any probability may differ. For a CPD it is averaged
            evenly over the ranges in which its parents were seen. ``details["error"]`` has what was reached.
        degree : int
            Of each piece, in each variable.

        Examples
        --------
        >>> import sympy
        >>> decay = MoTBFFactor.from_sympy(sympy.exp(-sympy.Symbol("x")), domains={"x": (0, 2)})
        >>> short = decay.compact(0.01, degree=2)
        >>> len(short.pieces), short.details["error"] < 0.01
        (1, True)
        """
        term = self.normalize(inplace=False)._dense()
        term, reached = compacted(partial(on_grid, term), self.axes, len(self.variables), {}, error, degree)
        result = MoTBFFactor([term])
        result.details["error"] = reached
        return result

    def to_sympy(self) -> Any:
        """Return the potential as one ``sympy.Piecewise`` in `symbols`."""
        from ..symbolic import to_sympy

        return to_sympy(self._dense())

    def plot(
        self,
        data: Any = None,
        ax: Any = None,
        kind: str | None = None,
        label: str | None = None,
        *,
        prior: "MoTBFFactor | None" = None,
        at: Mapping | None = None,
        domains: Mapping | None = None,
        **style: Any,
    ) -> Any:
        """Draw the factor where its mass is, and return the matplotlib ``Axes``.

        Parameters
        ----------
        data : DataFrame, or array_like for one variable, optional
            Rows to draw with it. Those with an empty cell have no place in the picture.
        ax : Axes, optional
            Where to draw, beside anything that is there. By default, a new figure.
        kind : {"curves", "bars", "contour", "heatmap", "surface", "bands"}, optional
            By default, what suits the variables.
        label : str, optional
            The entry in the legend.
        prior : MoTBFFactor, optional
            A factor over the same variables, to draw in grey behind this one.
        at : dict, optional
            Values at which to hold variables. Parents that there is no room for are held anyway, and the
            title says where.
        domains : dict, optional
            The ``(lower, upper)`` to show of continuous variables.
        **style
            Passed to matplotlib, such as ``color``.
        """
        from ..plotting import plot_factor

        return plot_factor(self, data, ax, kind, label, prior, at or {}, domains or {}, style)

    def copy(self) -> Any:
        """Return an independent factor. The coefficients are never changed, so they are shared."""
        twin = copy(self)
        twin.variables, twin.details = list(self.variables), dict(self.details)
        return twin

    def _result(self, terms: Terms, variables: Sequence[Hashable], inplace: bool) -> Any:
        if not inplace:
            return MoTBFFactor(terms, variables)
        self.terms, self.variables = tuple(terms), list(variables)
        return None

    def _without(self, variables: Iterable[Hashable]) -> list[Hashable]:
        names = name_list(variables)
        for name in names:
            if name not in self.variables:
                raise ValueError(f"{name!r} is not in the factor, which is over {self.variables}.")
        return [variable for variable in self.variables if variable not in names]

    def product(self, phi1: "MoTBFFactor | DiscreteFactor | float", inplace: bool = True) -> Any:
        """Multiply by a factor, one of pgmpy's tables or a number."""
        term = algebra.multiply(self._dense(), _term(phi1))
        return self._result([term], term.variables, inplace)

    def sum(self, phi1: "MoTBFFactor | DiscreteFactor | float", inplace: bool = True) -> Any:
        """Add a factor, one of pgmpy's tables or a number."""
        term = algebra.add(self._dense(), _term(phi1))
        return self._result([term], term.variables, inplace)

    def divide(self, phi1: "MoTBFFactor | DiscreteFactor | float", inplace: bool = True) -> Any:
        """Divide by a number, or by a factor over some of the discrete variables."""
        return self._result([algebra.divide(self._dense(), _term(phi1))], self.variables, inplace)

    def identity_factor(self) -> "MoTBFFactor":
        """Return the factor that is one on the same states and domains."""
        axes = tuple(flat_axis(axis) for axis in self.axes.values())
        return MoTBFFactor([Term(tuple(self.variables), axes, np.ones([axis.size for axis in axes]))])

    def is_valid_cpd(self) -> bool:
        """Whether this is a distribution of the first variable, for every value of the others."""
        return bool(self.variables) and improper(self._dense()) is None

    def maximize(self, variables: Iterable[Hashable], inplace: bool = True) -> Any:
        """Keep the highest value over `variables`, in a factor with no continuous variable."""
        kept = self._without(variables)
        if self.domains:
            raise ValueError(
                f"The factor is over the continuous {list(self.domains)}, and a maximum of polynomials is not a "
                "polynomial. Use `mode`, or `reduce` those first."
            )
        table = self._table().maximize([v for v in self.variables if v not in kept], inplace=False)
        return self._result([algebra.from_discrete(table)], kept, inplace)

    def marginalize(self, variables: Iterable[Hashable], inplace: bool = True) -> Any:
        """Integrate out the continuous `variables`, and sum out the discrete ones."""
        kept = self._without(variables)
        return self._result([self._dense(kept)], kept, inplace)

    def reduce(
        self,
        values: Iterable[tuple[Hashable, Any]] | Mapping,
        inplace: bool = True,
        show_warnings: bool = True,
    ) -> Any:
        """Fix variables at ``(variable, value)`` pairs, without normalising. `show_warnings` has no effect."""
        pairs = list(values.items() if isinstance(values, Mapping) else values)
        if not all(isinstance(pair, tuple) and len(pair) == 2 for pair in pairs):
            raise TypeError(f"`values` must be a list of (variable, value) tuples; got {values!r}.")
        kept, axes = self._without(variable for variable, _ in pairs), self.axes
        points = Points({variable: position(variable, axes[variable], value) for variable, value in pairs})
        return self._result(restrict(self.terms, points), kept, inplace)

    def normalize(self, inplace: bool = True) -> Any:
        """Scale the potential to integrate to one."""
        return self._result([self._marginal(*self.variables)], self.variables, inplace)

    def __float__(self) -> float:
        if self.variables:
            raise TypeError(
                f"A factor over {self.variables} is not a number; `marginalize` or `reduce` them."
            )
        return float(self._dense().coefs)

    def __eq__(self, other: object) -> bool:
        """Whether two factors are the same function, to rounding."""
        if not isinstance(other, MoTBFFactor) or set(self.variables) != set(other.variables):
            return False
        if [(term.variables, term.axes) for term in self.terms] == [
            (t.variables, t.axes) for t in other.terms
        ]:
            pairs = [
                (a, b) for a, b in zip(self.terms, other.terms) if isinstance(a, Term) and isinstance(b, Term)
            ]
        else:
            try:
                pairs = [(self._dense(), other._dense())]
            except TooLargeError:
                return False
        try:
            gaps = [algebra.add(a, b.with_coefs(-b.coefs)).coefs for a, b in pairs]
        except ValueError:
            return False
        return all(np.abs(gap).max() <= 1e-10 * np.abs(a.coefs).max() for gap, (a, _) in zip(gaps, pairs))

    def __hash__(self) -> int:
        return hash(frozenset(self.variables))

    def _signature(self) -> str:
        return f"phi({', '.join(map(str, self.variables))})"

    def __repr__(self) -> str:
        parts = [
            f"{v}: {axis.size} states"
            if isinstance(axis, States)
            else f"{v}: {len(axis.edges) - 1} cells on {axis}"
            for v, axis in self.axes.items()
        ]
        return f"<{type(self).__name__} {'; '.join([self._signature(), *parts])}>"

    def _repr_latex_(self) -> str | None:
        """Return the formula of a small factor. Given None, Jupyter shows the summary of `repr`."""
        if prod(axis.size for axis in self.axes.values()) > _SHOWN_COEFFICIENTS:
            return None
        from ..symbolic import to_latex

        formula = to_latex(self._dense())
        return rf"$\displaystyle {formula}$" if len(formula) <= _SHOWN_CHARACTERS else None


def _term(operand: object) -> Term:
    if isinstance(operand, MoTBFFactor):
        return operand._dense()
    if isinstance(operand, CPDMembers):
        return operand.to_factor()._dense()
    if isinstance(operand, DiscreteFactor):
        return algebra.from_discrete(operand)
    if not isinstance(operand, Real):
        raise TypeError(f"Expected a factor or a number; got {type(operand).__name__}.")
    if not np.isfinite(float(operand)):
        raise ValueError(f"Expected a finite number; got {operand}.")
    return Term((), (), np.array(float(operand)))
