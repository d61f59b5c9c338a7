"""The operations on hand-written networks, where peers give the exact answer."""

from itertools import count

import numpy as np
import pandas as pd
from pgmpy.factors.continuous import LinearGaussianCPD
from pgmpy.factors.discrete import TabularCPD
from pgmpy.inference import VariableElimination
from pgmpy.models import DiscreteBayesianNetwork, LinearGaussianBayesianNetwork
from race import agrum_posteriors, as_pyagrum, race, within

from pgmpy_motbf import HybridBayesianNetwork


def checked(model):
    model.check_model()
    return model


def star(children):
    stock, names = LinearGaussianBayesianNetwork([("z", f"x{n}") for n in range(children)]), []
    stock.add_cpds(LinearGaussianCPD("z", [0.0], 1.0))
    for name in stock.successors("z"):
        stock.cpds.append(LinearGaussianCPD(name, [0.0, 1.0], 1.0, ["z"]))
        names.append(name)
    seen, size = np.random.default_rng(0).normal(0.5, 1, children), f"{children:,} children"
    model = race("build a Gaussian star", size, lambda: checked(HybridBayesianNetwork.from_pgmpy(stock)))
    inference, row = VariableElimination(model), pd.DataFrame([seen], columns=names)
    race(
        "query its parent again",
        size,
        lambda: inference.query(["z"], dict(zip(names, seen))),
        {"pgmpy, linear Gaussian": lambda: stock.predict(row)},
        lambda ours, _: (
            within(ours.mean() * (children + 1) ** 0.5, seen.sum() / (children + 1) ** 0.5) + " sd"
        ),
    )


def discrete(nodes):
    """A network with no continuous node, each node with two parents among the six before it."""
    rng, names = np.random.default_rng(0), [f"n{at}" for at in range(nodes)]
    stock = DiscreteBayesianNetwork()
    stock.add_nodes_from(names)
    for at, name in enumerate(names):
        parents = rng.choice(names[max(at - 6, 0) : at], min(at, 2), replace=False).tolist()
        stock.add_edges_from([(parent, name) for parent in parents])
        table = rng.dirichlet(np.ones(4), 4 ** len(parents)).T
        stock.add_cpds(TabularCPD(name, 4, table, parents, [4] * len(parents)))
    ours, agrum = VariableElimination(HybridBayesianNetwork.from_pgmpy(stock)), as_pyagrum(stock)
    peer = VariableElimination(stock)

    def asking(ask):
        seeds = count()

        def five_queries():
            picks = np.random.default_rng(next(seeds)).permuted(np.tile(names, (5, 1)), axis=1).tolist()
            return [ask([target], dict.fromkeys(seen[:5], 0)) for target, *seen in picks]

        return five_queries

    peers = {
        "pgmpy": asking(peer.query),
        "pyAgrum": asking(lambda *question: agrum_posteriors(agrum, *question)),
    }
    question = [names[0]], {names[-1]: 0}
    gap = within(ours.query(*question).values, agrum_posteriors(agrum, *question))
    race("five new queries, all discrete", f"{nodes} nodes", asking(ours.query), peers, lambda *_: gap)


def run():
    for size in 100, 1000:
        star(size)
        discrete(size // 5)
