import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, softmax
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from benchmarks.structure import masked
from pgmpy_motbf import MoTBFClassifier, MoTBFRegressor

STRUCTURES = ["naive", "tan", "discriminative", "learned"]


@parametrize_with_checks([MoTBFClassifier(), MoTBFRegressor()])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def shop(rows, seed):
    """Return mixed features, classes, and the true chance of "yes" given all features and without size."""
    random = np.random.default_rng(seed)
    y = random.random(rows) < 0.4
    size = random.lognormal(np.where(y, 1.0, 0.0), 0.7)
    red = random.random(rows) < np.where(y, 0.8, 0.3)
    X = pd.DataFrame(
        {"size": size, "colour": np.where(red, "red", "blue"), "noise": random.normal(size=rows)}
    )
    logit = np.log(0.4 / 0.6) + np.log(np.where(red, 0.8 / 0.3, 0.2 / 0.7))
    return (
        X,
        pd.Series(np.where(y, "yes", "no"), name="buys"),
        expit(logit + (np.log(size) - 0.5) / 0.49),
        expit(logit),
    )


@pytest.mark.parametrize("structure", [*STRUCTURES, [("buys", "size"), ("colour", "buys")]])
def test_each_structure_finds_the_true_posterior(structure):
    model, (X, _, chances, _) = MoTBFClassifier(structure).fit(*shop(1500, 0)[:2]), shop(300, 1)
    assert model.classes_.tolist() == ["no", "yes"]
    assert np.abs(model.predict_proba(X)[:, 1] - chances).mean() < 0.03


def test_gaps_are_integrated_out_in_fitting_and_in_predicting():
    (X, y, *_), (new, _, _, without_size) = shop(1500, 0), shop(50, 1)
    model = MoTBFClassifier().fit(masked(X, 0.25).assign(empty=np.nan), y)
    assert model.structure_ == "tan"
    assert np.abs(model.predict_proba(new.assign(size=np.nan, empty=1.0))[:, 1] - without_size).mean() < 0.03


def test_gaussian_naive_bayes_is_scikit_learns():
    random = np.random.default_rng(0)
    y = random.integers(3, size=3000)
    X = random.normal(y[:, None], 1 + y[:, None] / 2, (3000, 3))
    ours = MoTBFClassifier("naive", method="gaussian").fit(X, y).predict_proba(X)
    assert np.abs(ours - GaussianNB().fit(X, y).predict_proba(X)).mean() < 0.005


@pytest.mark.parametrize("structure", STRUCTURES)
def test_the_regressor_gives_the_true_mean_and_interval(structure):
    random = np.random.default_rng(0)
    y = random.normal(size=1500)
    X = y[:, None] + random.normal(size=(1500, 2))
    model, mean = MoTBFRegressor(structure).fit(X, y), X[:100].sum(axis=1) / 3
    assert np.abs(model.predict(X[:100]) - mean).mean() < 0.06
    ends = np.column_stack(stats.norm(mean, 3**-0.5).interval(0.8))
    assert np.abs(model.predict_interval(X[:100], 0.8) - ends).mean() < 0.08


def test_grid_search_over_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), MoTBFClassifier())
    grid = {"motbfclassifier__structure": ["naive", "discriminative"]}
    search = GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(*load_iris(return_X_y=True))
    assert search.cv_results_["mean_test_score"].min() > 0.9


def test_an_unseen_state_is_an_error_or_an_empty_cell():
    X, y, *_ = shop(200, 0)
    model = MoTBFClassifier("naive").fit(X, y)
    with pytest.raises(ValueError, match=r"'colour' holds 'green'.*rows 0, 1.*states are.*handle_unknown"):
        model.predict(X.assign(colour="green"))
    with pytest.warns(UserWarning, match="'colour' holds 'green'"):
        chances = model.set_params(handle_unknown="warn").predict_proba(X.assign(colour="green"))
    np.testing.assert_allclose(chances, model.predict_proba(X.assign(colour=None)))


def test_an_unseen_whole_number_is_refused_only_if_its_column_was_declared_discrete():
    X, y, *_ = shop(200, 0)
    X = X.assign(floor=np.arange(200) % 3)
    with pytest.warns(UserWarning, match="'floor' holds 7"):
        MoTBFClassifier("naive").fit(X, y).predict(X.assign(floor=7))
    with pytest.raises(ValueError, match="'floor' holds 7"):
        MoTBFClassifier("naive", discrete=["floor"]).fit(X, y).predict(X.assign(floor=7))


@pytest.mark.parametrize("structure", STRUCTURES)
def test_rows_far_outside_the_data_get_an_answer(structure):
    X, y, *_ = shop(200, 0)
    far = X.iloc[:3].assign(size=[-5.0, 0.0, 1e4], noise=[0.0, -1e3, 1e3])
    np.testing.assert_allclose(MoTBFClassifier(structure).fit(X, y).predict_proba(far).sum(axis=1), 1.0)


def test_a_target_with_no_neighbour_gets_its_marginal():
    X, y, *_ = shop(400, 0)
    model = MoTBFClassifier("learned").fit(X[["noise"]].rename(columns={"noise": "buys"}), y)
    assert list(model.network_) == ["buys_"]
    assert model.predict_proba(pd.DataFrame({"buys": [0.0]}))[0, 1] == pytest.approx(
        (y == "yes").mean(), abs=0.01
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"structure": "tree"}, "'tree'"),
        ({"structure": 3}, "list of edges"),
        ({"structure": [("y", "size")]}, "'y', which is neither the target"),
        ({"structure": [("noise", "size")]}, "touches the target"),
        ({"target": "size"}, "also a column"),
        ({"discrete": ["nope"]}, "'nope'"),
        ({"handle_unknown": "drop"}, "'drop'"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        MoTBFClassifier(**settings).fit(*shop(50, 0)[:2])


def test_many_discrete_features_act_through_a_sum_and_not_a_table():
    random = np.random.default_rng(0)
    X = random.integers(4, size=(3000, 20))
    chances = expit((X - 1.5) @ random.normal(0, 0.3, 20))
    model = MoTBFClassifier("discriminative").fit(X, random.random(3000) < chances)
    assert np.abs(model.predict_proba(X[:200])[:, 1] - chances[:200]).mean() < 0.06


def test_gaps_among_many_parents_of_many_classes_are_averaged_over():
    random = np.random.default_rng(0)
    X, slopes = random.normal(size=(1000, 6)), random.normal(0, 0.7, (6, 3))
    y = (X @ slopes + random.gumbel(size=(1000, 3))).argmax(axis=1)
    model, new = MoTBFClassifier().fit(masked(pd.DataFrame(X), 0.05), y), masked(pd.DataFrame(X[:30]), 0.3)
    filled = np.where(new.isna(), random.normal(size=(4000, 30, 6)), new)
    chances = model.predict_proba(new)
    assert np.abs(chances - softmax(filled @ slopes, axis=2).mean(axis=0)).mean() < 0.04
    np.testing.assert_allclose(model.predict_proba(new[::-3]), chances[::-3])
    one_gap = pd.DataFrame(X[:3]).mask(np.eye(3, 6, dtype=bool))
    exact = model.network_.predict_probability(one_gap, variables=["target"])
    np.testing.assert_allclose(model.predict_proba(one_gap), exact, atol=0.01)
