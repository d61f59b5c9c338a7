"""Weighted draws as a density, against the law that they came from; and its errors, against those of plain draws."""

import numpy as np
import pytest
from scipy import stats

from pgmpy_motbf import MoTBFFactor
from pgmpy_motbf.bases import Curves, Reals, Recording, Splines, States
from pgmpy_motbf.projection.draws import REPLICATES, Draws, estimate, joint_estimate

COUNT = 2**13
LEVELS = np.random.default_rng(0).permutation((np.arange(COUNT) + 0.5) / COUNT)


def of_draws(values, weights=None, axis=None, name="x"):
    weights = np.ones(len(values)) if weights is None else weights
    draws = Draws(values, weights / weights.sum(), np.arange(len(values)) % REPLICATES)
    with np.errstate(all="ignore"):
        return estimate(name, axis or Reals(), draws, False)


def curves(found):
    return Curves.of(found.term.axes[0], found.term.coefs)


@pytest.mark.parametrize(
    "law", [stats.norm(), stats.gamma(0.5), stats.cauchy(), stats.uniform(), stats.dgamma(9)]
)
def test_even_draws_give_their_law(law):
    found, levels = of_draws(law.ppf(LEVELS)), np.linspace(0.002, 0.998, 400)
    assert curves(found).cdf(law.ppf(levels)) == pytest.approx(levels, abs=4e-3)


def test_the_bias_is_what_the_polynomials_miss_of_the_draws():
    x = np.sort(stats.triang(0.3).ppf(LEVELS) + (LEVELS > 0.52) * 0.002)
    found = of_draws(x)
    missed = np.abs(curves(found).cdf(x) - np.sort(LEVELS)).max()
    assert 0.4 * missed < found.bias < 2 * missed


def test_weights_reach_a_far_tail():
    x = 3 * stats.norm.ppf(LEVELS)
    found = curves(of_draws(x, stats.norm.pdf(x) / stats.norm.pdf(x, 0, 3)))
    assert found.sf(np.array([2.0, 5.0, 7.0])) == pytest.approx(stats.norm.sf([2, 5, 7]), rel=0.03, abs=0)


def test_a_repeated_value_is_an_atom_and_ends_the_tail():
    term = of_draws(np.maximum(stats.norm.ppf(LEVELS), 0.0)).term
    assert (term.axes[0].recording.atoms, term.axes[0].recording.cut) == ((0.0,), (False, True))
    assert term.coefs[-1] == pytest.approx(0.5)


def test_the_standard_errors_of_independent_draws_are_the_textbook_ones():
    draws = np.random.default_rng(0).normal(size=(24, 2048))
    numbers, states = zip(*((of_draws(x), of_draws((x > 1) * 1, axis=States([0, 1]))) for x in draws))
    rare = stats.norm.sf(1)
    assert np.mean([found.noise for found in numbers]) == pytest.approx(2048**-0.5, rel=0.15)
    assert np.mean([found.noise for found in states]) == pytest.approx(
        ((1 / rare - 1) / 2048) ** 0.5, rel=0.15
    )
    # The last edge past 1e-3 has from two to a few dozen draws beyond it, and the last of all next to none.
    assert all(0.1 < found.tail_noise <= found.far_noise <= 1.1 for found in numbers)


def test_a_joint_keeps_the_covariance_of_its_draws():
    a = stats.norm.ppf(LEVELS)
    values = {"a": a, "b": a + np.random.default_rng(1).permutation(a)}
    marginals = {v: of_draws(x, name=v) for v, x in values.items()}
    found = joint_estimate(marginals, values, np.full(COUNT, 1 / COUNT))
    first, second = (axis.moments(1) for axis in found.term.axes)
    gap = abs(first @ found.term.coefs @ second - np.mean(a * values["b"])) / 2**0.5
    assert gap < 0.02 and found.bias >= 0.45 * gap


def test_one_draw_beside_a_tables_atoms():
    values = np.append(np.repeat([12.0, 24.0], 500), 17.3)
    draws = Draws(values, np.full(len(values), 1 / len(values)), np.arange(len(values)) % REPLICATES)
    term = estimate("x", Splines([0, 30], 0, recording=Recording(atoms=(12.0, 24.0))), draws, False).term
    assert MoTBFFactor([term]).mean() == pytest.approx(values.mean())
