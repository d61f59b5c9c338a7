"""Far-out evidence and small probabilities are right, or the user is told."""

import warnings

import numpy as np
import pandas as pd
import pytest
from pgmpy.inference import ApproxInference, VariableElimination
from scipy import integrate, stats
from sklearn.exceptions import ConvergenceWarning

from benchmarks.classic_networks import build, chain, root
from pgmpy_motbf import DeterministicCPD, DistributionCPD, UnresolvedEvidenceError, UnresolvedWarning

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(scope="module")
def model():
    return chain()[0]


@pytest.mark.parametrize(("x", "z"), [(0, 8), (9, 9), (0, 16), (8, -8), (-1e4, 3e5)])
def test_evidence_is_answered_at_any_distance(model, x, z):
    found = VariableElimination(model).query(["Y"], {"X": x, "Z": z})
    assert (found.mean(), found.var()) == pytest.approx(((x + z) / 2, 0.5), abs=1e-6)


def test_the_probability_of_far_evidence_keeps_its_digits(model):
    inference, z = VariableElimination(model), stats.norm(0, 3**0.5)
    assert inference.log_evidence({"Z": 400.0}) == pytest.approx(z.logpdf(400), rel=1e-12)
    assert inference.log_evidence({"Z": pd.Interval(40, np.inf)}) == pytest.approx(z.logsf(40), abs=1e-3)


def test_other_questions_reach_as_far(model):
    far = {"X": 7.0, "Z": -9.0}
    assert VariableElimination(model).map_query(["Y"], far)["Y"] == pytest.approx(-1)
    assert model.simulate(4000, evidence=far, seed=0)["Y"].mean() == pytest.approx(-1, abs=0.04)
    rows = pd.DataFrame({"X": [0.0, 7.0, 0.0], "Z": [1.0, -9.0, 40.0]})
    assert model.predict(rows)["Y"].tolist() == pytest.approx([0.5, -1, 20])
    wanted = stats.norm.logpdf(rows.X) + stats.norm.logpdf(rows.Z, rows.X, 2**0.5)
    assert model.score_samples(rows.assign(Y=np.nan)) == pytest.approx(wanted)


def test_meshes_walk_out_to_a_posterior_far_past_the_prior():
    model = build(
        DistributionCPD("x", stats.expon()),
        DistributionCPD("y", lambda p: stats.logistic(p["x"], 0.1), ["x"]),
        DistributionCPD("z", lambda p: stats.norm(p["y"]), ["y"]),
    )
    inference = VariableElimination(model)
    # An exponential prior tilts a Gaussian likelihood by its variance.
    assert inference.query(["y"], {"z": 300.0}).mean() == pytest.approx(299, abs=1e-4)
    assert inference.diagnostics_.method == "quadrature"


def test_evidence_between_distant_modes():
    model = build(
        root("s", a=0.5, b=0.5), DistributionCPD("x", lambda p: stats.norm(100 * (p["s"] == "b")), ["s"])
    )
    assert VariableElimination(model).query(["s"], {"x": 50.01}).values[0] == pytest.approx(1 / (1 + np.e))


def test_an_intervention_may_leave_the_prior():
    model = build(
        DistributionCPD("rate", stats.uniform(0, 0.1)),
        DistributionCPD("loss", lambda p: stats.gamma(2, scale=np.exp(10 * p["rate"])), ["rate"]),
    )
    wanted = 2 * np.exp(5)
    assert VariableElimination(model).query(["loss"], do={"rate": 0.5}).mean() == pytest.approx(
        wanted, rel=1e-5
    )
    assert VariableElimination(model.do({"rate": 0.5})).query(["loss"]).mean() == pytest.approx(
        wanted, rel=1e-5
    )
    assert model.simulate(20_000, do={"rate": 0.5}, seed=0)["loss"].mean() == pytest.approx(wanted, rel=0.02)


@pytest.mark.parametrize("score", [3, 5, 6, 7.5, 9, 11.9, 14])
@pytest.mark.parametrize("kind", ["closed_form", "quadrature", "sampling"])
def test_tail_probabilities_are_right_or_flagged(kind, score):
    law = stats.norm() if kind == "closed_form" else stats.truncnorm(-np.inf, np.inf)
    model = build(DistributionCPD("a", law), DeterministicCPD("z", lambda p: 2 * p["a"], ["a"]))
    inference = VariableElimination(model)
    found, x = (inference.query(["z"]), 2 * score) if kind == "sampling" else (inference.query(["a"]), score)
    assert inference.diagnostics_.method == kind
    wanted = stats.norm.sf(score)
    for method, argument, answer in [(found.sf, x, wanted), (found.cdf, -x, wanted), (found.isf, wanted, x)]:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            value = method(argument)
        # Each route must answer as far as it reaches, and may only warn past that.
        if score <= {"closed_form": 9, "quadrature": 7.5, "sampling": 5}[kind] or not caught:
            assert not caught and value == pytest.approx(answer, rel=0.03, abs=0)


