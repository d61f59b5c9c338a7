import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pgmpy.base import DAG
from pgmpy.causal_discovery import GES, ExpertKnowledge, HillClimbSearch
from pgmpy.structure_score import BIC
from scipy import stats
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from benchmarks.structure import climb, masked, simulate, skeleton_errors
from pgmpy_motbf import HybridBIC


def gain(score, child, parent, others=()):
    return score.local_score(child, (*others, parent)) - score.local_score(child, others)


def test_discrete_families_score_as_in_pgmpy():
    random = np.random.default_rng(0)
    data = pd.DataFrame(random.choice(list("abc"), (400, 3), p=[0.6, 0.3, 0.1]), columns=list("xyz"))
    for parents in [(), ("y",), ("y", "z")]:
        assert HybridBIC(data).local_score("x", parents) == pytest.approx(BIC(data).local_score("x", parents))


def test_a_linear_gaussian_edge_gains_its_likelihood_ratio_less_one_parameter():
    x, noise = np.random.default_rng(1).normal(size=(2, 2000))
    score = HybridBIC(pd.DataFrame({"x": x, "y": x + noise}))
    expected = -1000 * np.log(1 - np.corrcoef(x, x + noise)[0, 1] ** 2) - np.log(2000) / 2
    assert gain(score, "y", "x") == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("classes", [2, 4])
def test_five_continuous_parents_of_a_discrete_child_score_as_logistic_regression(classes):
    random = np.random.default_rng(2)
    x = random.normal(size=(1500, 5))
    y = (x @ random.normal(0, 0.5, (5, classes)) + random.gumbel(size=(1500, classes))).argmax(axis=1)
    fit = -log_loss(y, LogisticRegression(C=1e9).fit(x, y).predict_proba(x), normalize=False)
    expected = fit - 6 * (classes - 1) * np.log(1500) / 2
    assert HybridBIC(pd.DataFrame(x).assign(y=y)).local_score("y", range(5)) == pytest.approx(
        expected, abs=0.3
    )


@pytest.mark.parametrize("law", [stats.lognorm(1.5), stats.uniform(), stats.cauchy(), stats.expon()])
def test_a_root_scores_its_entropy_whatever_its_shape(law):
    x = law.rvs(4000, random_state=0)
    expected = law.logpdf(x).mean() + np.log(x.std())
    assert HybridBIC(pd.DataFrame({"x": x})).local_score("x", ()) / 4000 == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize(
    "child",
    [
        lambda x, z, noise, u: np.cos(3 * x) + noise,
        lambda x, z, noise, u: noise * np.exp(x / 3),
        lambda x, z, noise, u: x * z + noise,
        lambda x, z, noise, u: np.exp(3 * (x**2 / 3 + noise)),
        lambda x, z, noise, u: np.where(u < expit(x**2 - 2), np.exp(noise), 0.0),
        lambda x, z, noise, u: u < expit(2 * np.abs(x) - 2),
        lambda x, z, noise, u: (x > 0) ^ (z > 0),
        lambda x, z, noise, u: x,
    ],
    ids=["wave", "spread", "product", "skew", "zeros", "binary", "xor", "copy"],
)
def test_dependence_of_any_kind_is_seen_and_a_bystander_is_not(child):
    random = np.random.default_rng(3)
    x, z, noise, other = random.normal(size=(4, 1000))
    data = pd.DataFrame({"x": x, "z": z, "other": other, "y": child(x, z, noise, random.random(1000))})
    score = HybridBIC(data)
    assert gain(score, "y", "x", ["z"]) > 15
    assert gain(score, "y", "other", ["x", "z"]) < 0


def awkward_columns(rows, seed):
    random = np.random.default_rng(seed)
    columns = {
        "cauchy": random.standard_cauchy(rows),
        "lognormal": random.lognormal(0, 3, rows),
        "pareto": random.pareto(0.7, rows),
        "zeros": random.gamma(2, size=rows) * (random.random(rows) < 0.3),
        "counts": random.negative_binomial(1, 0.1, rows),
        "far": 1e9 + random.normal(size=rows),
        "constant": np.full(rows, 2.5),
        "rare": random.random(rows) < 0.02,
        "codes": pd.Categorical(np.minimum(random.geometric(0.15, rows), 40)),
    }
    return pd.DataFrame(columns)


