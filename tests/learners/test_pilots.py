"""Each pilot, its leave-one-out densities and stacking, against closed forms and brute force."""

from functools import partial

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import integrate, optimize, special, stats
from sklearn.linear_model import LogisticRegression
from sklearn.mixture import GaussianMixture

from pgmpy_motbf.learners.auto.additive import fit_additive
from pgmpy_motbf.learners.auto.classes import fit_classifier
from pgmpy_motbf.learners.auto.continuous import fit_density
from pgmpy_motbf.learners.auto.edges import edge_candidates
from pgmpy_motbf.learners.auto.experts import Gating, Search, grow_experts
from pgmpy_motbf.learners.auto.features import (
    Design,
    Standardised,
    candidate_scales,
    linear_scale,
    parent_scales,
    straightest,
)
from pgmpy_motbf.learners.auto.pilot import Candidate, cautious_stack, normal_masses, stack, stack_with_costs
from pgmpy_motbf.learners.auto.sample import Inputs, Sample
from pgmpy_motbf.learners.softmax import Rows, fit_softmax

EVERYWHERE = (-np.inf, np.inf)


def sample_of(x, *numbers):
    inputs = Inputs(np.reshape(numbers, (len(numbers), len(x))), np.empty((0, len(x)), int), ())
    return Sample(np.asarray(x, float), inputs, np.ones(len(x)))


def line(sample):
    return fit_additive(sample, linear_scale(sample.x, sample.weights), Design(Standardised.linear(sample)))


def test_held_out_means_are_those_of_least_squares_without_the_row():
    z, noise = np.random.default_rng(0).normal(size=(2, 30))
    fit = line(sample := sample_of(3 + 2 * z + noise / 5, z))
    press = sm.OLS(sample.x, sm.add_constant(z)).fit().get_influence().resid_press
    assert sample.x - fit.scale.inverse(fit.held_out_means) == pytest.approx(press, abs=0.003)


def test_an_additive_model_finds_a_curved_mean_and_spread():
    rng = np.random.default_rng(0)
    z = rng.uniform(-2, 2, 2000)
    sample = sample_of(rng.normal(np.sin(2 * z), np.exp(z / 2) / 5), z)
    trend, scale = Standardised.linear(sample), linear_scale(sample.x, sample.weights)
    mean, sd = fit_additive(sample, scale, Design(trend, trend, 10), Design(trend, trend, 5)).locate(
        sample.inputs
    )
    assert (scale.inverse(mean) - np.sin(2 * z)).std() < 0.03
    # The spread of a t distribution of twelve degrees that is fitted to normal errors is 7% less than theirs.
    assert sd * scale.width == pytest.approx(0.93 * np.exp(z / 2) / 5, rel=0.1)


def test_a_power_law_is_found_on_log_scales():
    rng = np.random.default_rng(0)
    z = rng.lognormal(size=300)
    sample = sample_of(z**2 * rng.lognormal(0, 0.2, 300), z)
    scale, kind = straightest(sample, candidate_scales(sample.x, sample.weights), parent_scales(sample))
    assert kind == "log" and np.corrcoef(scale(sample.x), np.log(sample.x))[0, 1] > 0.999


def test_experts_are_a_gaussian_mixture_whose_optimism_is_taken_out():
    rng = np.random.default_rng(0)
    sample = sample_of(np.append(rng.normal(-2, 0.5, 300), rng.normal(2, 1, 700)))
    _, two = grow_experts([Search(line(sample), Gating(), 2, 0.0)], sample, EVERYWHERE)
    peer = (
        GaussianMixture(2, tol=1e-6, random_state=0).fit(sample.x[:, None]).score_samples(sample.x[:, None])
    )
    fitted = two.pilot.logpdf(sample.x, sample.inputs)
    assert fitted.mean() == pytest.approx(peer.mean(), abs=0.003)
    # By Akaike's argument the optimism is a nat for each of five parameters. The estimate errs on the safe side.
    assert 5 < (fitted - two.held_out).sum() < 15


def test_a_truncated_pilot_is_the_exponential_and_leaves_each_row_out():
    x = np.random.default_rng(0).exponential(2, 200)
    edges, (first, *_) = edge_candidates(sample := sample_of(x), (0.0, np.inf))
    assert edges == (0.0,)
    # Newton's method stops a hundredth of a nat short of the optimum.
    assert first.pilot.logpdf(x, sample.inputs) == pytest.approx(stats.expon.logpdf(x, 0, x.mean()), abs=0.03)
    assert first.held_out.sum() == pytest.approx(
        stats.expon.logpdf(x, 0, (x.sum() - x) / 199).sum(), abs=0.15
    )


