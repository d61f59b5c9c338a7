"""Tables in which a class has many children with gaps, against a query for each row."""

import numpy as np
import pandas as pd
import pytest
from pgmpy.factors.discrete import TabularCPD

from pgmpy_motbf import HybridBayesianNetwork, ImpossibleEvidenceError, VariableElimination
from pgmpy_motbf.data import Table, encode
from pgmpy_motbf.estimators.counting import ExpectedCounts
from pgmpy_motbf.inference.rows.hubs import find_hub
from tests.networks import random_network

GRAPH = {"r": "", "C": "r", "a": "C", "b": "Ca", "D": "Cb", "e": "C", "f": "Ce", "G": "C", "h": "f"}


@pytest.fixture(scope="module")
def model():
    return random_network(0, GRAPH)


@pytest.fixture(scope="module")
def gappy(model):
    rows = model.simulate(60, seed=0).astype({"a": object})
    rows = rows.mask(np.random.default_rng(0).random(rows.shape) < [0.7 if v == "C" else 0.4 for v in rows])
    rows.loc[0], rows.loc[1, "a"] = np.nan, pd.Interval(0.2, 0.6)
    network = model._network()
    assert find_hub(network, encode(rows, network.axes), len(rows)).name == "C"
    return rows


def test_every_row_gets_the_answer_of_its_own_query(model, gappy):
    inference, scores, filled = VariableElimination(model), model.score_samples(gappy), model.predict(gappy)
    chances, intervals = model.predict_probability(gappy, ["C"]), model.predict_interval(gappy, 0.8, ["f"])
    for at, row in gappy.iterrows():
        evidence = row.dropna().to_dict()
        assert scores[at] == pytest.approx(inference.log_evidence(evidence), abs=1e-9)
        posteriors = inference.query(row.index[row.isna()], evidence, joint=False) if row.hasnans else {}
        for node in posteriors.keys() & model.domains:
            assert filled.loc[at, node] == pytest.approx(posteriors[node].mean(), abs=1e-9)
        if "C" in posteriors:
            assert chances.loc[at].to_numpy() == pytest.approx(posteriors["C"].values, abs=1e-9)
        if "f" in posteriors:
            assert intervals.loc[at].to_numpy() == pytest.approx(posteriors["f"].ppf([0.1, 0.9]), abs=1e-7)


def test_expected_counts_are_those_of_the_rows_posteriors(model, gappy):
    network, inference, rows = model._network(), VariableElimination(model), gappy[gappy.G.notna()]
    weights = np.arange(1.0, len(gappy) + 1)
    counter = ExpectedCounts(network, Table(encode(gappy, network.axes), weights), [["G"], ["b"]])
    (counts, _), likelihood = counter.expect(counter.probabilities())
    assert counter.hub and likelihood == pytest.approx(weights @ model.score_samples(gappy))
    expected, states = np.zeros(counts.shape), model.states
    for at, row in rows.iterrows():
        known = pd.notna(row.C)
        chances = (
            np.equal(states["C"], row.C) if known else inference.query(["C"], row.dropna().to_dict()).values
        )
        expected[states["G"].index(row.G)] += weights[at] * chances
    assert counts == pytest.approx(expected)


def test_children_that_rule_out_every_class_between_them():
    model = HybridBayesianNetwork([("c", child) for child in range(8)])
    model.add_cpds(
        TabularCPD("c", 2, [[0.5], [0.5]]), *(TabularCPD(n, 2, np.eye(2), ["c"], [2]) for n in range(8))
    )
    rows = pd.DataFrame(np.where(np.random.default_rng(0).random((80, 8)) < 0.5, 1, np.nan))
    rows.loc[3, [0, 1]] = 0, 1
    assert np.flatnonzero(np.isneginf(model.score_samples(rows.assign(c=np.nan)))).tolist() == [3]
    assert model.predict(rows, errors="coerce").c.isna().tolist() == (rows.index == 3).tolist()
    with pytest.raises(ImpossibleEvidenceError, match=r"at \[3\]; the first has 0 = 0"):
        model.predict(rows)
