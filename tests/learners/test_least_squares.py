"""The paper's three programs, against direct solutions in powers of x."""

from itertools import product

import cvxpy
import numpy as np
import pandas as pd
import pytest
import sympy
from scipy import integrate, optimize, stats

from pgmpy_motbf import HybridBayesianNetwork, learn_conditional, learn_joint, learn_marginal
from pgmpy_motbf.factors.checks import negative_point
from pgmpy_motbf.learners.least_squares import solver as steps
from pgmpy_motbf.learners.least_squares.series import Series

METHOD = {"method": "least_squares"}
GRID = np.linspace(0, 1, 2001)


def test_equation_2_reaches_the_optimum_when_its_bounds_bind():
    x = np.sort(stats.beta(2, 9).rvs(400, random_state=0))
    target, powers = np.arange(1, 401) / 400, np.arange(1, 6)
    slopes = powers * GRID[::5, None] ** (powers - 1)
    direct = optimize.minimize(
        lambda c: ((x[:, None] ** powers @ c - target) ** 2).sum(),
        np.eye(5)[0],
        constraints=[optimize.LinearConstraint(slopes, 0), optimize.LinearConstraint(np.ones(5), 1, 1)],
        method="SLSQP",
        options={"ftol": 1e-12, "maxiter": 500},
    )
    assert direct.success and (slopes @ direct.x).min() < 1e-6
    density = learn_marginal(x, degree=4, domains=(0, 1), **METHOD)
    assert density.cdf(x) == pytest.approx(x[:, None] ** powers @ direct.x, abs=0.01)
    (piece,) = density.pieces
    assert piece.function.degree() == 4
    assert piece.function.set_domain(sympy.QQ).count_roots(0, 1) == 0


def test_equation_3_equals_plain_least_squares_when_no_bound_binds():
    points = np.random.default_rng(0).random((300, 2)) ** 0.9
    target = (points[:, None] >= points).all(axis=2).mean(axis=1)
    a, b = points.T
    # F = ab + c1 (a^2 b - ab) + c2 (a b^2 - ab) + c3 (a^2 b^2 - ab)
    design = np.column_stack([a * a * b, a * b * b, a * a * b * b]) - (a * b)[:, None]
    c = np.linalg.lstsq(design, target - a * b)[0]
    data = pd.DataFrame({"a": a, "b": b})
    joint = learn_joint(data, degree=1, domains={"a": (0, 1), "b": (0, 1)}, **METHOD)
    expected = 1 - c.sum() + 2 * c[0] * a + 2 * c[1] * b + 4 * c[2] * a * b
    assert joint.pdf(data) == pytest.approx(expected, abs=1e-4)
    assert joint.details["degree"] == 1 and len(joint.pieces) == 1


def test_equation_5_is_the_nearest_proper_function_to_the_ratio():
    rng = np.random.default_rng(1)
    z = rng.random(400) ** 0.8
    data = pd.DataFrame({"x": rng.random(400) ** (1.15 - 0.3 * z), "z": z})
    settings = {"degree": 1, "domains": {"x": (0, 1), "z": (0, 1)}, **METHOD}
    joint = learn_joint(data, **settings)
    ratio = joint.pdf(data) / joint.marginalize(["x"], inplace=False).pdf(z)
    design = (2 * data[["x"]].to_numpy() - 1) * np.column_stack([np.ones(400), z])
    expected = 1 + design @ np.linalg.lstsq(design, ratio - 1)[0]
    assert learn_conditional(data, "x", ["z"], **settings).pdf(data) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("size", [800, 20_000])
def test_bic_finds_the_degree_of_a_polynomial_density(size):
    truth = stats.beta(3, 2)
    density = learn_marginal(truth.ppf((np.arange(size) + 0.5) / size), domains=(0, 1), **METHOD)
    assert density.details["degree"] == 3
    assert density.pdf(GRID) == pytest.approx(truth.pdf(GRID), abs=0.03)


def test_exponentials_recover_an_exponential_density():
    truth = stats.truncexpon(3, scale=2)
    values = truth.ppf((np.arange(900) + 0.5) / 900)
    density = learn_marginal(values, domains=(0, 6), basis="exponential", **METHOD)
    assert density.details["degree"] == 1 and density.to_sympy().has(sympy.exp)
    assert density.pdf(6 * GRID) == pytest.approx(truth.pdf(6 * GRID), abs=2e-3)


@pytest.mark.parametrize(("basis", "degree"), [("polynomial", 20), ("exponential", 14)])
def test_the_highest_degree_is_still_a_density(basis, degree):
    density = learn_marginal(stats.lognorm(1).rvs(300, random_state=0), basis=basis, degree=degree, **METHOD)
    lower, upper = density.domains["x"]
    assert density.pdf(np.linspace(lower, upper, 20_001)).min() > 0
    assert integrate.fixed_quad(density.pdf, lower, upper, n=80)[0] == pytest.approx(1, abs=1e-9)


