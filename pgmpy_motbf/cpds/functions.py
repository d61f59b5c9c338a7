"""CPDs given as a distribution, or as a formula, of the parents."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from copy import copy
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from ..bases import States
from ..factors.factor import name_list
from .descriptions import can_describe
from .expression import Expression
from .families import is_distribution
from .laws import Traced, setting_of

# Comparing functions stops at this depth, since one may refer to itself.
_MAX_DEPTH = 12


class FunctionCPD:
    """A variable, its parents and a function of them."""

    def __init__(
        self,
        variable: Hashable,
        fn: Any,
        parents: Iterable[Hashable] | None = None,
        state_names: Mapping[Hashable, Sequence[Hashable]] | None = None,
    ) -> None:
        self.variable, self.fn = variable, fn
        self.parents = [] if parents is None else name_list(parents, "parents")
        if variable in self.parents:
            raise ValueError(f"{variable!r} cannot be its own parent.")
        if not isinstance(state_names, Mapping | None):
            raise TypeError(f"`state_names` is a dict, such as {{{variable!r}: {state_names!r}}}.")
        self.state_names = {v: name_list(names, "state_names") for v, names in (state_names or {}).items()}
        if not (callable(fn) or self._is_constant(fn)):
            raise TypeError(f"The CPD of {variable!r} needs a function of a dict of parents; got {fn!r}.")

    def _is_constant(self, fn: Any) -> bool:
        return False

    @property
    def _has_function(self) -> bool:
        """False if `fn` is the distribution itself."""
        return not self._is_constant(self.fn)

    def __call__(self, parents: Mapping[Hashable, Any]) -> Any:
        return self.fn(parents) if self._has_function else self.fn

    @property
    def variables(self) -> list[Hashable]:
        """The variable, then its parents."""
        return [self.variable, *self.parents]

    def get_evidence(self) -> list[Hashable]:
        """Return the parents in reverse order, as ``TabularCPD`` does."""
        return self.parents[::-1]

    def copy(self) -> Any:
        """Return an independent CPD with the same function."""
        twin = copy(self)
        twin.parents = list(self.parents)
        twin.state_names = {variable: list(names) for variable, names in self.state_names.items()}
        return twin

    def __eq__(self, other: object) -> bool:
        """Whether the variables and states agree, and the function is the same code on the same values."""
        return (
            isinstance(other, FunctionCPD)
            and type(other) is type(self)
            and (self.variable, set(self.parents)) == (other.variable, set(other.parents))
            and self.state_names == other.state_names
            and _alike(self.fn, other.fn)
        )

    def __hash__(self) -> int:
        return hash(self.variable)

    def __repr__(self) -> str:
        given = f" | {', '.join(map(str, self.parents))}" if self.parents else ""
        return f"<{type(self).__name__} P({self.variable}{given})>"


class DistributionCPD(FunctionCPD):
    """A scipy distribution whose parameters depend on the parents.

    Parameters
    ----------
    variable : Hashable
    fn : callable, or a distribution for a root
        It gets a dict with one state for each discrete parent and an array for each continuous one. It
        returns a frozen scipy distribution, or a dict from each state to its probability. ``bernoulli``
        gives a node with states 0 and 1; other discrete distributions give a count, which is a number.
    parents : list, optional
    state_names : dict, optional
        ``{variable: names}`` makes the values 0, 1, ... of a discrete distribution into these states.

    Examples
    --------
    >>> from pgmpy.inference import VariableElimination
    >>> from scipy.stats import norm
    >>> from pgmpy_motbf import HybridBayesianNetwork
    >>> model = HybridBayesianNetwork([("x", "y")])
    >>> model.add_cpds(DistributionCPD("x", norm()), DistributionCPD("y", lambda p: norm(p["x"]), ["x"]))
    >>> round(VariableElimination(model).query(["x"], evidence={"y": 3.0}).mean(), 4)
    1.5
    """

    def _is_constant(self, fn: Any) -> bool:
        return is_distribution(fn) or isinstance(fn, Mapping)

    @classmethod
    def softmax(
        cls, variable: Hashable, fn: Callable, parents: Iterable[Hashable] | None = None
    ) -> "DistributionCPD":
        """Build a discrete node from a function that returns a dict from each state to its logit."""
        return cls(variable, partial(_softmax, fn), parents)


class DeterministicCPD(FunctionCPD):
    """A node that is a function of its parents.

    Parameters
    ----------
    variable : Hashable
    fn : callable
        It gets a dict with one state for each discrete parent and an array for each continuous one, and
        returns the values. Booleans give a node with states False and True, and numbers a continuous node,
        in which a value that is taken with positive probability keeps that probability.
    parents : list
    state_names : dict, optional
        ``{variable: names}`` makes the node discrete: `fn` returns these names, or their positions.

    Examples
    --------
    >>> from pgmpy.inference import VariableElimination
    >>> from scipy.stats import expon
    >>> from pgmpy_motbf import HybridBayesianNetwork
    >>> model = HybridBayesianNetwork([("a", "total"), ("b", "total")])
    >>> model.add_cpds(DistributionCPD("a", expon()), DistributionCPD("b", expon()))
    >>> model.add_cpds(DeterministicCPD("total", lambda p: p["a"] + p["b"], ["a", "b"]))
    >>> round(VariableElimination(model).query(["a"], evidence={"total": 3.0}).mean(), 2)
    1.5
    """


def _softmax(fn: Callable, parents: Mapping[Hashable, Any]) -> dict[Hashable, np.ndarray]:
    logits = fn(parents)
    if not isinstance(logits, Mapping):
        raise TypeError(f"A softmax needs a dict from each state to its logit; got {type(logits).__name__}.")
    total = reduce(np.logaddexp, logits.values())
    return {state: np.exp(logit - total) for state, logit in logits.items()}


class SavedFunction(NamedTuple):
    """The function of a loaded CPD: expressions, in place of code.

    Attributes
    ----------
    states : dict
        The `States` of each discrete parent, and None for each other.
    strides, branches, branch_of
        As in `FunctionLaw`.
    """

    states: dict[Hashable, States | None]
    strides: tuple[int, ...]
    branches: tuple[Traced, ...]
    branch_of: tuple[int, ...]

    def __call__(self, parents: Mapping[Hashable, Any]) -> Any:
        inputs = [states.code(parents[v], v) if states else parents[v] for v, states in self.states.items()]
        setting = setting_of(self.strides, inputs)
        branch = self.branches[self.branch_of[setting] if self.branch_of else 0]
        family, parameters = branch(inputs, setting)
        return family.frozen(*parameters)

    def parts(self, cpd: FunctionCPD, states: Sequence[States | None]) -> tuple:
        """Return the last three fields, for a CPD whose parents now have these states."""
        if list(self.states.items()) != list(zip(cpd.parents, states)):
            raise ValueError(
                f"The CPD of {cpd.variable!r} was saved for parents with the states {self.states}, and they now have "
                f"{dict(zip(cpd.parents, states))}. Give it its function again."
            )
        return self[1:]


def saved_form(cpd: FunctionCPD, law: Any, axes: Mapping[Hashable, Any]) -> FunctionCPD:
    """Return a CPD with the expressions of its `law` in place of its function, or say why there are none."""
    for branch in law.branches:
        if not isinstance(branch, Traced):
            raise ValueError(
                f"The CPD of {cpd.variable!r} cannot be saved as data: {branch.reason}. Write its function with "
                "arithmetic, NumPy's ufuncs and np.where; or else save `to_motbf()`, or pickle the model."
            )
        if not can_describe(getattr(branch.family, "counts", None) or branch.family):
            raise ValueError(
                f"The CPD of {cpd.variable!r} cannot be saved as data: its distribution is made by code. Use one "
                "that scipy.stats has by name; or else save `to_motbf()`, or pickle the model."
            )
    twin, states = cpd.copy(), {v: axes[v] if isinstance(axes[v], States) else None for v in law.parents}
    twin.fn = SavedFunction(states, law.strides, law.branches, law.branch_of)
    return twin


def _parts(value: Any) -> Any:
    """Return what a function or a frozen distribution is made of; None for anything else."""
    if isinstance(value, Expression):
        return value.constants, value.steps, value.outputs
    if isinstance(value, partial):
        return value.func, value.args, value.keywords
    if hasattr(value, "__code__") and not hasattr(value, "__self__"):
        used = {name: value.__globals__.get(name) for name in value.__code__.co_names}
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        return value.__code__, value.__defaults__, value.__kwdefaults__, cells, used
    if isinstance(value, stats.rv_continuous | stats.rv_discrete):
        return type(value), value._updated_ctor_param() | {"seed": 0, "badvalue": 0}
    if isinstance(value, stats.distributions.rv_frozen):
        return value.dist, value.args, value.kwds
    return repr(value) if is_distribution(value) else None


def _alike(first: Any, second: Any, depth: int = _MAX_DEPTH) -> bool:
    """Whether two functions, or parts of them, are the same code on the same values."""
    if first is second or not depth:
        return True
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        return first.keys() == second.keys() and all(_alike(first[k], second[k], depth - 1) for k in first)
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(_alike(a, b, depth - 1) for a, b in zip(first, second))
    if _parts(first) is not None:
        return _alike(_parts(first), _parts(second), depth - 1)
    return np.array_equal(first, second, equal_nan=isinstance(first, np.ndarray) and first.dtype == float)
