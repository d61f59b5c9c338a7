"""A function of the parents as plain data: a list of NumPy operations, which can be run, read and saved."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special, stats

Step = tuple[Any, ...]
"""The name of an operation, then the slots of its operands."""


def _lookup(codes: Any, *values: Any) -> np.ndarray:
    return np.array(values)[codes]


def _interp(x: Any, *knots_then_values: float) -> np.ndarray:
    knots, values = np.reshape(knots_then_values, (2, -1))
    return np.interp(x, knots, values)


def _nth_least(rank: float, *values: Any) -> np.ndarray:
    return np.sort(np.broadcast_arrays(*values), axis=0)[int(rank)]


METHODS = ("cdf", "sf", "pdf", "pmf", "ppf", "isf", "logcdf", "logsf", "logpdf", "logpmf")
"""The methods of SciPy's distributions that an expression may call."""

OPERATIONS: dict[str, Callable] = {
    **{
        ufunc.__name__: ufunc
        for module in (special, np)
        for ufunc in vars(module).values()
        if isinstance(ufunc, np.ufunc) and ufunc.nout == 1 and ufunc.signature is None
    },
    **{
        f"{name}.{method}": getattr(distribution, method)
        for name, distribution in vars(stats).items()
        if isinstance(distribution, stats.rv_continuous | stats.rv_discrete)
        for method in METHODS
        if hasattr(distribution, method)
    },
    "where": np.where,
    "lookup": _lookup,
    "interp": _interp,
    "nth_least": _nth_least,
}
"""All that an expression can do: arithmetic, entry by entry."""


@dataclass(frozen=True, eq=False)
class Expression:
    """Steps that fill slots: first come the parents, then the constants, then the result of each step.

    Attributes
    ----------
    inputs : int
        The number of parents. A discrete one comes as the position of its state.
    constants : ndarray, (constant, setting)
        A setting is a joint state of the discrete parents. One column serves them all.
    steps : tuple of Step
    outputs : tuple of int
        The slots that hold the results.

    Examples
    --------
    >>> line = Expression(1, np.array([[2.0], [1.0]]), (("multiply", 0, 1), ("add", 3, 2)), (4,))
    >>> line([np.array([0.0, 1.0])], 0)
    [array([1., 3.])]
    """

    inputs: int
    constants: np.ndarray
    steps: tuple[Step, ...]
    outputs: tuple[int, ...]

    @cached_property
    def _constants(self) -> list[Any]:
        return [row[0] if row.count(row[0]) == len(row) else np.array(row) for row in self.constants.tolist()]

    @cached_property
    def _spent(self) -> list[list[int]]:
        """For each step, the slots that are never read again: a long sum must not keep all its partial sums."""
        last = {slot: at for at, (_, *operands) in enumerate(self.steps) for slot in operands}
        return [
            [s for s in operands if last[s] == at and s not in self.outputs]
            for at, (_, *operands) in enumerate(self.steps)
        ]

    def _start(self, inputs: Sequence[Any], setting: Any) -> list[Any]:
        return [*inputs, *[row if type(row) is float else row[setting] for row in self._constants]]

    def __call__(self, inputs: Sequence[Any], setting: Any, apply: Callable | None = None) -> list[Any]:
        """Return the outputs. The inputs and the setting are numbers, or arrays that broadcast.

        Values of another kind need `apply`, which gets each operation and the list of its operands.
        """
        slots = self._start(inputs, setting)
        for (name, *operands), spent in zip(self.steps, self._spent):
            values = [slots[slot] for slot in operands]
            slots.append(apply(OPERATIONS[name], values) if apply else OPERATIONS[name](*values))
            for slot in spent:
                slots[slot] = None
        return [slots[slot] for slot in self.outputs]

    @property
    def may_jump(self) -> bool:
        """Whether a step compares or rounds."""
        return any(name in _JUMPING or name.endswith("pmf") for name, *_ in self.steps)

    def degrees(self, unknown: Collection[int]) -> list[int]:
        """Return each output's degree in the `unknown` inputs: 0 if it is constant, 1 if linear, and else more."""
        degrees = [int(at in unknown) for at in range(self.inputs)] + [0] * len(self.constants)
        for name, *operands in self.steps:
            of_operands = [degrees[slot] for slot in operands]
            if name == "multiply":
                degrees.append(sum(of_operands))
            elif name in _LINEAR_IN:
                held = [degree for at, degree in enumerate(of_operands) if at not in _LINEAR_IN[name]]
                degrees.append(2 if any(held) else max(of_operands))
            else:
                degrees.append(2 * any(of_operands))
        return [degrees[slot] for slot in self.outputs]

    def slopes(self, inputs: Sequence[Any], setting: Any, unknown: Collection[int]) -> tuple[list[Any], dict]:
        """Return the outputs where the `unknown` inputs are zero, and the slopes in those of a linear first output."""
        slots = self._start([0.0 if at in unknown else x for at, x in enumerate(inputs)], setting)
        slopes: dict[int, dict[int, Any]] = {at: {at: 1.0} for at in unknown}
        for name, *operands in self.steps:
            operation, values = OPERATIONS[name], [slots[slot] for slot in operands]
            if moving := {at for slot in operands for at in slopes.get(slot, ())}:
                # A linear operation acts on slopes as it does on values.
                linear = (int(operands[0] not in slopes),) if name == "multiply" else _LINEAR_IN.get(name, ())
                slopes[len(slots)] = {}
                for at in sorted(moving):
                    inner = [slopes.get(slot, {}).get(at, 0.0) for slot in operands]
                    mixed = [inner[k] if k in linear else values[k] for k in range(len(operands))]
                    slopes[len(slots)][at] = operation(*mixed)
            slots.append(operation(*values))
        return [slots[slot] for slot in self.outputs], slopes.get(self.outputs[0], {})


_JUMPING = frozenset(
    "ceil equal floor floor_divide fmod greater greater_equal heaviside less less_equal not_equal remainder rint "  # noqa: SIM905
    "sign trunc".split()
)
# The operands in which an operation is linear, while it holds the others.
_LINEAR_IN = {
    "add": (0, 1),
    "subtract": (0, 1),
    "negative": (0,),
    "positive": (0,),
    "divide": (0,),
    "where": (1, 2),
}
