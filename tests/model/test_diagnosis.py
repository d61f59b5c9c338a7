"""Summaries, residuals and the scores of cells, against closed forms."""

import numpy as np
import pandas as pd
import pytest
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st
from pgmpy.factors.discrete import TabularCPD
from scipy import stats
from scipy.special import expit

from pgmpy_motbf import DeterministicCPD, DistributionCPD, GaussianCPD, HybridBayesianNetwork, MoTBFCPD
from tests.model.test_intervention import lines, network


def mixed_rows(count, seed):
    """Rows with a rounded number, a line, a curve, an atom and three states."""
    rng = np.random.default_rng(seed)
    age = np.round(rng.uniform(20, 30, count))
    return pd.DataFrame(
        {
            "age": age,
            "line": 3 * age + rng.normal(0, 4, count),
            "curve": (age - 25) ** 2 + rng.normal(0, 2, count),
            "spent": rng.lognormal(age / 10, 0.5) * (rng.random(count) < 0.6),
            "kind": np.array(list("abc"))[np.digitize(age + rng.logistic(0, 2, count), [23, 27])],
        }
    )


@pytest.fixture(scope="module")
def learned():
    rows = mixed_rows(2000, 0)
    return HybridBayesianNetwork([("age", node) for node in rows.columns[1:]]).fit(rows)


def test_the_score_of_a_table_is_its_distribution_function():
    x, z = sympy.symbols("x z")
    unit = {"x": (0, 1), "z": (0, 1)}
    root = MoTBFCPD.from_sympy("z", 1, domains={"z": (0, 1)})
    law = network(root, MoTBFCPD.from_sympy("x", 1 + z * (2 * x - 1), ["z"], unit))._network().laws["x"]
    points, given = np.array([1e-9, 0.3, 0.9, 1 - 1e-9]), {"z": np.array([0.0, 0.5, 1.0, 0.2])}
    truth = stats.norm.ppf(points + given["z"] * (points**2 - points))
    assert law.score(points, given) == pytest.approx(truth, abs=1e-5)
    assert np.isnan(law.score(0.5, {"z": 2.0})) and law.score(2.0, {"z": 0.5}) == np.inf


def test_the_summary_has_shares_of_variance_and_coefficients():
    states = {"g": ["a", "b", "rare"]}
    model = network(
        GaussianCPD("x", [0], 1),
        GaussianCPD(("w", 1), [0], 1),
        TabularCPD("g", 3, [[0.5], [0.5], [1e-9]], state_names=states),
        GaussianCPD("y", [[1, 2, 0], [3, 2, 0], [8, 2, 0]], [2, 2, 2], ["x", ("w", 1)], states),
        DistributionCPD("ill", lambda p: stats.bernoulli(expit(0.5 * p["x"] - 1)), ["x"]),
        DistributionCPD("spread", lambda p: stats.norm(0, np.exp(p["x"])), ["x"]),
        DeterministicCPD("bent", lambda p: 10 * p["x"] + p[("w", 1)] ** 2, ["x", ("w", 1)]),
    )
    table = model.summary()
    y = table.loc["y"]
    assert y.index.tolist() == ["", "x", "g", "g = b", "g = rare", ("w", 1)]
    assert y["importance"].dropna().tolist() == pytest.approx([5 / 9, 4 / 9, 1 / 9, 0], abs=0.02)
    assert y["coefficient"].dropna().tolist() == pytest.approx([1, 2, 2, 7, 0], abs=1e-9)
    assert y["std"].iloc[0] == pytest.approx(2, rel=1e-3)
    assert table.loc["ill", "coefficient"].tolist() == pytest.approx([-1, 0.5])
    assert [table.loc[(node, ""), "form"] for node in ("y", "ill", "bent")] == ["linear", "logistic", ""]
    assert table.loc[("spread", "x"), "importance"] > 0.1
    assert "NaN" not in repr(table) + table._repr_html_()


def test_the_summary_of_a_learned_model(learned):
    table = learned.summary()
    assert table.loc[("age", ""), "range"] == "[20, 30]" and "[20, 30]" in learned._repr_html_()
    assert table.loc[("line", "age"), "coefficient"] == pytest.approx(3, abs=0.1)
    assert table.loc[("line", "age"), "importance"] == pytest.approx(76.5 / 92.5, abs=0.05)
    assert table.loc["curve", "coefficient"].isna().all() and table.loc[("curve", "age"), "importance"] > 0.7


def test_residuals_of_every_kind_are_standard_normal(learned):
    rows = mixed_rows(1000, 1)
    rows.loc[::10, "age"] = np.nan
    found = learned.residuals(rows)
    assert found.isna().equals(rows.isna())
    assert min(stats.kstest(found[node].dropna(), "norm").pvalue for node in found) > 0.005
    wrong = learned.residuals(rows.assign(line=rows["line"] + 2, spent=rows["spent"] * 1.5, kind="a"))
    assert max(stats.kstest(wrong[node], "norm").pvalue for node in ("line", "spent", "kind")) < 1e-6


def test_residuals_of_counts_under_a_latent_are_standard_normal():
    counts = DistributionCPD("n", lambda p: stats.poisson(5 if p["g"] else 0.5), ["g"])
    model = network(DistributionCPD("g", stats.bernoulli(0.3)), counts, latents={"g"})
    found = model.residuals(model.simulate(3000, seed=0))
    assert list(found) == ["n"] and stats.kstest(found["n"], "norm").pvalue > 0.01
    with pytest.raises(ValueError, match=r"no residuals of \['g'\]"):
        model.residuals(model.simulate(5), ["g"])


def test_the_plot_shows_a_misfit(learned):
    rows = mixed_rows(600, 2)
    figure = learned.plot_fit(rows.assign(line=rows["line"] + 8), ["line", "curve", "kind"])
    assert [ax.get_title("left") for ax in figure.axes[::2]] == ["line", "curve", "kind"]
    off, right = (ax.patches[-1].get_data().values for ax in figure.axes[:4:2])
    assert off[-1] > 8 and right.max() < 1.8
    for bars in figure.axes[4].containers:
        assert np.allclose(*bars[0].get_data(), atol=0.2)


def test_cells_score_by_their_cpds_or_by_the_chain_rule():
    rows = pd.DataFrame({"z": [0.0, 0.0], "x": [1.0, np.nan], "y": [9.0, 9.0]}, ["whole", "gap"])
    found, logpdf = lines().score_samples(rows, by_node=True), stats.norm.logpdf
    assert found.loc["whole"].tolist() == pytest.approx([logpdf(1), logpdf(1), logpdf(7)])
    assert found.loc["gap"].tolist() == pytest.approx([logpdf(1), np.nan, logpdf(9, 0, 5**0.5)], nan_ok=True)


@settings(max_examples=5, derandomize=True, deadline=None)
@given(st.integers(0, 1000), st.floats(0, 0.6))
def test_cells_sum_to_their_row(learned, seed, share):
    rows = mixed_rows(30, seed)
    rows = rows.mask(np.random.default_rng(seed).random(rows.shape) < share)
    found = learned.score_samples(rows, by_node=True)
    assert found.isna().equals(rows.isna())
    assert found.sum(axis=1).to_numpy() == pytest.approx(learned.score_samples(rows), abs=1e-3)
