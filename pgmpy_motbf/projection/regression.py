"""The learned CPD of many parents, or of a sharp relation, as users hold it."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from ..bases import Basis, Cells, Splines, States, rounding_shift
from ..cpds import RegressionLaw, Values
from ..engine import Term
from ..factors.cpd import MoTBFCPD, compact_cpd
from ..factors.factor import position
from ..factors.tabular import Refused
from ..factors.tails import Posterior
from .mesh import ORDER, finest, never_negative
from .normals import RowPosteriors
from .on_demand import OnDemand

LAW_ERROR = 1e-6
"""The most mass that `law_term` misplaces."""
# Each component's cells, in its standard deviations; the weight that earns them; and the widest on a log scale.
_SCORES, _LIGHTEST, _LOG_STEP = np.arange(-8.0, 8.1), 1e-12, 0.5
# Quantiles from which a standard deviation is found, to about a percent.
_SPREAD_NODES = 24


def law_term(law: RegressionLaw, given: Values) -> Term:
    """Return a law at one value of each parent, as polynomials on cells that follow each of its components."""
    inputs = law.read(given, 1)
    outcomes = law.outcomes(inputs)[:, 0]
    if law.mixture is None:
        return Term((law.variable,), (law.axis,), outcomes)
    scale, components = law.mixture.scale, law.mixture.components(inputs)
    assert not isinstance(law.axis, States)
    _, means, sds, ends = components
    masses = components.masses()[:, 0]
    edges = finest((means + sds * _SCORES)[masses >= _LIGHTEST * masses.max()])
    if not scale.linear:
        edges = np.union1d(edges, np.arange(max(edges[0], ends[0]), min(edges[-1], ends[1]), _LOG_STEP))
    cells = Cells(
        np.unique(scale.inverse(edges).clip(*law.mixture.support)), ORDER, recording=law.axis.recording
    )
    nodes = cells.nodes.ravel()
    values = components.heights(scale(nodes)) * np.exp(scale.log_slope(nodes)) * outcomes[0] / masses.sum()
    return Posterior(
        (law.variable,), (cells,), np.append(never_negative(values.reshape(-1, ORDER)), outcomes[1:])
    )


@dataclass(eq=False)
class LawAtRows(RowPosteriors):
    """The law of a number at some `rows` of its parents."""

    law: RegressionLaw
    given: Values
    rows: int

    def mean(self) -> np.ndarray:
        """Return the mean of each row."""
        means, axis = np.broadcast_to(self.law.mean(self.given), self.rows), self.law.axis
        assert isinstance(axis, Basis)
        if np.diff(axis.edges).min() > axis.recording.unit:
            return means
        return means + rounding_shift(axis.recording, means, lambda x: ndtr(self.law.score(x, self.given)))

    def std(self) -> np.ndarray:
        """Return about the standard deviation of each row."""
        scores, weights = np.polynomial.hermite_e.hermegauss(_SPREAD_NODES)
        x = self.law.quantile(scores[:, None], self.given) - self.mean()
        return np.sqrt(weights @ x**2 / weights.sum())

    def take(self, rows: np.ndarray) -> "LawAtRows":
        """Return the law at some of the rows."""
        return LawAtRows(self.law, {v: self.given[v][rows] for v in self.law.parents}, len(rows))

    def ppf(self, q: np.ndarray) -> np.ndarray:
        return self.law.axis.recording.round(self.law.quantile(ndtri(q), self.given))  # type: ignore[union-attr]


def _same(first: Any, second: Any) -> bool:
    """Whether two laws, or two of their parts, hold the same numbers."""
    if type(first) is not type(second):
        return False
    if isinstance(first, np.ndarray):
        return first.shape == second.shape and np.allclose(first, second, rtol=1e-10, atol=0)
    if is_dataclass(first):
        return all(_same(getattr(first, field.name), getattr(second, field.name)) for field in fields(first))
    if type(first) is tuple and first and is_dataclass(first[0]):
        return len(first) == len(second) and all(map(_same, first, second))
    return bool(first == second)


class RegressionCPD(OnDemand):
    """What `fit` learns where a table would be too large, or blurred: piecewise polynomial regressions.

    A number's location and spread, and a state's logit, are sums of products of up to three parents. The CPD has
    the methods of an `MoTBFCPD` that read it, such as `pdf`, `reduce`, `plot` and `to_sympy`. Those that need
    polynomials get them from `to_motbf`, so `reduce` it to a few parents first.

    Parameters
    ----------
    law : RegressionLaw
    parent_states : dict
        The states of each discrete parent.

    Examples
    --------
    >>> import pandas as pd
    >>> from pgmpy_motbf import learn_conditional
    >>> data = pd.DataFrame(np.random.default_rng(0).normal(size=(1000, 5)), columns=list("abcde"))
    >>> cpd = learn_conditional(data.eval("y = a * b + c + d + e / 100"), "y", list("abcd"))
    >>> given = cpd.reduce({"a": 1, "b": 2, "c": 0, "d": 0}, inplace=False)
    >>> cpd, round(given.mean(), 2), round(given.std(), 2)
    (<RegressionCPD P(y | a, b, c, d)>, 2.0, 0.01)
    """

    get_random = get_uniform = Refused("It is only ever learned. Use TabularCPD's, or a DistributionCPD.")

    def __init__(self, law: RegressionLaw, parent_states: Mapping[Hashable, Sequence[Hashable]]) -> None:
        self.law, self.variable, self.details = law, law.variable, {}
        of_child = {law.variable: law.axis.names} if isinstance(law.axis, States) else {}
        self.state_names = {name: list(states) for name, states in {**of_child, **parent_states}.items()}

    @property
    def variables(self) -> list[Hashable]:  # type: ignore[override]
        """The variable, and then its parents."""
        return [self.variable, *self.law.parents]

    @property
    def evidence(self) -> list[Hashable]:
        """The parents."""
        return list(self.law.parents)

    def _law(self) -> RegressionLaw:
        return self.law

    def _root_term(self) -> Term:
        return law_term(self.law, {})

    def _law_given(self, axes: Mapping[Hashable, Any]) -> RegressionLaw:
        """Return the law for parents that have these axes, or refuse them."""
        codes = {}
        for parent in self.law.parents:
            axis, names = axes[parent], self.state_names.get(parent)
            order = [States(names).find(name) for name in getattr(axis, "names", ())] if names else []
            if isinstance(axis, States) != bool(names) or sorted(order) != list(range(len(names or ()))):
                raise ValueError(
                    f"The CPD of {self.variable!r} takes its parent {parent!r} to have "
                    f"{f'the states {names}' if names else 'numbers'}, and not {axis}. Fit it again."
                )
            if order != sorted(order):
                codes[parent] = np.array(order)
        return replace(self.law, codes=codes)

    def reduce(
        self,
        values: Iterable[tuple[Hashable, Any]] | Mapping,
        inplace: bool = True,
        show_warnings: bool = True,
    ) -> Any:
        """Fix variables at ``(variable, value)`` pairs. With no parent left, the copy is an `MoTBFCPD`."""
        fixed, axes = dict(values), self._axes()
        observed = {self.variable: fixed.pop(self.variable)} if self.variable in fixed and not inplace else {}
        self._require_parents(fixed)
        points = {v: float(position(v, axes[v], value)) for v, value in fixed.items()}
        cpd = self if inplace else self.copy()
        cpd.law = replace(self.law, fixed={**self.law.fixed, **points})
        cpd.state_names = {v: names for v, names in self.state_names.items() if v not in fixed}
        cpd.details.pop("summary", None)
        if observed:
            return cpd.to_motbf().reduce(observed, inplace=False)
        return None if inplace else cpd if cpd.evidence else cpd.to_motbf()

    def compact(self, error: float = 0.01, degree: int = 3) -> MoTBFCPD:
        """Return a CPD of few polynomial pieces that is close to this one; see `MoTBFFactor.compact`."""
        if not self.evidence:
            return self.to_motbf().compact(error, degree)

        def density(points: Sequence[np.ndarray]) -> np.ndarray:
            x, *given = np.ix_(*points)
            return np.exp(self.law.log_density(x, dict(zip(self.evidence, given))))

        ranges = self.details["ranges"]
        axes = {v: a if isinstance(a, States) else Splines(ranges[v], 0) for v, a in self._axes().items()}
        return compact_cpd(density, {**axes, self.variable: self.law.axis}, self.details, error, degree)

    def plot(self, data: Any = None, *args: Any, at: Mapping | None = None, **options: Any) -> Any:
        """Draw it as `MoTBFFactor.plot` does. Parents are held before polynomials are made, which keeps them sharp."""
        from ..plotting.scene import held_numbers
        from ..plotting.words import assignment

        held = held_numbers(self, data, at or {})
        rest = {v: value for v, value in (at or {}).items() if v not in held}
        cpd = self.reduce(held, inplace=False)
        ax = (cpd.to_motbf() if cpd.evidence else cpd).plot(data, *args, at=rest, **options)
        if held:
            states = ax.get_title().replace("at ", ", ", 1)
            ax.set_title(f"at {assignment(held)}{states}", fontsize="medium", wrap=True)
        return ax

    def is_valid_cpd(self) -> bool:
        """Return True: a mixture and a softmax are distributions, whatever their coefficients."""
        return True

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, RegressionCPD)
            and self.state_names == other.state_names
            and _same(self.law, other.law)
        )

    def __hash__(self) -> int:
        return hash(self.variable)
