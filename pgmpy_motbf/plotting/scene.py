"""What a plot of a factor shows: at most two continuous variables, a few groups of states, and data."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..bases import REAL, Axis, Basis, Reals, Recording, States
from ..data import as_pandas, encode, frame
from ..engine import Term
from .windows import Span, Window, data_span, joined, knot_span, mass_span, padded
from .words import assignment, rounded

# As many as matplotlib has colours.
MAX_GROUPS = 10
# The most EM steps of Turnbull's estimate, and the change in a probability that no plot would show.
_MAX_STEPS, _UNSEEN = 1000, 1e-7

Rows = dict[Hashable, np.ndarray]


@dataclass(frozen=True)
class Bounds:
    """The key in `Rows` of the (row, 2) bounds of a variable that has censored cells."""

    variable: Hashable


class Group(NamedTuple):
    """One combination of states: its name, the rest of the function, and the rows of data that have it."""

    label: str
    term: Term
    rows: Rows


@dataclass(frozen=True)
class Scene:
    """A factor, cut down to what one Axes can show.

    Attributes
    ----------
    term : Term
        Over the variables that are shown; a conditional's own variable is the first.
    conditional : bool
    windows : dict
        The window of each continuous variable, in the order of `term`.
    rows : dict
        Numbers, or positions of states, for each variable; empty if there are no data.
    held : dict
        The value of each variable that is not shown.
    """

    term: Term
    conditional: bool
    windows: dict[Hashable, Window]
    rows: Rows
    held: dict[Hashable, Any]

    @property
    def discrete(self) -> list[Hashable]:
        """The discrete variables."""
        return [variable for variable in self.term.variables if variable not in self.windows]

    @property
    def stepped(self) -> bool:
        """Whether some continuous variable is drawn step by step."""
        return any(window.stepped for window in self.windows.values())

    def groups(self, variables: list[Hashable]) -> Iterator[Group]:
        """Yield each combination of the states of `variables`."""
        axes: list[Any] = [self.term.axis(variable) for variable in variables]
        for codes in np.ndindex(*(axis.size for axis in axes)):
            term, rows = self.term, self.rows
            for variable, axis, code in zip(variables, axes, codes):
                term = term.weighted(variable, np.arange(axis.size) == code)
                rows = _where(rows, variable, code)
            states = {variable: axis.names[code] for variable, axis, code in zip(variables, axes, codes)}
            yield Group(assignment(states), term, rows)


def _where(rows: Rows, variable: Hashable, code: int) -> Rows:
    return {other: values[rows[variable] == code] for other, values in rows.items()}


def _read_rows(data: Any, axes: Mapping[Hashable, Axis], held: Mapping[Hashable, Any]) -> Rows:
    """Return the rows that have a value or an interval for each variable, and the states that are held."""
    if data is None:
        return {}
    shown = [variable for variable in axes if variable not in held]
    if isinstance(data, Mapping):
        data = frame(data)
    elif not isinstance(data := as_pandas(data), pd.DataFrame):
        if len(shown) > 1 or np.ndim(data) != 1:
            raise ValueError(f"`data` must be a DataFrame with the columns {shown}.")
        data = frame({shown[0]: data})
    columns = encode(data, axes, errors="coerce")
    for variable in shown:
        if variable not in columns:
            raise ValueError(f"`data` has no column {variable!r}; the plot is over {shown}.")
        if np.isinf(columns[variable].values).any():
            wrong = data.index[np.isinf(columns[variable].values)].tolist()[0]
            raise ValueError(
                f"Row {wrong!r} of `data` has a value that {variable!r} cannot take; correct it."
            )
    known = ~np.any([columns[variable].empty for variable in shown], axis=0)
    rows = {variable: column.values[known] for variable, column in columns.items()}
    for variable, column in columns.items():
        if column.censored.any():
            bounds = rows[Bounds(variable)] = column.bounds.T[known]
            # The middle of an interval, or its one finite end.
            rows[variable] = np.ma.masked_invalid(bounds).mean(axis=1).filled(np.nan)
    for variable, value in held.items():
        if variable in rows and isinstance(axis := axes[variable], States):
            rows = _where(rows, variable, axis.code(value, variable))
    if not len(rows[shown[0]]):
        place = f" at {held}" if held else ""
        raise ValueError(f"No row of `data` has a value for each of {shown}{place}.")
    return rows


def turnbull(lower: np.ndarray, upper: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return values and the rows that each stands for, by Turnbull's estimate from (row,) bounds.

    With right censoring alone it is Kaplan and Meier's. Rows that lie past every value are in none of the weights.

    Examples
    --------
    >>> values, weights = turnbull(np.array([1.0, 1.5, 2.0, 3.0]), np.array([1.0, np.inf, 2.0, np.inf]))
    >>> values.tolist(), weights.round(3).tolist()
    ([1.0, 2.0], [1.0, 1.5])
    """
    # Intervals are open on the left. All the mass lies in the innermost ones: a start, and next an end.
    lower = np.where(lower < upper, np.nextafter(lower, np.inf), lower)
    ends = np.concatenate([lower, upper])
    order = np.argsort(ends, kind="stable")
    innermost = np.flatnonzero((order[:-1] < len(lower)) & (order[1:] >= len(lower)))
    starts, stops = ends[order[innermost]], ends[order[innermost + 1]]
    first, last = starts.searchsorted(lower), stops.searchsorted(upper, "right")
    masses = np.full(len(starts), 1 / len(starts))
    for _ in range(_MAX_STEPS):
        below = np.r_[0.0, masses.cumsum()]
        inverses = 1 / (below[last] - below[first]) / len(lower)
        steps = np.bincount(first, inverses, len(below)) - np.bincount(last, inverses, len(below))
        previous, masses = masses, masses * steps.cumsum()[:-1]
        if np.abs(masses - previous).max() < _UNSEEN:
            break
    bounded = (starts > np.finfo(float).min) & np.isfinite(stops)
    return (starts[bounded] + stops[bounded]) / 2, masses[bounded] * len(lower)


