"""Deconvolution, against the splines whose probabilities it was given."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.interpolate import BSpline

from pgmpy_motbf.bases import Splines
from pgmpy_motbf.projection import bin_edges, bin_matrix, collocation, deconvolve, greville_points
from pgmpy_motbf.projection.deconvolve import bin_masses


@settings(max_examples=10, derandomize=True, deadline=None)
@given(st.integers(0, 1000))
def test_a_spline_is_recovered_from_its_bins(seed):
    rng = np.random.default_rng(seed)
    axis = Splines(rng.uniform(0.5, 2, 9).cumsum())
    weights = rng.dirichlet(np.full(axis.size, 10))
    masses = np.diff(BSpline(axis.padded, weights / axis.integrals, 3).antiderivative()(bin_edges(axis)))
    assert deconvolve(masses, [bin_matrix(axis)], 200) == pytest.approx(weights, abs=1e-7)


def test_the_blur_of_child_and_parent_is_taken_out():
    child, parent = Splines(np.arange(-9, 9.1, 0.5)), Splines(np.arange(-3, 3.1, 0.5))
    masses = bin_masses(bin_edges(child)[:, None] - greville_points(parent))
    weights = deconvolve(masses, [bin_matrix(child), collocation(parent)], 12)
    x = np.linspace(-3, 3, 25)
    found = child.design(x) @ (weights / child.integrals[:, None]) @ parent.design([0.3])[0]
    assert found == pytest.approx(stats.norm.pdf(x, 0.3), abs=4e-4)


def test_bins_keep_their_digits_in_both_tails():
    scores = np.array([-np.inf, -20, -1, 0.0, 20, np.inf])
    wanted = [stats.norm.sf(20), stats.norm.sf(1), 0.5 - stats.norm.sf(1), 0.5, stats.norm.sf(20)]
    assert bin_masses(scores) == pytest.approx(wanted, rel=1e-12, abs=0)


def test_knots_that_crowd_toward_zero_keep_their_bins():
    matrix = bin_matrix(Splines(np.r_[0, np.geomspace(1e-40, 1, 30)]))
    assert np.isfinite(matrix).all() and matrix.diagonal().min() > 0.01
