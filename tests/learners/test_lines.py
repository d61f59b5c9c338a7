"""`method="gaussian"` with several continuous parents, against least squares in each group."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from pgmpy_motbf import HybridBayesianNetwork, HybridEstimator, TooLargeError, VariableElimination


@pytest.mark.parametrize(("count", "apart"), [(2, 1e3), (3, 30), (5, 0), (5, 2e3)])
def test_each_group_has_its_own_regression_however_far_apart_they_lie(count, apart):
    rng, parents = np.random.default_rng(count), list("pqrst"[:count])
    groups = {}
    for name, shift, sd in ("a", 0, 1.0), ("b", apart, 0.4):
        rows = rng.normal(size=(300, count))
        y = rows @ rng.normal(size=count) + sd * rng.normal(size=300)
        groups[name] = pd.DataFrame(rows + shift, columns=parents).assign(y=y - shift, g=name)
    model = HybridBayesianNetwork([(parent, "y") for parent in ["g", *parents]])
    model.fit(pd.concat(groups.values()), HybridEstimator(method="gaussian"))
    for name, rows in groups.items():
        design = np.column_stack([np.ones(300), rows[parents] - rows[parents].mean()])
        means = design @ np.linalg.lstsq(design, rows.y, rcond=None)[0]
        sd = (rows.y - means).std(ddof=0)
        logs = model.score_samples(rows) - model.score_samples(rows.assign(y=np.nan))
        assert logs.mean() == pytest.approx(stats.norm.logpdf(rows.y, means, sd).mean(), abs=0.005)
        answer = VariableElimination(model).query(["y"], {"g": name, **rows[parents].iloc[0]})
        assert (answer.mean() - means[0]) / sd == pytest.approx(0, abs=0.01)
        assert answer.std() == pytest.approx(sd, rel=0.03)


def test_a_row_with_too_many_gaps_for_the_budget_is_named():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(300, 7)) @ rng.normal(size=(7, 7)), index=range(100, 400))
    model = HybridBayesianNetwork(combinations(rows, 2), max_memory=1e6).fit(
        rows, HybridEstimator(method="gaussian")
    )
    rows.loc[250, :4] = np.nan
    with pytest.raises(TooLargeError, match=r"rows at \[250\]"):
        model.score_samples(rows)
