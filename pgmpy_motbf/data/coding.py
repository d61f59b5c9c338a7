"""Reading a DataFrame against a fitted model, and writing the model's values back as one."""

from collections.abc import Hashable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import pandas_dtype

from ..bases import Axis, Basis, Reals, States
from .columns import Column
from .labels import as_frame, find_columns, listed, read_each, refuse
from .levels import Levels, plain, spread, spread_column, widen
from .rounding import snap

_ORDERED = "ordered category"


def encode(
    data: pd.DataFrame, axes: Mapping[Any, Axis | Reals], *, errors: str = "raise"
) -> dict[Hashable, Column]:
    """Read the columns of `data` that are variables of a model, keeping every row in order.

    Parameters
    ----------
    data : DataFrame
    axes : dict
        The `States`, `Basis` or `Reals` of each variable.
    errors : {"raise", "coerce"}
        What an unseen state, an infinity or text among numbers does: raise a ValueError, or become
        ``-inf`` in the column's values.

    Examples
    --------
    >>> data = pd.DataFrame({"sex": ["m", None, "x"]})
    >>> encode(data, {"sex": States(["f", "m"])}, errors="coerce")["sex"].values.tolist()
    [1.0, nan, -inf]
    """
    if errors not in ("raise", "coerce"):
        raise ValueError(f"errors must be 'raise' or 'coerce'; got {errors!r}.")

    def read(name: Hashable, series: pd.Series) -> Column:
        axis = axes[name]
        column = _states(name, series, axis) if isinstance(axis, States) else _numbers(name, series, axis)
        wrong = np.isinf(column.values)
        if errors == "raise" and wrong.any():
            cells = series[wrong]
            allowed = f"Its states are {axis}" if isinstance(axis, States) else "It takes finite numbers"
            raise ValueError(
                f"{name!r} cannot be {listed(dict.fromkeys(map(plain, cells)), 3)} (rows "
                f"{listed(cells.index.tolist())}). {allowed}. Correct or empty these cells, or pass "
                "errors='coerce' to a prediction to leave their rows unanswered."
            )
        column.values[wrong] = -np.inf
        return column

    columns, refused = read_each(read, find_columns(as_frame(data), axes, required=False))
    refuse(refused)
    return columns


def decode(values: np.ndarray, axis: Axis | Reals) -> pd.Categorical | np.ndarray:
    """Turn positions of states, or numbers, into the values of a pandas column; NaN is an empty cell.

    Examples
    --------
    >>> decode(np.array([1.0, np.nan]), States(["f", "m"])).tolist()
    ['m', nan]
    """
    values = np.asarray(values, dtype=float)
    if isinstance(axis, States):
        codes = np.where(np.isfinite(values), values, -1).astype(np.intp)
        return pd.Categorical.from_codes(
            codes, dtype=pd.CategoricalDtype(index_of(tuple(axis.names))), validate=False
        )
    unit, origin = axis.recording.unit, axis.recording.origin
    whole = unit and unit % 1 == 0 and origin % 1 == 0
    if whole and (np.abs(values) < 2**63).all() and (values == np.rint(values)).all():
        return values.astype(np.int64)
    return values


def dtype_name(dtype: Any) -> str:
    """Return a dtype as text that `in_dtype` takes. A model's states hold the categories themselves."""
    return _ORDERED if getattr(dtype, "ordered", False) else str(dtype)


def in_dtype(cells: pd.Categorical | np.ndarray, *dtypes: Any) -> pd.Series:
    """Return decoded `cells` in the first of `dtypes` that holds them, or else as they are. None holds nothing.

    Examples
    --------
    >>> in_dtype(np.array([1.0, 2.5]), "int8", "float32").dtype, in_dtype(pd.Categorical([True]), "bool").dtype
    (dtype('float32'), dtype('bool'))
    """
    for name in (dtype for dtype in dtypes if dtype is not None):
        # pandas says by an error that a dtype cannot take these cells.
        with suppress(TypeError, ValueError, OverflowError):
            dtype = pd.CategoricalDtype(ordered=True) if str(name) == _ORDERED else pandas_dtype(name)
            if (kept := _held(cells, dtype)) is not None:
                return kept
    return pd.Series(cells)


def _held(cells: pd.Categorical | np.ndarray, dtype: Any) -> pd.Series | None:
    """Return `cells` in `dtype`, or None if that would change a value by more than a float's rounding."""
    if isinstance(cells, np.ndarray):
        if dtype.kind not in "iuf":
            return None
        numbers = pd.Series(cells).astype(dtype)
        return numbers if dtype.kind == "f" or (numbers == cells).all() else None
    used, which = np.unique(cells.codes, return_inverse=True)
    before = np.append(cells.categories.to_numpy(object), np.nan)[used]
    if isinstance(dtype, pd.CategoricalDtype):
        known = dtype.categories is not None and set(before[used >= 0]) <= set(dtype.categories)
        return pd.Series(cells.set_categories(dtype.categories if known else cells.categories, dtype.ordered))
    after = pd.Series(before, dtype=object).astype(dtype).array
    kept = after[~after.isna()].tolist() == before[used >= 0].tolist()
    return pd.Series(after.take(which), dtype=dtype) if kept else None


def frame(columns: Mapping[Any, Any], index: Any = None) -> pd.DataFrame:
    """Build a DataFrame whose labels stay as they are, even tuples and a mix of types.

    Examples
    --------
    >>> frame({("x", 1): [0.5], ("x", 2): [1.5]}).columns
    Index([('x', 1), ('x', 2)], dtype='object')
    """
    result = pd.DataFrame(dict(enumerate(columns.values())), index=index)
    result.columns = index_of(tuple(columns))
    return result


def index_of(labels: tuple[Hashable, ...]) -> pd.Index:
    """Return an index whose labels stay as they are."""
    return _index(labels, repr(labels)).view()


@lru_cache(maxsize=256)
def _index(labels: tuple[Hashable, ...], spelling: str) -> pd.Index:
    """Cached, since pandas takes 0.1 ms to make an index of text. The `spelling` tells 1 from 1.0 and True."""
    mixed = len(set(map(type, labels))) > 1
    return pd.Index(list(labels), dtype=object if mixed else None, tupleize_cols=False)


def _states(name: Hashable, series: pd.Series, states: States) -> Column:
    levels = Levels.of(name, series)
    codes = np.array([states.find(value) for value in levels.values.tolist()], dtype=float)
    return Column(name, spread(np.where(codes < 0, -np.inf, codes), levels.codes, np.nan), states)


def _numbers(name: Hashable, series: pd.Series, basis: Basis | Reals) -> Column:
    recording = basis.recording
    if series.dtype.kind not in "iuf":
        levels = Levels.of(name, series)
        numbers, intervals = levels.numbers()
        by_level = Column(name, snap(numbers, recording), recording=recording, intervals=intervals)
        return spread_column(by_level, levels.codes)
    single = series.dtype.kind == "f" and str(series.dtype).lower().startswith("float32")
    cells = series.to_numpy(dtype=np.float32 if single else float, na_value=np.nan)
    numbers = widen(cells)
    if single:
        for exact in (recording.round(numbers), *np.array(recording.atoms)[:, None]):
            numbers = np.where(exact.astype(np.float32) == cells, exact, numbers)
    return Column(name, snap(numbers, recording), recording=recording)
