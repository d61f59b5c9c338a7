"""A node's law: its distribution given its parents, with no table and no range."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from pgmpy.factors.continuous import LinearGaussianCPD
from scipy.special import log_ndtr

from ..bases import REAL, Basis, Reals, Recording, States
from ..factors.sampling import choose
from .expression import Expression
from .families import (
    QUICK,
    Categorical,
    Family,
    Formula,
    Kind,
    Normal,
    Scipy,
    log_normal_mass,
    truncated_normal,
)

Values = Mapping[Hashable, Any]
"""For each parent a number or the position of a state, or arrays of them that broadcast."""

# Measured nanoseconds for each point: of a function, of a density, and of a search for a quantile.
_STEP_COST, _UNTRACED_COST = 4.0, 50.0
_FAMILY_COSTS, _SCIPY_COST = {Normal: 8.0, Formula: 4.0, Categorical: 30.0}, 60.0
_COUNT_SEARCH_COST, _SEARCH_COST = 600.0, 3000.0


class Line(NamedTuple):
    """A variable that is `intercept`, plus `slopes` times some parents, plus Gaussian noise of this `variance`."""

    intercept: Any
    slopes: dict[Hashable, Any]
    variance: Any


class Law(ABC):
    """What inference asks of a node. Every method takes the values of the parents last.

    A number has `score` and `quantile`, states have `probabilities`, and a formula has a `value`.

    Attributes
    ----------
    positive : bool
        Whether the density is known to be above zero all over the axis.
    cost, draw_cost : float
        About the nanoseconds that a density takes and that a quantile takes, by which a query chooses its route.
    """

    variable: Hashable
    parents: tuple[Hashable, ...]
    axis: States | Basis | Reals
    kind: Kind
    positive: bool
    cost: float
    draw_cost: float

    @abstractmethod
    def log_density(self, x: Any, given: Values) -> Any:
        """Return the log of the density at `x`, or of the probability of a state, a count or a formula's value."""

    @abstractmethod
    def quantile(self, scores: Any, given: Values) -> Any:
        """Return the values at which the distribution function is that of a standard normal at `scores`."""

    @abstractmethod
    def probabilities(self, given: Values) -> np.ndarray:
        """Return the probabilities of the states, along a first axis."""

    def score(self, x: Any, given: Values) -> Any:
        """Return the normal score of the probability up to and including `x`."""
        raise NotImplementedError

    def value(self, given: Values) -> Any:
        """Return the number, or the position of the state, that a formula comes to."""
        raise NotImplementedError

    def is_linear(self, unknown: Collection[Hashable]) -> bool:
        """Whether the law is a `Line` in these parents, whatever the others are."""
        return False

    def line(self, unknown: Collection[Hashable], given: Values) -> Line:
        """Return the law as a `Line` in the `unknown` parents, given the others."""
        raise NotImplementedError

    def draw(self, given: Values, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw `count` values, not yet rounded, for as many rows of the parents."""
        if self.kind is Kind.FORMULA:
            return np.broadcast_to(self.value(given), count)
        if self.kind is not Kind.STATES:
            return self.quantile(rng.standard_normal(count), given)
        table = self.probabilities(given).T
        return np.where(
            np.isnan(table[..., 0]), -1, choose(np.broadcast_to(table, (count, table.shape[-1])), rng)
        )

    def log_mass(self, lower: Any, upper: Any, given: Values) -> Any:
        """Return the log of the probability of a number above `lower`, up to and including `upper`."""
        return log_normal_mass(self.score(lower, given), self.score(upper, given))

    def quantile_within(self, lower: Any, upper: Any, scores: Any, given: Values) -> Any:
        """Like `quantile`, for the law that is truncated to the numbers from `lower` to `upper`."""
        ends = self.score(lower, given), self.score(upper, given)
        within = truncated_normal(*ends, log_ndtr(scores), log_ndtr(-scores))
        if self.kind is Kind.COUNT:
            lower, upper = np.floor(lower) + 1, np.floor(upper)
        # An infinite score would give NaN.
        return np.clip(self.quantile(np.clip(within, -1e150, 1e150), given), lower, upper)

    def _by_blocks(
        self, function: Callable[..., np.ndarray], size: int, given: Values, *x: Any
    ) -> np.ndarray:
        """Call ``function(parents, count, *x)`` on flat blocks of `size` points, and give its result their shape."""
        arrays = np.broadcast_arrays(0, *x, *(given[parent] for parent in self.parents))
        flat, parts = [array.ravel() for array in arrays], []
        for start in range(0, len(flat[0]) or 1, size):
            points, *block = (array[start : start + size] for array in flat)
            parts.append(function(dict(zip(self.parents, block[len(x) :])), len(points), *block[: len(x)]))
        result = np.concatenate(parts, axis=-1)
        return result.reshape((*result.shape[:-1], *arrays[0].shape))


def setting_of(strides: Sequence[int], inputs: Sequence[Any]) -> Any:
    """Return the number of the joint state of the discrete parents among `inputs`; a number's stride is zero."""
    return sum([stride * code for stride, code in zip(strides, inputs) if stride])


class Traced(NamedTuple):
    """A family, and the expression of its parameters."""

    family: Family
    expression: Expression

    def __call__(self, inputs: Sequence[Any], setting: Any) -> tuple[Family, Sequence[Any]]:
        return self.family, self.expression(inputs, setting)


class Untraced(NamedTuple):
    """A user's function under one setting, which takes flat arrays; and the `reason` that it was not traced."""

    family: Family
    function: Callable[[Sequence[Any]], tuple[Family, Sequence[Any]]]
    reason: str

    def __call__(self, inputs: Sequence[Any], setting: Any) -> tuple[Family, Sequence[Any]]:
        return self.function(inputs)


@dataclass(eq=False)
class FunctionLaw(Law):
    """A law whose parameters are functions of the parents.

    Attributes
    ----------
    variable : Hashable
    parents : tuple
    axis : States or Reals
    strides : tuple of int
        What each parent's state adds to the setting, which numbers the joint states; zero for a number.
    branches : tuple of Traced or Untraced
    branch_of : tuple of int
        The branch of each setting.
    steps : dict
        The `Recording` of each parent that has a density, but is rounded before the function gets it.
    """

    variable: Hashable
    parents: tuple[Hashable, ...]
    axis: States | Reals
    strides: tuple[int, ...]
    branches: tuple[Traced | Untraced, ...]
    branch_of: tuple[int, ...]
    steps: Mapping[Hashable, Recording] = field(default_factory=dict)

    def __post_init__(self) -> None:
        families = [branch.family for branch in self.branches]
        self.kind, self.positive = families[0].kind, families == [Normal()] * len(families)
        self._is_one_expression = len(self.branches) == 1 and isinstance(self.branches[0], Traced)
        # Sorting the points by their branch takes about as long again.
        self.cost = max(map(_cost, self.branches)) * (1 if self._is_one_expression else 2)
        self.draw_cost = self.cost + max(map(_search_cost, self.branches))
        self._is_linear: dict[tuple, bool] = {}

    @property
    def expression(self) -> Expression | None:
        """The one expression that serves every setting, if there is one."""
        is_whole = self._is_one_expression and not (any(self.strides) or self.steps)
        return self.branches[0].expression if is_whole else None  # type: ignore[union-attr]

    @property
    def shows_steps(self) -> bool:
        """Whether rounding a parent can matter much: to a formula or a threshold, as it does not to a smooth law."""
        jumps = (isinstance(branch, Untraced) or branch.expression.may_jump for branch in self.branches)
        return self.kind is Kind.FORMULA or any(jumps)

    def _recorded(self, parent: Hashable, given: Values) -> Any:
        return self.steps[parent].round(given[parent])[()] if parent in self.steps else given[parent]

    def _apply(self, method: str, given: Values, *x: Any) -> Any:
        """Call a method of the family, with the parameters at `given`."""
        inputs = [self._recorded(parent, given) for parent in self.parents]
        setting = setting_of(self.strides, inputs)
        if self._is_one_expression:
            family, parameters = self.branches[0](inputs, setting)
            return getattr(family, method)(*x, *parameters)
        arrays = np.broadcast_arrays(setting, *x, *inputs)
        settings, *flat = (array.ravel() for array in arrays)
        branch_of, result = np.array(self.branch_of)[settings], None
        order = np.argsort(branch_of, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(branch_of[order])) + 1):
            part = [array[rows] for array in flat]
            family, parameters = self.branches[branch_of[rows[0]] if len(rows) else 0](
                part[len(x) :], settings[rows]
            )
            found = getattr(family, method)(*part[: len(x)], *parameters)
            found = np.array(np.broadcast_arrays(*found) if method == "support" else found)
            lead = found.shape[: method in ("support", "probabilities")]
            if result is None:
                result = np.empty((*lead, len(settings)), found.dtype if method == "value" else float)
            result[..., rows] = found.reshape(*lead, -1)
        assert result is not None
        return result.reshape((*result.shape[:-1], *arrays[0].shape))

    def parameters(self, given: Values) -> list[np.ndarray]:
        """Return the family's parameters at one joint state of the parents, and at flat arrays of their numbers."""
        inputs = [self._recorded(parent, given) for parent in self.parents]
        setting = setting_of(self.strides, inputs)
        branch = self.branches[self.branch_of[setting] if self.branch_of else 0]
        family, found = branch(
            inputs if isinstance(branch, Traced) else np.broadcast_arrays(*inputs), setting
        )
        return [np.asarray(family.value(x) if isinstance(family, Formula) else x, float) for x in found]

    def support(self, given: Values) -> tuple[Any, Any]:
        """Return the least and greatest possible number, which are NaN where a parameter is invalid."""
        return self._apply("support", given)

    def log_density(self, x: Any, given: Values) -> Any:
        return self._apply("log_density", given, x)

    def score(self, x: Any, given: Values) -> Any:
        return self._apply("score", given, x) if np.ndim(x) or np.isfinite(x) else x

    def quantile(self, scores: Any, given: Values) -> Any:
        return self._apply("quantile", given, scores)

    def probabilities(self, given: Values) -> np.ndarray:
        return self._apply("probabilities", given)

    def value(self, given: Values) -> Any:
        return self._apply("value", given)

    def is_linear(self, unknown: Collection[Hashable]) -> bool:
        if self.plain_line:
            return True
        if any(parent in unknown for parent in self.steps):
            return False
        places = tuple([at for at, parent in enumerate(self.parents) if parent in unknown])
        if places not in self._is_linear:
            self._is_linear[places] = all(_is_linear(branch, places) for branch in self.branches)
        return self._is_linear[places]

    @cached_property
    def plain_line(self) -> Line | None:
        """The law as one `Line` of plain numbers in all its parents, if it is one."""
        if not (self.expression and _is_linear(self.branches[0], range(len(self.parents)))):
            return None
        intercept, slopes, variance = self._line(self.parents, {})
        return Line(float(intercept), {v: float(slope) for v, slope in slopes.items()}, float(variance))

    def line(self, unknown: Collection[Hashable], given: Values) -> Line:
        if not (plain := self.plain_line):
            return self._line(unknown, given)
        intercept, slopes = plain.intercept, {}
        for parent, slope in plain.slopes.items():
            if parent in unknown:
                slopes[parent] = slope
            else:
                intercept = intercept + slope * given[parent]
        return Line(intercept, slopes, plain.variance)

    def _line(self, unknown: Collection[Hashable], given: Values) -> Line:
        places = [at for at, parent in enumerate(self.parents) if parent in unknown]
        if self.kind is Kind.FORMULA and not places:
            return Line(self.value(given), {}, 0.0)
        inputs = [None if parent in unknown else self._recorded(parent, given) for parent in self.parents]
        setting, merged = setting_of(self.strides, inputs), list[Any]()
        for number, branch in enumerate(self.branches):
            assert isinstance(branch, Traced)
            (intercept, *sd), slopes = branch.expression.slopes(inputs, setting, places)
            variance = np.where(sd[0] < 0, np.nan, np.clip(sd[0], 1e-100, 1e100) ** 2)[()] if sd else 0.0
            line = [1.0 * intercept, variance, *(1.0 * slopes.get(at, 0.0) for at in places)]
            here = np.array(self.branch_of)[setting] == number if number else True
            merged = [np.where(here, new, old)[()] for new, old in zip(line, merged)] or line
        return Line(merged[0], {self.parents[at]: slope for at, slope in zip(places, merged[2:])}, merged[1])


