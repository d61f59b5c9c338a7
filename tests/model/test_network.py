import copy
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import sympy
from pgmpy.factors.discrete import TabularCPD
from pgmpy.inference import VariableElimination
from pgmpy.models import DiscreteBayesianNetwork
from pgmpy.parameter_estimator import DiscreteMLE
from scipy import stats
from sklearn.datasets import load_iris

from pgmpy_motbf import DistributionCPD, GaussianCPD, HybridBayesianNetwork, HybridEstimator, MoTBFCPD
from pgmpy_motbf.__main__ import main

x, z = sympy.symbols("x z")
UNIT = {"x": (0, 1), "z": (0, 1)}


@pytest.fixture(scope="module")
def iris():
    data = load_iris(as_frame=True)
    frame = data.data.set_axis(["sepal", "a", "petal", "b"], axis=1)
    return frame.assign(species=data.target_names[data.target])


@pytest.fixture
def fitted(iris):
    return HybridBayesianNetwork([("species", "petal"), ("petal", "sepal")]).fit(iris)


def test_the_quick_start_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    main()
    assert "versicolor" in capsys.readouterr().out and (tmp_path / "quickstart.png").stat().st_size > 5000


def by_hand(child):
    model = HybridBayesianNetwork([("z", "x")])
    model.add_cpds(MoTBFCPD.from_sympy("z", 1, domains={"z": (0, 1)}), child)
    return model


@pytest.mark.parametrize(
    ("child", "cause"),
    [
        (lambda: MoTBFCPD.from_sympy("x", 1 + 3 * z * (2 * x - 1), ["z"], UNIT), "'x' is negative"),
        # Negative only within 0.001 of one point.
        (
            lambda: MoTBFCPD.from_sympy("x", 12.0001 * ((x - 0.5) ** 2 - 1 / 12) + 1, ["z"], UNIT),
            "'x' is negative",
        ),
        (lambda: MoTBFCPD.from_sympy("x", x + z, ["z"], UNIT), "'x' is not normalised"),
        (lambda: MoTBFCPD.from_sympy("x", 1, [], {"x": (0, 1)}), r"parents in the graph are \['z'\]"),
        (lambda: MoTBFCPD.from_sympy("x", 1, ["z"], {"x": (0, 1), "z": (0, 0.5)}), "does not cover"),
        (lambda: TabularCPD("x", 2, [[0.5, 0.5]] * 2, ["z"], [2]), "'z' states, but it is continuous"),
    ],
)
def test_check_model_names_the_cpd_at_fault(child, cause):
    with pytest.raises(ValueError, match=cause):
        by_hand(child()).check_model()


def test_a_density_that_touches_zero_is_accepted():
    assert by_hand(MoTBFCPD.from_sympy("x", 12 * (x - sympy.S.Half) ** 2, ["z"], UNIT)).check_model()


def test_a_continuous_node_joins_a_pgmpy_model_with_states_matched_by_name():
    stock = DiscreteBayesianNetwork()
    stock.add_node("a")
    stock.add_cpds(TabularCPD("a", 2, [[0.2], [0.8]], state_names={"a": ["on", "off"]}))
    model = HybridBayesianNetwork.from_pgmpy(stock)
    model.add_edge("a", "x")
    shapes = {"off": 1, "on": 2 * x}
    model.add_cpds(MoTBFCPD.from_sympy("x", shapes, ["a"], {"x": (0, 1)}, {"a": ["off", "on"]}))
    assert VariableElimination(model).query(["a"], {"x": 1.0}).get_value(a="on") == pytest.approx(1 / 3)
    assert list(stock) == ["a"]
    model.add_cpds(MoTBFCPD.from_sympy("x", {"up": 1, "on": 1}, ["a"], {"x": (0, 1)}, {"a": ["up", "on"]}))
    with pytest.raises(ValueError, match="gives its parent 'a' the states"):
        model.check_model()


