"""Updates, against pgmpy's and against one fit to all the rows."""

import pickle

import numpy as np
import pandas as pd
import pytest
from pgmpy.factors.discrete import TabularCPD
from pgmpy.models import DiscreteBayesianNetwork
from pgmpy.parameter_estimator import DiscreteMLE

from pgmpy_motbf import ExtrapolationWarning, HybridBayesianNetwork, HybridEM, HybridEstimator
from pgmpy_motbf.data import read_table
from pgmpy_motbf.estimators.summaries import joined, regenerate, summarise
from tests.estimators.test_hybrid import EDGES, line


@pytest.fixture(params=["kept", "copied", "pickled", "saved"])
def carried(request, tmp_path):
    def saved(model):
        model.save(tmp_path / "model.motbf")
        return HybridBayesianNetwork.load(tmp_path / "model.motbf")

    ways = {
        "kept": lambda m: m,
        "copied": lambda m: m.copy(),
        "pickled": lambda m: pickle.loads(pickle.dumps(m)),
    }
    return ways.get(request.param, saved)


def wave(rows, rng):
    x = rng.gamma(2, size=rows)
    return pd.DataFrame({"x": x, "y": rng.normal(2 * np.sin(x), 0.3)})


def test_a_discrete_update_is_pgmpys():
    stock = DiscreteBayesianNetwork.get_random(n_nodes=4, edge_prob=0.7, n_states=2, seed=0)
    for cpd in stock.cpds:
        # pgmpy's update takes the parents to be in sorted order.
        if len(cpd.variables) > 2:
            cpd.reorder_parents(sorted(cpd.variables[1:]))
    model, data = HybridBayesianNetwork.from_pgmpy(stock), stock.simulate(50, seed=1, show_progress=False)
    stock.fit_update(data, n_prev_samples=20)
    model.fit_update(data, n_prev_samples=20)
    assert all(model.get_cpds(cpd.variable).__eq__(cpd, atol=1e-12) for cpd in stock.cpds)


def test_updates_in_batches_match_one_fit_though_each_passes_the_last_range():
    train, test = line(500).sort_values("z"), line(2000, seed=1)
    model = HybridBayesianNetwork(EDGES).fit(train[:100])
    for start in range(100, 500, 100):
        model.fit_update(train[start : start + 100], n_prev_samples=start)
    whole = HybridBayesianNetwork(EDGES).fit(train)
    assert model.score_samples(test).mean() == pytest.approx(whole.score_samples(test).mean(), abs=0.01)


def test_a_stored_model_is_updated_and_keeps_its_settings():
    model = HybridBayesianNetwork(EDGES).fit(line(600), HybridEstimator("gaussian", domains={"z": (-9, 9)}))
    model, more = pickle.loads(pickle.dumps(model)), line(200, seed=1)
    before = model.get_cpds("z").mean()
    model.fit_update(more.assign(z=more.z + 4), n_prev_samples=600)
    assert model.get_cpds("z").mean() == pytest.approx(0.75 * before + 0.25 * (more.z.mean() + 4), abs=0.03)
    assert model.domains["z"] == (-9, 9) and model.get_cpds("x").details["method"] == "gaussian"


def test_a_few_rows_count_as_few(carried):
    rng = np.random.default_rng(0)
    model = carried(HybridBayesianNetwork([("x", "y")]).fit(wave(1500, rng)))
    model.fit_update(wave(5, rng))
    assert model.get_cpds("y").reduce({"x": 2.0}, inplace=False).std() == pytest.approx(0.3, abs=0.04)
    assert model.nodes["y"]["fit"]["rows"] == 1505


def test_a_table_is_updated_by_the_rows_that_each_of_its_columns_has_seen(carried):
    first = pd.DataFrame({"a": [0] * 900 + [1] * 100, "b": [0, 1] * 450 + [0] * 90 + [1] * 10})
    model = carried(HybridBayesianNetwork([("a", "b")]).fit(first, DiscreteMLE()))
    model.fit_update(pd.DataFrame({"a": [1] * 100, "b": 1}))
    assert model.get_cpds("a").values[1] == pytest.approx(200 / 1100)
    assert model.get_cpds("b").values[1] == pytest.approx([0.5, 110 / 200], abs=0.015)


