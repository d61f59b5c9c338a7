"""Makes pgmpy's own classes hand our models, factors and scores over to us, or say where they go.

pgmpy has no registry for new kinds of these, so some of its public methods are wrapped. Given one of our
objects, and only then, a wrapper does anything but call the method.
"""

from collections.abc import Callable
from copy import copy
from functools import partial, wraps
from typing import Any

from pgmpy.causal_discovery import GES
from pgmpy.factors.discrete import DiscreteFactor
from pgmpy.models import DiscreteBayesianNetwork

from .cpds import FunctionCPD
from .estimators import Estimator
from .factors import MoTBFFactor
from .factors.algebra import from_discrete
from .factors.tabular import FactorMembers
from .inference import ApproxInference, BeliefPropagation, CausalInference, VariableElimination
from .model import HybridBayesianNetwork
from .structure import HybridBIC

_CONVERT = "Convert the network first: model = pgmpy_motbf.HybridBayesianNetwork.from_pgmpy(model)."


def _wrap(owner: type, name: str, wrapper: Callable[..., Any]) -> None:
    """Have a method call `wrapper` with its own former self, then its arguments. A repeat changes nothing."""
    stock = getattr(owner, name)
    if stock.__globals__["__name__"] == __name__:
        stock = stock.__wrapped__

    @wraps(stock)
    def method(*args: Any, **kwargs: Any) -> Any:
        return wrapper(stock, *args, **kwargs)

    setattr(owner, name, method)


def _construct(base: Any, ours: Any, stock: Any, self: Any, model: Any, *args: Any, **kwargs: Any) -> None:
    """Make an inference object of a hybrid network an instance of our subclass."""
    if not isinstance(model, HybridBayesianNetwork):
        stock(self, model, *args, **kwargs)
    elif type(self) is base:
        self.__class__ = ours
        ours.__init__(self, model, *args, **kwargs)
    else:
        raise TypeError(
            f"For a hybrid network, {type(self).__name__} must extend pgmpy_motbf.{ours.__name__}."
        )


def _operate(stock: Any, self: DiscreteFactor, phi1: Any, inplace: bool = True) -> Any:
    """Combine a table with one of our factors. pgmpy's operators never defer to the right operand."""
    if not isinstance(phi1, FactorMembers):
        return stock(self, phi1, inplace)
    if continuous := [v for v in phi1.variables if v not in phi1.state_names]:
        if inplace:
            raise ValueError(f"A table cannot take in the continuous {continuous}. Pass inplace=False.")
        return getattr(MoTBFFactor([from_discrete(self)]), stock.__name__)(phi1, inplace=False)
    return stock(self, phi1._table(), inplace)  # type: ignore[attr-defined]


def _add_cpds(stock: Any, self: DiscreteBayesianNetwork, *cpds: Any) -> None:
    for cpd in cpds:
        if isinstance(cpd, FactorMembers | FunctionCPD):
            raise ValueError(
                f"Only TabularCPD can be added to a {type(self).__name__}; got {cpd!r}. {_CONVERT}"
            )
    stock(self, *cpds)


def _fit(
    stock: Any, self: DiscreteBayesianNetwork, data: Any, estimator: Any = None, *args: Any, **kwargs: Any
) -> Any:
    if isinstance(estimator, Estimator):
        raise TypeError(f"A {type(self).__name__} cannot be fitted by {type(estimator).__name__}. {_CONVERT}")
    return stock(self, data, estimator, *args, **kwargs)


def _search(stock: Any, self: GES, *args: Any, **kwargs: Any) -> GES:
    """Run GES on the equivalent form of a `HybridBIC`. On the other it may turn the same edges for ever."""
    given = self.scoring_method
    if isinstance(given, HybridBIC):
        self.scoring_method = copy(given)
        self.scoring_method.equivalent = True
    try:
        return stock(self, *args, **kwargs)
    finally:
        self.scoring_method = given


def install() -> None:
    """Wrap pgmpy's methods."""
    for ours in VariableElimination, BeliefPropagation, ApproxInference, CausalInference:
        base = next(base for base in ours.__mro__ if base.__module__.startswith("pgmpy."))
        _wrap(base, "__init__", partial(_construct, base, ours))
    for operation in "product", "sum", "divide":
        _wrap(DiscreteFactor, operation, _operate)
    _wrap(DiscreteBayesianNetwork, "add_cpds", _add_cpds)
    _wrap(DiscreteBayesianNetwork, "fit", _fit)
    _wrap(GES, "fit", _search)
