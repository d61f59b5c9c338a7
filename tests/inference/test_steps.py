"""A learned column of whole numbers is a rounded density. Every answer is held to the probabilities of its steps."""

import numpy as np
import pandas as pd
import pytest
import sympy
from scipy import stats

from pgmpy_motbf import (
    DeterministicCPD,
    DistributionCPD,
    HybridBayesianNetwork,
    HybridEstimator,
    MoTBFFactor,
    RegressionCPD,
    VariableElimination,
)

STEPS = np.arange(-300.0, 400)


def learned(values):
    model = HybridBayesianNetwork()
    model.add_node("n")
    return model.fit(pd.DataFrame({"n": values}), HybridEstimator(continuous=["n"]))


def masses(posterior):
    return np.diff(posterior.cdf(STEPS), prepend=0.0)


def with_child(model, cpd):
    model = model.copy()
    model.add_edge("n", cpd.variable)
    model.add_cpds(cpd)
    return model


@pytest.fixture(scope="module")
def counts():
    model = learned(np.random.default_rng(0).negative_binomial(2, 0.45, 3000))
    return model, masses(VariableElimination(model).query(["n"]))


@pytest.mark.parametrize("span", [(-np.inf, np.inf), (1, 1), (1, np.inf), (3, 10)])
def test_moments_and_expectations_are_those_of_the_steps(counts, span):
    model, p = counts
    p = p * ((span[0] <= STEPS) & (span[1] >= STEPS))
    truth = stats.rv_discrete(values=(STEPS, p / p.sum()))
    found = VariableElimination(model).query(["n"], {"n": pd.Interval(*span, "both")})
    assert [found.mean(), found.var()] == pytest.approx([truth.mean(), truth.var()], abs=1e-6)
    assert found.expect(lambda x: x % 2) == pytest.approx(p @ (STEPS % 2) / p.sum())


def test_virtual_evidence_weighs_whole_steps(counts):
    (model, p), n = counts, sympy.Symbol("n")
    likelihood = MoTBFFactor.from_sympy(sympy.Piecewise((0, n <= 1), (n**2, True)), {"n": (0, 12)})
    wanted = p * STEPS**2 * ((STEPS > 1) & (STEPS <= 12))
    found = VariableElimination(model).query(["n"], virtual_evidence=[likelihood])
    assert masses(found) == pytest.approx(wanted / wanted.sum(), abs=1e-9)


@pytest.mark.parametrize("rule", [lambda n: n >= 3, lambda n: n > 3, lambda n: n < 2.5])
def test_a_threshold_sees_the_whole_number(counts, rule):
    model, p = counts
    inference = VariableElimination(with_child(model, DeterministicCPD("t", lambda p: rule(p["n"]), ["n"])))
    assert inference.query(["t"]).values[1] == pytest.approx(p @ rule(STEPS), abs=1e-9)


def test_a_count_can_be_a_number_of_trials_and_can_be_multiplied(counts):
    model, p = counts
    model = with_child(model, DistributionCPD("k", lambda p: stats.binom(np.abs(p["n"]), 0.5), ["n"]))
    inference = VariableElimination(with_child(model, DeterministicCPD("cost", lambda p: 10 * p["n"], ["n"])))
    wanted = p * stats.binom(np.abs(STEPS), 0.5).pmf(2)
    assert inference.query(["n"], {"k": 2}).mean() == pytest.approx(wanted @ STEPS / wanted.sum(), abs=1e-3)
    assert inference.query(["cost"]).cdf(20) == pytest.approx(p @ (STEPS <= 2), abs=0.005)


def test_a_formula_of_fine_steps_agrees_with_its_rows_and_can_be_observed():
    model = learned(np.random.default_rng(0).lognormal(10, 0.5, 1000).round())
    model = with_child(model, DeterministicCPD("tax", lambda p: 0.2 * p["n"], ["n"]))
    rows = model.simulate(200, seed=0)
    assert rows["tax"].to_numpy() == pytest.approx(0.2 * rows["n"].to_numpy(), abs=1e-9)
    assert VariableElimination(model).query(["n"], {"tax": 4410.0}).mean() == pytest.approx(22050)


def test_a_regression_predicts_the_mean_of_its_steps():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(3000, 5)), columns=list("abcde"))
    data["n"] = rng.poisson(np.exp(data.sum(axis=1) / 3))
    model = HybridBayesianNetwork([(v, "n") for v in "abcde"]).fit(data, HybridEstimator(continuous=["n"]))
    assert isinstance(model.get_cpds("n"), RegressionCPD)
    rows, inference = data.drop(columns="n").head(10), VariableElimination(model)
    wanted = [masses(inference.query(["n"], row)) @ STEPS for row in rows.to_dict("records")]
    assert model.predict(rows)["n"].to_numpy() == pytest.approx(wanted, abs=0.003)
