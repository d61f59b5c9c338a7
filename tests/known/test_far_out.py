"""Far-out evidence and small probabilities are right, or the user is told."""

import warnings

import numpy as np
import pandas as pd
import pytest
from pgmpy.inference import VariableElimination
from scipy import integrate, stats

from benchmarks.classic_networks import build, chain, root
from pgmpy_motbf import DeterministicCPD, DistributionCPD, UnresolvedEvidenceError, UnresolvedWarning


@pytest.fixture(scope="module")
def model():
    return chain()[0]


def test_every_answer_that_is_given_is_right(model):
    inference, answered = VariableElimination(model), set()
    for x in range(-9, 10):
        for z in range(-16, 17):
            try:
                found = inference.query(["Y"], {"X": float(x), "Z": float(z)})
            except UnresolvedEvidenceError:
                continue
            answered.add((x, z))
            assert (found.mean(), found.var()) == pytest.approx(((x + z) / 2, 0.5), abs=0.01)
    assert {(0, 8), (4, -4), (5, 10)} <= answered
    assert answered.isdisjoint({(9, 9), (0, 16), (8, -8)})


def test_a_lower_tolerance_reaches_further(model):
    with pytest.raises(UnresolvedEvidenceError, match=r"'Z' = 15.*tolerance"):
        VariableElimination(model).query(["X"], {"Z": 15})
    finer = model.copy()
    finer.tolerance = 1e-7
    assert VariableElimination(finer).query(["X"], {"Z": 15}).mean() == pytest.approx(5, abs=1e-3)


@pytest.mark.parametrize("evidence", [{"Z": 40.0}, {"Z": pd.Interval(40, np.inf)}, {"X": 7.0, "Y": -7.0}])
def test_the_probability_of_far_evidence_is_not_given_as_zero(model, evidence):
    with pytest.raises(UnresolvedEvidenceError):
        model.get_state_probability(evidence)


def test_other_questions_are_guarded_too(model):
    with pytest.raises(UnresolvedEvidenceError):
        VariableElimination(model).map_query(["Y"], {"X": 7.0, "Z": -9.0})
    with pytest.raises(UnresolvedEvidenceError):
        model.simulate(5, evidence={"X": 7.0, "Z": -9.0})
    rows = pd.DataFrame({"X": [0.0, 7.0, 0.0], "Z": [1.0, -9.0, 40.0]})
    with pytest.raises(UnresolvedEvidenceError, match=r"\[1, 2\]"):
        model.predict(rows)
    assert model.predict(rows, errors="coerce")["Y"].isna().tolist() == [False, True, True]
    scores = model.score_samples(rows.assign(Y=np.nan), errors="coerce")
    assert scores[0] == pytest.approx(stats.norm.logpdf(0) + stats.norm.logpdf(1, 0, 2**0.5), abs=1e-3)
    assert np.isnan(scores[1:]).all()


def test_parents_that_are_odd_only_together():
    model = build(
        DistributionCPD("a", stats.norm()),
        DistributionCPD("b", lambda p: stats.norm(p["a"], 0.2), ["a"]),
        DistributionCPD("gap", lambda p: stats.norm(p["a"] - p["b"], 0.3), ["a", "b"]),
        tolerance=1e-3,
    )
    with pytest.raises(UnresolvedEvidenceError):
        VariableElimination(model).query(["gap"], {"a": 2.0, "b": -2.0})


def test_evidence_between_distant_modes():
    model = build(
        root("s", a=0.5, b=0.5), DistributionCPD("x", lambda p: stats.norm(100 * (p["s"] == "b")), ["s"])
    )
    with pytest.raises(UnresolvedEvidenceError):
        VariableElimination(model).query(["s"], {"x": 50.01})


