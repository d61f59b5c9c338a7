"""Time and memory at ten times the rows, nodes, parents and children: ``python benchmarks/growth.py``.

Each operation is a first call on a fresh copy of its model, so it includes the check and the plans.
"""

import sys
import tempfile
from itertools import pairwise

import networkx as nx
import numpy as np
import pandas as pd
from measure import measured, quietly, show
from pgmpy.factors.continuous import LinearGaussianCPD

from pgmpy_motbf import HybridBayesianNetwork, HybridEM, HybridEstimator, VariableElimination, learn_network


def table(edges, rows, classes=()):
    """Draw each node as a bent function of its parents plus noise; those in `classes` get three states."""
    rng, data, graph = np.random.default_rng(0), {}, HybridBayesianNetwork(edges)
    for node in nx.topological_sort(graph):
        parents = [rng.uniform(0.7, 1.3) * data[parent] for parent in graph.predecessors(node)]
        mean = sum(parents) / max(len(parents), 1) ** 0.5
        data[node] = 0.6 * mean + 0.5 * np.tanh(mean) + 0.6 * rng.normal(size=rows)
        if node in classes:
            data[node] = np.digitize(data[node], [-0.3, 0.3]) - 1
    return pd.DataFrame(data)


def masked(data, share):
    return data.mask(np.random.default_rng(1).random(data.shape) < share)


def ask(model, method, *args, **kwargs):
    return getattr(VariableElimination(model.copy()), method)(*args, **kwargs)


def rows(count):
    edges = [("c", "a"), ("a", "b"), ("c", "d"), ("b", "d")]
    data = table(edges, count, classes={"c"})
    model, gappy = HybridBayesianNetwork(edges).fit(data), masked(data, 0.1)
    hidden = HybridBayesianNetwork([("c", "a"), ("c", "d")], latents={"c"})
    yield "fit", lambda: HybridBayesianNetwork(edges).fit(data)
    yield "fit, gaussian", lambda: HybridBayesianNetwork(edges).fit(data, HybridEstimator("gaussian"))
    yield "fit, a tenth of cells empty", lambda: HybridBayesianNetwork(edges).fit(gappy)
    yield "fit, hidden classes", lambda: hidden.copy().fit(data[["a", "d"]], HybridEM({"c": 3}))
    yield "learn_network", lambda: learn_network(data)
    yield "score_samples", lambda: model.copy().score_samples(data)
    yield "predict the empty cells", lambda: model.copy().predict(gappy)
    yield "simulate, with evidence", lambda: model.copy().simulate(count, evidence={"d": 1.0})


def nodes(count):
    edges = list(pairwise(range(count)))
    data = table(edges, 500)
    model, gappy = HybridBayesianNetwork(edges).fit(data), masked(data, 0.1)
    seen, unseen = {count - 1: 0.5}, list(range(count - 1))

    def by_hand():
        chain = HybridBayesianNetwork(edges)
        chain.add_cpds(LinearGaussianCPD(0, [0.0], 1.0))
        chain.add_cpds(*(LinearGaussianCPD(b, [0.0, 0.8 - 0.1 * b / count], 0.6, [a]) for a, b in edges))
        chain.check_model()

    def stored():
        with tempfile.TemporaryDirectory() as folder:
            model.save(f"{folder}/chain.motbf")
            HybridBayesianNetwork.load(f"{folder}/chain.motbf")

    yield "fit", lambda: HybridBayesianNetwork(edges).fit(data)
    yield "build linear Gaussians", by_hand
    yield "query one end", lambda: ask(model, "query", [0], seen)
    yield "all marginals", lambda: ask(model, "query", unseen, seen, joint=False)
    yield "map_query", lambda: ask(model, "map_query", unseen, seen)
    yield "predict the empty cells", lambda: model.copy().predict(gappy)
    yield "simulate, with evidence", lambda: model.copy().simulate(1000, evidence=seen)
    yield "to_discrete", lambda: model.copy().to_discrete()
    yield "save and load", stored


def parents(count):
    names = list(range(count))
    edges = [(name, "y") for name in names]
    data = table([(name, name + 1) for name in names[:-1]], 2000)
    data["y"] = data.sum(axis=1) / count**0.5 + np.random.default_rng(2).normal(size=len(data))
    labels = data.assign(y=data.y > 0)
    model, classifier = (HybridBayesianNetwork(edges).fit(frame) for frame in (data, labels))
    yield "fit", lambda: HybridBayesianNetwork(edges).fit(data)
    yield "fit a class", lambda: HybridBayesianNetwork(edges).fit(labels)
    yield "query the child", lambda: ask(model, "query", ["y"])
    yield "query a parent", lambda: ask(model, "query", [0], {"y": 1.0})
    yield "predict the child", lambda: model.copy().predict(data[names])
    yield "predict the class", lambda: classifier.copy().predict_probability(data[names])
    yield (
        "the same, a tenth empty",
        lambda: classifier.copy().predict_probability(masked(data[names][:200], 0.1)),
    )
    yield "simulate", lambda: model.copy().simulate(10_000)


def children(count):
    names = list(range(count))
    edges = [("z", name) for name in names]
    data, coded = table(edges, 500), table(edges, 500, classes={"z"})
    model, classifier = (HybridBayesianNetwork(edges).fit(frame) for frame in (data, coded))
    hidden, seen = HybridBayesianNetwork(edges, latents={"z"}), data.iloc[0][names].to_dict()
    yield "fit", lambda: HybridBayesianNetwork(edges).fit(data)
    yield (
        "fit, hidden Gaussian classes",
        lambda: hidden.copy().fit(coded[names], HybridEM({"z": 3}, method="gaussian")),
    )
    yield "query the parent", lambda: ask(model, "query", ["z"], seen)
    yield "all marginals", lambda: ask(model, "query", names[1:], {0: 0.5}, joint=False)
    yield "predict the parent", lambda: model.copy().predict(data[names][:100])
    yield "predict the class", lambda: classifier.copy().predict_probability(coded[names])
    yield "the same, a tenth empty", lambda: classifier.copy().predict_probability(masked(coded[names], 0.1))
    yield "simulate, with evidence", lambda: model.copy().simulate(1000, evidence=seen)


def main():
    quietly()
    sizes = {rows: 10_000, nodes: 30, parents: 3, children: 30}
    for cases, size in sizes.items():
        if sys.argv[1:] and cases.__name__ not in sys.argv:
            continue
        small, large = (
            {name: measured(call)[1:] for name, call in cases(count)} for count in (size, 10 * size)
        )
        lines = [
            {
                "operation": name,
                "ms": 1e3 * small[name][0],
                "at ten times": 1e3 * seconds,
                "time grows": seconds / small[name][0],
                "MB": 1e-6 * peak,
                "memory grows": peak / small[name][1],
            }
            for name, (seconds, peak) in large.items()
        ]
        show(f"From {size:,} {cases.__name__}", lines)


if __name__ == "__main__":
    main()
