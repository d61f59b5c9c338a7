"""The classes that a file can hold: the fields of each, and how it is checked and built from them."""

from collections.abc import Callable, Hashable
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pgmpy.factors.continuous import LinearGaussianCPD
from pgmpy.factors.discrete import TabularCPD

from ..bases import Axis, Cells, Recording, Scale, Splines, States
from ..cpds import DeterministicCPD, DistributionCPD, RegressionLaw, SavedFunction
from ..cpds.additive import Additive, Reading
from ..cpds.descriptions import describe, described
from ..cpds.expression import OPERATIONS, Expression
from ..cpds.families import Categorical, Family, Formula, Normal, RandomVariable, Scipy
from ..cpds.laws import Traced
from ..cpds.mixture import Experts, Mixture
from ..engine import Hidden, Term, Total
from ..factors import MoTBFCPD
from ..limits import MAX_COEFFICIENTS
from ..projection.gaussian import GaussianCPD
from ..projection.regression import RegressionCPD

# Quadrature takes memory that grows as the square of this, and no accurate polynomial comes near it.
MAX_DEGREE = 2_000


class Record(NamedTuple):
    """How one class is saved.

    Attributes
    ----------
    kind : type
        Its name is the key of an instance in a file, and so is part of the format.
    names : str
        Its fields, which are attributes of an instance and arguments of `build`.
    build : callable
    shared : bool
        Whether an instance that is used in several places is written once.
    read : callable, optional
        Returns the fields of an instance, if they are not its attributes.
    """

    kind: type
    names: str
    build: Callable[..., Any]
    shared: bool = False
    read: Callable[[Any], Any] | None = None

    def fields(self, value: Any) -> dict[str, Any]:
        """Return the fields of an instance. Coefficients stay arrays; other numbers become lists."""
        if self.read:
            return self.read(value)
        fields = {name: getattr(value, name) for name in self.names.split()}
        for name in fields.keys() & {"knots", "edges", "beta", "std", "constants"}:
            fields[name] = np.asarray(fields[name]).tolist()
        for name in fields.keys() & {"coefs", "values", "factors"}:
            fields[name] = np.asarray(fields[name], dtype=float)
        return fields


