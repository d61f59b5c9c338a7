import copy
import math
import pickle
import warnings

import cloudpickle
import numpy as np
import pandas as pd
import pytest
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st
from pgmpy.factors.continuous import LinearGaussianCPD
from pgmpy.factors.discrete import TabularCPD
from pgmpy.inference import VariableElimination
from pgmpy.models import LinearGaussianBayesianNetwork
from scipy import integrate, stats
from scipy.special import expit, softmax

from benchmarks.classic_networks import build, root
from pgmpy_motbf import (
    DeterministicCPD,
    DistributionCPD,
    HybridBayesianNetwork,
    MoTBFCPD,
    TooLargeError,
    UnresolvedWarning,
)

SHARES = (np.arange(100_000) + 0.5) / 100_000


def ask(model, variable, evidence=None):
    return VariableElimination(model).query([variable], evidence)


def pair(prior, fn, **options):
    return build(DistributionCPD("z", prior), DistributionCPD("x", fn, ["z"]), **options)


@pytest.mark.parametrize("tolerance", [1e-2, 1e-4, 1e-6])
@pytest.mark.parametrize(
    "law",
    [
        stats.norm(1e9, 1),
        stats.norm(0, 1e-9),
        stats.uniform(2, 3),
        stats.gamma(0.5),
        stats.cauchy(),
        stats.laplace(),
    ],
    ids=["far", "tiny", "edges", "pole", "heavy", "kink"],
)
def test_a_root_is_within_the_tolerance(law, tolerance):
    x = law.ppf(SHARES)
    found = ask(build(DistributionCPD("x", law), tolerance=tolerance), "x").pdf(x)
    assert np.maximum(1 - found / law.pdf(x), 0).mean() <= tolerance


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.floats(-50, 50), st.floats(-3, 3), st.floats(0.3, 5), st.floats(-3, 3))
def test_linear_gaussian_posterior(intercept, slope, sd, score):
    model = build(LinearGaussianCPD("z", [0], 1), LinearGaussianCPD("x", [intercept, slope], sd, ["z"]))
    total = slope**2 + sd**2
    found = ask(model, "z", {"x": intercept + score * total**0.5})
    assert found.mean() == pytest.approx(slope * score / total**0.5, abs=1e-3 * sd / total**0.5)
    assert found.var() == pytest.approx(sd**2 / total, rel=2e-3)


def test_from_pgmpy_takes_a_linear_gaussian_network_with_loops():
    stock = LinearGaussianBayesianNetwork([(a, b) for a in "abcd" for b in "abcd" if a < b])
    stock.add_cpds(
        *(
            LinearGaussianCPD(v, [1.0, *[0.4, -0.5, 0.6][:at]], 1.0, list("abc"[:at]))
            for at, v in enumerate("abcd")
        )
    )
    means, cov = stock.to_joint_gaussian()
    found = ask(HybridBayesianNetwork.from_pgmpy(stock), "a", {"d": 2.5})
    assert found.mean() == pytest.approx(means[0] + cov[0, 3] / cov[3, 3] * (2.5 - means[3]), abs=1e-4)
    assert found.var() == pytest.approx(cov[0, 0] - cov[0, 3] ** 2 / cov[3, 3], rel=1e-3)


def test_many_parents_that_act_as_a_sum():
    parents = [f"z{i}" for i in range(10)]
    roots = [DistributionCPD(z, stats.norm()) for z in parents]
    linear = build(*roots, DistributionCPD("x", lambda p: stats.norm(sum(p.values())), parents))
    found = ask(linear, "z0", {"x": 2.0})
    assert (found.mean(), found.var()) == pytest.approx((2 / 11, 10 / 11), abs=1e-4)
    logistic = build(
        *roots, DistributionCPD("x", lambda p: stats.bernoulli(expit(1 + sum(p.values()))), parents)
    )
    wanted = stats.norm(2.0, 3).expect(expit)
    assert ask(logistic, "x", {"z0": 1.0}).values[1] == pytest.approx(wanted, abs=1e-4)


def test_fifty_parents():
    parents = list(range(50))
    model = build(
        *(LinearGaussianCPD(z, [0], 1) for z in parents), LinearGaussianCPD("x", [0] + [1] * 50, 3, parents)
    )
    found = ask(model, 0, {"x": 12.0})
    assert (found.mean(), found.var()) == pytest.approx((12 / 59, 58 / 59), abs=1e-5)
    assert ask(model, "x", dict.fromkeys(parents, 0.5)).mean() == pytest.approx(25, abs=1e-3)
    assert ask(model, "x", dict.fromkeys(parents, 6.0)).mean() == pytest.approx(300)


