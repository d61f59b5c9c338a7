import math

import numpy as np
import pandas as pd
import pytest
from pgmpy.inference import VariableElimination
from scipy import stats
from scipy.special import logsumexp

from benchmarks.classic_networks import build, root
from pgmpy_motbf import (
    DeterministicCPD,
    DistributionCPD,
    ImpossibleEvidenceError,
    TooLargeError,
    UnresolvedWarning,
)

pytestmark = pytest.mark.filterwarnings("error")


def ask(model, variable, evidence=None):
    return VariableElimination(model).query([variable], evidence)


def of(name, fn, *parents):
    return DeterministicCPD(name, lambda p: fn(*(p[parent] for parent in parents)), parents)


def formula(fn, *laws, **options):
    parents = "abcdefgh"[: len(laws)]
    roots = [DistributionCPD(name, law) for name, law in zip(parents, laws)]
    return build(*roots, DeterministicCPD("y", fn, list(parents), **options))


def assert_within_its_error(model, variable, x, wanted, evidence=None):
    inference = VariableElimination(model)
    found = inference.query([variable], evidence).cdf(x)
    assert np.abs(found - wanted).max() <= 1.5 * inference.diagnostics_.error < 0.015


@pytest.mark.parametrize(
    ("fn", "laws", "wanted"),
    [
        (lambda p: p["a"] ** 2, [stats.norm()], stats.chi2(1)),
        (lambda p: 1e6 + np.exp(p["a"]), [stats.norm()], stats.lognorm(1, 1e6)),
        (lambda p: p["a"] - 2 * p["b"], [stats.norm(1), stats.norm()], stats.norm(1, 5**0.5)),
        (lambda p: p["a"] + p["b"], [stats.uniform()] * 2, stats.triang(0.5, 0, 2)),
        (lambda p: p["a"] * p["b"] / p["c"], [stats.lognorm(0.5)] * 3, stats.lognorm(0.75**0.5)),
        (lambda p: np.hypot(p["a"], p["b"]), [stats.norm()] * 2, stats.rayleigh()),
        (lambda p: np.max(list(p.values()), axis=0), [stats.uniform()] * 8, stats.beta(8, 1)),
        (lambda p: p["a"] / p["b"], [stats.norm()] * 2, stats.cauchy()),
    ],
    ids=["square", "exp", "difference", "triangle", "product", "distance", "maximum", "ratio"],
)
def test_distribution_functions_are_within_the_reported_error(fn, laws, wanted):
    shares = np.linspace(0.021, 0.998, 500)
    assert_within_its_error(formula(fn, *laws), "y", wanted.ppf(shares), shares)


def test_a_lower_tolerance_draws_more():
    errors = []
    for tolerance in 1e-2, 1e-6:
        model = formula(lambda p: p["a"] + p["b"], stats.uniform(), stats.uniform())
        model.tolerance = tolerance
        errors.append(abs(ask(model, "y").cdf(0.7) - 0.245))
    assert errors[1] < min(errors[0], 1e-4)


def test_a_gap_between_two_modes_stays_empty():
    found = ask(formula(lambda p: p["a"] + 1000 * (p["b"] > 0.9), stats.uniform(), stats.uniform()), "y")
    assert found.cdf([0.5, 2, 999]) == pytest.approx([0.45, 0.9, 0.9], abs=2e-3)
    assert found.mean() == pytest.approx(100.5, rel=0.01)


def test_known_inputs_fix_a_formula():
    model = build(
        DistributionCPD("R", stats.gumbel_l(150, 20)),
        DistributionCPD("S", stats.norm(100, 20)),
        of("margin", np.subtract, "R", "S"),
        of("fails", lambda margin: margin < 0, "margin"),
    )
    known = {"R": 120.25, "S": 120.0}
    assert ask(model, "fails", known).values.tolist() == [1, 0]
    assert (ask(model, "margin", known).mean(), ask(model, "margin", known).std()) == (0.25, 0)
    with pytest.raises(ImpossibleEvidenceError):
        ask(model, "fails", {**known, "margin": 1.0})


