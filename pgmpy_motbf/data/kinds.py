"""Deciding whether a column is discrete or continuous, and refusing misread numbers, identifiers and dates."""

import datetime
import re
from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from .. import limits
from ..bases import States
from .columns import Column
from .labels import folded, listed
from .levels import Levels, is_blank, is_number, plain
from .rounding import find_recording, snap

# Products of a few numbers this large, or this small, still fit a float.
_LARGEST = 1e50
# Rating scales and months have at most this many codes, and none larger. Up to the second number need few rows.
_MOST_CODES, _FEW_CODES = 12, 5
# The rows a value that show that few codes repeat, or more of them; and those that each code needs if it is not small.
_FEW_CODES_ROWS, _MANY_CODES_ROWS, _LARGE_CODE_ROWS = 1.5, 4, 3
# A code in fewer rows than this may be a stray one, such as a typing error or "refused". A column has few of them.
_COMMON_CODE, _MOST_STRAYS = 10, 2
# A fall in frequency from one number to the next that the tail of a count hardly ever shows.
_CLIFF = 20
# Text is an identifier past so many different values, if they are more than such a share of the rows.
_IDENTIFIERS = (250, 0.0), (20, 0.5), (12, 0.9)
# Fewer whole numbers than this may all differ, or be consecutive, by chance.
_ROW_NUMBERS = 30

_NUMBER = re.compile(
    r"[<>≤≥~(']?\s*[-+\u2212]?[$€£¥]?\s*[-+]?(?P<digits>[.,]?\d+(?:[.,'\u2019\s]\d+)*)(?:e[-+]?\d+)?"
    r"(?P<suffix>\s*(?:[%$€£¥*)-]|°?[^\W\d]{1,5}(?:/\w{1,4})?))?"
)
_CALENDAR = re.compile(
    r"(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3(\d\d){1,2}|\d\d?[- ][a-z]{3,9}[- ](\d\d){1,2}"
    r"|[a-z]{3,9} \d\d?, \d{4})([ t]\d\d?:.*)?|\d\d?:\d\d(:[\d.]+)?( [ap]m)?"
)
_PLACEHOLDER = re.compile(r"[?.*\u2013\u2014-]+|n[./]?a\.?|nan|null|missing|#.*")
_TIMES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64, pd.Period)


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
        known, named = set(nodes), dict[str, set[Hashable]]()
        settings = dict(discrete=discrete, continuous=continuous, domains=domains, state_names=state_names)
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


def type_levels(name: Hashable, levels: Levels, counts: np.ndarray, declared: Declarations) -> Column:
    """Return a typed column with one row for each level, of which there are `counts` in the table."""
    if name in declared.continuous:
        return _continuous(name, levels, counts, declared.domains.get(name, (-np.inf, np.inf)))
    if name in declared.states:
        return _discrete(name, levels, declared.states[name])
    if levels.categories is not None:
        return _discrete(name, levels, _states(name, [c for c in levels.categories if not is_blank(c)]))
    if name in declared.discrete:
        return _discrete(name, levels)
    if levels.values.dtype == object and not all(
        is_number(value) or isinstance(value, pd.Interval) for value in levels.values
    ):
        values = levels.values.tolist()
        _check_dates(name, values)
        cell = _misread_number(values, counts)
        if cell is None:
            if any(isinstance(value, pd.Interval) for value in values):
                return _continuous(name, levels, counts)
            _check_states(name, values, counts)
            return _discrete(name, levels)
        # One cell of spaces makes read_csv leave a whole column of good numbers as text.
        if not levels.blanks or np.isinf(levels.numbers()[0]).any():
            raise _text_error(name, cell)
    numbers, intervals = levels.numbers()
    if intervals is None and (numbers == np.rint(numbers)).all() and (np.abs(numbers) < 2**63).all():
        values, totals = _tally(numbers, counts)
        if _are_codes(values, totals) or _are_codes(*_without_strays(values, totals)):
            return _discrete(name, levels)
        _check_row_numbers(name, values, totals)
    return _continuous(name, levels, counts)


def _are_codes(values: np.ndarray, counts: np.ndarray) -> bool:
    """Tell whether increasing whole numbers stand for states."""
    size, rows = len(values), counts.sum()
    if size > _MOST_CODES:
        return False
    if values[0] >= 0 and values[-1] <= 1:
        return True
    # The last code may be far off, as when 99 stands for "no answer".
    small = (np.abs(values if counts[-1] < _LARGE_CODE_ROWS else values[:-1]) <= _MOST_CODES).all()
    if size > _FEW_CODES:
        # A largest value seen only once is the tail of a count, and new rows will pass it.
        return bool(small and rows >= _MANY_CODES_ROWS * size and counts[-1] >= 2)
    if small:
        return bool(rows >= _FEW_CODES_ROWS * size)
    # Years, say: up to three values, or a few that are nearly consecutive.
    return bool(counts.min() >= _LARGE_CODE_ROWS and (size <= 3 or np.median(np.diff(values)) <= 2))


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
            _check_dates(name, [cell])
            raise _text_error(name, cell)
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
    with suppress(TypeError, ValueError):
        lower, upper = ends
        lower, upper = float(-np.inf if lower is None else lower), float(np.inf if upper is None else upper)
        if lower < upper:
            return lower, upper
    raise ValueError(
        f"The domain of {name!r} must be (lower, upper), in order, with None for no bound; got {ends!r}."
    )


