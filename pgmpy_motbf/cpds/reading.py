"""From a user's function to a checked law: traced where that can be done, and compared with it on draws."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from math import prod
from numbers import Real
from typing import Any

import numpy as np

from ..bases import Reals, Recording, States
from ..limits import MAX_SETTINGS, TooLargeError
from .expression import Expression
from .families import Categorical, Family, Formula, Kind, read_distribution
from .functions import DeterministicCPD, FunctionCPD, SavedFunction
from .laws import FunctionLaw, Traced, Untraced, strides_of
from .prior import TIER, Prior
from .tracing import Proxy, trace, with_proxies

# Up to this many joint states of the discrete parents, the function is called for each. Past it they are symbols.
_FEW_SETTINGS = 64
# The rows on which a function of such symbols is checked, one call each; and how many get random states as well.
_CHECKED_ROWS, _RANDOM_ROWS = np.arange(0, 3 * TIER, 8), 32
# The steps in a standard deviation from which half a step holds under 0.002 of the probability.
_FINE = 100
# The fewest single rows on which each setting of an untraced function is checked, and the relative gap that is allowed:
# a fitted model in single precision, or an iteration, gives other last digits for one row than for many.
_LEAST_SINGLE_ROWS, _ROW_GAP = 4, 1e-4


class _ParentArray(np.ndarray):
    """A parent's values. Their comparisons add up to a count, as Python's do, where NumPy's would give an "or"."""

    def __add__(self, other: Any) -> Any:
        return np.add(1 * self if self.dtype == bool else self, other)

    __radd__ = __iadd__ = __add__


class _Reader:
    """Calls the function of one CPD, and reads what it returns.

    Attributes
    ----------
    names : sequence or None
        The node's states, once they are known.
    """

    def __init__(self, cpd: FunctionCPD, axes: Mapping[Hashable, Any]) -> None:
        self.cpd, self.names = cpd, cpd.state_names.get(cpd.variable)
        self.states = [axis if isinstance(axis := axes[parent], States) else None for parent in cpd.parents]

    def _read(self, result: Any) -> tuple[Family, Sequence[Any]]:
        if isinstance(self.cpd, DeterministicCPD):
            return Formula(None if self.names is None else States(self.names)), [result]
        return read_distribution(result, self.names)

    def result(self, setting: Sequence[Any], inputs: Sequence[Any]) -> Any:
        """Return what the function gives, with the discrete parents at these positions of their states."""
        # Copies, since a function may change its arguments.
        given = [
            np.array(x, float, ndmin=1).view(_ParentArray) if states is None else states.names[code]
            for states, code, x in zip(self.states, setting, inputs)
        ]
        try:
            return self.cpd(dict(zip(self.cpd.parents, given)))
        except Exception as error:
            raise ValueError(
                f"The function of {self.cpd.variable!r} failed with {type(error).__name__}: {error}. It gets a "
                f"dict of {self.cpd.parents}: one state for each discrete parent, and an array for each "
                "continuous one (so use NumPy's functions, such as np.exp and np.where)."
            ) from error

    def checked(self, result: Any, count: int) -> tuple[Family, list[Any]]:
        """Return the family and the parameters of a result for `count` values of the parents."""
        try:
            family, parameters = self._read(result)
            arrays = (
                [family.value(result)]
                if isinstance(family, Formula)
                else [np.asarray(value, float) for value in parameters]
            )
        except (TypeError, ValueError) as error:
            raise type(error)(f"The function of {self.cpd.variable!r} cannot be used: {error}.") from None
        for array in arrays:
            if array.shape not in ((), (1,), (count,)):
                raise ValueError(
                    f"The function of {self.cpd.variable!r} gave values of shape {array.shape} for {count} values "
                    "of its parents. It must work on arrays, entry by entry."
                )
        if isinstance(family, Categorical):
            self.names = list(family.states.names)
        if isinstance(family, Formula):
            return family, [result]
        return family, [array if array.ndim else float(array) for array in arrays]

    def call(self, setting: Sequence[Any], inputs: Sequence[Any]) -> tuple[Family, list[Any]]:
        """Return the family and the parameters under one setting, at flat arrays of the parents."""
        return self.checked(self.result(setting, inputs), len(inputs[0]) if inputs else 1)

    def traced(self, inputs: Sequence[Any]) -> Traced:
        """Return the function as an expression; `inputs` are as for `trace`."""
        states = None if self.names is None else States(self.names)

        def call(fn: Any, given: Sequence[Any]) -> tuple[Family, Sequence[Any]]:
            result = fn(dict(zip(self.cpd.parents, given))) if self.cpd._has_function else self.cpd.fn
            return self._read(result.original if isinstance(result, Proxy) else result)

        return Traced(*trace(partial(call, with_proxies(self.cpd.fn)), inputs, states))