def test_shared_inputs_cancel():
    model = build(
        DistributionCPD("index", stats.lognorm(1, scale=1e4)),
        DistributionCPD("margin", stats.uniform(0, 2)),
        of("revenue", np.add, "index", "margin"),
        of("profit", np.subtract, "revenue", "index"),
    )
    assert ask(model, "profit").cdf([0.5, 1.5]) == pytest.approx([0.25, 0.75], abs=3e-3)


def test_a_minimum_ties_with_the_input_that_is_it():
    model = build(
        DistributionCPD("a", stats.expon(scale=1)),
        DistributionCPD("b", stats.expon(scale=3)),
        of("least", np.minimum, "a", "b"),
        of("by a", np.less_equal, "a", "least"),
    )
    assert ask(model, "by a").values[1] == pytest.approx(0.75, abs=3e-3)
    assert ask(model, "by a", {"least": 0.5}).values[1] == pytest.approx(0.75, abs=5e-3)
    found = ask(model, "a", {"least": 0.5})
    assert (found.pdf(0.5), found.mean()) == pytest.approx((0.75, 0.75), abs=5e-3)
    assert model.get_state_probability({"least": 0.5}) == pytest.approx(
        stats.expon.pdf(0.5, scale=0.75), rel=0.01
    )


ANGLES = np.linspace(0, 2 * np.pi, 2000, endpoint=False)
SHARES = np.arange(0.0005, 2, 0.001)
EXPONENTIALS = [DistributionCPD(name, stats.expon()) for name in "abc"]
SOLVED = {
    "two roots": (
        [DistributionCPD("a", stats.norm(0.3)), of("y", np.square, "a")],
        {"y": 2.0},
        np.array([-1, 1]) * 2**0.5,
        stats.norm.pdf(np.array([-1, 1]) * 2**0.5, 0.3),
    ),
    "circle": (
        [
            DistributionCPD("a", stats.norm(1)),
            DistributionCPD("b", stats.norm(0, 2)),
            of("y", np.hypot, "a", "b"),
        ],
        {"y": 3.0},
        3 * np.cos(ANGLES),
        stats.norm.pdf(3 * np.cos(ANGLES), 1) * stats.norm.pdf(3 * np.sin(ANGLES), 0, 2),
    ),
    "narrow interval": (
        [*EXPONENTIALS, of("y", lambda *x: sum(x), *"abc")],
        {"y": pd.Interval(2, 2.000001)},
        SHARES,
        2 - SHARES,
    ),
    "two formulas of one input": (
        [*EXPONENTIALS, of("sum", np.add, "a", "b"), of("most", np.maximum, "a", "c")],
        {"sum": 3.0, "most": 2.0},
        np.append(SHARES, 2),
        np.append(np.full(len(SHARES), 0.001 * np.exp(-2)), 1 - np.exp(-2)),
    ),
}


@pytest.mark.parametrize("case", SOLVED)
def test_evidence_on_a_formula_is_solved_for(case):
    cpds, evidence, values, weights = SOLVED[case]
    mean = np.average(values, weights=weights)
    sd = np.average((values - mean) ** 2, weights=weights) ** 0.5
    found = ask(build(*cpds), "a", evidence)
    assert (found.mean(), found.std()) == pytest.approx((mean, sd), abs=0.015 * sd)


def test_linear_formulas_of_gaussians_have_a_closed_form():
    inference = VariableElimination(
        formula(lambda p: p["a"] + p["b"], stats.norm(), stats.norm(0, 1e-6)), exact=True
    )
    found = inference.query(["a"], {"y": 2.0})
    assert (found.mean(), found.std()) == pytest.approx((2 / (1 + 1e-12), 1e-6), rel=1e-6)
    assert inference.diagnostics_.method == "closed_form"


