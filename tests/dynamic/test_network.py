"""The graph and CPDs of a network in time, its files, its samples and its pictures."""

import pickle

import numpy as np
import pandas as pd
import pytest
from pgmpy.factors.continuous import LinearGaussianCPD
from pgmpy.factors.discrete import TabularCPD
from pgmpy.inference import DBNInference
from pgmpy.models import DynamicBayesianNetwork
from scipy import stats

from benchmarks.time_models import (
    S0,
    S1,
    X0,
    X1,
    Y0,
    Y1,
    chain,
    hidden_markov,
    local_level,
    switching,
    volatility,
)
from pgmpy_motbf import DistributionCPD, DynamicHybridNetwork, HybridBayesianNetwork
from pgmpy_motbf.dynamic import kalman, sampling


def umbrella():
    stock = DynamicBayesianNetwork([(S0, S1), (S0, Y0)])
    stock.add_cpds(
        TabularCPD(S0, 2, [[0.4], [0.6]]),
        TabularCPD(S1, 2, [[0.7, 0.2], [0.3, 0.8]], [S0], [2]),
        TabularCPD(Y0, 2, [[0.9, 0.2], [0.1, 0.8]], [S0], [2]),
    )
    return stock


def test_a_model_of_pgmpys_gives_its_answers():
    stock, data = umbrella(), pd.DataFrame({"y": [0, 0, 1]})
    bare = DynamicHybridNetwork.from_pgmpy(stock, latents=["s"])
    stock.initialize_initial_state()
    theirs = DBNInference(stock).forward_inference([("s", 2)], {("y", t): y for t, y in enumerate(data["y"])})
    for model in bare, DynamicHybridNetwork.from_pgmpy(stock, latents=["s"]):
        assert np.allclose(model.filter(data).iloc[-1], theirs["s", 2].values)
    with pytest.raises(TypeError, match=r"DynamicHybridNetwork\.from_pgmpy"):
        HybridBayesianNetwork.from_pgmpy(stock)


def test_one_cpd_serves_both_slices_unless_each_is_given_one():
    model = local_level()
    model.add_cpds(LinearGaussianCPD(Y0, [0, 1], 3, [X0]))
    assert (model.get_cpds(Y1).std, model.get_cpds(Y1).evidence) == (3, [X1])
    model.add_cpds(LinearGaussianCPD(Y1, [0, 1], 4, [X1]))
    model.add_cpds(LinearGaussianCPD(Y0, [0, 1], 5, [X0]))
    assert [model.unroll(3).get_cpds(("y", t)).std for t in range(3)] == [5, 4, 4]


def test_bad_graphs_and_cpds_are_named():
    for edges, latents, message in [
        ([("x", "y")], None, r"is \(name, 0\)"),
        ([(X1, X0)], None, "goes on to the next"),
        ([(X0, ("x", 2))], None, "longer lag"),
        ([(X0, Y0), (Y1, X1)], None, "Cycles"),
        ([(X0, X1)], [X0], "holds names"),
    ]:
        with pytest.raises(ValueError, match=message):
            DynamicHybridNetwork(edges, latents)
    with pytest.raises(ValueError, match="No CPD"):
        chain("x", "y").check_model()
    model = hidden_markov()[0]
    model.add_cpds(DistributionCPD(Y1, {0: 0.5, 1: 0.5}, [S1]))
    with pytest.raises(ValueError, match="'y' must have the same states"):
        model.check_model()


@pytest.mark.parametrize("build", [volatility, switching])
def test_a_file_and_a_pickle_give_the_same_answers(build, tmp_path):
    data = (model := build()).simulate(5, seed=0)
    model.save(tmp_path / "model.motbf")
    loaded = DynamicHybridNetwork.load(tmp_path / "model.motbf")
    for twin in loaded, pickle.loads(pickle.dumps(model)), model.copy():
        assert twin.latents == model.latents and twin.smooth(data).equals(model.smooth(data))
    assert loaded.unroll(3).check_model()


def test_a_file_says_which_class_reads_it(tmp_path):
    local_level().save(tmp_path / "dynamic.motbf")
    local_level().unroll(2).save(tmp_path / "static.motbf")
    with pytest.raises(ValueError, match=r"Use DynamicHybridNetwork\.load"):
        HybridBayesianNetwork.load(tmp_path / "dynamic.motbf")
    with pytest.raises(ValueError, match=r"Use HybridBayesianNetwork\.load"):
        DynamicHybridNetwork.load(tmp_path / "static.motbf")


@pytest.mark.parametrize("build", [lambda: hidden_markov()[0], local_level, switching])
def test_the_kalman_loop_and_many_segments_draw_what_one_run_would(build, monkeypatch):
    monkeypatch.setattr(kalman, "_CHUNK_ENTRIES", 500)
    drawn = build().simulate(110, n_samples=2, include_latents=True, seed=0)
    monkeypatch.setattr(sampling, "state_space", lambda *_, **__: None)
    for length in 16, 10**9:
        monkeypatch.setattr(sampling, "_SHORTEST_SEGMENT", length)
        pd.testing.assert_frame_equal(build().simulate(110, n_samples=2, include_latents=True, seed=0), drawn)


def test_draws_follow_the_laws_and_keep_the_inputs():
    drawn = switching().simulate(20_000, include_latents=True, seed=0)
    before, after = drawn[:-1].reset_index(drop=True), drawn[1:].reset_index(drop=True)
    assert (after["s"][before["s"] == 1] == 1).mean() == pytest.approx(0.9, abs=0.015)
    assert stats.kstest(((after["x"] - 0.9 * before["x"]) / 0.3)[after["s"] == 0], "norm").pvalue > 0.01
    held = local_level(noise=1e-9).simulate(3, inputs=pd.DataFrame({"x": [5.0, None, 7.0]}), seed=0)
    assert list(held) == ["y"] and np.allclose(held["y"][[0, 2]], [5, 7]) and 0 < abs(held["y"][1] - 5) < 4


def test_the_pictures_show_the_beliefs():
    model, data = switching(), pd.DataFrame({"y": [0.3, 2.5, None, -1.0]}, range(2001, 2005))
    ax = model.plot_beliefs(data, "x", steps=2)
    line = next(line for line in ax.lines if line.get_label() == "mean")
    assert line.get_xdata().tolist() == list(range(2001, 2007))
    assert np.allclose(line.get_ydata(), [*model.smooth(data)["x_mean"], *model.forecast(data, 2)["x_mean"]])
    assert [text.get_text() for text in model.plot_beliefs(data, "s").get_legend().texts] == ["0", "1"]
    assert sorted(text.get_text().strip() for text in model.plot().texts) == sorted(
        [*"ssxxyy", "slice 0", "slice 1"]
    )