def _require(condition: Any, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def _numbers(values: Any) -> np.ndarray:
    _require(isinstance(values, list | tuple), "a list of numbers is something else")
    return np.fromiter(values, float)


def _range(start: int, stop: int, step: int) -> range:
    _require(len(range(start, stop, step)) <= MAX_COEFFICIENTS, "an index is longer than any table")
    return range(start, stop, step)


def _states(names: tuple | range) -> States:
    is_distinct = type(names) is tuple and len(set(names)) == len(names)
    _require(is_distinct or isinstance(names, range), "bad states")
    return States(names)


def _recording(unit: float, origin: float, atoms: tuple, cut: tuple) -> Recording:
    _require(np.isfinite(_numbers([unit, origin])).all() and unit >= 0, "a recording has a bad unit")
    _require(type(atoms) is tuple and (np.diff(_numbers(atoms)) > 0).all(), "a recording has bad atoms")
    _require(type(cut) is tuple and len(cut) == 2, "a recording has bad ends")
    return Recording(unit, origin, atoms, cut)


def _check_degree(degree: int, recording: Recording) -> None:
    _require(isinstance(degree, int | np.integer) and 0 <= degree <= MAX_DEGREE, f"a degree is {degree!r}")
    _require(isinstance(recording, Recording), "a basis has no recording")


def _splines(knots: list, degree: int, lower: float, upper: float, recording: Recording) -> Splines:
    _check_degree(degree, recording)
    return Splines(_numbers(knots), degree, (float(lower), float(upper)), recording)


def _cells(edges: list, order: int, rates: tuple, recording: Recording) -> Cells:
    _check_degree(order - 1, recording)
    return Cells(_numbers(edges), order, _numbers(rates).tolist(), recording)


def _sizes(variables: tuple, axes: tuple) -> tuple[int, ...]:
    _require(type(variables) is type(axes) is tuple, "a term's variables or axes are no tuple")
    _require(len(set(variables)) == len(variables) == len(axes), "a term needs one axis for each variable")
    _require(all(isinstance(axis, Axis) for axis in axes), "a term has an axis that is none")
    return tuple(axis.size for axis in axes)


def _term(variables: tuple, axes: tuple, coefs: np.ndarray) -> Term:
    _require(coefs.shape == _sizes(variables, axes), f"the coefficients of {variables} do not fit their axes")
    return Term(variables, axes, coefs)


def _total(variables: tuple, axes: tuple) -> Total:
    *inputs, output = _sizes(variables, axes)
    _require(output <= sum(inputs) - len(inputs) + 1, "a total does not fit its inputs")
    return Total(variables, axes)


def _check_terms(terms: tuple) -> None:
    _require(all(isinstance(t, Term | Total) for t in terms) and isinstance(terms[-1], Term), "bad terms")


def _motbf(variables: list, terms: tuple, details: dict) -> MoTBFCPD:
    _check_terms(terms)
    _require(isinstance(details, dict), "a CPD has bad details")
    cpd = MoTBFCPD(variables[0], terms, variables[1:])
    cpd.details = details
    return cpd


def _tabular(variables: list, values: np.ndarray, state_names: dict) -> TabularCPD:
    (variable, *evidence), (card, *cards) = variables, values.shape
    _require(all(type(names) in (list, tuple) for names in state_names.values()), "a table has bad states")
    cpd = TabularCPD(variable, card, values.reshape(card, -1), evidence or None, cards or None, state_names)
    # The constructor would change their order in memory.
    cpd.values = values
    return cpd


def _linear_gaussian(variable: Hashable, beta: list, std: float, evidence: list) -> LinearGaussianCPD:
    return LinearGaussianCPD(variable, _numbers(beta), float(std), evidence)


def _gaussian(
    variable: Hashable,
    beta: list,
    std: Any,
    evidence: list,
    state_names: dict,
    recording: Recording,
    details: dict,
) -> GaussianCPD:
    _require(isinstance(recording, Recording) and isinstance(details, dict), "a Gaussian has bad details")
    cpd = GaussianCPD(variable, beta, std, evidence, state_names)
    cpd.recording, cpd.details = recording, details
    return cpd


def _expression(inputs: int, constants: list, steps: tuple, outputs: tuple) -> Expression:
    table = np.array(constants, dtype=float).reshape(len(constants), -1 if constants else 1)
    for slots, (name, *operands) in enumerate(steps, inputs + len(table)):
        _require(name in OPERATIONS, f"this version of NumPy and SciPy has no operation {name!r}")
        # A further operand of a ufunc would be where it writes.
        _require(len(operands) == getattr(OPERATIONS[name], "nin", len(operands)), f"{name} has bad operands")
        _require(all(slot in range(slots) for slot in operands), "an expression reads a value that it lacks")
    _require(
        all(slot in range(inputs + len(table) + len(steps)) for slot in outputs),
        "an expression has bad results",
    )
    return Expression(inputs, table, steps, outputs)


def _function(states: dict, strides: tuple, branches: tuple, branch_of: tuple) -> SavedFunction:
    settings = prod(axis.size for axis, stride in zip(states.values(), strides, strict=True) if stride)
    _require(all(number in range(len(branches)) for number in branch_of), "a function has bad branches")
    _require(len(branch_of) == settings or (len(branches) == settings == 1), "a function lacks some settings")
    for family, expression in branches:
        _require(
            isinstance(family, Family) and expression.inputs == len(states), "a function has a bad branch"
        )
    return SavedFunction(states, strides, branches, branch_of)


def _additive(readings: tuple, ramps: np.ndarray, factors: np.ndarray, coefs: np.ndarray) -> Additive:
    _require(all(isinstance(reading, Reading) for reading in readings), "a regression has bad readings")
    _require(
        ramps.shape[1:] == (4,) and np.isin(ramps[:, 0], range(len(readings))).all(), "a ramp reads nothing"
    )
    _require(np.isin(factors, range(-1, len(ramps))).all(), "a term has a ramp that is none")
    _require(
        coefs.shape[1:] == (len(factors) + 1,) and np.isfinite(coefs).all(),
        "a regression has bad coefficients",
    )
    return Additive(readings, ramps, factors.astype(np.intp), coefs)


def _regression(law: RegressionLaw, state_names: dict, details: dict) -> RegressionCPD:
    _require(isinstance(law, RegressionLaw) and isinstance(details, dict), "a regression has bad details")
    given = dict.fromkeys(law.parents, np.zeros(1))
    outcomes = law.axis.size if law.mixture is None else len(law.atoms) + 1
    _require(len(law.outcomes(law.read(given, 1))) == outcomes, "a regression has bad logits")
    _require(law.mixture is None or np.isfinite(law.mean(given)).all(), "a regression has a bad density")
    cpd = RegressionCPD(law, state_names)
    cpd.details = details
    return cpd


RECORDS = (
    Record(range, "start stop step", _range),
    Record(pd.Interval, "left right closed", pd.Interval),
    Record(Hidden, "owner number", Hidden),
    Record(Recording, "unit origin atoms cut", _recording),
    Record(States, "names", _states, shared=True),
    Record(Splines, "knots degree lower upper recording", _splines, shared=True),
    Record(Cells, "edges order rates recording", _cells, shared=True),
    Record(Term, "variables axes coefs", _term, shared=True),
    Record(Total, "variables axes", _total, shared=True),
    Record(MoTBFCPD, "variables terms details", _motbf),
    Record(TabularCPD, "variables values state_names", _tabular),
    Record(Normal, "", Normal),
    Record(Scipy, "", described, read=describe),
    Record(RandomVariable, "", described, read=describe),
    Record(Categorical, "states counts", Categorical),
    Record(Formula, "states", Formula),
    Record(Expression, "inputs constants steps outputs", _expression),
    Record(Traced, "family expression", Traced),
    Record(SavedFunction, "states strides branches branch_of", _function),
    Record(DistributionCPD, "variable fn parents state_names", DistributionCPD),
    Record(DeterministicCPD, "variable fn parents state_names", DeterministicCPD),
    Record(GaussianCPD, "variable beta std evidence state_names recording details", _gaussian),
    Record(Scale, "centre width linear", Scale),
    Record(Reading, "place scale level", Reading),
    Record(Additive, "readings ramps factors coefs", _additive),
    Record(Experts, "share functions sds relative", Experts),
    Record(Mixture, "scale support location log_spread limits noise experts", Mixture),
    Record(RegressionLaw, "variable inputs axis logits mixture heaps fixed", RegressionLaw),
    Record(RegressionCPD, "law state_names details", _regression),
    Record(LinearGaussianCPD, "variable beta std evidence", _linear_gaussian),
)
BY_NAME = {record.kind.__name__: record for record in RECORDS}


def record_of(value: Any) -> Record:
    """Return how `value` is saved, or refuse it by name."""
    for record in RECORDS:
        if isinstance(value, record.kind):
            return record
    raise TypeError(
        f"Cannot save {value!r}, of type {type(value).__name__}. Names, states and attributes may be "
        "strings, numbers, booleans, None, pandas Intervals of numbers, or tuples of these: use one instead."
    )
