"""The networks with published or closed-form answers, as the benchmarks build them."""

import numpy as np
import pytest

from benchmarks import classic_networks as classic


@pytest.mark.parametrize("network", [classic.chain, classic.crop])
def test_chain_and_crop(network):
    assert max(classic.errors(*network()).values()) < 1e-4


def test_incinerator():
    errors = classic.errors(*classic.incinerator())
    assert errors["F"] < 2e-6
    assert max(errors.values()) < 1e-3


def test_hidden_markov_model_agrees_with_hmmlearn():
    errors = classic.hidden_markov(200)
    assert errors["smoothing"] < 1e-4
    assert errors["log-likelihood"] < 1e-3
    assert errors["wrong steps"] == 0


def test_parent_of_many_observed_children():
    assert max(classic.many_children(300).values()) < 1e-3


@pytest.mark.parametrize("scale", [400, 800])
def test_rare_failure_is_right_in_relative_terms(scale):
    assert max(classic.overload(scale).values()) < 0.01


@pytest.mark.parametrize("chained", [False, True])
def test_sum_of_twenty_exponentials(chained):
    assert max(classic.exponential_sum(20, chained).values()) < 0.01


def test_maximum_of_two_gaussians():
    assert np.less(classic.maximum()["cdf"], 1e-3)
