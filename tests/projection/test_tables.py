"""Laws as tables: each is within the tolerance, and reports about its true error."""

import numpy as np
import pytest
from pgmpy.factors.continuous import LinearGaussianCPD
from scipy import stats
from scipy.special import expit

from benchmarks.classic_networks import build
from pgmpy_motbf import (
    DeterministicCPD,
    DistributionCPD,
    RegressionCPD,
    UnresolvedWarning,
    VariableElimination,
)
from pgmpy_motbf.bases import States
from pgmpy_motbf.cpds import RegressionLaw
from pgmpy_motbf.projection import tables
from tests.regressions import linear, regression

pytestmark = pytest.mark.filterwarnings("error")
LEVELS = stats.qmc.Sobol(7, seed=0).random(2**13).T


def pair(prior, fn, tolerance=1e-4):
    return build(DistributionCPD("z", prior), DistributionCPD("x", fn, ["z"]), tolerance=tolerance)


def of_normals(cpd, tolerance):
    return build(*(LinearGaussianCPD(v, [0], 1) for v in cpd.variables[1:]), cpd, tolerance=tolerance)


def total_variation(cpd, law, given):
    x = law.ppf(LEVELS[-1])
    density = law.pmf(x) if hasattr(law, "pmf") else law.pdf(x)
    return np.maximum(1 - cpd.pdf({cpd.variable: x, **given}) / density, 0).mean()


PAIRS = {
    "sharp": (stats.norm(), lambda p: stats.norm(p["z"], 0.1), 1e-4),
    "curved": (stats.norm(), lambda p: stats.norm(p["z"] ** 2, 0.5), 1e-4),
    "rate": (stats.gamma(3), lambda p: stats.expon(scale=1 / p["z"]), 1e-4),
    "pole": (stats.gamma(0.5), lambda p: stats.gamma(2 + p["z"]), 1e-4),
    "two poles": (stats.beta(0.5, 0.5), lambda p: stats.binom(20, p["z"]), 1e-4),
    "heavy": (stats.cauchy(), lambda p: stats.t(2, np.tanh(p["z"])), 1e-4),
    "far, with a kink": (stats.norm(1e9, 1), lambda p: stats.laplace(p["z"], 1), 1e-3),
    "large count": (stats.uniform(2000, 500), lambda p: stats.poisson(p["z"]), 1e-3),
    "step": (stats.norm(), lambda p: stats.t(4, np.where(p["z"] > 1, 3, 0)), 3e-3),
    "moving edge": (stats.uniform(), lambda p: stats.uniform(0, p["z"]), 2e-2),
}


@pytest.mark.parametrize("name", PAIRS)
def test_a_table_is_within_the_tolerance_and_knows_its_error(name):
    prior, fn, tolerance = PAIRS[name]
    tables, given = pair(prior, fn, tolerance).to_motbf(), {"z": prior.ppf(LEVELS[0])}
    assert tables.check_model()
    for node, law, parents in ("z", prior, {}), ("x", fn(given), given):
        cpd = tables.get_cpds(node)
        error = total_variation(cpd, law, parents)
        assert error <= tolerance and error / 3 - 1e-9 <= cpd.details["error"] <= 6 * error + 1e-9


def test_a_table_is_no_larger_than_its_error_needs():
    # Cubic splines need cells of about 0.4 sd for 1e-4, over some 9 sd of the parent.
    sizes = (
        pair(stats.norm(), lambda p: stats.norm(p["z"], 0.1)).to_motbf().get_cpds("x").terms[0].coefs.shape
    )
    assert max(sizes) < 400


@pytest.mark.parametrize("count", [3, 6])
def test_a_sum_of_parents_meets_the_tolerance_with_no_table_of_them_all(count):
    slopes, given = np.linspace(-1, 2, count), dict(enumerate(stats.norm.ppf(LEVELS[:count, :1024])))
    cpd = of_normals(LinearGaussianCPD("x", [1, *slopes], 1, list(given)), 1e-4).to_motbf().get_cpds("x")
    law = stats.norm(1 + slopes @ list(given.values()))
    x = law.ppf(LEVELS[-1, :1024])
    error = np.maximum(1 - cpd.pdf({"x": x, **given}) / law.pdf(x), 0).mean()
    assert error <= 1e-4 and cpd.details["error"] == pytest.approx(error, rel=0.3)
    assert len(cpd.terms) == count + 2


