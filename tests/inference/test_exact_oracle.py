"""Posteriors of small hand-written networks, against sympy's exact integration of the joint."""

import random
from functools import cache, reduce
from operator import mul

import pandas as pd
import pytest
import sympy as sp
from pgmpy.factors.discrete import DiscreteFactor
from pgmpy.inference import VariableElimination

from pgmpy_motbf import HybridBayesianNetwork, MoTBFCPD
from tests.sympy_oracle import Exact, declared, random_function, random_points

SPACES = {"x": (-1, 2), "y": (0, 1), "z": (3, 5), "a": ["on", "off"], "b": ["low", "mid", "high"]}
# Each node's parents, and the nodes whose CPDs have exponentials.
NETWORKS = {
    "chain": ({"a": "", "x": "a", "y": "x", "b": "y"}, ""),
    "collider": ({"x": "", "y": "", "a": "xy", "z": "a"}, ""),
    "loop": ({"x": "", "a": "x", "y": "x", "z": "ay"}, ""),
    "triangle": ({"x": "", "y": "x", "z": "xy"}, ""),
    "exponentials": ({"x": "", "a": "x", "y": "x"}, "xay"),
    "mixed bases": ({"b": "", "x": "b", "y": "x"}, "x"),
}


def spaces(names):
    return {name: SPACES[name] for name in names}


def random_density(rng, name, exponential):
    function = random_function(rng, spaces(name), exponential=exponential)
    return function * (1 / function.total())


def random_conditional(rng, name, parents, exponential):
    """Mix two densities of the node, on different partitions, by a weight that depends on its parents."""
    first, second = (random_density(rng, name, exponential) for _ in range(2))
    if not parents:
        return first
    weight = random_function(rng, spaces(parents), exponential=exponential)
    return weight * first + Exact([(box, 1 - share) for box, share in weight.boxes]) * second


@cache
def network(label):
    graph, exponential = NETWORKS[label]
    rng = random.Random(label)
    model = HybridBayesianNetwork([(parent, node) for node, parents in graph.items() for parent in parents])
    conditionals = [random_conditional(rng, node, graph[node], node in exponential) for node in graph]
    for (node, parents), exact in zip(graph.items(), conditionals):
        arguments = declared(spaces(node + parents))
        model.add_cpds(MoTBFCPD.from_sympy(node, exact.expression(), evidence=list(parents), **arguments))
    assert model.check_model()
    return model, conditionals


def posterior(conditionals, targets, evidence):
    factors = [conditional.at(evidence) for conditional in conditionals]
    for name in sorted({name for factor in factors for name in factor.names} - set(targets)):
        joined = reduce(mul, (factor for factor in factors if name in factor.names))
        factors = [*(factor for factor in factors if name not in factor.names), joined.without(name)]
    joint = reduce(mul, factors)
    return joint * (1 / joint.total())


def assert_same(result, exact, rng):
    points = random_points(rng, spaces(exact.names), 5)
    if all(isinstance(SPACES[name], list) for name in exact.names):
        assert isinstance(result, DiscreteFactor)
        found = [result.get_value(**point) for point in points]
    else:
        found = list(result.pdf(pd.DataFrame(points)))
    assert found == pytest.approx([exact.value(point) for point in points], rel=1e-10)


QUERIES = [
    ("chain", "b", ""),
    ("chain", "a", "b"),
    ("chain", "a", "y"),
    ("chain", "x", "ab"),
    ("chain", "ba", "x"),
    ("chain", "ya", "b"),
    ("collider", "x", "z"),
    ("collider", "yx", "a"),
    ("collider", "x", "yz"),
    ("collider", "z", "x"),
    ("loop", "x", "z"),
    ("loop", "a", "z"),
    ("loop", "y", "a"),
    ("loop", "ay", "xz"),
    ("triangle", "y", "z"),
    ("triangle", "xz", "y"),
    ("triangle", "z", "x"),
    ("exponentials", "a", "y"),
    ("exponentials", "x", "ay"),
    ("exponentials", "y", "a"),
    ("mixed bases", "b", "y"),
    ("mixed bases", "xb", "y"),
    ("mixed bases", "y", ""),
]


@pytest.mark.parametrize(("label", "targets", "observed"), QUERIES)
def test_posterior(label, targets, observed):
    model, conditionals = network(label)
    rng = random.Random(label + targets + observed)
    (evidence,) = random_points(rng, spaces(observed), 1)
    result = VariableElimination(model).query(list(targets), evidence=evidence)
    exact = posterior(conditionals, targets, evidence)
    assert_same(result, exact, rng)
    if targets in ("x", "y", "z"):
        lower, upper = SPACES[targets]
        point = rng.uniform(lower, upper)
        assert result.mean() == pytest.approx(float((exact * sp.Symbol(targets)).total()), abs=1e-10)
        assert result.cdf(point) == pytest.approx(
            float(exact.within(targets, lower, point).total()), rel=1e-10
        )


def test_separate_marginals_in_any_elimination_order():
    model, conditionals = network("loop")
    evidence = {"z": 4.25}
    exact = {name: posterior(conditionals, name, evidence) for name in "xa"}
    for order in ("greedy", "MinFill", "MinNeighbors", "MinWeight", "WeightedMinFill", ["y"]):
        results = VariableElimination(model).query(["x", "a"], evidence, elimination_order=order, joint=False)
        for name in "xa":
            assert_same(results[name], exact[name], random.Random(0))
