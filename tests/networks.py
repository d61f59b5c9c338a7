"""Random hybrid networks of spline tables, and their posteriors by brute force."""

from itertools import combinations

import numpy as np
import pandas as pd
from pgmpy.factors.discrete import TabularCPD
from pgmpy.models import DiscreteBayesianNetwork
from scipy.interpolate import BSpline

from pgmpy_motbf import HybridBayesianNetwork, MoTBFCPD
from pgmpy_motbf.bases import REAL, Splines, States
from pgmpy_motbf.engine import Hidden, Term, Total, index_axis

LOOP = {"A": "", "x": "A", "y": "xA", "z": "xy", "B": "z"}


def random_splines(rng, cells=3, degree=2, recording=REAL, domain=(0.0, 1.0)):
    steps = np.cumsum(np.append(0.0, rng.uniform(0.5, 1.5, cells)))
    return Splines(np.interp(steps, steps[[0, -1]], domain), degree, recording=recording)


def conditional(variables, axes, coefs):
    """Scale non-negative coefficients into the distribution of the first variable."""
    return Term(tuple(variables), tuple(axes), coefs / np.tensordot(axes[0].integrals, coefs, 1))


def random_term(rng, variables, axes):
    return conditional(variables, axes, rng.gamma(0.5, size=[axis.size for axis in axes]) + 1e-3)


def network_of(terms_by_node, **settings):
    """Build the network whose CPDs have these terms."""
    model = HybridBayesianNetwork(**settings)
    model.add_nodes_from(terms_by_node)
    cpds = [MoTBFCPD(node, terms) for node, terms in terms_by_node.items()]
    model.add_edges_from((parent, cpd.variable) for cpd in cpds for parent in cpd.evidence)
    model.add_cpds(*(cpd if cpd.domains else _table(cpd) for cpd in cpds))
    return model


def _table(cpd):
    card, *cards = cpd.values.shape
    return TabularCPD(cpd.variable, card, cpd.values.reshape(card, -1), cpd.evidence, cards, cpd.state_names)


def random_network(seed, graph, recordings=None, cells=3, degree=2, **settings):
    """Build a network from each node's parents. Nodes named in capitals are discrete."""
    rng = np.random.default_rng(seed)
    axes = {
        node: States(["low", "mid", "high"][: rng.integers(2, 4)])
        if node.isupper()
        else random_splines(rng, cells, degree, (recordings or {}).get(node, REAL))
        for node in graph
    }
    families = {node: [node, *parents] for node, parents in graph.items()}
    return network_of(
        {node: [random_term(rng, family, [axes[v] for v in family])] for node, family in families.items()},
        **settings,
    )


def design(axis, x):
    """Evaluate an axis with SciPy alone, as a (point, function) matrix."""
    if isinstance(axis, States):
        return np.eye(axis.size)[np.asarray(x, dtype=int)]
    x, atoms = np.asarray(x, dtype=float), np.array(axis.recording.atoms)
    smooth = BSpline.design_matrix(np.clip(x, *axis.knots[[0, -1]]), axis.padded, axis.degree).toarray()
    hits = x[:, None] == atoms
    return np.hstack([smooth * ((x >= axis.lower) & (x <= axis.upper) & ~hits.any(axis=1))[:, None], hits])


class BruteForce:
    """The product of terms on a full grid of Gauss nodes, states and hidden indices.

    `points` fixes variables, and `cuts` adds edges, such as the ends of an interval.
    """

    def __init__(self, terms, points=None, cuts=None, order=6):
        points, axes = points or {}, {}
        for term in terms:
            for variable, axis in zip(term.variables, term.axes):
                axes.setdefault(variable, []).append(axis)
        self.nodes, self.weights = {}, {}
        for variable, bases in axes.items():
            if variable in points:
                x, w = np.array([points[variable]]), np.ones(1)
            elif isinstance(bases[0], States):
                x, w = np.arange(bases[0].size), np.ones(bases[0].size)
            else:
                edges = np.unique(np.concatenate([*(a.edges for a in bases), (cuts or {}).get(variable, [])]))
                t, share = np.polynomial.legendre.leggauss(order)
                half, atoms = np.diff(edges)[:, None] / 2, bases[0].recording.atoms
                x = np.append(edges[:-1, None] + half * (t + 1), atoms)
                w = np.append(half * share, np.ones(len(atoms)))
            self.nodes[variable], self.weights[variable] = x, w
        self.numbers = {variable: number for number, variable in enumerate(axes)}
        self.operands = []
        for term in terms:
            self.times(term.variables, self._values(term))
        for variable, weights in self.weights.items():
            self.times([variable], weights)

    def _values(self, term):
        if not isinstance(term, Term):
            *inputs, output = np.indices([axis.size for axis in term.axes])
            return (sum(inputs) == output).astype(float)
        values = term.coefs
        for variable, axis in zip(term.variables, term.axes):
            values = np.tensordot(values, design(axis, self.nodes[variable]), (0, 1))
        return values

    @classmethod
    def of(cls, model, evidence=None, without=(), **options):
        """Take a network with the CPDs of `without` left out, given states and numbers."""
        network = model._network()
        points = {
            v: model.states[v].index(value) if v in model.states else value
            for v, value in (evidence or {}).items()
        }
        return cls(network.terms_of(node for node in model if node not in without), points, **options)

    def times(self, variables, values):
        self.operands += [np.asarray(values, dtype=float), [self.numbers[v] for v in variables]]
        return self

    def masses(self, *variables):
        return np.einsum(*self.operands, [self.numbers[v] for v in variables], optimize=("greedy", 1e7))

    def posterior(self, *variables):
        masses = self.masses(*variables)
        return masses / masses.sum()

    def mean(self, variable, power=1):
        return self.posterior(variable) @ self.nodes[variable] ** power

    def cov(self, first, second):
        product = self.nodes[first] @ self.posterior(first, second) @ self.nodes[second]
        return product - self.mean(first) * self.mean(second)


