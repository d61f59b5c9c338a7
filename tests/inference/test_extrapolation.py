"""The warning for values far outside the fitted data."""

import warnings

import numpy as np
import pandas as pd
import pytest

from pgmpy_motbf import (
    ExtrapolationWarning,
    HybridBayesianNetwork,
    HybridEstimator,
    MoTBFRegressor,
    VariableElimination,
)

RNG = np.random.default_rng(0)
ILL = RNG.random(300) < 0.2
DATA = pd.DataFrame({"ill": ILL, "t": RNG.normal(np.where(ILL, 39, 36.8), 0.4)})


@pytest.mark.parametrize("method", ["auto", "gaussian"])
def test_each_call_warns_once(method, tmp_path):
    HybridBayesianNetwork([("ill", "t")]).fit(DATA, HybridEstimator(method)).save(tmp_path / "model.motbf")
    model, rows = HybridBayesianNetwork.load(tmp_path / "model.motbf"), pd.DataFrame({"t": [37, 45, 46]})
    regressor = MoTBFRegressor(method=method).fit(DATA[["t"]], DATA.t**2 + RNG.normal(size=300))
    for call in (
        lambda: VariableElimination(model).query(["ill"], {"t": 45}),
        lambda: VariableElimination(model).map_query(["ill"], {"t": 45}),
        lambda: model.simulate(2, do={"t": 45}),
        lambda: model.predict_probability(rows),
        lambda: regressor.predict(rows),
    ):
        with pytest.warns(ExtrapolationWarning, match=f"'t' = 45.*data from {DATA.t.min():.6g} to") as caught:
            call()
        assert len(caught) == 1


@pytest.mark.parametrize("draw", [RNG.normal, RNG.lognormal, RNG.exponential, RNG.uniform])
def test_held_out_rows_and_fitting_are_quiet(draw):
    model, rows = HybridBayesianNetwork([("x", "y")]), pd.DataFrame(draw(size=(1000, 2)), columns=["x", "y"])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model.fit(rows[:500], HybridEstimator("gaussian")).score_samples(rows[500:])
        model.fit_update(rows[:20].assign(x=[np.nan, *rows.x[1:20] + 100]))
    assert not caught
