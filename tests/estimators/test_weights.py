"""What weights mean: counts of rows, or how the rows of a survey compare."""

import numpy as np
import pandas as pd
import pytest

from pgmpy_motbf import (
    HybridBayesianNetwork,
    HybridEstimator,
    MoTBFClassifier,
    learn_conditional,
    learn_network,
)

CELLS = pd.DataFrame({"a": list("nnyy"), "b": list("nyny")})


def fitted(data, weights, **settings):
    return HybridBayesianNetwork([tuple(data)]).fit(data, HybridEstimator(**settings), sample_weight=weights)


@pytest.mark.parametrize(
    "weights", [[9000, 500, 100, 400], [9000, 500, 100, 400.5], [900.1, 50.2, 20.3, 80.4]]
)
def test_a_frequency_table_holds_counts_whole_or_not(weights):
    assert fitted(CELLS, weights).get_cpds("b").values[1, 1] == pytest.approx(0.8, abs=0.01)


def test_one_fraction_among_counts_changes_next_to_nothing():
    data = pd.DataFrame(np.random.default_rng(0).integers(4, size=(60, 2)))
    counts = np.arange(1.0, 61) ** 2 // 50 + 1
    whole, nudged = (fitted(data, counts + (np.arange(60) == 59) * half).get_cpds(1) for half in (0, 0.5))
    np.testing.assert_allclose(nudged.values, whole.values, atol=0.005)


def test_shares_of_a_frequency_table_do_not_say_how_many_rows_there_were():
    with pytest.raises(ValueError, match="weighting='counts' or weighting='survey'"):
        fitted(CELLS, [0.9, 0.05, 0.01, 0.04])
    with pytest.raises(ValueError, match="`weighting` must be"):
        fitted(CELLS, [1, 2, 3, 4], weighting="shares")


def test_heavy_whole_weights_on_rows_that_repeat_need_the_setting():
    rng = np.random.default_rng(0)
    people = pd.DataFrame(rng.integers(3, size=(2000, 3))).assign(age=rng.integers(18, 80, 2000))
    weights = rng.integers(500, 5000, 2000)
    with pytest.raises(ValueError, match="sample_weight may be counts"):
        learn_network(people, sample_weight=weights)
    assert not learn_network(people, sample_weight=weights, weighting="survey").edges
    shares = pd.crosstab(people[0], people[1], weights, aggfunc="sum", normalize="index")
    classifier = MoTBFClassifier(weighting="counts").fit(people[[0]], people[1], weights)
    np.testing.assert_allclose(classifier.predict_proba(pd.DataFrame([0, 1, 2])), shares, atol=1e-4)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("gaps", [0, 50])
def test_an_oversampled_stratum_keeps_the_information_in_its_rows(seed, gaps):
    rng = np.random.default_rng(seed)
    rare = rng.random(4000) < 0.5
    data = pd.DataFrame({"g": rare, "y": rng.normal(5 * rare, np.where(rare, 0.3, 1))})
    data.loc[data.index < gaps, "y"] = np.nan
    model = fitted(data, np.where(rare, 0.002, 1.998))
    assert model.get_cpds("y").reduce({"g": True}, inplace=False).std() == pytest.approx(0.3, abs=0.02)
    assert model.get_cpds("g").values[1] == pytest.approx(0.001, abs=0.0005)


def test_a_stratum_may_be_a_range_of_a_number():
    rng = np.random.default_rng(0)
    x = rng.random(3000)
    data = pd.DataFrame({"x": x, "y": rng.normal(10 * np.maximum(x - 0.7, 0), 0.3)})
    cpd = learn_conditional(data, "y", ["x"], sample_weight=np.where(x > 0.7, 0.001, 1.5))
    assert cpd.reduce({"x": 0.9}, inplace=False).mean() == pytest.approx(2, abs=0.1)


def test_weights_that_depend_on_the_child_still_count():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": rng.integers(2, size=4000), "case": rng.random(4000) < 0.5})
    model = fitted(data, np.where(data.case, 0.1, 0.9) * np.where(data.g, 0.01, 1))
    assert model.get_cpds("case").values[1] == pytest.approx([0.1, 0.1], abs=0.01)


def test_a_gaussian_line_through_a_curve_is_weighted_least_squares():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 4, 3000)
    data, weights = pd.DataFrame({"x": x, "y": rng.normal(x**2)}), np.exp(-x) * rng.uniform(0.5, 1.5, 3000)
    cpd = fitted(data, weights, method="gaussian", weighting="survey").get_cpds("y")
    np.testing.assert_allclose(cpd.beta, np.polyfit(x, data["y"], 1, w=weights**0.5)[::-1], rtol=1e-3)
