"""Shifts, soft interventions and counterfactuals, against the equations that make the data."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pgmpy.factors.discrete import TabularCPD
from scipy import stats
from scipy.special import expit

from pgmpy_motbf import (
    ApproxInference,
    BeliefPropagation,
    CausalInference,
    DeterministicCPD,
    DistributionCPD,
    ExtrapolationWarning,
    GaussianCPD,
    HybridBayesianNetwork,
    HybridEstimator,
    ImpossibleEvidenceError,
    VariableElimination,
)
from pgmpy_motbf.bases import Recording

ARMS = {"arm": ["no", "yes"]}


def network(*cpds, **settings):
    model = HybridBayesianNetwork([(v, cpd.variable) for cpd in cpds for v in cpd.variables[1:]], **settings)
    model.add_cpds(*cpds)
    return model


def lines(**settings):
    """z -> x -> y <- z, with y = 2x + 3z + noise."""
    cpds = (
        GaussianCPD("z", [1], 1),
        GaussianCPD("x", [0, 1], 1, ["z"]),
        GaussianCPD("y", [0, 2, 3], 1, ["x", "z"]),
    )
    return network(*cpds, **settings)


def trial():
    arm = TabularCPD("arm", 2, [[0.8], [0.2]], state_names=ARMS)
    return network(arm, GaussianCPD("y", [[0], [10]], [1, 2], [], ARMS))


def multiplied(count, seed):
    """Return rows of y = exp(x / 2 + noise), and y as a function of x for each."""
    rng = np.random.default_rng(seed)
    x, noise = rng.normal(size=count), rng.normal(0, 0.4, count)
    return pd.DataFrame({"x": x, "y": np.exp(x / 2 + noise)}), lambda x: np.exp(x / 2 + noise)


@pytest.fixture(scope="module")
def learned():
    return HybridBayesianNetwork([("x", "y")]).fit(multiplied(3000, 0)[0])


@pytest.mark.parametrize("kind", [VariableElimination, BeliefPropagation, ApproxInference, CausalInference])
def test_a_shift_keeps_the_parents_and_a_cpd_replaces_them(kind):
    inference = kind(lines())
    shifted = inference.query(["y"], do={"x": lambda x: 2 * x + 1})
    assert (shifted.mean(), shifted.var()) == pytest.approx((9, 49 + 16 + 1), rel=1e-3)
    soft = inference.query(["y"], do={"x": GaussianCPD("x", [5, -1], 0.5, ["z"])})
    assert (soft.mean(), soft.var()) == pytest.approx((11, 1 + 1 + 1), rel=1e-3)
    assert inference.model == lines()


def test_evidence_and_modes_come_after_a_shift():
    inference, do = VariableElimination(lines()), {"x": lambda x: x + 4}
    assert inference.query(["z"], {"x": 7.0}, do=do).mean() == pytest.approx(2, abs=1e-3)
    assert inference.map_query(do=do) == pytest.approx({"z": 1, "x": 5, "y": 13}, abs=0.05)


def test_a_cap_leaves_an_atom():
    capped = VariableElimination(lines()).query(["x"], do={"x": lambda x: min(x, 2)})
    assert capped.cdf(2) - capped.cdf(1.999999) == pytest.approx(stats.norm(1, 2**0.5).sf(2), abs=3e-3)


@pytest.mark.parametrize(
    "value",
    [
        lambda arm: "no" if arm == "yes" else "yes",
        TabularCPD("arm", 2, [[0.8], [0.2]], state_names={"arm": ["yes", "no"]}),
        stats.bernoulli(0.8),
    ],
)
def test_a_discrete_node_takes_each_kind(value):
    assert VariableElimination(trial()).query(["y"], do={"arm": value}).mean() == pytest.approx(8, abs=1e-3)
    rows = trial().simulate(4000, do={"arm": value}, include_latents=True, seed=0)
    assert list(rows) == ["arm", "y"] and (rows["arm"] == "yes").mean() == pytest.approx(0.8, abs=0.03)


def test_a_shift_gets_the_recorded_value():
    x = GaussianCPD("x", [0], 1)
    x.recording = Recording(unit=1.0)
    rows = network(x, GaussianCPD("y", [0, 1], 1, ["x"])).simulate(
        4000, {"x": lambda x: 7.0 * (x == 0)}, seed=0
    )
    assert (rows["x"] == 7).mean() == pytest.approx(2 * stats.norm.cdf(0.5) - 1, abs=0.03)


def test_a_shifted_model_can_be_shifted_saved_and_pickled(learned, tmp_path):
    shifted = learned.do({"x": np.negative}).do({"x": lambda x: x + 1})
    assert shifted.latents == {"x (natural)", "x (natural)'"}
    shifted.save(tmp_path / "shifted.motbf")
    rows = HybridBayesianNetwork.load(tmp_path / "shifted.motbf").simulate(5000, seed=0)
    pd.testing.assert_frame_equal(rows, shifted.simulate(5000, seed=0))
    assert rows["x"].mean() == pytest.approx(1 - multiplied(3000, 0)[0]["x"].mean(), abs=0.04)
    assert pickle.loads(pickle.dumps(lines().do({"x": np.negative}))).check_model()
    with pytest.warns(ExtrapolationWarning, match="'x'"):
        learned.do({"x": lambda x: x + 100})


def test_a_held_node_may_become_a_parent_of_its_own_parent():
    do = {"x": GaussianCPD("x", [0, 1], 1, ["y"]), "y": 3.0}
    assert VariableElimination(lines()).query(["x"], do=do).mean() == pytest.approx(3, abs=1e-3)


@pytest.mark.parametrize(
    ("do", "message"),
    [
        ({"y": GaussianCPD("arm", [0], 1)}, "a CPD of 'arm'"),
        ({"y": GaussianCPD("y", [0, 1], 1, ["dose"])}, "'dose' is not a node"),
        ({"y": stats.bernoulli(0.5)}, "must give 'y' numbers"),
        ({"arm": DistributionCPD("arm", lambda p: stats.bernoulli(expit(p["y"])), ["y"])}, "Cycles"),
        ({"arm": lambda arm: "maybe"}, "'maybe' is not a state"),
        ({"y": lambda y: y.missing}, "The shift of 'y' failed with AttributeError"),
    ],
)
def test_a_bad_intervention_leaves_the_model_as_it_was(do, message):
    model = trial()
    with pytest.raises(ValueError, match=message):
        model.do(do, inplace=True)
    assert model == trial()


def test_the_plot_names_what_was_done():
    ax = lines().plot(do={"x": lambda x: x + 1, "z": stats.norm(5, 1)})
    words = {text.get_text() for text in ax.texts}
    assert {"shifted", "new CPD", "27 ± 5.5"} <= words and "x (natural)" not in words


@settings(max_examples=10, derandomize=True, deadline=None)
@given(st.floats(-3, 3), st.floats(0.05, 2))
def test_counterfactuals_are_those_of_the_equations(step, sd):
    model = network(
        DistributionCPD("x", stats.norm()),
        DistributionCPD("y", lambda p: stats.lognorm(sd, scale=np.exp(p["x"] / 2)), ["x"]),
        DeterministicCPD("total", lambda p: p["x"] + p["y"], ["x", "y"]),
    )
    rows = model.simulate(50, seed=0)
    found = model.counterfactual(rows, {"x": lambda x: x + step})
    assert np.allclose(found["y"], rows["y"] * np.exp(step / 2), rtol=1e-5)
    assert np.allclose(found["total"], rows["x"] + step + found["y"])


def test_a_learned_model_finds_multiplied_noise(learned):
    rows, equation = multiplied(1000, 1)
    found, truth = learned.counterfactual(rows, {"x": 1.0})["y"], equation(1.0)
    added = rows["y"] + (np.exp(0.5) - np.exp(rows["x"] / 2)) * np.exp(0.08)
    assert np.abs(found - truth).mean() < 0.05 * truth.mean() < np.abs(added - truth).mean() / 2


def test_what_does_not_change_comes_back_exactly(learned):
    rows = multiplied(200, 2)[0].assign(note="text").set_axis(["same label"] * 200).astype({"x": "float32"})
    pd.testing.assert_frame_equal(learned.counterfactual(rows, {"x": lambda x: x}), rows, check_exact=True)
    found, low = learned.counterfactual(rows, {"x": lambda x: np.minimum(x, 0)}), (rows["x"] <= 0).to_numpy()
    pd.testing.assert_frame_equal(found[low], rows[low], check_exact=True)
    assert (found["y"].to_numpy() < rows["y"].to_numpy())[~low].all()


def test_a_new_cpd_keeps_the_quantile():
    rows = pd.DataFrame({"z": [0.0], "x": [2.0], "y": [5.0]})
    found = lines().counterfactual(rows, {"x": stats.norm(10, 3)})
    assert found.iloc[0].tolist() == pytest.approx([0, 16, 33])


def test_states_and_counts_move_no_more_than_they_must():
    model = network(
        DistributionCPD("x", stats.norm()),
        DistributionCPD("ill", lambda p: stats.bernoulli(expit(p["x"])), ["x"]),
        DistributionCPD("visits", lambda p: stats.poisson(np.exp(p["x"])), ["x"]),
    )
    rows = model.simulate(6000, do={"x": 0.0}, seed=0)
    found, further = (model.counterfactual(rows, {"x": x}, seed=0) for x in (1.0, 1.05))
    for node, mean in {"ill": expit(1), "visits": np.e}.items():
        before, after, last = (table[node].astype(int) for table in (rows, found, further))
        assert (before <= after).all() and (after <= last).all()
        assert after.mean() == pytest.approx(mean, rel=0.03)
    assert found["visits"].var() == pytest.approx(np.e, rel=0.08) and (found.dtypes == rows.dtypes).all()


def test_atoms_and_steps_follow_the_interventional_distribution():
    rng = np.random.default_rng(0)
    wet = rng.random(3000) < 0.5
    rain = np.round(rng.gamma(3, 2 + 2 * wet) * (rng.random(3000) < 0.3 + 0.5 * wet))
    rows = pd.DataFrame({"wet": wet, "rain": rain})
    found = HybridBayesianNetwork([("wet", "rain")]).fit(rows).counterfactual(rows, {"wet": True}, seed=0)
    assert (found["rain"] % 1 == 0).all() and (found["rain"][wet] == rain[wet]).all()
    assert (found["rain"][~wet] == 0).mean() == pytest.approx(0.2, abs=0.04)
    assert found["rain"][~wet].mean() == pytest.approx(0.8 * 12, rel=0.08)


def test_latents_and_gaps_are_drawn_from_the_posterior():
    rows = pd.DataFrame({"x": [2.0] * 2000, "y": [11.0] * 1999 + [np.nan]})
    # Whatever the confounder was, it stays as it was.
    found = lines(latents={"z"}).counterfactual(rows, {"x": 3.0}, seed=0)
    assert list(found) == ["x", "y"] and np.allclose(found["y"][:-1], 13) and np.isnan(found["y"].iloc[-1])
    # Given z = 1 and y = 10, the unknown x has mean 3 and variance 1/5, and y loses twice that.
    rows = pd.DataFrame({"z": [1.0] * 2000, "x": np.nan, "y": 10.0})
    found = lines().counterfactual(rows, {"x": 0.0}, seed=0)
    assert (found["x"] == 0).all()
    assert (found["y"].mean(), found["y"].var()) == pytest.approx((4, 0.8), abs=0.1)


def test_a_censored_cell_is_kept_or_drawn():
    rows = pd.DataFrame({"arm": ["yes", "no"], "y": [pd.Interval(12, np.inf), pd.Interval(1.0, 1.5)]})
    found = trial().counterfactual(rows, {"arm": "yes"}, seed=0)["y"]
    assert found[0] == rows["y"][0] and 12 < found[1] < 13


def test_rows_with_no_counterfactual_are_refused():
    model = network(
        DistributionCPD("x", stats.uniform(1, 1)),
        DistributionCPD("y", lambda p: stats.uniform(0, p["x"]), ["x"]),
    )
    rows = pd.DataFrame({"x": [1.5, 1.5], "y": [0.0, 1.8]}, ["edge", "outside"])
    assert model.counterfactual(rows[:1], {"x": 2.0})["y"].item() == pytest.approx(0)
    with pytest.raises(ImpossibleEvidenceError, match=r"'y' in 1 of the rows.*outside"):
        model.counterfactual(rows, {"x": 2.0})
    with pytest.raises(ValueError, match=r"no column for \['x'\]"):
        model.counterfactual(rows[["y"]], {"x": 2.0})
    with pytest.raises(ValueError, match="'y' has invalid parameters"):
        model.counterfactual(rows[:1], {"x": -1.0})


def test_a_fitted_gaussian_keeps_its_slope():
    rows = lines().simulate(500, seed=0)
    model = HybridBayesianNetwork(lines().edges).fit(rows, HybridEstimator(method="gaussian"))
    slope = model.get_cpds("y").coefficients["x"].item()
    assert np.allclose(model.counterfactual(rows, {"x": lambda x: x + 1})["y"], rows["y"] + slope)


def test_a_count_far_in_its_tail_keeps_its_rank():
    rates = {"low": 100, "high": 110}
    model = network(
        DistributionCPD("s", dict.fromkeys(rates, 0.5)),
        DistributionCPD("n", lambda p: stats.poisson(rates[p["s"]]), ["s"]),
    )
    seen, counts = np.array([30, 220, 250]), np.arange(400)
    found = model.counterfactual(pd.DataFrame({"s": "low", "n": seen}), {"s": "high"}, seed=0)["n"]
    odds = [stats.poisson(rate).logcdf(counts) - stats.poisson(rate).logsf(counts) for rate in rates.values()]
    assert found.to_numpy() == pytest.approx(odds[1].searchsorted(odds[0][seen]), abs=1)