def test_an_inference_object_sees_later_edits():
    model = HybridBayesianNetwork()
    model.add_node("a")
    model.add_cpds(cpd := TabularCPD("a", 2, [[0.2], [0.8]]))
    inference = VariableElimination(model)
    inference.query(["a"])
    cpd.values[:] = [0.6, 0.4]
    assert inference.query(["a"]).values.tolist() == [0.6, 0.4]
    model.add_node("b")
    with pytest.raises(ValueError, match="No CPD associated with 'b'"):
        inference.query(["a"])


def test_a_continuous_parent_of_a_thousand_children_has_its_beta_posterior():
    model = HybridBayesianNetwork([("z", child) for child in range(1000)])
    toss = MoTBFCPD.from_sympy(0, {0: 1 - z, 1: z}, ["z"], {"z": (0, 1)}, {0: [0, 1]}).terms[0]
    model.add_cpds(MoTBFCPD.from_sympy("z", 1, domains={"z": (0, 1)}))
    model.add_cpds(*(MoTBFCPD(n, [type(toss)((n, "z"), toss.axes, toss.coefs)]) for n in range(1000)))
    posterior = VariableElimination(model).query(["z"], {n: int(n < 300) for n in range(1000)})
    truth, q = stats.beta(301, 701), np.array([1e-6, 0.1, 0.5, 0.999])
    np.testing.assert_allclose(posterior.ppf(q), truth.ppf(q), rtol=1e-9)
    np.testing.assert_allclose(posterior.pdf(truth.ppf(q)), truth.pdf(truth.ppf(q)), rtol=1e-8)
    np.testing.assert_allclose(posterior.cdf(truth.ppf(q)), q, rtol=1e-8)


@pytest.mark.parametrize(
    ("act", "cause"),
    [
        (lambda m, d: m.add_edge("sepal", "species"), "loop"),
        (lambda m, d: m.add_edges_from([("sepal", "new"), ("new", "petal")]), "loop"),
        (lambda m, d: m.fit(d.iloc[:0]), "no rows|empty"),
        (lambda m, d: m.fit(d.drop(columns="petal")), "'petal'"),
        (lambda m, d: m.fit(d.assign(sepal=d.sepal.replace(5.1, np.inf))), "'sepal'.*inf"),
        (lambda m, d: m.fit(d, HybridEstimator(method="magic")), "Unknown method 'magic'"),
        (lambda m, d: m.fit(d, HybridEstimator(discrete=["sepel"])), "'sepel'"),
        (lambda m, d: m.fit(d, DiscreteMLE()), "state of every value"),
        (lambda m, d: m.fit_update(d.assign(species="rose")), "'rose'"),
        (lambda m, d: m.add_cpds(TabularCPD("species", 1, [[1]]), TabularCPD("q", 1, [[1]])), "'q'"),
        (lambda m, d: m.log_likelihood(d.drop(columns="petal")), "no column for"),
        (lambda m, d: m.predict_probability(d), "No discrete variable is missing"),
        (lambda m, d: m.predict_probability(d, ["petal"]), "use `predict_interval`"),
        (lambda m, d: m.predict_interval(d, 90, ["petal"]), "`coverage` is a probability"),
        (lambda m, d: VariableElimination(m).query(["mass"]), "'mass' is not a node"),
        (lambda m, d: VariableElimination(m).query(["petal"], {"species": "rose"}), "'rose' is not a state"),
        (lambda m, d: VariableElimination(m).query(["petal"], {"sepal": np.inf}), "finite"),
        (lambda m, d: VariableElimination(m).query(["petal"], {"sepal": 1e6}), "'sepal'.*zero density"),
    ],
)
def test_bad_input_names_its_cause_and_leaves_the_model_alone(fitted, iris, act, cause):
    before = fitted.copy()
    with pytest.raises(ValueError, match=cause):
        act(fitted, iris)
    assert fitted == before and fitted.check_model()


def test_a_cycle_is_refused_at_construction():
    with pytest.raises(ValueError, match="'a' -> 'b' -> 'c' -> 'a'"):
        HybridBayesianNetwork([("a", "b"), ("b", "c"), ("c", "a")])


