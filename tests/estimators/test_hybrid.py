import numpy as np
import pandas as pd
import pytest
import sympy
from pgmpy.factors.continuous import LinearGaussianCPD
from pgmpy.models import DiscreteBayesianNetwork
from scipy import stats

from pgmpy_motbf import HybridBayesianNetwork, HybridEstimator, MoTBFCPD, VariableElimination


def line(rows, seed=0):
    rng = np.random.default_rng(seed)
    z, kind = rng.normal(size=rows), rng.integers(2, size=rows)
    return pd.DataFrame(
        {"z": z, "kind": np.array(["a", "b"])[kind], "x": z + 2 * kind + 0.5 * rng.normal(size=rows)}
    )


EDGES = [("z", "x"), ("kind", "x")]


@pytest.mark.parametrize(
    ("method", "basis"),
    [
        ("gaussian", "polynomial"),
        ("bspline", "polynomial"),
        ("split", "exponential"),
        ("least_squares", "polynomial"),
    ],
)
def test_every_method_fits_a_network(method, basis):
    model = HybridBayesianNetwork(EDGES).fit(line(300), HybridEstimator(method, basis))
    test = line(500, seed=1).query("z.abs() < 1.5 and -2 < x < 4")
    # The truth tells the kinds apart in 98% of rows, and x alone in 85%.
    assert (model.predict(test[["z", "x"]]).kind == test.kind).mean() > 0.9


def test_a_prior_counts_as_its_rows():
    data, model = line(100)[["z"]], HybridBayesianNetwork()
    model.add_node("z")
    model.fit(data, HybridEstimator(priors={"z": stats.norm(4, 1)}, equivalent_sample_size=300))
    assert model.get_cpds("z").mean() == pytest.approx(0.75 * 4 + 0.25 * data.z.mean(), abs=0.05)


def test_a_sensor_is_learned_from_its_own_columns_and_joins_an_experts_model():
    expert = DiscreteBayesianNetwork.get_random(n_nodes=4, edge_prob=0.7, n_states=3, seed=0)
    model = HybridBayesianNetwork.from_pgmpy(expert)
    model.add_edge("X_1", "sensor")
    # The small table never shows state 1.
    states = np.tile([0, 2], 40)
    table = pd.DataFrame({"X_1": states, "sensor": np.random.default_rng(0).normal(3 * states)})
    model.fit(table, HybridEstimator(fixed=list(expert)))
    assert all(model.get_cpds(cpd.variable) == cpd for cpd in expert.cpds)
    assert model.get_cpds("sensor").state_names == {"X_1": [0, 1, 2]}
    assert VariableElimination(model).query(["sensor"], {"X_1": 2}).mean() == pytest.approx(6, abs=0.4)


def test_learned_nodes_fit_between_fixed_continuous_ones():
    data, model = line(200), HybridBayesianNetwork([*EDGES, ("x", "alarm")])
    share = (sympy.Symbol("x") + 10) / 20
    alarm = MoTBFCPD.from_sympy("alarm", {0: 1 - share, 1: share}, ["x"], {"x": (-10, 10)}, {"alarm": [0, 1]})
    model.add_cpds(LinearGaussianCPD("z", [0.0], 100.0), alarm)
    model.fit(data, HybridEstimator(fixed=["z", "alarm"]))
    assert model.domains["x"] == (-10, 10)
    answer = VariableElimination(model).query(["alarm"], {"z": 1.0, "kind": "b"})
    assert answer.values[1] == pytest.approx(0.65, abs=0.01)
