"""What holds for any graph over any odd columns."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import ndtr

from pgmpy_motbf import GaussianCPD, HybridBayesianNetwork, HybridEstimator, VariableElimination
from pgmpy_motbf.engine import Term
from pgmpy_motbf.factors.checks import improper

# Each makes a column from a roughly standard normal one.
SMOOTH = {
    "normal": lambda z: z,
    "skewed": lambda z: np.exp(2 * z),
    "heavy-tailed": lambda z: np.sinh(2 * z),
    # Not a proportion or a percentage, whose bounds depend on their units.
    "bounded": lambda z: 3 * ndtr(z),
    "two peaks": lambda z: z + 10 * (z > 0.3),
    "zero-inflated": lambda z: np.maximum(z - 0.4, 0),
    "two states": lambda z: z > 0,
    "text": lambda z: np.array(list("abcd"))[np.digitize(z, [-1, 0, 2])],
}
ODD = {
    "constant": lambda z: np.full(len(z), np.pi),
    "partly constant": lambda z: np.where(z > 0, 2.5, z + 3),
    "capped": lambda z: z.clip(-0.7, 0.9),
    "count": lambda z: np.exp(z + 3).astype(int) + 20,
    "coarse": lambda z: np.round(2 * z) / 2 + 0.25,
    "wild value": lambda z: np.append(1e9, z[1:]),
    "offset": lambda z: z + 1e9,
    "tiny": lambda z: z * 1e-9,
    "one state": lambda z: np.full(len(z), "k"),
    "many states": lambda z: pd.Categorical((ndtr(z) * 29.9).astype(int), range(30)),
}
KINDS = {**SMOOTH, **ODD}
METHODS = st.sampled_from(["auto", "gaussian"])


@st.composite
def problems(draw, kinds=KINDS, sizes=(1, 2, 5, 25, 120)):
    """Draw a table and a graph in which a node has up to two parents."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    rows, sources, columns, edges = rng.choice(sizes), [], {}, []
    for node in range(rng.integers(2, 5)):
        parents = rng.permutation(node)[: rng.integers(1, 3)].tolist()
        source = rng.normal(size=rows) * (rng.choice([0.1, 1]) if parents else 1)
        sources.append((source + sum(sources[parent] for parent in parents)) / (1 + len(parents)) ** 0.5)
        columns[node] = kinds[rng.choice(list(kinds))](sources[-1])
        edges += [(parent, node) for parent in parents]
    return pd.DataFrame(columns), edges


def fitted(data, edges, method, weights=None):
    return HybridBayesianNetwork(edges).fit(data, HybridEstimator(method), sample_weight=weights)


def seeded(examples):
    return settings(derandomize=True, max_examples=examples, deadline=None, database=None)


def assert_sound(model, data):
    for cpd in model.cpds:
        if hasattr(cpd, "terms"):
            assert not any(improper(term, within=1e-9) for term in cpd.terms if isinstance(term, Term))
        elif isinstance(cpd, GaussianCPD):
            assert np.isfinite(cpd.beta).all() and np.all(cpd.std > 0)
        else:
            np.testing.assert_allclose(cpd.values.sum(axis=0), 1, rtol=1e-9)
    assert np.isfinite(model.score_samples(data)).all()
    assert np.isfinite(model.score_samples(model.simulate(50, seed=0))).all()


@seeded(30)
@given(problems(), METHODS)
def test_every_fit_is_proper_and_every_posterior_is_a_distribution(problem, method):
    data, edges = problem
    model = fitted(data, edges, method)
    assert_sound(model, data)
    for target, seen in (0, data.columns[-1]), (data.columns[-1], 0):
        posterior = VariableElimination(model).query([target], {seen: data[seen].iloc[-1]})
        if target in model.states:
            assert posterior.values.min() >= 0 and posterior.values.sum() == pytest.approx(1)
            continue
        lower, upper = model.domains[target]
        shares = posterior.cdf(np.sort(np.append(data[target], [lower - 1, upper + 1])))
        assert shares[[0, -1]] == pytest.approx([0, 1], abs=1e-9) and np.diff(shares).min() > -1e-9
        guess = model.predict(data[[seen]].tail(1), [target])[target].item()
        assert guess == pytest.approx(posterior.mean(), rel=1e-12, abs=1e-3 * posterior.std())


@seeded(6)
@given(problems(sizes=(25, 60)), METHODS)
def test_a_fit_with_gaps_is_proper_and_fills_them(problem, method):
    data, edges = problem
    data = data.mask(np.random.default_rng(0).random(data.shape) < 0.1)
    model = fitted(data, edges, method)
    assert_sound(model, data)
    assert model.predict(data).notna().all(axis=None)


@seeded(12)
@given(problems(SMOOTH, sizes=(25, 120)), METHODS, st.floats(-9, 9))
def test_rescaling_a_column_rescales_the_answer(problem, method, exponent):
    data, edges = problem
    numbers, scale = data.select_dtypes(float).columns, 10**exponent
    scaled = data.copy()
    scaled[numbers] *= scale
    plain, moved = fitted(data, edges, method), fitted(scaled, edges, method)
    densities = sum((~data[node].isin(plain._network().axes[node].recording.atoms) for node in numbers), 0)
    np.testing.assert_allclose(
        moved.score_samples(scaled) + densities * np.log(scale), plain.score_samples(data), atol=0.02
    )


@seeded(10)
@given(problems(), METHODS)
def test_weights_equal_repeated_rows_in_any_order(problem, method):
    data, edges = problem
    weights = np.random.default_rng(0).integers(1, 4, len(data))
    repeated = data.loc[data.index.repeat(weights)].sample(frac=1, random_state=0).iloc[:, ::-1]
    np.testing.assert_array_equal(
        fitted(data, edges, method, weights).score_samples(data),
        fitted(repeated, edges, method).score_samples(data),
    )


@seeded(10)
@given(problems(), METHODS)
def test_a_saved_model_answers_the_same(tmp_path_factory, problem, method):
    data, edges = problem
    model, path = fitted(data, edges, method), tmp_path_factory.mktemp("saved") / "model.motbf"
    model.save(path)
    loaded = HybridBayesianNetwork.load(path)
    np.testing.assert_array_equal(loaded.score_samples(data), model.score_samples(data))
    pd.testing.assert_frame_equal(
        loaded.predict(data[[1]][:5]), model.predict(data[[1]][:5]), check_exact=True
    )
    pd.testing.assert_frame_equal(loaded.simulate(20, seed=0), model.simulate(20, seed=0), check_exact=True)
