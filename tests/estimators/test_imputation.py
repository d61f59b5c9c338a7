"""Cells that are empty because of a child's value or in most rows, against the values that were masked."""

import numpy as np
import pandas as pd
import pytest

from pgmpy_motbf import HybridBayesianNetwork, HybridEM
from pgmpy_motbf.estimators.imputation import regression_draws, selected_by_children
from pgmpy_motbf.estimators.reading import read_problem

seeds = pytest.mark.parametrize("seed", range(4))


def fitted(parent, child, masked):
    data = pd.DataFrame({"child": child, "parent": pd.Series(parent, dtype=object).mask(masked)})
    return HybridBayesianNetwork([("parent", "child")]).fit(data), data


@seeds
@pytest.mark.parametrize("scale", [np.asarray, np.exp])
def test_the_trend_goes_on_where_a_parent_is_never_seen(scale, seed):
    rng = np.random.default_rng(seed)
    y = rng.normal(0, 0.5, 1000)
    x = rng.normal(y, 0.25)
    model, data = fitted(scale(y), scale(x), x > 0)
    filled = model.predict(data).parent[x > 0].mean()
    assert filled == pytest.approx(scale(y)[x > 0].mean(), abs=0.2 * scale(y).std())


@seeds
def test_a_diagnosis_that_is_verified_only_after_a_high_test(seed):
    rng = np.random.default_rng(seed)
    ill = rng.random(1500) < 0.3
    test = rng.normal(2 * ill)
    assert fitted(ill, test, test < 0.5)[0].get_cpds("parent").values[1] == pytest.approx(
        ill.mean(), abs=0.04
    )


def test_a_relation_that_folds_back_is_not_straightened():
    losses = []
    for rng in map(np.random.default_rng, range(5)):
        y = rng.normal(size=1000)
        x = rng.normal(y**2, 0.3)
        model = fitted(y, x, (x > 0.7) & (rng.random(1000) < 0.7))[0]
        whole = pd.DataFrame({"child": x, "parent": y})
        losses.append((fitted(y, x, x > np.inf)[0].score_samples(whole) - model.score_samples(whole)).mean())
    assert np.mean(losses) < 0.05


def problem_of(**columns):
    return read_problem(HybridBayesianNetwork([("parent", "child")]), pd.DataFrame(columns), None, HybridEM())


@pytest.mark.parametrize(
    ("chance", "expected"),
    [
        (lambda x: 0.5, {}),
        (lambda x: 0.2 + 0.5 * (x > 0), {"parent": False}),
        (lambda x: x > 0, {"parent": True}),
    ],
    ids=["at random", "more often", "always"],
)
def test_gaps_that_depend_on_a_child_are_detected(chance, expected):
    rng = np.random.default_rng(0)
    y, x = rng.normal(size=(2, 600))
    assert (
        selected_by_children(problem_of(parent=np.where(rng.random(600) < chance(x), np.nan, y), child=x))
        == expected
    )


def test_draws_keep_the_share_of_an_atom_and_its_relation_to_the_neighbours():
    rng = np.random.default_rng(0)
    y = np.where(rng.random(600) < 0.4, 0.0, rng.gamma(4, size=600))
    problem = problem_of(parent=np.where(rng.random(600) < 0.7, np.nan, y), child=rng.normal(3.0 * (y > 0)))
    drawn, child = (column.values for column in regression_draws(problem, [], ["parent"]).columns.values())
    assert np.mean(drawn == 0) == pytest.approx(np.mean(y == 0), abs=0.04)
    assert child[drawn == 0].mean() == pytest.approx(0, abs=0.3)


def test_a_trend_through_two_points_is_not_followed_far():
    problem = problem_of(parent=[17.5, 30.5, *[np.nan] * 8], child=[1.5, 1.6, *np.linspace(-20, 20, 8)])
    assert np.abs(regression_draws(problem, [], ["parent"]).columns["parent"].values).max() < 100


def test_a_family_with_hardly_a_complete_row_is_learned_from_all_rows():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(300, 3))).assign(y=lambda frame: rng.normal(frame.sum(axis=1), 0.5))
    # Each row lacks one parent, so no row is complete.
    gappy = data.mask(np.arange(4) == rng.integers(3, size=(300, 1)))
    model = HybridBayesianNetwork([(parent, "y") for parent in range(3)])
    em = HybridEM(method="gaussian", tol=0.02)
    assert model.fit(gappy, em).get_cpds("y").beta == pytest.approx([0, 1, 1, 1], abs=0.25)


def test_rounds_of_draws_take_a_gaussian_fit_to_its_maximum_likelihood():
    rng = np.random.default_rng(0)
    y = rng.normal(size=200)
    # The complete rows are no fair sample, though too nearly one for a test to tell.
    y[:60] += 0.25 - y[:60].mean()
    x = rng.normal(y, 0.3)
    data = pd.DataFrame({"parent": np.where(np.arange(200) < 60, y, np.nan), "child": x})
    model = HybridBayesianNetwork([("parent", "child")]).fit(data, HybridEM(method="gaussian", tol=1e-6))
    # Anderson's estimate: the regression on the complete rows, at the mean of all rows.
    mean = np.polyval(np.polyfit(x[:60], y[:60], 1), x.mean())
    assert abs(mean - y[:60].mean()) > 0.1
    assert model.get_cpds("parent").beta[0] == pytest.approx(mean, abs=0.01)
