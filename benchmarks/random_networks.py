"""Seeded random networks of distributions and formulas, against plain likelihood weighting.

Run ``python -m benchmarks.random_networks [networks] [first seed] [--draws N]``. The oracle calls the networks' own
functions and SciPy's samplers. Errors are in the units of `diagnostics_`: absolute for a cdf, in posterior sd for a
mean, and relative for an sd and for a state's probability.

The oracle is noisy too. So an answer's *proven* error is the most by which any of its statistics differs from the
oracle's beyond three of the oracle's standard errors, and a reported error *covers* if it is no less than that. This
cannot fault an error below the oracle's noise, so the summary also gives the coverage with no allowance at all, among
the answers whose reported error is above that noise.
"""

import argparse
import warnings
from collections import Counter
from collections.abc import Callable
from functools import reduce
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit

from benchmarks.classic_networks import build
from benchmarks.measure import show, timed
from pgmpy_motbf import DeterministicCPD, DistributionCPD, VariableElimination

DRAWS = 500_000
PILOT_DRAWS = 5_000
QUESTIONS_PER_NETWORK = 2
# Evidence is drawn again if it leaves the oracle less than this share of its draws.
LEAST_EFFECTIVE_SHARE = 0.02
ALLOWED_STANDARD_ERRORS = 3
# The oracle meets rarer states too seldom to give a relative error; theirs is in units of this probability.
RARE = 1e-3
# In posterior sd from the mean: uneven, so that none falls on a point mass.
CDF_POINTS = (-0.83, 0.11, 0.97)
LEVELS = ("low", "middle", "high")


def three_levels(signal, shape):
    low, high = expit(-signal - shape / 4), expit(signal - shape / 4)
    return dict(zip(LEVELS, (low, 1 - low - high, high)))


# Each takes a signal from the parents, of about unit size, and a shape between 2 and 6.
DISTRIBUTIONS = {
    "normal": lambda signal, shape: stats.norm(shape + 2 * signal, shape / 4),
    "lognormal": lambda signal, shape: stats.lognorm(shape / 10, scale=np.exp(np.tanh(signal))),
    "gamma": lambda signal, shape: stats.gamma(shape, scale=0.2 + expit(signal)),
    "beta": lambda signal, shape: stats.beta(1 + 2 * shape * expit(signal), 1 + shape * expit(-signal)),
    "weibull": lambda signal, shape: stats.weibull_min(shape / 2 + 0.2, scale=np.sqrt(1 + signal**2)),
    "uniform": lambda signal, shape: stats.uniform(signal, shape * (0.5 + expit(signal))),
    "student": lambda signal, shape: stats.t(shape + 5, signal, 0.5 + expit(signal)),
    "poisson": lambda signal, shape: stats.poisson(0.2 + 2 * shape * expit(signal)),
    "binomial": lambda signal, shape: stats.binom(round(3 * shape), expit(signal)),
    "bernoulli": lambda signal, shape: stats.bernoulli(expit(2 * signal + shape / 2 - 2)),
    "levels": three_levels,
}
FORMULAS = ("sum", "product", "minimum", "maximum", "clip", "gate", "comparison")
STATES = {"bernoulli": (0, 1), "levels": LEVELS, "comparison": (False, True)}


class Node(NamedTuple):
    name: str
    kind: str
    parents: list
    function: Callable

    @property
    def states(self):
        """Empty for a number."""
        return STATES.get(self.kind, ())

    def cpd(self):
        kind = DeterministicCPD if self.kind in FORMULAS else DistributionCPD
        return kind(self.name, self.function, [parent.name for parent in self.parents])


def groups(node, columns, size):
    """Yield the rows in which the discrete parents have each joint state, and the function's result there."""
    discrete = [parent for parent in node.parents if parent.states]
    for codes in product(*(range(len(parent.states)) for parent in discrete)):
        chosen = np.ones(size, bool)
        for parent, code in zip(discrete, codes):
            chosen &= columns[parent.name] == code
        rows = np.flatnonzero(chosen)
        values = {parent.name: columns[parent.name][rows] for parent in node.parents}
        values.update({parent.name: parent.states[code] for parent, code in zip(discrete, codes)})
        yield rows, node.function(values)


def draw(law, size, rng):
    if isinstance(law, dict):
        uniform = rng.random(size)
        return sum(uniform > bound for bound in np.cumsum(list(law.values()), axis=0)[:-1])
    return law.rvs(size, random_state=rng)


