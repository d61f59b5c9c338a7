import numpy as np
import pandas as pd
import pytest

from pgmpy_motbf import HybridBayesianNetwork, HybridEstimator


def test_a_refitted_parent_keeps_the_atoms_of_a_fixed_child():
    rng = np.random.default_rng(0)
    wait = np.where(rng.random(2000) < 0.3, 0.0, rng.gamma(4, 10, 2000))
    data = pd.DataFrame({"wait": wait, "flies": rng.random(2000) < np.where(wait == 0, 0.05, 0.6)})
    model = HybridBayesianNetwork([("wait", "flies")]).fit(data)
    assert model.get_cpds("flies").axes["wait"].recording.atoms == (0.0,)
    later = data[data["wait"] > 0].head(90)
    model.fit(later, HybridEstimator(fixed=["flies"]))
    assert model.check_model()
    assert model.get_cpds("wait").mean() == pytest.approx(later["wait"].mean(), rel=0.03)