def test_a_gate_that_is_off_explains_a_zero():
    model = build(
        root("state", off=0.01, on=0.99),
        DistributionCPD("size", stats.norm()),
        of("cost", lambda state, size: size * (state == "on"), "state", "size"),
    )
    with pytest.warns(UnresolvedWarning, match="'on'.* given as 0"):
        assert ask(model, "state", {"cost": 0.0}).values == pytest.approx([1, 0], rel=1e-15, abs=0)
    assert ask(model, "state", {"cost": 0.3}).values.tolist() == [0, 1]
    assert ask(model, "cost").pdf(0.0) == pytest.approx(0.01)


def test_exact_refuses_to_sample():
    model = formula(lambda p: p["a"] * p["b"], stats.expon(), stats.expon())
    with pytest.raises(TooLargeError, match="exact=True forbids"):
        VariableElimination(model, exact=True).query(["y"])


def test_sampled_answers_repeat():
    first, second = (
        ask(formula(lambda p: p["a"] * p["b"], stats.expon(), stats.expon()), "y") for _ in range(2)
    )
    assert first.mean() == second.mean() == pytest.approx(1, abs=0.01)


def test_thresholds_and_atoms():
    model = build(
        DistributionCPD("a", stats.norm()),
        DeterministicCPD("excess", lambda p: np.maximum(p["a"] - 1, 0), ["a"]),
        DeterministicCPD("over", lambda p: p["a"] >= 0, ["a"]),
        DeterministicCPD(
            "band", lambda p: np.digitize(p["a"], [-1, 2]), ["a"], {"band": ["low", "mid", "high"]}
        ),
    )
    assert model.states == {"over": [False, True], "band": ["low", "mid", "high"]}
    assert ask(model, "excess").pdf(0) == pytest.approx(stats.norm.cdf(1), rel=2e-3)
    assert ask(model, "a", {"excess": 0.0}).mean() == pytest.approx(stats.truncnorm.mean(-9, 1), abs=2e-3)
    assert [ask(model, "over", {"a": a}).values[1] for a in (-1e-6, 0.0)] == [0, 1]
    assert ask(model, "band").values == pytest.approx(np.diff(stats.norm.cdf([-9, -1, 2, 9])), rel=0.01)


@pytest.mark.parametrize("count", [3, 30])
def test_costs_that_are_zero_unless_a_part_fails(count):
    parts = range(count)
    model = build(
        *(root(f"part{i}", sound=0.8, failed=0.2) for i in parts),
        *(DistributionCPD(f"bill{i}", stats.expon()) for i in parts),
        *(
            of(f"cost{i}", lambda part, bill: bill * (part == "failed"), f"part{i}", f"bill{i}")
            for i in parts
        ),
        DeterministicCPD("total", lambda p: sum(p.values()), [f"cost{i}" for i in parts]),
    )
    x, failures = np.linspace(1.3, 2.5, 100) ** 2, np.arange(1, count + 1)
    wanted = 0.8**count + stats.gamma.cdf(x[:, None], failures) @ stats.binom.pmf(failures, count, 0.2)
    assert_within_its_error(model, "total", x, wanted)
    if count == 3:
        with pytest.warns(UnresolvedWarning, match="'failed'.* given as 0"):
            assert ask(model, "part0", {"total": 0.0}).values == pytest.approx([1, 0], rel=1e-15, abs=0)


def test_counts_and_states_add_up_exactly():
    counts = formula(lambda p: sum(p.values()), *[stats.poisson(2)] * 5)
    assert ask(counts, "y").pdf([4, 10]) == pytest.approx(stats.poisson.pmf([4, 10], 10), rel=1e-9)
    assert ask(counts, "a", {"y": 7}).pdf(2) == pytest.approx(stats.binom.pmf(2, 7, 0.2), rel=1e-9)
    coins = formula(lambda p: 0.1 * p["a"] + 0.2 * p["b"], *[stats.bernoulli(0.5)] * 2)
    assert ask(coins, "y").pdf([0.3, 0.15]).tolist() == [0.25, 0]


