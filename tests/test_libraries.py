"""What users bring from other libraries: masks, back ends, frames, dtypes and distributions."""

import joblib
import numpy as np
import pandas as pd
import polars
import pytest
import sympy
import sympy.stats
from scipy import stats

from pgmpy_motbf import (
    HybridBayesianNetwork,
    HybridBIC,
    HybridEstimator,
    MoTBFClassifier,
    MoTBFFactor,
    MoTBFRegressor,
    learn_joint,
    learn_marginal,
    learn_network,
)
from pgmpy_motbf.estimators import em

RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"x": RNG.normal(size=120), "k": RNG.integers(20, size=120)})
X = sympy.Symbol("x")


def fitted(data, edges=(), **settings):
    model = HybridBayesianNetwork(edges)
    model.add_nodes_from(data.columns)
    return model.fit(data, HybridEstimator("gaussian", **settings))


@pytest.mark.parametrize("mask", [[False, True], np.array([False, True]), DATA.dtypes == "int64"])
def test_a_mask_declares_types(mask):
    assert list(fitted(DATA, discrete=mask).states) == ["k"]
    assert HybridBIC(DATA, discrete=mask).cardinalities == {"k": 20, "x": None}
    classifier = MoTBFClassifier(discrete=mask, method="gaussian").fit(DATA.to_numpy(), DATA.x > 0)
    assert set(classifier.network_.states) == {1, "x"}


def test_a_mask_covers_every_column():
    with pytest.raises(ValueError, match="continuous= is a mask of length 1, but the table has 2"):
        fitted(DATA, continuous=[True])


@pytest.mark.parametrize(("backend", "n_jobs"), [("multiprocessing", 1), ("threading", 2)])
def test_joblibs_back_ends(backend, n_jobs):
    model = HybridBayesianNetwork([("x", "k")]).fit(DATA)
    with joblib.parallel_config(backend=backend):
        inside = model.score_samples(DATA, n_jobs=n_jobs)
    assert inside == pytest.approx(model.score_samples(DATA))


def test_polars_frames_are_read_as_pandas_ones():
    data = DATA.assign(g=np.where(DATA.x > 0, "a", "b"))
    other, edges = polars.from_pandas(data), [("g", "x")]
    ours, theirs = fitted(data, edges), fitted(other, edges)
    assert theirs.log_likelihood(other) == ours.log_likelihood(data)
    pd.testing.assert_frame_equal(theirs.predict(other.drop("x")), ours.predict(data.drop(columns="x")))
    theirs.fit_update(other)
    assert theirs.nodes["x"]["fit"]["rows"] == 240
    assert learn_marginal(other["k"], method="split").variables == ["k"]
    assert set(learn_joint(other.drop("k"), method="split").variables) == {"x", "g"}
    assert learn_network(other, method="gaussian").edges == learn_network(data, method="gaussian").edges
    regressor = MoTBFRegressor(method="gaussian").fit(other.drop("x"), other["x"])
    assert set(regressor.network_) == {"x", "k", "g"}


def test_samples_and_predictions_have_the_dtypes_of_the_fit(tmp_path):
    codes = DATA.k % 2
    data = DATA.astype({"x": "float32", "k": "int16"}).assign(
        size=pd.Categorical.from_codes(codes, ["small", "large", "huge"], ordered=True),
        flag=codes > 0,
        code=codes.astype("Int8"),
        text=codes.map({0: "a", 1: "b"}),
        thing=codes.map({0: "a", 1: "b"}).astype(object),
        whole=DATA.k.astype(float),
    )
    data.index = data.index[::-1] // 2
    model = fitted(data)
    model.fit_update(data)
    model.save(tmp_path / "model.motbf")
    model = HybridBayesianNetwork.load(tmp_path / "model.motbf")
    assert model.simulate(5, seed=0).dtypes.to_dict() == data.dtypes.to_dict()
    assert model.predict(data[["k"]]).dtypes.to_dict() == data.dtypes.to_dict()
    assert model.predict(data[["x"]]).k.tolist() == pytest.approx([DATA.k.mean()] * 120)
    gaps = pd.DataFrame(
        {
            "size": pd.Categorical(["huge", None], ["huge", "large", "small"]),
            "flag": pd.array([True, None], "boolean"),
            "code": [1.0, np.nan],
            "text": np.nan,
        }
    )
    filled = model.predict(gaps, variables=list(gaps))
    assert filled.notna().all(axis=None) and filled["size"].cat.categories.tolist() == [
        "huge",
        "large",
        "small",
    ]
    assert filled.dtypes.to_dict() == {**gaps.dtypes, "text": data.text.dtype}


def test_one_error_names_every_refused_column():
    data = DATA.assign(day=pd.Timestamp(0), kg="1,5", row=range(120))
    with pytest.raises(ValueError, match=r"(?s)3 columns are refused.*'day'.*'kg'.*'row'"):
        fitted(data)
    with pytest.raises(ValueError, match=r"(?s)5 columns are refused.*'none'.*'lists'.*'day'"):
        fitted(data.assign(none=np.nan, lists=[[1]] * 120))
    with pytest.raises(ValueError, match=r"(?s)'x' cannot be inf.*'k' cannot be 'a'"):
        fitted(DATA).score_samples(pd.DataFrame({"x": [np.inf], "k": ["a"]}))


def test_no_bar_is_shown_unless_asked_for(monkeypatch):
    hidden, bar = [], em.tqdm
    monkeypatch.setattr(em, "tqdm", lambda **settings: hidden.append(settings["disable"]) or bar(**settings))
    gaps = DATA.assign(x=DATA.x.mask(DATA.index < 5))
    learn_network(gaps, method="gaussian", show_progress=False).fit_update(gaps)
    MoTBFRegressor(method="gaussian").fit(gaps[["x"]], gaps.k)
    assert hidden == [True] * 3


@pytest.mark.parametrize(
    ("new", "old"),
    [
        (stats.Normal(), stats.norm()),
        (2 * stats.Uniform(a=0, b=1) + 1, stats.uniform(1, 2)),
        (stats.truncate(stats.Normal(), lb=1), stats.truncnorm(1, np.inf)),
        (stats.Mixture([stats.Normal(mu=2), stats.Normal(mu=2)]), stats.norm(2)),
        (lambda given: stats.Normal(mu=1.5), stats.norm(1.5)),
    ],
)
def test_a_new_style_distribution_is_a_prior(new, old):
    ours, theirs = (
        fitted(DATA, priors={"x": prior}, equivalent_sample_size=50).get_cpds("x") for prior in (new, old)
    )
    assert (ours.beta[0], ours.std) == pytest.approx((theirs.beta[0], theirs.std))


@pytest.mark.parametrize("peak", [0, 1, 4])
@pytest.mark.parametrize("scale", [1, 3])
def test_the_peak_of_sympys_triangle_is_no_atom(peak, scale):
    factor = MoTBFFactor.from_sympy(scale * sympy.stats.density(sympy.stats.Triangular("t", 0, 4, peak))(X))
    assert (factor.mean(), factor.pdf(peak)) == pytest.approx(((4 + peak) / 3, scale / 2))


def test_an_atom_as_high_as_the_density_stays_if_it_completes_it():
    factor = MoTBFFactor.from_sympy(sympy.Piecewise((0.5, sympy.Eq(X, 0)), (0.5, (X > 0) & (X <= 1))))
    assert factor.mean() == pytest.approx(0.25)
