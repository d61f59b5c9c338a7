import numpy as np
import pandas as pd
import pytest

from pgmpy_motbf.bases import REAL, Recording, Splines, States
from pgmpy_motbf.data import decode, encode, frame


def basis(recording=REAL):
    return Splines([0.0, 1.0], recording=recording)


AXES = {"alarm": States(["True", "False"]), "code": States([2, 1]), "x": basis()}


def test_rows_are_kept_and_states_matched_by_name():
    data = pd.DataFrame({"note": "a", "code": [1, np.nan, 2], "alarm": [False, True, None]}, index=[5, 5, 0])
    columns = encode(data, AXES)
    assert list(columns) == ["alarm", "code"]
    np.testing.assert_array_equal(columns["alarm"].values, [1, 0, np.nan])
    np.testing.assert_array_equal(columns["code"].values, [1, np.nan, 0])


@pytest.mark.parametrize("dtype", ["float64", "float32", "Int64", "Float32", object, "category"])
def test_numbers_of_any_dtype_and_range(dtype):
    data = pd.DataFrame({"x": pd.Series([70, None, -3], dtype=dtype)})
    np.testing.assert_array_equal(encode(data, AXES)["x"].values, [70, np.nan, -3])
    assert len(encode(data[:0], AXES)["x"].values) == 0


def test_intervals():
    column = encode(pd.DataFrame({"x": [0.5, pd.Interval(2, np.inf), " "]}), AXES)["x"]
    np.testing.assert_array_equal(column.values, [0.5, np.nan, np.nan])
    assert column.intervals.tolist() == [None, pd.Interval(2, np.inf), None]


@pytest.mark.parametrize(
    ("name", "cells", "message"),
    [
        ("code", [1, 7], r"'code' cannot be 7 \(rows 'b'\).*\[2, 1\]"),
        ("x", [1, np.inf], r"'x' cannot be inf \(rows 'b'\).*finite numbers"),
        ("x", ["1.0", "?"], r"'x' cannot be '\?' \(rows 'b'\)"),
    ],
)
def test_bad_cells_raise_or_are_marked(name, cells, message):
    data = pd.DataFrame({name: cells}, index=["a", "b"])
    before = data.copy()
    with pytest.raises(ValueError, match=message):
        encode(data, AXES)
    assert encode(data, AXES, errors="coerce")[name].values.tolist() == [1, -np.inf]
    pd.testing.assert_frame_equal(data, before)


@pytest.mark.parametrize("label", ["Code ", "code;x"])
def test_a_misread_label_is_not_ignored(label):
    with pytest.raises(ValueError, match=repr(label)):
        encode(pd.DataFrame({label: [1]}), AXES, errors="coerce")


def test_float32_meets_atoms_and_steps():
    axes = {"top": basis(Recording(atoms=(np.pi,))), "step": basis(Recording(0.1))}
    columns = encode(pd.DataFrame({"top": [np.pi, 0.7], "step": [0.3, 0.33]}, dtype="float32"), axes)
    assert columns["top"].values.tolist() == [np.pi, 0.7]
    assert columns["step"].values.tolist() == [0.3, 0.33]


@pytest.mark.parametrize(
    "names", [("z", "a"), (("x", 1), ("x", 2)), (0, "10", True), (True, False), (1, 0.5)]
)
def test_states_and_labels_make_a_round_trip(names):
    states, codes = States(names), np.array([1, 0, np.nan])
    data = frame({name: decode(codes, states) for name in names}, index=[9, 9, 2])
    assert repr(data.columns.tolist()) == repr(list(names))
    assert data.columns.nlevels == 1
    assert repr(data.iloc[:, 0].cat.categories.tolist()) == repr(list(names))
    for column in encode(data, dict.fromkeys(names, states)).values():
        np.testing.assert_array_equal(column.values, codes)


def test_whole_numbers_are_decoded_as_integers():
    counts = basis(Recording(1.0))
    assert decode(np.array([3.0]), counts).dtype == np.int64
    assert decode(np.array([3.0, np.nan]), counts).dtype == float
    assert decode(np.array([2.5]), counts).tolist() == [2.5]
    assert decode(np.array([3.0]), basis()).dtype == float