@pytest.mark.parametrize(
    ("gate", "wanted"),
    [
        (lambda p: any(state == "failed" for state in p.values()), stats.binom.sf(0, 40, 0.01)),
        (lambda p: all(state == "failed" for state in p.values()), 0.01**40),
        (lambda p: sum(state == "failed" for state in p.values()) >= 5, stats.binom.sf(4, 40, 0.01)),
    ],
    ids=["or", "and", "vote"],
)
def test_a_gate_of_forty_inputs_is_exact(gate, wanted):
    model = build(
        *(root(at, sound=0.99, failed=0.01) for at in range(40)), DeterministicCPD("top", gate, range(40))
    )
    assert VariableElimination(model, exact=True).query(["top"]).values[1] == pytest.approx(
        wanted, rel=1e-9, abs=0
    )


def test_fixed_costs_add_up_on_their_common_step():
    parts, prices = range(8), 250.5 * np.arange(1, 9)
    model = build(
        *(DistributionCPD(f"failed{i}", stats.bernoulli(0.1)) for i in parts),
        *(DeterministicCPD(i, lambda p, i=i: prices[i] * p[f"failed{i}"], [f"failed{i}"]) for i in parts),
        DeterministicCPD("total", lambda p: sum(p.values()), parts),
    )
    assert ask(model, "total").pdf([0, 751.5]) == pytest.approx([0.9**8, 0.1 * 0.9**7 + 0.01 * 0.9**6])


def test_a_model_scores_its_own_samples():
    model = formula(lambda p: p["a"] * p["b"] + p["c"], stats.bernoulli(0.5), stats.norm(), stats.expon())
    rows = model.simulate(200, seed=0)
    assert rows["y"].tolist() == (rows["a"].astype(int) * rows["b"] + rows["c"]).tolist()
    assert model.score_samples(rows) == pytest.approx(np.log(0.5) + stats.norm.logpdf(rows.b) - rows.c)
    assert np.isneginf(model.score_samples(rows.assign(y=rows.y + 0.01))).all()


def test_samples_under_evidence_obey_it_and_do_not_repeat():
    rows = formula(lambda p: p["a"] + p["b"], stats.expon(), stats.expon()).simulate(
        3000, evidence={"y": 2.0}, seed=0
    )
    assert (rows.a + rows.b).tolist() == pytest.approx([2] * 3000) and rows.a.nunique() > 2990
    assert stats.kstest(rows.a, stats.uniform(0, 2).cdf).pvalue > 0.01


def test_the_most_probable_values_obey_the_formula():
    model = formula(lambda p: p["a"] * p["b"], stats.gamma(3), stats.gamma(5))
    assert VariableElimination(model).map_query() == pytest.approx({"a": 2, "b": 4, "y": 8}, abs=1e-3)


def test_a_joint_posterior_keeps_its_marginals_and_its_correlation():
    inference = VariableElimination(formula(lambda p: p["a"] + p["b"], stats.gamma(3), stats.gamma(3)))
    found = inference.query(["a", "y"])
    assert found.mean().tolist() == pytest.approx([3, 6], abs=0.02)
    assert found.cov().values == pytest.approx(np.array([[3, 3], [3, 6]]), rel=0.02)


def test_rows_with_gaps_take_the_same_routes():
    model = formula(lambda p: p["a"] + p["b"], stats.expon(), stats.expon())
    rows = pd.DataFrame(
        {"a": [1.0, np.nan, np.nan, 1.0], "b": [2.0, 1.0, np.nan, np.nan], "y": [np.nan, 1.5, 3.0, np.nan]}
    )
    wanted = [[1, 2, 3], [0.5, 1, 1.5], [1.5, 1.5, 3], [1, 1, 2]]
    assert model.predict(rows).values == pytest.approx(np.array(wanted), abs=0.01)
    assert model.score_samples(rows) == pytest.approx([-3, -1.5, np.log(3) - 3, -1], abs=0.01)


