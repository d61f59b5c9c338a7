"""`method="gaussian"` with several continuous parents, against least squares in each group."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from pgmpy_motbf import HybridBayesianNetwork, HybridEstimator, VariableElimination


@pytest.mark.parametrize(("count", "apart"), [(2, 1e3), (3, 30), (5, 0), (5, 2e3)])
def test_each_group_has_its_own_regression_however_far_apart_they_lie(count, apart):
    rng, parents = np.random.default_rng(count), list("pqrst"[:count])
    groups = {}
    for name, shift, sd in ("a", 0, 1.0), ("b", apart, 0.4):
        rows = rng.normal(size=(300, count))
        y = rows @ rng.normal(size=count) + sd * rng.normal(size=300)
        groups[name] = pd.DataFrame(rows + shift, columns=parents).assign(y=y - shift, g=name)
    model = HybridBayesianNetwork([(parent, "y") for parent in ["g", *parents]])
    model.fit(pd.concat(groups.values()), HybridEstimator(method="gaussian"))
    for name, rows in groups.items():
        design = np.column_stack([np.ones(300), rows[parents] - rows[parents].mean()])
        means = design @ np.linalg.lstsq(design, rows.y, rcond=None)[0]
        sd = (rows.y - means).std(ddof=0)
        logs = model.score_samples(rows) - model.score_samples(rows.assign(y=np.nan))
        assert logs.mean() == pytest.approx(stats.norm.logpdf(rows.y, means, sd).mean(), abs=0.005)
        answer = VariableElimination(model).query(["y"], {"g": name, **rows[parents].iloc[0]})
        assert (answer.mean() - means[0]) / sd == pytest.approx(0, abs=0.01)
        assert answer.std() == pytest.approx(sd, rel=0.03)


def test_any_gaps_in_a_fully_linked_table_have_a_closed_form():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(300, 10)) @ rng.normal(size=(10, 10)))
    model = HybridBayesianNetwork(combinations(rows, 2)).fit(rows, HybridEstimator(method="gaussian"))
    seen = rows[[1, 4, 8]]
    wanted = stats.multivariate_normal(seen.mean(), seen.cov(ddof=0)).logpdf(seen)
    assert model.score_samples(seen.reindex(columns=rows.columns)) == pytest.approx(wanted, abs=1e-5)


@pytest.mark.parametrize("noise", [1.0, 1e-5])
def test_the_coefficients_can_be_read_and_hold_at_any_distance(noise):
    rng = np.random.default_rng(0)
    x, arm = rng.normal(5, 1, 400), rng.choice(["a", "b"], 400)
    rows = pd.DataFrame(
        {"x": x, "arm": arm, "y": np.where(arm == "a", 1 + 2 * x, -x) + rng.normal(0, noise, 400)}
    )
    model = HybridBayesianNetwork([("x", "y"), ("arm", "y")]).fit(rows, HybridEstimator(method="gaussian"))
    slope, intercept = np.polyfit(*rows[arm == "a"][["x", "y"]].to_numpy().T, 1)
    sd = (rows.y - intercept - slope * x)[arm == "a"].std(ddof=0)
    cpd = model.get_cpds("y")
    assert cpd.coefficients.loc["a"].tolist() == pytest.approx([intercept, slope, sd], rel=1e-3)
    far = VariableElimination(model).query(["y"], {"arm": "a", "x": 1e6})
    assert (far.mean(), far.std()) == pytest.approx((intercept + slope * 1e6, sd), rel=1e-3)
    assert cpd.pdf({"y": intercept + 5 * slope, "x": 5, "arm": "a"}) == pytest.approx(
        stats.norm.pdf(0, 0, sd), rel=1e-3
    )
    assert cpd.reduce({"x": 5, "arm": "a"}, inplace=False).mean() == pytest.approx(intercept + 5 * slope)


def test_its_polynomials_come_on_demand():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.normal(size=300)}).assign(y=lambda frame: rng.normal(frame.x))
    cpd = HybridBayesianNetwork([("x", "y")]).fit(rows, HybridEstimator(method="gaussian")).get_cpds("y")
    assert cpd.to_motbf().pdf(rows) == pytest.approx(cpd.pdf(rows), abs=5e-3)
    assert cpd.is_valid_cpd() and cpd.to_sympy().is_Piecewise


def test_repeated_values_are_fitted_by_least_squares_like_any_other():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.normal(size=500)}).assign(
        y=lambda frame: np.maximum(rng.normal(frame.x), 0)
    )
    cpd = HybridBayesianNetwork([("x", "y")]).fit(rows, HybridEstimator(method="gaussian")).get_cpds("y")
    assert cpd.beta == pytest.approx(np.polyfit(rows.x, rows.y, 1)[::-1])
