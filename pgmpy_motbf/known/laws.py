"""What a user's function returns, as one distribution for each of some points of the parents."""

from collections.abc import Hashable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy import special, stats


def _normal_tail(x: np.ndarray, loc: np.ndarray, scale: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the smaller tail of a Gaussian, and whether it is the upper: the commonest case, made cheap."""
    scores = (x - loc) * (np.sqrt(0.5) / scale)
    upper = scores > 0
    # Tables hold nothing below 1e-100, and arithmetic is slow on numbers that underflow.
    np.minimum(np.abs(scores, out=scores), 16.0, out=scores)
    tail = special.erfcx(scores)
    scores *= scores
    tail *= np.exp(np.subtract(-np.log(2), scores, out=scores), out=scores)
    return tail, upper


class Law:
    """A scipy family with parameters that are numbers or have axes (point,).

    Examples
    --------
    >>> Law(stats.expon, {"scale": np.array([1.0, 2.0])}).masses(np.array([0.0, np.inf]))
    array([[1., 1.]])
    """

    def __init__(self, family: Any, parameters: Mapping[str, Any], counts: bool = False) -> None:
        self.family, self.counts = family, counts
        self.parameters = {name: np.asarray(value, dtype=float) for name, value in parameters.items()}

    def support(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the least and greatest possible values, which are NaN where a parameter is invalid."""
        if self.family is stats.norm and (self.parameters["scale"] > 0).all():
            return np.array(-np.inf), np.array(np.inf)
        return self.family.support(**self.parameters)

    def masses(self, edges: np.ndarray) -> np.ndarray:
        """Return the probability between edges, (bin, point), which keeps its digits in both tails."""
        x = edges[:, None]
        if self.family is stats.norm:
            tail, upper = _normal_tail(x, **self.parameters)
        else:
            tail = self.family.cdf(x, **self.parameters)
            upper = tail > 0.5
            tail = np.where(upper, self.family.sf(np.where(upper, x, np.inf), **self.parameters), tail)
        np.negative(tail, out=tail, where=upper)
        masses = tail[1:] - tail[:-1]
        masses += upper[1:] != upper[:-1]
        return np.maximum(masses, 0.0, out=masses)

    def quantiles(self, scores: np.ndarray) -> np.ndarray:
        """Return the values at which a standard normal has these scores."""
        if self.family is stats.norm:
            return self.parameters["loc"] + self.parameters["scale"] * scores
        tail, upper = special.ndtr(-np.abs(scores)), scores > 0
        # SciPy finds the top quantiles of counts from 1 - tail, which is one past this.
        above = np.maximum(tail, 1e-15) if self.counts else tail
        # It spends no time on a NaN.
        top = self.family.isf(np.where(upper, above, np.nan), **self.parameters)
        return np.where(upper, top, self.family.ppf(np.where(upper, np.nan, tail), **self.parameters))

    def driver(self) -> np.ndarray | None:
        """Return the one parameter that differs among the points (any, if none does); else None."""
        varying = self._varying()
        return self.parameters[varying[0]] if len(varying) == 1 else None

    def _varying(self) -> list[str]:
        arrays = [name for name, value in self.parameters.items() if value.ndim]
        return [name for name in arrays if np.ptp(self.parameters[name]) > 0] or list(self.parameters)[:1]

    def driven(self, values: np.ndarray) -> "Law":
        """Return the law whose `driver` has other values."""
        constants = {name: value.flat[0] for name, value in self.parameters.items()}
        return Law(self.family, {**constants, self._varying()[0]: values}, self.counts)

    def signature(self) -> Hashable:
        """Return something that is equal for equal laws. Only scipy's own families are known by name."""
        stock = getattr(stats, getattr(self.family, "name", ""), None)
        family = type(stock) if type(stock) is type(self.family) else object()
        return family, *((name, value.tobytes()) for name, value in self.parameters.items())


class Choice:
    """Probabilities of named states, with axes (state, point)."""

    def __init__(self, names: Sequence[Hashable], probabilities: np.ndarray) -> None:
        self.names, self.probabilities = tuple(names), probabilities

    def masses(self, edges: None) -> np.ndarray:
        """Return the probabilities: states need no edges."""
        return self.probabilities

    def driver(self) -> np.ndarray | None:
        """Return the odds of the second of two states; None if there are more."""
        return self.probabilities[1] / self.probabilities[0] if len(self.names) == 2 else None

    def driven(self, values: np.ndarray) -> "Choice":
        """Return the choice whose `driver` has other values."""
        return Choice(self.names, 1 / (1 + np.array([values, 1 / values])))

    def signature(self) -> Hashable:
        """Return something that is equal for equal choices."""
        return repr(self.names), self.probabilities.tobytes()


def masses_of(laws: Sequence[Any], count: int, edges: np.ndarray | None) -> np.ndarray:
    """Return the (bin or state, point, setting) probabilities of one law for each setting, at `count` points."""
    tables = [law.masses(edges) for law in laws]
    if len(tables) == 1 and tables[0].shape[1] == count:
        return tables[0][..., None]
    return np.stack([np.broadcast_to(table, (len(table), count)) for table in tables], axis=-1)


def is_distribution(value: object) -> bool:
    """Whether `value` is one of scipy's frozen distributions or random variables."""
    return isinstance(value, stats.distributions.rv_frozen) or hasattr(value, "iccdf")


def _scipy_law(value: Any) -> Law:
    if hasattr(value, "iccdf"):
        family = SimpleNamespace(
            cdf=value.cdf, sf=value.ccdf, ppf=value.icdf, isf=value.iccdf, support=value.support
        )
        return Law(family, {}, any(kind.__name__ == "DiscreteDistribution" for kind in type(value).__mro__))
    family = value.dist
    counts = isinstance(family, stats.rv_discrete)
    defaults = {"loc": 0.0} if counts else {"loc": 0.0, "scale": 1.0}
    names = [*(family.shapes or "").replace(",", " ").split(), *defaults]
    parameters = {**defaults, **dict(zip(names, value.args)), **value.kwds}
    return Law(stats.norm if type(family) is type(stats.norm) else family, parameters, counts)


def read_law(value: Any, names: Sequence[Hashable] | None) -> Law | Choice:
    """Read what a function returned. With `names`, the values 0, 1, ... of a count are those states."""
    if isinstance(value, Mapping):
        if names is not None and set(names) != set(value):
            raise ValueError(f"it gave probabilities for {list(value)}, but the states are {list(names)}")
        order = list(value) if names is None else names
        table = np.array(np.broadcast_arrays(*(value[name] for name in order)), dtype=float)
        return Choice(order, table.reshape(len(order), -1))
    if not (isinstance(value, Law) or is_distribution(value)):
        raise TypeError(
            f"it returned a {type(value).__name__}, and not a frozen scipy distribution "
            "or a dict of probabilities. For a plain value use DeterministicCPD"
        )
    law = value if isinstance(value, Law) else _scipy_law(value)
    if names is None and getattr(law.family, "name", "") == "bernoulli" and not law.parameters["loc"].any():
        names = (0, 1)
    if names is None:
        return law
    if not law.counts:
        raise ValueError("it has `state_names`, but its distribution is continuous")
    if getattr(law.family, "name", "") == "bernoulli" and len(names) == 2:
        return read_law(dict(zip(names, (1 - law.parameters["p"], law.parameters["p"]))), names)
    return Choice(names, law.masses(np.arange(len(names) + 1) - 0.5))
