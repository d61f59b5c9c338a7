"""Linear-Gaussian models: bnlearn's four networks beside pgmpy's `predict`, and long Kalman filters.

Run ``python -m benchmarks.linear_gaussian``. An error is the larger of the mean's and the sd's, in posterior sd.
Every query has a new target and new observed nodes. Ours gives one node's mean; pgmpy's gives those of all the rest.
"""

from importlib.resources import files

import numpy as np
import pandas as pd
from pgmpy.factors.continuous import LinearGaussianCPD
from pgmpy.models import LinearGaussianBayesianNetwork

from benchmarks.classic_networks import build
from benchmarks.measure import show, timed
from benchmarks.textbook_tools import gaussian_posterior, numbered
from pgmpy_motbf import HybridBayesianNetwork, VariableElimination

NETWORKS = ("ecoli70", "magic-niab", "magic-irri", "arth150")
QUERIES = 30
# The local level model of the Nile's flow.
START_VARIANCE, STEP_VARIANCE, NOISE_VARIANCE = 1e7, 1469.1, 15099.0


def means_and_loadings(model):
    """Return m and L such that the nodes are m + L @ standard normals; pgmpy rounds its own joint covariance."""
    nodes = list(model)
    slopes, intercepts, noise_sd = (
        np.zeros((len(nodes), len(nodes))),
        np.zeros(len(nodes)),
        np.zeros(len(nodes)),
    )
    for cpd in model.cpds:
        row = nodes.index(cpd.variable)
        intercepts[row], noise_sd[row] = cpd.beta[0], cpd.std
        slopes[row, [nodes.index(parent) for parent in cpd.evidence]] = cpd.beta[1:]
    total_effects = np.linalg.inv(np.eye(len(nodes)) - slopes)
    return total_effects @ intercepts, total_effects * noise_sd


def posterior_mean(inference, target, evidence):
    """Return the posterior with its mean, so that both are timed."""
    posterior = inference.query([target], evidence, show_progress=False)
    return posterior, posterior.mean()


def error_in_sd(posterior, mean, sd):
    return max(abs(posterior.mean() - mean), abs(posterior.std() - sd)) / sd


def compare(name, rng):
    """Yield a row for queries with five nodes observed, and one for half of them."""
    stock = LinearGaussianBayesianNetwork.load(
        str(files("pgmpy") / "utils" / "example_models" / f"{name}.json")
    )
    nodes, (means, loadings) = list(stock), means_and_loadings(stock)
    inference = VariableElimination(HybridBayesianNetwork.from_pgmpy(stock))
    for count in (5, len(nodes) // 2):
        errors, ours, theirs = [], [], []
        for _ in range(QUERIES):
            deviations = loadings @ rng.normal(size=len(nodes))
            target, *seen = rng.choice(len(nodes), count + 1, replace=False)
            evidence = {nodes[i]: means[i] + deviations[i] for i in seen}
            exact = gaussian_posterior(loadings @ loadings.T, target, {i: deviations[i] for i in seen})
            (posterior, _), seconds = timed(posterior_mean, inference, nodes[target], evidence)
            errors.append(error_in_sd(posterior, means[target] + exact["mean"], exact["sd"]))
            ours.append(seconds)
            theirs.append(timed(stock.predict, pd.DataFrame([evidence]))[1])
        yield {
            "network": name,
            "observed": count,
            "worst error": np.max(errors),
            "median ms": 1e3 * np.median(ours),
            "worst ms": 1e3 * max(ours),
            "pgmpy's median ms": 1e3 * np.median(theirs),
            "times as fast": np.median(theirs) / np.median(ours),
        }


def kalman_filter(series):
    """Return the mean and sd of the last level."""
    mean, predicted_variance = 0.0, START_VARIANCE
    for value in series:
        gain = predicted_variance / (predicted_variance + NOISE_VARIANCE)
        mean, variance = mean + gain * (value - mean), gain * NOISE_VARIANCE
        predicted_variance = variance + STEP_VARIANCE
    return mean, np.sqrt(variance)


def filtering(steps, rng):
    """Yield a row for the first query of a new model, which includes its check, and one for a later series."""
    model = build(
        LinearGaussianCPD("x0", [0], START_VARIANCE**0.5),
        *(LinearGaussianCPD(f"x{t}", [0, 1], STEP_VARIANCE**0.5, [f"x{t - 1}"]) for t in range(1, steps)),
        *(LinearGaussianCPD(f"y{t}", [0, 1], NOISE_VARIANCE**0.5, [f"x{t}"]) for t in range(steps)),
    )
    inference, check_seconds = timed(VariableElimination, model)
    for query, set_up in (("first", check_seconds), ("later", 0)):
        series = rng.normal(1100 + rng.normal(0, STEP_VARIANCE**0.5, steps).cumsum(), NOISE_VARIANCE**0.5)
        (posterior, _), seconds = timed(posterior_mean, inference, f"x{steps - 1}", numbered("y", series))
        exact, plain_seconds = timed(kalman_filter, series)
        yield {
            "steps": steps,
            "query": query,
            "error": error_in_sd(posterior, *exact),
            "ms": 1e3 * (set_up + seconds),
            "plain filter's ms": 1e3 * plain_seconds,
        }


def main():
    rng = np.random.default_rng(0)
    show(f"{QUERIES} queries a row", [row for name in NETWORKS for row in compare(name, rng)])
    show("Kalman filter with a vague start", [row for steps in (100, 1000) for row in filtering(steps, rng)])


if __name__ == "__main__":
    main()
