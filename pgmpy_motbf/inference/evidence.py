"""What a user has observed, as points and as likelihood terms, or has set by force."""

import warnings
from collections.abc import Hashable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pgmpy.factors.discrete import DiscreteFactor

from ..bases import Axis, Basis, Cells, Reals, States, narrow_steps
from ..engine import Term
from ..factors import MoTBFFactor
from ..factors.algebra import from_discrete, with_states
from ..factors.checks import negative_point
from ..factors.factor import position
from .network import Answers, Network

_COLLECTIONS = (list, set, frozenset, tuple, np.ndarray, pd.Series, pd.Index)


class ExtrapolationWarning(UserWarning):
    """A value lies far outside the data that a CPD was fitted to, so the answer rests on the model's form alone."""


class Evidence(NamedTuple):
    """Checked evidence.

    Attributes
    ----------
    points : dict
        The number, or the position of the state, of each variable whose value is known.
    likelihoods : list of Term
        For each interval, list of states and piece of virtual evidence, a function of its variable. It acts
        as an observed child: the variable stays unknown, blocks no path and can be queried.
    intervals : dict
        In place of that, the ``pandas.Interval`` of each number whose law is not a table.
    given : mapping
        The evidence as the user wrote it, for messages.
    """

    points: dict[Hashable, float]
    likelihoods: list[Term]
    intervals: dict[Hashable, pd.Interval]
    given: Mapping[Hashable, Any]

    @property
    def variables(self) -> list[Hashable]:
        """Every variable about which something is known."""
        return [*self.points, *self.intervals, *(term.variables[0] for term in self.likelihoods)]


def indicators(basis: Basis, intervals: Sequence[pd.Interval]) -> tuple[Cells, np.ndarray]:
    """Return a basis, and the (interval, function) coefficients of being recorded within each interval.

    Examples
    --------
    >>> cells, coefs = indicators(Cells([0, 10], 1), [pd.Interval(2.0, 3.0), pd.Interval(3.0, np.inf)])
    >>> cells.edges, coefs.tolist()
    (array([ 2.,  3., 10.]), [[1.0, 0.0], [0.0, 1.0]])
    """
    recording = basis.recording
    ends = np.array(
        [(one.left, one.right, one.closed_left, one.closed_right) for one in intervals], dtype=float
    )
    left, right, closed_left, closed_right = ends.T
    lower = np.where(closed_left, recording.boundary(left, False), recording.boundary(left, True))
    upper = np.where(closed_right, recording.boundary(right, True), recording.boundary(right, False))
    edges = np.unique(np.clip([lower, upper], basis.lower, basis.upper))
    edges = edges if len(edges) > 1 else basis.edges[[0, -1]]
    smooth = (edges[:-1] >= lower[:, None]) & (edges[1:] <= upper[:, None])
    atoms = np.array([[atom in one for atom in recording.atoms] for one in intervals]).reshape(len(ends), -1)
    below, above = recording.cut
    cut = bool(below and lower.min() < basis.lower), bool(above and upper.max() > basis.upper)
    recording = replace(recording, cut=cut)
    return Cells(edges, 1, recording=recording), np.concatenate([smooth, atoms], axis=1).astype(float)


def allowed_by(axis: Basis | Reals, cells: np.ndarray) -> np.ndarray:
    """Return the (2 + atom, cell) ends of each interval before rounding, and whether it holds each atom.

    A cell of None allows every value.
    """
    whole, recording = pd.Interval(-np.inf, np.inf), axis.recording
    return np.transpose(
        [
            [recording.boundary(one.left, one.open_left), recording.boundary(one.right, one.closed_right)]
            + [atom in one for atom in recording.atoms]
            for one in (whole if cell is None else cell for cell in cells)
        ]
    ).astype(float)


def _likelihood(variable: Hashable, axis: Axis | Reals, value: Any) -> Term | pd.Interval | None:
    """Return the indicator of an interval or of several states; None if `value` is a single value."""
    if isinstance(axis, States):
        if not isinstance(value, _COLLECTIONS) or (isinstance(value, Hashable) and axis.find(value) >= 0):
            return None
        codes = [axis.code(state, variable) for state in value]
        return Term((variable,), (axis,), np.isin(np.arange(axis.size), codes).astype(float))
    if isinstance(value, list | tuple):
        raise ValueError(
            f"{variable!r} is continuous, so its value must be a number, or for a range a "
            f"pandas.Interval(lower, upper); got {value!r}."
        )
    if not isinstance(value, pd.Interval):
        return None
    if isinstance(value.left, pd.Timestamp | pd.Timedelta):
        raise ValueError(f"The interval for {variable!r} must be between numbers; got {value}.")
    if isinstance(axis, Reals):
        return value
    cells, coefs = indicators(axis, [value])
    return Term((variable,), (cells,), coefs[0])