def test_a_joint_in_three_dimensions_with_a_discrete_column():
    rng = np.random.default_rng(2)
    data = pd.DataFrame(rng.beta(2, 1, (3000, 3)), columns=list("abc")).assign(g=rng.random(3000) < 0.1)
    joint = learn_joint(data, degree=1, domains=dict.fromkeys("abc", (0, 1)), **METHOD)
    assert negative_point(joint._dense()) is None
    shares = joint.marginalize(list("abc"), inplace=False).values
    assert shares.sum() == pytest.approx(1, abs=1e-9) and shares[1] == pytest.approx(
        data["g"].mean(), abs=1e-3
    )
    assert joint.mean().to_numpy() == pytest.approx(2 / 3, abs=0.02)


def test_partial_normalisation_is_right_on_average_and_a_network_refuses_it():
    rng = np.random.default_rng(3)
    z = rng.normal(size=300)
    data = pd.DataFrame({"x": rng.normal(z), "z": z})
    cpd = learn_conditional(data, "x", ["z"], degree=4, normalize="partial", **METHOD)
    totals = cpd.marginalize(["x"], inplace=False).pdf(z)
    assert totals.mean() == pytest.approx(1) and np.ptp(totals) > 0.01
    model = HybridBayesianNetwork([("z", "x")])
    model.add_cpds(learn_marginal(data["z"], **METHOD), cpd)
    with pytest.raises(ValueError, match="not normalised"):
        model.check_model()


@pytest.mark.parametrize("failures", [("CLARABEL",), ("CLARABEL", "SCS")])
def test_a_solver_failure_is_a_retry_or_an_error(monkeypatch, failures):
    values, solve = stats.expon.rvs(size=200, random_state=0), cvxpy.Problem.solve
    expected = learn_marginal(values, degree=3, **METHOD).pdf(values)

    def failing(problem, solver, **settings):
        if solver in failures:
            raise cvxpy.SolverError
        return solve(problem, solver=solver, **settings)

    monkeypatch.setattr(cvxpy.Problem, "solve", failing)
    if "SCS" in failures:
        with pytest.raises(RuntimeError, match="No solver"):
            learn_marginal(values, degree=3, **METHOD)
    else:
        assert learn_marginal(values, degree=3, **METHOD).pdf(values) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("failure", ["error", "wrong answer"])
def test_cvxpy_alone_finds_the_same_fit_when_nnls_fails(monkeypatch, failure):
    values = stats.lognorm(1).rvs(300, random_state=0)
    expected = learn_marginal(values, degree=6, **METHOD).pdf(values)

    def failing(matrix, target, maxiter):
        if failure == "error":
            raise RuntimeError("Maximum number of iterations reached.")
        return np.zeros(matrix.shape[1]), 1.0

    monkeypatch.setattr(steps, "nnls", failing)
    assert learn_marginal(values, degree=6, **METHOD).pdf(values) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("basis", ["polynomial", "exponential"])
@pytest.mark.parametrize("size", [2, 3, 6, 11])
def test_bounds_lie_just_below_the_least_value(basis, size):
    series = Series(basis, size)
    coefs = np.random.default_rng(size).normal(size=(size, 50))
    values = series.design(GRID) @ coefs
    gaps = (values.min(axis=0) - (series.bounds(10 * size) @ coefs).min(axis=0)) / np.ptp(values, axis=0)
    assert gaps.min() > -1e-9 and gaps.max() < 0.02


def test_exponentials_far_from_zero_integrate_to_one():
    values = 1e9 + stats.norm.rvs(size=200, random_state=0)
    density = learn_marginal(values, basis="exponential", degree=10, **METHOD)
    assert float(density.marginalize(["x"], inplace=False)) == pytest.approx(1, abs=1e-9)


def test_the_most_variables_allowed_give_a_density():
    data = pd.DataFrame(np.random.default_rng(8).normal(size=(1000, 9)))
    joint = learn_joint(data, degree=1, **METHOD)
    # A multilinear function is least at a corner, and its mean is that of its corners.
    corners = pd.DataFrame(product(*joint.domains.values()), columns=list(joint.domains))
    values, volume = joint.pdf(corners), np.ptp(corners.to_numpy(), axis=0).prod()
    assert values.min() > 0 and values.mean() * volume == pytest.approx(1, abs=1e-9)


def test_a_child_keeps_its_shape_when_its_parents_are_too_many_for_the_rows():
    data = pd.DataFrame(np.random.default_rng(4).random((200, 7))).assign(x=lambda rows: rows[6] ** (1 / 3))
    cpd = learn_conditional(data, "x", range(6), domains={"x": (0, 1)}, **METHOD)
    assert cpd.reduce(dict.fromkeys(range(6), 0.5), inplace=False).mean() == pytest.approx(0.75, abs=0.03)