def _check_arguments(axes: Mapping[Hashable, Axis], at: Mapping, domains: Mapping[Hashable, Span]) -> None:
    for argument, names in ("at", at), ("domains", domains):
        if unknown := [name for name in names if name not in axes]:
            raise ValueError(f"`{argument}` names {unknown[0]!r}, but the factor is over {list(axes)}.")
    for name, span in domains.items():
        is_span = np.shape(span) == (2,) and -np.inf < span[0] < span[1] < np.inf
        if isinstance(axes[name], States) or not is_span:
            raise ValueError(
                f"`domains` takes finite (lower, upper) of continuous variables; got {span!r} for {name!r}."
            )
    if len(at) == len(axes):
        raise ValueError("There is no variable left to plot; use `float` on a factor that is a number.")


def _middle(span: Span, recording: Recording, values: np.ndarray | None) -> float:
    """Return a round number near the median of some values, or else near the middle of a span."""
    low, middle, high = np.linspace(*span, 3) if values is None else np.nanquantile(values, [0.25, 0.5, 0.75])
    return float(recording.round(np.array(rounded(middle, high - low or span[1] - span[0]))))


def held_numbers(cpd: Any, data: Any, at: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
    """Return the values at which a plot holds the continuous parents of a learned CPD that is not yet a table."""
    numbers, ranges = [v for v in cpd.evidence if v not in cpd.state_names], cpd.details.get("ranges", {})
    extra = [v for v in numbers if v not in at][1:]
    data = frame(data) if isinstance(data, Mapping) else as_pandas(data)
    columns = encode(data, dict.fromkeys(extra, Reals())) if isinstance(data, pd.DataFrame) else {}
    middles = {
        v: _middle(ranges[v], REAL, columns[v].values if v in columns else None) for v in extra if v in ranges
    }
    return {v: at[v] for v in numbers if v in at} | middles


def compose(
    factor: Any, data: Any, at: Mapping[Hashable, Any], domains: Mapping[Hashable, Span], order: Sequence = ()
) -> Scene:
    """Choose what to show of a `MoTBFFactor`. Parents that there is no room for are held at one value."""
    axes, held = factor.axes, dict(at)
    _check_arguments(axes, at, domains)
    rows = _read_rows(data, axes, held)
    parents = [parent for parent in getattr(factor, "evidence", ()) if parent not in held]
    numbers = [parent for parent in parents if isinstance(axes[parent], Basis)]
    discrete = [parent for parent in parents if parent not in numbers]
    spans = {variable: (float(lower), float(upper)) for variable, (lower, upper) in domains.items()}
    spans = {parent: _parent_span(factor, parent, rows) for parent in numbers} | spans
    for parent in numbers[1:]:
        held[parent] = _middle(spans[parent], axes[parent].recording, rows.get(parent))
    while len(discrete) > 1 and prod(axes[parent].size for parent in discrete) > MAX_GROUPS:
        parent = discrete.pop()
        code = int(np.bincount(rows[parent].astype(int)).argmax()) if rows else 0
        held[parent], rows = axes[parent].names[code], _where(rows, parent, code)

    shown = [variable for variable in order or axes if variable not in held]
    continuous = [variable for variable in shown if isinstance(axes[variable], Basis)]
    if len(continuous) > 2:
        raise ValueError(
            f"A plot shows two continuous variables at most, and the factor is over {continuous}. Use "
            "`marginalize`, or hold the others with at={variable: value}."
        )
    term = (factor.reduce(held, inplace=False) if held else factor)._dense(shown)
    parent_spans = {parent: spans[parent] for parent in numbers[:1]}
    windows = {
        v: Window(term.basis(v), *(spans.get(v) or _child_span(term, v, parent_spans, rows)))
        for v in continuous
    }
    conditional = factor.variables[0] in shown and any(parent in shown for parent in parents)
    return Scene(term, conditional, windows, rows, held)


def _parent_span(cpd: Any, parent: Hashable, rows: Rows) -> Span:
    """Return the span of a parent's values in `rows`, or else in the data of the fit, or else a guess."""
    basis, fitted = cpd.axes[parent], cpd.details.get("ranges", {}).get(parent)
    return padded(basis, data_span(rows[parent]) if rows else fitted or knot_span(basis))


def _child_span(term: Term, variable: Hashable, parents: Mapping[Hashable, Span], rows: Rows) -> Span:
    """Return the span of the mass of `variable` and of its data, with parents spread evenly over their spans."""
    for parent, span in parents.items():
        basis = term.basis(parent)
        term = term.weighted(parent, basis.design(Window(basis, *span).points).mean(axis=0))
    marginal = term.summed([other for other in term.variables if other != variable])
    span = mass_span(term.basis(variable), marginal.coefs)
    return padded(term.basis(variable), joined(span, data_span(rows[variable])) if rows else span)
