"""Textbook cases on schedules, investments, insurance and heavy tails."""

from functools import partial, reduce

import numpy as np
from scipy import integrate, signal, stats
from scipy.stats.sampling import NumericalInversePolynomial

from benchmarks.textbook_tools import (
    Analysis,
    Case,
    Query,
    above,
    below,
    conditional,
    formula,
    moments,
    numbered,
    roots,
    sample_summary,
    sobol_draws,
    summary,
    triangular,
)
from pgmpy_motbf import DistributionCPD


def pert(low, mode, high):
    width = high - low
    return stats.beta(1 + 4 * (mode - low) / width, 1 + 4 * (high - mode) / width, low, width)


TASKS = {
    "A": pert(2, 4, 9),
    "B": pert(3, 5, 12),
    "C": pert(4, 6, 10),
    "D": pert(2, 3, 8),
    "E": pert(1, 4, 6),
    "G": pert(2, 3, 7),
}
INVESTMENT = {
    "price": triangular(8, 10, 13),
    "cost": stats.norm(6, 0.7),
    "units": stats.lognorm(0.3, scale=1e4),
    "rate": stats.uniform(0.05, 0.07),
    "capex": triangular(1e5, 1.3e5, 2e5),
}
AWKWARD_LAWS = {
    "triang": triangular(1, 2, 7),
    "truncnorm": stats.truncnorm(-1, 3, 2, 2),
    "lognorm": stats.lognorm(2),
    "pareto": stats.pareto(2.5),
    "pareto15": stats.pareto(1.5),
    "gpd": stats.genpareto(0.4),
    "weibull05": stats.weibull_min(0.5),
    "loguniform": stats.loguniform(1e-7, 1e-2),
    "gev": stats.genextreme(-0.2),
}


def schedule():
    """A project of six tasks on paths that share some; then one task, given that the project is late."""
    cpds = [
        *roots(TASKS),
        formula("fB", np.add, "A", "B"),
        formula("fC", np.add, "A", "C"),
        formula("sD", np.maximum, "fB", "fC"),
        formula("fD", np.add, "sD", "D"),
        formula("fE", np.add, "fC", "E"),
        formula("sG", np.maximum, "fD", "fE"),
        formula("T", np.add, "sG", "G"),
    ]
    # The beta's own quantile function is too slow for a million points.
    days = sobol_draws(
        {name: NumericalInversePolynomial(law, center=law.mean()) for name, law in TASKS.items()}
    )
    middle = np.maximum(np.maximum(days["B"], days["C"]) + days["D"], days["C"] + days["E"])
    total = days["A"] + middle + days["G"]
    questions = [
        Query("T", {}, {**sample_summary(total, 0.8, 0.95), "sf 23": np.mean(total > 23)}),
        Query("B", {"T": above(22)}, sample_summary(days["B"][total > 22])),
    ]
    return Case(cpds, questions)


def critical_path():
    """The chance that one of two paths is critical, written in three ways."""
    cpds = [
        *roots({name: TASKS[name] for name in "ABC"}),
        formula("fB", np.add, "A", "B"),
        formula("fC", np.add, "A", "C"),
        formula("end", np.maximum, "fB", "fC"),
        formula("critical", lambda end, path: path >= end, "end", "fB"),
        formula("equal", np.equal, "end", "fB"),
        formula("direct", np.greater_equal, "fB", "fC"),
    ]
    chance = TASKS["C"].expect(TASKS["B"].sf)
    return Case(cpds, [Query(name, {}, {"P True": chance}) for name in ("critical", "equal", "direct")])


def present_value(cash, rate):
    """Of five yearly payments."""
    return cash * (1 - (1 + rate) ** -5) / rate


def net_present_value(price, cost, units, rate, capex):
    return present_value((price - cost) * units, rate) - capex


def investment_in_steps():
    return [
        *roots(INVESTMENT),
        formula("margin", np.subtract, "price", "cost"),
        formula("cash", np.multiply, "margin", "units"),
        formula("pv", present_value, "cash", "rate"),
        formula("npv", np.subtract, "pv", "capex"),
        formula("roi", np.divide, "pv", "capex"),
    ]


def investment(split):
    """A net present value of five uncertain inputs, as one formula or as several."""
    inputs = sobol_draws(INVESTMENT)
    value = net_present_value(**inputs)
    worth = Query("npv", {}, {**sample_summary(value, 0.05, 0.95), "cdf 0": np.mean(value < 0)})
    if not split:
        return Case([*roots(INVESTMENT), formula("npv", net_present_value, *INVESTMENT)], [worth])
    questions = [
        worth,
        Query("roi", {}, sample_summary(value / inputs["capex"] + 1, 0.05)),
        Query("units", {"npv": below(0)}, sample_summary(inputs["units"][value < 0])),
    ]
    return Case(investment_in_steps(), questions)


