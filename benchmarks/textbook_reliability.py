"""Textbook cases on the lives of systems, fault trees and structures."""

from functools import partial

import numpy as np
from scipy import stats

from benchmarks.textbook_tools import (
    Analysis,
    Case,
    Query,
    below,
    conditional,
    formula,
    moments,
    numbered,
    roots,
    sobol_draws,
    summary,
)
from pgmpy_motbf import DistributionCPD

PUMP = stats.expon(scale=1e4)


def two_pumps(gate, cdf):
    """Two pumps in series, in parallel or with a cold spare, whose joint life has the given cdf."""
    cpds = [*roots({"A": PUMP, "B": PUMP}), formula("T", gate, "A", "B")]
    return Case(cpds, [Query("T", {}, {f"cdf {hours}": cdf(hours)}) for hours in (24, 168, 720)])


def first_failure(first, second, third):
    return np.minimum(first, np.minimum(second, third))


def second_failure(*lives):
    return np.median(np.broadcast_arrays(*lives), axis=0)


def three_units(gate, fatal_failures):
    """Three Weibull lives, in series or with a vote of two out of three."""
    life = stats.weibull_min(1.5, scale=1e3)
    cpds = [*roots(dict.fromkeys("ABC", life)), formula("T", gate, *"ABC")]
    return Case(cpds, [Query("T", {}, {"cdf 200": stats.binom.sf(fatal_failures - 1, 3, life.cdf(200))})])


def growth(log_rate):
    """Return the fall in depth ** -0.5 over 100,000 cycles of 60 MPa, with an exponent of three."""
    return 0.5 * np.exp(log_rate) * (60.0 * np.pi**0.5) ** 3 * 1e5


def paris_law(depth, log_rate):
    """Return a crack's depth after one step, in mm and at most 50."""
    return np.minimum(np.maximum(depth**-0.5 - growth(log_rate), 1e-9) ** -2, 50)


def detection(depth):
    return stats.bernoulli(-np.expm1(-depth / 5))


def fatigue(steps):
    """A crack that grows by the Paris law, with an inspection after each step but the last."""
    cpds = roots({"a0": stats.expon(scale=1), "lnC": stats.norm(-28.3, 0.47)})
    cpds += [formula(f"a{t}", paris_law, f"a{t - 1}", "lnC") for t in range(1, steps + 1)]
    cpds += [conditional(f"i{t}", detection, f"a{t}") for t in range(1, steps)]
    cpds.append(formula("fail", lambda depth: depth >= 49, f"a{steps}"))

    # Gauss-Legendre quadrature in the log of the first depth, on each side of the least that ends in failure.
    scores = np.linspace(-8, 8, 401)[:, None, None]
    log_rate = -28.3 + 0.47 * scores
    critical = -2 * np.log(49**-0.5 + steps * growth(log_rate))
    widths = np.log([[1e-12], [50]]) - critical
    nodes, masses = np.polynomial.legendre.leggauss(200)
    depth = np.exp(critical + widths * (nodes + 1) / 2)
    posterior = prior = stats.norm.pdf(scores) * np.abs(widths) * masses * depth * np.exp(-depth)
    for _ in range(1, steps):
        depth = paris_law(depth, log_rate)
        posterior = posterior * np.exp(-depth / 5)
    depth, nothing_found = paris_law(depth, log_rate), {f"i{t}": 0 for t in range(1, steps)}
    questions = [
        Query("fail", {}, {"P True": np.average(depth >= 49, weights=prior)}),
        Query("fail", nothing_found, {"P True": np.average(depth >= 49, weights=posterior)}),
        Query(f"a{steps}", nothing_found, moments(depth, posterior)),
    ]
    return Case(cpds, questions)


def limit_state(split):
    """A beam's resistance against dead and live loads, as one formula or as several."""
    laws = {
        "fy": stats.lognorm(0.07, scale=300),
        "Z": stats.norm(1, 0.04),
        "th": stats.lognorm(0.05),
        "G": stats.norm(100, 10),
        "Q": stats.gumbel_r(45, 10),
    }

    def fails(strength, modulus, model_error, dead, live):
        return model_error * strength * modulus < dead + live

    # Gauss-Hermite quadrature over all but the live load, whose tail is known.
    scores, masses = np.polynomial.hermite_e.hermegauss(24)
    strength, modulus, model_error, dead = np.meshgrid(
        300 * np.exp(0.07 * scores), 1 + 0.04 * scores, np.exp(0.05 * scores), 100 + 10 * scores
    )
    prior = np.prod(np.meshgrid(*[masses / masses.sum()] * 4), axis=0)
    failing = prior * laws["Q"].sf(model_error * strength * modulus - dead)
    failure = Query("fail", {}, {"P True": failing.sum()})
    if not split:
        return Case([*roots(laws), formula("fail", fails, *laws)], [failure])
    cpds = [
        *roots(laws),
        formula("Mp", np.multiply, "fy", "Z"),
        formula("R", np.multiply, "Mp", "th"),
        formula("S", np.add, "G", "Q"),
        formula("fail", np.less, "R", "S"),
        formula("g", np.subtract, "R", "S"),
    ]
    margin = Query("g", {}, {"cdf 0": failing.sum()})
    return Case(cpds, [failure, margin, Query("fy", {"fail": True}, moments(strength, failing))])


