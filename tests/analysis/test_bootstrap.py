"""The bootstrap, against the standard errors of textbooks."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from distributed import Client
from joblib import parallel_config
from matplotlib.patches import PathPatch
from pgmpy.base import DAG
from pgmpy.causal_discovery import ExpertKnowledge
from scipy import stats

from pgmpy_motbf import HybridBayesianNetwork, HybridEM, HybridEstimator, bootstrap, pool_estimates

LINE = HybridBayesianNetwork([("x", "y")])


def table(rows=200):
    x, noise, other = np.random.default_rng(0).normal(size=(3, rows))
    return pd.DataFrame({"x": x, "y": 2 * x + noise, "other": other})


def slope(model):
    return model.get_cpds("y").beta[1]


@pytest.fixture(scope="module")
def lines():
    return bootstrap(table(), LINE, 150, seed=0, method="gaussian")


def test_a_slopes_interval_is_that_of_least_squares(lines):
    fit = stats.linregress(table().x, table().y)
    x = table().x - table().x.mean()
    sandwich = np.linalg.norm(x * (table().y - fit.intercept - fit.slope * table().x)) / (x @ x)
    # A 5% quantile of 150 draws has an error of 0.17 standard deviations.
    assert lines.interval(slope, 0.9) == pytest.approx(
        stats.norm(fit.slope, sandwich).interval(0.9), abs=0.4 * sandwich
    )
    assert slope(lines.model) == pytest.approx(fit.slope)
    assert len(lines.models) == 150 and not LINE.cpds


def test_an_interval_has_the_form_of_the_answer(lines):
    lower, upper = lines.interval(lambda model: pd.Series({"slope": slope(model), "one": 1}))
    assert (lower["slope"], upper["slope"], upper["one"]) == (*lines.interval(slope), 1)
    assert lines.interval(lambda model: model.get_cpds("y").coefficients)[0].shape == (1, 3)
    with pytest.raises(TypeError, match="mean"):
        lines.interval(lambda model: model.get_cpds("y"))
    with pytest.raises(ValueError, match="150 of the 150"):
        lines.interval(lambda model: np.nan)
    with pytest.warns(UserWarning, match="needs 199 resamples"):
        lines.interval(slope, 0.99)


def test_the_seed_alone_decides_also_on_dask(lines):
    with (
        Client(processes=False, n_workers=1, threads_per_worker=2, dashboard_address=None),
        parallel_config("dask"),
    ):
        again = bootstrap(table(), LINE, 3, seed=0, method="gaussian")
    assert list(map(slope, again.models)) == pytest.approx(list(map(slope, lines.models[:3])))
    assert slope(bootstrap(table(), LINE, 2, seed=1, method="gaussian").models[0]) != slope(lines.models[0])


def test_a_fitted_model_keeps_its_settings_and_fixed_cpds(lines):
    model = lines.models[0].copy().fit(table(), HybridEstimator("gaussian", fixed=["x"]))
    first, second = bootstrap(table(), model, 2, seed=0).models
    assert first.get_cpds("x") == model.get_cpds("x") and slope(first) != slope(second)


def test_hidden_classes_keep_their_labels():
    data = pd.DataFrame({"x": np.random.default_rng(0).normal([0, 8, 16] * 40)})
    model = HybridBayesianNetwork([("class", "x")], latents={"class"})
    model.fit(data, HybridEM({"class": 3}, method="gaussian"))
    for refit in bootstrap(data, model, 3, seed=0).models:
        assert refit.get_cpds("x").beta == pytest.approx(model.get_cpds("x").beta, abs=0.7)


def test_a_rare_state_is_in_every_model():
    data = pd.DataFrame({"x": ["rare"] + ["a", "b"] * 20, "y": [0, 1] * 20 + [0]})
    for model in (DAG([("x", "y")]), None):
        assert all(fit.states["x"] == ["a", "b", "rare"] for fit in bootstrap(data, model, 8, seed=0).models)


@pytest.mark.parametrize("weighting", ["counts", "survey"])
def test_weights_are_resampled_as_what_they_are(weighting):
    data, weights = pd.DataFrame({"x": [0, 1] * 50, "y": [0, 0, 1, 1] * 25}), np.array([30, 10] * 50)
    result = bootstrap(data, LINE, 100, seed=0, sample_weight=weights, weighting=weighting)
    shares = [model.get_cpds("x").values[1] for model in result.models]
    error = (0.25 * 0.75 / 2000) ** 0.5 if weighting == "counts" else 0.75 * (0.25 / 100) ** 0.5
    assert np.mean(shares) == pytest.approx(0.25, abs=0.015) and np.std(shares) == pytest.approx(
        error, rel=0.2
    )


def test_true_edges_are_strong_and_knowledge_is_kept():
    knowledge = ExpertKnowledge(temporal_order=[["y", "other"], ["x"]])
    result = bootstrap(table(400), n_resamples=10, seed=0, expert_knowledge=knowledge, method="gaussian")
    strengths = result.edge_strengths()
    assert strengths[:2].to_numpy().tolist() == [["y", "x", 1, 1], ["x", "y", 1, 0]]
    assert len(strengths) == 6 and strengths["strength"][2:].mean() < 0.15
    averaged = result.averaged()
    assert list(averaged.edges(data="weight")) == [("y", "x", 1)]
    assert [set(model.edges) for model in result.models] == [set(graph.edges) for graph in result._graphs]
    assert 0 < np.std([model.get_cpds("x").std for model in result.models]) < 0.05
    assert averaged.get_cpds("x").beta[1] == pytest.approx(0.4, abs=0.03)


def test_the_averaged_graph_has_no_cycle_and_is_drawn_by_strength():
    xy, yo, ox = ("x", "y"), ("y", "other"), ("other", "x")
    graphs = [[xy, yo], [xy, yo], [xy, ox], [xy, ox], [xy, yo, ox[::-1]], [xy, yo], [xy, yo], [xy]]
    result = bootstrap(table(), DAG([xy, yo]), 2, method="gaussian")
    result = replace(result, _graphs=[HybridBayesianNetwork(edges) for edges in graphs])
    assert set(result.averaged().edges) == {xy, yo}
    assert set(result.averaged(0.3).edges(data="weight")) == {(*xy, 1), (*yo, 5 / 8), (*ox[::-1], 3 / 8)}
    widths = [edge.get_linewidth() for edge in result.plot(0.3).patches if isinstance(edge, PathPatch)]
    assert len(widths) == 3 and widths[0] < widths[1] < widths[2]
    with pytest.raises(ValueError, match="threshold"):
        result.averaged(50)


def test_imputations_carry_the_uncertainty_of_the_model():
    data = table(400).assign(y=lambda d: d.y.mask(d.index >= 40), note="kept").set_axis(["row"] * 400)
    tables = bootstrap(data, LINE, 60, seed=0, method="gaussian").impute(seed=0)
    for imputed in tables:
        assert imputed.notna().all(axis=None) and imputed[:40].equals(data[:40])
    # Nine tenths of y are drawn, so the 40 rows that are seen set the error: three times that of a whole table.
    residuals, seen = [rows.y - 2 * rows.x for rows in tables], (data.y - 2 * data.x).dropna()
    pooled = pool_estimates([r.mean() for r in residuals], [r.sem() for r in residuals])
    # From 60 draws, the pooled error is itself uncertain by 9%.
    assert pooled.standard_error == pytest.approx(seen.sem(), rel=0.25)
    assert pooled.estimate == pytest.approx(seen.mean(), abs=0.1)


def test_a_row_that_a_resample_finds_impossible_is_imputed_too():
    data = table(60).assign(y=lambda d: d.y.mask(d.index % 5 == 0))
    result = bootstrap(data, LINE, 2, seed=0, method="gaussian")
    narrow = LINE.copy().fit(data[data.x.abs() < 1].dropna(), HybridEstimator(domains={"x": (-1, 1)}))
    assert (data.x[data.y.isna()].abs() > 1).any()
    (imputed,) = replace(result, _graphs=[narrow]).impute(seed=0)
    assert imputed.notna().all(axis=None) and imputed.mask(data.isna()).equals(data)


@pytest.mark.parametrize("count", [1, 2.5, None])
def test_a_bad_number_of_resamples_is_refused(count):
    with pytest.raises(ValueError, match="n_resamples"):
        bootstrap(table(), LINE, count)
