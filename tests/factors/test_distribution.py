import numpy as np
import pandas as pd
import pytest
import sympy
from scipy import stats

from pgmpy_motbf import MoTBFCPD, MoTBFFactor
from pgmpy_motbf.bases import Recording, Splines
from pgmpy_motbf.engine import Term

x, y = sympy.symbols("x y")
Q = np.array([1e-9, 0.05, 0.5, 0.8, 1 - 1e-6])


@pytest.mark.parametrize(
    ("expression", "domain", "truth"),
    [
        (x**2 * (1 - x) ** 4, (0, 1), stats.beta(3, 5)),
        (sympy.Piecewise((x, x < 1), ((4 - x) / 3, True)), (0, 4), stats.triang(0.25, 0, 4)),
        (sympy.exp(-2 * x), (0, 10), stats.truncexpon(20, scale=0.5)),
        ((x - 10**6) * (10**6 + 1 - x), (10**6, 10**6 + 1), stats.beta(2, 2, loc=1e6)),
    ],
)
def test_one_variable_has_scipys_methods(expression, domain, truth):
    factor = MoTBFFactor.from_sympy(expression, {"x": domain}).normalize(inplace=False)
    points = truth.ppf(Q)
    np.testing.assert_allclose(factor.pdf(points), truth.pdf(points), rtol=1e-6)
    np.testing.assert_allclose(factor.cdf(points), truth.cdf(points), rtol=1e-6)
    np.testing.assert_allclose(factor.sf(points), truth.sf(points), rtol=1e-6)
    np.testing.assert_allclose(factor.ppf(Q), points, rtol=0, atol=1e-8)
    np.testing.assert_allclose(factor.isf(Q[1:]), truth.isf(Q[1:]), rtol=0, atol=1e-8)
    assert (factor.mean(), factor.var()) == pytest.approx((truth.mean(), truth.var()), rel=1e-8)
    assert factor.pdf(factor.mode()) == pytest.approx(
        truth.pdf(np.linspace(*domain, 120_001)).max(), rel=1e-7
    )
    assert stats.kstest(factor.sample(3000, seed=0), truth.cdf).pvalue > 0.01
    assert factor.cdf([-np.inf, np.inf]).tolist() == [0, 1] and factor.pdf(domain[1] + 1) == 0
    assert factor.ppf([0, 1]) == pytest.approx(domain, abs=1e-6)


def test_an_atom_is_a_jump_in_the_cdf_and_is_sampled_exactly():
    basis = Splines([0, 2], 0, recording=Recording(atoms=(0.0, 1.0)))
    factor = MoTBFFactor([Term(("x",), (basis,), np.array([0.25, 0.3, 0.2]))])
    np.testing.assert_allclose(factor.cdf([-1e-9, 0, 0.5, 1, 2]), [0, 0.3, 0.425, 0.75, 1])
    np.testing.assert_allclose(factor.sf([0, 1 - 1e-12, 1]), [0.7, 0.45, 0.25])
    np.testing.assert_allclose(factor.ppf([0.2, 0.425, 0.6, 0.875]), [0, 0.5, 1, 1.5])
    assert factor.mean() == pytest.approx(0.7)
    assert (factor.sample(20_000, seed=0) == 1).mean() == pytest.approx(0.2, abs=0.01)


def test_steps_are_respected_by_the_cdf_quantiles_samples_and_mode():
    basis = Splines([0.5, 4.5], 1, recording=Recording(unit=1.0))
    factor = MoTBFFactor([Term(("x",), (basis,), np.array([0.0, 0.5]))])
    np.testing.assert_allclose(factor.cdf([0.9, 1, 1.9, 2, 4]), np.array([0, 1, 1, 4, 16]) / 16)
    assert factor.ppf([0.05, 0.2, 0.9]).tolist() == [1, 2, 4]
    assert set(factor.sample(500, seed=0)) == {1, 2, 3, 4}
    rising = MoTBFFactor(
        [Term(("x",), (Splines([0.5, 3.5], 1, recording=basis.recording),), np.array([0.0, 1.0]))]
    )
    assert rising.mode() == 3


def test_a_joint_has_moments_a_mode_and_samples():
    joint = MoTBFFactor.from_sympy(x + 3 * y, {"x": (0, 1), "y": (0, 1)})
    assert joint.mean().to_dict() == pytest.approx({"x": 13 / 24, "y": 5 / 8})
    assert joint.cov().loc["x", "y"] == pytest.approx(1 / 3 - 13 / 24 * 5 / 8)
    assert joint.pdf(pd.DataFrame({"y": [0.5], "x": [0.25]})) == pytest.approx([1.75])
    assert joint.mode() == pytest.approx({"x": 1, "y": 1})
    np.testing.assert_allclose(joint.sample(20_000, seed=0).cov(), joint.cov(), atol=2e-3)


@pytest.mark.parametrize(
    ("ask", "cause"),
    [
        (lambda f: f.cdf(0.5), "one continuous variable"),
        (lambda f: f.pdf([0.5]), "pass a DataFrame"),
        (lambda f: f.pdf({"x": np.nan, "y": 0.5}), "'x' is empty"),
        (lambda f: f.marginalize(["y"], inplace=False).ppf(1.5), "between 0 and 1"),
        (lambda f: f.marginalize(["z"]), "'z' is not in the factor"),
        (lambda f: f.reduce([("x", np.inf)]), "finite"),
        (lambda f: MoTBFCPD.from_factor("x", f).mean(), r"depends on \['y'\]"),
        (lambda f: MoTBFCPD.from_factor("x", f).normalize(), "not a polynomial"),
        (lambda f: (f * 0).mean(), "no positive integral"),
    ],
)
def test_a_question_with_no_answer_names_its_cause(ask, cause):
    joint = MoTBFFactor.from_sympy(x + y, {"x": (0, 1), "y": (0, 1)})
    before = joint.copy()
    with pytest.raises(ValueError, match=cause):
        ask(joint)
    assert joint == before


def test_a_cpd_is_normalised_hypercube_by_hypercube():
    cpd = MoTBFCPD.from_sympy("x", sympy.Piecewise((x, y < 1), (3, True)), ["y"], {"x": (0, 1), "y": (0, 2)})
    assert not cpd.is_valid_cpd()
    cpd.normalize()
    assert cpd.is_valid_cpd()
    assert cpd.pdf({"x": 0.25, "y": [0.5, 1.5]}) == pytest.approx([0.5, 1])


def test_the_median_and_a_central_interval():
    ramp = MoTBFFactor.from_sympy(2 * sympy.Symbol("x"), domains={"x": (0, 1)})
    assert ramp.median() == pytest.approx(0.5**0.5)
    assert ramp.interval(0.9) == pytest.approx((0.05**0.5, 0.95**0.5))
    with pytest.raises(ValueError, match="confidence"):
        ramp.interval(90)
