"""Prior knowledge as weighted pseudo-rows, which every learning method can use."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from math import prod
from numbers import Real
from typing import Any

import numpy as np
from pgmpy.factors.discrete import TabularCPD
from scipy.stats import norm, qmc

from ..bases import Axis, Curves, Splines, States
from ..data import Column, Family, encode, frame
from ..engine import ROWS, Integrator, Points, restrict
from ..factors import MoTBFFactor
from ..factors.algebra import from_discrete
from ..limits import TooLargeError

MAX_PSEUDO_ROWS = 1_000_000
"""Pseudo-rows that one prior may add."""

# Pseudo-rows in all, and the least for one combination of discrete parents, as powers of two.
_ROWS, _LEAST_ROWS = 10, 5
_JOINT_ROWS = 4096


def with_prior(family: Family, prior: Any, equivalent_sample_size: float) -> Family:
    """Return `family` with pseudo-rows that follow `prior` and weigh `equivalent_sample_size` in all.

    Each combination of discrete parents gets an equal share, seen or not. Continuous parents take values
    from the data, and the child takes evenly spaced quantiles of the prior, cut to its declared domain.

    Parameters
    ----------
    family : Family
    prior : scipy distribution, MoTBFFactor, MoTBFCPD, TabularCPD, LinearGaussianCPD or callable
        The distribution of the child, given some or all of its parents. A callable gets a dict with one
        state for each discrete parent and an array for each continuous one, and returns a scipy
        distribution or a dict from each state to its probability. A `DistributionCPD` is such a callable.
    equivalent_sample_size : float

    Examples
    --------
    >>> import pandas as pd
    >>> from pgmpy_motbf.data import read_table
    >>> family = read_table(pd.DataFrame({"x": [0.41, 1.27, 1.32]}), ["x"]).family("x", [])
    >>> blended = with_prior(family, norm(5, 1), equivalent_sample_size=3)
    >>> round(float(np.average(blended.child.values, weights=blended.weights)), 6)
    3.0
    """
    if not _checked_size(equivalent_sample_size):
        return family
    child, discrete, continuous = family.child, family.discrete_parents, family.continuous_parents
    states = [parent.states for parent in discrete if parent.states]
    combinations = prod(axis.size for axis in states)
    power = max(_LEAST_ROWS, _ROWS - int(np.log2(combinations))) if continuous or not child.states else 0
    if combinations * 2**power * (child.states.size if child.states else 1) > MAX_PSEUDO_ROWS:
        raise TooLargeError(
            f"The prior of {child.name!r} needs over {MAX_PSEUDO_ROWS:,} pseudo-rows, for {combinations:,} "
            "combinations of discrete parents. Use fewer parents or states, or no prior."
        )
    # Neighbouring pseudo-rows, which have like parents, get quantiles that are far apart.
    levels = qmc.Sobol(1, scramble=False).random_base2(power)[:, 0] + 0.5 ** (power + 1)
    source = _checked_prior(prior, family)
    keys = np.zeros(len(family.weights), dtype=np.intp)
    for parent, axis in zip(discrete, states):
        keys = keys * axis.size + parent.codes
    blocks, weights = [], []
    for key, codes in enumerate(product(*(range(axis.size) for axis in states))):
        donors = _donors(family, keys == key, len(levels))
        numbers = {parent.name: parent.values[donors] for parent in continuous}
        named = {parent.name: axis.names[code] for parent, axis, code in zip(discrete, states, codes)}
        outcome = _outcomes(source, child, {**named, **numbers}, levels)
        repeats = outcome.size // len(levels)
        given = {parent.name: np.full(len(levels), code) for parent, code in zip(discrete, codes)} | numbers
        values = np.tile(np.arange(repeats), len(levels)) if child.states else outcome
        blocks.append([values, *(np.repeat(given[parent.name], repeats) for parent in family.parents)])
        weights.append(outcome.ravel() if child.states else np.ones(len(levels)))
    return _extended(family, np.hstack(blocks), np.concatenate(weights), equivalent_sample_size)


def with_joint_prior(
    family: Family, prior: Any, equivalent_sample_size: float, order: Sequence[Hashable]
) -> Family:
    """Return `family` with pseudo-rows drawn, by a fixed seed, from a prior over all of its columns.

    `prior` is an `MoTBFFactor`, or a multivariate scipy distribution over the variables in `order`.
    """
    if len(family.columns) == 1:
        return with_prior(family, prior, equivalent_sample_size)
    if not _checked_size(equivalent_sample_size):
        return family
    if isinstance(prior, MoTBFFactor) and set(prior.variables) == set(order):
        drawn = prior.sample(_JOINT_ROWS, seed=0)
    elif hasattr(prior, "rvs") and np.shape(prior.rvs(size=2, random_state=0)) == (2, len(order)):
        drawn = frame(dict(zip(order, prior.rvs(size=_JOINT_ROWS, random_state=0).T)))
    else:
        raise TypeError(
            f"The prior must be an MoTBFFactor or a multivariate scipy distribution over {list(order)}."
        )
    axes: dict[Hashable, Axis] = {c.name: c.states or Splines([0, 1]) for c in family.columns}
    typed = encode(drawn, axes)
    values = np.array([typed[column.name].values for column in family.columns])
    lower, upper = np.array([column.domain for column in family.columns]).T
    inside = ((lower <= values.T) & (upper >= values.T)).all(axis=1)
    if not inside.any():
        raise ValueError(f"The prior of {list(order)} has no mass within the declared domains.")
    return _extended(family, values, inside.astype(float), equivalent_sample_size)


def _checked_size(size: Any) -> float:
    if isinstance(size, bool) or not isinstance(size, Real) or not 0 <= float(size) < np.inf:
        raise ValueError(
            f"equivalent_sample_size is a number of rows, finite and not negative; got {size!r}."
        )
    return float(size)


def _donors(family: Family, matching: np.ndarray, count: int) -> np.ndarray:
    """Return `count` rows, picked evenly by weight from those `matching` and one row's worth of all."""
    weights = family.weights * (matching + 1 / family.weights.sum())
    parents = [parent.values for parent in family.continuous_parents]
    order = np.lexsort(parents) if parents else np.arange(len(weights))
    cumulative = weights[order].cumsum()
    return order[cumulative.searchsorted((np.arange(count) + 0.5) / count * cumulative[-1])]


