"""Cells that are empty because of a child's value, against the values that were masked."""

import numpy as np
import pandas as pd
import pytest

from pgmpy_motbf import HybridBayesianNetwork

seeds = pytest.mark.parametrize("seed", range(4))


def fitted(parent, child, masked):
    data = pd.DataFrame({"child": child, "parent": pd.Series(parent, dtype=object).mask(masked)})
    return HybridBayesianNetwork([("parent", "child")]).fit(data), data


@seeds
@pytest.mark.parametrize("scale", [np.asarray, np.exp])
def test_the_trend_goes_on_where_a_parent_is_never_seen(scale, seed):
    rng = np.random.default_rng(seed)
    y = rng.normal(0, 0.5, 1000)
    x = rng.normal(y, 0.25)
    model, data = fitted(scale(y), scale(x), x > 0)
    filled = model.predict(data).parent[x > 0].mean()
    assert filled == pytest.approx(scale(y)[x > 0].mean(), abs=0.2 * scale(y).std())


@seeds
def test_a_diagnosis_that_is_verified_only_after_a_high_test(seed):
    rng = np.random.default_rng(seed)
    ill = rng.random(1500) < 0.3
    test = rng.normal(2 * ill)
    assert fitted(ill, test, test < 0.5)[0].get_cpds("parent").values[1] == pytest.approx(
        ill.mean(), abs=0.04
    )


def test_a_relation_that_folds_back_is_not_straightened():
    rng = np.random.default_rng(0)
    y = rng.normal(size=1000)
    x = rng.normal(y**2, 0.3)
    model = fitted(y, x, (x > 0.7) & (rng.random(1000) < 0.7))[0]
    whole = pd.DataFrame({"child": x, "parent": y})
    assert model.score_samples(whole).mean() > fitted(y, x, x > np.inf)[0].score_samples(whole).mean() - 0.05
