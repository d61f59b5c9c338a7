import numpy as np
import pandas as pd
import pytest
from pgmpy.estimators import TreeSearch

from benchmarks.structure import masked, skeleton_errors
from pgmpy_motbf import HybridBIC, edge_weight
from pgmpy_motbf.structure.trees import augmenting_edges


@pytest.fixture(scope="module")
def data():
    a, b, c, alone = np.random.default_rng(0).normal(size=(4, 800))
    label = np.arange(800) % 2
    b = a**2 + b / 2
    columns = {"a": a + label, "b": b - label, "c": np.where(b + c / 2 > 1, "high", "low"), "alone": alone}
    return pd.DataFrame(columns).assign(label=label)


def test_the_weight_is_the_mutual_information_and_symmetric():
    x, noise = map(pd.Series, np.random.default_rng(0).normal(size=(2, 20_000)))
    assert edge_weight(x, x + noise) == pytest.approx(np.log(2) / 2, abs=0.01)
    assert edge_weight(x + noise, x) == pytest.approx(edge_weight(x, x + noise))
    assert 0 < edge_weight(x, noise) < 1e-4


@pytest.mark.parametrize("share", [0.0, 0.2])
def test_chow_liu_finds_a_non_linear_chain_and_keeps_every_node(data, share):
    table = masked(data[data.label == 0].drop(columns="label"), share).assign(constant=1.5)
    tree = TreeSearch(table, n_jobs=1).estimate(edge_weights_fn=edge_weight, show_progress=False)
    assert set(tree) == set(table)
    assert skeleton_errors(tree.subgraph("abc").edges, ["ab", "bc"]) == 0


def test_tan_conditions_on_the_class(data):
    search = TreeSearch(data, root_node="a", n_jobs=1)
    tan = search.estimate("tan", class_node="label", edge_weights_fn=edge_weight, show_progress=False)
    assert {("a", "b"), ("b", "c"), ("label", "alone")} <= set(tan.edges)
    assert augmenting_edges(HybridBIC(data), "label") == [("a", "b"), ("b", "c")]
