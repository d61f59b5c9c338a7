"""The model of the latest sample, which holds one of everything. Run this only to add a new format's sample."""

from pathlib import Path

import numpy as np
import pandas as pd
import sympy
from pgmpy.factors.continuous import LinearGaussianCPD
from pgmpy.factors.discrete import TabularCPD
from scipy import stats

from pgmpy_motbf import DeterministicCPD, DistributionCPD, GaussianCPD, HybridBayesianNetwork, MoTBFCPD
from pgmpy_motbf.bases import Recording, Splines, States
from pgmpy_motbf.engine import Hidden, Term, Total, index_axis
from pgmpy_motbf.saving import VERSION
from tests.regressions import with_experts

COIN, SIDES = ("coin", 1), [pd.Interval(0, 1), pd.Interval(1, 2)]


def sample_model():
    model = HybridBayesianNetwork(
        [("p", COIN), (COIN, 0), (0, "sum"), ("p", "sum"), ("u", "y")], latents=["p"], tolerance=0.01
    )
    model.add_nodes_from(["wait", "año_$"])
    p, wait = sympy.symbols("p wait")
    counts = Splines([0.5, 4.5], 0, recording=Recording(unit=1.0, atoms=(0.0,)))
    first, second, total = (Hidden("sum", number) for number in range(3))
    two, three = index_axis(2), index_axis(3)
    table = TabularCPD(0, 2, [[0.9, 0.2], [0.1, 0.8]], [COIN], [2], {0: [False, True], COIN: SIDES})
    links = [
        Term((first, 0), (two, States([False, True])), np.eye(2)),
        Term((second, "p"), (two, Splines([0, 1], 1)), np.eye(2)),
        Total.of({first: 2, second: 2}, total),
        Term(("sum", total), (Splines([0, 1, 2, 3], 0), three), np.eye(3)),
    ]
    model.add_cpds(
        MoTBFCPD.from_sympy("p", 2 * p, domains={"p": (0, 1)}),
        MoTBFCPD.from_sympy(COIN, dict(zip(SIDES, [1 - p, p])), ["p"], {"p": (0, 1)}, {COIN: SIDES}),
        table,
        MoTBFCPD("sum", links),
        MoTBFCPD.from_sympy("wait", sympy.exp(-wait) / (1 - sympy.exp(-2)), domains={"wait": (0, 2)}),
        MoTBFCPD("año_$", [Term(("año_$",), (counts,), np.array([0.1, 0.6]))]),
        DistributionCPD("u", stats.uniform(0, 1)),
        LinearGaussianCPD("y", [1.0, 2.0], 1.0, ["u"]),
    )
    model.add_edges_from([("u", "larger"), ("life", "larger"), ("larger", "cost"), ("life", "cost")])
    model.add_edges_from([("kind", "size"), ("u", "size"), ("u", "noisy")])
    model.add_cpds(
        DistributionCPD("life", stats.Mixture([stats.Uniform(a=0, b=1), stats.Uniform(a=1, b=3)])),
        DeterministicCPD("larger", lambda p: p["life"] > p["u"], ["u", "life"]),
        DeterministicCPD("cost", lambda p: p["life"] if p["larger"] else 0.0, ["larger", "life"]),
        DistributionCPD("kind", {"a": 0.25, "b": 0.75}),
        GaussianCPD("size", [[0.0, 1.0], [4.0, 2.0]], [1.0, 0.5], ["u"], {"kind": ["a", "b"]}),
        DistributionCPD("noisy", lambda p: stats.norm(p["u"] ** 2, 0.1), ["u"]),
    )
    model.add_edge("u", "gated")
    model.add_cpds(with_experts("gated", "u"))
    model.get_cpds("p").details = {"degree": np.int64(1), "bic": -np.inf}
    return model


if __name__ == "__main__":
    sample_model().save(Path(__file__).with_name(f"format_{VERSION}.motbf"))
