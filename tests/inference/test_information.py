"""Mutual information, against closed forms."""

import numpy as np
import pytest
from pgmpy.inference import ApproxInference, BeliefPropagation, VariableElimination
from scipy import stats
from scipy.special import ndtri
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import mutual_info_score

from benchmarks.classic_networks import build
from pgmpy_motbf import DeterministicCPD, DistributionCPD, HybridBayesianNetwork
from tests.networks import LOOP, BruteForce, discrete_network, gaussian_network, random_network

GRAPH = {"a": "", "b": "a", "c": "ab", "d": "c", "e": ""}


def gaussian_nats(cov, target):
    others = cov.drop(columns=target).columns
    return {v: -0.5 * np.log(1 - cov[v][target] ** 2 / (cov[v][v] * cov[target][target])) for v in others}


def test_gaussian_networks_with_and_without_evidence():
    model, cov = gaussian_network(GRAPH)
    found = VariableElimination(model).mutual_information("c")
    assert found.to_dict() == pytest.approx(gaussian_nats(cov, "c"), abs=1e-3)
    assert found.is_monotonic_decreasing and found.index[-1] == "e"
    given = (cov - np.outer(cov.d, cov.d) / cov.d.d).drop(index="d", columns="d")
    found = BeliefPropagation(model).mutual_information("a", ["b", "c", "e"], evidence={"d": 1.0})
    assert found.to_dict() == pytest.approx(gaussian_nats(given, "a"), abs=1e-3)


def test_an_estimate_from_samples():
    model, cov = gaussian_network(GRAPH)
    found = ApproxInference(model).mutual_information("c", seed=0)
    assert found.to_dict() == pytest.approx(gaussian_nats(cov, "c"), abs=0.02)


def test_states_against_scikit_learn():
    stock = discrete_network(0)[0]
    for variable, nats in (
        VariableElimination(HybridBayesianNetwork.from_pgmpy(stock)).mutual_information("F").items()
    ):
        counts = np.rint(VariableElimination(stock).query(["F", variable]).values * 1e9)
        assert nats == pytest.approx(mutual_info_score(None, None, contingency=counts), abs=1e-7)


def test_a_state_and_a_number_against_quadrature():
    model = random_network(0, LOOP)
    joint = BruteForce.of(model, without="yzB", order=200).posterior("A", "x")
    expected = (joint * np.log(joint / np.outer(joint.sum(axis=1), joint.sum(axis=0)))).sum()
    assert VariableElimination(model).mutual_information("A", ["x"])["x"] == pytest.approx(expected, abs=1e-7)
    with pytest.raises(ValueError, match="target 'A'"):
        VariableElimination(model).mutual_information("A", ["x", "A"])


@pytest.mark.parametrize("noise", [0.005, 20.0])
def test_a_sampled_pair_is_neither_blurred_nor_inflated(noise):
    model = build(
        *(DistributionCPD(v, stats.uniform(0, 1)) for v in "ab"),
        DeterministicCPD("x", lambda p: ndtri((p["a"] + p["b"]) % 1), ["a", "b"]),
        DistributionCPD("y", lambda p: stats.norm(p["x"], noise), ["x"]),
    )
    inference = VariableElimination(model)
    found = inference.mutual_information("x", ["y", "a"])
    assert inference.diagnostics_.method == "sampling"
    assert found.to_dict() == pytest.approx({"y": np.log1p(noise**-2) / 2, "a": 0.0}, rel=0.03, abs=0.006)
    if noise < 1:
        with pytest.warns(ConvergenceWarning, match="unreliable"):
            inference.query(["x", "y"])
