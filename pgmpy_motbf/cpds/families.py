"""Families of distributions, whose methods take a value and then parameters: numbers, or arrays that broadcast.

Probabilities are passed as normal scores, which keep their digits in both tails. An invalid parameter gives NaN.
"""

import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import special, stats

from ..bases import States
from .quantiles import LAST_SCORE, MAX_SCORE, SOUND_SCORE, count_quantile, interpolated

LOG_ROOT_TWO_PI = 0.9189385332046727
HUGE, TINY = 1e300, 1e-300
"""What stands for a parameter that has overflowed or underflowed, as under a vague prior."""

# Below this, a tail's probability is computed itself, and not as a complement.
_SMALL_TAIL = 1e-3
# How far from one the probabilities of some states may sum.
_SUM_ERROR = 1e-6
# The families whose quantile is a closed form, and so is quick and sound in the far tails.
QUICK = frozenset(
    "cauchy expon genextreme genpareto gumbel_l gumbel_r halfcauchy laplace logistic lognorm loguniform pareto "  # noqa: SIM905
    "rayleigh triang uniform weibull_max weibull_min".split()
)
# The counts whose upper tail SciPy works out itself, and not as a complement.
_SOUND_COUNTS = frozenset(["binom", "geom", "hypergeom", "nbinom", "planck", "poisson"])
# Standard quantiles keep this far from zero: nearer, a density may overflow, and a child's scale be zero.
_LEAST_QUANTILE = 1e-280


class Kind(Enum):
    """What a node's values are."""

    DENSITY = "a number with a density"
    COUNT = "a whole number"
    STATES = "one of some states"
    FORMULA = "a number or a state that its parents fix"


def _from_tails(scores: Any, below: Callable, above: Callable) -> np.ndarray:
    """Return quantiles by whichever of two functions takes the smaller tail. SciPy spends no time on a NaN."""
    tail, upper = special.ndtr(-np.abs(np.clip(scores, -MAX_SCORE, MAX_SCORE))), np.greater(scores, 0)
    top = above(np.where(upper, tail, np.nan))
    if (lost := upper & ~np.isfinite(top)).any():
        top = np.where(lost, above(np.where(lost, special.ndtr(-LAST_SCORE), np.nan)), top)
    return np.where(upper, top, below(np.where(upper, np.nan, tail)))


def _to_scores(below: Any, above: Any) -> np.ndarray:
    return np.where(below < 0.5, special.ndtri(below), -special.ndtri(above))


def log_normal_mass(low: Any, high: Any) -> Any:
    """Return the log of a standard normal's probability from `low` to `high`."""
    first, last = special.log_ndtr(np.minimum(low, -high)), special.log_ndtr(np.minimum(high, -low))
    return np.where(first >= last, -np.inf, last + np.log(np.maximum(-np.expm1(first - last), TINY)))


def truncated_normal(low: Any, high: Any, log_below: Any, log_above: Any) -> Any:
    """Return the quantile of a standard normal within two ends that has these log probabilities on its two sides."""
    # Only the lower tail keeps its digits, so a high interval is mirrored.
    sign = np.where(low > -high, -1.0, 1.0)
    at_low, at_high = special.log_ndtr(sign * low), special.log_ndtr(sign * high)
    return sign * special.ndtri_exp(np.minimum(np.logaddexp(at_low + log_above, at_high + log_below), -TINY))


def _positive(scale: Any) -> Any:
    if isinstance(scale, float):
        return min(scale, HUGE) if scale > 0 else np.nan
    return np.where(scale < 0, np.nan, np.clip(scale, TINY, HUGE))


@dataclass(frozen=True)
class Normal:
    """The Gaussian, by its mean and standard deviation: the commonest family, without SciPy's overhead."""

    kind = Kind.DENSITY

    def support(self, loc: Any, scale: Any) -> tuple[Any, Any]:
        invalid = np.where(np.isnan(loc) | np.isnan(_positive(scale)), np.nan, 0.0)
        return invalid - np.inf, invalid + np.inf

    def score(self, x: Any, loc: Any, scale: Any) -> Any:
        return (x - loc) / _positive(scale)

    def log_density(self, x: Any, loc: Any, scale: Any) -> Any:
        scale = _positive(scale)
        return -0.5 * np.square((x - loc) / scale) - (np.log(scale) + LOG_ROOT_TWO_PI)

    def quantile(self, scores: Any, loc: Any, scale: Any) -> Any:
        return loc + _positive(scale) * scores

    def frozen(self, loc: Any, scale: Any) -> Any:
        return stats.norm(loc, scale)