def _same(
    first: tuple[Family, Sequence[Any]], second: tuple[Family, Sequence[Any]], gap: float = 1e-9
) -> bool:
    if first[0] != second[0]:
        return False
    read: Any = first[0].value if isinstance(first[0], Formula) else np.asarray
    pairs = [np.broadcast_arrays(read(a), read(b)) for a, b in zip(first[1], second[1])]
    # Sums in another order differ in the last digits of their terms, which may be far larger than they are.
    slack = [1e-13 * np.nanmedian(np.abs(np.append(a, 0.0))) for a, _ in pairs]
    return all(
        np.allclose(a, b, gap, np.nan_to_num(atol), equal_nan=True) for (a, b), atol in zip(pairs, slack)
    )


def _branch(
    reader: _Reader, setting: Sequence[int | None], draws: Sequence[Any], found: tuple
) -> Traced | Untraced:
    """Return the function under one setting, as an expression if that gives what was `found` at the draws."""
    family, parameters = found
    if all(reader.states):
        if isinstance(family, Formula):
            value = family.value(parameters[0]).item()
            # A position is read as a name first, so it stands for its state only where the names are no numbers.
            named = family.states and isinstance(family.states.names[value], Real | np.bool_)
            parameters = [family.states.names[value] if named else value]  # type: ignore[union-attr]
        slots = tuple(range(len(setting), len(setting) + len(parameters)))
        return Traced(family, Expression(len(setting), np.array(parameters, float).reshape(-1, 1), (), slots))
    try:
        traced = reader.traced([axis and [axis.names[code]] for axis, code in zip(reader.states, setting)])  # type: ignore[index]
        if _same(found, traced(draws, 0)):
            return traced
        reason = "what it does to symbols is not what it does to arrays"
    except Exception as error:
        reason = str(error)
    return Untraced(family, partial(reader.call, setting), reason)


def _is_entrywise(branch: Traced | Untraced, draws: Sequence[Any], found: tuple, rows: np.ndarray) -> bool:
    """Whether some rows give alone what was `found` among all, as they would not under ``np.min([a, b])``."""
    family, parameters = found
    return isinstance(branch, Traced) or all(
        _same(
            (family, [np.broadcast_to(values, 3 * TIER)[row] for values in parameters]),
            (family, branch([x[row : row + 1] for x in draws], 0)[1]),
            _ROW_GAP,
        )
        for row in rows
    )


