"""Counterfactuals against the equations that made the data, and the time of checks on large models and tables.

python benchmarks/explaining.py
"""

import time

import numpy as np
import pandas as pd

from pgmpy_motbf import GaussianCPD, HybridBayesianNetwork

# y as a function of x, a confounder z and its own noise.
EQUATIONS = {
    "added": lambda x, z, noise: 2 * np.tanh(x) + z + 0.5 * noise,
    "multiplied": lambda x, z, noise: np.exp(0.5 * x + 0.3 * z + 0.4 * noise),
    "growing spread": lambda x, z, noise: x + z + np.exp(0.4 * x) * noise,
}
EDGES = [("z", "x"), ("z", "y"), ("x", "y")]


def simulated(equation, count, seed):
    """Return rows, and what y would have been with x half a unit higher."""
    z, x_noise, noise = np.random.default_rng(seed).normal(size=(3, count))
    x = 0.6 * z + 0.8 * x_noise
    return pd.DataFrame({"z": z, "x": x, "y": equation(x, z, noise)}), equation(x + 0.5, z, noise)


def seconds(function, *arguments):
    start = time.process_time()
    function(*arguments)
    return round(time.process_time() - start, 2)


def dense_network(nodes=50, parents=10):
    """Return a linear Gaussian network in which each node has the `parents` before it."""
    rng, cpds = np.random.default_rng(0), []
    for node in range(nodes):
        given = range(max(node - parents, 0), node)
        cpds.append(GaussianCPD(node, rng.normal(0, 0.25, 1 + len(given)), 1, given))
    model = HybridBayesianNetwork([(parent, cpd.variable) for cpd in cpds for parent in cpd.evidence])
    model.add_cpds(*cpds)
    return model


if __name__ == "__main__":
    shift = {"x": lambda x: x + 0.5}
    print("Mean absolute error of a counterfactual, in standard deviations of y; three seeds of 5,000 rows")
    for name, equation in EQUATIONS.items():
        errors = []
        for seed in range(3):
            model = HybridBayesianNetwork(EDGES).fit(simulated(equation, 5000, seed)[0])
            rows, truth = simulated(equation, 2000, 100 + seed)
            found = model.counterfactual(rows, shift)["y"]
            errors.append(np.abs([found - truth, rows["y"] - truth]).mean(axis=1) / rows["y"].std())
        print("{}: {:.3f}, of a true change of {:.3f}".format(name, *np.mean(errors, axis=0)))
    for count in 10_000, 100_000:
        rows = simulated(equation, count, 200)[0]
        print(f"counterfactual of {count:,} rows: {seconds(model.counterfactual, rows, shift)} s")
    written = dense_network()
    print(f"summary of 50 Gaussians with 10 parents: {seconds(written.summary)} s")
    learned = HybridBayesianNetwork(written.edges).fit(written.simulate(500, seed=0))
    print(f"summary of the same graph, learned: {seconds(learned.summary)} s")
