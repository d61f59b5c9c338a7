"""Samples and interventions, against exact answers."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import sympy as sp
from pgmpy.inference import ApproxInference, BeliefPropagation, CausalInference, VariableElimination
from scipy import stats

from pgmpy_motbf import HybridBayesianNetwork, ImpossibleEvidenceError, MoTBFCPD, MoTBFFactor
from pgmpy_motbf.bases import Recording, Splines, States
from pgmpy_motbf.engine import Term
from tests.networks import (
    LOOP,
    BruteForce,
    discrete_network,
    gaussian_network,
    network_of,
    random_network,
    sum_network,
)

# The chance that a correct sampler fails one comparison.
ALPHA = 1e-4


def assert_posterior_samples(model, count=20_000, **given):
    """Compare each marginal, and the covariance of each continuous pair, with exact queries."""
    rows = model.simulate(count, seed=0, **given)
    inference, free = VariableElimination(model), [v for v in model if rows[v].nunique() > 1]
    for variable, exact in inference.query(free, joint=False, **given).items():
        if variable in model.states:
            counts = rows[variable].value_counts(sort=False).to_numpy()
            possible = exact.values > 0
            assert stats.chisquare(counts[possible], exact.values[possible] * count).pvalue > ALPHA
        else:
            x = np.quantile(rows[variable], np.linspace(0, 1, 200), method="nearest")
            gap = np.abs(np.sort(rows[variable]).searchsorted(x, "right") / count - exact.cdf(x)).max()
            assert stats.kstwo.sf(gap, count) > ALPHA
    numbers = [v for v in free if v in model.domains]
    for pair in pairwise(numbers):
        products = (rows[list(pair)] - rows[list(pair)].mean()).prod(axis=1)
        assert stats.ttest_1samp(products, inference.query(pair, **given).cov().iloc[0, 1]).pvalue > ALPHA
    return rows


@pytest.mark.parametrize(
    "evidence",
    [{}, {"B": "low"}, {"z": 0.9}, {"y": pd.Interval(0.2, 0.4), "z": 0.1}, {"A": ["low", "mid"], "y": 0.5}],
)
def test_samples_follow_the_posterior(evidence):
    assert_posterior_samples(random_network(0, LOOP, cells=2), evidence=evidence)


def test_samples_keep_units_and_atoms():
    model = random_network(1, LOOP, {"x": Recording(0.1), "y": Recording(atoms=(0.0,))})
    for evidence in {}, {"z": 0.4}:
        rows = assert_posterior_samples(model, evidence=evidence)
        assert set(rows["x"]) <= {step / 10 for step in range(11)} and (rows["y"] == 0).any()


@pytest.mark.parametrize("evidence", [{}, {"y": 0.1}, {"y": 0.8, "b": 0.3}])
def test_samples_through_a_sum_of_hidden_indices(evidence):
    assert_posterior_samples(sum_network(), 10_000, evidence=evidence)


def test_samples_from_polynomials_with_negative_coefficients():
    x, y, z = sp.symbols("x y z")
    model, unit = HybridBayesianNetwork([("x", "y"), ("y", "z")]), (0, 1)
    model.add_cpds(
        MoTBFCPD.from_sympy("x", 12 * (x - sp.S.Half) ** 2, domains={"x": unit}),
        MoTBFCPD.from_sympy("y", 1 + (2 * x - 1) * (2 * y - 1), ["x"], {"x": unit, "y": unit}),
        MoTBFCPD.from_sympy("z", 1 + y**2 * (2 * z - 1), ["y"], {"y": unit, "z": unit}),
    )
    soft = [MoTBFFactor.from_sympy(sp.exp(-3 * x), {"x": unit})]
    assert_posterior_samples(model, evidence={"z": 1.0}, virtual_evidence=soft)


def test_samples_of_a_hub_under_evidence_too_rare_to_wait_for():
    axis, tosses = Splines([0.0, 1.0], 1), range(300)
    terms = {toss: [Term((toss, "p"), (States("th"), axis), np.eye(2))] for toss in tosses}
    model = network_of({"p": [Term(("p",), (axis,), np.ones(2))], **terms})
    rows = model.simulate(5000, evidence={toss: "h" if toss < 60 else "t" for toss in tosses}, seed=0)
    assert stats.kstest(rows["p"], stats.beta(61, 241).cdf).pvalue > ALPHA


def test_columns_seeds_and_latents():
    model = random_network(0, LOOP)
    model.latents = {"x"}
    rows = model.simulate(5, evidence={"B": "low"}, do={"y": 0.5}, seed=1)
    assert list(rows) == ["A", "y", "z", "B"] and set(rows["B"]) == {"low"} and set(rows["y"]) == {0.5}
    assert rows.equals(model.simulate(5, evidence={"B": "low"}, do={"y": 0.5}, seed=1))
    assert model.simulate(0, evidence={"B": "low"}, include_latents=True).shape == (0, 5)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"n_samples": -1}, ValueError, "n_samples"),
        ({"do": {"x": 9.0}}, ValueError, "Cannot set 'x'"),
        ({"do": {"A": "?"}}, ValueError, "not a state"),
        ({"do": ["x"]}, TypeError, "dict"),
        ({"do": {"x": 0.5}, "evidence": {"x": 0.5}}, ValueError, "both"),
        ({"evidence": {"x": pd.Interval(3, 4)}}, ImpossibleEvidenceError, "'x'"),
    ],
)
def test_bad_requests_are_named(arguments, error, message):
    with pytest.raises(error, match=message):
        random_network(0, LOOP).simulate(**arguments)


def test_doing_differs_from_seeing_under_a_continuous_confounder():
    model, cov = gaussian_network({"z": "", "x": "z", "y": "xz"})
    exact, forced = VariableElimination(model), {"x": 1.0}
    assert exact.query(["y"], forced).mean() == pytest.approx(cov.x.y / cov.x.x, abs=1e-3)
    for result in (
        exact.query(["y"], do=forced),
        BeliefPropagation(model).query(["y"], do=forced),
        CausalInference(model).query(["y"], do=forced),
        VariableElimination(model.do(forced)).query(["y"]),
        VariableElimination(model.do("x")).query(["y"], forced),
    ):
        assert result.mean() == pytest.approx(0.7, abs=1e-3)
    assert ApproxInference(model).query(["y"], do=forced, seed=0).mean() == pytest.approx(0.7, abs=0.02)
    assert model.do(forced).simulate(20_000, seed=0)["y"].mean() == pytest.approx(0.7, abs=0.03)
    assert_posterior_samples(model, 5000, do=forced, evidence={"y": 2.0})


def test_an_intervention_with_evidence():
    model = random_network(0, LOOP)
    expected = BruteForce.of(model, {"y": 0.3, "B": "low"}, without="y").mean("x")
    causal = CausalInference(model)
    assert causal.query(["x"], {"y": 0.3}, {"B": "low"}).mean() == pytest.approx(expected)
    assert set(causal.dag.edges) == set(model.edges)
    with pytest.raises(ValueError, match="inference_algo"):
        causal.query(["x"], inference_algo="guess")


def test_do_is_pgmpys_on_tables_and_leaves_the_original():
    stock = discrete_network(0)[0]
    model = HybridBayesianNetwork.from_pgmpy(stock)
    assert model.do(["E", "F"]) == HybridBayesianNetwork.from_pgmpy(stock.do(["E", "F"])) != model
    assert model == HybridBayesianNetwork.from_pgmpy(stock)
    assert model.do({"F": "q"}, inplace=True) is model and set(model.simulate(20)["F"]) == {"q"}
