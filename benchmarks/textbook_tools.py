"""What the textbook cases share: their form, short ways to write CPDs, and the oracles' arithmetic."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats
from scipy.stats import qmc

from pgmpy_motbf import DeterministicCPD, DistributionCPD

SOBOL_POINTS = 2**20


class Query(NamedTuple):
    """Statistics of a posterior, named "mean", "sd", "q <level>", "cdf <value>", "sf <value>" or "P <state>"."""

    variable: str
    evidence: dict
    expected: dict

    def ask(self, inference):
        posterior = inference.query([self.variable], self.evidence, show_progress=False)
        return {name: self.statistic(posterior, name) for name in self.expected}

    def statistic(self, posterior, name):
        kind, *arguments = name.split()
        if kind == "P":
            states = [str(state) for state in posterior.state_names[self.variable]]
            return float(posterior.values[states.index(*arguments)])
        method = getattr(posterior, {"q": "ppf", "sd": "std"}.get(kind, kind))
        return float(method(*map(float, arguments)))


class Analysis(NamedTuple):
    """A question that is more than one query: `ask` takes an inference object and returns numbers by name."""

    ask: Callable
    expected: dict


class Case(NamedTuple):
    cpds: list
    questions: list


def above(value):
    return pd.Interval(value, np.inf)


def below(value):
    return pd.Interval(-np.inf, value)


def numbered(prefix, values):
    """Return the values by the names prefix0, prefix1, ..."""
    return {f"{prefix}{i}": value for i, value in enumerate(values)}


def roots(laws):
    return [DistributionCPD(name, law) for name, law in laws.items()]


def formula(name, function, *parents):
    """Return the CPD of a function that takes the parents in order."""
    return DeterministicCPD(name, lambda p: function(*(p[parent] for parent in parents)), list(parents))


def conditional(name, function, *parents):
    """Return the CPD of a distribution whose function takes the parents in order."""
    return DistributionCPD(name, lambda p: function(*(p[parent] for parent in parents)), list(parents))


def triangular(low, mode, high):
    return stats.triang((mode - low) / (high - low), low, high - low)


def summary(law, *levels):
    """Return a distribution's mean, sd and quantiles."""
    return {"mean": law.mean(), "sd": law.std(), **{f"q {level}": law.ppf(level) for level in levels}}


def sample_summary(draws, *levels):
    quantiles = {f"q {level}": np.quantile(draws, level) for level in levels}
    return {"mean": draws.mean(), "sd": draws.std(), **quantiles}


def moments(values, weights):
    """Return the mean and sd of weighted values."""
    mean = np.average(values, weights=weights)
    return {"mean": mean, "sd": np.sqrt(np.average((values - mean) ** 2, weights=weights))}


def from_logs(log_weights):
    """Return weights of which the largest is one."""
    return np.exp(log_weights - log_weights.max())


def sobol_draws(laws, size=SOBOL_POINTS):
    """Return scrambled Sobol points of independent distributions, by name."""
    # With 64 bits no point is exactly zero, where a quantile may be infinite.
    uniforms = qmc.Sobol(len(laws), bits=64, rng=0).random(size)
    return {name: law.ppf(column) for (name, law), column in zip(laws.items(), uniforms.T)}


def gaussian_posterior(covariance, target, observed):
    """Return the mean and sd of one entry of a centred Gaussian vector, given others by position."""
    seen = list(observed)
    gain = np.linalg.solve(covariance[np.ix_(seen, seen)], covariance[seen, target])
    variance = covariance[target, target] - gain @ covariance[seen, target]
    return {"mean": gain @ list(observed.values()), "sd": np.sqrt(variance)}