def test_fixed_cpds_stay_and_need_no_column(carried):
    model = HybridBayesianNetwork([("cause", "kind"), ("kind", "x")])
    names = {"kind": ["a", "b"], "cause": [0, 1]}
    expert = [
        TabularCPD("cause", 2, [[0.9], [0.1]]),
        TabularCPD("kind", 2, [[0.99, 0.7], [0.01, 0.3]], ["cause"], [2], names),
    ]
    model.add_cpds(*expert)
    model = carried(model.fit(line(200), HybridEstimator(fixed=["cause", "kind"])))
    for seed in 1, 2:
        model.fit_update(line(200, seed).eval("x = x + 3"))
    assert all(model.get_cpds(cpd.variable) == cpd for cpd in expert)
    assert model.get_cpds("x").reduce({"kind": "b"}, inplace=False).mean() == pytest.approx(4, abs=0.2)


def test_tied_cpds_stay_tied(carried):
    pair, model = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 2))), HybridBayesianNetwork()
    model.add_nodes_from(pair)
    model = carried(model.fit(pair, HybridEstimator(tied=[[0, 1]])))
    model.fit_update(pair + np.array([0, 2]))
    assert (
        model.get_cpds(0).mean()
        == model.get_cpds(1).mean()
        == pytest.approx(pair.mean().mean() + 0.5, abs=0.05)
    )


def test_a_spherical_mixture_stays_one(carried):
    rng = np.random.default_rng(0)
    points = pd.DataFrame(rng.normal(size=(400, 2)) * [1, 2] + 12 * rng.integers(2, size=(400, 1)))
    model = HybridBayesianNetwork([("c", 0), ("c", 1)], latents={"c"})
    model = carried(model.fit(points[:200], HybridEM(method="gaussian", shared_variance=[0, 1])))
    model.fit_update(points[200:])
    sds = [model.get_cpds(node).reduce({"c": 0}, inplace=False).std() for node in points]
    assert sds[0] == pytest.approx(sds[1], rel=0.01) and sds[0] == pytest.approx(2.5**0.5, rel=0.1)


@pytest.mark.parametrize("seed", range(2))
def test_a_model_that_is_stored_between_updates_gains_the_detail_of_all_its_rows(seed):
    rng = np.random.default_rng(seed)
    parts, test = [wave(200, rng) for _ in range(6)], wave(4000, rng)
    model = HybridBayesianNetwork([("x", "y")]).fit(parts[0])
    for part in parts[1:]:
        model = pickle.loads(pickle.dumps(model))
        model.fit_update(part)
    whole = HybridBayesianNetwork([("x", "y")]).fit(pd.concat(parts))
    assert model.score_samples(test).mean() == pytest.approx(whole.score_samples(test).mean(), abs=0.04)


@pytest.mark.parametrize("stored", [False, True])
def test_an_atom_outlives_an_update_whatever_the_earlier_rows_are_worth(stored):
    rain, model = (
        pd.DataFrame({"x": np.random.default_rng(0).normal(size=610).clip(0)}),
        HybridBayesianNetwork(),
    )
    model.add_node("x")
    model.fit(rain[10:])
    model = model.copy() if stored else model
    model.fit_update(rain[:10], n_prev_samples=777.5)
    assert model.get_cpds("x").cdf(0) == pytest.approx((rain.x == 0).mean(), abs=0.01)


def test_rows_made_from_a_summary_have_the_moments_but_not_the_values_of_the_real_ones():
    data = line(600).eval("z = 1e6 + z")
    family = read_table(data, data.columns).family("x", ["z", "kind"])
    summary = summarise(family, 600)
    made = regenerate(summary, family, np.random.default_rng(0))
    real, found = (np.array([column.values for column in rows.columns]) for rows in (family, made))
    assert summary["weights"].min() >= 6 and made.weights.sum() == pytest.approx(600)
    np.testing.assert_allclose(np.cov(found), np.cov(real), atol=0.01)
    assert not np.isin(found[0], real[0]).any()


