"""A saved, pickled or copied model is the same model."""

import pickle
from copy import deepcopy
from datetime import date
from enum import IntEnum
from functools import cached_property

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pgmpy.factors.continuous import LinearGaussianCPD
from pgmpy.factors.discrete import TabularCPD
from scipy import stats
from sklearn.datasets import load_diabetes, load_iris

from pgmpy_motbf import (
    DeterministicCPD,
    DistributionCPD,
    HybridBayesianNetwork,
    MoTBFCPD,
    VariableElimination,
    learn_conditional,
)
from pgmpy_motbf.bases import Recording
from tests.networks import random_network, sum_network
from tests.saving.make_sample import sample_model


def reloaded(model, folder):
    model.save(folder / "model.motbf")
    return HybridBayesianNetwork.load(folder / "model.motbf")


def answers(model):
    """Return samples, their scores, and posteriors given each node in turn, as bytes."""
    rows = model.simulate(20, seed=0, include_latents=True)
    found = [model.score_samples(rows), pd.util.hash_pandas_object(rows)]
    # Evidence on the sample's two formulas takes seconds. They are compared as targets.
    for node in (node for node in model if node not in ("larger", "cost")):
        others = [other for other in model if other != node]
        posteriors = VariableElimination(model).query(others, {node: rows[node].iloc[0]}, joint=False)
        found += [p._dense().coefs if hasattr(p, "_dense") else p.values for p in posteriors.values()]
    return [np.asarray(part).tobytes() for part in found]


def assert_same(first, second, path="model"):
    """Compare every attribute but caches, with its type, so that one that is not saved is found."""
    assert type(first) is type(second), path
    if isinstance(first, np.ndarray):
        assert first.shape == second.shape and np.array_equal(first, second), path
    elif isinstance(first, dict):
        assert_same(list(first), list(second), path)
        for key in first:
            assert_same(first[key], second[key], f"{path}.{key}")
    elif isinstance(first, list | tuple):
        assert len(first) == len(second), path
        for at, pair in enumerate(zip(first, second)):
            assert_same(*pair, f"{path}[{at}]")
    elif hasattr(first, "__dict__"):
        caches = {"_checked", "_conversion", "__networkx_cache__"}
        caches |= {name for name in vars(first) | vars(second) if _is_cached(first, name)}
        fields = ({k: v for k, v in sorted(vars(one).items()) if k not in caches} for one in (first, second))
        assert_same(*fields, path)
    else:
        assert first == second, path


def _is_cached(value, name):
    return isinstance(getattr(type(value), name, None), cached_property)


def iris_model():
    data = load_iris(as_frame=True).frame.set_axis([*"abcd", "species"], axis=1)
    model = HybridBayesianNetwork([("species", "a"), ("a", "b"), ("species", "b"), ("b", "c")]).fit(data)
    model.add_edge("d", "e")
    model.add_cpds(learn_conditional(data.assign(e=data.c), "e", ["d"], method="least_squares"))
    model.add_cpds(DistributionCPD("d", stats.uniform(1, 1)))
    return model.to_motbf()


def wide_model():
    data = load_diabetes(as_frame=True).frame[:150]
    return HybridBayesianNetwork([(v, "target") for v in ["bmi", "bp", "s3", "s5", "age"]]).fit(data)


def hand_written_model():
    model = HybridBayesianNetwork([("a", "x"), ("x", "y"), ("y", "high")], tolerance=1e-3)
    model.add_cpds(
        TabularCPD("a", 2, [[0.3], [0.7]]),
        DistributionCPD("x", lambda p: stats.gamma(3 + p["a"]), ["a"]),
        LinearGaussianCPD("y", [1.0, 0.5], 2.0, ["x"]),
        DeterministicCPD("high", lambda p: p["y"] > 3, ["y"]),
    )
    return model


@pytest.mark.parametrize("build", [iris_model, wide_model, sum_network, hand_written_model, sample_model])
def test_every_field_is_saved_and_answers_are_the_same_to_the_bit(build, tmp_path):
    model = build()
    twin = reloaded(model, tmp_path)
    assert answers(twin) == answers(model)
    assert_same(model.to_motbf(), twin.to_motbf())


def test_the_comparison_notices_a_field_that_is_not_saved(tmp_path):
    model = sum_network()
    model.get_cpds("a").axes["a"].novelty = 1
    with pytest.raises(AssertionError):
        assert_same(model, reloaded(model, tmp_path))


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.integers(0, 10_000))
def test_random_networks_keep_every_order(tmp_path_factory, seed):
    rng = np.random.default_rng(seed)
    names = rng.permutation(list("ABxyz")).tolist()
    graph = {v: rng.permutation(names[:at])[: rng.integers(4)].tolist() for at, v in enumerate(names)}
    recordings = {"x": Recording(0.125, 0.0625), "y": Recording(atoms=(0.5,), cut=(True, False))}
    model = random_network(seed, graph, recordings, tolerance=1e-3, max_memory=1e8)
    edges = list(model.edges)
    model.remove_edges_from(edges)
    model.add_edges_from((*edges[at], rng.random()) for at in rng.permutation(len(edges)))
    for cpd in (cpd for cpd in model.cpds if isinstance(cpd, MoTBFCPD)):
        order = rng.permutation(len(cpd.variables))
        coefs = cpd.terms[0].coefs.transpose(order).copy().transpose(np.argsort(order))
        cpd.terms = (cpd.terms[0].with_coefs(coefs),)
    twin = reloaded(model, tmp_path_factory.getbasetemp())
    assert_same(model, twin)
    assert answers(twin) == answers(model)
    for node in model.domains:
        assert twin.get_cpds(node).terms[0].coefs.strides == model.get_cpds(node).terms[0].coefs.strides


