"""Rubin's rules, against a worked case and their limits."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from pgmpy_motbf import pool_estimates


def test_a_case_worked_by_hand():
    # Within 4, between 1, total 16/3; a quarter of that is from the gaps, so there are 2 * 16 degrees of freedom.
    pooled = pool_estimates([1, 2, 3], [2, 2, 2], confidence=0.9)
    assert pooled.interval == pytest.approx(stats.t(32, 2, (16 / 3) ** 0.5).interval(0.9))
    # Barnard and Rubin: of nine degrees, 9 * 10/12 * 3/4 are observed.
    small = pool_estimates([1, 2, 3], [2, 2, 2], df=9)
    assert small.interval == pytest.approx(
        stats.t(1 / (1 / 32 + 1 / 5.625), 2, (16 / 3) ** 0.5).interval(0.95)
    )


def test_equal_estimates_keep_their_own_interval():
    assert pool_estimates([1, 1], [2, 2]).interval == pytest.approx(stats.norm(1, 2).interval(0.95))
    assert pool_estimates([1, 1], [0, 0]).interval == (1, 1)


def test_series_are_matched_by_label():
    first, second = pd.Series({"a": 1.0, "b": 10.0}), pd.Series({"b": 12.0, "a": 1.0})
    table = pool_estimates([first, second], [first, first]).table
    assert table["estimate"].to_dict() == {"a": 1, "b": 11}
    assert table["standard_error"].tolist() == pytest.approx([1, 103**0.5])
    with pytest.raises(ValueError, match="labels"):
        pool_estimates([first, second[:1]], [first, first])


@pytest.mark.parametrize(
    ("estimates", "errors", "message"),
    [
        ([1], [1], "two or more"),
        ([1, 2], [1], "two or more"),
        ([1, np.nan], [1, 1], "finite"),
        ([1, 2], [1, -1], "negative"),
    ],
)
def test_bad_input_is_refused(estimates, errors, message):
    with pytest.raises(ValueError, match=message):
        pool_estimates(estimates, errors)