@dataclass(frozen=True)
class Scipy:
    """One of SciPy's `rv_continuous` or `rv_discrete`, by its shapes, its location and any scale."""

    distribution: Any

    @property
    def name(self) -> str:
        return self.distribution.name

    @property
    def kind(self) -> Kind:
        return Kind.COUNT if isinstance(self.distribution, stats.rv_discrete) else Kind.DENSITY

    def _finite(self, parameters: Sequence[Any]) -> list[Any]:
        finite = [value if isinstance(value, float) else np.clip(value, -HUGE, HUGE) for value in parameters]
        return finite if self.kind is Kind.COUNT else [*finite[:-1], _positive(finite[-1])]

    def support(self, *parameters: Any) -> tuple[Any, Any]:
        return self.distribution.support(*self._finite(parameters))

    def score(self, x: Any, *parameters: Any) -> Any:
        # SciPy does not floor the argument of every discrete `cdf`.
        given = np.floor(x) if self.kind is Kind.COUNT else x, *self._finite(parameters)
        if self.name == "zipf":
            # SciPy sums its terms, of which a heavy tail has billions.
            count, power, loc = given
            above = special.zeta(power, np.maximum(count - loc, 0) + 1) / special.zeta(power, 1)
            return _to_scores(1 - above, above)
        below = self.distribution.cdf(*given)
        # SciPy spends no time on a NaN, and the complement has enough digits unless it is small.
        far = below > 1 - _SMALL_TAIL
        return _to_scores(
            below, np.where(far, self.distribution.sf(np.where(far, given[0], np.nan), *given[1:]), 1 - below)
        )

    def log_density(self, x: Any, *parameters: Any) -> Any:
        method = self.distribution.logpmf if self.kind is Kind.COUNT else self.distribution.logpdf
        return method(x, *self._finite(parameters))

    def _exact(self, parameters: Sequence[Any], scores: Any) -> np.ndarray:
        distribution = self.distribution
        with warnings.catch_warnings():
            # Its searches complain of the far tails that a sampler tries on purpose.
            warnings.simplefilter("ignore", RuntimeWarning)
            return _from_tails(
                scores, lambda q: distribution.ppf(q, *parameters), lambda q: distribution.isf(q, *parameters)
            )

    def quantile(self, scores: Any, *parameters: Any) -> Any:
        finite = self._finite(parameters)
        if self.kind is Kind.COUNT:
            mean, variance = self.distribution.stats(*finite, moments="mv")
            reach = MAX_SCORE if self.name in _SOUND_COUNTS else LAST_SCORE
            return count_quantile(self, scores, finite, mean, variance, reach)
        *shapes, loc, scale = finite
        if any(np.ndim(shape) for shape in shapes):
            standard = self._exact((*shapes, 0.0, 1.0), scores)
        else:
            standard = _standard_quantile(self, tuple(map(float, shapes)))(scores)
        return loc + scale * np.where(np.abs(standard) < _LEAST_QUANTILE, _LEAST_QUANTILE, standard)

    def frozen(self, *parameters: Any) -> Any:
        return self.distribution(*parameters)


@lru_cache(maxsize=512)
def _standard_quantile(family: Scipy, shapes: tuple[float, ...]) -> Callable:
    lower, upper = family.distribution.support(*shapes)
    reach = MAX_SCORE if family.name in QUICK else SOUND_SCORE
    return interpolated(partial(family._exact, (*shapes, 0.0, 1.0)), lower, upper, reach)


