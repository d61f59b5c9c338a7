"""From a pilot to a table: knots, tails, refinement and calibration, and the choice of a table at all."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from pgmpy_motbf import (
    HybridBayesianNetwork,
    MoTBFCPD,
    RegressionCPD,
    VariableElimination,
    learn_conditional,
    learn_marginal,
)
from pgmpy_motbf.bases import Splines
from pgmpy_motbf.data import Column, Family, read_table
from pgmpy_motbf.engine import Term
from pgmpy_motbf.learners.auto import knots, local
from pgmpy_motbf.learners.auto.calibration import calibrated
from pgmpy_motbf.learners.auto.extent import find_extents
from pgmpy_motbf.learners.auto.refinement import refined
from pgmpy_motbf.learners.auto.sample import Sample
from pgmpy_motbf.learners.auto.table import plan_table, write_tables


def family_of(**columns):
    child, *parents = columns
    return read_table(pd.DataFrame(columns), list(columns)).family(child, parents)


def planned(family, **options):
    plan = plan_table(family, extents := find_extents([family], True), **options)
    return plan, write_tables([plan], extents, lambda function, jobs: [function(*job) for job in jobs])[0]


def width_at(axis, x):
    return np.diff(axis.edges)[axis.edges.searchsorted(x) - 1]


def test_cells_are_a_fixed_share_of_the_local_spread():
    rng = np.random.default_rng(0)
    axis = learn_marginal(np.append(rng.normal(0, 0.1, 700), rng.normal(6, 1, 700))).axes["x"]
    assert 0.3 < width_at(axis, 0) / 0.1 < 0.8 and 0.3 < width_at(axis, 6) < 0.8


def test_a_table_is_its_gaussian_pilot_on_cells_of_half_a_spread():
    z, noise = np.random.default_rng(0).normal(size=(2, 400))
    x = 2 * z + noise
    plan, cpd = planned(family_of(x=x, z=z), gaussian=True)
    slope, intercept = np.polyfit(z, x, 1)
    sd = (x - intercept - slope * z).std()
    assert cpd.pdf({"x": x, "z": z}) == pytest.approx(stats.norm.pdf(x, intercept + slope * z, sd), abs=0.004)
    # The information about the parent is the slope's square times that about the child.
    assert np.median(plan.sizes["x"].spreads) == pytest.approx(sd, rel=0.1)
    assert np.median(plan.sizes["z"].spreads) == pytest.approx(sd / slope, rel=0.1)


def test_cpds_that_share_a_variable_have_nested_knots():
    rng = np.random.default_rng(0)
    z = rng.normal(size=200)
    model = HybridBayesianNetwork([("z", "x")]).fit(pd.DataFrame({"z": z, "x": rng.normal(z, 0.1)}))
    coarse, fine = (model.get_cpds(name).axes["z"].knots for name in "zx")
    coarse = coarse[np.abs(coarse) < 2]
    assert 4 < len(coarse) < (np.abs(fine) < 2).sum() and np.isin(coarse, fine).all()


def test_a_table_keeps_to_its_budget_and_knows_roughly_what_that_costs(monkeypatch):
    monkeypatch.setattr(knots, "_SMALL_TABLE", 1000)
    monkeypatch.setattr(knots, "LARGE_TABLE", 4000)
    z, noise = np.random.default_rng(0).normal(size=(2, 400))
    rows = {"x": z + noise / 100, "z": z}
    plan, cpd = planned(family_of(**rows), gaussian=True)
    assert 2000 < cpd.terms[0].coefs.size < 5000
    lost = stats.norm(0, 0.01).logpdf(noise / 100).mean() - cpd.logpdf(rows).mean()
    assert lost / 2 < plan.loss < 2 * lost


@pytest.mark.parametrize("wild", [1e5, 1e12])
def test_a_wild_value_costs_few_cells_and_leaves_the_others_their_density(wild):
    x = np.random.default_rng(0).normal(size=300)
    density = learn_marginal(np.append(x, wild))
    assert density.axes["x"].size < 120 and density.logpdf(x).mean() > stats.norm.logpdf(x).mean() - 0.03


def test_tails_add_little_to_the_variance():
    x = np.random.default_rng(0).lognormal(0, 2, 60)
    assert learn_marginal(x).std() < 1.3 * x.std()
    assert learn_marginal(np.log(x), domains=(-1e12, 1e12)).std() == pytest.approx(np.log(x).std(), rel=0.05)


def test_a_pilots_rows_keep_a_rare_group():
    rng = np.random.default_rng(0)
    sample = Sample.of(family_of(x=rng.normal(size=20_000), rare=np.arange(20_000) < 100))
    kept = local._subsample(sample, 1000)
    assert len(kept.x) == 1000 and kept.inputs.codes.sum() > 25


def histogram(truth, rows, seed=0):
    """Return a family with a (bin, state) table as its truth, and a table of the right axes that is flat."""
    rng, (bins, states) = np.random.default_rng(seed), truth.shape
    codes = np.arange(rows) % states
    x = (rng.random(rows) > truth.cumsum(axis=0)[:, codes]).sum(axis=0) + rng.random(rows)
    family = family_of(x=x, g=pd.Categorical(codes))
    axes = Splines(np.arange(bins + 1.0), 0), family.parents[0].states
    counts = np.histogram2d(x, codes, [np.arange(bins + 1), np.arange(states + 1)])[0]
    return family, Term(("x", "g"), axes, np.full(truth.shape, 1 / bins)), counts


def test_refinement_is_the_dirichlet_posterior_mean():
    # The two columns average to the flat table, so nothing is left to rescale.
    tilt = np.array([0.8, -0.5, 0.2, -0.8, 0.3])[:, None] * [1, -1]
    family, flat, counts = histogram((1 + tilt) / 5, 3000)
    found = refined(flat, family).coefs
    strength = (counts - found * counts.sum(axis=0)) / (found - 0.2)
    assert 1 < strength.mean() < 500 and strength == pytest.approx(strength.mean(), rel=1e-6)


def test_refinement_leaves_a_true_table_alone():
    family, flat, _ = histogram(np.full((30, 4), 1 / 30), 3000)
    assert refined(flat, family).coefs == pytest.approx(flat.coefs, rel=1e-12)


def test_refinement_shares_a_pattern_among_columns_with_few_rows():
    truth = np.tile(np.array([[0.4], [0.1], [0.4], [0.1]]), 300)
    family, flat, _ = histogram(truth, 1800)
    assert np.abs(refined(flat, family).coefs - truth).mean() < 0.02


def test_raking_gives_each_state_its_count_and_keeps_the_odds_ratios():
    rng = np.random.default_rng(0)
    family = family_of(c=pd.Categorical(rng.choice(3, 900, p=[0.6, 0.3, 0.1])), g=rng.random(900) < 0.3)
    table = Term(
        ("c", "g"), tuple(c.states for c in family.columns), np.array([[0.2, 0.5], [0.3, 0.3], [0.5, 0.2]])
    )
    raked = calibrated(table, family).coefs
    counts, usage = (np.bincount(column.codes, family.weights) for column in family.columns)
    assert raked @ usage == pytest.approx(counts, abs=0.5)
    assert np.diff(np.diff(np.log(raked / table.coefs)), axis=0) == pytest.approx(0, abs=1e-9)


def test_tilting_restores_an_effect_and_is_exponential():
    edges = np.linspace(-4, 4, 41)
    truth = np.diff(stats.norm.cdf(edges[:, None], [-0.2, 0.2]), axis=0)
    family, flat, _ = histogram(truth / truth.sum(axis=0), 4000)
    pooled = np.tile(truth.mean(axis=1, keepdims=True) / truth.sum(axis=0).mean(), 2)
    tilted = calibrated(flat.with_coefs(pooled), family).coefs
    means = [family.child.values[family.parents[0].codes == state].mean() for state in (0, 1)]
    assert (np.arange(40) + 0.5) @ tilted == pytest.approx(means, abs=0.03)
    assert np.diff(np.log(tilted / pooled)[5:-5], 2, axis=0) == pytest.approx(0, abs=1e-9)


def test_a_wrong_marginal_is_raked_to_the_rows():
    x = np.random.default_rng(0).beta(2, 5, 2000)
    axis = Splines(np.linspace(0, 1, 11), 0)
    found = calibrated(
        Term(("x",), (axis,), np.full(10, 0.1)), Family(Column("x", x), (), np.ones(2000))
    ).coefs
    assert found.cumsum() == pytest.approx(stats.ecdf(x).cdf.evaluate(axis.knots[1:]), abs=0.03)


@pytest.mark.parametrize(("noise", "kind"), [(1.0, MoTBFCPD), (1e-3, RegressionCPD)])
def test_a_table_gives_way_to_a_regression_only_if_it_would_blur(noise, kind):
    a, b, error = np.random.default_rng(0).normal(size=(3, 300))
    assert (
        type(learn_conditional(pd.DataFrame({"a": a, "b": b, "x": a + b + noise * error}), "x", ["a", "b"]))
        is kind
    )


def test_a_child_that_jumps_with_a_whole_number_is_as_sharp_as_its_rows():
    rng = np.random.default_rng(0)
    k = rng.integers(0, 30, 3000)
    data = pd.DataFrame({"k": k, "y": rng.normal(20 * k, 0.5)})
    model = HybridBayesianNetwork([("k", "y")]).fit(data)
    y = VariableElimination(model).query(["y"], {"k": 12})
    assert (y.mean(), y.std()) == pytest.approx((240, 0.5), abs=0.1)


def test_a_cell_for_each_step_keeps_to_the_budget():
    counts = np.vstack([np.random.default_rng(0).poisson(6, (500, 2)), 350 * np.eye(2, dtype=int)])
    _, cpd = planned(family_of(total=counts.sum(axis=1), a=counts[:, 0], b=counts[:, 1]))
    assert cpd.terms[0].coefs.size < 2 * knots.LARGE_TABLE