def test_parent_of_many_different_children():
    rng = np.random.default_rng(0)
    slopes, sds = rng.uniform(0.5, 1.5, (2, 60))
    children = [LinearGaussianCPD(i, [0, slope], sd, ["z"]) for i, (slope, sd) in enumerate(zip(slopes, sds))]
    values, precision = rng.normal(0.7 * slopes, sds), 1 + ((slopes / sds) ** 2).sum()
    found = ask(build(LinearGaussianCPD("z", [0], 1), *children), "z", dict(enumerate(values)))
    assert found.mean() == pytest.approx(values @ (slopes / sds**2) / precision, abs=1e-4 / precision**0.5)
    assert found.var() == pytest.approx(1 / precision, rel=1e-4)


def test_slopes_may_depend_on_a_discrete_parent():
    parents, slopes = ["a", "b", "c", "d"], {"up": 1.0, "down": -0.5}
    model = build(
        root("s", up=0.5, down=0.5),
        *(DistributionCPD(z, stats.norm()) for z in parents),
        DistributionCPD(
            "x", lambda p: stats.norm(3 + slopes[p["s"]] * sum(p[z] for z in parents)), ["s", *parents]
        ),
    )
    odds = stats.norm(3, 5**0.5).pdf(6) / stats.norm(3, 2**0.5).pdf(6)
    assert ask(model, "s", {"x": 6.0}).values[0] == pytest.approx(odds / (1 + odds), abs=2e-4)


def test_softmax_and_probabilities():
    model = build(
        DistributionCPD("z", stats.norm()),
        DistributionCPD.softmax("x", lambda p: {"low": -p["z"], "mid": 0, "high": 2 * p["z"]}, ["z"]),
        DistributionCPD("coin", {"heads": 0.25, "tails": 0.75}),
    )
    assert model.states == {"x": ["low", "mid", "high"], "coin": ["heads", "tails"]}
    assert ask(model, "x", {"z": 0.7}).values == pytest.approx(softmax([-0.7, 0, 1.4]), abs=1e-4)
    assert ask(model, "coin").values == pytest.approx([0.25, 0.75])


def test_counts_are_numbers_unless_they_are_given_states():
    model = pair(stats.gamma(2), lambda p: stats.poisson(p["z"]))
    assert ask(model, "x").pdf([0, 3, 2.5]) == pytest.approx([*stats.nbinom(2, 0.5).pmf([0, 3]), 0], abs=1e-5)
    assert ask(model, "z", {"x": 3}).mean() == pytest.approx(2.5, abs=1e-4)
    assert ask(pair(stats.poisson(4), lambda p: stats.norm(p["z"])), "x").var() == pytest.approx(5, rel=1e-5)
    named = build(DistributionCPD("x", stats.binom(2, 0.5), state_names={"x": ["none", "one", "both"]}))
    assert ask(named, "x").get_value(x="one") == pytest.approx(0.5)


def test_a_count_may_be_large():
    model = pair(stats.gamma(5, scale=1e5), lambda p: stats.poisson(p["z"]))
    wanted, found = stats.nbinom(5, 1 / (1 + 1e5)), ask(model, "x")
    assert (found.mean(), found.std(), found.ppf(0.05)) == pytest.approx(
        (wanted.mean(), wanted.std(), wanted.ppf(0.05)), rel=0.005
    )
    assert found.ppf(0.05) % 1 == 0
    assert ask(model, "z", {"x": 10**6}).mean() == pytest.approx((5 + 1e6) / (1 + 1e-5), abs=0.1)


def test_a_support_that_depends_on_a_state_is_exact():
    model = build(
        root("s", short=0.5, long=0.5),
        DistributionCPD("x", lambda p: stats.uniform(0, 1 if p["s"] == "short" else 2), ["s"]),
    )
    assert model.domains == {"x": (0, 2)}
    assert ask(model, "s", {"x": 1.5}).values.tolist() == [0, 1]
    assert ask(model, "s", {"x": 0.5}).values == pytest.approx([2 / 3, 1 / 3])


def test_polynomial_parents_and_children():
    z, x = sympy.symbols("z x")
    model = build(
        MoTBFCPD.from_sympy("z", 2 * z, domains={"z": (0, 1)}),
        DistributionCPD("x", lambda p: stats.beta(2 + p["z"], 2), ["z"]),
        MoTBFCPD.from_sympy("y", {0: 1 - x, 1: x}, ["x"], {"x": (0, 1)}, {"y": [0, 1]}),
    )
    wanted = integrate.quad(lambda z: 2 * z * (2 + z) / (4 + z), 0, 1)[0]
    assert ask(model, "y").values[1] == pytest.approx(wanted, abs=1e-5)


