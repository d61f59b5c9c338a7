import numpy as np
import pandas as pd
import pytest

from pgmpy_motbf import learn_conditional


def test_a_change_is_cut_where_it_happens_and_noise_is_left_whole():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.random((1000, 2)), columns=["signal", "noise"])
    data["x"] = np.where(data["signal"] < 0.25, rng.beta(1, 3, 1000), rng.beta(3, 1, 1000))
    cpd = learn_conditional(data, "x", ["noise", "signal"], method="split", degree=2, domains={"x": (0, 1)})
    assert len(cpd.axes["noise"].edges) == 2
    assert cpd.axes["signal"].edges[1:-1] == pytest.approx(0.25, abs=0.04)
    means = [cpd.reduce({"signal": signal, "noise": 0.5}, inplace=False).mean() for signal in (0.1, 0.6)]
    assert means == pytest.approx([0.25, 0.75], abs=0.03)


def test_each_hypercube_has_its_own_frequencies():
    data = pd.DataFrame(np.random.default_rng(1).random((2000, 2)), columns=["a", "b"])
    data["both"] = (data["a"] > 0.5) & (data["b"] > 0.25)
    cpd = learn_conditional(data, "both", ["a", "b"], method="split")
    corners = {"both": True, "a": np.array([0.2, 0.2, 0.8, 0.8]), "b": np.array([0.1, 0.9, 0.1, 0.9])}
    assert cpd.pdf(corners) == pytest.approx([0, 0, 0, 1], abs=0.02)
    assert 3 <= cpd.details["hypercubes"] <= 8
