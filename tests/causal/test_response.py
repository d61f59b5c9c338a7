"""The doubly robust regression, given right and wrong models."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

from pgmpy_motbf.causal.response import mean_responses

BOTH = np.array([0.0, 1.0])


def test_with_no_covariates_it_is_welchs_comparison():
    rng = np.random.default_rng(0)
    t = 1.0 * (rng.random(60) < 0.3)
    y = rng.normal(t, 1 + t)
    means, influences = mean_responses(t, y, np.ones(60), BOTH, np.zeros((60, 2)), BOTH, None)
    statistic = (means[1] - means[0]) / np.linalg.norm(influences[1] - influences[0])
    assert statistic == pytest.approx(stats.ttest_ind(y[t == 1], y[t == 0], equal_var=False).statistic)


def test_on_states_it_is_the_textbooks_augmented_estimator():
    rng = np.random.default_rng(0)
    z, noise = rng.normal(size=(2, 20_000))
    chance = expit(z)
    t = 1.0 * (rng.random(len(z)) < chance)
    y, guess = t * (1 + 2 * z) + z + noise, np.column_stack([z, 1 + 3 * z])
    weights = 1 / np.where(t, chance, 1 - chance)
    means, influences = mean_responses(t, y, weights, BOTH, guess, BOTH, None)
    for arm in (0, 1):
        in_arm = weights * (t == arm)
        residuals = y - guess[:, arm]
        assert means[arm] == pytest.approx(
            guess[:, arm].mean() + np.average(residuals, weights=in_arm), abs=1e-3
        )
        error = stats.sem(guess[:, arm] + in_arm * (residuals - np.average(residuals, weights=in_arm)))
        assert np.linalg.norm(influences[arm]) == pytest.approx(error, rel=0.02)


def test_a_model_that_predicts_nothing_adds_no_noise():
    y, *guess = np.random.default_rng(0).normal(size=(3, 400))
    t = np.resize(BOTH, 400)
    influences = mean_responses(t, y, np.ones(400), BOTH, 3 * np.transpose(guess), BOTH, None)[1]
    assert np.linalg.norm(influences[1]) == pytest.approx(stats.sem(y[t == 1]), rel=0.02)


def curve(seed, right_weights, right_means, rows=600):
    """Return the errors of a dose-response curve, and its standard errors."""
    z, luck, noise = np.random.default_rng(seed).normal(size=(3, rows))
    dose, values = 0.4 * z + luck, np.array([-1.0, 0.0, 1.0])
    y = np.sin(2 * dose) + z * (2 + dose / 2) + noise
    weights = stats.norm.pdf(dose, scale=1.16**0.5) / stats.norm.pdf(luck) if right_weights else np.ones(rows)
    grid = np.arange(-4.0, 5.0)
    means = right_means * (np.sin(2 * grid) + z[:, None] * (2 + grid / 2))
    found, influences = mean_responses(dose, y, weights, grid, means, values, ())
    return found - np.sin(2 * values), np.linalg.norm(influences, axis=1)


@pytest.mark.parametrize(("weights", "means"), [(True, True), (True, False), (False, True)])
def test_a_curves_band_covers_if_either_model_is_right(weights, means):
    errors, claimed = np.stack([curve(seed, weights, means) for seed in range(200)], axis=1)
    assert 0.9 < (np.abs(errors) < 1.96 * claimed).mean() < 0.98
    assert np.abs(errors.mean(axis=0) / claimed.mean(axis=0)).max() < 0.25


def test_it_misses_if_neither_is():
    errors, claimed = np.mean([curve(seed, False, False) for seed in range(10)], axis=0)
    assert np.abs(errors / claimed).max() > 2


def test_the_response_may_jump_at_an_atom():
    rng = np.random.default_rng(0)
    dose = rng.random(2000) * (rng.random(2000) < 0.6)
    y, values = 3 * (dose > 0) + dose + rng.normal(size=2000) / 10, np.array([0.0, 0.05, 0.9])
    found = mean_responses(dose, y, np.ones(2000), values, np.zeros((2000, 3)), values, (0.0,))[0]
    assert found == pytest.approx([0, 3.05, 3.9], abs=0.04)
