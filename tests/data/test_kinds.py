from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from pgmpy_motbf.data import read_table
from pgmpy_motbf.limits import MAX_STATES

MEASURED = [f"{x:.2f}" for x in np.random.default_rng(0).normal(50, 5, 40)]


def typed(cells, **settings):
    return read_table(pd.DataFrame({"x": cells}), ["x"], **settings).columns["x"]


@pytest.mark.parametrize(
    "dtype", ["int64", "uint8", "Int64", "float64", "float32", "Float32", object, "category"]
)
def test_codes_are_discrete_whatever_their_dtype(dtype):
    cells = [4, 2, 3, 1] * 3 + ([] if dtype in ("int64", "uint8") else [None])
    assert repr(typed(pd.Series(cells, dtype=dtype)).states) == "[1, 2, 3, 4]"


@pytest.mark.parametrize(
    ("cells", "states"),
    [
        ([True, False], (False, True)),
        (pd.array([True, None, False], dtype="boolean"), (False, True)),
        (["b", " ", "a", ""], ("a", "b")),
        (pd.Categorical(["lo", "hi"], ["lo", "mid", "hi"]), ("lo", "mid", "hi")),
        (pd.Categorical(["Aa", "AA"]), ("AA", "Aa")),
        (["10", True, 0], (0, True, "10")),
        ([("b", 1), ("a", 2)], (("a", 2), ("b", 1))),
        (list("4321") * 5, tuple("1234")),
        (["2", "4", "more"] * 5, ("2", "4", "more")),
        (["18-24", "25-34", "65+"], ("18-24", "25-34", "65+")),
        (list(range(1, 13)) * 5, tuple(range(1, 13))),
        ([1, 2, 3, 4, 5, 99] * 9, (1, 2, 3, 4, 5, 99)),
        (np.repeat([2, 3, 4, 5, 6, 8], [1279, 97, 96, 99, 57, 1]), (2, 3, 4, 5, 6, 8)),
        ([1, 2, 3, 4, 5, 6] * 40 + [7], (1, 2, 3, 4, 5, 6, 7)),
        ([1, 2, 3] * 20 + [-99, 99], (-99, 1, 2, 3, 99)),
        ([2007, 2008, 2009] * 9, (2007, 2008, 2009)),
        (pd.cut([0.5, 1.5], [0, 1, 2]), (pd.Interval(0, 1), pd.Interval(1, 2))),
    ],
)
def test_discrete_columns(cells, states):
    assert repr(typed(cells).states.names) == repr(states)


@pytest.mark.parametrize(
    "cells",
    [
        [23, 25, 31, 31, 38, 44, 52, 52, 60, 67],
        list(range(20, 60)) * 20,
        list(range(0, 101, 10)) * 50,
        [0] * 97 + [153, 2200],
        np.repeat(range(8), [30, 50, 50, 30, 15, 6, 2, 1]),
        np.repeat(range(6), [368, 368, 184, 61, 15, 1]),
        pd.Series([1.5, 2, Decimal("2.25"), " "], dtype=object),
        [*MEASURED, " "],
        pd.arrays.IntervalArray.from_breaks([0, 1, np.inf]),
    ],
)
def test_continuous_columns(cells):
    assert typed(cells).states is None


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1,5", "2,5", "3"], "text such as '1,5'.*decimal="),
        ([*MEASURED, "?"], r"text such as '\?'.*na_values"),
        ([1.5, 2.5, "?"], r"text such as '\?'"),
        (list("1234") * 9 + ["?"] * 3, r"text such as '\?'"),
        (["code", *list("1234") * 9], "text such as 'code'"),
        (["kg", *MEASURED], "text such as 'kg'.*skiprows"),
        (["12 kg", "15 kg", "9 kg"], "text such as '12 kg'"),
        ([f"${x}" for x in MEASURED], r"text such as '\$"),
        ([f"P{i}" for i in range(50)], "identifier.*'P0'"),
        ([f"P{i}" for i in range(300)] * 5, "identifier"),
        (range(1, 200), "identifier.*continuous="),
        (pd.date_range("2020", periods=3), "dates or times.*2020"),
        (pd.to_timedelta([1, 2], unit="D"), "dates or times"),
        (["2020-01-31", "2020-02-01"] * 5, "dates or times"),
        (["31.01.2020", "01.02.2020"] * 5, "dates or times"),
        (["male", "Male", "male ", "female"], "'male', 'Male', 'male '"),
        (["caf\u00e9", "cafe\u0301", "Caf\u00e9."], "'Caf\u00e9.', which are spelled nearly alike"),
        (["a", "b"] * 5 + ["Total"], "row of sums"),
        ([1, np.inf], "holds inf"),
        ([1, -1e60], r"holds -1e\+60"),
        ([1e-300, 2e-300], "Rescale"),
        ([1.5, pd.Interval(1, 1)], "contains no number"),
        (pd.Categorical(range(MAX_STATES + 1)), "the limit is"),
    ],
)
def test_senseless_columns_are_named(cells, message):
    with pytest.raises(ValueError, match=f"Column 'x'.*{message}"):
        typed(cells)


@pytest.mark.parametrize("cells", [[[1], [2]], [1j, 2j]])
def test_cells_that_are_neither_numbers_nor_states(cells):
    with pytest.raises(TypeError, match="Column 'x'"):
        typed(cells)


def test_overrides():
    assert typed([0.5, 1.0], discrete=["x"]).states.names == (0.5, 1)
    assert typed(["Aa", "AA"], discrete=["x"]).states.size == 2
    assert typed([2**60, 2**60 + 1], discrete=["x"]).states.size == 2
    assert typed([True], state_names={"x": ["True", "False"]}).values.tolist() == [0]
    assert sorted(typed(pd.Categorical([5, 1]), continuous=["x"]).values) == [1, 5]
    bounded = typed([0, 1], domains={"x": (0, None)})
    assert (bounded.states, bounded.domain) == (None, (0, np.inf))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"discrete": ["y"]}, "discrete= names 'y'"),
        ({"domains": {"y": (0, 1)}}, "domains= names 'y'"),
        ({"discrete": ["x"], "domains": {"x": (0, 9)}}, "both"),
        ({"domains": {"x": (0, 2)}}, "holds 3, outside"),
        ({"domains": {"x": (9, 0)}}, "domain of 'x'"),
        ({"domains": {"x": 4}}, "domain of 'x'"),
        ({"state_names": {"x": [1, 2]}}, "3 is not a state of 'x'"),
        ({"state_names": {"x": [1, 3, 1]}}, "distinct"),
    ],
)
def test_bad_overrides(settings, message):
    with pytest.raises(ValueError, match=message):
        typed([1, 3], **settings)
