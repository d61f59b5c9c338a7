"""Tables as people bring them, through fitting, queries, sampling and prediction."""

import io

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import softmax

from pgmpy_motbf import HybridBayesianNetwork, HybridEM, HybridEstimator, VariableElimination
from pgmpy_motbf.limits import TooLargeError

CHAIN = [("a", "z"), ("z", "x")]
both_methods = pytest.mark.parametrize("method", ["auto", "gaussian"])


def chain(rows=400, seed=0):
    rng = np.random.default_rng(seed)
    a = rng.random(rows) < 0.4
    z = rng.normal(a)
    return pd.DataFrame({"a": a, "z": z, "x": rng.normal(z, 0.5)})


def true_score(data):
    classes = np.log(np.where(data["a"], 0.4, 0.6))
    return (
        classes + stats.norm.logpdf(data["z"], data["a"]) + stats.norm.logpdf(data["x"], data["z"], 0.5)
    ).mean()


def fitted(data, edges=CHAIN, weights=None, **settings):
    return HybridBayesianNetwork(edges).fit(data, HybridEstimator(**settings), sample_weight=weights)


def ask(model, variable, **evidence):
    return VariableElimination(model).query([variable], evidence)


@pytest.fixture(scope="module")
def clean():
    return fitted(chain())


NEW = chain(1000, seed=1)


def test_empty_rows_other_columns_and_any_order_change_nothing(clean):
    data = chain().astype({"a": object})
    messy = (
        data.reindex([*data.index, -1, -2]).assign(note="n/a").sample(frac=1, random_state=0).iloc[:, ::-1]
    )
    messy.index = [7] * len(messy)
    np.testing.assert_array_equal(fitted(messy).score_samples(NEW), clean.score_samples(NEW))


def test_a_file_with_decimal_commas_is_refused_or_read_alike(clean):
    text = chain().to_csv(sep=";", decimal=",", index=False)
    with pytest.raises(ValueError, match=r"'z'.*decimal=','"):
        fitted(pd.read_csv(io.StringIO(text), sep=";"))
    model = fitted(pd.read_csv(io.StringIO(text), sep=";", decimal=","))
    np.testing.assert_allclose(model.score_samples(NEW), clean.score_samples(NEW), atol=1e-4)


@pytest.mark.parametrize("dtype", ["int64", "Int64", "float64", "float32", "category", "object"])
def test_codes_are_states_whatever_their_dtype(dtype):
    data = chain(150)
    codes = pd.Series(np.digitize(data["z"], [-0.5, 0.4, 1.2]) + 1).astype(dtype)
    data["a"] = codes if dtype == "int64" else codes.mask(data.index % 10 == 0)
    model = fitted(data)
    assert model.states == {"a": [1, 2, 3, 4]}
    assert model.predict(pd.DataFrame({"z": [-1.5, 2.0]}))["a"].tolist() == [1, 4]


def test_odd_names_pass_through_unchanged(clean):
    for names in [0, "0", ("x", 1)], ["E", "lambda", "año_$"]:
        data, new = (table.set_axis(pd.Index(names, tupleize_cols=False), axis=1) for table in (chain(), NEW))
        model = fitted(data, [names[:2], names[1:]])
        np.testing.assert_allclose(model.score_samples(new), clean.score_samples(NEW))
        assert (
            list(model.simulate(2, seed=0).columns) == list(model.predict(new.iloc[:2, :1]).columns) == names
        )


def test_an_age_that_was_not_seen_is_answered():
    data = chain().assign(z=lambda table: (table["z"] * 8 + 40).round().astype(int))
    model = fitted(data[data["z"] != 48])
    assert ask(model, "x", z=48).mean() == pytest.approx(1.0, abs=0.1)


@pytest.mark.parametrize(("scale", "shift"), [(1, 1e9), (1e-9, 0), (1e30, 0)])
def test_units_do_not_matter(clean, scale, shift):
    data = chain()
    data[["z", "x"]] = data[["z", "x"]] * scale + shift
    moved, plain = ask(fitted(data), "z", x=2 * scale + shift), ask(clean, "z", x=2.0)
    assert ((moved.mean() - shift) / scale, moved.std() / scale) == pytest.approx(
        (plain.mean(), plain.std()), 1e-3
    )


def test_zeros_and_a_gamma_tail():
    rng, data = np.random.default_rng(2), chain(1000)
    data["x"] = np.where(rng.random(1000) < np.where(data["a"], 0.5, 0.85), 0, rng.gamma(2, size=1000))
    model = fitted(data, [("a", "x")])
    drawn = model.simulate(5000, seed=0)["x"]
    assert (drawn == 0).mean() == pytest.approx((data["x"] == 0).mean(), abs=0.02)
    assert stats.kstest(drawn[drawn > 0], stats.gamma(2).cdf).statistic < 0.07
    assert ask(model, "a", x=0.0).values[1] == pytest.approx(data["a"][data["x"] == 0].mean(), abs=0.01)
    assert ask(model, "x").cdf(-1e-12) < 1e-6


