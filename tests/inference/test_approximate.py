"""The approximate methods, against exact answers."""

import numpy as np
import pandas as pd
import pytest
from pgmpy.factors.discrete import DiscreteFactor
from pgmpy.inference import ApproxInference, BeliefPropagation, VariableElimination
from sklearn.exceptions import ConvergenceWarning

from pgmpy_motbf import ImpossibleEvidenceError, TooLargeError
from pgmpy_motbf.bases import Recording, States
from pgmpy_motbf.engine import Term
from tests.networks import LOOP, gaussian_network, grid_network, network_of, random_network, sum_network

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


def assert_close(found, exact, within):
    """Compare probabilities of states, or distribution functions."""
    assert type(found) is type(exact)
    if isinstance(exact, DiscreteFactor):
        assert found.state_names == exact.state_names
        assert found.values == pytest.approx(exact.values, abs=within)
    else:
        x = exact.ppf(np.linspace(0.02, 0.98, 25))
        assert found.cdf(x) == pytest.approx(exact.cdf(x), abs=within)


@pytest.mark.parametrize("seed", range(3))
def test_elimination_the_junction_tree_and_the_samplers_agree(seed):
    rng, names = np.random.default_rng(seed), "AxyBzwC"
    graph = {v: rng.permutation(list(names[:at]))[:2].tolist() for at, v in enumerate(names)}
    model = random_network(seed, graph, {"x": Recording(0.1), "y": Recording(atoms=(0.0,))})
    evidence, targets = {"C": "low", "w": 0.3, "z": pd.Interval(0.1, 0.7)}, list("AxyBz")
    exact = {v: VariableElimination(model).query([v], evidence) for v in targets}
    for variable, found in BeliefPropagation(model).query(targets, evidence, joint=False).items():
        assert_close(found, exact[variable], 1e-10)
    inference = ApproxInference(model)
    for method in "likelihood_weighting", "gibbs":
        found = inference.query(targets, 4000, evidence=evidence, joint=False, seed=0, method=method)
        assert inference.diagnostics_.method == method and inference.diagnostics_.effective_sample_size > 500
        for variable in targets:
            assert_close(
                found[variable], exact[variable], 2 / inference.diagnostics_.effective_sample_size**0.5
            )


@pytest.mark.parametrize(
    ("method", "within"), [("likelihood_weighting", 0.02), ("gibbs", 0.02), ("loopy", 1e-9)]
)
def test_a_cpd_with_hidden_indices(method, within):
    model, evidence = sum_network(), {"y": 0.2, "a": 0.6}
    found = ApproxInference(model).query(["b"], 4000, evidence=evidence, seed=0, method=method)
    assert_close(found, VariableElimination(model).query(["b"], evidence), within)


def test_loopy_propagation_is_exact_on_a_polytree():
    model = random_network(
        0, {"A": "", "x": "", "y": "Ax", "z": "y", "B": "y", "w": "x"}, {"y": Recording(atoms=(1.0,))}
    )
    evidence, inference = {"z": 0.3, "w": pd.Interval(0.5, 0.9)}, ApproxInference(model)
    for variable, found in inference.query(
        list("AxyB"), evidence=evidence, joint=False, method="loopy"
    ).items():
        assert_close(found, VariableElimination(model).query([variable], evidence), 1e-9)
    assert inference.diagnostics_.converged and inference.diagnostics_.iterations <= 4


def test_the_methods_agree_on_a_network_too_wide_to_be_exact():
    model, targets = grid_network(9), ["x4_4", "x7_8"]
    evidence, inference = {"x8_8": 1.5, "x0_8": -1.0}, ApproxInference(model)
    with pytest.raises(TooLargeError):
        VariableElimination(model, exact=True).query(targets, evidence)
    weighted, loopy = (
        inference.query(targets, evidence=evidence, joint=False, seed=0, method=method)
        for method in ("likelihood_weighting", "loopy")
    )
    for variable in targets:
        assert loopy[variable].mean() == pytest.approx(weighted[variable].mean(), abs=0.1)
    assert weighted["x7_8"].mean() > 0.5


