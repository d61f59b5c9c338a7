"""Deciding whether a column is discrete or continuous, and typing its levels."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from .. import limits
from ..bases import States
from . import mistakes
from .columns import Column
from .labels import listed
from .levels import Levels, is_blank, is_number, plain
from .rounding import find_recording, snap

_LARGEST = 1e50
# A code in fewer rows than this may be a stray one, such as a typing error or "refused". A column has few of them.
_COMMON_CODE, _MOST_STRAYS = 10, 2
# A fall in frequency from one number to the next that the tail of a count hardly ever shows.
_CLIFF = 20


@dataclass(frozen=True)
class Declarations:
    """What the user said about the types of the nodes."""

    discrete: set[Hashable]
    continuous: set[Hashable]
    domains: dict[Hashable, tuple[float, float]]
    states: dict[Hashable, States]

    @classmethod
    def checked(
        cls,
        nodes: list[Hashable],
        discrete: Iterable[Hashable],
        continuous: Iterable[Hashable],
        domains: Mapping[Any, Any],
        state_names: Mapping[Any, Any],
    ) -> "Declarations":
        """Gather the settings of `read_table`, refusing those that contradict the nodes or each other."""
        known = set(nodes)
        named: dict[str, set[Hashable]] = {}
        settings = {
            "discrete": discrete,
            "continuous": continuous,
            "domains": domains,
            "state_names": state_names,
        }
        for setting, names in settings.items():
            named[setting] = {names} if isinstance(names, str) else set(() if names is None else names)
            if unknown := named[setting] - known:
                raise ValueError(
                    f"{setting}= names {listed(unknown)}, which is no node. Nodes: {listed(nodes, 12)}."
                )
        as_states = named["discrete"] | named["state_names"]
        as_numbers = named["continuous"] | named["domains"]
        if both := as_states & as_numbers:
            raise ValueError(
                f"{listed(both)} is declared both discrete (by discrete= or state_names=) and continuous "
                "(by continuous= or domains=). Choose one."
            )
        bounds = {name: _domain(name, ends) for name, ends in domains.items()}
        return cls(as_states, as_numbers, bounds, {n: _states(n, names) for n, names in state_names.items()})


def type_levels(
    name: Hashable, dtype: Any, levels: Levels, counts: np.ndarray, declared: Declarations
) -> Column:
    """Return a typed column with one row for each level, of which there are `counts` in the table."""
    if name in declared.continuous:
        return _continuous(name, levels, counts, declared.domains.get(name, (-np.inf, np.inf)))
    if name in declared.states:
        return _discrete(name, levels, declared.states[name])
    if isinstance(dtype, pd.CategoricalDtype):
        return _discrete(name, levels, _states(name, [c for c in dtype.categories if not is_blank(c)]))
    if name in declared.discrete:
        return _discrete(name, levels)
    if levels.values.dtype == object and not all(
        is_number(value) or isinstance(value, pd.Interval) for value in levels.values
    ):
        values = levels.values.tolist()
        mistakes.check_dates(name, values)
        cell = mistakes.misread_number(values, counts)
        if cell is None:
            if any(isinstance(value, pd.Interval) for value in values):
                return _continuous(name, levels, counts)
            mistakes.check_states(name, values, counts)
            return _discrete(name, levels)
        # One cell of spaces makes read_csv leave a whole column of good numbers as text.
        if not levels.blanks or np.isinf(levels.numbers()[0]).any():
            raise mistakes.text_error(name, cell)
    numbers, intervals = levels.numbers()
    if intervals is None and (numbers == np.rint(numbers)).all() and (np.abs(numbers) < 2**63).all():
        values, totals = _tally(numbers, counts)
        if _are_codes(values, totals) or _are_codes(*_without_strays(values, totals)):
            return _discrete(name, levels)
        mistakes.check_row_numbers(name, values, totals)
    return _continuous(name, levels, counts)


def _are_codes(values: np.ndarray, counts: np.ndarray) -> bool:
    """Tell whether increasing whole numbers stand for states."""
    size, rows = len(values), counts.sum()
    if size > 12:
        return False
    if values[0] >= 0 and values[-1] <= 1:
        return True
    # The last code may be far off, as when 99 stands for "no answer".
    small = np.abs(values[:-1]).max(initial=0) <= 12 and (abs(values[-1]) <= 12 or counts[-1] >= 3)
    if size > 5:
        # A largest value seen only once is the tail of a count, and new rows will pass it.
        return bool(small and rows >= 4 * size and counts[-1] >= 2)
    if small:
        return bool(rows >= 1.5 * size)
    return bool(counts.min() >= 3 and (size <= 3 or np.median(np.diff(values)) <= 2))


def _without_strays(values: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Leave out rare codes at either end, unless the others thin out toward them as the tail of a count does."""
    common = np.flatnonzero(counts >= _COMMON_CODE)
    if len(common) < 2:
        return values, counts
    first, last = common[0], common[-1]
    # The next number up may be a count's own tail, which can fall severalfold in one step.
    tail = last + 1 < len(values) and values[last + 1] == values[last] + 1
    if len(values) - (last + 1 - first) > _MOST_STRAYS or (tail and counts[last] < _CLIFF * counts[last + 1]):
        return values, counts
    return values[first : last + 1], counts[first : last + 1]


