"""Most probable values, against pgmpy, hmmlearn, closed forms and dense searches."""

import numpy as np
import pandas as pd
import pytest
import sympy as sp
from hmmlearn.hmm import CategoricalHMM
from pgmpy.factors.continuous import LinearGaussianCPD
from pgmpy.inference import BeliefPropagation, VariableElimination
from scipy import stats
from scipy.optimize import minimize

from benchmarks.classic_networks import build
from pgmpy_motbf import DistributionCPD, HybridBayesianNetwork, MoTBFFactor
from pgmpy_motbf.bases import Cells, Recording, Splines, States
from pgmpy_motbf.engine import Hidden, Integrator, Term, Total, index_axis
from pgmpy_motbf.factors.modes import highest_point
from tests.networks import (
    LOOP,
    bell_term,
    conditional,
    design,
    discrete_network,
    gaussian_network,
    network_of,
    random_network,
    sum_network,
)


@pytest.mark.parametrize("seed", range(6))
def test_discrete_networks_get_pgmpys_answers(seed):
    stock, (seen, *others) = discrete_network(seed)
    model, theirs, evidence = HybridBayesianNetwork.from_pgmpy(stock), VariableElimination(stock), {seen: "q"}
    for ours in VariableElimination(model), BeliefPropagation(model):
        for targets in others[:1], others[:3], others:
            assert ours.map_query(targets, evidence) == theirs.map_query(
                targets, evidence, show_progress=False
            )
            expected = theirs.max_marginal(targets, evidence, show_progress=False)
            assert ours.max_marginal(targets, evidence) == pytest.approx(expected, abs=1e-12)
        assert ours.map_query(evidence=evidence) == ours.map_query(others, evidence)
        assert ours.max_marginal() == pytest.approx(theirs.max_marginal(show_progress=False))


def assert_highest(model, targets, evidence):
    inference = VariableElimination(model)
    joint, found = inference.query(targets, evidence), inference.map_query(targets, evidence)
    spans = [model.states.get(v, np.linspace(0, 1, 61)) for v in targets]
    grid = pd.MultiIndex.from_product(spans, names=list(targets)).to_frame()
    assert joint.pdf(found) >= joint.pdf(grid).max() * (1 - 1e-9)
    assert inference.max_marginal(targets, evidence) == pytest.approx(joint.pdf(found))
    assert joint.pdf(joint.mode()) == pytest.approx(joint.pdf(found))


@pytest.mark.parametrize("targets", ["x", "Ay", "xz", "Axy"])
@pytest.mark.parametrize("seed", range(5))
def test_no_point_of_a_dense_grid_is_higher(seed, targets):
    assert_highest(random_network(seed, LOOP, cells=5, degree=3), list(targets), {"B": "low"})


def test_hidden_indices_are_summed_and_not_maximised():
    assert_highest(sum_network(), ["a", "y"], {"c": 0.4})
    assert_highest(sum_network(), ["a", "b"], {"y": 0.9})


def test_the_mode_of_a_gaussian_network_is_its_mean():
    model, cov = gaussian_network({"a": "", "b": "a", "c": "ab", "d": "c", "e": "bd"}, slope=0.5, cells=80)
    found, mean = VariableElimination(model).map_query(evidence={"e": 1.5}), (1.5 * cov.e / cov.e.e).to_dict()
    assert {**found, "e": 1.5} == pytest.approx(mean, abs=2e-3)
    assert model.get_state_probability({**mean, **found}) >= model.get_state_probability(mean)


