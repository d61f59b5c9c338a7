"""What must hold for each of the paper's methods, on ordinary and awkward tables."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from joblib import parallel_config
from scipy import integrate, stats

from pgmpy_motbf import (
    HybridBayesianNetwork,
    TooLargeError,
    VariableElimination,
    learn_conditional,
    learn_marginal,
)
from pgmpy_motbf.data import read_table
from pgmpy_motbf.factors.checks import improper
from pgmpy_motbf.learners.methods import check_options, learn_cpds

CHOICES = [
    {"method": "least_squares"},
    {"method": "least_squares", "basis": "exponential"},
    {"method": "split"},
    {"method": "split", "basis": "exponential"},
    {"method": "bspline"},
]
each_method = pytest.mark.parametrize("choice", CHOICES, ids=lambda choice: "-".join(choice.values()))


def assert_proper(cpd):
    assert improper(cpd._dense(), within=1e-9) is None


def sloped(size, seed=0):
    """Rows of z ~ U(-1, 1) and f(x | z) = 1 + z (2x - 1) on [0, 1]."""
    rng = np.random.default_rng(seed)
    z, (a, b, c) = rng.uniform(-1, 1, size), rng.random((3, size))
    return pd.DataFrame({"x": np.where(c < (1 + z) / 2, np.maximum(a, b), np.minimum(a, b)), "z": z})


@each_method
def test_a_known_conditional_is_recovered(choice):
    cpd = learn_conditional(sloped(3000), "x", ["z"], domains={"x": (0, 1), "z": (-1, 1)}, **choice)
    assert_proper(cpd)
    assert cpd.domains == {"x": (0, 1), "z": (-1, 1)}
    x, z = np.meshgrid(np.linspace(0.05, 0.95, 19), np.linspace(-0.9, 0.9, 19))
    # Ignoring z would give an error of 0.25.
    assert np.abs(cpd.pdf({"x": x, "z": z}) - (1 + z * (2 * x - 1))).mean() < 0.11
    points = cpd.axes["x"].edges[1:-1]
    assert integrate.quad(lambda x: cpd.pdf({"x": x, "z": 0.37}), 0, 1, points=points)[0] == pytest.approx(
        1, abs=1e-9
    )


@each_method
def test_the_report_gives_the_bic_in_the_users_units(choice):
    data = sloped(150) * [40, 3]
    cpd = learn_conditional(data, "x", ["z"], **choice)
    expected = cpd.logpdf(data).sum() - 0.5 * cpd.details["parameters"] * np.log(150)
    assert cpd.details["bic"] == pytest.approx(expected)
    assert cpd.details["degree"] >= 1


@each_method
@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 1e-8), (4.0, 1e9)])
def test_units_make_no_difference(choice, scale, shift):
    data = sloped(120)
    plain = learn_conditional(data + 10, "x", ["z"], **choice)
    moved = learn_conditional(data * scale + shift, "x", ["z"], **choice)
    assert_proper(moved)
    assert moved.pdf(data * scale + shift) * scale == pytest.approx(plain.pdf(data + 10), rel=1e-3)


@each_method
def test_weights_equal_repeated_rows_in_any_order(choice):
    data, weights = sloped(60), np.arange(60) % 4
    weighted = learn_conditional(data, "x", ["z"], sample_weight=weights, **choice)
    repeated = data.loc[data.index.repeat(weights)].iloc[::-1]
    assert weighted == learn_conditional(repeated, "x", ["z"], **choice)


@each_method
def test_combinations_with_few_rows_are_smoothed(choice):
    data = sloped(103).assign(
        g=pd.Categorical(["many"] * 100 + ["two", "two", "one"], ["none", "one", "two", "many"])
    )
    cpd = learn_conditional(data, "x", ["g", "z"], **choice)
    assert_proper(cpd)
    for state in ("none", "one", "two"):
        density = cpd.pdf({"x": np.linspace(0.05, 0.95, 30), "g": state, "z": 0.1})
        assert 0.2 < density.min() <= density.max() < 3


@each_method
def test_a_discrete_child_follows_a_continuous_parent(choice):
    rng = np.random.default_rng(1)
    z = rng.uniform(0, 1, 1200)
    data = pd.DataFrame({"z": z, "c": np.where(rng.random(1200) < 0.1 + 0.8 * z, "yes", "no")})
    cpd = learn_conditional(data, "c", ["z"], state_names={"c": ["yes", "no", "never"]}, **choice)
    assert_proper(cpd)
    assert np.abs(cpd.pdf({"c": "yes", "z": z}) - (0.1 + 0.8 * z)).mean() < 0.09
    assert 0 < cpd.pdf({"c": "never", "z": z}).mean() < 0.02


@each_method
def test_atoms_of_child_and_parent_keep_their_probability(choice):
    rng = np.random.default_rng(2)
    before = rng.uniform(1, 3, 500) * (rng.random(500) < 0.5)
    after = rng.uniform(1, 3, 500) * (rng.random(500) < np.where(before == 0, 0.2, 0.7))
    cpd = learn_conditional(pd.DataFrame({"after": after, "before": before}), "after", ["before"], **choice)
    assert_proper(cpd)
    assert cpd.pdf({"after": 0, "before": 0}) == pytest.approx((after[before == 0] == 0).mean(), abs=0.01)
    wet = before > 0
    assert cpd.pdf({"after": 0, "before": before[wet]}).mean() == pytest.approx(
        (after[wet] == 0).mean(), abs=0.03
    )


@each_method
def test_counts_and_constants_are_sampled_as_recorded(choice):
    counts = np.random.default_rng(3).poisson(2.5, 400)
    cpd = learn_marginal(counts, **choice)
    assert set(cpd.sample(500, seed=0)) <= set(range(counts.max() + 2))
    assert cpd.cdf([0, 2, 4]) == pytest.approx([(counts <= k).mean() for k in (0, 2, 4)], abs=0.04)
    assert set(learn_marginal([7.25] * 5, **choice).sample(20, seed=0)) == {7.25}


@each_method
def test_a_network_of_learned_cpds_answers_by_bayes_rule(choice):
    data = sloped(300).assign(c=lambda rows: rows["x"] + np.random.default_rng(4).normal(0, 0.3, 300) > 0.5)
    table = read_table(data, data.columns)
    root, middle, leaf = learn_cpds(
        [table.family("z", []), table.family("x", ["z"]), table.family("c", ["x"])], **choice
    )
    assert root.domains["z"] == middle.domains["z"] and middle.domains["x"] == leaf.domains["x"]
    model = HybridBayesianNetwork([("z", "x"), ("x", "c")])
    model.add_cpds(root, middle, leaf)
    assert model.check_model()
    x = np.linspace(*middle.domains["x"], 4001)
    weights = middle.pdf({"x": x, "z": 0.3}) * leaf.pdf({"c": True, "x": x})
    posterior = VariableElimination(model).query(["x"], {"z": 0.3, "c": True})
    assert posterior.mean() == pytest.approx(
        np.trapezoid(x * weights, x) / np.trapezoid(weights, x), abs=1e-3
    )


def test_methods_and_bases_mix_in_one_query():
    table = read_table(sloped(300), ["x", "z"])
    families = [table.family("z", []), table.family("x", ["z"])]
    root = learn_cpds(families[:1], "least_squares", "exponential", degree=3)[0]
    leaf = learn_cpds(families, "bspline")[1]
    model = HybridBayesianNetwork([("z", "x")])
    model.add_cpds(root, leaf)
    expected = integrate.quad(lambda z: root.pdf(z) * leaf.pdf({"x": 0.8, "z": z}), *root.domains["z"])[0]
    assert VariableElimination(model).query(["x"]).pdf(0.8) == pytest.approx(expected, rel=1e-7)


_CELLS = st.sampled_from([0.0, 1.0, 2.5, -3.0, 1e6]) | st.floats(-100, 100).map(lambda x: round(x, 6))


@settings(max_examples=40, deadline=None, derandomize=True, phases=[Phase.generate])
@given(st.sampled_from(CHOICES), st.lists(st.tuples(_CELLS, _CELLS, st.booleans()), min_size=1, max_size=14))
def test_any_small_table_gives_a_proper_cpd_that_allows_its_rows(choice, rows):
    data = pd.DataFrame(rows, columns=["x", "z", "g"])
    cpd = learn_conditional(data, "x", ["z", "g"], continuous=["x", "z"], **choice)
    assert_proper(cpd)
    assert (cpd.pdf(data) > 0).all()


def test_a_column_with_no_negative_value_gets_no_mass_below_zero():
    values = stats.expon.rvs(size=50, random_state=0)
    assert learn_marginal(values, method="bspline").domains["x"][0] == 0


def test_a_declared_domain_is_exact_for_whole_numbers_too():
    scores = np.tile(np.arange(1, 21), 40)
    density = learn_marginal(scores, method="least_squares", domains=(1, 20))
    assert density.domains == {"x": (1, 20)}
    assert density.cdf([5, 10, 15]) == pytest.approx([0.25, 0.5, 0.75], abs=0.02)


def test_parallel_fits_equal_serial_ones():
    table = read_table(sloped(100), ["x", "z"])
    families = [table.family("z", []), table.family("x", ["z"])]
    with parallel_config("threading"):
        assert learn_cpds(families, "bspline", n_jobs=2) == learn_cpds(families, "bspline")


@pytest.mark.parametrize(
    ("method", "basis", "options", "message"),
    [
        ("mle", "polynomial", {}, "Unknown method 'mle'"),
        ("split", "fourier", {}, "Unknown basis 'fourier'"),
        ("bspline", "exponential", {}, "Use method='least_squares' or 'split'"),
        ("auto", "polynomial", {"degree": 0}, "degree=0 does not apply"),
        ("split", "polynomial", {"normalize": "partial"}, "Use method='least_squares'"),
        ("split", "polynomial", {"degree": 2.5}, "whole number"),
        ("least_squares", "polynomial", {"normalize": "yes"}, "True or 'partial'"),
        ("split", "polynomial", {"knots": 3}, "Unknown option 'knots'"),
    ],
)
def test_bad_choices_are_refused(method, basis, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        check_options(method, basis, options)


@pytest.mark.parametrize(
    ("parents", "choice"),
    [
        (12, {"method": "least_squares"}),
        (4, {"method": "least_squares", "basis": "exponential"}),
        (2, {"method": "least_squares", "degree": 11}),
        (1, {"method": "split", "degree": 40}),
        (35, {"method": "split"}),
        (35, {"method": "bspline"}),
    ],
)
def test_oversized_problems_are_refused(parents, choice):
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(30, parents + 1)))
    with pytest.raises(TooLargeError):
        learn_conditional(data, 0, range(1, parents + 1), **choice)
