"""The law of a regression, against scipy's quadrature and closed forms."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats

from pgmpy_motbf.bases import Scale
from tests.regressions import regression, with_experts

SKEWED = [(0.7, -0.3, 0.5), (0.3, 0.7, 1.5)]
CPDS = {
    "skewed": regression("y", {"x": 2.0}, 0.7, noise=SKEWED),
    "cut": regression("y", {"x": 1.0}, 1.0, noise=SKEWED, support=(-0.5, 1.0)),
    "log": regression("y", {"x": 0.5}, 0.4, scale=Scale(0.0, 1.0), support=(0.0, 60.0)),
    "atom": regression("y", {"x": 1.0}, 0.5, atoms=(0.25,)),
    "experts": with_experts("y", "x"),
}


def integral(cpd, x, upper=np.inf, power=0):
    law = cpd.law
    edges = np.unique(
        np.clip([-30, -5, 0, 5, 60, *law.atoms], law.mixture.support[0], min(upper, law.mixture.support[1]))
    )
    smooth = sum(
        integrate.quad(lambda y: y**power * np.exp(law.log_density(y, {"x": x})), *ends)[0]
        for ends in pairwise(edges)
    )
    return smooth + sum(atom**power / 2 for atom in law.atoms if atom <= upper)


@pytest.mark.parametrize("cpd", CPDS.values(), ids=CPDS)
@settings(max_examples=4, derandomize=True, deadline=None)
@given(x=st.floats(-2, 2), score=st.floats(-3, 3))
def test_the_mean_the_quantiles_and_the_polynomials_follow_from_the_density(cpd, x, score):
    law, mean = cpd.law, integral(cpd, x, power=1)
    assert integral(cpd, x) == pytest.approx(1, abs=1e-7)
    assert law.mean({"x": x}) == pytest.approx(mean, abs=1e-6)
    y = float(law.quantile(score, {"x": x}))
    below, polynomials = integral(cpd, x, y), cpd.reduce({"x": x}, inplace=False)
    assert below - 0.5 * (y in law.atoms) - 1e-7 <= stats.norm.cdf(score) <= below + 1e-7
    assert stats.norm.cdf(law.score(y, {"x": x})) == pytest.approx(below, abs=1e-7)
    assert (polynomials.cdf(y), polynomials.mean()) == pytest.approx((below, mean), abs=1e-5)


@pytest.mark.parametrize("cpd", CPDS.values(), ids=CPDS)
def test_draws_follow_the_density(cpd):
    draws = cpd.law.draw({"x": np.full(20_000, 0.4)}, 20_000, np.random.default_rng(0))
    for y in np.quantile(draws, [0.1, 0.5, 0.9]):
        assert (draws <= y).mean() == pytest.approx(integral(cpd, 0.4, y), abs=0.012)


def test_experts_are_gated_by_their_logits():
    y, first = np.linspace(-3, 7, 11), np.e / (1 + np.e)
    truth = (stats.norm.pdf(y) + first * stats.norm.pdf(y, 1) + (1 - first) * stats.norm.pdf(y, 4)) / 2
    assert CPDS["experts"].pdf({"y": y, "x": np.ones(11)}) == pytest.approx(truth, abs=1e-10)
