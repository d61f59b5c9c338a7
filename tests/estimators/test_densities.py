import numpy as np
import pandas as pd
import pytest

from pgmpy_motbf import MoTBFCPD, learn_conditional, learn_joint, learn_marginal

METHOD = {"method": "bspline"}
RNG = np.random.default_rng(0)


def test_numbers_are_continuous_unless_said_otherwise():
    codes = RNG.integers(1, 4, 90)
    density = learn_marginal(codes, **METHOD)
    assert isinstance(density, MoTBFCPD) and density.evidence == [] and density.domains == {"x": (0.5, 3.5)}
    for settings in ({"discrete": True}, {"discrete": ["x"]}, {"state_names": [1, 2, 3]}):
        table = learn_marginal(codes, **settings, **METHOD)
        assert table.state_names == {"x": [1, 2, 3]}
        assert table.values == pytest.approx(np.bincount(codes)[1:] / 90, abs=0.01)
    assert learn_marginal(["u", "v", "u"], **METHOD).state_names == {"x": ["u", "v"]}


@pytest.mark.parametrize("name", [0, "a b", ("x", 1), "año_$"])
def test_names_are_kept(name):
    values = pd.Series(RNG.random(40), index=[5] * 40, name=name)
    assert learn_marginal(values, domains=(0, 2), **METHOD).domains == {name: (0, 2)}
    assert learn_marginal(values, domains={name: (0, 2)}, **METHOD).variable == name


@pytest.mark.parametrize("method", ["auto", "least_squares", "split", "bspline"])
def test_a_joint_has_the_shares_and_means_of_its_rows(method):
    group = RNG.random(600) < 0.3
    a = RNG.beta(1 + group, 2 - group)
    data = pd.DataFrame({"a": a, "g": group, "b": RNG.beta(1 + a, 2 - a)})
    joint = learn_joint(data, method=method, domains={"a": (0, 1), "b": (0, 1)})
    assert joint.variables == ["a", "g", "b"]
    assert float(joint.marginalize(["a", "g", "b"], inplace=False)) == pytest.approx(1, abs=1e-9)
    assert joint.marginalize(["a", "b"], inplace=False).pdf(True) == pytest.approx(group.mean(), abs=0.01)
    within = joint.reduce({"g": True}, inplace=False).mean()
    assert within.to_numpy() == pytest.approx(data.loc[group, ["a", "b"]].mean().to_numpy(), abs=0.06)


@pytest.mark.parametrize("cell", [np.nan, None, " ", pd.Interval(0, 1)])
def test_no_row_is_dropped(cell):
    cells = pd.Series([0.31, cell, 0.77, 1.9], dtype=object)
    data = pd.DataFrame({"x": cells, "z": [0.1, 0.5, 0.2, 0.9]})
    for call in (
        lambda: learn_marginal(cells),
        lambda: learn_joint(data),
        lambda: learn_conditional(data, "z", ["x"]),
    ):
        with pytest.raises(ValueError, match=r"'x' has empty cells.*HybridBayesianNetwork\.fit"):
            call()


def test_bad_arguments_are_refused():
    data = pd.DataFrame(RNG.random((9, 2)), columns=["x", "z"])
    with pytest.raises(TypeError, match="must be a list"):
        learn_conditional(data, "x", "z")
    with pytest.raises(ValueError, match="its own parent"):
        learn_conditional(data, "x", ["x"])
    with pytest.raises(ValueError, match="no column for 'y'"):
        learn_conditional(data, "x", ["y"])
    with pytest.raises(ValueError, match="learn_joint"):
        learn_marginal(data)
    with pytest.raises(TypeError, match="DataFrame"):
        learn_joint(data.to_numpy())
    with pytest.raises(ValueError, match="empty"):
        learn_marginal([])
