"""Recognising columns that would make a senseless node: misread numbers, identifiers and dates."""

import datetime
import re
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from .labels import folded, listed
from .levels import is_number

_FEW = 12
_MANY = 250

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


def _declare(name: Hashable) -> str:
    return f"If its values are states, pass discrete=[{name!r}] or give it the category dtype."


def check_dates(name: Hashable, values: list[Any]) -> None:
    """Refuse dates, times and durations."""
    times = [v for v in values if isinstance(v, _TIMES) or _CALENDAR.fullmatch(folded(v))]
    if 2 * len(times) > len(values):
        raise ValueError(
            f"Column {name!r} holds dates or times, such as {times[0]!r}. Turn them into numbers (days "
            f"since a start, say) or leave the column out of the network. {_declare(name)}"
        )


def misread_number(values: list[Any], counts: np.ndarray) -> str | None:
    """Return a telling cell if the column is numbers that were read as text, and otherwise None."""
    matches = [_NUMBER.fullmatch(folded(v)) if isinstance(v, str) or is_number(v) else None for v in values]
    numbers = [match for match in matches if match]
    texts = [value for value in values if isinstance(value, str)]
    if not texts or 2 * len(numbers) < len(values):
        return None
    strays = {v: n for v, n, match in zip(values, counts, matches) if isinstance(v, str) and not match}
    repeated = counts.sum() >= 2 * len(values)
    if (
        len(values) > _FEW
        or any(not match["digits"].isdigit() for match in numbers)
        or any(_PLACEHOLDER.fullmatch(folded(text)) for text in strays)
        or (repeated and 2 * len(strays) < len(values) and min(strays.values(), default=2) < 2)
        or (not repeated and all((match["suffix"] or "").startswith(" ") for match in numbers))
    ):
        return next(iter(strays), None) or max(texts, key=lambda text: len(re.sub(r"[\d.]", "", text)))
    return None


def text_error(name: Hashable, cell: Any) -> ValueError:
    """The error for a column of numbers that holds `cell`."""
    return ValueError(
        f"Column {name!r} should hold numbers, but has text such as {cell!r}. Read the file with "
        "pandas.read_csv's decimal=',', thousands=, na_values= (for marks of an empty cell) or skiprows= "
        f"(for a row of titles or units), or strip the units and use pandas.to_numeric. {_declare(name)}"
    )


def check_states(name: Hashable, values: list[Any], counts: np.ndarray) -> None:
    """Refuse identifiers, a row of totals, and states that are spelled nearly alike."""
    share = len(values) / counts.sum()
    if len(values) > _MANY or (len(values) > 20 and share > 0.5) or (len(values) > _FEW and share > 0.9):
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


def check_row_numbers(name: Hashable, values: np.ndarray, counts: np.ndarray) -> None:
    """Refuse increasing whole numbers that only count or name the rows."""
    if len(values) < 30 or counts.max() > 1:
        return
    counting = values[0] in (0, 1) and values[-1] - values[0] == len(values) - 1
    if counting or re.search(r"(^|[\W_])(id|ID|Id)$|[a-z](ID|Id)$", str(name)):
        raise ValueError(
            f"Column {name!r} looks like an identifier: each row has its own whole number, from "
            f"{values[0]:.0f} to {values[-1]:.0f}. Leave it out of the network or, if it is a measurement, "
            f"pass continuous=[{name!r}]."
        )
