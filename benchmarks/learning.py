"""The default learner with many parents, past the data and at scale: ``python benchmarks/learning.py``."""

import resource
import warnings

import numpy as np
import pandas as pd
from measure import show, timed
from scipy import stats
from sklearn import datasets
from sklearn.linear_model import LinearRegression, LogisticRegressionCV
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from pgmpy_motbf import HybridBayesianNetwork, VariableElimination, learn_conditional


def many_parents(count, noise):
    rng = np.random.default_rng(count)
    parents = rng.normal(size=(7000, count))
    data = pd.DataFrame(parents).assign(y=parents @ rng.uniform(-1, 1, count) + noise * rng.normal(size=7000))
    cpd, seconds = timed(learn_conditional, data[:2000], "y", range(count))
    errors = data.y - LinearRegression().fit(parents[:2000], data.y[:2000]).predict(parents)
    peer = stats.norm.logpdf(errors[2000:], scale=errors[:2000].std()).mean()
    return {
        "parents": count,
        "noise": noise,
        "gain": cpd.logpdf(data[2000:]).mean() - peer,
        "seconds": seconds,
    }


def classes(name, features, labels):
    data, folds = pd.DataFrame(features).assign(y=labels), []
    for train, test in StratifiedKFold(5, shuffle=True, random_state=0).split(features, labels):
        cpd, seconds = timed(learn_conditional, data.iloc[train], "y", range(features.shape[1]))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            peer = make_pipeline(
                StandardScaler(), LogisticRegressionCV(scoring="neg_log_loss", max_iter=1000)
            )
            chances = peer.fit(features[train], labels[train]).predict_proba(features[test])
        folds.append([-cpd.logpdf(data.iloc[test]).mean(), log_loss(labels[test], chances), seconds])
    return {"data": name, **dict(zip(["ours", "logistic regression", "seconds"], np.mean(folds, axis=0)))}


def past_the_data(noise):
    """Return the worst of ten samples of 400 rows: posterior means to two sd past the data, and spreads."""
    worst, sd = [], np.hypot(1, noise)
    for seed in range(100, 110):
        z, error = np.random.default_rng(seed).normal(size=(2, 400))
        x = z + noise * error
        model = HybridBayesianNetwork([("z", "x")]).fit(pd.DataFrame({"z": z, "x": x}))
        zs, xs = (
            np.linspace(z.min() - 2, z.max() + 2, 80),
            np.linspace(x.min() - 2 * sd, x.max() + 2 * sd, 80),
        )
        forward, backward = model.predict(pd.DataFrame({"z": zs})).x, model.predict(pd.DataFrame({"x": xs})).z
        spreads = np.array(
            [VariableElimination(model).query(["x"], {"z": at}).std() for at in (-2.0, 0.0, 2.0)]
        )
        falls = not (forward.is_monotonic_increasing and backward.is_monotonic_increasing)
        worst.append(
            [
                abs(spreads / noise - 1).max(),
                abs(forward - zs).max() / sd,
                abs(backward - xs / sd**2).max(),
                falls,
            ]
        )
    return {
        "noise": noise,
        **dict(zip(["sd error", "E[x|z] error", "E[z|x] error", "not monotone"], np.max(worst, axis=0))),
    }


def sparse_network(nodes, rows):
    """Return the edges of a random network, a fifth of it discrete and the rest non-linear, and its rows."""
    rng, edges, columns = np.random.default_rng(0), [], {}
    for node in range(nodes):
        parents = rng.choice(node, min(node, rng.integers(1, 3)), replace=False).tolist() if node else []
        edges += [(parent, node) for parent in parents]
        signal = sum(rng.normal() * np.tanh(columns[parent]) for parent in parents) + 0.3 * rng.standard_t(
            6, rows
        )
        columns[node] = (signal > 0) * 1 if node % 5 == 4 else signal
    return edges, pd.DataFrame(columns)


def at_scale(nodes, rows):
    edges, data = sparse_network(nodes, rows)
    seconds = timed(HybridBayesianNetwork(edges).fit, data)[1]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return {"nodes": nodes, "rows": rows, "seconds": seconds, "peak GB so far": peak}


def main():
    cases = (4, 0.1), (12, 1.0), (12, 0.2), (30, 1.0)
    show(
        "Linear-Gaussian truth, 2,000 rows: nats a row over linear regression",
        [many_parents(*case) for case in cases],
    )
    rng = np.random.default_rng(0)
    square, wide = rng.uniform(-1, 1, (1000, 2)), rng.normal(size=(3000, 20))
    sets = {
        "breast cancer": datasets.load_breast_cancer(return_X_y=True),
        "wine": datasets.load_wine(return_X_y=True),
        "two moons": datasets.make_moons(600, noise=0.2, random_state=0),
        "exclusive-or": (square, (square.prod(axis=1) > 0) * 1),
        "10 classes, 20 parents": (
            wide,
            (0.6 * wide @ rng.normal(size=(20, 10)) + rng.gumbel(size=(3000, 10))).argmax(axis=1),
        ),
    }
    show(
        "A class given all columns: cross-validated log-loss",
        [classes(name, *data) for name, data in sets.items()],
    )
    show("x = z + noise: errors in marginal sd", [past_the_data(noise) for noise in (0.03, 0.1, 0.3, 1.0)])
    sizes = (10, 100_000), (10, 1_000_000), (150, 3000), (1500, 3000)
    show("Fitting on one core", [at_scale(*size) for size in sizes])


if __name__ == "__main__":
    main()
