"""The default learner on twelve real tables: ``python benchmarks/tables.py``."""

import numpy as np
import pandas as pd
from measure import show, timed
from suite import SPECS, load

from pgmpy_motbf import HybridBayesianNetwork, VariableElimination


def fit_and_score(edges, train, test):
    model = HybridBayesianNetwork(edges).fit(train)
    return model, model.score_samples(test)


def coverage(model, test):
    """Return the share of values inside their central 90% interval given the rest of their row."""
    inside = []
    for node in model.domains:
        lower, upper = model.predict_interval(test.drop(columns=node), show_progress=False).to_numpy().T
        inside.append((lower <= test[node]) & (test[node] <= upper))
    return np.mean(inside)


def query_times(model, test):
    """Time a first query of each node, with none, a quarter, a half and all of the others observed."""
    inference, rng, times = VariableElimination(model), np.random.default_rng(0), []
    for target in model:
        for share in 0, 0.25, 0.5, 1:
            row = test.iloc[rng.integers(len(test))]
            evidence = {node: row[node] for node in model if node != target and rng.random() < share}
            times.append(timed(inference.query, [target], evidence)[1])
    return times


def main():
    rows = []
    for name, spec in SPECS.items():
        train, test, edges = load(spec)
        (model, scores), seconds = timed(fit_and_score, edges, train, test)
        peers, times = spec["peer_log_likelihood"], query_times(model, test)
        rows.append(
            {
                "table": name,
                "rows": spec["rows"],
                "log-likelihood": f"{scores.mean():.3f}",
                "best peer": max(peers, key=peers.get),
                "gain": scores.mean() - max(peers.values()),
                "zero rows": np.isneginf(scores).sum(),
                "90% coverage": coverage(model, test[:2000]),
                "seconds": seconds,
                "median query ms": 1e3 * np.median(times),
                "worst query ms": 1e3 * max(times),
            }
        )
    show("Held-out rows, nats a row", rows)
    table = pd.DataFrame(rows)
    print(
        f"\nGain: mean {table.gain.mean():.3f}, median {table.gain.median():.3f}. {table.seconds.sum():.1f} s in all."
    )


if __name__ == "__main__":
    main()