def test_the_mode_of_eight_parents_of_a_sum():
    axis, wide, count = Splines(np.linspace(-5, 5, 21), 3), Splines(np.linspace(-20, 20, 41), 3), 8
    places = 0.5 * (np.arange(axis.size) - 11)
    indices = {Hidden("y", parent): axis.size for parent in range(count)}
    total = Total.of(indices, Hidden("y", count))
    sums = np.clip(count * places[0] + 0.5 * np.arange(total.axes[-1].size), -19, 19)
    bells = np.exp(-0.5 * (wide.greville[:, None] - sums) ** 2)
    terms = [Term((h, h.number), (index_axis(axis.size), axis), np.eye(axis.size)) for h in indices]
    terms += [total, conditional(["y", Hidden("y", count)], [wide, total.axes[-1]], bells)]
    model = network_of({"y": terms, **{parent: [bell_term([parent], axis, 0, 1)] for parent in range(count)}})
    # A cubic B-spline adds a third of the squared cell width to a variance.
    prior, noise = 1 + 0.25 / 3, 1 + 1 / 3 + count * 0.25 / 3
    expected = dict.fromkeys(range(count), 6 * prior / (count * prior + noise))
    assert VariableElimination(model).map_query(evidence={"y": 6.0}) == pytest.approx(expected, abs=0.01)


def test_a_mode_is_refined_to_many_digits():
    x, y = sp.symbols("x y")
    bump = x**2 * (1 - x) * y * (1 - y) * (1 + x * y)
    best = minimize(sp.lambdify([(x, y)], -bump), [0.6, 0.5], method="Nelder-Mead", tol=1e-13).x
    mode = MoTBFFactor.from_sympy(bump, {"x": (0, 1), "y": (0, 1)}).mode()
    assert [mode["x"], mode["y"]] == pytest.approx(best, abs=1e-6)


def test_a_mode_at_the_end_of_an_interval():
    model, cov = gaussian_network({"a": "", "b": "a"})
    found = VariableElimination(model).map_query(["a", "b"], {"b": pd.Interval(1.0, np.inf)})
    assert found == pytest.approx({"a": cov.a.b / cov.b.b, "b": 1.0}, abs=2e-3)


@pytest.mark.parametrize("targets", ["x", "xA"])
@pytest.mark.parametrize(("slope", "step"), [([1.0, 0.0], 3.0), ([0.0, 1.0], 5.0)])
def test_a_mode_in_steps_stays_within_its_interval(slope, step, targets):
    axis = Splines([-0.5, 9.5], 1, recording=Recording(1.0))
    coin = conditional("A", [States("ht")], np.array([2.0, 1.0]))
    model = network_of({"x": [conditional("x", [axis], np.array(slope))], "A": [coin]})
    assert VariableElimination(model).map_query(list(targets), {"x": pd.Interval(2, 5)})["x"] == step


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_a_heavy_atom_wins_in_any_units(scale):
    axis = Splines([0, scale, 2 * scale], 1, recording=Recording(atoms=(0.0,)))
    rain = conditional("x", [axis], np.array([0, 1 / scale, 0, 1.0]))
    wet = conditional("Ax", [States("ny"), axis], np.array([[1.0, 1, 1, 9], [3, 3, 3, 1]]))
    assert VariableElimination(network_of({"x": [rain], "A": [wet]})).map_query() == {"x": 0.0, "A": "n"}


def test_the_best_path_of_a_long_hidden_markov_model():
    rng, states, steps = np.random.default_rng(0), States(range(3)), 1000
    hmm = CategoricalHMM(3, random_state=0)
    hmm.startprob_, hmm.transmat_, hmm.emissionprob_ = (rng.dirichlet([1] * 3, n) for n in (None, 3, 3))
    seen = hmm.sample(steps)[0]
    terms = {0: [Term((0,), (states,), hmm.startprob_)]}
    terms |= {t: [Term((t, t - 1), (states, states), hmm.transmat_.T)] for t in range(1, steps)}
    terms |= {f"o{t}": [Term((f"o{t}", t), (states, states), hmm.emissionprob_.T)] for t in range(steps)}
    inference = VariableElimination(network_of(terms))
    evidence = {f"o{t}": int(seen[t, 0]) for t in range(steps)}
    # Several paths may tie, so compare their probabilities.
    path = inference.map_query(evidence=evidence)
    assert inference.log_evidence({**evidence, **path}) == pytest.approx(hmm.decode(seen)[0], abs=1e-8)


