"""One row of the table of operations: our time and memory, and a peer's time in the same run."""

import numpy as np
import pyagrum as gum
from measure import measured, typical

ROWS = []


def race(operation, size, ours, peers=None, accuracy=None):
    """Time `ours` and each of `peers`, by name; `accuracy` describes our result beside a peer's."""
    result, seconds, peak = measured(ours)
    row = {"operation": operation, "size": size, "ms": 1e3 * seconds, "MB": peak / 1e6}
    for name, theirs in (peers or {"": None}).items():
        rival, slow = typical(theirs) if theirs else (None, np.nan)
        note = accuracy(result, rival) if accuracy else ""
        ROWS.append(row | {"peer": name, "peer ms": 1e3 * slow, "speed-up": slow / seconds, "accuracy": note})
    return result


def within(first, second):
    return f"within {np.abs(np.subtract(first, second)).max():.0e}"


def as_pyagrum(stock):
    """Return a discrete pgmpy network as pyAgrum's."""
    network = gum.BayesNet()
    for node, states in stock.states.items():
        network.add(gum.LabelizedVariable(node, node, [str(state) for state in states]))
    for edge in stock.edges:
        network.addArc(*edge)
    for cpd in stock.cpds:
        table = network.cpt(cpd.variable)
        table[:] = cpd.values.transpose([cpd.variables.index(name) for name in reversed(table.names)]).copy()
    return network


def agrum_posteriors(network, targets, evidence):
    engine = gum.LazyPropagation(network)
    engine.setNumberOfThreads(1)
    engine.setEvidence({name: str(state) for name, state in evidence.items()})
    engine.setTargets(set(targets))
    return [engine.posterior(target).toarray() for target in targets]
