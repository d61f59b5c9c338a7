"""A copy of a user's function in which SciPy's distributions, and NumPy's reductions of lists, take symbols.

They turn their arguments into arrays at once, so a symbol never hears of them. The libraries are not changed.
"""

from functools import partial
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import scipy
from scipy import stats

from .expression import METHODS
from .families import named_parameters
from .tracing import Symbol, stack

_REDUCTIONS = ("max", "min", "amax", "amin", "sort", "median")
_DISTRIBUTIONS = stats.rv_continuous | stats.rv_discrete | stats.distributions.rv_frozen


def _reduce(function: Any, values: Any, *args: Any, **kwargs: Any) -> Any:
    listed = isinstance(values, list | tuple | np.ndarray) and any(isinstance(own, Symbol) for own in values)
    return function(stack(values) if listed else values, *args, **kwargs)


def _method(distribution: Any, name: str, x: Any, *args: Any, **kwargs: Any) -> Any:
    frozen = (
        distribution
        if isinstance(distribution, stats.distributions.rv_frozen)
        else distribution(*args, **kwargs)
    )
    operands = x, *named_parameters(frozen)
    symbols = [own for own in operands if isinstance(own, Symbol)]
    return (
        symbols[0].tape.apply(f"{frozen.dist.name}.{name}", *operands)
        if symbols
        else getattr(frozen, name)(x)
    )


class Proxy:
    """Stands for one of the libraries' modules, or for a distribution."""

    def __init__(self, original: Any) -> None:
        self.original = original

    def __getattr__(self, name: str) -> Any:
        if self.original is np and name in _REDUCTIONS:
            return partial(_reduce, getattr(np, name))
        if isinstance(self.original, _DISTRIBUTIONS) and name in METHODS:
            return partial(_method, self.original, name)
        return with_proxies(getattr(self.original, name))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return Proxy(self.original(*args, **kwargs))


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(own) for own in code.co_consts if isinstance(own, CodeType)))


def with_proxies(value: Any, depth: int = 4) -> Any:
    """Return a value, or a copy of a function, in which the libraries' own objects are proxies.

    Examples
    --------
    >>> with_proxies(lambda: stats.norm)().original is stats.norm
    True
    """
    if isinstance(value, _DISTRIBUTIONS) or (isinstance(value, ModuleType) and value in (np, scipy, stats)):
        return Proxy(value)
    if isinstance(value, partial):
        function, *args = (with_proxies(own, depth) for own in (value.func, *value.args))
        return partial(function, *args, **value.keywords)
    if not (depth and isinstance(value, FunctionType)) or (value.__module__ or "").startswith(
        ("numpy", "scipy")
    ):
        return value
    inner, scope = partial(with_proxies, depth=depth - 1), value.__globals__
    used = {name: inner(scope[name]) for name in _names(value.__code__) & scope.keys()}
    cells = tuple(CellType(inner(cell.cell_contents)) for cell in value.__closure__ or ())
    twin = FunctionType(
        value.__code__, {**scope, **used}, None, tuple(map(inner, value.__defaults__ or ())), cells
    )
    twin.__kwdefaults__ = value.__kwdefaults__
    return twin