def likelihood_weighting(nodes, evidence, size, rng):
    """Return each node's draws, with states as their positions, and the weights of the rows."""
    columns, weights = {}, np.ones(size)
    for node in nodes:
        column, seen = np.empty(size), evidence.get(node.name)
        for rows, result in groups(node, columns, size):
            if node.kind in FORMULAS:
                column[rows] = result
            elif seen is None or node.states or isinstance(seen, pd.Interval):
                column[rows] = draw(result, len(rows), rng)
            else:
                column[rows] = seen
                weights[rows] *= result.pmf(seen) if hasattr(result, "pmf") else result.pdf(seen)
        if isinstance(seen, pd.Interval):
            weights *= (seen.left < column) & (column <= seen.right)
        elif seen is not None and node.states:
            weights *= column == node.states.index(seen)
        columns[node.name] = column
    return columns, weights


def pick(items, count, rng):
    return [items[i] for i in rng.permutation(len(items))[:count]]


def random_distribution(name, earlier, pilot, rng):
    """Return a node whose parameters follow a weighted sum of its standardised parents."""
    kind, shape = str(rng.choice(list(DISTRIBUTIONS))), round(rng.uniform(2, 6), 1)
    parents = pick(earlier, rng.choice(4, p=[0.2, 0.4, 0.3, 0.1]), rng)
    offsets, lines = {}, {}
    for parent in parents:
        if parent.states:
            offsets[parent.name] = dict(zip(parent.states, rng.uniform(-1, 1, len(parent.states))))
        else:
            slope = rng.choice([-1, 1]) * rng.uniform(0.3, 1)
            lines[parent.name] = slope / (pilot[parent.name].std() or 1), pilot[parent.name].mean()

    def distribution(values):
        signal = sum(offset[values[parent]] for parent, offset in offsets.items())
        signal += sum(slope * (values[parent] - centre) for parent, (slope, centre) in lines.items())
        return DISTRIBUTIONS[kind](signal, shape)

    return Node(name, kind, parents, distribution)


def random_formula(name, earlier, pilot, rng):
    """Return a formula of earlier nodes, of which at least two are numbers."""
    switches = [node for node in earlier if node.states]
    kind = str(rng.choice([kind for kind in FORMULAS if kind != "gate" or switches]))
    count = {"clip": 1, "gate": 2, "comparison": 2, "product": 2}.get(kind, rng.integers(2, 4))
    parents = pick([node for node in earlier if not node.states], count, rng)
    names, signs = [parent.name for parent in parents], rng.choice([-1, 1, 1], len(parents))
    low, high = np.quantile(pilot[names[0]], [0.25, 0.85]).round(2)
    margin = np.median(pilot[names[0]] - pilot[names[-1]]).round(1)
    if kind == "gate":
        parents += pick(switches, 1, rng)
    switch = parents[-1]

    def formula(values):
        inputs = [values[parent] for parent in names]
        match kind:
            case "sum":
                return sum(sign * value for sign, value in zip(signs, inputs))
            case "product":
                return inputs[0] * inputs[1]
            case "minimum":
                return reduce(np.minimum, inputs)
            case "maximum":
                return reduce(np.maximum, inputs)
            case "clip":
                return np.clip(inputs[0], low, high)
            case "gate":
                return inputs[0] if values[switch.name] == switch.states[0] else inputs[1]
            case "comparison":
                return inputs[0] > inputs[1] + margin

    return Node(name, kind, parents, formula)


def random_network(rng):
    """Return four to nine nodes, parents first."""
    nodes = []
    for position in range(rng.integers(4, 10)):
        pilot, _ = likelihood_weighting(nodes, {}, PILOT_DRAWS, rng)
        numbers = sum(not node.states for node in nodes)
        make = random_formula if numbers >= 2 and rng.random() < 0.5 else random_distribution
        nodes.append(make(f"x{position}", nodes, pilot, rng))
    return nodes


def random_finding(node, column, rng):
    """Return a state, a point or an interval, taken from the first of a node's draws."""
    if node.states:
        return node.states[int(column[0])]
    if node.kind not in FORMULAS and rng.random() < 0.6:
        return round(float(column[0]), 3)
    left, right = (round(float(column[0] + side * column.std()), 2) for side in (-0.4, 0.4))
    bounds = [(left, right), (left, np.inf), (-np.inf, right)]
    return pd.Interval(*bounds[rng.integers(len(bounds))])


def random_question(nodes, rng):
    """Return a target that is not certain, and up to three findings that the oracle can weigh."""
    while True:
        target, *observed = pick(nodes, 1 + rng.integers(4), rng)
        prior, _ = likelihood_weighting(nodes, {}, PILOT_DRAWS, rng)
        evidence = {node.name: random_finding(node, prior[node.name], rng) for node in observed}
        columns, weights = likelihood_weighting(nodes, evidence, PILOT_DRAWS, rng)
        enough = weights.sum() ** 2 > LEAST_EFFECTIVE_SHARE * PILOT_DRAWS * (weights @ weights)
        if enough and np.ptp(columns[target.name][weights > 0]) > 1e-9:
            return target, evidence


