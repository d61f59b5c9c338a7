import networkx as nx
import numpy as np
import pandas as pd
import pytest
from networkx.algorithms.approximation import treewidth_min_fill_in
from pgmpy.causal_discovery import ExpertKnowledge
from pgmpy.inference import VariableElimination

from benchmarks.structure import masked, simulate, skeleton_errors
from pgmpy_motbf import HybridBIC, learn_network
from pgmpy_motbf.data import frame
from pgmpy_motbf.structure.search import find_edges


def treewidth(edges):
    return treewidth_min_fill_in(nx.moral_graph(nx.DiGraph(edges)))[0]


def test_the_width_is_bounded_where_two_parents_a_node_are_not_enough():
    random, grid = np.random.default_rng(0), nx.grid_2d_graph(4, 4)
    columns = {}
    for node in sorted(grid):
        parents = [columns[other] for other in grid[node] if other < node]
        columns[node] = sum(np.sin(2 * parent) for parent in parents) + random.normal(0, 0.6, 600)
    score = HybridBIC(frame(columns))
    assert treewidth(find_edges(score, max_width=None, max_indegree=2)) > 2
    assert [treewidth(find_edges(score, max_width=width)) for width in (1, 2)] == [1, 2]


def test_required_edges_may_pass_the_width_and_the_knowledge_is_left_alone():
    data = simulate(5, 200, 0, linear=True)[0]
    required = {(name, "v04") for name in data.columns[:4]}
    knowledge = ExpertKnowledge(required_edges=required, temporal_order=[list(data.columns[:4]), ["v04"]])
    assert required <= set(find_edges(HybridBIC(data), expert_knowledge=knowledge))
    assert not knowledge.forbidden_edges


@pytest.mark.parametrize("share", [0.0, 0.1])
def test_one_call_gives_a_network_that_answers_queries_under_any_names(share):
    x, noise, other, u = np.random.default_rng(0).normal(size=(4, 500))
    data = frame({0: x, "0": x**2 + noise / 2, ("x", 1): np.where(x + u > 0, "up", "down"), "a b": other})
    model = learn_network(masked(data, share))
    assert set(model) == set(data)
    assert skeleton_errors(model.edges, [(0, "0"), (0, ("x", 1))]) == 0
    posterior = VariableElimination(model).query(["0"], evidence={0: -1.5})
    assert posterior.mean() == pytest.approx(2.25, abs=0.25)


def test_declared_types_reach_the_network():
    data = pd.DataFrame({"n": np.arange(200) % 4, "m": np.arange(200) % 25 * 7})
    assert set(learn_network(data, continuous=["n"], discrete=["m"]).states) == {"m"}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"max_width": 0}, "max_width"),
        ({"max_indegree": 1.5}, "max_indegree"),
        ({"expert_knowledge": ExpertKnowledge(required_edges=[("v00", "nope")])}, "'nope'"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        learn_network(simulate(2, 50, 0)[0], **settings)


def test_on_linear_data_the_search_over_orders_halves_the_errors_of_hill_climbing():
    errors = np.zeros(2)
    for seed in range(4):
        rng, data = np.random.default_rng(seed), pd.DataFrame()
        truth = nx.gnp_random_graph(14, 0.25, seed)
        for node in truth:
            slopes = {v: rng.choice([-1, 1]) * rng.uniform(0.4, 1) for v in truth[node] if v < node}
            data[node] = rng.normal(size=3000) + sum(slope * data[v] for v, slope in slopes.items())
        score = HybridBIC(data[rng.permutation(14)])
        errors += [skeleton_errors(find_edges(score, width), truth.edges) for width in (None, 14)]
    assert errors[0] < errors[1] / 2


def test_by_default_a_derived_column_keeps_all_its_parents():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(600, 7)), columns=list("abcdefg"))
    data["total"] = data[list("abcdef")].sum(axis=1) + data.pop("g") / 10
    assert sorted(learn_network(data).edges) == [(name, "total") for name in "abcdef"]


def test_repeated_rows_make_no_edges():
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 8)))
    assert not find_edges(HybridBIC(pd.concat([noise] * 5)))


def test_a_bound_on_the_width_keeps_queries_exact_where_a_regression_would_be_sharper():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 3)), columns=["a", "b", "total"])
    data["total"] = data.a + data.b + data.total / 1000
    for width, method in (2, "contraction"), (None, "sampling"):
        inference = VariableElimination(learn_network(data, max_width=width))
        assert inference.query(["a"], {"total": 1.0}).mean() == pytest.approx(0.5, abs=0.1)
        assert inference.diagnostics_.method == method
