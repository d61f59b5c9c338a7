"""Explanations and tornadoes, against closed forms and pgmpy."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from pgmpy.inference import VariableElimination
from pgmpy.models import DiscreteBayesianNetwork
from scipy import stats

from pgmpy_motbf import ApproxInference, DistributionCPD, GaussianCPD, HybridBayesianNetwork
from tests.model.test_intervention import lines, network, trial


def summed(count):
    """y is the sum of k times the k-th of some standard normals, and noise."""
    roots = [GaussianCPD(k, [0], 1) for k in range(1, count + 1)]
    return network(*roots, GaussianCPD("y", range(count + 1), 1, range(1, count + 1)))


def test_contributions_are_the_mean_over_all_orders_of_pgmpys_answers():
    stock = DiscreteBayesianNetwork.get_random(n_nodes=5, edge_prob=0.8, n_states=3, seed=1)
    target, *names = stock.nodes
    evidence, query = dict(zip(names, [0, 2, 1])), VariableElimination(stock).query
    truth = dict.fromkeys(evidence, 0.0)
    for order in permutations(evidence):
        path = [query([target], {v: evidence[v] for v in order[:size]}).values[2] for size in range(4)]
        for name, step in zip(order, np.diff(path)):
            truth[name] += step / 6
    table = VariableElimination(HybridBayesianNetwork.from_pgmpy(stock)).explain(target, evidence, state=2)
    assert table["contribution"].to_dict() == pytest.approx(truth)
    assert (table.attrs["prior"], table.attrs["posterior"]) == pytest.approx((path[0], path[-1]))
    assert table["share"].sum() == pytest.approx(1) and table["share"].abs().is_monotonic_decreasing


def test_a_screened_finding_moves_nothing_if_it_comes_last():
    model = network(
        GaussianCPD("a", [0], 1), GaussianCPD("b", [0, 1], 1, ["a"]), GaussianCPD("c", [0, 1], 1, ["b"])
    )
    table = ApproxInference(model).explain("c", {"a": 2.0, "b": 3.0})
    assert table.loc["a", ["contribution", "first", "last"]].tolist() == pytest.approx([1, 2, 0], abs=1e-4)


def test_many_findings_are_sampled_and_still_add_up():
    evidence, inference = dict.fromkeys(range(1, 9), 1.0), VariableElimination(summed(8))
    table = inference.explain("y", evidence, statistic=lambda posterior: posterior.mean() ** 2)
    # The square of a sum gives each term its product with the whole.
    assert table["contribution"].to_dict() == pytest.approx({k: 36 * k for k in evidence}, rel=1e-3)
    assert (table["standard_error"] < 0.01).all() and inference.diagnostics_.method == "closed_form"


def test_a_tornado_spans_each_central_interval():
    table = VariableElimination(summed(3)).sensitivity("y", {2: 1.0}, coverage=0.9)
    end = stats.norm.ppf(0.95)
    assert table.index.tolist() == [3, 1] and table.attrs["baseline"] == pytest.approx(2, abs=1e-4)
    assert table.loc[3].tolist() == pytest.approx([2 - 3 * end, 2 + 3 * end, 6 * end, -end, end], abs=2e-3)


def test_a_tornado_tries_states_a_middle_value_and_findings():
    row = VariableElimination(trial()).sensitivity("y", {"arm": "no"}).loc["arm"]
    assert (row["at_low"], row["at_high"], row["swing"]) == ("no", "yes", pytest.approx(10, abs=1e-3))
    bowl = network(GaussianCPD("x", [0], 1), DistributionCPD("y", lambda p: stats.norm(p["x"] ** 2), ["x"]))
    swing = VariableElimination(bowl).sensitivity("y")["swing"].item()
    assert swing == pytest.approx(stats.norm.ppf(0.9) ** 2, abs=5e-3)


def test_the_tables_plot_their_own_numbers():
    inference = VariableElimination(summed(3))
    table = inference.explain("y", {1: 1.0, 2: pd.Interval(0, np.inf), 3: -1.0})
    ax = table.round(3).head(1).plot()
    labels = [label.get_text() for label in ax.get_yticklabels()]
    assert labels == ["prior", "3 = -1", "the other findings", "posterior"]
    assert [bar.get_width() for bar in ax.patches] == pytest.approx(
        [-3, 1 + 2 * (2 / np.pi) ** 0.5], abs=2e-3
    )
    table = inference.sensitivity("y")
    ax = table.plot()
    assert [bar.get_x() for bar in ax.patches[:3]] == pytest.approx(table["low"].tolist())
    assert len(table[["swing"]].plot.barh().patches) == 3


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("explain", {"evidence": {}}, "no evidence"),
        ("explain", {"evidence": {"y": 1.0}}, "both `variables` and `evidence`"),
        ("explain", {"evidence": {"x": 1.0}, "state": 1}, "`state` is for a discrete target"),
        ("sensitivity", {"variables": ["y"]}, "contains the target"),
        ("sensitivity", {"variables": ["q"]}, "'q' is not a node"),
        ("sensitivity", {"coverage": 80}, "`coverage`"),
    ],
)
def test_bad_questions_are_refused(method, arguments, message):
    with pytest.raises(ValueError, match=message):
        getattr(VariableElimination(lines()), method)("y", **arguments)
