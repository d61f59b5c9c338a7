"""Effects from tables whose true effect is known."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from pgmpy.base import DAG
from scipy import stats
from scipy.special import expit

from pgmpy_motbf import HybridBayesianNetwork, HybridEstimator, OverlapWarning, causal_effect

EDGES = [("z", "t"), ("z", "y"), ("t", "y")]
MODEL = HybridBayesianNetwork(EDGES)

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def table(rows=800, curved=False, slope=1.0):
    """The effect of t on y is 2."""
    rng = np.random.default_rng(0)
    z, noise = rng.normal(size=(2, rows))
    pull = 2 * np.abs(z) - 1.5 if curved else slope * z
    t = 1 * (rng.random(rows) < expit(pull))
    return pd.DataFrame({"z": z, "t": t, "y": 2 * t + 2 * pull + noise})


def linear(data, *args, model=MODEL, **options):
    return causal_effect(model, data, "t", "y", *args, method="gaussian", **options)


def no_outcome_model(folds, rows, treatment, doses, scores):
    return np.zeros((len(rows[treatment]), len(doses)))


def near(effect, truth):
    return bool(np.all(np.abs(effect.estimate - truth) < 3 * effect.standard_error))


def test_it_removes_confounding_that_a_line_cannot():
    data = table(curved=True)
    effect = causal_effect(MODEL, data, "t", "y")
    assert near(effect, 2) and effect.standard_error < 0.13
    assert linear(data).estimate > 3
    assert effect.interval == pytest.approx(stats.norm(effect.estimate, effect.standard_error).interval(0.95))
    assert "from 0 to 1, on the mean of 'y', adjusted for 'z'" in repr(effect)
    assert not MODEL.cpds


def test_the_propensity_repairs_a_wrong_outcome_model(monkeypatch):
    monkeypatch.setattr("pgmpy_motbf.causal.effect.outcome_means", no_outcome_model)
    effect = linear(table(4000))
    assert near(effect, 2) and effect.standard_error < 0.2


def test_no_row_is_judged_by_a_model_that_saw_it():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(120, 31))).rename(columns={30: "y"}).assign(t=[0, 1] * 60)
    model = HybridBayesianNetwork([(v, "y") for v in (*range(30), "t")])
    # Thirty useless covariates would shrink the residuals of the rows that they were fitted to.
    assert linear(data, model=model).standard_error > linear(data, model=DAG([("t", "y")])).standard_error


def test_on_states_it_agrees_with_standardisation():
    data = table(3000).assign(
        z=lambda d: np.where(d.z > 0, "old", "young"), y=lambda d: np.where(d.y > 1, "b", "a")
    )
    rates = (data.y == "b").groupby([data.z, data.t]).mean().unstack()
    effect = causal_effect(MODEL, data, "t", "y")
    assert effect.response["estimate"].tolist() == pytest.approx(data.z.value_counts(True) @ rates, abs=0.003)
    assert effect.quantity == "probability that 'y' is 'b'"
    scored = causal_effect(MODEL, data.assign(y=data.y.map({"a": 1, "b": 4})), "t", "y")
    assert scored.estimate == pytest.approx(3 * effect.estimate)


def test_a_trial_gives_its_difference_in_means():
    data = table(slope=0)
    assert linear(data, model=DAG([("t", "y")])).estimate == pytest.approx(
        data.groupby("t").y.mean().diff().iloc[1], abs=1e-3
    )


def test_a_graph_with_no_path_still_gets_an_estimate():
    data = table().assign(y=lambda d: d.y - 2 * d.t)
    effect = linear(data, model=DAG(EDGES[:2]))
    assert near(effect, 0) and effect.standard_error > 0.05


def test_values_states_and_confidence():
    data = table(300)
    effect = linear(data)
    assert linear(data, [1, 0]).estimate == pytest.approx(-effect.estimate)
    assert linear(data, [1]).estimate[1] == pytest.approx(effect.response["estimate"][1])
    assert np.ptp(linear(data, confidence=0.5).interval) == pytest.approx(
        1.349 * effect.standard_error, rel=1e-3
    )
    fitted = MODEL.copy().fit(data, HybridEstimator("gaussian", state_names={"t": [1, 0]}))
    assert linear(data, model=fitted).estimate == pytest.approx(-effect.estimate, abs=0.1)
    assert linear(data, seed=1).estimate != effect.estimate == linear(data).estimate


def test_tables_as_users_have_them():
    data = table(300)
    expected = linear(data).estimate
    assert linear(pl.from_pandas(data)).estimate == pytest.approx(expected)
    odd = data.assign(
        t=pd.Categorical.from_codes(data.t, ["none", "drug", "unused"]), y=data.y.astype("Float64")
    )
    odd = odd.set_axis(["x"] * len(data)).set_axis(pd.Index([0, ("t", 1), 2], tupleize_cols=False), axis=1)
    model = HybridBayesianNetwork([(0, ("t", 1)), (0, 2), (("t", 1), 2)])
    effect = causal_effect(model, odd, ("t", 1), 2, method="gaussian")
    assert effect.estimate == pytest.approx(expected, abs=0.02)
    assert [label.get_text() for label in effect.plot().get_xticklabels()] == ["none", "drug"]


def test_rows_with_no_outcome_still_count(monkeypatch):
    data = table(4000).assign(y=lambda d: d.y + 2 * d.t * d.z)
    data["y"] = data.y.mask(np.random.default_rng(1).random(len(data)) < expit(data.z - 1))
    assert near(linear(data), 2) and not near(linear(data.dropna()), 2)
    monkeypatch.setattr("pgmpy_motbf.causal.effect.outcome_means", no_outcome_model)
    assert near(linear(data), 2)


def test_gaps_in_covariates_are_imputed_and_widen_the_interval():
    data = table(600)
    gappy = data.assign(z=data.z.mask(np.random.default_rng(1).random(600) < expit(data.y - 1.5)))
    effect = linear(gappy)
    assert near(effect, 2) and 0.25 > effect.standard_error > linear(data).standard_error


def test_a_dose_gets_a_curve_and_its_band():
    z, luck, noise = np.random.default_rng(0).normal(size=(3, 800))
    data = pd.DataFrame({"z": z, "t": 0.4 * z + luck})
    data["y"] = data.t**2 + 3 * z + noise
    effect = causal_effect(MODEL, data, "t", "y", [1, -1, 0])
    assert near(effect, np.array([1, 1, 0])) and effect.standard_error.max() < 0.2
    ax = effect.plot()
    assert ax.lines[0].get_xydata() == pytest.approx(effect.estimate.sort_index().reset_index().to_numpy())
    band = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert (band.min(), band.max()) == (effect.table["lower"].min(), effect.table["upper"].max())
    assert near(linear(data, [0, 1]), 1) and len(linear(data).table) == 19
    with pytest.raises(ValueError, match="`values` has 9, but the table tells only of 't' from"):
        linear(data, [0, 9])


def test_a_dose_of_few_values_is_states():
    data = table(400).assign(t=lambda d: d.t * np.resize([2.5, 40.0], 400))
    assert linear(data).estimate.index.tolist() == [0, 2.5, 40]


def test_poor_overlap_is_warned_of():
    with pytest.warns(OverlapWarning, match="poor at 't' = 0, 1: given 'z'"):
        linear(table(slope=5))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"treatment": "T"}, "`treatment` names 'T'"),
        ({"treatment": "y"}, "both 'y'"),
        ({"confidence": 95}, "such as 0.95"),
        ({"method": "magic"}, "magic"),
        ({"values": [0, 2]}, "2 is not a state of 't'"),
        ({"values": [1, 1]}, "distinct values"),
        ({"values": 1}, "a list"),
        ({"adjustment_set": []}, "'t' <- 'z' -> 'y'"),
        ({"model": HybridBayesianNetwork(EDGES, latents={"z"})}, "'t' <- 'z' -> 'y' stays open"),
        ({"data": table().drop(columns="z")}, "no column.*'z'"),
        ({"data": table().drop(columns="y")}, "The outcome, 'y'"),
        ({"data": table().assign(t=1)}, "two values of 't'"),
        ({"data": table(12)}, "needs 20 rows"),
        ({"data": table().assign(t=[1] * 5 + [0] * 795)}, "Under 10 rows with an outcome have 't' = 1"),
        ({"data": table(30).assign(y=list("abc") * 10)}, "no mean"),
    ],
)
def test_bad_input_is_refused(change, message):
    with pytest.raises(ValueError, match=message):
        causal_effect(**{"model": MODEL, "data": table(), "treatment": "t", "outcome": "y", **change})