def _each_setting(reader: _Reader, prior: Prior) -> list[Traced | Untraced]:
    """Return the function under each joint state of its discrete parents, or refuse one that cannot take arrays."""
    name, parents = reader.cpd.variable, reader.cpd.parents
    settings = list(product(*(range(axis.size) if axis else [None] for axis in reader.states)))
    draws = [np.zeros(3 * TIER) if axis else prior[parent] for axis, parent in zip(reader.states, parents)]
    results = [reader.result(setting, draws) for setting in settings]
    _note_booleans(reader, results)
    found = [reader.checked(result, 1 if all(reader.states) else 3 * TIER) for result in results]
    if len({family.kind for family, _ in found}) > 1:
        raise ValueError(
            f"{name!r} is continuous for some states of its parents and discrete for others. "
            "For a value that is sometimes exactly zero, add a DeterministicCPD."
        )
    branches = [_branch(reader, setting, draws, wanted) for setting, wanted in zip(settings, found)]
    rows = _CHECKED_ROWS[:: min(len(settings), len(_CHECKED_ROWS) // _LEAST_SINGLE_ROWS)]
    if not all(_is_entrywise(branch, draws, wanted, rows) for branch, wanted in zip(branches, found)):
        raise ValueError(
            f"The function of {name!r} gives another result for one value of its parents than for that value among "
            "many. It gets arrays, and must work entry by entry: pass axis=0 to a reduction of several parents, and "
            "put any randomness in a DistributionCPD."
        )
    return branches


def _merged(branches: Sequence[Traced | Untraced]) -> tuple[tuple, tuple[int, ...]]:
    """Return the branches, with those that differ only in their constants as one, and the branch of each setting."""
    groups: dict[Any, list[int]] = {}
    for setting, branch in enumerate(branches):
        key: Any = setting
        if isinstance(branch, Traced):
            key = branch.family, branch.expression.steps, branch.expression.outputs
        groups.setdefault(key, []).append(setting)
    merged, branch_of = [], np.empty(len(branches), dtype=int)
    for number, settings in enumerate(groups.values()):
        branch_of[settings], first = number, branches[settings[0]]
        if isinstance(first, Traced):
            constants = np.repeat(first.expression.constants, len(branches), axis=1)
            constants[:, settings] = np.hstack([branches[at].expression.constants for at in settings])  # type: ignore[union-attr]
            first = Traced(first.family, replace(first.expression, constants=constants))
        merged.append(first)
    return tuple(merged), tuple(branch_of.tolist())


def _note_booleans(reader: _Reader, results: Sequence[Any]) -> None:
    """Give the states False and True to a formula that has none, and returns only Booleans."""
    is_open = isinstance(reader.cpd, DeterministicCPD) and reader.names is None
    if is_open and all(np.asarray(result).dtype == bool for result in results):
        reader.names = [False, True]


def _trace_all_settings(reader: _Reader, draws: Sequence[np.ndarray]) -> Traced | None:
    """Return one expression for all settings, if it agrees with the function on rows of many different ones."""
    rng = np.random.default_rng(0)
    rows = [[x[row : row + 1] for x in draws] for row in _CHECKED_ROWS]
    # The draws seldom hold a rare state.
    rows += [
        [rng.integers(axis.size, size=1) if axis else x for axis, x in zip(reader.states, row)]
        for row in rows[:_RANDOM_ROWS]
    ]
    results = [reader.result([x[0] for x in row], row) for row in rows]
    _note_booleans(reader, results)
    found = [reader.checked(result, 1) for result in results]
    try:
        traced = reader.traced(reader.states)
        return traced if all(_same(wanted, traced(row, 0)) for wanted, row in zip(found, rows)) else None
    except Exception:
        return None


def _branches(reader: _Reader, prior: Prior) -> tuple[tuple[int, ...], tuple, tuple[int, ...]]:
    """Return the strides, the branches and the branch of each setting, as `FunctionLaw` takes them."""
    parents, sizes = reader.cpd.parents, [axis.size for axis in reader.states if axis]
    if prod(sizes) > _FEW_SETTINGS and (
        traced := _trace_all_settings(reader, [prior[parent] for parent in parents])
    ):
        return (0,) * len(parents), (traced,), ()
    if prod(sizes) > MAX_SETTINGS:
        raise TooLargeError(
            f"The discrete parents of {reader.cpd.variable!r} have {prod(sizes)} joint states, and its function "
            f"cannot be traced; the limit is then {MAX_SETTINGS}. Write it with arithmetic, comparisons and "
            "np.where, or combine the parents in steps."
        )
    try:
        branches = _each_setting(reader, prior)
    except ValueError:
        # `if`, `min` and `np.sum` fail on arrays, but work on symbols and on single rows.
        if traced := _trace_all_settings(reader, [prior[parent] for parent in parents]):
            return (0,) * len(parents), (traced,), ()
        raise
    strides = iter(strides_of(sizes))
    return tuple(next(strides) if axis else 0 for axis in reader.states), *_merged(branches)


def _probes(law: FunctionLaw, states: Sequence[States | None], prior: Prior) -> dict[Hashable, np.ndarray]:
    """Return the parents' values at which a law must be valid: their draws, or each setting if none is a number."""
    if all(states) and len(law.branch_of) > 0:
        return {
            v: np.arange(len(law.branch_of)) // stride % axis.size
            for v, stride, axis in zip(law.parents, law.strides, filter(None, states))
        }
    return {parent: prior[parent][: 2 * TIER] for parent in law.parents}


def _require_valid(
    law: FunctionLaw, states: Sequence[States | None], given: Mapping, invalid: np.ndarray
) -> None:
    if not np.any(invalid):
        return
    row = int(np.argmax(invalid))
    place = {
        v: axis.names[given[v][row]] if axis else float(f"{given[v][row]:.6g}")
        for v, axis in zip(law.parents, states)
    }
    raise invalid_law(law, f" at {place}" if place else "")


def invalid_law(law: Any, place: str) -> ValueError:
    """Return the refusal of a law that gave NaN."""
    fault = {
        Kind.FORMULA: "The function of {!r} is not finite",
        Kind.STATES: "The distribution of {!r} has probabilities that are negative or do not sum to one",
    }.get(law.kind, "The distribution of {!r} has invalid parameters")
    return ValueError(
        f"{fault.format(law.variable)}{place}. It must be valid wherever its parents can be: clip it."
    )


def _axis(law: FunctionLaw, states: Sequence[States | None], prior: Prior) -> States | Reals:
    """Check a law on draws of its parents, and return its states or its bounds."""
    family, given = law.branches[0].family, _probes(law, states, prior)
    if isinstance(family, Formula):
        _require_valid(law, states, given, np.isnan(law.value(given)))
        return family.states or Reals()
    if isinstance(family, Categorical):
        _require_valid(law, states, given, np.isnan(law.probabilities(given)[0]))
        return family.states
    lows, highs = np.broadcast_arrays(*law.support(given))
    _require_valid(law, states, given, np.isnan(lows))
    if law.kind is Kind.COUNT and (np.nan_to_num(lows, neginf=0.0) % 1).any():
        raise ValueError(f"The discrete distribution of {law.variable!r} must be on whole numbers.")
    if not (law.positive or all(states)):
        # A bound that moves with a continuous parent is none. Rare settings are seen under every draw.
        rng = np.random.default_rng(0)
        mixed = {
            v: rng.integers(axis.size, size=3 * TIER) if axis else prior[v]
            for v, axis in zip(law.parents, states)
        }
        moved = {v: x if axis else np.roll(x, 1) for (v, x), axis in zip(mixed.items(), states)}
        lows, highs = (
            np.where(np.abs(here - there) > 0, end, here)
            for here, there, end in zip(law.support(mixed), law.support(moved), (-np.inf, np.inf))
        )
    return Reals(
        float(np.nanmin(lows)), float(np.nanmax(highs)), Recording(unit=float(law.kind is Kind.COUNT))
    )


def _with_steps(
    law: FunctionLaw, axes: Mapping[Hashable, Any], states: Sequence[States | None], prior: Prior
) -> FunctionLaw:
    """Return a checked law that rounds those of its parents whose steps would show.

    A learned column of whole numbers is a density, rounded. A smooth distribution hardly tells the two apart, and
    keeps its exact routes without the steps; a formula or a threshold does tell, unless they are very fine.
    """
    stepped = {
        v: axes[v].recording
        for v, axis in zip(law.parents, states)
        if not axis and axes[v].recording.unit and (axes[v].recording.round(prior[v]) != prior[v]).any()
    }
    coarse = {
        v: steps
        for v, steps in stepped.items()
        if law.shows_steps and prior[v][:TIER].std() < _FINE * steps.unit
    }
    try:
        return replace(rounding := replace(law, steps=coarse), axis=_axis(rounding, states, prior))
    except ValueError:
        # Such as the number of a binomial's trials.
        return replace(rounding := replace(law, steps=stepped), axis=_axis(rounding, states, prior))


def function_law(cpd: FunctionCPD, axes: Mapping[Hashable, Any], prior: Prior) -> FunctionLaw:
    """Return the law of a CPD whose parents have these axes and draws, or refuse a function that is not one."""
    reader = _Reader(cpd, axes)
    with np.errstate(all="ignore"):
        saved = isinstance(cpd.fn, SavedFunction)
        parts = cpd.fn.parts(cpd, reader.states) if saved else _branches(reader, prior)
        law = FunctionLaw(cpd.variable, tuple(cpd.parents), Reals(), *parts)
        return _with_steps(law, axes, reader.states, prior)