def test_a_joint_and_its_mode_from_samples():
    model, cov = gaussian_network({"a": "", "b": "a", "c": "b"})
    inference, evidence = ApproxInference(model), {"c": 1.0}
    exact = VariableElimination(model).query(["a", "b"], evidence)
    rows = model.simulate(20_000, evidence=evidence, seed=0)
    for joint in (
        inference.query(["a", "b"], 20_000, evidence=evidence, seed=0),
        inference.query(["a", "b"], samples=rows),
    ):
        assert joint.mean().tolist() == pytest.approx(exact.mean().tolist(), abs=0.02)
        assert joint.cov().to_numpy() == pytest.approx(exact.cov().to_numpy(), abs=0.02)
    peak = (cov.c / cov.c.c).drop("c").to_dict()
    assert inference.map_query(["a", "b"], evidence=evidence, seed=0) == pytest.approx(peak, abs=0.4)
    assert inference.map_query(["a"], evidence=evidence, seed=0)["a"] == pytest.approx(peak["a"], abs=0.03)


def test_samples_with_states_steps_and_atoms():
    model = random_network(0, LOOP, {"x": Recording(0.1), "y": Recording(atoms=(0.0,))})
    inference, exact, rows = (
        ApproxInference(model),
        VariableElimination(model),
        model.simulate(20_000, seed=0),
    )
    for variable, found in inference.get_distribution(rows, list("Axy"), joint=False).items():
        assert_close(found, exact.query([variable]), 0.015)
    assert_close(inference.query(["A", "B"], seed=0), exact.query(["A", "B"]), 0.02)
    for targets in ["A"], ["A", "B"]:
        assert inference.map_query(targets, seed=0) == exact.map_query(targets)
    with pytest.raises(ValueError, match="column 'z'"):
        inference.get_distribution(rows.assign(z=np.nan), ["z"])


def test_the_probability_of_a_rare_interval():
    model = gaussian_network({"a": "", "b": "a"}, slope=0.2)[0]
    evidence = {"b": pd.Interval(4.0, np.inf)}
    expected = VariableElimination(model).log_evidence(evidence)
    assert expected < -15 and ApproxInference(model).log_evidence(evidence, seed=0) == pytest.approx(
        expected, abs=0.1
    )


def test_unlikely_evidence_gets_independent_draws_by_default():
    model = gaussian_network({"a": "", **dict.fromkeys("bcdef", "a")})[0]
    inference, evidence = ApproxInference(model), dict.fromkeys("bcdef", 3.0)
    with pytest.warns(ConvergenceWarning, match="weight"):
        inference.query(["a"], evidence=evidence, seed=0, method="likelihood_weighting")
    assert inference.diagnostics_.effective_sample_size < 100
    found = inference.query(["a"], evidence=evidence, seed=0)
    assert inference.diagnostics_.method == "independent"
    assert_close(found, VariableElimination(model).query(["a"], evidence), 1e-9)


def test_a_wide_network_gets_the_sampler_that_suits_its_evidence():
    model = grid_network(5, cells=4)
    model.max_memory = 2e4
    inference = ApproxInference(model)
    inference.query(["x2_2"], 2000, evidence={"x4_4": 0.5}, seed=0)
    assert inference.diagnostics_.method == "likelihood_weighting"
    inference.query(["x2_2"], 2000, evidence=dict.fromkeys(["x4_4", "x0_4", "x4_0", "x1_3"], 3.9), seed=0)
    assert inference.diagnostics_.method == "gibbs" and inference.diagnostics_.r_hat < 1.1


def copies():
    """Return A -> B -> C, each a copy of the last but for a little noise in C."""
    coin = States("ht")
    return network_of(
        {
            "A": [Term(("A",), (coin,), np.array([0.5, 0.5]))],
            "B": [Term(("B", "A"), (coin, coin), np.eye(2))],
            "C": [Term(("C", "B"), (coin, coin), 0.1 + 0.8 * np.eye(2))],
        }
    )


def test_stuck_chains_and_unsettled_messages_warn():
    inference = ApproxInference(copies())
    with pytest.warns(ConvergenceWarning, match="not mixed"):
        inference.query(["A"], 1000, evidence={"C": "h"}, seed=0, method="gibbs")
    assert inference.diagnostics_.r_hat > 10
    with pytest.warns(ConvergenceWarning, match="not settled"):
        inference.query(["A"], evidence={"C": "h"}, method="loopy", max_iter=1)


@pytest.mark.parametrize("method", ["auto", "gibbs", "loopy"])
def test_impossible_evidence_is_refused(method):
    for evidence in {"A": "h", "B": "t"}, {"A": "h", "B": ["t"]}:
        with pytest.raises(ImpossibleEvidenceError):
            ApproxInference(copies()).query(["C"], evidence=evidence, method=method)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"method": "x"}, "method"), ({"method": "loopy"}, "joint=False"), ({"n_samples": 0}, "n_samples")],
)
def test_bad_settings_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        ApproxInference(copies()).query(["A", "B"], **arguments)
