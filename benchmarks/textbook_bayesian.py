"""Textbook cases that learn parameters or hidden states from data."""

from functools import partial
from itertools import combinations

import numpy as np
from numpy.random import default_rng
from pgmpy.factors.continuous import LinearGaussianCPD
from scipy import special, stats

from benchmarks.textbook_tools import (
    Case,
    Query,
    above,
    conditional,
    formula,
    from_logs,
    gaussian_posterior,
    moments,
    numbered,
    roots,
    sobol_draws,
    summary,
    triangular,
)
from pgmpy_motbf import DistributionCPD


def beta_binomial(trials, successes, prior=(1, 1)):
    """A proportion with a beta prior, given a binomial count."""
    cpds = [DistributionCPD("p", stats.beta(*prior)), conditional("k", partial(stats.binom, trials), "p")]
    posterior = stats.beta(prior[0] + successes, prior[1] + trials - successes)
    return Case(cpds, [Query("p", {"k": successes}, summary(posterior, 0.95))])


def normal_mean(prior_sd, size):
    """The mean of Gaussian data of unit variance."""
    data = default_rng(0).normal(5.3, 1, size)
    evidence = numbered("y", data)
    cpds = [DistributionCPD("mu", stats.norm(0, prior_sd))]
    cpds += [conditional(name, lambda mu: stats.norm(mu, 1), "mu") for name in evidence]
    variance = 1 / (size + 1 / prior_sd**2)
    posterior = stats.norm(variance * data.sum(), variance**0.5)
    return Case(cpds, [Query("mu", evidence, summary(posterior, 0.95))])


def mean_and_spread(mean_sd, spread_prior, as_precision=False):
    """The mean and the sd, or the precision, of ten Gaussian values."""

    def observation(mean, spread):
        return stats.norm(mean, spread**-0.5 if as_precision else spread)

    mean_prior, evidence = stats.norm(0, mean_sd), numbered("y", default_rng(0).normal(3, 2, 10))
    cpds = roots({"mu": mean_prior, "s": spread_prior})
    cpds += [conditional(name, observation, "mu", "s") for name in evidence]
    mean, spread = np.meshgrid(np.linspace(-6, 12, 500), np.linspace(0.002, 3 if as_precision else 12, 800))
    log_likelihood = sum(observation(mean, spread).logpdf(value) for value in evidence.values())
    weights = from_logs(mean_prior.logpdf(mean) + spread_prior.logpdf(spread) + log_likelihood)
    return Case(
        cpds, [Query("mu", evidence, moments(mean, weights)), Query("s", evidence, moments(spread, weights))]
    )


def eight_schools(tau_prior, centred=False):
    """The hierarchical model of coaching effects, with a node for each school's effect or with those summed out."""
    effects, errors = [28, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]

    def collapsed(mu, tau, error):
        return stats.norm(mu, np.hypot(tau, error))

    cpds = roots({"mu": stats.norm(0, 5), "tau": tau_prior})
    if centred:
        cpds += [conditional(f"t{j}", stats.norm, "mu", "tau") for j in range(8)]
        cpds += [conditional(f"y{j}", partial(stats.norm, scale=errors[j]), f"t{j}") for j in range(8)]
    else:
        cpds += [conditional(f"y{j}", partial(collapsed, error=errors[j]), "mu", "tau") for j in range(8)]
    mu, tau = np.meshgrid(np.linspace(-20, 25, 300), np.arange(0.025, 100, 0.05))
    log_likelihood = sum(collapsed(mu, tau, error).logpdf(effect) for effect, error in zip(effects, errors))
    weights = from_logs(stats.norm.logpdf(mu, 0, 5) + tau_prior.logpdf(tau) + log_likelihood)
    evidence = numbered("y", effects)
    return Case(
        cpds, [Query("mu", evidence, moments(mu, weights)), Query("tau", evidence, moments(tau, weights))]
    )