def test_copies_are_equal_and_independent_and_hold_no_training_rows(fitted, iris):
    for twin in fitted.copy(), copy.deepcopy(fitted), pickle.loads(pickle.dumps(fitted)):
        assert twin == fitted and twin.log_likelihood(iris) == fitted.log_likelihood(iris)
        assert "motbf_memory" not in twin.__networkx_cache__
        twin.remove_node("petal")
        assert twin != fitted and [cpd.variable for cpd in twin.cpds] == ["species"]
    assert fitted != fitted.copy().fit(iris[::2])


def test_pgmpys_own_estimator_fits_a_discrete_table():
    data = pd.DataFrame({"a": list("xxxy"), "b": list("uuvv")})
    model = HybridBayesianNetwork([("a", "b")]).fit(data, DiscreteMLE())
    assert model.get_cpds("b") == DiscreteBayesianNetwork([("a", "b")]).fit(data).get_cpds("b")


def test_importing_fitting_and_asking_load_no_heavy_library_and_warn_of_nothing():
    script = """
import sys
from pgmpy_motbf import HybridBayesianNetwork, VariableElimination
from sklearn.datasets import load_iris
model = HybridBayesianNetwork([("target", "petal width (cm)")]).fit(load_iris(as_frame=True).frame)
VariableElimination(model).query(["petal width (cm)"]).ppf(0.5)
print([name for name in ("sympy", "cvxpy", "matplotlib.pyplot", "pgmpy_motbf.plotting") if name in sys.modules])
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert (run.stdout.strip(), run.stderr) == ("[]", "")


def test_a_copy_has_edge_weights_of_its_own():
    model = HybridBayesianNetwork()
    model.add_edge("a", "b", weight=0.7)
    twin = model.copy()
    model.edges["a", "b"]["weight"] = 0.1
    assert twin.edges["a", "b"]["weight"] == 0.7


def test_a_copy_shares_no_table_and_no_role_but_keeps_its_nodes():
    node = object()
    model = HybridBayesianNetwork([(node, "b")], latents=["b"])
    model.add_cpds(TabularCPD(node, 2, [[0.2], [0.8]]))
    twin = model.copy()
    assert twin == model
    model.get_cpds(node).values[:] = 0.5
    model.with_role("outcomes", "b", inplace=True)
    assert twin.get_cpds(node).values.tolist() == [0.2, 0.8] and not twin.outcomes


def test_a_model_is_checked_again_only_after_an_edit():
    model = HybridBayesianNetwork([("a", "x"), ("x", "y")])
    coin, line = TabularCPD("a", 2, [[0.2], [0.8]]), GaussianCPD("y", [0, 1], 1, ["x"])
    model.add_cpds(coin, DistributionCPD("x", lambda p: stats.norm(p["a"]), ["a"]), line)
    for edit in (
        lambda: coin.state_names["a"].reverse(),
        lambda: setattr(model.get_cpds("x"), "fn", lambda p: stats.norm(2 * p["a"])),
        lambda: setattr(line, "std", 2.0),
        lambda: setattr(model, "tolerance", 1e-3),
    ):
        before = model._network()
        assert model._network() is before
        edit()
        assert model._network() is not before


def test_a_fit_that_gives_no_valid_model_is_not_taken():
    class Careless(DiscreteMLE):
        def fit(self, *args, **kwargs):
            super().fit(*args, **kwargs)
            self.parameters_[0].values *= 2

    data = pd.DataFrame({"a": list("xxxy"), "b": list("uuvv")})
    model = HybridBayesianNetwork([("a", "b")]).fit(data)
    before = model.copy()
    with pytest.raises(ValueError, match="not normalised"):
        model.fit(data, Careless())
    with pytest.raises(ValueError, match="drop the rows with empty cells"):
        model.fit(data.replace("y", None), DiscreteMLE())
    assert model == before


def test_an_update_after_an_edit_does_not_go_back_to_the_rows_of_the_fit():
    data = pd.DataFrame({"z": np.random.default_rng(0).normal(size=200)})
    model = HybridBayesianNetwork({"z": []}).fit(data)
    model.cpds = [model.copy().fit(data + 50).get_cpds("z")]
    model.fit_update(data + 50)
    assert VariableElimination(model).query(["z"]).mean() == pytest.approx(50, abs=0.2)
