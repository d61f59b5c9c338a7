"""Skeleton errors and time of HybridBIC against pgmpy's bic-cg, on simulated networks.

Run ``python benchmarks/structure.py [accuracy] [speed] [queries]``; the default is all. Most of
the time of ``accuracy`` goes to pgmpy's own score.
"""

import logging
import sys
import time

import numpy as np
import pandas as pd
from pgmpy.causal_discovery import GES, HillClimbSearch
from scipy.special import softmax

from pgmpy_motbf import HybridBIC, VariableElimination, learn_network
from pgmpy_motbf.structure.search import find_edges

SHAPES = [
    lambda x: x,
    lambda x: x**2,
    lambda x: np.sin(2 * x),
    lambda x: np.tanh(2 * x),
    np.abs,
    lambda x: np.exp(-(x**2)),
]
NOISES = [
    lambda random, rows: random.normal(size=rows),
    lambda random, rows: random.standard_t(5, rows),
    lambda random, rows: random.gamma(3, size=rows),
    lambda random, rows: random.uniform(size=rows),
]


def standardised(x):
    return (x - x.mean()) / x.std()


def simulate(nodes, rows, seed, linear=False):
    """Return a table and its true edges. Each node has up to three parents, 1.4 on average.

    Unless `linear`, a quarter of the nodes are discrete, effects take any of `SHAPES`, noise is any of
    `NOISES`, and one continuous child in four has a spread that depends on a parent.
    """
    random, columns, edges = np.random.default_rng(seed), {}, []

    def effect(parent):
        values = columns[parent]
        if values.dtype.kind == "i":
            return standardised(random.permutation(3)[values])
        shape = SHAPES[0 if linear else random.integers(len(SHAPES))]
        return random.choice([-1, 1]) * standardised(shape(standardised(values)))

    for name in (f"v{at:02}" for at in random.permutation(nodes)):
        count = min(len(columns), random.choice(4, p=[0.1, 0.5, 0.3, 0.1]))
        parents = [str(parent) for parent in random.permutation(list(columns))[:count]]
        edges += [(parent, name) for parent in parents]

        def total(parents=parents):
            return sum((random.uniform(0.5, 1.2) * effect(parent) for parent in parents), np.zeros(rows))

        if not linear and random.random() < 0.25:
            chances = softmax(
                [np.zeros(rows), *(1.5 * total() for _ in range(random.integers(1, 3)))], axis=0
            )
            columns[name] = (chances.cumsum(axis=0)[:-1] < random.random(rows)).sum(axis=0)
            continue
        noise = standardised(NOISES[0 if linear else random.integers(len(NOISES))](random, rows))
        if parents and not linear and random.random() < 0.25:
            noise *= np.exp(0.6 * np.tanh(effect(parents[0])))
        columns[name] = total() + random.uniform(0.5, 1.0) * noise
    data = pd.DataFrame(columns).sort_index(axis=1)
    return data.astype({name: "category" for name in data if data[name].dtype.kind == "i"}), edges


def skeleton_errors(found, edges):
    """Count the pairs of nodes that are joined in one graph and not in the other."""
    return len(set(map(frozenset, found)) ^ set(map(frozenset, edges)))


def climb(data, score):
    search = HillClimbSearch(scoring_method=score, return_type="dag", show_progress=False)
    return search.fit(data).causal_graph_.edges


def masked(data, share):
    """Empty each cell with probability `share`."""
    return data.mask(np.random.default_rng(0).random(data.shape) < share)


def timed(function, *args, **kwargs):
    start = time.process_time()
    return function(*args, **kwargs), time.process_time() - start


SEARCHES = {
    "learn_network": lambda data: find_edges(HybridBIC(data)),
    "learn_network, 20% gaps": lambda data: find_edges(HybridBIC(masked(data, 0.2))),
    "bic-cg": lambda data: climb(data, "bic-cg"),
    "HybridBIC": lambda data: climb(data, HybridBIC(data)),
    "HybridBIC, GES": lambda data: GES(scoring_method=HybridBIC(data)).fit(data).causal_graph_.edges,
}


def accuracy():
    for linear in False, True:
        rows = {}
        for nodes in range(10, 21, 2):
            data, edges = simulate(nodes, 2000, seed=100 + nodes, linear=linear)
            rows[nodes] = {("true", "edges"): len(edges)}
            for name, search in SEARCHES.items():
                found, seconds = timed(search, data)
                rows[nodes] |= {(name, "errors"): skeleton_errors(found, edges), (name, "s"): seconds}
        table = pd.DataFrame(rows).T
        table.loc["total"] = table.sum()
        print(
            "Linear Gaussian" if linear else "Non-linear hybrid",
            table.round(1).to_string(),
            sep="\n",
            flush=True,
        )


def speed():
    for rows in 5000, 50_000:
        data, edges = simulate(20, rows, seed=0)
        found, seconds = timed(SEARCHES["learn_network"], data)
        print(f"20 columns, {rows} rows: {seconds:.1f} s, {skeleton_errors(found, edges)} errors", flush=True)


def queries():
    """Query each node of a learned network, given nothing and given three other nodes."""
    for linear in False, True:
        data, edges = simulate(20, 2000, seed=0, linear=linear)
        model, seconds = timed(learn_network, data)
        inference, random, times = VariableElimination(model), np.random.default_rng(0), []
        for node in model:
            for count in 0, 3:
                evidence = data.drop(columns=node).iloc[0].sample(count, random_state=random).to_dict()
                times.append(timed(inference.query, [node], evidence=evidence)[1])
        print(
            f"learn_network, {linear=}: {seconds:.1f} s, {skeleton_errors(model.edges, edges)} errors in "
            f"{len(edges)} edges; queries take {np.median(times):.3f} s (median), {max(times):.2f} s at worst"
        )


if __name__ == "__main__":
    logging.disable(logging.INFO)
    for part in sys.argv[1:] or ["accuracy", "speed", "queries"]:
        {"accuracy": accuracy, "speed": speed, "queries": queries}[part]()