def censored_weibull(shape_prior, scale_prior):
    """Weibull lives, six seen to end and four censored; then the chance that the next is short."""
    failures, censored = [410.0, 720.0, 850.0, 1130.0, 1260.0, 1480.0], [1500.0] * 4

    def life(shape, scale):
        return stats.weibull_min(shape, scale=scale)

    cpds = roots({"k": shape_prior, "lam": scale_prior})
    cpds += [conditional(f"t{i}", life, "k", "lam") for i in range(11)]
    shape, scale = np.meshgrid(np.arange(0.505, 7, 0.01), np.arange(105, 8000, 10.0))
    lives = life(shape, scale)
    log_likelihood = sum(map(lives.logpdf, failures)) + sum(map(lives.logsf, censored))
    weights = from_logs(shape_prior.logpdf(shape) + scale_prior.logpdf(scale) + log_likelihood)
    evidence = numbered("t", [*failures, *map(above, censored)])
    questions = [
        Query("k", evidence, moments(shape, weights)),
        Query("lam", evidence, moments(scale, weights)),
        Query("t10", evidence, {"cdf 100": np.average(lives.cdf(100), weights=weights)}),
    ]
    return Case(cpds, questions)


def regression(width, prior_sd):
    """The coefficients of a linear regression on twenty rows."""
    design = np.c_[np.ones(20), default_rng(1).uniform(0, 5, (20, width - 1))]
    response = design @ [1, 2, -1][:width] + default_rng(2).normal(0, 1, 20)
    priors = numbered("b", [stats.norm(0, prior_sd)] * width)
    cpds = roots(priors) + [
        LinearGaussianCPD(f"y{i}", [0, *row], 1, list(priors)) for i, row in enumerate(design)
    ]
    covariance = np.linalg.inv(design.T @ design + np.eye(width) / prior_sd**2)
    expected = {"mean": (covariance @ design.T @ response)[1], "sd": covariance[1, 1] ** 0.5}
    return Case(cpds, [Query("b1", numbered("y", response), expected)])


def true_skill(players, probit):
    """Skills after each player beats all later ones, with nodes for the performances or a probit in their place."""
    prior, noise, games = stats.norm(25, 25 / 3), 25 / 6, list(combinations(range(players), 2))

    def win(first, second):
        return stats.bernoulli(stats.norm.cdf((first - second) / (noise * 2**0.5)))

    cpds = roots(numbered("s", [prior] * players))
    for i, j in games:
        if probit:
            cpds.append(conditional(f"w{i}{j}", win, f"s{i}", f"s{j}"))
        else:
            cpds += [
                conditional(f"p{i}{j}", partial(stats.norm, scale=noise), f"s{i}"),
                conditional(f"p{j}{i}", partial(stats.norm, scale=noise), f"s{j}"),
                formula(f"w{i}{j}", lambda first, second: first > second, f"p{i}{j}", f"p{j}{i}"),
            ]

    # Importance sampling from the prior, then from a Gaussian somewhat wider than the posterior so found.
    standard = np.array(list(sobol_draws(numbered("s", [stats.norm()] * players), 2**17).values()))
    centre, covariance = np.full(players, prior.mean()), prior.var() * np.eye(players)
    for _ in range(2):
        skills = centre[:, None] + np.linalg.cholesky(covariance) @ standard
        log_likelihood = sum(special.log_ndtr((skills[i] - skills[j]) / (noise * 2**0.5)) for i, j in games)
        weights = from_logs(log_likelihood + (prior.logpdf(skills) + standard**2 / 2).sum(axis=0))
        centre, covariance = np.average(skills, 1, weights), 1.5 * np.cov(skills, aweights=weights)
    evidence = {f"w{i}{j}": 1 if probit else True for i, j in games}
    return Case(cpds, [Query("s0", evidence, moments(skills[0], weights))])


def local_level(steps, start_sd=1, step_sd=1, noise_sd=1, level=0.5):
    """A random walk seen through noise: the Kalman smoother in the middle, and the filter at the end."""
    cpds = [DistributionCPD("x0", stats.norm(0, start_sd))]
    cpds += [LinearGaussianCPD(f"x{t}", [0, 1], step_sd, [f"x{t - 1}"]) for t in range(1, steps)]
    cpds += [LinearGaussianCPD(f"y{t}", [0, 1], noise_sd, [f"x{t}"]) for t in range(steps)]
    walk = start_sd**2 + step_sd**2 * np.minimum.outer(range(steps), range(steps))
    covariance = np.block([[walk, walk], [walk, walk + noise_sd**2 * np.eye(steps)]])
    series = (
        level + default_rng(0).normal(0, step_sd, steps).cumsum() + default_rng(1).normal(0, noise_sd, steps)
    )
    evidence, observed = numbered("y", series), dict(enumerate(series, steps))
    times = steps // 2, steps - 1
    return Case(cpds, [Query(f"x{t}", evidence, gaussian_posterior(covariance, t, observed)) for t in times])


