"""The distinct values of a column, whatever its dtype."""

import re
from collections.abc import Hashable
from dataclasses import dataclass, replace
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from .columns import Column

_PLAIN_NUMBER = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*")


@dataclass(frozen=True, eq=False)
class Levels:
    """A column as its distinct values and, for each row, which of them it holds.

    Attributes
    ----------
    values : ndarray, (level,)
        Increasing numbers for a numeric dtype; otherwise plain Python objects.
    codes : ndarray of int, (row,)
        Positions in `values`, and -1 for an empty cell.
    categories : Index or None
        Those that a categorical column declares, used or not.
    blanks : bool
        Whether some empty cell was written as blank text.
    """

    values: np.ndarray
    codes: np.ndarray
    categories: pd.Index | None = None
    blanks: bool = False

    @classmethod
    def of(cls, name: Hashable, series: pd.Series) -> "Levels":
        """Find the levels of the column called `name`."""
        array = series.array
        if array.dtype.kind in "iuf":
            present = ~array.isna()
            if present.all():
                values, codes = np.unique(np.asarray(array), return_inverse=True)
            else:
                codes = np.full(len(array), -1)
                values, codes[present] = np.unique(np.asarray(array[present]), return_inverse=True)
            return cls(widen(values) if values.dtype.kind == "f" else values, codes)
        if array.dtype.kind == "c":
            raise TypeError(f"Column {name!r} holds complex numbers. Give each part its own column.")
        try:
            codes, distinct = _factorized(array)
        except TypeError:
            raise TypeError(
                f"Column {name!r} holds lists or other containers. Give each cell one number or state."
            ) from None
        values = np.fromiter(map(plain, distinct), dtype=object, count=len(distinct))
        categories = getattr(array, "categories", None)
        filled = np.array([not is_blank(value) for value in values], dtype=bool)
        if filled.all():
            return cls(values, codes, categories)
        return cls(
            values[filled], spread(np.where(filled, filled.cumsum() - 1, -1), codes, -1), categories, True
        )

    def numbers(self) -> tuple[np.ndarray, np.ndarray | None]:
        """Return each level as a number and, if there are any, the intervals among them.

        The number is NaN for an interval, and -inf for what is neither a number nor an interval of
        numbers.
        """
        if self.values.dtype != object:
            return self.values.astype(float), None
        numbers = np.array([_number(value) for value in self.values], dtype=float)
        censored = np.isnan(numbers)
        return numbers, np.where(censored, self.values, np.array(None)) if censored.any() else None


def _factorized(array: Any) -> tuple[np.ndarray, Any]:
    """Return the code of each cell, -1 if it is empty, and the distinct values that occur."""
    if not isinstance(array, pd.Categorical):
        return array.factorize()
    # A category is coded already; pandas would hash it again.
    codes = array.codes.astype(np.intp)
    used = np.bincount(codes + 1, minlength=len(array.categories) + 1)[1:] > 0
    # Text is far quicker to index and to read in NumPy than in Arrow.
    categories = array.categories.to_numpy() if array.categories.dtype.kind == "O" else array.categories.array
    return (codes, categories) if used.all() else (spread(used.cumsum() - 1, codes, -1), categories[used])


def spread(by_level: np.ndarray, codes: np.ndarray, empty: Any) -> np.ndarray:
    """Give each row the entry of its level, and `empty` to an empty cell."""
    return np.concatenate([by_level, np.array([empty], dtype=by_level.dtype)]).take(codes)


def spread_column(by_level: Column, codes: np.ndarray) -> Column:
    """Turn a column with a row for each level into one with a row for each of `codes`."""
    intervals = None if by_level.intervals is None else spread(by_level.intervals, codes, None)
    return replace(by_level, values=spread(by_level.values, codes, np.nan), intervals=intervals)


def is_blank(value: Any) -> bool:
    """Tell whether `value` is text with nothing in it."""
    return isinstance(value, str) and not value.strip()


def is_number(value: Any) -> bool:
    """Tell whether `value` is a real number, and not a truth value."""
    return isinstance(value, float | Real | Decimal) and not isinstance(value, bool)


def plain(value: Any) -> Any:
    """Turn a NumPy scalar into a Python one, and a whole float into an int."""
    if isinstance(value, np.float32):
        value = float(widen(np.array([value]))[0])
    elif isinstance(value, np.number | np.bool_ | np.str_):
        value = value.item()
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value


def widen(numbers: np.ndarray) -> np.ndarray:
    """Return float64 numbers, reading a float32 as the short decimal that it stands for.

    Examples
    --------
    >>> widen(np.array([0.1, 1234.56], dtype=np.float32)).tolist()
    [0.1, 1234.56]
    """
    wide = np.add(numbers, 0.0, dtype=float)
    if numbers.dtype != np.float32:
        return wide
    # A float32 holds six or seven digits. Outside this range it shows no decimals, or the scales below are inexact.
    usable = (np.abs(wide) > 1e-15) & (np.abs(wide) < 1e7)
    exact = wide[usable]
    magnitude = np.floor(np.log10(np.abs(exact)))
    short = exact
    for digits in (7, 6):
        scale = 10.0 ** np.maximum(digits - 1 - magnitude, 0)
        rounded = np.rint(exact * scale) / scale
        short = np.where(rounded.astype(np.float32) == exact, rounded, short)
    wide[usable] = short
    return wide


def _number(value: Any) -> float:
    if isinstance(value, pd.Interval):
        if not is_number(value.left) or value.is_empty or value.left == value.right in (np.inf, -np.inf):
            return -np.inf
        return float(value.left) if value.left == value.right else np.nan
    if (
        is_number(value)
        or isinstance(value, bool)
        or (isinstance(value, str) and _PLAIN_NUMBER.fullmatch(value))
    ):
        return float(value)
    return -np.inf