def test_a_learned_parent():
    rng = np.random.default_rng(0)
    model = HybridBayesianNetwork()
    model.add_node("rain")
    model.fit(pd.DataFrame({"rain": rng.gamma(2, size=500) * (rng.random(500) < 0.5)}))
    model.add_edge("rain", "gauge")
    model.add_cpds(LinearGaussianCPD("gauge", [1, 2], 0.5, ["rain"]))
    rain, gauge = ask(model, "rain"), ask(model, "gauge")
    assert (gauge.mean(), gauge.var()) == pytest.approx(
        (1 + 2 * rain.mean(), 0.25 + 4 * rain.var()), rel=2e-3
    )


def test_a_whole_model_of_polynomials_answers_as_its_laws_do():
    parents = list("abcde")
    model = build(
        *(LinearGaussianCPD(z, [0], 1) for z in parents),
        LinearGaussianCPD("x", [1] * 6, 1, parents),
        DistributionCPD("k", lambda p: stats.binom(5, expit(p["a"])), ["a"]),
        DeterministicCPD("y", lambda p: np.maximum(p["a"], p["b"]), ["a", "b"]),
        tolerance=1e-3,
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UnresolvedWarning)
        tables = model.to_motbf()
    assert {type(cpd) for cpd in tables.cpds} == {MoTBFCPD}
    for variable, evidence in ("a", {"x": 3.0}), ("a", {"k": 4}), ("y", None):
        found, wanted = (ask(each, variable, evidence) for each in (tables, model))
        assert (found.mean(), found.std()) == pytest.approx((wanted.mean(), wanted.std()), abs=0.01)


def test_the_model_keeps_what_was_added_and_follows_changes():
    cpd = LinearGaussianCPD("x", [0.0], 1.0)
    model = build(cpd)
    assert model.get_cpds("x") is cpd
    assert model._network() is model._network()
    cpd.beta[0] = 5.0
    assert ask(model, "x").mean() == pytest.approx(5)
    model.add_edge("x", "unfinished")
    assert list(model.domains) == ["x"]


def test_copies_are_equal_and_answer_alike():
    model = pair(stats.expon(), lambda p: stats.norm(p["z"]))
    wanted = ask(model, "z", {"x": 1.0}).mean()
    frozen = pickle.loads(pickle.dumps(model.to_motbf()))
    twins = [model.copy(), copy.deepcopy(model), cloudpickle.loads(cloudpickle.dumps(model))]
    assert all(twin == model for twin in twins)
    assert [ask(twin, "z", {"x": 1.0}).mean() for twin in twins] == [wanted] * 3
    assert ask(frozen, "z", {"x": 1.0}).mean() == pytest.approx(wanted, abs=1e-4)
    assert model != pair(stats.expon(), lambda p: stats.norm(2 * p["z"]))
    assert model != pair(stats.expon(1), lambda p: stats.norm(p["z"]))


@pytest.mark.parametrize(
    ("fn", "error", "words"),
    [
        (lambda p: stats.norm(0, p["z"]), ValueError, "'x' has invalid parameters at {'z'"),
        (lambda p: stats.norm(p["z"] + np.nan), ValueError, "'x' has invalid parameters"),
        (lambda p: stats.norm(math.exp(p["z"])), ValueError, "np.exp"),
        (lambda p: stats.norm(p["w"]), ValueError, "KeyError"),
        (lambda p: p["z"], TypeError, "DeterministicCPD"),
        (lambda p: stats.norm([0, 1]), ValueError, "shape"),
        (lambda p: {"a": expit(p["z"]), "b": 0.5}, ValueError, "sum to one"),
        (lambda p: stats.poisson(2, loc=0.5), ValueError, "whole numbers"),
    ],
)
def test_bad_functions_are_refused_by_name(fn, error, words):
    with pytest.raises(error, match=words):
        pair(stats.norm(), fn).check_model()


def test_other_refusals():
    with pytest.raises(ValueError, match="discrete parent 's'"):
        build(TabularCPD("s", 2, [[0.5], [0.5]]), LinearGaussianCPD("x", [0, 1], 1, ["s"])).check_model()
    parents = list("abcdef")
    tangled = DistributionCPD("x", lambda p: stats.norm(np.prod(list(p.values()), axis=0)), parents)
    with pytest.raises(TooLargeError, match="'x' cannot be written as a table"):
        build(*(DistributionCPD(z, stats.norm()) for z in parents), tangled).to_motbf()


def test_a_table_is_cut_along_the_axes_that_blur_it():
    model = build(
        DistributionCPD("wide", stats.norm(0, 3)),
        DistributionCPD("slight", stats.norm(0, 0.3)),
        DistributionCPD("y", lambda p: stats.norm(p["wide"] + p["slight"], 0.2), ["wide", "slight"]),
    )
    model.tolerance = 0.01
    found = VariableElimination(model.to_motbf()).query(["y"], {"wide": 1.0})
    assert (found.mean(), found.std()) == pytest.approx((1, 0.13**0.5), rel=0.01)