@pytest.mark.parametrize("states", [2, 3, 14])
def test_softmax_and_its_leave_one_out_match_refitting(states):
    rng = np.random.default_rng(states)
    z = rng.normal(size=(2, 150))
    codes = (rng.normal(size=(states, 2)) @ z + rng.gumbel(size=(states, 150))).argmax(axis=0)
    codes[: 2 * states] = np.arange(2 * states) % states
    features, truth = np.vstack([np.ones(150), z]), 1.0 * (codes == np.arange(states)[:, None])
    fit = fit_softmax(Rows(features, truth, np.ones(150), np.ones(3)), np.zeros((states, 3)))

    def refitted(row):
        # For two states scikit-learn has one vector, the difference of our two.
        peer = LogisticRegression(C=2.0 if states == 2 else 1.0, fit_intercept=False)
        peer.fit(np.delete(features, row, axis=1).T, np.delete(codes, row))
        return peer.predict_log_proba(features.T[[row]])[0, codes[row]]

    exact = np.array([refitted(row) for row in range(8)])
    optimism = np.log(fit.probabilities[codes[:8], np.arange(8)]) - exact
    assert np.abs(fit.held_out()[:8] - exact).sum() < 0.3 * optimism.sum()


def test_bumps_follow_a_ring_that_no_line_can():
    z = np.random.default_rng(0).normal(size=(2, 900))
    sample = sample_of(np.hypot(*z) < 1.2, *z)
    pilot, test = fit_classifier(sample.take(slice(400)), 2), sample.take(slice(400, None))
    assert (pilot.probabilities(test.inputs).argmax(axis=0) == test.x).mean() > 0.93


def test_normal_masses_are_differences_of_the_cdf():
    rng = np.random.default_rng(0)
    edges, weights = np.sort(rng.normal(0, 3, 40)), rng.dirichlet([0.3] * 3, 50).T
    means, sds = rng.normal(0, 4, (3, 50)), rng.lognormal(-1, 1, (3, 50))
    expected = np.diff((weights * special.ndtr((edges[:, None, None] - means) / sds)).sum(axis=1), axis=0)
    assert normal_masses(edges, weights, means, sds) == pytest.approx(expected, abs=1e-8)


def test_a_stacked_pilot_has_the_masses_of_its_density_and_predicts_as_it_claims():
    rng = np.random.default_rng(0)
    z = rng.uniform(-2, 2, 5000)
    sample = sample_of(rng.normal(z * rng.choice([-1, 1], 5000), 0.3), z)
    pilot, test = fit_density(sample.take(slice(1000)), EVERYWHERE), sample.take(slice(1000, None))
    truth = np.log(stats.norm.pdf(test.x, [z[1000:], -z[1000:]], 0.3).mean(axis=0)).mean()
    assert pilot.logpdf(test.x, test.inputs).mean() == pytest.approx(truth, abs=0.05)
    assert pilot.held_out == pytest.approx(truth, abs=0.07)
    grid = sample_of(np.linspace(-6, 6, 1201), np.ones(1201))
    cdf = integrate.cumulative_simpson(np.exp(pilot.logpdf(grid.x, grid.inputs)), x=grid.x, initial=0)
    masses = pilot.masses(grid.x[::50], grid.inputs.take(slice(1)))[:, 0]
    assert masses == pytest.approx(np.diff(cdf[::50]), abs=1e-4)


@pytest.mark.parametrize("rule", [stack, cautious_stack, partial(stack_with_costs, costs=np.ones(3))])
def test_stacking_finds_the_weights_of_highest_likelihood_and_drops_a_useless_pilot(rule):
    rng = np.random.default_rng(0)
    x = rng.normal(rng.choice([-2, 2], 2000, p=[0.25, 0.75]))
    densities = stats.norm.pdf(x, [[-2], [2], [7]])
    best = optimize.minimize_scalar(lambda w: -np.log([w, 1 - w, 0] @ densities).sum(), bounds=(0, 1)).x
    mix = rule([Candidate(None, np.log(density)) for density in densities], np.ones(2000))
    assert mix == pytest.approx([best, 1 - best, 0], abs=0.005) and mix[2] < 1e-12


def test_a_gain_that_chance_explains_leaves_the_plainest_pilot_its_weight():
    x = np.random.default_rng(0).normal(size=1000)
    plain, lucky = stats.norm.logpdf(x), stats.norm.logpdf(x, x.mean(), x.std())
    candidates = [Candidate(None, plain), Candidate(None, lucky, penalty=2.0)]
    assert stack(candidates, np.ones(1000))[1] > 0.5 and cautious_stack(candidates, np.ones(1000))[0] > 0.9
