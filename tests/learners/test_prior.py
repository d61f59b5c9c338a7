import numpy as np
import pandas as pd
import pytest
import sympy
from pgmpy.factors.continuous import LinearGaussianCPD
from pgmpy.factors.discrete import TabularCPD
from scipy import special, stats

from pgmpy_motbf import MoTBFCPD, MoTBFFactor, TooLargeError, learn_conditional, learn_joint, learn_marginal
from pgmpy_motbf.data import read_table
from pgmpy_motbf.learners.methods import learn_cpds
from pgmpy_motbf.learners.prior import with_prior

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "x": RNG.random(100),
        "z": RNG.random(100),
        "c": RNG.integers(2, size=100),
        "g": pd.Categorical(RNG.choice(["a", "b"], 100), ["a", "b", "unseen"]),
    }
)
TABLE = read_table(DATA, DATA.columns)
X, Z = sympy.symbols("x z")


def added(child, parents, prior, table=TABLE):
    """Return the pseudo-rows alone, as a function that averages over them."""
    family = table.family(child, parents)
    blended = with_prior(family, prior, 30)
    assert blended.weights.sum() == pytest.approx(family.weights.sum() + 30)

    def total(rows, function):
        return rows.weights @ function(*(column.values for column in rows.columns))

    return lambda function: (total(blended, function) - total(family, function)) / 30


@pytest.mark.parametrize("method", ["least_squares", "split", "bspline"])
@pytest.mark.parametrize("size", [0, 100, 900])
def test_the_fit_is_the_weighted_mix_of_data_and_prior(method, size):
    values, prior = stats.beta(1, 3).ppf((np.arange(300) + 0.5) / 300), stats.beta(3, 1)
    density = learn_marginal(values, method=method, domains=(0, 1), prior=prior, equivalent_sample_size=size)
    x = np.linspace(0, 1, 11)
    assert density.cdf(x) == pytest.approx(
        (300 * stats.beta(1, 3).cdf(x) + size * prior.cdf(x)) / (300 + size), abs=0.03
    )


@pytest.mark.parametrize(
    "prior",
    [LinearGaussianCPD("x", [1, 2], 0.5, ["z"]), lambda parents: stats.norm(1 + 2 * parents["z"], 0.5)],
)
def test_pseudo_rows_follow_a_continuous_parent(prior):
    mean = added("x", ["g", "z"], prior)
    assert mean(lambda x, g, z: x - 1 - 2 * z) == pytest.approx(0, abs=1e-9)
    assert mean(lambda x, g, z: (x - 1 - 2 * z) ** 2) == pytest.approx(0.25, rel=0.01)
    assert mean(lambda x, g, z: (x - 1 - 2 * z) * z) == pytest.approx(0, abs=0.005)
    assert mean(lambda x, g, z: g == 2) == pytest.approx(1 / 3)


def test_factors_serve_as_priors():
    ramp = MoTBFFactor.from_sympy(X, domains={"x": (0, 3)})
    assert added("x", ["z"], ramp)(lambda x, z: x) == pytest.approx(2, abs=1e-3)
    cpd = MoTBFCPD.from_sympy("x", 1 + Z * (2 * X - 1), ["z"], domains={"x": (0, 1), "z": (0, 0.5)})
    assert added("x", ["z"], cpd)(lambda x, z: x - np.minimum(z, 0.5) / 6) == pytest.approx(0.5, abs=1e-3)


def test_a_table_is_matched_by_state_names_and_fills_an_unseen_combination():
    names = {"c": [1, 0], "g": ["unseen", "b", "a"]}
    prior = TabularCPD("c", 2, [[0.9, 0.5, 0.2], [0.1, 0.5, 0.8]], ["g"], [3], names)
    mean = added("c", ["g"], prior)
    assert [3 * mean(lambda c, g, at=at: c * (g == at)) for at in range(3)] == pytest.approx([0.2, 0.5, 0.9])


def test_a_discrete_child_takes_a_discrete_distribution():
    mean = added("c", ["z"], lambda parents: stats.bernoulli(special.expit(4 * parents["z"] - 2)))
    assert mean(lambda c, z: (c - special.expit(4 * z - 2)) * z) == pytest.approx(0, abs=1e-12)


def test_a_callable_may_give_each_state_its_probability():
    mean = added("g", ["z"], lambda parents: {"unseen": parents["z"], "a": 1 - parents["z"]})
    assert mean(lambda g, z: (g == 2) - z) == pytest.approx(0, abs=1e-12)
    assert mean(lambda g, z: g == 1) == pytest.approx(0, abs=1e-12)


def test_a_prior_is_cut_to_the_declared_domain_and_rounded_to_the_unit():
    table = read_table(DATA, ["x"], domains={"x": (0, None)})
    assert added("x", [], stats.norm(), table)(lambda x: x) == pytest.approx(stats.halfnorm.mean(), abs=1e-3)
    counts = read_table(pd.DataFrame({"n": [0, 3, 14, 20, 31]}), ["n"])
    assert added("n", [], stats.gamma(3), counts)(lambda n: n % 1) == 0
    assert added("n", [], stats.poisson(3), counts)(lambda n: n == 0) == pytest.approx(np.exp(-3), abs=1e-3)


def test_children_cover_the_range_that_a_prior_adds():
    families = [with_prior(TABLE.family("z", []), stats.norm(5), 10), TABLE.family("x", ["z"])]
    root, leaf = learn_cpds(families, "bspline")
    assert root.domains["z"] == leaf.domains["z"] and root.domains["z"][1] > 8


@pytest.mark.parametrize(
    "prior",
    [
        stats.multivariate_normal([2, 2 / 3], 0.1),
        MoTBFFactor.from_sympy(X * Z, domains={"z": (0, 1), "x": (0, 3)}),
    ],
)
def test_a_joint_takes_a_joint_prior(prior):
    joint = learn_joint(DATA[["x", "z"]], method="bspline", prior=prior, equivalent_sample_size=100)
    assert joint.mean().to_numpy() == pytest.approx(
        (DATA[["x", "z"]].mean().to_numpy() + np.array([2, 2 / 3])) / 2, abs=0.06
    )


@pytest.mark.parametrize(
    ("child", "prior", "size", "message"),
    [
        ("x", stats.norm(), None, "Give both"),
        ("x", None, 5, "Give both"),
        ("x", stats.norm(), -1, "not negative"),
        ("x", "normal", 5, "frozen scipy distribution"),
        ("x", stats.norm(0, -1), 5, "not a distribution"),
        ("x", stats.uniform(5, 1), 5, "no mass"),
        ("x", LinearGaussianCPD("x", [0, 1], 1, ["other"]), 5, "given some of"),
        ("x", TabularCPD("x", 2, [[0.5], [0.5]]), 5, "discrete in only one"),
        ("g", stats.bernoulli(0.5), 5, "TabularCPD"),
        ("c", stats.poisson(3), 5, "state_names="),
    ],
)
def test_bad_priors_are_refused(child, prior, size, message):
    domains = {"x": (0, 1)} if child == "x" else None
    with pytest.raises((ValueError, TypeError), match=message):
        learn_conditional(
            DATA, child, ["z"], method="split", domains=domains, prior=prior, equivalent_sample_size=size
        )


def test_too_many_combinations_are_refused():
    data = pd.DataFrame(RNG.random((50, 20)) < 0.5).assign(x=RNG.random(50))
    with pytest.raises(TooLargeError, match="pseudo-rows"):
        with_prior(read_table(data, data.columns).family("x", range(20)), stats.norm(), 5)
