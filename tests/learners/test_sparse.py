"""Sparse Bayesian regression and boosting, against ridge regression, brute force and known terms."""

import numpy as np
import pytest
from sklearn.linear_model import Ridge

from pgmpy_motbf.cpds.additive import Inputs
from pgmpy_motbf.data import Column, Family
from pgmpy_motbf.learners.regression.boosting import boost
from pgmpy_motbf.learners.regression.dictionary import Parents
from pgmpy_motbf.learners.regression.sparse import SparseFit


def dictionary_of(z):
    rows = z.shape[1]
    family = Family(Column("y", np.zeros(rows)), tuple(map(Column, range(len(z)), z)), np.ones(rows))
    return Parents.of(family, linear=False).dictionary("linear")


def fitted(z, y, noise, rounds):
    fit, precisions = SparseFit.start(dictionary_of(z), True, 1.0), np.full(len(y), noise**-2.0)
    fit.update(y, precisions, rounds)
    return fit, precisions


def test_the_posterior_and_leave_one_out_are_those_of_ridge_regression():
    rng = np.random.default_rng(0)
    z = rng.normal(size=(2, 40))
    fit, precisions = fitted(z, y := rng.normal(np.abs(z[0]) + z[1], 0.5), 0.5, rounds=2)
    design, peer = fit.features.T / np.sqrt(fit.precisions), Ridge(0.25, fit_intercept=False)
    assert fit.fitted == pytest.approx(peer.fit(design, y).predict(design), abs=1e-6)
    others = [np.arange(40) != row for row in range(5)]
    exact = [y[~kept] - peer.fit(design[kept], y[kept]).predict(design[~kept]) for kept in others]
    assert fit.held_out(y - fit.fitted, precisions, 1.0)[:5] == pytest.approx(np.ravel(exact), abs=1e-6)


def test_the_evidence_drops_idle_bends_and_adds_only_the_true_product():
    rng = np.random.default_rng(0)
    z = rng.normal(size=(5, 600))
    y = rng.normal(z[0] + z[1] * z[2], 0.3)
    fit, precisions = fitted(z, y, 1.0, rounds=2)
    assert fit.grow(y - fit.fitted, precisions, 1.3)
    fit.update(y - fit.fitted, precisions := precisions / 0.09, 12)
    assert not fit.grow(y - fit.fitted, precisions, 1.3)
    inputs = [sorted(fit.dictionary.places[ramp] for ramp, _ in product) for product in fit.products]
    assert [places for places in inputs if len(places) > 1] == [[1, 2]] and len(inputs) < 14
    new = rng.normal(size=(5, 200))
    predicted = fit.dictionary.additive(fit.terms())(Inputs(list(new), 200))[0]
    assert (predicted - new[0] - new[1] * new[2]).std() < 0.05


@pytest.mark.parametrize("size", [0.0, 0.4])
def test_boosting_finds_weak_interactions_and_nothing_in_noise(size):
    rng = np.random.default_rng(0)
    z = rng.uniform(-1, 1, (5, 2000))
    truth = size * (np.sign(z[:-1]) * np.sign(z[1:])).sum(axis=0)
    y, dictionary = rng.normal(truth)[:1000], dictionary_of(z[:, :1000])
    found = boost(dictionary, lambda f: (y - f, np.ones(f.shape), -((y - f) ** 2) / 2), 1, best_gain=1.0)
    assert (found is not None) == (size > 0)
    if found:
        error = dictionary.additive(found.terms)(Inputs(list(z[:, 1000:]), 1000))[0] - truth[1000:]
        assert error.std() < 0.7 * truth.std()
        assert (found.held_out[0] - truth[:1000]).std() == pytest.approx(error.std(), abs=0.1)