def test_the_mode_of_whole_numbers_is_never_a_step_past_an_edge():
    x, y = sp.symbols("x y")
    falling = sp.Piecewise((40 - x, x >= 29.45), (sp.Rational(1, 1000), True))
    term = MoTBFFactor.from_sympy(falling * y * (1 - y), {"x": (20, 40), "y": (0, 1)})._dense().ordered("xy")
    steps = Cells(term.axes[0].edges, term.axes[0].order, recording=Recording(unit=1.0))
    factor = MoTBFFactor([Term(term.variables, (steps, term.axes[1]), term.coefs)])
    assert factor.mode() == pytest.approx({"x": 30, "y": 0.5})
    assert factor.marginalize(["y"], inplace=False).mode() == 30


def test_a_peak_between_the_grids_points_beats_a_lower_one_upon_them():
    axis = Splines(np.arange(121.0), 1)
    line = np.full(axis.size, 1e-3)
    line[[20, 21]], line[90] = 0.9, 1.0
    peaks = MoTBFFactor([Term(("x", "y"), (axis, axis), np.outer(line, line * (axis.greville > 50)))])
    assert peaks.mode() == pytest.approx({"x": 90, "y": 90}, abs=1e-3)


@pytest.mark.parametrize(("seed", "degree"), [(0, 3), (1, 3), (2, 2), (3, 1)])
def test_every_link_of_a_rough_chain_finds_its_own_peak(seed, degree):
    rng, axis = np.random.default_rng(seed), Splines(np.linspace(0, 1, 21), degree)
    tables = rng.uniform(0.2, 1, (20, axis.size, axis.size)) ** 2
    found = highest_point([[Term((t, t + 1), (axis, axis), c)] for t, c in enumerate(tables)], Integrator())
    grid, at_mode = (
        design(axis, np.linspace(0, 1, 401)),
        design(axis, np.array([found[t] for t in range(21)])),
    )
    viterbi = np.zeros(len(grid))
    for table in tables:
        viterbi = (viterbi[:, None] + np.log(grid @ table @ grid.T)).max(axis=0)
    assert sum(np.log(at_mode[t] @ c @ at_mode[t + 1]) for t, c in enumerate(tables)) > viterbi.max() - 0.01


def test_a_peak_at_a_kink_beats_broad_ones_that_are_lower():
    axis = Splines(np.arange(41.0), 3, (-50, 90))
    line = np.full(axis.size, 1e-3)
    line[0], line[10:30] = 1.0, 0.99
    falling = Term(("x",), (Splines([-50, 90], 1),), np.array([0.999, 1.0]))
    link = Term(("x", "y", "z"), (axis,) * 3, np.einsum("i,j,k->ijk", line, *[1 + np.sin(axis.greville)] * 2))
    assert highest_point([[link], [falling]], Integrator())["x"] == pytest.approx(0, abs=1e-6)


def test_the_height_of_a_gaussian_mode_is_that_of_the_targets_alone():
    steps = [LinearGaussianCPD(child, [0, 1], 1, [parent]) for parent, child in ("xy", "yz")]
    inference = VariableElimination(build(LinearGaussianCPD("x", [0], 1), *steps))
    assert inference.max_marginal(["x"], {"z": 1.0}) == pytest.approx(stats.norm(0, (2 / 3) ** 0.5).pdf(0))


def test_the_height_of_a_mode_under_an_interval():
    law = stats.gamma(3)
    inference = VariableElimination(build(DistributionCPD("x", law)))
    found = inference.max_marginal(["x"], {"x": pd.Interval(3, 5)})
    assert found == pytest.approx(law.pdf(3) / (law.cdf(5) - law.cdf(3)), rel=1e-3)