def _is_linear(branch: Traced | Untraced, unknown: Collection[int]) -> bool:
    if branch.family == Formula() and not unknown:
        return True
    if isinstance(branch, Untraced) or branch.family not in (Normal(), Formula()):
        return False
    mean, *sd = branch.expression.degrees(unknown)
    return mean <= 1 and not any(sd)


def _search_cost(branch: Traced | Untraced) -> float:
    family = branch.family
    if family.kind is not Kind.DENSITY or not isinstance(family, Scipy):
        return _COUNT_SEARCH_COST * (family.kind is Kind.COUNT)
    # A spline gives the quantiles unless a shape depends on the parents.
    moving = isinstance(branch, Untraced) or any(
        branch.expression.degrees(range(branch.expression.inputs))[:-2]
    )
    return _SEARCH_COST * (moving and family.name not in QUICK)


def _cost(branch: Traced | Untraced) -> float:
    steps = _STEP_COST * len(branch.expression.steps) if isinstance(branch, Traced) else _UNTRACED_COST
    return steps + _FAMILY_COSTS.get(type(branch.family), _SCIPY_COST)


def gaussian_law(cpd: LinearGaussianCPD, axes: Mapping[Hashable, Any]) -> FunctionLaw:
    """Return the law of a linear Gaussian whose parents have these axes."""
    node, count = cpd.variable, len(cpd.evidence)
    given = getattr(cpd, "state_names", {})
    shape = tuple(map(len, given.values()))
    if np.shape(cpd.beta) != (*shape, count + 1) or np.shape(cpd.std) != shape:
        each = f", for each joint state of {list(given)}" if given else ""
        raise ValueError(
            f"The CPD of {node!r} needs an intercept, one slope for each of {cpd.evidence} and one `std`{each}; its "
            f"`beta` is {cpd.beta}."
        )
    for parent in cpd.evidence:
        if isinstance(axes[parent], States):
            raise ValueError(
                f"The CPD of {node!r} cannot have a slope in its discrete parent {parent!r}; use DistributionCPD."
            )
    table = np.concatenate([cpd.beta, np.asarray(cpd.std)[..., None]], axis=-1, dtype=float)
    if not (np.isfinite(table).all() and (table[..., -1] > 0).all()):
        raise ValueError(
            f"The CPD of {node!r} has invalid parameters: `beta` must be finite, and `std` above zero. For no "
            "noise, use DeterministicCPD."
        )
    for at, (parent, names) in enumerate(given.items()):
        order = [States(names).find(name) for name in getattr(axes[parent], "names", ())]
        if sorted(order) != list(range(len(names))):
            raise ValueError(
                f"The CPD of {node!r} gives its parent {parent!r} the states {names}, not {axes[parent]}."
            )
        table = table.take(order, at)
    inputs = count + len(given)
    total, steps = inputs, list[tuple]()
    for at in range(count):
        product_slot = inputs + count + 2 + len(steps)
        steps += [("multiply", at, inputs + 1 + at), ("add", total, product_slot)]
        total = product_slot + 1
    mean_and_sd = Expression(
        inputs, table.reshape(-1, count + 2).T, tuple(steps), (total, inputs + count + 1)
    )
    return FunctionLaw(
        node,
        (*cpd.evidence, *given),
        Reals(recording=getattr(cpd, "recording", REAL)),
        (*[0] * count, *strides_of(shape)),
        (Traced(Normal(), mean_and_sd),),
        (),
    )


def strides_of(sizes: Sequence[int]) -> list[int]:
    """Return what each of some states adds to the number of their joint state, the last varying fastest."""
    return [int(np.prod(sizes[at + 1 :])) for at in range(len(sizes))]
