"""Hand-written networks with known answers, at default settings.

Run ``python benchmarks/classic_networks.py``. Errors are absolute for probabilities, in posterior sd for
means, and relative for variances. The tests hold the package to the same cases.
"""

import time
from itertools import pairwise

import numpy as np
from hmmlearn.hmm import GaussianHMM
from pgmpy.factors.continuous import LinearGaussianCPD
from pgmpy.factors.discrete import TabularCPD
from pgmpy.inference import BeliefPropagation, VariableElimination
from scipy import integrate, stats
from scipy.special import expit

from pgmpy_motbf import DeterministicCPD, DistributionCPD, HybridBayesianNetwork


def build(*cpds, **settings):
    """Return the network that these CPDs imply."""
    model = HybridBayesianNetwork(**settings)
    model.add_nodes_from([cpd.variable for cpd in cpds])
    model.add_edges_from([(parent, cpd.variable) for cpd in cpds for parent in cpd.variables[1:]])
    model.add_cpds(*cpds)
    return model


def root(variable, **probabilities):
    table = [[p] for p in probabilities.values()]
    return TabularCPD(variable, len(table), table, state_names={variable: list(probabilities)})


def normal(mean, variance):
    return stats.norm(mean, np.sqrt(variance))


def chain():
    """Return a model and its cases: evidence, and for some nodes P(first state) or (mean, variance)."""
    model = build(
        LinearGaussianCPD("X", [0], 1),
        LinearGaussianCPD("Y", [0, 1], 1, ["X"]),
        LinearGaussianCPD("Z", [0, 1], 1, ["Y"]),
    )
    return model, [({"Z": 1.5}, {"X": (0.5, 2 / 3), "Y": (1, 2 / 3)})]


def crop():
    """The network of Binder et al. (1997); the answers are by Gauss-Hermite quadrature."""
    model = build(
        root("S", yes=0.3, no=0.7),
        DistributionCPD("C", normal(5, 1)),
        DistributionCPD("P", lambda p: normal((10 if p["S"] == "yes" else 20) - p["C"], 1), ["S", "C"]),
        DistributionCPD("B", lambda p: stats.bernoulli(expit(5 - p["P"])), ["P"]),
    )
    return model, [
        ({}, {"S": 0.3, "B": 0.84991369, "C": (5, 1), "P": (12, 23)}),
        ({"B": 1}, {"S": 0.9994249, "C": (5.3635275, 0.8684212), "P": (4.2786955, 1.5165382)}),
        ({"B": 0}, {"S": 0.1764885, "C": (4.9358046, 0.9957777), "P": (13.3635056, 14.4065762)}),
        ({"P": 10}, {"S": 0.3, "C": (6, 5.75)}),
    ]


def incinerator():
    """The network of Lauritzen (1992); the answers are Hugin's."""
    leak = {"intact": ([-3.9, -3.2], 2e-5), "defective": ([-0.4, -0.5], 1e-4)}
    dust = {"stable": [(6.5, 0.03), (6.0, 0.04)], "unstable": [(7.5, 0.1), (7.0, 0.1)]}

    def efficiency(p):
        means, variance = leak[p["F"]]
        return normal(means[p["W"] == "household"], variance)

    def emission(p):
        mean, variance = dust[p["B"]][p["W"] == "household"]
        return normal(mean + p["E"], variance)

    model = build(
        root("B", stable=0.85, unstable=0.15),
        root("F", intact=0.95, defective=0.05),
        root("W", industrial=2 / 7, household=5 / 7),
        DistributionCPD("E", efficiency, ["F", "W"]),
        DistributionCPD("D", emission, ["B", "W", "E"]),
        DistributionCPD("C", lambda p: normal(-2, 0.1) if p["B"] == "stable" else normal(-1, 0.3), ["B"]),
        LinearGaussianCPD("L", [3, -0.5], 0.5, ["D"]),
        DistributionCPD(
            "Min", lambda p: normal(0.5, 0.01) if p["W"] == "industrial" else normal(-0.5, 0.005), ["W"]
        ),
        LinearGaussianCPD("Mout", [0, 1, 1], np.sqrt(0.002), ["D", "Min"]),
    )
    answers = {
        "B": 0.01225276,
        "F": 0.99952627,
        "E": (-3.8983382, 0.0058195),
        "D": (3.6076666, 0.1061789),
        "Mout": (4.1076666, 0.1181789),
    }
    return model, [({"W": "industrial", "L": 1.1, "C": -0.9}, answers)]


def errors(model, cases):
    """Return the worst error about each node."""
    worst = {}
    for evidence, answers in cases:
        for node, answer in answers.items():
            found = VariableElimination(model).query([node], evidence)
            if isinstance(answer, tuple):
                error = max(
                    abs(found.mean() - answer[0]) / answer[1] ** 0.5, abs(found.var() / answer[1] - 1)
                )
            else:
                error = abs(found.values[0] - answer)
            worst[node] = max(worst.get(node, 0.0), error)
    return worst