def test_expectations_see_atoms_and_kinks():
    found = ask(formula(lambda p: np.minimum(p["a"], 2), stats.expon()), "y")
    assert found.expect(lambda y: max(y - 1, 0)) == pytest.approx(np.exp(-1) - np.exp(-2), rel=5e-3)
    assert found.expect(lb=2, conditional=True) == 2
    assert found.expect(lambda y: 1.0) == pytest.approx(1)


@pytest.mark.parametrize(
    ("fn", "words"),
    [
        (lambda p: np.log(p["a"]), "'y' is not finite at"),
        (lambda p: math.floor(p["a"]), "NumPy's functions"),
        (lambda p: np.where(p["a"] > 0, "up", "down"), "state_names"),
        (lambda p: p["a"][:2], "shape"),
    ],
)
def test_bad_formulas_are_refused_by_name(fn, words):
    with pytest.raises(ValueError, match=words):
        formula(fn, stats.norm()).check_model()


@pytest.mark.parametrize("level", [-0.7, 2.0, 6.0])
def test_a_threshold_is_integrated_without_sampling(level):
    model = build(
        DistributionCPD("x", stats.norm()),
        DistributionCPD("reading", lambda p: stats.norm(p["x"]), ["x"]),
        of("high", lambda x: x > level, "x"),
        of("fine", lambda x: 0 if x < level else 10 if x < level + 1e-4 else 30, "x"),
    )
    query, tail = VariableElimination(model, exact=True).query, stats.truncnorm(level, np.inf)
    assert query(["high"]).values[1] == pytest.approx(stats.norm.sf(level), rel=1e-6)
    assert query(["reading"], {"high": True}).mean() == pytest.approx(tail.mean(), abs=1e-4)
    assert query(["fine"], {"high": True}).pdf(10) == pytest.approx(tail.cdf(level + 1e-4), rel=1e-6)
    given = stats.norm(1.5, 0.5**0.5)
    assert query(["high"], {"reading": 3.0}).values[1] == pytest.approx(given.sf(level), rel=1e-6)
    assert model.simulate(200, evidence={"high": True}, seed=0)["x"].min() > level


def test_a_threshold_may_be_an_observed_node_or_lie_past_any_mesh():
    model = formula(lambda p: p["a"] > p["b"], stats.gamma(3), stats.uniform(0, 100))
    near = VariableElimination(model, exact=True).query(["y"], {"b": 2.5})
    assert near.values[1] == pytest.approx(stats.gamma(3).sf(2.5), rel=1e-6)
    assert ask(model, "y", {"b": 55.0}).values[1] == pytest.approx(stats.gamma(3).sf(55), rel=0.02, abs=0)


def test_a_sampled_density_has_no_spike_at_a_bound():
    found = ask(formula(lambda p: max(p.values()), stats.uniform(), stats.uniform()), "a", {"y": 0.8})
    assert found.pdf(np.geomspace(1e-12, 0.7, 20_000)).max() < 2 * 0.625


def test_a_sampled_joint_keeps_a_threshold():
    model = formula(lambda p: p["a"] * p["b"], stats.expon(), stats.uniform())
    model.add_edge("y", "large")
    model.add_cpds(of("large", lambda y: y > 1.234, "y"))
    small = VariableElimination(model).query(["y", "large"]).reduce([("large", False)], inplace=False)
    assert small.normalize(inplace=False).ppf(1 - 1e-9) == pytest.approx(1.234, abs=0.002)


def test_a_picture_shows_the_median_of_a_node_with_no_mean():
    ax = build(DistributionCPD("x", stats.cauchy(3))).plot()
    assert "median 3" in [text.get_text() for text in ax.texts]


