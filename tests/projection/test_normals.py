"""Gaussians as polynomials, within the errors that are stated for them."""

import numpy as np
import pytest
from scipy import stats

from pgmpy_motbf.bases import REAL, Curves
from pgmpy_motbf.projection import normals
from pgmpy_motbf.projection.regression import LAW_ERROR, law_term
from tests.regressions import regression

X = np.linspace(-12, 12, 24_001)


def distance(term, density):
    return np.abs(term.axes[0].design(X[::7]) @ term.coefs - density[::7]).sum() * 0.007 / 2


def test_one_gaussian_and_its_far_tails():
    term = normals.normal_term("x", 0.0, 1.0, REAL)
    assert distance(term, stats.norm.pdf(X)) <= normals.NORMAL_ERROR
    scores = np.array([3.3, 7.7, 11.0])
    assert Curves.of(term.axes[0], term.coefs).sf(scores) == pytest.approx(
        stats.norm.sf(scores), rel=1e-4, abs=0
    )


def test_a_mixture_with_a_narrow_component_and_a_point():
    weights, means, sds = np.array([[[0.5, 0.3, 0.2]], [[0.0, 1.0, 20.0]], [[1.0, 0.05, 0.0]]])
    mixture = normals.NormalMixture(weights, means, sds)
    term, density = (
        normals.mixture_term("x", mixture),
        0.5 * stats.norm.pdf(X) + 0.3 * stats.norm.pdf(X, 1, 0.05),
    )
    assert distance(term, density) <= normals.NORMAL_ERROR
    assert (term.axes[0].recording.atoms, term.coefs[-1]) == ((20.0,), 0.2)
    assert mixture.ppf(np.array([0.25])) == pytest.approx(0, abs=1e-9)
    assert mixture.isf(np.array([0.1])) == pytest.approx(20)


def test_a_regression_at_known_parents():
    law = regression("y", {"x": 1.0}, 0.5, noise=[(0.9, 0.0, 1.0), (0.1, 2.0, 0.2)]).law
    density = 0.9 * stats.norm.pdf(X, 1, 0.5) + 0.1 * stats.norm.pdf(X, 2, 0.1)
    assert distance(law_term(law, {"x": np.ones(1)}), density) <= LAW_ERROR


def test_a_joint_gaussian():
    covariance, x = np.array([[1.0, 1.8], [1.8, 4.0]]), np.linspace(-6, 6, 301)
    term = normals.joint_normal_term("ab", np.zeros(2), covariance, [REAL] * 2, 1e6)
    found = term.axes[0].design(x) @ term.coefs @ term.axes[1].design(2 * x).T
    wanted = stats.multivariate_normal(cov=covariance).pdf(np.dstack(np.meshgrid(x, 2 * x, indexing="ij")))
    assert np.abs(found - wanted).sum() * 0.04 * 0.08 / 2 <= normals.JOINT_ERROR
    assert normals.joint_normal_term("ab", np.zeros(2), covariance, [REAL] * 2, 1e3) is None
