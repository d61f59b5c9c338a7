from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from pgmpy_motbf.data import read_table, rows


def mixed_table(seed, size=60):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {
            "text": rng.choice(["a", "b", "c"], size),
            0: rng.integers(1, 4, size),
            "0": rng.normal(size=size).round(1),
            "rain": np.where(rng.random(size) < 0.6, 0.0, rng.gamma(2, size=size)),
        }
    )
    return data.mask((rng.random(data.shape) < 0.2) & (np.arange(size) > 0)[:, None])


def assert_same(first, second):
    np.testing.assert_array_equal(first.weights, second.weights)
    assert first.columns.keys() == second.columns.keys()
    for name, a in first.columns.items():
        b = second.columns[name]
        np.testing.assert_array_equal(a.values, b.values)
        assert (a.states, a.recording, a.resolution) == (b.states, b.recording, b.resolution)


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.integers(0, 10**6), st.integers(1, 80))
def test_weights_equal_repeated_rows_in_any_order(seed, size):
    data, rng = mixed_table(seed, size), np.random.default_rng(seed)
    weights = rng.integers(0, 4, size) + (np.arange(size) == 0)
    repeated = data.loc[data.index.repeat(weights)].sample(frac=1, random_state=seed).iloc[:, ::-1]
    assert_same(read_table(data, data.columns, sample_weight=weights), read_table(repeated, repeated.columns))


def test_fractional_weights_do_not_depend_on_row_order():
    data = mixed_table(0, 500)[["text", 0]]
    weights = pd.Series(np.random.default_rng(0).random(500))
    forward = read_table(data, data.columns, sample_weight=weights)
    assert_same(forward, read_table(data[::-1], data.columns, sample_weight=weights[::-1]))


def test_order_survives_rescaling_and_renaming():
    data = mixed_table(1)
    other = data.assign(rain=np.exp(data["rain"]) * 1e-9).rename(columns={"text": "zzz", "0": ("x", 1)})
    first, second = read_table(data, data.columns), read_table(other, other.columns)
    np.testing.assert_array_equal(first.columns["0"].values, second.columns["x", 1].values)


def test_empty_rows_spare_columns_and_index_change_nothing():
    data = mixed_table(2).dropna().astype({0: int})
    messy = data.reindex(range(100)).assign(note="x").set_axis([7] * 100)
    messy["text"] = messy["text"].fillna("  ")
    assert_same(read_table(data, data.columns), read_table(messy, data.columns))


@pytest.mark.parametrize("collide", [False, True])
def test_only_equal_rows_are_merged(collide, monkeypatch):
    if collide:
        monkeypatch.setattr(rows, "_mix", lambda integers: integers.astype(np.uint64) % np.uint64(2))
    cells = np.random.default_rng(0).integers(0, 3, (400, 4))
    table = read_table(pd.DataFrame(cells), range(4))
    found = zip(*(column.codes.tolist() for column in table.columns.values()))
    assert sorted(zip(found, table.weights)) == sorted(Counter(map(tuple, cells.tolist())).items())


def test_a_prefix_is_a_fair_subsample():
    x = np.linspace(0, 1, 20_000)
    table = read_table(pd.DataFrame({"x": x, "y": -x}), "xy")
    assert stats.kstest(table.take(slice(500)).columns["x"].values, "uniform").pvalue > 0.01


def test_small_weights_are_scaled_to_the_effective_size():
    data, weights = pd.DataFrame({"x": list("abc")}), np.array([0.5, 0.3, 0.2])
    for scale in (1, 1e-200):
        table = read_table(data, ["x"], sample_weight=weights * scale, weighting="survey")
        np.testing.assert_allclose(table.weights, weights[table.columns["x"].codes] / 0.38)


@pytest.mark.parametrize("weights", [[1, -1], [1, np.nan], [0, 0], [1], [[1, 1]], ["a", "b"], [1, np.inf]])
def test_bad_weights(weights):
    with pytest.raises(ValueError, match="sample_weight"):
        read_table(pd.DataFrame({"x": [0.5, 1.5]}), ["x"], sample_weight=weights)


def test_family_keeps_its_own_complete_rows():
    data = mixed_table(3)
    table = read_table(data, data.columns)
    family, expected = table.family("0", ["rain"]), data[["0", "rain"]].dropna()
    assert table.has_gaps
    assert not read_table(expected, ["0"]).has_gaps
    assert family.weights.sum() == len(expected)
    assert family.parents[0].values @ family.weights == pytest.approx(expected["rain"].sum())


def test_censored_cells():
    running, early = pd.Interval(500, np.inf), pd.Interval(0, 3)
    data = pd.DataFrame({"t": [running, 1, 2.0, early, None, running]})
    table = read_table(data, ["t"])
    column = table.columns["t"]
    cells = [value if cell is None else cell for value, cell in zip(column.values, column.intervals)]
    assert dict(zip(cells, table.weights)) == {running: 2, early: 1, 1: 1, 2: 1}
    assert_same(table, read_table(data[::-1], ["t"]))
    assert table.has_gaps
    assert table.family("t", []).child.intervals is None


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (pd.DataFrame({"other": [1]}), "no column for 'mass'.*'other'"),
        (pd.DataFrame({" Mass": [1]}), "but it has ' Mass'"),
        (pd.DataFrame({"sex;mass": ["f;1"]}), "sep=';'"),
        (pd.DataFrame({"Survey": ["sex", "f"], "Unnamed: 1": ["mass", "1"]}), "skiprows"),
        (pd.DataFrame([[1, 2]], columns=["mass", "mass"]), "several columns called 'mass'"),
        (pd.DataFrame({"mass": []}), "table is empty"),
        (pd.DataFrame({"mass": [None, " "]}), "'mass' has only empty cells"),
    ],
)
def test_bad_tables(data, message):
    with pytest.raises(ValueError, match=message):
        read_table(data, ["mass"])
