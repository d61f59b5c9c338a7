"""EM's updates one at a time, against the textbook's formulas."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from pgmpy.factors.discrete import TabularCPD
from pgmpy.parameter_estimator import DiscreteBayesianEstimator
from scipy import stats
from scipy.special import logsumexp, softmax
from sklearn.mixture import GaussianMixture

from pgmpy_motbf import GaussianCPD, HybridBayesianNetwork, HybridEM, ImpossibleEvidenceError
from pgmpy_motbf.estimators import classes
from pgmpy_motbf.estimators.classes import ClassEM
from pgmpy_motbf.estimators.driver import Run, iterate
from pgmpy_motbf.estimators.reading import read_problem

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def class_em(edges, data, weights=None, latents="c", **settings):
    estimator = HybridEM(method="gaussian", weighting="counts", **settings)
    problem = read_problem(HybridBayesianNetwork(edges, latents=set(latents)), data, weights, estimator)
    cells = {name: column.values for name, column in problem.table.columns.items()}
    return ClassEM(problem, problem.table), pd.DataFrame(cells), problem.table.weights


@pytest.mark.parametrize(
    ("objectives", "min_gain", "steps", "converged"),
    [
        ([1, 3, 3.5, 9], 1.0, 3, True),
        ([1, 3, 2, 9], 0.0, 2, True),
        ([1, 3, np.nan, 9], 0.0, 2, True),
        ([1, 3, 5, 7], 1.0, 4, False),
    ],
    ids=["small gain", "loss", "nan", "out of steps"],
)
def test_the_loop_stops_at_a_small_gain_and_undoes_a_loss(objectives, min_gain, steps, converged):
    run = iterate(lambda at: (at + 1, objectives[at]), Run(0), 4, min_gain)
    assert run == Run(steps, objectives[:steps], converged)


@pytest.mark.parametrize("shared", [None, ["u", "v"]])
def test_a_step_for_classes_is_weighted_least_squares_and_then_bayes_rule(shared):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(400, 4)) * [1, 30, 1, 3] + 100, columns=list("xyuv"))
    data = data.assign(y=(data.y + data.x).mask(rng.random(400) < 0.2), g=rng.integers(2, size=400))
    data.loc[:39, ["u", "v"]] = np.nan
    edges = [*(("c", name) for name in "xyuv"), ("x", "y"), ("g", "y"), ("x", "v")]
    em, rows, weights = class_em(edges, data, rng.integers(1, 4, 400), shared_variance=shared)
    start = softmax(np.array([rows.x - 100, 100 - rows.u.fillna(100)]), axis=0)

    joint = np.zeros((2, 400))
    for k, w in enumerate(start * weights):
        fits = []
        groups = [("y", ["x"], rows.y.notna() & (rows.g == g)) for g in (0, 1)]
        for child, parents, chosen in [*groups, *((v, ["x"] * (v == "v"), rows[v].notna()) for v in "xuv")]:
            design, root = np.c_[np.ones(400), rows[parents]][chosen], np.sqrt(w[chosen])
            values = rows[child][chosen].to_numpy()
            errors = values - design @ np.linalg.lstsq(design * root[:, None], values * root)[0]
            fits.append([chosen, errors, np.average(errors**2, weights=w[chosen])])
        if shared:
            fits[-1][2] = fits[-2][2] = (fits[-1][2] + fits[-2][2]) / 2
        for chosen, errors, variance in fits:
            joint[k, chosen] += stats.norm.logpdf(errors, 0, variance**0.5)
        # A root's table is smoothed by half a row.
        joint[k] += np.log((w.sum() + 0.25) / (weights.sum() + 0.5))

    run = em.iterate(Run({("c",): start}), 1)
    assert run.state["c",] == pytest.approx(softmax(joint, axis=0), abs=1e-7)
    assert run.trace == pytest.approx([weights @ logsumexp(joint, axis=0)])


def test_the_posteriors_of_several_latents_are_those_of_their_joint():
    rng = np.random.default_rng(0)
    edges = [("c", "d"), ("c", 0), ("d", 1)]
    em, _, weights = class_em(
        edges, pd.DataFrame(rng.normal(size=(5, 2))), [1, 2, 3, 1, 2], "cd", latent_card={"d": 3}
    )
    c, d, both = rng.normal(size=(2, 5)), rng.normal(size=(3, 5)), rng.normal(size=(3, 2, 5))
    posteriors, total = em.expect([(("c",), c), (("d",), d), (("d", "c"), both.reshape(6, 5))])
    joint = both + c + d[:, None]
    assert total == pytest.approx(weights @ logsumexp(joint, axis=(0, 1)))
    assert posteriors["c",] == pytest.approx(softmax(joint, axis=(0, 1)).sum(axis=0))
    assert posteriors["d", "c"] == pytest.approx(softmax(joint, axis=(0, 1)).reshape(6, 5))


def test_a_class_of_one_row_borrows_the_spread_of_the_others():
    x = np.append(np.random.default_rng(0).normal(size=200), 50.0)
    em, rows, _ = class_em([("c", "x")], pd.DataFrame({"x": x}))
    total = em.iterate(Run({("c",): 1.0 * np.array([rows.x < 50, rows.x == 50])}), 1).trace[0]
    bulk = stats.norm.logpdf(x[:-1], *stats.norm.fit(x[:-1])).sum()
    # Left to itself, its density would be a spike that is worth eight nats more.
    assert total == pytest.approx(bulk + np.log(1 / 201) - 1 + stats.norm.logpdf(0), abs=1)


def test_split_and_merge_leaves_an_optimum_that_em_cannot():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(np.repeat([[0, 0], [20, 0], [20, 8]], 100, axis=0) + rng.normal(size=(300, 2)))
    em, rows, _ = class_em([("c", 0), ("c", 1)], data, latent_card={"c": 3})
    left, low = rows[0] < 10, rows[1] < 0
    stuck = {("c",): 1.0 * np.array([left & low, left & ~low, ~left])}
    best = 300 * GaussianMixture(3, covariance_type="diag", random_state=0).fit(data).score(data)
    progress = classes.tqdm(disable=True)
    assert classes._best_gaussian_run(em, [stuck], progress).trace[-1] < best - 50
    assert classes._best_gaussian_run(em, [stuck, stuck], progress).trace[-1] == pytest.approx(best, abs=0.01)


def test_a_wild_value_does_not_take_a_class():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 2)) + np.repeat([[0], [5]], 100, axis=0))
    data.loc[0] = 1e6
    model = HybridBayesianNetwork([("c", 0), ("c", 1)], latents={"c"}).fit(data)
    assert model.get_cpds("c").values == pytest.approx([0.5, 0.5], abs=0.02)


def test_classes_that_differ_in_one_column_of_many_are_found():
    data = pd.DataFrame(np.random.default_rng(2).normal(size=(1000, 8)))
    data.loc[500:, 0] += 5
    model = HybridBayesianNetwork([("c", column) for column in data], latents={"c"})
    means = model.fit(data, HybridEM(method="gaussian")).get_cpds(0).beta
    assert np.sort(means, axis=None) == pytest.approx([0, 5], abs=0.15)


def gappy_pair():
    data = pd.DataFrame(list(product([0, 1, None], [0, 1])), columns=["a", "b"])
    start = {
        "a": TabularCPD("a", 2, [[0.3], [0.7]]),
        "b": TabularCPD("b", 2, [[0.9, 0.2], [0.1, 0.8]], ["a"], [2]),
    }
    return HybridBayesianNetwork([("a", "b")]), data, np.array([5, 1, 2, 7, 30, 9]), start


@pytest.mark.parametrize(
    ("estimator", "pseudo_count"),
    [
        (DiscreteBayesianEstimator(prior_type="K2"), 1),
        (DiscreteBayesianEstimator(prior_type="BDeu", equivalent_sample_size=10), 2.5),
        (DiscreteBayesianEstimator(prior_type="dirichlet", pseudo_counts={"a": 1, "b": 3}), 3),
    ],
)
def test_an_exact_step_is_the_expected_counts_plus_the_prior(estimator, pseudo_count):
    model, data, weights, start = gappy_pair()
    em = HybridEM(init_cpds=start, max_iter=1, m_step_estimator=estimator, weighting="counts")
    joint = start["b"].values * start["a"].values
    counts = (
        weights[:4].reshape(2, 2).T + weights[4:, None] * joint / joint.sum(axis=1)[:, None] + pseudo_count
    )
    assert model.fit(data, em, weights).get_cpds("b").values == pytest.approx(counts / counts.sum(axis=0))


def test_the_exact_steps_stop_by_tol_or_by_atol():
    model, data, weights, start = gappy_pair()

    def fitted(**settings):
        return HybridEM(init_cpds=start, weighting="counts", **settings).fit(model, data, weights)

    *before, last = np.diff(fitted(tol=1e-5).log_likelihoods_)
    assert min(before) >= 1e-5 * weights.sum() > last
    steps = fitted(smoothing=False, atol=1e-3).n_iter_
    fits = [fitted(smoothing=False, max_iter=steps - back).parameters_ for back in (2, 1, 0)]
    tables = [np.concatenate([cpd.values for cpd in cpds], axis=None) for cpds in fits]
    before, last = np.abs(np.diff(tables, axis=0)).max(axis=1)
    assert before > 1e-3 >= last


def test_a_start_that_rules_out_a_row_is_refused():
    model, data, _, start = gappy_pair()
    with pytest.raises(ImpossibleEvidenceError, match="no zeros"):
        model.fit(data, HybridEM(init_cpds=start | {"a": TabularCPD("a", 2, [[1], [0]])}))


def test_a_random_start_finds_the_classes_and_a_uniform_one_cannot():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.random((300, 4)) < np.where(rng.random((300, 1)) < 0.5, 0.9, 0.1))
    model = HybridBayesianNetwork([("c", item) for item in data], latents={"c"})
    for start, apart in ("random", 0.8), ("uniform", 0.0):
        table = model.fit(data, HybridEM(init_cpds=start)).get_cpds(0).values
        assert np.ptp(table[0]) == pytest.approx(apart, abs=0.1)


def test_a_method_of_the_paper_is_fitted_to_the_classes_that_were_found():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(200, 2)) + np.repeat([[0], [6]], [60, 140], axis=0))
    model = HybridBayesianNetwork([("c", 0), ("c", 1)], latents={"c"}).fit(data, HybridEM(method="bspline"))
    means = [model.get_cpds(0).reduce({"c": state}, inplace=False).mean() for state in (0, 1)]
    assert means == pytest.approx([data[0][:60].mean(), data[0][60:].mean()], abs=0.2)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"shared_variance": [0, 2]}, "same discrete parents"),
        ({"shared_variance": [0, "c"]}, "must be continuous"),
        ({"priors": {0: stats.norm()}}, "Give `equivalent_sample_size`"),
        ({"equivalent_sample_size": 5}, "there are none"),
        ({"priors": {1: stats.norm()}, "equivalent_sample_size": 5, "tied": [[0, 1]]}, "first of its tied"),
        ({"init_cpds": {0: "wide"}}, "must give 0 a TabularCPD"),
        ({"fixed": ["d"]}, "not a node"),
    ],
)
def test_settings_that_contradict_the_graph_are_named(settings, cause):
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 3)))
    model = HybridBayesianNetwork([("c", 0), ("c", 1), (0, 2)], latents={"c"})
    with pytest.raises(ValueError, match=cause):
        model.fit(data, HybridEM(method="gaussian", **settings))


def test_a_table_is_learned_under_a_fixed_law_that_has_gaps():
    rng = np.random.default_rng(0)
    z = rng.normal(size=300)
    data = pd.DataFrame({"z": np.where(rng.random(300) < 0.3, np.nan, z), "high": rng.normal(z, 0.3) > 0})
    model = HybridBayesianNetwork([("z", "high")])
    model.add_cpds(GaussianCPD("z", [0], 1))
    model.fit(data, HybridEM(fixed=["z"]))
    found = model.predict_probability(pd.DataFrame({"z": [-1.0, 0.0, 1.0]})).iloc[:, 1]
    assert found.tolist() == pytest.approx([0, 0.5, 1], abs=0.1)