def stochastic_volatility():
    """Fifty returns whose log-variance is autoregressive, with a crash near the end."""
    steps, mean, persistence, step_sd = 50, -1.02, 0.95, 0.25
    start, line = (
        stats.norm(mean, step_sd / np.sqrt(1 - persistence**2)),
        [mean * (1 - persistence), persistence],
    )

    def daily_return(log_variance):
        return stats.norm(0, np.exp(log_variance / 2))

    cpds = [DistributionCPD("h0", start)]
    cpds += [LinearGaussianCPD(f"h{t}", line, step_sd, [f"h{t - 1}"]) for t in range(1, steps)]
    cpds += [conditional(f"y{t}", daily_return, f"h{t}") for t in range(steps)]
    returns = default_rng(0).normal(0, 0.6, steps)
    returns[-3] = -3.5
    grid = np.linspace(-8, 6, 700)
    transition, predicted = stats.norm.pdf(grid[:, None], line[0] + line[1] * grid, step_sd), start.pdf(grid)
    for value in returns:
        filtered = predicted * daily_return(grid).pdf(value)
        predicted = transition @ filtered / filtered.sum()
    return Case(cpds, [Query(f"h{steps - 1}", numbered("y", returns), moments(grid, filtered))])


def failure_rate():
    """A lognormal failure rate, of median 1e-5 an hour and error factor 10, and exponential lives."""
    cpds = [DistributionCPD("lam", stats.lognorm(1.4, scale=1e-5))]
    cpds += [conditional(f"t{i}", lambda rate: stats.expon(scale=1 / rate), "lam") for i in range(3)]
    scores = np.linspace(-9, 9, 20_001)
    rate, prior = 1e-5 * np.exp(1.4 * scores), stats.norm.pdf(scores)
    questions = [
        Query(
            "lam", {"t0": 12000.0, "t1": above(20000.0)}, moments(rate, prior * rate * np.exp(-32000 * rate))
        ),
        Query("t0", {}, {"cdf 24": np.average(-np.expm1(-24 * rate), weights=prior)}),
    ]
    return Case(cpds, questions)


def moving_edge(law, as_product=False):
    """A parameter that sets where its child's support ends, given the child."""
    cpds = [DistributionCPD("z", stats.uniform(1, 9))]
    if as_product:
        cpds += [DistributionCPD("u", stats.uniform()), formula("x", np.multiply, "z", "u")]
    else:
        cpds.append(conditional("x", law, "z"))
    grid = np.arange(1.0005, 10, 0.001)
    return Case(cpds, [Query("z", {"x": 4.0}, moments(grid, law(grid).pdf(4)))])


