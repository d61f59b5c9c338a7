"""The charts of finished tables, read back from their artists."""

import numpy as np
import pandas as pd
import pytest

from pgmpy_motbf.plotting import plot_probabilities, plot_response, plot_waterfall


def test_a_waterfall_gives_the_findings_without_room_one_bar():
    table = pd.DataFrame({"value": 1.0, "contribution": np.ones(25)})
    table.attrs = {"prior": 10.0, "posterior": 35.0, "findings": 25, "statistic": "mean"}
    ax = plot_waterfall(table)
    assert [(bar.get_x(), bar.get_width()) for bar in ax.patches][-2:] == [(29, 1), (30, 5)]
    assert [label.get_text() for label in ax.get_yticklabels()][-2:] == ["the other findings", "posterior"]


def test_a_response_to_states_has_an_interval_for_each():
    table = pd.DataFrame({"estimate": [1, 2], "lower": [0, 1.5], "upper": [3, 2.5]}, ["off", "on"])
    (bars,) = plot_response(table, "mean", 0.9, False, None).collections
    assert [ends[:, 1].tolist() for ends in bars.get_segments()] == [[0, 3], [1.5, 2.5]]


@pytest.mark.parametrize(
    ("index", "label", "last"),
    [
        (pd.Index([1990, 2000], name="year"), "year", 2000),
        (pd.Index(["b", "a"], name="visit"), "step", 1),
        (pd.period_range("1970-01-01", periods=2, freq="D"), "", 1),
    ],
)
def test_steps_lie_at_their_times_or_else_in_order(index, label, last):
    past = pd.DataFrame([[0.2, 0.8], [0.6, 0.4]], index)
    ax = plot_probabilities("sky", ["clear", "wet"], past, past[:0], None)
    assert (ax.get_xlabel(), ax.get_xlim()[1]) == (label, last)