@both_methods
@pytest.mark.parametrize("value", [0.0, np.pi, -2e5, 1e9 + 0.5, 1e-7])
def test_a_constant_is_sampled_as_itself_and_tells_nothing(method, value):
    data = chain(60).assign(z=value)
    model = fitted(data, method=method, continuous=["z"])
    assert (model.simulate(1000, seed=0)["z"] == value).mean() > 0.98
    assert ask(model, "a", z=value).values[1] == pytest.approx(data["a"].mean(), abs=0.01)
    assert np.isfinite(model.score_samples(data.assign(z=2 * value + 1e-7))).all()


@both_methods
@pytest.mark.parametrize("others", [7.25, NEW["x"] + 5], ids=["constant", "spread"])
def test_a_constant_within_one_class(method, others):
    model = fitted(NEW.assign(x=np.where(NEW["a"], 5.5, others)), [("a", "x")], method=method)
    assert (model.simulate(1000, evidence={"a": True}, seed=0)["x"] == 5.5).mean() > 0.99
    assert ask(model, "a", x=5.5).values[1] > 0.99


def test_a_few_doses_are_sampled_as_doses_and_interpolated_as_numbers():
    rng = np.random.default_rng(0)
    dose = rng.choice([0.5, 1, 2.5, 6, 10.5], 500)
    model = fitted(pd.DataFrame({"z": dose, "x": rng.normal(2 * dose)}), CHAIN[1:])
    assert model.simulate(2000, seed=0)["z"].isin(dose).mean() > 0.99
    assert ask(model, "x", z=4.0).mean() == pytest.approx(8.0, abs=0.3)


def test_counts_and_steps_are_sampled_whole():
    rng = np.random.default_rng(0)
    counts = np.where(rng.random(1000) < 1 / 3, 0, rng.negative_binomial(2, 0.2, 1000))
    model = fitted(NEW.assign(z=counts, x=(NEW["x"] * 2).round() * 10))
    drawn = model.simulate(2000, seed=0)
    assert drawn["z"].dtype == np.int64 and drawn["z"].min() == 0 and not (drawn["x"] % 10).any()
    assert model.get_state_probability({"z": 0}) == pytest.approx((counts == 0).mean(), abs=0.005)
    assert ask(model, "x").pdf(np.linspace(-50, 50, 1001)).max() < 1 / 10


@both_methods
def test_classes_with_hardly_a_row_are_smoothed(method):
    data = chain(100).assign(a=pd.Categorical([1, 2, 2] + [3] * 97, categories=range(4)))
    model = fitted(data, method=method)
    for state in range(3):
        assert 0.3 < ask(model, "z", a=state).std() / data["z"].std() < 2.5


@both_methods
@pytest.mark.parametrize("rows", [1, 2, 5, 25])
def test_very_few_rows_leave_no_new_row_impossible(method, rows):
    assert np.isfinite(
        fitted(chain(rows), method=method, state_names={"a": [False, True]}).score_samples(NEW)
    ).all()


@pytest.mark.parametrize("ranges", [0.01, 10])
def test_rows_past_the_data_are_answered(clean, ranges):
    x = chain()["x"]
    rows = pd.DataFrame(
        {"a": None, "z": np.nan, "x": [x.min() - ranges * np.ptp(x), x.max() + ranges * np.ptp(x)]}
    )
    assert np.isfinite(clean.score_samples(rows)).all()
    assert clean.predict(rows).notna().all(axis=None)


def test_bad_cells_are_named_or_left_unanswered(clean):
    rows = pd.DataFrame({"a": [True, "maybe", False, True], "x": [0.0, 0.0, np.inf, 1e9]})
    with pytest.raises(ValueError, match=r"'a' cannot be 'maybe' \(rows 1\)"):
        clean.predict(rows)
    assert clean.predict(rows, errors="coerce")["z"].isna().tolist() == [False, True, True, True]
    assert clean.score_samples(rows[3:].assign(z=0.0))[0] == -np.inf


@both_methods
@pytest.mark.parametrize("domain", [(-1e9, 1e9), (None, 1e30)])
def test_a_far_declared_bound_adds_no_variance(method, domain):
    data = chain()
    model = fitted(data, method=method, domains={"x": domain})
    assert model.domains["x"][1] == domain[1]
    assert ask(model, "x").std() == pytest.approx(data["x"].std(), rel=0.02)


