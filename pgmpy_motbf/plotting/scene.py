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
from .windows import Span, Window, data_span, joined, knot_span, mass_span
from .words import assignment, rounded, text

# As many as matplotlib has colours.
MAX_GROUPS = 10

Rows = dict[Hashable, np.ndarray]


@dataclass(frozen=True)
class Bounds:
    """The key in `Rows` of the (row, 2) bounds of a variable with censored cells, whose values stand in for them."""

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

    @property
    def quantity(self) -> str:
        """The name of the function."""
        first, *others = map(text, self.term.variables)
        is_density = self.term.variables[0] in self.windows if self.conditional else bool(self.windows)
        inside = f"{first} | {', '.join(others)}" if self.conditional else ", ".join([first, *others])
        return f"{'f' if is_density else 'P'}({inside})"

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


def _check_names(names: Mapping, axes: Mapping[Hashable, Axis], what: str) -> None:
    for name in names:
        if name not in axes:
            raise ValueError(f"`{what}` names {name!r}, but the factor is over {list(axes)}.")


def _check_domains(domains: Mapping[Hashable, Span], axes: Mapping[Hashable, Axis]) -> None:
    _check_names(domains, axes, "domains")
    for name, span in domains.items():
        is_span = np.shape(span) == (2,) and -np.inf < span[0] < span[1] < np.inf
        if isinstance(axes[name], States) or not is_span:
            raise ValueError(
                f"`domains` takes finite (lower, upper) of continuous variables; got {span!r} for {name!r}."
            )


def _parent_window(basis: Basis, values: np.ndarray | None, learned: Span | None) -> Window:
    return Window.around(basis, learned or knot_span(basis) if values is None else data_span(values))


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
    factor: Any,
    data: Any,
    at: Mapping[Hashable, Any],
    domains: Mapping[Hashable, Span],
    order: Sequence[Hashable] = (),
) -> Scene:
    """Choose what to show of a `MoTBFFactor`. Parents that there is no room for are held at one value."""
    axes, held = factor.axes, dict(at)
    _check_names(held, axes, "at")
    _check_domains(domains, axes)
    if len(held) == len(axes):
        raise ValueError("There is no variable left to plot; use `float` on a factor that is a number.")
    rows = _read_rows(data, axes, held)
    parents = [parent for parent in getattr(factor, "evidence", ()) if parent not in held]
    learned = getattr(factor, "details", {}).get("ranges", {})
    windows = {variable: Window(axes[variable], *map(float, span)) for variable, span in domains.items()}
    for parent in (continuous := [parent for parent in parents if isinstance(axes[parent], Basis)]):
        windows.setdefault(parent, _parent_window(axes[parent], rows.get(parent), learned.get(parent)))
        if parent != continuous[0]:
            held[parent] = _middle(
                (windows[parent].lower, windows[parent].upper), axes[parent].recording, rows.get(parent)
            )
    discrete = [parent for parent in parents if parent not in continuous]
    while len(discrete) > 1 and prod(axes[parent].size for parent in discrete) > MAX_GROUPS:
        parent = discrete.pop()
        code = int(np.bincount(rows[parent].astype(int)).argmax()) if rows else 0
        held[parent], rows = axes[parent].names[code], _where(rows, parent, code)

    shown = [variable for variable in order or axes if variable not in held]
    bases = [variable for variable in shown if isinstance(axes[variable], Basis)]
    if len(bases) > 2:
        raise ValueError(
            f"A plot shows two continuous variables at most, and the factor is over {bases}. Use "
            "`marginalize`, or hold the others with at={variable: value}."
        )
    term = (factor.reduce(held, inplace=False) if held else factor).dense(shown)
    for variable in bases:
        if variable not in windows:
            windows[variable] = _own_window(term, variable, {p: windows[p] for p in continuous[:1]}, rows)
    # Holding a variable may have changed the bases of the others.
    windows = {v: Window(term.basis(v), windows[v].lower, windows[v].upper) for v in bases}
    conditional = factor.variables[0] in shown and any(parent in shown for parent in parents)
    return Scene(term, conditional, windows, rows, held)


def _own_window(term: Term, variable: Hashable, parents: Mapping[Hashable, Window], rows: Rows) -> Window:
    """Return the window on the mass of `variable` and on its data, with parents spread over their windows."""
    for parent, window in parents.items():
        term = term.weighted(parent, term.basis(parent).design(window.points).mean(axis=0))
    marginal = term.summed([other for other in term.variables if other != variable])
    span = mass_span(term.basis(variable), marginal.coefs)
    return Window.around(term.basis(variable), joined(span, data_span(rows[variable])) if rows else span)