def tornado():
    """How far the mean net present value swings as each input goes from its 5th to its 95th percentile."""
    inputs = sobol_draws(INVESTMENT)

    def swings(mean_given):
        return {
            name: mean_given({name: law.ppf(0.95)}) - mean_given({name: law.ppf(0.05)})
            for name, law in INVESTMENT.items()
        }

    def ask(inference):
        return swings(lambda evidence: inference.query(["npv"], evidence).mean())

    expected = swings(lambda evidence: net_present_value(**inputs | evidence).mean())
    return Case(investment_in_steps(), [Analysis(ask, expected)])


def single_law(law):
    """One node with a corner, a pole or a heavy tail."""
    finite = {name: value for name, value in summary(law, 0.01, 0.5, 0.999).items() if np.isfinite(value)}
    return Case([DistributionCPD("x", law)], [Query("x", {}, finite)])


def distant_mode(with_node):
    """A mixture with a small, narrow and distant component: as SciPy's mixture, or under a discrete parent."""
    if with_node:
        cpds = [
            DistributionCPD("c", {"a": 0.99, "b": 0.01}),
            conditional("x", lambda part: stats.norm(0, 1) if part == "a" else stats.norm(50, 0.2), "c"),
        ]
    else:
        parts = [stats.Normal(mu=0, sigma=1), stats.Normal(mu=50, sigma=0.2)]
        cpds = [DistributionCPD("x", stats.Mixture(parts, weights=[0.99, 0.01]))]
    expected = {"mean": 0.5, "sd": (0.99 + 0.01 * 2500.04 - 0.25) ** 0.5, "sf 50.2": 0.01 * stats.norm.sf(1)}
    return Case(cpds, [Query("x", {}, expected)])


def wildcatter():
    """Whether to drill for oil after a seismic test, with a continuous volume and price."""
    prior, volumes = {"dry": 0.5, "wet": 0.3, "soak": 0.2}, {"dry": 0, "wet": 6, "soak": 13.5}
    seismic = {
        "dry": {"none": 0.6, "open": 0.3, "closed": 0.1},
        "wet": {"none": 0.3, "open": 0.4, "closed": 0.3},
        "soak": {"none": 0.1, "open": 0.4, "closed": 0.5},
    }
    price = stats.lognorm(0.3, scale=20)
    cpds = [
        DistributionCPD("oil", prior),
        conditional("seis", lambda oil: seismic[oil], "oil"),
        DistributionCPD("drill", {"yes": 0.5, "no": 0.5}),
        *roots({"price": price, "cost": stats.norm(70, 10), "size": stats.norm(1, 0.15)}),
        formula("rev", lambda oil, size, price: volumes[oil] * size * price, "oil", "size", "price"),
        formula(
            "u", lambda revenue, cost, drill: (revenue - cost) * (drill == "yes"), "rev", "cost", "drill"
        ),
    ]
    profits, questions = [volumes[oil] * price.mean() - 70 for oil in prior], []
    for result in ("none", "open", "closed"):
        mean = np.average(profits, weights=[prior[oil] * seismic[oil][result] for oil in prior])
        questions.append(Query("u", {"drill": "yes", "seis": result}, {"mean": mean}))
    return Case(cpds, [*questions, Query("u", {"drill": "no"}, {"mean": 0.0})])


def profit_below(threshold):
    """Return the question about a profit that is Gaussian with mean 3 and sd 1."""
    return Query("profit", {}, {"mean": 3.0, "sd": 1.0, f"cdf {threshold}": stats.norm.cdf(threshold, 3)})


def shared_driver(driver_sd, threshold=0):
    """Revenue and cost share a large driver; the profit is what is left."""
    cpds = [
        *roots({"idx": stats.norm(100, driver_sd), "m": stats.norm(3, 1)}),
        formula("rev", np.add, "idx", "m"),
        formula("profit", np.subtract, "rev", "idx"),
    ]
    return Case(cpds, [profit_below(threshold)])


def cost_plus():
    """The profit when revenue is distributed about the cost."""
    cpds = [
        DistributionCPD("cost", stats.norm(100, 10)),
        conditional("rev", lambda cost: stats.norm(cost + 3, 1), "cost"),
        formula("profit", np.subtract, "rev", "cost"),
    ]
    return Case(cpds, [profit_below(1)])


def excess_of_loss(retention):
    """A reinsurance layer that pays up to four times its retention."""
    loss = stats.lognorm(1.5, scale=1e4)
    paid = formula("paid", lambda amount: np.clip(amount - retention, 0, 4 * retention), "L")
    questions = [
        Query("paid", {}, {"mean": integrate.quad(loss.sf, retention, 5 * retention)[0]}),
        Query("paid", {}, {"sf 0": loss.sf(retention)}),
    ]
    return Case([DistributionCPD("L", loss), paid], questions)