def _discrete(name: Hashable, levels: Levels, states: States | None = None) -> Column:
    _check_size(name, levels.values)
    values = [plain(value) for value in levels.values.tolist()]
    if states is None:
        if np.inf in values or -np.inf in values:
            raise ValueError(f"Column {name!r} holds an infinity. Replace it with a state or an empty cell.")
        states = States(sorted(values, key=_order))
    return Column(name, np.array([states.code(value, name) for value in values], dtype=float), states)


def _continuous(
    name: Hashable, levels: Levels, counts: np.ndarray, domain: tuple[float, float] = (-np.inf, np.inf)
) -> Column:
    numbers, intervals = levels.numbers()
    for cell in map(plain, levels.values[np.abs(numbers) > _LARGEST]):
        if isinstance(cell, pd.Interval):
            raise ValueError(f"Column {name!r} holds {cell!r}, which contains no number. Correct the cell.")
        if not is_number(cell):
            mistakes.check_dates(name, [cell])
            raise mistakes.text_error(name, cell)
        raise ValueError(
            f"Column {name!r} holds {cell!r}; numbers must be finite and within ±{_LARGEST:g}. Rescale the "
            "column, or replace the value with NaN if it is unknown or a pandas.Interval if it is a bound."
        )
    if 0 < np.fmax.reduce(np.abs(numbers)) < 1 / _LARGEST:
        raise ValueError(
            f"Column {name!r} holds only numbers below {1 / _LARGEST:g}, such as {numbers[0]:g}. Rescale it."
        )
    outside = levels.values[(numbers < domain[0]) | (numbers > domain[1])].tolist()
    exact = ~np.isnan(numbers)
    if intervals is not None:
        allowed = pd.Interval(*domain, closed="both")
        outside += [cell for cell in intervals[~exact] if not allowed.overlaps(cell)]
    if outside:
        raise ValueError(
            f"Column {name!r} holds {listed(outside, 3)}, outside its declared domain "
            f"[{domain[0]:g}, {domain[1]:g}]. Widen the domain or correct the values."
        )
    recording, resolution = find_recording(*_tally(numbers[exact], counts[exact]))
    numbers = np.clip(snap(numbers, recording), *domain)
    return Column(name, numbers, None, recording, resolution, domain, intervals)


def _tally(numbers: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the increasing distinct numbers and the total count of each."""
    if (numbers[1:] > numbers[:-1]).all():
        return numbers, counts
    values, inverse = np.unique(numbers, return_inverse=True)
    return values, np.bincount(inverse, counts)


def _order(state: Any) -> tuple[int, Any]:
    """Sort states of any mix of types: numbers, then text, then intervals, then the rest."""
    if is_number(state) or isinstance(state, bool):
        return 0, state
    if isinstance(state, str):
        return 1, state
    return (2, state) if isinstance(state, pd.Interval) else (3, repr(state))


def _check_size(name: Hashable, states: Any) -> None:
    if len(states) > limits.MAX_STATES:
        raise limits.TooLargeError(
            f"Column {name!r} has {len(states):,} states, such as {plain(states[0])!r}; the limit is "
            f"{limits.MAX_STATES:,}. Group its values, make it continuous or leave it out of the network."
        )


def _states(name: Hashable, names: Iterable[Hashable]) -> States:
    states = States(map(plain, names))
    if isinstance(names, str | set) or not states.size or len(set(states.names)) < states.size:
        raise ValueError(f"The states of {name!r} must be a list of distinct names; got {names!r}.")
    _check_size(name, states.names)
    return states


def _domain(name: Hashable, ends: Any) -> tuple[float, float]:
    problem = (
        f"The domain of {name!r} must be (lower, upper), in order, with None for no bound; got {ends!r}."
    )
    try:
        lower, upper = ends
        lower, upper = float(-np.inf if lower is None else lower), float(np.inf if upper is None else upper)
    except (TypeError, ValueError):
        raise ValueError(problem) from None
    if not lower < upper:
        raise ValueError(problem)
    return lower, upper
