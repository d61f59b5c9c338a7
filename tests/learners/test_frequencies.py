"""Smoothed counts, against the laws that made the rows."""

from itertools import product

import numpy as np
import pytest
from scipy.special import expit

from pgmpy_motbf.learners.frequencies import frequencies

PARENTS = np.array(list(product([0, 1], repeat=8)))


def learned(truth, rows, seed):
    rng = np.random.default_rng(seed)
    totals = rng.multinomial(rows, np.full(len(truth), 1 / len(truth)))
    yes = rng.binomial(totals, truth)
    return frequencies(np.reshape([totals - yes, yes], [2] * 9).astype(float))[1].ravel()


@pytest.mark.parametrize("seed", range(3))
def test_a_sparse_table_keeps_each_parents_effect(seed):
    truth = expit((PARENTS - 0.5) @ np.linspace(-1.5, 1.5, 8))
    found = learned(truth, 1000, seed)
    assert np.abs(found - truth).mean() < 0.05
    assert np.polyfit(truth, found, 1)[0] == pytest.approx(1, abs=0.1)


def test_a_sparse_table_keeps_an_interaction_with_no_main_effect():
    truth = np.where(PARENTS.sum(axis=1) % 2, 0.95, 0.05)
    assert np.abs(learned(truth, 3000, 0) - truth).mean() < 0.07
