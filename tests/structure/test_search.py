from functools import cache
from itertools import permutations

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from networkx.algorithms.approximation import treewidth_min_fill_in
from pgmpy.causal_discovery import ExpertKnowledge
from pgmpy.inference import VariableElimination
from sklearn.linear_model import LinearRegression

from benchmarks.structure import masked, simulate, skeleton_errors
from pgmpy_motbf import HybridBIC, learn_network
from pgmpy_motbf.data import frame
from pgmpy_motbf.structure.regressions import Regressions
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


def linear_table(seed, columns, rows=400):
    rng = np.random.default_rng(seed)
    slopes = np.triu(rng.uniform(0.5, 1, (columns, columns)) * (rng.random((columns, columns)) < 0.4), 1)
    values = rng.normal(size=(rows, columns)) @ np.linalg.inv(np.eye(columns) - slopes)
    return pd.DataFrame(values[:, rng.permutation(columns)])


def test_the_quick_score_is_the_bic_of_least_squares():
    data = linear_table(0, 3).assign(y=lambda d: d[0] - 2 * d[2] + np.random.default_rng(1).normal(size=400))
    regressions = Regressions.of(HybridBIC(data[[0, 1, 2, "y"]].rename(columns=str))._scores, 0.0, np.inf)
    fit, alone = regressions.given(3, [0, 1, 2])[0], regressions.given(3, [])[0]
    r2 = LinearRegression().fit(data[[0, 2]], data["y"]).score(data[[0, 2]], data["y"])
    assert regressions.owners[list(fit.features)].tolist() == [0, 2]
    assert fit.score - alone.score == pytest.approx(-200 * np.log(1 - r2) - np.log(400), abs=1e-3)


@pytest.mark.parametrize("seed", [0, 3, 5])
def test_the_search_gets_from_a_poor_order_to_the_best_of_all(seed):
    score = HybridBIC(linear_table(seed, 6))
    regressions, edges = Regressions.of(score._scores, 0.0, np.inf), find_edges(score)

    family = cache(lambda child, earlier: regressions.score(child, regressions.given(child, earlier)))

    def total(order):
        return sum(family(child, frozenset(order[:at])) for at, child in enumerate(order))

    graph, best = nx.DiGraph(edges), max(map(total, permutations(range(6))))
    graph.add_nodes_from(range(6))
    assert total(range(6)) < best - 3 and total(list(nx.topological_sort(graph))) > best - 0.5


def test_many_pairs_make_an_edge_dearer_unless_the_graph_is_dense():
    assert len(find_edges(HybridBIC(pd.DataFrame(np.random.default_rng(0).normal(size=(300, 40)))))) <= 2
    # Every pair has a partial correlation that pays BIC's penalty, by half a nat.
    white = np.linalg.qr(np.c_[np.ones(1000), np.random.default_rng(0).normal(size=(1000, 6))])[0][:, 1:]
    precision = np.eye(6) - np.sqrt(1 - np.exp(-(np.log(1000) + 1) / 1000)) * (1 - np.eye(6))
    data = pd.DataFrame(white @ np.linalg.cholesky(np.linalg.inv(precision)).T)
    assert len(find_edges(HybridBIC(data))) == 15


def test_residuals_show_a_parent_of_the_spread_and_the_full_score_directs_it():
    x, z, noise = np.random.default_rng(0).normal(size=(3, 1000))
    for slope, knowledge in (0.5, None), (0.25, ExpertKnowledge(temporal_order=[["x", "z"], ["a"]])):
        data = pd.DataFrame({"a": noise * np.exp(slope * x), "x": x, "z": z})
        assert find_edges(HybridBIC(data), expert_knowledge=knowledge) == [("x", "a")]


def test_the_bound_on_parents_keeps_the_strongest():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(500, 5)), columns=list("abcdy"))
    data["y"] += data.a + 2 * data.b + 3 * data.c + 4 * data.d
    knowledge = ExpertKnowledge(search_space=[(name, "y") for name in "abcd"])
    assert find_edges(HybridBIC(data), None, 2, knowledge) == [("c", "y"), ("d", "y")]