def _extended(family: Family, values: np.ndarray, weights: np.ndarray, total: float) -> Family:
    """Add (column, row) `values`, spread among the real rows so that the first rows stay a fair sample."""
    values, weights = values[:, weights > 0], weights[weights > 0] * (total / weights.sum())
    real = len(family.weights)
    places = np.append((np.arange(real) + 0.5) / real, np.random.default_rng(0).random(len(weights)))
    order = np.argsort(places)
    child, *parents = (
        replace(column, values=np.append(column.values, _recorded(column, added))[order])
        for column, added in zip(family.columns, values)
    )
    return Family(child, tuple(parents), np.append(family.weights, weights)[order])


def _recorded(column: Column, values: np.ndarray) -> np.ndarray:
    return np.clip(column.recording.round(values), *column.domain)


def _checked_prior(prior: Any, family: Family) -> Any:
    """Return `prior` as a factor, a distribution or a callable, having checked its variables."""
    name = family.child.name
    if not hasattr(prior, "variables"):
        return prior
    columns = {column.name: column for column in family.columns}
    if getattr(prior, "variable", name) != name or not {name} <= set(prior.variables) <= set(columns):
        raise ValueError(
            f"The prior of {name!r} is over {list(prior.variables)}. It must be a distribution of {name!r}, "
            f"given some of {list(columns)[1:]}."
        )
    if callable(prior):
        return prior
    prior = MoTBFFactor([from_discrete(prior)]) if isinstance(prior, TabularCPD) else prior
    stated = prior.state_names if isinstance(prior, MoTBFFactor) else {}
    for variable in prior.variables:
        if (variable in stated) != bool(columns[variable].states):
            raise ValueError(
                f"{variable!r} is discrete in only one of the data and the prior of {name!r}. "
                "Set its type with discrete= or continuous=."
            )
    if isinstance(prior, MoTBFFactor):
        return prior
    intercept, *slopes = prior.beta
    terms = list(zip(slopes, prior.evidence))
    return lambda given: norm(intercept + sum(slope * given[parent] for slope, parent in terms), prior.std)


