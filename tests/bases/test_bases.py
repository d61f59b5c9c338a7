import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats
from scipy.interpolate import BSpline

from pgmpy_motbf.bases import Cells, Recording, Splines, States


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.integers(0, 10**6), st.integers(0, 4), st.sampled_from([3, 100]))
def test_splines_are_scipys_and_sum_to_one(seed, degree, cells):
    rng = np.random.default_rng(seed)
    basis = Splines(np.cumsum(rng.uniform(0.1, 1, cells + 1)), degree)
    x = np.append(rng.uniform(basis.lower, basis.upper, 300), basis.knots)
    design = basis.design(x)
    np.testing.assert_allclose(design, BSpline.design_matrix(x, basis.padded, degree).toarray(), atol=1e-14)
    np.testing.assert_allclose(design.sum(axis=1), 1)
    np.testing.assert_allclose(basis.integrals, basis.moments(0))


def test_splines_hold_their_end_values_to_the_bounds_and_are_zero_beyond():
    basis = Splines([0, 1, 2], bounds=(-5, 9))
    assert basis.design([-3, 7, -6, 10]).tolist() == [[1, 0, 0, 0, 0], [0, 0, 0, 0, 1], [0] * 5, [0] * 5]
    assert basis.integrals.sum() == pytest.approx(14)


@pytest.mark.parametrize("function", [0, 2, 4])
def test_draws_follow_their_spline(function):
    basis = Splines([0, 1, 3], bounds=(-0.5, 4))
    x = basis.draw(np.full(20_000, function), np.random.default_rng(0))
    grid = np.linspace(-0.5, 4, 4501)
    cdf = integrate.cumulative_trapezoid(basis.design(grid)[:, function], grid, initial=0)
    assert stats.kstest(x, lambda t: np.interp(t, grid, cdf / cdf[-1])).pvalue > 0.01


def test_an_atom_is_a_function_of_its_own():
    basis = Splines([0, 2], 1, recording=Recording(atoms=(0.0,)))
    assert basis.design([0.0, 0.5]).tolist() == [[0, 0, 1], [0.75, 0.25, 0]]
    assert basis.integrals.tolist() == [1, 1, 1]


@pytest.mark.parametrize("origin", [0.0, 1e9])
def test_exponentials_integrate_in_closed_form_wherever_they_lie(origin):
    basis = Cells([origin, origin + 2], 1, rates=(-3.0, 0.0, 5.0))
    np.testing.assert_allclose(basis.integrals, [(1 - np.exp(-6)) / 3, 2, (1 - np.exp(-10)) / 5], rtol=1e-13)


@pytest.mark.parametrize("knots", [[1, 0], [0], [0, np.inf], [0, 1, 1, 1, 2]])
def test_bad_knots_are_refused(knots):
    with pytest.raises(ValueError, match=r"Knots|edges"):
        Splines(knots, 1)


def test_states_are_matched_by_name_and_never_by_position():
    states = States(["10", True, 0])
    assert [states.find(value) for value in ("10", 10, "true", 0.0, 2, "x")] == [0, 0, 1, 2, -1, -1]
    with pytest.raises(ValueError, match=r"2 is not a state of 'a'"):
        states.code(2, "a")
