"""Discrete versions of hybrid networks."""

import numpy as np
import pandas as pd
import pytest
import sympy
from pgmpy.inference import VariableElimination
from pgmpy.models import DiscreteBayesianNetwork
from scipy import stats

from pgmpy_motbf import DistributionCPD, HybridBayesianNetwork, MoTBFCPD
from pgmpy_motbf.bases import Recording
from tests.networks import LOOP, BruteForce, discrete_network, gaussian_network, random_network, sum_network
from tests.regressions import with_experts


def test_tables_are_the_probabilities_of_bins_given_bins():
    model, cuts = random_network(0, LOOP), {"x": [0.3], "y": [0.2, 0.7], "z": [0.5]}
    discrete = model.to_discrete({v: [0, *inner, 1] for v, inner in cuts.items()})
    assert type(discrete) is DiscreteBayesianNetwork and discrete.check_model()
    assert discrete.states["y"] == ["to_0p2", "from_0p2_to_0p7", "from_0p7"]
    assert discrete.graph["bins"]["y"]["from_0p2_to_0p7"] == pd.Interval(0.2, 0.7)
    brute = BruteForce.of(model, cuts=cuts)
    for cpd in discrete.cpds:
        joint = brute.posterior(*cpd.variables)
        for v in cpd.variables:
            codes = np.digitize(brute.nodes[v], cuts[v]) if v in cuts else brute.nodes[v]
            joint = np.tensordot(joint, np.eye(codes.max() + 1)[codes], (0, 0))
        assert cpd.values == pytest.approx(joint / joint.sum(axis=0))


def test_bins_are_equally_probable_by_default():
    inference = VariableElimination(random_network(1, LOOP).to_discrete(4))
    for node in "xy":
        assert inference.query([node]).values == pytest.approx([0.25] * 4)
    assert sum_network().to_discrete(3).check_model()


def test_three_continuous_parents():
    model = gaussian_network({"a": "", "b": "a", "c": "ab", "d": "abc"}, slope=0.3, cells=20)[0]
    assert VariableElimination(model.to_discrete(8)).query(["d"]).values == pytest.approx(
        [1 / 8] * 8, abs=3e-3
    )


def test_steps_are_kept_whole_and_an_atom_is_a_state():
    model = random_network(2, LOOP, {"x": Recording(0.25), "y": Recording(atoms=(0.0,))})
    discrete, exact = model.to_discrete(20), VariableElimination(model)
    assert [interval.right for interval in discrete.graph["bins"]["x"].values()] == [
        0,
        0.25,
        0.5,
        0.75,
        np.inf,
    ]
    x, y = (VariableElimination(discrete).query([node]) for node in "xy")
    assert x.values.cumsum() == pytest.approx(exact.query(["x"]).cdf(np.linspace(0, 1, 5)))
    assert y.get_value(y="exactly_0") == pytest.approx(exact.query(["y"]).pdf(0.0))
    assert y.values[1:] == pytest.approx([(1 - y.values[0]) / 20] * 20)


@pytest.mark.parametrize("filetype", ["bif", "xmlbif"])
def test_pgmpys_files_keep_the_states_and_tables(filetype, tmp_path):
    discrete, path = (
        gaussian_network({"a": "", "b": "a"})[0].to_discrete(4),
        str(tmp_path / f"model.{filetype}"),
    )
    discrete.save(path, filetype)
    loaded = DiscreteBayesianNetwork.load(path, filetype)
    assert loaded.states == discrete.states and loaded.get_cpds("b") == discrete.get_cpds("b")


def test_a_discrete_network_is_unchanged():
    stock = discrete_network(0)[0]
    discrete = HybridBayesianNetwork.from_pgmpy(stock).to_discrete()
    assert all(discrete.get_cpds(node) == stock.get_cpds(node) for node in stock)


@pytest.mark.parametrize(
    ("bins", "message"),
    [
        (0, "count"),
        (2.5, "count"),
        ({"x": [1, 0]}, "increasing"),
        ({"A": 2}, "discrete"),
        ({"q": 2}, "not a node"),
        ({"x": [0, 2, 3]}, "no possible value"),
    ],
)
def test_bad_bins_are_named(bins, message):
    with pytest.raises(ValueError, match=message):
        random_network(0, LOOP).to_discrete(bins)


@pytest.mark.parametrize("unit", [0.0, 0.25])
@pytest.mark.parametrize("bins", [3, [0, 0.5, 1]])
def test_each_value_is_in_one_bin(unit, bins):
    model = random_network(2, LOOP, {"y": Recording(unit, atoms=(0.0, 0.5))})
    discrete, exact = model.to_discrete({"y": bins}), VariableElimination(model).query(["y"])
    intervals = list(discrete.graph["bins"]["y"].values())
    assert {sum(y in interval for interval in intervals) for y in np.linspace(0, 1, 5)} == {1}
    ends = [interval.right - 1e-5 * interval.open_right for interval in intervals]
    masses = VariableElimination(discrete).query(["y"]).values
    assert masses.cumsum() == pytest.approx(exact.cdf(ends), abs=1e-4)


def test_a_regression_is_binned_as_its_draws_are():
    model = HybridBayesianNetwork([("u", "y")])
    model.add_cpds(DistributionCPD("u", stats.uniform(-2, 4)), with_experts("y", "u"))
    edges = {"u": [-np.inf, -1, 0.5, np.inf], "y": [-np.inf, -0.5, 1, 3, np.inf]}
    rows = model.simulate(100_000, seed=0)
    counted = pd.crosstab(*(pd.cut(rows[v], edges[v]) for v in "yu"), normalize="columns")
    assert model.to_discrete(edges).get_cpds("y").values == pytest.approx(counted.to_numpy(), abs=0.01)


def test_a_bin_that_the_prior_rules_out_still_has_a_distribution():
    x, y = sympy.symbols("x y")
    model, unit = HybridBayesianNetwork([("x", "y")]), {"x": (0, 1), "y": (0, 1)}
    model.add_cpds(
        MoTBFCPD.from_sympy("x", sympy.Piecewise((2, x < 0.5), (0, True)), domains={"x": (0, 1)}),
        MoTBFCPD.from_sympy("y", 1 + x * (2 * y - 1), ["x"], unit),
    )
    table = model.to_discrete(dict.fromkeys(unit, (0, 0.5, 1))).get_cpds("y").values
    assert table[1] == pytest.approx(0.5 + np.array([0.25, 0.75]) / 4)


def test_a_count_gets_the_bins_that_are_asked_for_and_no_impossible_one():
    model = HybridBayesianNetwork()
    model.add_nodes_from(["many", "few"])
    model.add_cpds(DistributionCPD("many", stats.poisson(20)), DistributionCPD("few", stats.binom(4, 0.3)))
    discrete = model.to_discrete({"many": 3})
    wanted = np.diff(stats.poisson(20).cdf([-1, 18, 22, np.inf]))
    assert discrete.get_cpds("many").values == pytest.approx(wanted, abs=1e-6)
    assert discrete.get_cpds("few").values == pytest.approx(stats.binom(4, 0.3).pmf(range(5)))
