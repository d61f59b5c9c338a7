"""The engine against brute-force quadrature on a full grid."""

import numpy as np
import pytest
from scipy import stats

from pgmpy_motbf import TooLargeError
from pgmpy_motbf.bases import Curves, Recording, Splines, States
from pgmpy_motbf.engine import (
    ROWS,
    Hidden,
    Integrator,
    Job,
    Points,
    Term,
    Total,
    condition,
    index_axis,
    passes,
    posterior_job,
)
from pgmpy_motbf.engine.contraction import contract
from pgmpy_motbf.engine.order import HEURISTICS
from pgmpy_motbf.engine.refinement import refine
from pgmpy_motbf.engine.rules import ReducedRule, reduced_rule
from tests.networks import BruteForce, bell_term, design, random_splines, random_term, sum_network

SCOPES = ["xA", "yx", "zxy", "Bz", "wB", "wy"]


def random_product(seed, scale=1.0):
    """Terms in a loop, each with its own partition and degree; y has an atom, and z is held in a tail."""
    rng = np.random.default_rng(seed)

    def axis(name):
        if name.isupper():
            return States("abc")
        splines = random_splines(rng, 2, rng.integers(0, 4), Recording(atoms=(0.25,) * (name == "y")))
        return Splines(splines.knots, splines.degree, (-0.5, 1.0)) if name == "z" else splines

    terms = [random_term(rng, scope, [axis(name) for name in scope]) for scope in SCOPES]
    return [term.with_coefs(term.coefs * scale) for term in terms]


def marginals(integrator, terms, variables, **settings):
    outcome = integrator.solve(terms, posterior_job(variables, joint=False, **settings))
    return outcome._replace(terms=dict(zip(variables, outcome.terms)))


def masses(term, brute):
    """Return a result's masses at the oracle's nodes."""
    values = term.coefs
    for variable, axis in zip(term.variables, term.axes):
        matrix = np.eye(axis.size) if isinstance(axis, States) else axis.design(brute.nodes[variable])
        values = np.tensordot(values, matrix * brute.weights[variable][:, None], (0, 1))
    return values


@pytest.mark.parametrize("scale", [1.0, 1e-60, 1e60])
@pytest.mark.parametrize("seed", range(4))
def test_joints_and_marginals_in_plain_numbers_and_in_logs(seed, scale):
    terms, brute = random_product(seed, scale), BruteForce(random_product(seed))
    log_total = np.log(brute.masses()) + len(terms) * np.log(scale)
    for keep, order in zip(["", "y", "zA", "wx"], HEURISTICS):
        found = Integrator().integrate(terms, keep, order)
        assert found.log_total == pytest.approx(log_total, abs=1e-11)
        assert masses(found.term, brute) == pytest.approx(brute.posterior(*keep), rel=1e-9, abs=1e-14)
    found = marginals(Integrator(), terms, "AxyzBw")
    assert found.log_total == pytest.approx(log_total, abs=1e-11)
    for variable, term in found.terms.items():
        assert masses(term, brute) == pytest.approx(brute.posterior(variable), rel=1e-9, abs=1e-14)


def test_rows_of_evidence_with_an_atom_among_them():
    terms, values = random_product(0), np.array([0.1, 0.25, 1.0])
    given, log_scale = condition(terms, Points({"y": values}))
    found = marginals(Integrator(), given, "xB", means_only=True)
    assert found.terms["x"].variables == (ROWS, "x")
    for row, value in enumerate(values):
        brute = BruteForce(terms, {"y": value})
        assert found.log_total[row] + log_scale[row] == pytest.approx(np.log(brute.masses()))
        assert found.terms["B"].coefs[row] == pytest.approx(brute.posterior("B"))
        assert found.terms["x"].coefs[row] @ found.terms["x"].basis("x").moments(1) == pytest.approx(
            brute.mean("x")
        )


@pytest.mark.parametrize("scale", [1.0, 1e-60])
@pytest.mark.parametrize("points", [{}, {"y": 0.7}, {"y": 0.2, "a": 0.5}, {"y": 0.4, "a": 0.1, "c": 0.9}])
def test_a_sum_of_hidden_indices(points, scale):
    network = sum_network()._network()
    terms = network.terms_of(network.order)
    assert any(isinstance(term, Total) for term in terms)
    brute, free = BruteForce(terms, points), [v for v in "abcy" if v not in points]
    given, log_scale = condition(terms, Points(points))
    given = [term.with_coefs(term.coefs * scale) if isinstance(term, Term) else term for term in given]
    log_scale -= np.log(scale) * sum(isinstance(term, Term) for term in given)
    found = marginals(Integrator(), given, free)
    assert found.log_total + log_scale == pytest.approx(np.log(brute.masses()), abs=1e-11)
    for variable in free:
        assert masses(found.terms[variable], brute) == pytest.approx(brute.posterior(variable))
    joint = Integrator().integrate(given, free[-2:]).term
    assert masses(joint, brute) == pytest.approx(brute.posterior(*free[-2:]))


def test_sums_of_sums_agree_with_convolution():
    rng, names = np.random.default_rng(0), [Hidden("y", n) for n in range(7)]
    parts = [
        Term((name,), (index_axis(size),), rng.random(size)) for name, size in zip(names, [3, 1, 4, 2, 5])
    ]
    first = Total.of({term.variables[0]: term.axes[0].size for term in parts}, names[5])
    expected = parts[0].coefs
    for part in parts[1:]:
        expected = np.convolve(expected, part.coefs)
    assert Integrator().contract([*parts, first], [names[5]]).coefs == pytest.approx(expected)