def flood(height):
    """The expected yearly damage behind a dike."""
    laws = {"level": stats.gumbel_r(2, 0.3), "crest": stats.norm(height, 0.1)}
    damage = formula("damage", lambda level, crest: 1e9 * np.clip(level - crest, 0, 1), *laws)
    crest, depth = np.meshgrid(height + np.linspace(-0.7, 0.7, 281), np.arange(0.0005, 1, 0.001))
    mean = 1e9 * np.average(laws["level"].sf(crest + depth), weights=laws["crest"].pdf(crest))
    return Case([*roots(laws), damage], [Query("damage", {}, {"mean": mean})])


def expected_shortfall():
    """The mean of a lognormal plus a Pareto loss, beyond a threshold."""
    cpds = [*roots({"a": stats.lognorm(1), "b": stats.pareto(2.5)}), formula("L", np.add, "a", "b")]
    scores, questions = np.linspace(-7, 9, 40_001), []
    for threshold in (25.0, 100.0):
        # Beyond any point, this Pareto's mean is 5/3 of that point.
        least = np.maximum(threshold - np.exp(scores), 1)
        mean = np.average(np.exp(scores) + least * 5 / 3, weights=stats.norm.pdf(scores) * least**-2.5)
        questions.append(Query("L", {"L": above(threshold)}, {"mean": mean}))
    return Case(cpds, questions)


def risk_register():
    """Twelve risks, each of which may happen and then has a triangular cost."""
    chances = [0.05 + 0.03 * i for i in range(12)]
    costs, cpds = [triangular(10 + i, 20 + 3 * i, 60 + 10 * i) for i in range(12)], []
    for i, (chance, cost) in enumerate(zip(chances, costs)):
        cpds += roots({f"h{i}": stats.bernoulli(chance), f"x{i}": cost})
        cpds.append(formula(f"z{i}", np.multiply, f"h{i}", f"x{i}"))
    cpds.append(formula("total", lambda *losses: sum(losses), *numbered("z", costs)))

    # Each loss is rounded to a fine lattice, on which the total is a convolution.
    step = 0.02
    edges = np.arange(-step / 2, 171, step)
    losses = [
        np.diff(chance * cost.cdf(edges) + (1 - chance) * (edges > 0)) for chance, cost in zip(chances, costs)
    ]
    with_fourth = [*losses[:3], chances[3] * np.diff(costs[3].cdf(edges)), *losses[4:]]
    masses, masses_with_fourth = (reduce(signal.fftconvolve, terms) for terms in (losses, with_fourth))
    totals = step * np.arange(len(masses))
    quantiles = {f"q {level}": totals[np.argmax(masses.cumsum() >= level)] for level in (0.8, 0.99)}
    blame = masses_with_fourth[totals > 400].sum() / masses[totals > 400].sum()
    questions = [
        Query("total", {}, {**moments(totals, masses), **quantiles, "cdf 0": masses[0]}),
        Query("h3", {"total": above(400)}, {"P 1": blame}),
    ]
    return Case(cpds, questions)


def rare_accident():
    """A running cost, and a loss of 1e9 with a chance of 1e-7."""
    cpds = [
        *roots({"acc": {"no": 1 - 1e-7, "yes": 1e-7}, "run": stats.norm(100, 10)}),
        formula("cost", lambda running, accident: running + 1e9 * (accident == "yes"), "run", "acc"),
    ]
    after_accident = Query("cost", {"acc": "yes"}, {"mean": 1e9 + 100, "sd": 10.0})
    return Case(cpds, [Query("cost", {}, {"mean": 200.0}), after_accident])


def pareto_sum(size):
    """A sum of Pareto losses whose variance is barely finite."""
    loss = stats.pareto(2.5)
    laws = numbered("x", [loss] * size)
    cpds = [*roots(laws), formula("L", lambda *losses: sum(losses), *laws)]
    return Case(cpds, [Query("L", {}, {"mean": size * loss.mean(), "sd": size**0.5 * loss.std()})])


CASES = {
    "b04_pert": schedule,
    "b05_npv_one": partial(investment, split=False),
    "b05_npv_split": partial(investment, split=True),
    **{f"b10_root_{name}": partial(single_law, law) for name, law in AWKWARD_LAWS.items()},
    "b11_mixture_scipy": partial(distant_mode, with_node=False),
    "b11_mixture_node": partial(distant_mode, with_node=True),
    "b15_wildcatter": wildcatter,
    "c02_tornado": tornado,
    **{f"c03_cancel_sd{sd}": partial(shared_driver, sd) for sd in (10, 30, 100)},
    "c04_layer_working": partial(excess_of_loss, 5e4),
    "c04_layer_cat": partial(excess_of_loss, 5e6),
    **{f"c05_flood_h{height}": partial(flood, height) for height in (4, 5, 6)},
    "c17_cvar": expected_shortfall,
    "e01_critical": critical_path,
    "e03_register_n12": risk_register,
    "e05_profit_dist": cost_plus,
    "e05_profit_sd2": partial(shared_driver, 2, threshold=1),
    "e09_costtable": rare_accident,
    "e11_longsum_n2": partial(pareto_sum, 2),
    "e11_longsum_n8": partial(pareto_sum, 8),
}
