"""Recovering a user's function as an `Expression`, by calling it on symbols that note what is done to them.

Where the function branches on a symbol, it is called again for each way that the branch can go. SciPy's
distributions, and NumPy's reductions of lists, turn their arguments into arrays before a symbol hears of them. So the
function is called as a copy in which they are proxies; the libraries are not changed.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import partial, reduce
from numbers import Real
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import scipy
from scipy import stats

from ..bases import States
from .expression import METHODS, OPERATIONS, Expression
from .families import named_parameters

# Calls after which a function that keeps branching is left untraced.
_MAX_PATHS = 300

# NumPy does these to Booleans as logic, and our constants are floats.
_LOGICAL = {
    "bitwise_and": "logical_and",
    "bitwise_or": "logical_or",
    "bitwise_xor": "logical_xor",
    "invert": "logical_not",
}
_BOOLEAN = {*_LOGICAL.values(), "equal", "not_equal", "greater", "greater_equal", "less", "less_equal"}


class UntraceableError(Exception):
    """The function does something that an expression cannot hold."""


class Tape:
    """The operations done so far, and the branches taken on the present call.

    Parameters
    ----------
    names : States or None
        The states of the node, which its function may return as text.
    """

    def __init__(self, names: States | None) -> None:
        self.names = names
        self.entries: list[tuple] = []
        self.path: list[bool] = []
        self.conditions: list[Symbol] = []

    def note(self, *entry: Any) -> "Symbol":
        """Add an entry, and return the symbol of its value."""
        self.entries.append(entry)
        return Symbol(self, len(self.entries) - 1)

    def slot(self, value: Any) -> int:
        """Return where a symbol is on the tape, or put a constant there."""
        if isinstance(value, np.ndarray) and value.size == 1:
            value = value.item()
        if isinstance(value, Symbol):
            return value.number().slot
        if isinstance(value, str) and self.names:
            value = self.names.code(value, "the node")
        if not isinstance(value, Real | np.bool_):
            raise UntraceableError(f"it computes with a {type(value).__name__}")
        return self.note("constant", float(value)).slot

    def apply(self, name: str, *operands: Any) -> Any:
        """Note an operation. Arrays of several values are taken entry by entry."""
        if any(
            isinstance(operand, np.ndarray | list | tuple) and np.size(operand) > 1 for operand in operands
        ):
            boxed = [np.array(operand, dtype=object) for operand in operands]
            return np.frompyfunc(partial(self.apply, name), len(operands), 1)(*boxed)
        if name not in OPERATIONS:
            raise UntraceableError(f"it calls {name}")
        return self.note(_LOGICAL.get(name, name), *map(self.slot, operands))

    def decide(self, condition: "Symbol") -> bool:
        """Return which way the present call goes at a branch."""
        self.conditions.append(condition)
        if len(self.path) < len(self.conditions):
            self.path.append(True)
        return self.path[len(self.conditions) - 1]

    def expression(self, inputs: int, outputs: Sequence[Any]) -> Expression:
        """Return the entries that lead to `outputs`."""
        slots = [self.slot(output) for output in outputs]
        needed = set(slots)
        for at in reversed(range(len(self.entries))):
            if at in needed and self.entries[at][0] in OPERATIONS:
                needed.update(self.entries[at][1:])
        kept = {at: self.entries[at] for at in sorted(needed)}
        constants = [at for at, entry in kept.items() if entry[0] == "constant"]
        steps = [at for at, entry in kept.items() if entry[0] in OPERATIONS]
        places = {at: entry[1] for at, entry in kept.items() if entry[0] == "input"}
        places.update({at: place for place, at in enumerate(constants + steps, inputs)})
        return Expression(
            inputs,
            np.array([kept[at][1] for at in constants], dtype=float).reshape(-1, 1),
            tuple((kept[at][0], *(places[slot] for slot in kept[at][1:])) for at in steps),
            tuple(places[slot] for slot in slots),
        )


def _clip(x: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    for bound, limit in (a_min, np.maximum), (min, np.maximum), (a_max, np.minimum), (max, np.minimum):
        x = x if bound is None else limit(x, bound)
    return x


def _round(x: Any, decimals: int = 0) -> Any:
    return np.rint(x * 10.0**decimals) / 10.0**decimals


def _select(conditions: Sequence, choices: Sequence, default: Any = 0) -> Any:
    return reduce(
        lambda rest, pair: np.where(pair[0], pair[1], rest), reversed(list(zip(conditions, choices))), default
    )


def _digitize(x: Any, bins: Sequence[float], right: bool = False) -> Any:
    return sum(x > edge if right else x >= edge for edge in bins)


def stack(values: Sequence, axis: int = 0) -> "_Stack":
    """Return symbols as ``np.stack`` would return arrays."""
    return np.array(list(values), dtype=object).view(_Stack)


# NumPy's functions that are not ufuncs, in terms of those that are.
_FUNCTIONS: dict[Callable, Callable] = {
    np.clip: _clip,
    np.round: _round,
    np.around: _round,
    np.select: _select,
    np.digitize: _digitize,
    np.stack: stack,
    np.vstack: stack,
    np.broadcast_arrays: lambda *values: stack(values),
    np.copy: lambda x: x,
    np.ones_like: lambda x, dtype=None: 1.0,
    np.zeros_like: lambda x, dtype=None: 0.0,
    np.full_like: lambda x, value, dtype=None: value,
    np.polyval: lambda coefs, x: reduce(lambda total, coef: total * x + coef, coefs),
}


class _Stack(np.ndarray):
    """Symbols in a row, which are ranked in one operation and not by a branch for each comparison."""

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        values = list(self)
        if function in (np.max, np.min, np.amax, np.amin):
            return reduce(np.maximum if function in (np.max, np.amax) else np.minimum, values)
        if function is np.ptp:
            return np.max(self) - np.min(self)
        if function not in (np.sort, np.median):
            return super().__array_function__(function, types, args, kwargs)
        tape = next(value.tape for value in values if isinstance(value, Symbol))
        ranked = [tape.apply("nth_least", rank, *values) for rank in range(len(values))]
        low, high = ranked[(len(values) - 1) // 2], ranked[len(values) // 2]
        return stack(ranked) if function is np.sort else low if low is high else (low + high) / 2


class Symbol(np.lib.mixins.NDArrayOperatorsMixin):
    """A number that is not known yet."""

    def __init__(self, tape: Tape, slot: int) -> None:
        self.tape, self.slot = tape, slot

    def number(self) -> "Symbol":
        """Return the symbol with which to do arithmetic."""
        return self

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = None) -> Any:
        if method != "__call__" or OPERATIONS.get(ufunc.__name__) is not ufunc:
            raise UntraceableError(f"it calls {ufunc.__name__}")
        return self.tape.apply(ufunc.__name__, *inputs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function is np.where:
            return self.tape.apply("where", *args)
        if function is np.interp and not kwargs:
            x, knots, values = args
            return self.tape.apply("interp", x, *knots, *values)
        if function not in _FUNCTIONS:
            raise UntraceableError(f"it calls numpy.{function.__name__}")
        return _FUNCTIONS[function](*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        # An array of objects does each ufunc by the method of that name.
        if name not in OPERATIONS:
            raise AttributeError(f"an array's {name!r} cannot be traced")
        return partial(self.tape.apply, name, self)

    def __add__(self, other: Any) -> Any:
        # Comparisons add up to a count, as Python's do.
        both = all(isinstance(x, Symbol) and self.tape.entries[x.slot][0] in _BOOLEAN for x in (self, other))
        return np.add(self * 1.0 if both else self, other)

    __iadd__ = __add__

    def __bool__(self) -> bool:
        return self.tape.decide(self.number())

    clip, round = _clip, _round

    def copy(self) -> "Symbol":
        """Return the symbol, which never changes."""
        return self

    def astype(self, kind: Any) -> Any:
        """Convert as an array would."""
        number: Any = self
        return {"b": number != 0, "f": number * 1.0}.get(np.dtype(kind).kind, np.trunc(number * 1.0))


class StateSymbol(Symbol):
    """A discrete parent, for a function of too many to call it for each of their joint states."""

    def __init__(self, tape: Tape, slot: int, states: States) -> None:
        super().__init__(tape, slot)
        self.states = states
        self._known: list[Hashable] = []

    def number(self) -> Symbol:
        return self.tape.apply("lookup", Symbol(self.tape, self.slot), *self.states.names)

    def _state(self) -> Any:
        """Branch on every state, as when the symbol is a key of a dict."""
        if not self._known:
            *earlier, last = self.states.names
            self._known = [next((name for name in earlier if self == name), last)]
        return self._known[0]

    def __eq__(self, other: Any) -> Any:
        if self._known or isinstance(other, Symbol):
            return self._state() == other
        names = self.states.names
        return other in names and self.tape.apply("equal", Symbol(self.tape, self.slot), names.index(other))

    def __ne__(self, other: Any) -> Any:
        return np.logical_not(self == other)

    def __hash__(self) -> int:
        return hash(self._state())

    def __index__(self) -> int:
        return int(self._state())

    def __str__(self) -> str:
        return str(self._state())


def trace(
    call: Callable[[list[Any]], tuple[Any, Sequence[Any]]], inputs: Sequence[Any], names: States | None
) -> tuple[Any, Expression]:
    """Return the family that `call` gives for some inputs, and the expression of its parameters.

    Parameters
    ----------
    call : callable
        From a value for each parent to a family and its parameters.
    inputs : sequence
        For each parent `States`, or None for a number, or a list that holds the one state to give it.
    names : States or None
        The node's own states.

    Examples
    --------
    >>> _, larger = trace(lambda x: (None, [max(x)]), [None, None], None)
    >>> [step[0] for step in larger.steps]
    ['greater', 'where']
    """
    tape, families = Tape(names), list[Any]()

    def symbol(at: int, given: Any) -> Any:
        if isinstance(given, list):
            return given[0]
        free = tape.note("input", at)
        return free if given is None else StateSymbol(tape, free.slot, given)

    def explore(path: list[bool]) -> Sequence[Any]:
        if len(families) == _MAX_PATHS:
            raise UntraceableError("it branches too often")
        tape.path, tape.conditions = list(path), []
        family, outputs = call([symbol(at, given) for at, given in enumerate(inputs)])
        families.append(family)
        if family != families[0]:
            raise UntraceableError("its branches give different kinds of distribution")
        taken, conditions = tape.path, tape.conditions
        for at in reversed(range(len(path), len(conditions))):
            others = explore([*taken[:at], False])
            outputs = [tape.apply("where", conditions[at], *pair) for pair in zip(outputs, others)]
        return outputs

    outputs = explore([])
    return families[0], tape.expression(len(inputs), outputs)


_REDUCTIONS = ("max", "min", "amax", "amin", "sort", "median", "ptp")
_DISTRIBUTIONS = stats.rv_continuous | stats.rv_discrete | stats.distributions.rv_frozen


def _reduce(function: Any, values: Any, *args: Any, **kwargs: Any) -> Any:
    listed = isinstance(values, list | tuple | np.ndarray) and any(
        isinstance(value, Symbol) for value in values
    )
    return function(stack(values) if listed else values, *args, **kwargs)


def _method(distribution: Any, name: str, x: Any, *args: Any, **kwargs: Any) -> Any:
    is_frozen = isinstance(distribution, stats.distributions.rv_frozen)
    frozen = distribution if is_frozen else distribution(*args, **kwargs)
    operands = x, *named_parameters(frozen)
    if symbols := [operand for operand in operands if isinstance(operand, Symbol)]:
        return symbols[0].tape.apply(f"{frozen.dist.name}.{name}", *operands)
    return getattr(frozen, name)(x)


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
    return set(code.co_names).union(
        *(_names(inner) for inner in code.co_consts if isinstance(inner, CodeType))
    )


def with_proxies(value: Any, depth: int = 4) -> Any:
    """Return a value, or a copy of a function, in which the libraries' own objects are proxies, to a `depth` of calls.

    Examples
    --------
    >>> with_proxies(lambda: stats.norm)().original is stats.norm
    True
    """
    if isinstance(value, _DISTRIBUTIONS) or (isinstance(value, ModuleType) and value in (np, scipy, stats)):
        return Proxy(value)
    if isinstance(value, partial):
        function, *args = (with_proxies(part, depth) for part in (value.func, *value.args))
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
