import numpy as np
import pytest
from pgmpy.inference import VariableElimination
from scipy import stats

from benchmarks.classic_networks import build, root
from pgmpy_motbf import DeterministicCPD, DistributionCPD, TooLargeError


def ask(model, variable, evidence=None):
    return VariableElimination(model).query([variable], evidence)


def formula(fn, *laws, tolerance=1e-4, **options):
    parents = "abcdefgh"[: len(laws)]
    roots = [DistributionCPD(name, law) for name, law in zip(parents, laws)]
    return build(*roots, DeterministicCPD("y", fn, list(parents), **options), tolerance=tolerance)


@pytest.mark.parametrize(
    ("fn", "laws", "wanted"),
    [
        (lambda p: p["a"] ** 2, [stats.norm()], stats.chi2(1)),
        (lambda p: 1e6 + np.exp(p["a"]), [stats.norm()], stats.lognorm(1, 1e6)),
        (lambda p: p["a"] - 2 * p["b"], [stats.norm(1), stats.norm()], stats.norm(1, 5**0.5)),
        (lambda p: p["a"] + p["b"], [stats.uniform()] * 2, stats.triang(0.5, 0, 2)),
        (lambda p: p["a"] * p["b"] / p["c"], [stats.lognorm(0.5)] * 3, stats.lognorm(0.75**0.5)),
    ],
    ids=["square", "exp", "difference", "triangle", "product"],
)
def test_distribution_functions_are_within_the_tolerance(fn, laws, wanted):
    shares = np.linspace(0.002, 0.998, 500)
    assert ask(formula(fn, *laws), "y").cdf(wanted.ppf(shares)) == pytest.approx(shares, abs=1e-4)


def test_a_function_of_two_parents_that_is_no_sum():
    model = formula(lambda p: np.hypot(p["a"], p["b"]), stats.norm(), stats.norm(), tolerance=1e-3)
    x = np.linspace(0.1, 3.5, 100)
    assert ask(model, "y").cdf(x) == pytest.approx(stats.rayleigh.cdf(x), abs=1e-3)


def test_a_sum_reaches_as_far_at_a_lower_tolerance():
    model = formula(lambda p: p["a"] + p["b"], stats.norm(), stats.norm(), tolerance=1e-5)
    assert ask(model, "y").sf(5.5 * 2**0.5) == pytest.approx(stats.norm.sf(5.5), rel=0.01, abs=0)


def test_evidence_flows_both_ways():
    model = formula(lambda p: p["a"] + p["b"], stats.norm(), stats.norm())
    assert ask(model, "y", {"a": 1.0, "b": 2.0}).mean() == pytest.approx(3, abs=1e-4)
    found = ask(model, "a", {"y": 2.0})
    assert (found.mean(), found.var()) == pytest.approx((1, 0.5), abs=1e-3)


def test_thresholds_and_atoms_are_exact():
    model = build(
        DistributionCPD("a", stats.norm()),
        DeterministicCPD("excess", lambda p: np.maximum(p["a"] - 1, 0), ["a"]),
        DeterministicCPD("over", lambda p: p["a"] >= 0, ["a"]),
        DeterministicCPD(
            "band", lambda p: np.digitize(p["a"], [-1, 2]), ["a"], {"band": ["low", "mid", "high"]}
        ),
    )
    assert model.states == {"over": [False, True], "band": ["low", "mid", "high"]}
    assert ask(model, "excess").pdf(0) == pytest.approx(stats.norm.cdf(1), abs=1e-5)
    assert ask(model, "a", {"excess": 0.0}).mean() == pytest.approx(stats.truncnorm.mean(-9, 1), abs=1e-4)
    assert [ask(model, "over", {"a": a}).values[1] for a in (-1e-6, 0.0)] == [0, 1]
    assert ask(model, "band").values == pytest.approx(np.diff(stats.norm.cdf([-9, -1, 2, 9])), abs=1e-5)


@pytest.mark.parametrize("count", [3, 4, 8, 30])
def test_costs_that_are_zero_unless_a_part_fails(count):
    parts = range(count)
    model = build(
        *(root(f"part{i}", sound=0.8, failed=0.2) for i in parts),
        *(DistributionCPD(f"bill{i}", stats.expon()) for i in parts),
        *(
            DeterministicCPD(
                f"cost{i}",
                lambda p, i=i: p[f"bill{i}"] * (p[f"part{i}"] == "failed"),
                [f"part{i}", f"bill{i}"],
            )
            for i in parts
        ),
        DeterministicCPD("total", lambda p: sum(p.values()), [f"cost{i}" for i in parts]),
    )
    x, failures = np.linspace(0, 2.5, 100) ** 2, np.arange(1, count + 1)
    wanted = 0.8**count + stats.gamma.cdf(x[:, None], failures) @ stats.binom.pmf(failures, count, 0.2)
    assert ask(model, "total").cdf(x) == pytest.approx(wanted, abs=1e-4)
    assert ask(model, "part0", {"total": 0.0}).values.tolist() == [1, 0]


def test_counts_and_states_add_up_exactly():
    counts = formula(lambda p: sum(p.values()), *[stats.poisson(2)] * 5)
    assert ask(counts, "y").pdf([4, 10]) == pytest.approx(stats.poisson.pmf([4, 10], 10), rel=1e-9)
    coins = formula(lambda p: 0.1 * p["a"] + 0.2 * p["b"], *[stats.bernoulli(0.5)] * 2)
    assert ask(coins, "y").pdf([0.3, 0.15]).tolist() == [0.25, 0]


def test_samples_obey_the_formula():
    rows = formula(
        lambda p: p["a"] * p["b"] + p["c"], stats.bernoulli(0.5), stats.norm(), stats.norm()
    ).simulate(200, seed=0)
    assert rows["y"].tolist() == (rows["a"].astype(int) * rows["b"] + rows["c"]).tolist()


@pytest.mark.parametrize(
    ("fn", "words"),
    [
        (lambda p: np.log(p["a"]), "'y' is not finite at"),
        (lambda p: max(p["a"], 0), "np.maximum"),
        (lambda p: np.where(p["a"] > 0, "up", "down"), "state_names"),
        (lambda p: p["a"][:2], "shape"),
    ],
)
def test_bad_formulas_are_refused_by_name(fn, words):
    with pytest.raises(ValueError, match=words):
        formula(fn, stats.norm()).check_model()


def test_a_tangle_of_many_parents_is_refused():
    with pytest.raises(TooLargeError, match=r"'y'.*build it in steps"):
        formula(lambda p: np.max(list(p.values()), axis=0), *[stats.norm()] * 8).check_model()


def test_fixed_costs_add_up_on_their_common_step():
    parts, prices = range(8), 250.5 * np.arange(1, 9)
    model = build(
        *(DistributionCPD(f"failed{i}", stats.bernoulli(0.1)) for i in parts),
        *(DeterministicCPD(i, lambda p, i=i: prices[i] * p[f"failed{i}"], [f"failed{i}"]) for i in parts),
        DeterministicCPD("total", lambda p: sum(p.values()), parts),
    )
    assert ask(model, "total").pdf([0, 751.5]) == pytest.approx([0.9**8, 0.1 * 0.9**7 + 0.01 * 0.9**6])
