"""Linear-Gaussian networks with known posteriors: accuracy, and a race against pgmpy and pyAgrum on bins.

Run ``python benchmarks/gaussian_networks.py``. Every timed query is one that its engine has not seen.
"""

import time
from functools import reduce
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pyagrum as gum
from pgmpy.factors.continuous import LinearGaussianCPD
from pgmpy.factors.discrete import TabularCPD
from pgmpy.inference import VariableElimination
from pgmpy.models import DiscreteBayesianNetwork, LinearGaussianBayesianNetwork
from scipy.special import ndtr

from pgmpy_motbf import HybridBayesianNetwork


class Network(NamedTuple):
    parents: list  # parents[i]: node numbers
    slopes: list  # slopes[i]: one per parent
    noise_sd: np.ndarray
    loadings: np.ndarray  # nodes = loadings @ independent standard normals


def polytree(rng, size):
    parents = [[] for _ in range(size)]
    for node in range(1, size):
        other = int(rng.integers(node))
        if rng.random() < 0.4 and len(parents[other]) < 2:
            parents[other].append(node)
        else:
            parents[node].append(other)
    return parents


def treewidth_three(rng, size):
    parents, triangles = [[], [0], [0, 1]], [(0, 1, 2)]
    for node in range(3, size):
        triangle = triangles[rng.integers(len(triangles))]
        parents.append(list(triangle))
        triangles += [(*pair, node) for pair in combinations(triangle, 2)]
    return parents


def network(graph, size=20, seed=0):
    """Every node has variance one, of which its parents explain 64%."""
    rng = np.random.default_rng(seed)
    parents = graph(rng, size)
    loadings, slopes, noise_sd = np.zeros((size, size)), [None] * size, np.ones(size)
    waiting = list(range(size))
    while waiting:
        node = next(i for i in waiting if not set(parents[i]) & set(waiting))
        waiting.remove(node)
        count = len(parents[node])
        slopes[node] = rng.uniform(0.5, 1, count) * rng.choice([-1, 1], count)
        if count:
            slopes[node] *= 0.8 / np.linalg.norm(slopes[node] @ loadings[parents[node]])
            loadings[node] = slopes[node] @ loadings[parents[node]]
            noise_sd[node] = 0.6
        loadings[node, node] = noise_sd[node]
    return Network(parents, slopes, noise_sd, loadings)


def queries(net, count=20, seed=1):
    """Yield (target, evidence on five nodes, posterior mean, posterior sd)."""
    rng = np.random.default_rng(seed)
    size, cov = len(net.parents), net.loadings @ net.loadings.T
    for _ in range(count):
        x = net.loadings @ rng.normal(size=size)
        target, *seen = map(int, rng.choice(size, 6, replace=False))
        gain = np.linalg.solve(cov[np.ix_(seen, seen)], cov[seen, target])
        sd = np.sqrt(cov[target, target] - gain @ cov[seen, target])
        yield target, {i: x[i] for i in seen}, gain @ x[seen], sd


def with_graph(model, net):
    model.add_nodes_from(f"x{node}" for node in range(len(net.parents)))
    model.add_edges_from([(f"x{p}", f"x{node}") for node, parents in enumerate(net.parents) for p in parents])
    return model


def ours(net):
    """Return a function from a target and evidence to the posterior mean."""
    stock = with_graph(LinearGaussianBayesianNetwork(), net)
    for node, parents in enumerate(net.parents):
        names = [f"x{parent}" for parent in parents]
        stock.add_cpds(LinearGaussianCPD(f"x{node}", [0.0, *net.slopes[node]], net.noise_sd[node], names))
    inference = VariableElimination(HybridBayesianNetwork.from_pgmpy(stock))
    return lambda target, evidence: inference.query([target], evidence).mean()


class Bins:
    """Equal bins on four sd each side, with the exact table at the parents' centres."""

    def __init__(self, net, count):
        self.net, self.count, edges = net, count, np.linspace(-4, 4, count + 1)
        self.centres, self.inner = (edges[:-1] + edges[1:]) / 2, edges[1:-1]

    def tables(self):
        """Yield each node's name, its parents' names, and its (bin, bin of each parent, ...) table."""
        for node, parents in enumerate(self.net.parents):
            means = reduce(np.add.outer, [slope * self.centres for slope in self.net.slopes[node]], 0.0)
            below = ndtr(np.subtract.outer(self.inner, means) / self.net.noise_sd[node])
            yield f"x{node}", [f"x{p}" for p in parents], np.diff(below, axis=0, prepend=0.0, append=1.0)

    def states(self, evidence):
        return dict(zip(evidence, self.inner.searchsorted(list(evidence.values())).tolist()))

    def pgmpy(self):
        model = with_graph(DiscreteBayesianNetwork(), self.net)
        for name, parents, table in self.tables():
            cards = [self.count] * len(parents)
            model.add_cpds(TabularCPD(name, self.count, table.reshape(self.count, -1), parents, cards))
        inference = VariableElimination(model)
        return lambda target, evidence: (
            inference.query([target], self.states(evidence), show_progress=False).values @ self.centres
        )

    def pyagrum(self):
        model = gum.BayesNet()
        for node in range(len(self.net.parents)):
            model.add(f"x{node}", self.count)
        for name, parents, table in self.tables():
            for parent in parents:
                model.addArc(parent, name)
            model.cpt(name)[:] = table.T.copy()
        inference = gum.LazyPropagation(model)
        inference.setNumberOfThreads(1)

        def ask(target, evidence):
            inference.setEvidence(self.states(evidence))
            inference.setTargets({target})
            return inference.posterior(target).toarray() @ self.centres

        return ask


def run(label, build, questions):
    """Print the time to build an engine, its median time a query and its mean error; return the last two."""
    start = time.process_time()
    ask = build()
    built, times, errors = time.process_time() - start, [], []
    for target, evidence, mean, sd in questions:
        named = {f"x{node}": value for node, value in evidence.items()}
        start = time.process_time()
        answer = ask(f"x{target}", named)
        times.append(time.process_time() - start)
        errors.append(abs(answer - mean) / sd)
    median, error = 1e3 * np.median(times), np.mean(errors)
    print(f"  {label:<28} built in {built:5.1f} s   median {median:7.2f} ms   mean error {error:.1e} sd")
    return median, error


def main():
    for graph, count in (polytree, 100), (treewidth_three, 50):
        print(graph.__name__)
        net = network(graph)
        questions, bins = list(queries(net)), Bins(net, count)
        seconds, _ = run("ours", lambda net=net: ours(net), questions)
        peers = [
            run(f"{engine.__name__}, {count} bins", engine, questions)[0]
            for engine in (bins.pgmpy, bins.pyagrum)
        ]
        print(f"  {min(peers) / seconds:.2f} times as fast as the faster peer")


if __name__ == "__main__":
    main()