@pytest.mark.parametrize("share", [0.0, 0.2])
def test_independent_awkward_columns_get_almost_no_edge(share):
    tables = [masked(awkward_columns(1000, seed), share) for seed in range(3)]
    # BIC itself joins 0.9% of independent Gaussian pairs at this size: one of these 108.
    assert sum(len(climb(data.notna(), HybridBIC(data))) for data in tables) <= 2


@settings(derandomize=True, max_examples=8, deadline=None)
@given(st.integers(0, 99), st.floats(-9, 9), st.sampled_from([0.0, 0.2]))
def test_gains_do_not_depend_on_units_or_on_any_order(seed, exponent, share):
    data = masked(simulate(4, 300, seed)[0], share)
    moved = data.iloc[::-1, ::-1].apply(lambda c: c * 10**exponent if c.dtype == float else c)
    (child, *parents), one, other = data.columns, HybridBIC(data), HybridBIC(moved)
    assert one.local_score(child, parents) == pytest.approx(other.local_score(child, parents[::-1]), abs=1e-4)


def test_whole_weights_are_repeated_rows():
    data, weights = simulate(3, 200, 0)[0], np.arange(200) % 3
    weighted, repeated = (
        HybridBIC(data, sample_weight=weights),
        HybridBIC(data.loc[data.index.repeat(weights)]),
    )
    assert weighted.local_score("v00", ["v01", "v02"]) == repeated.local_score("v00", ["v01", "v02"])


def test_gaps_neither_hide_edges_nor_let_a_grandparent_stand_in():
    chain = np.random.default_rng(0).normal(size=(1500, 5)).cumsum(axis=1)
    chain[np.arange(1500), np.arange(1500) % 5] = np.nan
    data = pd.DataFrame(chain, columns=list("abcde"))
    assert data.dropna().empty
    assert skeleton_errors(climb(data.notna(), HybridBIC(data)), ["ab", "bc", "cd", "de"]) == 0


def test_columns_that_share_no_row_are_not_joined():
    x = np.random.default_rng(0).normal(size=100)
    data = pd.DataFrame({"a": np.where(x > 0, x, np.nan), "b": np.where(x > 0, np.nan, x)})
    assert -10 < gain(HybridBIC(data), "a", "b") < 0


def test_hill_climbing_finds_a_non_linear_network_and_obeys_an_expert():
    data, edges = simulate(10, 2000, 0)
    score = pickle.loads(pickle.dumps(HybridBIC(data)))
    assert skeleton_errors(climb(data, score), edges) <= 1
    knowledge = ExpertKnowledge(required_edges=[edges[0][::-1]], forbidden_edges=[edges[1], edges[1][::-1]])
    search = HillClimbSearch(score, expert_knowledge=knowledge, return_type="dag", show_progress=False)
    found = search.fit(data).causal_graph_
    assert found.has_edge(*edges[0][::-1])
    assert not found.to_undirected().has_edge(*edges[1])


def test_ges_stops_on_a_table_where_the_directed_score_would_turn_edges_for_ever():
    data, edges = simulate(10, 2000, 0)
    search = GES(scoring_method=HybridBIC(data)).fit(data)
    assert skeleton_errors(search.causal_graph_.edges, edges) <= 1
    assert not search.scoring_method.equivalent


@pytest.mark.parametrize("share", [0.0, 0.2])
def test_the_equivalent_form_ties_equivalent_graphs(share):
    score = HybridBIC(masked(simulate(3, 400, 1)[0], share), equivalent=True)
    chain, fork = DAG([("v00", "v01"), ("v01", "v02")]), DAG([("v01", "v00"), ("v01", "v02")])
    assert score.score(chain) == pytest.approx(score.score(fork), abs=1e-8)


@pytest.mark.parametrize("rows", [1, 2, 3, 8])
def test_tiny_tables_have_finite_scores(rows):
    score = HybridBIC(awkward_columns(rows, 0))
    for child in score.variables:
        assert np.isfinite(score.local_score(child, [name for name in score.variables if name != child]))


def test_bad_input_is_named():
    data = simulate(2, 50, 0)[0]
    with pytest.raises(ValueError, match="'nope' is no column"):
        HybridBIC(data).local_score("v00", ["nope"])
    with pytest.raises(ValueError, match="its own parent"):
        HybridBIC(data).local_score("v00", ["v00"])
    with pytest.raises(TypeError, match="DataFrame"):
        HybridBIC(data.to_numpy())
