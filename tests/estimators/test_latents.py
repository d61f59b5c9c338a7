"""Continuous latents, against scikit-learn, plain quadrature and the models that made the data."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.optimize import minimize
from scipy.special import expit, log_softmax, logsumexp
from scipy.stats import multivariate_normal, norm
from sklearn.decomposition import FactorAnalysis

from pgmpy_motbf import (
    DeterministicCPD,
    DistributionCPD,
    GaussianCPD,
    HybridBayesianNetwork,
    HybridEM,
    HybridEstimator,
    MoTBFCPD,
    TooLargeError,
)
from pgmpy_motbf.estimators import latents
from pgmpy_motbf.estimators.latents import unidentified
from pgmpy_motbf.inference.rows import table as row_answers

pytestmark = pytest.mark.filterwarnings("error:The data cannot identify")

GRID = np.linspace(-6, 6, 241)
LOG_WEIGHTS = norm.logpdf(GRID) + np.log(GRID[1] - GRID[0])


def star(items, factors="f", more=(), classes=()):
    edges = [(factor, item) for factor in factors for item in items]
    return HybridBayesianNetwork([*edges, *more], latents={*factors, *classes})


def fit(data, factors="f", **options):
    return star(data, factors).fit(data, HybridEstimator(continuous=list(factors), **options))


def linear(rows, loadings, seed=0, noise=0.6):
    rng, loadings = np.random.default_rng(seed), np.atleast_2d(loadings)
    signal = rng.normal(size=(rows, len(loadings))) @ loadings
    return pd.DataFrame(signal + rng.normal(0, noise, signal.shape))


def answers(rows, items, states, seed=0):
    """Draw from a generalised partial credit model."""
    rng = np.random.default_rng(seed)
    steps = rng.uniform(0.8, 1.6, items) * (rng.normal(size=(rows, 1)) - rng.normal(0, 0.5, items))
    logits = steps[..., None] * np.arange(states)
    return pd.DataFrame((logits + rng.gumbel(size=logits.shape)).argmax(axis=-1))


@pytest.mark.parametrize(("count", "method"), [(1, "auto"), (2, "gaussian"), (4, "gaussian")])
def test_gaussian_factors_reach_scikit_learns_likelihood(count, method):
    data = 5 + linear(400, np.random.default_rng(count).normal(size=(count, 3 + 3 * count)))
    em, peer = (
        HybridEM(method=method, continuous=list("fghi"[:count])),
        FactorAnalysis(count, tol=1e-5).fit(data),
    )
    model = star(data, "fghi"[:count]).fit(data, em)
    assert model.score_samples(data).mean() == pytest.approx(peer.score(data), abs=1e-3)
    assert [model.get_cpds(item).std ** 2 for item in data] == pytest.approx(peer.noise_variance_, abs=0.02)
    assert em.log_likelihoods_[-1] / 400 == pytest.approx(peer.score(data), abs=2e-3)
    assert em.converged_ and (np.diff(em.log_likelihoods_) > 0).all()


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.sampled_from([-1e6, -1.0, 1e-5, 3.0]), st.floats(-100, 100), st.integers(0, 99))
def test_scores_ignore_units_and_row_order_and_rise_with_the_first_item(scale, shift, seed):
    data = linear(120, [1.0, -0.8, 0.9, 1.2], seed)
    moved = data.copy()
    moved[0] = (data[0] + shift) * scale
    first, second = fit(data, method="gaussian"), fit(moved[::-1], method="gaussian")
    assert first.get_cpds(0).beta[1] > 0 and first.get_cpds("f").std == 1
    assert second.predict(moved).f.to_numpy() == pytest.approx(
        np.sign(scale) * first.predict(data).f, abs=0.01
    )


def test_empty_items_are_integrated_out():
    data = linear(300, [1.0, 0.8, -0.7, 0.5])
    data.loc[data[1] > 0.3, 0] = np.nan
    whole = data[0].notna().to_numpy()

    def loss(x):
        cov = np.outer(x[4:8], x[4:8]) + np.diag(np.exp(2 * x[8:]))
        rest = multivariate_normal(x[1:4], cov[1:, 1:]).logpdf(data.to_numpy()[~whole, 1:])
        return -multivariate_normal(x[:4], cov).logpdf(data[whole]).sum() - rest.sum()

    best = minimize(loss, np.r_[np.zeros(4), 1, 1, -1, 1, np.zeros(4)])
    assert fit(data, method="gaussian").log_likelihood(data) == pytest.approx(-best.fun, abs=0.02)


@pytest.mark.parametrize("states", [2, 4])
def test_item_responses_reach_the_maximum_of_the_marginal_likelihood(states):
    data = answers(500, 4, states)

    def curves(x):
        intercepts = np.column_stack([np.zeros(4), x[4:].reshape(4, -1)])
        return log_softmax(intercepts[..., None] + x[:4, None, None] * np.c_[:states] * GRID, axis=1)

    patterns, counts = np.unique(data, axis=0, return_counts=True)
    best = minimize(
        lambda x: -counts @ logsumexp(curves(x)[np.arange(4), patterns].sum(axis=1) + LOG_WEIGHTS, axis=1),
        np.r_[np.ones(4), np.zeros(4 * states - 4)],
        method="L-BFGS-B",
    )
    model = fit(data)
    assert model.log_likelihood(data) == pytest.approx(-best.fun, abs=0.05)
    found = [list(model.get_cpds(item)({"f": GRID}).values()) for item in data]
    assert np.array(found) == pytest.approx(np.exp(curves(best.x)), abs=0.01)


def test_two_correlated_traits_of_binary_items():
    rng = np.random.default_rng(0)
    traits = rng.multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]], 1500)
    data = pd.DataFrame(1.5 * traits.repeat(5, axis=1) > rng.logistic(size=(1500, 10)))
    model = HybridBayesianNetwork(
        [("fg"[item // 5], item) for item in data] + [("f", "g")], latents={"f", "g"}
    )
    em = HybridEM(method="gaussian", continuous=["f", "g"])
    line = model.fit(data, em).get_cpds("g")
    assert (line.beta[1], line.std) == pytest.approx((0.6, 0.8), abs=0.06)
    assert em.log_likelihoods_[-1] == pytest.approx(model.log_likelihood(data), abs=1.5)


@pytest.mark.parametrize("noise", [0.25, 0.06])
def test_links_bend_to_near_the_truth_where_factor_analysis_is_blind(noise):
    def means(f):
        return np.column_stack([np.cos(f), np.sin(f), f**2 / 2, np.tanh(2 * f)])

    rng = np.random.default_rng(0)
    data = pd.DataFrame(means(rng.normal(size=800)) + rng.normal(0, noise, (800, 4)))
    train, test = data[:600], data[600:]
    truth = logsumexp(norm.logpdf(test.to_numpy()[:, None], means(GRID), noise).sum(2) + LOG_WEIGHTS, axis=1)
    scores = fit(train).score_samples(test)
    assert np.median(scores - truth) > -0.1
    assert scores.mean() > FactorAnalysis(1).fit(train).score(test) + 0.69


def test_a_spiral_is_unrolled_by_the_start_from_geodesics():
    rng = np.random.default_rng(1)
    f = rng.uniform(-1.7, 1.7, 200)
    data = pd.DataFrame(rng.normal((1 + f / 3) * [np.cos(2.5 * f), np.sin(2.5 * f), np.cos(f) / 2], 0.03).T)
    model = star(data).fit(data, HybridEM(continuous=["f"], tol=0.1))
    assert abs(np.corrcoef(model.predict(data).f, f)[0, 1]) > 0.9


def test_a_posterior_with_two_peaks_is_integrated_whole():
    rng = np.random.default_rng(0)
    # The items tell the size of the latent sharply, and its sign hardly at all.
    f = rng.normal(size=200)
    data = pd.DataFrame(rng.normal([f**2, np.cos(f), f], [[0.2], [0.2], [2.0]]).T)
    curves = [lambda p: norm(p["f"] ** 2, 0.2), lambda p: norm(np.cos(p["f"]), 0.2)]
    model, em = star(data), HybridEM(method="gaussian", continuous=["f"], fixed=["f", 0, 1])
    model.add_cpds(GaussianCPD("f", [0], 1), *(DistributionCPD(v, fn, ["f"]) for v, fn in enumerate(curves)))
    line = model.fit(data, em).get_cpds(2)
    means, sds = np.c_[GRID**2, np.cos(GRID), line.beta[0] + line.beta[1] * GRID], [0.2, 0.2, line.std]
    logs = norm.logpdf(data.to_numpy()[:, None], means, sds).sum(axis=2) + LOG_WEIGHTS
    assert em.log_likelihoods_[-1] == pytest.approx(logsumexp(logs, axis=1).sum(), abs=0.5)


def test_only_the_item_with_two_peaks_of_noise_gets_a_table():
    data, rng = linear(900, [1.0, 1.0, 1.0, 1.0], noise=0.3), np.random.default_rng(1)
    data[3] += rng.choice([-1.5, 1.5], 900)
    model, plain = fit(data[:600]), fit(data[:600], method="gaussian")
    assert [type(model.get_cpds(item)) for item in data] == [GaussianCPD] * 3 + [MoTBFCPD]
    # With the factor known, the gain would be log(1.53 / 0.3) - log(2) = 0.94.
    assert (model.score_samples(data[600:]) - plain.score_samples(data[600:])).mean() > 0.65


@pytest.mark.parametrize(
    "spoil", [lambda x: x.clip(0), lambda x: x.mask(x.index == 0, 1e4)], ids=["heap", "wild"]
)
def test_a_heap_or_a_wild_value_does_not_capture_the_factor(spoil):
    data = linear(400, [1.0, 1.0, 1.0, 1.0])
    total, data[3] = data.sum(axis=1), spoil(data[3])
    model = fit(data)
    assert model.predict(data[1:]).f.corr(total) > 0.97
    assert np.isfinite(model.score_samples(data[:1])).all()


def study(rows, seed=0):
    rng = np.random.default_rng(seed)
    z = rng.normal(size=rows)
    x = rng.normal(120 + 8 * z, 10)
    ill = rng.random(rows) < expit(0.1 * (x - 120))
    return pd.DataFrame({"z": z, "w": rng.normal(x, 10), "y": rng.normal(0.2 * x + z), "ill": ill})


def measured():
    model = HybridBayesianNetwork(
        [("z", "x"), ("x", "w"), ("x", "y"), ("z", "y"), ("x", "ill")], latents={"x"}
    )
    model.add_cpds(GaussianCPD("w", [0, 1], 10, ["x"]))
    return model


@pytest.mark.parametrize("gaps", [0.0, 0.25])
def test_a_fixed_measurement_gives_the_scale_and_undoes_attenuation(gaps):
    data = study(1500).drop(columns="ill")
    data["z"] = data.z.mask(np.random.default_rng(1).random(1500) < gaps)
    model = measured()
    model.remove_node("ill")
    model.fit(data, HybridEstimator("gaussian", continuous=["x"], fixed=["w"]))
    assert [*model.get_cpds("x").beta, model.get_cpds("x").std] == pytest.approx([120, 8, 10], abs=0.8)
    assert model.get_cpds("y").beta[1:] == pytest.approx([0.2, 1.0], rel=0.15)


def test_a_loaded_model_updates_what_it_learned_and_keeps_what_the_user_wrote(tmp_path):
    data = study(400)
    model = measured().fit(data[:200], HybridEstimator("gaussian", continuous=["x"], fixed=["w"]))
    model.save(tmp_path / "model.motbf")
    loaded, edited = (HybridBayesianNetwork.load(tmp_path / "model.motbf") for _ in range(2))
    assert (loaded.score_samples(data) == model.score_samples(data)).all()
    edited.add_cpds(
        by_hand := DistributionCPD.softmax("ill", lambda p: {False: 12, True: p["x"] / 10}, ["x"])
    )
    flipped = data[200:].assign(ill=True)
    for each in model, loaded, edited:
        each.fit_update(flipped)
    assert edited.get_cpds("ill") is by_hand
    for each in model, loaded:
        assert each.simulate(2000, seed=0).ill.mean() == pytest.approx(0.75, abs=0.06)
        assert each.get_cpds("w").std == 10


def test_a_censored_item_keeps_its_loading():
    data = linear(600, [1.0, 1.0, 1.0])
    whole = fit(data, method="gaussian").get_cpds(0)
    data[0] = [x if x < 0.5 else pd.Interval(0.5, np.inf) for x in data[0]]
    assert fit(data, method="gaussian").get_cpds(0).beta == pytest.approx(whole.beta, abs=0.06)


def test_a_censored_item_starts_from_its_censored_regression(monkeypatch):
    monkeypatch.setattr(latents, "_ROUNDS", 0)
    data = linear(600, [1.0, 1.0, 1.0])
    data[0] = [x if x < -0.5 else pd.Interval(-0.5, np.inf) for x in data[0]]
    item = fit(data, method="gaussian").get_cpds(0)
    assert [*item.beta, item.std] == pytest.approx([0, 1, 0.6], abs=0.15)


def test_gaps_in_a_parent_and_in_the_items_together_do_not_weaken_its_effect():
    rng = np.random.default_rng(0)
    z = rng.normal(size=600)
    data = pd.DataFrame(rng.normal(rng.normal(z, 0.4), 0.3, (3, 600)).T).assign(z=z)
    model = star(range(3), more=[("z", "f")])
    model.fit(data.mask(rng.random(data.shape) < 0.45), HybridEstimator("gaussian", continuous=["f"]))
    assert model.get_cpds("f").std == pytest.approx(0.4 / np.hypot(1, 0.4), abs=0.04)


def test_a_hidden_class_above_a_factor():
    rng = np.random.default_rng(0)
    kind = rng.random(600) < 0.3
    data = pd.DataFrame(rng.normal(5.0 * kind)[:, None] + rng.normal(0, 0.5, (600, 3)))
    em = HybridEM(method="gaussian", continuous=["f"])
    model = star(data, more=[("c", "f")], classes="c").fit(data, em)
    assert model.get_cpds("c").values.min() == pytest.approx(kind.mean(), abs=0.02)
    assert abs(np.corrcoef(model.predict(data).c.astype(int), kind)[0, 1]) > 0.95
    assert em.log_likelihoods_[-1] == pytest.approx(model.log_likelihood(data), abs=0.5)


def test_bic_finds_the_number_of_factors():
    data = linear(400, [[1, 1, 1, 1, 0, 0, 0, 0], [0, 0, 0, 0.5, 1, 1, 1, 1]])
    bic = [
        HybridEM(method="gaussian", continuous=list(v)).fit(star(data, v), data).bic_
        for v in ("f", "fg", "fgh")
    ]
    assert np.argmax(bic) == 1
    assert bic[0] == pytest.approx(400 * FactorAnalysis(1).fit(data).score(data) - 12 * np.log(400), abs=0.5)


@pytest.mark.parametrize("count", range(1, 5))
def test_the_rank_condition_is_ledermanns_bound(count):
    factors = list("fghi"[:count])
    for items in range(1, 10):
        graph = dict.fromkeys(factors, ()) | dict.fromkeys(range(items), factors)
        enough = items > count and (items - count) ** 2 >= items + count
        assert bool(unidentified(graph, factors, ())) != enough


def test_an_instrument_or_a_known_error_identifies_a_measurement():
    confounded = {"x": ["z"], "w": ["x"], "y": ["x", "z"]}
    assert unidentified(confounded, ["x"], []) == ["x", "w", "y"]
    assert unidentified(confounded, ["x"], ["w"]) == unidentified(confounded | {"y": ["x"]}, ["x"], []) == []


@pytest.mark.parametrize(
    ("loadings", "cause"), [([1, 1], r"how much of 0, 1 is"), ([0] * 4, "as well explained")]
)
def test_a_model_that_the_data_cannot_identify_is_reported(loadings, cause):
    with pytest.warns(UserWarning, match=cause):
        fit(linear(300, loadings), method="gaussian")


@pytest.mark.parametrize(
    ("options", "more", "cause"),
    [
        ({"tied": [[0, 1]]}, [], "`tied` does not apply"),
        ({"domains": {"f": (0, 1)}}, [], "'f' is given bounds"),
        ({"fixed": [2]}, [], "CPD of 2 is a formula"),
        ({}, [(0, "c")], "cannot identify the latent 'c'"),
    ],
)
def test_what_cannot_be_fitted_is_refused(options, more, cause):
    model = star(range(3), more=more, classes=[child for _, child in more])
    model.add_cpds(DeterministicCPD(2, lambda p: p["f"], ["f"]))
    with pytest.raises(ValueError, match=cause):
        model.fit(linear(50, [1, 1, 1]), HybridEstimator(continuous=["f"], **options))
    assert len(model.cpds) == 1


def test_too_many_joint_classes_are_refused():
    model = star(range(3), more=[(f"c{at}", "f") for at in range(30)], classes=[f"c{at}" for at in range(30)])
    with pytest.raises(TooLargeError, match="EM for the latents"):
        model.fit(linear(50, [1, 1, 1]), HybridEstimator(continuous=["f"]))


def test_rows_with_many_patterns_of_gaps_are_answered_together_as_they_are_apart(monkeypatch):
    data = linear(300, [1.0] * 6)
    data[1], data[2], data[3], data[4] = (
        data[1] > 0,
        np.digitize(data[2], [-1, 1]),
        data[3].clip(0),
        data[4] ** 2,
    )
    model = fit(data)
    gappy = data[:25].astype(float).mask(np.random.default_rng(0).random((25, 6)) < 0.3)
    parts, answer_part = [], row_answers.answer_part
    monkeypatch.setattr(
        row_answers, "answer_part", lambda part, summary: parts.append(part) or answer_part(part, summary)
    )

    def results():
        parts.clear()
        found = (
            model.score_samples(gappy),
            model.predict(gappy, ["f"]).f,
            model.predict_probability(gappy, [2]),
        )
        return np.column_stack(found), len(parts)

    together, few = results()
    monkeypatch.setattr(row_answers, "pooled", lambda network, columns, groups: groups)
    apart, many = results()
    assert together == pytest.approx(apart, abs=1e-3)
    assert few < many / 5


@pytest.mark.parametrize("unit", [1e-3, 0.1, 1e4])
def test_a_fixed_measurement_in_any_units_sets_the_latents_own(unit):
    rng = np.random.default_rng(0)
    x = rng.normal(50, 10, 500)
    data = pd.DataFrame(
        {"y": rng.normal(0.2 * x), "z": rng.normal(x, 5), "r": unit * (x + 5 * rng.standard_t(5, 500))}
    )
    model = HybridBayesianNetwork([("x", column) for column in data], latents={"x"})
    model.add_cpds(DistributionCPD("r", lambda p: stats.t(5, unit * p["x"], 5 * unit), ["x"]))
    model.fit(data, HybridEM(continuous=["x"], fixed=["r"], method="gaussian"))
    prior, child = model.get_cpds("x"), model.get_cpds("y")
    assert [prior.beta[0], prior.std, child.beta[1]] == pytest.approx([x.mean(), x.std(), 0.2], rel=0.06)