def _virtual(network: Network, factor: object) -> Term:
    if not isinstance(factor, DiscreteFactor | MoTBFFactor):
        raise TypeError(
            f"Virtual evidence is a list of TabularCPD, DiscreteFactor or MoTBFFactor; got {type(factor).__name__}."
        )
    term = from_discrete(factor) if isinstance(factor, DiscreteFactor) else factor._dense()
    if len(term.variables) != 1:
        raise ValueError(f"Virtual evidence is about one variable; got a factor over {list(term.variables)}.")
    (variable,) = term.variables
    axis = network.axis(variable)
    if isinstance(axis, States) or isinstance(term.axes[0], States):
        term = with_states(term, variable, axis)
    if not np.isfinite(term.coefs).all() or negative_point(term):
        raise ValueError(f"Virtual evidence on {variable!r} must be finite and never negative.")
    return term if isinstance(axis, States) or not axis.recording.unit else _at_steps(term, axis)


def _at_steps(likelihood: Term, axis: Basis | Reals) -> Term:
    """Return a likelihood of a recorded value as one of the number before rounding. A count is never between steps."""
    if not isinstance(axis, Basis):
        return likelihood
    basis = likelihood.basis(likelihood.variables[0])
    edges, is_narrow = narrow_steps(axis.edges, axis.recording)
    cells = Cells(
        np.union1d(edges, basis.edges.clip(*axis.domain)), basis.degree + 1, recording=axis.recording
    )
    nodes = cells.nodes.ravel()
    values = np.append(np.where(is_narrow(nodes), axis.recording.round(nodes), nodes), axis.recording.atoms)
    return Term(likelihood.variables, (cells,), basis.design(values) @ likelihood.coefs)


def read_evidence(
    network: Network,
    evidence: Mapping[Hashable, Any] | None,
    virtual_evidence: Iterable[object] | None = None,
) -> Evidence:
    """Check a user's evidence against a network."""
    if isinstance(evidence, pd.Series):
        evidence = evidence.to_dict()
    if not isinstance(evidence, Mapping | None):
        raise TypeError(f"`evidence` must be a dict from variable to value; got {type(evidence).__name__}.")
    points, intervals, likelihoods = {}, {}, [_virtual(network, factor) for factor in virtual_evidence or ()]
    for variable, value in (evidence or {}).items():
        axis = network.axis(variable)
        likelihood = None if type(value) is float else _likelihood(variable, axis, value)
        if likelihood is None:
            points[variable] = position(variable, axis, value)
        elif isinstance(likelihood, pd.Interval):
            intervals[variable] = likelihood
        else:
            likelihoods.append(likelihood)
    return Evidence(points, likelihoods, intervals, evidence or {})


def warn_if_far(network: Network, values: Mapping[Hashable, Any], stacklevel: int) -> None:
    """Warn once if any of the `values`, a number or an array for each variable, is far outside the fitted data."""
    found = []
    for variable in (variable for variable in values if variable in network.seen):
        floor, least, greatest, ceiling = network.seen[variable]
        given = values[variable]
        if (outside := (given < floor) | (given > ceiling)) is not False and np.any(outside):
            far = np.extract(outside & np.isfinite(given), given)
            more = f" and {len(far) - 1:,} more" if len(far) > 1 else ""
            found += [
                f"{variable!r} = {x:.6g}{more} (data from {least:.6g} to {greatest:.6g})" for x in far[:1]
            ]
    if found:
        warnings.warn(
            f"Far outside the data that the model was fitted to: {'; '.join(found)}. The answer is an "
            "extrapolation. Check the units, or fit to rows that reach so far.",
            ExtrapolationWarning,
            stacklevel=stacklevel,
        )


def read_do(do: Mapping | None) -> Mapping:
    """Refuse a `do` that is not a dict."""
    if not isinstance(do, Mapping | None):
        raise TypeError(f"`do` must be a dict from variable to value; got {type(do).__name__}.")
    return do or {}


def forced_position(network: Network, variable: Hashable, value: Any) -> float:
    """Return the number, or the position of the state, at which a variable is to be held."""
    found = position(variable, network.axis(variable), value)
    for term in network.terms_of(child for child in network.children[variable] if child in network.terms):
        axis = dict(zip(term.variables, term.axes)).get(variable)
        if isinstance(axis, Basis) and not axis.holds(found):
            raise ValueError(
                f"Cannot set {variable!r} to {value}: its children's tables describe it only on {axis}. "
                "Widen its domain."
            )
    return found


def read_situation(
    network: Network,
    evidence: Mapping | None,
    virtual_evidence: Iterable | None = None,
    do: Mapping | None = None,
) -> tuple[Network, Evidence]:
    """Check what a user has observed and set, and return the network and evidence that stand for both."""
    seen = read_evidence(network, evidence, virtual_evidence)
    points = {variable: forced_position(network, variable, value) for variable, value in read_do(do).items()}
    warn_if_far(network, {**seen.points, **points}, stacklevel=5)
    if not do:
        return network, seen
    both = [variable for variable in seen.variables if variable in do]
    if both:
        raise ValueError(f"A variable can't be in both `do` and `evidence`: {both[0]!r}.")
    cut = copy(network)
    cut.parents = {**network.parents, **dict.fromkeys(do, ())}
    cut.children = {
        node: tuple(c for c in children if c not in do) for node, children in network.children.items()
    }
    cut.forced, cut.answers = set(do), Answers()
    return cut, seen._replace(points={**seen.points, **points}, given={**seen.given, **do})
