"""A function comes back as an expression that gives what it gives, or else is left as it is."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pgmpy.inference import VariableElimination
from scipy import special, stats

from benchmarks.classic_networks import build, root
from pgmpy_motbf import DeterministicCPD, DistributionCPD, HybridBayesianNetwork
from pgmpy_motbf.cpds.tracing import trace

FRAGILITY = stats.gumbel_r(1, 2)
TRACED = {
    "arithmetic": lambda a, b, c: (a - 2 * b) ** 2 / (1 + abs(c)) % 3,
    "ufuncs": lambda a, b, c: special.expit(np.log1p(np.hypot(a, b))) + special.ndtr(c),
    "where": lambda a, b, c: np.where((a > 0) & ~(b < c), a, np.clip(b, -1, None)),
    "select": lambda a, b, c: np.select([a > 1, b > 0], [a, b], c) + np.digitize(c, [0, 1]),
    "interpolation": lambda a, b, c: (
        np.interp(a, [-1, 0, 2], [3, 1, 5]) + np.polyval([1, 2, 3], b) + c.round(1)
    ),
    "list": lambda a, b, c: np.max([a, b, c], axis=0) - np.minimum.reduce([a, b, c]) + np.sum([a, b], axis=0),
    "ranks": lambda a, b, c: np.median(np.stack([a, b, c]), axis=0) + np.sort(np.stack([a, b, c]), axis=0)[0],
    "product with a vector": lambda a, b, c: np.array([1.0, 2.0, 3.0]) @ np.array([a, b, c]),
    "methods of SciPy's": lambda a, b, c: (
        stats.norm.cdf(a, scale=2) + stats.lognorm(0.5).sf(b) + FRAGILITY.cdf(c)
    ),
    "long list": lambda a, b, c: (
        np.min([a * k + b for k in range(30)], axis=0) + np.median([a, b, c], axis=0)
    ),
    "in place": lambda a, b, c: (a := a.copy(), a.__iadd__(b))[1] + (c > 0).astype(int),
}
UNTRACED = {
    "a change of type": lambda a, b, c: np.asarray(a, float) + b,
    "a mask": lambda a, b, c: (a.__setitem__(a < 0, 0.0), a + b)[1],
    "another answer for symbols": lambda a, b, c: a + b if isinstance(a, np.ndarray) else a - b,
}


def network(fn):
    roots = [DistributionCPD(name, stats.norm()) for name in "abc"]
    return build(*roots, DeterministicCPD("y", lambda p: fn(p["a"], p["b"], p["c"]), list("abc")))


@pytest.mark.parametrize("name", TRACED)
def test_a_loaded_model_computes_what_the_function_does(name, tmp_path):
    network(TRACED[name]).save(tmp_path / "model")
    rows = HybridBayesianNetwork.load(tmp_path / "model").simulate(500, seed=1)
    assert rows["y"].to_numpy() == pytest.approx(TRACED[name](*rows[list("abc")].to_numpy().T), abs=1e-12)


@pytest.mark.parametrize("name", UNTRACED)
def test_a_function_that_cannot_be_traced_is_answered_and_not_saved(name, tmp_path):
    model = network(UNTRACED[name])
    wanted = UNTRACED[name](*np.array([[0.5], [2.0], [0.0]]))[0]
    assert VariableElimination(model).query(["y"], {"a": 0.5, "b": 2.0, "c": 0.0}).mean() == pytest.approx(
        wanted
    )
    with pytest.raises(ValueError, match=r"'y' cannot be saved as data: .+to_motbf"):
        model.save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


OPERATIONS = [np.add, np.subtract, np.multiply, np.maximum, lambda a, b: a / (2 + np.cos(b)), lambda a, b: -a]
TREES = st.recursive(
    st.sampled_from([0, 1, 2]) | st.floats(-3, 3),
    lambda trees: st.tuples(st.sampled_from(OPERATIONS), trees, trees),
    max_leaves=8,
)


def evaluate(tree, inputs):
    if isinstance(tree, tuple):
        return tree[0](evaluate(tree[1], inputs), evaluate(tree[2], inputs))
    return inputs[tree] if isinstance(tree, int) else tree


@settings(max_examples=150, deadline=None, derandomize=True)
@given(TREES, st.sets(st.sampled_from([0, 1, 2]), min_size=1))
def test_an_expression_that_is_called_linear_has_the_slopes_of_its_function(tree, unknown):
    expression = trace(lambda inputs: (None, [evaluate(tree, inputs)]), [None] * 3, None)[1]
    inputs = list(np.random.default_rng(0).normal(size=(3, 5)))
    wanted = evaluate(tree, inputs)
    assert expression(inputs, 0)[0] == pytest.approx(wanted)
    if expression.degrees(unknown)[0] <= 1:
        (intercept,), slopes = expression.slopes(inputs, 0, unknown)
        assert intercept + sum(slope * inputs[at] for at, slope in slopes.items()) == pytest.approx(wanted)


def test_a_function_written_for_single_numbers_is_taken_as_it_is():
    def payout(p):
        if p["cover"] == "none" or p["loss"] < 1:
            return 0
        return min(p["loss"] - 1, 2)

    model = build(
        root("cover", none=0.25, full=0.75),
        DistributionCPD("loss", stats.expon()),
        DeterministicCPD("payout", payout, ["cover", "loss"]),
    )
    found = VariableElimination(model).query(["payout"])
    assert found.mean() == pytest.approx(0.75 * (np.exp(-1) - np.exp(-3)), rel=0.01)
    assert found.cdf(0) == pytest.approx(1 - 0.75 * np.exp(-1), abs=0.003)
