"""pgmpy's ways of building, editing and sampling a model, on models that have continuous nodes."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sympy
from pgmpy.causal_discovery import GES
from pgmpy.factors.continuous import LinearGaussianCPD
from pgmpy.factors.discrete import DiscreteFactor, TabularCPD
from pgmpy.inference import VariableElimination
from pgmpy.models import DiscreteBayesianNetwork
from scipy import sparse, stats

from pgmpy_motbf import (
    DistributionCPD,
    GaussianCPD,
    HybridBayesianNetwork,
    HybridEM,
    HybridEstimator,
    MoTBFCPD,
    MoTBFFactor,
    handover,
)

x, z = sympy.symbols("x z")
COIN = {"a": [0, 1]}


def coin(heads=0.8, name="a"):
    return TabularCPD(name, 2, [[1 - heads], [heads]])


def ramps():
    return MoTBFCPD.from_sympy("x", {0: 2 * x, 1: 1}, ["a"], {"x": (0, 1)}, COIN)


def gaussian():
    return GaussianCPD("x", [[0], [3]], [1, 2], state_names=COIN)


@pytest.fixture
def chain():
    model = HybridBayesianNetwork([("a", "x"), ("x", "y")])
    model.add_cpds(coin(), gaussian(), LinearGaussianCPD("y", [1, 2], 0.1, ["x"]))
    return model


def test_a_cpd_is_averaged_over_a_parent():
    mixed = ramps().marginalize(["a"], inplace=False)
    assert mixed.is_valid_cpd() and mixed.pdf(0.2) == pytest.approx((0.4 + 1) / 2)
    tilted = MoTBFCPD.from_sympy("x", 1 + z**2 * (2 * x - 1) / 4, ["z"], {"x": (0, 1), "z": (0, 2)})
    tilted.marginalize(["z"])
    assert tilted.is_valid_cpd() and tilted.pdf(1.0) == pytest.approx(4 / 3)
    normals = gaussian().marginalize(["a"], inplace=False)
    assert normals.cdf(1.0) == pytest.approx(stats.norm([0, 3], [1, 2]).cdf(1.0).mean(), abs=2e-3)
    with pytest.raises(ValueError, match="inplace=False"):
        gaussian().marginalize(["a"])


@pytest.mark.parametrize("method", ["auto", "bspline", "gaussian"])
def test_a_learned_cpd_is_averaged_over_the_range_of_its_rows(method):
    rng = np.random.default_rng(0)
    parent = rng.uniform(0, 4, 400)
    data = pd.DataFrame({"z": parent, "x": rng.normal(parent, 0.5)})
    cpd = HybridBayesianNetwork([("z", "x")]).fit(data, HybridEstimator(method)).get_cpds("x")
    mixed = cpd.marginalize(["z"], inplace=False)
    assert mixed.is_valid_cpd()
    assert (mixed.mean(), mixed.std()) == pytest.approx((2, (16 / 12 + 0.25) ** 0.5), abs=0.2)


@pytest.mark.parametrize("build", [ramps, gaussian])
def test_a_table_combines_with_a_density_on_either_side(build):
    cpd, at = build(), {"a": 1, "x": 0.25}
    density = cpd.get_value(**at)
    for table in coin(), coin().to_factor():
        found = [
            result.pdf(at) for result in (table * cpd, cpd * table, table + cpd, cpd + table, cpd / table)
        ]
        expected = [0.8 * density] * 2 + [0.8 + density] * 2 + [density / 0.8]
        assert found == pytest.approx(expected, abs=2e-3 if build is gaussian else 1e-12)
        with pytest.raises(ValueError, match=r"continuous \['x'\]. Pass inplace=False"):
            table.product(cpd)
        assert table.values.tolist() == coin().values.tolist()


def test_a_table_takes_in_a_factor_that_has_become_discrete():
    table = coin().to_factor()
    table.product(ramps().reduce([("x", 0.25)], inplace=False))
    assert table == DiscreteFactor(["a"], [2], [0.1, 0.8])


def test_division_is_refused_where_it_leaves_no_polynomial():
    never = DiscreteFactor(["a"], [2], [0, 1])
    assert (ramps() * never / never).pdf({"a": [0, 1], "x": 0.5}).tolist() == [0, 1]
    for divisor, cause in (never, "is zero"), (ramps(), "ratio"), (coin(name="b"), "'b'"):
        with pytest.raises(ValueError, match=cause):
            ramps() / divisor


def test_a_table_can_be_read_even_if_it_is_no_distribution():
    assert MoTBFCPD.from_sympy("a", {0: -1, 1: 2}, state_names=COIN).values.tolist() == [-1, 2]
    assert ramps().marginalize(["x", "a"], inplace=False).values == pytest.approx(1)


def test_a_factor_has_an_identity_and_knows_whether_it_is_a_cpd():
    factor = ramps().to_factor()
    assert factor * factor.identity_factor() == factor
    assert factor.is_valid_cpd() and not (2 * factor).is_valid_cpd()


ADJACENCY = np.array([[0, 1, 1], [0, 0, 0], [0, 0, 0]])


@pytest.mark.parametrize(
    "graph",
    [
        {("t", 0): [("t", 1)], "alone": []},
        {"a": {"b": {}}},
        ADJACENCY,
        sparse.csr_array(ADJACENCY),
        pd.DataFrame(ADJACENCY, list("abc"), list("abc")),
        pd.DataFrame({"source": ["a", "b"], "target": ["b", "c"], "weight": 1}),
        DiscreteBayesianNetwork([("a", "b")]).edges,
    ],
)
def test_a_graph_is_read_as_pgmpy_reads_it(graph):
    ours, stock = HybridBayesianNetwork(graph), DiscreteBayesianNetwork(graph)
    assert (set(ours), set(ours.edges)) == (set(stock), set(stock.edges)) and ours.edges


@pytest.mark.parametrize(
    ("graph", "cause"),
    [
        ({"a": ["b"], "b": ["a"]}, "loop"),
        ({"a": 1}, "list of children"),
        (pd.DataFrame({"a": [1]}), "square"),
    ],
)
def test_a_bad_graph_is_named(graph, cause):
    with pytest.raises(ValueError, match=cause):
        HybridBayesianNetwork(graph)


def test_ready_made_networks_are_hybrid_and_whole():
    for model in (
        HybridBayesianNetwork.get_random(4, seed=0),
        HybridBayesianNetwork.from_dagitty("dag { a -> b [beta=2] }"),
    ):
        assert type(model) is HybridBayesianNetwork and model.check_model()
    assert model.get_cpds("b").beta.tolist() == [0, 2]
    model.get_random_cpds(3, inplace=True)
    assert model.get_cardinality() == {"a": 3, "b": 3}


def test_editing_the_list_of_cpds_edits_the_model(chain):
    cpds = chain.cpds
    assert cpds.pop(0) == coin() and chain.get_cpds("a") is None
    chain.remove_cpds("y")
    cpds.append(coin(0.5))
    assert [cpd.variable for cpd in chain.cpds] == [cpd.variable for cpd in cpds] == ["x", "a"]
    chain.cpds += [LinearGaussianCPD("y", [0, 1], 1, ["x"])]
    chain.get_cpds()[1] = coin(0.25)
    assert VariableElimination(chain).query(["y"]).mean() == pytest.approx(0.75, abs=1e-3)
    before = chain.copy()
    with pytest.raises(ValueError, match="'q' is not a node"):
        chain.cpds.extend([coin(), coin(name="q")])
    assert chain == before and type(pickle.loads(pickle.dumps(chain.cpds))) is list


def test_a_table_of_rounded_thirds_answers_as_in_pgmpy():
    stock = DiscreteBayesianNetwork([("a", "b")])
    stock.add_cpds(
        TabularCPD("a", 3, [[0.33]] * 3), TabularCPD("b", 2, [[0.5, 0.2, 0.9], [0.51, 0.8, 0.1]], ["a"], [3])
    )
    ours = HybridBayesianNetwork.from_pgmpy(stock)
    for target, evidence in ("a", {"b": 1}), ("b", {}):
        found, expected = (VariableElimination(m).query([target], evidence).values for m in (ours, stock))
        assert found == pytest.approx(expected / expected.sum(), abs=1e-12)
    assert ours.simulate(20_000, seed=0)["a"].value_counts(normalize=True).tolist() == pytest.approx(
        [1 / 3] * 3, abs=0.01
    )
    ours.add_cpds(TabularCPD("a", 3, [[0.32]] * 3))
    with pytest.raises(ValueError, match="not normalised"):
        ours.check_model()


def test_a_virtual_intervention_samples_as_in_pgmpy():
    stock = DiscreteBayesianNetwork([("a", "b")])
    stock.add_cpds(coin(), TabularCPD("b", 2, [[0.9, 0.5], [0.1, 0.5]], ["a"], [2]))
    found, expected = (
        pd.crosstab(rows["a"], rows["b"], normalize=True).to_numpy()
        for model in (HybridBayesianNetwork.from_pgmpy(stock), stock)
        for rows in [model.simulate(5000, None, None, None, [coin(0.9, "b")], seed=0, show_progress=False)]
    )
    assert found == pytest.approx(expected, abs=0.025)


def test_a_virtual_intervention_reweighs_a_density_and_not_its_parent():
    model = HybridBayesianNetwork([("a", "x")])
    model.add_cpds(coin(0.5), ramps())
    rows = model.simulate(20_000, virtual_intervention=[MoTBFFactor.from_sympy(x, {"x": (0, 1)})], seed=0)
    # The density is proportional to x * (x + 1/2).
    assert (rows["x"].mean(), (rows["a"] == 1).mean()) == pytest.approx((5 / 7, 0.5), abs=0.01)


def test_cells_go_missing_by_states_and_by_numbers(chain):
    by_state = TabularCPD("y*", 2, [[1, 0.25], [0, 0.75]], ["a"], [2])
    by_number = DistributionCPD("a*", lambda p: stats.bernoulli(stats.norm.cdf(p["x"])), ["x"])
    rows = chain.simulate(10_000, missing_prob=[by_state, by_number], return_full=True, seed=0)
    assert list(rows) == ["a", "x", "y", "a_full", "y_full"] and len(chain) == 3
    assert rows["y"].isna().groupby(rows["a_full"] == 1).mean().tolist() == pytest.approx([0, 0.75], abs=0.02)
    assert rows["a"].isna().mean() == pytest.approx(0.2 / 2 + 0.8 * stats.norm.cdf(3 / 5**0.5), abs=0.015)
    assert rows["y"].fillna(rows["y_full"]).equals(rows["y_full"])
    assert list(chain.simulate(missing_prob=by_state)) == ["a", "x", "y"]


def test_partial_samples_are_kept_and_drive_their_descendants(chain):
    given = pd.DataFrame({"x": np.linspace(-9, -8, 2000)})
    rows = chain.simulate(2000, partial_samples=given, seed=0)
    assert rows["x"].equals(given["x"]) and (rows["a"] == 1).mean() == pytest.approx(0.8, abs=0.03)
    assert (rows["y"] - 1 - 2 * rows["x"]).abs().max() < 0.5
    rows = chain.simulate(2, do={"x": 1.0}, partial_samples=pd.DataFrame({"a": [1, 0]}))
    assert rows[["a", "x"]].to_numpy().tolist() == [[1, 1], [0, 1]]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"missing_prob": coin()}, "with a star"),
        ({"missing_prob": 0.1}, "is a CPD"),
        ({"missing_prob": TabularCPD("x*", 3, [[0.2], [0.3], [0.5]])}, "two states"),
        ({"missing_prob": TabularCPD("x*", 2, [[1, 1], [0, 0]], ["q"], [2])}, "'q' is not a node"),
        ({"virtual_intervention": [ramps()]}, "one variable"),
        ({"virtual_intervention": [coin(name="q")]}, "'q' is not a node"),
        ({"partial_samples": pd.DataFrame({"x": [1.0, 2.0]})}, "2 rows"),
        ({"partial_samples": pd.DataFrame({"x": [np.nan]})}, "'x' with no value"),
        ({"partial_samples": pd.DataFrame({"a": [7]})}, "'a' cannot be 7"),
        ({"partial_samples": pd.DataFrame({"x": [1.0]}), "do": {"x": 0}}, "both"),
        ({"partial_samples": pd.DataFrame({"x": [1.0]}), "evidence": {"y": 0}}, r"evidence on \['y'\]"),
    ],
)
def test_bad_arguments_of_simulate_are_named(chain, arguments, cause):
    before = chain.copy()
    with pytest.raises((TypeError, ValueError), match=cause):
        chain.simulate(1, **arguments)
    assert chain == before


@pytest.mark.parametrize(
    "act",
    [
        lambda model: model.add_cpds(coin(), ramps()),
        lambda model: model.add_cpds(gaussian()),
        lambda model: model.add_cpds(DistributionCPD("a", stats.norm())),
        lambda model: model.fit(pd.DataFrame(), HybridEstimator()),
        lambda model: model.fit(pd.DataFrame(), estimator=HybridEM()),
        lambda model: HybridBayesianNetwork.load("model.bif"),
    ],
)
def test_a_discrete_network_points_to_from_pgmpy(act):
    stock = DiscreteBayesianNetwork([("a", "x")])
    with pytest.raises((TypeError, ValueError), match="from_pgmpy"):
        act(stock)
    assert not stock.cpds


def test_only_public_methods_are_wrapped_and_only_once():
    stock = GES.fit.__wrapped__
    handover.install()
    assert GES.fit.__wrapped__ is stock and not hasattr(GES._fit, "__wrapped__")
