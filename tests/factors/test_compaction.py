"""Compact densities, whose stated error is checked on points that played no part in them."""

import numpy as np
import pandas as pd
import pytest
import sympy
from scipy import integrate, stats
from sklearn.datasets import load_diabetes

from pgmpy_motbf import (
    DistributionCPD,
    HybridBayesianNetwork,
    MoTBFCPD,
    MoTBFFactor,
    TooLargeError,
    VariableElimination,
    learn_conditional,
)
from pgmpy_motbf.bases import Recording, Splines
from pgmpy_motbf.engine import Term


def posterior(law):
    model = HybridBayesianNetwork()
    model.add_node("x")
    model.add_cpds(DistributionCPD("x", law))
    return VariableElimination(model).query(["x"])


@pytest.mark.parametrize(
    "law", [stats.norm(1e6, 2), stats.gamma(2), stats.t(3), stats.lognorm(1), stats.beta(0.8, 3)]
)
@pytest.mark.parametrize("error, degree", [(0.01, 3), (0.001, 3), (0.02, 1)])
def test_a_density_is_within_its_error_of_the_truth(law, error, degree):
    short = posterior(law).compact(error, degree)
    x = law.ppf((np.arange(50_000) + 0.5) / 50_000)
    variation = np.maximum(1 - short.pdf(x) / law.pdf(x), 0).mean()
    assert variation == pytest.approx(short.details["error"], abs=0.1 * error)
    assert short.details["error"] <= error and len(short.pieces) <= (12 if error >= 0.01 else 30)
    assert integrate.quad(short.pdf, *short.domains["x"], points=short.axes["x"].edges)[0] == pytest.approx(1)


def test_knots_are_short_decimals():
    knots = posterior(stats.norm(np.pi * 30, 3)).compact(0.01).axes["x"].edges
    assert len(knots) > 2 and (knots == knots.round(4)).all()


def variation(cpd, short, data, count=60):
    """Return the mean total variation at random values of the parents, by the trapezoid rule."""
    rng, y = np.random.default_rng(0), data[cpd.variable]
    y, found = np.linspace(y.min() - 2 * np.ptp(y), y.max() + 2 * np.ptp(y), 4000), []
    for _ in range(count):
        given = {
            v: rng.choice(cpd.state_names[v])
            if v in cpd.state_names
            else rng.uniform(data[v].min(), data[v].max())
            for v in cpd.evidence
        }
        points = pd.DataFrame({cpd.variable: y, **given})
        found.append(np.trapezoid(np.abs(cpd.pdf(points) - short.pdf(points)), y) / 2)
    return np.mean(found)


@pytest.mark.parametrize(
    "method, parents, error, most",
    [("auto", ["bmi", "bp"], 0.15, 60), ("gaussian", ["bmi", "sex"], 0.03, 60)],
)
def test_a_learned_cpd_becomes_a_proper_one_that_sympy_can_write(method, parents, error, most):
    data = load_diabetes(as_frame=True, scaled=False).frame
    cpd = learn_conditional(data, "target", parents, method=method)
    short = cpd.compact(error)
    assert short.is_valid_cpd() and short.evidence == parents and len(short.pieces) < most
    assert variation(cpd, short, data) == pytest.approx(short.details["error"], rel=0.15)
    point = {"target": 150.0, "bmi": 26.0, parents[1]: 95.0 if method == "auto" else 1}
    formula = short.to_sympy().subs({sympy.Symbol(name): value for name, value in point.items()})
    assert float(formula) == pytest.approx(short.pdf(point))


def test_a_regression_is_compacted_from_its_own_law():
    data = pd.DataFrame(np.random.default_rng(0).uniform(-1, 1, (800, 5)), columns=list("abcde"))
    data["y"] = np.random.default_rng(1).normal(data.a * data.b + data.c + data.d, 0.3)
    whole = learn_conditional(data, "y", list("abcd"))
    with pytest.raises(TooLargeError, match=r"up to 4 continuous.*reduce"):
        whole.compact()
    for given, error in ({"b": 0.5, "c": 0.0, "d": 0.1}, 0.02), ({"d": 0.1}, 0.05):
        cpd = whole.reduce(given, inplace=False)
        short = cpd.compact(error)
        assert variation(cpd, short, data) == pytest.approx(short.details["error"], abs=0.004)


def test_a_signed_factor_is_refused():
    with pytest.raises(ValueError, match="negative"):
        MoTBFFactor.from_sympy(sympy.Symbol("x"), domains={"x": (-1, 2)}).compact()


def test_atoms_and_states_keep_their_probabilities():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"rain": rng.gamma(2, size=2000) * (rng.random(2000) < 0.6)})
    data["wet"] = rng.random(2000) < data.rain / (1 + data.rain)
    model = HybridBayesianNetwork([("rain", "wet")]).fit(data)
    joint, child = VariableElimination(model).query(["rain", "wet"]), model.get_cpds("wet")
    dry, rows = {"rain": 0.0, "wet": False}, pd.DataFrame({"rain": [0.0, 1.0, 3.0], "wet": True})
    assert joint.compact().pdf(dry) == pytest.approx(joint.pdf(dry), abs=0.003)
    assert child.compact(0.005).pdf(rows) == pytest.approx(child.pdf(rows), abs=0.02)


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"error": 0}, "`error`"),
        ({"degree": 1.5}, "`degree`"),
        ({"error": 1e-9}, "closest is off by.*larger `error`"),
    ],
)
def test_what_cannot_be_done_is_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        posterior(stats.norm()).compact(**settings)


def test_atoms_at_round_numbers_are_not_taken_for_the_density_between_them():
    axis, flat = (
        Splines([0, 400], 0, recording=Recording(atoms=tuple(np.arange(1.0, 400)))),
        Splines([0, 1], 0),
    )
    coefs = np.append(0.9 / 400, np.full(399, 0.1 / 399)).reshape(-1, 1, 1)
    cpd = MoTBFCPD("y", [Term(("y", "a", "b"), (axis, flat, flat), coefs)])
    short = cpd.compact(0.02)
    assert short.pdf({"y": 202.5, "a": 0.5, "b": 0.5}) == pytest.approx(0.9 / 400, rel=0.01)
    assert short.details["error"] < 0.002
