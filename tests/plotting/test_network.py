"""The picture of a network, and its table in Jupyter."""

from itertools import combinations
from xml.etree import ElementTree

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib import pyplot
from matplotlib.patches import Polygon
from pgmpy.factors.discrete import TabularCPD

from pgmpy_motbf import (
    DeterministicCPD,
    GaussianCPD,
    HybridBayesianNetwork,
    ImpossibleEvidenceError,
    MoTBFCPD,
    TooLargeError,
)
from pgmpy_motbf.bases import Recording
from pgmpy_motbf.plotting.layers import arrange


def coin():
    p = sympy.Symbol("p")
    model = HybridBayesianNetwork([("p", "toss")], latents=["p"])
    model.add_cpds(
        MoTBFCPD.from_sympy("p", 1, domains={"p": (0, 1)}),
        MoTBFCPD.from_sympy("toss", {"H": p, "T": 1 - p}, ["p"], {"p": (0, 1)}, {"toss": ["H", "T"]}),
    )
    return model


def words(ax):
    return {text.get_text() for text in ax.texts}


@pytest.mark.parametrize(
    ("evidence", "expected"),
    [
        (None, {"0.5 ± 0.29", "50%"}),
        ({"toss": "H"}, {"0.67 ± 0.24", "100%", "0%"}),
        ({"p": 0.2}, {"= 0.2", "20%", "80%"}),
        ({"p": pd.Interval(0.5, 1.0)}, {"in (0.5, 1.0]", "75%", "25%"}),
        ({"p": 0.2, "toss": "T"}, {"= 0.2", "100%"}),
    ],
)
def test_boxes_hold_the_posteriors(evidence, expected):
    assert words(coin().plot(evidence)) >= expected


def test_an_intervention_cuts_the_arrow():
    seen, forced = coin().plot({"toss": "H"}), coin().plot(do={"toss": "H"})
    assert [sum(isinstance(patch, Polygon) for patch in ax.patches) for ax in (seen, forced)] == [1, 0]
    assert "0.5 ± 0.29" in words(forced)


def test_many_states_share_a_line():
    model = HybridBayesianNetwork()
    model.add_node("die")
    model.add_cpds(TabularCPD("die", 20, np.array([0.01] * 10 + [0.15] * 6 + [0.0] * 4)[:, None]))
    assert words(model.plot()) == {"die", *map(str, range(10, 16)), "15%", "14 others", "10%"}


def test_what_cannot_be_drawn_is_refused():
    with pytest.raises(ImpossibleEvidenceError):
        coin().plot({"p": 0.0, "toss": "H"})
    with pytest.raises(ValueError, match="No CPD"):
        HybridBayesianNetwork([("a", "b")]).plot({"a": 1})
    with pytest.raises(ValueError, match="no node"):
        HybridBayesianNetwork().plot()
    with pytest.raises(TooLargeError, match="201 nodes"):
        HybridBayesianNetwork(nx.path_graph(201, nx.DiGraph)).plot()
    assert not pyplot.get_fignums()


def test_odd_names_are_drawn_on_a_given_axes():
    ax = HybridBayesianNetwork([(0, "0"), (("x", 1), r"$\frac$")]).plot(ax=pyplot.gca())
    ax.figure.canvas.draw()
    assert len(ax.texts) == 4 and len(pyplot.get_fignums()) == 1


def assert_tidy(graph, sizes):
    """Check that boxes are apart and each edge joins its own two and touches no other; return the extent."""
    centres, routes = arrange(graph, sizes)
    for a, b in combinations(graph, 2):
        assert (np.abs(centres[a] - centres[b]) > (sizes[a] + sizes[b]) / 2).any()
    t = np.linspace(0, 1, 25)[:, None]
    bernstein = np.array([1, 3, 3, 1]) * t ** np.arange(4) * (1 - t) ** np.arange(3, -1, -1)
    assert set(routes) == set(graph.edges)
    for edge, route in routes.items():
        points = np.concatenate([bernstein @ route[at : at + 4] for at in range(0, len(route) - 1, 3)])
        outside = (np.abs(points[:, None] - centres) - sizes / 2).max(axis=2)
        assert outside.min() > -1e-9 and outside[[0, -1], edge] == pytest.approx(0)
    return np.ptp(centres, axis=0)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(1, 30), st.integers(1, 30), st.integers(0, 10_000))
def test_no_edge_runs_under_a_box(count, reach, seed):
    rng, graph = np.random.default_rng(seed), nx.empty_graph(count, nx.DiGraph)
    for node in range(1, count):
        graph.add_edges_from(
            (int(u), node) for u in rng.integers(max(node - reach, 0), node, rng.integers(1, 3))
        )
    assert_tidy(graph, rng.uniform(0.3, 2, (count, 2)))


@pytest.mark.parametrize("edges", [[(k, k + 1) for k in range(29)], [(0, k) for k in range(1, 30)]])
def test_chains_fold_and_stars_wrap(edges):
    assert assert_tidy(nx.DiGraph(edges), np.full((30, 2), (1.9, 1.2))).max() < 16


def test_the_lanes_of_a_wrapped_star_run_down_its_middle():
    centres, routes = arrange(nx.DiGraph((0, k) for k in range(1, 20)), np.full((20, 2), (1.9, 1.2)))
    travel = [np.abs(np.diff(route[:, 0])).sum() for route in routes.values()]
    assert np.mean(travel) < 1.3 * np.abs(centres[1:, 0] - centres[0, 0]).mean()


def test_a_root_lies_just_above_its_child():
    y = arrange(nx.DiGraph([(0, 1), (1, 2), (2, 3), (4, 3)]), np.ones((5, 2))).centres[:, 1]
    assert y[4] == y[2]


def test_a_tangle_is_combed_out():
    edges = [(0, 3), (0, 5), (1, 3), (1, 4), (2, 5), (2, 6)]
    x = arrange(nx.DiGraph(edges), np.ones((7, 2))).centres[:, 0]
    assert all((x[a] - x[c]) * (x[b] - x[d]) >= 0 for (a, b), (c, d) in combinations(edges, 2))


def table(model):
    return [
        [cell.text or "" for cell in row] for row in ElementTree.fromstring(model._repr_html_()).iter("tr")
    ]


def test_jupyter_shows_nodes_types_and_domains():
    model = coin()
    model.add_edge("toss", "<script>&")
    assert table(model) == [
        ["Node", "Parents", "Type", "States or range", "Roles"],
        ["p", "", "continuous", "[0, 1]", "latents"],
        ["toss", "p", "discrete", "H, T", ""],
        ["<script>&", "toss", "no CPD", "", ""],
    ]
    assert len(table(HybridBayesianNetwork(nx.path_graph(500, nx.DiGraph)))) == 61


def test_a_shifted_count_is_drawn_as_stairs_and_a_constant_as_a_stem():
    count = GaussianCPD("n", [20], 3)
    count.recording = Recording(unit=1.0)
    model = HybridBayesianNetwork({"n": [], "c": []})
    model.add_cpds(count, DeterministicCPD("c", lambda p: 2.5))
    ax = model.plot(do={"n": lambda n: n + 5})
    stems = [line for line in ax.lines if line.get_marker() == "o"]
    assert len(stems) == 2 and {"shifted", "2.5"} <= words(ax)


def test_a_sharp_posterior_has_its_box_to_itself():
    assert "0.502" in words(coin().plot({"p": pd.Interval(0.5, 0.505)}))