@dataclass(frozen=True)
class RandomVariable:
    """One of SciPy's new-style objects, which holds its own parameters."""

    variable: Any

    @property
    def kind(self) -> Kind:
        counts = any(base.__name__ == "DiscreteDistribution" for base in type(self.variable).__mro__)
        return Kind.COUNT if counts else Kind.DENSITY

    def support(self) -> tuple[Any, Any]:
        return self.variable.support()

    def score(self, x: Any) -> Any:
        x = np.floor(x) if self.kind is Kind.COUNT else x
        return _to_scores(self.variable.cdf(x), self.variable.ccdf(x))

    def log_density(self, x: Any) -> Any:
        return self.variable.logpmf(x) if self.kind is Kind.COUNT else self.variable.logpdf(x)

    def _exact(self, scores: Any) -> np.ndarray:
        return _from_tails(scores, self.variable.icdf, self.variable.iccdf)

    def quantile(self, scores: Any) -> Any:
        alone = np.ndim(self.support()[0]) == 0
        if self.kind is Kind.DENSITY:
            return _variable_quantile(self)(scores) if alone else self._exact(scores)
        if alone:
            return count_quantile(self, scores, (), self.variable.mean(), self.variable.variance())
        return self._exact(np.minimum(scores, LAST_SCORE))

    def frozen(self) -> Any:
        return self.variable


@lru_cache(maxsize=64)
def _variable_quantile(family: RandomVariable) -> Callable:
    lower, upper = map(float, family.support())
    return interpolated(family._exact, lower, upper)


@dataclass(frozen=True)
class Categorical:
    """Named states. The parameters are their probabilities, or those of `counts` whose values 0, 1, ... they name."""

    states: States
    counts: Scipy | RandomVariable | None = None
    kind = Kind.STATES

    def probabilities(self, *parameters: Any) -> np.ndarray:
        """Return an array with a first axis of states."""
        if self.counts:
            parameters = tuple(
                np.exp(self.counts.log_density(k, *parameters)) for k in range(self.states.size)
            )
        table = np.array(np.broadcast_arrays(*parameters), dtype=float)
        return np.where(
            (table >= 0).all(axis=0) & (np.abs(table.sum(axis=0) - 1) < _SUM_ERROR), table, np.nan
        )

    def log_density(self, codes: Any, *parameters: Any) -> Any:
        return np.log(picked(self.probabilities(*parameters), codes))

    def frozen(self, *parameters: Any) -> Any:
        return dict(zip(self.states.names, self.probabilities(*parameters)))


def picked(table: np.ndarray, codes: Any) -> np.ndarray:
    """Return the entries of a (state, ...) table at `codes`, which broadcast against its other axes."""
    if not np.ndim(codes):
        return table[int(codes)]
    table = table.reshape(len(table), *[1] * (np.ndim(codes) + 1 - table.ndim), *table.shape[1:])
    return np.take_along_axis(table, np.array(codes, np.intp, ndmin=table.ndim), axis=0)[0]


@dataclass(frozen=True)
class Formula:
    """A deterministic node. The one parameter is the number, or the name or position of one of the `states`."""

    states: States | None = None
    kind = Kind.FORMULA

    def value(self, result: Any) -> np.ndarray:
        """Return numbers, or positions of states."""
        given = np.asarray(result, dtype=object if isinstance(result, str) else None)
        if self.states is None:
            if given.dtype.kind not in "biuf":
                raise ValueError(
                    f"it gave {given.flat[0]!r}, which is not a number. For a discrete node give `state_names`; "
                    "for a distribution use DistributionCPD"
                )
            return np.clip(given.astype(float, copy=False), -HUGE, HUGE)
        if given.dtype == bool and self.states.names in ((False, True), (0, 1)):
            return given.astype(np.intp)
        places, distinct = pd.factorize(given.ravel(), use_na_sentinel=False)
        return np.array([self._code(name) for name in distinct.tolist()], np.intp)[places].reshape(
            given.shape
        )

    def _code(self, value: Any) -> int:
        assert self.states
        by_position = self.states.find(value) < 0 and value in range(self.states.size)
        return int(value) if by_position else self.states.code(value, "the node")

    def log_density(self, x: Any, result: Any) -> Any:
        return np.where(agree(x, self.value(result)), 0.0, -np.inf)

    def frozen(self, result: Any) -> Any:
        return result