@pytest.mark.parametrize(("heads", "tails"), [(300, 700), (1000, 0), (40, 8)])
def test_a_hub_with_many_children_has_the_beta_posterior(heads, tails):
    axis = Splines([0.0, 1.0], 1)
    terms = [Term(("p",), (axis,), np.eye(2)[side]) for side in [1] * heads + [0] * tails]
    term, log_total = Integrator().integrate(terms, ["p"])
    truth, q = stats.beta(heads + 1, tails + 1), np.array([1e-9, 0.01, 0.5, 0.99])
    assert Curves.of(term.axes[0], term.coefs).ppf(q) == pytest.approx(truth.ppf(q), rel=1e-9)
    assert log_total == pytest.approx((heads + tails) * np.log(0.5) - truth.logpdf(0.5), abs=1e-9)
    assert Integrator().integrate(terms).log_total == pytest.approx(log_total, abs=1e-9)


def test_conflicting_blocks_of_children_in_any_order():
    votes = [Term(("A",), (States("ab"),), np.array([p, 1 - p])) for p in [0.9] * 450 + [0.1] * 550]
    for terms in votes, votes[::-1]:
        assert Integrator().integrate(terms, ["A"]).term.coefs[0] == pytest.approx(9.0**-100, rel=1e-9, abs=0)


@pytest.mark.parametrize("tolerance", [1e-2, 1e-4])
def test_reduced_rules_stay_within_the_tolerance(tolerance):
    axis = Splines(np.linspace(-6, 6, 25), 3)
    families = {"a": "", "b": "a", "c": "ab", "d": "abc", "e": "bcd"}
    terms = [bell_term([node, *parents], axis, 0.4, 0.8) for node, parents in families.items()]
    terms = condition(terms, Points({"e": 1.3}))[0]
    reduced = Integrator(tolerance)
    assert any(isinstance(rule, ReducedRule) for rule in reduced.for_drawing(terms)[0].rules.values())
    found, exact = marginals(reduced, terms, "ab"), marginals(Integrator(), terms, "ab")
    assert found.log_total == pytest.approx(exact.log_total, abs=tolerance)
    x = np.linspace(-6, 6, 4001)
    for variable in "ab":
        first, second = (outcome.terms[variable] for outcome in (found, exact))
        gap = first.basis(variable).design(x) @ first.coefs - second.basis(variable).design(x) @ second.coefs
        assert np.trapezoid(np.abs(gap), x) / 2 < tolerance


def test_a_reduced_rule_over_edges_that_differ_by_rounding():
    knots = np.linspace(-3, 3, 13)
    bases = [Splines(knots, 3), Splines(knots + 1e-16, 3), Splines([-3, 2e-16, 3], 0)]
    rule = reduced_rule(bases, level=4)
    assert rule.weights @ np.exp(-(rule.nodes**2)) == pytest.approx(np.sqrt(np.pi), rel=1e-3)


def test_splines_with_an_atom_agree_with_scipy():
    axis, x = random_product(1)[1].axes[0], np.array([0.0, 0.25, 0.6, 1.0])
    assert axis.design(x) == pytest.approx(design(axis, x))


def test_a_job_over_the_budget_names_its_size():
    with pytest.raises(TooLargeError, match=r"GB at once.*ApproxInference"):
        Integrator(max_memory=1e4).integrate(random_product(0), "xyz")


def test_work_that_the_evidence_does_not_reach_is_done_once_for_each_set_of_tables(monkeypatch):
    integrator, products = Integrator(), []
    monkeypatch.setattr(passes, "contract", lambda *step: products.append(1) or contract(*step))
    first = random_product(2)
    refitted = [term.with_coefs(np.sqrt(term.coefs)) for term in first]
    steps = []
    for terms, value in (first, 0.3), (first, 0.8), (refitted, 0.8):
        given = condition(terms, Points({"w": value}))[0]
        varying = tuple(at for at, term in enumerate(given) if term not in terms)
        products.clear()
        (found,) = integrator.solve(given, Job(keep=("A",), varying=varying)).terms
        assert found.coefs == pytest.approx(BruteForce(terms, {"w": value}).posterior("A"))
        steps.append(len(products))
    assert steps[0] == steps[2] > 2 * steps[1]


@pytest.mark.parametrize("tolerance", [1e-3, 1e-5])
def test_reduced_rules_are_refined_under_a_peak_that_is_narrower_than_a_cell(tolerance):
    axis = Splines(np.linspace(-6, 6, 25), 3)
    terms = [
        bell_term([node, *parents], axis, 0.4, 0.8)
        for node, parents in {"a": "", "b": "a", "c": "ab"}.items()
    ]
    spike = Term(("a",), (axis,), np.exp(-3 * np.abs(np.arange(axis.size) - 14.0)))
    terms += [spike] * 6
    job, compiler = Job(keep=("c",)), Integrator().compiler
    found, exact = (
        refine(compiler, terms, job, {"a"}, tolerance, np.inf, None),
        Integrator().solve(terms, job),
    )
    assert isinstance(found.rules["a"], ReducedRule)
    assert abs(found.log_total - exact.log_total) <= found.error <= tolerance