def observed_sum(noise_sd):
    """One of two Gaussians, given their sum."""
    cpds = [*roots({"x": stats.norm(0, 1), "y": stats.norm(0, noise_sd)}), formula("z", np.add, "x", "y")]
    variance = 1 + noise_sd**2
    return Case(cpds, [Query("x", {"z": 1.5}, {"mean": 1.5 / variance, "sd": noise_sd / variance**0.5})])


def observed_maximum():
    """One of two exponential lives, given the longer: it is either that one, or shorter."""
    first, second = stats.expon(), stats.expon(scale=2)
    cpds = [*roots({"x": first, "y": second}), formula("z", np.maximum, "x", "y")]
    weights = first.pdf(1.5) * second.cdf(1.5), second.pdf(1.5) * first.cdf(1.5)
    shorter = stats.truncexpon(1.5)
    questions = [
        Query("x", {"z": 1.5}, {"sf 1.499": np.average([1, shorter.sf(1.499)], weights=weights)}),
        Query("x", {"z": 1.5}, {"mean": np.average([1.5, shorter.mean()], weights=weights)}),
    ]
    return Case(cpds, questions)


def inspect_and_repair():
    """The value of inspecting a member before choosing to repair it, at 1e4, or to risk a failure, at 1e7."""
    resistance, load = stats.lognorm(0.12, scale=160), stats.gumbel_r(80, 8)
    cpds = [
        *roots({"R": resistance, "S": load}),
        conditional("y", partial(stats.norm, scale=8), "R"),
        formula("fail", np.less, "R", "S"),
        DistributionCPD("act", {"repair": 0.5, "wait": 0.5}),
        formula("cost", lambda act, fail: 1e4 if act == "repair" else 1e7 * fail, "act", "fail"),
    ]
    grid, grid_step = np.linspace(50, 340, 2901, retstep=True)
    readings, reading_step = np.linspace(70, 298, 115, retstep=True)
    prior, risk = resistance.pdf(grid) * grid_step, 1e7 * load.sf(grid)
    joint = stats.norm.pdf(readings[:, None], grid, 8) * prior * reading_step
    value = min(1e4, prior @ risk) - np.minimum(1e4 * joint.sum(axis=1), joint @ risk).sum()

    def value_of_information(inference):
        def least_cost(evidence):
            return min(1e4, inference.query(["cost"], {**evidence, "act": "wait"}).mean())

        costs = [
            np.exp(inference.log_evidence({"y": reading})) * least_cost({"y": reading})
            for reading in readings
        ]
        return {"value": least_cost({}) - reading_step * sum(costs)}

    waiting = Query("cost", {"act": "wait"}, {"mean": prior @ risk})
    return Case(cpds, [waiting, Analysis(value_of_information, {"value": value})])


def mission(hours):
    """Two redundant pumps that fail within a mission: as a node, as evidence, and as a diagnosis."""
    cpds = [
        *roots({"A": PUMP, "B": PUMP}),
        formula("T", np.maximum, "A", "B"),
        formula("down", lambda life: life < hours, "T"),
    ]
    chance, diagnosis = PUMP.cdf(hours) ** 2, summary(stats.truncexpon(hours / 1e4, scale=1e4))
    questions = [
        Query("down", {}, {"P True": chance}),
        Analysis(lambda inference: {"P": np.exp(inference.log_evidence({"T": below(hours)}))}, {"P": chance}),
        Query("A", {"down": True}, diagnosis),
        Query("A", {"T": below(hours)}, diagnosis),
    ]
    return Case(cpds, questions)


def known_inputs():
    """A safety margin whose inputs are all observed, and close together."""
    cpds = [
        *roots({"R": stats.norm(150, 20), "S": stats.norm(100, 20)}),
        formula("g", np.subtract, "R", "S"),
        formula("fail", lambda margin: margin < 0, "g"),
    ]
    questions = [
        Query("fail", {"R": 120.2, "S": 120.0}, {"P False": 1.0}),
        Query("fail", {"R": 121.0, "S": 120.0}, {"P False": 1.0}),
        Query("fail", {}, {"P True": stats.norm.cdf(-50 / 800**0.5)}),
    ]
    return Case(cpds, questions)