def bell_term(variables, axis, slope, sd):
    """Return a child that is close to normal around `slope` times the sum of its parents."""
    child, *parents = np.meshgrid(*[axis.greville] * len(variables), indexing="ij", sparse=True)
    return conditional(
        variables, [axis] * len(variables), np.exp(-0.5 * ((child - slope * sum(parents)) / sd) ** 2)
    )


def sum_network():
    """Return a network in which y depends on a, b and c through a sum of hidden indices."""
    rng = np.random.default_rng(0)
    axes = {name: random_splines(rng, 2) for name in "abcy"}
    sizes = {Hidden("y", number): size for number, size in enumerate([3, 2, 4])}
    total = Total.of(sizes, Hidden("y", 3))
    links = [random_term(rng, [h, v], [index_axis(sizes[h]), axes[v]]) for h, v in zip(sizes, "abc")]
    terms = {"y": [*links, total, random_term(rng, ["y", Hidden("y", 3)], [axes["y"], total.axes[-1]])]}
    for family in "a", "ba", "c":
        terms[family[0]] = [random_term(rng, family, [axes[v] for v in family])]
    return network_of(terms)


def gaussian_network(families, slope=0.7, sd=0.7, cells=40, **settings):
    """Return a network close to a linear Gaussian one, and its covariance as a DataFrame."""
    axis, names = Splines(np.linspace(-7, 7, cells + 1), 3), list(families)
    model = network_of({v: [bell_term([v, *families[v]], axis, slope, sd)] for v in names}, **settings)
    weights = np.array([[slope * (parent in families[v]) for parent in names] for v in names])
    # A cubic B-spline adds a third of the squared cell width to a variance, for the child and each parent.
    noise = sd**2 + (1 + (weights**2).sum(axis=1)) * (14 / cells) ** 2 / 3
    mixing = np.linalg.inv(np.eye(len(names)) - weights)
    return model, pd.DataFrame(mixing * noise @ mixing.T, names, names)


def grid_network(side, cells=6):
    """Return a square of nodes, each the child of those above it and to its left: too wide to be exact."""
    axis = Splines(np.linspace(-4, 4, cells + 1), 2)
    names = {(i, j): f"x{i}_{j}" for i in range(side) for j in range(side)}
    families = [
        [v, *(names[at] for at in [(i - 1, j), (i, j - 1)] if at in names)] for (i, j), v in names.items()
    ]
    return network_of({family[0]: [bell_term(family, axis, 0.4, 0.8)] for family in families})


def discrete_network(seed):
    """Return one of pgmpy's random networks, and its nodes in a random order."""
    rng, names = np.random.default_rng(seed), list("ABCDEF")
    model = DiscreteBayesianNetwork(ebunch=[(a, b) for a, b in combinations(names, 2) if rng.random() < 0.5])
    model.add_nodes_from(names)
    cards = dict(zip(names, rng.integers(2, 4, len(names)).tolist()))
    for node in names:
        parents = list(model.predecessors(node))
        values = rng.dirichlet(np.ones(cards[node]), int(np.prod([cards[v] for v in parents]))).T
        states = {v: list("pqr"[: cards[v]]) for v in [node, *parents]}
        model.add_cpds(TabularCPD(node, cards[node], values, parents, [cards[v] for v in parents], states))
    return model, rng.permutation(names).tolist()