def gaussian_network(size, arcs, most_parents, seed):
    """A random linear-Gaussian network, with none, five and half of its nodes observed."""
    rng, slopes = default_rng(seed), np.zeros((size, size))
    while np.count_nonzero(slopes) < arcs:
        parent, child = sorted(rng.choice(size, 2, replace=False))
        if np.count_nonzero(slopes[child]) < most_parents:
            slopes[child, parent] = rng.choice([-1, 1]) * rng.uniform(0.2, 0.8)
    noise_sd = rng.uniform(0.4, 1, size)
    cpds = [
        LinearGaussianCPD(f"g{j}", [0, *row[row != 0]], noise_sd[j], [f"g{i}" for i in np.flatnonzero(row)])
        for j, row in enumerate(slopes)
    ]
    loadings = np.linalg.inv(np.eye(size) - slopes) * noise_sd
    values, hub = loadings @ default_rng(5).normal(size=size), np.count_nonzero(slopes, axis=0).argmax()

    def query(target, seen):
        expected = gaussian_posterior(loadings @ loadings.T, target, {i: values[i] for i in seen})
        return Query(f"g{target}", {f"g{i}": values[i] for i in seen}, expected)

    half = [i for i in range(size // 2, size) if i != hub]
    return Case(cpds, [query(size - 1, []), query(hub, range(size - 5, size)), query(hub, half)])


def batches():
    """Three failures in 10,000 demands, counted in twenty batches."""
    evidence = numbered("k", [1] * 3 + [0] * 17)
    cpds = [DistributionCPD("p", stats.beta(1, 1))]
    cpds += [conditional(name, partial(stats.binom, 500), "p") for name in evidence]
    return Case(cpds, [Query("p", evidence, summary(stats.beta(4, 9998), 0.95))])


def survivals(demands):
    """Many demands without a failure, as one node; then the chance that the next one fails."""
    cpds = [
        DistributionCPD("p", stats.beta(1, 1)),
        conditional("ok", lambda chance: stats.bernoulli((1 - chance) ** demands), "p"),
        conditional("next", stats.bernoulli, "p"),
    ]
    questions = [
        Query("p", {"ok": 1}, summary(stats.beta(1, demands + 1), 0.95)),
        Query("next", {"ok": 1}, {"P 1": 1 / (demands + 2)}),
    ]
    return Case(cpds, questions)


CASES = {
    "a01_betabin_n10": partial(beta_binomial, 10, 3),
    "a01_betabin_n500": partial(beta_binomial, 500, 2),
    "a01_betabin_n10000": partial(beta_binomial, 10_000, 3),
    "a01_betabin_jeffreys": partial(beta_binomial, 200, 0, prior=(0.5, 0.5)),
    "a03_normal_sd10": partial(normal_mean, 10, 10),
    "a03_normal_sd100": partial(normal_mean, 100, 10),
    "a03_normal_sd1000": partial(normal_mean, 1000, 10),
    "a03_normal_sd30_n300": partial(normal_mean, 30, 300),
    "a04_meanvar_bugs": partial(mean_and_spread, 1000, stats.gamma(0.001, scale=1000), as_precision=True),
    "a04_meanvar_weak": partial(mean_and_spread, 10, stats.halfnorm(0, 5)),
    "a04_meanvar_tight": partial(mean_and_spread, 3, stats.lognorm(0.3, scale=2)),
    "a05_schools_centred": partial(eight_schools, stats.halfcauchy(0, 5), centred=True),
    "a05_schools_collapsed": partial(eight_schools, stats.halfcauchy(0, 5)),
    "a05_schools_collapsed_halfnormal": partial(eight_schools, stats.halfnorm(0, 5)),
    "a07_weibull_uniform": partial(censored_weibull, stats.uniform(0.5, 4.5), stats.uniform(100, 4900)),
    "a07_weibull_lognormal": partial(
        censored_weibull, stats.lognorm(0.3, scale=2), stats.lognorm(0.4, scale=1500)
    ),
    "a08_regress_d2_sd1": partial(regression, 2, 1),
    "a08_regress_d2_sd10": partial(regression, 2, 10),
    "a08_regress_d3_sd1": partial(regression, 3, 1),
    "a08_regress_d3_sd10": partial(regression, 3, 10),
    "a09_trueskill_book3": partial(true_skill, 3, probit=False),
    "a09_trueskill_probit6": partial(true_skill, 6, probit=True),
    "a10_kalman_T10": partial(local_level, 10),
    "a10_kalman_T100": partial(local_level, 100),
    "a10_kalman_nile": partial(local_level, 100, 1e7**0.5, 1469.1**0.5, 15099**0.5, level=1100),
    "a11_stochvol": stochastic_volatility,
    "a13_explife_ef10": failure_rate,
    "b09_uniform_uniform": partial(moving_edge, lambda edge: stats.uniform(0, edge)),
    "b09_uniform_triang": partial(moving_edge, lambda edge: triangular(0, edge / 2, edge)),
    "b09_uniform_shifted": partial(moving_edge, lambda edge: stats.expon(edge, 2)),
    "b09_uniform_product": partial(moving_edge, lambda edge: stats.uniform(0, edge), as_product=True),
    "b16_gaussian_ecoli46": partial(gaussian_network, 46, arcs=70, most_parents=4, seed=0),
    "b16_gaussian_niab44": partial(gaussian_network, 44, arcs=66, most_parents=9, seed=1),
    "b16_gaussian_n100": partial(gaussian_network, 100, arcs=140, most_parents=6, seed=2),
    "c13_batches_n20": batches,
    "c14_survivals_n1e4": partial(survivals, 10**4),
    "c14_survivals_n1e6": partial(survivals, 10**6),
}