def agree(first: Any, second: Any) -> Any:
    """Whether two numbers differ only by the rounding of a few operations, as 0.1 + 0.2 and 0.3 do."""
    return np.abs(first - second) <= 1e-12 * np.abs(first)


Family = Normal | Scipy | RandomVariable | Categorical | Formula

# New-style classes that are old-style families: their names there, and their parameters in that order.
_OLD_STYLE: dict[str, tuple[str, Callable]] = {
    "Normal": ("norm", lambda variable: (variable.mu, variable.sigma)),
    "StandardNormal": ("norm", lambda variable: (0.0, 1.0)),
    "Uniform": ("uniform", lambda variable: (variable.a, variable.b - variable.a)),
    "Logistic": ("logistic", lambda variable: (0.0, 1.0)),
    "Binomial": ("binom", lambda variable: (variable.n, variable.p, 0.0)),
}


def is_distribution(value: object) -> bool:
    """Whether `value` is one of SciPy's distributions, with all its parameters."""
    if isinstance(value, stats.rv_continuous | stats.rv_discrete):
        return not value.shapes
    return isinstance(value, stats.distributions.rv_frozen) or hasattr(value, "iccdf")


def stock_family(name: str) -> Normal | Scipy:
    """Return the family that `scipy.stats` has under this name."""
    distribution = vars(stats).get(name)
    if not isinstance(distribution, stats.rv_continuous | stats.rv_discrete):
        raise ValueError(f"this version of SciPy has no distribution {name!r}")
    return Normal() if name == "norm" else Scipy(distribution)


def named_parameters(frozen: Any) -> list[Any]:
    """Return a frozen distribution's shapes, location and any scale, in that order."""
    defaults = {"loc": 0.0} if isinstance(frozen.dist, stats.rv_discrete) else {"loc": 0.0, "scale": 1.0}
    names = [*(frozen.dist.shapes or "").replace(",", " ").split(), *defaults]
    given = {**defaults, **dict(zip(names, frozen.args)), **frozen.kwds}
    return [given[name] for name in names]


def _numbers(value: Any) -> tuple[Any, Sequence[Any]]:
    if hasattr(value, "iccdf"):
        if type(value).__name__ in _OLD_STYLE and type(value).__module__.startswith("scipy."):
            name, read = _OLD_STYLE[type(value).__name__]
            return stock_family(name), read(value)
        return RandomVariable(value), ()
    frozen = value if isinstance(value, stats.distributions.rv_frozen) else value()
    distribution, parameters = frozen.dist, named_parameters(frozen)
    if distribution.name == "poisson_binom":
        # Its one shape is a whole list.
        counts = np.arange(len(parameters[0]) + 1)
        return Scipy(stats.rv_discrete(values=(counts, distribution.pmf(counts, parameters[0])))), parameters[
            1:
        ]
    by_name = type(vars(stats).get(distribution.name)) is type(distribution)
    return stock_family(distribution.name) if by_name else Scipy(distribution), parameters


def read_distribution(value: Any, names: Sequence[Hashable] | None) -> tuple[Family, Sequence[Any]]:
    """Return the family and the parameters of what a function gave. With `names`, the node has those states.

    Examples
    --------
    >>> read_distribution(stats.norm(scale=2), None)
    (Normal(), [0.0, 2])
    """
    if isinstance(value, Mapping):
        if names is not None and set(names) != set(value):
            raise ValueError(f"it gave probabilities for {list(value)}, but the states are {list(names)}")
        order = list(value) if names is None else names
        return Categorical(States(order)), [value[name] for name in order]
    if not is_distribution(value):
        raise TypeError(
            f"it returned a {type(value).__name__}, and not a frozen scipy distribution "
            "or a dict of probabilities. For a plain value use DeterministicCPD"
        )
    family, parameters = _numbers(value)
    if family == Scipy(stats.bernoulli) and not np.any(parameters[1]) and len(names or "01") == 2:
        return Categorical(States(names or (0, 1))), [1 - parameters[0], parameters[0]]
    if names is not None and family.kind is not Kind.COUNT:
        raise ValueError("it has `state_names`, but its distribution is continuous")
    return family if names is None else Categorical(States(names), family), parameters