@pytest.mark.parametrize("gaps", [False, True])
def test_no_pickle_or_file_holds_the_rows(gaps, tmp_path):
    data, estimator = line(300), HybridEstimator()
    model = HybridBayesianNetwork(EDGES).fit(data.mask((data == data.z[0]) & gaps), estimator)
    model.save(tmp_path / "model.motbf")
    stored = pickle.dumps((estimator, model)) + (tmp_path / "model.motbf").read_bytes()
    # A CPD knows the range of its data.
    assert {x for x in data.x.to_numpy() if x.tobytes() in stored} <= {data.x.min(), data.x.max()}


def test_a_file_without_a_record_of_its_fit_is_updated():
    model = HybridBayesianNetwork(EDGES).fit(line(300)).copy()
    for node in model:
        del model.nodes[node]["fit"]
        getattr(model.get_cpds(node), "details", {}).pop("summary", None)
    before, more = model.get_cpds("z").mean(), line(100, seed=1).eval("z = z + 2")
    model.fit_update(more)
    assert model.get_cpds("z").mean() == pytest.approx((before + more.z.mean()) / 2, abs=0.05)


@pytest.mark.parametrize("method", ["auto", "gaussian"])
def test_an_update_knows_the_range_of_the_real_rows(method, tmp_path):
    x = np.linspace(1, 9, 300)
    data = pd.DataFrame({"x": x, "y": np.random.default_rng(0).normal(x)})
    HybridBayesianNetwork([("x", "y")]).fit(data, HybridEstimator(method=method)).save(tmp_path / "model")
    model = HybridBayesianNetwork.load(tmp_path / "model")
    model.fit_update(pd.DataFrame({"x": [5.0, 9.5], "y": [5.0, 9.0]}))
    with pytest.warns(ExtrapolationWarning, match=r"data from 1 to 9\.5\)"):
        model.predict(pd.DataFrame({"x": [30.0]}))


def updated_in_copies(data, first, size, method="auto"):
    model = HybridBayesianNetwork([("x", "y")]).fit(data[:first], HybridEstimator(method))
    for start in range(first, len(data), size):
        model = model.copy()
        model.fit_update(data[start : start + size])
    return model


def test_many_updates_of_a_stored_gaussian_are_least_squares_on_all_rows():
    data = wave(200, np.random.default_rng(0))
    cpd = updated_in_copies(data, 100, 5, "gaussian").get_cpds("y")
    line, covariance = np.polyfit(data["x"], data["y"], 1, cov=True)
    # The earlier rows' parents are drawn, so the match is to a small part of a standard error and not to rounding.
    assert (np.abs(cpd.beta[::-1] - line) < 0.1 * np.diag(covariance) ** 0.5).all()
    assert cpd.std == pytest.approx(np.std(data["y"] - np.polyval(line, data["x"])), rel=0.02)


def test_many_small_updates_of_a_stored_model_do_not_sharpen_it():
    rng = np.random.default_rng(0)
    data, fresh = (
        pd.DataFrame(rng.normal(size=(rows, 2)), columns=["x", "e"]).eval("y = x + e")[["x", "y"]]
        for rows in (160, 2000)
    )
    once = HybridBayesianNetwork([("x", "y")]).fit(data)
    assert (
        updated_in_copies(data, 130, 1).score_samples(fresh).mean() > once.score_samples(fresh).mean() - 0.03
    )


def test_rows_that_join_a_summary_give_it_the_moments_of_all():
    data = wave(330, np.random.default_rng(0))
    old, new, many = (
        read_table(rows, ["y", "x"]).family("y", ["x"]) for rows in (data[:300], data[300:], data)
    )
    summary = joined(summarise(old, 300), new, 300)
    assert summary["remainder"] == 0
    shares, means = summary["weights"] / 330, summary["means"]
    second = np.tensordot(shares, summary["covariances"], 1) + means.T * shares @ means
    values = data[["y", "x"]].to_numpy()
    np.testing.assert_allclose(shares @ means, values.mean(axis=0))
    np.testing.assert_allclose(second, values.T @ values / 330)
    assert joined(summary, many, 330) is None