def cause_of_failure():
    """Which of two components in series failed first, and one's life given the system's."""
    cpds = [
        *roots({"A": stats.expon(scale=1e3), "B": stats.expon(scale=3e3)}),
        formula("T", np.minimum, "A", "B"),
        formula("byA", lambda component, system: component <= system, "A", "T"),
    ]
    life = {"mean": 750.0, "sd": (0.25 * 2e6 - 250**2) ** 0.5}
    return Case(cpds, [Query("byA", {}, {"P True": 0.75}), Query("A", {"T": 500.0}, life)])


def cut_sets():
    """A fault tree's cut-set equation, with lognormal uncertainty about the basic events."""
    pair, single = stats.lognorm(1.4 * 2**0.5, scale=1e-6), stats.lognorm(1.4, scale=1e-6)
    cpds = [
        *roots({"a": stats.lognorm(1.4, scale=1e-3), "b": stats.lognorm(1.4, scale=1e-3), "c": single}),
        formula("ab", np.multiply, "a", "b"),
        formula("top", np.add, "ab", "c"),
        conditional("event", lambda top: stats.bernoulli(np.clip(top, 0, 1)), "top"),
    ]
    top, mean = sum(sobol_draws({"ab": pair, "c": single}).values()), pair.mean() + single.mean()
    questions = [
        Query(
            "top",
            {},
            {"mean": mean, **{f"q {level}": np.quantile(top, level) for level in (0.05, 0.5, 0.95)}},
        ),
        Query("event", {}, {"P 1": mean}),
        Query("ab", {}, summary(pair, 0.5, 0.9999)),
    ]
    return Case(cpds, questions)


def resonance():
    """A running speed that falls within 0.1% of a natural frequency."""
    cpds = [
        *roots({"f": stats.norm(50, 5), "w": stats.norm(45, 5)}),
        formula("hit", lambda frequency, speed: abs(frequency - speed) < 0.05, "f", "w"),
    ]
    difference = stats.norm(5, 50**0.5)
    return Case(cpds, [Query("hit", {}, {"P True": difference.cdf(0.05) - difference.cdf(-0.05)})])


def or_gate(size):
    """An OR gate over many rare events."""
    events = numbered("e", [stats.bernoulli(1e-3)] * size)
    cpds = [*roots(events), formula("top", lambda *happened: sum(happened) > 0, *events)]
    return Case(cpds, [Query("top", {}, {"P True": 1 - 0.999**size})])


def tolerance_stack():
    """The gap that three precise parts leave in a measured housing."""
    laws = {"H": stats.norm(60.5, 1), **dict.fromkeys("abc", stats.norm(20, 0.01))}
    gap = formula("gap", lambda housing, first, second, third: housing - first - second - third, *laws)
    posterior = stats.norm(0.04, 0.01 * 3**0.5)
    return Case(
        [*roots(laws), gap], [Query("gap", {"H": 60.04}, {**summary(posterior), "cdf 0": posterior.cdf(0)})]
    )


CASES = {
    "b02_redundant_or": partial(two_pumps, np.minimum, stats.expon(scale=5e3).cdf),
    "b02_redundant_and": partial(two_pumps, np.maximum, lambda hours: PUMP.cdf(hours) ** 2),
    "b02_redundant_csp": partial(two_pumps, np.add, stats.gamma(2, scale=1e4).cdf),
    "b03_gate3_min3": partial(three_units, first_failure, fatal_failures=1),
    "b03_gate3_vote": partial(three_units, second_failure, fatal_failures=2),
    "b07_fatigue_T3": partial(fatigue, 3),
    "b07_fatigue_T10": partial(fatigue, 10),
    "b08_limit_one": partial(limit_state, split=False),
    "b08_limit_split": partial(limit_state, split=True),
    "b14_detev_sum": partial(observed_sum, 1),
    "b14_detev_lopsided": partial(observed_sum, 0.01),
    "b14_detev_max": observed_maximum,
    "c01_repair": inspect_and_repair,
    "c06_mission_t24": partial(mission, 24),
    "c06_mission_t168": partial(mission, 168),
    "c07_known": known_inputs,
    "c10_cause": cause_of_failure,
    "c12_pra": cut_sets,
    "c15_band": resonance,
    "e04_orgate_n12": partial(or_gate, 12),
    "e04_orgate_n13": partial(or_gate, 13),
    "e08_stack": tolerance_stack,
}
