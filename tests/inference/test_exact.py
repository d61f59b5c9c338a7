"""The exact classes, against pgmpy on discrete networks and against brute force on hybrid ones."""

import copy
import pickle
import tracemalloc
from itertools import permutations

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from joblib import Parallel, delayed
from pgmpy.factors.discrete import DiscreteFactor, TabularCPD
from pgmpy.inference import ApproxInference, BeliefPropagation, CausalInference, VariableElimination
from pgmpy.models import DiscreteBayesianNetwork

import pgmpy_motbf
from pgmpy_motbf import HybridBayesianNetwork, ImpossibleEvidenceError, MoTBFFactor, TooLargeError
from pgmpy_motbf.bases import Recording
from tests.networks import LOOP, BruteForce, discrete_network, grid_network, random_network


def assert_same_table(found, expected):
    assert isinstance(found, DiscreteFactor) and found.state_names == expected.state_names
    order = [expected.variables.index(variable) for variable in found.variables]
    assert found.values == pytest.approx(expected.values.transpose(order), abs=1e-12)


@pytest.mark.parametrize("seed", range(4))
def test_discrete_networks_get_pgmpys_answers_in_every_order(seed):
    stock, (a, b, c, *others) = discrete_network(seed)
    ours, evidence = VariableElimination(HybridBayesianNetwork.from_pgmpy(stock)), {c: stock.states[c][1]}
    expected = VariableElimination(stock).query([a, b], evidence)
    for order in ["greedy", "MinFill", "MinNeighbors", "MinWeight", "WeightedMinFill", *permutations(others)]:
        assert_same_table(ours.query([a, b], evidence, elimination_order=order), expected)
    for variable, found in (
        BeliefPropagation(ours.model).query([a, b, *others], evidence, joint=False).items()
    ):
        assert_same_table(found, VariableElimination(stock).query([variable], evidence))
    card, names = len(stock.states[b]), {b: stock.states[b]}
    soft = [TabularCPD(b, card, np.linspace(0.1, 0.8, card)[:, None], state_names=names)]
    assert_same_table(
        ours.query([a], evidence, soft), VariableElimination(stock.copy()).query([a], evidence, soft)
    )


def test_an_interval_blocks_no_path_and_its_node_can_be_queried():
    model = random_network(0, {"A": "", "x": "A", "y": "x"})
    inference, found = VariableElimination(model), []
    for y in 0.1, 0.9:
        brute = BruteForce.of(model, {"y": y}, cuts={"x": [0.2, 0.8]})
        brute.times("x", (brute.nodes["x"] > 0.2) & (brute.nodes["x"] < 0.8))
        evidence = {"x": pd.Interval(0.2, 0.8), "y": y}
        found.append(inference.query(["A"], evidence).values)
        assert found[-1] == pytest.approx(brute.posterior("A"))
        assert inference.query(["x"], evidence).mean() == pytest.approx(brute.mean("x"))
        assert inference.log_evidence(evidence) == pytest.approx(np.log(brute.masses()))
    assert np.abs(found[0] - found[1]).max() > 0.01


@pytest.mark.parametrize(
    ("recording", "interval", "lower", "upper", "atom"),
    [
        (Recording(0.1), pd.Interval(0.2, 0.5), 0.25, 0.55, 0),
        (Recording(0.1), pd.Interval(0.2, 0.5, "left"), 0.15, 0.45, 0),
        (Recording(atoms=(0.0,)), pd.Interval(0.0, 0.5), 0.0, 0.5, 0),
        (Recording(atoms=(0.0,)), pd.Interval(-np.inf, 0.5), 0.0, 0.5, 1),
        (Recording(atoms=(0.0,)), pd.Interval(0.0, 0.0, "both"), 0.0, 0.0, 1),
    ],
)
def test_intervals_respect_units_and_atoms(recording, interval, lower, upper, atom):
    model = random_network(2, LOOP, {"y": recording})
    brute = BruteForce.of(model, cuts={"y": [lower, upper, *np.arange(0.05, 1, 0.1)]})
    y = brute.nodes["y"]
    brute.times("y", np.where(y == 0, atom, (y > lower) & (y < upper)))
    found = BeliefPropagation(model).query(["A", "z", "y"], {"y": interval}, joint=False)
    assert found["A"].values == pytest.approx(brute.posterior("A"))
    brute.nodes["y"] = recording.round(y)
    assert [found[v].mean() for v in "zy"] == pytest.approx([brute.mean(v) for v in "zy"])


