"""Each route on the models that are its own, against dense algebra or a grid."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pgmpy.factors.continuous import LinearGaussianCPD
from pgmpy.inference import ApproxInference, BeliefPropagation, CausalInference, VariableElimination
from scipy import special, stats
from sklearn.exceptions import ConvergenceWarning

from benchmarks.classic_networks import build, crop, incinerator, root
from pgmpy_motbf import DeterministicCPD, DistributionCPD, HybridBayesianNetwork
from tests.networks import grid_network

pytestmark = pytest.mark.filterwarnings("error")


def moments(values, logs):
    weights = special.softmax(logs)
    mean = (weights * values).sum()
    return mean, np.sqrt((weights * (values - mean) ** 2).sum())


def assert_answer(model, target, evidence, wanted, method, within):
    inference = VariableElimination(model)
    found = inference.query([target], evidence)
    assert inference.diagnostics_.method == method
    assert (found.mean(), found.std()) == pytest.approx(wanted, abs=within * wanted[1])


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(3, 12))
def test_linear_gaussians_agree_with_dense_algebra(seed, size):
    rng = np.random.default_rng(seed)
    slopes = np.tril(rng.normal(size=(size, size)) * (rng.random((size, size)) < 0.6), -1)
    sds, intercepts = rng.lognormal(0, 1, size), rng.normal(size=size)
    cpds = [
        LinearGaussianCPD(at, [intercepts[at], *row[row != 0]], sds[at], np.flatnonzero(row).tolist())
        for at, row in enumerate(slopes)
    ]
    loadings = np.linalg.inv(np.eye(size) - slopes)
    mean, cov = loadings @ intercepts, loadings * sds**2 @ loadings.T
    hidden, seen = np.split(rng.permutation(size), [rng.integers(2, size)])
    x = (mean + loadings @ (sds * rng.normal(size=size)))[seen]
    gain = np.linalg.solve(cov[np.ix_(seen, seen)], cov[np.ix_(seen, hidden)]).T
    means, spread = (
        mean[hidden] + gain @ (x - mean[seen]),
        cov[np.ix_(hidden, hidden)] - gain @ cov[np.ix_(seen, hidden)],
    )
    inference, evidence = BeliefPropagation(build(*cpds)), dict(zip(seen.tolist(), x))
    found = inference.query(hidden.tolist(), evidence, joint=False).values()
    assert [posterior.mean() for posterior in found] == pytest.approx(means, abs=1e-6)
    assert [posterior.var() for posterior in found] == pytest.approx(np.diag(spread), rel=1e-5)
    assert list(inference.map_query(hidden.tolist(), evidence).values()) == pytest.approx(means, abs=1e-6)
    wanted = stats.multivariate_normal(mean[seen], cov[np.ix_(seen, seen)]).logpdf(x)
    assert inference.log_evidence(evidence) == pytest.approx(wanted, abs=1e-6)
    if abs(spread[0, 1]) < 0.999 * np.sqrt(spread[0, 0] * spread[1, 1]):
        pair = inference.query(hidden[:2].tolist(), evidence).cov().values
        assert pair == pytest.approx(
            spread[:2, :2], rel=1e-4, abs=1e-4 * np.sqrt(spread[0, 0] * spread[1, 1])
        )
    assert inference.diagnostics_.method == "closed_form"


def test_a_vague_start_and_next_to_no_noise_keep_their_digits():
    model = build(
        LinearGaussianCPD("a", [0], 1e8),
        LinearGaussianCPD("b", [0, 1], 1e-7, ["a"]),
        LinearGaussianCPD("c", [0], 1e8),
        DeterministicCPD("gap", lambda p: p["b"] - p["a"], ["a", "b"]),
        LinearGaussianCPD("d", [0, 1, 1], 1e-7, ["b", "c"]),
    )
    found = VariableElimination(model).query(["gap", "a", "c"], {"d": 3.0}, joint=False)
    assert [posterior.std() for posterior in found.values()] == pytest.approx(
        [1e-7, 1e8 / 2**0.5, 1e8 / 2**0.5], rel=1e-6
    )


def test_conditional_gaussians_give_samples_rows_and_modes_in_closed_form():
    model, [(evidence, answers)] = incinerator()
    mean, variance = answers["D"]
    rows = model.simulate(20_000, evidence=evidence, seed=0)
    assert (rows.D.mean(), rows.D.var()) == pytest.approx((mean, variance), abs=0.01)
    table = pd.DataFrame([evidence] * 3)
    assert model.predict(table, ["D"]).D.tolist() == pytest.approx([mean] * 3, abs=1e-6)
    assert model.predict_probability(table, ["B"]).B_stable[0] == pytest.approx(answers["B"], abs=1e-7)
    interval = VariableElimination(model).query(["D"], evidence).interval(0.9)
    assert model.predict_interval(table, 0.9, ["D"]).iloc[0].tolist() == pytest.approx(interval, abs=1e-6)
    best = VariableElimination(model).map_query(["B", "E", "F"], evidence)
    assert (best["B"], best["F"], best["E"]) == ("unstable", "intact", pytest.approx(-3.9, abs=1e-4))


def test_quadrature_gives_samples_and_rows():
    model, cases = crop()
    mean, variance = cases[1][1]["P"]
    rows = model.simulate(20_000, evidence={"B": 1}, seed=0)
    assert (rows.P.mean(), rows.P.var(), rows.C.mean()) == pytest.approx((mean, variance, 5.3635), abs=0.04)
    assert (rows.P + rows.C)[rows.S == "yes"].std() == pytest.approx(0.868**0.5, abs=0.02)
    assert model.predict(pd.DataFrame({"B": [1, 0, 1]})).P.tolist() == pytest.approx(
        [mean, 13.3635056, mean], abs=1e-4
    )


def test_rows_whose_posteriors_are_narrow_and_far_apart():
    model = build(
        DistributionCPD("p", stats.beta(1, 1)),
        DistributionCPD("k", lambda p: stats.binom(10**6, p["p"]), ["p"]),
    )
    counts = np.random.default_rng(0).integers(10**6, size=300)
    found = model.predict(pd.DataFrame({"k": counts})).p
    assert found.tolist() == pytest.approx((counts + 1) / (10**6 + 2), abs=1e-7)


def test_both_of_two_narrow_modes_are_found():
    model = build(
        DistributionCPD("x", stats.norm(0.3)),
        DistributionCPD("y", lambda p: stats.norm(p["x"] ** 2, 1e-4), ["x"]),
    )
    roots = np.array([-1, 1]) * 2**0.5
    assert_answer(model, "x", {"y": 2.0}, moments(roots, stats.norm.logpdf(roots, 0.3)), "quadrature", 1e-4)


def test_an_edge_that_moves_with_a_parent():
    model = build(
        DistributionCPD("z", stats.uniform(1, 9)),
        DistributionCPD("x", lambda p: stats.uniform(0, p["z"]), ["z"]),
    )
    z = np.arange(4.0005, 10, 0.001)
    assert_answer(model, "z", {"x": 4.0}, moments(z, -np.log(z)), "quadrature", 1e-4)


def test_a_rare_state_far_from_the_rest_keeps_its_mass():
    model = build(
        root("accident", no=1 - 1e-6, yes=1e-6),
        DistributionCPD("base", stats.logistic()),
        DistributionCPD(
            "cost", lambda p: stats.logistic(p["base"] + 1e6 * (p["accident"] == "yes")), ["accident", "base"]
        ),
    )
    assert VariableElimination(model).query(["cost"]).mean() == pytest.approx(1, rel=0.01)


def local_level(steps):
    y = np.cumsum(np.random.default_rng(0).normal(0, 0.5, steps)) + np.random.default_rng(1).normal(
        size=steps
    )
    states = [
        DistributionCPD(t, lambda p, t=t: stats.norm(p[t - 1], p["q"]), [t - 1, "q"]) for t in range(1, steps)
    ]
    readings = [LinearGaussianCPD(f"y{t}", [0, 1], 1, [t]) for t in range(steps)]
    cpds = [DistributionCPD("q", stats.uniform(0, 3)), LinearGaussianCPD(0, [0], 100), *states, *readings]
    q = np.arange(0.0005, 3, 0.001)
    mean, variance, logs = 0.0, 1e4, 0.0
    for t in range(steps):
        variance = variance + q**2 * (t > 0)
        logs = logs + stats.norm.logpdf(y[t], mean, np.sqrt(variance + 1))
        mean, variance = mean + variance / (variance + 1) * (y[t] - mean), variance / (variance + 1)
    return cpds, {f"y{t}": y[t] for t in range(steps)}, q, logs, mean, variance


def test_a_gaussian_chain_is_integrated_at_each_value_of_its_noise():
    cpds, evidence, q, logs, mean, variance = local_level(60)
    assert_answer(build(*cpds), "q", evidence, moments(q, logs), "quadrature", 1e-4)
    alarm = VariableElimination(build(*cpds, DeterministicCPD("alarm", lambda p: p[59] > 3, [59])))
    wanted = special.softmax(logs) @ stats.norm.sf(3, mean, np.sqrt(variance))
    assert alarm.query(["alarm"], evidence).values[1] == pytest.approx(wanted, rel=0.015)


def test_a_regression_under_vague_priors_starts_from_its_mode():
    rng, names = np.random.default_rng(0), list("abcdef")
    x = np.repeat(np.eye(6), 10, axis=0)
    y = rng.poisson(20, 60)
    rows = [
        DistributionCPD(i, lambda p, i=i: stats.poisson(np.exp(x[i] @ [p[v] for v in names])), names)
        for i in range(60)
    ]
    model = build(*(DistributionCPD(v, stats.norm(0, 1000)) for v in names), *rows)
    # Under a flat prior a rate is a gamma, so its log has known moments.
    total = y[:10].sum()
    wanted = special.digamma(total) - np.log(10), special.polygamma(1, total) ** 0.5
    assert_answer(model, "a", dict(enumerate(y.tolist())), wanted, "sampling", 0.015)


def test_groups_that_their_own_data_fix_are_drawn_centred():
    counts, groups = [5, 1, 50, 14, 3, 190, 1, 11], range(8)
    model = build(
        DistributionCPD("shape", stats.expon()),
        DistributionCPD("rate", stats.expon()),
        *(
            DistributionCPD(g, lambda p: stats.gamma(p["shape"], scale=1 / p["rate"]), ["shape", "rate"])
            for g in groups
        ),
        *(DistributionCPD(f"k{g}", lambda p, g=g: stats.poisson(20 * p[g]), [g]) for g in groups),
    )
    shape, rate = np.meshgrid(np.arange(0.005, 5, 0.01), np.arange(0.0025, 5, 0.005))
    logs = -shape - rate + sum(stats.nbinom.logpmf(k, shape, rate / (rate + 20)) for k in counts)
    assert_answer(
        model, "shape", {f"k{g}": counts[g] for g in groups}, moments(shape, logs), "sampling", 0.02
    )


def test_a_learned_node_meets_laws_on_both_sides():
    rng = np.random.default_rng(0)
    x = rng.gamma(3, size=800)
    model = HybridBayesianNetwork([("x", "y")]).fit(pd.DataFrame({"x": x, "y": rng.normal(np.sqrt(x), 0.3)}))
    table = model.get_cpds("y")
    model.add_edges_from([("y", "z"), ("z", "high"), ("z", "cubed")])
    model.remove_cpds("x")
    model.add_cpds(
        DistributionCPD("x", stats.lognorm(0.5, scale=2)),
        LinearGaussianCPD("z", [0, 1], 0.2, ["y"]),
        DeterministicCPD("high", lambda p: p["z"] > 2, ["z"]),
        DeterministicCPD("cubed", lambda p: p["z"] ** 3 > 8, ["z"]),
    )
    x, y = np.meshgrid(np.arange(0.01, 25, 0.02), np.arange(-2, 7, 0.01))
    logs = stats.lognorm.logpdf(x, 0.5, scale=2) + np.log(table.pdf({"x": x, "y": y}) + 1e-300)
    assert_answer(model, "x", {"z": 2.0}, moments(x, logs + stats.norm.logpdf(2, y, 0.2)), "quadrature", 1e-3)
    above = moments(x, logs + stats.norm.logsf(2, y, 0.2))
    assert_answer(model, "x", {"high": True}, above, "quadrature", 1e-3)
    assert_answer(model, "x", {"cubed": True}, above, "sampling", 0.02)


def test_tables_too_wide_to_contract_are_sampled():
    model, evidence = grid_network(3), {"x2_2": 1.0}
    wanted = VariableElimination(model).query(["x1_1"], evidence)
    rows = pd.DataFrame([evidence])
    model.max_memory = 1e3
    assert_answer(model, "x1_1", evidence, (wanted.mean(), wanted.std()), "sampling", 0.015)
    assert model.predict(rows, ["x1_1"])["x1_1"][0] == pytest.approx(wanted.mean(), abs=0.015 * wanted.std())


def test_an_answer_that_misses_its_aim_comes_with_its_error():
    model = build(
        DistributionCPD("x", stats.logistic(0, 100)),
        DistributionCPD("y", lambda p: stats.logistic(p["x"]), ["x"]),
    )
    inference = ApproxInference(model)
    with pytest.warns(ConvergenceWarning, match="may be off by 0"):
        inference.query(["x"], 2000, evidence={"y": 3.0}, method="likelihood_weighting")
    assert not inference.diagnostics_.converged and inference.diagnostics_.error > 0.02


@pytest.mark.parametrize("engine", [VariableElimination, BeliefPropagation, ApproxInference, CausalInference])
def test_every_class_reports_its_route_and_its_error(engine):
    model, cases = crop()
    inference = engine(model)
    assert inference.diagnostics_ is None
    found = inference.query(["P"], evidence={"B": 1})
    assert inference.diagnostics_.method == "quadrature"
    assert abs(found.mean() - cases[1][1]["P"][0]) <= inference.diagnostics_.error < model.tolerance


def test_a_state_that_only_a_far_tail_gives_is_right_in_relative_terms():
    model = build(
        DistributionCPD("x", stats.gumbel_l()),
        DistributionCPD("alarm", lambda p: stats.bernoulli(stats.norm.cdf(p["x"], 5.0, 0.1)), ["x"]),
    )
    x = np.arange(0.0005, 8, 0.001)
    wanted = 0.001 * stats.gumbel_l.pdf(x) @ stats.norm.cdf(x, 5.0, 0.1)
    assert VariableElimination(model).query(["alarm"]).values[1] == pytest.approx(wanted, rel=1e-3, abs=0)


def test_a_narrow_cluster_among_wide_values_keeps_its_mass():
    model = build(
        root("kind", wide=0.9, narrow=0.1),
        DistributionCPD("z", stats.logistic()),
        DistributionCPD(
            "x",
            lambda p: (
                stats.logistic(p["z"], 30) if p["kind"] == "wide" else stats.logistic(41 + p["z"] / 1e3, 1e-3)
            ),
            ["kind", "z"],
        ),
    )
    assert VariableElimination(model).query(["x"]).mean() == pytest.approx(4.1, rel=1e-3)


def test_a_narrow_mode_of_one_law_keeps_its_mass():
    law = stats.rv_histogram(([0.33, 0.02, 0.669], [0.0, 3.3, 3.301, 10.0]), density=False)
    found = VariableElimination(build(DistributionCPD("x", law))).query(["x"])
    assert found.cdf(3.31) - found.cdf(3.29) == pytest.approx(law.cdf(3.31) - law.cdf(3.29), abs=2e-4)
