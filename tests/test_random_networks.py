"""Random networks of distributions and formulas agree with plain likelihood weighting."""

from functools import cache

import pytest

from benchmarks import random_networks

SEEDS = range(15)
judge = cache(random_networks.judge)


@pytest.mark.parametrize("seed", SEEDS)
def test_answers_agree_with_likelihood_weighting(seed):
    for row in judge(seed):
        assert row["outcome"] == "answered", row["message"]
        assert row["proven"] < 0.01


def test_reported_error_covers_nine_answers_in_ten():
    covered = [row["proven"] <= row["reported"] for seed in SEEDS for row in judge(seed)]
    assert sum(covered) >= 0.9 * len(covered)