def hidden_markov(steps):
    """Return the errors of an unrolled model against hmmlearn."""
    peer = GaussianHMM(3)
    peer.startprob_ = np.array([0.5, 0.3, 0.2])
    peer.transmat_ = np.array([[0.9, 0.07, 0.03], [0.1, 0.8, 0.1], [0.05, 0.15, 0.8]])
    means, sds = [-2.0, 0.0, 3.0], [1.0, 0.7, 1.5]
    peer.means_, peer.covars_ = np.array(means)[:, None], np.square(sds)[:, None]
    peer.n_features = 1
    series = peer.sample(steps, random_state=0)[0]
    emissions = [stats.norm(mean, sd) for mean, sd in zip(means, sds)]
    states = [f"s{t}" for t in range(steps)]
    model = build(
        TabularCPD(states[0], 3, peer.startprob_[:, None]),
        *(TabularCPD(now, 3, peer.transmat_.T, [last], [3]) for last, now in pairwise(states)),
        *(DistributionCPD(f"y{t}", lambda p, s=s: emissions[p[s]], [s]) for t, s in enumerate(states)),
    )
    evidence, inference = {f"y{t}": y for t, (y,) in enumerate(series)}, BeliefPropagation(model)
    smoothed, path = inference.query(states, evidence, joint=False), inference.map_query(states, evidence)
    return {
        "smoothing": np.abs([smoothed[s].values for s in states] - peer.predict_proba(series)).max(),
        "log-likelihood": abs(inference.log_evidence(evidence) - peer.score(series)),
        "wrong steps": np.sum([path[s] for s in states] != peer.decode(series)[1]),
    }


def many_children(count):
    """Return the errors about a Gaussian parent of observed children: drawn from it, and all equal."""
    model = build(
        LinearGaussianCPD("mu", [0], 1),
        *(LinearGaussianCPD(f"y{i}", [0, 1], 1, ["mu"]) for i in range(count)),
    )
    worst = {}
    for name, y in {
        "drawn": np.random.default_rng(0).normal(0.7, 1, count),
        "equal": np.full(count, 0.7),
    }.items():
        evidence = {f"y{i}": value for i, value in enumerate(y)}
        worst[name] = errors(model, [(evidence, {"mu": (y.sum() / (count + 1), 1 / (count + 1))})])["mu"]
    return worst


def overload(scale):
    """Return the errors, against quadrature, about a Weibull strength failing under a lognormal load."""
    load, strength = stats.lognorm(0.25, scale=100), stats.weibull_min(10, scale=scale)
    model = build(
        DistributionCPD("load", load),
        DistributionCPD("strength", strength),
        DeterministicCPD("failure", lambda p: p["load"] > p["strength"], ["load", "strength"]),
    )
    x = np.linspace(10, 1500, 20_001)
    mass, first, second = (integrate.simpson(x**k * load.pdf(x) * strength.cdf(x), x=x) for k in range(3))
    moments = first / mass, second / mass - (first / mass) ** 2
    return {
        "P(failure), relative": abs(model.get_state_probability({"failure": True}) / mass - 1),
        **errors(model, [({"failure": True}, {"load": moments})]),
    }


def exponential_sum(count, chained):
    """Return the relative errors about a sum of exponentials, written as one node or as running totals."""
    terms = [f"x{i}" for i in range(count)]
    totals = [terms[0], *(f"total{i}" for i in range(1, count - 1)), "total"]
    families = zip(totals[1:], zip(totals, terms[1:])) if chained else [("total", terms)]
    model = build(
        *(DistributionCPD(term, stats.expon()) for term in terms),
        *(DeterministicCPD(node, lambda p: sum(p.values()), parents) for node, parents in families),
    )
    inference, q = VariableElimination(model), np.array([0.001, 0.01, 0.1, 0.5, 0.9, 0.99, 0.999])
    return {
        "quantiles": np.abs(inference.query(["total"]).ppf(q) / stats.gamma.ppf(q, count) - 1).max(),
        "a term's mean": abs(inference.query(["x3"], {"total": 1.5 * count}).mean() / 1.5 - 1),
    }


def maximum():
    """Return the error in the distribution function of the larger of two Gaussians."""
    first, second, x = stats.norm(), stats.norm(1, 2), np.linspace(-2, 8, 200)
    model = build(
        DistributionCPD("a", first),
        DistributionCPD("b", second),
        DeterministicCPD("larger", lambda p: np.maximum(p["a"], p["b"]), ["a", "b"]),
    )
    found = VariableElimination(model).query(["larger"]).cdf(x)
    return {"cdf": np.abs(found - first.cdf(x) * second.cdf(x)).max()}


def main():
    cases = {
        "chain": lambda: errors(*chain()),
        "crop": lambda: errors(*crop()),
        "incinerator": lambda: errors(*incinerator()),
        "HMM, 1,000 steps": lambda: hidden_markov(1000),
        "HMM, 4,000 steps": lambda: hidden_markov(4000),
        "1,000 children": lambda: many_children(1000),
        "overload, scale 400": lambda: overload(400),
        "overload, scale 800": lambda: overload(800),
        "20 exponentials": lambda: exponential_sum(20, chained=False),
        "the same as a chain": lambda: exponential_sum(20, chained=True),
        "maximum": maximum,
    }
    for name, case in cases.items():
        start, found = time.process_time(), case()
        shown = ", ".join(f"{what} {error:.1e}" for what, error in found.items())
        print(f"{name:<22}{time.process_time() - start:6.2f} s   {shown}")


if __name__ == "__main__":
    main()
