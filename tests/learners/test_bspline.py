import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.interpolate import BSpline

from pgmpy_motbf import learn_conditional, learn_marginal


def test_the_fit_maximises_the_likelihood_on_its_knots():
    rng = np.random.default_rng(0)
    values = rng.normal(rng.choice([-2, 2], 1500), 0.7)
    density = learn_marginal(values, method="bspline")
    knots = density.axes["x"].padded
    design = BSpline.design_matrix(values, knots, 3).toarray() * 4 / (knots[4:] - knots[:-4])
    # With this multiplier, the optimum's coefficients sum to one unasked.
    best = optimize.minimize(
        lambda c: 1500 * (c.sum() - 1) - np.log(design @ c).sum(),
        np.full(design.shape[1], 0.1),
        jac=lambda c: 1500 - design.T @ (1 / (design @ c)),
        bounds=optimize.Bounds(1e-9, 1),
        tol=1e-12,
    )
    # The smoothing is worth one row.
    assert density.logpdf(values).sum() == pytest.approx(-best.fun, abs=1.5)
    truth = (stats.norm.pdf(values, -2, 0.7) + stats.norm.pdf(values, 2, 0.7)) / 2
    assert np.abs(density.pdf(values) - truth).mean() < 0.025


def test_parents_that_matter_only_together_are_found_among_noise():
    data = pd.DataFrame(np.random.default_rng(1).uniform(-1, 1, (600, 3)), columns=["a", "b", "noise"])
    data["same"] = data["a"] * data["b"] > 0
    cpd = learn_conditional(data, "same", ["a", "b", "noise"], method="bspline")
    assert cpd.axes["noise"].size == 1
    assert (cpd.pdf(data) > 0.5).mean() > 0.95