def test_a_formula_that_saturates_to_the_last_digit():
    law = stats.norm(0.5, 4)
    model = build(DistributionCPD("x", law), of("y", np.tanh, "x"))
    assert ask(model, "y").mean() == pytest.approx(law.expect(np.tanh), abs=1e-3)


def test_a_formula_that_is_infinite_where_two_far_draws_round_to_one_value():
    found = ask(formula(lambda p: np.log(abs(p["a"] - p["b"])), stats.uniform(), stats.uniform()), "y")
    assert (found.mean(), found.var()) == pytest.approx((-1.5, 1.25), abs=5e-3)


@pytest.mark.parametrize(
    ("reduction", "mean"),
    [(np.min, 1 / 3), (np.max, 11 / 6), (np.sum, 3), (np.mean, 1), (np.prod, 1), (np.ptp, 1.5)],
)
def test_a_reduction_of_a_list_of_parents_is_taken_row_by_row(reduction, mean):
    model = formula(lambda p: getattr(np, reduction.__name__)([p["a"], p["b"], p["c"]]), *[stats.expon()] * 3)
    assert model.simulate(40_000, seed=0).y.mean() == pytest.approx(mean, rel=0.04)


@pytest.mark.parametrize(
    "fn",
    [
        lambda p: logsumexp([p["a"], p["b"]]),
        lambda p: p["a"] - p["b"].mean(),
        lambda p: p["a"].cumsum() + p["b"],
    ],
)
def test_a_function_that_mixes_its_rows_is_refused(fn):
    with pytest.raises(ValueError, match="entry by entry"):
        formula(fn, stats.expon(), stats.expon()).check_model()


def test_comparisons_add_up_to_a_count(tmp_path):
    model = formula(lambda p: (p["a"] > 0.1) + (p["b"] > 0.1) + (p["c"] > 0.1) >= 2, *[stats.expon()] * 3)
    model.save(tmp_path / "model")
    for each in model, type(model).load(tmp_path / "model"):
        assert ask(each, "y").values[1] == pytest.approx(stats.binom(3, np.exp(-0.1)).sf(1), rel=1e-6)


@pytest.mark.parametrize("shape", [0.05, 0.02, 0.001])
def test_a_gamma_whose_mass_reaches_the_least_floats(shape):
    found = ask(build(DistributionCPD("x", stats.gamma(shape))), "x")
    assert (found.mean(), found.var()) == pytest.approx((shape, shape), rel=0.01)


def test_zipfs_law():
    assert ask(build(DistributionCPD("x", stats.zipf(4.5))), "x").cdf(2) == pytest.approx(
        stats.zipf(4.5).cdf(2), abs=1e-3
    )


@pytest.mark.parametrize(
    ("law", "function"),
    [
        (stats.expon(), np.reciprocal),
        (stats.cauchy(), abs),
        (stats.pareto(0.9), lambda x: max(x - 10, 0)),
        (stats.pareto(1.5), np.square),
        (stats.geom(0.5), np.exp2),
    ],
)
def test_an_infinite_expectation_is_refused(law, function):
    with pytest.raises(ValueError, match="infinite or undefined"):
        ask(build(DistributionCPD("x", law)), "x").expect(function)


def test_an_expectation_sees_a_narrow_band_and_an_integrable_pole():
    flat = ask(build(DistributionCPD("x", stats.uniform())), "x")
    assert flat.expect(lambda x: 0.4 < x < 0.402) == pytest.approx(0.002, rel=1e-3)
    assert flat.expect(lambda x: x**-0.5) == pytest.approx(2, rel=1e-5)


def test_a_table_of_a_count_of_many_values_keeps_its_zeros():
    model = build(DistributionCPD("k", stats.nbinom(0.2, 0.001)), of("none", lambda k: k == 0, "k"))
    with pytest.warns(UnresolvedWarning):
        tables = model.to_motbf()
    assert ask(tables, "none").values[1] == pytest.approx(0.001**0.2, abs=0.05)