@pytest.mark.parametrize("score", [3, 5, 6, 7.5, 8, 12])
def test_tail_probabilities_are_right_or_flagged(model, score):
    found = VariableElimination(model).query(["Z"])
    x, wanted = score * 3**0.5, stats.norm.sf(score)
    for method, argument, answer in [(found.sf, x, wanted), (found.cdf, -x, wanted), (found.isf, wanted, x)]:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            value = method(argument)
        assert (caught and score > 6) or (not caught and value == pytest.approx(answer, rel=0.01, abs=0))


def test_a_rare_state_is_never_a_quiet_zero():
    limits = {"six": 6, "ten": 10}
    model = build(
        DistributionCPD("a", stats.norm()),
        *(DeterministicCPD(name, lambda p, x=x: p["a"] > x, ["a"]) for name, x in limits.items()),
    )
    inference = VariableElimination(model)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert inference.query(["six"]).values[1] == pytest.approx(stats.norm.sf(6), rel=0.002, abs=0)
        assert inference.query(["six"], {"a": 1.0}).values[1] == 0
        assert inference.query(["a"], {"a": pd.Interval(0, 1)}).sf(2) == 0
    with pytest.warns(UnresolvedWarning, match="'ten': True"):
        inference.query(["ten"])
    with pytest.raises(UnresolvedEvidenceError):
        inference.query(["a"], {"ten": True})


def overload():
    load, strength = stats.lognorm(0.25, scale=100), stats.weibull_min(10, scale=400)
    wanted = integrate.quad(lambda x: load.pdf(x) * strength.cdf(x), 0, 1500, points=[100, 400], epsabs=0)[0]
    roots = [DistributionCPD("a", load), DistributionCPD("b", strength)]
    return [*roots, DeterministicCPD("rare", lambda p: p["a"] > p["b"], ["a", "b"])], wanted


def high_sum(noise):
    roots = [DistributionCPD(name, stats.norm()) for name in "abc"]
    total = DeterministicCPD("total", lambda p: sum(p.values()), list("abc"))
    if noise:
        total = DistributionCPD("total", lambda p: stats.norm(sum(p.values()), noise), list("abc"))
    rare = DeterministicCPD("rare", lambda p: p["total"] > 8, ["total"])
    return [*roots, total, rare], stats.norm.sf(8 / np.sqrt(3 + noise**2))


@pytest.mark.parametrize("tolerance", [1e-2, 3e-3, 1e-3, 3e-4, 1e-4, 1e-5])
@pytest.mark.parametrize("case", [overload(), high_sum(0), high_sum(1)], ids=["overload", "sum", "noisy sum"])
def test_a_rare_state_is_right_or_flagged_at_any_tolerance(case, tolerance):
    cpds, wanted = case
    model = build(*cpds, tolerance=tolerance)
    for ask in (
        lambda: VariableElimination(model).query(["rare"]).values[1],
        lambda: model.get_state_probability({"rare": True}),
    ):
        with warnings.catch_warnings():
            warnings.simplefilter("error", UnresolvedWarning)
            try:
                assert ask() == pytest.approx(wanted, rel=0.02, abs=0)
            except (UnresolvedWarning, UnresolvedEvidenceError):
                assert tolerance > 1e-5


def test_infinite_moments_are_refused_and_finite_ones_given():
    model = build(
        DistributionCPD("cauchy", stats.cauchy()),
        DeterministicCPD("twice", lambda p: 2 * p["cauchy"], ["cauchy"]),
        DistributionCPD("t2", stats.t(2, 1)),
        DistributionCPD("t3", stats.t(3)),
    )
    inference = VariableElimination(model)
    for node, moment in [("cauchy", "mean"), ("twice", "mean"), ("t2", "var")]:
        with pytest.raises(ValueError, match="infinite or undefined"):
            getattr(inference.query([node]), moment)()
    assert inference.query(["t2"]).mean() == pytest.approx(1)
    assert inference.query(["t3"]).var() == pytest.approx(3, rel=1e-4)
    bounded = inference.query(["cauchy"], {"cauchy": pd.Interval(0, 1e6)})
    assert bounded.mean() == pytest.approx(np.log(1e6) / np.arctan(1e6), rel=1e-3)