def test_a_sum_on_the_longest_grid_still_refines_its_child():
    model = of_normals(LinearGaussianCPD("x", [0, 1, 1, 1], 0.04, [0, 1, 2]), 0.03)
    found = model.to_motbf().get_cpds("x").reduce(dict.fromkeys(range(3), 0.1), inplace=False)
    assert (found.mean(), found.std()) == pytest.approx((0.3, 0.04), rel=0.05)


@pytest.mark.parametrize("count", [1, 4])
def test_a_regression_with_skewed_noise_and_an_atom(count):
    noise, slopes = [(0.7, -0.3, 0.6), (0.3, 0.7, 1.2)], dict.fromkeys(range(count), 0.5)
    model = of_normals(regression("x", slopes, 1.0, noise=noise, atoms=(9.0,)), 1e-3)
    x, given = np.linspace(-3, 5, 33), dict.fromkeys(slopes, 2 / count)
    found = model.to_motbf().get_cpds("x").reduce(given, inplace=False)
    wanted = sum(weight * stats.norm.cdf(x, 1 + mean, sd) for weight, mean, sd in noise) / 2
    assert found.cdf(x) == pytest.approx(wanted, abs=5e-4) and found.pdf(9.0) == pytest.approx(0.5, abs=5e-4)


def test_a_logistic_regression_of_many_parents():
    logits = linear([[0] * 6, [0.5, 1, 1, -1, 2, 1]])
    law = RegressionLaw("x", tuple(range(5)), States([0, 1]), logits, None)
    cpd = of_normals(RegressionCPD(law, {}), 1e-3).to_motbf().get_cpds("x")
    given = stats.norm.ppf(LEVELS[:5, :256])
    found = cpd.pdf({"x": np.ones(256, int), **dict(enumerate(given))})
    error = np.abs(found - expit(0.5 + [1, 1, -1, 2, 1] @ given)).mean()
    assert error < 1e-3 and cpd.details["error"] == pytest.approx(error, rel=0.3)


@pytest.mark.parametrize("tolerance", [1e-2, 1e-4])
def test_a_formula_moves_its_distribution_function_by_about_the_reported_error(tolerance):
    total = DeterministicCPD("x", lambda p: p["a"] + p["b"], ["a", "b"])
    tables, x = of_normals(total, tolerance).to_motbf(), np.linspace(-2.5, 2.5, 41)
    error = np.abs(VariableElimination(tables).query(["x"]).cdf(x) - stats.norm.cdf(x / 2**0.5)).max()
    assert error <= 1.5 * tolerance and 0.4 < tables.get_cpds("x").details["error"] / error < 2.5


@pytest.mark.parametrize(
    ("fn", "wanted"),
    [(lambda p: p["a"] > p["b"] + 1, stats.norm.sf(0.5**0.5)), (lambda p: p["a"] > 1.1, stats.norm.sf(1.1))],
    ids=["diagonal", "along an axis"],
)
def test_a_comparison_keeps_its_probability(fn, wanted):
    tables = of_normals(DeterministicCPD("x", fn, ["a", "b"]), 1e-4).to_motbf()
    assert tables.get_state_probability({"x": True}) == pytest.approx(wanted, abs=2e-4)


def test_a_table_that_has_no_room_reports_what_it_misses(monkeypatch):
    monkeypatch.setattr(tables, "MAX_TABULATED", 20_000)
    with pytest.warns(UnresolvedWarning, match="miss the tolerance of 0.0001.*'x'"):
        cpd = pair(stats.uniform(), lambda p: stats.uniform(0, p["z"])).to_motbf().get_cpds("x")
    error = total_variation(cpd, stats.uniform(0, LEVELS[0]), {"z": LEVELS[0]})
    assert cpd.terms[0].coefs.size <= 20_000 and error <= cpd.details["error"] <= 3 * error


def test_a_law_that_waves_between_the_first_knots():
    fn = lambda p: stats.bernoulli(0.5 + 0.4 * np.sin(8 * p["z"]))  # noqa: E731
    cpd, z = pair(stats.uniform(0, 10), fn, 1e-2).to_motbf().get_cpds("x"), 10 * LEVELS[0]
    assert np.abs(cpd.pdf({"x": np.ones(len(z), int), "z": z}) - fn({"z": z}).mean()).mean() < 1e-2