@settings(derandomize=True, max_examples=15, deadline=None)
@given(st.integers(0, 99), st.sampled_from("xyz"), st.floats(1e-6, 1 - 1e-6))
def test_the_two_sides_of_a_cut_add_up_to_the_prior(seed, node, cut):
    inference, total = VariableElimination(random_network(seed, LOOP)), 0.0
    for side in pd.Interval(-np.inf, cut), pd.Interval(cut, np.inf):
        total += np.exp(inference.log_evidence({node: side})) * inference.query(["B"], {node: side}).values
    assert total == pytest.approx(inference.query(["B"]).values, abs=1e-12)


def test_virtual_evidence_on_a_continuous_node():
    model = random_network(3, LOOP)
    brute = BruteForce.of(model, {"B": "low"})
    brute.times("y", brute.nodes["y"] ** 2)
    soft = [MoTBFFactor.from_sympy(sp.Symbol("y") ** 2, {"y": (0, 1)})]
    joint = VariableElimination(model).query(["x", "y"], {"B": "low"}, soft)
    assert joint.cov().loc["x", "y"] == pytest.approx(brute.cov("x", "y"))


def test_a_query_over_the_budget_allocates_nothing():
    inference = VariableElimination(grid_network(11), exact=True)
    tracemalloc.start()
    with pytest.raises(TooLargeError, match=r"GB.*ApproxInference"):
        inference.query(["x0_0"], {"x10_10": 1.0})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2e7


def test_evidence_out_of_the_domain_is_refused_by_every_method():
    model = random_network(0, LOOP)
    exact, approximate = VariableElimination(model), ApproxInference(model)
    for method in exact.query, exact.map_query, exact.max_marginal, approximate.query, approximate.map_query:
        with pytest.raises(ImpossibleEvidenceError, match="'z' = 7"):
            method(["x", "A"], evidence={"z": 7.0})


@pytest.mark.parametrize("ends", [(0.2, 0.4), [0.2, 0.4]])
def test_a_pair_of_numbers_as_evidence_points_to_intervals(ends):
    with pytest.raises(ValueError, match=r"'z' is continuous.*pandas\.Interval"):
        VariableElimination(random_network(0, LOOP)).query(["x"], evidence={"z": ends})


def test_induced_graph_is_pgmpys():
    stock, order = discrete_network(0)
    ours, theirs = VariableElimination(HybridBayesianNetwork.from_pgmpy(stock)), VariableElimination(stock)
    assert nx.utils.edges_equal(ours.induced_graph(order).edges, theirs.induced_graph(order).edges)
    assert ours.induced_width(order) == theirs.induced_width(order)
    with pytest.raises(ValueError, match="elimination order"):
        ours.induced_width(order[1:])


def test_calibrated_beliefs_multiply_to_the_joint():
    model = random_network(4, {**LOOP, "w": ""})
    inference = BeliefPropagation(model)
    inference.calibrate()
    assert set(inference.get_cliques()) == set(inference.get_clique_beliefs())
    assert not any(set(a) < set(b) for a, b in permutations(inference.get_cliques(), 2))
    point = {"A": "low", "B": "mid", "x": 0.3, "y": 0.6, "z": 0.8, "w": 0.5}
    cliques, separators = (
        np.prod([belief.pdf(point) for belief in beliefs.values()])
        for beliefs in (inference.get_clique_beliefs(), inference.get_sepset_beliefs())
    )
    assert cliques / separators == pytest.approx(BruteForce.of(model, point).masses())
    with pytest.raises(NotImplementedError, match="map_query"):
        inference.max_calibrate()


@pytest.mark.parametrize("stock", [VariableElimination, BeliefPropagation, ApproxInference, CausalInference])
def test_only_hybrid_networks_are_handed_over_and_the_result_can_be_copied(stock):
    discrete = DiscreteBayesianNetwork.get_random(n_nodes=3, edge_prob=1, seed=0)
    assert type(stock(discrete)) is type(pickle.loads(pickle.dumps(stock(discrete)))) is stock
    inference, options = stock(model=random_network(0, LOOP)), {"seed": 0} if stock is ApproxInference else {}
    assert type(inference) is getattr(pgmpy_motbf, stock.__name__)
    expected = inference.query(["x"], evidence={"z": 0.5}, **options)
    twins = [pickle.loads(pickle.dumps(inference)), copy.copy(inference), copy.deepcopy(inference)]
    calls = (delayed(twin.query)(["x"], evidence={"z": 0.5}, **options) for twin in twins)
    assert Parallel(2, prefer="threads")(calls) == [expected] * 3