@pytest.mark.parametrize("column", ["z", "x"])
@pytest.mark.parametrize(("rows", "wild", "loss"), [(400, 999.0, 0.1), (400, 1e12, 0.1), (40, 1e6, 0.8)])
def test_one_wild_value_does_not_spoil_the_other_rows(column, rows, wild, loss):
    data = chain(rows)
    data.loc[0, column] = wild
    assert fitted(data).score_samples(NEW).mean() > true_score(NEW) - loss


def test_a_skewed_column_keeps_its_variance_near_its_data():
    data = chain(60).assign(x=lambda table: np.exp(2 * table["x"]))
    marginal = ask(fitted(data), "x")
    assert marginal.sf(3 * data["x"].max()) < 0.05 / len(data)
    assert marginal.std() < 2 * data["x"].std()


@both_methods
def test_a_copy_of_a_column_is_predicted_sharply(method):
    data = chain().assign(x=lambda table: 3 * table["z"] + 1)
    model = fitted(data, method=method)
    np.testing.assert_allclose(model.predict(data[["x"]])["z"], data["z"], atol=0.05)
    assert ask(model, "x", z=0.5).std() < 1e-3


@pytest.mark.parametrize("decimals", [1, 12])
@pytest.mark.parametrize("whole", [False, True])
def test_survey_weights_are_not_taken_for_repeated_measurements(decimals, whole):
    weights = np.random.default_rng(0).lognormal(8, 0.7, 600)
    model = fitted(chain(600).round(decimals), weights=weights.round() if whole else weights)
    assert model.score_samples(NEW).mean() > true_score(NEW) - 0.05


def test_a_table_of_frequencies_counts_in_full():
    rng = np.random.default_rng(0)
    x = np.arange(18, 90)
    counts = rng.poisson(5000 * np.where(x % 5, 1, 2))
    model = fitted(pd.DataFrame({"a": x // 20, "x": x}), [("a", "x")], counts, discrete=["a"])
    np.testing.assert_allclose(ask(model, "a").values, np.bincount(x // 20, counts) / counts.sum(), atol=1e-5)


def test_ten_discrete_parents():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.integers(0, 4, (2000, 10)))
    mean = rng.normal(size=(10, 4))[np.arange(10), data].sum(axis=1)
    data["x"] = rng.normal(mean)
    cpd = fitted(data[:1000], [(parent, "x") for parent in range(10)]).get_cpds("x")
    assert cpd.logpdf(data[1000:]).mean() > stats.norm.logpdf(data["x"], mean)[1000:].mean() - 0.05


def test_a_child_of_forty_states():
    rng = np.random.default_rng(0)
    z, slopes = rng.normal(size=3000), np.linspace(-3, 3, 40)
    chances = softmax(np.outer(z, slopes), axis=1)
    data = pd.DataFrame({"z": z, "a": (chances.cumsum(axis=1) < rng.random((3000, 1))).sum(axis=1)})
    cpd = fitted(data[:2000], [("z", "a")], discrete=["a"]).get_cpds("a")
    assert cpd.logpdf(data[2000:]).mean() > np.log(chances[np.arange(3000), data["a"]])[2000:].mean() - 0.05


def test_parents_with_too_many_states_are_refused():
    codes = pd.Categorical(range(100), categories=range(1000))
    data = chain(100).assign(p=codes, q=codes, r=codes)
    with pytest.raises(TooLargeError, match=r"'x' has 3,000 inputs.*merge states"):
        fitted(data, [(parent, "x") for parent in "pqr"])


def test_every_row_counts_when_a_fifth_of_the_cells_are_empty():
    rng = np.random.default_rng(0)
    full = pd.DataFrame(rng.normal(size=(200, 15)).cumsum(axis=1))
    data = full.mask(rng.random(full.shape) < 0.2)
    assert len(data.dropna()) < 15
    model = fitted(data, [(node, node + 1) for node in range(14)])
    errors = (model.predict(data) - full).to_numpy()[data.isna()]
    # Between two observed neighbours the error is 0.71, and it grows in longer gaps and at the end.
    assert errors.std() < 0.9


def test_hidden_classes_beside_a_constant_zeros_and_a_wild_value():
    rng = np.random.default_rng(0)
    kind = rng.random(300) < 0.3
    rain = np.where(rng.random(300) < np.where(kind, 0.2, 0.8), 0, rng.gamma(2, size=300))
    data = pd.DataFrame({"x": rng.normal(5 * kind) + 1e9, "rain": rain, "same": 2.5})
    data["wild"] = np.append(1e6, rng.normal(kind[1:]))
    model = HybridBayesianNetwork([("kind", node) for node in data], latents={"kind"}).fit(data, HybridEM())
    agreement = (model.predict(data)["kind"].astype(bool) == kind).mean()
    assert max(agreement, 1 - agreement) > 0.97
