import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pgmpy_motbf.bases import REAL, Recording
from pgmpy_motbf.data import read_table

RNG = np.random.default_rng(0)
NORMAL, UNIFORM, GAMMA = RNG.normal(size=2000), RNG.random(2000), RNG.gamma(2, size=2000)


def typed(cells):
    return read_table(pd.DataFrame({"x": cells}), ["x"], continuous=["x"]).columns["x"]


@pytest.mark.parametrize(
    ("cells", "resolution", "recording"),
    [
        (NORMAL, 0, REAL),
        (NORMAL + 1e9, 0, REAL),
        (NORMAL * 1e-9, 0, REAL),
        (NORMAL * 1e20, 0, REAL),
        (NORMAL.round(2), 0.01, REAL),
        ((NORMAL + 40).round(2).astype(np.float32), 0.01, REAL),
        ((NORMAL / 2 + 40).round(1).astype(np.float32), 0.1, Recording(0.1)),
        ((NORMAL * 4).round() / 4, 0.25, Recording(0.25)),
        ((NORMAL * 2).round() * 10 + 5, 10, Recording(10, -5)),
        ((NORMAL * 0.3).round(), 1, Recording(1, atoms=(-1, 0, 1))),
        ((NORMAL * 0.6).round(), 1, Recording(1)),
        (np.repeat([1, 3, 7, 28, 56, 90], 20), 4, Recording(1, atoms=(1, 3, 7, 28, 56, 90))),
        ((NORMAL * 50).round(), 1, Recording(1)),
        ([20, 40, 70], 1, Recording(1)),
        ([3.61, 3.61, 4.25], 0.01, REAL),
        ([*(NORMAL[:50] * 90).round(), 12.37], 1, REAL),
        (GAMMA.round(), 1, Recording(1, atoms=(0,))),
        (np.repeat(range(9), [800, 130, 25, 5, 3, 2, 1, 1, 1]), 1, Recording(1, atoms=(0,))),
        ([0] + [100] * 50, 1, Recording(1, atoms=(0,))),
        (np.where(UNIFORM < 0.7, 0, GAMMA), 0, Recording(atoms=(0,))),
        (np.where(UNIFORM < 0.1, np.pi, NORMAL), 0, Recording(atoms=(np.pi,))),
        (NORMAL.round(2).clip(-1, 1.5), 0.01, Recording(atoms=(-1, 1.5))),
        (np.where(UNIFORM < 0.5, (NORMAL * 3).round() * 5, (NORMAL * 15).round()), 1, Recording(1)),
    ],
)
def test_recordings(cells, resolution, recording):
    column = typed(cells)
    assert (column.resolution, column.recording) == (resolution, recording)


def test_ties_off_any_lattice_give_a_typical_gap():
    converted = typed(((NORMAL * 8 + 60).round() / 1.8).round(2))
    assert converted.resolution == pytest.approx(1 / 1.8, rel=0.02)
    assert converted.recording == REAL
    logs = typed(np.log(np.random.default_rng(0).poisson(20, 2000)))
    assert logs.resolution == pytest.approx(1 / 20, rel=0.2)
    assert logs.recording == REAL


def test_dust_is_removed_from_steps():
    column = typed([0.1 + 0.2 - 0.3, 0.0, 0.1, 0.1 + 0.2, 0.3, 0.2, 0.5] * 4)
    assert column.recording == Recording(0.1, atoms=(0,))
    assert sorted(column.values) == [0, 0.1, 0.2, 0.3, 0.5]


@pytest.mark.parametrize("value", [0.0, 3.7, np.pi, -1e-9 / 3, 1e20])
def test_a_constant_is_one_step(value):
    column = typed([value] * 5)
    assert column.resolution > 0
    assert column.recording.atoms == (value,)
    assert column.recording.round(value + 0.4 * column.resolution) == column.values[0] == value


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.floats(-9, 9), st.floats(-1000, 1000))
def test_a_coarse_unit_follows_a_change_of_units(exponent, shift):
    scale = 10**exponent
    column = typed(((NORMAL * 3).round() + shift) * scale)
    assert column.recording.unit == pytest.approx(scale, rel=1e-6, abs=0)
    np.testing.assert_array_equal(column.recording.round(column.values), column.values)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    st.lists(
        st.tuples(
            st.floats(-1e30, 1e30, width=64).filter(lambda x: not 0 < abs(x) < 1e-40), st.integers(1, 40)
        ),
        min_size=1,
        max_size=12,
    )
)
def test_any_numbers_keep_their_values_and_a_density(pairs):
    cells = np.repeat(*map(np.array, zip(*pairs)))
    column = typed(cells)
    assert set(column.recording.atoms) <= set(column.values)
    assert 0 <= column.recording.unit <= column.resolution < np.inf
    assert np.abs(cells[:, None] - column.values).min(axis=1).max() <= 1e-4 * column.recording.unit


def test_two_unrounded_values_still_have_a_width():
    assert typed([np.e, np.pi] * 20).resolution == np.pi - np.e
    lone = typed([0.0] * 50 + [np.pi])
    assert (lone.recording.atoms, lone.resolution) == ((0,), 0.001)