def _declare(name: Hashable) -> str:
    return f"If its values are states, pass discrete=[{name!r}] or give it the category dtype."


def _check_dates(name: Hashable, values: list[Any]) -> None:
    """Refuse dates, times and durations."""
    times = [v for v in values if isinstance(v, _TIMES) or _CALENDAR.fullmatch(folded(v))]
    if 2 * len(times) > len(values):
        raise ValueError(
            f"Column {name!r} holds dates or times, such as {times[0]!r}. Turn them into numbers (days "
            f"since a start, say) or leave the column out of the network. {_declare(name)}"
        )


def _misread_number(values: list[Any], counts: np.ndarray) -> str | None:
    """Return a telling cell if the column is numbers that were read as text, and otherwise None."""
    matches = [_NUMBER.fullmatch(folded(v)) if isinstance(v, str) or is_number(v) else None for v in values]
    numbers = [match for match in matches if match]
    texts = [value for value in values if isinstance(value, str)]
    if not texts or 2 * len(numbers) < len(values):
        return None
    strays = {v: n for v, n, match in zip(values, counts, matches) if isinstance(v, str) and not match}
    repeated = counts.sum() >= 2 * len(values)
    if (
        len(values) > _MOST_CODES
        or any(not match["digits"].isdigit() for match in numbers)
        or any(_PLACEHOLDER.fullmatch(folded(text)) for text in strays)
        or (repeated and 2 * len(strays) < len(values) and min(strays.values(), default=2) < 2)
        or (not repeated and all((match["suffix"] or "").startswith(" ") for match in numbers))
    ):
        return next(iter(strays), None) or max(texts, key=lambda text: len(re.sub(r"[\d.]", "", text)))
    return None


def _text_error(name: Hashable, cell: Any) -> ValueError:
    """The error for a column of numbers that holds `cell`."""
    return ValueError(
        f"Column {name!r} should hold numbers, but has text such as {cell!r}. Read the file with "
        "pandas.read_csv's decimal=',', thousands=, na_values= (for marks of an empty cell) or skiprows= "
        f"(for a row of titles or units), or strip the units and use pandas.to_numeric. {_declare(name)}"
    )


def _check_states(name: Hashable, values: list[Any], counts: np.ndarray) -> None:
    """Refuse identifiers, a row of totals, and states that are spelled nearly alike."""
    share = len(values) / counts.sum()
    if any(len(values) > most and share > largest for most, largest in _IDENTIFIERS):
        raise ValueError(
            f"Column {name!r} looks like an identifier: {len(values):,} different values in "
            f"{counts.sum():,.0f} rows, such as {values[0]!r}. Leave it out of the network, or group its "
            f"values. {_declare(name)}"
        )
    spellings: dict[str, list[Any]] = {}
    for value, count in zip(values, counts):
        spellings.setdefault(re.sub(r"(?<=\w)\.$", "", folded(value)), []).append(value)
        if count == 1 and share <= 0.5 and re.fullmatch(r"(grand )?totals?:?", folded(value)):
            raise ValueError(
                f"Column {name!r} holds {value!r} once, which looks like a row of sums. Drop that row. "
                f"{_declare(name)}"
            )
    for alike in spellings.values():
        if len(alike) > 1:
            raise ValueError(
                f"Column {name!r} holds {listed(alike)}, which are spelled nearly alike. If they "
                f"are one state, spell them alike, as with data[{name!r}].str.strip().str.lower(). If they "
                f"are distinct, pass discrete=[{name!r}] or give the column the category dtype."
            )


def _check_row_numbers(name: Hashable, values: np.ndarray, counts: np.ndarray) -> None:
    """Refuse increasing whole numbers that only count or name the rows."""
    if len(values) < _ROW_NUMBERS or counts.max() > 1:
        return
    counting = values[0] in (0, 1) and values[-1] - values[0] == len(values) - 1
    if counting or re.search(r"(^|[\W_])(id|ID|Id)$|[a-z](ID|Id)$", str(name)):
        raise ValueError(
            f"Column {name!r} looks like an identifier: each row has its own whole number, from "
            f"{values[0]:.0f} to {values[-1]:.0f}. Leave it out of the network or, if it is a measurement, "
            f"pass continuous=[{name!r}]."
        )