def _outcomes(prior: Any, child: Column, given: dict[Hashable, Any], levels: np.ndarray) -> np.ndarray:
    """Return a continuous child's quantiles at `levels`, or a discrete child's (row, state) probabilities."""
    if isinstance(prior, MoTBFFactor):
        result = _from_factor(prior, child, given, levels)
    else:
        # A DistributionCPD may give names to the values 0, 1, ...
        names = getattr(prior, "state_names", {}).get(child.name)
        result = _from_distribution(prior(given) if callable(prior) else prior, child, levels, names)
    if not np.isfinite(result).all() or (child.states and (result < 0).any()):
        raise ValueError(f"The prior of {child.name!r} is not a distribution at some values of its parents.")
    if child.states and not np.allclose(result.sum(axis=1), 1, atol=0.01):
        raise ValueError(
            f"The prior of {child.name!r} gives its states {child.states} a total probability of "
            f"{result.sum(axis=1).min():.3g}. Declare any others with state_names=."
        )
    return result


def _from_distribution(
    distribution: Any, child: Column, levels: np.ndarray, names: list | None
) -> np.ndarray:
    # SciPy's newer distributions call the quantile function `icdf`.
    if not child.states and (ppf := getattr(distribution, "ppf", getattr(distribution, "icdf", None))):
        return _quantiles(distribution.cdf, ppf, child, levels)
    if child.states and hasattr(distribution, "pmf"):
        numbers = {name: at for at, name in enumerate(names)} if names else {n: n for n in child.states.names}
        if all(isinstance(number, Real) for number in numbers.values()):
            distribution = {name: distribution.pmf(number) for name, number in numbers.items()}
    if child.states and isinstance(distribution, Mapping):
        table = np.zeros((len(levels), child.states.size))
        for state, probability in distribution.items():
            table[:, child.states.code(state, child.name)] = probability
        return table
    wanted = (
        "a TabularCPD, an MoTBFCPD, a dict of probabilities or, for numbered states, a scipy distribution"
        if child.states
        else "a new-style or frozen scipy distribution, an MoTBFFactor or a LinearGaussianCPD"
    )
    raise TypeError(f"The prior of {child.name!r} must be {wanted}; got {type(distribution).__name__}.")


def _quantiles(cdf: Callable, ppf: Callable, child: Column, levels: np.ndarray) -> np.ndarray:
    """Return quantiles of the part of a distribution that lies in the child's declared domain."""
    lower, upper = child.domain
    below = cdf(np.full(len(levels), np.nextafter(lower, -np.inf))) if lower > -np.inf else 0.0
    within = (cdf(np.full(len(levels), upper)) if upper < np.inf else 1.0) - below
    if np.any(within <= 0):
        raise ValueError(
            f"The prior of {child.name!r} has no mass in its declared domain [{lower}, {upper}]."
        )
    return ppf(below + within * levels)


def _from_factor(
    prior: MoTBFFactor, child: Column, given: dict[Hashable, Any], levels: np.ndarray
) -> np.ndarray:
    axes = prior.axes
    child_axis = axes.pop(child.name)
    # Beyond the prior's domain, a parent acts as at its edge.
    points = {
        name: np.full(len(levels), axis.code(given[name], name))
        if isinstance(axis, States)
        else np.clip(given[name], *axis.domain)
        for name, axis in axes.items()
    }
    if points:
        term = Integrator().contract(restrict(prior.terms, Points(points)), [child.name])
        coefs = term.ordered([ROWS, child.name]).coefs
    else:
        term = prior._dense()
        coefs = term.coefs[None]
    if not child.states:
        curves = Curves.of(term.basis(child.name), coefs)
        return _quantiles(curves.cdf, curves.ppf, child, levels)
    assert isinstance(child_axis, States)
    coefs = np.broadcast_to(coefs / coefs.sum(axis=1, keepdims=True), (len(levels), child_axis.size))
    return coefs[:, [child_axis.code(state, child.name) for state in child.states.names]]
