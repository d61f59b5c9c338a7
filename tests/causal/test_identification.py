"""Adjustment sets, against the algebra of linear Gaussian networks."""

from itertools import chain, combinations

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pgmpy.base import DAG
from pgmpy.identification import Adjustment

from pgmpy_motbf.causal.identification import adjustment


def regression(slopes, treatment, outcome, covariates):
    """Return the treatment's coefficient in the population's regression, and its asymptotic variance."""
    total = np.linalg.inv(np.eye(len(slopes)) - slopes)
    names = [outcome, treatment, *covariates]
    covariance = (total.T @ total)[np.ix_(names, names)]
    precision = np.linalg.inv(covariance)
    return -precision[0, 1] / precision[0, 0], np.linalg.inv(covariance[1:, 1:])[0, 0] / precision[0, 0]


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.integers(0, 10**6))
def test_a_set_is_found_and_accepted_just_when_it_gives_the_total_effect(seed):
    rng = np.random.default_rng(seed)
    slopes = np.triu(rng.uniform(0.5, 1.5, (7, 7)) * (rng.random((7, 7)) < 0.45), 1)
    graph, (treatment, outcome) = (
        nx.DiGraph(slopes),
        sorted(rng.choice(range(2, 7), 2, replace=False).tolist()),
    )
    observed = [v for v in graph if v in (treatment, outcome) or seed % 2 or rng.random() < 0.5]
    truth = np.linalg.inv(np.eye(7) - slopes)[treatment, outcome]
    spare = set(observed) - nx.descendants(graph, treatment) - {treatment, outcome}
    variances = {}
    for subset in chain(*(combinations(sorted(spare), size) for size in range(6))):
        slope, variance = regression(slopes, treatment, outcome, subset)
        if abs(slope - truth) < 1e-9:
            variances[subset] = variance
            assert adjustment(graph, treatment, outcome, observed, subset) == list(subset)
        else:
            with pytest.raises(ValueError, match="leaves the back-door path"):
                adjustment(graph, treatment, outcome, observed, subset)
    if not variances:
        with pytest.raises(ValueError, match="No adjustment identifies"):
            adjustment(graph, treatment, outcome, observed)
        return
    found = tuple(adjustment(graph, treatment, outcome, observed))
    assert found in variances
    if len(observed) == 7 and truth:
        assert variances[found] == pytest.approx(min(variances.values()))


def test_a_mediator_is_no_remedy_for_a_latent_cause_though_pgmpy_takes_it():
    edges = [("t", "m"), ("m", "y"), ("u", "t"), ("u", "m")]
    graph = DAG(edges, latents={"u"}, roles={"exposures": "t", "outcomes": "y"})
    assert Adjustment().identify(graph)[0].get_role("adjustment") == ["m"]
    with pytest.raises(ValueError, match=r"path 't' <- 'u' -> 'm' -> 'y' stays open.*'u'"):
        adjustment(graph, "t", "y", ["t", "m", "y"])
    with pytest.raises(ValueError, match="names 'm'"):
        adjustment(graph, "t", "y", ["t", "m", "y"], ["m"])


def test_a_collider_that_is_adjusted_for_shows_in_the_open_path():
    graph = nx.DiGraph([("u", "t"), ("u", "m"), ("v", "m"), ("v", "y"), ("t", "y")])
    assert adjustment(graph, "t", "y", ["t", "m", "y"]) == []
    with pytest.raises(ValueError, match="'t' <- 'u' -> 'm' <- 'v' -> 'y'"):
        adjustment(graph, "t", "y", ["t", "m", "y"], ["m"])


def test_an_outcome_that_causes_the_treatment_is_refused():
    with pytest.raises(ValueError, match="'y' -> 'm' -> 't'"):
        adjustment(nx.DiGraph([("y", "m"), ("m", "t")]), "t", "y", ["t", "m", "y"])


def test_paths_are_never_listed():
    graph = nx.DiGraph(combinations(range(40), 2))
    assert adjustment(graph, 3, 39, list(graph)) == [0, 1, 2]