def random_case(seed):
    """Return a network's nodes and its questions."""
    rng = np.random.default_rng(seed)
    nodes = random_network(rng)
    return nodes, [random_question(nodes, rng) for _ in range(QUESTIONS_PER_NETWORK)]


def oracle(nodes, target, evidence, draws, rng):
    """Return the points for a cdf, and for each statistic its estimate, standard error and unit."""
    columns, weights = likelihood_weighting(nodes, evidence, draws, rng)
    values, weights = columns[target.name], weights / weights.sum()

    def average(terms):
        mean = weights @ terms
        # One typical weight is added, so that an event that was never drawn does not count as impossible.
        return mean, np.linalg.norm(weights * (terms - mean)) + (terms.dtype == bool) * (weights @ weights)

    if target.states:
        shares = [average(values == code) for code in range(len(target.states))]
        return None, np.array([(share, error, max(share, RARE)) for share, error in shares])
    mean, mean_error = average(values)
    variance, variance_error = average((values - mean) ** 2)
    sd = np.sqrt(variance)
    points = mean + sd * np.array(CDF_POINTS)
    moments = [(mean, mean_error, sd), (sd, variance_error / (2 * sd), sd)]
    return points, np.array(moments + [(*average(values <= point), 1) for point in points])


def answer(inference, target, evidence, points):
    """Return the package's values of the oracle's statistics."""
    posterior = inference.query([target.name], evidence, show_progress=False)
    if target.states:
        found = dict(zip(posterior.state_names[target.name], posterior.values))
        return [found.get(state, 0.0) for state in target.states]
    return [posterior.mean(), posterior.std(), *posterior.cdf(points)]


def judge(seed, draws=DRAWS):
    """Return a row of results for each question about a network."""
    nodes, questions = random_case(seed)
    model, rows = build(*(node.cpd() for node in nodes)), []
    for number, (target, evidence) in enumerate(questions):
        points, truth = oracle(nodes, target, evidence, draws, np.random.default_rng([seed, number, 1]))
        expected, standard_errors, units = truth.T
        row = {"seed": seed, "question": number, "target": target.kind, "findings": len(evidence)}
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always")
            try:
                inference = VariableElimination(model)
                found, seconds = timed(answer, inference, target, evidence, points)
            except Exception as error:
                outcome = "refused" if isinstance(error, ValueError) else "crashed"
                rows.append({**row, "outcome": outcome, "message": repr(error)})
                continue
        errors, noise = np.abs(found - expected) / units, ALLOWED_STANDARD_ERRORS * standard_errors / units
        rows.append(
            {
                **row,
                "outcome": "warned" if warned else "answered",
                "route": inference.diagnostics_.method,
                "difference": errors.max(),
                "noise": noise.max(),
                "proven": np.maximum(errors - noise, 0).max(),
                "reported": inference.diagnostics_.error,
                "seconds": seconds,
                "message": str(warned[0].message) if warned else "",
            }
        )
    return rows


def summarise(rows):
    print(f"\nOutcomes: {dict(Counter(row['outcome'] for row in rows))}")
    answers = pd.DataFrame(rows).dropna(subset="route")
    quantiles = answers[["difference", "noise", "proven", "reported", "seconds"]].quantile(
        [0.5, 0.9, 0.99, 1]
    )
    show("Quantiles over the answers", quantiles.reset_index(names="quantile"))
    coverage = []
    for route, group in [*answers.groupby("route"), ("all", answers)]:
        above_noise = group[group.reported > group.noise]
        coverage.append(
            {
                "route": route,
                "answers": len(group),
                "covered": (group.proven <= group.reported).mean(),
                "above the noise": len(above_noise),
                "covered with no allowance": (above_noise.difference <= above_noise.reported).mean(),
            }
        )
    show("Coverage of the reported error", coverage)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("networks", type=int, nargs="?", default=100)
    parser.add_argument("first_seed", type=int, nargs="?", default=0)
    parser.add_argument("--draws", type=int, default=DRAWS, help="for the oracle, per question")
    arguments, rows = parser.parse_args(), []
    print("Questions that were not answered plainly, not covered, or took over 3 s:")
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.networks):
        for row in judge(seed, arguments.draws):
            rows.append(row)
            if row["outcome"] != "answered" or not row["proven"] <= row["reported"] or row["seconds"] > 3:
                print(pd.Series(row).to_json(double_precision=6), flush=True)
    summarise(rows)


if __name__ == "__main__":
    main()
