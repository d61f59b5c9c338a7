"""The sampler of models written by hand: its standard error, and a question that needs each part of its proposal."""

import numpy as np
import pytest
from scipy import special, stats

from benchmarks.classic_networks import build
from pgmpy_motbf import ApproxInference, DeterministicCPD, DistributionCPD

pytestmark = pytest.mark.filterwarnings("error")


def event(fn, law, count):
    roots = [DistributionCPD(at, law) for at in range(count)]
    return build(
        *roots, DeterministicCPD("event", lambda p: fn(list(p.values())), range(count)), tolerance=0.02
    )


def sampled(model, target, evidence=None, seed=0):
    """Return an answer from the fewest draws, and its diagnostics."""
    inference = ApproxInference(model)
    return inference.query(
        [target], 100, evidence=evidence, seed=seed, method="gibbs"
    ), inference.diagnostics_


def test_the_standard_error_is_the_spread_of_the_answers():
    model, truth = event(lambda x: sum(x) > 7, stats.expon(), 5), stats.gamma(5).sf(7)
    answers = [sampled(model, "event", seed=seed) for seed in range(1, 31)]
    errors = np.array([answer.values[1] / truth - 1 for answer, _ in answers])
    assert np.mean([report.standard_error for _, report in answers]) == pytest.approx(
        np.sqrt(np.mean(errors**2)), rel=0.3
    )
    assert (np.abs(errors) > [report.error for _, report in answers]).sum() <= 2


def test_any_one_of_many_parts_may_fail():
    answer, report = sampled(event(lambda x: np.max(x, axis=0) > 5.5, stats.norm(), 10), "event")
    assert (
        answer.values[1] == pytest.approx(10 * stats.norm.sf(5.5), rel=0.04) and report.standard_error < 0.015
    )


def test_a_poisson_regression_under_vague_priors():
    rng = np.random.default_rng(0)
    design, counts = rng.normal(size=(6, 6)) + 2 * np.eye(6), rng.integers(20, 900, 6)
    rates = [
        lambda p, row=row: stats.poisson(np.exp(sum(x * p[k] for k, x in enumerate(row)))) for row in design
    ]
    model = build(
        *(DistributionCPD(at, stats.norm(0, 1000)) for at in range(6)),
        *(DistributionCPD(f"y{i}", rate, range(6)) for i, rate in enumerate(rates)),
        tolerance=0.02,
    )
    answer, _ = sampled(model, 0, {f"y{i}": count for i, count in enumerate(counts)})
    # Under a flat prior each rate is a gamma variable, whose log has these moments.
    row = np.linalg.inv(design)[0]
    mean, sd = row @ special.digamma(counts), (row**2 @ special.polygamma(1, counts)) ** 0.5
    assert (answer.mean(), answer.std()) == pytest.approx((mean, sd), abs=0.03 * sd)


def test_a_hierarchy_whose_groups_are_well_measured():
    seen = np.random.default_rng(0).logistic(1, 2, 6)
    model = build(
        DistributionCPD("mean", stats.norm(0, 5)),
        DistributionCPD("spread", stats.lognorm(0.2, scale=2)),
        *(
            DistributionCPD(at, lambda p: stats.logistic(p["mean"], p["spread"]), ["mean", "spread"])
            for at in range(6)
        ),
        *(DistributionCPD(f"y{at}", lambda p, at=at: stats.norm(p[at], 0.001), [at]) for at in range(6)),
        tolerance=0.02,
    )
    answer, report = sampled(model, "mean", {f"y{at}": y for at, y in enumerate(seen)})
    mean, spread = np.ix_(np.linspace(-8, 10, 181), np.linspace(0.5, 6, 111))
    joint = (
        stats.norm.pdf(mean, 0, 5)
        * stats.lognorm.pdf(spread, 0.2, scale=2)
        * stats.logistic.pdf(seen[:, None, None], mean, spread).prod(axis=0)
    )
    assert answer.mean() == pytest.approx((mean * joint).sum() / joint.sum(), abs=0.03 * answer.std())
    assert report.effective_sample_size > 2000


def test_a_posterior_of_two_modes_is_drawn_efficiently():
    model = build(
        DistributionCPD("a", stats.norm()),
        DistributionCPD("b", stats.norm()),
        DistributionCPD("y", lambda p: stats.laplace(p["a"] ** 2 + p["b"] / 10, 0.02), ["a", "b"]),
        tolerance=0.02,
    )
    answer, report = sampled(model, "a", {"y": 4.0})
    assert answer.cdf(0) == pytest.approx(0.5, abs=0.02) and report.effective_sample_size > 3000
