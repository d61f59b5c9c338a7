"""Guided sampling of wide networks of regressions, against the Gaussians that they equal."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

from benchmarks.classic_networks import build
from pgmpy_motbf import HybridBayesianNetwork, TooLargeError, VariableElimination
from tests.regressions import conditioned, gaussian_network, regression, with_experts


def rows_of(covariance, count, seed=0):
    return pd.DataFrame(
        np.random.default_rng(seed).multivariate_normal(np.zeros(len(covariance)), covariance, count)
    )


@pytest.mark.parametrize("seed, sharpest", [(0, 0.3), (1, 0.3), (2, 0.01), (3, 0.01)])
def test_a_query_with_half_the_nodes_observed(seed, sharpest):
    model, covariance = gaussian_network(seed, 16, sharpest)
    evidence = rows_of(covariance, 1).iloc[0, 1::2].to_dict()
    (mean, spread), inference = conditioned(covariance, evidence), VariableElimination(model)
    for node, answer in inference.query([0, 2, 8], evidence, joint=False).items():
        sd = spread[node, node] ** 0.5
        assert (answer.mean(), answer.std()) == pytest.approx((mean[node], sd), abs=0.02 * sd)
    # Draws that ignored the evidence below them would hardly ever meet it.
    assert inference.diagnostics_.method == "sampling" and inference.diagnostics_.error < 0.05
    marginal = stats.multivariate_normal(cov=covariance[1::2, 1::2])
    assert inference.log_evidence(evidence) == pytest.approx(
        marginal.logpdf(list(evidence.values())), abs=0.03
    )


def test_an_interval_and_draws_under_evidence_and_the_mode():
    model, covariance = gaussian_network(4, 10)
    evidence = {7: 1.0, 9: -1.0}
    (mean, spread), inference = conditioned(covariance, evidence), VariableElimination(model)
    sds = spread.diagonal().clip(0) ** 0.5
    draws = model.simulate(3000, evidence=evidence, seed=0)[list(range(10))]
    assert (
        np.abs(draws.mean() - mean).max() < 0.1
        and np.abs(draws.cov() - spread).max(axis=None) < 0.1 * sds.max() ** 2
    )
    assert inference.map_query([0], evidence)[0] == pytest.approx(mean[0], abs=0.25 * sds[0])
    above = inference.query([0], {**evidence, 8: pd.Interval(mean[8], np.inf)})
    assert above.mean() == pytest.approx(
        mean[0] + spread[0, 8] / sds[8] * (2 / np.pi) ** 0.5, abs=0.025 * sds[0]
    )
    with pytest.raises(TooLargeError, match="exact=True"):
        VariableElimination(model, exact=True).query([0], evidence)


def test_whole_tables_are_filled_scored_and_drawn():
    model, covariance = gaussian_network(5, 12, 0.1)
    rows = rows_of(covariance, 150)
    gappy = rows.mask(np.random.default_rng(1).random(rows.shape) < 0.3)
    empty, seen = gappy.isna().to_numpy(), [row.dropna().to_dict() for _, row in gappy.iterrows()]
    means, spreads = map(np.array, zip(*(conditioned(covariance, cells) for cells in seen)))
    sds = spreads.diagonal(0, 1, 2)[empty] ** 0.5

    def scores(table):
        return (table[list(rows)].to_numpy() - means)[empty] / sds

    assert np.sqrt(np.mean(scores(model.predict(gappy)) ** 2)) < 0.1
    assert stats.kstest(scores(model.predict(gappy, stochastic=True, seed=0)), "norm").pvalue > 0.001
    truth = [
        stats.multivariate_normal(cov=covariance[np.ix_([*cells], [*cells])]).logpdf([*cells.values()])
        for cells in seen
    ]
    assert np.abs(model.score_samples(gappy) - truth).mean() < 0.05


def test_stochastic_predictions_repeat_with_a_seed_and_differ_between_equal_rows():
    model, _ = gaussian_network(6, 6)
    rows = pd.DataFrame({5: np.ones(20)})
    first, again = (model.predict(rows, stochastic=True, seed=1) for _ in range(2))
    assert first.equals(again) and first[0].nunique() == 20


def test_a_posterior_with_two_modes_keeps_both():
    model = HybridBayesianNetwork([("x", "y"), ("y", "z")])
    model.add_cpds(regression("x", {}, 1.0), with_experts("y", "x"), regression("z", {"y": 1.0}, 2.0))
    x, y = np.linspace(-7, 7, 281)[:, None], np.linspace(-9, 11, 401)
    joint = (
        stats.norm.pdf(x)
        * np.exp(model.get_cpds("y").law.log_density(y, {"x": x}))
        * stats.norm.pdf(2.5, y, 2)
    )
    truth = integrate.cumulative_trapezoid(joint.sum(axis=0), y, initial=0)
    assert VariableElimination(model).query(["y"], {"z": 2.5}).cdf(y[180:280]) == pytest.approx(
        truth[180:280] / truth[-1], abs=0.01
    )


def test_a_sharp_child_that_no_line_follows_is_solved_for():
    # y = c + a * b, to within 0.01
    y = regression("y", dict.fromkeys("abc", 0.0), 0.01)
    terms = {"factors": np.array([[2, -1, -1], [0, 1, -1]]), "coefs": np.array([[0.0, 1.0, 1.0]])}
    y.law = replace(y.law, mixture=replace(y.law.mixture, location=replace(y.law.mixture.location, **terms)))
    inference = VariableElimination(build(*(regression(v, {}, 1.0) for v in "abc"), y))
    found, a = inference.query(["a"], {"y": 2.5}), np.linspace(-7, 7, 281)
    weights = stats.norm.pdf(a) * stats.norm.pdf(2.5, 0, np.hypot(a, 1))
    assert found.std() == pytest.approx(np.average(a**2, weights=weights) ** 0.5, rel=0.03)
    assert inference.diagnostics_.effective_sample_size > 1000


def test_intervals_of_rows_with_gaps_hold_their_posteriors():
    model, covariance = gaussian_network(7, 6)
    mean, spread = conditioned(covariance, {5: 1.0})
    found = model.predict_interval(pd.DataFrame({5: [1.0]}), coverage=0.8, variables=[0]).to_numpy()[0]
    sd = spread[0, 0] ** 0.5
    assert found == pytest.approx(stats.norm(mean[0], sd).interval(0.8), abs=0.15 * sd)


def test_a_look_ahead_that_is_too_sure_gives_way_to_a_softer_one():
    # The readings disagree, so one of them is an outlier, and the posterior is much wider than any line says.
    noise = [(0.99, 0.0, 1.0), (0.01, 0.0, 4.0)]
    readings = [regression(v, {"a": 1.0, "b": 1.0}, 0.1, noise=noise) for v in "yz"]
    model = build(regression("a", {}, 1.0), regression("b", {}, 1.0), *readings)
    inference, total = VariableElimination(model), np.linspace(-2, 2, 801)
    first, second = (sum(w * stats.norm.pdf(y, total, sd / 10) for w, _, sd in noise) for y in (-0.3, 0.3))
    variance = np.average(total**2, weights=stats.norm.pdf(total, 0, 2**0.5) * first * second)
    model.tolerance = 0.25  # The first draws are then all that there are.
    found = inference.query(["a"], {"y": -0.3, "z": 0.3})
    assert found.var() == pytest.approx(0.5 + variance / 4, rel=0.05)
    assert inference.diagnostics_.effective_sample_size > 1000