NAMES = [0, "0", "a b", ("x", 1), "E", "lambda", "año_$", 2.5, float("inf"), 10**30, "\ud800", frozenset([1])]
NAMES += [np.int8(3), np.float32(0.1), np.float64(7), np.str_("s"), np.True_, (("a", None), -0.0)]
NAMES += [pd.Interval(0, 1), pd.Interval(0.5, np.inf, "left"), pd.IntervalIndex.from_breaks([4, 5])[0]]


def test_names_and_states_keep_their_types(tmp_path):
    model = HybridBayesianNetwork(latents=[], roles={})
    for name in NAMES:
        model.add_node(name)
        model.add_cpds(TabularCPD(name, 2, [[0.5], [0.5]], state_names={name: [name, "other"]}))
    twin = reloaded(model, tmp_path)
    assert_same(model, twin)
    assert list(map(repr, twin)) == list(map(repr, NAMES))


def test_a_graph_without_cpds_keeps_roles_and_attributes(tmp_path):
    model = HybridBayesianNetwork([("a", "b", 0.5), ("u", "b")], ["u"], ["a"], ["b"], {"adjustment": ["u"]})
    model.graph["name"], model.nodes["a"]["pos"] = "study", (1, 2)
    assert_same(model, reloaded(model, tmp_path))


@pytest.mark.parametrize("name", [date(2020, 1, 1), IntEnum("Level", "LOW").LOW, ("x", b"raw"), 1j])
def test_other_names_are_refused_before_anything_is_written(name, tmp_path):
    with pytest.raises(TypeError, match=r"Cannot save .*(2020|LOW|raw|1j)"):
        HybridBayesianNetwork([(name, "y")]).save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("arguments", [("m.bif",), ("m.XMLBIF",), ("m.uai",), ("m.json",), ("m", "net")])
def test_pgmpy_formats_are_refused(arguments, tmp_path):
    with pytest.raises(ValueError, match="to_discrete"):
        sum_network().save(tmp_path / arguments[0], *arguments[1:])
    assert not list(tmp_path.iterdir())


def test_a_loaded_function_can_be_called_and_checks_its_parents_states(tmp_path):
    model = HybridBayesianNetwork([("s", "y")])
    model.add_cpds(
        DistributionCPD("s", {"a": 0.5, "b": 0.5}),
        DistributionCPD("y", lambda p: stats.gamma(2) if p["s"] == "a" else stats.expon(scale=3), ["s"]),
    )
    twin = reloaded(model, tmp_path)
    assert [twin.get_cpds("y")({"s": state}).mean() for state in "ab"] == [2, 3]
    assert twin == reloaded(model, tmp_path)
    twin.remove_cpds("s")
    twin.add_cpds(DistributionCPD("s", {"b": 0.5, "a": 0.5}))
    with pytest.raises(ValueError, match="'y' was saved for parents with the states"):
        twin.check_model()


def test_a_linear_gaussian_stays_editable(tmp_path):
    twin = reloaded(hand_written_model(), tmp_path)
    twin.remove_node("high")
    before = VariableElimination(twin).query(["y"]).mean()
    twin.get_cpds("y").beta[0] += 2
    assert VariableElimination(twin).query(["y"]).mean() == pytest.approx(before + 2, abs=1e-2)


def test_an_unfinished_model_is_saved_unless_a_function_cannot_be_traced_yet(tmp_path):
    model = HybridBayesianNetwork([("x", "y"), ("w", "y")])
    model.add_cpds(
        LinearGaussianCPD("w", [0.0], 1.0), LinearGaussianCPD("y", [0.0, 1.0, 1.0], 1.0, ["x", "w"])
    )
    twin = reloaded(model, tmp_path)
    assert twin.domains == model.domains
    model.remove_cpds("y")
    model.add_cpds(DistributionCPD("y", lambda p: stats.norm(p["x"] + p["w"]), ["x", "w"]))
    with pytest.raises(ValueError, match=r"'y' is a function.*ancestors"):
        model.save(tmp_path / "model")


@pytest.mark.parametrize("clone", [deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
@pytest.mark.parametrize("build", [sum_network, hand_written_model])
def test_pickles_and_deep_copies_answer_the_same_even_with_lambdas(build, clone):
    model = build()
    expected, twin = answers(model), clone(model)
    assert not twin.__networkx_cache__
    assert twin == model and answers(twin) == expected
    twin.remove_node("y")
    assert model.check_model()