@pytest.mark.parametrize("engine", [VariableElimination, ApproxInference])
def test_a_rare_state_is_never_a_quiet_zero(engine):
    limits = {"six": 6, "ten": 10, "never": 99}
    model = build(
        DistributionCPD("a", stats.norm()),
        *(DeterministicCPD(name, lambda p, x=x: p["a"] > x, ["a"]) for name, x in limits.items()),
    )
    inference = engine(model)
    for name in "six", "ten":
        assert inference.query([name]).values[1] == pytest.approx(
            stats.norm.sf(limits[name]), rel=0.01, abs=0
        )
    assert inference.query(["six"], evidence={"a": 1.0}).values[1] == 0
    assert inference.query(["a"], evidence={"a": pd.Interval(0, 1)}).sf(2) == 0
    assert inference.query(["a"], evidence={"ten": True}).mean() == pytest.approx(
        stats.truncnorm.mean(10, 99), abs=1e-3
    )
    with pytest.warns(UnresolvedWarning, match="'never': True"):
        inference.query(["never"])
    with pytest.raises(UnresolvedEvidenceError, match="too rare"):
        inference.query(["a"], evidence={"never": True})


def overload():
    load, strength = stats.lognorm(0.25, scale=100), stats.weibull_min(10, scale=400)
    wanted = integrate.quad(lambda x: load.pdf(x) * strength.cdf(x), 0, 1500, points=[100, 400], epsabs=0)[0]
    roots = [DistributionCPD("a", load), DistributionCPD("b", strength)]
    return [*roots, DeterministicCPD("rare", lambda p: p["a"] > p["b"], ["a", "b"])], wanted


def high_sum(count):
    roots = [DistributionCPD(at, stats.expon()) for at in range(count)]
    limit = stats.gamma.isf(1e-7, count)
    return [*roots, DeterministicCPD("rare", lambda p: sum(p.values()) > limit, range(count))], 1e-7


def any_of_ten():
    roots = [DistributionCPD(at, stats.norm(5)) for at in range(10)]
    rare = DeterministicCPD("rare", lambda p: np.min(list(p.values()), axis=0) < 0, range(10))
    return [*roots, rare], 10 * stats.norm.cdf(-5)


def rare_by_a_logit():
    roots = [DistributionCPD("a", stats.logistic())]
    wanted = integrate.quad(lambda x: stats.logistic.pdf(x) * stats.norm.cdf(x - 60), 40, 120, epsabs=0)[0]
    states = lambda p: {False: stats.norm.sf(p["a"] - 60), True: stats.norm.cdf(p["a"] - 60)}  # noqa: E731
    return [*roots, DistributionCPD("rare", states, ["a"])], wanted


@pytest.mark.parametrize(
    "case",
    [overload(), high_sum(3), high_sum(40), any_of_ten(), rare_by_a_logit()],
    ids=["overload", "sum", "long sum", "series", "smooth"],
)
def test_a_rare_state_is_right_in_relative_terms(case):
    cpds, wanted = case
    model = build(*cpds)
    assert VariableElimination(model).query(["rare"]).values[1] == pytest.approx(wanted, rel=0.02, abs=0)
    assert model.get_state_probability({"rare": True}) == pytest.approx(wanted, rel=0.02, abs=0)


def test_infinite_moments_are_refused_and_finite_ones_given():
    model = build(
        DistributionCPD("cauchy", stats.cauchy()),
        DeterministicCPD("twice", lambda p: 2 * p["cauchy"], ["cauchy"]),
        DistributionCPD("t2", stats.t(2, 1)),
        DistributionCPD("t3", stats.t(3)),
    )
    inference = VariableElimination(model)
    for node, moment in [("cauchy", "mean"), ("twice", "mean"), ("t2", "var")]:
        with pytest.raises(ValueError, match="infinite or undefined"):
            getattr(inference.query([node]), moment)()
    assert inference.query(["t2"]).mean() == pytest.approx(1)
    assert inference.query(["t3"]).var() == pytest.approx(3, rel=1e-4)
    bounded = inference.query(["cauchy"], {"cauchy": pd.Interval(0, 1e6)})
    assert bounded.mean() == pytest.approx(np.log(1e6) / np.arctan(1e6), rel=1e-3)


def spread_of(law, variable):
    """Return the standard deviation of a law, by quadrature or from draws of a shifted copy."""
    model = build(DistributionCPD("x", law), DeterministicCPD("shifted", lambda p: p["x"] + 1, ["x"]))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        return VariableElimination(model).query([variable]).std()


@pytest.mark.parametrize(
    ("law", "variable"),
    [(stats.pareto(2.2), "x"), (stats.t(2.2), "x"), (stats.lognorm(3), "x"), (stats.pareto(2.5), "shifted")],
)
def test_a_variance_of_a_heavy_tail_is_right(law, variable):
    assert spread_of(law, variable) == pytest.approx(law.std(), rel=0.01)


@pytest.mark.parametrize(("law", "variable"), [(stats.pareto(2.05), "x"), (stats.t(2.2), "shifted")])
def test_a_variance_that_barely_exists_is_flagged(law, variable):
    with pytest.warns(UnresolvedWarning):
        assert spread_of(law, variable) == pytest.approx(law.std(), rel=0.1)
