"""A potential read as a distribution: the methods of ``scipy.stats``."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..bases import Axis, Basis, Curves, States, check_moment, means, recorded_moments
from ..data import as_pandas, decode, frame
from ..engine import ROWS, Integrator, Points, Term, Total, restrict
from .expectation import expectation
from .modes import joint_mode
from .sampling import draw_first
from .tails import SMALL, Posterior, check_tail

# Points that are worked at once, whose arrays stay in cache.
_BLOCK_ROWS = 20_000


def labels(variables: list[Hashable]) -> pd.Index:
    """Return an index of names, in which a tuple stays one name."""
    return pd.Index(variables, dtype=object, tupleize_cols=False)


class Distribution(ABC):
    """Densities, moments, quantiles and samples. All but `pdf` and `logpdf` normalise the potential first."""

    terms: tuple[Term | Total, ...]

    @property
    @abstractmethod
    def axes(self) -> dict[Hashable, Axis]:
        """The states or basis of each variable."""

    @abstractmethod
    def _joint(self) -> Term:
        """Return the potential as one term, or refuse if it is not a joint distribution."""

    def pdf(self, x: ArrayLike | pd.DataFrame | Mapping) -> Any:
        """Evaluate the potential: zero outside its domain, and a probability at a state or an atom.

        Parameters
        ----------
        x : array_like, DataFrame or dict
            Values of the one variable, or a column (or a value) for each variable.
        """
        axes = self.axes
        columns = read_points(axes, x)
        shape = columns[0].shape if columns else ()
        values, integrator = np.empty(shape).ravel(), Integrator()
        flat = [column.ravel() for column in columns]
        for start in range(0, len(values), _BLOCK_ROWS):
            rows = slice(start, start + _BLOCK_ROWS)
            terms = restrict(self.terms, Points({v: column[rows] for v, column in zip(axes, flat)}))
            only = terms[0] if len(terms) == 1 else integrator.contract(terms)
            assert isinstance(only, Term) and set(only.variables) <= {ROWS}
            values[rows] = only.coefs
        if (values < 0).any():
            # Rounding leaves a density a little below zero where it vanishes.
            scale = max(np.abs(term.coefs).max() for term in self.terms if isinstance(term, Term))
            values[(values < 0) & (isinstance(self.terms[0], Posterior) | (values > -1e-12 * scale))] = 0.0
        return values.reshape(shape)[()]

    def logpdf(self, x: ArrayLike | pd.DataFrame | Mapping) -> Any:
        """Return the log of `pdf`."""
        values = self.pdf(x)
        if np.any(values < 0):
            raise ValueError("The factor is negative at some of these points, where it has no logarithm.")
        with np.errstate(divide="ignore"):
            return np.log(values)

    def _curves(self) -> Curves:
        term = self._joint()
        if len(term.axes) != 1 or isinstance(term.axes[0], States):
            raise ValueError(
                f"This needs one continuous variable, and the factor is over {list(term.variables)}. "
                "Use `marginalize` or `reduce` first, or query with joint=False."
            )
        return Curves.of(term.axes[0], term.coefs)

    def _each(
        self, method: Callable[[Curves, np.ndarray], np.ndarray], x: ArrayLike, inverse: bool = False
    ) -> Any:
        curves = self._curves()
        ((variable, axis),) = self.axes.items()
        values = _numbers(variable, axis, x)
        if inverse and ((values < 0) | (values > 1)).any():
            raise ValueError(
                f"Probabilities lie between 0 and 1; got {values[(values < 0) | (values > 1)][0]}."
            )
        blocks = np.array_split(values.ravel(), 1 + values.size // _BLOCK_ROWS)
        found = np.concatenate([method(curves, block) for block in blocks])
        x, probabilities = (found, values.ravel()) if inverse else (values.ravel(), found)
        rare = (probabilities < SMALL) & ((probabilities > 0) | (not inverse))
        if rare.any() and isinstance(self.terms[0], Term) and len(self.terms) == 1:
            check_tail(self.terms[0], curves, x[rare], upper=method in (Curves.sf, Curves.isf))
        return found.reshape(values.shape)[()]

    def cdf(self, x: ArrayLike) -> Any:
        """Return the probability of a value up to and including `x`."""
        return self._each(Curves.cdf, x)

    def sf(self, x: ArrayLike) -> Any:
        """Return the probability of a value above `x`, which keeps its digits far into the tail."""
        return self._each(Curves.sf, x)

    def ppf(self, q: ArrayLike) -> Any:
        """Return the quantiles `q`: whole steps, for a variable that is recorded in steps."""
        return self._each(Curves.ppf, q, inverse=True)

    def isf(self, q: ArrayLike) -> Any:
        """Return the values above which lies a probability of `q`."""
        return self._each(Curves.isf, q, inverse=True)

    def median(self) -> float:
        """Return the value with half of the probability below it."""
        return float(self.ppf(0.5))

    def interval(self, confidence: float) -> tuple[float, float]:
        """Return the ends of the central interval that holds a probability of `confidence`."""
        if not 0 <= confidence <= 1:
            raise ValueError(
                f"`confidence` is a probability between 0 and 1, such as 0.9; got {confidence!r}."
            )
        return float(self.ppf((1 - confidence) / 2)), float(self.isf((1 - confidence) / 2))

    def _marginal(self, *variables: Hashable) -> Term:
        term = self._joint()
        if term.variables == variables and len(variables) == 1:
            total = float(term.coefs @ term.axes[0].integrals)
        else:
            term = term.summed([other for other in term.variables if other not in variables])
            total = float(term.summed(variables).coefs)
        if not total > 0:
            raise ValueError("This function has no positive integral, so it is not a distribution.")
        return term.with_coefs(term.coefs / total)

    def _continuous(self) -> dict[Hashable, Basis]:
        bases = {variable: axis for variable, axis in self.axes.items() if not isinstance(axis, States)}
        if not bases:
            raise ValueError(f"Moments need a continuous variable, and {list(self.axes)} are discrete.")
        return bases

    def _by_variable(self, statistic: Callable[[Hashable], float]) -> Any:
        bases = self._continuous()
        values = [statistic(variable) for variable in bases]
        return values[0] if len(bases) == 1 else pd.Series(values, index=labels(list(bases)))

    def _mean(self, variable: Hashable) -> float:
        term = self._marginal(variable)
        return float(means(term.basis(variable), term.coefs))

    def _covariance(self, first: Hashable, second: Hashable) -> float:
        powers = {first: 2} if first == second else {first: 1, second: 1}
        term = self._marginal(*powers)
        if first == second:
            check_moment(term.basis(first), term.coefs, 2)
        for variable, power in powers.items():
            term = term.weighted(
                variable, recorded_moments(term.basis(variable), power, self._mean(variable))
            )
        return float(term.coefs)

    def mean(self) -> Any:
        """Return the mean of the continuous variable, or a Series if there are several."""
        return self._by_variable(self._mean)

    def var(self) -> Any:
        """Return the variance of the continuous variable, or a Series if there are several."""
        return self._by_variable(lambda variable: self._covariance(variable, variable))

    def std(self) -> Any:
        """Return the standard deviation of the continuous variable, or a Series if there are several."""
        return self.var() ** 0.5

    def cov(self) -> pd.DataFrame:
        """Return the covariance matrix of the continuous variables."""
        names = list(self._continuous())
        matrix = [[self._covariance(first, second) for second in names] for first in names]
        return pd.DataFrame(matrix, index=labels(names), columns=labels(names))

    def expect(
        self,
        func: Callable[[Any], Any] | None = None,
        lb: float | None = None,
        ub: float | None = None,
        conditional: bool = False,
    ) -> float:
        """Return the expected value of a function of the one continuous variable, as in SciPy.

        Parameters
        ----------
        func : callable, optional
            By default, the variable itself.
        lb, ub : float, optional
            Only values from `lb` to `ub`, both included, count.
        conditional : bool
            Divide by the probability of those values.

        Examples
        --------
        >>> from pgmpy_motbf import MoTBFFactor
        >>> flat = MoTBFFactor.from_sympy(1, domains={"x": (0, 2)})
        >>> round(flat.expect(lambda x: x**2), 6), round(flat.expect(lb=1.5, conditional=True), 6)
        (1.333333, 1.75)
        """
        curves, span = self._curves(), (-np.inf if lb is None else lb, np.inf if ub is None else ub)
        term = self._marginal(*self.axes)
        basis = term.basis(term.variables[0])
        if func is None and np.isinf(span).all():
            return self.mean()
        # A range that lies in a tail is only as good as that tail.
        below, above = self.cdf(span[1]), self.sf(np.nextafter(span[0], -np.inf))
        total, mass = expectation(func or np.positive, basis, term.coefs, curves, *span)
        if conditional and not (mass > 0 and min(below, above) > 0):
            raise ValueError(f"The values from {span[0]} to {span[1]} have no probability to condition on.")
        return total / mass if conditional else total

    def mode(self) -> Any:
        """Return where the density is highest: a value for one variable, or a dict for several."""
        term = self._joint()
        if len(term.axes) == 1 and not isinstance(term.axes[0], States):
            return self._curves().mode()
        point = joint_mode(term)
        named = {
            v: a.names[int(point[v])] if isinstance(a, States) else point[v] for v, a in self.axes.items()
        }
        return named if len(named) > 1 else next(iter(named.values()))

    def sample(self, n: int = 1, seed: int | np.random.Generator | None = None) -> Any:
        """Draw `n` values: an array for one variable, or a DataFrame for several."""
        rng, variables = np.random.default_rng(seed), list(self.axes)
        drawn: dict[Hashable, np.ndarray] = {}
        for variable in variables:
            term = self._marginal(variable, *drawn).ordered([variable, *drawn])
            drawn[variable] = draw_first(term, drawn, n, rng)
        columns = {variable: decode(drawn[variable], axis) for variable, axis in self.axes.items()}
        return frame(columns) if len(columns) > 1 else np.asarray(columns[variables[0]])


def read_points(
    axes: Mapping[Hashable, Axis], x: ArrayLike | pd.DataFrame | Mapping
) -> tuple[np.ndarray, ...]:
    """Return an array of one shape for each variable, from values of the only one or from a column for each."""
    if isinstance(x := as_pandas(x), pd.DataFrame | Mapping):
        if absent := [variable for variable in axes if variable not in x]:
            raise ValueError(f"There is no value for {absent}; the factor is over {list(axes)}.")
        given = [x[variable] for variable in axes]
    elif len(axes) == 1:
        given = [x]
    else:
        raise ValueError(f"The factor is over {list(axes)}: pass a DataFrame with those columns.")
    return np.broadcast_arrays(*(_numbers(v, axis, values) for (v, axis), values in zip(axes.items(), given)))


def _numbers(variable: Hashable, axis: Axis, values: Any) -> np.ndarray:
    """Return `values` as floats, or as positions if they are states."""
    if isinstance(axis, States):
        if isinstance(values, Hashable) and not isinstance(values, range):
            return np.array(axis.code(values, variable))
        shape = values.shape if isinstance(values, np.ndarray) else -1
        codes, distinct = pd.factorize(
            pd.Series(np.ravel(values) if shape != -1 else values), use_na_sentinel=False
        )
        return np.array([axis.code(value, variable) for value in distinct], dtype=np.intp)[codes].reshape(
            shape
        )
    try:
        numbers = np.asarray(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{variable!r} is continuous, so its values must be numbers: {error}.") from None
    if np.isnan(numbers).any():
        raise ValueError(f"A value of {variable!r} is empty. Use `marginalize` to leave the variable out.")
    return numbers
